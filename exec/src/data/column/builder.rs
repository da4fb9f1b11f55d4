//! Builds a column of any of the language's types. Unlike Arrow's builders it can take rows back, as a decoder must
//! when a later field turns out to be malformed.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use weir_planner::{Type, UTC};
use weir_values::{Misfit, TimeFormat, parse_bool, parse_date, parse_decimal, parse_float, parse_int, parse_timestamp};

use super::float_from_ordinal;

pub struct Builder {
    ty: Type,
    null_rows: Vec<u32>,
    /// Only the vectors that the type needs are used.
    ints: Vec<i64>,
    decimals: Vec<i128>,
    ends: Vec<i32>,
    bytes: Vec<u8>,
    children: Vec<Builder>,
}

impl Builder {
    pub fn new(ty: &Type, capacity: usize) -> Builder {
        let (ints, decimals, ends, children) = match ty {
            Type::Decimal(..) => (0, capacity, 0, Vec::new()),
            Type::String => (0, 0, capacity + 1, Vec::new()),
            Type::List(element) => (0, 0, capacity + 1, vec![Builder::new(element, capacity)]),
            Type::Record(columns) => {
                (capacity, 0, 0, columns.iter().map(|column| Builder::new(&column.ty, capacity)).collect())
            }
            _ => (capacity, 0, 0, Vec::new()),
        };
        let (ints, decimals, mut ends) =
            (Vec::with_capacity(ints), Vec::with_capacity(decimals), Vec::with_capacity(ends));
        if ends.capacity() > 0 {
            ends.push(0);
        }
        let bytes = Vec::with_capacity(if *ty == Type::String { capacity * 8 } else { 0 });
        Builder { ty: ty.clone(), null_rows: Vec::new(), ints, decimals, ends, bytes, children }
    }

    pub fn all(types: &[Type], capacity: usize) -> Vec<Builder> {
        types.iter().map(|ty| Builder::new(ty, capacity)).collect()
    }

    pub fn finish_all(builders: Vec<Builder>) -> Vec<ArrayRef> {
        builders.into_iter().map(Builder::finish).collect()
    }

    #[inline]
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.ints.len() + self.decimals.len() + self.ends.len().saturating_sub(1)
    }

    /// For an int, timestamp, duration, date or bool.
    #[inline]
    pub fn push_int(&mut self, value: i64) {
        self.ints.push(value);
    }

    #[inline]
    pub fn push_float(&mut self, value: f64) {
        self.ints.push(value.to_bits() as i64);
    }

    #[inline]
    pub fn push_decimal(&mut self, unscaled: i128) {
        self.decimals.push(unscaled);
    }

    /// `text` is UTF-8.
    #[inline]
    pub fn push_text(&mut self, text: &[u8]) {
        self.push_written(|bytes| bytes.extend_from_slice(text));
    }

    /// Pushes the UTF-8 that `write` appends.
    #[inline]
    pub fn push_written(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len() as i32);
    }

    /// Pushes the value that `text` spells. For a string column it is UTF-8.
    #[inline(always)]
    pub fn push_parsed(&mut self, text: &[u8], time: &TimeFormat) -> Result<(), Misfit> {
        match self.ty {
            Type::String => self.push_text(text),
            Type::Int => self.push_int(parse_int(text)?),
            Type::Decimal(precision, scale) => self.push_decimal(parse_decimal(text, precision, scale)?),
            Type::Float => self.push_float(parse_float(text)?),
            Type::Timestamp => self.push_int(parse_timestamp(text, time)?),
            Type::Date => self.push_int(parse_date(text, time)?.into()),
            Type::Bool => self.push_int(parse_bool(text)?.into()),
            Type::Null | Type::Duration | Type::Record(_) | Type::List(_) => return Err(Misfit::Syntax),
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn push_ordinal(&mut self, ordinal: i128) {
        match self.ty {
            Type::Decimal(..) => self.push_decimal(ordinal),
            Type::Float => self.push_float(float_from_ordinal(ordinal as i64)),
            _ => self.push_int(ordinal as i64),
        }
    }

    /// A list's one element builder, or a record's fields. [`Builder::close`] ends the row.
    pub fn children(&mut self) -> &mut [Builder] {
        &mut self.children
    }

    pub fn close(&mut self) {
        match self.ty {
            Type::List(_) => self.ends.push(self.children[0].rows() as i32),
            _ => self.ints.push(0),
        }
    }

    pub fn push_null(&mut self) {
        self.null_rows.push(self.rows() as u32);
        match self.ty {
            Type::Decimal(..) => self.push_decimal(0),
            Type::String => self.push_text(b""),
            Type::List(_) => self.close(),
            _ => {
                self.children.iter_mut().for_each(Builder::push_null);
                self.push_int(0);
            }
        }
    }

    /// Keeps the first `rows` rows, and nothing of an unfinished one.
    pub fn truncate(&mut self, rows: usize) {
        self.null_rows.truncate(self.null_rows.partition_point(|row| (*row as usize) < rows));
        self.ints.truncate(rows);
        self.decimals.truncate(rows);
        self.ends.truncate(rows + 1);
        let inner = self.ends.last().map_or(rows, |end| *end as usize);
        self.bytes.truncate(inner);
        self.children.iter_mut().for_each(|child| child.truncate(inner));
    }

    pub fn finish(self) -> ArrayRef {
        let rows = self.rows();
        let Builder { ty, null_rows, ints, decimals, ends, bytes, mut children } = self;
        let nulls = (!null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            null_rows.iter().for_each(|row| valid.set_bit(*row as usize, false));
            NullBuffer::new(valid.finish())
        });
        match &ty {
            Type::Null => Arc::new(NullArray::new(rows)),
            Type::Bool => Arc::new(BooleanArray::new(ints.iter().map(|value| *value != 0).collect(), nulls)),
            Type::Int => Arc::new(Int64Array::new(ints.into(), nulls)),
            Type::Float => Arc::new(Float64Array::new(arrow::buffer::Buffer::from_vec(ints).into(), nulls)),
            Type::Date => Arc::new(Date32Array::new(ints.iter().map(|days| *days as i32).collect(), nulls)),
            Type::Timestamp => Arc::new(TimestampMicrosecondArray::new(ints.into(), nulls).with_timezone(UTC)),
            Type::Duration => Arc::new(DurationMicrosecondArray::new(ints.into(), nulls)),
            Type::Decimal(..) => Arc::new(Decimal128Array::new(decimals.into(), nulls).with_data_type(ty.arrow())),
            Type::String => Arc::new(StringArray::new(OffsetBuffer::new(ends.into()), bytes.into(), nulls)),
            Type::List(element) => Arc::new(ListArray::new(
                element.arrow_element(),
                OffsetBuffer::new(ends.into()),
                children.remove(0).finish(),
                nulls,
            )),
            Type::Record(columns) if columns.is_empty() => Arc::new(StructArray::new_empty_fields(rows, nulls)),
            Type::Record(columns) => {
                Arc::new(StructArray::new(Type::arrow_fields(columns), Builder::finish_all(children), nulls))
            }
        }
    }
}
