//! Infers columns from the start of a text. A type is chosen only if it holds every value seen without loss: `007`
//! stays text, and `19.99` is a decimal.

use weir_planner::{Column, Field, Type};
use weir_values::{TimeFormat, parse_date, parse_timestamp};

use super::csv::{Sample, sample};
use super::dialect::is_usual_null;
use super::json::sample::objects;
use super::json::{Json, MOST_NESTING, Next};
use super::start::readable;
use super::{Dialect, Format, Refusal};

/// An object with more keys is a map, not a record.
pub const MOST_KEYS: usize = 2000;
const MOST_COLUMNS: usize = 10_000;
const INT_DIGITS: usize = 18;
const FLOAT_DIGITS: usize = 17;
const DECIMAL_DIGITS: usize = 38;

/// What the values of a column have in common so far.
#[derive(Clone, Default)]
pub enum Shape {
    #[default]
    Unknown,
    Bool,
    /// The most digits before the point and after it, and whether a float holds every value.
    Number(usize, usize, bool),
    Float,
    Date,
    Timestamp,
    Text,
    List(Box<Shape>),
    Record(Vec<(String, Shape)>),
}

pub fn infer_fields(head: &[u8], ends: bool, dialect: &Dialect, time: &TimeFormat) -> Result<Vec<Field>, Refusal> {
    let head = readable(head)?;
    let columns = match dialect.format {
        Format::Json => json_columns(head, dialect),
        _ => sample(head, ends, dialect).map(|sample| csv_columns(&sample, dialect)).unwrap_or_default(),
    };
    let has_lost_names = columns.iter().any(|(name, _)| name.contains(char::REPLACEMENT_CHARACTER));
    if (columns.is_empty() || has_lost_names) && !dialect.is_text(head) {
        return Err(Refusal::new("has column names that cannot be read", dialect.not_text()));
    }
    if columns.is_empty() {
        let rows = match dialect.format {
            Format::Json => {
                format!("a row is one object on one line, of at most {MOST_KEYS} keys and {MOST_NESTING} levels; ")
            }
            _ => String::new(),
        };
        let hint = format!("{rows}check `format:`, or declare the columns: {{ name: type, … }}");
        return Err(Refusal::new("starts with no rows that columns can be inferred from", hint));
    }
    if columns.len() > MOST_COLUMNS {
        let problem = format!("has more than {MOST_COLUMNS} columns to infer");
        return Err(Refusal::new(problem, "declare those that the flow uses: { name: type, … }"));
    }
    Ok(columns.into_iter().map(|(name, shape)| Field::plain(name, shape.ty(), time)).collect())
}

fn csv_columns(sample: &Sample, dialect: &Dialect) -> Vec<(String, Shape)> {
    let numbers = dialect.numbers(Some(sample.delimiter));
    let shape = |cell: &[u8]| match cell {
        _ if dialect.is_null(cell) || is_usual_null(cell) => Shape::Unknown,
        _ if cell.eq_ignore_ascii_case(b"true") || cell.eq_ignore_ascii_case(b"false") => Shape::Bool,
        _ => {
            numbers.plain(cell).ok().and_then(|plain| Shape::of_number(&plain)).unwrap_or_else(|| Shape::of_text(cell))
        }
    };
    let column =
        |place: usize| sample.rows.iter().map(|row| shape(row[place].as_bytes())).fold(Shape::Unknown, Shape::with);
    sample.names.iter().enumerate().map(|(place, name)| (name.clone(), column(place))).collect()
}

fn json_columns(head: &[u8], dialect: &Dialect) -> Vec<(String, Shape)> {
    let shapes = objects(head, dialect).into_iter().map(|object| Shape::of_json(&Json::lines(object), 0).0);
    match shapes.fold(Shape::Unknown, Shape::with) {
        Shape::Record(columns) => columns,
        _ => Vec::new(),
    }
}

fn add_member(members: &mut Vec<(String, Shape)>, name: String, shape: Shape) {
    match members.iter().position(|(known, _)| *known == name) {
        Some(place) => members[place].1 = std::mem::take(&mut members[place].1).with(shape),
        None if members.len() <= MOST_KEYS => members.push((name, shape)),
        None => {}
    }
}

/// Whether `number`, with these `significant` digits, comes back from the float that is nearest to it.
fn fits_float(number: &str, significant: &str) -> bool {
    if significant.len() <= f64::DIGITS as usize {
        return true;
    }
    let places = significant.len() - 1;
    let is_printed_so = |value: f64| {
        let printed = [format!("{value:e}"), format!("{value:.places$e}")];
        printed.iter().any(|text| text.replace('.', "").starts_with(significant))
    };
    significant.len() <= FLOAT_DIGITS && number.parse::<f64>().is_ok_and(is_printed_so)
}

impl Shape {
    /// None for what only looks like a number: `007`, `+8610…` and `12E3` are codes.
    pub fn of_number(text: &[u8]) -> Option<Shape> {
        let text = std::str::from_utf8(text.strip_prefix(b"-").unwrap_or(text)).ok()?;
        let (mantissa, exponent) =
            text.split_once(['e', 'E']).map_or((text, None), |(left, right)| (left, Some(right)));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = format!("{whole}{fraction}");
        let padded = whole.len() > 1 && whole.starts_with('0');
        if digits.is_empty() || padded || mantissa.ends_with('.') || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let Some(exponent) = exponent else {
            return Some(Shape::Number(whole.len(), fraction.len(), fits_float(text, digits.trim_matches('0'))));
        };
        let scientific = !fraction.is_empty() || exponent.starts_with(['+', '-']);
        (scientific && exponent.parse::<i32>().is_ok()).then_some(Shape::Float)
    }

    pub fn of_text(text: &[u8]) -> Shape {
        let format = TimeFormat::default();
        match text {
            [_, _, _, _, b'-' | b'/', _, _, _, _, _] if parse_date(text, &format).is_ok() => Shape::Date,
            [b'0'..=b'9', _, _, _, b'-' | b'/', ..]
                if text.contains(&b':') && parse_timestamp(text, &format).is_ok() =>
            {
                Shape::Timestamp
            }
            _ => Shape::Text,
        }
    }

    /// The shape of a value that is known to be valid, and its end.
    fn of_json(json: &Json, start: usize) -> (Shape, usize) {
        let (end, mut at) = (json.skip(start).unwrap_or(json.bytes.len()), start);
        let shape = match json.byte(start) {
            b'n' => Shape::Unknown,
            b't' | b'f' => Shape::Bool,
            b'"' => Shape::of_text(&json.unescaped(start, end - 1)),
            b'[' => {
                let mut elements = Shape::Unknown;
                while let Ok(Next::Item(value)) = json.element(at, at == start) {
                    let (shape, after) = Shape::of_json(json, value);
                    (elements, at) = (elements.with(shape), after);
                }
                Shape::List(Box::new(elements))
            }
            b'{' => {
                let mut members = Vec::new();
                while members.len() <= MOST_KEYS
                    && let Ok(Next::Item(member)) = json.member(at, at == start)
                {
                    let name = String::from_utf8_lossy(&json.unescaped(member.open, member.close)).into_owned();
                    let (shape, after) = Shape::of_json(json, member.value);
                    add_member(&mut members, name, shape);
                    at = after;
                }
                Shape::record(members)
            }
            _ => Shape::of_number(&json.bytes[start..end]).unwrap_or(Shape::Float),
        };
        (shape, end)
    }

    fn record(members: Vec<(String, Shape)>) -> Shape {
        if members.len() > MOST_KEYS { Shape::Text } else { Shape::Record(members) }
    }

    pub fn with(self, other: Shape) -> Shape {
        use Shape::*;
        match (self, other) {
            (Unknown, shape) | (shape, Unknown) => shape,
            (Bool, Bool) => Bool,
            (Number(a, b, c), Number(x, y, z)) => Number(a.max(x), b.max(y), c && z),
            (Float, Float) => Float,
            (Float, Number(.., true)) | (Number(.., true), Float) => Float,
            (Date, Date) => Date,
            (Date | Timestamp, Date | Timestamp) => Timestamp,
            (List(ours), List(theirs)) => List(Box::new(ours.with(*theirs))),
            (Record(mut ours), Record(theirs)) => {
                for (name, shape) in theirs {
                    add_member(&mut ours, name, shape);
                }
                Shape::record(ours)
            }
            _ => Text,
        }
    }

    pub fn ty(&self) -> Type {
        match *self {
            Shape::Bool => Type::Bool,
            Shape::Number(whole, 0, _) if whole <= INT_DIGITS => Type::Int,
            // So many places are a printed float, and a later row will have more of them.
            Shape::Number(_, 10.., true) => Type::Float,
            Shape::Number(whole, places @ 1.., _) if whole + places.max(2) <= DECIMAL_DIGITS => {
                // Later rows get room to be larger, and to have cents.
                let scale = places.max(2);
                Type::Decimal((whole.max(12) + scale + 4).min(DECIMAL_DIGITS) as u8, scale as u8)
            }
            Shape::Float => Type::Float,
            Shape::Date => Type::Date,
            Shape::Timestamp => Type::Timestamp,
            Shape::List(ref elements) => Type::List(Box::new(elements.ty())),
            Shape::Record(ref members) if !members.is_empty() => {
                Type::Record(members.iter().map(|(name, shape)| Column::new(name, shape.ty())).collect())
            }
            _ => Type::String,
        }
    }
}
