//! `ttl`. Flink has one for a whole job, and a hint that gives a GROUP BY another.

use weir_planner::Lifetime;
use weir_planner::logical::{LogicalOp, LogicalPlan};

use super::{KEEP_ON_WEIR, Result, Translator};
use crate::sql::MILLISECOND;

/// The TTL that state of this `lifetime` needs, where an inner None is for ever. A window's state needs none at all,
/// since Flink drops it as the window closes.
fn needed_ttl(lifetime: Lifetime) -> Option<Option<i64>> {
    match lifetime {
        Lifetime::Forever => Some(None),
        Lifetime::Ttl { ttl, .. } => Some(Some(ttl)),
        Lifetime::Window { .. } => None,
    }
}

fn ttl_of(op: &LogicalOp) -> Option<Option<i64>> {
    needed_ttl(op.keyed()?.lifetime)
}

/// The TTL that `op` needs the whole job to have. A GROUP BY needs none, since a hint can give it its own.
fn job_ttl_for(op: &LogicalOp) -> Option<Option<i64>> {
    if let LogicalOp::Aggregate(_) = op { None } else { ttl_of(op) }
}

/// The TTL of the first operator that needs one for the whole job, or else that of the first GROUP BY.
pub fn of_job(plan: &LogicalPlan) -> Option<i64> {
    let operators = || plan.nodes.iter().map(|node| &node.op);
    operators().find_map(job_ttl_for).or_else(|| operators().find_map(ttl_of)).flatten()
}

/// Zero is for ever.
pub fn text(ttl: Option<i64>) -> String {
    format!("{} ms", ttl.map_or(0, |micros| (micros + MILLISECOND - 1) / MILLISECOND))
}

impl Translator<'_> {
    pub(super) fn check_ttl(&mut self, lifetime: Lifetime) -> Result<()> {
        let Lifetime::Ttl { by_event_time, .. } = lifetime else { return Ok(()) };
        if !self.streaming && by_event_time {
            return self.refuse("its `ttl` goes by the wall clock, never by the rows' time", KEEP_ON_WEIR);
        }
        let difference = match self.streaming {
            true => "`ttl` goes by the wall clock, and an expired key's row is not deleted from its sink",
            false => "a bounded flow's keys never expire",
        };
        self.warn(difference, "for a span of the rows' own time, use a `window`");
        Ok(())
    }

    pub(super) fn check_one_ttl(&self, op: &LogicalOp) -> Result<()> {
        if self.streaming && job_ttl_for(op).is_some_and(|ttl| ttl != self.ttl) {
            return self.refuse(
                "all stages but `reduce` share one `ttl` there, and an earlier one has another",
                "give them the same `ttl`, or none",
            );
        }
        Ok(())
    }

    pub(super) fn ttl_hint(&self, lifetime: Lifetime) -> Option<String> {
        needed_ttl(lifetime).filter(|ttl| self.streaming && *ttl != self.ttl).map(text)
    }
}
