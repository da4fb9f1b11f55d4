//! Routes a keyed operator's batches so that a hot key does not overload one worker, and counts what each worker gets.
//!
//! A batch is cut into one range of consecutive rows for each worker. A sample of each range decides which of its rows
//! the worker combines by key before they go to their shards: all of them (pre-aggregation, which Flink calls
//! local-global aggregation), only those of hot keys (salting), or none. That choice changes only the speed, and never
//! a result. A shard is a fixed part of the keyed state, like a key group in Flink. Salting changes no key here: a hot
//! key's work is spread because each worker handles that key's rows in its own range.
//!
//! The exchange also gives each row a *sequence number*, which counts the operator's input rows, also across restarts.

use arrow::array::Int64Array;
use serde_json::Value as Json;
use weir_planner::{Column, Lifetime, Settings, Type};

use super::hot_keys::{HotKeyTracker, KeySample, KeyShare};
use super::lifetime::WINDOW_KEY_COLUMNS;
use super::routed::{Routed, rows_per_shard};
use crate::data::chunk::{Batch, Chunk};
use crate::data::codec::{ValueReader, decode_rows};
use crate::data::column::Cells;
use crate::data::keys::{Keys, SHARDS};
use crate::state::KeyIndex;
use crate::{HotKey, Result, StageStats, parallel};

const MIN_RANGE_ROWS: usize = 64;
/// A worker's local hash table with more keys than this no longer fits the processor's cache.
const MAX_LOCAL_KEYS: usize = 100_000;
/// Pre-aggregation pays once a range has this many rows for each key, and as many more as [`ROWS_PER_HELD_ROW`] asks.
const MIN_ROWS_PER_KEY: usize = 4;
/// A row that a partial result holds is copied twice, which costs as much as routing this many rows.
const ROWS_PER_HELD_ROW: usize = 16;
/// When combining has failed to halve the rows that it was given, pre-aggregation is tried again this many batches
/// later. The batches in between, which are one fewer, combine only hot keys.
const PREAGGREGATION_RETRY_BATCHES: u32 = 8;
/// A key is hot if it has half of one worker's fair share of the rows, and in any case if it has this share.
const ALWAYS_HOT_SHARE: f64 = 0.05;

/// Whether an operator can combine rows of one key before they go to their shard, and how.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Combining {
    /// Every row must reach its shard as it is.
    Never,
    /// A partial result stands for its rows, and holds this many of them whole. Any key's rows may be combined, so this
    /// allows salting too.
    Preaggregate { held_rows: usize },
    /// Each row still needs a result of its own, which its worker computes. That pays only for hot keys.
    SaltHotKeys,
}

/// A chunk, with the encoded key of each of its rows.
pub(crate) struct KeyedChunk {
    pub chunk: Chunk,
    pub keys: Keys,
    /// The sequence number of the chunk's first row.
    pub first_sequence_number: i64,
}

/// Gives the chunks of a range with their keys. Those are encoded only when a chunk's turn comes, so that they are still in
/// the processor's cache when it is routed, and their memory serves the next.
pub(crate) struct KeyedChunks<'a> {
    chunks: std::vec::IntoIter<Chunk>,
    key_columns: &'a [usize],
    next_sequence_number: i64,
}

impl KeyedChunks<'_> {
    /// Gives the next chunk with the columns of its key, which are not encoded, and the sequence number of its first row.
    pub(crate) fn next_unencoded(&mut self) -> Option<(Chunk, Vec<Cells>, i64)> {
        let chunk = self.chunks.next()?;
        let (key, first_sequence_number) = (chunk.cells(self.key_columns), self.next_sequence_number);
        self.next_sequence_number += chunk.rows as i64;
        Some((chunk, key, first_sequence_number))
    }
}

impl Iterator for KeyedChunks<'_> {
    type Item = KeyedChunk;

    fn next(&mut self) -> Option<KeyedChunk> {
        let (chunk, key, first_sequence_number) = self.next_unencoded()?;
        Some(KeyedChunk { keys: Keys::encode(&key, chunk.rows), chunk, first_sequence_number })
    }
}

/// One worker's share of a batch: consecutive rows.
pub(crate) struct WorkerRange<'a> {
    /// The index of the range within its batch.
    pub worker: usize,
    /// How many chunks the earlier ranges of the batch have.
    pub first_chunk: usize,
    pub chunks: KeyedChunks<'a>,
    pub to_combine: RowsToCombine<'a>,
}

/// Which of a range's rows are combined before they go to their shards.
pub(crate) enum RowsToCombine<'a> {
    None,
    /// The rows that have one of these hot keys.
    WithKeys(&'a KeyIndex),
    All,
}

/// The indexes of a chunk's rows, in two ascending lists.
pub(crate) struct SplitRows {
    /// The rows that the worker combines.
    pub combined: Vec<u32>,
    /// The rows that go to their shards as they are.
    pub direct: Vec<u32>,
}

impl RowsToCombine<'_> {
    /// A column that tells the hot keys of these `rows` apart, unless there is only one such key.
    pub(crate) fn hot_key_numbers(&self, keys: &Keys, rows: &[u32]) -> Vec<Cells> {
        match self {
            RowsToCombine::WithKeys(hot_keys) if hot_keys.len() > 1 => {
                let numbers = rows.iter().map(|row| hot_keys.find(keys, *row as usize).map_or(-1, i64::from));
                vec![Cells::new(&Int64Array::from_iter_values(numbers))]
            }
            _ => Vec::new(),
        }
    }

    /// Splits the rows of a chunk that has these `keys`.
    pub(crate) fn split(&self, keys: &Keys) -> SplitRows {
        let all_rows = || (0..keys.len() as u32).collect();
        let hot_keys = match self {
            RowsToCombine::None => return SplitRows { combined: Vec::new(), direct: all_rows() },
            RowsToCombine::All => return SplitRows { combined: all_rows(), direct: Vec::new() },
            RowsToCombine::WithKeys(hot_keys) => hot_keys,
        };

        // Each row is written to both lists and counted in one, since a branch on whether it is hot could not be predicted.
        let (mut direct, mut combined) = (vec![0; keys.len()], vec![0; keys.len()]);
        let mut combined_count = 0;
        for row in 0..keys.len() {
            let is_hot = if hot_keys.len() == 1 {
                hot_keys.keys().equal_at(0, keys, row)
            } else {
                hot_keys.find(keys, row).is_some()
            };
            combined[combined_count] = row as u32;
            direct[row - combined_count] = row as u32;
            combined_count += usize::from(is_hot);
        }
        direct.truncate(keys.len() - combined_count);
        combined.truncate(combined_count);
        SplitRows { combined, direct }
    }
}

/// What an operator has made of a [`WorkerRange`].
pub(crate) struct RoutedRange<T> {
    /// The rows that go to their shards as they are. A [`Routed`] lists some rows shard by shard.
    pub rows: Vec<Routed<T>>,
    /// The partial results of the combined rows, which a shard gets after `rows`. An operator that combines by dropping
    /// repeats has none, since the rows that it keeps are among `rows`.
    pub partials: Option<Routed<T>>,
    /// How many rows were combined.
    pub combined_rows: usize,
    /// How many partial results those rows were combined into.
    pub combined_results: usize,
}

/// The input side of one keyed operator.
pub(crate) struct Exchange {
    /// The indexes of the key's columns in the input.
    key_columns: Vec<usize>,
    /// How many of the key's columns, from the first on, hold its window. Statistics show keys without them.
    window_columns: usize,
    /// The types of the key's other columns.
    user_key_types: Vec<Type>,
    /// The flow's `preagg` setting.
    allows_preaggregation: bool,
    /// The flow's `salting` setting.
    allows_salting: bool,
    /// Counts down at the start of each batch. No range has all its rows combined unless it has reached 0.
    batches_until_retry: u32,
    hot_keys: HotKeyTracker,
    stats: StageStats,
    next_sequence_number: i64,
}

impl Exchange {
    pub(crate) fn new(
        name: String,
        key_columns: Vec<usize>,
        input: &[Column],
        lifetime: Lifetime,
        settings: &Settings,
        next_sequence_number: i64,
    ) -> Self {
        let window_columns = if matches!(lifetime, Lifetime::Window { .. }) { WINDOW_KEY_COLUMNS } else { 0 };
        let user_key_types = key_columns.iter().skip(window_columns).map(|column| input[*column].ty.clone()).collect();
        Exchange {
            key_columns,
            window_columns,
            user_key_types,
            allows_preaggregation: settings.preagg,
            allows_salting: settings.salting,
            batches_until_retry: 0,
            hot_keys: HotKeyTracker::default(),
            stats: StageStats { name, worker_rows: vec![0; crate::threads(settings)], ..StageStats::default() },
            next_sequence_number,
        }
    }

    /// The indexes of the key's columns in the input.
    pub(crate) fn key_columns(&self) -> &[usize] {
        &self.key_columns
    }

    /// The sequence number that the next row will get, which is also how many rows have ever come in.
    pub(crate) fn next_sequence_number(&self) -> i64 {
        self.next_sequence_number
    }

    /// What a checkpoint must hold so that the next run goes on numbering rows where this one stopped.
    pub(crate) fn operator_state(&self) -> Json {
        self.next_sequence_number.into()
    }

    /// Counts `rows` incoming rows, and returns the sequence number of the first.
    pub(crate) fn number_rows(&mut self, rows: usize) -> i64 {
        let first = self.next_sequence_number;
        self.next_sequence_number += rows as i64;
        self.stats.rows_in += rows as u64;
        first
    }

    /// Routes a batch. `route_range` is called for each range, in parallel, and must combine the rows that the range's
    /// `to_combine` names. As far as any one key can tell, the result is in arrival order.
    pub(crate) fn route<T: Send>(
        &mut self,
        batch: Batch,
        combining: Combining,
        route_range: impl Fn(WorkerRange) -> Result<RoutedRange<T>> + Sync + Send,
    ) -> Result<Vec<Routed<T>>> {
        let rows = batch.rows();
        let mut ranges = Vec::new();
        let mut chunk_count = 0;
        for (worker, chunks) in batch.split(rows.div_ceil(self.workers()).max(MIN_RANGE_ROWS)).into_iter().enumerate() {
            let range_rows = chunks.iter().map(|chunk| chunk.rows).sum();
            let first_chunk = chunk_count;
            chunk_count += chunks.len();
            ranges.push((worker, first_chunk, self.number_rows(range_rows), chunks));
        }

        self.batches_until_retry = self.batches_until_retry.saturating_sub(1);
        let hot_share = (0.5 / self.workers() as f64).min(ALWAYS_HOT_SHARE);
        let key_columns = &self.key_columns;
        let ranges = parallel::map(ranges, rows, |(worker, first_chunk, next_sequence_number, chunks)| {
            let sample = KeySample::take(&chunks, key_columns, hot_share);
            let to_combine = self.choose_rows_to_combine(&sample, combining);
            let chunks = KeyedChunks { chunks: chunks.into_iter(), key_columns, next_sequence_number };
            Ok((route_range(WorkerRange { worker, first_chunk, chunks, to_combine })?, sample))
        })?;

        let mut routed = Vec::new();
        for (worker, (range, sample)) in ranges.into_iter().enumerate() {
            self.hot_keys.record(&sample, |key| without_window(key, self.window_columns));
            self.count_sent(&range.rows);
            if combining == Combining::SaltHotKeys {
                self.count_handled(worker, range.combined_rows);
            } else {
                self.count_salted_or_pause(worker, range.combined_rows, range.combined_results);
                self.count_sent(range.partials.as_slice());
            }
            routed.extend(range.rows);
            routed.extend(range.partials);
        }
        Ok(routed)
    }

    fn workers(&self) -> usize {
        self.stats.worker_rows.len()
    }

    /// Decides from the `sample` of a range which of its rows are worth combining.
    fn choose_rows_to_combine<'s>(&self, sample: &'s KeySample, combining: Combining) -> RowsToCombine<'s> {
        let combines_hot_keys = match combining {
            Combining::Never => false,
            Combining::Preaggregate { .. } => self.allows_preaggregation || self.allows_salting,
            Combining::SaltHotKeys => self.allows_salting && self.workers() > 1,
        };
        let keys = sample.hot_keys.len() + sample.other_key_count;
        let has_few_keys = |held_rows: usize| {
            let min_rows_per_key = MIN_ROWS_PER_KEY.saturating_add(held_rows.saturating_mul(ROWS_PER_HELD_ROW));
            keys < (sample.range_rows / min_rows_per_key).min(MAX_LOCAL_KEYS)
        };

        if matches!(combining, Combining::Preaggregate { held_rows } if has_few_keys(held_rows))
            && self.allows_preaggregation
            && self.batches_until_retry == 0
        {
            RowsToCombine::All
        } else if combines_hot_keys && sample.hot_keys.len() > 0 {
            RowsToCombine::WithKeys(&sample.hot_keys)
        } else {
            RowsToCombine::None
        }
    }

    /// Takes note that a worker combined `rows` rows of its range into `results` partial results.
    ///
    /// With `preagg` off, that was salting, and the statistics count it as the worker's load. With it on, they count
    /// only what is left to exchange, and pre-aggregation is paused if too much is left.
    fn count_salted_or_pause(&mut self, worker: usize, rows: usize, results: usize) {
        if !self.allows_preaggregation {
            // The partial results are counted when they are sent to their shards.
            self.count_handled(worker, rows - results);
        } else if results * 2 > rows {
            self.batches_until_retry = PREAGGREGATION_RETRY_BATCHES;
        }
    }

    /// Notes that a worker handled `rows` rows itself, in place of the shards of their keys. Workers take turns, so
    /// `worker` may be any number.
    pub(crate) fn count_handled(&mut self, worker: usize, rows: usize) {
        let worker = worker % self.workers();
        self.stats.rows_exchanged += rows as u64;
        self.stats.worker_rows[worker] += rows as u64;
    }

    /// Notes the rows that go to the shards. The statistics give each worker an equal run of consecutive shards.
    fn count_sent<T>(&mut self, routed: &[Routed<T>]) {
        let workers = self.workers();
        for (shard, rows) in rows_per_shard(routed).into_iter().enumerate() {
            self.stats.rows_exchanged += rows as u64;
            self.stats.worker_rows[shard * workers / SHARDS] += rows as u64;
        }
    }

    /// The statistics so far, for an operator whose state has `key_count` keys.
    pub(crate) fn stats(&self, key_count: u64) -> StageStats {
        let mut hot_keys = Vec::new();
        if !self.user_key_types.is_empty() {
            for KeyShare { key, share } in self.hot_keys.hottest() {
                let columns = Cells::all(&decode_rows([key].into_iter(), &self.user_key_types));
                let values: Vec<_> = columns.iter().map(|cells| cells.shown(0)).collect();
                hot_keys.push(HotKey { key: values.join(", "), share });
            }
        }
        StageStats { hot_keys, keys: key_count, ..self.stats.clone() }
    }
}

/// What is left of an encoded key after its first `window_columns` columns.
fn without_window(key: &[u8], window_columns: usize) -> &[u8] {
    let mut reader = ValueReader::new(key);
    for _ in 0..window_columns {
        reader.int();
    }
    reader.remaining()
}
