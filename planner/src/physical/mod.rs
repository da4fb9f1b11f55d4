//! The physical plan: the graph of small operators that the engine runs. Each node reads only earlier nodes.
//!
//! One logical node may become several of these. Only [`Op::Filter`], [`Op::Project`] and [`Op::Fold`] evaluate
//! expressions, beside a join and a pattern for their conditions. Every other operator names its input's columns by index.
//!
//! This module is shared between weir's own crates. It is not part of the stable interface, and will gain operators.

mod operators;
mod properties;
mod pushdown;

use std::sync::Arc;

use crate::definitions::StageNames;
pub use crate::definitions::{Aggregate, AggregateFunction, COLLECT_CAPACITY, Running, Sort};
use crate::{Column, Settings, Stage};
pub use operators::{Assign, CountWindows, FirstSeen, Group, Join, Op, Placement, Spans};
use properties::InputDemand;
pub use pushdown::EarlyFilter;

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
    pub names: Arc<StageNames>,
    /// What later nodes need from this node's output.
    pub demand: Demand,
    pub identity: Identity,
}

/// What the readers of a table need from it. A log is always `live`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Demand {
    /// They need the table's changes, batch by batch.
    pub live: bool,
    /// They need all of the table's rows, once, at the end.
    pub snapshot: bool,
}

/// The fingerprints by which stored state finds its node after a flow is edited.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity {
    /// Covers what the node computes. Names, filters over logs and harmless options are no part of it.
    pub computes: u64,
    /// Also covers every filter, delay and lookup before the node. It tells apart nodes that compute the same.
    pub exact: u64,
    /// Covers how the node's input was made from the last log before it, if that input is a table. State that was
    /// built from one table cannot take the changes of another.
    pub derivation: u64,
}

impl Node {
    /// What this node needs from an input that is a table.
    pub fn wants(&self) -> Demand {
        let live = match self.op.properties().input_demand {
            InputDemand::SameAsOutput => return self.demand,
            InputDemand::ChangesIfOutputIsLive => self.demand.live,
            InputDemand::Changes => true,
            InputDemand::Snapshot => false,
        };
        Demand { live, snapshot: !live }
    }

    /// What messages call this node, such as `reduce on line 3`.
    pub fn name(&self) -> String {
        let name = format!("{} on line {}", self.stage.keyword(), self.stage.line);
        match self.op.properties().part_of_stage {
            Some(part) => format!("{name} ({part})"),
            None => name,
        }
    }
}

impl Plan {
    /// The columns of a node's first input. A source has none.
    pub fn input_of(&self, node: &Node) -> &[Column] {
        node.inputs.first().map_or(&[], |input| &self.nodes[*input].columns)
    }

    /// Whether any log has a `limit`, so that the run may end before its input does.
    pub fn has_limit(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::Limit(_)))
    }

    /// Whether any of a node's inputs is a table.
    pub fn reads_table(&self, node: &Node) -> bool {
        node.inputs.iter().any(|input| self.nodes[*input].is_table)
    }

    /// The indexes of `node` and of all that its rows have come through, in ascending order.
    pub fn upstream_nodes(&self, node: usize) -> Vec<usize> {
        let mut is_upstream = vec![false; node + 1];
        is_upstream[node] = true;
        for index in (0..=node).rev() {
            for input in &self.nodes[index].inputs {
                is_upstream[*input] |= is_upstream[index];
            }
        }
        (0..=node).filter(|index| is_upstream[*index]).collect()
    }
}
