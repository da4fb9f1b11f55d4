//! Puts values that were computed key by key back beside their rows.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;
use arrow::compute::interleave;

use crate::data::chunk::Chunk;
use crate::{Result, parallel};

const NOWHERE: (usize, usize) = (usize::MAX, 0);

/// A chunk's place in the batch, and a row of it.
pub type Address = (u32, u32);

/// One task's results.
pub struct Computed {
    pub columns: Vec<ArrayRef>,
    /// For each value, the row that it belongs to, if any.
    pub rows: Vec<Option<Address>>,
}

/// Appends the values to their chunks. A row that has none is dropped.
pub fn scatter(chunks: Vec<Chunk>, computed: &[Computed]) -> Result<Vec<Chunk>> {
    let mut sources: Vec<Vec<(usize, usize)>> = chunks.iter().map(|chunk| vec![NOWHERE; chunk.rows]).collect();
    for (task, computed) in computed.iter().enumerate() {
        for (place, address) in computed.rows.iter().enumerate() {
            address.iter().for_each(|(chunk, row)| sources[*chunk as usize][*row as usize] = (task, place));
        }
    }
    let (rows, width) = (sources.iter().map(Vec::len).sum(), computed.first().map_or(0, |first| first.columns.len()));
    parallel::map(chunks.into_iter().zip(sources).collect(), rows, |(chunk, mut sources)| {
        let mut chunk = chunk.filter(BooleanBuffer::collect_bool(sources.len(), |row| sources[row] != NOWHERE))?;
        sources.retain(|source| *source != NOWHERE);
        for column in 0..width {
            let arrays: Vec<&dyn Array> = computed.iter().map(|computed| &*computed.columns[column]).collect();
            chunk.columns.push(interleave(&arrays, &sources)?);
        }
        Ok(chunk)
    })
}
