//! What the sinks that write a stream of bytes share, whether it goes to a file or to standard output.

mod encoder;

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use weir_exec::Rows;
use weir_planner::{Column, Emit, OptionSpec, Sink, Type};

use crate::format::{Guards, is_upsert};
pub use encoder::StreamEncoder;

/// The options that say how rows are written.
pub const FORMAT_OPTIONS: &[OptionSpec] = &[OptionSpec::encoding("format"), OptionSpec::encoding("spreadsheet")];

/// The columns as they are written: a table's changes start with `_op`.
pub struct Shape {
    pub columns: Vec<Column>,
    /// The indexes of the key's columns among the stream's own.
    key: Option<Vec<usize>>,
    emit: Emit,
    guards: Guards,
}

impl Shape {
    pub fn new(columns: &[Column], sink: &Sink, guards: Guards) -> Shape {
        let operation = (sink.emit == Emit::Changes).then(|| Column::new("_op", Type::String));
        let columns = operation.into_iter().chain(columns.iter().cloned()).collect();
        Shape { columns, key: sink.key.clone(), emit: sink.emit, guards }
    }

    /// The stream's own columns, without `_op`.
    fn stream_columns(&self) -> &[Column] {
        &self.columns[usize::from(self.emit == Emit::Changes)..]
    }

    pub fn is_final(&self) -> bool {
        matches!(self.emit, Emit::Final { .. })
    }

    pub fn arrays(&self, rows: &Rows) -> Vec<ArrayRef> {
        let operations = (self.emit == Emit::Changes).then(|| {
            let words = (0..rows.count).map(|row| if is_upsert(rows, row) { "upsert" } else { "delete" });
            Arc::new(StringArray::from_iter_values(words)) as ArrayRef
        });
        operations.into_iter().chain(rows.columns.iter().cloned()).collect()
    }
}
