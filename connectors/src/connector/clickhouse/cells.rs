//! Encodes rows as plain text, which stays valid if the table's types change while output waits in a checkpoint.
//!
//! A record starts with a byte that is 1 for a delete and 0 otherwise. Each cell follows as its length, in 32 bits and
//! little-endian, and its text. A length of all ones stands for null. This is part of the stored format.

use weir_exec::column::Cells;
use weir_exec::{Encoder, Rows};

use crate::format::is_upsert;
use crate::net::write_record;

const NULL_LENGTH: [u8; 4] = [0xFF; 4];

/// Writes one record for each row.
pub(crate) struct CellEncoder;

impl Encoder for CellEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let cells = Cells::all(&rows.columns);
        for row in 0..rows.count {
            write_record(out, |out| {
                out.push(u8::from(!is_upsert(rows, row)));
                for column in &cells {
                    if column.is_null(row) {
                        out.extend_from_slice(&NULL_LENGTH);
                    } else {
                        write_record(out, |out| column.write_text(row, out));
                    }
                }
            });
        }
    }
}

pub(crate) fn is_delete(record: &[u8]) -> bool {
    record.first() == Some(&1)
}

/// Reads back the text of each cell of a record. A null is `None`.
pub(crate) fn cells_of(record: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    let mut rest = record.get(1..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (length, more) = rest.split_first_chunk::<4>()?;
        let is_null = *length == NULL_LENGTH;
        let (text, more) = more.split_at_checked(if is_null { 0 } else { u32::from_le_bytes(*length) as usize })?;
        rest = more;
        Some((!is_null).then_some(text))
    })
}
