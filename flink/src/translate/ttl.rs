//! Translates `ttl`, the time after which a key's state is dropped.
//!
//! Flink has one TTL for all state of a job, and a hint that gives a `GROUP BY` another. All other keyed stages of a
//! streaming job must therefore have the same TTL, or the flow is refused.

use weir_planner::Lifetime;
use weir_planner::logical::{JoinMethod, LogicalOp, LogicalPlan, StreamJoin};

use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::translator::Translator;
use crate::sql::MILLISECOND;

/// How long Flink keeps a key's state.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StateTtl {
    Forever,
    Micros(i64),
}

impl StateTtl {
    /// Returns the TTL that state of this `lifetime` needs. Any will do for a window's state, which Flink drops when
    /// the window closes, so that gives `None`.
    fn of_lifetime(lifetime: Lifetime) -> Option<StateTtl> {
        match lifetime {
            Lifetime::Forever => Some(StateTtl::Forever),
            Lifetime::Ttl { ttl, .. } => Some(StateTtl::Micros(ttl)),
            Lifetime::Window { .. } => None,
        }
    }

    /// Flink's interval and window joins drop their rows by the watermark, whatever the TTL.
    fn of_join(join: &StreamJoin) -> Option<StateTtl> {
        match join.method {
            _ if join.time_bounds().is_some() => None,
            JoinMethod::PlainWithTtl(ttl) => Some(StateTtl::Micros(ttl)),
            _ => Some(StateTtl::Forever),
        }
    }

    fn of_operator(op: &LogicalOp) -> Option<StateTtl> {
        if let LogicalOp::Join(join) = op {
            return StateTtl::of_join(join);
        }
        StateTtl::of_lifetime(op.keyed()?.lifetime)
    }

    /// Returns the TTL that `op` needs the whole job to have. A `GROUP BY` needs none, since it can have a hint.
    fn required_of_job(op: &LogicalOp) -> Option<StateTtl> {
        if let LogicalOp::Aggregate(_) = op { None } else { StateTtl::of_operator(op) }
    }

    /// Returns the TTL of the first operator that needs one for the whole job, or else that of the first `GROUP BY`.
    pub(super) fn of_job(plan: &LogicalPlan) -> StateTtl {
        let operators = || plan.nodes.iter().map(|node| &node.op);
        let required = operators().find_map(StateTtl::required_of_job);
        required.or_else(|| operators().find_map(StateTtl::of_operator)).unwrap_or(StateTtl::Forever)
    }

    /// Writes the TTL as a setting or a hint has it: in whole milliseconds, rounded up, with zero for no limit.
    pub(super) fn as_setting(self) -> String {
        let millis = match self {
            StateTtl::Forever => 0,
            StateTtl::Micros(micros) => (micros + MILLISECOND - 1) / MILLISECOND,
        };
        format!("{millis} ms")
    }
}

impl Translator<'_> {
    /// Refuses or warns of a `ttl`, which never works on Flink quite as it does in weir.
    pub(super) fn check_ttl(&mut self, lifetime: Lifetime) -> Result<()> {
        let Lifetime::Ttl { by_event_time, .. } = lifetime else { return Ok(()) };
        if !self.streaming && by_event_time {
            return self.refuse("its `ttl` goes by the wall clock, never by the rows' time", KEEP_ON_WEIR);
        }
        let difference = if self.streaming {
            "`ttl` goes by the wall clock, and an expired key's row is not deleted from its sink"
        } else {
            "a bounded flow's keys never expire"
        };
        self.warn(difference, "for a span of the rows' own time, use a `window`");
        Ok(())
    }

    /// Refuses `op` if it needs the job to have another TTL than it has.
    pub(super) fn check_job_ttl(&self, op: &LogicalOp) -> Result<()> {
        if self.streaming && StateTtl::required_of_job(op).is_some_and(|ttl| ttl != self.job_ttl) {
            return self.refuse(
                "all stages but `reduce` share one `ttl` there, and an earlier one has another",
                "give them the same `ttl`, or none",
            );
        }
        Ok(())
    }

    /// Returns the value of a `STATE_TTL` hint for state of this `lifetime`, unless the job's TTL will do.
    pub(super) fn ttl_hint(&self, lifetime: Lifetime) -> Option<String> {
        StateTtl::of_lifetime(lifetime).filter(|ttl| self.streaming && *ttl != self.job_ttl).map(StateTtl::as_setting)
    }
}
