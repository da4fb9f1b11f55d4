//! Appends values that were computed key by key to the input rows that they belong to.
//!
//! Tasks compute values in the order of their shards, and note each value's input row. Scattering puts the values back
//! in the order of the batch, so the output does not depend on how the work was divided.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;
use arrow::compute::interleave;

use crate::data::chunk::Chunk;
use crate::{Result, parallel};

/// The index of a task and of one of its values, in the form that Arrow's `interleave` takes.
type ValueIndex = (usize, usize);

const NO_VALUE: ValueIndex = (usize::MAX, 0);

/// Identifies one row of a batch. Addresses sort in arrival order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowAddress {
    /// The index of the chunk within the batch.
    pub chunk: u32,
    pub row: u32,
}

/// The columns that one task has computed.
pub(crate) struct ComputedColumns {
    pub columns: Vec<ArrayRef>,
    /// For each row of `columns`, the input row that it belongs to, or `None` if it is to be ignored.
    pub input_rows: Vec<Option<RowAddress>>,
}

/// Appends the computed columns to `chunks`. An input row for which no task has a value is dropped.
pub(crate) fn scatter(chunks: Vec<Chunk>, tasks: &[ComputedColumns]) -> Result<Vec<Chunk>> {
    let mut sources: Vec<Vec<ValueIndex>> = chunks.iter().map(|chunk| vec![NO_VALUE; chunk.rows]).collect();
    for (task, computed) in tasks.iter().enumerate() {
        for (index, address) in computed.input_rows.iter().enumerate() {
            if let Some(RowAddress { chunk, row }) = *address {
                sources[chunk as usize][row as usize] = (task, index);
            }
        }
    }

    let rows = sources.iter().map(Vec::len).sum();
    let column_count = tasks.first().map_or(0, |first| first.columns.len());
    parallel::map(chunks.into_iter().zip(sources).collect(), rows, |(chunk, mut sources)| {
        let has_value = BooleanBuffer::collect_bool(sources.len(), |row| sources[row] != NO_VALUE);
        let mut chunk = chunk.filter(has_value)?;
        sources.retain(|source| *source != NO_VALUE);
        for column in 0..column_count {
            let arrays: Vec<&dyn Array> = tasks.iter().map(|computed| &*computed.columns[column]).collect();
            chunk.columns.push(interleave(&arrays, &sources)?);
        }
        Ok(chunk)
    })
}
