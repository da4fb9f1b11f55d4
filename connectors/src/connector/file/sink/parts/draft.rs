//! The part that is being written, under a hidden name.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use arrow::ipc::reader::StreamReader;
use parquet::arrow::ArrowWriter;

use super::piece::Piece;
use crate::format::parquet::{add_batch, parquet_writer};

pub enum Draft {
    /// With its length.
    Text(File, usize),
    Parquet(Box<ArrowWriter<File>>),
}

impl Draft {
    /// An empty one, for pieces that are laid out like `sample`.
    pub fn create(path: &Path, sample: &Piece) -> io::Result<Draft> {
        let mut file = File::create(path)?;
        if let Some(header) = sample.text_header() {
            file.write_all(header)?;
            return Ok(Draft::Text(file, header.len()));
        }
        let writer = parquet_writer(file, batches(sample.body)?.schema()).map_err(io::Error::other)?;
        Ok(Draft::Parquet(Box::new(writer)))
    }

    pub fn add(&mut self, piece: &Piece, memory: usize) -> io::Result<()> {
        match self {
            Draft::Text(file, length) => {
                *length += piece.body.len();
                file.write_all(piece.body)
            }
            Draft::Parquet(writer) => {
                for batch in batches(piece.body)? {
                    add_batch(writer, &batch.map_err(io::Error::other)?, memory).map_err(io::Error::other)?;
                }
                Ok(())
            }
        }
    }

    /// For Parquet, an estimate.
    pub fn size(&self) -> usize {
        match self {
            Draft::Text(_, length) => *length,
            Draft::Parquet(writer) => writer.bytes_written() + writer.in_progress_size(),
        }
    }

    /// Makes it whole, and makes it last.
    pub fn finish(self) -> io::Result<()> {
        match self {
            Draft::Text(file, _) => file.sync_all(),
            Draft::Parquet(writer) => writer.into_inner().map_err(io::Error::other)?.sync_all(),
        }
    }
}

fn batches(body: &[u8]) -> io::Result<StreamReader<&[u8]>> {
    StreamReader::try_new(body, None).map_err(io::Error::other)
}
