//! Translates typed expressions to Flink SQL.
//!
//! Flink's own operator is used wherever it gives weir's result for every value. Where it would round, wrap around or
//! order differently, the SQL calls a `weir_` function of weir's jar. An expression that neither can compute is
//! refused.
//!
//! In the methods here, `columns` holds the SQL for each column of the expression's input.

use datafusion_common::ScalarValue;
use weir_planner::{Arithmetic, Comparison, Expr, ExprKind, Type};
use weir_values::{TimeFormat, parse_date, parse_timestamp, write_date, write_decimal, write_timestamp};

use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::translator::{Purpose, Translator};
use crate::sql::{self, operand};

/// The widest decimal result that is left to Flink's own arithmetic. Flink gives a result one more digit than weir
/// does, and rounds it or gives null when that is more than 38.
const MAX_NATIVE_PRECISION: u8 = 36;

/// Returns the SQL symbol of a comparison.
pub(super) fn comparison_symbol(op: Comparison) -> &'static str {
    match op {
        Comparison::Equal => "=",
        Comparison::NotEqual => "<>",
        Comparison::Less => "<",
        Comparison::LessOrEqual => "<=",
        Comparison::Greater => ">",
        Comparison::GreaterOrEqual => ">=",
    }
}

/// Returns a literal's value as weir writes it, except that a duration is in microseconds and a float has an exponent.
/// Returns `None` for null.
pub(super) fn literal_text(value: &ScalarValue) -> Option<String> {
    let mut text = Vec::new();
    match value {
        _ if value.is_null() => return None,
        ScalarValue::Decimal128(Some(unscaled), _, scale) => write_decimal(*unscaled, *scale as u8, &mut text),
        ScalarValue::TimestampMicrosecond(Some(instant), _) => write_timestamp(*instant, &mut text),
        ScalarValue::Date32(Some(days)) => write_date(*days, &mut text),
        ScalarValue::Float64(Some(number)) => return Some(format!("{number:e}")),
        _ => return Some(value.to_string()),
    }
    Some(String::from_utf8_lossy(&text).into_owned())
}

/// Whether Flink may order values of this type differently from weir. Its order of floats has no position for NaN, and
/// it may compare strings as UTF-16.
pub(super) fn flink_orders_differently(ty: &Type) -> bool {
    matches!(ty, Type::Float | Type::String) || ty.is_nested()
}

/// Converts the SQL for a duration from microseconds to seconds, which is the unit in which weir writes durations.
pub(super) fn in_seconds(micros: &str) -> String {
    format!("weir_exact({micros}, '*', 0.000001)")
}

/// Whether `sql` calls a function of the jar that can fail for some row.
///
/// Flink may evaluate the parts of a condition in any order. A part that can fail is therefore put in a `CASE`, so that
/// it is not evaluated in rows where weir would have skipped it.
fn can_fail(sql: &str) -> bool {
    sql.replace("weir_compare(", "").contains("weir_")
}

/// Compares `a` and `b`, which have the type `ty`. Equality of strings does not depend on their order, so it is left to
/// Flink.
fn compare(op: Comparison, ty: &Type, a: &str, b: &str) -> String {
    let is_equality = matches!(op, Comparison::Equal | Comparison::NotEqual);
    if flink_orders_differently(ty) && !(is_equality && *ty == Type::String) {
        return format!("weir_compare({a}, {b}) {} 0", comparison_symbol(op));
    }
    format!("{} {} {}", operand(a), comparison_symbol(op), operand(b))
}

/// Writes the element of `list` at `place`, which counts from 1. It is null if there is none.
fn element_at(list: &str, place: &str) -> String {
    let element = format!("{list}[CAST(GREATEST({place}, 1) AS INT)]");
    format!("CASE WHEN {place} BETWEEN 1 AND CARDINALITY({list}) THEN {element} END")
}

impl Translator<'_> {
    /// Translates `expr` so that it has exactly its type in Flink too. Without a cast, Flink gives a literal the
    /// narrowest type that holds it.
    pub(super) fn exactly_typed_expr(&mut self, expr: &Expr, columns: &[String]) -> Result<String> {
        let value = self.expr(expr, columns)?;
        let may_have_other_type = match &expr.kind {
            ExprKind::Literal(literal) => !literal.is_null(),
            kind => matches!(kind, ExprKind::If | ExprKind::Coalesce),
        };
        Ok(if may_have_other_type && expr.ty != Type::Bool { sql::cast(&value, &expr.ty) } else { value })
    }

    pub(super) fn exactly_typed_exprs(&mut self, exprs: &[Expr], columns: &[String]) -> Result<Vec<String>> {
        exprs.iter().map(|expr| self.exactly_typed_expr(expr, columns)).collect()
    }

    /// Translates `expr`. In Flink the result may have a narrower type than in weir, which [`Self::exactly_typed_expr`]
    /// prevents.
    pub(super) fn expr(&mut self, expr: &Expr, columns: &[String]) -> Result<String> {
        use ExprKind::*;
        let args = match &expr.kind {
            Call(function) => return self.scalar_call(function, expr, columns),
            List | Record => self.exactly_typed_exprs(&expr.args, columns)?,
            Arithmetic(_) if matches!(expr.ty, Type::Decimal(..)) => self.exactly_typed_exprs(&expr.args, columns)?,
            _ => expr.args.iter().map(|arg| self.expr(arg, columns)).collect::<Result<_>>()?,
        };
        let operands: Vec<String> = args.iter().map(|arg| operand(arg)).collect();
        Ok(match (&expr.kind, &operands[..]) {
            (Column(index), _) => columns[*index].clone(),
            (Literal(value), _) => self.literal(value, &expr.ty),
            (Not, [a]) => format!("NOT {a}"),
            (And, [a, b]) if can_fail(b) => format!("CASE WHEN {a} IS FALSE THEN FALSE ELSE {a} AND {b} END"),
            (Or, [a, b]) if can_fail(b) => format!("CASE WHEN {a} THEN TRUE ELSE {a} OR {b} END"),
            (And, [a, b]) => format!("{a} AND {b}"),
            (Or, [a, b]) => format!("{a} OR {b}"),
            (IsNull, [a]) => format!("{a} IS NULL"),
            (Compare(op), _) => compare(*op, &expr.args[0].ty, &args[0], &args[1]),
            (In, [_]) => "FALSE".into(),
            // Flink's `IN` cannot be used for a type whose equality needs `weir_compare`.
            (In, [a, ..]) if expr.args[0].ty == Type::Float || expr.args[0].ty.is_nested() => {
                let tests = args[1..].iter().map(|b| compare(Comparison::Equal, &expr.args[0].ty, a, b));
                tests.collect::<Vec<_>>().join(" OR ")
            }
            (In, [a, ..]) => format!("{a} IN ({})", sql::comma_separated(&args[1..])),
            (Arithmetic(op), _) => arithmetic(*op, &expr.ty, &args[0], &args[1]),
            (If, _) if matches!(&expr.args[2].kind, Literal(value) if value.is_null()) => {
                format!("CASE WHEN {} THEN {} END", args[0], args[1])
            }
            (If, _) => format!("CASE WHEN {} THEN {} ELSE {} END", args[0], args[1], args[2]),
            (Coalesce, [first @ .., last]) if !first.is_empty() && args[1..].iter().any(|arg| can_fail(arg)) => {
                let whens: String = first.iter().map(|a| format!("WHEN {a} IS NOT NULL THEN {a} ")).collect();
                format!("CASE {whens}ELSE {last} END")
            }
            (Coalesce, _) => format!("COALESCE({})", sql::comma_separated(&args)),
            (Cast { or_null }, _) => self.cast(&args[0], &expr.args[0].ty, &expr.ty, *or_null)?,
            (Field(index), _) => match &expr.args[0].ty {
                Type::Record(fields) => format!("({}).{}", args[0], sql::quote_identifier(&fields[*index].name)),
                _ => sql::cast("NULL", &expr.ty),
            },
            (Index, [list, index]) if matches!(expr.args[1].kind, Literal(ScalarValue::Int64(Some(0..)))) => {
                element_at(list, index)
            }
            // A negative index counts from the end.
            (Index, [list, index]) => element_at(
                list,
                &format!("(CASE WHEN {index} < 0 THEN CARDINALITY({list}) + {index} + 1 ELSE {index} END)"),
            ),
            (List, [_, ..]) => sql::cast(&format!("ARRAY[{}]", sql::comma_separated(&args)), &expr.ty),
            (Record, [_, ..]) => sql::cast(&format!("ROW({})", sql::comma_separated(&args)), &expr.ty),
            (Now, _) => {
                self.warn(
                    "the clock is that of each machine, and is read for each row",
                    "use a time that the rows have",
                );
                "weir_now()".into()
            }
            _ => return self.refuse("Flink SQL has no empty list or record", KEEP_ON_WEIR),
        })
    }

    /// Returns a placeholder for `value` if it is a date or timestamp that the planner parsed from a secret, and the
    /// script is for printing. The time is written differently from the secret's text, so a search for that text would
    /// miss it.
    pub(super) fn secret_time_placeholder(&self, value: &ScalarValue) -> Option<String> {
        let format = TimeFormat { zone: self.settings.timezone.clone(), ..TimeFormat::default() };
        let name = self.secrets.find(|text| match value {
            ScalarValue::TimestampMicrosecond(at @ Some(_), _) => parse_timestamp(text.as_bytes(), &format).ok() == *at,
            ScalarValue::Date32(day @ Some(_)) => parse_date(text.as_bytes(), &format).ok() == *day,
            _ => false,
        });
        name.filter(|_| self.purpose == Purpose::Printing).map(|name| format!("${{{name}, in UTC}}"))
    }

    fn literal(&self, value: &ScalarValue, ty: &Type) -> String {
        let Some(text) = literal_text(value) else { return sql::cast("NULL", ty) };
        if let Some(placeholder) = self.secret_time_placeholder(value) {
            return sql::cast(&sql::string_literal(&placeholder), ty);
        }
        match ty {
            Type::String => self.masked_literal(&text),
            Type::Bool => text.to_uppercase(),
            Type::Date => format!("DATE '{text}'"),
            Type::Timestamp => format!("TIMESTAMP '{}'", text.replace('T', " ").replace('Z', "")),
            _ => text,
        }
    }

    /// Converts the SQL `value` from one type to another by weir's rules. With `or_null`, a value that does not fit
    /// gives null.
    ///
    /// Flink's `CAST` is used where it gives the same result for every value, and the jar's `weir_cast` or
    /// `weir_try_cast` otherwise.
    pub(super) fn cast(&self, value: &str, from: &Type, to: &Type, or_null: bool) -> Result<String> {
        // This tests whether `to` is a decimal with at least these numbers of digits before and after the point.
        let target_holds = |whole: u8, scale: u8| matches!(to, Type::Decimal(p, s) if *s >= scale && p - s >= whole);
        match from {
            _ if from == to => return Ok(value.into()),
            Type::Null => return Ok(sql::cast("NULL", to)),
            Type::Int | Type::Decimal(..) if *to == Type::Float => return Ok(sql::cast(value, to)),
            Type::Int if target_holds(19, 0) => return Ok(sql::cast(value, to)),
            Type::Decimal(precision, scale) if target_holds(precision - scale, *scale) => {
                return Ok(sql::cast(value, to));
            }
            Type::Duration if to.is_number() => {
                return self.cast(&in_seconds(value), &Type::Decimal(38, 6), to, or_null);
            }
            _ if sql::contains_type(from, &Type::Duration) => {
                return self.refuse("a duration cannot be cast to this type there", "divide it by `1s` first");
            }
            _ => {}
        }

        let makes_time = sql::contains_type(to, &Type::Timestamp) || sql::contains_type(to, &Type::Date);
        if or_null && makes_time && sql::contains_type(from, &Type::String) {
            let why = "fewer spellings of a time are read there, and `try_cast` would make the others null";
            return self.refuse(why, "use `cast`, which fails the job for those");
        }
        let zone = if makes_time { format!(", {}", self.zone_literal()) } else { String::new() };
        Ok(format!("weir_{}cast({value}, {}{zone})", if or_null { "try_" } else { "" }, sql::type_literal(to)))
    }
}

/// Writes `a op b`, whose result has the type `ty`. The jar's `weir_exact` is used where Flink's operator would wrap
/// around or round.
pub(super) fn arithmetic(op: Arithmetic, ty: &Type, a: &str, b: &str) -> String {
    let symbol = op.symbol();
    let native = format!("{} {symbol} {}", operand(a), operand(b));
    let exact = format!("weir_exact({a}, '{symbol}', {b})");
    match (op, ty) {
        (Arithmetic::Divide, _) => format!("{} / NULLIF({b}, 0)", operand(a)),
        (Arithmetic::Remainder, Type::Decimal(..)) => sql::cast(&exact, ty),
        (Arithmetic::Remainder, _) => exact,
        (_, Type::Float) => native,
        (_, Type::Decimal(precision, _)) => {
            sql::cast(if *precision <= MAX_NATIVE_PRECISION { &native } else { &exact }, ty)
        }
        _ => exact,
    }
}
