//! `approx_percentile`. It counts values in buckets by their first 9 significant bits, so a bucket is 0.4% wide.
//!
//! The result is the *edge* of the bucket that holds the wanted rank: its end that is nearer to zero. An edge can lie
//! outside the range of the values, and the two kernels differ in how they keep the result inside it.

use std::collections::BTreeMap;

use super::input::Input;
use super::kernel::Kernel;
use super::sketch::Counts;
use crate::data::codec::{Reader, put_int, put_wide};
use crate::data::column::{Builder, float_from_ordinal, float_ordinal};
use crate::state::Entry;

/// How many floats are in a bucket. Values and edges are handled as their [`float_ordinal`].
const BUCKET: i64 = 1 << 44;

/// The smallest rank that is at least `share` of `count`.
fn rank(share: f64, count: i64) -> i64 {
    // The product can be a little off, as 0.07 × 100 is. A quotient is rounded just as the share was when it was read.
    let near = (share * count as f64).round() as i64;
    if near as f64 / count as f64 >= share { near } else { near + 1 }
}

/// The number of the bucket that holds the value at `share`. `buckets` gives each number and count, in order.
fn bucket_at(share: f64, mut buckets: impl Iterator<Item = (i64, i64)> + Clone) -> Option<i64> {
    let mut left = rank(share, buckets.clone().map(|(_, count)| count).sum()).max(1);
    let reached = buckets.find(|(_, count)| {
        left -= count;
        left <= 0
    });
    reached.map(|(number, _)| number)
}

fn push_ordinal(ordinal: Option<i64>, out: &mut Builder) {
    match ordinal {
        Some(ordinal) => out.push_float(float_from_ordinal(ordinal)),
        None => out.push_null(),
    }
}

/// For values that are never taken back. An edge outside their range gives way to the least or the greatest value.
#[derive(Clone)]
pub struct Percentile(pub f64);

pub struct Histogram {
    buckets: Counts<i64>,
    /// The range leaves out any values that version 1 of the format stored, since it kept only their buckets.
    least: i64,
    greatest: i64,
}

impl Default for Histogram {
    fn default() -> Self {
        Histogram { buckets: Counts::default(), least: i64::MAX, greatest: i64::MIN }
    }
}

impl Histogram {
    fn add(&mut self, value: i64) {
        self.buckets.change(&(value / BUCKET), 1);
        self.least = self.least.min(value);
        self.greatest = self.greatest.max(value);
    }

    fn value_at(&self, share: f64) -> Option<i64> {
        let counts = self.buckets.iter().map(|(number, count)| (*number, *count));
        let number = bucket_at(share, counts.clone())?;
        let mut value = number * BUCKET;
        if self.least / BUCKET == number && counts.clone().next()?.0 == number {
            value = value.max(self.least);
        }
        if self.greatest / BUCKET == number && counts.clone().next_back()?.0 == number {
            value = value.min(self.greatest);
        }
        Some(value)
    }
}

/// Stands before the least and the greatest value, where version 1 of the format has the number of buckets.
const HAS_RANGE: i64 = -1;

impl Entry for Histogram {
    fn save(&self, out: &mut Vec<u8>) {
        [HAS_RANGE, self.least, self.greatest].iter().for_each(|int| put_int(*int, out));
        self.buckets.save(out);
    }

    fn load(bytes: &mut Reader) -> Self {
        if Reader(bytes.0).int() == HAS_RANGE {
            bytes.int();
            return Histogram { least: bytes.int(), greatest: bytes.int(), buckets: Counts::load(bytes) };
        }
        Histogram { buckets: Counts::load(bytes), ..Histogram::default() }
    }

    fn heap(&self) -> usize {
        self.buckets.heap()
    }
}

impl Kernel for Percentile {
    type State = Histogram;

    fn add(&self, histogram: &mut Histogram, input: &Input, row: usize, _: &mut Vec<u8>) {
        histogram.add(float_ordinal(input.value.floats()[row]));
    }

    fn merge(&self, histogram: &mut Histogram, other: &Histogram) {
        histogram.buckets.merge(&other.buckets);
        histogram.least = histogram.least.min(other.least);
        histogram.greatest = histogram.greatest.max(other.greatest);
    }

    fn write(&self, histogram: &Histogram, out: &mut [Builder]) {
        push_ordinal(histogram.value_at(self.0), &mut out[0]);
    }
}

/// For values that may be taken back, whose range could be known only by keeping them all. An edge outside the range
/// gives way to the mean of its bucket.
#[derive(Clone)]
pub struct RetractablePercentile(pub f64);

#[derive(Clone, Copy, Default, PartialEq)]
struct Bucket {
    count: i64,
    /// How many of the values are not on the edge.
    past_edge: i64,
    /// The sum of each value less the edge.
    offsets: i128,
}

#[derive(Default)]
pub struct RetractableHistogram {
    buckets: BTreeMap<i64, Bucket>,
    /// How many values version 1 of the format stored, without their offsets. They count as on their edges. An `over`
    /// takes the oldest values back first, so they are the next to go.
    without_offsets: i64,
}

impl RetractableHistogram {
    /// Adds `value` if `sign` is 1, and takes it back if that is -1.
    fn add(&mut self, value: i64, sign: i64) {
        let mut offset = value % BUCKET;
        if self.without_offsets > 0 && sign < 0 {
            self.without_offsets -= 1;
            offset = 0;
        }
        let change = Bucket { count: sign, past_edge: sign * i64::from(offset != 0), offsets: (sign * offset).into() };
        self.change(value / BUCKET, change);
    }

    /// A partial state can take back one value and add another, so a bucket may matter even if its count is zero.
    fn change(&mut self, number: i64, by: Bucket) {
        let bucket = self.buckets.entry(number).or_default();
        bucket.count += by.count;
        bucket.past_edge += by.past_edge;
        bucket.offsets += by.offsets;
        if *bucket == Bucket::default() {
            self.buckets.remove(&number);
        }
    }

    fn value_at(&self, share: f64) -> Option<i64> {
        let counts =
            self.buckets.iter().map(|(number, bucket)| (*number, bucket.count)).filter(|(_, count)| *count > 0);
        let number = bucket_at(share, counts.clone())?;
        let bucket = self.buckets[&number];
        let (outermost, _) = if bucket.offsets > 0 { counts.clone().next() } else { counts.clone().next_back() }?;
        let is_outside = number == outermost && bucket.past_edge == bucket.count;
        let offset = if is_outside { bucket.offsets / i128::from(bucket.count) } else { 0 };
        Some(number * BUCKET + offset as i64)
    }
}

/// The number of buckets has its bits inverted. In version 1 of the format it has not, and a bucket has only a count.
impl Entry for RetractableHistogram {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(!(self.buckets.len() as i64), out);
        put_int(self.without_offsets, out);
        for (number, bucket) in &self.buckets {
            [*number, bucket.count, bucket.past_edge].iter().for_each(|int| put_int(*int, out));
            put_wide(bucket.offsets, out);
        }
    }

    fn load(bytes: &mut Reader) -> Self {
        let mut histogram = RetractableHistogram::default();
        let length = bytes.int();
        let has_offsets = length < 0;
        if has_offsets {
            histogram.without_offsets = bytes.int();
        }
        for _ in 0..length.max(!length) {
            let number = bytes.int();
            let mut bucket = Bucket { count: bytes.int(), ..Bucket::default() };
            if has_offsets {
                bucket.past_edge = bytes.int();
                bucket.offsets = bytes.wide();
            } else {
                histogram.without_offsets += bucket.count;
            }
            histogram.buckets.insert(number, bucket);
        }
        histogram
    }

    /// The tree's nodes are about half full, and the first has room for 11 entries.
    fn heap(&self) -> usize {
        if self.buckets.is_empty() {
            0
        } else {
            (2 * self.buckets.len() + 11) * (size_of::<i64>() + size_of::<Bucket>())
        }
    }
}

impl Kernel for RetractablePercentile {
    type State = RetractableHistogram;

    fn add(&self, histogram: &mut RetractableHistogram, input: &Input, row: usize, _: &mut Vec<u8>) {
        histogram.add(float_ordinal(input.value.floats()[row]), input.added.sign(row));
    }

    fn merge(&self, histogram: &mut RetractableHistogram, other: &RetractableHistogram) {
        other.buckets.iter().for_each(|(number, bucket)| histogram.change(*number, *bucket));
    }

    fn write(&self, histogram: &RetractableHistogram, out: &mut [Builder]) {
        push_ordinal(histogram.value_at(self.0), &mut out[0]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_goes_by_the_share_as_it_was_written() {
        for count in [1, 3, 100, 300, 1000, 12_345, 10_000_000] {
            for thousandths in 0..=1000 {
                let exact = (thousandths * count + 999) / 1000;
                assert_eq!(rank(thousandths as f64 / 1000.0, count), exact, "{thousandths} of {count}");
            }
        }
    }

    /// What version 1 of the format stored for -3 and three times 1001.
    fn of_version_1<T: Entry>() -> T {
        let mut bytes = Vec::new();
        let [low, high] = [-3.0, 1001.0].map(float_ordinal);
        [2, low / BUCKET, 1, high / BUCKET, 3].iter().for_each(|int| put_int(*int, &mut bytes));
        let mut resaved = Vec::new();
        T::load(&mut Reader(&bytes)).save(&mut resaved);
        T::load(&mut Reader(&resaved))
    }

    #[test]
    fn a_histogram_of_version_1_goes_on() {
        let mut histogram: Histogram = of_version_1();
        let at = |histogram: &Histogram, share| histogram.value_at(share).map(float_from_ordinal);
        assert_eq!([at(&histogram, 0.25), at(&histogram, 0.5)], [Some(-3.0), Some(1000.0)]);
        histogram.add(float_ordinal(-1001.0));
        histogram.add(float_ordinal(2000.0));
        assert_eq!([0.0, 0.5, 1.0].map(|share| at(&histogram, share)), [Some(-1000.0), Some(1000.0), Some(2000.0)]);
    }

    #[test]
    fn values_of_version_1_leave_no_trace() {
        let mut histogram: RetractableHistogram = of_version_1();
        for (value, sign) in [(1001.5, 1), (-3.0, -1), (1001.0, -1), (1001.0, -1), (1001.0, -1)] {
            histogram.add(float_ordinal(value), sign);
        }
        assert_eq!(histogram.value_at(0.5).map(float_from_ordinal), Some(1001.5));
    }
}
