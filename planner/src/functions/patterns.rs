//! `regexp_groups` and `regexp_extract_all`, which take a text apart by a regular expression.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListBuilder, NullBufferBuilder, StringBuilder, StructArray};
use regex::{Regex, bytes};

use super::Outcome;
use crate::{Column, ColumnFunction, ColumnResults, Type};

/// Gives a record of the named groups of the first match, or null if there is none.
#[derive(Debug)]
pub(crate) struct NamedGroups {
    regex: Regex,
    /// The same pattern with only the ASCII characters of each class, if it can be written so. On ASCII text it finds
    /// the same, and is up to twice as fast.
    for_ascii: Option<bytes::Regex>,
    /// The number of each named group, and its column in the record.
    groups: Vec<(usize, Column)>,
}

impl NamedGroups {
    pub(crate) fn new(regex: Regex) -> Self {
        let named = regex.capture_names().enumerate();
        let groups = named.filter_map(|(number, name)| Some((number, Column::new(name?, Type::String)))).collect();
        // An escape can name a character beyond ASCII that equals one within it, if case is ignored.
        let names_code_point = [r"\u", r"\U", r"\x{"].iter().any(|escape| regex.as_str().contains(escape));
        let pattern = Some(regex.as_str()).filter(|pattern| pattern.is_ascii() && !names_code_point);
        let for_ascii = pattern.and_then(|pattern| bytes::RegexBuilder::new(pattern).unicode(false).build().ok());
        NamedGroups { regex, for_ascii, groups }
    }

    pub(crate) fn columns(&self) -> Vec<Column> {
        self.groups.iter().map(|(_, column)| column.clone()).collect()
    }
}

impl ColumnFunction for NamedGroups {
    fn call(&self, args: &[ArrayRef], rows: usize) -> Outcome {
        // A copy has scratch space of its own, so that the threads need not take turns.
        let regex = self.regex.clone();
        let mut locations = regex.capture_locations();
        let mut for_ascii = self.for_ascii.clone().map(|regex| (regex.capture_locations(), regex));
        let mut fields: Vec<StringBuilder> =
            self.groups.iter().map(|_| StringBuilder::with_capacity(rows, 0)).collect();
        let mut matched = NullBufferBuilder::new(rows);
        for text in args[0].as_string::<i32>() {
            let mut append = |is_match: bool, bounds_of: &dyn Fn(usize) -> Option<(usize, usize)>| {
                matched.append(is_match);
                for ((number, _), field) in self.groups.iter().zip(&mut fields) {
                    let found = text.filter(|_| is_match).zip(bounds_of(*number));
                    field.append_option(found.map(|(text, (start, end))| &text[start..end]));
                }
            };
            match (text, &mut for_ascii) {
                (None, _) => append(false, &|_| None),
                (Some(text), Some((locations, regex))) if text.is_ascii() => {
                    append(regex.captures_read(locations, text.as_bytes()).is_some(), &|group| locations.get(group));
                }
                (Some(text), _) => {
                    append(regex.captures_read(&mut locations, text).is_some(), &|group| locations.get(group));
                }
            }
        }

        let fields = fields.iter_mut().map(|field| Arc::new(field.finish()) as ArrayRef).collect();
        let records = StructArray::try_new(Type::arrow_fields(&self.columns()), fields, matched.finish())?;
        Ok(ColumnResults::from(Arc::new(records) as ArrayRef))
    }
}

/// Gives a list with one group of each match.
#[derive(Debug)]
pub(crate) struct AllMatches {
    pub regex: Regex,
    /// The group's number, where 0 is the whole match.
    pub group: usize,
}

impl ColumnFunction for AllMatches {
    fn call(&self, args: &[ArrayRef], _rows: usize) -> Outcome {
        let regex = self.regex.clone();
        let texts = args[0].as_string::<i32>();
        let mut lists = ListBuilder::with_capacity(StringBuilder::new(), texts.len());
        for text in texts {
            let matches = text.map(|text| regex.captures_iter(text));
            lists.append_option(matches.map(|all| all.map(|groups| groups.get(self.group).map(|it| it.as_str()))));
        }
        Ok(ColumnResults::from(Arc::new(lists.finish()) as ArrayRef))
    }
}
