//! Writes the rows that come back from a job through weir's own sink, so that they look as `weir run` has them.

use std::collections::HashMap;

use arrow::buffer::BooleanBuffer;
use serde_json::value::RawValue;
use weir_exec::column::Builder;
use weir_exec::{Error, Result, RowSink, Rows};
use weir_planner::{Column, Emit, Type};
use weir_values::TimeFormat;

const BATCH_ROWS: usize = 8192;

pub struct Collector {
    sink: Box<dyn RowSink>,
    types: Vec<Type>,
    emit: Emit,
    builders: Vec<Builder>,
    time: TimeFormat,
}

impl Collector {
    pub fn new(sink: Box<dyn RowSink>, columns: &[Column], emit: Emit) -> Collector {
        let types: Vec<Type> = columns.iter().map(|column| column.ty.clone()).collect();
        Collector { sink, builders: Builder::all(&types, BATCH_ROWS), types, emit, time: TimeFormat::default() }
    }

    /// `row` is a JSON array.
    pub fn push(&mut self, row: &str) -> Result<()> {
        let cells = serde_json::from_str::<Vec<&RawValue>>(row).ok().filter(|cells| cells.len() == self.types.len());
        let pushed = cells.and_then(|cells| {
            cells.iter().zip(&mut self.builders).try_for_each(|(cell, into)| push(cell, into, &self.time))
        });
        pushed.ok_or_else(|| Error::Internal(format!("Flink gave a row of other types: {row}")))?;
        if self.builders[0].rows() == BATCH_ROWS { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> Result<()> {
        let count = self.builders[0].rows();
        let columns = Builder::finish_all(std::mem::replace(&mut self.builders, Builder::all(&self.types, BATCH_ROWS)));
        // A batch job gives a table's whole change at once.
        let upserts = (self.emit == Emit::Changes).then(|| BooleanBuffer::new_set(count));
        if count > 0 {
            self.sink.write(&[Rows { columns, count, upserts }])?;
        }
        self.sink.flush()
    }

    pub fn finish(mut self) -> Result<()> {
        self.write()?;
        self.sink.finish(true)
    }
}

fn push(value: &RawValue, into: &mut Builder, time: &TimeFormat) -> Option<()> {
    match (value.get(), into.ty()) {
        ("null", _) => into.push_null(),
        (micros, Type::Duration) => into.push_int(micros.parse().ok()?),
        (json, Type::List(_)) => {
            for element in serde_json::from_str::<Vec<&RawValue>>(json).ok()? {
                push(element, &mut into.children()[0], time)?;
            }
            into.close();
        }
        (json, Type::Record(fields)) => {
            let members: HashMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            for (field, into) in fields.clone().iter().zip(into.children()) {
                push(members.get(&field.name)?, into, time)?;
            }
            into.close();
        }
        (json, _) if json.starts_with('"') => {
            into.push_parsed(serde_json::from_str::<String>(json).ok()?.as_bytes(), time).ok()?
        }
        (json, _) => into.push_parsed(json.as_bytes(), time).ok()?,
    }
    Some(())
}
