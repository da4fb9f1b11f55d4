//! Lets the nodes before a `limit` rest once it is reached, so that the run ends when no sink wants more rows.
//!
//! A batch may hold rows beyond the last one that a node's output was wanted for. With smaller batches the node would
//! never have seen those, so whatever it has rejected of them is withdrawn. Until the end of the round it is not known
//! whether a reject stands, and so the sinks hold their rows back meanwhile.

use std::collections::BTreeMap;

use weir_planner::physical::Plan;

use super::Engine;
use crate::data::chunk::Chunk;
use crate::operators::Satisfied;

/// How much of the present batch is wanted. A later variant wants more than an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wanted {
    Nothing,
    /// The rows up to the one with this ordinal, and no later batch.
    UpTo(u32),
    Everything,
}

pub(super) struct LimitTracker {
    /// For each node, how much it wants of its input. Only a `limit` that is reached wants less than everything.
    takes: Vec<Wanted>,
    /// For each node, how much of its output can still reach a sink.
    gives: Vec<Wanted>,
    /// The batch that is in the plan. It has no chunks between two deliveries.
    batch: Vec<Chunk>,
}

impl LimitTracker {
    pub(super) fn of(plan: &Plan) -> Option<LimitTracker> {
        let everything = vec![Wanted::Everything; plan.nodes.len()];
        plan.has_limit().then(|| LimitTracker { takes: everything.clone(), gives: everything, batch: Vec::new() })
    }

    /// The [place](Chunk::place) of the batch's row with this ordinal.
    fn place_of(&self, ordinal: u32) -> Option<(u64, u32)> {
        self.batch.iter().find_map(|chunk| chunk.place(chunk.ordinals().binary_search(&ordinal).ok()?))
    }

    /// Finds the stages whose output is wanted for only a part of the batch. Maps the offset of each to the place of
    /// the last row of that part.
    fn last_wanted_places(&self, plan: &Plan) -> BTreeMap<usize, (u64, u32)> {
        let mut by_stage = BTreeMap::new();
        for (node, wanted) in plan.nodes.iter().zip(&self.gives) {
            let most = by_stage.entry(node.stage.offset).or_insert(Wanted::Nothing);
            *most = (*wanted).max(*most);
        }
        let last_place = |(stage, wanted)| match wanted {
            Wanted::UpTo(ordinal) => Some((stage, self.place_of(ordinal)?)),
            Wanted::Nothing | Wanted::Everything => None,
        };
        by_stage.into_iter().filter_map(last_place).collect()
    }
}

impl Engine<'_> {
    /// Whether the output of `node` can still reach a sink.
    pub(crate) fn is_wanted(&self, node: usize) -> bool {
        self.limits.as_ref().is_none_or(|limits| limits.gives[node] == Wanted::Everything)
    }

    /// Notes the batch that is about to be pushed.
    pub(super) fn note_batch(&mut self, chunks: &[Chunk]) {
        let Some(limits) = &mut self.limits else { return };
        limits.batch = chunks.to_vec();
        for wanted in limits.takes.iter_mut().chain(&mut limits.gives).filter(|it| **it != Wanted::Everything) {
            *wanted = Wanted::Nothing;
        }
    }

    /// Notes whether `node` wants no more rows, and if so lets the nodes rest that only it has needed.
    pub(super) fn note_whether_satisfied(&mut self, node: usize) {
        let Some(limits) = self.limits.as_mut().filter(|limits| limits.takes[node] == Wanted::Everything) else {
            return;
        };
        let Some(Satisfied { last_ordinal }) = self.operators[node].borrow().satisfied() else { return };
        // A row that a window or a join has made has no ordinal, and may come of any row of the batch.
        limits.takes[node] = Wanted::UpTo(last_ordinal.unwrap_or(u32::MAX));
        for (earlier, consumers) in self.consumers[..node].iter().enumerate().rev() {
            let wants = consumers.iter().map(|consumer| limits.takes[consumer.node].min(limits.gives[consumer.node]));
            limits.gives[earlier] = wants.max().unwrap_or(Wanted::Everything);
        }
        self.env.rejects.withdraw_after(&limits.last_wanted_places(self.plan));
    }
}
