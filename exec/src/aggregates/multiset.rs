//! An ordered multiset that keeps track of its memory, and can be stored.
//!
//! No value is listed with a count of zero. A count may be negative in a partial state, which can retract a value that
//! it never had.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use crate::data::codec::{ValueReader, put_int};
use crate::state::StateValue;

/// How many entries a node of the standard library's B-tree has room for. The first node is allocated whole.
pub(crate) const BTREE_NODE_ENTRIES: usize = 11;

/// How many times each value occurs.
#[derive(Default)]
pub(crate) struct Multiset<T> {
    counts: BTreeMap<T, i64>,
    /// The sum of [`Multiset::entry_heap`] over the values.
    entries_heap: usize,
}

impl<T: StateValue + Ord + Clone> Multiset<T> {
    const ENTRY_BYTES: usize = size_of::<T>() + size_of::<i64>();

    /// The memory that one value takes. An entry counts twice, since the tree's nodes are about half full.
    fn entry_heap(value: &T) -> usize {
        2 * Self::ENTRY_BYTES + value.heap_bytes()
    }

    /// Adds `delta`, which must not be zero, to the count of `value`.
    pub(crate) fn add<Q>(&mut self, value: &Q, delta: i64)
    where
        Q: Ord + ToOwned<Owned = T> + ?Sized,
        T: Borrow<Q>,
    {
        match self.counts.get_mut(value) {
            Some(count) if *count + delta != 0 => *count += delta,
            Some(_) => {
                if let Some((removed, _)) = self.counts.remove_entry(value) {
                    self.entries_heap -= Self::entry_heap(&removed);
                }
            }
            None => {
                let value = value.to_owned();
                self.entries_heap += Self::entry_heap(&value);
                self.counts.insert(value, delta);
            }
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (value, count) in &other.counts {
            self.add(value, *count);
        }
    }

    pub(crate) fn distinct_values(&self) -> usize {
        self.counts.len()
    }

    /// Each value and its count, in ascending order of the values.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (&T, &i64)> + Clone {
        self.counts.iter()
    }
}

impl<T: StateValue + Ord + Clone> StateValue for Multiset<T> {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.counts.len() as i64, out);
        for (value, count) in &self.counts {
            value.save(out);
            put_int(*count, out);
        }
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let mut multiset = Multiset::default();
        for _ in 0..bytes.size() {
            let value = T::load(bytes);
            multiset.add(&value, bytes.int());
        }
        multiset
    }

    fn heap_bytes(&self) -> usize {
        let first_node = if self.counts.is_empty() { 0 } else { BTREE_NODE_ENTRIES * Self::ENTRY_BYTES };
        self.entries_heap + first_node
    }
}
