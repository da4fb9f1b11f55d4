//! Encodes a row's key columns as a message's key, in the way of weir's own sink, and parses such keys back.
//!
//! A key of one column is that value's plain text, as a Java client's `StringSerializer` would write it. Any other is a
//! JSON object. A message without a key has no fixed partition and cannot be compacted, so null is written as `\N`. A
//! string that looks like that (`\N`, `\\N`, …) gets one more backslash, so different keys never share their bytes.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use weir_exec::Rows;
use weir_exec::column::{Builder, Cells};
use weir_planner::{Column, Field, Options, Type, Value};
use weir_values::TimeFormat;

use crate::descriptor::Checked;
use crate::format::connect::{JsonMembers, member, parse};
use crate::format::{DecodeResult, Format, RowWriter};

const NULL: &[u8] = br"\N";

/// The column names in a source's `key:`. There are none if it has no such option.
pub(crate) fn column_names(options: &Options) -> Checked<Vec<String>> {
    let names = options.get("key").map(Value::list).unwrap_or_default();
    names.iter().map(|name| name.word().map(str::to_string)).collect()
}

/// Whether `text` is one or more backslashes and then `N`.
fn looks_null(text: &[u8]) -> bool {
    matches!(text, [b'\\', more @ .., b'N'] if more.iter().all(|byte| *byte == b'\\'))
}

/// Appends the key of a row whose key is this one column.
pub(crate) fn write_plain(cells: &Cells, row: usize, out: &mut Vec<u8>) {
    let start = out.len();
    cells.write_text(row, out);
    if cells.is_null(row) {
        out.extend_from_slice(NULL);
    } else if looks_null(&out[start..]) {
        out.insert(start, b'\\');
    }
}

/// Writes a row's key as text.
pub(crate) struct TextKey {
    /// Indexes of the key's columns among the sink's columns.
    columns: Vec<usize>,
    /// Writes the key's columns as a JSON object.
    pub object: RowWriter,
}

impl TextKey {
    pub(crate) fn new(columns: &[Column], key: &[usize]) -> TextKey {
        let names: Vec<&str> = key.iter().map(|column| columns[*column].name.as_str()).collect();
        TextKey { columns: key.to_vec(), object: RowWriter::new(Format::Json, &names) }
    }

    /// The key's columns of `rows`, for [`TextKey::write`].
    pub(crate) fn cells(&self, rows: &Rows) -> Vec<Cells> {
        self.columns.iter().map(|column| Cells::new(&rows.columns[*column])).collect()
    }

    /// Appends the key of `row`. `cells` are the key's columns only.
    pub(crate) fn write(&self, cells: &[Cells], row: usize, out: &mut Vec<u8>) {
        match cells {
            [only] => write_plain(only, row, out),
            several => self.object.write(several, row, out),
        }
    }
}

/// Whether the plain text of a value is JSON, as that of a record, a list or a map is.
pub(crate) fn is_written_as_json(ty: &Type) -> bool {
    ty.is_nested() && !ty.is_bytes()
}

/// The inverse of [`write_plain`].
pub(crate) fn read_plain(key: &[u8], field: &Field, builder: &mut Builder) -> DecodeResult<()> {
    match key {
        NULL => push_null(field, builder),
        _ if looks_null(key) => push_text(&key[1..], field, builder),
        _ if is_written_as_json(&field.ty) => push_json(key, field, builder),
        _ => push_text(key, field, builder),
    }
}

/// Pushes the member that `field` names. A missing member is an error: read as null, the key would name some other row.
pub(crate) fn push_member(members: &JsonMembers, field: &Field, builder: &mut Builder) -> DecodeResult<()> {
    let (_, value) = member(members, field).ok_or_else(|| missing_field_message(field))?;
    push_json(value.get().as_bytes(), field, builder)
}

/// The message for a key that does not have `field`.
pub(crate) fn missing_field_message(field: &Field) -> String {
    format!("it lacks `{}`", field.name)
}

pub(crate) fn push_null(field: &Field, builder: &mut Builder) -> DecodeResult<()> {
    if field.not_null {
        return Err(format!("`{}` is null, and is declared `not null`", field.name));
    }
    builder.push_null();
    Ok(())
}

/// Parses `bytes` as the field's type, and pushes the value.
pub(crate) fn push_text(bytes: &[u8], field: &Field, builder: &mut Builder) -> DecodeResult<()> {
    let text = str::from_utf8(bytes).map_err(|_| format!("`{}` is not UTF-8", field.name))?;
    // The sink writes times in the standard way, whatever the format of this column in a message's value.
    builder
        .push_parsed(bytes, &field.time)
        .or_else(|misfit| builder.push_parsed(bytes, &TimeFormat::default()).map_err(|_| misfit))
        .map_err(|misfit| format!("`{}`: {}", field.name, misfit.describe(text, &field.ty)))
}

/// Parses one JSON value as the field's type, and pushes it. A record must have all its members.
pub(crate) fn push_json(json: &[u8], field: &Field, builder: &mut Builder) -> DecodeResult<()> {
    match (&field.ty, json) {
        (_, b"null") => return push_null(field, builder),
        (ty, _) if ty.is_bytes() => return push_text(parse::<String>(json, "text")?.as_bytes(), field, builder),
        (ty, _) if matches!(ty.as_map(), Some((Type::Int, _))) => {
            push_entries(json, &field.children[0], &mut builder.children()[0], |keys, key: i64| keys.push_int(key))?;
        }
        (ty, _) if ty.as_map().is_some() => {
            let push_key = |keys: &mut Builder, key: String| keys.push_text(key.as_bytes());
            push_entries(json, &field.children[0], &mut builder.children()[0], push_key)?;
        }
        (Type::Record(_), _) => {
            let members: JsonMembers = parse(json, "an object")?;
            for (child, builder) in field.children.iter().zip(builder.children()) {
                push_member(&members, child, builder)?;
            }
        }
        (Type::List(_), _) => {
            for element in parse::<Vec<&RawValue>>(json, "a list")? {
                push_json(element.get().as_bytes(), &field.children[0], &mut builder.children()[0])?;
            }
        }
        (_, [b'"', ..]) => return push_text(parse::<String>(json, "text")?.as_bytes(), field, builder),
        _ => return push_text(json, field, builder),
    }
    builder.close();
    Ok(())
}

/// Pushes the members of the object `json` as a map's `entries`, in the order of their keys.
fn push_entries<K: DeserializeOwned + Ord>(
    json: &[u8],
    entry: &Field,
    entries: &mut Builder,
    push_key: impl Fn(&mut Builder, K),
) -> DecodeResult<()> {
    let value_field = Field { name: "value".into(), ..entry.children[1].clone() };
    for (key, value) in parse::<BTreeMap<K, &RawValue>>(json, "a map")? {
        push_key(&mut entries.children()[0], key);
        push_json(value.get().as_bytes(), &value_field, &mut entries.children()[1])?;
        entries.close();
    }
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
        let cells = Cells::new(&column);
        let mut read = Builder::new(&Type::String, 0);
        for row in 0..strings.len() {
            let mut key = Vec::new();
            write_plain(&cells, row, &mut key);
            read_plain(&key, &field(Type::String), &mut read).unwrap();
        }
        assert_eq!(read.finish().to_data(), arrow::array::Array::to_data(&column));
    }
}
