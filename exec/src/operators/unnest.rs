//! Gives a row for each element of a list.

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::take;

use super::fan_out::{Fan, FanOut, Pairing, Pairs};
use super::{Checkpointed, Inspected, Operator, Out, Progress, Setup};
use crate::Result;
use crate::data::chunk::{Batch, Chunk};
use crate::data::column::Cells;
use crate::nodes::{PerPort, Port};

pub struct Unnest<'a> {
    elements: Elements,
    fan_out: FanOut<'a>,
}

/// Pairs a row with the places of its elements, among those of all the column's lists.
struct Elements {
    column: usize,
}

impl<'a> Unnest<'a> {
    pub fn new(setup: &Setup<'a>, column: usize) -> Self {
        Unnest { elements: Elements { column }, fan_out: FanOut::new(setup, Port::FIRST) }
    }
}

impl Pairing for Elements {
    fn fans(&self, chunk: &Chunk) -> Vec<Fan> {
        let lists = chunk.columns[self.column].as_list::<i32>();
        let offsets = lists.value_offsets();
        let fan = |row: usize| match lists.is_valid(row) {
            true => Fan { places: offsets[row] as u32..offsets[row + 1] as u32, bytes: 0 },
            false => Fan::default(),
        };
        (0..chunk.rows).map(fan).collect()
    }

    fn copied(&self, chunk: &Chunk) -> Vec<Cells> {
        let mut cells = Cells::all(&chunk.columns);
        cells.remove(self.column);
        cells
    }

    fn make(&self, chunk: &Chunk, Pairs { rows, places, given }: Pairs) -> Result<Chunk> {
        let mut others = chunk.clone();
        let lists = others.columns.remove(self.column);
        let elements = take(lists.as_list::<i32>().values(), &UInt32Array::from(places), None)?;
        let mut made = others.expand(rows, given, vec![elements])?;
        made.columns[self.column..].rotate_right(1);
        Ok(made)
    }
}

impl Operator for Unnest<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, out: Out) -> Result<()> {
        self.fan_out.push(&self.elements, batch, out)
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, _: Out) -> Result<Progress> {
        Ok(inputs[Port::FIRST].clone())
    }

    fn conclude(&mut self, _: Out) -> Result<()> {
        self.fan_out.conclude()
    }
}

impl Checkpointed for Unnest<'_> {}

impl Inspected for Unnest<'_> {}
