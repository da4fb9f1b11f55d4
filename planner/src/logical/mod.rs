//! The logical plan: what a flow computes, as typed relational operators, with no choice yet of how to run them.
//!
//! `build` makes it from the syntax tree, `rewrite` improves it, and `lower` turns it into the physical plan. Whatever
//! needs to know what a flow means reads this one: `explain`, lineage, and the translator to Flink. Each node reads
//! only earlier nodes.
//!
//! This module is shared between weir's own crates. It is not part of the stable interface, and will gain operators.

mod grouping;
mod operators;
mod properties;
mod stages;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use weir_dsl::Span;

pub use crate::definitions::{
    JoinMethod, JoinSide, JoinType, MatchAggregates, NamedExpr, Pattern, PatternMatch, PatternStep, RowTime,
    StageNames, StreamJoin, TimeBounds,
};
use crate::{Column, Source, Stage};
pub use grouping::{GroupWindow, Grouping, Trigger, Window, WindowColumns, WindowKind};
pub use operators::{GroupAggregate, JoinKey, Limit, LogicalOp, LookupJoin, TopN};
pub(crate) use properties::PassesColumns;
pub use stages::{StageId, StageNodes};

#[derive(Clone, Debug, Default)]
pub struct LogicalPlan {
    pub nodes: Vec<LogicalNode>,
}

#[derive(Clone, Debug)]
pub struct LogicalNode {
    pub op: LogicalOp,
    /// The indices of the nodes that this one reads, one for each of its ports.
    pub inputs: Vec<usize>,
    /// The columns of the node's output.
    pub columns: Vec<Column>,
    /// Whether the output is a table, and not a log.
    pub is_table: bool,
    pub stage_id: StageId,
    pub stage: Stage,
    pub names: Arc<StageNames>,
    /// The indices of the physical nodes that this one became. It is empty until the plan is lowered.
    pub lowered: Range<usize>,
}

impl LogicalPlan {
    /// The node that `node` reads on its first port. A source has none.
    pub fn first_input(&self, node: &LogicalNode) -> Option<&LogicalNode> {
        node.inputs.first().map(|input| &self.nodes[*input])
    }

    /// The columns that `node` reads on its first port.
    pub fn input_columns(&self, node: &LogicalNode) -> &[Column] {
        self.first_input(node).map_or(&[], |input| &input.columns)
    }

    /// Whether any of a node's inputs is a table.
    pub fn reads_table(&self, node: &LogicalNode) -> bool {
        node.inputs.iter().any(|input| self.nodes[*input].is_table)
    }

    /// Whether every source comes to an end.
    pub fn is_bounded(&self) -> bool {
        !self.nodes.iter().any(|node| matches!(&node.op, LogicalOp::Source(source) if !source.bounded))
    }

    /// Whether the output of `node` comes to an end, because its sources do or a `limit` ends it. A source does if it
    /// is bounded, or if `ends_too` says so.
    pub(crate) fn ends(&self, node: usize, ends_too: fn(&Source) -> bool) -> bool {
        let source_ends = |source: &Source| source.bounded || ends_too(source);
        let mut ends: Vec<bool> = Vec::new();
        for earlier in &self.nodes[..=node] {
            ends.push(match &earlier.op {
                LogicalOp::Source(source) => source_ends(source),
                LogicalOp::Rejects => {
                    self.nodes.iter().all(|it| !matches!(&it.op, LogicalOp::Source(source) if !source_ends(source)))
                }
                LogicalOp::Limit(_) => true,
                _ => earlier.inputs.iter().all(|input| ends[*input]),
            });
        }
        ends[node]
    }

    /// The nodes without inputs that the rows of `node` come from.
    pub(crate) fn sources_of(&self, node: usize) -> BTreeSet<usize> {
        let mut is_upstream = vec![false; node + 1];
        is_upstream[node] = true;
        for index in (0..=node).rev() {
            for input in &self.nodes[index].inputs {
                is_upstream[*input] |= is_upstream[index];
            }
        }
        (0..=node).filter(|index| is_upstream[*index] && self.nodes[*index].inputs.is_empty()).collect()
    }

    /// For each node, whether `is_start` holds for it or for any node that its rows come from.
    pub(crate) fn downstream_of(&self, is_start: impl Fn(&LogicalNode) -> bool) -> Vec<bool> {
        let mut is_downstream: Vec<bool> = Vec::new();
        for node in &self.nodes {
            is_downstream.push(is_start(node) || node.inputs.iter().any(|input| is_downstream[*input]));
        }
        is_downstream
    }
}

impl LogicalNode {
    /// The index of the physical node that gives this node's output.
    pub fn physical_output(&self) -> usize {
        self.lowered.end - 1
    }

    /// The text that an error about this node points at: a connector's call, or else the stage's first word.
    pub fn span(&self) -> Span {
        match self.op.connector() {
            Some(options) => options.span,
            None => Span { start: self.stage.offset, end: self.stage.offset + self.stage.keyword().len() },
        }
    }

    /// What messages call this node's stage, such as `reduce on line 3`.
    pub fn stage_name(&self) -> String {
        format!("{} on line {}", self.stage.keyword(), self.stage.line)
    }
}
