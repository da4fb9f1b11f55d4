//! The rows that a `running … with (over: …)` still counts, kept so that they can be taken back.

use std::cell::RefCell;

use weir_planner::{Aggregate, Column, Type};

use crate::aggregates::{Inputs, Positions};
use crate::data::chunk::{ChangeKinds, Chunk};
use crate::data::codec::{Reader, Records, decode_rows, encode_row, put_bytes, put_int};
use crate::data::column::Cells;
use crate::operators::types_at;
use crate::state::Entry;

pub struct Over {
    pub length: i64,
    columns: Vec<usize>,
    types: Vec<Type>,
    width: usize,
}

impl Over {
    pub fn new(length: i64, aggregates: &[Aggregate], input: &[Column]) -> Self {
        let columns: Vec<usize> = aggregates.iter().flat_map(Aggregate::reads).collect();
        Over { length, types: types_at(input, &columns), columns, width: input.len() }
    }

    pub fn cells(&self, chunk: &Chunk) -> Vec<Cells> {
        chunk.cells(&self.columns)
    }

    pub fn inputs(&self, aggregates: &[Aggregate], Expired { rows, positions }: Expired) -> Inputs {
        let chunk = Chunk::sparse(self.width, &self.columns, decode_rows(rows.iter(), &self.types), rows.len());
        Inputs::new(
            aggregates,
            &chunk.with_change_kinds(ChangeKinds::retractions(rows.len())),
            Positions::Each(positions.into()),
        )
    }
}

#[derive(Default)]
pub struct Expired {
    rows: Records,
    positions: Vec<i64>,
}

impl Expired {
    pub fn count(&self) -> u32 {
        self.positions.len() as u32
    }
}

/// From `start` on, oldest first: each row's time, its position, and its columns with their length.
#[derive(Default)]
pub struct Recent {
    bytes: Vec<u8>,
    start: usize,
}

impl Recent {
    pub fn push(&mut self, time: i64, position: i64, cells: &[Cells], row: usize) {
        thread_local!(static ROW: RefCell<Vec<u8>> = RefCell::default());
        put_int(time, &mut self.bytes);
        put_int(position, &mut self.bytes);
        ROW.with_borrow_mut(|bytes| {
            bytes.clear();
            encode_row(cells, row, bytes);
            put_bytes(bytes, &mut self.bytes);
        });
    }

    /// Moves the rows up to the time `until` to `expired`.
    pub fn expire(&mut self, until: i64, expired: &mut Expired) {
        let mut reader = Reader(&self.bytes[self.start..]);
        while !reader.0.is_empty() && reader.int() <= until {
            expired.positions.push(reader.int());
            expired.rows.push(|row| row.extend_from_slice(reader.bytes()));
            self.start = self.bytes.len() - reader.0.len();
        }
        if self.start > self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
    }
}

impl Entry for Recent {
    fn save(&self, out: &mut Vec<u8>) {
        put_bytes(&self.bytes[self.start..], out);
    }

    fn load(bytes: &mut Reader) -> Self {
        Recent { bytes: bytes.bytes().to_vec(), start: 0 }
    }

    #[inline]
    fn heap(&self) -> usize {
        self.bytes.capacity()
    }
}
