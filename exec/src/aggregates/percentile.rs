//! `approx_percentile`, as a histogram with logarithmic buckets.
//!
//! Values are counted in buckets by their first 9 significant bits, so a bucket is at most 0.4% wide. The result is the
//! *edge* of the bucket that holds the wanted rank, which is the bucket's end that is nearer to zero. An edge can lie
//! outside the range of the values, and the two kernels differ in how they keep the result inside that range.
//!
//! Values and edges are handled throughout as their [`float_to_sortable_int`], an integer that orders as the float
//! does.

use std::collections::BTreeMap;

use super::input::KernelInput;
use super::kernel::AggregateKernel;
use super::multiset::{BTREE_NODE_ENTRIES, Multiset};
use crate::data::codec::{ValueReader, put_int, put_int128};
use crate::data::column::{Builder, float_from_sortable_int, float_to_sortable_int};
use crate::state::StateValue;

/// How many consecutive floats are in a bucket. A value's bucket number is its sortable int divided by this.
const BUCKET_WIDTH: i64 = 1 << 44;

/// The smallest rank, counted from 1, that is at least `quantile * count`.
fn rank(quantile: f64, count: i64) -> i64 {
    // The product can be a little off, as 0.07 × 100 is, so rounding it up could give one too many. The quotient is a
    // safe test, since it is rounded just as the quantile was when it was parsed.
    let nearest = (quantile * count as f64).round() as i64;
    if nearest as f64 / count as f64 >= quantile { nearest } else { nearest + 1 }
}

/// A bucket's number, and how many values it holds.
struct BucketCount {
    number: i64,
    count: i64,
}

/// The number of the bucket that holds the value at `quantile`, or `None` if there are no values. `buckets` must be in
/// ascending order.
fn bucket_at(quantile: f64, buckets: impl Iterator<Item = BucketCount> + Clone) -> Option<i64> {
    let total = buckets.clone().map(|bucket| bucket.count).sum();
    let mut remaining = rank(quantile, total).max(1);
    for bucket in buckets {
        remaining -= bucket.count;
        if remaining <= 0 {
            return Some(bucket.number);
        }
    }
    None
}

/// Appends the float that has this sortable int, or a null.
fn push_estimate(sortable_int: Option<i64>, out: &mut Builder) {
    match sortable_int {
        Some(sortable_int) => out.push_float(float_from_sortable_int(sortable_int)),
        None => out.push_null(),
    }
}

/// The kernel for values that are never retracted. An edge outside their range is clamped to the minimum or maximum.
#[derive(Clone)]
pub(crate) struct Percentile {
    /// Which percentile is wanted, as a fraction from 0 to 1.
    pub quantile: f64,
}

/// The state of [`Percentile`].
///
/// `min` and `max` leave out any values that version 1 of the stored format held, since it kept only their buckets.
pub(crate) struct PercentileHistogram {
    /// The bucket number of each value.
    buckets: Multiset<i64>,
    min: i64,
    max: i64,
}

impl Default for PercentileHistogram {
    fn default() -> Self {
        PercentileHistogram { buckets: Multiset::default(), min: i64::MAX, max: i64::MIN }
    }
}

impl PercentileHistogram {
    fn add(&mut self, value: i64) {
        self.buckets.add(&(value / BUCKET_WIDTH), 1);
        self.min = self.min.min(value);
        self.max = self.max.max(value);
    }

    fn value_at(&self, quantile: f64) -> Option<i64> {
        let counts = self.buckets.iter().map(|(&number, &count)| BucketCount { number, count });
        let number = bucket_at(quantile, counts.clone())?;

        // `min` and `max` are the true bounds only if no value from version 1 lies in a bucket beyond theirs.
        let mut value = number * BUCKET_WIDTH;
        if self.min / BUCKET_WIDTH == number && counts.clone().next()?.number == number {
            value = value.max(self.min);
        }
        if self.max / BUCKET_WIDTH == number && counts.clone().next_back()?.number == number {
            value = value.min(self.max);
        }
        Some(value)
    }
}

/// Marks a stored histogram whose minimum and maximum come before its buckets. Version 1 of the stored format has only
/// the buckets, and starts with how many there are, which is never negative.
const HAS_RANGE: i64 = -1;

impl StateValue for PercentileHistogram {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(HAS_RANGE, out);
        put_int(self.min, out);
        put_int(self.max, out);
        self.buckets.save(out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        if bytes.skip_if(HAS_RANGE) {
            return PercentileHistogram { min: bytes.int(), max: bytes.int(), buckets: Multiset::load(bytes) };
        }
        PercentileHistogram { buckets: Multiset::load(bytes), ..PercentileHistogram::default() }
    }

    fn heap_bytes(&self) -> usize {
        self.buckets.heap_bytes()
    }
}

impl AggregateKernel for Percentile {
    type State = PercentileHistogram;

    fn update(&self, histogram: &mut PercentileHistogram, input: &KernelInput, row: usize, _: &mut Vec<u8>) {
        histogram.add(float_to_sortable_int(input.argument.floats()[row]));
    }

    fn merge(&self, histogram: &mut PercentileHistogram, other: &PercentileHistogram) {
        histogram.buckets.merge(&other.buckets);
        histogram.min = histogram.min.min(other.min);
        histogram.max = histogram.max.max(other.max);
    }

    fn write(&self, histogram: &PercentileHistogram, out: &mut [Builder]) {
        push_estimate(histogram.value_at(self.quantile), &mut out[0]);
    }
}

/// The kernel for values that may be retracted. Their minimum and maximum could be known only by keeping them all, so
/// an edge outside their range is replaced by the mean of its bucket.
#[derive(Clone)]
pub(crate) struct RetractablePercentile {
    /// Which percentile is wanted, as a fraction from 0 to 1.
    pub quantile: f64,
}

/// One bucket of a [`RetractableHistogram`], or a change to one. Every field is a sum over the bucket's values.
#[derive(Clone, Copy, Default, PartialEq)]
struct RetractableBucket {
    count: i64,
    /// How many of the values are not on the edge.
    past_edge: i64,
    /// The sum of the values' offsets from the edge. It is negative in a bucket of negative values.
    offsets: i128,
}

/// The state of [`RetractablePercentile`].
#[derive(Default)]
pub(crate) struct RetractableHistogram {
    /// The buckets, by number.
    buckets: BTreeMap<i64, RetractableBucket>,
    /// How many of the values come from version 1 of the stored format, which kept no offsets. They count as lying on
    /// their edges. An `over` frame retracts its oldest values first, so these are the next to go.
    without_offsets: i64,
}

impl RetractableHistogram {
    /// Adds `value` if `sign` is 1, and retracts it if `sign` is -1.
    fn add(&mut self, value: i64, sign: i64) {
        let mut offset = value % BUCKET_WIDTH;
        if self.without_offsets > 0 && sign < 0 {
            self.without_offsets -= 1;
            offset = 0;
        }
        let change = RetractableBucket {
            count: sign,
            past_edge: sign * i64::from(offset != 0),
            offsets: (sign * offset).into(),
        };
        self.change_bucket(value / BUCKET_WIDTH, change);
    }

    /// Applies a change to a bucket, and removes the bucket if all of its fields are then zero. A count of zero is not
    /// enough, since a partial state can retract one value and add another.
    fn change_bucket(&mut self, number: i64, change: RetractableBucket) {
        let bucket = self.buckets.entry(number).or_default();
        bucket.count += change.count;
        bucket.past_edge += change.past_edge;
        bucket.offsets += change.offsets;
        if *bucket == RetractableBucket::default() {
            self.buckets.remove(&number);
        }
    }

    fn value_at(&self, quantile: f64) -> Option<i64> {
        let counts = self
            .buckets
            .iter()
            .map(|(&number, bucket)| BucketCount { number, count: bucket.count })
            .filter(|bucket| bucket.count > 0);
        let number = bucket_at(quantile, counts.clone())?;
        let bucket = self.buckets[&number];

        // An edge is outside the range if no value lies on it, and no other bucket lies beyond it. That can only be the
        // first bucket if its values are positive, or the last if they are negative.
        let outermost = if bucket.offsets > 0 { counts.clone().next() } else { counts.clone().next_back() }?;
        let is_outside = number == outermost.number && bucket.past_edge == bucket.count;
        let offset = if is_outside { bucket.offsets / i128::from(bucket.count) } else { 0 };
        Some(number * BUCKET_WIDTH + offset as i64)
    }
}

/// The stored bytes start with the number of buckets, with its bits inverted. That tells them from version 1 of the
/// stored format, where the number is not inverted and a bucket has only its number and its count.
impl StateValue for RetractableHistogram {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(!(self.buckets.len() as i64), out);
        put_int(self.without_offsets, out);
        for (number, bucket) in &self.buckets {
            put_int(*number, out);
            put_int(bucket.count, out);
            put_int(bucket.past_edge, out);
            put_int128(bucket.offsets, out);
        }
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let mut histogram = RetractableHistogram::default();
        let marked_length = bytes.int();
        let has_offsets = marked_length < 0;
        let length = if has_offsets { !marked_length } else { marked_length };
        if has_offsets {
            histogram.without_offsets = bytes.int();
        }

        for _ in 0..length {
            let number = bytes.int();
            let mut bucket = RetractableBucket { count: bytes.int(), ..RetractableBucket::default() };
            if has_offsets {
                bucket.past_edge = bytes.int();
                bucket.offsets = bytes.int128();
            } else {
                histogram.without_offsets += bucket.count;
            }
            histogram.buckets.insert(number, bucket);
        }
        histogram
    }

    /// An entry counts twice, since the tree's nodes are about half full. The first node is allocated whole.
    fn heap_bytes(&self) -> usize {
        if self.buckets.is_empty() {
            0
        } else {
            (2 * self.buckets.len() + BTREE_NODE_ENTRIES) * (size_of::<i64>() + size_of::<RetractableBucket>())
        }
    }
}

impl AggregateKernel for RetractablePercentile {
    type State = RetractableHistogram;

    fn update(&self, histogram: &mut RetractableHistogram, input: &KernelInput, row: usize, _: &mut Vec<u8>) {
        histogram.add(float_to_sortable_int(input.argument.floats()[row]), input.change_kinds.sign(row));
    }

    fn merge(&self, histogram: &mut RetractableHistogram, other: &RetractableHistogram) {
        for (number, bucket) in &other.buckets {
            histogram.change_bucket(*number, *bucket);
        }
    }

    fn write(&self, histogram: &RetractableHistogram, out: &mut [Builder]) {
        push_estimate(histogram.value_at(self.quantile), &mut out[0]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_goes_by_the_quantile_as_it_was_written() {
        for count in [1, 3, 100, 300, 1000, 12_345, 10_000_000] {
            for thousandths in 0..=1000 {
                let exact = (thousandths * count + 999) / 1000;
                assert_eq!(rank(thousandths as f64 / 1000.0, count), exact, "{thousandths} of {count}");
            }
        }
    }

    /// Loads what version 1 of the stored format held for -3 and three times 1001, then saves and loads that again.
    fn of_version_1<T: StateValue>() -> T {
        let mut bytes = Vec::new();
        let [low, high] = [-3.0, 1001.0].map(float_to_sortable_int);
        for int in [2, low / BUCKET_WIDTH, 1, high / BUCKET_WIDTH, 3] {
            put_int(int, &mut bytes);
        }
        let mut resaved = Vec::new();
        T::load(&mut ValueReader::new(&bytes)).save(&mut resaved);
        T::load(&mut ValueReader::new(&resaved))
    }

    #[test]
    fn a_histogram_of_version_1_goes_on() {
        let mut histogram: PercentileHistogram = of_version_1();
        let at = |histogram: &PercentileHistogram, quantile| histogram.value_at(quantile).map(float_from_sortable_int);
        assert_eq!([at(&histogram, 0.25), at(&histogram, 0.5)], [Some(-3.0), Some(1000.0)]);
        histogram.add(float_to_sortable_int(-1001.0));
        histogram.add(float_to_sortable_int(2000.0));
        assert_eq!(
            [0.0, 0.5, 1.0].map(|quantile| at(&histogram, quantile)),
            [Some(-1000.0), Some(1000.0), Some(2000.0)]
        );
    }

    #[test]
    fn values_of_version_1_leave_no_trace() {
        let mut histogram: RetractableHistogram = of_version_1();
        for (value, sign) in [(1001.5, 1), (-3.0, -1), (1001.0, -1), (1001.0, -1), (1001.0, -1)] {
            histogram.add(float_to_sortable_int(value), sign);
        }
        assert_eq!(histogram.value_at(0.5).map(float_from_sortable_int), Some(1001.5));
    }
}
