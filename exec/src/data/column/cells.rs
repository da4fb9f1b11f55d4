//! A typed view of an Arrow column, for code that reads it one cell at a time.
//!
//! The array is downcast once, so that reading a cell costs only a `match`. The view shares the array's buffers.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::*;

/// A column whose cells are cheap to read.
#[derive(Clone)]
pub struct Cells {
    /// Which cells are null, or `None` if no cell is.
    nulls: Option<NullBuffer>,
    /// The column's type and values. The value of a null cell is arbitrary, so ask [`Cells::is_null`] first.
    pub kind: Kind,
}

/// The values of a column, with a variant for each of the language's types.
#[derive(Clone)]
pub enum Kind {
    /// The column has no values, as when it is a bare `null`.
    Null,
    Bool(BooleanBuffer),
    Int(ScalarBuffer<i64>),
    /// Microseconds since 1970 began, in UTC.
    Timestamp(ScalarBuffer<i64>),
    /// Microseconds.
    Duration(ScalarBuffer<i64>),
    /// Days since 1970 began.
    Date(ScalarBuffer<i32>),
    Float(ScalarBuffer<f64>),
    /// The unscaled values, and the scale: how many of their digits come after the decimal point.
    Decimal(ScalarBuffer<i128>, u8),
    Text(StringArray),
    /// The offsets at which each row's elements start and end, and the elements of all the rows.
    List(OffsetBuffer<i32>, Box<Cells>),
    /// The name and the column of each field.
    Record(Vec<(String, Cells)>),
}

/// Maps a float to an integer that orders as the language orders floats: −0.0 equals 0.0, and NaN is the largest.
#[inline]
pub(crate) fn float_to_sortable_int(value: f64) -> i64 {
    const CANONICAL_NAN_BITS: i64 = 0x7FF8 << 48;
    // Adding zero turns −0.0 into 0.0.
    let bits = if value.is_nan() { CANONICAL_NAN_BITS } else { (value + 0.0).to_bits() as i64 };
    // A float is a sign and a magnitude, which this turns into two's complement.
    if bits < 0 { -(bits & i64::MAX) } else { bits }
}

/// The inverse of [`float_to_sortable_int`].
#[inline]
pub(crate) fn float_from_sortable_int(sortable_int: i64) -> f64 {
    f64::from_bits(sortable_int.unsigned_abs()).copysign(sortable_int as f64)
}

impl Cells {
    /// Makes a view of `array`, whose Arrow type must be that of one of the language's types.
    pub fn new(array: &dyn Array) -> Cells {
        let kind = match array.data_type() {
            DataType::Boolean => Kind::Bool(array.as_boolean().values().clone()),
            DataType::Int64 => Kind::Int(array.as_primitive::<Int64Type>().values().clone()),
            DataType::Timestamp(..) => {
                Kind::Timestamp(array.as_primitive::<TimestampMicrosecondType>().values().clone())
            }
            DataType::Duration(_) => Kind::Duration(array.as_primitive::<DurationMicrosecondType>().values().clone()),
            DataType::Date32 => Kind::Date(array.as_primitive::<Date32Type>().values().clone()),
            DataType::Float64 => Kind::Float(array.as_primitive::<Float64Type>().values().clone()),
            DataType::Decimal128(_, scale) => {
                Kind::Decimal(array.as_primitive::<Decimal128Type>().values().clone(), *scale as u8)
            }
            DataType::Utf8 => Kind::Text(array.as_string().clone()),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Kind::List(list.offsets().clone(), Box::new(Cells::new(list.values())))
            }
            DataType::Struct(fields) => {
                let columns = fields.iter().zip(array.as_struct().columns());
                Kind::Record(columns.map(|(field, column)| (field.name().clone(), Cells::new(column))).collect())
            }
            _ => Kind::Null,
        };
        Cells { nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0), kind }
    }

    /// Makes a view of each of `columns`.
    pub fn all(columns: &[ArrayRef]) -> Vec<Cells> {
        columns.iter().map(|column| Cells::new(column)).collect()
    }

    pub(crate) fn has_nulls(&self) -> bool {
        self.nulls.is_some()
    }

    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Maps a value of fixed width to an integer that orders the same way. Any other value gives zero.
    #[inline(always)]
    pub(crate) fn sortable_int(&self, row: usize) -> i128 {
        match &self.kind {
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => values[row].into(),
            Kind::Decimal(values, _) => values[row],
            Kind::Bool(values) => values.value(row).into(),
            Kind::Date(values) => values[row].into(),
            Kind::Float(values) => float_to_sortable_int(values[row]).into(),
            Kind::Null | Kind::Text(_) | Kind::List(..) | Kind::Record(_) => 0,
        }
    }

    /// The values of an int, timestamp or duration column. The slice is empty for any other type.
    #[inline]
    pub(crate) fn ints(&self) -> &[i64] {
        match &self.kind {
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => values,
            _ => &[],
        }
    }

    /// The values of a float column. The slice is empty for any other type.
    #[inline]
    pub(crate) fn floats(&self) -> &[f64] {
        if let Kind::Float(values) = &self.kind { values } else { &[] }
    }

    /// Whether the column is known to have one value in all its rows, of which there must be some. A null is no value.
    pub(crate) fn is_constant(&self) -> bool {
        fn repeats<T: PartialEq>(values: &[T], period: usize) -> bool {
            values[period..] == values[..values.len() - period]
        }
        match &self.kind {
            _ if self.has_nulls() => false,
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => repeats(values, 1),
            Kind::Date(values) => repeats(values, 1),
            Kind::Text(text) => {
                let (offsets, length) = (text.value_offsets(), text.value_length(0));
                repeats(&text.value_data()[offsets[0] as usize..offsets[text.len()] as usize], length as usize)
                    && offsets.iter().zip(&offsets[1..]).fold(true, |same, (start, end)| same & (end - start == length))
            }
            _ => false,
        }
    }

    /// Each of `rows` comes with an item. `visit` is given that, and the row's [sortable int](Cells::sortable_int). The
    /// type is looked at once for all rows.
    #[inline(always)]
    pub(crate) fn for_each_sortable_int<T>(
        &self,
        rows: impl Iterator<Item = (u32, T)>,
        mut visit: impl FnMut(T, i128),
    ) {
        match &self.kind {
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => {
                let values: &[i64] = values;
                rows.for_each(|(row, item)| visit(item, values[row as usize].into()));
            }
            Kind::Decimal(values, _) => {
                let values: &[i128] = values;
                rows.for_each(|(row, item)| visit(item, values[row as usize]));
            }
            _ => rows.for_each(|(row, item)| visit(item, self.sortable_int(row as usize))),
        }
    }

    /// Estimates how much memory a copy of these rows would take.
    pub(crate) fn bytes(&self, rows: Range<usize>) -> usize {
        let inner_range = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
        match &self.kind {
            Kind::Null => 0,
            Kind::Decimal(..) => 16 * rows.len(),
            Kind::Text(text) => 4 * rows.len() + inner_range(text.value_offsets()).len(),
            Kind::List(offsets, cells) => 4 * rows.len() + cells.bytes(inner_range(&offsets[..])),
            Kind::Record(fields) => fields.iter().map(|(_, cells)| cells.bytes(rows.clone())).sum(),
            _ => 8 * rows.len(),
        }
    }

    /// Whether the cell at `row` equals the cell at `other_row` of a column of the same type. Two nulls are equal.
    #[inline(always)]
    pub(crate) fn equal_at(&self, row: usize, other: &Cells, other_row: usize) -> bool {
        match (self.is_null(row), other.is_null(other_row), &self.kind, &other.kind) {
            (false, false, Kind::Text(a), Kind::Text(b)) => a.value(row) == b.value(other_row),
            (false, false, Kind::List(..) | Kind::Record(_), _) => self.same_nested(row, other, other_row),
            (false, false, ..) => self.sortable_int(row) == other.sortable_int(other_row),
            (is_null, other_is_null, ..) => is_null == other_is_null,
        }
    }

    /// Compares lists or records by their encoded bytes.
    fn same_nested(&self, row: usize, other: &Cells, other_row: usize) -> bool {
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        self.encode(row, &mut ours);
        other.encode(other_row, &mut theirs);
        ours == theirs
    }
}

/// The indices, in a list column's child, of the elements of the list at `row`.
pub(crate) fn element_range(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}
