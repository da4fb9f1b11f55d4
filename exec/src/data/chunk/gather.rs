//! Copies rows of several chunks into one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::DataType;

use super::Chunk;
use crate::Result;

/// A row's address: the index of its chunk, and its index there. It is a tuple because Arrow's `interleave` takes one.
pub(crate) type RowAddress = (usize, usize);

/// Copies the rows at `addresses` into one chunk. It has a tag only if all the chunks that they come from do.
pub(crate) fn gather_rows(all_chunks: &[Chunk], addresses: &[RowAddress]) -> Result<Chunk> {
    // Arrow looks at every array that it is given, so it gets only the few chunks that these rows are in.
    let mut chunks: Vec<&Chunk> = Vec::new();
    let mut new_indexes = vec![None; all_chunks.len()];
    let mut renumber = |(index, row): &RowAddress| {
        let new_index = new_indexes[*index].get_or_insert_with(|| {
            chunks.push(&all_chunks[*index]);
            chunks.len() - 1
        });
        (*new_index, *row)
    };
    let addresses: Vec<RowAddress> = addresses.iter().map(&mut renumber).collect();

    let gather_column =
        |column: usize| gather_values(chunks.iter().map(|chunk| &chunk.columns[column]).collect(), &addresses);
    let columns = (0..chunks[0].columns.len()).map(gather_column).collect::<Result<_>>()?;
    let mut gathered = Chunk::new(columns, addresses.len());
    for (index, tag) in gathered.tags.iter_mut().enumerate() {
        if let Some(arrays) = chunks.iter().map(|chunk| chunk.tags[index].as_ref()).collect() {
            *tag = Some(gather_values(arrays, &addresses)?);
        }
    }
    Ok(gathered)
}

/// Interleaves `arrays`, allowing for a column that nothing reads to have Arrow's null type on one side, or on both.
fn gather_values(arrays: Vec<&ArrayRef>, addresses: &[RowAddress]) -> Result<ArrayRef> {
    let Some(ty) = arrays.iter().map(|array| array.data_type()).find(|ty| **ty != DataType::Null) else {
        return Ok(Arc::new(NullArray::new(addresses.len())));
    };
    let with_type = |array: &&ArrayRef| match array.data_type() {
        DataType::Null => new_null_array(ty, array.len()),
        _ => ArrayRef::clone(array),
    };
    let arrays: Vec<ArrayRef> = arrays.iter().map(with_type).collect();
    Ok(interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), addresses)?)
}
