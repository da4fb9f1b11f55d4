//! Finds the keys that carry a large share of recent rows.
//!
//! A sample of each range names its hot keys, so the cost does not grow with the number of keys. Their counts decay, so
//! a key that cools down is forgotten. Being wrong here costs speed, never correctness.

use std::collections::BTreeMap;

use crate::data::keys::Keys;
use crate::state::KeyIndex;

const SAMPLE: usize = 1024;
/// Fewer sightings than this may be chance.
const LEAST_SIGHTINGS: usize = 8;
/// Counts halve over this many rows.
const HALF_LIFE: f64 = 4e6;
const LEAST_SHARE_SHOWN: f64 = 0.02;
const MOST_SHOWN: usize = 10;

pub struct Sample {
    pub hot: KeyIndex,
    /// For each hot key, about how many of the range's rows have it.
    hot_rows: Vec<f64>,
    /// About how many other keys there are, going by how often the sample met one twice.
    pub other_keys: usize,
}

impl Sample {
    /// A key is hot from `share` of the rows on.
    pub fn of(chunks: &[&Keys], share: f64) -> Sample {
        let rows: usize = chunks.iter().map(|keys| keys.len()).sum();
        let (stride, mut index, mut counts) = (rows.div_ceil(SAMPLE).max(1), KeyIndex::default(), Vec::new());
        for keys in chunks {
            for start in (0..keys.len()).step_by(stride) {
                // The jitter keeps data that repeats from falling in step with the stride.
                let row = start + (start.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) % stride.min(keys.len() - start);
                let slot = index.intern(keys, row).0 as usize;
                counts.resize(index.len(), 0);
                counts[slot] += 1;
            }
        }
        let taken: usize = counts.iter().sum();
        let (mut hot, mut hot_rows, mut others, mut repeats) = (KeyIndex::default(), Vec::new(), 0, 0);
        for (slot, count) in counts.into_iter().enumerate() {
            if count >= LEAST_SIGHTINGS.max((share * taken as f64) as usize) {
                hot.intern(index.keys(), slot);
                hot_rows.push((count * rows) as f64 / taken as f64);
            } else {
                (others, repeats) = (others + count, repeats + count - 1);
            }
        }
        let once_each = others - repeats;
        Sample { hot, hot_rows, other_keys: once_each + once_each * once_each / (2 * repeats + 1) }
    }
}

#[derive(Default)]
pub struct HotKeys {
    rows: BTreeMap<Vec<u8>, f64>,
    all_rows: f64,
}

impl HotKeys {
    /// `named` gives the part of a key that a user would know it by.
    pub fn record(&mut self, sample: &Sample, rows: usize, named: impl Fn(&[u8]) -> &[u8]) {
        let decay = 0.5f64.powf(rows as f64 / HALF_LIFE);
        self.all_rows = self.all_rows * decay + rows as f64;
        self.rows.values_mut().for_each(|rows| *rows *= decay);
        for (key, rows) in sample.hot.keys().iter().zip(&sample.hot_rows) {
            *self.rows.entry(named(key).to_vec()).or_default() += rows;
        }
        let least = self.all_rows.min(HALF_LIFE) / SAMPLE as f64 / 16.0;
        self.rows.retain(|_, rows| *rows >= least);
    }

    /// The hottest first, each with its share.
    pub fn hottest(&self) -> Vec<(&[u8], f64)> {
        let shares = self.rows.iter().map(|(key, rows)| (key.as_slice(), rows / self.all_rows));
        let mut shown: Vec<_> = shares.filter(|(_, share)| *share >= LEAST_SHARE_SHOWN).collect();
        shown.sort_by(|a, b| b.1.total_cmp(&a.1));
        shown.truncate(MOST_SHOWN);
        shown
    }
}
