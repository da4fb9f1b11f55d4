//! The columns that a source is read into, and how the names in its data are matched to them.

use std::collections::HashSet;

use weir_planner::Field;
use weir_values::excerpt;

use super::{Refusal, Remark};

pub const IS_NULL: &str = "it is null or missing, but declared `not null`";

#[derive(Clone)]
pub struct Schema {
    pub fields: Vec<Field>,
    pub used: Vec<bool>,
    pub inferred: bool,
}

impl Schema {
    pub fn of(source: &weir_planner::Source) -> Schema {
        Schema { fields: source.fields.clone(), used: source.used.clone(), inferred: source.inferred }
    }

    /// The fields that are read, each with its place.
    pub fn wanted(&self) -> impl Iterator<Item = (usize, &Field)> {
        self.fields.iter().enumerate().filter(|(place, _)| self.used[*place])
    }

    /// For a file whose columns have these `names`: the used fields that it lacks, and the columns that it has beyond
    /// those inferred from another file.
    pub fn remarks_on(&self, names: &[&str]) -> Vec<Remark> {
        let place_of = |field: &Field| find_name(&field.name, names.iter().copied());
        let lacking = self.wanted().filter(|(_, field)| place_of(field).is_none());
        let mut remarks: Vec<Remark> = lacking.map(|(_, field)| Remark::missing_column(&field.name)).collect();
        if self.inferred {
            let known: HashSet<usize> = self.fields.iter().filter_map(place_of).collect();
            let others = names.iter().enumerate().filter(|(place, _)| !known.contains(place));
            remarks.extend(others.map(|(_, name)| Remark::column_not_inferred(name)));
        }
        remarks
    }

    /// Why a row is malformed, when one of its values is the cause.
    pub fn blame(&self, column: &str, problem: &str) -> String {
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

/// The place of `wanted` among `names`: exactly, or else ignoring case and outer spaces.
pub fn find_name<'a>(wanted: &str, mut names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| names.position(|name| loosely_equal(name, wanted)))
}

fn loosely_equal(a: &str, b: &str) -> bool {
    let (a, b) = (a.trim(), b.trim());
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

pub fn missing_column(wanted: &str, names: &[&str]) -> Refusal {
    const LISTED: usize = 30;
    let listed = &names[..names.len().min(LISTED)];
    let short = names.iter().copied().filter(|name| name.len() < 200);
    let hint = match weir_dsl::closest(wanted, short) {
        Some(near) => format!("did you mean {}?", excerpt(near)),
        None => format!("it has {}", listed.iter().map(|name| excerpt(name)).collect::<Vec<_>>().join(", ")),
    };
    Refusal { problem: format!("has no column `{wanted}`"), hint }
}
