//! Puts rows in their windows with Flink's table functions `TUMBLE`, `HOP` and `CUMULATE`, and drops late rows.
//!
//! Those functions know no time zone, so the windows are cut on the local time of a [`Clock`]. A streaming job is
//! refused if Flink could not close its windows when weir does.

use weir_planner::logical::{Window, WindowKind};
use weir_planner::{Basis, Type, Windows};

use super::clock::{Clock, zone_of};
use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::query::{Query, StreamingWindow};
use super::translator::Translator;
use crate::sql::{self, MILLISECOND, interval};

// The names of the columns that Flink's window functions append.
pub(super) const WINDOW_START: &str = "window_start";
pub(super) const WINDOW_END: &str = "window_end";
const WINDOW_TIME: &str = "window_time";

/// Whether each of the `inner` windows lies within one step of the `outer` ones.
fn nests_in(inner: &Windows, outer: &Windows) -> bool {
    let (size, _step, offset) = inner.measures();
    let (outer_size, outer_step, outer_offset) = outer.measures();
    !inner.overlap() && [outer_size, outer_step, outer_offset - offset].iter().all(|length| length % size == 0)
}

/// In a batch job, drops the rows whose `time` is behind their watermark. A streaming job does that by itself.
fn filter_late_rows(query: &mut Query, time: &str) {
    if let Some(watermark) = &query.watermark {
        query.filters.push(format!("({} < {watermark}) IS NOT TRUE", sql::operand(time)));
    }
}

impl Translator<'_> {
    /// Drops the rows that are late for `window`, and appends each other row's window start and end. A session cannot
    /// be known from one row, so for sessions the row's time is appended, for [`Self::assign_sessions`].
    pub(super) fn assign_windows(&mut self, query: Query, window: &Window, reads_table: bool) -> Result<Query> {
        let mut query = self.ensure_ungrouped(query);
        self.check_basis(&query, window, reads_table)?;
        let time = window.time_column.map(|column| query.columns[column].clone());
        match (window.basis, &time) {
            (Basis::Watermark | Basis::End, Some(time)) => self.require_time(&mut query, time),
            (Basis::Arrival, _) => query.time_attribute = Some("PROCTIME()".into()),
            _ => {}
        }

        let has_late_rows = window.basis == Basis::Watermark;
        match &window.kind {
            WindowKind::Aligned(windows) => {
                query = self.assign_aligned_windows(query, time, windows)?;
                if has_late_rows && let (Some(watermark), Some(end)) = (&query.watermark, query.columns.last()) {
                    let closes_at =
                        if window.lateness > 0 { &format!("weir_exact({end}, '+', {})", window.lateness) } else { end };
                    query.filters.push(format!("({closes_at} <= {watermark}) IS NOT TRUE"));
                }
            }
            WindowKind::Session { .. } => {
                if has_late_rows && let Some(time) = &time {
                    filter_late_rows(&mut query, time);
                }
                query.push_column("(time)", time.unwrap_or(sql::cast("NULL", &Type::Timestamp)));
            }
        }
        Ok(query)
    }

    /// Drops the rows whose event time is behind the watermark.
    pub(super) fn drop_late_rows(&mut self, query: Query) -> Query {
        let mut query = self.ensure_ungrouped(query);
        self.warn_of_late_rows();
        if let Some(time) = query.event_time.clone() {
            self.require_time(&mut query, &time);
            filter_late_rows(&mut query, &time);
        }
        query
    }

    /// Makes the job fail on a row whose `time` is null, which weir would reject.
    fn require_time(&self, query: &mut Query, time: &str) {
        query.filters.push(format!("weir_has_time({time}, 'line {}')", self.stage.line));
    }

    fn warn_of_late_rows(&mut self) {
        if self.streaming {
            self.warn(
                "lateness goes by the slowest partition and by timing, so other rows may be late here",
                "choose a delay that no row exceeds; with more tasks than partitions, also set `idle`",
            );
        } else {
            self.warn(
                "late rows are dropped here as weir drops them, but nothing counts them",
                "`weir run` says how many there are",
            );
        }
    }

    /// Refuses windows that Flink could not close when weir does.
    fn check_basis(&mut self, query: &Query, window: &Window, reads_table: bool) -> Result<()> {
        if self.streaming && reads_table {
            return self.refuse("Flink SQL has no live windows over a table", KEEP_ON_WEIR);
        }
        // This is set if the rows are the results of an earlier stage's windows.
        let inner = query.window.as_ref().and_then(|window| window.aligned.as_ref());
        match (window.basis, &window.kind) {
            (Basis::Watermark, _) => {
                self.require_time_attribute(query)?;
                self.warn_of_late_rows();
            }
            (Basis::Arrival, _) if !self.streaming => {
                let why = "a bounded flow runs there as a batch, which has no `arrival_time()`";
                return self.refuse(why, KEEP_ON_WEIR);
            }
            // A batch job closes every window at the end.
            _ if !self.streaming => {}
            (Basis::Arrival, _) => {
                if self.clock.zone != sql::UTC || self.clock.shift != 0 {
                    let why = "`arrival_time()` there serves only a job whose windows have no zone and no offset";
                    return self.refuse(why, "use a time that the rows have");
                }
                self.warn("each machine's clock decides which window a row is in", "use a time that the rows have");
            }
            (Basis::WindowStart, WindowKind::Aligned(outer)) if inner.is_some_and(|inner| nests_in(inner, outer)) => {}
            (Basis::End, _) => {
                return self.refuse("a window in a live job needs a watermark", "add one to this source");
            }
            (Basis::WindowStart | Basis::WindowEnd(_), _) => {
                return self.refuse(
                    "live windows roll up there only from `tumble` windows that fit in them whole",
                    "use `window_start`, and a length that is a multiple of the first window's",
                );
            }
        }
        Ok(())
    }

    pub(super) fn require_whole_milliseconds(&self, lengths: &[i64]) -> Result<()> {
        if lengths.iter().any(|length| length % MILLISECOND != 0) {
            return self.refuse("windows there are made of whole milliseconds", "round the length and the offset");
        }
        Ok(())
    }

    /// Gives a copy of each row for each of its `windows`, with the window's start and end appended. A batch job goes
    /// by the column `time`, and a streaming job by its time attribute.
    fn assign_aligned_windows(&mut self, mut query: Query, time: Option<String>, windows: &Windows) -> Result<Query> {
        let (size, step, offset) = windows.measures();
        let zone = zone_of(windows);
        self.require_whole_milliseconds(&[size, step, offset])?;
        let clock = if self.streaming { self.clock.clone() } else { Clock::unshifted(zone) };
        let offset = offset - clock.shift;
        if !self.streaming {
            query.time_attribute = time.map(|time| self.local_time_at(&clock, &time));
        } else if size % step != 0 {
            return self.refuse("`every` must divide a live window's length there", "choose another `every`");
        } else if clock.zone != zone || offset % step != 0 {
            return self.refuse_second_clock();
        }

        // The windows repeat with `period`, so only the offset within one period matters.
        let (function, period, mut lengths) = match (windows.is_cumulative(), windows.overlap()) {
            (_, false) => ("TUMBLE", size, vec![size]),
            (false, _) => ("HOP", step, vec![step, size]),
            (true, _) => ("CUMULATE", size, vec![step, size]),
        };
        if offset.rem_euclid(period) != 0 {
            lengths.push(offset.rem_euclid(period));
        }
        let mut query = self.window_function(query, function, &[], &lengths, Some(windows));
        query.stage_comments.push(self.secrets.redact(&format!("window {windows}")));

        if windows.is_cumulative() && zone != sql::UTC {
            // A step that the clocks skip would repeat the window before it.
            let ends = ["`window_end`".into(), format!("`window_end` - {}", interval(step))];
            query.filters.push(ends.map(|end| self.instant_at(&clock, &end)).join(" > "));
            if self.streaming {
                return self.refuse(
                    "a live `cumulate` there cannot skip the hour that clocks skip",
                    "use `offset:` in place of the zone",
                );
            }
        }
        for name in [WINDOW_START, WINDOW_END] {
            query.push_column(name, self.instant_at(&clock, &sql::quote_identifier(name)));
        }
        Ok(query)
    }

    /// Makes `query` read from the table function `function`, whose intervals are `lengths`. Only sessions have `keys`,
    /// and only other windows have a definition in `aligned`.
    pub(super) fn window_function(
        &mut self,
        query: Query,
        function: &str,
        keys: &[usize],
        lengths: &[i64],
        aligned: Option<&Windows>,
    ) -> Query {
        let mut query = self.create_view(Query { window: None, ..query }, &[WINDOW_START, WINDOW_END, WINDOW_TIME]);
        let mut rows = format!("TABLE {}", query.from);
        if !keys.is_empty() {
            rows += &format!(" PARTITION BY ({})", sql::comma_separated(keys.iter().map(|key| &query.columns[*key])));
        }
        let time = query.time_attribute.take().unwrap_or_default();
        let lengths = sql::comma_separated(lengths.iter().copied().map(interval));
        query.from = format!("TABLE({function}({rows}, DESCRIPTOR({time}), {lengths}))");
        if self.streaming {
            let start = sql::quote_identifier(WINDOW_START);
            let end = sql::quote_identifier(WINDOW_END);
            query.window = Some(StreamingWindow { start, end, aligned: aligned.cloned() });
            query.time_attribute = Some(sql::quote_identifier(WINDOW_TIME));
        }
        query
    }
}
