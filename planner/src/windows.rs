//! The arithmetic of tumbling, hopping and cumulating windows: which windows a time falls in, and where each starts and
//! ends.
//!
//! Time is cut into numbered *panes*, whose length divides both the windows' size and their step, so each window is a
//! run of whole panes. Windows are numbered in the order of their ends. The windows that a row belongs to are therefore
//! a range of numbers, and so are the windows that are still open. All times are in microseconds.

use std::fmt;
use std::ops::RangeInclusive;

use chrono::{DateTime, Datelike, NaiveDate};
use weir_values::{DAY, TIME_RANGE, Zone, duration_text};

const HOUR: i64 = DAY / 24;
/// The start of 2025, at which a zone's offset from UTC is looked up. Any instant would do at which zones have their
/// present offsets.
const REFERENCE_INSTANT: i64 = 20_089 * DAY;

/// The series of windows that a `window` stage defines.
#[derive(Clone, Debug)]
pub struct Windows {
    /// The length of a pane, in microseconds or in months.
    pane_length: i64,
    /// Whether lengths count calendar months. `wall_clock` is then always set.
    in_months: bool,
    /// The length of a window. For cumulating windows, this is the length of the longest.
    size_in_panes: i64,
    /// The distance between the ends of two consecutive windows.
    step_in_panes: i64,
    /// Whether consecutive windows share their start and grow by one pane each, until they reach the full size.
    cumulative: bool,
    /// The time at which pane 0 starts: a local time if `wall_clock` is set, and otherwise an instant.
    offset: i64,
    /// The zone whose wall clock the panes follow, so that a pane is longer or shorter when the clocks change. It is
    /// `None` if all panes have the same length.
    wall_clock: Option<Zone>,
}

/// How each window of a series follows from the one before.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WindowStepping {
    /// Both ends move by one step, as in `tumble` and `hop`.
    Slide,
    /// The end moves by one step and the start stays, until the window has its full size, as in `cumulate`.
    Grow,
}

impl Windows {
    /// Defines windows of length `size`, one for each `every`, which are aligned to `offset` on the clock of `zone`.
    pub(crate) fn new(size: i64, every: i64, stepping: WindowStepping, offset: i64, zone: &Zone) -> Self {
        let cumulative = stepping == WindowStepping::Grow;
        let pane_length = gcd(size, every);

        // Short windows keep their length when the clocks change by an hour, so they need only the zone's offset.
        let is_short = HOUR % every == 0 && if cumulative { HOUR % size == 0 } else { size < DAY };
        let has_fixed_length = zone.is_utc() || is_short;
        let zone_offset = if has_fixed_length { zone.local(REFERENCE_INSTANT) - REFERENCE_INSTANT } else { 0 };

        Windows {
            pane_length,
            in_months: false,
            size_in_panes: size / pane_length,
            step_in_panes: every / pane_length,
            cumulative,
            offset: offset - zone_offset,
            wall_clock: (!has_fixed_length).then(|| zone.clone()),
        }
    }

    /// As [`Windows::new`], with `size` and `every` in calendar months. Pane 0 starts with January 1970.
    pub(crate) fn of_months(size: i64, every: i64, stepping: WindowStepping, offset: i64, zone: &Zone) -> Self {
        let panes = Windows::new(size, every, stepping, offset, &Zone::default());
        Windows { in_months: true, wall_clock: Some(zone.clone()), ..panes }
    }

    /// Whether the length and the step among the [measures](Self::measures) count calendar months.
    #[doc(hidden)]
    pub fn is_in_months(&self) -> bool {
        self.in_months
    }

    /// Writes a length as a flow does.
    pub(crate) fn length_text(&self, length: i64) -> String {
        if self.in_months { format!("{length}mo") } else { duration_text(length) }
    }

    /// Whether a window has more than one pane, which is so unless the windows are tumbling.
    pub fn overlap(&self) -> bool {
        self.size_in_panes > 1
    }

    pub fn is_cumulative(&self) -> bool {
        self.cumulative
    }

    /// Returns a window's length, the step to the next window, and the offset, all in microseconds.
    pub fn measures(&self) -> (i64, i64, i64) {
        (self.size_in_panes * self.pane_length, self.step_in_panes * self.pane_length, self.offset)
    }

    /// Returns the zone on whose clock the [measures](Self::measures) are taken, or `None` if they are in UTC.
    pub fn wall_clock(&self) -> Option<&Zone> {
        self.wall_clock.as_ref()
    }

    /// Returns the instant at which a pane starts.
    pub fn pane_start(&self, pane: i64) -> i64 {
        let from_origin = pane * self.pane_length;
        let local = if self.in_months { start_of_month(from_origin) } else { from_origin } + self.offset;
        self.wall_clock.as_ref().map_or(local, |zone| zone.reaching(local))
    }

    /// Returns the number of the pane that contains the instant `time`.
    pub fn pane_at(&self, time: i64) -> i64 {
        let Some(zone) = &self.wall_clock else { return (time - self.offset).div_euclid(self.pane_length) };
        let local = zone.local(time) - self.offset;
        let mut pane = if self.in_months { month_at(local) } else { local }.div_euclid(self.pane_length);
        // When the clocks repeat an hour, panes with later local times have already begun. There may be millions of
        // them, so the last one is found by an exponential search.
        let mut step = 1;
        while step > 0 {
            if self.pane_start(pane + step) <= time {
                pane += step;
                step *= 2;
            } else {
                step /= 2;
            }
        }
        pane
    }

    /// Returns the numbers of the windows that contain `pane`.
    #[inline]
    pub fn covering(&self, pane: i64) -> RangeInclusive<i64> {
        let size = self.size_in_panes;
        if self.cumulative {
            pane..=pane.div_euclid(size) * size + size - 1
        } else {
            (pane - size).div_euclid(self.step_in_panes) + 1..=pane.div_euclid(self.step_in_panes)
        }
    }

    /// Returns the number of the first pane after `window`.
    #[inline]
    pub fn end_pane(&self, window: i64) -> i64 {
        if self.cumulative { window + 1 } else { window * self.step_in_panes + self.size_in_panes }
    }

    /// Returns the first instant of `window`.
    pub fn start(&self, window: i64) -> i64 {
        let first_pane = if self.cumulative {
            window.div_euclid(self.size_in_panes) * self.size_in_panes
        } else {
            window * self.step_in_panes
        };
        self.pane_start(first_pane)
    }

    /// Returns the first instant after `window`.
    pub fn end(&self, window: i64) -> i64 {
        self.pane_start(self.end_pane(window))
    }

    /// Whether the clocks skipped the last pane of a cumulating window, so that it only repeats the window before it.
    pub fn is_repeat(&self, window: i64) -> bool {
        self.cumulative && self.wall_clock.is_some() && self.end(window) == self.pane_start(window)
    }

    /// Returns the first window that ends after `time`. The time may be any `i64`, even one outside the range of
    /// timestamps.
    pub fn first_ending_after(&self, time: i64) -> i64 {
        let time = time.clamp(TIME_RANGE.start() * 2, TIME_RANGE.end() * 2);
        *self.covering(self.pane_at(time)).start()
    }
}

/// The time at which a month starts, where January 1970 is month 0.
fn start_of_month(month: i64) -> i64 {
    let first_day = NaiveDate::from_ymd_opt(1970 + month.div_euclid(12) as i32, month.rem_euclid(12) as u32 + 1, 1);
    i64::from(first_day.expect("times and lengths are far within chrono's years").to_epoch_days()) * DAY
}

/// The number of the month that contains `time`.
fn month_at(time: i64) -> i64 {
    let date = DateTime::from_timestamp_micros(time).expect("times and offsets are far within chrono's years");
    i64::from(date.year() - 1970) * 12 + i64::from(date.month0())
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let size = self.length_text(self.size_in_panes * self.pane_length);
        let every = self.length_text(self.step_in_panes * self.pane_length);
        if !self.overlap() {
            write!(f, "tumble {size}")?;
        } else if self.cumulative {
            write!(f, "cumulate {size} every {every}")?;
        } else {
            write!(f, "hop {size} every {every}")?;
        }
        if self.offset != 0 {
            write!(f, " offset {}", duration_text(self.offset))?;
        }
        if let Some(zone) = &self.wall_clock {
            write!(f, " in {}", zone.name())?;
        }
        Ok(())
    }
}
