//! Writes Parquet. It cannot be read without its footer, so the file appears only when the run ends.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::errors::ParquetError;
use weir_exec::{Error, Result, RowSink, Rows};
use weir_planner::Type;

use super::replacement::Replacement;
use crate::format::parquet::{add_batch, parquet_writer};
use crate::output::Shape;

pub struct ParquetFile {
    path: PathBuf,
    shape: Shape,
    schema: SchemaRef,
    writer: ArrowWriter<Replacement>,
    memory: usize,
}

impl ParquetFile {
    pub(super) fn create(path: PathBuf, shape: Shape, memory: usize) -> Result<ParquetFile> {
        let file = Replacement::new(&path).map_err(Error::io("create", &path))?;
        let schema = Arc::new(Schema::new(Type::arrow_fields(&shape.columns)));
        let writer = parquet_writer(file, Arc::clone(&schema)).map_err(failed(&path))?;
        Ok(ParquetFile { path, shape, schema, writer, memory })
    }
}

pub fn failed(path: &Path) -> impl Fn(ParquetError) -> Error {
    move |error| Error::io("write", path)(io::Error::other(error))
}

impl RowSink for ParquetFile {
    fn write(&mut self, all: &[Rows]) -> Result<()> {
        for rows in all.iter().filter(|rows| rows.count > 0) {
            let batch = RecordBatch::try_new(Arc::clone(&self.schema), self.shape.arrays(rows))?;
            add_batch(&mut self.writer, &batch, self.memory).map_err(failed(&self.path))?;
        }
        Ok(())
    }

    fn finish(&mut self, complete: bool) -> Result<()> {
        if self.shape.is_final() && !complete {
            return Ok(());
        }
        self.writer.finish().map_err(failed(&self.path))?;
        let written = self.writer.sync().and_then(|()| self.writer.inner_mut().commit());
        written.map_err(Error::io("write", &self.path))
    }

    fn forgets(&self) -> bool {
        self.shape.is_final()
    }
}
