//! Rows as lines of text. Each part is compressed on its own, so that a file is whole after any of them.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use weir_exec::column::Cells;
use weir_exec::{Encoder, Rows};

use super::Shape;
use crate::format::{Compression, Format, RowWriter};

pub struct Lines {
    shape: Shape,
    writer: RowWriter,
    compression: Option<Compression>,
    pub plain_header: Vec<u8>,
}

impl Lines {
    pub fn new(shape: Shape, format: Format, compression: Option<Compression>) -> Lines {
        let names: Vec<&str> = shape.columns.iter().map(|column| column.name.as_str()).collect();
        let writer = RowWriter::new(format, &names).for_file().guarded(shape.guards);
        let plain_header = writer.header(&names);
        Lines { shape, writer, compression, plain_header }
    }

    pub fn header(&self) -> Vec<u8> {
        let mut header = Vec::new();
        self.append(&mut header, |text| text.extend_from_slice(&self.plain_header));
        header
    }

    fn append(&self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let Some(compression) = self.compression else { return write(out) };
        let mut text = Vec::new();
        write(&mut text);
        compress(compression, &text, out).expect("compressing in memory does not fail");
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

impl Encoder for Lines {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        if rows.count == 0 {
            return;
        }
        let cells = Cells::all(&self.shape.arrays(rows));
        self.append(out, |text| {
            for row in 0..rows.count {
                self.writer.write(&cells, row, text);
                text.push(b'\n');
            }
        });
    }
}
