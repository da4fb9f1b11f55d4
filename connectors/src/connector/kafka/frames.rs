//! Messages as bytes, on their way from the encoder to the producer, perhaps by way of a checkpoint.
//!
//! A frame is the key's length and the value's, each 32 bits and little-endian, then the key and the value. A length
//! of all ones stands for none. This is part of the stored format.

use std::io::{self, BufRead, Read};

use weir_exec::column::Cells;
use weir_exec::{Encoder, Rows};
use weir_planner::Column;

use crate::format::message::key::TextKey;
use crate::format::{Format, RowWriter, is_upsert};

const ABSENT: u32 = u32::MAX;

pub struct FrameEncoder {
    value: RowWriter,
    key: Option<TextKey>,
}

impl FrameEncoder {
    pub fn new(format: Format, columns: &[Column], key: Option<&[usize]>) -> FrameEncoder {
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        FrameEncoder { value: RowWriter::new(format, &names), key: key.map(|key| TextKey::new(columns, key)) }
    }
}

impl Encoder for FrameEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let (cells, key) = (Cells::all(&rows.columns), self.key.as_ref().map(|key| (key, key.cells(rows))));
        for row in 0..rows.count {
            let head = begin_frame(out);
            if let Some((key, key_cells)) = &key {
                write_key(out, head, |out| key.write(key_cells, row, out));
            }
            if is_upsert(rows, row) {
                write_value(out, head, |out| self.value.write(&cells, row, out));
            }
        }
    }
}

/// Gives the place of a new frame, to which a key and then a value may be added.
pub fn begin_frame(out: &mut Vec<u8>) -> usize {
    let head = out.len();
    out.extend_from_slice([ABSENT.to_le_bytes(); 2].as_flattened());
    head
}

pub fn write_key(out: &mut Vec<u8>, head: usize, write: impl FnOnce(&mut Vec<u8>)) {
    write_measured(out, head, write);
}

pub fn write_value(out: &mut Vec<u8>, head: usize, write: impl FnOnce(&mut Vec<u8>)) {
    write_measured(out, head + 4, write);
}

/// Puts the length of what `write` appends at `slot`.
fn write_measured(out: &mut Vec<u8>, slot: usize, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    write(out);
    let length = (out.len() - start) as u32;
    out[slot..slot + 4].copy_from_slice(&length.to_le_bytes());
}

pub struct Frame<'a> {
    pub key: Option<&'a [u8]>,
    /// None for a tombstone.
    pub value: Option<&'a [u8]>,
}

/// The next frame, whose bytes are put in `buffer`; None at the end of the input.
pub fn read_frame<'a>(input: &mut impl BufRead, buffer: &'a mut Vec<u8>) -> io::Result<Option<Frame<'a>>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut head = [[0; 4]; 2];
    input.read_exact(head.as_flattened_mut())?;
    let [key, value] = head.map(u32::from_le_bytes).map(|length| (length != ABSENT).then_some(length as usize));
    let length = key.unwrap_or(0) + value.unwrap_or(0);
    buffer.clear();
    // The buffer grows with what is really there, so a damaged length allocates nothing.
    if input.by_ref().take(length as u64).read_to_end(buffer)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let (key_bytes, value_bytes) = buffer.split_at(key.unwrap_or(0));
    Ok(Some(Frame { key: key.and(Some(key_bytes)), value: value.and(Some(value_bytes)) }))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use weir_planner::Type;

    use super::*;

    fn an_upsert_and_a_delete() -> Vec<u8> {
        let rows = Rows {
            columns: vec![Arc::new(Int64Array::from(vec![7, 8]))],
            count: 2,
            upserts: Some([true, false].into_iter().collect()),
        };
        let mut bytes = Vec::new();
        FrameEncoder::new(Format::Json, &[Column::new("id", Type::Int)], Some(&[0])).encode(&rows, &mut bytes);
        bytes
    }

    #[test]
    fn the_stored_bytes_stay_the_same() {
        assert_eq!(an_upsert_and_a_delete(), b"\x01\0\0\0\x08\0\0\x007{\"id\":7}\x01\0\0\0\xFF\xFF\xFF\xFF8");
    }

    #[test]
    fn a_frame_that_is_cut_off_is_an_error() {
        let (bytes, mut buffer) = (an_upsert_and_a_delete(), Vec::new());
        let mut input = &bytes[..bytes.len() - 1];
        assert_eq!(read_frame(&mut input, &mut buffer).unwrap().unwrap().key, Some(b"7".as_slice()));
        assert!(read_frame(&mut input, &mut buffer).is_err());
    }
}
