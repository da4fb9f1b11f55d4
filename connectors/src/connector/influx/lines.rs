//! Writes the line protocol. A record is one point's line.
//!
//! A row that cannot be a point becomes `#`, the reason, a line break and the row as JSON, to be refused in its turn.

use std::io::Write;
use std::sync::Once;

use weir_exec::column::{Cells, Kind};
use weir_exec::{Encoder, Rows};
use weir_planner::Column;

use super::shape::Shape;
use crate::format::{Format, RowWriter, is_upsert};
use crate::net::{Link, write_record};

/// The reason and the row, if the record is no point.
pub fn unfit(record: &[u8]) -> Option<(&str, &str)> {
    str::from_utf8(record.strip_prefix(b"#")?).ok()?.split_once('\n')
}

pub struct LineEncoder {
    measurement: Vec<u8>,
    time: usize,
    /// Each column's place, and its escaped name with `=`.
    tags: Vec<(usize, Vec<u8>)>,
    fields: Vec<(usize, Vec<u8>)>,
    json: RowWriter,
    link: Link,
    warned: Once,
}

fn write_escaped(text: &[u8], special: &[u8], out: &mut Vec<u8>) {
    for byte in text {
        out.extend(special.contains(byte).then_some(b'\\'));
        out.push(*byte);
    }
}

/// A tag cannot be empty, or hold a line break, or a backslash that could be taken for an escape. Those are
/// percent-encoded, and so is a `%` that could be taken for that: different values never share a tag.
fn write_tag(text: &[u8], out: &mut Vec<u8>) {
    out.extend(text.is_empty().then_some(b'%'));
    for (place, byte) in text.iter().enumerate() {
        let rest = &text[place + 1..];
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
    pub fn new(shape: &Shape, columns: &[Column], link: Link) -> LineEncoder {
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let lead = |place: &usize| {
            let mut lead = Vec::new();
            write_escaped(names[*place].as_bytes(), b", =", &mut lead);
            lead.push(b'=');
            (*place, lead)
        };
        let mut measurement = Vec::new();
        write_escaped(shape.measurement.as_bytes(), b", ", &mut measurement);
        LineEncoder {
            measurement,
            time: shape.time,
            tags: shape.tags.iter().map(lead).collect(),
            fields: shape.fields.iter().map(lead).collect(),
            json: RowWriter::new(Format::Json, &names),
            link,
            warned: Once::new(),
        }
    }

    fn write(&self, cells: &[Cells], row: usize, buffer: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<(), &'static str> {
        let time = match &cells[self.time].kind {
            Kind::Timestamp(times) if !cells[self.time].is_null(row) => times[row],
            _ => return Err("its time is null"),
        };
        out.extend_from_slice(&self.measurement);
        for (place, lead) in self.tags.iter().filter(|(place, _)| !cells[*place].is_null(row)) {
            out.push(b',');
            out.extend_from_slice(lead);
            write_tag(text_of(&cells[*place], row, buffer), out);
        }
        let mut separator = b' ';
        for (place, lead) in self.fields.iter().filter(|(place, _)| !cells[*place].is_null(row)) {
            out.push(std::mem::replace(&mut separator, b','));
            out.extend_from_slice(lead);
            let column = &cells[*place];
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
        let (cells, mut buffer) = (Cells::all(&rows.columns), Vec::new());
        for row in 0..rows.count {
            if !is_upsert(rows, row) {
                self.warned.call_once(|| self.link.warn("rows leave the table, but their points are not deleted"));
                continue;
            }
            write_record(out, |out| {
                let start = out.len();
                if let Err(why) = self.write(&cells, row, &mut buffer, out) {
                    out.truncate(start);
                    let _ = writeln!(out, "#{why}");
                    self.json.write(&cells, row, out);
                }
            });
        }
    }
}
