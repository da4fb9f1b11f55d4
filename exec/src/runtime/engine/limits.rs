//! Lets the nodes before a `limit` rest once it is reached, so that the run ends when no sink wants more rows.
//!
//! A batch may hold rows beyond the last one that was wanted. With smaller batches those would never have been read, so
//! whatever they have had rejected is withdrawn.

use std::collections::BTreeSet;

use weir_planner::physical::Plan;

use super::Engine;
use crate::data::chunk::Chunk;
use crate::operators::Satisfied;

pub(super) struct Limits {
    /// The nodes that want no more rows.
    satisfied: BTreeSet<usize>,
    /// For each node, whether its output can still reach a sink.
    is_wanted: Vec<bool>,
    /// The source whose batch is in the plan, and that batch. It has no chunks between two deliveries.
    batch: (usize, Vec<Chunk>),
    /// The largest ordinal of a row of that batch which has satisfied a node.
    last_wanted: Option<u32>,
}

impl Limits {
    pub(super) fn of(plan: &Plan) -> Option<Limits> {
        plan.has_limit().then(|| Limits {
            satisfied: BTreeSet::new(),
            is_wanted: vec![true; plan.nodes.len()],
            batch: (0, Vec::new()),
            last_wanted: None,
        })
    }

    /// The [place](Chunk::place) of the batch's row with this ordinal.
    fn place_of(&self, ordinal: u32) -> Option<(u64, u32)> {
        let (_, chunks) = &self.batch;
        chunks.iter().find_map(|chunk| chunk.place(chunk.ordinals().binary_search(&ordinal).ok()?))
    }
}

impl Engine<'_> {
    /// Whether the output of `node` can still reach a sink.
    pub(crate) fn is_wanted(&self, node: usize) -> bool {
        self.limits.as_ref().is_none_or(|limits| limits.is_wanted[node])
    }

    /// Notes the batch of `source` that is about to be pushed.
    pub(super) fn note_batch(&mut self, source: usize, chunks: &[Chunk]) {
        if let Some(limits) = &mut self.limits {
            (limits.batch, limits.last_wanted) = ((source, chunks.to_vec()), None);
        }
    }

    /// Notes that `node`, which has just advanced, wants no more rows.
    pub(super) fn note_satisfied(&mut self, node: usize, Satisfied { last_ordinal }: Satisfied) {
        let Some(limits) = &mut self.limits else { return };
        if !limits.satisfied.insert(node) {
            return;
        }
        for (earlier, consumers) in self.consumers[..node].iter().enumerate().rev() {
            let wants_rows = |node: usize| limits.is_wanted[node] && !limits.satisfied.contains(&node);
            limits.is_wanted[earlier] = consumers.is_empty() || consumers.iter().any(|it| wants_rows(it.node));
        }

        limits.last_wanted = limits.last_wanted.max(last_ordinal);
        let (source, _) = limits.batch;
        if !limits.is_wanted[source]
            && let Some(last) = limits.last_wanted.and_then(|ordinal| limits.place_of(ordinal))
        {
            self.env.rejects.withdraw_after(last);
        }
    }
}
