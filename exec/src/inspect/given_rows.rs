//! Turns the rows of a test's `given` step into a slice, as if a source had read them.
//!
//! A row's locator is its index in the step, and its origin is its line in the flow's file.

use std::sync::Arc;

use weir_planner::{Cell, Column, GivenRow};

use crate::data::column::Builder;
use crate::{Provenance, Slice};

/// The provenance of a step's rows.
struct GivenProvenance {
    /// What [`Provenance::describe`] returns for each locator: the row's origin and its text.
    descriptions: Vec<(String, String)>,
}

impl Provenance for GivenProvenance {
    fn describe(&self, locator: u32) -> (String, String) {
        self.descriptions.get(locator as usize).cloned().unwrap_or_default()
    }
}

/// Appends a value that a test has written out to a column of its type.
pub(crate) fn push_cell(cell: &Cell, builder: &mut Builder) {
    match cell {
        Cell::Null => builder.push_null(),
        Cell::Int(value) => builder.push_int(*value),
        Cell::Float(value) => builder.push_float(*value),
        Cell::Decimal(unscaled) => builder.push_decimal(*unscaled),
        Cell::Text(text) => builder.push_text(text.as_bytes()),
        Cell::List(elements) => {
            for element in elements {
                push_cell(element, &mut builder.children()[0]);
            }
            builder.close();
        }
        Cell::Record(fields) => {
            for (field, child) in fields.iter().zip(builder.children()) {
                push_cell(field, child);
            }
            builder.close();
        }
    }
}

/// Makes a slice of partition 0 from `rows`. `file` is the name of the flow's file.
pub(crate) fn given_slice(rows: &[GivenRow], columns: &[Column], file: &str) -> Slice {
    let mut builders: Vec<Builder> = columns.iter().map(|column| Builder::new(&column.ty, rows.len())).collect();
    let mut locators = Vec::new();
    let mut malformed = Vec::new();
    for (locator, row) in (0u32..).zip(rows) {
        match &row.cells {
            Ok(cells) => {
                for (cell, builder) in cells.iter().zip(&mut builders) {
                    push_cell(cell, builder);
                }
                locators.push(locator);
            }
            Err(message) => malformed.push((locator, message.clone())),
        }
    }

    let descriptions = rows.iter().map(|row| (format!("{file}:{}", row.line), row.raw.clone())).collect();
    let provenance = Arc::new(GivenProvenance { descriptions });
    Slice { columns: Builder::finish_all(builders), partition: 0, locators, malformed, provenance }
}
