//! Answers questions about where a node's rows come from, for the stages whose translation depends on that.

use weir_planner::Basis;
use weir_planner::logical::{JoinMethod, LogicalNode, LogicalOp, LogicalPlan};

/// A node, and all nodes that its rows have come through.
pub(super) struct Upstream<'p> {
    plan: &'p LogicalPlan,
    /// The indices of the nodes, in ascending order.
    nodes: Vec<usize>,
}

impl<'p> Upstream<'p> {
    pub(super) fn of(plan: &'p LogicalPlan, node: usize) -> Upstream<'p> {
        let mut is_upstream = vec![false; node + 1];
        is_upstream[node] = true;
        for index in (0..=node).rev() {
            if is_upstream[index] {
                for input in &plan.nodes[index].inputs {
                    is_upstream[*input] = true;
                }
            }
        }
        Upstream { plan, nodes: (0..=node).filter(|index| is_upstream[*index]).collect() }
    }

    fn operators(&self) -> impl Iterator<Item = &LogicalOp> {
        self.nodes.iter().map(|index| &self.plan.nodes[*index].op)
    }

    fn sources(&self) -> impl Iterator<Item = usize> {
        self.nodes.iter().copied().filter(|index| self.plan.nodes[*index].inputs.is_empty())
    }

    pub(super) fn shares_source_with(&self, other: &Upstream) -> bool {
        self.sources().any(|source| other.nodes.contains(&source))
    }

    /// Whether a bounded flow has read all of these sources before it starts on those of `other`. A `latest`
    /// join anywhere in the flow may hold them back, if its first side reads them.
    pub(super) fn is_read_before(&self, other: &Upstream) -> bool {
        let holds_back = |node: &LogicalNode| {
            matches!(&node.op, LogicalOp::Join(join) if join.method == JoinMethod::Latest)
                && self.shares_source_with(&Upstream::of(self.plan, node.inputs[0]))
        };
        self.sources().max() < other.sources().min() && !self.plan.nodes.iter().any(holds_back)
    }

    /// Whether the rows come from one source, and are still ordered by nothing but their place in it.
    pub(super) fn keeps_source_order(&self) -> bool {
        self.operators().all(|op| match op {
            LogicalOp::Source(_)
            | LogicalOp::Filter(_)
            | LogicalOp::Project(_)
            | LogicalOp::Watermark(_)
            | LogicalOp::RejectLate { .. }
            | LogicalOp::Deduplicate(_)
            | LogicalOp::Running(_)
            | LogicalOp::Fold(_) => true,
            LogicalOp::Rejects
            | LogicalOp::Unnest(_)
            | LogicalOp::LookupJoin(_)
            | LogicalOp::Join(_)
            | LogicalOp::Match(_)
            | LogicalOp::Union
            | LogicalOp::Window(_)
            | LogicalOp::Aggregate(_)
            | LogicalOp::TopN(_)
            | LogicalOp::LatestWindow(_)
            | LogicalOp::Sort(_)
            | LogicalOp::Limit(_)
            | LogicalOp::ServiceLookup(_)
            | LogicalOp::Reorder
            | LogicalOp::Sink(_) => false,
        })
    }

    pub(super) fn has_windows_by_arrival(&self) -> bool {
        self.operators().filter_map(LogicalOp::window).any(|window| window.basis == Basis::Arrival)
    }

    pub(super) fn has_sort(&self) -> bool {
        self.operators().any(|op| matches!(op, LogicalOp::Sort(_)))
    }

    pub(super) fn has_tombstones(&self) -> bool {
        self.operators().any(|op| matches!(op, LogicalOp::Source(source) if source.tombstones))
    }

    /// The delay of the last `watermark`, or zero if there is none.
    pub(super) fn watermark_delay(&self) -> i64 {
        let delay =
            |op: &LogicalOp| if let LogicalOp::Watermark(watermark) = op { Some(watermark.delay) } else { None };
        self.operators().filter_map(delay).last().unwrap_or(0)
    }
}
