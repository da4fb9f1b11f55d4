//! Writes names, strings, types and intervals in the syntax of Flink SQL.
//!
//! The translator builds SQL as plain strings. A name or a string from the flow must go through [`quote_identifier`]
//! or [`string_literal`], which quote it so that it cannot be read as SQL.

use std::collections::HashSet;

use weir_planner::Type;
use weir_values::{DAY, Zone};

/// One millisecond in microseconds.
pub(crate) const MILLISECOND: i64 = 1000;
/// The name by which Flink and Java know UTC.
pub(crate) const UTC: &str = "UTC";
/// The frame of an `OVER` clause that has a row and all rows before it.
pub(crate) const ROWS_UP_TO_CURRENT: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW";

pub(crate) fn quote_identifier(text: &str) -> String {
    format!("`{}`", text.replace('`', "``"))
}

/// Undoes [`quote_identifier`].
pub(crate) fn unquote_identifier(quoted: &str) -> String {
    quoted[1..quoted.len() - 1].replace("``", "`")
}

/// Returns `wanted` in quotes, with a number after it if it is already `taken`. The name is then added to `taken`.
pub(crate) fn unique_identifier(wanted: &str, taken: &mut HashSet<String>) -> String {
    let mut name = wanted.to_string();
    let mut number = 1;
    while !taken.insert(name.clone()) {
        number += 1;
        name = format!("{wanted}_{number}");
    }
    quote_identifier(&name)
}

/// Quotes a string literal. If it has control characters, it is written in the form `U&'…'` with escapes for them.
pub(crate) fn string_literal(text: &str) -> String {
    let quoted = text.replace('\'', "''");
    if !text.contains(char::is_control) {
        return format!("'{quoted}'");
    }
    let escape = |c: char| (c.is_control() || c == '\\').then(|| format!("\\{:04X}", u32::from(c)));
    format!("U&'{}'", weir_dsl::respell(&quoted, escape))
}

/// Returns the Flink type that holds `ty`. A timestamp is held as its time in UTC, and a duration as a number of
/// microseconds.
pub(crate) fn type_name(ty: &Type) -> String {
    match ty {
        Type::Null | Type::String => "STRING".into(),
        Type::Bool => "BOOLEAN".into(),
        Type::Int | Type::Duration => "BIGINT".into(),
        Type::Float => "DOUBLE".into(),
        Type::Decimal(precision, scale) => format!("DECIMAL({precision}, {scale})"),
        Type::Date => "DATE".into(),
        Type::Timestamp => "TIMESTAMP(6)".into(),
        Type::List(element) => format!("ARRAY<{}>", type_name(element)),
        Type::Record(columns) => {
            let fields =
                columns.iter().map(|field| format!("{} {}", quote_identifier(&field.name), type_name(&field.ty)));
            format!("ROW<{}>", comma_separated(fields))
        }
    }
}

/// Returns the Flink type as a string literal, which is how a type is passed to a function of weir's jar.
pub(crate) fn type_literal(ty: &Type) -> String {
    string_literal(&type_name(ty))
}

/// Writes Flink's own `CAST`, which follows Flink's rules and not weir's.
pub(crate) fn cast(value: &str, ty: &Type) -> String {
    format!("CAST({value} AS {})", type_name(ty))
}

pub(crate) fn zone_name(zone: &Zone) -> &str {
    if zone.is_utc() { UTC } else { zone.name() }
}

/// Joins `items` with commas.
pub(crate) fn comma_separated<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.as_ref().to_string()).collect::<Vec<_>>().join(", ")
}

/// Writes a `PARTITION BY` clause, which is empty if there are no `keys`.
pub(crate) fn partition_by(keys: &[String]) -> String {
    if keys.is_empty() { String::new() } else { format!("PARTITION BY {}", comma_separated(keys)) }
}

/// Writes one string that sorts as `columns` do when each is ascending, with nulls last.
pub(crate) fn sort_key(columns: &[String]) -> String {
    format!("weir_sort_key('{}', {})", "a".repeat(columns.len()), comma_separated(columns))
}

/// Writes an `OVER` clause. `order` is the text after `ORDER BY`, and may end with a frame.
pub(crate) fn over(partition: &[String], order: &str) -> String {
    match partition {
        [] => format!("OVER (ORDER BY {order})"),
        _ => format!("OVER (PARTITION BY {} ORDER BY {order})", comma_separated(partition)),
    }
}

/// Writes the terms of an `ORDER BY` in which each of `columns` is ascending, with nulls last.
pub(crate) fn ascending(columns: &[String]) -> String {
    comma_separated(columns.iter().map(|column| format!("{column} NULLS LAST")))
}

/// Whether `ty` is the scalar type `wanted`, or has it anywhere in its lists and records.
pub(crate) fn contains_type(ty: &Type, wanted: &Type) -> bool {
    match ty {
        Type::List(element) => contains_type(element, wanted),
        Type::Record(columns) => columns.iter().any(|column| contains_type(&column.ty, wanted)),
        _ => ty == wanted,
    }
}

/// Writes an interval literal. `micros` must be a whole number of milliseconds, and not negative.
pub(crate) fn interval(micros: i64) -> String {
    let days = micros / DAY;
    let millis_of_day = micros % DAY / MILLISECOND;
    let hours = millis_of_day / 3_600_000;
    let minutes = millis_of_day / 60_000 % 60;
    let millis = millis_of_day % 60_000;
    match (days, hours, minutes, millis) {
        (0, 0, 0, _) => format!("INTERVAL '{}' SECOND", millis as f64 / 1000.0),
        (0, 0, _, 0) => format!("INTERVAL '{minutes}' MINUTE"),
        (0, _, 0, 0) => format!("INTERVAL '{hours}' HOUR"),
        (..100, 0, 0, 0) => format!("INTERVAL '{days}' DAY"),
        // Flink allows two digits for the days, unless the literal states a precision.
        _ => format!(
            "INTERVAL '{days} {hours:02}:{minutes:02}:{:02}.{:03}' DAY({}) TO SECOND(3)",
            millis / 1000,
            millis % 1000,
            days.to_string().len().max(2)
        ),
    }
}

/// Returns the characters of `sql` that are outside all quotes and round brackets. Each outermost pair of brackets is
/// represented by its `)`.
fn top_level_chars(sql: &str) -> impl Iterator<Item = char> {
    let mut open_quote = None;
    let mut depth = 0;
    sql.chars().filter(move |&c| {
        match (open_quote, c) {
            (Some(quote), _) if c == quote => open_quote = None,
            (Some(_), _) => {}
            (None, '\'' | '`') => open_quote = Some(c),
            (None, '(') => depth += 1,
            (None, ')') if depth > 1 => depth -= 1,
            (None, ')') => return std::mem::take(&mut depth) > 0,
            (None, _) => return depth == 0,
        }
        false
    })
}

/// Whether `sql` is just one quoted identifier.
pub(crate) fn is_identifier(sql: &str) -> bool {
    sql.starts_with('`') && top_level_chars(sql).next().is_none()
}

/// Puts `sql` in brackets, unless it can be the operand of any operator as it is.
pub(crate) fn operand(sql: &str) -> String {
    if top_level_chars(sql).any(|c| c == ' ' || c == '-') { format!("({sql})") } else { sql.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(string_literal(r"it's \ -- ;"), r"'it''s \ -- ;'");
        assert_eq!(string_literal("a\n\\'"), r"U&'a\000A\005C'''");
        assert_eq!(quote_identifier("a`; DROP"), "`a``; DROP`");
    }

    #[test]
    fn quotes_and_brackets_hide_what_they_hold() {
        assert!(is_identifier("`unit (price)`") && !is_identifier("`a` + `b`") && !is_identifier("`a`.`b`"));
        assert_eq!(operand("f(`a b`, ') ')"), "f(`a b`, ') ')");
        assert_eq!(operand("(a) + (b)"), "((a) + (b))");
    }

    #[test]
    fn intervals_keep_every_millisecond() {
        assert_eq!(interval(5_001_000), "INTERVAL '5.001' SECOND");
        assert_eq!(interval(DAY / 24), "INTERVAL '1' HOUR");
        assert_eq!(interval(DAY * 365 + 61_001_000), "INTERVAL '365 00:01:01.001' DAY(3) TO SECOND(3)");
    }
}
