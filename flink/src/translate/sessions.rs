//! Translates session windows.
//!
//! A streaming job uses Flink's `SESSION` function, which counts in milliseconds. A batch job has all rows at hand, and
//! finds the sessions with `OVER` clauses, which is exact to the microsecond.

use weir_planner::{Column, Keyed, Lifetime};

use super::aggregates::needs_sort_key;
use super::diagnostics::Result;
use super::keys::KeyedQuery;
use super::query::Query;
use super::translator::Translator;
use super::windows::{WINDOW_END, WINDOW_START};
use crate::sql;

impl Translator<'_> {
    /// Replaces the time that [`Self::assign_windows`] has appended to each row by its session's start and end.
    pub(super) fn assign_sessions(
        &mut self,
        query: Query,
        keys: &[usize],
        gap: i64,
        input: &[Column],
    ) -> Result<Query> {
        if keys.iter().any(|key| needs_sort_key(&input[*key].ty)) {
            return self.refuse("a session's key there cannot be a float, a list or a record", "key by its text");
        }
        let keyed = self.prepare_keys(query, &Keyed { keys: keys.to_vec(), lifetime: Lifetime::Forever }, input)?;
        if self.streaming {
            self.streaming_sessions(keyed.query, keys, gap)
        } else {
            Ok(self.batch_sessions(keyed, keys, gap))
        }
    }

    fn streaming_sessions(&mut self, mut query: Query, keys: &[usize], gap: i64) -> Result<Query> {
        self.require_whole_milliseconds(&[gap])?;
        self.require_utc_clock()?;
        // Flink goes by the time attribute, so the appended time is not needed.
        query.pop_column();
        let mut query = self.window_function(query, "SESSION", keys, &[gap], None);
        for name in [WINDOW_START, WINDOW_END] {
            query.push_column(name, self.instant_at(&self.clock, &sql::quote_identifier(name)));
        }
        Ok(query)
    }

    fn batch_sessions(&mut self, keyed: KeyedQuery, keys: &[usize], gap: i64) -> Query {
        let KeyedQuery { mut query, keys: partition } = keyed;
        let time_index = query.columns.len() - 1;

        // A row opens a session if it is its key's first, or comes more than `gap` after the row before.
        let time = query.columns[time_index].clone();
        let pause = format!("weir_exact({time}, '-', LAG({time}) {})", sql::over(&partition, &time));
        query.push_column("(opens)", format!("CASE WHEN COALESCE({pause} > {gap}, TRUE) THEN {time} END"));
        query = self.ensure_plain(query);

        // A row's session starts at the latest row so far that opened one.
        let partition: Vec<String> = keys.iter().map(|key| query.columns[*key].clone()).collect();
        let opens = query.pop_column();
        let start = format!("MAX({opens}) {}", sql::over(&partition, &query.columns[time_index]));
        let start_index = query.push_column(WINDOW_START, start);
        query = self.ensure_plain(query);

        // The session ends `gap` after its last row.
        let session = sql::comma_separated(keys.iter().chain([&start_index]).map(|key| &query.columns[*key]));
        let last = format!("MAX({}) OVER (PARTITION BY {session})", query.columns[time_index]);
        query.push_column(WINDOW_END, format!("weir_exact({last}, '+', {gap})"));
        query.columns.remove(time_index);
        query.names.remove(time_index);
        self.ensure_plain(query)
    }
}
