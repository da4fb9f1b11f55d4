//! Converts the rows that a test writes out to typed cells.
//!
//! A value is parsed by the same rules as in a source, so nothing is rounded or guessed.

use std::collections::BTreeMap;

use weir_dsl::Diagnostic;
use weir_dsl::ast::Literal;

use crate::{Cell, Constant, Field, Result, Type, Value};
use weir_values::{
    Misfit, TimeFormat, base64_to_digits, parse_bool, parse_date, parse_decimal, parse_float, parse_int,
    parse_timestamp, write_decimal,
};

/// Returns the value that `record` has for each of `fields`, if any. Fails if it has a name that is no field.
pub(super) fn values_by_field<'a>(record: &'a Value, fields: &[Field]) -> Result<Vec<Option<&'a Value>>> {
    let Constant::Record(entries) = &record.constant else {
        return Err(record.wrong("a record", r#"{ product: "a", amount: 9 }"#));
    };
    let mut values = vec![None; fields.len()];
    for (name, value) in entries {
        let Some(index) = fields.iter().position(|field| field.name == *name) else {
            return Err(Diagnostic::unknown(value.span, "column", name, fields.iter().map(|field| &*field.name)));
        };
        values[index] = Some(value);
    }
    Ok(values)
}

/// Converts the `values` that [`values_by_field`] found in `record`. A field that the record leaves out is null.
pub(super) fn cells(record: &Value, values: &[Option<&Value>], fields: &[Field]) -> Result<Vec<Cell>> {
    let convert = |(value, field): (&Option<&Value>, &Field)| match value {
        Some(value) => cell(value, field),
        None => null_cell(record, field),
    };
    values.iter().zip(fields).map(convert).collect()
}

/// Returns a null for `field`, or an error that points at `written` if the field cannot be null.
fn null_cell(written: &Value, field: &Field) -> Result<Cell> {
    if field.not_null {
        return Err(written.span.error(format!("`{}` is declared `not null`", field.name), "give it a value"));
    }
    Ok(Cell::Null)
}

/// Converts one value to the type of `field`.
pub(super) fn cell(value: &Value, field: &Field) -> Result<Cell> {
    let literal = match (&value.constant, &field.ty) {
        (Constant::Literal(Literal::Null), _) => return null_cell(value, field),
        (Constant::Literal(Literal::Duration(micros)), Type::Duration) => return Ok(Cell::Int(*micros)),
        (Constant::Record(entries), ty) if ty.as_map().is_some() => return map_cell(entries, &field.children[0]),
        (Constant::Literal(literal @ Literal::String(_)), ty) if ty.is_bytes() => Some(literal),
        (_, ty) if ty.is_bytes() || ty.as_map().is_some() => None,
        (Constant::List(items), Type::List(_)) => {
            return items.iter().map(|item| cell(item, &field.children[0])).collect::<Result<_>>().map(Cell::List);
        }
        (Constant::Record(_), Type::Record(_)) => {
            return cells(value, &values_by_field(value, &field.children)?, &field.children).map(Cell::Record);
        }
        (Constant::Literal(literal), _) => Some(literal),
        _ => None,
    };
    let text = literal.and_then(literal_text).ok_or_else(|| value.wrong(&field.ty.to_string(), example(&field.ty)))?;
    parse_scalar(&text, field).map_err(|misfit| {
        let column = if field.name.is_empty() { String::new() } else { format!("`{}`: ", field.name) };
        value.span.error(column + &misfit.describe(&text, &field.ty), format!("for example: {}", example(&field.ty)))
    })
}

/// Converts the fields of a record to the entries of a map, in the order of their keys. `entry` describes one entry.
fn map_cell(written: &[(String, Value)], entry: &Field) -> Result<Cell> {
    let has_int_keys = entry.children[0].ty == Type::Int;
    let value_field = Field { name: String::new(), ..entry.children[1].clone() };
    let mut by_number = BTreeMap::new();
    let mut by_text = BTreeMap::new();
    for (key, value) in written {
        let converted = cell(value, &value_field)?;
        if has_int_keys {
            let number = parse_int(key.as_bytes()).map_err(|misfit| {
                value.span.error(format!("the key {}", misfit.describe(key, &Type::Int)), "for example: { `1`: value }")
            })?;
            by_number.insert(number, Cell::Record(vec![Cell::Int(number), converted]));
        } else {
            by_text.insert(key, Cell::Record(vec![Cell::Text(key.clone()), converted]));
        }
    }
    Ok(Cell::List(if has_int_keys { by_number.into_values().collect() } else { by_text.into_values().collect() }))
}

/// Writes a literal as a source would have it. Returns `None` for a kind of literal that no source has as text.
fn literal_text(literal: &Literal) -> Option<String> {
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

fn parse_scalar(text: &str, field: &Field) -> std::result::Result<Cell, Misfit> {
    let bytes = text.as_bytes();
    // A test may write a time in ISO 8601, whatever format its source declares.
    let iso = TimeFormat { pattern: None, ..field.time.clone() };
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
        _ if field.ty.is_bytes() => Cell::Record(vec![Cell::Text(base64_to_digits(bytes).ok_or(Misfit::Syntax)?)]),
        Type::Null | Type::Duration | Type::Record(_) | Type::List(_) => return Err(Misfit::Syntax),
    })
}

/// Returns a value of type `ty` for a hint.
fn example(ty: &Type) -> &'static str {
    match ty {
        _ if ty.is_bytes() => r#""aGk=", which is base64"#,
        _ if ty.as_map().is_some() => "{ key: value }",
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
