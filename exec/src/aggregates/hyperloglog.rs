//! `approx_distinct`, as a HyperLogLog sketch. It cannot retract a value.
//!
//! A sketch starts *sparse*: it lists the hashes of its values, and counts them. When the list would take more memory
//! than the registers do, it becomes *dense*. In either form it depends only on which values it has had, and never on
//! their order or on how it was merged.

use xxhash_rust::xxh3::xxh3_64;

use super::input::KernelInput;
use super::kernel::AggregateKernel;
use crate::data::codec::{ValueReader, put_int};
use crate::data::column::Builder;
use crate::state::StateValue;

/// How many of a hash's low bits choose its register.
const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
/// The largest value of a register, which it has when all the other bits of a hash are zero.
const MAX_REGISTER_VALUE: usize = 65 - INDEX_BITS as usize;
/// This many hashes take as much memory as the registers.
const MAX_SPARSE_HASHES: usize = REGISTERS / size_of::<u64>();

/// The kernel that keeps a [`HyperLogLog`] for each key.
#[derive(Clone)]
pub(crate) struct ApproxDistinct;

/// One key's sketch. At least one of its two vectors is empty.
#[derive(Default)]
pub(crate) struct HyperLogLog {
    /// The distinct hashes of a sparse sketch, in ascending order.
    hashes: Vec<u64>,
    /// The registers of a dense sketch. Each is 0 if it has had no hash, and otherwise one more than the largest number
    /// of leading zeros among its hashes.
    registers: Vec<u8>,
}

impl HyperLogLog {
    fn add(&mut self, hash: u64) {
        // Only a dense sketch has the register.
        if let Some(register) = self.registers.get_mut(hash as usize % REGISTERS) {
            // Setting the index bits keeps them from being counted as zeros.
            let leading_zeros = (hash | (REGISTERS as u64 - 1)).leading_zeros() as u8;
            *register = (*register).max(leading_zeros + 1);
        } else if let Err(index) = self.hashes.binary_search(&hash) {
            self.hashes.insert(index, hash);
            if self.hashes.len() > MAX_SPARSE_HASHES {
                self.make_dense();
            }
        }
    }

    /// Moves the listed hashes into registers. It does nothing to a sketch that is already dense.
    fn make_dense(&mut self) {
        self.registers.resize(REGISTERS, 0);
        for hash in std::mem::take(&mut self.hashes) {
            self.add(hash);
        }
    }

    /// The number of distinct values. A dense sketch uses Ertl's estimator, which needs no table of bias corrections.
    fn estimate(&self) -> i64 {
        if self.registers.is_empty() {
            return self.hashes.len() as i64;
        }

        let mut histogram = [0u32; MAX_REGISTER_VALUE + 1];
        for register in &self.registers {
            histogram[usize::from(*register)] += 1;
        }

        // `used` is the sum of 2^-value over the registers that have had a hash. `sigma` stands in for the others.
        let m = REGISTERS as f64;
        let used = histogram[1..].iter().rev().fold(0.0, |sum, count| (sum + f64::from(*count)) / 2.0);
        let empty_fraction = f64::from(histogram[0]) / m;
        let series: f64 = (1..30).map(|k| empty_fraction.powi(1 << k) * f64::from(1 << (k - 1))).sum();
        let sigma = empty_fraction + series;
        (m * m / (2.0 * std::f64::consts::LN_2) / (used + m * sigma)).round() as i64
    }
}

impl StateValue for HyperLogLog {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.hashes.len() as i64, out);
        for hash in &self.hashes {
            put_int(*hash as i64, out);
        }
        self.registers.save(out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let hashes = (0..bytes.size()).map(|_| bytes.int() as u64).collect();
        HyperLogLog { hashes, registers: StateValue::load(bytes) }
    }

    fn heap_bytes(&self) -> usize {
        self.hashes.capacity() * size_of::<u64>() + self.registers.capacity()
    }
}

impl AggregateKernel for ApproxDistinct {
    type State = HyperLogLog;

    fn update(&self, sketch: &mut HyperLogLog, input: &KernelInput, row: usize, scratch: &mut Vec<u8>) {
        input.argument.encode(row, scratch);
        sketch.add(xxh3_64(scratch));
    }

    fn merge(&self, sketch: &mut HyperLogLog, other: &HyperLogLog) {
        if !other.registers.is_empty() {
            sketch.make_dense();
            for (ours, theirs) in sketch.registers.iter_mut().zip(&other.registers) {
                *ours = (*ours).max(*theirs);
            }
        }
        for hash in &other.hashes {
            sketch.add(*hash);
        }
    }

    fn write(&self, sketch: &HyperLogLog, out: &mut [Builder]) {
        out[0].push_int(sketch.estimate());
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn distinct_estimates_are_within_three_percent() {
        let mut sketch = HyperLogLog::default();
        for count in 1..=1_000_000i64 {
            sketch.add(xxh3_64(&count.to_le_bytes()));
            if count % 997 == 0 && (count / 997).count_ones() == 1 {
                assert!((sketch.estimate() - count).abs() <= count * 3 / 100, "{} for {count}", sketch.estimate());
            }
        }
    }

    fn sketch_of(values: impl Iterator<Item = usize>) -> HyperLogLog {
        let mut sketch = HyperLogLog::default();
        for value in values {
            sketch.add(xxh3_64(&(value as u64).to_le_bytes()));
        }
        sketch
    }

    fn saved(sketch: &HyperLogLog) -> Vec<u8> {
        let mut bytes = Vec::new();
        sketch.save(&mut bytes);
        bytes
    }

    /// Ranges of values that often overlap, and whose sketches may be sparse, dense, or on the border between the two.
    fn value_range() -> impl Strategy<Value = Range<usize>> {
        let length = prop_oneof![0..1500usize, MAX_SPARSE_HASHES - 1..MAX_SPARSE_HASHES + 2];
        (0..3000usize, length).prop_map(|(start, length)| start..start + length)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::testing::seeded() })]

        #[test]
        fn merging_stored_sketches_gives_the_sketch_of_all_their_values(
            ranges in prop::collection::vec(value_range(), 1..4),
        ) {
            let mut merged = HyperLogLog::default();
            for range in ranges.iter().rev() {
                let bytes = saved(&sketch_of(range.clone()));
                ApproxDistinct.merge(&mut merged, &HyperLogLog::load(&mut ValueReader::new(&bytes)));
            }
            let whole = sketch_of(ranges.into_iter().flatten());
            prop_assert!(saved(&merged) == saved(&whole));
        }
    }
}
