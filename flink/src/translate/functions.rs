//! Translates calls of scalar functions to Flink SQL.
//!
//! Only the functions listed here run on Flink, each as one of Flink's own or as a `weir_` function of weir's jar. A
//! call of any other function, or with arguments that are not handled, is refused by name.
//!
//! The helpers return `None` for a call that they do not handle. They take the SQL of each argument in `args`, and its
//! type after conversion in `types`.

use weir_planner::{Expr, ExprKind, Function, Type};

use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::expr::literal_text;
use super::strftime::{self, Direction};
use super::translator::Translator;
use crate::sql::{self, operand};

/// The functions of floats that have the same name and the same result in Flink.
const NATIVE_FLOAT_FUNCTIONS: [&str; 18] = [
    "acos", "asin", "atan", "atan2", "cos", "cosh", "degrees", "exp", "ln", "log10", "pi", "power", "radians", "sin",
    "sinh", "sqrt", "tan", "tanh",
];
/// The units that the jar's `date_trunc` and `date_part` both know.
const TIME_UNITS: [&str; 8] = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"];
/// The units that only `date_part` knows: the day of the week and the day of the year.
const DATE_PART_UNITS: [&str; 2] = ["dow", "doy"];
const EPOCH: &str = "TIMESTAMP '1970-01-01 00:00:00'";

/// Returns the text of an argument, if it is given and is a literal other than null.
fn literal_argument(expr: Option<&Expr>) -> Option<String> {
    if let ExprKind::Literal(value) = &expr?.kind { literal_text(value) } else { None }
}

/// The SQL for a timestamp, and for the name of the zone in which its calendar fields are read.
struct ZonedTime {
    time: String,
    zone: String,
}

impl Translator<'_> {
    /// Translates `call`, which is a call of `function`. `columns` holds the SQL for each column of its input.
    pub(super) fn scalar_call(&mut self, function: &Function, call: &Expr, columns: &[String]) -> Result<String> {
        // Numbers and nulls are converted to the parameter's type, as DataFusion would. Other arguments keep theirs.
        let mut args = Vec::new();
        let mut types = Vec::new();
        for (arg, parameter) in call.args.iter().zip(&function.parameters) {
            let wanted = Type::from_arrow(parameter.data_type());
            let converts = |to: &Type| arg.ty == Type::Null || (arg.ty.is_number() && to.is_number());
            let ty = wanted.filter(converts).unwrap_or(arg.ty.clone());
            let value =
                if ty == Type::String { self.expr(arg, columns)? } else { self.exactly_typed_expr(arg, columns)? };
            args.push(self.cast(&value, &arg.ty, &ty, false)?);
            types.push(ty);
        }

        let name = function.udf.name();
        let translated = match name {
            "greatest" | "least" if args.len() == 1 => args.first().cloned(),
            "greatest" | "least" => {
                Some(format!("weir_{name}({})", sql::comma_separated(self.exactly_typed_exprs(&call.args, columns)?)))
            }
            "array_length" if matches!(types[..], [Type::List(_)]) => {
                Some(sql::cast(&format!("CARDINALITY({})", args[0]), &Type::Int))
            }
            "regexp_like" | "regexp_replace" => self.regexp_call(name, &args, &types),
            _ => math_call(name, call, &args, &types).or_else(|| string_call(name, &args, &types)),
        };
        match translated.or_else(|| self.time_call(name, call, &args, &types)) {
            Some(translated) => Ok(translated),
            None => {
                let types = sql::comma_separated(call.args.iter().map(|arg| arg.ty.to_string()));
                self.refuse(&format!("`{name}({types})` has no translation with these values"), KEEP_ON_WEIR)
            }
        }
    }

    /// Translates `regexp_like` or `regexp_replace`. The jar's functions always take flags, so empty ones are added if
    /// the call has none.
    fn regexp_call(&mut self, name: &str, args: &[String], types: &[Type]) -> Option<String> {
        self.warn(
            "patterns are matched by Java, whose syntax differs in rare forms such as `[[:alpha:]]` and `(?U)`",
            "literals, classes, groups, anchors and repeats mean the same",
        );
        let arity_without_flags = if name == "regexp_like" { 2 } else { 3 };
        let flags = if args.len() == arity_without_flags { ", ''" } else { "" };
        types
            .iter()
            .all(|ty| *ty == Type::String)
            .then(|| format!("weir_{name}({}{flags})", sql::comma_separated(args)))
    }

    /// Translates a function of dates and timestamps.
    fn time_call(&self, name: &str, call: &Expr, args: &[String], types: &[Type]) -> Option<String> {
        // A date has no zone, so it is taken as midnight in UTC and read in UTC.
        let zoned_time = |index: usize| match types.get(index)? {
            Type::Timestamp => Some(ZonedTime { time: args[index].clone(), zone: self.zone_literal() }),
            Type::Date => {
                Some(ZonedTime { time: sql::cast(&args[index], &Type::Timestamp), zone: sql::string_literal(sql::UTC) })
            }
            _ => None,
        };
        let since_1970 = |unit: i64| format!("weir_exact({EPOCH}, '+', weir_exact({}, '*', {unit}))", args[0]);
        Some(match (name, types) {
            ("date_trunc", [_, Type::Timestamp]) | ("date_part", [_, _]) => {
                let unit = literal_argument(call.args.first())?.to_lowercase();
                let is_known = TIME_UNITS.contains(&unit.as_str())
                    || (name == "date_part" && DATE_PART_UNITS.contains(&unit.as_str()));
                if !is_known {
                    return None;
                }
                let ZonedTime { time, zone } = zoned_time(1)?;
                format!("weir_{name}('{unit}', {time}, {zone})")
            }
            ("to_char", [_, _]) => {
                let given = literal_argument(call.args.get(1))?;
                let pattern =
                    self.mask_derived(&given, "Java pattern", strftime::for_java(&given, Direction::Writing)?);
                let ZonedTime { time, zone } = zoned_time(0)?;
                format!("weir_to_char({time}, {}, {zone})", sql::string_literal(&pattern))
            }
            ("to_unixtime", [Type::Timestamp]) => format!("weir_exact({}, '-', {EPOCH}) / 1000000", args[0]),
            ("from_unixtime" | "to_timestamp" | "to_timestamp_seconds", [Type::Int]) => since_1970(1_000_000),
            ("to_timestamp_millis", [Type::Int]) => since_1970(1000),
            ("to_timestamp_micros", [Type::Int]) => since_1970(1),
            _ => return None,
        })
    }
}

/// Translates a mathematical function, and casts the result to the type that it has in weir.
fn math_call(name: &str, call: &Expr, args: &[String], types: &[Type]) -> Option<String> {
    // The second argument of `round` must be a literal from 0 to 19.
    let decimal_places = || match call.args.get(1) {
        None => Some(0),
        given => literal_argument(given)?.parse::<u8>().ok().filter(|places| *places < 20),
    };
    let value = match (name, types) {
        _ if NATIVE_FLOAT_FUNCTIONS.contains(&name) && types.iter().all(|ty| *ty == Type::Float) => {
            format!("{}({})", name.to_uppercase(), sql::comma_separated(args))
        }
        ("log", [Type::Float]) => format!("LN({}) / LN(1e1)", args[0]),
        // Flink computes `LOG2` by dividing logarithms, which is not exact for some powers of two.
        ("log2", [Type::Float]) => {
            let value = operand(&args[0]);
            let whole = format!("FLOOR(LOG2({}) + 0.5e0)", args[0]);
            format!("CASE WHEN POWER(2e0, {whole}) = {value} THEN {whole} ELSE LOG2({value}) END")
        }
        ("log", [Type::Float, Type::Float]) => format!("LOG({})", sql::comma_separated(args)),
        ("abs", [Type::Int]) => format!("weir_exact({0}, '*', SIGN({0}))", args[0]),
        ("abs" | "ceil" | "floor", [Type::Float | Type::Decimal(..)]) => {
            format!("{}({})", name.to_uppercase(), args[0])
        }
        ("signum", [Type::Float]) => format!("SIGN({})", args[0]),
        ("round", [Type::Int | Type::Decimal(..), ..]) => format!("ROUND({}, {})", args[0], decimal_places()?),
        // DataFusion scales the float, rounds it and scales it back. Flink's `ROUND` goes by the float's decimal
        // digits, which can give another result.
        ("round", [Type::Float, ..]) => {
            let value = operand(&args[0]);
            let places = decimal_places()?;
            let scaled = format!("{value} * 1e{places}");
            let rounded = format!("SIGN({scaled}) * FLOOR(ABS({scaled}) + 0.49999999999999994e0) / 1e{places}");
            // A float this large has no fraction, and scaling it could overflow.
            format!("CASE WHEN ABS({value}) > 1e288 THEN {value} ELSE {rounded} END")
        }
        _ => return None,
    };
    Some(sql::cast(&value, &call.ty))
}

/// Translates a function whose first argument is a string, and whose other arguments are strings or ints.
fn string_call(name: &str, args: &[String], types: &[Type]) -> Option<String> {
    let all = sql::comma_separated(args);
    let first = args.first().filter(|_| types[0] == Type::String)?;
    if !types.iter().all(|ty| matches!(ty, Type::String | Type::Int)) {
        return None;
    }
    Some(match name {
        "lower" | "md5" | "upper" => sql::cast(&format!("{}({all})", name.to_uppercase()), &Type::String),
        "character_length" => sql::cast(&format!("CHAR_LENGTH({all})"), &Type::Int),
        // Flink's `CONCAT` gives null if any argument is null. `CONCAT_WS` skips nulls, as weir's `concat` does.
        "concat" => sql::cast(&format!("CONCAT_WS('', {all})"), &Type::String),
        "concat_ws" if args.len() > 1 => sql::cast(&format!("CONCAT_WS({all})"), &Type::String),
        "left" | "replace" | "right" | "split_part" | "strpos" | "substr" => format!("weir_{name}({all})"),
        "contains" => format!("weir_strpos({all}) > 0"),
        "starts_with" => format!("weir_strpos({all}) = 1"),
        "ends_with" => format!("weir_right({first}, CHAR_LENGTH({0})) = {1}", args[1], operand(&args[1])),
        "btrim" | "ltrim" | "rtrim" => {
            // The first letter of the name says which ends are trimmed.
            let ends = &name[..1];
            let characters = args.get(1).map_or("' '", String::as_str);
            format!("weir_trim('{ends}', {first}, {characters})")
        }
        _ => return None,
    })
}
