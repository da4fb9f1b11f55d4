//! How Flink SQL spells names, text, types and intervals.

use weir_planner::Type;
use weir_values::{DAY, Zone};

pub const MILLISECOND: i64 = 1000;
pub const UTC: &str = "UTC";

pub fn name(text: &str) -> String {
    format!("`{}`", text.replace('`', "``"))
}

pub fn text(text: &str) -> String {
    let quoted = text.replace('\'', "''");
    if !text.contains(char::is_control) {
        return format!("'{quoted}'");
    }
    let escape = |letter: char| (letter.is_control() || letter == '\\').then(|| format!("\\{:04X}", u32::from(letter)));
    format!("U&'{}'", weir_dsl::respell(&quoted, escape))
}

/// A timestamp is the time in UTC, and a duration a number of microseconds.
pub fn type_name(ty: &Type) -> String {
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
            format!(
                "ROW<{}>",
                list(columns.iter().map(|field| format!("{} {}", name(&field.name), type_name(&field.ty))))
            )
        }
    }
}

/// A type as the jar's functions are told it.
pub fn type_text(ty: &Type) -> String {
    text(&type_name(ty))
}

pub fn cast(value: &str, ty: &Type) -> String {
    format!("CAST({value} AS {})", type_name(ty))
}

pub fn zone_name(zone: &Zone) -> &str {
    if zone.is_utc() { UTC } else { zone.name() }
}

pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.as_ref().to_string()).collect::<Vec<_>>().join(", ")
}

pub fn contains_type(ty: &Type, wanted: &Type) -> bool {
    match ty {
        Type::List(element) => contains_type(element, wanted),
        Type::Record(columns) => columns.iter().any(|column| contains_type(&column.ty, wanted)),
        _ => ty == wanted,
    }
}

/// Of zero or more whole milliseconds.
pub fn interval(micros: i64) -> String {
    let (days, millis) = (micros / DAY, micros % DAY / MILLISECOND);
    let (hours, minutes, seconds) = (millis / 3_600_000, millis / 60_000 % 60, millis % 60_000);
    match (days, hours, minutes, seconds) {
        (0, 0, 0, _) => format!("INTERVAL '{}' SECOND", seconds as f64 / 1000.0),
        (0, 0, _, 0) => format!("INTERVAL '{minutes}' MINUTE"),
        (0, _, 0, 0) => format!("INTERVAL '{hours}' HOUR"),
        (..100, 0, 0, 0) => format!("INTERVAL '{days}' DAY"),
        _ => format!(
            "INTERVAL '{days} {hours:02}:{minutes:02}:{:02}.{:03}' DAY({}) TO SECOND(3)",
            seconds / 1000,
            seconds % 1000,
            days.to_string().len().max(2)
        ),
    }
}

/// The characters of `sql` that are in no quotes and no brackets.
fn outermost(sql: &str) -> impl Iterator<Item = char> {
    let (mut quote, mut depth) = (None, 0);
    sql.chars().filter(move |letter| {
        match (quote, *letter) {
            (Some(open), _) => quote = (*letter != open).then_some(open),
            (None, '\'' | '`') => quote = Some(*letter),
            (None, '(') => depth += 1,
            (None, ')') if depth > 1 => depth -= 1,
            (None, ')') => return std::mem::take(&mut depth) > 0,
            (None, _) => return depth == 0,
        }
        false
    })
}

pub fn is_column(sql: &str) -> bool {
    sql.starts_with('`') && outermost(sql).next().is_none()
}

/// In brackets, unless it can stand beside any operator.
pub fn operand(sql: &str) -> String {
    if outermost(sql).any(|letter| letter == ' ' || letter == '-') { format!("({sql})") } else { sql.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(text(r"it's \ -- ;"), r"'it''s \ -- ;'");
        assert_eq!(text("a\n\\'"), r"U&'a\000A\005C'''");
        assert_eq!(name("a`; DROP"), "`a``; DROP`");
    }

    #[test]
    fn quotes_and_brackets_hide_what_they_hold() {
        assert!(is_column("`unit (price)`") && !is_column("`a` + `b`") && !is_column("`a`.`b`"));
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
