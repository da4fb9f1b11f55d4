//! Finds the stored state of each node, in a flow that may have been edited since the checkpoint.
//!
//! Flink matches state to operators by ids that the user writes. weir matches it by fingerprints: a node may restore
//! from a stored node that has the same [`StateRole`](super::manifest::StateRole) and the same [`Identity::computes`].
//! The invariant is that restored state agrees with what is restored upstream of it. State that was built from a log
//! goes on from the source positions that it had reached, and state that was built from a table is kept only if that
//! same table is kept.
//!
//! Matching only reads the plan and the manifest. It has these steps:
//!
//! 1. `dependencies` works out which nodes have state, and which other nodes that state depends on.
//! 2. `pairing` pairs nodes with stored nodes. Where several compute the same, the rules in `similarity` choose.
//! 3. `entries` gives every node its state id, and describes the nodes for the manifests of the new run.
//! 4. `report` says what is kept, rebuilt, new and lost, and whether the loss needs the user's consent.
//!
//! Two special cases have modules of their own: `closed_windows`, and `upgrade` for state of format version 1.
//!
//! Throughout, a `node` of type `usize` is an index into `Plan::nodes`, and `stored` comes from the manifest.

mod closed_windows;
mod dependencies;
mod entries;
mod pairing;
mod report;
mod similarity;
mod upgrade;

use std::collections::BTreeSet;

use weir_planner::physical::Plan;
use weir_planner::{Identity, version_1_identities};

use super::manifest::{Manifest, StoredNode};
use crate::nodes::StateId;
use dependencies::{NodeDependencies, node_dependencies};
pub(crate) use entries::ManifestEntries;
pub(crate) use report::ChangeReport;

/// What matching has decided for one node.
#[derive(Clone, Copy, Default)]
pub(crate) struct NodeMatch<'a> {
    /// The id under which the node keeps its state in the new run.
    pub state_id: StateId,
    /// The stored node that it restores from. Without one, it starts empty.
    pub stored: Option<&'a StoredNode>,
    /// Whether the node has yet to see the rows that its input table already has, if it reads a table.
    pub needs_existing_rows: bool,
}

/// The matching of one checkpoint's state to the nodes of one plan.
pub(crate) struct StateMatching<'a> {
    plan: &'a Plan,
    manifest: &'a Manifest,
    /// What each node's state depends on, by node index.
    dependencies: Vec<NodeDependencies>,
    /// Each node's fingerprints as the manifest's format version computes them, by node index. Compare these with the
    /// stored ones, and not `Node::identity`.
    comparable_identities: Vec<Identity>,
    /// Whether the external fingerprints are known. If not, they are taken to be unchanged.
    has_external_fingerprints: bool,
    /// Whether a run is about to go on from state of format version 1.
    is_upgrade: bool,

    /// The result for each node, by node index.
    pub matches: Vec<NodeMatch<'a>>,
    /// The state ids of the stored nodes that some node has claimed. A stored node of distinct values is never listed,
    /// since it goes with its keyed node.
    claimed: BTreeSet<StateId>,
    /// The keyed nodes that were paired with a stored node for no better reason than that both compute the same.
    guessed_nodes: Vec<usize>,
    /// The lowest state id that no stored node has ever had, counting those of the new run.
    pub next_state_id: StateId,
}

impl<'a> StateMatching<'a> {
    /// Matches for a run that is to go on from `manifest`.
    ///
    /// `external_fingerprints` has a fingerprint of each node's `ExternalDependency`. It is None for `weir check`,
    /// which does not load the lookups.
    pub(crate) fn for_run(plan: &'a Plan, manifest: &'a Manifest, external_fingerprints: Option<&[u64]>) -> Self {
        let unmatched = StateMatching::unmatched(plan, manifest, external_fingerprints);
        StateMatching { is_upgrade: manifest.version == 1, ..unmatched }.match_nodes()
    }

    /// Matches in order to look at what is stored. That includes the state which an upgrade would drop and rebuild.
    pub(crate) fn as_stored(plan: &'a Plan, manifest: &'a Manifest) -> Self {
        StateMatching::unmatched(plan, manifest, None).match_nodes()
    }

    fn unmatched(plan: &'a Plan, manifest: &'a Manifest, external_fingerprints: Option<&[u64]>) -> Self {
        StateMatching {
            plan,
            manifest,
            dependencies: node_dependencies(plan, external_fingerprints),
            comparable_identities: match manifest.version {
                1 => version_1_identities(plan),
                _ => plan.nodes.iter().map(|node| node.identity).collect(),
            },
            has_external_fingerprints: external_fingerprints.is_some(),
            is_upgrade: false,
            matches: vec![NodeMatch::default(); plan.nodes.len()],
            claimed: BTreeSet::new(),
            guessed_nodes: Vec::new(),
            next_state_id: manifest.next_state_id,
        }
    }

    fn match_nodes(mut self) -> Self {
        self.pair_nodes();
        self.mark_nodes_that_need_existing_rows();
        self.assign_state_ids();
        self
    }

    /// The stored node that `node` has been paired with so far.
    fn stored_for(&self, node: usize) -> Option<&'a StoredNode> {
        self.matches[node].stored
    }

    fn is_claimed(&self, stored: &StoredNode) -> bool {
        self.claimed.contains(&stored.state_id)
    }
}
