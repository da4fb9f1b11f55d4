//! Finds inferred strings that are mostly numbers or times, and so would rank in a way that nobody expects.
//!
//! It only ever leads to a warning, and has no say in a column's type.

use weir_planner::{Field, Type};
use weir_values::{TimeFormat, excerpt, parse_timestamp};

use super::csv::sample;
use super::dialect::is_usual_null;
use super::infer::Shape;
use super::json::Json;
use super::json::sample::{elements, members, objects};
use super::numbers::NumberStyle;
use super::start::BYTE_ORDER_MARK;
use super::{Dialect, Format, Schema};

/// A column that starts with so many words, and fewer other values, is looked at no further.
const ENOUGH_WORDS: usize = 200;

pub struct Doubt {
    pub message: String,
    pub hint: String,
}

/// Whether `doubts` could have anything to say of it.
pub fn holds_strings(field: &Field) -> bool {
    field.ty == Type::String || field.children.iter().any(holds_strings)
}

/// `schema` was inferred from `head`. Only its used columns are judged.
pub fn doubts(head: &[u8], ends: bool, schema: &Schema, dialect: &Dialect) -> Vec<Doubt> {
    let head = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
    let mut doubts = Vec::new();
    if dialect.format == Format::Json {
        let fields: Vec<&Field> = schema.wanted().map(|(_, field)| field).collect();
        of_members(&objects(head, dialect), &fields, "", dialect.numbers(None), &mut doubts);
    } else if let Some(sample) = sample(head, ends, dialect) {
        let numbers = dialect.numbers(Some(sample.delimiter));
        for (place, field) in schema.wanted().filter(|(_, field)| field.ty == Type::String) {
            let cells = sample.rows.iter().filter_map(|row| row.get(place));
            let cells = cells.filter(|cell| !dialect.is_null(cell.as_bytes()) && !is_usual_null(cell.as_bytes()));
            let values = cells.map(|cell| Seen { look: Look::of(cell, numbers), text: cell.clone(), quoted: false });
            doubts.extend(judge(&field.name, values, false));
        }
    }
    doubts
}

fn of_members(values: &[&[u8]], fields: &[&Field], prefix: &str, numbers: NumberStyle, doubts: &mut Vec<Doubt>) {
    let members = members(values);
    for field in fields {
        if let Some(values) = members.get(&field.name) {
            of_json(values, field, &format!("{prefix}{}", field.name), numbers, doubts);
        }
    }
}

fn of_json(values: &[&[u8]], field: &Field, name: &str, numbers: NumberStyle, doubts: &mut Vec<Doubt>) {
    match field.ty {
        Type::Record(_) => {
            let children: Vec<&Field> = field.children.iter().collect();
            of_members(values, &children, &format!("{name}."), numbers, doubts);
        }
        Type::List(_) => of_json(&elements(values), &field.children[0], name, numbers, doubts),
        Type::String => {
            let values = values.iter().copied().filter(|value| !value.starts_with(b"null"));
            doubts.extend(judge(name, values.map(|value| Seen::in_json(value, numbers)), true));
        }
        _ => {}
    }
}

struct Seen {
    text: String,
    look: Look,
    /// Whether it is a JSON string.
    quoted: bool,
}

impl Seen {
    fn in_json(value: &[u8], numbers: NumberStyle) -> Seen {
        let quoted = value.starts_with(b"\"");
        let bytes = if quoted { Json::lines(value).unescaped(0, value.len() - 1).into_owned() } else { value.to_vec() };
        let text = String::from_utf8_lossy(&bytes).into_owned();
        Seen { look: Look::of(&text, if quoted { numbers } else { NumberStyle::Plain }), text, quoted }
    }
}

enum Look {
    Number(Shape),
    /// A number that only a declared column reads.
    Typeset(Shape),
    /// A number, given one of these decimal marks.
    Separated(Vec<&'static str>),
    /// Such as `007`, which is text on purpose.
    Code,
    Time,
    /// A time that only this declaration reads.
    SpeltTime(String),
    Word,
}

impl Look {
    fn of(text: &str, numbers: NumberStyle) -> Look {
        let bytes = text.as_bytes();
        if !bytes.iter().any(u8::is_ascii_digit) {
            return Look::Word;
        }
        let number = |style: NumberStyle| style.plain(bytes).ok().and_then(|plain| Shape::of_number(&plain));
        if let Some(shape) = number(numbers) {
            return if shape.ty() == Type::String { Look::Code } else { Look::Number(shape) };
        }
        // Four groups between points are an IP address.
        let is_address = text.matches('.').count() == 3 && !text.contains(',');
        let styles = [(".", NumberStyle::Point), (",", NumberStyle::Comma)].into_iter();
        let marks: Vec<&str> = styles.filter(|(_, style)| number(*style).is_some()).map(|(mark, _)| mark).collect();
        if !marks.is_empty() && !is_address {
            return Look::Separated(marks);
        }
        if text.parse::<f64>().is_ok() {
            return Look::Code;
        }
        if numbers != NumberStyle::Plain
            && let Some(shape) = numbers.plain_of_typeset(bytes).ok().and_then(|plain| Shape::of_number(&plain))
        {
            return Look::Typeset(shape);
        }
        if matches!(Shape::of_text(bytes), Shape::Date | Shape::Timestamp) {
            return Look::Time;
        }
        if parse_timestamp(bytes, &TimeFormat::default()).is_ok() {
            return Look::SpeltTime(if text.contains([':', 'T']) { "timestamp" } else { "date" }.to_string());
        }
        day_and_month(text).map_or(Look::Word, Look::SpeltTime)
    }

    fn is_number(&self) -> bool {
        matches!(self, Look::Number(_) | Look::Typeset(_) | Look::Separated(_))
    }

    fn is_time(&self) -> bool {
        matches!(self, Look::Time | Look::SpeltTime(_))
    }
}

/// A type that reads a date such as `03/04/2026`, with the day first unless it cannot be.
fn day_and_month(text: &str) -> Option<String> {
    let (date, time) = text.split_once(' ').unwrap_or((text, ""));
    let mark = date.chars().find(|character| matches!(character, '/' | '.' | '-'))?;
    let parts: Vec<u16> = date.split(mark).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (first, second, year) = match parts[..] {
        [first, second, 1000..=9999] => (first, second, "%Y"),
        [first, second, 0..=99] if date.len() == 8 => (first, second, "%y"),
        _ => return None,
    };
    let pattern = match (first, second) {
        (1..=31, 1..=12) => format!("%d{mark}%m{mark}{year}"),
        (1..=12, 13..=31) => format!("%m{mark}%d{mark}{year}"),
        _ => return None,
    };
    let seconds = if time.matches(':').count() > 1 { ":%S" } else { "" };
    Some(match time {
        "" => format!("date(format: \"{pattern}\")"),
        _ if time.ends_with(['M', 'm']) => format!("timestamp(format: \"{pattern} %I:%M{seconds} %p\")"),
        _ => format!("timestamp(format: \"{pattern} %H:%M{seconds}\")"),
    })
}

fn judge(name: &str, values: impl Iterator<Item = Seen>, is_json: bool) -> Option<Doubt> {
    let (mut seen, mut words) = (Vec::new(), 0);
    for value in values {
        words += usize::from(matches!(value.look, Look::Word));
        if matches!(value.look, Look::Code) || (words >= ENOUGH_WORDS && words * 2 > seen.len()) {
            return None;
        }
        seen.push(value);
    }
    let mostly = |kind: fn(&Look) -> bool| seen.iter().filter(|value| kind(&value.look)).count() * 2 > seen.len();
    let are_numbers = mostly(Look::is_number);
    let kind = if are_numbers { "numbers" } else { "dates or times" };
    let belongs: fn(&Look) -> bool = if are_numbers { Look::is_number } else { Look::is_time };
    if !mostly(belongs) {
        return None;
    }
    let stranger = seen.iter().find(|value| !belongs(&value.look));
    let unusual = || seen.iter().find(|value| !matches!(value.look, Look::Number(_) | Look::Time));
    let cause = stranger.or_else(unusual).or_else(|| seen.iter().find(|value| value.quoted)).or(seen.first())?;
    let (shown, ty) = (excerpt(&cause.text), fitting_type(&seen, belongs));
    let remedy = match &cause.look {
        _ if is_json && cause.text.trim().is_empty() => format!("declare it as `{ty}`, which makes that value null"),
        _ if stranger.is_some() && is_json => format!("declare it as `{ty}`, which makes such rows malformed"),
        _ if stranger.is_some() => format!("make that value null with `null: {shown}` on the source"),
        Look::Separated(marks) => {
            let options: Vec<String> = marks.iter().map(|mark| format!("`decimal: \"{mark}\"`")).collect();
            let declare = if is_json { format!(", and declare it as `{ty}`") } else { String::new() };
            format!("name the decimal mark with {} on the source{declare}", options.join(" or "))
        }
        Look::SpeltTime(spelt) => format!("declare its type, such as `{spelt}`"),
        _ => format!("declare its type, such as `{ty}`"),
    };
    let name = name.escape_debug();
    Some(Doubt {
        message: format!("column `{name}` is mostly {kind}, but {shown} makes it a string, which ranks as text"),
        hint: format!("to keep it as text, declare it as `string`; otherwise {remedy}"),
    })
}

/// A type for the values that `belong`.
fn fitting_type(seen: &[Seen], belongs: fn(&Look) -> bool) -> String {
    let mut all = Shape::Unknown;
    for value in seen.iter().filter(|value| belongs(&value.look)) {
        all = match &value.look {
            Look::SpeltTime(spelt) => return spelt.clone(),
            Look::Number(shape) | Look::Typeset(shape) => all.with(shape.clone()),
            Look::Time => all.with(Shape::of_text(value.text.as_bytes())),
            _ => all.with(Shape::Number(1, 2, true)),
        };
    }
    let ty = all.ty();
    if ty == Type::String { Type::Float.to_string() } else { ty.to_string() }
}
