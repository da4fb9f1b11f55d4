//! Reads the rows that a test writes out. A value is held to the rules of a source: nothing is rounded or guessed.

use weir_dsl::Diagnostic;
use weir_dsl::ast::Literal;

use crate::{Cell, Constant, Field, Result, Type, Value};
use weir_values::{
    Misfit, TimeFormat, parse_bool, parse_date, parse_decimal, parse_float, parse_int, parse_timestamp, write_decimal,
};

/// The value that a record has for each of `fields`.
pub fn named<'a>(record: &'a Value, fields: &[Field]) -> Result<Vec<Option<&'a Value>>> {
    let Constant::Record(entries) = &record.constant else {
        return Err(record.wrong("a record", r#"{ product: "a", amount: 9 }"#));
    };
    let mut values = vec![None; fields.len()];
    for (name, value) in entries {
        let unknown = || Diagnostic::unknown(value.span, "column", name, fields.iter().map(|field| &*field.name));
        values[fields.iter().position(|field| field.name == *name).ok_or_else(unknown)?] = Some(value);
    }
    Ok(values)
}

/// A field that `record` leaves out is null.
pub fn cells(record: &Value, values: &[Option<&Value>], fields: &[Field]) -> Result<Vec<Cell>> {
    let each = |(value, field): (&Option<&Value>, &Field)| match value {
        Some(value) => cell(value, field),
        None => null(record, field),
    };
    values.iter().zip(fields).map(each).collect()
}

fn null(place: &Value, field: &Field) -> Result<Cell> {
    match field.not_null {
        true => Err(place.span.error(format!("`{}` is declared `not null`", field.name), "give it a value")),
        false => Ok(Cell::Null),
    }
}

pub fn cell(value: &Value, field: &Field) -> Result<Cell> {
    let literal = match (&value.constant, &field.ty) {
        (Constant::Literal(Literal::Null), _) => return null(value, field),
        (Constant::Literal(Literal::Duration(micros)), Type::Duration) => return Ok(Cell::Int(*micros)),
        (Constant::List(items), Type::List(_)) => {
            return items.iter().map(|item| cell(item, &field.children[0])).collect::<Result<_>>().map(Cell::List);
        }
        (Constant::Record(_), Type::Record(_)) => {
            return cells(value, &named(value, &field.children)?, &field.children).map(Cell::Record);
        }
        (Constant::Literal(literal), _) => Some(literal),
        _ => None,
    };
    let text = literal.and_then(spelling).ok_or_else(|| value.wrong(&field.ty.to_string(), example(&field.ty)))?;
    scalar(&text, field).map_err(|misfit| {
        let column = if field.name.is_empty() { String::new() } else { format!("`{}`: ", field.name) };
        value.span.error(column + &misfit.describe(&text, &field.ty), format!("for example: {}", example(&field.ty)))
    })
}

fn spelling(literal: &Literal) -> Option<String> {
    Some(match literal {
        Literal::String(text) => text.clone(),
        Literal::Bool(value) => value.to_string(),
        Literal::Integer(value) => value.to_string(),
        Literal::Float(value) => value.to_string(),
        Literal::Decimal { unscaled, scale } => {
            let mut text = Vec::new();
            write_decimal(*unscaled, *scale, &mut text);
            String::from_utf8_lossy(&text).into_owned()
        }
        Literal::Null | Literal::Duration(_) | Literal::Size(_) => return None,
    })
}

fn scalar(text: &str, field: &Field) -> std::result::Result<Cell, Misfit> {
    // ISO 8601 serves for a time, however its source spells it.
    let (bytes, iso) = (text.as_bytes(), TimeFormat { pattern: None, ..field.time.clone() });
    Ok(match field.ty {
        Type::String => Cell::Text(text.into()),
        Type::Bool => Cell::Int(parse_bool(bytes)?.into()),
        Type::Int => Cell::Int(parse_int(bytes)?),
        Type::Float => Cell::Float(parse_float(bytes)?),
        Type::Decimal(precision, scale) => Cell::Decimal(parse_decimal(bytes, precision, scale)?),
        Type::Timestamp => Cell::Int(
            parse_timestamp(bytes, &field.time).or_else(|misfit| parse_timestamp(bytes, &iso).or(Err(misfit)))?,
        ),
        Type::Date => {
            Cell::Int(parse_date(bytes, &field.time).or_else(|misfit| parse_date(bytes, &iso).or(Err(misfit)))?.into())
        }
        Type::Null | Type::Duration | Type::Record(_) | Type::List(_) => return Err(Misfit::Syntax),
    })
}

fn example(ty: &Type) -> &'static str {
    match ty {
        Type::Null => "null",
        Type::Bool => "true",
        Type::Int => "10",
        Type::Float | Type::Decimal(..) => "1.5",
        Type::String => r#""a""#,
        Type::Date => r#""2026-01-01""#,
        Type::Timestamp => r#""2026-01-01T10:00:00Z""#,
        Type::Duration => "5s",
        Type::Record(_) => "{ name: value }",
        Type::List(_) => "[1, 2]",
    }
}
