//! Prepares a stage's key for a `GROUP BY` or a `PARTITION BY`, so that Flink forms the same groups as weir.
//!
//! Flink compares floats, lists and records in its own way. Such a key is encoded as text for grouping, and is decoded
//! again in the output.

use weir_planner::{Column, Keyed, Lifetime};

use super::aggregates::needs_sort_key;
use super::diagnostics::Result;
use super::query::Query;
use super::translator::Translator;
use crate::sql;

/// A query that is ready to be grouped.
pub(super) struct KeyedQuery {
    pub query: Query,
    /// The columns to group or partition by.
    pub keys: Vec<String>,
}

impl Translator<'_> {
    /// Whether rows with this key are in windows that Flink itself must close.
    pub(super) fn is_in_streaming_windows(&self, keyed: &Keyed) -> bool {
        self.streaming && matches!(keyed.lifetime, Lifetime::Window { .. })
    }

    /// Refuses a stage that works within streaming windows, if its input no longer has Flink's columns for them.
    pub(super) fn refuse_lost_window<T>(&self) -> Result<T> {
        self.refuse(
            "Flink no longer knows these rows' window after a `union`, a `right` or `full` join, or a join by time",
            "unite or join the rows before the `window`",
        )
    }

    /// Prepares `query`, whose columns are `input`, to be grouped by `keyed`.
    pub(super) fn prepare_keys(&mut self, query: Query, keyed: &Keyed, input: &[Column]) -> Result<KeyedQuery> {
        let mut query = self.ensure_ungrouped(query);
        self.check_ttl(keyed.lifetime)?;

        // A window's key starts with its end and its start. A streaming job groups by Flink's own two columns instead.
        let in_streaming_windows = self.is_in_streaming_windows(keyed);
        let key_columns = if in_streaming_windows { &keyed.keys[2..] } else { &keyed.keys[..] };
        query.is_in_one_task = key_columns.iter().all(|key| query.constant_columns.contains(&input[*key].name));

        let encoded: Vec<usize> = key_columns.iter().copied().filter(|key| needs_sort_key(&input[*key].ty)).collect();
        for &key in &encoded {
            query.columns[key] = format!("weir_ranked({0}, 'a', {0})", query.columns[key]);
        }
        if !key_columns.iter().all(|key| sql::is_identifier(&query.columns[*key])) {
            query = self.ensure_plain(query);
        }

        let mut keys = Vec::new();
        if in_streaming_windows {
            let Some(window) = &query.window else {
                return self.refuse_lost_window();
            };
            // SQL lets a query give only what it groups by, so the stream's own two columns are computed from Flink's.
            query.columns[keyed.keys[0]] = self.instant_at(&self.clock, &window.end);
            query.columns[keyed.keys[1]] = self.instant_at(&self.clock, &window.start);
            keys = vec![window.start.clone(), window.end.clone()];
        }
        keys.extend(key_columns.iter().map(|key| query.columns[*key].clone()));

        for &key in &encoded {
            query.columns[key] =
                format!("weir_unranked({}, {})", query.columns[key], sql::type_literal(&input[key].ty));
        }
        Ok(KeyedQuery { query, keys })
    }
}
