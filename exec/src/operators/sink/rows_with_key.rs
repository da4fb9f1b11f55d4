//! The upsert materializer's state for one value of a sink's key: all the rows of the table that have that value.
//!
//! They are ordered by their row keys, which are the table's own keys. The last of them wins, and is in the sink.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::data::codec::{ValueReader, put_bytes, put_int};
use crate::operators::keyed::lifetime;
use crate::state::StateValue;

/// About how much memory a `BTreeMap` takes for its first node.
const MAP_BYTES: usize = 1024;
/// About how much memory each row adds to the map, beside any bytes of its own on the heap.
const MAP_ROW_BYTES: usize = 128;

type Bytes = SmallVec<[u8; 32]>;

/// An encoded row, with its key in the table.
struct KeyedRow {
    row_key: Bytes,
    row: Bytes,
}

impl KeyedRow {
    fn heap_bytes(&self) -> usize {
        self.row_key.heap_bytes() + self.row.heap_bytes()
    }
}

/// Most keys have one row, so the winner is kept outside the map, which allocates nothing until there is a second.
#[derive(Default)]
pub(crate) struct RowsWithKey {
    /// The row with the largest row key. It is None only if there are no rows at all.
    winner: Option<KeyedRow>,
    /// The other rows, by their row keys.
    others: BTreeMap<Bytes, Bytes>,
    /// The memory that the rows in `others` take.
    other_bytes: usize,
}

impl RowsWithKey {
    /// The row that the sink holds.
    pub(crate) fn winner(&self) -> Option<&[u8]> {
        self.winner.as_ref().map(|winner| winner.row.as_slice())
    }

    pub(crate) fn has_several(&self) -> bool {
        !self.others.is_empty()
    }

    /// Adds a row, in place of any that has the same row key.
    pub(crate) fn insert(&mut self, row_key: &[u8], row: &[u8]) {
        self.remove(row_key);
        let new = KeyedRow { row_key: Bytes::from_slice(row_key), row: Bytes::from_slice(row) };
        let loser = match &self.winner {
            Some(winner) if winner.row_key.as_slice() > row_key => Some(new),
            _ => self.winner.replace(new),
        };
        if let Some(loser) = loser {
            self.other_bytes += MAP_ROW_BYTES + loser.heap_bytes();
            self.others.insert(loser.row_key, loser.row);
        }
    }

    pub(crate) fn remove(&mut self, row_key: &[u8]) {
        if self.winner.as_ref().is_some_and(|winner| winner.row_key.as_slice() == row_key) {
            self.winner = self.take_from_others(BTreeMap::pop_last);
        } else {
            self.take_from_others(|others| others.remove_entry(row_key));
        }
    }

    /// Forgets the rows that come before the row of a closed window, which is one that ends by `closed_until`. Such a
    /// row stays in the table for good, so no row with a smaller row key can win again.
    pub(crate) fn drop_rows_that_cannot_win(&mut self, closed_until: i64) {
        let is_closed = |row_key: &Bytes| lifetime::window_end(row_key) <= closed_until;
        while self.row_keys().nth(1).is_some_and(is_closed) {
            self.take_from_others(BTreeMap::pop_first);
        }
    }

    /// The row keys in ascending order.
    fn row_keys(&self) -> impl Iterator<Item = &Bytes> {
        self.others.keys().chain(self.winner.iter().map(|winner| &winner.row_key))
    }

    /// Returns the row that `remove` takes out of the map, and stops counting its memory.
    fn take_from_others(
        &mut self,
        remove: impl FnOnce(&mut BTreeMap<Bytes, Bytes>) -> Option<(Bytes, Bytes)>,
    ) -> Option<KeyedRow> {
        let taken = remove(&mut self.others).map(|(row_key, row)| KeyedRow { row_key, row });
        if let Some(taken) = &taken {
            self.other_bytes -= MAP_ROW_BYTES + taken.heap_bytes();
        }
        if self.others.is_empty() {
            // An emptied map would keep its first node allocated.
            self.others = BTreeMap::new();
        }
        taken
    }
}

impl StateValue for RowsWithKey {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.others.len() as i64 + i64::from(self.winner.is_some()), out);
        let winner = self.winner.as_ref().map(|winner| (&winner.row_key, &winner.row));
        for (row_key, row) in self.others.iter().chain(winner) {
            put_bytes(row_key, out);
            put_bytes(row, out);
        }
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let mut rows = RowsWithKey::default();
        for _ in 0..bytes.size() {
            let row_key = bytes.bytes();
            let row = bytes.bytes();
            rows.insert(row_key, row);
        }
        rows
    }

    fn heap_bytes(&self) -> usize {
        let map_bytes = if self.has_several() { MAP_BYTES + self.other_bytes } else { 0 };
        self.winner.as_ref().map_or(0, KeyedRow::heap_bytes) + map_bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_largest_key_wins_also_after_being_stored(
            changes in prop::collection::vec((0..6u8, prop::option::of(0..50usize)), 0..40),
        ) {
            let mut rows = RowsWithKey::default();
            let mut model = BTreeMap::new();
            for (key, length) in changes {
                if let Some(length) = length {
                    rows.insert(&[key], &vec![key; length]);
                    model.insert(key, vec![key; length]);
                } else {
                    rows.remove(&[key]);
                    model.remove(&key);
                }
                let mut stored = Vec::new();
                rows.save(&mut stored);
                let loaded = RowsWithKey::load(&mut ValueReader::new(&stored));
                prop_assert_eq!(loaded.heap_bytes(), rows.heap_bytes());
                for rows in [&rows, &loaded] {
                    prop_assert_eq!(rows.winner(), model.values().next_back().map(Vec::as_slice));
                    prop_assert_eq!(rows.row_keys().count(), model.len());
                }
            }
        }
    }
}
