//! Encodes rows in InfluxDB's line protocol. A record is one point's line, and is part of the stored format.
//!
//! An encoder cannot fail. So a row that cannot be a point becomes a record of `#`, the reason, a line break and the
//! row as JSON, which the writer refuses when its turn comes.

use std::io::Write;
use std::sync::Once;

use weir_exec::column::{Cells, Kind};
use weir_exec::{Encoder, Rows};
use weir_planner::Column;

use super::point::PointSchema;
use crate::format::{Format, RowWriter, is_upsert};
use crate::net::{Retrier, write_record};

/// The content of a record for a row that cannot be a point.
pub(crate) struct InvalidPoint<'a> {
    pub why: &'a str,
    pub row_json: &'a str,
}

impl<'a> InvalidPoint<'a> {
    /// Returns `None` if the record is an ordinary line.
    pub(crate) fn read(record: &'a [u8]) -> Option<InvalidPoint<'a>> {
        let (why, row_json) = str::from_utf8(record.strip_prefix(b"#")?).ok()?.split_once('\n')?;
        Some(InvalidPoint { why, row_json })
    }
}

/// A column that is written as a tag or as a field.
struct LineColumn {
    /// The column's index in the stream.
    index: usize,
    /// The column's escaped name, followed by `=`.
    prefix: Vec<u8>,
}

/// Writes a record for each upsert. Deletes are dropped, with one warning.
pub(crate) struct LineEncoder {
    /// The measurement's escaped name.
    measurement: Vec<u8>,
    /// The index of the column that gives the time.
    time: usize,
    tags: Vec<LineColumn>,
    fields: Vec<LineColumn>,
    /// Writes a row that cannot be a point, for the message about it.
    json: RowWriter,
    retrier: Retrier,
    delete_warning: Once,
}

/// Appends `text`, with a backslash before each byte that is in `special`.
fn write_escaped(text: &[u8], special: &[u8], out: &mut Vec<u8>) {
    for byte in text {
        if special.contains(byte) {
            out.push(b'\\');
        }
        out.push(*byte);
    }
}

/// Appends a tag's value, in such a way that different values never share a tag.
///
/// A tag cannot hold a control character, or a backslash that could be taken for an escape, so those are
/// percent-encoded. It cannot be empty either, so an empty value becomes `%`. A `%` that could be taken for one of
/// these forms is percent-encoded too.
fn write_tag(text: &[u8], out: &mut Vec<u8>) {
    if text.is_empty() {
        out.push(b'%');
    }
    for (index, byte) in text.iter().enumerate() {
        let rest = &text[index + 1..];
        let is_encoded = match byte {
            b'\\' => !rest.first().is_some_and(u8::is_ascii_alphanumeric),
            b'%' => text.len() == 1 || rest.get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit)),
            _ => byte.is_ascii_control(),
        };
        if is_encoded {
            let _ = write!(out, "%{byte:02X}");
        } else {
            write_escaped(&[*byte], b", =", out);
        }
    }
}

fn text_of<'a>(cells: &Cells, row: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    cells.write_text(row, buffer);
    buffer
}

impl LineEncoder {
    pub(crate) fn new(schema: &PointSchema, columns: &[Column], retrier: Retrier) -> LineEncoder {
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let line_column = |index: &usize| {
            let mut prefix = Vec::new();
            write_escaped(names[*index].as_bytes(), b", =", &mut prefix);
            prefix.push(b'=');
            LineColumn { index: *index, prefix }
        };
        let mut measurement = Vec::new();
        write_escaped(schema.measurement.as_bytes(), b", ", &mut measurement);
        LineEncoder {
            measurement,
            time: schema.time,
            tags: schema.tags.iter().map(line_column).collect(),
            fields: schema.fields.iter().map(line_column).collect(),
            json: RowWriter::new(Format::Json, &names),
            retrier,
            delete_warning: Once::new(),
        }
    }

    /// Appends one row's line, without a line break, or returns why the row cannot be a point. Null tags and fields are
    /// left out. `buffer` is scratch space.
    fn write_line(
        &self,
        cells: &[Cells],
        row: usize,
        buffer: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        let time = match &cells[self.time].kind {
            Kind::Timestamp(times) if !cells[self.time].is_null(row) => times[row],
            _ => return Err("its time is null"),
        };
        out.extend_from_slice(&self.measurement);
        for LineColumn { index, prefix } in self.tags.iter().filter(|tag| !cells[tag.index].is_null(row)) {
            out.push(b',');
            out.extend_from_slice(prefix);
            write_tag(text_of(&cells[*index], row, buffer), out);
        }

        let mut separator = b' ';
        for LineColumn { index, prefix } in self.fields.iter().filter(|field| !cells[field.index].is_null(row)) {
            out.push(std::mem::replace(&mut separator, b','));
            out.extend_from_slice(prefix);
            let column = &cells[*index];
            match &column.kind {
                Kind::Float(values) if !values[row].is_finite() => return Err("InfluxDB has no NaN or infinity"),
                Kind::Float(_) | Kind::Decimal(..) | Kind::Duration(_) | Kind::Bool(_) => column.write_text(row, out),
                Kind::Int(_) => {
                    column.write_text(row, out);
                    out.push(b'i');
                }
                _ => {
                    out.push(b'"');
                    write_escaped(text_of(column, row, buffer), b"\"\\", out);
                    out.push(b'"');
                }
            }
        }
        if separator == b' ' {
            return Err("all of its fields are null");
        }

        out.push(b' ');
        out.extend_from_slice(itoa::Buffer::new().format(time).as_bytes());
        Ok(())
    }
}

impl Encoder for LineEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let cells = Cells::all(&rows.columns);
        let mut buffer = Vec::new();
        for row in 0..rows.count {
            if !is_upsert(rows, row) {
                self.delete_warning
                    .call_once(|| self.retrier.warn("rows leave the table, but their points are not deleted"));
                continue;
            }
            write_record(out, |out| {
                let start = out.len();
                if let Err(why) = self.write_line(&cells, row, &mut buffer, out) {
                    out.truncate(start);
                    let _ = writeln!(out, "#{why}");
                    self.json.write(&cells, row, out);
                }
            });
        }
    }
}
