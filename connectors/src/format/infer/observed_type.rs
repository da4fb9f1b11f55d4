//! The lattice of types that inference works in.
//!
//! Each sampled value gives an [`ObservedType`], and merging two gives one that holds the values of both. `Unknown` is
//! the bottom and `Text` the top.

use weir_planner::{Column, Type};
use weir_values::{BYTES_FIELD, MAP_KEY, TimeFormat, parse_date, parse_timestamp};

use crate::format::json::{JsonText, NextItem};

/// An object with more keys is a map, not a record.
pub(crate) const MAX_KEYS: usize = 2000;

/// Every whole number of this many digits fits an `int`.
const INT_DIGITS: usize = 18;
/// No float needs more significant digits than this to be printed.
const FLOAT_DIGITS: usize = 17;
/// The greatest precision of a `decimal`.
const DECIMAL_DIGITS: usize = 38;

/// What the values of a column have in common so far.
#[derive(Clone, Default)]
pub(crate) enum ObservedType {
    /// Only nulls have been seen, or no values at all.
    #[default]
    Unknown,
    Bool,
    /// Numbers without an exponent.
    Number {
        /// The most digits seen before the decimal point.
        whole_digits: usize,
        /// The most digits seen after it.
        fraction_digits: usize,
        /// Whether a float holds every value without loss.
        fits_float: bool,
    },
    /// Numbers that must be floats, such as those with an exponent.
    Float,
    Date,
    Timestamp,
    Text,
    List(Box<ObservedType>),
    Record(Vec<ObservedColumn>),
}

/// A column, or a member of a record, with the type of its values so far.
#[derive(Clone)]
pub(crate) struct ObservedColumn {
    pub name: String,
    pub observed: ObservedType,
}

/// Merges `observed` into the member called `name`, or adds that member. The list grows to one more than `MAX_KEYS`,
/// which is enough to show that the object is a map.
fn add_member(members: &mut Vec<ObservedColumn>, name: String, observed: ObservedType) {
    if let Some(member) = members.iter_mut().find(|member| member.name == name) {
        member.observed = std::mem::take(&mut member.observed).merge(observed);
    } else if members.len() <= MAX_KEYS {
        members.push(ObservedColumn { name, observed });
    }
}

/// Whether `number`, which has these `significant` digits, survives a round trip through the nearest float.
fn fits_float(number: &str, significant: &str) -> bool {
    if significant.len() <= f64::DIGITS as usize {
        return true;
    }
    let places = significant.len() - 1;
    let prints_same_digits = |value: f64| {
        let printed = [format!("{value:e}"), format!("{value:.places$e}")];
        printed.iter().any(|text| text.replace('.', "").starts_with(significant))
    };
    significant.len() <= FLOAT_DIGITS && number.parse::<f64>().is_ok_and(prints_same_digits)
}

impl ObservedType {
    /// The type of a number in the plain style. Returns None for other text, and for what only looks like a number:
    /// `007`, `+8610…` and `12E3` are codes.
    pub(crate) fn of_number(text: &[u8]) -> Option<ObservedType> {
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
            return Some(ObservedType::Number {
                whole_digits: whole.len(),
                fraction_digits: fraction.len(),
                fits_float: fits_float(text, digits.trim_matches('0')),
            });
        };
        let scientific = !fraction.is_empty() || exponent.starts_with(['+', '-']);
        (scientific && exponent.parse::<i32>().is_ok()).then_some(ObservedType::Float)
    }

    /// The type of a string: a date or a timestamp if it starts with a year and parses as one, and otherwise text.
    pub(crate) fn of_text(text: &[u8]) -> ObservedType {
        let format = TimeFormat::default();
        match text {
            [_, _, _, _, b'-' | b'/', _, _, _, _, _] if parse_date(text, &format).is_ok() => ObservedType::Date,
            [b'0'..=b'9', _, _, _, b'-' | b'/', ..]
                if text.contains(&b':') && parse_timestamp(text, &format).is_ok() =>
            {
                ObservedType::Timestamp
            }
            _ => ObservedType::Text,
        }
    }

    /// The type of a JSON value that is known to be valid.
    pub(crate) fn of_json_text(text: &[u8]) -> ObservedType {
        let (observed, _) = ObservedType::of_json(&JsonText::lines(text), 0);
        observed
    }

    /// Returns the type of the valid value at `start`, and the offset after the value.
    fn of_json(json: &JsonText, start: usize) -> (ObservedType, usize) {
        let end = json.skip_value(start).unwrap_or(json.bytes.len());
        let mut at = start;
        let observed = match json.byte(start) {
            b'n' => ObservedType::Unknown,
            b't' | b'f' => ObservedType::Bool,
            b'"' => ObservedType::of_text(&json.unescaped(start, end - 1)),
            b'[' => {
                let mut elements = ObservedType::Unknown;
                while let Ok(NextItem::Item(value)) = json.next_element(at, at == start) {
                    let (observed, after) = ObservedType::of_json(json, value);
                    elements = elements.merge(observed);
                    at = after;
                }
                ObservedType::List(Box::new(elements))
            }
            b'{' => {
                let mut members = Vec::new();
                while members.len() <= MAX_KEYS
                    && let Ok(NextItem::Item(member)) = json.next_member(at, at == start)
                {
                    let name = String::from_utf8_lossy(&json.unescaped(member.open, member.close)).into_owned();
                    let (observed, after) = ObservedType::of_json(json, member.value);
                    add_member(&mut members, name, observed);
                    at = after;
                }
                ObservedType::record(members)
            }
            _ => ObservedType::of_number(&json.bytes[start..end]).unwrap_or(ObservedType::Float),
        };
        (observed, end)
    }

    /// A record of these members, or text if there are so many that the object is a map.
    fn record(members: Vec<ObservedColumn>) -> ObservedType {
        if members.len() > MAX_KEYS { ObservedType::Text } else { ObservedType::Record(members) }
    }

    /// The narrowest type that holds the values of both.
    pub(crate) fn merge(self, other: ObservedType) -> ObservedType {
        use ObservedType::*;
        match (self, other) {
            (Unknown, observed) | (observed, Unknown) => observed,
            (Bool, Bool) => Bool,
            (
                Number { whole_digits, fraction_digits, fits_float },
                Number { whole_digits: other_whole, fraction_digits: other_fraction, fits_float: other_fits },
            ) => Number {
                whole_digits: whole_digits.max(other_whole),
                fraction_digits: fraction_digits.max(other_fraction),
                fits_float: fits_float && other_fits,
            },
            (Float, Float) => Float,
            (Float, Number { fits_float: true, .. }) | (Number { fits_float: true, .. }, Float) => Float,
            (Date, Date) => Date,
            (Date | Timestamp, Date | Timestamp) => Timestamp,
            (List(ours), List(theirs)) => List(Box::new(ours.merge(*theirs))),
            (Record(mut ours), Record(theirs)) => {
                for ObservedColumn { name, observed } in theirs {
                    add_member(&mut ours, name, observed);
                }
                ObservedType::record(ours)
            }
            _ => Text,
        }
    }

    /// The type that the column is given. It is a string if no other type fits.
    pub(crate) fn ty(&self) -> Type {
        match *self {
            ObservedType::Bool => Type::Bool,
            ObservedType::Number { whole_digits, fraction_digits: 0, .. } if whole_digits <= INT_DIGITS => Type::Int,
            // So many decimal places suggest a printed float, and a later row may have more of them.
            ObservedType::Number { fraction_digits: 10.., fits_float: true, .. } => Type::Float,
            ObservedType::Number { whole_digits, fraction_digits: places @ 1.., .. }
                if whole_digits + places.max(2) <= DECIMAL_DIGITS =>
            {
                // Later rows get room to be larger, and to have cents.
                let scale = places.max(2);
                Type::Decimal((whole_digits.max(12) + scale + 4).min(DECIMAL_DIGITS) as u8, scale as u8)
            }
            ObservedType::Float => Type::Float,
            ObservedType::Date => Type::Date,
            ObservedType::Timestamp => Type::Timestamp,
            ObservedType::List(ref elements) => Type::List(Box::new(elements.ty())),
            // A record with one of these names would be taken for `bytes`, or for the entry of a map.
            ObservedType::Record(ref members)
                if members.iter().any(|member| member.name == BYTES_FIELD || member.name == MAP_KEY) =>
            {
                Type::String
            }
            ObservedType::Record(ref members) if !members.is_empty() => {
                Type::Record(members.iter().map(|member| Column::new(&member.name, member.observed.ty())).collect())
            }
            _ => Type::String,
        }
    }
}
