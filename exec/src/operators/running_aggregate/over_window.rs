//! The sliding frame of `running … with (over: …)`, which SQL writes as `OVER (RANGE BETWEEN … PRECEDING …)`.
//!
//! Each key keeps the rows that are in its frame, so that they can be retracted from its accumulators as they leave.
//! Only the columns that the aggregates read are kept.

use std::cell::RefCell;

use weir_planner::{Aggregate, Column, Type};

use crate::aggregates::{KernelInputs, SequenceNumbers};
use crate::data::chunk::{ChangeKinds, Chunk};
use crate::data::codec::{Records, ValueReader, decode_rows, encode_row, put_bytes, put_int};
use crate::data::column::Cells;
use crate::operators::column_types_at;
use crate::state::StateValue;

/// The length of the frame, and which columns of its rows are kept.
pub(crate) struct OverWindow {
    /// A row leaves the frame when its key gets a row that is this many microseconds later.
    pub length: i64,
    /// The indexes of the input's columns that the aggregates read.
    kept_columns: Vec<usize>,
    kept_types: Vec<Type>,
    input_column_count: usize,
}

impl OverWindow {
    pub(crate) fn new(length: i64, aggregates: &[Aggregate], input: &[Column]) -> Self {
        let kept_columns: Vec<usize> = aggregates.iter().flat_map(Aggregate::reads).collect();
        OverWindow {
            length,
            kept_types: column_types_at(input, &kept_columns),
            kept_columns,
            input_column_count: input.len(),
        }
    }

    /// The columns of `chunk` that are kept.
    pub(crate) fn kept_cells(&self, chunk: &Chunk) -> Vec<Cells> {
        chunk.cells(&self.kept_columns)
    }

    /// Turns rows that have left their frames into retractions for the accumulators.
    pub(crate) fn retractions(&self, aggregates: &[Aggregate], expired: ExpiredRows) -> KernelInputs {
        let ExpiredRows { rows, sequence_numbers } = expired;
        let columns = decode_rows(rows.iter(), &self.kept_types);
        let chunk = Chunk::sparse(self.input_column_count, &self.kept_columns, columns, rows.len())
            .with_change_kinds(ChangeKinds::retractions(rows.len()));
        KernelInputs::new(aggregates, &chunk, SequenceNumbers::Listed(sequence_numbers.into()))
    }
}

/// Encoded rows that have left their frames, in the order in which they did.
#[derive(Default)]
pub(crate) struct ExpiredRows {
    rows: Records,
    sequence_numbers: Vec<i64>,
}

impl ExpiredRows {
    pub(crate) fn count(&self) -> u32 {
        self.sequence_numbers.len() as u32
    }
}

/// A queue of the rows in one key's frame, oldest first.
#[derive(Default)]
pub(crate) struct FrameRows {
    /// Each row is its time, its sequence number, the length of its encoded columns, and those columns.
    bytes: Vec<u8>,
    /// The bytes before this offset belong to rows that have left the frame.
    start: usize,
}

impl FrameRows {
    /// Appends `row` of the columns `cells`.
    pub(crate) fn push(&mut self, time: i64, sequence_number: i64, cells: &[Cells], row: usize) {
        // A row's length is written before the row, which is therefore encoded in this buffer first.
        thread_local!(static ENCODED_ROW: RefCell<Vec<u8>> = RefCell::default());

        put_int(time, &mut self.bytes);
        put_int(sequence_number, &mut self.bytes);
        ENCODED_ROW.with_borrow_mut(|encoded| {
            encoded.clear();
            encode_row(cells, row, encoded);
            put_bytes(encoded, &mut self.bytes);
        });
    }

    /// Moves rows from the front of the queue to `expired`, until it meets one whose time is later than `until`.
    pub(crate) fn expire(&mut self, until: i64, expired: &mut ExpiredRows) {
        let mut reader = ValueReader::new(&self.bytes[self.start..]);
        while !reader.is_empty() && reader.int() <= until {
            expired.sequence_numbers.push(reader.int());
            expired.rows.push(|row| row.extend_from_slice(reader.bytes()));
            self.start = self.bytes.len() - reader.remaining().len();
        }

        // The queue is compacted only when over half of it is unused, so the cost for each row is constant.
        if self.start > self.bytes.len() / 2 {
            self.bytes.drain(..self.start);
            self.start = 0;
        }
    }
}

impl StateValue for FrameRows {
    fn save(&self, out: &mut Vec<u8>) {
        put_bytes(&self.bytes[self.start..], out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        FrameRows { bytes: bytes.bytes().to_vec(), start: 0 }
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.bytes.capacity()
    }
}
