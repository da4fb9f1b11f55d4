//! Pairs each node with the stored node that it restores from, if there is one.
//!
//! A node is an index into the plan, which may have been edited since the checkpoint. A stored node is an entry of the
//! checkpoint's manifest. It is *claimed* once some node has been paired with it, but a claim is not always exclusive:
//! several sources may take one position, and several nodes may copy one operator state.
//!
//! The first pass is for the nodes that [`MATCH_RULES`] decide. Keyed state that was built from a log (an append-only
//! stream) chooses first, and brings along the positions of the sources that fed it, since from any other position it
//! would miss rows or count them twice. Sinks choose next, and last the sources that have no position yet.
//!
//! The second pass is for dependent state, which is valid only beside the very state that was upstream of it. That is
//! state built from a table (a stream of inserts and retractions), and operator state such as a watermark. The pass
//! goes in plan order, so everything upstream of a node is decided before the node is. No pairing is ever undone.

use super::similarity::{MATCH_RULES, MatchRule};
use super::{StateMatching, upgrade};
use crate::checkpoint::manifest::{StateRole, StoredNode};
use crate::nodes::StateId;

/// The roles of the first pass, in the order in which they choose.
const FIRST_PASS_ROLES: [StateRole; 4] =
    [StateRole::KeyedFromLog, StateRole::Sink, StateRole::FinalSink, StateRole::Source];

impl<'a> StateMatching<'a> {
    pub(super) fn pair_nodes(&mut self) {
        let nodes = 0..self.plan.nodes.len();
        for role in FIRST_PASS_ROLES {
            for rule in &MATCH_RULES {
                for node in nodes.clone() {
                    if self.dependencies[node].role == Some(role) && self.stored_for(node).is_none() {
                        self.pair_by_rule(node, role, rule);
                    }
                }
            }
        }

        for node in nodes {
            if let Some(stored) = self.find_dependent_state(node) {
                self.pair(node, stored);
            }
        }
    }

    /// Pairs `node`, whose role is `role`, with the first unclaimed stored node that `rule` accepts, if that is safe.
    fn pair_by_rule(&mut self, node: usize, role: StateRole, rule: &MatchRule) {
        let candidates: Vec<&StoredNode> =
            self.unclaimed_candidates(node).filter(|stored| (rule.accepts)(self.similarity(node, stored))).collect();
        let Some(&stored) = candidates.first() else { return };

        if role == StateRole::KeyedFromLog {
            if rule.must_be_unambiguous && (candidates.len() > 1 || self.count_matching_nodes(stored, rule) > 1) {
                return;
            }
            if !self.adopt_source_positions(node, stored) {
                return;
            }
            // The pairing stands, but the change report warns of it.
            if !self.similarity(node, stored).is_conclusive() {
                self.guessed_nodes.push(node);
            }
        } else if role == StateRole::Sink {
            // A sink brings its sources' positions along if it can, but keeps its own position even if it cannot.
            // A final sink, which takes a table's final rows and not its changes, brings none along, since those rows
            // do not depend on how far the sink had come.
            self.adopt_source_positions(node, stored);
        }
        self.pair(node, stored);
    }

    /// Counts the unpaired nodes that `rule` would pair with `stored`.
    fn count_matching_nodes(&self, stored: &StoredNode, rule: &MatchRule) -> usize {
        let matches_stored = |node: &usize| {
            self.stored_for(*node).is_none()
                && self.computes_the_same(*node, stored)
                && (rule.accepts)(self.similarity(*node, stored))
        };
        (0..self.plan.nodes.len()).filter(matches_stored).count()
    }

    /// Gives the sources of `node` the positions that `stored` had reached, and returns true. It changes nothing and
    /// returns false if they are not the sources that `stored` had, or if one has been given another position already.
    fn adopt_source_positions(&mut self, node: usize, stored: &StoredNode) -> bool {
        let sources = self.dependencies[node].sources.clone();
        if sources.len() != stored.sources.len() {
            return false;
        }

        let stored_sources: Vec<&'a StoredNode> =
            stored.sources.iter().filter_map(|state_id| self.manifest.node(*state_id)).collect();
        for (source, stored_source) in sources.iter().zip(&stored_sources) {
            let has_other_position =
                self.stored_for(*source).is_some_and(|paired| paired.operator_state != stored_source.operator_state);
            if has_other_position || !self.computes_the_same(*source, stored_source) {
                return false;
            }
        }

        for (source, stored_source) in sources.into_iter().zip(stored_sources) {
            self.claimed.insert(stored_source.state_id);
            self.matches[source].stored.get_or_insert(stored_source);
        }
        true
    }

    /// Finds the stored node for a node of the second pass. It gives None for any other node.
    fn find_dependent_state(&self, node: usize) -> Option<&'a StoredNode> {
        match self.dependencies[node].role? {
            StateRole::KeyedFromTable | StateRole::FailingRows => {
                // A join may read a log too, and must then go on from where it stood in that.
                let reads_log = self.plan.nodes[node].inputs.iter().any(|input| !self.plan.nodes[*input].is_table);
                let has_same_log =
                    |stored: &StoredNode| self.are_paired_with(&self.dependencies[node].sources, &stored.sources);
                self.unclaimed_candidates(node)
                    .find(|stored| self.reads_the_same_table(node, stored) && (!reads_log || has_same_log(stored)))
            }
            // Operator state is copied from the manifest, so several nodes may restore from one stored node. One with
            // the same filters is preferred, and after that one that is unclaimed.
            StateRole::OperatorState => {
                let sources = &self.dependencies[node].sources;
                self.candidates(node)
                    .filter(|stored| self.are_paired_with(sources, &stored.sources))
                    .min_by_key(|stored| (!self.has_same_exact_fingerprint(node, stored), self.is_claimed(stored)))
            }
            StateRole::KeyedFromLog
            | StateRole::Sink
            | StateRole::FinalSink
            | StateRole::Source
            | StateRole::DistinctValues => None,
        }
    }

    /// Whether `stored` has seen exactly the changes that the input table of `node` has given out so far, so that it
    /// can take that table's next changes. The nodes upstream must have been paired.
    ///
    /// The table must be made by the same operators (`derivation`), with the same things from outside the flow, such as
    /// a join's lookup (`external_fingerprint`), and from the same stored state. `is_upgrade` is about the checkpoint's
    /// format version, and not about an edit to the flow.
    pub(super) fn reads_the_same_table(&self, node: usize, stored: &StoredNode) -> bool {
        let dependencies = &self.dependencies[node];
        self.comparable_identities[node].derivation == stored.derivation
            && !(self.is_upgrade && upgrade::must_be_rebuilt(self, node))
            && (!self.has_external_fingerprints || dependencies.external_fingerprint == stored.external_fingerprint)
            && self.are_paired_with(&dependencies.upstream_tables, &stored.upstream_tables)
    }

    /// Whether `nodes` are paired, one for one and in order, with the stored nodes that have `state_ids`.
    fn are_paired_with(&self, nodes: &[usize], state_ids: &[StateId]) -> bool {
        let paired_ids = nodes.iter().map(|node| self.stored_for(*node).map(|stored| stored.state_id));
        paired_ids.eq(state_ids.iter().copied().map(Some))
    }

    /// The condition for any pairing: the two have the same role and the same `computes` fingerprint. That
    /// covers what is upstream too, but leaves out names and filters over logs, so several nodes may share it.
    fn computes_the_same(&self, node: usize, stored: &StoredNode) -> bool {
        self.dependencies[node].role == Some(stored.role)
            && self.comparable_identities[node].computes == stored.computes
    }

    /// The stored nodes that compute the same as `node`, in the manifest's order.
    fn candidates(&self, node: usize) -> impl Iterator<Item = &'a StoredNode> {
        self.manifest.nodes.iter().filter(move |stored| self.computes_the_same(node, stored))
    }

    fn unclaimed_candidates(&self, node: usize) -> impl Iterator<Item = &'a StoredNode> {
        self.candidates(node).filter(|stored| !self.is_claimed(stored))
    }

    /// Records that `node` restores from `stored`. The nodes that hold a keyed node's distinct values go with it.
    fn pair(&mut self, node: usize, stored: &'a StoredNode) {
        self.matches[node].stored = Some(stored);
        self.claimed.insert(stored.state_id);
        if stored.role.is_keyed_node() {
            for (distinct_node, state_id) in self.dependencies[node].distinct_nodes.iter().zip(&stored.distinct_nodes) {
                self.matches[*distinct_node].stored = self.manifest.node(*state_id);
            }
        }
    }
}
