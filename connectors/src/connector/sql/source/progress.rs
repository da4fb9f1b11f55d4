//! How far a table has been read, so that the next query, or the next run, neither loses a row nor repeats one.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::connector::sql::connection::{Cell, text};
use crate::net::{Attempt, Failure};

const START_AFRESH: &str = "to read the table from its start, use a new --state";

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// A row may still come with the cursor's last value, and with any key. So a query starts at that value, not
    /// after it, and the rows that were seen there are known by their hashes.
    Cursor,
    /// A query starts after the last primary key.
    Key,
    /// A query starts at the top, and the rows that were read must come first again.
    Count,
}

/// This is part of the stored format, and so are the hashes in it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Position {
    /// In words: what `last` holds the values of.
    way: String,
    pub last: Vec<String>,
    pub seen: Vec<u64>,
    /// Whether `seen` was hashed from MySQL's floats in full. Version 1 of the format hashed their six digits.
    #[serde(default)]
    has_exact_floats: bool,
    /// The hashes of the delivered rows whose cursor is infinite. Every query brings them again.
    #[serde(default)]
    infinite: Vec<u64>,
    pub rows: u64,
    /// Of all the rows, when they are counted.
    digest: u64,
    /// Whether a table that is read once has been.
    pub is_done: bool,
}

/// A new position, whose `seen` leaves out the first `kept`, since there may be many.
pub struct Step {
    kept: usize,
    position: Position,
}

impl Position {
    pub fn resume(saved: Option<Position>, way: String) -> Attempt<Position> {
        match saved.filter(|saved| saved.rows > 0 || saved.is_done) {
            Some(saved) if saved.way != way => Err(Failure::lasting(
                format!("an earlier run read it by {}, and this one would go by {way}", saved.way),
                START_AFRESH,
            )),
            Some(saved) => Ok(saved),
            None => Ok(Position { way, ..Position::default() }),
        }
    }

    pub fn take(&mut self, Step { kept, position }: Step) {
        let mut seen = std::mem::take(&mut self.seen);
        seen.truncate(kept);
        seen.extend_from_slice(&position.seen);
        *self = Position { seen, ..position };
    }
}

pub struct Progress {
    order: Order,
    pub position: Position,
    /// How many of `seen` the last step left in place.
    told: usize,
    /// The hashes in `seen` that this query has yet to bring, and how often.
    awaited: HashMap<u64, usize>,
    /// The same for the hashes in `infinite`.
    awaited_infinite: HashMap<u64, usize>,
    /// The number and the digest of this query's rows.
    counted: (u64, u64),
}

fn hash(row: &[Cell], seed: u64) -> u64 {
    row.iter().fold(seed, |seed, cell| match cell {
        Some(bytes) => xxh3_64_with_seed(bytes, seed),
        None => xxh3_64_with_seed(b"", !seed),
    })
}

/// Whether a cursor's value is one that PostgreSQL sorts after all others. A position must never move there, since no
/// later row would reach it.
pub fn is_infinite(cursor: &[u8]) -> bool {
    matches!(cursor, b"infinity" | b"NaN")
}

fn tally(hashes: &[u64]) -> HashMap<u64, usize> {
    let mut counts = HashMap::new();
    for hash in hashes {
        *counts.entry(*hash).or_default() += 1;
    }
    counts
}

fn has_changed() -> Failure {
    Failure::lasting(
        "reading was broken off, and cannot go on: the rows have changed, and there is no primary key to go by",
        format!("give the table a primary key, or name a `cursor:`; {START_AFRESH}"),
    )
}

impl Progress {
    pub fn new(order: Order, position: Position) -> Progress {
        Progress {
            order,
            told: position.seen.len(),
            position,
            awaited: HashMap::new(),
            awaited_infinite: HashMap::new(),
            counted: (0, 0),
        }
    }

    /// Called before each query.
    pub fn begin(&mut self) {
        self.counted = (0, 0);
        self.awaited = tally(&self.position.seen);
        self.awaited_infinite = tally(&self.position.infinite);
    }

    /// Called for each row. `marks` are its cursor or its key, and `rounded` is the row with MySQL's spelling of floats.
    pub fn is_new(&mut self, marks: &[Cell], row: &[Cell], rounded: &[Cell]) -> Attempt<bool> {
        let last = self.position.last.iter().map(|value| Some(value.as_bytes()));
        if !last.eq(marks.iter().copied()) {
            if self.order == Order::Cursor && marks.iter().copied().flatten().any(is_infinite) {
                return Ok(self.is_new_at_infinity(row));
            }
            self.position.has_exact_floats = true;
            self.position.last = marks.iter().copied().map(text).collect();
            self.position.seen.clear();
            self.awaited = HashMap::new();
            self.told = 0;
        }
        match self.order {
            Order::Key => {}
            Order::Cursor => {
                let hash = hash(if self.position.has_exact_floats { row } else { rounded }, 0);
                if take_one(&mut self.awaited, hash) {
                    return Ok(false);
                }
                self.position.seen.push(hash);
            }
            Order::Count => {
                let (rows, digest) = (self.counted.0 + 1, hash(rounded, self.counted.1));
                self.counted = (rows, digest);
                if rows == self.position.rows && digest != self.position.digest {
                    return Err(has_changed());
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

    fn is_new_at_infinity(&mut self, row: &[Cell]) -> bool {
        let hash = hash(row, 0);
        if take_one(&mut self.awaited_infinite, hash) {
            return false;
        }
        self.position.infinite.push(hash);
        self.position.rows += 1;
        true
    }

    /// Called when a query has brought all its rows.
    pub fn end(&mut self) -> Attempt<()> {
        if self.order == Order::Count && self.counted.0 < self.position.rows {
            return Err(has_changed());
        }
        // A row that has changed is forgotten, so that it is new again if it changes back.
        if self.awaited.values().any(|count| *count > 0) {
            self.position.seen.retain(|hash| !take_one(&mut self.awaited, *hash));
            self.told = 0;
        }
        self.position.infinite.retain(|hash| !take_one(&mut self.awaited_infinite, *hash));
        self.position.is_done = self.order != Order::Cursor;
        Ok(())
    }

    /// What has changed since the last step.
    pub fn step(&mut self) -> Step {
        let seen = std::mem::take(&mut self.position.seen);
        let position = Position { seen: seen[self.told..].to_vec(), ..self.position.clone() };
        let kept = std::mem::replace(&mut self.told, seen.len());
        self.position.seen = seen;
        Step { kept, position }
    }
}

fn take_one(counts: &mut HashMap<u64, usize>, hash: u64) -> bool {
    counts.get_mut(&hash).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The new rows among those of one query. A row's first letter is its cursor.
    fn scan(progress: &mut Progress, rows: &str) -> Option<String> {
        progress.begin();
        let mut new: Vec<&str> = Vec::new();
        for row in rows.split(' ') {
            let cells = [Some(&row.as_bytes()[..1]), Some(row.as_bytes())];
            let marks = &cells[..usize::from(progress.order == Order::Cursor)];
            new.extend(progress.is_new(marks, &cells, &cells).ok()?.then_some(row));
        }
        progress.end().ok()?;
        Some(new.join(" "))
    }

    #[test]
    fn rows_that_share_a_cursor_value_come_once_each() {
        let (mut progress, mut told) = (Progress::new(Order::Cursor, Position::default()), Position::default());
        let queries = [("1a 2b", "1a 2b"), ("2a 2b 2b", "2a 2b"), ("2c 2b 2b", "2c"), ("2a 2b 2b 3a", "2a 3a")];
        for (rows, new) in queries {
            assert_eq!(scan(&mut progress, rows).as_deref(), Some(new));
            told.take(progress.step());
            assert_eq!(told.seen, progress.position.seen);
        }
    }

    #[test]
    fn a_position_of_version_1_knows_its_rows_by_their_rounded_floats() {
        let row = |cursor: &'static str, float: &'static str| [Some(float.as_bytes()), Some(cursor.as_bytes())];
        let seen = hash(&row("1", "1234570"), 0);
        let stored = format!(r#"{{"way":"","last":["1"],"seen":[{seen}],"rows":1,"digest":0,"is_done":false}}"#);
        let mut progress = Progress::new(Order::Cursor, serde_json::from_str(&stored).unwrap());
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
        let mut progress = Progress::new(Order::Count, Position::default());
        assert_eq!(scan(&mut progress, "a b").as_deref(), Some("a b"));
        assert_eq!(scan(&mut progress, "a b c").as_deref(), Some("c"));
        assert_eq!(scan(&mut progress, "a c b d"), None);
        assert_eq!(scan(&mut progress, "a b"), None);
    }
}
