//! The physical plan as the first release exported it, and its conversion to and from today's.
//!
//! Callers build these types field by field and match on them exhaustively, so they cannot gain a field or a variant.
//! weir itself uses those of [`crate::physical`], which can.

use weir_dsl::{Diagnostic, Span};

use crate::definitions::NamedExpr;
use crate::{
    Assign, Column, Demand, Expr, FirstSeen, Fold, Group, Identity, Result, Running, Settings, Sink, Source, Spans,
    Stage, Watermark, physical, released_aggregates,
};

/// The graph of small operators that the engine runs. Each node reads only earlier nodes.
#[derive(Clone, Debug)]
pub struct Plan {
    pub nodes: Vec<Node>,
    pub settings: Settings,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    /// The indices of the nodes that this one reads, one for each of its ports.
    pub inputs: Vec<usize>,
    /// The columns of the node's output.
    pub columns: Vec<Column>,
    /// Whether the output is a table, and not a log.
    pub is_table: bool,
    pub stage: Stage,
    /// What later nodes need from this node's output.
    pub demand: Demand,
    pub identity: Identity,
}

#[derive(Clone, Debug)]
pub enum Op {
    Source(Source),
    /// Gives the rows that the other nodes have rejected, as a log.
    Rejects,
    Filter(Expr),
    Project(Vec<NamedExpr>),
    /// Gives a row for each element of the list in this column.
    Unnest(usize),
    Join(Join),
    Union,
    Watermark(Watermark),
    Assign(Assign),
    FirstSeen(FirstSeen),
    Group(Group),
    Spans(Spans),
    Running(Running),
    Fold(Fold),
    /// Holds each row until the watermark passes it, and so gives the rows in time order.
    Reorder,
    /// Holds back the changes to open windows. The key of its input starts with the window's end.
    Gate {
        /// If set, the open windows are shown this often.
        early: Option<i64>,
    },
    Sink(Sink),
}

/// Looks each row up in the result of another plan, which is held in memory.
#[derive(Clone, Debug)]
pub struct Join {
    pub lookup: Box<Plan>,
    /// Pairs of an input column and the lookup's column that it must equal.
    pub on: Vec<(usize, usize)>,
    /// The lookup's columns that are appended to each row.
    pub added: Vec<usize>,
    /// Whether a row without a match is kept.
    pub left: bool,
    /// How often the lookup is loaded again.
    pub refresh: Option<i64>,
}

impl Plan {
    /// The columns of a node's first input. A source has none.
    pub fn input_of(&self, node: &Node) -> &[Column] {
        node.inputs.first().map_or(&[], |input| &self.nodes[*input].columns)
    }

    /// Whether any of a node's inputs is a table.
    pub fn reads_table(&self, node: &Node) -> bool {
        node.inputs.iter().any(|input| self.nodes[*input].is_table)
    }

    /// The same plan in the form that weir's own crates take.
    #[doc(hidden)]
    pub fn to_physical(&self) -> physical::Plan {
        physical::Plan { nodes: self.nodes.iter().map(Node::to_physical).collect(), settings: self.settings.clone() }
    }

    /// Fails if the plan has an operator that the first release did not.
    pub(crate) fn from_physical(plan: physical::Plan) -> Result<Plan> {
        let nodes = plan.nodes.into_iter().map(Node::from_physical).collect::<Result<_>>()?;
        Ok(Plan { nodes, settings: plan.settings })
    }
}

impl Node {
    /// What this node needs from an input that is a table.
    pub fn wants(&self) -> Demand {
        self.to_physical().wants()
    }

    /// What messages call this node, such as `reduce on line 3`.
    pub fn name(&self) -> String {
        self.to_physical().name()
    }

    fn to_physical(&self) -> physical::Node {
        let Node { op, inputs, columns, is_table, stage, demand, identity } = self.clone();
        let names = Default::default();
        physical::Node { op: op.into_physical(), inputs, columns, is_table, stage, names, demand, identity }
    }

    fn from_physical(node: physical::Node) -> Result<Node> {
        let physical::Node { op, inputs, columns, is_table, stage, names, demand, identity } = node;
        if names.id.is_some() {
            return Err(too_new_error(&stage));
        }
        Ok(Node { op: Op::from_physical(op, &stage)?, inputs, columns, is_table, stage, demand, identity })
    }
}

impl Op {
    /// Whether the operator keeps state by key.
    pub fn is_keyed(&self) -> bool {
        self.clone().into_physical().is_keyed()
    }

    /// The input columns by which the operator keeps its state.
    pub fn keys(&self) -> &[usize] {
        match self {
            Op::FirstSeen(FirstSeen { keyed, .. })
            | Op::Group(Group { keyed, .. })
            | Op::Running(Running { keyed, .. })
            | Op::Fold(Fold { keyed, .. }) => &keyed.keys,
            Op::Spans(spans) => &spans.keys,
            _ => &[],
        }
    }

    fn into_physical(self) -> physical::Op {
        let convert = released_aggregates::into_physical;
        match self {
            Op::Source(source) => physical::Op::Source(source),
            Op::Rejects => physical::Op::Rejects,
            Op::Filter(condition) => physical::Op::Filter(condition),
            Op::Project(columns) => physical::Op::Project(columns),
            Op::Unnest(list) => physical::Op::Unnest(list),
            Op::Union => physical::Op::Union,
            Op::Watermark(watermark) => physical::Op::Watermark(watermark),
            Op::Assign(assign) => physical::Op::Assign(assign),
            Op::FirstSeen(first_seen) => physical::Op::FirstSeen(first_seen),
            Op::Group(Group { keyed, aggregates }) => {
                physical::Op::Group(physical::Group { keyed, aggregates: convert(aggregates) })
            }
            Op::Spans(Spans { keys, placement, aggregates, reports_start }) => {
                physical::Op::Spans(physical::Spans { keys, placement, aggregates: convert(aggregates), reports_start })
            }
            Op::Running(Running { keyed, aggregates, over }) => {
                physical::Op::Running(physical::Running { keyed, aggregates: convert(aggregates), over, rows: None })
            }
            Op::Fold(fold) => physical::Op::Fold(fold),
            Op::Reorder => physical::Op::Reorder,
            Op::Gate { early } => physical::Op::Gate { early },
            Op::Sink(sink) => physical::Op::Sink(sink),
            Op::Join(Join { lookup, on, added, left, refresh }) => {
                physical::Op::Join(physical::Join { lookup: Box::new(lookup.to_physical()), on, added, left, refresh })
            }
        }
    }

    fn from_physical(op: physical::Op, stage: &Stage) -> Result<Op> {
        let convert = |aggregates| released_aggregates::from_physical(aggregates).ok_or_else(|| too_new_error(stage));
        Ok(match op {
            physical::Op::Source(source) => Op::Source(source),
            physical::Op::Rejects => Op::Rejects,
            physical::Op::Filter(condition) => Op::Filter(condition),
            physical::Op::Project(columns) => Op::Project(columns),
            physical::Op::Unnest(list) => Op::Unnest(list),
            physical::Op::Union => Op::Union,
            physical::Op::Watermark(watermark) => Op::Watermark(watermark),
            physical::Op::Assign(assign) => Op::Assign(assign),
            physical::Op::FirstSeen(first_seen) => Op::FirstSeen(first_seen),
            physical::Op::Group(physical::Group { keyed, aggregates }) => {
                Op::Group(Group { keyed, aggregates: convert(aggregates)? })
            }
            physical::Op::Spans(physical::Spans { keys, placement, aggregates, reports_start }) => {
                Op::Spans(Spans { keys, placement, aggregates: convert(aggregates)?, reports_start })
            }
            physical::Op::Running(physical::Running { keyed, aggregates, over, rows: None }) => {
                Op::Running(Running { keyed, aggregates: convert(aggregates)?, over })
            }
            physical::Op::Fold(fold) => Op::Fold(fold),
            physical::Op::Reorder => Op::Reorder,
            physical::Op::Gate { early } => Op::Gate { early },
            physical::Op::Sink(sink) => Op::Sink(sink),
            physical::Op::Join(physical::Join { lookup, on, added, left, refresh }) => {
                Op::Join(Join { lookup: Box::new(Plan::from_physical(*lookup)?), on, added, left, refresh })
            }
            physical::Op::StreamJoin(_)
            | physical::Op::Match(_)
            | physical::Op::Running(_)
            | physical::Op::CountWindows(_)
            | physical::Op::LatestWindow(_)
            | physical::Op::Sort(_)
            | physical::Op::Limit(_)
            | physical::Op::ServiceLookup(_) => return Err(too_new_error(stage)),
        })
    }
}

fn too_new_error(stage: &Stage) -> Diagnostic {
    let span = Span { start: stage.offset, end: stage.offset + stage.keyword().len() };
    span.error("`weir_planner::Plan` cannot hold this stage", "run the flow through the crate `weir`")
}
