//! Makes any number of output rows from each input row, for `join` and `unnest`.
//!
//! The output rows are counted and their size is estimated before any is built. They are then built in order, and
//! given out a bounded number of bytes at a time. So memory does not grow with the number of rows that one row makes.

use std::collections::BTreeMap;
use std::ops::Range;

use super::failing_rows::FailingRows;
use super::{OperatorSetup, OutputCollector};
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::data::column::Cells;
use crate::nodes::Port;
use crate::{Result, parallel};

/// An input row that would make more rows than this fails.
const MAX_ROWS_PER_INPUT_ROW: usize = 1_000_000;
/// The memory that an output row takes beside its columns.
const ROW_OVERHEAD_BYTES: usize = 16;
/// An output batch is cut into about this many chunks, so that several threads can build the rows of one input chunk.
const CHUNKS_PER_BATCH: usize = 8;

/// Says which rows an input row makes, and builds them.
pub(crate) trait FlatMapFunction: Sync {
    /// Returns an expansion for each row of `chunk`. Their sizes leave out the columns that are copied from the input.
    fn expansions(&self, chunk: &Chunk) -> Result<Vec<Expansion>>;

    /// The input's columns that are copied into each output row.
    fn copied_columns(&self, chunk: &Chunk) -> Vec<Cells>;

    /// Builds some of the rows that `chunk` makes.
    fn build(&self, chunk: &Chunk, indexes: OutputIndexes) -> Result<Chunk>;
}

/// The output rows that one input row makes.
#[derive(Clone, Default)]
pub(crate) struct Expansion {
    /// There is an output row for each of these. The function decides what they index, such as the elements of lists
    /// or the rows of a lookup table.
    pub items: Range<u32>,
    /// An upper bound on the new memory that one of those rows takes.
    pub bytes_per_row: usize,
}

impl Expansion {
    fn bytes(&self) -> usize {
        self.items.len() * self.bytes_per_row
    }
}

/// Consecutive output rows, each as the input row and the item that it is made of.
pub(crate) struct OutputIndexes {
    pub input_rows: Vec<u32>,
    pub items: Vec<u32>,
    /// How many rows the first of `input_rows` has made in earlier chunks.
    pub first_copy: usize,
}

/// An input chunk, with what each of its rows will make.
struct MeasuredChunk {
    chunk: Chunk,
    expansions: Vec<Expansion>,
    /// The size of all the output.
    bytes: usize,
}

/// The next output row that a [`MeasuredChunk`] has to make.
#[derive(Clone, Copy, Default)]
struct OutputCursor {
    input_row: usize,
    /// How many rows `input_row` has made already.
    copy: usize,
}

/// The rows of one output chunk: all that some input rows make, or a part of what one input row makes.
struct OutputRange<'a> {
    input: &'a MeasuredChunk,
    input_rows: Range<usize>,
    /// Which of each input row's output rows are included. The end may lie past the last of them.
    copies: Range<usize>,
    bytes: usize,
}

impl MeasuredChunk {
    /// Returns the output rows from `cursor` on that fit in `max_bytes`, and moves the cursor past them. A single row
    /// that is too large is returned by itself.
    fn next_range(&self, cursor: &mut OutputCursor, max_bytes: usize) -> Option<OutputRange<'_>> {
        let OutputCursor { input_row, copy } = *cursor;
        let first = self.expansions.get(input_row)?;

        if first.bytes() > max_bytes {
            let end = first.items.len().min(copy + (max_bytes / first.bytes_per_row).max(1));
            *cursor = if end == first.items.len() {
                OutputCursor { input_row: input_row + 1, copy: 0 }
            } else {
                OutputCursor { input_row, copy: end }
            };
            let bytes = (end - copy) * first.bytes_per_row;
            return Some(OutputRange { input: self, input_rows: input_row..input_row + 1, copies: copy..end, bytes });
        }

        let mut end = input_row;
        let mut bytes = 0;
        if self.bytes <= max_bytes {
            // The whole chunk fits, so its rows need not be added up again.
            end = self.expansions.len();
            bytes = self.bytes;
        }
        while end < self.expansions.len() && bytes + self.expansions[end].bytes() <= max_bytes {
            bytes += self.expansions[end].bytes();
            end += 1;
        }
        *cursor = OutputCursor { input_row: end, copy: 0 };
        Some(OutputRange { input: self, input_rows: input_row..end, copies: 0..MAX_ROWS_PER_INPUT_ROW, bytes })
    }
}

impl OutputRange<'_> {
    fn indexes(&self) -> OutputIndexes {
        let mut input_rows = Vec::with_capacity(self.input_rows.len());
        let mut items = Vec::with_capacity(self.input_rows.len());
        for row in self.input_rows.clone() {
            let items_of_row = &self.input.expansions[row].items;
            for copy in self.copies.start..self.copies.end.min(items_of_row.len()) {
                input_rows.push(row as u32);
                items.push(items_of_row.start + copy as u32);
            }
        }
        OutputIndexes { input_rows, items, first_copy: self.copies.start }
    }
}

/// What becomes of an input row that would make too many rows. It is left out of the output either way.
#[derive(Clone, Copy, PartialEq)]
enum OnTooManyRows {
    RecordFailure,
    Ignore,
}

/// Runs a [`FlatMapFunction`] over batches, on behalf of an operator.
pub(crate) struct FlatMap<'a> {
    node_name: String,
    /// About how many bytes are given out at a time.
    batch_bytes: usize,
    failures: FailingRows<'a>,
}

impl<'a> FlatMap<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, port: Port) -> Self {
        FlatMap {
            node_name: setup.node.name(),
            batch_bytes: setup.env.memory.batch,
            failures: FailingRows::without_stored_state(setup, port),
        }
    }

    pub(crate) fn push(&self, function: &dyn FlatMapFunction, batch: Batch, out: OutputCollector) -> Result<()> {
        self.run(function, batch, OnTooManyRows::RecordFailure, out)
    }

    /// Gives the same rows as [`FlatMap::push`], but reports no failure.
    pub(crate) fn push_read_only(
        &self,
        function: &dyn FlatMapFunction,
        batch: Batch,
        out: OutputCollector,
    ) -> Result<()> {
        self.run(function, batch, OnTooManyRows::Ignore, out)
    }

    pub(crate) fn conclude(&self) -> Result<()> {
        self.failures.conclude()
    }

    fn run(
        &self,
        function: &dyn FlatMapFunction,
        batch: Batch,
        on_too_many: OnTooManyRows,
        out: OutputCollector,
    ) -> Result<()> {
        let kind = batch.kind;
        let rows = batch.rows();
        let measured_chunks = parallel::map(batch.chunks, rows, |chunk| {
            let mut failed = BTreeMap::new();
            let measured = self.measure(function, chunk, &mut failed)?;
            if on_too_many == OnTooManyRows::RecordFailure {
                self.failures.record(&measured.chunk, failed, kind)?;
            }
            Ok(measured)
        })?;

        let mut ranges = Vec::new();
        let mut bytes = 0;
        for measured in &measured_chunks {
            let mut cursor = OutputCursor::default();
            while let Some(range) = measured.next_range(&mut cursor, self.batch_bytes / CHUNKS_PER_BATCH) {
                bytes += range.bytes;
                ranges.push(range);
                if bytes >= self.batch_bytes {
                    out(build_batch(function, std::mem::take(&mut ranges), kind)?)?;
                    bytes = 0;
                }
            }
        }
        out(build_batch(function, ranges, kind)?)
    }

    /// Works out what each row will make. A row that is past the limit makes nothing, and gets a message in `failed`.
    fn measure(
        &self,
        function: &dyn FlatMapFunction,
        chunk: Chunk,
        failed: &mut BTreeMap<usize, String>,
    ) -> Result<MeasuredChunk> {
        let mut expansions = function.expansions(&chunk)?;
        let copied = function.copied_columns(&chunk);
        for (row, expansion) in expansions.iter_mut().enumerate() {
            let count = expansion.items.len();
            expansion.bytes_per_row += ROW_OVERHEAD_BYTES;
            if count > MAX_ROWS_PER_INPUT_ROW {
                let name = &self.node_name;
                failed.insert(row, format!("{name} would make {count} rows of this one, and the limit is 1,000,000"));
                *expansion = Expansion::default();
            } else if count > 1 {
                // A single copy takes no more memory than the input does, so only repeated rows are worth measuring.
                expansion.bytes_per_row += copied.iter().map(|cells| cells.bytes(row..row + 1)).sum::<usize>();
                expansion.bytes_per_row += chunk.row_keys().map_or(0, |keys| keys.value(row).len());
            }
        }
        let bytes = expansions.iter().map(Expansion::bytes).sum();
        Ok(MeasuredChunk { chunk, expansions, bytes })
    }
}

/// Builds a chunk for each of `ranges`, in parallel if that is worth it.
fn build_batch(function: &dyn FlatMapFunction, ranges: Vec<OutputRange<'_>>, kind: BatchKind) -> Result<Batch> {
    let work = ranges.iter().map(|range| range.bytes / ROW_OVERHEAD_BYTES).sum();
    let chunks = parallel::map(ranges, work, |range| function.build(&range.input.chunk, range.indexes()))?;
    Ok(Batch::new(chunks, kind))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FIRST_ITEM: u32 = 5;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn ranges_give_every_output_row_in_order_and_within_the_byte_limit(
            sizes in prop::collection::vec((0..30u32, 1..20usize), 0..20),
            max_bytes in 0..400usize,
        ) {
            let expansions: Vec<Expansion> = sizes
                .into_iter()
                .map(|(count, bytes_per_row)| Expansion { items: FIRST_ITEM..FIRST_ITEM + count, bytes_per_row })
                .collect();
            let mut expected: Vec<(u32, u32)> = Vec::new();
            for (row, expansion) in expansions.iter().enumerate() {
                expected.extend(expansion.items.clone().map(|item| (row as u32, item)));
            }

            let bytes = expansions.iter().map(Expansion::bytes).sum();
            let measured = MeasuredChunk { chunk: Chunk::default(), expansions, bytes };
            let mut cursor = OutputCursor::default();
            let mut found: Vec<(u32, u32)> = Vec::new();
            while let Some(range) = measured.next_range(&mut cursor, max_bytes) {
                let OutputIndexes { input_rows, items, first_copy } = range.indexes();
                let bytes: usize = input_rows.iter().map(|row| measured.expansions[*row as usize].bytes_per_row).sum();
                prop_assert!(bytes <= max_bytes || input_rows.len() == 1);
                prop_assert!(items.first().is_none_or(|item| *item == FIRST_ITEM + first_copy as u32));
                found.extend(input_rows.into_iter().zip(items));
            }
            prop_assert_eq!(found, expected);
        }
    }
}
