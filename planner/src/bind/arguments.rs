//! Refuses the calls that DataFusion's signatures accept, but that could not give a useful result.
//!
//! Some signatures take any type, and leave the function to fail on every row. Others convert any value to text, so
//! that `reverse` of a list would reverse the list's printed form. The checks here report both as errors in the flow.

use arrow::datatypes::FieldRef;
use datafusion_common::ScalarValue;
use weir_dsl::Span;
use weir_values::{Zone, excerpt};

use super::collections::is_list_function;
use crate::{Expr, ExprKind, Result, Type};

/// The functions that accept lists and records. `concat` and `concat_ws` need no entry, because the binder has already
/// cast their arguments to strings.
pub(super) const ACCEPT_ANY_TYPE: [&str; 4] = ["greatest", "least", "named_struct", "struct"];

/// Whether the function `name` can work with arguments of these types. `parameters` are the types to which DataFusion
/// would convert them.
pub(super) fn have_fitting_types(name: &str, args: &[Expr], parameters: &[FieldRef]) -> bool {
    use Type::*;
    // A number, a bool, a date or a timestamp may be converted to its text, as in `lpad(id, 8, "0")`.
    let is_wrongly_converted = |(arg, parameter): (&Expr, &FieldRef)| {
        (arg.ty.is_nested() && !(arg.ty.is_bytes() && parameter.data_type().is_binary()))
            || (arg.ty == Duration && parameter.data_type().is_string())
    };
    if !ACCEPT_ANY_TYPE.contains(&name)
        && !is_list_function(name)
        && args.iter().zip(parameters).any(is_wrongly_converted)
    {
        return false;
    }

    let types: Vec<&Type> = args.iter().map(|arg| &arg.ty).collect();
    // The time functions take a value and then any number of patterns.
    let rest_are_strings = || types[1..].iter().all(|ty| **ty == String);
    match (name, &types[..]) {
        ("timezone", [_, value]) => matches!(value, Null | String | Date | Timestamp),
        ("to_date", [value, ..]) => !matches!(value, Bool | Duration) && rest_are_strings(),
        ("to_time", [value, ..]) => matches!(value, Null | String | Timestamp) && rest_are_strings(),
        ("to_unixtime", [String, ..]) => rest_are_strings(),
        ("to_unixtime", _) => matches!(types[..], [Null | Int | Float | Date | Timestamp]),
        (_, [value, ..]) if name.starts_with("to_timestamp") => {
            !matches!(value, Bool | Date | Duration) && rest_are_strings()
        }
        _ => true,
    }
}

/// Checks that the arguments which must be the same for all rows use no column, and that a literal time zone exists.
pub(super) fn check_constants(name: &str, args: &[Expr], span: Span) -> Result<()> {
    let (what, constants) = match (name, args) {
        ("date_trunc", [unit, _]) => ("unit", vec![unit]),
        ("date_bin", [length, _, origin @ ..]) => ("length and origin", origin.iter().chain([length]).collect()),
        ("encode" | "decode", [_, format]) if !matches!(format.kind, ExprKind::Literal(_)) => {
            return Err(span.error(format!("the format of `{name}` must be written out"), r#"write "hex" or "base64""#));
        }
        ("array_sort", [_, order @ ..]) => ("order", order.iter().collect()),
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
