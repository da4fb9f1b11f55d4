//! The upsert materializer's state for one value of a sink's key: all the rows of the table that have that value.
//!
//! They are ordered by their row keys, which are the table's own keys. The last of them wins, and is in the sink.
//! If the others are many, they lie in an ordered table. Their row keys are inverted there, so that the next to win
//! comes first.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::data::codec::{ValueReader, invert, put_bytes, put_int};
use crate::operators::keyed::lifetime;
use crate::state::{OrderedRows, OrderedTable, RowValue, StateValue};

/// About how much memory a `BTreeMap` takes for its first node.
const MAP_BYTES: usize = 1024;
/// About how much memory each row adds to the map, beside any bytes of its own on the heap.
const MAP_ROW_BYTES: usize = 128;
/// More losing rows than this move to the ordered table.
const MAX_INLINE_ROWS: usize = 64;
/// Marks a stored value that has rows in the ordered table. Any other starts with its number of rows.
const HAS_OVERFLOWED: i64 = -1;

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
    /// The other rows, once they have been too many for `others`, which is then empty.
    overflowed: Option<Box<OrderedRows>>,
}

fn inverted(row_key: &[u8]) -> Bytes {
    let mut bytes = Bytes::from_slice(row_key);
    invert(&mut bytes);
    bytes
}

impl RowsWithKey {
    /// The row that the sink holds.
    pub(crate) fn winner(&self) -> Option<&[u8]> {
        self.winner.as_ref().map(|winner| winner.row.as_slice())
    }

    pub(crate) fn has_several(&self) -> bool {
        !self.others.is_empty() || self.overflowed.is_some()
    }

    /// Adds a row, in place of any that has the same row key.
    pub(crate) fn insert(&mut self, table: &OrderedTable, row_key: &[u8], row: &[u8]) {
        let new = KeyedRow { row_key: Bytes::from_slice(row_key), row: Bytes::from_slice(row) };
        let loser = match &self.winner {
            Some(winner) if winner.row_key.as_slice() > row_key => Some(new),
            _ => self.winner.replace(new).filter(|old| old.row_key.as_slice() != row_key),
        };
        let Some(loser) = loser else { return };

        if let Some(overflowed) = &mut self.overflowed {
            overflowed.update(table, &inverted(&loser.row_key), |_| Some(RowValue::from_slice(&loser.row)));
            return;
        }
        self.take_from_others(|others| others.remove_entry(&loser.row_key));
        self.add_to_others(loser);
        if self.others.len() > MAX_INLINE_ROWS {
            let mut overflowed = OrderedRows::create(table);
            while let Some(other) = self.take_from_others(BTreeMap::pop_last) {
                overflowed.insert(table, &inverted(&other.row_key), &other.row);
            }
            self.overflowed = Some(Box::new(overflowed));
        }
    }

    fn add_to_others(&mut self, row: KeyedRow) {
        self.other_bytes += MAP_ROW_BYTES + row.heap_bytes();
        self.others.insert(row.row_key, row.row);
    }

    pub(crate) fn remove(&mut self, table: &OrderedTable, row_key: &[u8]) {
        let is_winner = self.winner.as_ref().is_some_and(|winner| winner.row_key.as_slice() == row_key);
        match &mut self.overflowed {
            None if is_winner => self.winner = self.take_from_others(BTreeMap::pop_last),
            None => _ = self.take_from_others(|others| others.remove_entry(row_key)),
            Some(overflowed) if is_winner => {
                self.winner = overflowed.first_from(table, &inverted(row_key)).map(|(next_key, row)| {
                    overflowed.remove(table, &next_key);
                    KeyedRow { row_key: inverted(&next_key), row: row.into() }
                });
            }
            Some(overflowed) => _ = overflowed.remove(table, &inverted(row_key)),
        }
        self.overflowed.take_if(|overflowed| overflowed.len() == 0);
    }

    /// Forgets the rows that come before the row of a closed window, which is one that ends by `closed_until`. Such a
    /// row stays in the table for good, so no row with a smaller row key can win again.
    pub(crate) fn drop_rows_that_cannot_win(&mut self, table: &OrderedTable, closed_until: i64) {
        let is_closed = |row_key: &Bytes| lifetime::window_end(row_key) <= closed_until;
        while self.row_keys().nth(1).is_some_and(is_closed) {
            self.take_from_others(BTreeMap::pop_first);
        }

        if self.winner.as_ref().is_some_and(|winner| is_closed(&winner.row_key)) {
            self.discard_overflowed(table);
        } else if let Some(overflowed) = &mut self.overflowed {
            let mut end = Vec::new();
            put_int(closed_until, &mut end);
            if let Some((mut last_closed, _)) = overflowed.first_from(table, &inverted(&end)) {
                // One more byte makes this the first key after that row's.
                last_closed.push(0);
                overflowed.truncate(table, &last_closed);
            }
        }
    }

    /// Removes the rows that are in the ordered table.
    pub(crate) fn discard_overflowed(&mut self, table: &OrderedTable) {
        if let Some(overflowed) = self.overflowed.take() {
            overflowed.discard(table);
        }
    }

    /// The row keys in ascending order, without those in the ordered table.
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
        if let Some(overflowed) = &self.overflowed {
            put_int(HAS_OVERFLOWED, out);
            overflowed.save(out);
        }
        put_int(self.others.len() as i64 + i64::from(self.winner.is_some()), out);
        let winner = self.winner.as_ref().map(|winner| (&winner.row_key, &winner.row));
        for (row_key, row) in self.others.iter().chain(winner) {
            put_bytes(row_key, out);
            put_bytes(row, out);
        }
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let overflowed = bytes.skip_if(HAS_OVERFLOWED).then(|| Box::new(OrderedRows::load(bytes)));
        let mut rows = RowsWithKey { overflowed, ..RowsWithKey::default() };
        for _ in 0..bytes.size() {
            let row = KeyedRow { row_key: StateValue::load(bytes), row: StateValue::load(bytes) };
            if let Some(smaller) = rows.winner.replace(row) {
                rows.add_to_others(smaller);
            }
        }
        rows
    }

    fn heap_bytes(&self) -> usize {
        let map_bytes = if self.others.is_empty() { 0 } else { MAP_BYTES + self.other_bytes };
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
            changes in prop::collection::vec((0..120u8, prop::option::weighted(0.8, 0..50usize)), 0..400),
        ) {
            let table = crate::testing::ordered_table();
            let mut rows = RowsWithKey::default();
            let mut model = BTreeMap::new();
            // At the end every row is removed, the winner first.
            for (key, length) in changes.into_iter().chain((0..120).rev().map(|key| (key, None))) {
                if let Some(length) = length {
                    rows.insert(&table, &[key], &vec![key; length]);
                    model.insert(key, vec![key; length]);
                } else {
                    rows.remove(&table, &[key]);
                    model.remove(&key);
                }
                let mut stored = Vec::new();
                rows.save(&mut stored);
                let loaded = RowsWithKey::load(&mut ValueReader::new(&stored));
                prop_assert_eq!(loaded.heap_bytes(), rows.heap_bytes());
                for rows in [&rows, &loaded] {
                    prop_assert_eq!(rows.winner(), model.values().next_back().map(Vec::as_slice));
                    let overflowed = rows.overflowed.as_ref().map_or(0, |overflowed| overflowed.len());
                    prop_assert_eq!(rows.row_keys().count() + overflowed, model.len());
                }
            }
        }
    }
}
