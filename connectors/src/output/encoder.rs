//! Encodes rows for a stream of bytes that only grows: a header, and then any number of lines or Avro blocks.
//!
//! What one call gives is complete in itself, and is compressed on its own. So the stream is whole after any call.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use weir_exec::column::Cells;
use weir_exec::{Encoder, Error, Result, Rows};

use super::SinkColumns;
use crate::format::avro::ContainerWriter;
use crate::format::debezium::EventWriter;
use crate::format::lines::LineWriter;
use crate::format::{Compression, FileFormat, RowWriter};

enum FormatWriter {
    Text(RowWriter),
    Lines(LineWriter),
    Debezium(EventWriter),
    Avro(ContainerWriter),
}

/// Encodes rows as text, Debezium's events or Avro, and compresses them if the stream is compressed.
pub(crate) struct StreamEncoder {
    sink_columns: SinkColumns,
    writer: FormatWriter,
    compression: Option<Compression>,
    /// What the stream starts with, before it is compressed.
    plain_header: Vec<u8>,
}

impl StreamEncoder {
    /// Fails for Parquet, whose files cannot grow.
    pub(crate) fn new(
        sink_columns: SinkColumns,
        format: FileFormat,
        compression: Option<Compression>,
    ) -> Result<StreamEncoder> {
        let (writer, plain_header) = match format {
            FileFormat::Json | FileFormat::Csv | FileFormat::Tsv => {
                let names: Vec<&str> = sink_columns.columns.iter().map(|column| column.name.as_str()).collect();
                let writer =
                    RowWriter::new(format.basic_format(), &names).for_file().with_escaping(sink_columns.escaping);
                let header = writer.header(&names);
                (FormatWriter::Text(writer), header)
            }
            FileFormat::Lines if sink_columns.columns.len() > 1 => {
                return Err(Error::outside("`format: lines` cannot write a table's changes", "add `emit: final`"));
            }
            FileFormat::Lines => {
                (FormatWriter::Lines(LineWriter::new(sink_columns.escaping, &sink_columns.host)), Vec::new())
            }
            FileFormat::Debezium => (
                FormatWriter::Debezium(EventWriter::new(sink_columns.stream_columns(), sink_columns.key.as_deref())),
                Vec::new(),
            ),
            FileFormat::Avro => {
                let writer = ContainerWriter::new(&sink_columns.columns)?;
                let header = writer.header().to_vec();
                (FormatWriter::Avro(writer), header)
            }
            FileFormat::Parquet => return Err(Error::Internal("Parquet was opened as a growing stream".into())),
        };
        Ok(StreamEncoder { sink_columns, writer, compression, plain_header })
    }

    /// The bytes that the stream starts with, compressed if the stream is.
    pub(crate) fn header(&self) -> Vec<u8> {
        let mut header = Vec::new();
        self.append(&mut header, |plain| plain.extend_from_slice(&self.plain_header));
        header
    }

    /// A checksum that differs between streams that cannot share a file. It is stored in checkpoints.
    ///
    /// It is the CRC-32 of the uncompressed header. JSON, lines and Debezium's events all have none, so the last two
    /// are told apart by their formats' names.
    pub(crate) fn format_crc(&self) -> u32 {
        match self.writer {
            FormatWriter::Lines(_) => crc32fast::hash(b"lines"),
            FormatWriter::Debezium(_) => crc32fast::hash(b"debezium"),
            FormatWriter::Text(_) | FormatWriter::Avro(_) => crc32fast::hash(&self.plain_header),
        }
    }

    /// Appends what `write` gives, compressed if the stream is.
    fn append(&self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let Some(compression) = self.compression else { return write(out) };
        let mut text = Vec::new();
        write(&mut text);
        compress(compression, &text, out).expect("compressing in memory does not fail");
    }

    fn write_lines(&self, writer: &RowWriter, rows: &Rows, out: &mut Vec<u8>) {
        let cells = Cells::all(&self.sink_columns.arrays(rows));
        for row in 0..rows.count {
            writer.write(&cells, row, out);
            out.push(b'\n');
        }
    }

    /// Writes a Debezium event on each line. For a terminal, characters that are not printable are escaped.
    fn write_events(&self, writer: &EventWriter, rows: &Rows, out: &mut Vec<u8>) {
        writer.for_each_event(rows, |event| {
            let start = out.len();
            event.write(out);
            self.sink_columns.escaping.escape_json_from(start, out);
            out.push(b'\n');
        });
    }
}

fn compress(compression: Compression, text: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    match compression {
        Compression::Zstd => zstd::stream::copy_encode(text, out, zstd::DEFAULT_COMPRESSION_LEVEL),
        Compression::Gzip => {
            let mut encoder = GzEncoder::new(out, flate2::Compression::default());
            encoder.write_all(text)?;
            encoder.try_finish()
        }
    }
}

impl Encoder for StreamEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        if rows.count == 0 {
            return;
        }
        self.append(out, |plain| match &self.writer {
            FormatWriter::Text(writer) => self.write_lines(writer, rows, plain),
            FormatWriter::Lines(writer) => writer.write(rows, plain),
            FormatWriter::Debezium(writer) => self.write_events(writer, rows, plain),
            FormatWriter::Avro(writer) => {
                writer
                    .write(&Rows { columns: self.sink_columns.arrays(rows), count: rows.count, upserts: None }, plain);
            }
        });
    }

    fn wants_old_rows(&self) -> bool {
        matches!(self.writer, FormatWriter::Debezium(_))
    }
}
