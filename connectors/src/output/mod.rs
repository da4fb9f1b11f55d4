//! What the sinks that write a stream of bytes share, whether it goes to a file or to standard output.

mod encoder;

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use weir_exec::{Host, Rows};
use weir_planner::{Column, Emit, OptionSpec, Sink, Type};

use crate::format::{OutputEscaping, is_upsert};
pub(crate) use encoder::StreamEncoder;

/// The options that say how rows are written.
pub(crate) const FORMAT_OPTIONS: &[OptionSpec] = &[OptionSpec::encoding("format"), OptionSpec::encoding("spreadsheet")];

/// The columns that a sink writes, and how it writes them. A table's changes get `_op` as their first column.
pub(crate) struct SinkColumns {
    pub columns: Vec<Column>,
    /// The indexes of the key's columns among the stream's own.
    key: Option<Vec<usize>>,
    emit: Emit,
    escaping: OutputEscaping,
    /// Takes the warnings about values that the format cannot write as they are.
    host: Arc<dyn Host>,
}

impl SinkColumns {
    pub(crate) fn new(columns: &[Column], sink: &Sink, escaping: OutputEscaping, host: &Arc<dyn Host>) -> SinkColumns {
        let mut written = columns.to_vec();
        if sink.emit == Emit::Changes {
            written.insert(0, Column::new("_op", Type::String));
        }
        SinkColumns { columns: written, key: sink.key.clone(), emit: sink.emit, escaping, host: Arc::clone(host) }
    }

    /// The stream's own columns, without `_op`.
    fn stream_columns(&self) -> &[Column] {
        &self.columns[usize::from(self.emit == Emit::Changes)..]
    }

    /// Whether the sink writes a table once, when all input has been read.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self.emit, Emit::Final { .. })
    }

    /// Returns an array for each of the written `columns`, `_op` included.
    pub(crate) fn arrays(&self, rows: &Rows) -> Vec<ArrayRef> {
        let mut arrays = Vec::with_capacity(self.columns.len());
        if self.emit == Emit::Changes {
            let operations = (0..rows.count).map(|row| if is_upsert(rows, row) { "upsert" } else { "delete" });
            arrays.push(Arc::new(StringArray::from_iter_values(operations)) as ArrayRef);
        }
        arrays.extend_from_slice(&rows.columns);
        arrays
    }
}
