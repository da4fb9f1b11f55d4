//! The typing rules of `cast` and `try_cast`.

use weir_dsl::Span;

use super::Binder;
use crate::functions::{Plain, bytes};
use crate::{BoundFunction, Expr, ExprKind, Field, Result, Type};

/// Whether the engine's own cast converts `from` to `to`.
fn can_cast(from: &Type, to: &Type) -> bool {
    use Type::*;
    match (from, to) {
        (Null, _) | (Date | Timestamp, Date | Timestamp) | (Bool, Int) | (Int, Bool) | (Duration, Int | Float) => true,
        _ if from.is_bytes() || to.is_bytes() => from == to,
        // Other keys might be equal, or in another order.
        (List(_), List(_)) if from.as_map().map(|(key, _)| key) != to.as_map().map(|(key, _)| key) => false,
        (List(from), List(to)) => can_cast(from, to),
        (Record(from), Record(to)) => {
            from.len() == to.len() && from.iter().zip(to).all(|(a, b)| a.name == b.name && can_cast(&a.ty, &b.ty))
        }
        (_, String) => true,
        (String, _) => !to.is_nested() && *to != Duration,
        _ => from == to || from.is_number() && to.is_number(),
    }
}

/// Converts a value to a string, as a function of text needs it.
pub(crate) fn as_text(value: Expr) -> Expr {
    if !value.ty.is_bytes() {
        return value.cast(&Type::String);
    }
    BoundFunction::built_in("cast", Plain(bytes::to_text)).called_with(vec![value], Type::String)
}

/// Writes all that decides how JSON is read as `field`, for fingerprints.
fn reading_rules(field: &Field) -> String {
    let children: Vec<String> = field.children.iter().map(reading_rules).collect();
    format!("{} {}({})", crate::fingerprint::time_formats(field), field.not_null, children.join(","))
}

impl Binder<'_> {
    /// Builds a cast that the user wrote. With `or_null`, as in `try_cast`, a value that does not fit gives null and
    /// does not fail.
    pub(super) fn bind_cast(&self, value: Expr, target: &Field, or_null: bool, span: Span) -> Result<Expr> {
        let to = &target.ty;
        let function = match (&value.ty, to) {
            (from, _) if can_cast(from, to) => {
                let try_cast = |value| Expr::new(ExprKind::Cast { or_null }, vec![value], to.clone());
                return Ok(if or_null { try_cast(value) } else { value.cast(to) });
            }
            (from, Type::String) if from.is_bytes() && or_null => {
                BoundFunction::built_in("try_cast", Plain(bytes::to_text_or_null))
            }
            (from, Type::String) if from.is_bytes() => return Ok(as_text(value)),
            (Type::String, _) if to.is_bytes() => BoundFunction::built_in("cast", Plain(bytes::from_text)),
            (Type::String, _) if to.is_nested() => BoundFunction {
                name: "cast".into(),
                identity: format!("read json {or_null} as {to} {}", reading_rules(target)),
                implementation: self.declarations.extensions("a cast of JSON", span)?.json_reader(target, or_null),
            },
            (from, _) => {
                let hint = match (from, to) {
                    (_, Type::Timestamp) => "name the unit: `to_timestamp_seconds(x)` or `to_timestamp_millis(x)`",
                    (Type::Timestamp, _) => "`to_unixtime(x)` gives seconds since 1970",
                    _ => "cast it to string first, if its text is what you want",
                };
                return Err(span.error(format!("cannot cast {from} to {to}"), hint));
            }
        };
        Ok(function.called_with(vec![value], to.clone()))
    }
}
