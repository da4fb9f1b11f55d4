//! The types of the flow language, and their Arrow types.
//!
//! Each type is held in exactly one Arrow type, and every value may be null. Operators can therefore downcast a column
//! by its [`Type`] alone.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::{TimeFormat, UTC};

/// The largest number of digits in a decimal.
pub const MAX_PRECISION: u8 = 38;
/// The number of digits in the largest int.
const INT_DIGITS: u8 = 19;

/// The type of a column or an expression.
// Checkpoints store types, so the names of the variants must not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    /// The type of a bare `null`.
    Null,
    Bool,
    /// A signed 64-bit integer.
    Int,
    /// A 64-bit floating-point number.
    Float,
    /// An exact number with a precision (its digits in all) and a scale (its digits after the point).
    Decimal(u8, u8),
    String,
    /// A calendar date, held as days since 1970.
    Date,
    /// An instant, held as microseconds since 1970 in UTC.
    Timestamp,
    /// A length of time, held in microseconds.
    Duration,
    Record(Vec<Column>),
    List(Box<Type>),
}

/// A column of a stream, or a field of a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub ty: Type,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Column { name: name.into(), ty }
    }
}

/// A column of a source, with the rules by which its values are read.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    /// Whether the column is declared `not null`.
    pub not_null: bool,
    /// How the text of a date or a timestamp is parsed.
    pub time: TimeFormat,
    /// The fields of a record, or the one element field of a list. It is empty for other types.
    pub children: Vec<Field>,
}

impl Field {
    /// Makes a nullable field. It and all fields nested in it parse times by `time`.
    pub fn plain(name: impl Into<String>, ty: Type, time: &TimeFormat) -> Self {
        let children = match &ty {
            Type::Record(columns) => columns.iter().map(|c| Field::plain(&c.name, c.ty.clone(), time)).collect(),
            Type::List(element) => vec![Field::plain("", (**element).clone(), time)],
            _ => Vec::new(),
        };
        Field { name: name.into(), ty, not_null: false, time: time.clone(), children }
    }

    pub fn column(&self) -> Column {
        Column::new(&self.name, self.ty.clone())
    }
}

impl Type {
    /// Returns the Arrow type that holds the values of this type.
    pub fn arrow(&self) -> DataType {
        match self {
            Type::Null => DataType::Null,
            Type::Bool => DataType::Boolean,
            Type::Int => DataType::Int64,
            Type::Float => DataType::Float64,
            Type::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
            Type::String => DataType::Utf8,
            Type::Date => DataType::Date32,
            Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
            Type::Duration => DataType::Duration(TimeUnit::Microsecond),
            Type::Record(columns) => DataType::Struct(Self::arrow_fields(columns)),
            Type::List(element) => DataType::List(element.arrow_element()),
        }
    }

    /// Returns a nullable Arrow field for each column.
    pub fn arrow_fields(columns: &[Column]) -> Fields {
        columns.iter().map(|column| ArrowField::new(&column.name, column.ty.arrow(), true)).collect()
    }

    /// Returns the Arrow field for the elements of a list whose elements have this type.
    pub fn arrow_element(&self) -> FieldRef {
        Arc::new(ArrowField::new_list_field(self.arrow(), true))
    }

    /// Returns the type as which values of an Arrow type are read, if there is one. A time of day is read as a string.
    pub fn from_arrow(arrow: &DataType) -> Option<Type> {
        use DataType::*;
        Some(match arrow {
            Null => Type::Null,
            Boolean => Type::Bool,
            _ if arrow.is_integer() => Type::Int,
            _ if arrow.is_floating() => Type::Float,
            Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) if *p <= MAX_PRECISION => {
                Type::Decimal(*p, (*s).max(0) as u8)
            }
            Utf8 | LargeUtf8 | Utf8View | Time32(_) | Time64(_) => Type::String,
            Date32 | Date64 => Type::Date,
            Timestamp(..) => Type::Timestamp,
            Duration(_) => Type::Duration,
            Dictionary(_, values) => Type::from_arrow(values)?,
            List(element) | LargeList(element) => Type::List(Box::new(Type::from_arrow(element.data_type())?)),
            Struct(fields) => {
                let column = |field: &FieldRef| Some(Column::new(field.name(), Type::from_arrow(field.data_type())?));
                Type::Record(fields.iter().map(column).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Type::Int | Type::Float | Type::Decimal(..))
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Type::Record(_) | Type::List(_))
    }

    /// Returns how deeply lists and records are nested in this type. A scalar type has depth 0.
    #[doc(hidden)]
    pub fn depth(&self) -> usize {
        match self {
            Type::Record(columns) => 1 + columns.iter().map(|column| column.ty.depth()).max().unwrap_or(0),
            Type::List(element) => 1 + element.depth(),
            _ => 0,
        }
    }

    /// Returns the numbers of digits before and after the decimal point, if this is an int or a decimal.
    #[doc(hidden)]
    pub fn digits(&self) -> Option<(u8, u8)> {
        match self {
            Type::Int => Some((INT_DIGITS, 0)),
            Type::Decimal(precision, scale) => Some((precision - scale, *scale)),
            _ => None,
        }
    }

    /// Returns the decimal type with these numbers of digits before and after the point. If the sum exceeds
    /// [`MAX_PRECISION`], digits before the point are given up.
    #[doc(hidden)]
    pub fn decimal(whole_digits: u8, scale: u8) -> Type {
        Type::Decimal((whole_digits + scale).clamp(1, MAX_PRECISION), scale)
    }

    /// Returns the narrowest common type to which values of both types can be cast, if there is one.
    pub fn unify(&self, other: &Type) -> Option<Type> {
        match (self, other) {
            _ if self == other => Some(self.clone()),
            (Type::Null, ty) | (ty, Type::Null) => Some(ty.clone()),
            (Type::Float, ty) | (ty, Type::Float) => ty.is_number().then_some(Type::Float),
            (Type::Date, Type::Timestamp) | (Type::Timestamp, Type::Date) => Some(Type::Timestamp),
            _ if self.as_map().is_some() != other.as_map().is_some() => None,
            (Type::List(a), Type::List(b)) => Some(Type::List(Box::new(a.unify(b)?))),
            (Type::Record(a), Type::Record(b)) if a.iter().map(|c| &c.name).eq(b.iter().map(|c| &c.name)) => {
                let columns = a.iter().zip(b).map(|(a, b)| Some(Column::new(&a.name, a.ty.unify(&b.ty)?)));
                columns.collect::<Option<_>>().map(Type::Record)
            }
            _ => {
                let (whole_digits, scale) = self.digits()?;
                let (other_whole_digits, other_scale) = other.digits()?;
                Some(Type::decimal(whole_digits.max(other_whole_digits), scale.max(other_scale)))
            }
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some((key, value)) = self.as_map() {
            return write!(f, "map({key}, {value})");
        }
        match self {
            _ if self.is_bytes() => f.write_str("bytes"),
            Type::Null => f.write_str("null"),
            Type::Bool => f.write_str("bool"),
            Type::Int => f.write_str("int"),
            Type::Float => f.write_str("float"),
            Type::Decimal(precision, scale) => write!(f, "decimal({precision}, {scale})"),
            Type::String => f.write_str("string"),
            Type::Date => f.write_str("date"),
            Type::Timestamp => f.write_str("timestamp"),
            Type::Duration => f.write_str("duration"),
            Type::Record(columns) => {
                write!(f, "{{ {} }}", columns.iter().map(Column::to_string).collect::<Vec<_>>().join(", "))
            }
            Type::List(element) => write!(f, "[{element}]"),
        }
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.ty)
    }
}
