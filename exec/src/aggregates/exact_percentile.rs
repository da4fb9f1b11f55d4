//! `median` and `percentile`, which keep every value. A key's state has a few values itself, and more in an ordered
//! table.
//!
//! An ordered table can be read only forwards, and not by position. So the values there are split near the wanted one
//! into two halves, each of which starts at the split and leads away from it. A result is then a short walk into one of
//! them, however many values there are.

use super::input::KernelInput;
use super::kernel::{AggregateKernel, Sliding};
use super::multiset::Multiset;
use super::{Overflow, StatePart};
use crate::data::codec::{ValueReader, put_int};
use crate::data::column::{Builder, float_from_sortable_int, float_to_sortable_int};
use crate::state::{OrderedRows, OrderedTable, StateValue};

/// Marks stored values that are in the ordered table. Any others start with their number, which is never negative.
const HAS_OVERFLOWED: i64 = -1;
/// The split is moved once it is this many values away from the wanted one.
const MAX_DRIFT: i64 = 16;

#[derive(Clone)]
pub(crate) struct ExactPercentile {
    /// From 0 for the least value to 1 for the greatest.
    pub share: f64,
    pub overflow: Overflow,
}

/// One key's values, as sortable ints, each with its count.
pub(crate) enum SortedValues {
    Inline(Multiset<i64>),
    Overflowed(Box<Halves>),
}

impl Default for SortedValues {
    fn default() -> Self {
        SortedValues::Inline(Multiset::default())
    }
}

pub(crate) struct Halves {
    /// The least value that belongs in the upper half.
    split: i64,
    lower: Half,
    upper: Half,
}

/// The values on one side of the split, nearest first.
struct Half {
    rows: OrderedRows,
    /// The sum of their counts.
    count: i64,
    is_lower: bool,
}

impl Half {
    fn new(table: &OrderedTable, is_lower: bool) -> Half {
        Half { rows: OrderedRows::create(table), count: 0, is_lower }
    }

    /// Inverting all bits reverses the order, and undoes itself.
    fn oriented(&self, value: i64) -> i64 {
        if self.is_lower { !value } else { value }
    }

    fn key(&self, value: i64) -> Vec<u8> {
        let mut key = Vec::new();
        put_int(self.oriented(value), &mut key);
        key
    }

    fn add(&mut self, table: &OrderedTable, value: i64, count: i64) {
        self.rows.add_count(table, &self.key(value), count);
        self.count += count;
    }

    /// Gives `visit` each value with its count, until it returns false. Starting at the `split` spares passing the
    /// traces that moved values leave on disk.
    fn walk(&self, table: &OrderedTable, split: i64, mut visit: impl FnMut(i64, i64) -> bool) {
        self.rows.for_each(table, &self.key(split), |key, count| {
            visit(self.oriented(ValueReader::new(key).int()), ValueReader::new(count).int())
        });
    }
}

impl Halves {
    fn add(&mut self, table: &OrderedTable, value: i64, count: i64) {
        if value < self.split { &mut self.lower } else { &mut self.upper }.add(table, value, count);
    }

    /// Moves the split towards the value that has `rank` values before it, and never past it.
    fn move_split(&mut self, table: &OrderedTable, rank: i64) {
        let mut distance = (rank - self.lower.count).abs();
        if distance <= MAX_DRIFT {
            return;
        }
        let (from, to) = match rank < self.lower.count {
            true => (&mut self.lower, &mut self.upper),
            false => (&mut self.upper, &mut self.lower),
        };
        let mut moved = Vec::new();
        from.walk(table, self.split, |value, count| {
            distance -= count.abs();
            moved.extend((distance >= 0).then_some((value, count)));
            distance > 0
        });
        for (value, count) in moved {
            from.add(table, value, -count);
            to.add(table, value, count);
            self.split = if to.is_lower { value + 1 } else { value };
        }
    }

    /// The value that has `rank` values before it.
    fn value_at(&self, table: &OrderedTable, rank: i64) -> Option<i64> {
        let (half, mut skipped) = match rank - self.lower.count {
            skipped @ 0.. => (&self.upper, skipped),
            behind => (&self.lower, -behind - 1),
        };
        let mut found = None;
        half.walk(table, self.split, |value, count| {
            skipped -= count;
            found = (skipped < 0).then_some(value);
            found.is_none()
        });
        found
    }
}

impl StateValue for SortedValues {
    fn save(&self, out: &mut Vec<u8>) {
        match self {
            SortedValues::Inline(values) => values.save(out),
            SortedValues::Overflowed(halves) => {
                put_int(HAS_OVERFLOWED, out);
                put_int(halves.split, out);
                for half in [&halves.lower, &halves.upper] {
                    half.rows.save(out);
                    put_int(half.count, out);
                }
            }
        }
    }

    fn load(bytes: &mut ValueReader) -> Self {
        if !bytes.skip_if(HAS_OVERFLOWED) {
            return SortedValues::Inline(Multiset::load(bytes));
        }
        let split = bytes.int();
        let [lower, upper] =
            [true, false].map(|is_lower| Half { rows: OrderedRows::load(bytes), count: bytes.int(), is_lower });
        SortedValues::Overflowed(Box::new(Halves { split, lower, upper }))
    }

    fn heap_bytes(&self) -> usize {
        match self {
            SortedValues::Inline(values) => values.heap_bytes(),
            SortedValues::Overflowed(_) => size_of::<Halves>(),
        }
    }
}

impl SortedValues {
    fn distinct_values(&self) -> usize {
        match self {
            SortedValues::Inline(values) => values.distinct_values(),
            SortedValues::Overflowed(halves) => halves.lower.rows.len() + halves.upper.rows.len(),
        }
    }

    fn count(&self) -> i64 {
        match self {
            SortedValues::Inline(values) => values.iter().map(|(_, count)| count).sum(),
            SortedValues::Overflowed(halves) => halves.lower.count + halves.upper.count,
        }
    }
}

/// The value that is `fraction` of the way from `low` to `high`.
fn interpolate(low: f64, high: f64, fraction: f64) -> f64 {
    let distance = high - low;
    if low == high {
        low
    } else if distance.is_finite() {
        low + distance * fraction
    } else {
        low * (1.0 - fraction) + high * fraction
    }
}

impl ExactPercentile {
    /// The number of values before the wanted one, among `count`. It has a fraction if that lies between two.
    fn position(&self, count: i64) -> f64 {
        self.share * (count - 1).max(0) as f64
    }

    /// The caller must [settle](Self::settle) the values afterwards.
    fn add(&self, values: &mut SortedValues, value: i64, count: i64) {
        let table = &*self.overflow.table;
        match values {
            SortedValues::Overflowed(halves) => halves.add(table, value, count),
            SortedValues::Inline(inline) => {
                inline.add(&value, count);
                if inline.distinct_values() > self.overflow.max_inline_rows {
                    let mut halves =
                        Halves { split: value, lower: Half::new(table, true), upper: Half::new(table, false) };
                    inline.iter().for_each(|(value, count)| halves.add(table, *value, *count));
                    *values = SortedValues::Overflowed(Box::new(halves));
                }
            }
        }
    }

    /// Keeps the next result cheap. No result depends on it.
    fn settle(&self, values: &mut SortedValues) {
        if let SortedValues::Overflowed(halves) = values {
            let rank = self.position(halves.lower.count + halves.upper.count) as i64;
            halves.move_split(&self.overflow.table, rank);
        }
    }

    /// Adds the counts of `other`, each multiplied by `sign`.
    fn add_all(&self, values: &mut SortedValues, other: &SortedValues, sign: i64) {
        self.for_each(other, |value, count| self.add(values, value, sign * count));
        self.settle(values);
    }

    /// Gives `visit` each value with its count, in no set order.
    fn for_each(&self, values: &SortedValues, mut visit: impl FnMut(i64, i64)) {
        match values {
            SortedValues::Inline(values) => values.iter().for_each(|(value, count)| visit(*value, *count)),
            SortedValues::Overflowed(halves) => {
                for half in [&halves.lower, &halves.upper] {
                    half.walk(&self.overflow.table, halves.split, |value, count| {
                        visit(value, count);
                        true
                    });
                }
            }
        }
    }

    fn value_at(&self, values: &SortedValues, mut rank: i64) -> Option<f64> {
        let found = match values {
            SortedValues::Overflowed(halves) => halves.value_at(&self.overflow.table, rank),
            SortedValues::Inline(values) => values.iter().find_map(|(value, count)| {
                rank -= count;
                (rank < 0).then_some(*value)
            }),
        };
        found.map(float_from_sortable_int)
    }

    fn result(&self, values: &SortedValues) -> Option<f64> {
        let position = self.position(values.count());
        let low = self.value_at(values, position as i64)?;
        if position.fract() == 0.0 {
            return Some(low);
        }
        Some(interpolate(low, self.value_at(values, position as i64 + 1)?, position.fract()))
    }
}

impl AggregateKernel for ExactPercentile {
    type State = SortedValues;

    fn sliding(&self) -> Sliding {
        Sliding::Subtraction
    }

    fn update(&self, values: &mut SortedValues, input: &KernelInput, row: usize, _: &mut Vec<u8>) {
        self.add(values, float_to_sortable_int(input.argument.floats()[row]), input.change_kinds.sign(row));
        self.settle(values);
    }

    fn merge(&self, values: &mut SortedValues, other: &SortedValues) {
        self.add_all(values, other, 1);
    }

    /// The smaller set is added to the larger, so a value moves only when its set at least doubles.
    fn absorb(&self, values: &mut SortedValues, mut other: SortedValues) {
        if other.distinct_values() > values.distinct_values() {
            std::mem::swap(values, &mut other);
        }
        self.merge(values, &other);
        self.discard(other);
    }

    fn subtract(&self, values: &mut SortedValues, other: &SortedValues) {
        self.add_all(values, other, -1);
    }

    fn discard(&self, values: SortedValues) {
        if let SortedValues::Overflowed(halves) = values {
            halves.lower.rows.discard(&self.overflow.table);
            halves.upper.rows.discard(&self.overflow.table);
        }
    }

    /// Each part is one value and its count. The argument is always a float, so no edit converts them.
    fn export(&self, values: &SortedValues, visit: &mut dyn FnMut(StatePart)) {
        self.for_each(values, |value, count| {
            let mut saved = Vec::new();
            put_int(value, &mut saved);
            put_int(count, &mut saved);
            visit(StatePart::Saved(&saved));
        });
    }

    fn import(&self, values: &mut SortedValues, part: StatePart) {
        if let StatePart::Saved(saved) = part {
            let mut reader = ValueReader::new(saved);
            self.add(values, reader.int(), reader.int());
        }
    }

    fn write(&self, values: &SortedValues, out: &mut [Builder]) {
        match self.result(values) {
            Some(result) => out[0].push_float(result),
            None => out[0].push_null(),
        }
    }
}
