//! A column whose Arrow type has been looked at once, so that its cells are cheap to read.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::*;

#[derive(Clone)]
pub struct Cells {
    nulls: Option<NullBuffer>,
    pub kind: Kind,
}

#[derive(Clone)]
pub enum Kind {
    Null,
    Bool(BooleanBuffer),
    Int(ScalarBuffer<i64>),
    Timestamp(ScalarBuffer<i64>),
    Duration(ScalarBuffer<i64>),
    Date(ScalarBuffer<i32>),
    Float(ScalarBuffer<f64>),
    /// With its scale.
    Decimal(ScalarBuffer<i128>, u8),
    Text(StringArray),
    List(OffsetBuffer<i32>, Box<Cells>),
    Record(Vec<(String, Cells)>),
}

/// An int that orders as the language orders floats: −0.0 equals 0.0, and NaN is largest.
#[inline]
pub fn float_ordinal(value: f64) -> i64 {
    let bits = if value.is_nan() { 0x7FF8 << 48 } else { (value + 0.0).to_bits() as i64 };
    if bits < 0 { -(bits & i64::MAX) } else { bits }
}

#[inline]
pub fn float_from_ordinal(ordinal: i64) -> f64 {
    f64::from_bits(ordinal.unsigned_abs()).copysign(ordinal as f64)
}

impl Cells {
    /// `array` holds one of the language's types.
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
                Kind::List(array.as_list().offsets().clone(), Box::new(Cells::new(array.as_list::<i32>().values())))
            }
            DataType::Struct(fields) => Kind::Record(
                fields
                    .iter()
                    .zip(array.as_struct().columns())
                    .map(|(field, column)| (field.name().clone(), Cells::new(column)))
                    .collect(),
            ),
            _ => Kind::Null,
        };
        Cells { nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0), kind }
    }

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

    /// A value of fixed width, as an int that orders the same way.
    #[inline(always)]
    pub(crate) fn ordinal(&self, row: usize) -> i128 {
        match &self.kind {
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => values[row].into(),
            Kind::Decimal(values, _) => values[row],
            Kind::Bool(values) => values.value(row).into(),
            Kind::Date(values) => values[row].into(),
            Kind::Float(values) => float_ordinal(values[row]).into(),
            Kind::Null | Kind::Text(_) | Kind::List(..) | Kind::Record(_) => 0,
        }
    }

    /// The values of an int, timestamp or duration column.
    #[inline]
    pub(crate) fn ints(&self) -> &[i64] {
        match &self.kind {
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => values,
            _ => &[],
        }
    }

    #[inline]
    pub(crate) fn floats(&self) -> &[f64] {
        if let Kind::Float(values) = &self.kind { values } else { &[] }
    }

    /// About how much memory a copy of these rows takes.
    pub(crate) fn bytes(&self, rows: Range<usize>) -> usize {
        let inner = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
        match &self.kind {
            Kind::Null => 0,
            Kind::Decimal(..) => 16 * rows.len(),
            Kind::Text(text) => 4 * rows.len() + inner(text.value_offsets()).len(),
            Kind::List(offsets, cells) => 4 * rows.len() + cells.bytes(inner(&offsets[..])),
            Kind::Record(fields) => fields.iter().map(|(_, cells)| cells.bytes(rows.clone())).sum(),
            _ => 8 * rows.len(),
        }
    }

    /// Whether two cells of one type are equal, or both null.
    #[inline(always)]
    pub(crate) fn same(&self, row: usize, other: &Cells, other_row: usize) -> bool {
        match (self.is_null(row), other.is_null(other_row), &self.kind, &other.kind) {
            (false, false, Kind::Text(a), Kind::Text(b)) => a.value(row) == b.value(other_row),
            (false, false, Kind::List(..) | Kind::Record(_), _) => self.same_nested(row, other, other_row),
            (false, false, ..) => self.ordinal(row) == other.ordinal(other_row),
            (ours, theirs, ..) => ours == theirs,
        }
    }

    fn same_nested(&self, row: usize, other: &Cells, other_row: usize) -> bool {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        self.encode(row, &mut ours);
        other.encode(other_row, &mut theirs);
        ours == theirs
    }
}

pub(crate) fn elements(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}
