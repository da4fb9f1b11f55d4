//! A few rows as bytes, on their way to a part. A part ends between two pieces.
//!
//! A piece is the lengths of its layout and its body, each 64 bits and little-endian, and then the two. The layout is
//! `T` and the file's header, with lines or Avro blocks as the body; or `P` and the columns, with an Arrow stream as
//! the body. So output that an earlier flow left waiting still says how it is to be written. This is part of the stored
//! format.

use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use weir_exec::{Encoder, Result, Rows};
use weir_planner::Type;

use crate::connector::file::sink::parquet_file::failed;
use crate::format::parquet::parquet_writer;
use crate::format::{Compression, FileFormat, is_upsert};
use crate::output::{Shape, StreamEncoder};

const TEXT: u8 = b'T';
const PARQUET: u8 = b'P';
const HEAD: usize = 16;
/// A part may overshoot its size by this many rows.
const MOST_ROWS: usize = 1024;

pub struct PieceEncoder {
    layout: Vec<u8>,
    body: Body,
}

enum Body {
    Stream(Box<StreamEncoder>),
    Arrow(Shape, SchemaRef),
}

impl PieceEncoder {
    pub fn new(path: &Path, format: FileFormat, shape: Shape) -> Result<PieceEncoder> {
        if format != FileFormat::Parquet {
            let encoder = StreamEncoder::new(shape, format, Compression::of_path(path))?;
            return Ok(PieceEncoder {
                layout: [vec![TEXT], encoder.header()].concat(),
                body: Body::Stream(Box::new(encoder)),
            });
        }
        let schema = Arc::new(Schema::new(Type::arrow_fields(&shape.columns)));
        // Columns that Parquet cannot hold are refused now, and not once a checkpoint holds their rows.
        parquet_writer(io::sink(), Arc::clone(&schema)).map_err(failed(path))?;
        let columns = Type::Record(shape.columns.clone()).to_string();
        Ok(PieceEncoder { layout: [vec![PARQUET], columns.into_bytes()].concat(), body: Body::Arrow(shape, schema) })
    }
}

impl Encoder for PieceEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let mut first = 0;
        while first < rows.count {
            let mut count = MOST_ROWS.min(rows.count - first);
            // An update's old row stays in one piece with its new row, so that the two become one event.
            let next = first + count;
            if self.wants_old_rows() && next < rows.count && !is_upsert(rows, next - 1) && is_upsert(rows, next) {
                count += 1;
            }
            let columns = rows.columns.iter().map(|column| column.slice(first, count)).collect();
            let some = Rows { columns, count, upserts: rows.upserts.as_ref().map(|all| all.slice(first, count)) };
            let head = out.len();
            out.extend_from_slice([(self.layout.len() as u64).to_le_bytes(), [0; 8]].as_flattened());
            out.extend_from_slice(&self.layout);
            let start = out.len();
            match &self.body {
                Body::Stream(encoder) => encoder.encode(&some, out),
                Body::Arrow(shape, schema) => {
                    write_arrow(shape, schema, &some, out).expect("rows have the types of their columns")
                }
            }
            let length = (out.len() - start) as u64;
            out[head + 8..head + HEAD].copy_from_slice(&length.to_le_bytes());
            first += count;
        }
    }

    fn wants_old_rows(&self) -> bool {
        matches!(&self.body, Body::Stream(encoder) if encoder.wants_old_rows())
    }
}

fn write_arrow(
    shape: &Shape,
    schema: &SchemaRef,
    rows: &Rows,
    out: &mut Vec<u8>,
) -> std::result::Result<(), ArrowError> {
    let mut writer = StreamWriter::try_new(out, schema)?;
    writer.write(&RecordBatch::try_new(Arc::clone(schema), shape.arrays(rows))?)?;
    writer.finish()
}

pub struct Piece<'a> {
    /// All of it, as it is stored.
    pub bytes: &'a [u8],
    /// Pieces share a part only if this is the same.
    pub layout: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Piece<'a> {
    /// The next piece, whose bytes are put in `buffer`; None at the end of the input.
    pub fn read(input: &mut impl BufRead, buffer: &'a mut Vec<u8>) -> io::Result<Option<Piece<'a>>> {
        if input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut head = [[0; 8]; 2];
        input.read_exact(head.as_flattened_mut())?;
        let [layout, body] = head.map(u64::from_le_bytes);
        let length = layout.saturating_add(body);
        buffer.clear();
        buffer.extend_from_slice(head.as_flattened());
        // The buffer grows with what is really there, so a damaged length allocates nothing.
        if (input.by_ref().take(length).read_to_end(buffer)? as u64) < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let bytes: &'a [u8] = buffer;
        let (layout, body) = bytes[HEAD..].split_at(layout as usize);
        Ok(Some(Piece { bytes, layout, body }))
    }

    /// What its part starts with; None for Parquet.
    pub fn text_header(&self) -> Option<&'a [u8]> {
        self.layout.strip_prefix(&[TEXT])
    }
}
