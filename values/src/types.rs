//! The language's types, and the one Arrow type that holds each.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Fields, TimeUnit};

use crate::TimeFormat;

/// The zone on every timestamp column; the `timezone` setting is applied where it matters.
pub const UTC: &str = "+00:00";
pub const MAX_PRECISION: u8 = 38;
const INT_DIGITS: u8 = 19;

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// The type of a bare `null`.
    Null,
    Bool,
    Int,
    Float,
    Decimal(u8, u8),
    String,
    Date,
    Timestamp,
    Duration,
    Record(Vec<Column>),
    List(Box<Type>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Column { name: name.into(), ty }
    }
}

/// A source's column, with how it is read.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    pub time: TimeFormat,
    /// A record's fields, or a list's one element.
    pub children: Vec<Field>,
}

impl Field {
    /// A nullable field that is read in the default way.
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

    pub fn arrow_fields(columns: &[Column]) -> Fields {
        columns.iter().map(|column| ArrowField::new(&column.name, column.ty.arrow(), true)).collect()
    }

    /// The Arrow field of a list of this type.
    pub fn arrow_element(&self) -> FieldRef {
        Arc::new(ArrowField::new_list_field(self.arrow(), true))
    }

    /// The type that holds every value of an Arrow type, if there is one.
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

    /// How many lists and records lie within each other.
    pub fn depth(&self) -> usize {
        match self {
            Type::Record(columns) => 1 + columns.iter().map(|column| column.ty.depth()).max().unwrap_or(0),
            Type::List(element) => 1 + element.depth(),
            _ => 0,
        }
    }

    /// The digits before and after the point, for an int or a decimal.
    pub fn digits(&self) -> Option<(u8, u8)> {
        match self {
            Type::Int => Some((INT_DIGITS, 0)),
            Type::Decimal(precision, scale) => Some((precision - scale, *scale)),
            _ => None,
        }
    }

    pub fn decimal(whole_digits: u8, scale: u8) -> Type {
        Type::Decimal((whole_digits + scale).clamp(1, MAX_PRECISION), scale)
    }

    /// The narrowest type that holds the values of both.
    pub fn unify(&self, other: &Type) -> Option<Type> {
        match (self, other) {
            _ if self == other => Some(self.clone()),
            (Type::Null, ty) | (ty, Type::Null) => Some(ty.clone()),
            (Type::Float, ty) | (ty, Type::Float) => ty.is_number().then_some(Type::Float),
            (Type::Date, Type::Timestamp) | (Type::Timestamp, Type::Date) => Some(Type::Timestamp),
            (Type::List(a), Type::List(b)) => Some(Type::List(Box::new(a.unify(b)?))),
            (Type::Record(a), Type::Record(b)) if a.iter().map(|c| &c.name).eq(b.iter().map(|c| &c.name)) => {
                let columns = a.iter().zip(b).map(|(a, b)| Some(Column::new(&a.name, a.ty.unify(&b.ty)?)));
                columns.collect::<Option<_>>().map(Type::Record)
            }
            _ => self.digits().zip(other.digits()).map(|(a, b)| Type::decimal(a.0.max(b.0), a.1.max(b.1))),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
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
