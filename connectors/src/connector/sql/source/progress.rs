//! Tracks how far a table has been read, so that the next query, or the next run, neither loses a row nor repeats one.
//!
//! A query may return rows that were delivered already. [`ScanProgress`] recognises those, in a way that depends on the
//! [`ResumeStrategy`], and moves the stored [`ScanPosition`] past the others. A row is *delivered* once it is handed
//! on towards the engine. Rows must come in the order of the cursor or primary key, and a cursor is never null.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use weir_planner::Field;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::connector::sql::connection::{TextValue, value_to_string};
use crate::net::{Attempt, Failure};

const NEW_STATE_HINT: &str = "to read the table from its start, use a new --state";

/// How a query goes on from where the last one stopped.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ResumeStrategy {
    /// The flow names a cursor column. A row may still come with the cursor's last value, and with any key. So a query
    /// starts at that value, not after it, and the rows that were delivered there are recognised by their hashes.
    Cursor,
    /// A query starts after the last primary key that was read.
    PrimaryKey,
    /// There is nothing to seek by. A query starts at the top, and the rows that were read must come first again.
    RowCount,
}

/// The source's position in a checkpoint. Its serde names and its hashes are part of the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ScanPosition {
    /// The strategy and its columns, in words. Only a run with the same description can use the position.
    #[serde(rename = "way")]
    strategy_description: String,
    /// The cursor's value, or the primary key's values, in the last row that was read.
    pub last: Vec<String>,
    /// The hashes of the delivered rows whose cursor equals `last`.
    pub seen: Vec<u64>,
    /// Whether `seen` was hashed from MySQL's floats in full. Version 1 of the format hashed their six digits.
    #[serde(default)]
    has_exact_floats: bool,
    /// The hashes of the delivered rows whose cursor is infinite. Every query brings them again.
    #[serde(default)]
    pub infinite: Vec<u64>,
    /// How many rows have been delivered.
    pub rows: u64,
    /// A running hash of all delivered rows. Only [`ResumeStrategy::RowCount`] uses it.
    pub digest: u64,
    /// Whether a table without a cursor has been read to its end.
    pub is_done: bool,
    /// The declared columns that the hashes cover. It is empty in a version before 4.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<SelectedColumn>,
}

/// What decides the text in which a declared column is selected.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SelectedColumn {
    pub name: String,
    pub is_nested: bool,
}

impl SelectedColumn {
    pub(crate) fn of(field: &Field) -> SelectedColumn {
        SelectedColumn { name: field.name.to_string(), is_nested: field.ty.is_nested() && !field.ty.is_bytes() }
    }
}

/// A new position, as the reader thread sends it. `seen` may be long, so only its new hashes are sent.
pub(crate) struct PositionUpdate {
    /// How many hashes at the start of the previous `seen` still hold.
    kept_hashes: usize,
    /// The new position, whose `seen` has only the hashes that follow those kept.
    position: ScanPosition,
}

impl ScanPosition {
    /// Returns the saved position, or a fresh one if nothing was read yet. Fails if the strategy has changed.
    pub(crate) fn resume(saved: Option<ScanPosition>, strategy_description: String) -> Attempt<ScanPosition> {
        match saved.filter(|saved| saved.rows > 0 || saved.is_done) {
            Some(saved) if saved.strategy_description != strategy_description => Err(Failure::permanent(
                format!(
                    "an earlier run read it by {}, and this one would go by {strategy_description}",
                    saved.strategy_description
                ),
                NEW_STATE_HINT,
            )),
            Some(saved) => Ok(saved),
            None => Ok(ScanPosition { strategy_description, ..ScanPosition::default() }),
        }
    }

    /// The hash by which `seen` knows a row. `rounded` is the row with its floats as MySQL prints them.
    pub(crate) fn hash_of(&self, row: &[TextValue], rounded: &[TextValue]) -> u64 {
        hash_row(if self.has_exact_floats { row } else { rounded }, 0)
    }

    /// The hashes in `seen` and `infinite`, each with how many times.
    pub(crate) fn known_hashes(&self) -> HashMap<u64, usize> {
        count_hashes(&[&self.seen[..], &self.infinite].concat())
    }

    pub(crate) fn apply(&mut self, PositionUpdate { kept_hashes, position }: PositionUpdate) {
        let mut seen = std::mem::take(&mut self.seen);
        seen.truncate(kept_hashes);
        seen.extend_from_slice(&position.seen);
        *self = ScanPosition { seen, ..position };
    }
}

/// The number of rows that a query has returned so far, and their running hash.
#[derive(Default)]
struct RowDigest {
    rows: u64,
    digest: u64,
}

/// The reader thread's position, and what it must know of the running query to recognise delivered rows.
pub(crate) struct ScanProgress {
    strategy: ResumeStrategy,
    pub position: ScanPosition,
    /// How many hashes at the start of `position.seen` the engine's copy of the position has too.
    shared_hashes: usize,
    /// The hashes in `position.seen` that this query has yet to return, each with how many times.
    expected: HashMap<u64, usize>,
    /// The hashes in `position.infinite` that this query has yet to return, each with how many times.
    expected_infinite: HashMap<u64, usize>,
    /// What this query has returned. Only [`ResumeStrategy::RowCount`] uses it.
    counted: RowDigest,
    /// In a replay, the position up to which rows are delivered.
    pub until: Option<ScanPosition>,
    /// The hashes in `until.seen` and `until.infinite` that this query has yet to return, each with how many times.
    expected_at_end: HashMap<u64, usize>,
}

/// Hashes a row so that a null differs from an empty string. The result is stored, so it must not change.
fn hash_row(row: &[TextValue], seed: u64) -> u64 {
    row.iter().fold(seed, |seed, cell| match cell {
        Some(bytes) => xxh3_64_with_seed(bytes, seed),
        None => xxh3_64_with_seed(b"", !seed),
    })
}

/// Whether a cursor's value is one that PostgreSQL sorts after all others. A position must never move there, since no
/// later row would reach it.
pub(crate) fn is_infinite(cursor: &[u8]) -> bool {
    matches!(cursor, b"infinity" | b"NaN")
}

fn count_hashes(hashes: &[u64]) -> HashMap<u64, usize> {
    let mut counts = HashMap::new();
    for hash in hashes {
        *counts.entry(*hash).or_default() += 1;
    }
    counts
}

fn rows_changed_failure() -> Failure {
    Failure::permanent(
        "reading was broken off, and cannot go on: the rows have changed, and there is no primary key to go by",
        format!("give the table a primary key, or name a `cursor:`; {NEW_STATE_HINT}"),
    )
}

impl ScanProgress {
    pub(crate) fn new(strategy: ResumeStrategy, position: ScanPosition) -> ScanProgress {
        ScanProgress {
            strategy,
            shared_hashes: position.seen.len(),
            position,
            expected: HashMap::new(),
            expected_infinite: HashMap::new(),
            counted: RowDigest::default(),
            until: None,
            expected_at_end: HashMap::new(),
        }
    }

    /// Prepares for a new query, which may return delivered rows again.
    pub(crate) fn begin(&mut self) {
        self.counted = RowDigest::default();
        self.expected = count_hashes(&self.position.seen);
        self.expected_infinite = count_hashes(&self.position.infinite);
        self.expected_at_end = self.until.as_ref().map(ScanPosition::known_hashes).unwrap_or_default();
    }

    /// Whether the query's next row is one that a replay must leave to the run after it.
    pub(crate) fn is_beyond_past(
        &mut self,
        resume_values: &[TextValue],
        row: &[TextValue],
        rounded: &[TextValue],
    ) -> bool {
        let Some(until) = &self.until else { return false };
        let is_at_end = until.last.iter().map(|value| Some(value.as_bytes())).eq(resume_values.iter().copied());
        match self.strategy {
            ResumeStrategy::Cursor => {
                (is_at_end || resume_values.iter().copied().flatten().any(is_infinite))
                    && !take_one(&mut self.expected_at_end, until.hash_of(row, rounded))
            }
            ResumeStrategy::PrimaryKey => false,
            ResumeStrategy::RowCount => self.counted.rows >= until.rows,
        }
    }

    /// Returns whether the query's next row has yet to be delivered, and if so moves the position past it.
    ///
    /// `resume_values` are the row's cursor or primary key, and are empty if there is neither. `rounded` is `row` with
    /// its floats as MySQL prints them, with six digits. For any other database the two are the same.
    pub(crate) fn is_new(
        &mut self,
        resume_values: &[TextValue],
        row: &[TextValue],
        rounded: &[TextValue],
    ) -> Attempt<bool> {
        let last = self.position.last.iter().map(|value| Some(value.as_bytes()));
        if !last.eq(resume_values.iter().copied()) {
            if self.strategy == ResumeStrategy::Cursor && resume_values.iter().copied().flatten().any(is_infinite) {
                return Ok(self.is_new_at_infinity(row));
            }
            // `seen` starts anew, so no hash of rounded floats is left in it.
            self.position.has_exact_floats = true;
            self.position.last = resume_values.iter().copied().map(value_to_string).collect();
            self.position.seen.clear();
            self.expected = HashMap::new();
            self.shared_hashes = 0;
        }

        match self.strategy {
            ResumeStrategy::PrimaryKey => {}
            ResumeStrategy::Cursor => {
                let hash = self.position.hash_of(row, rounded);
                if take_one(&mut self.expected, hash) {
                    return Ok(false);
                }
                self.position.seen.push(hash);
            }
            ResumeStrategy::RowCount => {
                let rows = self.counted.rows + 1;
                let digest = hash_row(rounded, self.counted.digest);
                self.counted = RowDigest { rows, digest };
                if rows == self.position.rows && digest != self.position.digest {
                    return Err(rows_changed_failure());
                }
                if rows <= self.position.rows {
                    return Ok(false);
                }
                self.position.digest = digest;
            }
        }
        self.position.rows += 1;
        Ok(true)
    }

    /// Does the work of `is_new` for a row whose cursor is infinite, and leaves `last` where it is.
    fn is_new_at_infinity(&mut self, row: &[TextValue]) -> bool {
        let hash = hash_row(row, 0);
        if take_one(&mut self.expected_infinite, hash) {
            return false;
        }
        self.position.infinite.push(hash);
        self.position.rows += 1;
        true
    }

    /// Settles the position once a query has returned all its rows.
    pub(crate) fn end(&mut self) -> Attempt<()> {
        if self.strategy == ResumeStrategy::RowCount && self.counted.rows < self.position.rows {
            return Err(rows_changed_failure());
        }
        // Without an order, only the hash shows that a replay's first rows are those that were read.
        let has_other_past = |until: &ScanPosition| {
            until.rows == self.position.rows && ![0, self.position.digest].contains(&until.digest)
        };
        if self.strategy == ResumeStrategy::RowCount && self.until.as_ref().is_some_and(has_other_past) {
            return Err(rows_changed_failure());
        }
        // A row that has changed is forgotten, so that it is new again if it changes back.
        if self.expected.values().any(|count| *count > 0) {
            self.position.seen.retain(|hash| !take_one(&mut self.expected, *hash));
            self.shared_hashes = 0;
        }
        self.position.infinite.retain(|hash| !take_one(&mut self.expected_infinite, *hash));
        self.position.is_done = self.strategy != ResumeStrategy::Cursor;
        Ok(())
    }

    /// Returns what has changed in the position since the last call.
    pub(crate) fn take_update(&mut self) -> PositionUpdate {
        let seen = std::mem::take(&mut self.position.seen);
        let position = ScanPosition { seen: seen[self.shared_hashes..].to_vec(), ..self.position.clone() };
        let kept_hashes = std::mem::replace(&mut self.shared_hashes, seen.len());
        self.position.seen = seen;
        PositionUpdate { kept_hashes, position }
    }
}

/// Lowers the count of `hash` by one. Returns false if it had none left.
pub(crate) fn take_one(counts: &mut HashMap<u64, usize>, hash: u64) -> bool {
    match counts.get_mut(&hash) {
        Some(count) if *count > 0 => {
            *count -= 1;
            true
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the new rows among those of one query, or `None` if it fails. A row's first character is its cursor.
    fn scan(progress: &mut ScanProgress, rows: &str) -> Option<String> {
        progress.begin();
        let mut new: Vec<&str> = Vec::new();
        for row in rows.split(' ') {
            let cells = [Some(&row.as_bytes()[..1]), Some(row.as_bytes())];
            let resume_values = &cells[..usize::from(progress.strategy == ResumeStrategy::Cursor)];
            if progress.is_new(resume_values, &cells, &cells).ok()? {
                new.push(row);
            }
        }
        progress.end().ok()?;
        Some(new.join(" "))
    }

    #[test]
    fn rows_that_share_a_cursor_value_come_once_each() {
        let mut progress = ScanProgress::new(ResumeStrategy::Cursor, ScanPosition::default());
        let mut engine_copy = ScanPosition::default();
        let queries = [("1a 2b", "1a 2b"), ("2a 2b 2b", "2a 2b"), ("2c 2b 2b", "2c"), ("2a 2b 2b 3a", "2a 3a")];
        for (rows, new) in queries {
            assert_eq!(scan(&mut progress, rows).as_deref(), Some(new));
            engine_copy.apply(progress.take_update());
            assert_eq!(engine_copy.seen, progress.position.seen);
        }
    }

    #[test]
    fn a_position_of_version_1_knows_its_rows_by_their_rounded_floats() {
        let row = |cursor: &'static str, float: &'static str| [Some(float.as_bytes()), Some(cursor.as_bytes())];
        let seen = hash_row(&row("1", "1234570"), 0);
        let stored = format!(r#"{{"way":"","last":["1"],"seen":[{seen}],"rows":1,"digest":0,"is_done":false}}"#);
        let mut progress = ScanProgress::new(ResumeStrategy::Cursor, serde_json::from_str(&stored).unwrap());
        let mut is_new = |cursor, float| {
            progress.begin();
            let exact = row(cursor, float);
            progress.is_new(&exact[1..], &exact, &row(cursor, "1234570")).ok()
        };
        assert_eq!(is_new("1", "1234567"), Some(false));
        assert_eq!(is_new("2", "1234567"), Some(true));
        // Once the cursor has moved, a change in the seventh digit is seen.
        assert_eq!(is_new("2", "1234567"), Some(false));
        assert_eq!(is_new("2", "1234568"), Some(true));
    }

    #[test]
    fn counted_rows_must_come_first_again() {
        let mut progress = ScanProgress::new(ResumeStrategy::RowCount, ScanPosition::default());
        assert_eq!(scan(&mut progress, "a b").as_deref(), Some("a b"));
        assert_eq!(scan(&mut progress, "a b c").as_deref(), Some("c"));
        assert_eq!(scan(&mut progress, "a c b d"), None);
        assert_eq!(scan(&mut progress, "a b"), None);
    }
}
