//! Builds an Arrow column of any of the language's types, one value at a time.
//!
//! Unlike Arrow's builders, this one can take rows back, as a decoder must when a later field of a row turns out to be
//! malformed. The `push_` methods do not check the type, so the caller must use the one that suits the column.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use weir_planner::{Type, UTC};
use weir_values::{
    Misfit, TimeFormat, TimestampReader, base64_to_digits, bytes_to_digits, parse_bool, parse_date, parse_decimal,
    parse_float, parse_int, parse_timestamp,
};

use super::float_from_sortable_int;
use super::push_while;
use super::text_ranges::append_ranges;

/// The bytes that are reserved for each row of a string column.
const EXPECTED_STRING_BYTES: usize = 8;
/// Once a string column has this many rows, they predict how many bytes the others will need.
const SAMPLE_ROWS: usize = 64;
/// No more than this is reserved on the strength of such a sample.
const MAX_PREDICTED_BYTES: usize = 8 << 20;

/// A column under construction.
///
/// Exactly one of `ints`, `decimals` and `offsets` grows by one with each row, null or not. The type decides which.
pub struct Builder {
    ty: Type,
    /// The runs of rows that are null, in ascending order.
    null_rows: Vec<Range<u32>>,
    /// The values of any type of up to 64 bits, with floats as their bits. A record column has a zero for each row.
    ints: Vec<i64>,
    /// The unscaled values of a decimal column.
    decimals: Vec<i128>,
    /// Arrow's offsets of a string or list column: zero, and then the end of each row in `bytes` or in the child.
    offsets: Vec<i32>,
    /// The UTF-8 of a string column.
    bytes: Vec<u8>,
    /// The one builder of a list's elements, or a builder for each field of a record.
    children: Vec<Builder>,
}

/// The offsets of a column that has no rows yet, with room for `capacity` of them.
fn empty_offsets(capacity: usize) -> Vec<i32> {
    let mut offsets = Vec::with_capacity(capacity + 1);
    offsets.push(0);
    offsets
}

impl Builder {
    /// Makes an empty builder with room for `capacity` rows.
    pub fn new(ty: &Type, capacity: usize) -> Builder {
        let mut builder = Builder {
            ty: ty.clone(),
            null_rows: Vec::new(),
            ints: Vec::new(),
            decimals: Vec::new(),
            offsets: Vec::new(),
            bytes: Vec::new(),
            children: Vec::new(),
        };
        match ty {
            Type::Decimal(..) => builder.decimals = Vec::with_capacity(capacity),
            Type::String => {
                builder.offsets = empty_offsets(capacity);
                builder.bytes = Vec::with_capacity(capacity * EXPECTED_STRING_BYTES);
            }
            Type::List(element) => {
                builder.offsets = empty_offsets(capacity);
                builder.children = vec![Builder::new(element, capacity)];
            }
            Type::Record(columns) => {
                builder.ints = Vec::with_capacity(capacity);
                builder.children = columns.iter().map(|column| Builder::new(&column.ty, capacity)).collect();
            }
            _ => builder.ints = Vec::with_capacity(capacity),
        }
        builder
    }

    /// Makes a builder for each of `types`.
    pub fn all(types: &[Type], capacity: usize) -> Vec<Builder> {
        types.iter().map(|ty| Builder::new(ty, capacity)).collect()
    }

    /// Finishes each of the builders.
    pub fn finish_all(builders: Vec<Builder>) -> Vec<ArrayRef> {
        builders.into_iter().map(Builder::finish).collect()
    }

    #[inline]
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// The number of complete rows so far.
    #[inline]
    pub fn rows(&self) -> usize {
        self.ints.len() + self.decimals.len() + self.offsets.len().saturating_sub(1)
    }

    /// Pushes an int, a timestamp or duration in microseconds, a date in days since 1970, or a bool as 0 or 1.
    #[inline]
    pub fn push_int(&mut self, value: i64) {
        self.ints.push(value);
    }

    #[inline]
    pub fn push_float(&mut self, value: f64) {
        self.ints.push(value.to_bits() as i64);
    }

    /// Pushes a decimal, given as its digits at the column's scale: 150 is 1.50 if the scale is 2.
    #[inline]
    pub fn push_decimal(&mut self, unscaled: i128) {
        self.decimals.push(unscaled);
    }

    /// Pushes a string. `text` must be UTF-8, or [`Builder::finish`] panics.
    #[inline]
    pub fn push_text(&mut self, text: &[u8]) {
        self.push_written(|bytes| bytes.extend_from_slice(text));
    }

    /// Pushes the string whose UTF-8 `write` appends to the vector that it is given.
    #[inline]
    pub fn push_written(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.offsets.push(self.bytes.len() as i32);
        if self.offsets.len() == SAMPLE_ROWS {
            self.reserve_like_sample();
        }
    }

    /// Makes room for the bytes of as many strings as `offsets` has room for, with an eighth to spare. Growing by steps
    /// would copy a column of long strings several times.
    #[cold]
    fn reserve_like_sample(&mut self) {
        let predicted = self.bytes.len() * self.offsets.capacity() / self.offsets.len() / 8 * 9;
        self.bytes.reserve(predicted.min(MAX_PREDICTED_BYTES).saturating_sub(self.bytes.len()));
    }

    /// Pushes each of these `ranges` of `text` as a string, and returns their number. Each must be UTF-8.
    #[doc(hidden)]
    #[inline(always)]
    pub fn push_ranges(&mut self, text: &[u8], ranges: impl Iterator<Item = Range<usize>>) -> usize {
        let count = append_ranges(text, ranges, &mut self.bytes, &mut self.offsets);
        if (self.offsets.len() - count + 1..=self.offsets.len()).contains(&SAMPLE_ROWS) {
            self.reserve_like_sample();
        }
        count
    }

    /// Pushes the first of `texts` that are timestamps in the usual form of ISO 8601, and returns their number.
    #[doc(hidden)]
    #[inline(always)]
    pub fn push_timestamps<'a>(&mut self, texts: impl Iterator<Item = &'a [u8]>, time: &TimeFormat) -> usize {
        let mut reader = TimestampReader::new(time);
        self.push_ints(
            texts,
            #[inline(always)]
            |text| reader.read(text),
        )
    }

    /// Pushes what `parse` makes of each of `items`, until it gives `None`. Returns how many it has pushed.
    #[doc(hidden)]
    #[inline(always)]
    pub fn push_ints<T>(&mut self, items: impl Iterator<Item = T>, parse: impl FnMut(T) -> Option<i64>) -> usize {
        push_while(&mut self.ints, items, parse)
    }

    /// As [`Builder::push_ints`], for unscaled decimals.
    #[doc(hidden)]
    #[inline(always)]
    pub fn push_decimals<T>(&mut self, items: impl Iterator<Item = T>, parse: impl FnMut(T) -> Option<i128>) -> usize {
        push_while(&mut self.decimals, items, parse)
    }

    /// Parses `text` as the column's type and pushes the value. Nothing is pushed if it does not parse.
    ///
    /// For a string column, `text` must be UTF-8, and for `bytes` it is base64. `time` says how timestamps and dates
    /// are written.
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
            Type::Record(_) if self.ty.is_bytes() => self.push_base64(text)?,
            Type::Null | Type::Duration | Type::Record(_) | Type::List(_) => return Err(Misfit::Syntax),
        }
        Ok(())
    }

    /// Pushes a value of a `bytes` column.
    #[doc(hidden)]
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.push_digits(&bytes_to_digits(bytes));
    }

    #[inline(never)]
    fn push_base64(&mut self, text: &[u8]) -> Result<(), Misfit> {
        self.push_digits(&base64_to_digits(text).ok_or(Misfit::Syntax)?);
        Ok(())
    }

    /// Pushes a value of a `bytes` column, given as the hexadecimal digits by which it is held.
    fn push_digits(&mut self, digits: &str) {
        self.children[0].push_text(digits.as_bytes());
        self.close();
    }

    /// Pushes a value of fixed width, given as the order-preserving integer that `Cells` makes of it.
    #[inline]
    pub(crate) fn push_sortable_int(&mut self, sortable_int: i128) {
        match self.ty {
            Type::Decimal(..) => self.push_decimal(sortable_int),
            Type::Float => self.push_float(float_from_sortable_int(sortable_int as i64)),
            _ => self.push_int(sortable_int as i64),
        }
    }

    /// The one builder of a list's elements, or the builders of a record's fields.
    ///
    /// To add a row, push its elements or one value for each field, and then call [`Builder::close`].
    pub fn children(&mut self) -> &mut [Builder] {
        &mut self.children
    }

    /// Ends a row of a list or record column, whose contents have been pushed to [`Builder::children`].
    pub fn close(&mut self) {
        match self.ty {
            Type::List(_) => self.offsets.push(self.children[0].rows() as i32),
            _ => self.ints.push(0),
        }
    }

    #[inline]
    pub fn push_null(&mut self) {
        let row = self.rows() as u32;
        self.null_rows.push(row..row + 1);
        match self.ty {
            Type::Decimal(..) => self.push_decimal(0),
            Type::String => self.push_written(|_| {}),
            Type::List(_) | Type::Record(_) => self.close_null(),
            _ => self.push_int(0),
        }
    }

    /// Pushes `count` nulls.
    #[doc(hidden)]
    pub fn push_nulls(&mut self, count: usize) {
        let rows = self.rows()..self.rows() + count;
        self.null_rows.push(rows.start as u32..rows.end as u32);
        match self.ty {
            Type::Decimal(..) => self.decimals.resize(rows.end, 0),
            Type::String => self.offsets.resize(rows.end + 1, self.bytes.len() as i32),
            Type::List(_) | Type::Record(_) => rows.for_each(|_| self.close_null()),
            _ => self.ints.resize(rows.end, 0),
        }
    }

    /// This recurses, so it is kept out of line to let [`Builder::push_null`] be inlined.
    #[inline(never)]
    fn close_null(&mut self) {
        // Arrow wants a value in each field of a null record.
        if let Type::Record(_) = self.ty {
            for field in &mut self.children {
                field.push_null();
            }
        }
        self.close();
    }

    /// Keeps the first `rows` rows, and drops the rest along with anything that was pushed for an unfinished row.
    pub fn truncate(&mut self, rows: usize) {
        self.null_rows.truncate(self.null_rows.partition_point(|run| (run.start as usize) < rows));
        if let Some(run) = self.null_rows.last_mut() {
            run.end = run.end.min(rows as u32);
        }
        self.ints.truncate(rows);
        self.decimals.truncate(rows);
        self.offsets.truncate(rows + 1);

        // Strings keep their bytes, and lists their elements, up to the last offset. A record's fields keep `rows`.
        let inner_length = self.offsets.last().map_or(rows, |end| *end as usize);
        self.bytes.truncate(inner_length);
        for child in &mut self.children {
            child.truncate(inner_length);
        }
    }

    /// Turns the rows into an Arrow array. No row may be unfinished.
    pub fn finish(self) -> ArrayRef {
        let rows = self.rows();
        let Builder { ty, null_rows, ints, decimals, offsets, bytes, mut children } = self;
        let nulls = null_buffer(rows, &null_rows);
        match &ty {
            Type::Null => Arc::new(NullArray::new(rows)),
            Type::Bool => Arc::new(BooleanArray::new(ints.iter().map(|value| *value != 0).collect(), nulls)),
            Type::Int => Arc::new(Int64Array::new(ints.into(), nulls)),
            Type::Float => Arc::new(Float64Array::new(Buffer::from_vec(ints).into(), nulls)),
            Type::Date => Arc::new(Date32Array::new(ints.iter().map(|days| *days as i32).collect(), nulls)),
            Type::Timestamp => Arc::new(TimestampMicrosecondArray::new(ints.into(), nulls).with_timezone(UTC)),
            Type::Duration => Arc::new(DurationMicrosecondArray::new(ints.into(), nulls)),
            Type::Decimal(..) => Arc::new(Decimal128Array::new(decimals.into(), nulls).with_data_type(ty.arrow())),
            Type::String => Arc::new(StringArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)),
            Type::List(element) => Arc::new(ListArray::new(
                element.arrow_element(),
                OffsetBuffer::new(offsets.into()),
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

/// Arrow's validity bitmap for a column of `rows` rows, or `None` if no row is null.
fn null_buffer(rows: usize, null_rows: &[Range<u32>]) -> Option<NullBuffer> {
    if null_rows.is_empty() {
        return None;
    }
    let mut valid = BooleanBufferBuilder::new(rows);
    for run in null_rows {
        valid.append_n(run.start as usize - valid.len(), true);
        valid.append_n(run.len(), false);
    }
    valid.append_n(rows - valid.len(), true);
    Some(NullBuffer::new(valid.finish()))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;
    use serde_json::{Value as Json, json};
    use weir_planner::Column;

    use super::*;
    use crate::data::codec::decode_rows;
    use crate::data::column::Cells;

    fn nested_type() -> Type {
        Type::Record(vec![Column::new("id", Type::Int), Column::new("tags", Type::List(Box::new(Type::String)))])
    }

    /// Values of [`nested_type`], with nulls at every level.
    fn nested_values() -> impl Strategy<Value = Json> {
        let tags = option::of(vec(option::of("[aé\"]{0,20}"), 0..3));
        let record = (any::<Option<i64>>(), tags).prop_map(|(id, tags)| json!({ "id": id, "tags": tags }));
        option::of(record).prop_map(Option::unwrap_or_default)
    }

    fn push(builder: &mut Builder, value: &Json) {
        match value {
            Json::Number(number) => builder.push_int(number.as_i64().unwrap()),
            Json::String(text) => builder.push_text(text.as_bytes()),
            Json::Array(elements) => {
                for element in elements {
                    push(&mut builder.children()[0], element);
                }
                builder.close();
            }
            Json::Object(_) => {
                push(&mut builder.children()[0], &value["id"]);
                push(&mut builder.children()[1], &value["tags"]);
                builder.close();
            }
            _ => builder.push_null(),
        }
    }

    fn build(values: &[Json]) -> Builder {
        let mut builder = Builder::new(&nested_type(), 0);
        for value in values {
            push(&mut builder, value);
        }
        builder
    }

    fn read_back(array: &ArrayRef) -> Vec<Json> {
        let cells = Cells::new(array);
        let read = |row: usize| -> Json {
            let mut text = Vec::new();
            cells.write_json(row, &mut text);
            serde_json::from_slice(&text).unwrap()
        };
        (0..array.len()).map(read).collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn rows_that_are_taken_back_leave_no_trace(
            before in vec(nested_values(), 0..4),
            dropped in vec(nested_values(), 0..4),
            after in vec(nested_values(), 0..4),
        ) {
            let mut builder = build(&[before.clone(), dropped].concat());
            // This row is unfinished: it has one field, and one element of a list that was never closed.
            builder.children()[0].push_null();
            builder.children()[1].children()[0].push_text(b"unfinished");

            builder.truncate(before.len());
            for value in &after {
                push(&mut builder, value);
            }
            prop_assert_eq!(read_back(&builder.finish()), [before, after].concat());
        }

        #[test]
        fn nested_values_survive_the_codec(values in vec(nested_values(), 0..6)) {
            let cells = Cells::new(&build(&values).finish());
            let mut rows = vec![Vec::new(); values.len()];
            for (row, bytes) in rows.iter_mut().enumerate() {
                cells.encode(row, bytes);
            }
            let decoded = decode_rows(rows.iter().map(Vec::as_slice), &[nested_type()]);
            prop_assert_eq!(read_back(&decoded[0]), values);
        }
    }
}
