//! Rows grouped by their keys' shards, and the tasks that work through the shards.

use crate::data::keys::{KeyRun, Keys, SHARDS};
use crate::{Result, parallel};

/// More tasks than threads even out shards of unequal weight.
const TASKS_PER_THREAD: usize = 8;
const LEAST_ROWS_PER_TASK: usize = 1024;

pub struct Routed {
    /// Both by shard, and in arrival order within each, so that a shard's task reads consecutive memory.
    keys: Keys,
    order: Vec<u32>,
    starts: [u32; SHARDS + 1],
}

impl Routed {
    pub fn all(keys: Keys) -> Self {
        let rows = 0..keys.len() as u32;
        Routed::new(&keys, rows)
    }

    pub fn new(keys: &Keys, rows: impl Iterator<Item = u32> + Clone) -> Self {
        let shards: Vec<u8> = rows.clone().map(|row| keys.shard(row as usize) as u8).collect();
        let mut starts = [0; SHARDS + 1];
        shards.iter().for_each(|shard| starts[usize::from(*shard) + 1] += 1);
        (0..SHARDS).for_each(|shard| starts[shard + 1] += starts[shard]);
        let (mut order, mut next) = (vec![0; shards.len()], starts);
        for (row, shard) in rows.zip(shards) {
            order[next[usize::from(shard)] as usize] = row;
            next[usize::from(shard)] += 1;
        }
        Routed { keys: keys.take(&order), order, starts }
    }

    /// Gives the rows in their new order. The caller is to put them so, and from now on they are known by it.
    pub fn renumber(&mut self) -> Vec<u32> {
        let places = (0..self.order.len() as u32).collect();
        std::mem::replace(&mut self.order, places)
    }

    /// One for each of [`Routed::rows`].
    #[inline]
    pub fn keys(&self, shard: usize) -> KeyRun<'_> {
        KeyRun { keys: &self.keys, places: self.starts[shard] as usize..self.starts[shard + 1] as usize }
    }

    #[inline]
    pub fn rows(&self, shard: usize) -> &[u32] {
        &self.order[self.starts[shard] as usize..self.starts[shard + 1] as usize]
    }
}

/// How many rows each shard gets.
pub fn loads<'a>(routed: impl Iterator<Item = &'a Routed>) -> [usize; SHARDS] {
    let mut loads = [0; SHARDS];
    routed.for_each(|routed| loads.iter_mut().enumerate().for_each(|(shard, load)| *load += routed.rows(shard).len()));
    loads
}

/// Gives `work` the shards that have rows, a few at a time and in parallel.
pub fn in_tasks<'a, T: Send>(
    routed: impl Iterator<Item = &'a Routed>,
    work: impl Fn(&[usize]) -> Result<T> + Sync + Send,
) -> Result<Vec<T>> {
    let loads = loads(routed);
    let (rows, shards): (usize, Vec<usize>) =
        (loads.iter().sum(), (0..SHARDS).filter(|shard| loads[*shard] > 0).collect());
    let tasks = (rows / LEAST_ROWS_PER_TASK).clamp(1, rayon::current_num_threads() * TASKS_PER_THREAD);
    parallel::map(shards.chunks(shards.len().div_ceil(tasks).max(1)).collect(), rows, work)
}
