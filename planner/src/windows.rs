//! Where tumbling, hopping and cumulating windows lie.
//!
//! Time is cut into numbered panes, and each numbered window is a run of panes. Windows are numbered in the order of
//! their ends, so a row's windows, and those still open, are each a range of numbers.

use std::fmt;
use std::ops::RangeInclusive;

use weir_values::{DAY, TIME_RANGE, Zone, duration_text};

const HOUR: i64 = DAY / 24;
/// Any instant would do at which zones have their present offsets.
const IN_2025: i64 = 20_089 * DAY;

#[derive(Clone, Debug)]
pub struct Windows {
    pane: i64,
    /// In panes.
    size: i64,
    /// In panes.
    every: i64,
    cumulative: bool,
    offset: i64,
    /// Set when panes follow a wall clock, and so may be longer or shorter.
    wall_clock: Option<Zone>,
}

impl Windows {
    pub(crate) fn new(size: i64, every: i64, cumulative: bool, offset: i64, zone: &Zone) -> Self {
        let pane = gcd(size, every);
        // Short windows keep their length when the clocks change by an hour.
        let steady = zone.is_utc() || (HOUR % every == 0 && if cumulative { HOUR % size == 0 } else { size < DAY });
        let offset = if steady { offset - (zone.local(IN_2025) - IN_2025) } else { offset };
        let wall_clock = (!steady).then(|| zone.clone());
        Windows { pane, size: size / pane, every: every / pane, cumulative, offset, wall_clock }
    }

    pub fn overlap(&self) -> bool {
        self.size > 1
    }

    pub fn is_cumulative(&self) -> bool {
        self.cumulative
    }

    /// A window's length, the step to the next one, and the offset, in microseconds.
    pub fn measures(&self) -> (i64, i64, i64) {
        (self.size * self.pane, self.every * self.pane, self.offset)
    }

    /// The zone whose clock the measures are on, unless that is UTC's.
    pub fn wall_clock(&self) -> Option<&Zone> {
        self.wall_clock.as_ref()
    }

    pub fn pane_start(&self, pane: i64) -> i64 {
        let local = pane * self.pane + self.offset;
        self.wall_clock.as_ref().map_or(local, |zone| zone.reaching(local))
    }

    pub fn pane_at(&self, time: i64) -> i64 {
        let Some(zone) = &self.wall_clock else { return (time - self.offset).div_euclid(self.pane) };
        let mut pane = (zone.local(time) - self.offset).div_euclid(self.pane);
        // In an hour that is repeated, later panes have already begun, and they may be millions.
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

    #[inline]
    pub fn covering(&self, pane: i64) -> RangeInclusive<i64> {
        match self.cumulative {
            true => pane..=pane.div_euclid(self.size) * self.size + self.size - 1,
            false => (pane - self.size).div_euclid(self.every) + 1..=pane.div_euclid(self.every),
        }
    }

    /// The first pane after the window.
    #[inline]
    pub fn end_pane(&self, window: i64) -> i64 {
        if self.cumulative { window + 1 } else { window * self.every + self.size }
    }

    pub fn start(&self, window: i64) -> i64 {
        self.pane_start(if self.cumulative { window.div_euclid(self.size) * self.size } else { window * self.every })
    }

    pub fn end(&self, window: i64) -> i64 {
        self.pane_start(self.end_pane(window))
    }

    /// Whether the clocks skipped this step, so that the window only repeats the one before.
    pub fn is_repeat(&self, window: i64) -> bool {
        self.cumulative && self.wall_clock.is_some() && self.end(window) == self.pane_start(window)
    }

    /// The first window that ends after `time`, which may be any i64.
    pub fn first_ending_after(&self, time: i64) -> i64 {
        *self.covering(self.pane_at(time.clamp(TIME_RANGE.start() * 2, TIME_RANGE.end() * 2))).start()
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (size, every) = (duration_text(self.size * self.pane), duration_text(self.every * self.pane));
        match (self.cumulative, self.overlap()) {
            (_, false) => write!(f, "tumble {size}")?,
            (false, _) => write!(f, "hop {size} every {every}")?,
            (true, _) => write!(f, "cumulate {size} every {every}")?,
        }
        if self.offset != 0 {
            write!(f, " offset {}", duration_text(self.offset))?;
        }
        self.wall_clock.iter().try_for_each(|zone| write!(f, " in {}", zone.name()))
    }
}
