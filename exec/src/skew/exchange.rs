//! A keyed stage's way in: it cuts batches into ranges, chooses their routes, and counts what each worker gets.

use weir_planner::{Column, Lifetime, Settings, Type};

use super::hot::{HotKeys, Sample};
use super::routed::{Routed, loads};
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

pub struct Range {
    pub chunks: Vec<Keyed>,
    pub route: Route,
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
    pub fn rows(&self) -> usize {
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

    pub fn workers(&self) -> usize {
        self.stats.worker_rows.len()
    }

    /// Counts rows as they come in, and gives the first one's position.
    pub fn admit(&mut self, rows: usize) -> i64 {
        self.stats.rows_in += rows as u64;
        self.position += rows as i64;
        self.position - rows as i64
    }

    /// Cuts the batch into a range for each worker. Without `combines`, each route is [`Route::None`].
    pub fn ranges(&mut self, batch: Batch, combines: bool) -> Result<Vec<Range>> {
        self.ranges_with(batch, combines, self.preagg)
    }

    pub fn ranges_with(&mut self, batch: Batch, combines: bool, preagg: bool) -> Result<Vec<Range>> {
        let (rows, workers) = (batch.rows(), self.stats.worker_rows.len());
        let mut placed = |chunk: Chunk| (self.admit(chunk.rows), chunk);
        let cut = batch.split(rows.div_ceil(workers).max(LEAST_RANGE));
        let cut: Vec<Vec<_>> = cut.into_iter().map(|chunks| chunks.into_iter().map(&mut placed).collect()).collect();
        let keyed = |(position, chunk): (i64, Chunk)| {
            Ok(Keyed { keys: Keys::of(&chunk.cells(&self.columns), chunk.rows), chunk, position })
        };
        let sampled = parallel::map(cut, rows, |chunks| {
            let chunks = parallel::map(chunks, rows, keyed)?;
            let keys: Vec<&Keys> = chunks.iter().map(|keyed| &keyed.keys).collect();
            Ok((Sample::of(&keys, (0.5 / workers as f64).min(0.05)), Range { chunks, route: Route::None }))
        })?;
        self.resting = self.resting.saturating_sub(1);
        let choose = |(sample, range): (Sample, Range)| {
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
        Ok(sampled.into_iter().map(choose).collect())
    }

    /// Notes that a worker combined `rows` of its range into `results`.
    pub fn combined(&mut self, worker: usize, rows: usize, results: usize) {
        if !self.preagg {
            // The results are counted when they are sent on.
            self.salted(worker, rows - results);
        } else if results * 2 > rows {
            self.resting = REST;
        }
    }

    /// Notes that a worker took `rows` into its own salted buckets.
    pub fn salted(&mut self, worker: usize, rows: usize) {
        self.stats.rows_exchanged += rows as u64;
        self.stats.worker_rows[worker] += rows as u64;
    }

    /// Notes what goes to the shards.
    pub fn sent<'a>(&mut self, routed: impl Iterator<Item = &'a Routed>) {
        let workers = self.stats.worker_rows.len();
        for (shard, rows) in loads(routed).into_iter().enumerate() {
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
