//! The rows of a table that have one value of a sink's key, in the order of their keys in the table.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::data::codec::{Reader, put_bytes, put_int};
use crate::operators::keyed::lifetime;
use crate::state::Entry;

/// About what a map takes for its first node, and then for each row.
const MAP_BYTES: usize = 1024;
const MAP_ROW_BYTES: usize = 128;

type Bytes = SmallVec<[u8; 32]>;

/// Most keys have one row, so the last one stands apart, and the map allocates nothing until there is a second.
#[derive(Default)]
pub struct Holders {
    /// The row with the largest key of the table, after that key.
    last: Option<(Bytes, Bytes)>,
    others: BTreeMap<Bytes, Bytes>,
    /// The memory that the rows in `others` take.
    other_bytes: usize,
}

impl Holders {
    /// The row that the sink holds.
    pub fn winner(&self) -> Option<&[u8]> {
        self.last.as_ref().map(|(_, row)| row.as_slice())
    }

    pub fn are_several(&self) -> bool {
        !self.others.is_empty()
    }

    pub fn insert(&mut self, row_key: &[u8], row: &[u8]) {
        self.remove(row_key);
        let new = (Bytes::from_slice(row_key), Bytes::from_slice(row));
        let other = match &self.last {
            Some((last_key, _)) if last_key.as_slice() > row_key => Some(new),
            _ => self.last.replace(new),
        };
        if let Some((row_key, row)) = other {
            self.other_bytes += bytes_in_map(&row_key, &row);
            self.others.insert(row_key, row);
        }
    }

    pub fn remove(&mut self, row_key: &[u8]) {
        if self.last.as_ref().is_some_and(|(last_key, _)| last_key.as_slice() == row_key) {
            let next = self.others.pop_last();
            self.last = self.taken_from_others(next);
        } else {
            let removed = self.others.remove_entry(row_key);
            self.taken_from_others(removed);
        }
    }

    /// The row of a closed window stays in the table for good, so no row with a smaller key can win again.
    pub fn drop_hidden(&mut self, closed_until: i64) {
        let is_closed = |row_key: &Bytes| lifetime::window_end(row_key) <= closed_until;
        while self.row_keys().nth(1).is_some_and(is_closed) {
            let first = self.others.pop_first();
            self.taken_from_others(first);
        }
    }

    fn row_keys(&self) -> impl Iterator<Item = &Bytes> {
        self.others.keys().chain(self.last.iter().map(|(row_key, _)| row_key))
    }

    /// Stops counting the memory of a row that has left the map, and passes the row on.
    fn taken_from_others(&mut self, taken: Option<(Bytes, Bytes)>) -> Option<(Bytes, Bytes)> {
        if let Some((row_key, row)) = &taken {
            self.other_bytes -= bytes_in_map(row_key, row);
        }
        if self.others.is_empty() {
            // An emptied map keeps its first node.
            self.others = BTreeMap::new();
        }
        taken
    }
}

fn bytes_in_map(row_key: &Bytes, row: &Bytes) -> usize {
    MAP_ROW_BYTES + row_key.heap() + row.heap()
}

impl Entry for Holders {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.others.len() as i64 + i64::from(self.last.is_some()), out);
        for (row_key, row) in self.others.iter().chain(self.last.iter().map(|(row_key, row)| (row_key, row))) {
            put_bytes(row_key, out);
            put_bytes(row, out);
        }
    }

    fn load(bytes: &mut Reader) -> Self {
        let mut holders = Holders::default();
        for _ in 0..bytes.size() {
            let row_key = bytes.bytes();
            holders.insert(row_key, bytes.bytes());
        }
        holders
    }

    fn heap(&self) -> usize {
        let map_bytes = if self.are_several() { MAP_BYTES + self.other_bytes } else { 0 };
        self.last.heap() + map_bytes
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
            let (mut holders, mut model) = (Holders::default(), BTreeMap::new());
            for (key, length) in changes {
                if let Some(length) = length {
                    holders.insert(&[key], &vec![key; length]);
                    model.insert(key, vec![key; length]);
                } else {
                    holders.remove(&[key]);
                    model.remove(&key);
                }
                let mut stored = Vec::new();
                holders.save(&mut stored);
                let loaded = Holders::load(&mut Reader(&stored));
                prop_assert_eq!(loaded.heap(), holders.heap());
                for holders in [&holders, &loaded] {
                    prop_assert_eq!(holders.winner(), model.values().next_back().map(Vec::as_slice));
                    prop_assert_eq!(holders.row_keys().count(), model.len());
                }
            }
        }
    }
}
