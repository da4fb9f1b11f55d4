//! Sorts byte records that may not fit in memory: what does not is sorted in runs, written out, and merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::sync::{Arc, Mutex};

use rayon::slice::ParallelSliceMut;

use crate::data::chunk::Chunk;
use crate::data::codec::Records;
use crate::parallel::{self, lock};
use crate::state::{Spill, Store};
use crate::{Error, Result};

/// How many records are handed on at a time.
const PIECE: usize = 1 << 16;
const CHUNK: usize = 1 << 13;
/// Each run that is being merged has an open file and a buffer.
const MOST_RUNS: usize = 128;

#[derive(Default)]
struct Held {
    records: Vec<Records>,
    bytes: usize,
    runs: Vec<File>,
}

pub struct Sorter {
    held: Mutex<Held>,
    limit: usize,
    spill: Arc<Spill>,
}

/// Most comparisons are settled by the first bytes, without following the pointer.
type Sortable<'a> = (u128, &'a [u8]);

fn sortable(records: &[Records]) -> Vec<Sortable<'_>> {
    let first = records.iter().flat_map(Records::iter).next().unwrap_or_default();
    let shared = records
        .iter()
        .flat_map(Records::iter)
        .fold(first.len(), |shared, record| first[..shared].iter().zip(record).take_while(|(a, b)| a == b).count());
    let prefix = |record: &[u8]| match record.first_chunk() {
        Some(bytes) => u128::from_be_bytes(*bytes),
        None => u128::from_be_bytes(std::array::from_fn(|at| record.get(at).copied().unwrap_or(0))),
    };
    let mut all = Vec::with_capacity(records.iter().map(Records::len).sum());
    all.extend(records.iter().flat_map(Records::iter).map(|record| (prefix(&record[shared..]), record)));
    all
}

fn failed(source: io::Error) -> Error {
    Error::Io { action: "use a temporary file for sorting".into(), source }
}

impl Sorter {
    pub fn new(store: &Store) -> Self {
        Sorter { held: Mutex::default(), limit: (store.limit() / 4).max(1 << 10), spill: store.spill.clone() }
    }

    pub fn add(&self, records: Records) -> Result<()> {
        let mut held = lock(&self.held);
        held.bytes += records.bytes() + records.len() * size_of::<Sortable>();
        held.records.extend((!records.is_empty()).then_some(records));
        if held.bytes > self.limit { self.write_run(&mut held) } else { Ok(()) }
    }

    fn write_run(&self, held: &mut Held) -> Result<()> {
        let records = std::mem::take(&mut held.records);
        let mut sorted = sortable(&records);
        // Not in parallel: a task that waited for this lock could be handed to this very thread.
        sorted.sort_unstable();
        held.bytes = 0;
        held.runs.push(self.write(|put| sorted.iter().try_for_each(|(_, record)| put(record)))?);
        if held.runs.len() == MOST_RUNS {
            let runs = std::mem::take(&mut held.runs);
            held.runs.push(self.write(|put| merge(runs, put))?);
        }
        Ok(())
    }

    fn write(&self, fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>) -> Result<File> {
        let mut run = BufWriter::with_capacity(1 << 16, self.spill.scratch_file()?);
        fill(&mut |record| {
            run.write_all(&(record.len() as u32).to_le_bytes()).and_then(|()| run.write_all(record)).map_err(failed)
        })?;
        run.rewind().map_err(failed)?;
        run.into_inner().map_err(|error| failed(error.into_error()))
    }

    /// Gives `take` all the records in order, a piece at a time, as the chunks that `decode` makes of them.
    pub fn drain_chunks(
        self,
        decode: impl Fn(&[&[u8]]) -> Chunk + Sync,
        mut take: impl FnMut(Vec<Chunk>) -> Result<()>,
    ) -> Result<()> {
        self.drain(|records| {
            take(parallel::map(records.chunks(CHUNK).collect(), records.len(), |records| Ok(decode(records)))?)
        })
    }

    fn drain(self, mut take: impl FnMut(&[&[u8]]) -> Result<()>) -> Result<()> {
        let mut held = std::mem::take(&mut *lock(&self.held));
        if held.runs.is_empty() && held.records.is_empty() {
            return Ok(());
        } else if held.runs.is_empty() {
            let mut sorted = sortable(&held.records);
            sorted.par_sort_unstable();
            return sorted
                .chunks(PIECE)
                .try_for_each(|piece| take(&piece.iter().map(|entry| entry.1).collect::<Vec<_>>()));
        }
        self.write_run(&mut held)?;
        let mut piece = Records::default();
        merge(held.runs, &mut |record| {
            piece.push(|out| out.extend_from_slice(record));
            match piece.len() == PIECE || piece.bytes() > self.limit / 4 {
                true => take(&std::mem::take(&mut piece).iter().collect::<Vec<_>>()),
                false => Ok(()),
            }
        })?;
        take(&piece.iter().collect::<Vec<_>>())
    }
}

fn merge(runs: Vec<File>, put: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let count = runs.len();
    let mut runs: Vec<_> = runs.into_iter().map(|run| BufReader::with_capacity(1 << 16, run)).collect();
    let mut next = |run: usize, mut record: Vec<u8>| -> io::Result<_> {
        if runs[run].fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut length = [0; 4];
        runs[run].read_exact(&mut length)?;
        record.resize(u32::from_le_bytes(length) as usize, 0);
        runs[run].read_exact(&mut record)?;
        Ok(Some(Reverse((record, run))))
    };
    let mut heads = BinaryHeap::new();
    for run in 0..count {
        heads.extend(next(run, Vec::new()).map_err(failed)?);
    }
    while let Some(Reverse((record, run))) = heads.pop() {
        put(&record)?;
        heads.extend(next(run, record).map_err(failed)?);
    }
    Ok(())
}
