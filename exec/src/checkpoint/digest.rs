//! A digest of a final table, by which a later run knows that its sink has been sent the same one.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::data::codec::encode_row;
use crate::data::column::Cells;
use crate::{Result, Rows, parallel};

/// The sum of the rows' hashes. A large table comes in no fixed order, and a sum does not depend on that.
pub struct TableDigest {
    pub sum: u64,
    /// Whether each row's place counts too. It does where rows may share a key, since the last of them wins.
    is_ordered: bool,
    rows: u64,
}

impl TableDigest {
    /// The same rows under other names, or in another format, are another table, so the sink's `encoding` counts.
    pub fn new(encoding: u64, is_ordered: bool) -> Self {
        TableDigest { sum: encoding, is_ordered, rows: 0 }
    }

    pub fn add(&mut self, pieces: &[Rows]) -> Result<()> {
        let mut placed = Vec::new();
        for rows in pieces {
            placed.push((self.rows, rows));
            self.rows += rows.count as u64;
        }
        let count = pieces.iter().map(|rows| rows.count).sum();
        let sums = parallel::map(placed, count, |(first, rows)| Ok(self.sum_of(rows, first)))?;
        self.sum = sums.into_iter().fold(self.sum, u64::wrapping_add);
        Ok(())
    }

    fn sum_of(&self, rows: &Rows, first_place: u64) -> u64 {
        let (cells, mut bytes) = (Cells::all(&rows.columns), Vec::new());
        let hash = |row: usize| {
            bytes.clear();
            encode_row(&cells, row, &mut bytes);
            xxh3_64_with_seed(&bytes, if self.is_ordered { first_place + row as u64 } else { 0 })
        };
        (0..rows.count).map(hash).fold(0, u64::wrapping_add)
    }
}
