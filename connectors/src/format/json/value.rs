//! Reads one JSON value as a field's type.
//!
//! A string may hold any scalar, as in `"12"`, and a string field takes any value as its JSON text. A `bytes` field
//! takes only a string, of base64. For any other field, an empty string is null.

use weir_exec::column::Builder;
use weir_planner::{Field, Type};
use weir_values::Misfit;

use super::map::MapReader;
use super::object::ObjectReader;
use super::scan::{Form, Token};
use super::syntax::{JsonError, JsonResult, JsonText, NextItem, StringEnd};
use crate::format::decoded::push_text;
use crate::format::numbers::NumberStyle;
use crate::format::schema::IS_NULL;
use crate::format::short_number::push_short_numbers;

/// The reader of what a field contains.
enum NestedReader<'f> {
    Scalar,
    Bytes,
    Record(ObjectReader<'f>),
    List(Box<ValueReader<'f>>),
    Map(Box<MapReader<'f>>),
}

/// Reads the values of one field.
pub(crate) struct ValueReader<'f> {
    pub field: &'f Field,
    /// What errors call the field. It is empty for a list's element and a map's value.
    name: &'f str,
    /// How numbers are written inside strings. A JSON number is always plain.
    numbers: NumberStyle,
    nested: NestedReader<'f>,
}

impl<'f> ValueReader<'f> {
    pub(crate) fn new(field: &'f Field, numbers: NumberStyle) -> Self {
        let children = &field.children;
        let nested = match field.ty {
            _ if field.ty.is_bytes() => NestedReader::Bytes,
            _ if field.ty.as_map().is_some() => NestedReader::Map(Box::new(MapReader::new(field, numbers))),
            Type::Record(_) => NestedReader::Record(ObjectReader::new(children, &vec![true; children.len()], numbers)),
            Type::List(_) => NestedReader::List(Box::new(ValueReader::new(&children[0], numbers))),
            _ => NestedReader::Scalar,
        };
        ValueReader { field, name: &field.name, numbers, nested }
    }

    /// Makes a reader whose errors leave the field's own name out of their path.
    pub(crate) fn unnamed(field: &'f Field, numbers: NumberStyle) -> Self {
        ValueReader { name: "", ..ValueReader::new(field, numbers) }
    }

    /// The reader of the field's records, if the field is a record or a list of records.
    pub(super) fn object_reader(&mut self) -> Option<&mut ObjectReader<'f>> {
        match &mut self.nested {
            NestedReader::Scalar | NestedReader::Bytes | NestedReader::Map(_) => None,
            NestedReader::Record(object) => Some(object),
            NestedReader::List(element) => element.object_reader(),
        }
    }

    /// Pushes the value at `at`, and returns the offset after it. Strings are read inline. After
    /// an error the builder may hold part of the value, and the caller must truncate it.
    #[inline(always)]
    pub(crate) fn read(&mut self, json: &JsonText, at: usize, builder: &mut Builder) -> JsonResult {
        if json.byte(at) == b'"' {
            let StringEnd { close, has_escapes } = json.scan_string(at)?;
            match self.field.ty {
                _ if has_escapes => self.push_parsed(&json.unescaped(at, close), self.numbers, builder)?,
                Type::String => push_text(builder, json.bytes, at + 1..close),
                _ => self.push_parsed(&json.bytes[at + 1..close], self.numbers, builder)?,
            }
            return Ok(close + 1);
        }
        self.read_other(json, at, builder)
    }

    /// Pushes the values of `tokens`, up to the first that does not suit the field. Returns how many it has pushed. The
    /// builder may also hold part of the next.
    pub(super) fn read_tokens(&mut self, json: &JsonText, tokens: &[Token], builder: &mut Builder) -> usize {
        let mut count = 0;
        loop {
            count += self.read_plain_tokens(json.bytes, &tokens[count..], builder);
            let rest = &tokens[count..];
            let nulls = rest.iter().take_while(|token| token.is(Form::Missing) || token.is(Form::Null)).count();
            if nulls > 0 && !self.field.not_null {
                builder.push_nulls(nulls);
                count += nulls;
            } else if nulls == 0
                && rest.first().is_some_and(|token| self.read(json, token.range().start, builder).is_ok())
            {
                count += 1;
            } else {
                return count;
            }
        }
    }

    /// Pushes the first values of `tokens` that are in the usual form for the field's type, and returns their number.
    #[inline(always)]
    fn read_plain_tokens(&self, text: &[u8], tokens: &[Token], builder: &mut Builder) -> usize {
        let Field { ty, time, .. } = self.field;
        let in_form = |form: Form| tokens.iter().take_while(move |token| token.is(form));
        match ty {
            Type::String => {
                let texts = &tokens[..in_form(Form::Text).count()];
                builder.push_ranges(text, texts.iter().map(|token| token.content()))
            }
            Type::Int | Type::Decimal(..) => {
                push_short_numbers(text, in_form(Form::Number).map(|token| token.range()), builder)
            }
            Type::Float => in_form(Form::Number)
                .take_while(|token| builder.push_parsed(&text[token.range()], time).is_ok())
                .count(),
            Type::Timestamp => builder.push_timestamps(in_form(Form::Text).map(|token| &text[token.content()]), time),
            _ => 0,
        }
    }

    /// The general path: records, lists, maps, nulls, booleans and numbers.
    #[inline(never)]
    fn read_other(&mut self, json: &JsonText, start: usize, builder: &mut Builder) -> JsonResult {
        let end = match (json.byte(start), &mut self.nested) {
            (b'{', NestedReader::Record(object)) => object.read(json, start, builder.children()),
            (b'[', NestedReader::List(element)) => element.read_elements(json, start, &mut builder.children()[0]),
            (b'{', NestedReader::Map(map)) => map.read(json, start, &mut builder.children()[0]),
            (first, _) => {
                let end = json.skip_value(start)?;
                match first {
                    b'n' => self.push_null(builder)?,
                    // `true` and `1234` would pass for base64.
                    _ if matches!(self.nested, NestedReader::Bytes) => {
                        return Err(self.type_error(Misfit::Syntax, &json.bytes[start..end]));
                    }
                    _ if push_short_numbers(json.bytes, std::iter::once(start..end), builder) == 1 => {}
                    _ => self.push_parsed(&json.bytes[start..end], NumberStyle::Plain, builder)?,
                }
                return Ok(end);
            }
        };
        let end = end.map_err(|error| error.within(self.name))?;
        builder.close();
        Ok(end)
    }

    /// Reads each element of the array that opens at `start`.
    fn read_elements(&mut self, json: &JsonText, start: usize, builder: &mut Builder) -> JsonResult {
        let mut at = start;
        loop {
            match json.next_element(at, at == start)? {
                NextItem::Item(value) => at = self.read(json, value, builder)?,
                NextItem::End(end) => return Ok(end),
            }
        }
    }

    /// Parses `text` as the field's type, and pushes the value.
    fn push_parsed(&self, text: &[u8], numbers: NumberStyle, builder: &mut Builder) -> JsonResult<()> {
        let text = if matches!(self.field.ty, Type::String) { text } else { text.trim_ascii() };
        match numbers.push(text, self.field, builder) {
            Err(_) if text.is_empty() => self.push_null(builder),
            pushed => pushed.map_err(|misfit| self.type_error(misfit, text)),
        }
    }

    /// Pushes a null, or fails if the field is `not null`.
    #[inline]
    pub(crate) fn push_null(&self, builder: &mut Builder) -> JsonResult<()> {
        if self.field.not_null {
            return Err(Box::new(JsonError::Value { column: self.name.into(), problem: IS_NULL.into() }));
        }
        builder.push_null();
        Ok(())
    }

    #[cold]
    fn type_error(&self, misfit: Misfit, text: &[u8]) -> Box<JsonError> {
        let problem = misfit.describe(&String::from_utf8_lossy(text), &self.field.ty);
        Box::new(JsonError::Value { column: self.name.into(), problem })
    }
}
