//! The header of a CSV text: its delimiter and its column names, which map cells to fields.

use serde::{Deserialize, Serialize};
use weir_planner::Field;

use super::cell::RowWidth;
use super::first_rows::{SampledRow, read_rows};
use crate::format::{Dialect, InputWarning, SourceSchema, TextFormat, find_name};

/// How the names of a header compare with another list of names.
pub(super) struct SharedNames {
    /// How many of the other names the header has.
    pub count: usize,
    /// How many of those are at the same index in both.
    pub at_same_index: usize,
}

/// A parsed header row. A followed file's position holds one, so the names of these fields are part of the stored
/// format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CsvHeader {
    pub(super) delimiter: u8,
    pub(super) names: Vec<String>,
    /// The number of cells, with the empty ones after the last name.
    cells: usize,
    /// Whether every name is in quotes, as from a writer that quotes every cell.
    pub(super) is_quoted: bool,
    /// How many title rows stood above the header.
    #[serde(default)]
    titles: usize,
}

impl CsvHeader {
    pub(super) fn of(row: &SampledRow, delimiter: u8, titles: usize) -> CsvHeader {
        CsvHeader { delimiter, names: row.names(), cells: row.cells.len(), is_quoted: row.is_quoted, titles }
    }

    /// Whether `row` has a cell for each name, and no content beyond the header's last cell.
    pub(super) fn fits(&self, row: &SampledRow) -> bool {
        row.cells.len() >= self.names.len() && row.filled_width() <= self.cells
    }

    /// Whether this header may still be written again after a truncation: the new text has no more rows yet than there
    /// were titles above the header.
    pub(super) fn may_still_be_repeated(&self, head: &[u8], dialect: &Dialect) -> bool {
        read_rows(head, dialect.syntax(self.delimiter), None, false).nth(self.titles).is_none()
    }

    pub(super) fn width(&self) -> RowWidth {
        RowWidth { min_cells: self.names.len(), max_cells: self.cells }
    }

    /// The index of the cell that holds `field`.
    pub(super) fn index_of(&self, field: &Field) -> Option<usize> {
        find_name(&field.name, self.names.iter().map(String::as_str))
    }

    pub(super) fn count_matched_fields(&self, format: &TextFormat) -> usize {
        format.schema.fields.iter().filter(|field| self.index_of(field).is_some()).count()
    }

    pub(super) fn names_shared_with(&self, names: &[String]) -> SharedNames {
        let mut shared = SharedNames { count: 0, at_same_index: 0 };
        for (their_index, name) in names.iter().enumerate() {
            if let Some(our_index) = find_name(name, self.names.iter().map(String::as_str)) {
                shared.count += 1;
                shared.at_same_index += usize::from(our_index == their_index);
            }
        }
        shared
    }

    /// Whether a source with these options could have found this header.
    pub(crate) fn suits(&self, dialect: &Dialect) -> bool {
        dialect.header && dialect.delimiters().contains(&self.delimiter)
    }

    /// Warnings about used fields that the header lacks, and about names that an inferred schema lacks.
    pub(crate) fn warnings(&self, schema: &SourceSchema) -> Vec<InputWarning> {
        schema.warnings_for_columns(&self.names.iter().map(String::as_str).collect::<Vec<_>>())
    }
}
