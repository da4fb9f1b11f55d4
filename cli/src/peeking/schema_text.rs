//! Writes columns as a flow declares them.

use weir_planner::{Column, Type};

use crate::log::log_message;

/// The width at which a schema of several lines is wrapped.
const WIDTH: usize = 120;
/// The longest schema that is printed on one line. A longer one would hardly fit on the line of its source.
const MAX_ONE_LINE_CHARS: usize = 80;

/// Returns the schema with a line break at its end, or `None` if no column can be declared.
pub(super) fn schema_text(columns: &[Column]) -> Option<String> {
    let declared = declarations(columns);
    (!declared.is_empty()).then(|| lay_out(&declared))
}

/// Writes each column as `name: type`. A column that the language cannot express is left out, with a warning.
fn declarations(columns: &[Column]) -> Vec<String> {
    let mut declared = Vec::new();
    for Column { name, ty } in columns {
        match (weir_dsl::written_name(name), written_type(ty)) {
            (Some(name), Some(ty)) => declared.push(format!("{name}: {ty}")),
            (None, _) => log_message(&format!("warning: {name:?} is left out, since a flow cannot spell that name")),
            (_, None) => log_message(&format!("warning: {name:?} is left out, since a flow cannot declare its type")),
        }
    }
    declared
}

/// The type as a flow declares it, or `None` if it cannot be declared. A column of only nulls becomes a string.
fn written_type(ty: &Type) -> Option<String> {
    if let Some((key, value)) = ty.as_map() {
        return Some(format!("map({key}, {})", written_type(value)?));
    }
    match ty {
        _ if ty.is_bytes() => Some(ty.to_string()),
        Type::Duration => None,
        Type::Null => Some(Type::String.to_string()),
        Type::List(element) => Some(format!("[{}]", written_type(element)?)),
        Type::Record(columns) => {
            let declared = declarations(columns);
            (!declared.is_empty()).then(|| format!("{{ {} }}", declared.join(", ")))
        }
        _ => Some(ty.to_string()),
    }
}

/// Puts the declarations between braces, on one line if they fit and otherwise on wrapped, indented lines.
fn lay_out(declared: &[String]) -> String {
    let length = |text: &str| text.chars().count();
    let one_line = format!("{{ {} }}\n", declared.join(", "));
    if length(&one_line) <= MAX_ONE_LINE_CHARS {
        return one_line;
    }

    let mut lines: Vec<String> = Vec::new();
    for field in declared {
        // The three characters are the comma and the space before the field, and the comma after it.
        match lines.last_mut().filter(|line| length(line) + length(field) + 3 <= WIDTH) {
            Some(line) => line.push_str(&format!(", {field}")),
            None => lines.push(format!("  {field}")),
        }
    }
    format!("{{\n{}\n}}\n", lines.join(",\n"))
}
