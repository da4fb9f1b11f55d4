//! Warns of columns that were inferred as strings although most of their values are numbers or times. Such a column
//! sorts as text, so `9` ranks above `10`.
//!
//! This only ever leads to a warning, and has no effect on a column's type.

mod value_class;

use weir_planner::{Field, Type};
use weir_values::excerpt;

use super::csv::sample;
use super::dialect::is_usual_null;
use super::infer::ObservedType;
use super::json::JsonText;
use super::json::sample::{array_elements, object_lines, values_by_key};
use super::numbers::NumberStyle;
use super::text_start::BYTE_ORDER_MARK;
use super::{Dialect, Format, SourceSchema};
use value_class::ValueClass;

/// A column is taken for real text once it has shown this many words, and they are the majority so far.
const MIN_WORDS_FOR_TEXT: usize = 200;

/// A warning about one column, with a hint on how to give it the right type.
pub(crate) struct StringColumnWarning {
    pub message: String,
    pub hint: String,
}

/// Whether the field is a string or contains one. No other field can lead to a warning.
pub(crate) fn holds_strings(field: &Field) -> bool {
    field.ty == Type::String || field.children.iter().any(holds_strings)
}

/// Returns the warnings for the used columns of `schema`, which was inferred from `head`.
pub(crate) fn string_column_warnings(
    head: &[u8],
    at_eof: bool,
    schema: &SourceSchema,
    dialect: &Dialect,
) -> Vec<StringColumnWarning> {
    let head = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
    let mut warnings = Vec::new();
    if dialect.format == Format::Json {
        let fields: Vec<&Field> = schema.used_fields().map(|(_, field)| field).collect();
        check_members(&object_lines(head, dialect), &fields, "", dialect.numbers(None), &mut warnings);
    } else if let Some(sample) = sample(head, at_eof, dialect) {
        let numbers = dialect.numbers(Some(sample.delimiter));
        for (index, field) in schema.used_fields().filter(|(_, field)| field.ty == Type::String) {
            let cells = sample.rows.iter().filter_map(|row| row.get(index));
            let cells = cells.filter(|cell| !dialect.is_null(cell.as_bytes()) && !is_usual_null(cell.as_bytes()));
            let values = cells.map(|cell| SampledValue {
                class: ValueClass::of(cell, numbers),
                text: cell.clone(),
                quoted: false,
            });
            warnings.extend(check_column(&field.name, values, false));
        }
    }
    warnings
}

/// Checks `fields` against the members of the objects among `values`. `prefix` is the path of the enclosing record.
fn check_members(
    values: &[&[u8]],
    fields: &[&Field],
    prefix: &str,
    numbers: NumberStyle,
    warnings: &mut Vec<StringColumnWarning>,
) {
    let members = values_by_key(values);
    for field in fields {
        if let Some(values) = members.get(&field.name) {
            check_json_field(values, field, &format!("{prefix}{}", field.name), numbers, warnings);
        }
    }
}

/// Checks one field, whose path is `name`, against its JSON `values`.
fn check_json_field(
    values: &[&[u8]],
    field: &Field,
    name: &str,
    numbers: NumberStyle,
    warnings: &mut Vec<StringColumnWarning>,
) {
    match field.ty {
        Type::Record(_) => {
            let children: Vec<&Field> = field.children.iter().collect();
            check_members(values, &children, &format!("{name}."), numbers, warnings);
        }
        Type::List(_) => check_json_field(&array_elements(values), &field.children[0], name, numbers, warnings),
        Type::String => {
            let values = values.iter().copied().filter(|value| !value.starts_with(b"null"));
            warnings.extend(check_column(name, values.map(|value| SampledValue::in_json(value, numbers)), true));
        }
        _ => {}
    }
}

/// One sampled value that is not null.
struct SampledValue {
    text: String,
    class: ValueClass,
    /// Whether the value is a JSON string.
    quoted: bool,
}

impl SampledValue {
    fn in_json(value: &[u8], numbers: NumberStyle) -> SampledValue {
        let quoted = value.starts_with(b"\"");
        let bytes =
            if quoted { JsonText::lines(value).unescaped(0, value.len() - 1).into_owned() } else { value.to_vec() };
        let text = String::from_utf8_lossy(&bytes).into_owned();
        SampledValue { class: ValueClass::of(&text, if quoted { numbers } else { NumberStyle::Plain }), text, quoted }
    }
}

/// The warning for the string column `name`, if most of its `values` are numbers, or most are times. A column with even
/// one code such as `007` is meant as text, and gets none. `is_json` selects the advice that applies to JSON.
fn check_column(name: &str, values: impl Iterator<Item = SampledValue>, is_json: bool) -> Option<StringColumnWarning> {
    let mut sampled = Vec::new();
    let mut words = 0;
    for value in values {
        words += usize::from(matches!(value.class, ValueClass::Word));
        if matches!(value.class, ValueClass::Code) || (words >= MIN_WORDS_FOR_TEXT && words * 2 > sampled.len()) {
            return None;
        }
        sampled.push(value);
    }

    let mostly =
        |kind: fn(&ValueClass) -> bool| sampled.iter().filter(|value| kind(&value.class)).count() * 2 > sampled.len();
    let are_numbers = mostly(ValueClass::is_number);
    let kind = if are_numbers { "numbers" } else { "dates or times" };
    let is_of_majority: fn(&ValueClass) -> bool = if are_numbers { ValueClass::is_number } else { ValueClass::is_time };
    if !mostly(is_of_majority) {
        return None;
    }
    // The warning quotes the value that best explains why the column is a string.
    let outlier = sampled.iter().find(|value| !is_of_majority(&value.class));
    let unusual = || sampled.iter().find(|value| !matches!(value.class, ValueClass::Number(_) | ValueClass::Time));
    let cause = outlier.or_else(unusual).or_else(|| sampled.iter().find(|value| value.quoted)).or(sampled.first())?;
    let shown = excerpt(&cause.text);
    let ty = suggested_type(&sampled, is_of_majority);
    let remedy = match &cause.class {
        _ if is_json && cause.text.trim().is_empty() => format!("declare it as `{ty}`, which makes that value null"),
        _ if outlier.is_some() && is_json => format!("declare it as `{ty}`, which makes such rows malformed"),
        _ if outlier.is_some() => format!("make that value null with `null: {shown}` on the source"),
        ValueClass::Separated(marks) => {
            let options: Vec<String> = marks.iter().map(|mark| format!("`decimal: \"{mark}\"`")).collect();
            let declare = if is_json { format!(", and declare it as `{ty}`") } else { String::new() };
            format!("name the decimal mark with {} on the source{declare}", options.join(" or "))
        }
        ValueClass::DeclaredTime(declaration) => format!("declare its type, such as `{declaration}`"),
        _ => format!("declare its type, such as `{ty}`"),
    };
    let name = name.escape_debug();
    Some(StringColumnWarning {
        message: format!("column `{name}` is mostly {kind}, but {shown} makes it a string, which ranks as text"),
        hint: format!("to keep it as text, declare it as `string`; otherwise {remedy}"),
    })
}

/// The type to suggest for the values that `is_of_majority` accepts.
fn suggested_type(sampled: &[SampledValue], is_of_majority: fn(&ValueClass) -> bool) -> String {
    let mut all = ObservedType::Unknown;
    for value in sampled.iter().filter(|value| is_of_majority(&value.class)) {
        all = match &value.class {
            ValueClass::DeclaredTime(declaration) => return declaration.clone(),
            ValueClass::Number(observed) | ValueClass::Typeset(observed) => all.merge(observed.clone()),
            ValueClass::Time => all.merge(ObservedType::of_text(value.text.as_bytes())),
            _ => all.merge(ObservedType::Number { whole_digits: 1, fraction_digits: 2, fits_float: true }),
        };
    }
    let ty = all.ty();
    if ty == Type::String { Type::Float.to_string() } else { ty.to_string() }
}
