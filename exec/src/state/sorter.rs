//! An external merge sort of byte records, which operators use to emit rows in order.
//!
//! Records are buffered in memory. Whenever the buffer outgrows its limit, it is sorted and written to a temporary
//! file as one *run*, and at the end the runs are merged. Records compare as plain bytes, and duplicates are kept.
//! Nothing here is part of a checkpoint.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::sync::{Arc, Mutex};

use rayon::slice::ParallelSliceMut;

use crate::data::chunk::Chunk;
use crate::data::codec::Records;
use crate::parallel::{self, lock};
use crate::state::{SpillStore, StateStore};
use crate::{Error, Result};

/// The most sorted records that are handed on at a time.
const MAX_BATCH_RECORDS: usize = 1 << 16;
/// The records that are handed on at a time take about this many bytes at most, however much memory there is.
const MAX_BATCH_BYTES: usize = 64 << 20;
/// The most records that are decoded into one chunk.
const MAX_CHUNK_RECORDS: usize = 1 << 13;
/// This many runs are merged into one at once, because each run needs an open file and, while merging, a buffer.
const MAX_RUNS: usize = 128;
const FILE_BUFFER_BYTES: usize = 1 << 16;
/// A [`SorterFeed`] hands its records on once they take this many bytes.
const FEED_BYTES: usize = 256 << 10;
const MIN_MEMORY_LIMIT: usize = 1 << 10;

/// Collects records from many threads, and gives them back in order.
pub(crate) struct Sorter {
    input: Mutex<SorterInput>,
    /// The buffer is written out as a run when it takes more bytes than this.
    memory_limit: usize,
    /// The runs' files are created on the same disk as the spilled state.
    spill: Arc<SpillStore>,
}

/// Every record that has been added. Each is either in the buffer or in one run.
#[derive(Default)]
struct SorterInput {
    buffer: Vec<Records>,
    /// The memory that the buffer takes, with what sorting it will take.
    buffer_bytes: usize,
    /// Each file holds sorted records, each after its length as a little-endian `u32`, and is rewound to its start.
    runs: Vec<File>,
}

impl Sorter {
    /// Makes a sorter that may buffer a quarter as much as the store may hold. Where that is very little, it takes
    /// a sixteenth of the memory for the disk, so that it does not write a file for every few rows.
    pub(crate) fn new(store: &StateStore) -> Self {
        let memory_limit = (store.limit() / 4).max(store.spill.memory() / 16).max(MIN_MEMORY_LIMIT);
        Sorter { input: Mutex::default(), memory_limit, spill: store.spill.clone() }
    }

    /// Returns a sorter with all the records so far, and leaves this one empty.
    pub(crate) fn take(&self) -> Sorter {
        let input = Mutex::new(std::mem::take(&mut *lock(&self.input)));
        Sorter { input, memory_limit: self.memory_limit, spill: self.spill.clone() }
    }

    pub(crate) fn add(&self, records: Records) -> Result<()> {
        let mut input = lock(&self.input);
        input.buffer_bytes += records.bytes() + records.len() * size_of::<SortEntry>();
        if !records.is_empty() {
            input.buffer.push(records);
        }
        if input.buffer_bytes > self.memory_limit {
            self.flush_buffer(&mut input)?;
        }
        Ok(())
    }

    /// Sorts the buffer and writes it out as a new run.
    fn flush_buffer(&self, input: &mut SorterInput) -> Result<()> {
        let buffer = std::mem::take(&mut input.buffer);
        input.buffer_bytes = 0;

        // A parallel sort could deadlock: rayon might hand this thread a task that waits for the lock which it holds.
        let mut entries = sort_entries(&buffer);
        entries.sort_unstable_by_key(SortEntry::sort_key);
        input.runs.push(self.write_run(|write| entries.iter().try_for_each(|entry| write(entry.record)))?);

        if input.runs.len() == MAX_RUNS {
            let runs = std::mem::take(&mut input.runs);
            input.runs.push(self.write_run(|write| merge_runs(runs, write))?);
        }
        Ok(())
    }

    /// Makes a run of the records that `fill` passes, in order, to the function that it is given.
    fn write_run(&self, fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>) -> Result<File> {
        let mut run = BufWriter::with_capacity(FILE_BUFFER_BYTES, self.spill.scratch_file()?);
        fill(&mut |record| {
            run.write_all(&(record.len() as u32).to_le_bytes()).map_err(file_error)?;
            run.write_all(record).map_err(file_error)
        })?;
        run.rewind().map_err(file_error)?;
        run.into_inner().map_err(|error| file_error(error.into_error()))
    }

    /// Gives `emit` all the records in order, a batch at a time, as the chunks that `decode` makes of them.
    pub(crate) fn drain_chunks(
        self,
        decode: impl Fn(&[&[u8]]) -> Chunk + Sync,
        mut emit: impl FnMut(Vec<Chunk>) -> Result<()>,
    ) -> Result<()> {
        self.drain(|records| {
            let records_by_chunk = records.chunks(MAX_CHUNK_RECORDS).collect();
            emit(parallel::map(records_by_chunk, records.len(), |records| Ok(decode(records)))?)
        })
    }

    /// Gives `emit` all the records in order, a batch at a time. The last batch may be empty.
    pub(crate) fn drain(self, mut emit: impl FnMut(&[&[u8]]) -> Result<()>) -> Result<()> {
        let mut input = std::mem::take(&mut *lock(&self.input));
        let max_batch_bytes = MAX_BATCH_BYTES.min(self.memory_limit / 4);
        if input.runs.is_empty() {
            return drain_buffer(&input.buffer, max_batch_bytes, emit);
        }

        self.flush_buffer(&mut input)?;
        let mut batch = Records::default();
        merge_runs(input.runs, &mut |record| {
            batch.push(|out| out.extend_from_slice(record));
            if batch.len() == MAX_BATCH_RECORDS || batch.bytes() > max_batch_bytes {
                let full_batch = std::mem::take(&mut batch);
                emit(&full_batch.iter().collect::<Vec<_>>())?;
            }
            Ok(())
        })?;
        emit(&batch.iter().collect::<Vec<_>>())
    }
}

/// Hands a sorter records that come one at a time, in groups.
pub(crate) struct SorterFeed<'a> {
    sorter: &'a Sorter,
    records: Records,
    /// The first failure, after which records are dropped.
    outcome: Result<()>,
}

impl<'a> SorterFeed<'a> {
    pub(crate) fn new(sorter: &'a Sorter) -> Self {
        SorterFeed { sorter, records: Records::default(), outcome: Ok(()) }
    }

    /// Adds the record that `write` appends to the vector that it is given.
    pub(crate) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.records.push(write);
        if self.records.bytes() >= FEED_BYTES {
            let records = std::mem::take(&mut self.records);
            if self.outcome.is_ok() {
                self.outcome = self.sorter.add(records);
            }
        }
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.outcome.and_then(|()| self.sorter.add(self.records))
    }
}

/// Sorts and emits records that have all fitted in memory.
fn drain_buffer(
    buffer: &[Records],
    max_batch_bytes: usize,
    mut emit: impl FnMut(&[&[u8]]) -> Result<()>,
) -> Result<()> {
    if buffer.is_empty() {
        return Ok(());
    }
    let mut entries = sort_entries(buffer);
    entries.par_sort_unstable_by_key(SortEntry::sort_key);
    let record_bytes = buffer.iter().map(Records::bytes).sum::<usize>() / entries.len();
    for batch in entries.chunks((max_batch_bytes / record_bytes).clamp(1, MAX_BATCH_RECORDS)) {
        emit(&batch.iter().map(|entry| entry.record).collect::<Vec<_>>())?;
    }
    Ok(())
}

/// A record with an abbreviated key, which settles most comparisons without following the pointer to the record.
struct SortEntry<'a> {
    /// The 16 bytes that follow the prefix which all the records share, padded with zeros.
    abbreviated_key: u128,
    record: &'a [u8],
}

impl<'a> SortEntry<'a> {
    #[inline]
    fn sort_key(&self) -> (u128, &'a [u8]) {
        (self.abbreviated_key, self.record)
    }
}

/// Makes an entry for each record, not yet sorted.
fn sort_entries(buffer: &[Records]) -> Vec<SortEntry<'_>> {
    let records = || buffer.iter().flat_map(Records::iter);

    let first = records().next().unwrap_or_default();
    let shared_prefix = records().fold(first.len(), |length, record| common_prefix_length(&first[..length], record));

    let mut entries = Vec::with_capacity(buffer.iter().map(Records::len).sum());
    entries.extend(records().map(|record| SortEntry { abbreviated_key: abbreviate(&record[shared_prefix..]), record }));
    entries
}

#[inline]
fn common_prefix_length(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// The first 16 bytes, padded with zeros, as a number that orders as they do.
#[inline]
fn abbreviate(bytes: &[u8]) -> u128 {
    match bytes.first_chunk() {
        Some(first) => u128::from_be_bytes(*first),
        None => u128::from_be_bytes(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))),
    }
}

/// The least record of a run that has not been merged yet.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RunHead {
    record: Vec<u8>,
    /// The run's index among those being merged.
    run: usize,
}

/// Gives `emit` the records of all the runs, in order.
fn merge_runs(runs: Vec<File>, emit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut readers: Vec<_> = runs.into_iter().map(|run| BufReader::with_capacity(FILE_BUFFER_BYTES, run)).collect();

    let mut heads = BinaryHeap::new();
    for (run, reader) in readers.iter_mut().enumerate() {
        let mut record = Vec::new();
        if read_record(reader, &mut record).map_err(file_error)? {
            heads.push(Reverse(RunHead { record, run }));
        }
    }

    while let Some(Reverse(mut head)) = heads.pop() {
        emit(&head.record)?;
        if read_record(&mut readers[head.run], &mut head.record).map_err(file_error)? {
            heads.push(Reverse(head));
        }
    }
    Ok(())
}

/// Overwrites `record` with the run's next record. Returns false at the end of the run.
#[inline]
fn read_record(run: &mut BufReader<File>, record: &mut Vec<u8>) -> io::Result<bool> {
    if run.fill_buf()?.is_empty() {
        return Ok(false);
    }
    let mut length = [0; 4];
    run.read_exact(&mut length)?;
    record.resize(u32::from_le_bytes(length) as usize, 0);
    run.read_exact(record)?;
    Ok(true)
}

fn file_error(source: io::Error) -> Error {
    Error::Io { action: "use a temporary file for sorting".into(), source }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn sorter(store_limit: usize) -> Sorter {
        Sorter::new(&StateStore::new(store_limit, SpillStore::new(None, 0)))
    }

    fn add(sorter: &Sorter, all: &[Vec<u8>]) {
        let mut records = Records::default();
        for record in all {
            records.push(|out| out.extend_from_slice(record));
        }
        sorter.add(records).unwrap();
    }

    fn drained(sorter: Sorter) -> Vec<Vec<u8>> {
        let mut all = Vec::new();
        let collect = |records: &[&[u8]]| {
            all.extend(records.iter().map(|record| record.to_vec()));
            Ok(())
        };
        sorter.drain(collect).unwrap();
        all
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        // The bytes are 0 and 1, so that records often tie in their abbreviated keys and with the padding.
        #[test]
        fn sorts_as_a_vector_does(
            shared_prefix in vec(0..2u8, 0..20),
            batches in vec(vec(vec(0..2u8, 0..20), 0..20), 0..8),
            store_limit in prop::sample::select(vec![0usize, 1 << 30]),
        ) {
            let sorter = sorter(store_limit);
            let mut expected = Vec::new();
            for batch in batches {
                let batch: Vec<Vec<u8>> = batch.iter().map(|rest| [&shared_prefix[..], &rest[..]].concat()).collect();
                add(&sorter, &batch);
                expected.extend(batch);
            }
            expected.sort();
            prop_assert_eq!(drained(sorter), expected);
        }
    }

    #[test]
    fn too_many_runs_are_merged_early() {
        // Each record is larger than the limit, and so makes a run of its own.
        let records: Vec<Vec<u8>> = (0..MAX_RUNS + 5).map(|byte| vec![byte as u8; MIN_MEMORY_LIMIT + 1]).collect();
        let sorter = sorter(0);
        for record in records.iter().rev() {
            add(&sorter, std::slice::from_ref(record));
        }
        assert_eq!(lock(&sorter.input).runs.len(), 1 + 5);
        assert_eq!(drained(sorter), records);
    }
}
