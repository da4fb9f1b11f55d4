//! Finds out which columns a glob's files have, for when one of them lacks a column.
//!
//! A column that was added at some point is missing from the older files, and is null there. One that no file has is
//! far more likely misspelled. The files are searched only once one of them lacks a column, newest name first.

use std::fs::File;
use std::sync::{Arc, Mutex, PoisonError};

use weir_values::TimeFormat;

use super::infer::{TextHead, head_of, stored_fields};
use super::pattern::{FilePattern, MatchedFile};
use crate::format::{ColumnSearch, FileFormat, TextFormat, find_name, whole_lines};

/// Returns a search that, given a column's name, gives the column names of a file that has it. It remembers the files
/// that it has found.
pub(crate) fn column_search(pattern: FilePattern, file_format: FileFormat, format: TextFormat) -> Arc<ColumnSearch> {
    let found_names: Mutex<Vec<Vec<String>>> = Mutex::default();
    Arc::new(move |column: &str| {
        let has_column = |names: &[String]| find_name(column, names.iter().map(String::as_str)).is_some();
        let mut found_names = found_names.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(names) = found_names.iter().find(|names| has_column(names)) {
            return Some(names.clone());
        }
        let files = pattern.list().unwrap_or_default();
        let names = files
            .iter()
            .rev()
            .filter_map(|file| column_names(file, file_format, &format))
            .find(|names| has_column(names));
        if let Some(names) = &names {
            found_names.push(names.clone());
        }
        names
    })
}

/// Returns `None` if the file cannot be read. That is reported when the file's turn comes.
fn column_names(found: &MatchedFile, file_format: FileFormat, format: &TextFormat) -> Option<Vec<String>> {
    let file = Arc::new(File::open(&found.path).ok()?);
    if let Some(fields) = stored_fields(found, &file, file_format, &TimeFormat::default()).ok()? {
        return Some(fields.into_iter().map(|field| field.name).collect());
    }
    let TextHead { head, ends } = head_of(found, file, &format.dialect).ok()?;
    Some(format.header_names(whole_lines(&head, ends), ends))
}
