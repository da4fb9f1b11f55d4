//! Finds the keys that carry a large share of recent rows.
//!
//! A sample of each range names its hot keys, so the cost does not grow with the number of keys. Their counts decay, so
//! a key that cools down is forgotten. Being wrong here costs speed, never correctness.

use std::collections::BTreeMap;

use crate::data::chunk::Chunk;
use crate::data::codec::encode_row;
use crate::data::keys::Keys;
use crate::state::KeyIndex;

/// About how many rows of a range are sampled.
const SAMPLE_ROWS: usize = 1024;
/// A key that comes up less often than this in a sample may have done so by chance, and is never hot.
const MIN_HOT_COUNT: usize = 8;
/// Counts halve over this many rows.
const HALF_LIFE_ROWS: f64 = 4e6;
const MIN_REPORTED_SHARE: f64 = 0.02;
const MAX_REPORTED_KEYS: usize = 10;

/// What a sample tells about the keys of one range.
pub(crate) struct KeySample {
    pub range_rows: usize,
    pub hot_keys: KeyIndex,
    /// For each hot key, about how many of the range's rows have it.
    hot_key_rows: Vec<f64>,
    /// About how many other keys the range has, going by how often the sample met one twice.
    pub other_key_count: usize,
}

impl KeySample {
    /// Samples the keys of a range's chunks, which are in `key_columns`. A key is hot if it has at least `hot_share` of the
    /// sampled rows.
    pub(crate) fn take(chunks: &[Chunk], key_columns: &[usize], hot_share: f64) -> KeySample {
        let rows: usize = chunks.iter().map(|chunk| chunk.rows).sum();
        let stride = rows.div_ceil(SAMPLE_ROWS).max(1);
        let mut sample = Keys::default();
        for chunk in chunks {
            let cells = chunk.cells(key_columns);
            sample.push_all(chunk.rows.div_ceil(stride), |index, key| {
                let start = index * stride;
                // The jitter keeps data that repeats from falling in step with the stride.
                let jitter = (start.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) % stride.min(chunk.rows - start);
                encode_row(&cells, start + jitter, key);
            });
        }

        let mut sampled_keys = KeyIndex::default();
        let mut slots = Vec::new();
        sampled_keys.intern_all(&sample, 0..sample.len() as u32, &mut slots, &mut Vec::new());
        let mut counts = vec![0; sampled_keys.len()];
        for slot in slots {
            counts[slot as usize] += 1;
        }

        let sampled_rows: usize = counts.iter().sum();
        let min_hot_count = MIN_HOT_COUNT.max((hot_share * sampled_rows as f64) as usize);
        let mut hot_keys = KeyIndex::default();
        let mut hot_key_rows = Vec::new();
        let mut other_keys = 0;
        let mut repeats = 0;
        for (key, count) in counts.into_iter().enumerate() {
            if count >= min_hot_count {
                hot_keys.intern(sampled_keys.keys(), key);
                hot_key_rows.push((count * rows) as f64 / sampled_rows as f64);
            } else {
                other_keys += 1;
                repeats += count - 1;
            }
        }

        // The fewer repeats the sample has, the more keys it is likely to have missed.
        let missed_keys = other_keys * other_keys / (2 * repeats + 1);
        KeySample { range_rows: rows, hot_keys, hot_key_rows, other_key_count: other_keys + missed_keys }
    }
}

/// Keeps decaying counts of the hot keys of all samples. They serve only the statistics that users see.
#[derive(Default)]
pub(crate) struct HotKeyTracker {
    rows_by_key: BTreeMap<Vec<u8>, f64>,
    total_rows: f64,
}

/// An encoded key, and the fraction of recent rows that have it.
pub(crate) struct KeyShare<'a> {
    pub key: &'a [u8],
    pub share: f64,
}

impl HotKeyTracker {
    /// Adds the `sample` of a range. `user_key` gives the part of a key by which a user would know it.
    pub(crate) fn record(&mut self, sample: &KeySample, user_key: impl Fn(&[u8]) -> &[u8]) {
        let rows = sample.range_rows;
        let decay = 0.5f64.powf(rows as f64 / HALF_LIFE_ROWS);
        self.total_rows = self.total_rows * decay + rows as f64;
        for key_rows in self.rows_by_key.values_mut() {
            *key_rows *= decay;
        }

        for (key, key_rows) in sample.hot_keys.keys().iter().zip(&sample.hot_key_rows) {
            *self.rows_by_key.entry(user_key(key).to_vec()).or_default() += key_rows;
        }

        let min_rows_to_keep = self.total_rows.min(HALF_LIFE_ROWS) / SAMPLE_ROWS as f64 / 16.0;
        self.rows_by_key.retain(|_, key_rows| *key_rows >= min_rows_to_keep);
    }

    /// The keys that are worth reporting, the hottest first.
    pub(crate) fn hottest(&self) -> Vec<KeyShare<'_>> {
        let shares = self.rows_by_key.iter().map(|(key, rows)| KeyShare { key, share: rows / self.total_rows });
        let mut hottest: Vec<_> = shares.filter(|key| key.share >= MIN_REPORTED_SHARE).collect();
        hottest.sort_by(|a, b| b.share.total_cmp(&a.share));
        hottest.truncate(MAX_REPORTED_KEYS);
        hottest
    }
}
