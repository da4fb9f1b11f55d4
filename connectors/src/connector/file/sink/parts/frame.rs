//! Packs a few rows into a frame, on their way to a part. A part ends only between two frames.
//!
//! A frame is the lengths of its signature and its body, each 64 bits and little-endian, and then the two. The
//! signature is `T` and the file's header, with lines or Avro blocks as the body; or `P` and the columns, with an Arrow
//! stream as the body. So output that an earlier flow left waiting still says how it is to be written. This is part of
//! the stored format.

use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use weir_exec::{Encoder, Result, Rows};
use weir_planner::Type;

use crate::connector::file::sink::parquet_file::write_error;
use crate::format::parquet::parquet_writer;
use crate::format::{Compression, FileFormat, is_upsert, standard_batch, standard_schema};
use crate::output::{SinkColumns, StreamEncoder};

const TEXT: u8 = b'T';
const PARQUET: u8 = b'P';
/// The size of the two lengths that start a frame.
const LENGTHS_BYTES: usize = 16;
/// The rows in a frame. A part may overshoot its size by this many.
const MAX_FRAME_ROWS: usize = 1024;

/// Encodes a sink's rows as frames.
pub(crate) struct PartFrameEncoder {
    signature: Vec<u8>,
    body: FrameBody,
}

/// How a frame's body is encoded.
enum FrameBody {
    Stream(Box<StreamEncoder>),
    Arrow(SinkColumns, SchemaRef),
}

impl PartFrameEncoder {
    pub(crate) fn new(path: &Path, format: FileFormat, sink_columns: SinkColumns) -> Result<PartFrameEncoder> {
        if format != FileFormat::Parquet {
            let encoder = StreamEncoder::new(sink_columns, format, Compression::of_path(path))?;
            return Ok(PartFrameEncoder {
                signature: [vec![TEXT], encoder.header()].concat(),
                body: FrameBody::Stream(Box::new(encoder)),
            });
        }
        let schema = Arc::new(standard_schema(&sink_columns.columns));
        // Columns that Parquet cannot hold are refused now, and not once a checkpoint holds their rows.
        parquet_writer(io::sink(), Arc::clone(&schema), 0).map_err(write_error(path))?;
        let columns = Type::Record(sink_columns.columns.clone()).to_string();
        Ok(PartFrameEncoder {
            signature: [vec![PARQUET], columns.into_bytes()].concat(),
            body: FrameBody::Arrow(sink_columns, schema),
        })
    }
}

impl Encoder for PartFrameEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let mut first = 0;
        while first < rows.count {
            let mut count = MAX_FRAME_ROWS.min(rows.count - first);
            // An update's old row stays in one frame with its new row, so that the two become one event.
            let next = first + count;
            if self.wants_old_rows() && next < rows.count && !is_upsert(rows, next - 1) && is_upsert(rows, next) {
                count += 1;
            }
            let columns = rows.columns.iter().map(|column| column.slice(first, count)).collect();
            let some = Rows { columns, count, upserts: rows.upserts.as_ref().map(|all| all.slice(first, count)) };
            let head = out.len();
            out.extend_from_slice([(self.signature.len() as u64).to_le_bytes(), [0; 8]].as_flattened());
            out.extend_from_slice(&self.signature);
            let start = out.len();
            match &self.body {
                FrameBody::Stream(encoder) => encoder.encode(&some, out),
                FrameBody::Arrow(sink_columns, schema) => {
                    write_arrow(sink_columns, schema, &some, out).expect("rows have the types of their columns")
                }
            }
            let length = (out.len() - start) as u64;
            out[head + 8..head + LENGTHS_BYTES].copy_from_slice(&length.to_le_bytes());
            first += count;
        }
    }

    fn wants_old_rows(&self) -> bool {
        matches!(&self.body, FrameBody::Stream(encoder) if encoder.wants_old_rows())
    }
}

fn write_arrow(
    sink_columns: &SinkColumns,
    schema: &SchemaRef,
    rows: &Rows,
    out: &mut Vec<u8>,
) -> std::result::Result<(), ArrowError> {
    let mut writer = StreamWriter::try_new(out, schema)?;
    writer.write(&standard_batch(schema, &sink_columns.columns, &sink_columns.arrays(rows), rows.count)?)?;
    writer.finish()
}

pub(crate) struct PartFrame<'a> {
    /// The whole frame, as it is stored.
    pub bytes: &'a [u8],
    /// Says how the body is to be written. Frames share a part only if this is the same.
    pub signature: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> PartFrame<'a> {
    /// Reads the next frame into `buffer`. Returns `None` at the end of the input.
    pub(crate) fn read(input: &mut impl BufRead, buffer: &'a mut Vec<u8>) -> io::Result<Option<PartFrame<'a>>> {
        if input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut head = [[0; 8]; 2];
        input.read_exact(head.as_flattened_mut())?;
        let [signature, body] = head.map(u64::from_le_bytes);
        let length = signature.saturating_add(body);
        buffer.clear();
        buffer.extend_from_slice(head.as_flattened());
        // The buffer grows with what is really there, so a damaged length allocates nothing.
        if (input.by_ref().take(length).read_to_end(buffer)? as u64) < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let bytes: &'a [u8] = buffer;
        let (signature, body) = bytes[LENGTHS_BYTES..].split_at(signature as usize);
        Ok(Some(PartFrame { bytes, signature, body }))
    }

    /// The bytes that the frame's part starts with, or `None` for Parquet.
    pub(crate) fn text_header(&self) -> Option<&'a [u8]> {
        self.signature.strip_prefix(&[TEXT])
    }
}
