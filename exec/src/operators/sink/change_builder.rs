//! Turns encoded rows back into a chunk of a table's changes.

use arrow::array::BooleanBufferBuilder;
use weir_planner::Type;

use crate::data::chunk::Chunk;
use crate::data::codec::{Records, decode_rows};

/// An update is the old row, and then the new one.
#[derive(Default)]
pub struct ChangeBuilder {
    rows: Records,
    added: Vec<bool>,
}

impl ChangeBuilder {
    /// Adds nothing if the two are the same.
    pub fn add(&mut self, old: Option<&[u8]>, new: Option<&[u8]>) {
        for (row, is_added) in [(old, false), (new, true)] {
            if let Some(row) = row.filter(|_| old != new) {
                self.rows.push(|out| out.extend_from_slice(row));
                self.added.push(is_added);
            }
        }
    }

    pub fn into_chunk(self, types: &[Type]) -> Chunk {
        let mut added = BooleanBufferBuilder::new(self.added.len());
        added.append_slice(&self.added);
        Chunk::new(decode_rows(self.rows.iter(), types), self.rows.len()).with_added(added.finish())
    }
}
