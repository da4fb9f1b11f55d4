//! Prints cells as JSON, and as plain text for casts, CSV and messages.
//!
//! Each value has one text form, which is defined here so that it is the same wherever the value is printed.

use std::ops::Range;

use weir_values::{BYTES_FIELD, MAP_KEY, digits_to_base64, write_date, write_decimal, write_timestamp};

use super::{Cells, Kind, element_range};

/// Appends `text` to `out` as a JSON string, with its quotes.
pub fn write_json_string(text: &str, out: &mut Vec<u8>) {
    // The loop has no early exit and no branch, so that the compiler can vectorise it.
    let needs_escapes =
        text.bytes().fold(false, |found, byte| found | (byte < 0x20) | (byte == b'"') | (byte == b'\\'));
    if needs_escapes {
        serde_json::to_writer(out, text).expect("a vector takes any text");
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

/// Appends a duration as a number of seconds, with no trailing zeros after the decimal point.
#[inline]
fn write_seconds(microseconds: i64, out: &mut Vec<u8>) {
    let trailing_zeros = (0..=6).rfind(|digits| microseconds % 10i64.pow(*digits) == 0).unwrap_or(0);
    write_decimal((microseconds / 10i64.pow(trailing_zeros)).into(), 6 - trailing_zeros as u8, out);
}

/// Appends the shortest text that reads back as the same float.
#[inline]
fn write_float(value: f64, out: &mut Vec<u8>) {
    match value {
        f64::INFINITY => out.extend_from_slice(b"Infinity"),
        f64::NEG_INFINITY => out.extend_from_slice(b"-Infinity"),
        // Adding zero turns −0.0 into 0.0.
        _ => out.extend_from_slice(ryu::Buffer::new().format(value + 0.0).as_bytes()),
    }
}

/// Appends the `entries` of a map as a JSON object. An int key is written as its digits, in quotes.
fn write_map(keys: &Cells, values: &Cells, entries: Range<usize>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, entry) in entries.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        match &keys.kind {
            Kind::Text(texts) => write_json_string(texts.value(entry), out),
            _ => keys.write_quoted(entry, out),
        }
        out.push(b':');
        values.write_json(entry, out);
    }
    out.push(b'}');
}

/// Whether a record with these `fields` holds a `bytes` value.
fn holds_bytes(fields: &[(String, Cells)]) -> bool {
    matches!(fields, [(name, _)] if name == BYTES_FIELD)
}

impl Cells {
    /// The keys and the values, if this column holds the entries of maps.
    fn as_map_entries(&self) -> Option<(&Cells, &Cells)> {
        let Kind::Record(fields) = &self.kind else { return None };
        match &fields[..] {
            [(name, keys), (_, values)] if name == MAP_KEY => Some((keys, values)),
            _ => None,
        }
    }

    /// Appends the cell at `row` as plain text. A null gives nothing, a duration seconds, `bytes` base64, and a list,
    /// map or record JSON.
    pub fn write_text(&self, row: usize, out: &mut Vec<u8>) {
        match &self.kind {
            _ if self.is_null(row) => {}
            Kind::Null => {}
            Kind::Bool(values) => out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }),
            Kind::Int(values) => out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes()),
            Kind::Timestamp(values) => write_timestamp(values[row], out),
            Kind::Date(values) => write_date(values[row], out),
            Kind::Duration(values) => write_seconds(values[row], out),
            Kind::Float(values) => write_float(values[row], out),
            Kind::Decimal(values, scale) => write_decimal(values[row], *scale, out),
            Kind::Text(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Kind::Record(fields) if holds_bytes(fields) => {
                if let Kind::Text(digits) = &fields[0].1.kind {
                    out.extend_from_slice(digits_to_base64(digits.value(row)).as_bytes());
                }
            }
            Kind::List(..) | Kind::Record(_) => self.write_json(row, out),
        }
    }

    /// Appends the plain text of a cell in quotes. The text must need no escapes.
    #[inline]
    fn write_quoted(&self, row: usize, out: &mut Vec<u8>) {
        out.push(b'"');
        self.write_text(row, out);
        out.push(b'"');
    }

    /// Appends the cell at `row` as a JSON value.
    pub fn write_json(&self, row: usize, out: &mut Vec<u8>) {
        match &self.kind {
            _ if self.is_null(row) => out.extend_from_slice(b"null"),
            Kind::Text(values) => write_json_string(values.value(row), out),
            Kind::Timestamp(_) | Kind::Date(_) => self.write_quoted(row, out),
            Kind::Record(fields) if holds_bytes(fields) => self.write_quoted(row, out),
            // JSON has no number for NaN or the infinities.
            Kind::Float(values) if !values[row].is_finite() => self.write_quoted(row, out),
            Kind::List(offsets, cells) => {
                if let Some((keys, values)) = cells.as_map_entries() {
                    return write_map(keys, values, element_range(offsets, row), out);
                }
                out.push(b'[');
                for (index, element) in element_range(offsets, row).enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    cells.write_json(element, out);
                }
                out.push(b']');
            }
            Kind::Record(fields) => {
                out.push(b'{');
                for (index, (name, cells)) in fields.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    write_json_string(name, out);
                    out.push(b':');
                    cells.write_json(row, out);
                }
                out.push(b'}');
            }
            _ => self.write_text(row, out),
        }
    }

    /// Returns the cell at `row` as text for a message. Unlike in [`Cells::write_text`], a null is the word `null`.
    pub fn shown(&self, row: usize) -> String {
        if self.is_null(row) {
            return "null".into();
        }
        let mut text = Vec::new();
        self.write_text(row, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Array, DurationMicrosecondArray, Float64Array};

    use super::*;

    fn json_of(array: &dyn Array) -> Vec<String> {
        let cells = Cells::new(array);
        let print = |row: usize| {
            let mut text = Vec::new();
            cells.write_json(row, &mut text);
            String::from_utf8(text).unwrap()
        };
        (0..array.len()).map(print).collect()
    }

    #[test]
    fn floats_that_json_lacks_are_strings_and_zero_has_no_sign() {
        let floats = Float64Array::from(vec![Some(-0.0), Some(1.5), Some(f64::NEG_INFINITY), Some(f64::NAN), None]);
        assert_eq!(json_of(&floats), ["0.0", "1.5", "\"-Infinity\"", "\"NaN\"", "null"]);
    }

    #[test]
    fn durations_are_seconds_without_trailing_zeros() {
        let durations = DurationMicrosecondArray::from(vec![0, 60_000_000, -1_500_000, 1]);
        assert_eq!(json_of(&durations), ["0", "60", "-1.5", "0.000001"]);
    }
}
