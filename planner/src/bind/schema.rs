//! Declared columns and their types.

use chrono::format::StrftimeItems;
use weir_dsl::Diagnostic;
use weir_dsl::ast::{FieldDecl, TypeExpr};

use crate::options::Constants;
use crate::{Field, Result, Settings, Type, Value};
use weir_values::Zone;

const TYPES: [&str; 7] = ["bool", "int", "float", "decimal", "string", "date", "timestamp"];
const OTHER_NAMES: [(&str, &str); 9] = [
    ("boolean", "bool"),
    ("integer", "int"),
    ("bigint", "int"),
    ("long", "int"),
    ("double", "float"),
    ("text", "string"),
    ("varchar", "string"),
    ("str", "string"),
    ("datetime", "timestamp"),
];
const UNITS: [(&str, u8); 4] = [("s", 9), ("ms", 6), ("us", 3), ("ns", 0)];

pub(crate) fn fields(declared: &[FieldDecl], constants: &Constants, settings: &Settings) -> Result<Vec<Field>> {
    let mut fields: Vec<Field> = Vec::new();
    for FieldDecl { name, ty, not_null } in declared {
        if fields.iter().any(|field| field.name == name.text) {
            return Err(name.span.error(format!("`{}` is declared twice", name.text), "remove one"));
        }
        fields.push(Field { name: name.text.clone(), not_null: *not_null, ..field(ty, constants, settings)? });
    }
    Ok(fields)
}

/// The target of a cast, which has no say in how text is read.
pub fn plain_type(ty: &TypeExpr, constants: &Constants, settings: &Settings) -> Result<Type> {
    if let TypeExpr::Named(call) = ty
        && call.args.iter().any(|arg| arg.name.is_some())
    {
        return Err(call
            .span
            .error("a cast takes no options", "use `to_timestamp(text, format)` or `to_timestamp_millis(x)`"));
    }
    Ok(field(ty, constants, settings)?.ty)
}

fn field(ty: &TypeExpr, constants: &Constants, settings: &Settings) -> Result<Field> {
    let mut time = settings.time_format();
    let (ty, children) = match ty {
        TypeExpr::Record(declared) => {
            let children = fields(declared, constants, settings)?;
            (Type::Record(children.iter().map(Field::column).collect()), children)
        }
        TypeExpr::List(element) => {
            let element = field(element, constants, settings)?;
            (Type::List(Box::new(element.ty.clone())), vec![element])
        }
        TypeExpr::Named(call) => {
            let (name, options) = (call.name.text.as_str(), constants.call(call)?);
            let ty = match name {
                "bool" => Type::Bool,
                "int" => Type::Int,
                "float" => Type::Float,
                "string" => Type::String,
                "date" => Type::Date,
                "timestamp" => Type::Timestamp,
                "decimal" => {
                    options.expect(2, &[], "decimal(12, 2)")?;
                    let precision = options.positional[0].int(1, 38)?;
                    Type::Decimal(precision as u8, options.positional[1].int(0, precision)? as u8)
                }
                _ => {
                    let mut error = Diagnostic::unknown(call.name.span, "type", name, TYPES);
                    if let Some((_, ours)) = OTHER_NAMES.iter().find(|(other, _)| name.eq_ignore_ascii_case(other)) {
                        error.hint = format!("did you mean `{ours}`?");
                    }
                    return Err(error);
                }
            };
            match ty {
                Type::Timestamp => options.expect(0, &["unit", "tz", "format"], "timestamp(unit: ms)")?,
                Type::Date => options.expect(0, &["format"], r#"date(format: "%d/%m/%Y")"#)?,
                Type::Decimal(..) => {}
                _ => options.expect(0, &[], name)?,
            }
            time.zone = options.read("tz", Value::zone)?.map_or(time.zone, Zone::declared);
            time.unit_places = options.read("unit", |unit| unit.one_of("unit", &UNITS))?;
            time.pattern = options.read("format", pattern)?;
            (ty, Vec::new())
        }
    };
    Ok(Field { name: String::new(), ty, not_null: false, time, children })
}

fn pattern(value: &Value) -> Result<String> {
    let pattern = value.text()?;
    match StrftimeItems::new(pattern).parse() {
        Ok(_) if pattern.contains('%') => Ok(pattern.to_string()),
        _ => Err(value.wrong("a strftime pattern", r#""%d/%m/%Y %H:%M""#)),
    }
}
