//! The terms that make Flink run a join in a streaming job as an interval join or a window join.
//!
//! Without them it would keep both sides for ever, and take rows without a match back when one comes.

use weir_planner::Windows;
use weir_planner::logical::{JoinMethod, JoinType, StreamJoin, TimeBounds};

use super::{JoinInput, bounds_to_test};
use crate::sql::{self, MILLISECOND};
use crate::translate::clock::zone_of;
use crate::translate::diagnostics::{KEEP_ON_WEIR, Result};
use crate::translate::query::Query;
use crate::translate::translator::Translator;

fn are_same_windows(one: &Windows, other: &Windows) -> bool {
    one.measures() == other.measures() && one.is_cumulative() == other.is_cumulative() && zone_of(one) == zone_of(other)
}

/// Writes `time` moved by a whole number of milliseconds, in the only form that Flink takes for an interval's bound.
fn moved(time: &str, millis: i64) -> String {
    format!("{time} {} {}", if millis < 0 { '-' } else { '+' }, sql::interval(millis.abs() * MILLISECOND))
}

impl Translator<'_> {
    /// Flink's interval join does not drop a late row. It would give that row those matches that it still holds.
    pub(super) fn drop_rows_behind_watermark(&mut self, query: Query) -> Query {
        let mut query = self.ensure_ungrouped(query);
        if let Some(time) = &query.time_attribute {
            query.filters.push(format!("CURRENT_WATERMARK({time}) IS NULL OR {time} > CURRENT_WATERMARK({time})"));
        }
        query
    }

    pub(super) fn streaming_terms(
        &self,
        join: &StreamJoin,
        first: &JoinInput,
        second: &JoinInput,
    ) -> Result<Vec<String>> {
        match bounds_to_test(join) {
            Some(_) if join.join_type == JoinType::Semi => self.refuse(
                "Flink's interval join has no `semi` type",
                "use an inner `join`, and then `keyBy … | dedup first with (ttl: …)`",
            ),
            Some(bounds) => self.interval_terms(bounds, first, second),
            None if join.method == JoinMethod::Window => self.window_terms(first, second),
            None => Ok(Vec::new()),
        }
    }

    /// A time attribute is rounded down to a millisecond, and that of a window is a millisecond before its end. These
    /// bounds are wide enough for both, and the join's other terms test the exact times.
    fn interval_terms(&self, bounds: TimeBounds, first: &JoinInput, second: &JoinInput) -> Result<Vec<String>> {
        let first_time = self.instant_attribute(&first.query, &first.upstream)?;
        let second_time = self.instant_attribute(&second.query, &second.upstream)?;
        let lower = moved(&first_time, bounds.lower.div_euclid(MILLISECOND) - 1);
        let upper = moved(&first_time, bounds.upper.div_euclid(MILLISECOND) + 2);
        Ok(vec![format!("{second_time} BETWEEN {lower} AND {upper}")])
    }

    fn window_terms(&self, first: &JoinInput, second: &JoinInput) -> Result<Vec<String>> {
        let (Some(one), Some(other)) = (&first.query.window, &second.query.window) else {
            return self.refuse_lost_window();
        };
        if first.upstream.has_windows_by_arrival() || second.upstream.has_windows_by_arrival() {
            return self.refuse("Flink cannot join windows of `arrival_time()`", "use a time that the rows have");
        }
        if !one.aligned.as_ref().zip(other.aligned.as_ref()).is_some_and(|(one, other)| are_same_windows(one, other)) {
            let why = "live windows are joined there only if both sides have the same `tumble`, `hop` or `cumulate`";
            return self.refuse(why, KEEP_ON_WEIR);
        }
        Ok(vec![format!("{} = {}", one.start, other.start), format!("{} = {}", one.end, other.end)])
    }
}
