//! A bounded stream, run to its end and held in memory by key.

use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use xxhash_rust::xxh3::Xxh3;

use crate::data::chunk::Chunk;
use crate::data::codec::encode_row;
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::operators::Environment;
use crate::operators::fan_out::{Fan, Pairing, Pairs};
use crate::parallel::lock;
use crate::rejects::{Reject, Rejects};
use crate::state::{KeyIndex, Spill, Store};
use crate::{Error, Result, RowSink, Rows};

pub struct Lookup {
    index: KeyIndex,
    /// The rows, key by key, and each key's places among them.
    rows: Vec<u32>,
    fans: Vec<Fan>,
    /// For a row without a match: no place, or in a left join one past the last.
    unmatched: Fan,
    /// The columns of the joined stream that hold the key.
    on: Vec<usize>,
    added: Vec<ArrayRef>,
    /// Of all that was read.
    pub fingerprint: u64,
    rejects: Vec<Reject>,
}

struct Collector {
    pieces: Arc<Mutex<Vec<Vec<ArrayRef>>>>,
    room: usize,
    name: String,
}

impl RowSink for Collector {
    fn write(&mut self, rows: &[Rows]) -> Result<()> {
        let columns = rows.iter().flat_map(|rows| &rows.columns);
        let bytes: usize =
            columns.map(|column| column.to_data().get_slice_memory_size().unwrap_or(0) + 8 * column.len()).sum();
        // Joining the pieces holds them twice.
        self.room = self.room.checked_sub(bytes * 2).ok_or_else(|| {
            let hint = "`select` only the columns that you need in the stream that is looked up, or raise `memory`";
            Error::outside(format!("the lookup of {} takes more than half of `memory`", self.name), hint)
        })?;
        lock(&self.pieces).extend(rows.iter().map(|rows| rows.columns.clone()));
        Ok(())
    }
}

/// All the rows of the lookup's plan, and those that it rejected.
fn run(join: &weir_planner::Join, name: &str, outer: &Environment) -> Result<(Vec<Vec<ArrayRef>>, Vec<Reject>)> {
    let pieces = Arc::default();
    let store = Store::new(outer.memory.state / 2, Spill::new(None, outer.memory.spill / 2));
    let env = Environment { store, rejects: Rejects::new(outer.rejects.is_read), durable: false, ..*outer };
    let collector = Collector { pieces: Arc::clone(&pieces), room: outer.memory.lookup, name: name.into() };
    (env.run_bounded_plan)(&join.lookup, &env, Box::new(collector))?;
    let pieces = std::mem::take(&mut *lock(&pieces));
    Ok((pieces, env.rejects.take()))
}

impl Lookup {
    pub fn load(join: &weir_planner::Join, name: &str, env: &Environment) -> Result<Lookup> {
        let (pieces, rejects) = run(join, name, env)?;
        let columns =
            join.lookup.nodes.last().into_iter().flat_map(|sink| &sink.columns).enumerate().map(|(place, column)| {
                let empty = new_empty_array(&column.ty.arrow());
                Ok(concat(&pieces.iter().map(|piece| &*piece[place]).chain([&*empty]).collect::<Vec<&dyn Array>>())?)
            });
        let columns: Vec<ArrayRef> = columns.collect::<Result<_>>()?;
        let count = columns.first().map_or(0, |column| column.len());
        let (chunk, on) = (Chunk::new(columns, count), join.on.iter().map(|pair| pair.1).collect::<Vec<_>>());

        let key_cells = chunk.cells(&on);
        let mut rows: Vec<u32> =
            (0..count as u32).filter(|row| key_cells.iter().all(|cells| !cells.is_null(*row as usize))).collect();
        let (mut index, mut slots) = (KeyIndex::default(), Vec::new());
        index.intern_all(&Keys::of(&key_cells, count), rows.iter().copied(), &mut slots, &mut Vec::new());
        let mut by_key: Vec<(u32, u32)> = slots.into_iter().zip(rows.drain(..)).collect();
        by_key.sort_unstable();
        let (added_cells, mut fans) = (chunk.cells(&join.added), Vec::new());
        let bytes_of = |row: usize| added_cells.iter().map(|cells| cells.bytes(row..row + 1)).sum::<usize>();
        for run in by_key.chunk_by(|a, b| a.0 == b.0) {
            let start = rows.len() as u32;
            rows.extend(run.iter().map(|(_, row)| *row));
            let bytes = run.iter().map(|(_, row)| bytes_of(*row as usize)).max().unwrap_or(0);
            fans.push(Fan { places: start..rows.len() as u32, bytes });
        }
        let end = rows.len() as u32;
        let unmatched = Fan { places: end..end + u32::from(join.left), bytes: 8 * join.added.len() };

        let (cells, mut hasher, mut bytes) = (Cells::all(&chunk.columns), Xxh3::new(), Vec::new());
        for row in 0..count {
            bytes.clear();
            encode_row(&cells, row, &mut bytes);
            hasher.update(&bytes);
        }
        rejects.iter().for_each(|reject| hasher.update(reject.origin.describe().1.as_bytes()));
        let added = join.added.iter().map(|column| chunk.columns[*column].clone()).collect();
        let on = join.on.iter().map(|pair| pair.0).collect();
        Ok(Lookup { index, rows, fans, unmatched, on, added, fingerprint: hasher.digest(), rejects })
    }

    /// Whether a row can have more than one match.
    pub fn repeats_keys(&self) -> bool {
        self.fans.len() < self.rows.len()
    }

    /// Hands on the lookup's bad rows, unless the `previous` one was the same and has done so.
    pub fn report_rejects(&mut self, previous: Option<u64>, rejects: &Rejects) {
        let own = std::mem::take(&mut self.rejects).into_iter();
        own.filter(|_| previous != Some(self.fingerprint)).for_each(|reject| rejects.add(reject));
    }
}

impl Pairing for Lookup {
    fn fans(&self, chunk: &Chunk) -> Vec<Fan> {
        let keys = Keys::of(&chunk.cells(&self.on), chunk.rows);
        let fan = |row: usize| self.index.find(&keys, row).map_or(&self.unmatched, |slot| &self.fans[slot as usize]);
        (0..chunk.rows).map(fan).cloned().collect()
    }

    fn copied(&self, chunk: &Chunk) -> Vec<Cells> {
        Cells::all(&chunk.columns)
    }

    fn make(&self, chunk: &Chunk, Pairs { rows, places, given }: Pairs) -> Result<Chunk> {
        let matches: UInt32Array = places.iter().map(|place| self.rows.get(*place as usize).copied()).collect();
        let added = self.added.iter().map(|column| Ok(take(column, &matches, None)?));
        chunk.expand(rows, given, added.collect::<Result<_>>()?)
    }
}
