//! An exact count of distinct values. A key's state has a few values itself, and keeps more in an ordered table.
//!
//! Where it can, the planner avoids this kernel: it gives each value a key of its own in an earlier node, and counts
//! the rows that this node sees first.

use super::Overflow;
use super::input::KernelInput;
use super::kernel::{AggregateKernel, Sliding};
use super::multiset::Multiset;
use crate::data::codec::{ValueReader, put_int};
use crate::data::column::Builder;
use crate::state::{OrderedRows, StateValue};

/// Marks a stored set whose values are in the ordered table. Any other starts with its size, which is never negative.
const HAS_OVERFLOWED: i64 = -1;

/// Counts how many rows have each value, so that a value goes only when the last of them is retracted.
#[derive(Clone)]
pub(crate) struct CountDistinct {
    pub overflow: Overflow,
}

/// One key's values, encoded as bytes, each with its count.
pub(crate) enum DistinctValues {
    Inline(Multiset<Vec<u8>>),
    Overflowed(OrderedRows),
}

impl Default for DistinctValues {
    fn default() -> Self {
        DistinctValues::Inline(Multiset::default())
    }
}

impl DistinctValues {
    fn len(&self) -> usize {
        match self {
            DistinctValues::Inline(values) => values.distinct_values(),
            DistinctValues::Overflowed(rows) => rows.len(),
        }
    }
}

impl StateValue for DistinctValues {
    fn save(&self, out: &mut Vec<u8>) {
        match self {
            DistinctValues::Inline(values) => values.save(out),
            DistinctValues::Overflowed(rows) => {
                put_int(HAS_OVERFLOWED, out);
                rows.save(out);
            }
        }
    }

    fn load(bytes: &mut ValueReader) -> Self {
        if bytes.skip_if(HAS_OVERFLOWED) {
            DistinctValues::Overflowed(OrderedRows::load(bytes))
        } else {
            DistinctValues::Inline(Multiset::load(bytes))
        }
    }

    fn heap_bytes(&self) -> usize {
        match self {
            DistinctValues::Inline(values) => values.heap_bytes(),
            DistinctValues::Overflowed(_) => 0,
        }
    }
}

impl CountDistinct {
    fn add(&self, values: &mut DistinctValues, value: &[u8], delta: i64) {
        let table = &self.overflow.table;
        match values {
            DistinctValues::Overflowed(rows) => rows.add_count(table, value, delta),
            DistinctValues::Inline(inline) => {
                inline.add(value, delta);
                if inline.distinct_values() > self.overflow.max_inline_rows {
                    let mut rows = OrderedRows::create(table);
                    for (value, count) in inline.iter() {
                        rows.insert_count(table, value, *count);
                    }
                    *values = DistinctValues::Overflowed(rows);
                }
            }
        }
    }

    /// Adds the counts of `other`, each multiplied by `sign`.
    fn add_all(&self, values: &mut DistinctValues, other: &DistinctValues, sign: i64) {
        match other {
            DistinctValues::Inline(other) => {
                for (value, count) in other.iter() {
                    self.add(values, value, sign * count);
                }
            }
            DistinctValues::Overflowed(other) => other.for_each(&self.overflow.table, &[], |value, count| {
                self.add(values, value, sign * ValueReader::new(count).int());
                true
            }),
        }
    }
}

impl AggregateKernel for CountDistinct {
    type State = DistinctValues;

    fn sliding(&self) -> Sliding {
        Sliding::Subtraction
    }

    fn update(&self, values: &mut DistinctValues, input: &KernelInput, row: usize, scratch: &mut Vec<u8>) {
        input.argument.encode(row, scratch);
        self.add(values, scratch, input.change_kinds.sign(row));
    }

    fn merge(&self, values: &mut DistinctValues, other: &DistinctValues) {
        self.add_all(values, other, 1);
    }

    /// The smaller set is added to the larger, so a value moves only when its set at least doubles.
    fn absorb(&self, values: &mut DistinctValues, mut other: DistinctValues) {
        if other.len() > values.len() {
            std::mem::swap(values, &mut other);
        }
        self.merge(values, &other);
        self.discard(other);
    }

    fn subtract(&self, values: &mut DistinctValues, other: &DistinctValues) {
        self.add_all(values, other, -1);
    }

    fn discard(&self, values: DistinctValues) {
        if let DistinctValues::Overflowed(rows) = values {
            rows.discard(&self.overflow.table);
        }
    }

    fn write(&self, values: &DistinctValues, out: &mut [Builder]) {
        out[0].push_int(values.len() as i64);
    }
}
