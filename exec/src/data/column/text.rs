//! The one spelling of each value: as JSON, and as plain text for casts, CSV and messages.

use weir_values::{write_date, write_decimal, write_timestamp};

use super::{Cells, Kind, elements};

pub fn write_json_string(text: &str, out: &mut Vec<u8>) {
    if text.bytes().fold(false, |escaped, byte| escaped | (byte < 0x20) | (byte == b'"') | (byte == b'\\')) {
        serde_json::to_writer(out, text).expect("a vector takes any text");
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

impl Cells {
    /// Writes nothing for a null. A duration is in seconds; a list or record is JSON.
    pub fn write_text(&self, row: usize, out: &mut Vec<u8>) {
        match &self.kind {
            _ if self.is_null(row) => {}
            Kind::Null => {}
            Kind::Bool(values) => out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }),
            Kind::Int(values) => out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes()),
            Kind::Timestamp(values) => write_timestamp(values[row], out),
            Kind::Date(values) => write_date(values[row], out),
            Kind::Duration(values) => {
                let unneeded = (0..=6).rfind(|places| values[row] % 10i64.pow(*places) == 0).unwrap_or(0);
                write_decimal((values[row] / 10i64.pow(unneeded)).into(), 6 - unneeded as u8, out);
            }
            Kind::Float(values) => out.extend_from_slice(match values[row] {
                f64::INFINITY => b"Infinity",
                f64::NEG_INFINITY => b"-Infinity",
                value => return out.extend_from_slice(ryu::Buffer::new().format(value + 0.0).as_bytes()),
            }),
            Kind::Decimal(values, scale) => write_decimal(values[row], *scale, out),
            Kind::Text(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Kind::List(..) | Kind::Record(_) => self.write_json(row, out),
        }
    }

    pub fn write_json(&self, row: usize, out: &mut Vec<u8>) {
        let quoted = |out: &mut Vec<u8>| {
            out.push(b'"');
            self.write_text(row, out);
            out.push(b'"');
        };
        match &self.kind {
            _ if self.is_null(row) => out.extend_from_slice(b"null"),
            Kind::Text(values) => write_json_string(values.value(row), out),
            Kind::Timestamp(_) | Kind::Date(_) => quoted(out),
            // JSON has no number for these.
            Kind::Float(values) if !values[row].is_finite() => quoted(out),
            Kind::List(offsets, cells) => {
                out.push(b'[');
                for (place, element) in elements(offsets, row).enumerate() {
                    out.extend((place > 0).then_some(b','));
                    cells.write_json(element, out);
                }
                out.push(b']');
            }
            Kind::Record(fields) => {
                out.push(b'{');
                for (place, (name, cells)) in fields.iter().enumerate() {
                    out.extend((place > 0).then_some(b','));
                    write_json_string(name, out);
                    out.push(b':');
                    cells.write_json(row, out);
                }
                out.push(b'}');
            }
            _ => self.write_text(row, out),
        }
    }

    /// For people: a null is spelt out.
    pub fn shown(&self, row: usize) -> String {
        let mut text = Vec::new();
        self.write_text(row, &mut text);
        if self.is_null(row) { "null".into() } else { String::from_utf8_lossy(&text).into_owned() }
    }
}
