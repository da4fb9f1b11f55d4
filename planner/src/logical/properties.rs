//! One table of the logical operators' properties. It has no default row, so a new operator must be given its own.

use std::borrow::Cow;

use super::{GroupAggregate, Grouping, LogicalOp, TopN, Window};
use crate::physical::{Aggregate, Running};
use crate::{Expr, Fold, Keyed, Options};

/// Which of its input's columns an operator's output has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PassesColumns {
    /// Each input column keeps its index in the output. More columns may follow them.
    All,
    /// The output is made only from the columns that the operator reads.
    None,
}

#[derive(Clone)]
pub(crate) struct LogicalProperties<'a> {
    pub passes_columns: PassesColumns,
    /// Whether the operator stores or writes every column of its input, whichever of them later stages use.
    pub needs_whole_rows: bool,
    /// The input columns that it names, apart from those in its key, its window, its aggregates and its expressions.
    pub columns: Vec<usize>,
    /// The expressions that it evaluates for each row.
    pub expressions: Vec<&'a Expr>,
    pub aggregates: Cow<'a, [Aggregate]>,
    pub keyed_by: KeyedBy<'a>,
    /// The windows that it puts rows in.
    pub window: Option<&'a Window>,
    pub connector: Option<&'a Options>,
}

/// How an operator divides its state.
#[derive(Clone, Copy)]
pub(crate) enum KeyedBy<'a> {
    Nothing,
    Key(&'a Keyed),
    Grouping(&'a Grouping),
    /// It buffers rows by their time.
    Time,
    /// It keeps rows by a key of its own definition, as a join does for each of its sides.
    OwnKey,
}

const ROW_WISE: LogicalProperties = LogicalProperties {
    passes_columns: PassesColumns::All,
    needs_whole_rows: false,
    columns: Vec::new(),
    expressions: Vec::new(),
    aggregates: Cow::Borrowed(&[]),
    keyed_by: KeyedBy::Nothing,
    window: None,
    connector: None,
};

fn grouped<'a>(grouping: &'a Grouping, aggregates: Cow<'a, [Aggregate]>) -> LogicalProperties<'a> {
    LogicalProperties {
        passes_columns: PassesColumns::None,
        aggregates,
        keyed_by: KeyedBy::Grouping(grouping),
        window: grouping.own_window(),
        ..ROW_WISE
    }
}

impl LogicalOp {
    pub(crate) fn properties(&self) -> LogicalProperties<'_> {
        match self {
            LogicalOp::Source(source) => LogicalProperties { connector: Some(&source.options), ..ROW_WISE },
            LogicalOp::Rejects | LogicalOp::Union | LogicalOp::RejectLate { .. } | LogicalOp::Limit(_) => ROW_WISE,
            LogicalOp::ServiceLookup(lookup) => LogicalProperties { columns: lookup.key.clone(), ..ROW_WISE },
            LogicalOp::Filter(condition) => LogicalProperties { expressions: vec![condition], ..ROW_WISE },
            LogicalOp::Project(exprs) => LogicalProperties {
                passes_columns: PassesColumns::None,
                expressions: exprs.iter().map(|(expr, _name)| expr).collect(),
                ..ROW_WISE
            },
            LogicalOp::Unnest(list) => LogicalProperties { columns: vec![*list], ..ROW_WISE },
            LogicalOp::LookupJoin(join) => {
                LogicalProperties { columns: join.on.iter().map(|key| key.left).collect(), ..ROW_WISE }
            }
            // Its sides have different columns, so `rewrite::prune_columns` reads the join itself.
            LogicalOp::Join(join) => LogicalProperties {
                passes_columns: PassesColumns::None,
                expressions: join.condition.iter().collect(),
                keyed_by: KeyedBy::OwnKey,
                ..ROW_WISE
            },
            LogicalOp::Match(plan) => LogicalProperties {
                passes_columns: PassesColumns::None,
                columns: [plan.keys.clone(), plan.time.columns(), plan.remembered.columns(), plan.measures.columns()]
                    .concat(),
                expressions: plan.steps.iter().filter_map(|step| step.condition.as_ref()).collect(),
                keyed_by: KeyedBy::OwnKey,
                ..ROW_WISE
            },
            LogicalOp::Watermark(watermark) => LogicalProperties { columns: vec![watermark.column], ..ROW_WISE },
            LogicalOp::Window(window) => LogicalProperties { window: Some(window), ..ROW_WISE },
            LogicalOp::Aggregate(GroupAggregate { grouping, aggregates }) => grouped(grouping, aggregates.into()),
            LogicalOp::TopN(top @ TopN { grouping, .. }) => grouped(grouping, vec![top.as_aggregate()].into()),
            LogicalOp::Deduplicate(keyed) => LogicalProperties { keyed_by: KeyedBy::Key(keyed), ..ROW_WISE },
            LogicalOp::Running(Running { keyed, aggregates, .. }) => {
                LogicalProperties { keyed_by: KeyedBy::Key(keyed), aggregates: aggregates.into(), ..ROW_WISE }
            }
            LogicalOp::Fold(Fold { keyed, start, step, .. }) => LogicalProperties {
                keyed_by: KeyedBy::Key(keyed),
                expressions: start.iter().chain(step.iter().map(|(expr, _name)| expr)).collect(),
                ..ROW_WISE
            },
            // The stored rows must also serve an edited flow, which may use other columns.
            LogicalOp::Reorder => LogicalProperties { keyed_by: KeyedBy::Time, needs_whole_rows: true, ..ROW_WISE },
            LogicalOp::Sort(_) | LogicalOp::LatestWindow(_) => {
                LogicalProperties { keyed_by: KeyedBy::OwnKey, needs_whole_rows: true, ..ROW_WISE }
            }
            LogicalOp::Sink(sink) => {
                LogicalProperties { connector: sink.options.as_ref(), needs_whole_rows: true, ..ROW_WISE }
            }
        }
    }

    /// Whether the operator keeps keyed state.
    pub fn is_keyed(&self) -> bool {
        !matches!(self.properties().keyed_by, KeyedBy::Nothing)
    }

    /// The input columns that the operator groups rows by, and how long it keeps a group.
    pub fn keyed(&self) -> Option<Keyed> {
        match self.properties().keyed_by {
            KeyedBy::Key(keyed) => Some(keyed.clone()),
            KeyedBy::Grouping(grouping) => Some(grouping.keyed()),
            KeyedBy::Nothing | KeyedBy::Time | KeyedBy::OwnKey => None,
        }
    }

    /// The grouping of an aggregate or a top-N.
    pub fn grouping(&self) -> Option<&Grouping> {
        match self.properties().keyed_by {
            KeyedBy::Grouping(grouping) => Some(grouping),
            KeyedBy::Nothing | KeyedBy::Key(_) | KeyedBy::Time | KeyedBy::OwnKey => None,
        }
    }

    /// The windows that the operator puts rows in.
    pub fn window(&self) -> Option<&Window> {
        self.properties().window
    }

    /// The aggregates that the operator computes. A top-N counts as one.
    pub fn aggregates(&self) -> Cow<'_, [Aggregate]> {
        self.properties().aggregates
    }

    /// The call of a source's or a sink's connector.
    pub fn connector(&self) -> Option<&Options> {
        self.properties().connector
    }
}
