//! Writes the rows that a bounded job sends back through one of weir's own sinks.
//!
//! Flink's client prints each row as JSON. The rows are parsed into Arrow columns and given to the same sink that `weir
//! run` would use, so the output has the same form on both engines.

use std::collections::HashMap;

use arrow::buffer::BooleanBuffer;
use serde_json::value::RawValue;
use weir_exec::column::Builder;
use weir_exec::{Error, Result, RowSink, Rows};
use weir_planner::{Column, Emit, Type};
use weir_values::TimeFormat;

/// How many rows are buffered before they are written.
const BATCH_ROWS: usize = 8192;

/// Buffers the rows for one sink.
pub(super) struct ResultCollector {
    sink: Box<dyn RowSink>,
    types: Vec<Type>,
    emit: Emit,
    /// The rows that have not been written yet, with one builder for each column.
    builders: Vec<Builder>,
    time_format: TimeFormat,
}

impl ResultCollector {
    pub(super) fn new(sink: Box<dyn RowSink>, columns: &[Column], emit: Emit) -> ResultCollector {
        let types: Vec<Type> = columns.iter().map(|column| column.ty.clone()).collect();
        ResultCollector {
            sink,
            builders: Builder::all(&types, BATCH_ROWS),
            types,
            emit,
            time_format: TimeFormat::default(),
        }
    }

    /// Adds a row, which is a JSON array with one element for each column.
    pub(super) fn push(&mut self, row: &str) -> Result<()> {
        if self.push_cells(row).is_none() {
            return Err(Error::Internal(format!("Flink gave a row of other types: {row}")));
        }
        if self.builders[0].rows() == BATCH_ROWS {
            self.write_batch()?;
        }
        Ok(())
    }

    /// Appends the row's values to the builders. Returns `None` if they do not fit the columns.
    fn push_cells(&mut self, row: &str) -> Option<()> {
        let cells: Vec<&RawValue> = serde_json::from_str(row).ok()?;
        if cells.len() != self.types.len() {
            return None;
        }
        for (cell, builder) in cells.into_iter().zip(&mut self.builders) {
            push_json(cell, builder, &self.time_format)?;
        }
        Some(())
    }

    fn write_batch(&mut self) -> Result<()> {
        let count = self.builders[0].rows();
        let filled = std::mem::replace(&mut self.builders, Builder::all(&self.types, BATCH_ROWS));
        let columns = Builder::finish_all(filled);
        // A batch job gives only a table's final rows, so every change is an upsert.
        let upserts = (self.emit == Emit::Changes).then(|| BooleanBuffer::new_set(count));
        if count > 0 {
            self.sink.write(&[Rows { columns, count, upserts }])?;
        }
        self.sink.flush()
    }

    /// Writes the remaining rows, and tells the sink that its output is complete.
    pub(super) fn finish(mut self) -> Result<()> {
        self.write_batch()?;
        self.sink.finish(true)
    }
}

/// Appends one JSON value to `builder`. Returns `None` if it does not fit the builder's type.
fn push_json(value: &RawValue, builder: &mut Builder, time_format: &TimeFormat) -> Option<()> {
    match (value.get(), builder.ty()) {
        ("null", _) => builder.push_null(),
        (micros, Type::Duration) => builder.push_int(micros.parse().ok()?),
        (json, Type::List(_)) => {
            for element in serde_json::from_str::<Vec<&RawValue>>(json).ok()? {
                push_json(element, &mut builder.children()[0], time_format)?;
            }
            builder.close();
        }
        (json, Type::Record(fields)) => {
            let members: HashMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            for (field, builder) in fields.clone().iter().zip(builder.children()) {
                push_json(members.get(&field.name)?, builder, time_format)?;
            }
            builder.close();
        }
        (json, _) if json.starts_with('"') => {
            builder.push_parsed(serde_json::from_str::<String>(json).ok()?.as_bytes(), time_format).ok()?
        }
        (json, _) => builder.push_parsed(json.as_bytes(), time_format).ok()?,
    }
    Some(())
}
