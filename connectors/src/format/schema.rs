//! The columns that a source is read into, and how the names in its data are matched to them.

use std::collections::HashSet;

use weir_planner::Field;
use weir_values::excerpt;

use super::{InputWarning, UnreadableInput};

/// The problem with a null in a `not null` field.
pub(crate) const IS_NULL: &str = "it is null or missing, but declared `not null`";

/// The fields of a source, and which of them the flow needs.
#[derive(Clone)]
pub(crate) struct SourceSchema {
    pub fields: Vec<Field>,
    /// Whether the flow uses each field. An unused field is not decoded.
    pub used: Vec<bool>,
    /// Whether the fields were inferred from the data, and not declared.
    pub inferred: bool,
}

impl SourceSchema {
    pub(crate) fn of(source: &weir_planner::Source) -> SourceSchema {
        SourceSchema { fields: source.fields.clone(), used: source.used.clone(), inferred: source.inferred }
    }

    /// The used fields, each with its index.
    pub(crate) fn used_fields(&self) -> impl Iterator<Item = (usize, &Field)> {
        self.fields.iter().enumerate().filter(|(index, _)| self.used[*index])
    }

    /// The warnings for a file whose columns have these `names`: one for each used field that it lacks and, if the
    /// schema was inferred, one for each column that the schema lacks.
    pub(crate) fn warnings_for_columns(&self, names: &[&str]) -> Vec<InputWarning> {
        let index_of = |field: &Field| find_name(&field.name, names.iter().copied());
        let missing = self.used_fields().filter(|(_, field)| index_of(field).is_none());
        let mut warnings: Vec<InputWarning> =
            missing.map(|(_, field)| InputWarning::missing_column(&field.name)).collect();
        if self.inferred {
            let known: HashSet<usize> = self.fields.iter().filter_map(index_of).collect();
            let others = names.iter().enumerate().filter(|(index, _)| !known.contains(index));
            warnings.extend(others.map(|(_, name)| InputWarning::column_not_inferred(name)));
        }
        warnings
    }

    /// The message for a row that is malformed because its value in `column` has this `problem`.
    pub(crate) fn describe_bad_value(&self, column: &str, problem: &str) -> String {
        let message = format!("column `{}`: {problem}", column.escape_debug());
        if !self.inferred {
            return message;
        }
        let declared = column.split('.').next().unwrap_or(column).escape_debug();
        format!(
            "{message}; its type was inferred from the first rows, so declare the columns, as in \
             `source file(…) {{ {declared}: string, … }}`"
        )
    }
}

/// The index of `wanted` among `names`. An exact match wins over one that ignores case and outer spaces.
pub(crate) fn find_name<'a>(wanted: &str, mut names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| names.position(|name| loosely_equal(name, wanted)))
}

fn loosely_equal(a: &str, b: &str) -> bool {
    let a = a.trim();
    let b = b.trim();
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// The error for an input that lacks the column `wanted`. Its hint gives a similar name among `names`, or lists the
/// first of them.
pub(crate) fn missing_column(wanted: &str, names: &[&str]) -> UnreadableInput {
    const MAX_LISTED_NAMES: usize = 30;
    let listed = &names[..names.len().min(MAX_LISTED_NAMES)];
    let short = names.iter().copied().filter(|name| name.len() < 200);
    let hint = match weir_dsl::closest(wanted, short) {
        Some(similar) => format!("did you mean {}?", excerpt(similar)),
        None => format!("it has {}", listed.iter().map(|name| excerpt(name)).collect::<Vec<_>>().join(", ")),
    };
    UnreadableInput { problem: format!("has no column `{wanted}`"), hint }
}
