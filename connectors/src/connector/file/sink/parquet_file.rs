//! Writes Parquet. It cannot be read without its footer, so the file appears only when the run ends.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::errors::ParquetError;
use weir_exec::{Error, Result, RowSink, Rows};

use super::atomic_file::AtomicFile;
use crate::format::parquet::{add_batch, parquet_writer};
use crate::format::{standard_batch, standard_schema};
use crate::output::SinkColumns;

/// A sink that writes one Parquet file.
pub(crate) struct ParquetFileSink {
    path: PathBuf,
    sink_columns: SinkColumns,
    schema: SchemaRef,
    writer: ArrowWriter<AtomicFile>,
    /// The memory budget, in bytes, by which row groups are sized.
    memory: usize,
}

impl ParquetFileSink {
    pub(super) fn create(path: PathBuf, sink_columns: SinkColumns, memory: usize) -> Result<ParquetFileSink> {
        let file = AtomicFile::new(&path).map_err(Error::io("create", &path))?;
        let schema = Arc::new(standard_schema(&sink_columns.columns));
        let writer = parquet_writer(file, Arc::clone(&schema), memory).map_err(write_error(&path))?;
        Ok(ParquetFileSink { path, sink_columns, schema, writer, memory })
    }
}

/// Turns an error of the Parquet library into a failure to write `path`.
pub(crate) fn write_error(path: &Path) -> impl Fn(ParquetError) -> Error {
    move |error| Error::io("write", path)(io::Error::other(error))
}

impl RowSink for ParquetFileSink {
    fn write(&mut self, all: &[Rows]) -> Result<()> {
        for rows in all.iter().filter(|rows| rows.count > 0) {
            let arrays = self.sink_columns.arrays(rows);
            let batch = standard_batch(&self.schema, &self.sink_columns.columns, &arrays, rows.count)?;
            add_batch(&mut self.writer, &batch, self.memory).map_err(write_error(&self.path))?;
        }
        Ok(())
    }

    fn finish(&mut self, complete: bool) -> Result<()> {
        if self.sink_columns.is_final() && !complete {
            return Ok(());
        }
        self.writer.finish().map_err(write_error(&self.path))?;
        let written = self.writer.sync().and_then(|()| self.writer.inner_mut().commit());
        written.map_err(Error::io("write", &self.path))
    }

    fn forgets(&self) -> bool {
        self.sink_columns.is_final()
    }
}
