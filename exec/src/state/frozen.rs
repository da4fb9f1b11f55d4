//! A multimap on disk that is written once and then only read. It holds a lookup that is too large for memory.
//!
//! Its values are numbered in the order of their keys, so a key's values have consecutive numbers. One table maps each
//! key to those numbers, and another maps each number to its value. The database is temporary, and in no checkpoint.

use std::ops::Range;

use super::SpillStore;
use super::sorter::Sorter;
use super::spill::{ShardId, SpillWriter};
use crate::data::codec::{Records, ValueReader, put_int, put_keyed, split_keyed};
use crate::data::keys::Keys;
use crate::{Error, Result};

const RANGES_BY_KEY: ShardId = ShardId { table: 0, shard: 0 };
const VALUES_BY_NUMBER: ShardId = ShardId { table: 1, shard: 0 };

/// Where the values of one key are.
#[derive(Clone, Default)]
pub(crate) struct ValueRange {
    pub numbers: Range<u32>,
    /// The length of the longest of them.
    pub max_length: usize,
}

pub(crate) struct FrozenMultimap {
    spill: SpillStore,
    pub key_count: u32,
    pub value_count: u32,
}

impl FrozenMultimap {
    /// Appends a record for [`FrozenMultimap::build`]. No key may be a prefix of another. The values of one key are
    /// put in the order of their `position`s.
    pub(crate) fn put_record(key: &[u8], position: i64, write_value: impl FnOnce(&mut Vec<u8>), out: &mut Vec<u8>) {
        let write_rest = |out: &mut Vec<u8>| {
            put_int(position, out);
            write_value(out);
        };
        put_keyed(key, write_rest, out);
    }

    /// Writes the records that `sorter` has been given to the unused database `spill`.
    pub(crate) fn build(sorter: Sorter, spill: SpillStore) -> Result<Self> {
        let mut ranges = SpillWriter::new(&spill);
        let mut values = SpillWriter::new(&spill);
        let mut key_count = 0;
        let mut put_range = |key: &[u8], range: &ValueRange| {
            if range.numbers.is_empty() {
                return Ok(());
            }
            key_count += 1;
            let mut stored = Vec::new();
            put_int(range.numbers.start.into(), &mut stored);
            put_int(range.numbers.len() as i64, &mut stored);
            put_int(range.max_length as i64, &mut stored);
            ranges.put_row(RANGES_BY_KEY, key, &stored)
        };

        let mut present_key = Vec::new();
        let mut range = ValueRange::default();
        sorter.drain(|records| {
            for (key, rest) in records.iter().map(|record| split_keyed(record)) {
                let number = range.numbers.end;
                if key != present_key {
                    put_range(&present_key, &range)?;
                    key.clone_into(&mut present_key);
                    range = ValueRange { numbers: number..number, max_length: 0 };
                }
                if number == u32::MAX - 1 {
                    return Err(Error::outside("a lookup has more than 4,294,967,294 rows", "filter it first"));
                }

                let mut rest = ValueReader::new(rest);
                let _position = rest.int();
                values.put_row(VALUES_BY_NUMBER, &number.to_be_bytes(), rest.remaining())?;
                range.numbers.end += 1;
                range.max_length = range.max_length.max(rest.remaining().len());
            }
            Ok(())
        })?;
        put_range(&present_key, &range)?;

        ranges.finish()?;
        values.finish()?;
        Ok(FrozenMultimap { spill, key_count, value_count: range.numbers.end })
    }

    /// Returns where the values of each of `keys` are. The range of a key without values is empty.
    pub(crate) fn find(&self, keys: &Keys) -> Result<Vec<ValueRange>> {
        let mut sorted_rows: Vec<u32> = (0..keys.len() as u32).collect();
        keys.sort(&mut sorted_rows);
        let rows_by_key: Vec<&[u32]> =
            sorted_rows.chunk_by(|a, b| keys.equal_at(*a as usize, keys, *b as usize)).collect();

        let mut ranges = vec![ValueRange::default(); keys.len()];
        let distinct_keys = rows_by_key.iter().map(|rows| keys.get(rows[0] as usize));
        self.spill.get_sorted(RANGES_BY_KEY, distinct_keys, |index, stored| {
            let mut stored = ValueReader::new(stored);
            let first = stored.int() as u32;
            let range = ValueRange { numbers: first..first + stored.int() as u32, max_length: stored.size() };
            for row in rows_by_key[index] {
                ranges[*row as usize] = range.clone();
            }
        })?;
        Ok(ranges)
    }

    /// Returns the values with these `numbers`, which are ascending and less than `value_count`.
    pub(crate) fn values(&self, numbers: &[u32]) -> Result<Records> {
        let keys: Vec<[u8; 4]> = numbers.iter().map(|number| number.to_be_bytes()).collect();
        let mut values = Records::default();
        self.spill.get_sorted(VALUES_BY_NUMBER, keys.iter().map(|key| key.as_slice()), |_, value| {
            values.push(|out| out.extend_from_slice(value));
        })?;
        if values.len() != numbers.len() {
            return Err(Error::Internal("a row of a lookup is missing from RocksDB".into()));
        }
        Ok(values)
    }
}
