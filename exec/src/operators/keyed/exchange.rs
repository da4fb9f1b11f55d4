//! Routes a keyed stage's batches so that a hot key does not overload one worker, and counts what each worker gets.
//!
//! A batch is cut into one range of consecutive rows for each worker. A sample of each range chooses its route: all its
//! rows are combined before they go to their shards, only those of hot keys are (those partial results are the *salted
//! buckets*), or none. The route changes only the speed, and never a result.

use weir_planner::{Column, Lifetime, Settings, Type};

use super::hot_keys::{HotKeys, Sample};
use super::routed::{Routed, rows_per_shard};
use crate::data::chunk::{Batch, Chunk};
use crate::data::codec::{Reader, decode_rows};
use crate::data::column::Cells;
use crate::data::keys::{Keys, SHARDS};
use crate::state::KeyIndex;
use crate::{HotKey, Result, StageStats, parallel};

const LEAST_RANGE: usize = 64;
/// A local table with more keys than this no longer fits the cache.
const MOST_LOCAL_KEYS: usize = 100_000;
/// For how many batches pre-aggregation rests after it has failed to halve one.
const REST: u32 = 8;

/// A chunk, with its keys and its first row's place in the order of arrival.
pub struct Keyed {
    pub chunk: Chunk,
    pub keys: Keys,
    pub position: i64,
}

/// Which of a range's rows are combined before they go to their shards.
pub enum Route {
    None,
    Hot(KeyIndex),
    All,
}

/// Whether an operator can combine rows of one key before they go to their shard, and how.
#[derive(Clone, Copy, PartialEq)]
pub enum Combining {
    Never,
    /// A partial result stands for its rows. Any key's rows may be combined.
    Preaggregate,
    /// Each row still needs a result of its own, which its worker computes. That pays only for hot keys.
    SaltHotKeys,
}

/// One worker's share of a batch: consecutive rows.
pub struct Range {
    /// The index of the range within its batch.
    pub worker: usize,
    /// How many chunks the earlier ranges of the batch have.
    pub first_chunk: usize,
    pub chunks: Vec<Keyed>,
    pub route: Route,
}

/// What an operator has made of a [`Range`].
pub struct RoutedRange<T> {
    /// The rows that go to their shards as they are.
    pub rows: Vec<Routed<T>>,
    /// The partial results of the other rows, if they go apart. The logic sees them after `rows`.
    pub partials: Option<Routed<T>>,
    /// How many rows were combined, and into how many results.
    pub combined_rows: usize,
    pub combined_results: usize,
}

impl Route {
    /// The rows that are combined, and the others.
    pub fn divide(&self, keys: &Keys) -> (Vec<u32>, Vec<u32>) {
        let all = || (0..keys.len() as u32).collect();
        let Route::Hot(hot) = self else {
            return if matches!(self, Route::All) { (all(), Vec::new()) } else { (Vec::new(), all()) };
        };
        // Without a branch, since it could not be predicted.
        let (mut sides, mut lengths) = ([vec![0; keys.len()], vec![0; keys.len()]], [0; 2]);
        for row in 0..keys.len() {
            let side = usize::from(match hot.len() {
                1 => hot.keys().same(0, keys, row),
                _ => hot.find(keys, row).is_some(),
            });
            sides[side][lengths[side]] = row as u32;
            lengths[side] += 1;
        }
        let [mut direct, mut combined] = sides;
        direct.truncate(lengths[0]);
        combined.truncate(lengths[1]);
        (combined, direct)
    }
}

pub struct Exchange {
    columns: Vec<usize>,
    /// Of the key's columns after the window's.
    named_types: Vec<Type>,
    is_windowed: bool,
    preagg: bool,
    salting: bool,
    resting: u32,
    hot: HotKeys,
    stats: StageStats,
    /// How many rows have ever come.
    pub position: i64,
}

impl Range {
    fn rows(&self) -> usize {
        self.chunks.iter().map(|keyed| keyed.chunk.rows).sum()
    }
}

impl Exchange {
    pub fn new(
        name: String,
        columns: Vec<usize>,
        input: &[Column],
        lifetime: Lifetime,
        settings: &Settings,
        position: i64,
    ) -> Self {
        let is_windowed = matches!(lifetime, Lifetime::Window { .. });
        Exchange {
            named_types: columns
                .iter()
                .skip(2 * usize::from(is_windowed))
                .map(|column| input[*column].ty.clone())
                .collect(),
            columns,
            is_windowed,
            preagg: settings.preagg,
            salting: settings.salting,
            resting: 0,
            hot: HotKeys::default(),
            stats: StageStats { name, worker_rows: vec![0; crate::threads(settings)], ..StageStats::default() },
            position,
        }
    }

    /// Those of the key.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// Counts rows as they come in, and gives the first one's position.
    pub fn admit(&mut self, rows: usize) -> i64 {
        self.stats.rows_in += rows as u64;
        self.position += rows as i64;
        self.position - rows as i64
    }

    /// Routes a batch. `route_range` is called for each range, in parallel, and combines the rows that the range's
    /// route names. As far as any one key can tell, the result is in arrival order.
    pub fn route<T: Send>(
        &mut self,
        batch: Batch,
        combining: Combining,
        route_range: impl Fn(Range) -> Result<RoutedRange<T>> + Sync + Send,
    ) -> Result<Vec<Routed<T>>> {
        let rows = batch.rows();
        let ranges = self.ranges(batch, combining)?;
        let mut all = Vec::new();
        for (worker, range) in parallel::map(ranges, rows, route_range)?.into_iter().enumerate() {
            self.count_sent(&range.rows);
            if combining == Combining::SaltHotKeys {
                self.count_salted(worker, range.combined_rows);
            } else {
                self.count_combined(worker, range.combined_rows, range.combined_results);
                self.count_sent(range.partials.as_slice());
            }
            all.extend(range.rows);
            all.extend(range.partials);
        }
        Ok(all)
    }

    /// Cuts the batch into a range for each worker, and chooses the route of each.
    fn ranges(&mut self, batch: Batch, combining: Combining) -> Result<Vec<Range>> {
        let (rows, workers) = (batch.rows(), self.stats.worker_rows.len());
        let preagg = self.preagg && combining == Combining::Preaggregate;
        let combines = match combining {
            Combining::Never => false,
            Combining::Preaggregate => true,
            Combining::SaltHotKeys => workers > 1,
        };
        let mut placed = |chunk: Chunk| (self.admit(chunk.rows), chunk);
        let cut = batch.split(rows.div_ceil(workers).max(LEAST_RANGE));
        let cut: Vec<Vec<_>> = cut.into_iter().map(|chunks| chunks.into_iter().map(&mut placed).collect()).collect();
        let keyed = |(position, chunk): (i64, Chunk)| {
            Ok(Keyed { keys: Keys::of(&chunk.cells(&self.columns), chunk.rows), chunk, position })
        };
        let sampled = parallel::map(cut, rows, |chunks| {
            let chunks = parallel::map(chunks, rows, keyed)?;
            let keys: Vec<&Keys> = chunks.iter().map(|keyed| &keyed.keys).collect();
            Ok((Sample::of(&keys, (0.5 / workers as f64).min(0.05)), chunks))
        })?;
        self.resting = self.resting.saturating_sub(1);
        let mut first_chunk = 0;
        let choose = |(worker, (sample, chunks)): (usize, (Sample, Vec<Keyed>))| {
            let range = Range { worker, first_chunk, chunks, route: Route::None };
            first_chunk += range.chunks.len();
            self.hot.record(&sample, range.rows(), |key| {
                let mut key = Reader(key);
                (0..2 * usize::from(self.is_windowed)).for_each(|_| _ = key.int());
                key.0
            });
            let shrinks =
                self.resting == 0 && sample.hot.len() + sample.other_keys < (range.rows() / 4).min(MOST_LOCAL_KEYS);
            let route = match () {
                _ if combines && preagg && shrinks => Route::All,
                _ if combines && (preagg || self.salting) && sample.hot.len() > 0 => Route::Hot(sample.hot),
                _ => Route::None,
            };
            Range { route, ..range }
        };
        Ok(sampled.into_iter().enumerate().map(choose).collect())
    }

    /// Notes that a worker combined `rows` of its range into `results`.
    fn count_combined(&mut self, worker: usize, rows: usize, results: usize) {
        if !self.preagg {
            // The results are counted when they are sent on.
            self.count_salted(worker, rows - results);
        } else if results * 2 > rows {
            self.resting = REST;
        }
    }

    /// Notes that a worker took `rows` into its own salted buckets.
    fn count_salted(&mut self, worker: usize, rows: usize) {
        self.stats.rows_exchanged += rows as u64;
        self.stats.worker_rows[worker] += rows as u64;
    }

    /// Notes what goes to the shards.
    pub fn count_sent<T>(&mut self, routed: &[Routed<T>]) {
        let workers = self.stats.worker_rows.len();
        for (shard, rows) in rows_per_shard(routed).into_iter().enumerate() {
            self.stats.rows_exchanged += rows as u64;
            self.stats.worker_rows[shard * workers / SHARDS] += rows as u64;
        }
    }

    pub fn stats(&self, keys: u64) -> StageStats {
        let named = |(key, share): (&[u8], f64)| {
            let columns = Cells::all(&decode_rows([key].into_iter(), &self.named_types));
            HotKey { key: columns.iter().map(|cells| cells.shown(0)).collect::<Vec<_>>().join(", "), share }
        };
        let hottest = self.hot.hottest().into_iter().filter(|_| !self.named_types.is_empty());
        StageStats { hot_keys: hottest.map(named).collect(), keys, ..self.stats.clone() }
    }
}
