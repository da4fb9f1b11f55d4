//! The bytes in which a message goes from the encoder to the producer, perhaps by way of a checkpoint.
//!
//! A frame holds one message: the key's length and the value's, each 32 bits and little-endian, then the key and the
//! value. A length of all ones stands for a null key or value. This is part of the stored format.

use std::io::{self, BufRead, Read};

use weir_exec::column::Cells;
use weir_exec::{Encoder, Rows};
use weir_planner::Column;

use crate::format::message::key::TextKey;
use crate::format::{Format, RowWriter, is_upsert};

/// The length that is written for a null key or value.
const NULL_LENGTH: u32 = u32::MAX;

/// Encodes each row as a message of JSON, CSV, TSV or plain text. A delete becomes a tombstone.
pub(crate) struct TextMessageEncoder {
    /// It is None for `format: lines`, where a message is the text of the row's only column, and is empty for a null.
    value: Option<RowWriter>,
    key: Option<TextKey>,
}

impl TextMessageEncoder {
    pub(crate) fn new(format: Format, columns: &[Column], key: Option<&[usize]>) -> TextMessageEncoder {
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let value = (format != Format::Lines).then(|| RowWriter::new(format, &names));
        TextMessageEncoder { value, key: key.map(|key| TextKey::new(columns, key)) }
    }
}

impl Encoder for TextMessageEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let cells = Cells::all(&rows.columns);
        let key = self.key.as_ref().map(|key| (key, key.cells(rows)));
        for row in 0..rows.count {
            let frame_start = begin_frame(out);
            if let Some((key, key_cells)) = &key {
                write_key(out, frame_start, |out| key.write(key_cells, row, out));
            }
            if is_upsert(rows, row) {
                write_value(out, frame_start, |out| match &self.value {
                    Some(writer) => writer.write(&cells, row, out),
                    None => cells[0].write_text(row, out),
                });
            }
        }
    }
}

/// Starts a frame with a null key and a null value, and returns its offset in `out`. A key and then a value may be
/// added.
pub(crate) fn begin_frame(out: &mut Vec<u8>) -> usize {
    let frame_start = out.len();
    out.extend_from_slice([NULL_LENGTH.to_le_bytes(); 2].as_flattened());
    frame_start
}

/// Makes what `write` appends the key of the frame that starts at `frame_start`.
pub(crate) fn write_key(out: &mut Vec<u8>, frame_start: usize, write: impl FnOnce(&mut Vec<u8>)) {
    write_measured(out, frame_start, write);
}

/// Makes what `write` appends the value of the frame that starts at `frame_start`.
pub(crate) fn write_value(out: &mut Vec<u8>, frame_start: usize, write: impl FnOnce(&mut Vec<u8>)) {
    write_measured(out, frame_start + 4, write);
}

/// Calls `write`, and stores the length of what it has appended at the offset `length_at`.
fn write_measured(out: &mut Vec<u8>, length_at: usize, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    write(out);
    let length = (out.len() - start) as u32;
    out[length_at..length_at + 4].copy_from_slice(&length.to_le_bytes());
}

/// One message, as it is read back from a frame.
pub(crate) struct Frame<'a> {
    pub key: Option<&'a [u8]>,
    /// The value is None for a tombstone.
    pub value: Option<&'a [u8]>,
}

/// Reads the next frame into `buffer`. It gives None at the end of the input.
pub(crate) fn read_frame<'a>(input: &mut impl BufRead, buffer: &'a mut Vec<u8>) -> io::Result<Option<Frame<'a>>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }

    let mut lengths = [[0; 4]; 2];
    input.read_exact(lengths.as_flattened_mut())?;
    let [key, value] = lengths.map(u32::from_le_bytes).map(|length| (length != NULL_LENGTH).then_some(length as usize));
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
        TextMessageEncoder::new(Format::Json, &[Column::new("id", Type::Int)], Some(&[0])).encode(&rows, &mut bytes);
        bytes
    }

    #[test]
    fn the_stored_bytes_stay_the_same() {
        assert_eq!(an_upsert_and_a_delete(), b"\x01\0\0\0\x08\0\0\x007{\"id\":7}\x01\0\0\0\xFF\xFF\xFF\xFF8");
    }

    #[test]
    fn a_frame_that_is_cut_off_is_an_error() {
        let bytes = an_upsert_and_a_delete();
        let mut buffer = Vec::new();
        let mut input = &bytes[..bytes.len() - 1];
        assert_eq!(read_frame(&mut input, &mut buffer).unwrap().unwrap().key, Some(b"7".as_slice()));
        assert!(read_frame(&mut input, &mut buffer).is_err());
    }
}
