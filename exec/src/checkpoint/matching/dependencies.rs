//! Works out which of a plan's nodes have state, and which other nodes that state depends on.
//!
//! The manifest records the same facts about each stored node, with state ids in place of node indexes. The lists are
//! compared with the stored ones in order, so their order is part of the stored format.

use std::collections::BTreeSet;

use weir_planner::physical::{Node, Op, Plan};
use weir_planner::{Assign, Basis};

use crate::checkpoint::manifest::StateRole;
use crate::nodes::{InputPort, OpProperties, StoredState, input_ports};

/// What one node's state depends on. Other nodes are given by their index in the plan.
#[derive(Clone, Default)]
pub(crate) struct NodeDependencies {
    /// It is None for a node that stores nothing. Such a node still passes the other fields on to its consumers.
    pub role: Option<StateRole>,
    /// The sources upstream of the node. A source lists itself.
    pub sources: Vec<usize>,
    /// The nearest keyed nodes upstream whose tables the node reads. It is empty for a node that reads a log.
    pub upstream_tables: Vec<usize>,
    /// The earlier nodes of the same stage that hold distinct values for this one.
    pub distinct_nodes: Vec<usize>,
    /// The sinks downstream of the node. A sink lists itself.
    pub sinks: BTreeSet<usize>,
    /// Combines the external fingerprints of this node and those upstream, as far back as they read tables.
    pub external_fingerprint: u64,
    /// Whether the node reads tables, and those still have every row that they gave out, so that they can fill it anew.
    pub is_rebuildable: bool,
    /// The same, of only those inputs that are tables. It is true for a node that reads none.
    pub can_reread_tables: bool,
    /// Whether the node reads a table of windows, and holds nothing of those that have closed. The open ones can fill it.
    pub needs_only_open_windows: bool,
    /// Whether the node's rows depend on when they were read, as those of `rejects` and of windows by arrival time do.
    /// Reading the past again would not give them.
    pub depends_on_arrival: bool,
}

impl NodeDependencies {
    /// Whether the tables that the node reads can give it all that it would hold.
    pub(crate) fn can_be_refilled(&self) -> bool {
        self.is_rebuildable || self.needs_only_open_windows
    }
}

/// Gives the dependencies of each node. `external_fingerprints` has a fingerprint of each node's `ExternalDependency`,
/// such as a lookup or the time zone.
pub(crate) fn node_dependencies(plan: &Plan, external_fingerprints: Option<&[u64]>) -> Vec<NodeDependencies> {
    // A plan lists each node after its inputs, so one pass forwards finds all that is upstream.
    let mut all: Vec<NodeDependencies> = Vec::new();
    for index in 0..plan.nodes.len() {
        let own_fingerprint = external_fingerprints.map_or(0, |fingerprints| fingerprints[index]);
        all.push(upstream_dependencies(plan, index, own_fingerprint, &all));
    }

    // One pass backwards finds the sinks.
    for (index, node) in plan.nodes.iter().enumerate().rev() {
        if matches!(all[index].role, Some(StateRole::Sink | StateRole::FinalSink)) {
            all[index].sinks.insert(index);
        }
        let sinks = all[index].sinks.clone();
        for input in &node.inputs {
            all[*input].sinks.extend(&sinks);
        }
    }
    all
}

/// Gives all but the sinks for the node at `index`, from the dependencies of the `earlier` nodes.
fn upstream_dependencies(
    plan: &Plan,
    index: usize,
    own_fingerprint: u64,
    earlier: &[NodeDependencies],
) -> NodeDependencies {
    let node = &plan.nodes[index];
    let role = state_role(plan, node);
    let by_arrival = matches!(node.op, Op::Rejects | Op::Assign(Assign { basis: Basis::Arrival, .. }));
    let mut found = NodeDependencies {
        role,
        can_reread_tables: true,
        needs_only_open_windows: needs_only_open_windows(plan, index),
        depends_on_arrival: by_arrival || node.inputs.iter().any(|input| earlier[*input].depends_on_arrival),
        ..NodeDependencies::default()
    };
    if role == Some(StateRole::Source) {
        found.sources.push(index);
    }

    for &input in &node.inputs {
        let input_node = &plan.nodes[input];
        let inherited = &earlier[input];
        let is_input_keyed = inherited.role.is_some_and(StateRole::is_keyed_node);
        add_missing(&mut found.sources, &inherited.sources);

        // Distinct values are handed down within their stage, as far as the keyed node that counts them.
        let is_same_stage = input_node.stage.offset == node.stage.offset;
        if is_same_stage && !is_input_keyed {
            found.distinct_nodes.extend(&inherited.distinct_nodes);
            if inherited.role == Some(StateRole::DistinctValues) {
                found.distinct_nodes.push(input);
            }
        }

        if input_node.is_table {
            if is_input_keyed {
                add_missing(&mut found.upstream_tables, &[input]);
            } else {
                add_missing(&mut found.upstream_tables, &inherited.upstream_tables);
            }

            let combined = found.external_fingerprint.rotate_left(1) ^ inherited.external_fingerprint;
            found.external_fingerprint = combined.wrapping_add(own_fingerprint);

            let is_made_from_log = !reads_only_tables(plan, input_node);
            let keeps_all_rows = !OpProperties::of(&input_node.op).forgets_rows();
            found.can_reread_tables &= keeps_all_rows && (is_made_from_log || inherited.is_rebuildable);
        }
    }
    found.is_rebuildable = found.can_reread_tables && reads_only_tables(plan, node);
    found
}

/// That is so for a gate, for `keep: latest`, and for a stage that works on each window of an earlier stage's table by
/// itself.
fn needs_only_open_windows(plan: &Plan, index: usize) -> bool {
    let node = &plan.nodes[index];
    let properties = OpProperties::of(&node.op);
    let is_windowed = properties.table.is_some_and(|table| table.window_lateness.is_some());
    let mut same_stage =
        plan.nodes[..index].iter().rev().take_while(|earlier| earlier.stage.offset == node.stage.offset);
    let has_own_window = same_stage.any(|earlier| matches!(earlier.op, Op::Assign(_)));
    properties.is_gate()
        || matches!(node.op, Op::LatestWindow(_))
        || (is_windowed && !has_own_window && !node.demand.snapshot && reads_only_tables(plan, node))
}

/// A join may read a log beside a table.
pub(super) fn reads_only_tables(plan: &Plan, node: &Node) -> bool {
    !node.inputs.is_empty() && node.inputs.iter().all(|input| plan.nodes[*input].is_table)
}

/// The role in which `node` is stored, or None if it stores nothing.
fn state_role(plan: &Plan, node: &Node) -> Option<StateRole> {
    let inputs = input_ports(plan, node);
    let reads_table = inputs.iter().any(|input| input.is_table);
    let is_built_in_each_run = inputs.iter().any(InputPort::brings_only_final_rows);
    match OpProperties::of(&node.op).stores {
        StoredState::Nothing => None,
        StoredState::SourcePosition => Some(StateRole::Source),
        StoredState::SinkPosition { is_final: true } => Some(StateRole::FinalSink),
        StoredState::SinkPosition { is_final: false } => Some(StateRole::Sink),
        StoredState::EmittedRejects => Some(StateRole::FailingRows),
        StoredState::OperatorState => Some(StateRole::OperatorState),
        // The remaining kinds are stored only by a node that follows its input batch by batch.
        _ if is_built_in_each_run => None,
        StoredState::DistinctValues => Some(StateRole::DistinctValues),
        StoredState::KeyedState if reads_table => Some(StateRole::KeyedFromTable),
        StoredState::KeyedState => Some(StateRole::KeyedFromLog),
        StoredState::FailingRows | StoredState::WatermarkOrFailingRows if reads_table => Some(StateRole::FailingRows),
        StoredState::FailingRows => None,
        StoredState::Watermark | StoredState::WatermarkOrFailingRows => Some(StateRole::OperatorState),
    }
}

/// Appends those of `more` that `nodes` lacks, keeping their order.
fn add_missing(nodes: &mut Vec<usize>, more: &[usize]) {
    for node in more {
        if !nodes.contains(node) {
            nodes.push(*node);
        }
    }
}
