//! Rejects, as late, the rows of windows that an aggregation has already closed.
//!
//! A stage that works within the windows of earlier stages has no node before it that judges lateness, since none is
//! needed: a window's rows all come at once. But a `union` does not wait for a side that is idle, or that had ended in
//! an earlier run, and that side's windows then come late.

use arrow::buffer::BooleanBuffer;
use weir_planner::physical::{Node, Op, Plan};
use weir_planner::{Column, Lifetime};

use crate::Result;
use crate::data::chunk::{Batch, Chunk};
use crate::data::column::time_text;
use crate::nodes::Port;
use crate::operators::{Environment, OperatorSetup};
use crate::rejects::{Reject, RejectOrigin, RejectReason};

/// Stands before an aggregation whose windows come through a `union`.
pub(crate) struct LateWindowFilter<'a> {
    env: &'a Environment<'a>,
    node: &'a Node,
    input: &'a [Column],
    /// The index of the input's column that holds the window's end.
    window_end_column: usize,
    /// The windows that end by this time are closed.
    pub closed_until: i64,
}

impl<'a> LateWindowFilter<'a> {
    /// Returns `None` for an aggregation that cannot get such rows.
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &weir_planner::physical::Group) -> Option<Self> {
        let closes_windows = matches!(plan.keyed.lifetime, Lifetime::Window { .. }) && !setup.node.is_table;
        (closes_windows && gets_windows_through_union(setup.plan, setup.node)).then(|| LateWindowFilter {
            env: setup.env,
            node: setup.node,
            input: setup.columns(Port::FIRST),
            window_end_column: plan.keyed.keys[0],
            closed_until: i64::MIN,
        })
    }

    /// Reports the late rows of the batch as rejects, and returns the others.
    pub(crate) fn reject_late_rows(&self, batch: Batch) -> Result<Batch> {
        batch.map(|chunk: Chunk| {
            let ends = chunk.ints(self.window_end_column);
            let is_late = BooleanBuffer::collect_bool(chunk.rows, |row| ends[row] <= self.closed_until);
            let late: Vec<u32> = is_late.set_indices_u32().collect();
            self.env.rejects.add_late(&late, &**self.env.host, |row| Reject {
                reason: RejectReason::Late,
                origin: RejectOrigin::of(&chunk, row, self.node, self.input),
                message: format!(
                    "its window ends at {}, and the watermark was at {}",
                    time_text(ends[row]),
                    time_text(self.closed_until)
                ),
            });
            chunk.filter(!&is_late)
        })
    }
}

/// Whether a `union` stands between `node` and the stages that made its windows.
fn gets_windows_through_union<'a>(plan: &'a Plan, mut node: &'a Node) -> bool {
    while let [input] = node.inputs[..] {
        node = &plan.nodes[input];
        if matches!(node.op, Op::Assign(_)) {
            return false;
        }
    }
    matches!(node.op, Op::Union)
}
