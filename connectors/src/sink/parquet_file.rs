//! Writes Parquet. It cannot be read without its footer, so the file appears only when the run ends.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use weir_exec::{Error, Result, RowSink, Rows};
use weir_planner::Type;

use super::Shape;
use super::replacement::Replacement;

const GROUP_ROWS: usize = 1 << 18;

pub struct ParquetFile {
    path: PathBuf,
    shape: Shape,
    schema: SchemaRef,
    writer: ArrowWriter<Replacement>,
    /// A row group ends early once it takes this much memory.
    group_bytes: usize,
}

impl ParquetFile {
    pub(super) fn create(path: PathBuf, shape: Shape, memory: usize) -> Result<ParquetFile> {
        let file = Replacement::new(&path).map_err(Error::io("create", &path))?;
        let schema = Arc::new(Schema::new(Type::arrow_fields(&shape.columns)));
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(GROUP_ROWS))
            .build();
        let writer = ArrowWriter::try_new(file, Arc::clone(&schema), Some(properties)).map_err(failed(&path))?;
        Ok(ParquetFile { path, shape, schema, writer, group_bytes: memory / 16 })
    }
}

fn failed(path: &Path) -> impl Fn(ParquetError) -> Error {
    move |error| Error::io("write", path)(io::Error::other(error))
}

impl RowSink for ParquetFile {
    fn write(&mut self, all: &[Rows]) -> Result<()> {
        for rows in all.iter().filter(|rows| rows.count > 0) {
            let batch = RecordBatch::try_new(Arc::clone(&self.schema), self.shape.arrays(rows))?;
            self.writer.write(&batch).map_err(failed(&self.path))?;
            if self.writer.memory_size() > self.group_bytes {
                self.writer.flush().map_err(failed(&self.path))?;
            }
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
