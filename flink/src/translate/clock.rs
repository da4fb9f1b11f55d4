//! The one clock that a streaming job's watermarks and windows follow.
//!
//! Flink's window operators flush what they buffer at multiples of a window's step, whatever its offset, and so lose
//! rows of windows that end in between. The clock itself is shifted instead, so that every window ends on a multiple.

use weir_planner::logical::{LogicalPlan, WindowKind};
use weir_planner::{Type, Windows};

use super::{Result, Translator};
use crate::sql::{self, interval};

#[derive(Clone)]
pub struct Clock {
    pub zone: String,
    /// How far it is behind that zone's.
    pub shift: i64,
}

pub fn zone_of(windows: &Windows) -> &str {
    windows.wall_clock().map_or(sql::UTC, sql::zone_name)
}

impl Clock {
    pub fn unshifted(zone: &str) -> Clock {
        Clock { zone: zone.into(), shift: 0 }
    }

    /// That of the window with the longest step, since shorter ones may fit it too.
    pub fn of_job(plan: &LogicalPlan) -> Clock {
        let windows = plan.nodes.iter().filter_map(|node| match &node.op.window()?.kind {
            WindowKind::Aligned(windows) => Some(windows),
            WindowKind::Session { .. } => None,
        });
        windows.max_by_key(|windows| windows.measures().1).map_or(Clock::unshifted(sql::UTC), |windows| {
            let (_, step, offset) = windows.measures();
            Clock { zone: zone_of(windows).into(), shift: offset.rem_euclid(step) }
        })
    }
}

impl Translator<'_> {
    /// What `clock` shows at an instant, in Flink's milliseconds.
    pub(super) fn reading(&self, clock: &Clock, instant: &str) -> String {
        let local = format!("weir_clock({instant}, {})", self.text(&clock.zone));
        if clock.shift == 0 { local } else { format!("{local} - {}", interval(clock.shift)) }
    }

    /// When `clock` first shows a time.
    pub(super) fn instant(&self, clock: &Clock, reading: &str) -> String {
        let local = if clock.shift == 0 { reading.into() } else { format!("{reading} + {}", interval(clock.shift)) };
        match clock.zone == sql::UTC {
            true => sql::cast(&local, &Type::Timestamp),
            false => format!("weir_reaching({local}, {})", self.text(&clock.zone)),
        }
    }

    /// For a stage that compares instants in a streaming job.
    pub(super) fn need_instants(&mut self) -> Result<()> {
        if self.streaming {
            self.need_clock(self.clock.zone == sql::UTC)?;
            self.warn("times are compared to the millisecond here", "this matters only if the rows have finer times");
        }
        Ok(())
    }

    pub(super) fn need_clock(&self, fits: bool) -> Result<()> {
        if fits {
            return Ok(());
        }
        self.refuse(
            "a live job has one clock there, and another window of this flow has set its zone or offset",
            "move this stage or that window to a flow of its own",
        )
    }
}
