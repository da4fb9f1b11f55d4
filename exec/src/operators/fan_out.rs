//! Makes several rows of one, for `join` and `unnest`.
//!
//! The rows are counted and weighed before any is made, and are then handed on a bounded number of bytes at a time. So
//! memory does not grow with how widely they fan out.

use std::collections::BTreeMap;
use std::ops::Range;

use super::failures::Failures;
use super::{Out, Setup};
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::data::column::Cells;
use crate::nodes::Port;
use crate::{Result, parallel};

/// A row that would make more than this many fails.
const MOST_ROWS: usize = 1_000_000;
/// What a row takes beside its columns.
const ROW_BYTES: usize = 16;
/// So that one chunk's rows are made by several threads.
const PIECES_PER_BATCH: usize = 8;

/// What one row is paired with.
#[derive(Clone, Default)]
pub struct Fan {
    /// It gives a row for each of these. What they stand for is the stage's affair.
    pub places: Range<u32>,
    /// The most new memory that one of those rows takes.
    pub bytes: usize,
}

impl Fan {
    fn weight(&self) -> usize {
        self.places.len() * self.bytes
    }
}

/// Some of the rows to make, in order.
pub struct Pairs {
    /// For each: its row of the chunk, and its place.
    pub rows: Vec<u32>,
    pub places: Vec<u32>,
    /// How many rows the first of `rows` has given already.
    pub given: usize,
}

pub trait Pairing: Sync {
    /// One for each row. Their bytes leave out the row's own columns.
    fn fans(&self, chunk: &Chunk) -> Vec<Fan>;
    /// The columns that are copied into each row.
    fn copied(&self, chunk: &Chunk) -> Vec<Cells>;
    fn make(&self, chunk: &Chunk, pairs: Pairs) -> Result<Chunk>;
}

struct Weighed {
    chunk: Chunk,
    fans: Vec<Fan>,
    bytes: usize,
}

/// All that some rows give, or a part of what one gives.
struct Piece<'a> {
    weighed: &'a Weighed,
    rows: Range<usize>,
    copies: Range<usize>,
    bytes: usize,
}

impl Weighed {
    /// The piece that starts at `next`, a row and one of its copies, which is moved past it.
    fn cut(&self, next: &mut (usize, usize), room: usize) -> Option<Piece<'_>> {
        let (row, copy) = *next;
        let first = self.fans.get(row)?;
        if first.weight() > room {
            let end = first.places.len().min(copy + (room / first.bytes).max(1));
            *next = if end == first.places.len() { (row + 1, 0) } else { (row, end) };
            return Some(Piece {
                weighed: self,
                rows: row..row + 1,
                copies: copy..end,
                bytes: (end - copy) * first.bytes,
            });
        }
        let (mut end, mut bytes) = if self.bytes <= room { (self.fans.len(), self.bytes) } else { (row, 0) };
        while end < self.fans.len() && bytes + self.fans[end].weight() <= room {
            bytes += self.fans[end].weight();
            end += 1;
        }
        *next = (end, 0);
        Some(Piece { weighed: self, rows: row..end, copies: 0..MOST_ROWS, bytes })
    }
}

impl Piece<'_> {
    fn pairs(&self) -> Pairs {
        let (mut rows, mut places) = (Vec::with_capacity(self.rows.len()), Vec::with_capacity(self.rows.len()));
        for row in self.rows.clone() {
            let all = &self.weighed.fans[row].places;
            for copy in self.copies.start..self.copies.end.min(all.len()) {
                rows.push(row as u32);
                places.push(all.start + copy as u32);
            }
        }
        Pairs { rows, places, given: self.copies.start }
    }
}

pub struct FanOut<'a> {
    name: String,
    /// About how many bytes are handed on at a time.
    room: usize,
    failures: Failures<'a>,
}

impl<'a> FanOut<'a> {
    pub fn new(setup: &Setup<'a>, port: Port) -> Self {
        FanOut { name: setup.node.name(), room: setup.env.memory.batch, failures: Failures::unstored(setup, port) }
    }

    pub fn push(&self, pairing: &impl Pairing, batch: Batch, out: Out) -> Result<()> {
        self.run(pairing, batch, true, out)
    }

    /// The same, but a row that fails is only left out.
    pub fn peek(&self, pairing: &impl Pairing, batch: Batch, out: Out) -> Result<()> {
        self.run(pairing, batch, false, out)
    }

    pub fn conclude(&self) -> Result<()> {
        self.failures.conclude()
    }

    fn run(&self, pairing: &impl Pairing, batch: Batch, reports: bool, out: Out) -> Result<()> {
        let (kind, rows) = (batch.kind, batch.rows());
        let all = parallel::map(batch.chunks, rows, |chunk| {
            let (weighed, failed) = self.weigh(pairing, chunk);
            if reports {
                self.failures.record(&weighed.chunk, failed, kind)?;
            }
            Ok(weighed)
        })?;
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        for weighed in &all {
            let mut next = (0, 0);
            while let Some(piece) = weighed.cut(&mut next, self.room / PIECES_PER_BATCH) {
                bytes += piece.bytes;
                pieces.push(piece);
                if bytes >= self.room {
                    out(make(pairing, std::mem::take(&mut pieces), kind)?)?;
                    bytes = 0;
                }
            }
        }
        out(make(pairing, pieces, kind)?)
    }

    /// Also gives the rows that are past the limit, whose fans are emptied.
    fn weigh(&self, pairing: &impl Pairing, chunk: Chunk) -> (Weighed, BTreeMap<usize, String>) {
        let (mut fans, copied, mut failed) = (pairing.fans(&chunk), pairing.copied(&chunk), BTreeMap::new());
        for (row, fan) in fans.iter_mut().enumerate() {
            let count = fan.places.len();
            fan.bytes += ROW_BYTES;
            if count > MOST_ROWS {
                failed.insert(
                    row,
                    format!("{} would make {count} rows of this one, and the limit is 1,000,000", self.name),
                );
                *fan = Fan::default();
            } else if count > 1 {
                // A single copy takes no more than the input does, so only these are worth measuring.
                fan.bytes += copied.iter().map(|cells| cells.bytes(row..row + 1)).sum::<usize>();
                fan.bytes += chunk.row_keys().map_or(0, |keys| keys.value(row).len());
            }
        }
        let bytes = fans.iter().map(Fan::weight).sum();
        (Weighed { chunk, fans, bytes }, failed)
    }
}

fn make(pairing: &impl Pairing, pieces: Vec<Piece<'_>>, kind: BatchKind) -> Result<Batch> {
    let work = pieces.iter().map(|piece| piece.bytes / ROW_BYTES).sum();
    let chunks = parallel::map(pieces, work, |piece| pairing.make(&piece.weighed.chunk, piece.pairs()))?;
    Ok(Batch::new(chunks, kind))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn pieces_give_every_pair_in_order_and_fit_their_room(
            shapes in prop::collection::vec((0..30u32, 1..20usize), 0..20),
            room in 0..400usize,
        ) {
            let fans: Vec<Fan> = shapes.into_iter().map(|(count, bytes)| Fan { places: 5..5 + count, bytes }).collect();
            let mut wanted: Vec<(u32, u32)> = Vec::new();
            for (row, fan) in fans.iter().enumerate() {
                wanted.extend(fan.places.clone().map(|place| (row as u32, place)));
            }
            let bytes = fans.iter().map(Fan::weight).sum();
            let weighed = Weighed { chunk: Chunk::default(), fans, bytes };
            let (mut next, mut found) = ((0, 0), Vec::<(u32, u32)>::new());
            while let Some(piece) = weighed.cut(&mut next, room) {
                let Pairs { rows, places, given } = piece.pairs();
                let bytes: usize = rows.iter().map(|row| weighed.fans[*row as usize].bytes).sum();
                prop_assert!(bytes <= room || rows.len() == 1);
                prop_assert!(places.first().is_none_or(|place| *place as usize == 5 + given));
                found.extend(rows.into_iter().zip(places));
            }
            prop_assert_eq!(found, wanted);
        }
    }
}
