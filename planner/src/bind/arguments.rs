//! Refuses the calls that DataFusion's signatures let through by mistake.
//!
//! Some signatures take any type, and leave the function to fail on every row. Others turn any value into text, so that
//! `reverse` of a list would reverse the way that the list is printed.

use arrow::datatypes::FieldRef;
use datafusion_common::ScalarValue;
use weir_dsl::Span;

use crate::{Expr, ExprKind, Result, Type};
use weir_values::{Zone, excerpt};

/// The functions that take lists and records. `concat` and `concat_ws` are given their text.
const OF_ANY_TYPE: [&str; 4] = ["greatest", "least", "named_struct", "struct"];

/// Whether the function can work with arguments of these types. `parameters` are what DataFusion converts them to.
pub fn have_fitting_types(name: &str, args: &[Expr], parameters: &[FieldRef]) -> bool {
    use Type::*;
    // A number, a bool, a date or a timestamp may stand for its text, as in `lpad(id, 8, "0")`.
    let is_misread = |(arg, parameter): (&Expr, &FieldRef)| {
        arg.ty.is_nested() || (arg.ty == Duration && parameter.data_type().is_string())
    };
    if !OF_ANY_TYPE.contains(&name) && args.iter().zip(parameters).any(is_misread) {
        return false;
    }
    let types: Vec<&Type> = args.iter().map(|arg| &arg.ty).collect();
    let has_patterns_only = || types[1..].iter().all(|ty| **ty == String);
    match (name, &types[..]) {
        ("timezone", [_, value]) => matches!(value, Null | String | Date | Timestamp),
        ("to_date", [value, ..]) => !matches!(value, Bool | Duration) && has_patterns_only(),
        ("to_time", [value, ..]) => matches!(value, Null | String | Timestamp) && has_patterns_only(),
        ("to_unixtime", [String, ..]) => has_patterns_only(),
        ("to_unixtime", _) => matches!(types[..], [Null | Int | Float | Date | Timestamp]),
        (_, [value, ..]) if name.starts_with("to_timestamp") => {
            !matches!(value, Bool | Date | Duration) && has_patterns_only()
        }
        _ => true,
    }
}

/// Checks the arguments that have to be the same for all rows.
pub fn check_constants(name: &str, args: &[Expr], span: Span) -> Result<()> {
    let (what, constants) = match (name, args) {
        ("date_trunc", [unit, _]) => ("unit", vec![unit]),
        ("date_bin", [length, _, origin @ ..]) => ("length and origin", origin.iter().chain([length]).collect()),
        ("to_time", [text, patterns @ ..]) if text.ty == Type::String => ("patterns", patterns.iter().collect()),
        ("timezone", [Expr { kind: ExprKind::Literal(ScalarValue::Utf8(Some(zone))), .. }, _])
            if Zone::named(zone).is_none() =>
        {
            let message = format!("unknown time zone {}", excerpt(zone));
            return Err(span.error(message, "write a name such as \"Asia/Tokyo\", or an offset such as \"+09:00\""));
        }
        _ => return Ok(()),
    };
    if constants.iter().all(|constant| constant.columns().is_empty()) {
        return Ok(());
    }
    Err(span.error(format!("the {what} of `{name}` cannot come from a column"), "write a literal, or use a param"))
}
