//! The handle by which an entry of a state table owns some rows of an ordered table.
//!
//! Each handle has an id, with which the keys of its rows start, and which is never used again. The rows outlive a
//! handle that is only dropped, as happens when its entry goes to disk. [`OrderedRows::discard`] removes them.

use smallvec::SmallVec;

use super::{KeyRange, OrderedTable, RowValue};
use crate::data::codec::{ValueReader, put_int};
use crate::data::keys::SHARDS;

/// The key of the row, in the first shard, that has the next unused id. No other key is empty.
const NEXT_ID_KEY: &[u8] = &[];

/// An ordered map of bytes to bytes, which lies in an [`OrderedTable`]. Every call must be given that same table.
pub(crate) struct OrderedRows {
    id: i64,
    len: usize,
}

impl OrderedRows {
    /// Makes a map without rows.
    pub(crate) fn create(table: &OrderedTable) -> Self {
        let read_id = |stored: Option<&[u8]>| stored.map_or(0, |stored| ValueReader::new(stored).int());
        let unused = table.update(0, NEXT_ID_KEY, |stored| Some(int_value(read_id(stored) + 1)));
        OrderedRows { id: read_id(unused.as_deref()), len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    fn shard(&self) -> usize {
        self.id as usize % SHARDS
    }

    /// The key that the row with this `key` has in the table: the length of the id's significant bytes, those bytes,
    /// and the key.
    fn key_in_table(&self, key: &[u8]) -> SmallVec<[u8; 64]> {
        let id = &self.id.to_be_bytes()[self.id.leading_zeros() as usize / 8..];
        let mut whole = SmallVec::new();
        whole.push(id.len() as u8);
        whole.extend_from_slice(id);
        whole.extend_from_slice(key);
        whole
    }

    /// Adds a row whose key the map does not have.
    pub(crate) fn insert(&mut self, table: &OrderedTable, key: &[u8], value: &[u8]) {
        table.insert(self.shard(), &self.key_in_table(key), value);
        self.len += 1;
    }

    /// Replaces the value of `key`, or the lack of one, with what `change` makes of it. Returns the old value.
    pub(crate) fn update(
        &mut self,
        table: &OrderedTable,
        key: &[u8],
        change: impl FnOnce(Option<&[u8]>) -> Option<RowValue>,
    ) -> Option<RowValue> {
        table.update(self.shard(), &self.key_in_table(key), |old| {
            let new = change(old);
            self.len = (self.len + usize::from(new.is_some())).saturating_sub(old.is_some().into());
            new
        })
    }

    /// Removes the row with this key, if there is one, and returns its value.
    pub(crate) fn remove(&mut self, table: &OrderedTable, key: &[u8]) -> Option<RowValue> {
        self.update(table, key, |_| None)
    }

    /// Adds a row whose key the map does not have, and whose value is a count other than zero.
    pub(crate) fn insert_count(&mut self, table: &OrderedTable, key: &[u8], count: i64) {
        self.insert(table, key, &int_value(count));
    }

    /// Adds `delta` to the count that is the value of `key`. A missing row has the count zero.
    pub(crate) fn add_count(&mut self, table: &OrderedTable, key: &[u8], delta: i64) {
        self.update(table, key, |old| {
            let count = old.map_or(0, |old| ValueReader::new(old).int()) + delta;
            (count != 0).then(|| int_value(count))
        });
    }

    /// Gives `visit` each row whose key is `from` or more, in order, until it returns false.
    pub(crate) fn for_each(&self, table: &OrderedTable, from: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> bool) {
        let prefix = self.key_in_table(&[]);
        let range = KeyRange::with_prefix(self.shard(), &prefix, from);
        table.for_each(range, |key, value| visit(&key[prefix.len()..], value));
    }

    /// The key and the value of the first row whose key is `from` or more.
    pub(crate) fn first_from(&self, table: &OrderedTable, from: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
        let mut first = None;
        self.for_each(table, from, |key, value| {
            first = Some((key.to_vec(), value.to_vec()));
            false
        });
        first
    }

    /// Removes each row whose key is `from` or more.
    pub(crate) fn truncate(&mut self, table: &OrderedTable, from: &[u8]) {
        let range = KeyRange::with_prefix(self.shard(), &self.key_in_table(&[]), from);
        table.drain(range, |_, _| self.len = self.len.saturating_sub(1));
    }

    /// Removes all the rows.
    pub(crate) fn discard(mut self, table: &OrderedTable) {
        if self.len > 0 {
            self.truncate(table, &[]);
        }
    }

    pub(crate) fn save(&self, out: &mut Vec<u8>) {
        put_int(self.id, out);
        put_int(self.len as i64, out);
    }

    pub(crate) fn load(bytes: &mut ValueReader) -> Self {
        OrderedRows { id: bytes.int(), len: bytes.size() }
    }
}

fn int_value(number: i64) -> RowValue {
    let mut bytes = Vec::with_capacity(32);
    put_int(number, &mut bytes);
    RowValue::from_slice(&bytes)
}
