//! Turns the pairing into what the new run needs: a state id for every node, and an entry in the manifest for each
//! node that has state.
//!
//! No two nodes get the same state id, and an id that has been in a manifest is never given to a node that does not
//! restore from it. So a new node cannot come upon the state tables or the outbox of one that was removed.

use std::collections::BTreeSet;

use serde_json::Value as Json;
use weir_planner::outline::OutlinedNode;
use weir_planner::physical::{Node, Op};
use weir_planner::sink_identity;

use super::StateMatching;
use crate::checkpoint::manifest::{Coverage, StateRole, StoredNode};
use crate::nodes::StateId;

/// What the checkpoints of the new run record of its nodes, in plan order.
#[derive(Default)]
pub(crate) struct ManifestEntries {
    /// The index in the plan of each entry's node.
    pub node_indexes: Vec<usize>,
    /// Their operator state, outboxes and key counts are left for each checkpoint to fill in.
    pub entries: Vec<StoredNode>,
}

impl ManifestEntries {
    /// Gives each entry with the index of its node.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &StoredNode)> {
        self.node_indexes.iter().copied().zip(&self.entries)
    }
}

impl StateMatching<'_> {
    pub(super) fn mark_nodes_that_need_existing_rows(&mut self) {
        for node in 0..self.plan.nodes.len() {
            let Some(role) = self.dependencies[node].role else { continue };
            self.matches[node].needs_existing_rows = match self.stored_for(node) {
                // A sink keeps its position even when its table is another one, and is then sent all of that table.
                Some(stored) => role == StateRole::Sink && !self.reads_the_same_table(node, stored),
                // Operator state is not built from a table's rows, and a final sink gets them all at the end anyway.
                None => !matches!(role, StateRole::OperatorState | StateRole::FinalSink),
            };
        }
    }

    pub(super) fn assign_state_ids(&mut self) {
        // Of several nodes that restore from one stored node, the first keeps its id. Converted state needs another.
        let mut kept_ids = BTreeSet::new();
        for (matched, dependencies) in self.matches.iter_mut().zip(&self.dependencies) {
            if dependencies.role.is_some() {
                matched.state_id = match matched.stored {
                    Some(stored) if matched.change.is_none() && kept_ids.insert(stored.state_id) => stored.state_id,
                    _ => self.next_state_id.allocate(),
                };
            }
        }

        self.assign_temporary_ids();
    }

    /// Gives `node` an id that no state has had.
    pub(crate) fn assign_new_state_id(&mut self, node: usize) {
        self.matches[node].state_id = self.next_state_id.allocate();
        self.assign_temporary_ids();
    }

    /// Nodes that store nothing get ids above the rest. Those hold for this run only, so they are not used up.
    fn assign_temporary_ids(&mut self) {
        let mut temporary_ids = self.next_state_id;
        for (matched, dependencies) in self.matches.iter_mut().zip(&self.dependencies) {
            if dependencies.role.is_none() {
                matched.state_id = temporary_ids.allocate();
            }
        }
    }

    /// Describes each node that has state, with its fingerprints in the current format version.
    pub(crate) fn manifest_entries(&self) -> ManifestEntries {
        let mut described = ManifestEntries::default();
        let coverage = self.coverage();
        for (index, dependencies) in self.dependencies.iter().enumerate() {
            if let Some(role) = dependencies.role {
                described.node_indexes.push(index);
                let mut entry = self.manifest_entry(index, role);
                coverage[index].store_in(&mut entry);
                described.entries.push(entry);
            }
        }
        described
    }

    fn manifest_entry(&self, index: usize, role: StateRole) -> StoredNode {
        let node = &self.plan.nodes[index];
        let dependencies = &self.dependencies[index];
        let OutlinedNode { identity, outline, .. } = &self.outlined[index];
        let is_in_reports = matches!(node.op, Op::Limit(_))
            || !matches!(role, StateRole::DistinctValues | StateRole::FailingRows | StateRole::OperatorState);
        let sink = sink_identity(self.plan, node);
        let downstream_sinks: BTreeSet<u64> =
            dependencies.sinks.iter().map(|sink| self.plan.nodes[*sink].identity.computes).collect();

        StoredNode {
            state_id: self.matches[index].state_id,
            role,
            label: if is_in_reports { report_label(node) } else { node.name() },
            stream: node.stage.stream.clone(),
            computes: identity.computes,
            exact: identity.exact,
            derivation: identity.derivation,
            external_fingerprint: dependencies.external_fingerprint,
            is_rebuildable: dependencies.can_be_refilled(),
            sources: self.state_ids_of(&dependencies.sources),
            upstream_tables: self.state_ids_of(&dependencies.upstream_tables),
            distinct_nodes: self.state_ids_of(&dependencies.distinct_nodes),
            sinks: downstream_sinks.into_iter().collect(),
            operator_state: Json::Null,
            outbox: None,
            key_count: None,
            sink_target: sink.as_ref().map(|sink| sink.target),
            sink_encoding: sink.as_ref().map(|sink| sink.encoding),
            sent_digest: self.stored_for(index).and_then(|stored| stored.sent_digest),
            outline: Some(outline.clone()),
            coverage: Coverage::Whole,
            aggregate_coverage: Vec::new(),
            lacks_source: false,
            progress: self.stored_for(index).map_or_else(Vec::new, |stored| stored.progress.clone()),
            sent_keys: None,
        }
    }

    pub(crate) fn state_ids_of(&self, nodes: &[usize]) -> Vec<StateId> {
        nodes.iter().map(|node| self.matches[*node].state_id).collect()
    }
}

/// What reports call `node`. The label is stored, so it leaves out a connector's options, which may hold a password.
pub(crate) fn report_label(node: &Node) -> String {
    let line = node.stage.line;
    if let Op::Source(source) = &node.op {
        format!("the position of `source {}` on line {line}", source.options.kind)
    } else if let Op::Sink(sink) = &node.op {
        format!("`sink {}` on line {line}", sink.options.as_ref().map_or("", |options| &options.kind))
    } else {
        format!("`{}` on line {line}", node.stage.text)
    }
}
