//! The one table of what the runtime, checkpoints and inspection need to know about each kind of node.
//!
//! [`OpProperties::of`] has no wildcard arm, and no arm takes defaults from elsewhere. So a new `Op` does not compile
//! until it answers every question here. Add a field for a new question, rather than matching on `Op` where it is
//! asked.

use weir_planner::logical::JoinMethod;
use weir_planner::physical::{Aggregate, AggregateFunction, Join, Op, Plan};
use weir_planner::{Emit, FirstSeen, Lifetime, Placement};

/// The properties of one kind of node. They follow from its `Op` alone, whatever its inputs are.
#[derive(Clone, Copy)]
pub(crate) struct OpProperties<'a> {
    pub origin: RowOrigin,
    pub stores: StoredState,
    /// This is set for a node whose main work is on keyed state. Such a node has state metrics, and `weir state`
    /// lists it.
    pub keyed: Option<KeyedProperties<'a>>,
    /// This is set for a node that holds every row of the table that it gives, so that it can dump them.
    pub table: Option<MaterializedTable>,
    pub depends_on: ExternalDependency<'a>,
    pub function: StageFunction,
    pub input_order: InputOrder,
}

/// Where a node's rows and its progress come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowOrigin {
    /// They come from a source's deliveries, which the engine itself hands to the node's consumers.
    Source,
    /// They are the rejects of all other nodes. This stream ends after every other.
    Rejects,
    /// They come from the nodes that feed its ports.
    Ports,
}

/// What a checkpoint holds for a node.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StoredState {
    Nothing,
    SourcePosition,
    SinkPosition {
        /// Whether the sink takes a table's final rows, and not a log or a table's changes.
        is_final: bool,
    },
    /// The node stores which failing rows of tables it has already given to the `rejects` stream.
    EmittedRejects,
    /// The node stores operator state and no state tables, whatever it reads.
    OperatorState,
    /// The node stores how far event time has come, as operator state.
    Watermark,
    /// Over a table, the node stores which rows fail its expressions. Over a log, it stores nothing.
    FailingRows,
    /// This means [`StoredState::FailingRows`] over a table, and [`StoredState::Watermark`] over a log.
    WatermarkOrFailingRows,
    /// The node stores state tables, and perhaps operator state beside them.
    KeyedState,
    /// The node's keyed state holds the distinct values for a later node of the same stage, and is kept or lost with
    /// that node's.
    DistinctValues,
}

impl StoredState {
    /// Whether all that the node remembers of a table is which of its rows fail.
    pub(crate) fn is_only_failing_rows(self) -> bool {
        matches!(self, StoredState::FailingRows | StoredState::WatermarkOrFailingRows)
    }
}

/// The properties that only a node with keyed state has.
#[derive(Clone, Copy)]
pub(crate) struct KeyedProperties<'a> {
    /// The indexes of the key's columns at the first port. It is empty if the node makes up its own keys.
    pub key: &'a [usize],
    pub contents: StateContents,
    pub listing: StateListing,
}

/// What a node's keyed state means to a user. Reports go by this to tell the nodes of one stage apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StateContents {
    /// The state is what the stage has computed so far. This goes for any node that no other variant describes.
    Results,
    /// The state is the aggregates of windows that have not closed yet.
    OpenWindows,
    /// The state is each key's state in a `fold`. The table of those states, if the stage gives one, is kept by a later
    /// node.
    FoldStates,
    /// The state is the rows that a join may still match.
    JoinedRows,
    /// The state is the partial matches of a pattern.
    PartialMatches,
    /// The state is rows that wait to be passed on.
    HeldRows,
}

/// How `weir state` turns a node's keyed state into rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StateListing {
    /// Each entry is only a key, which ends with the input's column `value` if that is given.
    Keys { value: Option<usize> },
    /// Each entry holds the encoded columns that the node appends to its input.
    EncodedStates,
    /// The operator dumps its table.
    Dump,
    /// The operator dumps its aggregates alone, each row with its key as the row key.
    DumpAggregates,
    /// The operator gives no rows until time passes, so a copy of it is taken to the end of time.
    FireAllTimers,
    /// The operator releases what it holds back.
    Release,
    /// The operator lists its state itself.
    ByOperator,
}

/// The properties of a table whose rows a node holds.
#[derive(Clone, Copy)]
pub(crate) struct MaterializedTable {
    /// For a table of windows, this says how long after its end a window may still change. The window's state is then
    /// dropped, unless the table's final rows are wanted.
    pub window_lateness: Option<i64>,
    /// Whether rows of the table may be dropped from the state while they still stand, as closed windows are.
    pub forgets_rows: bool,
}

/// What a node's output depends on, beside its input and the text of the flow. When that changes, state that was built
/// from the output has to be built again.
#[derive(Clone, Copy)]
pub(crate) enum ExternalDependency<'a> {
    Nothing,
    /// The node's expressions may depend on the `timezone` setting.
    TimeZone,
    /// The node depends on the rows of this join's lookup, which is loaded before the node starts and is too large to
    /// copy.
    Lookup(&'a Join),
    /// The node is a sink, and depends on whether several rows may have the same value of its key.
    KeySharing,
}

/// What a node does for the stage that it belongs to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StageFunction {
    /// It does work that none of the other variants describes.
    Main,
    /// It filters or reshapes each row by itself. After a keyed node, it turns results into the stage's columns.
    RowByRow,
    /// It only delays a table's changes. With `shows_early`, the wall clock releases them from time to time.
    HoldsBack { shows_early: bool },
}

/// Whether a node's results depend on the order of its input's rows.
#[derive(Clone, Copy)]
pub(crate) enum InputOrder {
    Matters,
    /// The node passes the order on, so it matters only if it does to a later node.
    MattersIfOutputOrderDoes,
    /// As the one before, but it also matters if the node gives a table.
    MattersUnlessOutputIsUnorderedLog,
    Irrelevant,
}

impl<'a> OpProperties<'a> {
    pub(crate) fn of(op: &'a Op) -> Self {
        match op {
            Op::Source(_) => OpProperties {
                origin: RowOrigin::Source,
                stores: StoredState::SourcePosition,
                keyed: None,
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::Matters,
            },
            Op::Rejects => OpProperties {
                origin: RowOrigin::Rejects,
                stores: StoredState::EmittedRejects,
                keyed: None,
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::Matters,
            },
            Op::Filter(_) | Op::Project(_) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::FailingRows,
                keyed: None,
                table: None,
                depends_on: ExternalDependency::TimeZone,
                function: StageFunction::RowByRow,
                input_order: InputOrder::MattersIfOutputOrderDoes,
            },
            Op::Unnest(_) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::Nothing,
                keyed: None,
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::MattersIfOutputOrderDoes,
            },
            Op::Join(join) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::OperatorState,
                keyed: None,
                table: None,
                depends_on: ExternalDependency::Lookup(join),
                function: StageFunction::Main,
                input_order: InputOrder::MattersIfOutputOrderDoes,
            },
            Op::StreamJoin(join) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::KeyedState,
                keyed: Some(KeyedProperties {
                    key: &join.sides[0].key,
                    contents: StateContents::JoinedRows,
                    listing: StateListing::ByOperator,
                }),
                // A join that gives a log is never asked for its table.
                table: Some(MaterializedTable { window_lateness: None, forgets_rows: join.forgets_rows() }),
                depends_on: if join.condition.is_some() {
                    ExternalDependency::TimeZone
                } else {
                    ExternalDependency::Nothing
                },
                function: StageFunction::Main,
                input_order: match join.method {
                    JoinMethod::AsOf | JoinMethod::Latest => InputOrder::Matters,
                    _ => InputOrder::MattersUnlessOutputIsUnorderedLog,
                },
            },
            Op::Match(plan) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::KeyedState,
                keyed: Some(KeyedProperties {
                    key: &plan.keys,
                    contents: StateContents::PartialMatches,
                    listing: StateListing::ByOperator,
                }),
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::Matters,
            },
            Op::Union => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::OperatorState,
                keyed: None,
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::MattersIfOutputOrderDoes,
            },
            Op::Watermark(_) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::Watermark,
                keyed: None,
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::Matters,
            },
            Op::Assign(_) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::WatermarkOrFailingRows,
                keyed: None,
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::MattersIfOutputOrderDoes,
            },
            Op::FirstSeen(FirstSeen { keyed, value: None }) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::KeyedState,
                keyed: Some(KeyedProperties {
                    key: &keyed.keys,
                    contents: StateContents::Results,
                    listing: StateListing::Keys { value: None },
                }),
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::Matters,
            },
            // Which of several equal rows is marked as the distinct value makes no difference to their count.
            Op::FirstSeen(FirstSeen { keyed, value: value @ Some(_) }) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::DistinctValues,
                keyed: Some(KeyedProperties {
                    key: &keyed.keys,
                    contents: StateContents::Results,
                    listing: StateListing::Keys { value: *value },
                }),
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::MattersIfOutputOrderDoes,
            },
            Op::Group(group) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::KeyedState,
                keyed: Some(KeyedProperties {
                    key: &group.keyed.keys,
                    contents: StateContents::Results,
                    listing: StateListing::Dump,
                }),
                table: Some(MaterializedTable {
                    window_lateness: match group.keyed.lifetime {
                        Lifetime::Window { lateness } => Some(lateness),
                        Lifetime::Forever | Lifetime::Ttl { .. } => None,
                    },
                    forgets_rows: matches!(group.keyed.lifetime, Lifetime::Window { .. }),
                }),
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: match group.keyed.lifetime {
                    Lifetime::Ttl { .. } => InputOrder::Matters,
                    Lifetime::Forever | Lifetime::Window { .. } => input_order_for(&group.aggregates),
                },
            },
            Op::Spans(spans) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::KeyedState,
                keyed: Some(KeyedProperties {
                    key: &spans.keys,
                    contents: StateContents::OpenWindows,
                    listing: if matches!(spans.placement, Placement::Panes(_)) {
                        StateListing::FireAllTimers
                    } else {
                        StateListing::Dump
                    },
                }),
                table: Some(MaterializedTable { window_lateness: Some(0), forgets_rows: true }),
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: input_order_for(&spans.aggregates),
            },
            Op::Running(running) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::KeyedState,
                keyed: Some(KeyedProperties {
                    key: &running.keyed.keys,
                    contents: StateContents::Results,
                    listing: StateListing::DumpAggregates,
                }),
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::Matters,
            },
            Op::Fold(fold) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::KeyedState,
                keyed: Some(KeyedProperties {
                    key: &fold.keyed.keys,
                    contents: StateContents::FoldStates,
                    listing: StateListing::EncodedStates,
                }),
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::Matters,
            },
            Op::Reorder => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::KeyedState,
                keyed: Some(KeyedProperties {
                    key: &[],
                    contents: StateContents::HeldRows,
                    listing: StateListing::FireAllTimers,
                }),
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::Matters,
            },
            Op::Gate { early } => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::KeyedState,
                keyed: Some(KeyedProperties {
                    key: &[],
                    contents: StateContents::HeldRows,
                    listing: StateListing::Release,
                }),
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::HoldsBack { shows_early: early.is_some() },
                input_order: InputOrder::Matters,
            },
            Op::CountWindows(windows) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::KeyedState,
                keyed: Some(KeyedProperties {
                    key: &windows.keyed.keys,
                    contents: StateContents::OpenWindows,
                    listing: StateListing::FireAllTimers,
                }),
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::Matters,
            },
            Op::LatestWindow(_) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::KeyedState,
                keyed: Some(KeyedProperties {
                    key: &[],
                    contents: StateContents::Results,
                    listing: StateListing::Dump,
                }),
                table: Some(MaterializedTable { window_lateness: None, forgets_rows: false }),
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::Irrelevant,
            },
            Op::Sort(_) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::KeyedState,
                keyed: Some(KeyedProperties {
                    key: &[],
                    contents: StateContents::HeldRows,
                    listing: StateListing::FireAllTimers,
                }),
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::Matters,
            },
            Op::Limit(_) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::OperatorState,
                keyed: None,
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::Matters,
            },
            Op::ServiceLookup(_) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::Nothing,
                keyed: None,
                table: None,
                depends_on: ExternalDependency::Nothing,
                function: StageFunction::Main,
                input_order: InputOrder::MattersIfOutputOrderDoes,
            },
            Op::Sink(sink) => OpProperties {
                origin: RowOrigin::Ports,
                stores: StoredState::SinkPosition { is_final: matches!(sink.emit, Emit::Final { .. }) },
                keyed: None,
                table: None,
                depends_on: ExternalDependency::KeySharing,
                function: StageFunction::Main,
                input_order: InputOrder::Matters,
            },
        }
    }

    /// Gives the node's join if the node needs a lookup to be loaded before it starts.
    pub(crate) fn lookup(&self) -> Option<&'a Join> {
        if let ExternalDependency::Lookup(join) = self.depends_on { Some(join) } else { None }
    }

    /// Whether the node drops rows of its table, such as closed windows, unless its final rows are wanted.
    pub(crate) fn forgets_rows(&self) -> bool {
        self.table.is_some_and(|table| table.forgets_rows)
    }

    /// Whether the node only delays a table's changes, and computes nothing.
    pub(crate) fn is_gate(&self) -> bool {
        matches!(self.function, StageFunction::HoldsBack { .. })
    }
}

/// Whether the result of any of `aggregates` depends on the order of the rows.
fn input_order_for(aggregates: &[Aggregate]) -> InputOrder {
    use AggregateFunction::*;
    let takes_any_order = |aggregate: &Aggregate| match aggregate.function {
        Count | Sum | Min | Max | Stddev | Variance | Correlation | CountDistinct | ApproxDistinct | Percentile(_)
        | ExactPercentile(_) => true,
        LastN(_) | Lag | LagBy(_) | Best(_) | Top { .. } => false,
    };
    if aggregates.iter().all(takes_any_order) { InputOrder::Irrelevant } else { InputOrder::Matters }
}

/// Whether one of the plan's pipelines starts with `rejects`.
pub(crate) fn reads_rejects(plan: &Plan) -> bool {
    plan.nodes.iter().any(|node| OpProperties::of(&node.op).origin == RowOrigin::Rejects)
}
