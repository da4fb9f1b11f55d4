//! One table of the physical operators' properties. It has no default row, so a new operator must be given its own.

use super::{CountWindows, FirstSeen, Group, Op, Spans};
use crate::physical::{Aggregate, Running};
use crate::{Emit, Fold, Keyed};

#[derive(Clone, Copy)]
pub(crate) struct PhysicalProperties<'a> {
    pub state: KeyedState<'a>,
    pub aggregates: &'a [Aggregate],
    pub input_demand: InputDemand,
    /// What messages add to the stage's name, if the operator does only a side job for its stage.
    pub part_of_stage: Option<&'static str>,
}

/// The key by which an operator keeps state.
#[derive(Clone, Copy)]
pub(crate) enum KeyedState<'a> {
    None,
    ByColumns(&'a Keyed),
    /// By these columns and by a pane or a session.
    ByColumnsAndSpan(&'a [usize]),
    /// The operator keeps rows by these columns of its first input, for as long as its own rules say.
    RowsByColumns(&'a [usize]),
    /// The operator buffers whole rows, under keys of its own making.
    WholeRows,
}

/// What an operator needs from an input that is a table.
#[derive(Clone, Copy)]
pub(crate) enum InputDemand {
    /// Whatever is needed of its own output, since it passes rows on as they come.
    SameAsOutput,
    /// The changes if its own changes are needed, and otherwise only the final rows.
    ChangesIfOutputIsLive,
    Changes,
    Snapshot,
}

const STATELESS: PhysicalProperties = PhysicalProperties {
    state: KeyedState::None,
    aggregates: &[],
    input_demand: InputDemand::SameAsOutput,
    part_of_stage: None,
};

impl Op {
    pub(crate) fn properties(&self) -> PhysicalProperties<'_> {
        match self {
            Op::Source(_)
            | Op::Rejects
            | Op::Filter(_)
            | Op::Project(_)
            | Op::Unnest(_)
            | Op::Join(_)
            | Op::Union
            | Op::Watermark(_)
            | Op::Assign(_)
            | Op::Limit(_)
            | Op::ServiceLookup(_) => STATELESS,
            Op::FirstSeen(FirstSeen { keyed, value }) => PhysicalProperties {
                state: KeyedState::ByColumns(keyed),
                part_of_stage: value.is_some().then_some("distinct values"),
                ..STATELESS
            },
            Op::Group(Group { keyed, aggregates }) => PhysicalProperties {
                state: KeyedState::ByColumns(keyed),
                aggregates,
                input_demand: InputDemand::ChangesIfOutputIsLive,
                part_of_stage: None,
            },
            Op::Spans(Spans { keys, aggregates, .. }) => PhysicalProperties {
                state: KeyedState::ByColumnsAndSpan(keys),
                aggregates,
                input_demand: InputDemand::ChangesIfOutputIsLive,
                part_of_stage: None,
            },
            Op::Running(Running { keyed, aggregates, .. })
            | Op::CountWindows(CountWindows { keyed, aggregates, .. }) => {
                PhysicalProperties { state: KeyedState::ByColumns(keyed), aggregates, ..STATELESS }
            }
            Op::Fold(Fold { keyed, .. }) => PhysicalProperties { state: KeyedState::ByColumns(keyed), ..STATELESS },
            // A join follows its tables even if only its final rows are wanted, since its other side may be a log.
            Op::StreamJoin(join) => PhysicalProperties {
                state: KeyedState::RowsByColumns(&join.sides[0].key),
                input_demand: InputDemand::Changes,
                ..STATELESS
            },
            Op::Match(plan) => PhysicalProperties { state: KeyedState::RowsByColumns(&plan.keys), ..STATELESS },
            Op::Reorder | Op::Sort(_) => PhysicalProperties { state: KeyedState::WholeRows, ..STATELESS },
            // It needs the changes even for its final rows, since its input then need not keep the closed windows.
            Op::LatestWindow(_) => PhysicalProperties {
                state: KeyedState::WholeRows,
                input_demand: InputDemand::Changes,
                part_of_stage: Some("latest window"),
                ..STATELESS
            },
            Op::Gate { .. } => {
                PhysicalProperties { state: KeyedState::WholeRows, part_of_stage: Some("held rows"), ..STATELESS }
            }
            Op::Sink(sink) => match sink.emit {
                Emit::Log | Emit::Changes => PhysicalProperties { input_demand: InputDemand::Changes, ..STATELESS },
                Emit::Final { .. } => PhysicalProperties { input_demand: InputDemand::Snapshot, ..STATELESS },
            },
        }
    }

    /// Whether the operator keeps state by key.
    pub fn is_keyed(&self) -> bool {
        !matches!(self.properties().state, KeyedState::None)
    }

    /// The input columns by which the operator keeps its state.
    pub fn keys(&self) -> &[usize] {
        match self.properties().state {
            KeyedState::ByColumns(keyed) => &keyed.keys,
            KeyedState::ByColumnsAndSpan(keys) | KeyedState::RowsByColumns(keys) => keys,
            KeyedState::None | KeyedState::WholeRows => &[],
        }
    }

    pub(crate) fn keyed(&self) -> Option<&Keyed> {
        match self.properties().state {
            KeyedState::ByColumns(keyed) => Some(keyed),
            KeyedState::None
            | KeyedState::ByColumnsAndSpan(_)
            | KeyedState::RowsByColumns(_)
            | KeyedState::WholeRows => None,
        }
    }

    pub(crate) fn aggregates(&self) -> &[Aggregate] {
        self.properties().aggregates
    }
}
