//! The part that is being written. It has a hidden name, a "draft", until it is whole.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use arrow::ipc::reader::StreamReader;
use parquet::arrow::ArrowWriter;

use super::frame::PartFrame;
use crate::format::parquet::{add_batch, parquet_writer};

pub(crate) enum InProgressPart {
    /// Lines of text or Avro blocks, which are appended as they come.
    Text {
        file: File,
        length: usize,
    },
    Parquet(Box<ArrowWriter<File>>),
}

impl InProgressPart {
    /// Creates an empty part for frames that have the signature of `sample`.
    pub(crate) fn create(path: &Path, sample: &PartFrame, memory: usize) -> io::Result<InProgressPart> {
        let mut file = File::create(path)?;
        if let Some(header) = sample.text_header() {
            file.write_all(header)?;
            return Ok(InProgressPart::Text { file, length: header.len() });
        }
        let writer = parquet_writer(file, batches(sample.body)?.schema(), memory).map_err(io::Error::other)?;
        Ok(InProgressPart::Parquet(Box::new(writer)))
    }

    pub(crate) fn add(&mut self, frame: &PartFrame, memory: usize) -> io::Result<()> {
        match self {
            InProgressPart::Text { file, length } => {
                *length += frame.body.len();
                file.write_all(frame.body)
            }
            InProgressPart::Parquet(writer) => {
                for batch in batches(frame.body)? {
                    add_batch(writer, &batch.map_err(io::Error::other)?, memory).map_err(io::Error::other)?;
                }
                Ok(())
            }
        }
    }

    /// The part's size in bytes. For Parquet it is an estimate.
    pub(crate) fn size(&self) -> usize {
        match self {
            InProgressPart::Text { length, .. } => *length,
            InProgressPart::Parquet(writer) => writer.bytes_written() + writer.in_progress_size(),
        }
    }

    /// Completes the file, and makes it durable.
    pub(crate) fn finish(self) -> io::Result<()> {
        match self {
            InProgressPart::Text { file, .. } => file.sync_all(),
            InProgressPart::Parquet(writer) => writer.into_inner().map_err(io::Error::other)?.sync_all(),
        }
    }
}

fn batches(body: &[u8]) -> io::Result<StreamReader<&[u8]>> {
    StreamReader::try_new(body, None).map_err(io::Error::other)
}
