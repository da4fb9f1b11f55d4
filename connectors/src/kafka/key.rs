//! A row's key as a message's key, and back.
//!
//! A key of one column is that value's plain text, as a Java client's `StringSerializer` would write it. Any other is
//! a JSON object. A message without a key has no fixed partition and cannot be compacted, so null is spelt `\N`, and a
//! string that looks like that (`\N`, `\\N`, …) gets one more backslash: different keys never share their bytes.

use std::collections::HashMap;

use serde_json::value::RawValue;
use weir_exec::column::{Builder, Cells};
use weir_planner::text::{TimeFormat, excerpt};
use weir_planner::{Field, Type};

const NULL: &[u8] = br"\N";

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

/// The inverse of [`write_plain`].
pub fn read_plain(key: &[u8], field: &Field, into: &mut Builder) -> Result<(), String> {
    match key {
        NULL => push_null(field, into),
        _ if looks_null(key) => push_text(&key[1..], field, into),
        _ if field.ty.is_nested() => push_json(parse(key)?, field, into),
        // Kafka Connect writes even one column as an object.
        [b'{', ..] if field.ty != Type::String => Object::new(key)?.push(field, into),
        _ => push_text(key, field, into),
    }
}

pub struct Object<'a>(HashMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    pub fn new(json: &'a [u8]) -> Result<Self, String> {
        parse(json).map(Object)
    }

    /// A missing member is refused: taken for null, it would delete some other row.
    pub fn push(&self, field: &Field, into: &mut Builder) -> Result<(), String> {
        push_json(self.0.get(&field.name).ok_or_else(|| format!("it lacks `{}`", field.name))?, field, into)
    }
}

pub fn push_null(field: &Field, into: &mut Builder) -> Result<(), String> {
    if field.not_null {
        return Err(format!("`{}` is null, and is declared `not null`", field.name));
    }
    into.push_null();
    Ok(())
}

pub fn push_text(bytes: &[u8], field: &Field, into: &mut Builder) -> Result<(), String> {
    let text = str::from_utf8(bytes).map_err(|_| format!("`{}` is not UTF-8", field.name))?;
    // The sink writes times in the standard way, whatever the format of this column in a message's value.
    into.push_parsed(bytes, &field.time)
        .or_else(|misfit| into.push_parsed(bytes, &TimeFormat::default()).map_err(|_| misfit))
        .map_err(|misfit| format!("`{}`: {}", field.name, misfit.describe(text, &field.ty)))
}

fn push_json(value: &RawValue, field: &Field, into: &mut Builder) -> Result<(), String> {
    let json = value.get().as_bytes();
    match (&field.ty, json) {
        (_, b"null") => return push_null(field, into),
        (Type::Record(_), _) => {
            let object = Object::new(json)?;
            for (child, into) in field.children.iter().zip(into.children()) {
                object.push(child, into)?;
            }
        }
        (Type::List(_), _) => {
            for element in parse::<Vec<&RawValue>>(json)? {
                push_json(element, &field.children[0], &mut into.children()[0])?;
            }
        }
        (_, [b'"', ..]) => return push_text(parse::<String>(json)?.as_bytes(), field, into),
        _ => return push_text(json, field, into),
    }
    into.close();
    Ok(())
}

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|error| {
        format!("{} is not the JSON that is expected: {error}", excerpt(&String::from_utf8_lossy(json)))
    })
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

    #[test]
    fn an_object_must_hold_the_column() {
        let mut read = Builder::new(&Type::Int, 0);
        read_plain(br#"{"id": 7}"#, &field(Type::Int), &mut read).unwrap();
        assert_eq!(read_plain(br#"{"other": 7}"#, &field(Type::Int), &mut read), Err("it lacks `id`".to_string()));
        assert_eq!(Cells::new(&read.finish()).shown(0), "7");
    }
}
