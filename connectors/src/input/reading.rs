//! What all the texts or files of one source share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use weir_exec::{Opening, Result};

use super::warnings::{Warning, Warnings};
use crate::format::{ColumnSearch, Dialect, Schema, TextFormat, find_name, missing_column};

#[derive(Clone)]
pub struct Reading {
    pub format: TextFormat,
    /// Checksums are only for a later run.
    pub checksums: bool,
    /// Whether the texts are read while they are being written.
    pub is_growing: bool,
    /// None unless the source is a glob.
    pub column_search: Option<Arc<ColumnSearch>>,
    pub warnings: Arc<Warnings>,
    /// Whether a text has been chosen to show misspelt fields.
    has_sample: Arc<AtomicBool>,
}

impl Reading {
    pub fn new(source: &weir_planner::Source, dialect: Dialect, opening: &Opening) -> Reading {
        Reading {
            format: TextFormat { schema: Arc::new(Schema::of(source)), dialect },
            checksums: opening.identity.is_some(),
            is_growing: !source.bounded,
            column_search: None,
            warnings: Arc::new(Warnings::new(opening.host)),
            has_sample: Arc::default(),
        }
    }

    /// The place of each used field among the `names` of a file's columns, or None if it is null in that file.
    pub fn places_among(&self, file_name: &str, names: &[&str]) -> Result<Vec<Option<usize>>> {
        let schema = &self.format.schema;
        let mut places = Vec::new();
        for (_, field) in schema.wanted() {
            let place = find_name(&field.name, names.iter().copied());
            let is_in_another_file = || self.column_search.as_ref().is_some_and(|search| search(&field.name).is_some());
            if place.is_none() && (field.not_null || !is_in_another_file()) {
                return Err(missing_column(&field.name, names).of(file_name));
            }
            places.push(place);
        }
        self.warnings.give(schema.remarks_on(names).into_iter().map(|remark| Warning::new(remark, file_name, None)));
        Ok(places)
    }

    /// True for the first caller only.
    pub fn claim_sample(&self) -> bool {
        !self.has_sample.swap(true, Ordering::Relaxed)
    }
}
