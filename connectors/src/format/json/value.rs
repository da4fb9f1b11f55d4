//! Reads one JSON value as a field's type. A string may spell any scalar, and a string field takes any value as its
//! JSON text. For any other field, an empty string is null.

use weir_exec::column::Builder;
use weir_planner::{Field, Type};
use weir_values::{Misfit, POWERS_OF_TEN};

use super::object::ObjectReader;
use super::syntax::{Fault, Json, Next, Step};
use crate::format::batch::push_text;
use crate::format::numbers::NumberStyle;
use crate::format::schema::IS_NULL;

enum Inner<'f> {
    Scalar,
    Record(ObjectReader<'f>),
    List(Box<ValueReader<'f>>),
}

pub struct ValueReader<'f> {
    pub field: &'f Field,
    /// For numbers in strings.
    numbers: NumberStyle,
    inner: Inner<'f>,
}

impl<'f> ValueReader<'f> {
    pub fn new(field: &'f Field, numbers: NumberStyle) -> Self {
        let children = &field.children;
        let inner = match field.ty {
            Type::Record(_) => Inner::Record(ObjectReader::new(children, &vec![true; children.len()], numbers)),
            Type::List(_) => Inner::List(Box::new(ValueReader::new(&children[0], numbers))),
            _ => Inner::Scalar,
        };
        ValueReader { field, numbers, inner }
    }

    /// The reader of its records, if it is a record or a list of them.
    pub(super) fn object_reader(&mut self) -> Option<&mut ObjectReader<'f>> {
        match &mut self.inner {
            Inner::Scalar => None,
            Inner::Record(object) => Some(object),
            Inner::List(element) => element.object_reader(),
        }
    }

    #[inline(always)]
    pub fn read(&mut self, json: &Json, at: usize, builder: &mut Builder) -> Step {
        if json.byte(at) == b'"' {
            let (close, escaped) = json.string(at)?;
            match self.field.ty {
                _ if escaped => self.push_spelt(&json.unescaped(at, close), self.numbers, builder)?,
                Type::String => push_text(builder, json.bytes, at + 1..close),
                _ => self.push_spelt(&json.bytes[at + 1..close], self.numbers, builder)?,
            }
            return Ok(close + 1);
        }
        if let Type::Decimal(precision, scale) = self.field.ty
            && let Some((unscaled, end)) = json.short_number(at, scale)
            && i128::from(unscaled.unsigned_abs()) < POWERS_OF_TEN[usize::from(precision)]
        {
            builder.push_decimal(unscaled.into());
            return Ok(end);
        }
        if matches!(self.field.ty, Type::Int)
            && let Some((value, end)) = json.short_number(at, 0)
        {
            builder.push_int(value);
            return Ok(end);
        }
        self.read_other(json, at, builder)
    }

    #[inline(never)]
    fn read_other(&mut self, json: &Json, start: usize, builder: &mut Builder) -> Step {
        let field = self.field;
        let end = match (json.byte(start), &mut self.inner) {
            (b'{', Inner::Record(object)) => object.read(json, start, builder.children()),
            (b'[', Inner::List(element)) => element.read_all(json, start, &mut builder.children()[0]),
            (first, _) => {
                let end = json.skip(start)?;
                match first {
                    b'n' => self.push_null(builder)?,
                    _ => self.push_spelt(&json.bytes[start..end], NumberStyle::Plain, builder)?,
                }
                return Ok(end);
            }
        };
        let end = end.map_err(|mut fault| {
            if let Fault::Value { column, .. } = &mut *fault {
                // A list's element has no name.
                let dot = if column.is_empty() || field.name.is_empty() { "" } else { "." };
                *column = format!("{}{dot}{column}", field.name);
            }
            fault
        })?;
        builder.close();
        Ok(end)
    }

    /// Reads each element of the array that opens at `start`.
    fn read_all(&mut self, json: &Json, start: usize, builder: &mut Builder) -> Step {
        let mut at = start;
        loop {
            match json.element(at, at == start)? {
                Next::Item(value) => at = self.read(json, value, builder)?,
                Next::End(end) => return Ok(end),
            }
        }
    }

    fn push_spelt(&self, text: &[u8], numbers: NumberStyle, builder: &mut Builder) -> Step<()> {
        let text = if matches!(self.field.ty, Type::String) { text } else { text.trim_ascii() };
        match numbers.push(text, self.field, builder) {
            Err(_) if text.is_empty() => self.push_null(builder),
            pushed => pushed.map_err(|misfit| self.misfit(misfit, text)),
        }
    }

    pub fn push_null(&self, builder: &mut Builder) -> Step<()> {
        if self.field.not_null {
            return Err(Box::new(Fault::Value { column: self.field.name.clone(), problem: IS_NULL.into() }));
        }
        builder.push_null();
        Ok(())
    }

    #[cold]
    fn misfit(&self, misfit: Misfit, text: &[u8]) -> Box<Fault> {
        let problem = misfit.describe(&String::from_utf8_lossy(text), &self.field.ty);
        Box::new(Fault::Value { column: self.field.name.clone(), problem })
    }
}
