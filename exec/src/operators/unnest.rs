//! The `unnest` operator: it gives a row for each element of a list, with that element in the list's column.
//!
//! The rows come in the order of the elements. A list that is null or empty gives no row.

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::take;

use super::flat_map::{Expansion, FlatMap, FlatMapFunction, OutputIndexes};
use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress};
use crate::Result;
use crate::data::chunk::{Batch, Chunk};
use crate::data::column::Cells;
use crate::nodes::{PerPort, Port};

pub(crate) struct Unnest<'a> {
    elements: ListElements,
    flat_map: FlatMap<'a>,
}

/// Expands a row by the list in `column`. An item is an index into the Arrow array of all the lists' elements.
struct ListElements {
    column: usize,
}

impl<'a> Unnest<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, column: usize) -> Self {
        Unnest { elements: ListElements { column }, flat_map: FlatMap::new(setup, Port::FIRST) }
    }
}

impl FlatMapFunction for ListElements {
    fn expansions(&self, chunk: &Chunk) -> Result<Vec<Expansion>> {
        let lists = chunk.columns[self.column].as_list::<i32>();
        let offsets = lists.value_offsets();
        let expansion = |row: usize| {
            if lists.is_valid(row) {
                Expansion { items: offsets[row] as u32..offsets[row + 1] as u32, bytes_per_row: 0 }
            } else {
                Expansion::default()
            }
        };
        Ok((0..chunk.rows).map(expansion).collect())
    }

    fn copied_columns(&self, chunk: &Chunk) -> Vec<Cells> {
        let mut cells = Cells::all(&chunk.columns);
        cells.remove(self.column);
        cells
    }

    fn build(&self, chunk: &Chunk, indexes: OutputIndexes) -> Result<Chunk> {
        let mut other_columns = chunk.clone();
        let lists = other_columns.columns.remove(self.column);
        let elements = take(lists.as_list::<i32>().values(), &UInt32Array::from(indexes.items), None)?;

        let mut output = other_columns.expand(indexes.input_rows, indexes.first_copy, vec![elements])?;
        // The elements were appended as the last column, and belong where the lists were.
        output.columns[self.column..].rotate_right(1);
        Ok(output)
    }
}

impl Operator for Unnest<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, out: OutputCollector) -> Result<()> {
        self.flat_map.push(&self.elements, batch, out)
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, _: OutputCollector) -> Result<Progress> {
        Ok(inputs[Port::FIRST].clone())
    }

    fn conclude(&mut self, _: OutputCollector) -> Result<()> {
        self.flat_map.conclude()
    }
}

impl Checkpointed for Unnest<'_> {}

impl Inspected for Unnest<'_> {}
