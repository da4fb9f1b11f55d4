//! Binds the types that a flow writes: the schema of a source, and the target of a cast.
//!
//! A schema's types may have options, such as `timestamp(unit: ms)`. They say how the column's text is parsed, and are
//! kept in its [`Field`]. They are no part of its [`Type`].

use chrono::format::StrftimeItems;
use weir_dsl::Diagnostic;
use weir_dsl::ast::{Call, FieldDecl, TypeExpr};
use weir_values::{MAP_KEY, MAP_VALUE, Zone};

use crate::options::ConstantEvaluator;
use crate::{Field, Options, Result, Settings, Type, Value};

const TYPE_NAMES: [&str; 9] = ["bool", "int", "float", "decimal", "string", "bytes", "date", "timestamp", "map"];
/// Names that other languages give to types, each with weir's name. They are not accepted, and serve only for hints.
const FOREIGN_TYPE_NAMES: [(&str, &str); 13] = [
    ("boolean", "bool"),
    ("integer", "int"),
    ("bigint", "int"),
    ("long", "int"),
    ("double", "float"),
    ("text", "string"),
    ("varchar", "string"),
    ("str", "string"),
    ("binary", "bytes"),
    ("varbinary", "bytes"),
    ("blob", "bytes"),
    ("bytea", "bytes"),
    ("datetime", "timestamp"),
];
/// Each choice of `unit:`, with the power of ten that converts it to nanoseconds.
const TIME_UNITS: [(&str, u8); 4] = [("s", 9), ("ms", 6), ("us", 3), ("ns", 0)];

/// Binds the columns of a schema, or the fields of a record type.
pub(crate) fn bind_schema(
    declared: &[FieldDecl],
    constants: &ConstantEvaluator,
    settings: &Settings,
) -> Result<Vec<Field>> {
    let mut fields: Vec<Field> = Vec::new();
    for FieldDecl { name, ty, not_null } in declared {
        if fields.iter().any(|field| field.name == name.text) {
            return Err(name.span.error(format!("`{}` is declared twice", name.text), "remove one"));
        }
        fields.push(Field { name: name.text.clone(), not_null: *not_null, ..unnamed_field(ty, constants, settings)? });
    }
    Ok(fields)
}

/// Binds a type of a Python function.
pub(crate) fn declared_type(ty: &TypeExpr, constants: &ConstantEvaluator, settings: &Settings) -> Result<Type> {
    Ok(unnamed_field(ty, constants, settings)?.ty)
}

/// Binds the type after the `as` of a cast. Only the types within it may have named options, for reading JSON.
pub(super) fn cast_target(ty: &TypeExpr, constants: &ConstantEvaluator, settings: &Settings) -> Result<Field> {
    if let TypeExpr::Named(call) = ty
        && call.args.iter().any(|arg| arg.name.is_some())
    {
        return Err(call
            .span
            .error("a cast takes no options", "use `to_timestamp(text, format)` or `to_timestamp_millis(x)`"));
    }
    unnamed_field(ty, constants, settings)
}

/// Binds a type with its options. The caller fills in the field's name, and whether it is nullable.
fn unnamed_field(ty: &TypeExpr, constants: &ConstantEvaluator, settings: &Settings) -> Result<Field> {
    let mut time = settings.time_format();
    let (ty, children) = match ty {
        _ if let Some([key, value]) = ty.as_map() => {
            let bind = |name: &str, ty| Ok(Field { name: name.into(), ..unnamed_field(ty, constants, settings)? });
            let entry = vec![bind(MAP_KEY, &key.ty)?, bind(MAP_VALUE, &value.ty)?];
            if !entry[0].ty.is_map_key() {
                let message = format!("a map's keys cannot be {}", entry[0].ty);
                return Err(key.name.span.error(message, "they are strings or ints: map(string, int)"));
            }
            let entry_type = Type::Record(entry.iter().map(Field::column).collect());
            let entry = Field { children: entry, ..Field::plain("", entry_type.clone(), &time) };
            (Type::List(Box::new(entry_type)), vec![entry])
        }
        TypeExpr::Record(declared) => {
            let children = bind_schema(declared, constants, settings)?;
            (Type::Record(children.iter().map(Field::column).collect()), children)
        }
        TypeExpr::List(element) => {
            let element = unnamed_field(element, constants, settings)?;
            (Type::List(Box::new(element.ty.clone())), vec![element])
        }
        TypeExpr::Named(call) => {
            let options = constants.call(call)?;
            let ty = scalar_type(call, &options)?;
            match ty {
                Type::Timestamp => options.expect(0, &["unit", "tz", "format"], "timestamp(unit: ms)")?,
                Type::Date => options.expect(0, &["format"], r#"date(format: "%d/%m/%Y")"#)?,
                Type::Decimal(..) => {}
                _ => options.expect(0, &[], &call.name.text)?,
            }
            time.zone = options.read("tz", Value::zone)?.map_or(time.zone, Zone::declared);
            time.unit_places = options.read("unit", |unit| unit.one_of("unit", &TIME_UNITS))?;
            time.pattern = options.read("format", strftime_pattern)?;
            (ty.clone(), Field::plain("", ty, &time).children)
        }
    };
    Ok(Field { name: String::new(), ty, not_null: false, time, children })
}

/// Returns the type that `call` names. `options` are the call's evaluated arguments.
fn scalar_type(call: &Call, options: &Options) -> Result<Type> {
    Ok(match call.name.text.as_str() {
        "bool" => Type::Bool,
        "int" => Type::Int,
        "float" => Type::Float,
        "string" => Type::String,
        "bytes" => Type::bytes(),
        "map" => {
            return Err(call.span.error("a map has a type for its keys, and one for its values", "map(string, int)"));
        }
        "date" => Type::Date,
        "timestamp" => Type::Timestamp,
        "decimal" => {
            options.expect(2, &[], "decimal(12, 2)")?;
            let precision = options.positional[0].int(1, 38)?;
            let scale = options.positional[1].int(0, precision)?;
            Type::Decimal(precision as u8, scale as u8)
        }
        name => {
            let mut error = Diagnostic::unknown(call.name.span, "type", name, TYPE_NAMES);
            if let Some((_, ours)) = FOREIGN_TYPE_NAMES.iter().find(|(other, _)| name.eq_ignore_ascii_case(other)) {
                error.hint = format!("did you mean `{ours}`?");
            }
            return Err(error);
        }
    })
}

/// Reads the option `format:`, which must be a valid pattern with at least one specifier.
fn strftime_pattern(value: &Value) -> Result<String> {
    let pattern = value.text()?;
    match StrftimeItems::new(pattern).parse() {
        Ok(_) if pattern.contains('%') => Ok(pattern.to_string()),
        _ => Err(value.wrong("a strftime pattern", r#""%d/%m/%Y %H:%M""#)),
    }
}
