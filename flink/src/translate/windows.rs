//! Windows as Flink's table functions. Those count on a plain clock, so a zone's windows are cut on its local time.

use weir_planner::logical::{Window, WindowKind};
use weir_planner::{Basis, Column, Keyed, Lifetime, Type, Windows};

use super::aggregates::needs_sort_key;
use super::clock::{Clock, zone_of};
use super::group::over;
use super::query::{LiveWindow, Query};
use super::{KEEP_ON_WEIR, Result, Translator};
use crate::sql::{self, MILLISECOND, interval};

/// What a window function appends.
const ADDED: [&str; 3] = ["window_start", "window_end", "window_time"];

/// Whether each of the `inner` windows lies within one step of the `outer` ones.
fn nests(inner: &Windows, outer: &Windows) -> bool {
    let ((size, _, offset), (outer_size, outer_step, outer_offset)) = (inner.measures(), outer.measures());
    !inner.overlap() && [outer_size, outer_step, outer_offset - offset].iter().all(|length| length % size == 0)
}

/// In a batch job, drops the rows whose `time` is behind their watermark. A streaming job does that by itself.
fn keep_rows_in_time(query: &mut Query, time: &str) {
    if let Some(mark) = &query.mark {
        query.filters.push(format!("({} < {mark}) IS NOT TRUE", sql::operand(time)));
    }
}

impl Translator<'_> {
    /// Drops the rows that are late for `window`. The others get their window's start and end appended, or for
    /// sessions, which cannot be known from one row, their time.
    pub(super) fn assign_windows(&mut self, query: Query, window: &Window, reads_table: bool) -> Result<Query> {
        let mut query = self.opened(query);
        self.check_basis(&query, window, reads_table)?;
        let time = window.time_column.map(|column| query.columns[column].clone());
        match (window.basis, &time) {
            (Basis::Watermark | Basis::End, Some(time)) => self.require_time(&mut query, time),
            (Basis::Arrival, _) => query.time = Some("PROCTIME()".into()),
            _ => {}
        }

        let has_late_rows = window.basis == Basis::Watermark;
        match &window.kind {
            WindowKind::Aligned(windows) => {
                query = self.place(query, time, windows)?;
                if has_late_rows && let (Some(mark), Some(end)) = (&query.mark, query.columns.last()) {
                    let closes =
                        if window.lateness > 0 { &format!("weir_exact({end}, '+', {})", window.lateness) } else { end };
                    query.filters.push(format!("({closes} <= {mark}) IS NOT TRUE"));
                }
            }
            WindowKind::Session { .. } => {
                if has_late_rows && let Some(time) = &time {
                    keep_rows_in_time(&mut query, time);
                }
                query.push("(time)", time.unwrap_or(sql::cast("NULL", &Type::Timestamp)));
            }
        }
        Ok(query)
    }

    /// Drops the rows whose event time is behind the watermark.
    pub(super) fn drop_late_rows(&mut self, query: Query) -> Result<Query> {
        let mut query = self.opened(query);
        self.warn_of_late_rows();
        if let Some(time) = query.event.clone() {
            self.require_time(&mut query, &time);
            keep_rows_in_time(&mut query, &time);
        }
        Ok(query)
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
        let inner = query.window.as_ref().and_then(|window| window.shape.as_ref());
        match (window.basis, &window.kind) {
            (Basis::Watermark, _) => self.warn_of_late_rows(),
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
            (Basis::WindowStart, WindowKind::Aligned(outer)) if inner.is_some_and(|inner| nests(inner, outer)) => {}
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

    fn whole_milliseconds(&self, lengths: &[i64]) -> Result<()> {
        match lengths.iter().all(|length| length % MILLISECOND == 0) {
            true => Ok(()),
            false => self.refuse("windows there are made of whole milliseconds", "round the length and the offset"),
        }
    }

    /// Appends each window's start and end.
    fn place(&mut self, mut query: Query, time: Option<String>, windows: &Windows) -> Result<Query> {
        let ((size, step, offset), zone) = (windows.measures(), zone_of(windows));
        self.whole_milliseconds(&[size, step, offset])?;
        let clock = if self.streaming { self.clock.clone() } else { Clock::unshifted(zone) };
        let offset = offset - clock.shift;
        if !self.streaming {
            query.time = time.map(|time| self.reading(&clock, &time));
        } else if size % step != 0 {
            return self.refuse("`every` must divide a live window's length there", "choose another `every`");
        } else {
            self.need_clock(clock.zone == zone && offset % step == 0)?;
        }
        let (function, period, mut lengths) = match (windows.is_cumulative(), windows.overlap()) {
            (_, false) => ("TUMBLE", size, vec![size]),
            (false, _) => ("HOP", step, vec![step, size]),
            (true, _) => ("CUMULATE", size, vec![step, size]),
        };
        lengths.extend(Some(offset.rem_euclid(period)).filter(|offset| *offset != 0));
        let mut query = self.window_function(query, function, &[], &lengths, Some(windows));
        query.stages.push(self.secrets.redact(&format!("window {windows}")));
        if windows.is_cumulative() && zone != sql::UTC {
            // A step that the clocks skip would repeat the window before it.
            let ends = ["`window_end`".into(), format!("`window_end` - {}", interval(step))];
            query.filters.push(ends.map(|end| self.instant(&clock, &end)).join(" > "));
            if self.streaming {
                return self.refuse(
                    "a live `cumulate` there cannot skip the hour that clocks skip",
                    "use `offset:` in place of the zone",
                );
            }
        }
        for name in &ADDED[..2] {
            query.push(name, self.instant(&clock, &sql::name(name)));
        }
        Ok(query)
    }

    fn window_function(
        &mut self,
        query: Query,
        function: &str,
        keys: &[usize],
        lengths: &[i64],
        shape: Option<&Windows>,
    ) -> Query {
        let mut query = self.step(Query { window: None, ..query }, &ADDED);
        let mut rows = format!("TABLE {}", query.from);
        if !keys.is_empty() {
            rows += &format!(" PARTITION BY ({})", sql::list(keys.iter().map(|key| &query.columns[*key])));
        }
        let (time, lengths) = (query.time.take().unwrap_or_default(), sql::list(lengths.iter().copied().map(interval)));
        query.from = format!("TABLE({function}({rows}, DESCRIPTOR({time}), {lengths}))");
        if self.streaming {
            let [start, end, time] = ADDED.map(sql::name);
            (query.window, query.time) = (Some(LiveWindow { start, end, shape: shape.cloned() }), Some(time));
        }
        query
    }

    /// Replaces the time that [`Self::assign_windows`] has appended to each row by its session's start and end.
    pub(super) fn sessions(&mut self, query: Query, keys: &[usize], gap: i64, input: &[Column]) -> Result<Query> {
        if keys.iter().any(|key| needs_sort_key(&input[*key].ty)) {
            return self.refuse("a session's key there cannot be a float, a list or a record", "key by its text");
        }
        let (query, partition) =
            self.keyed(query, &Keyed { keys: keys.to_vec(), lifetime: Lifetime::Forever }, input)?;
        if self.streaming {
            self.live_sessions(query, keys, gap)
        } else {
            Ok(self.whole_sessions(query, keys, partition, gap))
        }
    }

    fn live_sessions(&mut self, mut query: Query, keys: &[usize], gap: i64) -> Result<Query> {
        self.whole_milliseconds(&[gap])?;
        self.need_instants()?;
        query.pop();
        let mut query = self.window_function(query, "SESSION", keys, &[gap], None);
        for name in &ADDED[..2] {
            query.push(name, self.instant(&self.clock, &sql::name(name)));
        }
        Ok(query)
    }

    /// With all rows at hand, a session starts at each that follows a gap. This is exact to the microsecond.
    fn whole_sessions(&mut self, mut query: Query, keys: &[usize], mut partition: Vec<String>, gap: i64) -> Query {
        let (time, start) = (query.columns.len() - 1, query.columns.len());
        let at = query.columns[time].clone();
        let pause = format!("weir_exact({at}, '-', LAG({at}) {})", over(&partition, &at));
        query.push("(opens)", format!("CASE WHEN COALESCE({pause} > {gap}, TRUE) THEN {at} END"));
        query = self.view(query);

        partition = keys.iter().map(|key| query.columns[*key].clone()).collect();
        let opens = query.pop();
        query.push(ADDED[0], format!("MAX({opens}) {}", over(&partition, &query.columns[time])));
        query = self.view(query);

        partition = keys.iter().chain([&start]).map(|key| query.columns[*key].clone()).collect();
        let last = format!("MAX({}) OVER (PARTITION BY {})", query.columns[time], sql::list(partition));
        query.push(ADDED[1], format!("weir_exact({last}, '+', {gap})"));
        query.columns.remove(time);
        query.names.remove(time);
        self.view(query)
    }
}
