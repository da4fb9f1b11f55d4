//! Sets and sketches. Each depends only on which values it has had, never on their order or on how it was merged.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use super::input::Input;
use super::kernel::Kernel;
use crate::data::codec::{Reader, put_int};
use crate::data::column::Builder;
use crate::state::Entry;

/// How often each thing is there.
#[derive(Default)]
pub struct Counts<T> {
    counts: BTreeMap<T, i64>,
    heap: usize,
}

impl<T: Entry + Ord + Clone> Counts<T> {
    pub fn change(&mut self, thing: &T, by: i64) {
        let size = |thing: &T| 2 * (size_of::<T>() + 8) + thing.heap();
        match self.counts.get_mut(thing) {
            Some(count) if *count + by != 0 => *count += by,
            Some(_) => self.heap -= self.counts.remove_entry(thing).map_or(0, |(thing, _)| size(&thing)),
            None => {
                let thing = thing.clone();
                self.heap += size(&thing);
                self.counts.insert(thing, by);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.counts.iter().for_each(|(thing, count)| self.change(thing, *count));
    }

    /// Each thing and its count, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&T, &i64)> + Clone {
        self.counts.iter()
    }
}

impl<T: Entry + Ord + Clone> Entry for Counts<T> {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.counts.len() as i64, out);
        for (thing, count) in &self.counts {
            thing.save(out);
            put_int(*count, out);
        }
    }

    fn load(bytes: &mut Reader) -> Self {
        let mut counts = Counts::default();
        (0..bytes.size()).for_each(|_| counts.change(&T::load(bytes), bytes.int()));
        counts
    }

    fn heap(&self) -> usize {
        self.heap + if self.counts.is_empty() { 0 } else { 11 * (size_of::<T>() + 8) }
    }
}

/// An exact count, for the stages whose values cannot have keys of their own.
#[derive(Clone)]
pub struct Distinct;

impl Kernel for Distinct {
    type State = Counts<Vec<u8>>;

    fn add(&self, values: &mut Self::State, input: &Input, row: usize, scratch: &mut Vec<u8>) {
        input.value.encode(row, scratch);
        values.change(scratch, input.added.sign(row));
    }

    fn merge(&self, values: &mut Self::State, other: &Self::State) {
        values.merge(other);
    }

    fn write(&self, values: &Self::State, out: &mut [Builder]) {
        out[0].push_int(values.counts.len() as i64);
    }
}

#[derive(Clone)]
pub struct HyperLogLog;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const MOST_HASHES: usize = REGISTERS / 8;

/// The hashes themselves, sorted, until there are too many; then only registers.
#[derive(Default)]
pub struct Seen {
    hashes: Vec<u64>,
    registers: Vec<u8>,
}

impl Seen {
    fn add(&mut self, hash: u64) {
        if let Some(register) = self.registers.get_mut(hash as usize % REGISTERS) {
            *register = (*register).max((hash | (REGISTERS as u64 - 1)).leading_zeros() as u8 + 1);
        } else if let Err(at) = self.hashes.binary_search(&hash) {
            self.hashes.insert(at, hash);
            if self.hashes.len() > MOST_HASHES {
                self.make_dense();
            }
        }
    }

    fn make_dense(&mut self) {
        self.registers.resize(REGISTERS, 0);
        std::mem::take(&mut self.hashes).into_iter().for_each(|hash| self.add(hash));
    }

    /// Ertl's estimator, which needs no table of corrections.
    fn estimate(&self) -> i64 {
        if self.registers.is_empty() {
            return self.hashes.len() as i64;
        }
        let (m, mut histogram) = (REGISTERS as f64, [0u32; 66 - INDEX_BITS as usize]);
        self.registers.iter().for_each(|register| histogram[usize::from(*register)] += 1);
        let set = histogram[1..].iter().rev().fold(0.0, |sum, count| (sum + f64::from(*count)) / 2.0);
        let empty = f64::from(histogram[0]) / m;
        let sigma = empty + (1..30).map(|k| empty.powi(1 << k) * f64::from(1 << (k - 1))).sum::<f64>();
        (m * m / (2.0 * std::f64::consts::LN_2) / (set + m * sigma)).round() as i64
    }
}

impl Entry for Seen {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.hashes.len() as i64, out);
        self.hashes.iter().for_each(|hash| put_int(*hash as i64, out));
        self.registers.save(out);
    }

    fn load(bytes: &mut Reader) -> Self {
        Seen { hashes: (0..bytes.size()).map(|_| bytes.int() as u64).collect(), registers: Entry::load(bytes) }
    }

    fn heap(&self) -> usize {
        self.hashes.capacity() * 8 + self.registers.capacity()
    }
}

impl Kernel for HyperLogLog {
    type State = Seen;

    fn add(&self, seen: &mut Seen, input: &Input, row: usize, scratch: &mut Vec<u8>) {
        input.value.encode(row, scratch);
        seen.add(xxh3_64(scratch));
    }

    fn merge(&self, seen: &mut Seen, other: &Seen) {
        if !other.registers.is_empty() {
            seen.make_dense();
            seen.registers.iter_mut().zip(&other.registers).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
        }
        other.hashes.iter().for_each(|hash| seen.add(*hash));
    }

    fn write(&self, seen: &Seen, out: &mut [Builder]) {
        out[0].push_int(seen.estimate());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distinct_estimates_are_within_three_percent() {
        let mut seen = Seen::default();
        for count in 1..=1_000_000i64 {
            seen.add(xxh3_64(&count.to_le_bytes()));
            if count % 997 == 0 && (count / 997).count_ones() == 1 {
                assert!((seen.estimate() - count).abs() <= count * 3 / 100, "{} for {count}", seen.estimate());
            }
        }
    }
}
