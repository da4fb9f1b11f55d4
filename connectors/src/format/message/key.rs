//! A row's key as the key that weir's sink gives a message, and back.
//!
//! A key of one column is that value's plain text, as a Java client's `StringSerializer` would write it. Any other is
//! a JSON object. A message without a key has no fixed partition and cannot be compacted, so null is spelt `\N`, and a
//! string that looks like that (`\N`, `\\N`, …) gets one more backslash: different keys never share their bytes.

use serde_json::value::RawValue;
use weir_exec::Rows;
use weir_exec::column::{Builder, Cells};
use weir_planner::{Column, Field, Options, Type, Value};
use weir_values::TimeFormat;

use crate::descriptor::Checked;
use crate::format::connect::{Members, member, parse};
use crate::format::{Format, Outcome, RowWriter};

const NULL: &[u8] = br"\N";

/// The column names in a source's `key:`. There are none if it has no such option.
pub fn names(options: &Options) -> Checked<Vec<String>> {
    let names = options.get("key").map(Value::list).unwrap_or_default();
    names.iter().map(|name| name.word().map(str::to_string)).collect()
}

fn looks_null(text: &[u8]) -> bool {
    matches!(text, [b'\\', more @ .., b'N'] if more.iter().all(|byte| *byte == b'\\'))
}

pub fn write_plain(cells: &Cells, row: usize, out: &mut Vec<u8>) {
    let start = out.len();
    cells.write_text(row, out);
    if cells.is_null(row) {
        out.extend_from_slice(NULL);
    } else if looks_null(&out[start..]) {
        out.insert(start, b'\\');
    }
}

/// Writes a row's key as text.
pub struct TextKey {
    columns: Vec<usize>,
    pub object: RowWriter,
}

impl TextKey {
    pub fn new(columns: &[Column], key: &[usize]) -> TextKey {
        let names: Vec<&str> = key.iter().map(|column| columns[*column].name.as_str()).collect();
        TextKey { columns: key.to_vec(), object: RowWriter::new(Format::Json, &names) }
    }

    pub fn cells(&self, rows: &Rows) -> Vec<Cells> {
        self.columns.iter().map(|column| Cells::new(&rows.columns[*column])).collect()
    }

    /// `cells` are the key's.
    pub fn write(&self, cells: &[Cells], row: usize, out: &mut Vec<u8>) {
        match cells {
            [only] => write_plain(only, row, out),
            several => self.object.write(several, row, out),
        }
    }
}

/// The inverse of [`write_plain`].
pub fn read_plain(key: &[u8], field: &Field, into: &mut Builder) -> Outcome<()> {
    match key {
        NULL => push_null(field, into),
        _ if looks_null(key) => push_text(&key[1..], field, into),
        _ if field.ty.is_nested() => push_json(key, field, into),
        _ => push_text(key, field, into),
    }
}

/// A missing member is refused: taken for null, it would name some other row.
pub fn push_member(members: &Members, field: &Field, into: &mut Builder) -> Outcome<()> {
    let (_, value) = member(members, field).ok_or_else(|| lacks(field))?;
    push_json(value.get().as_bytes(), field, into)
}

pub fn lacks(field: &Field) -> String {
    format!("it lacks `{}`", field.name)
}

pub fn push_null(field: &Field, into: &mut Builder) -> Outcome<()> {
    if field.not_null {
        return Err(format!("`{}` is null, and is declared `not null`", field.name));
    }
    into.push_null();
    Ok(())
}

pub fn push_text(bytes: &[u8], field: &Field, into: &mut Builder) -> Outcome<()> {
    let text = str::from_utf8(bytes).map_err(|_| format!("`{}` is not UTF-8", field.name))?;
    // The sink writes times in the standard way, whatever the format of this column in a message's value.
    into.push_parsed(bytes, &field.time)
        .or_else(|misfit| into.push_parsed(bytes, &TimeFormat::default()).map_err(|_| misfit))
        .map_err(|misfit| format!("`{}`: {}", field.name, misfit.describe(text, &field.ty)))
}

pub fn push_json(json: &[u8], field: &Field, into: &mut Builder) -> Outcome<()> {
    match (&field.ty, json) {
        (_, b"null") => return push_null(field, into),
        (Type::Record(_), _) => {
            let members: Members = parse(json, "an object")?;
            for (child, into) in field.children.iter().zip(into.children()) {
                push_member(&members, child, into)?;
            }
        }
        (Type::List(_), _) => {
            for element in parse::<Vec<&RawValue>>(json, "a list")? {
                push_json(element.get().as_bytes(), &field.children[0], &mut into.children()[0])?;
            }
        }
        (_, [b'"', ..]) => return push_text(parse::<String>(json, "text")?.as_bytes(), field, into),
        _ => return push_text(json, field, into),
    }
    into.close();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(ty: Type) -> Field {
        Field::plain("id", ty, &TimeFormat::default())
    }

    #[test]
    fn null_and_the_strings_that_look_like_it_stay_apart() {
        let strings = [None, Some(""), Some("N"), Some(r"\N"), Some(r"\\N"), Some("null"), Some(r#"{"id":1}"#)];
        let column = arrow::array::StringArray::from(strings.to_vec());
        let (cells, mut read) = (Cells::new(&column), Builder::new(&Type::String, 0));
        for row in 0..strings.len() {
            let mut key = Vec::new();
            write_plain(&cells, row, &mut key);
            read_plain(&key, &field(Type::String), &mut read).unwrap();
        }
        assert_eq!(read.finish().to_data(), arrow::array::Array::to_data(&column));
    }
}
