//! The clock that a job's watermarks and windows follow.
//!
//! Flink's windows know no time zone, so they are computed on a local time, and their bounds are converted back to
//! instants. A streaming job has one such clock, since a source there has only one time attribute.
//!
//! Flink's window operators flush their buffers at multiples of a window's step, whatever its offset, and so lose rows
//! of windows that end in between. The clock itself is shifted instead, so that every window ends on a multiple.

use weir_planner::logical::{LogicalPlan, WindowKind};
use weir_planner::{Type, Windows};

use super::diagnostics::Result;
use super::query::Query;
use super::translator::Translator;
use super::upstream::Upstream;
use crate::sql::{self, interval};

/// The local time of a zone, less a fixed shift.
#[derive(Clone)]
pub(super) struct Clock {
    /// The zone's name, as Java knows it.
    pub zone: String,
    /// How far the clock is behind the zone's local time, in microseconds.
    pub shift: i64,
}

/// Returns the name of the zone on whose local time `windows` are cut.
pub(super) fn zone_of(windows: &Windows) -> &str {
    windows.wall_clock().map_or(sql::UTC, sql::zone_name)
}

impl Clock {
    pub(super) fn unshifted(zone: &str) -> Clock {
        Clock { zone: zone.into(), shift: 0 }
    }

    /// Returns the clock of the windows with the longest step, since those with shorter steps may fit it too.
    pub(super) fn of_job(plan: &LogicalPlan) -> Clock {
        let windows = plan.nodes.iter().filter_map(|node| match &node.op.window()?.kind {
            WindowKind::Aligned(windows) => Some(windows),
            WindowKind::Session { .. } => None,
        });
        let step_of = |windows: &&Windows| {
            let (_size, step, _offset) = windows.measures();
            step
        };
        let Some(longest) = windows.max_by_key(step_of) else { return Clock::unshifted(sql::UTC) };
        let (_size, step, offset) = longest.measures();
        Clock { zone: zone_of(longest).into(), shift: offset.rem_euclid(step) }
    }
}

impl Translator<'_> {
    /// Returns the SQL for the time that `clock` shows at `instant`. It has whole milliseconds, as Flink needs.
    pub(super) fn local_time_at(&self, clock: &Clock, instant: &str) -> String {
        let local = format!("weir_clock({instant}, {})", self.masked_literal(&clock.zone));
        if clock.shift == 0 { local } else { format!("{local} - {}", interval(clock.shift)) }
    }

    /// Returns the SQL for the first instant at which `clock` shows `local_time`.
    pub(super) fn instant_at(&self, clock: &Clock, local_time: &str) -> String {
        let local =
            if clock.shift == 0 { local_time.into() } else { format!("{local_time} + {}", interval(clock.shift)) };
        if clock.zone == sql::UTC {
            sql::cast(&local, &Type::Timestamp)
        } else {
            format!("weir_reaching({local}, {})", self.masked_literal(&clock.zone))
        }
    }

    /// Returns the flow's `timezone` setting as a string literal.
    pub(super) fn zone_literal(&self) -> String {
        self.masked_literal(sql::zone_name(&self.settings.timezone))
    }

    /// Refuses a stage that compares instants by the time attribute, if a streaming job's clock follows another zone
    /// than UTC.
    pub(super) fn require_utc_clock(&mut self) -> Result<()> {
        if self.streaming {
            if self.clock.zone != sql::UTC {
                return self.refuse_second_clock();
            }
            self.warn("times are compared to the millisecond here", "this matters only if the rows have finer times");
        }
        Ok(())
    }

    /// Refuses a stage that goes by the watermark, if a streaming job has no time attribute left for its input.
    pub(super) fn require_time_attribute(&self, query: &Query) -> Result<()> {
        if self.streaming && query.time_attribute.is_none() {
            return self.refuse(
                "the watermark there does not wait for the rows of an outer or `anti` join, or of a join of windows",
                "write the join's rows to a topic, and go on from there in another flow",
            );
        }
        Ok(())
    }

    /// Returns the time attribute of `query` in a streaming job, for a stage that measures the time between two rows.
    pub(super) fn instant_attribute(&self, query: &Query, upstream: &Upstream) -> Result<String> {
        self.require_time_attribute(query)?;
        if self.clock.zone != sql::UTC {
            return self.refuse_second_clock();
        }
        if upstream.has_windows_by_arrival() {
            return self.refuse("windows of `arrival_time()` have no watermark there", "use a time that the rows have");
        }
        Ok(query.time_attribute.clone().unwrap_or_default())
    }

    /// Refuses a stage that does not fit the clock of its streaming job.
    pub(super) fn refuse_second_clock<T>(&self) -> Result<T> {
        self.refuse(
            "a live job has one clock there, and another window of this flow has set its zone or offset",
            "move this stage or that window to a flow of its own",
        )
    }
}
