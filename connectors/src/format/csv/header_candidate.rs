//! Scores the rows that may be the header of a CSV text, and words the warnings for an uncertain choice.
//!
//! One cell that equals a column's name proves little, since a value may do so too. So a row that names few fields is
//! also compared with the rows around it, and with the headers of the source's other files.

use weir_planner::{Field, Type};
use weir_values::excerpt;

use super::cell_class::{are_titles, has_cell_like_column_values, has_word_above_values};
use super::first_rows::{SEARCHED_ROWS, SampledRow, read_rows};
use super::header::{CsvHeader, SharedNames};
use crate::format::{InputWarning, InputWarningKind, TextFormat, find_name, next_line};

/// One of the first rows of a text, read as a header with one of the possible delimiters.
pub(crate) struct HeaderCandidate<'a> {
    pub header: CsvHeader,
    /// How many of the schema's fields the row names.
    pub matched_fields: usize,
    /// Whether every row above this one is narrow enough to be a title: at most half as wide.
    pub is_on_top: bool,
    /// The offset at which the next row starts.
    pub end: usize,
    start: usize,
    /// The row's index among those that are neither blank nor malformed.
    index: usize,
    /// The first lines of the text, which `start` and `end` are offsets in.
    head: &'a [u8],
    at_eof: bool,
}

/// What a candidate that lacks a field is taken to be.
pub(crate) enum HeaderVerdict {
    Header,
    /// It is read as the header, with a warning.
    Uncertain,
    /// It is a row of values, so the text has no usable header.
    Row,
}

/// The result of [`best_candidate`].
pub(crate) struct CandidateSearch<'a> {
    pub best: Option<HeaderCandidate<'a>>,
    /// Whether the search is over, so that more text cannot bring a better candidate.
    pub is_final: bool,
}

/// Finds the first eligible row that names the most fields, trying each possible delimiter in turn.
pub(crate) fn best_candidate<'a>(
    head: &'a [u8],
    at_eof: bool,
    format: &TextFormat,
    is_eligible: impl Fn(&HeaderCandidate) -> bool,
) -> CandidateSearch<'a> {
    let fields = &format.schema.fields;
    let mut best: Option<HeaderCandidate> = None;
    let mut searched = 0;
    for delimiter in format.dialect.delimiters() {
        let mut widest_above = 0;
        for (index, row) in
            read_rows(head, format.dialect.syntax(delimiter), None, at_eof).take(SEARCHED_ROWS).enumerate()
        {
            searched = searched.max(index + 1);
            let header = CsvHeader::of(&row, delimiter, index);
            let matched_fields = header.count_matched_fields(format);
            let is_on_top = widest_above * 2 <= row.filled_width();
            widest_above = widest_above.max(row.filled_width());
            let candidate = HeaderCandidate {
                header,
                matched_fields,
                is_on_top,
                end: row.end,
                start: row.start,
                index,
                head,
                at_eof,
            };
            if best.as_ref().is_none_or(|best| matched_fields > best.matched_fields) && is_eligible(&candidate) {
                best = Some(candidate);
                if matched_fields == fields.len() {
                    return CandidateSearch { best, is_final: true };
                }
            }
        }
    }
    CandidateSearch { best, is_final: at_eof || searched == SEARCHED_ROWS }
}

impl HeaderCandidate<'_> {
    /// Whether this row is the new header of a truncated file, and not a row of values under the `earlier` header.
    pub(crate) fn replaces(&self, earlier: &CsvHeader, format: &TextFormat) -> bool {
        if self.matched_fields == 0 {
            return false;
        }
        let SharedNames { count: repeated, at_same_index } = self.header.names_shared_with(&earlier.names);
        let repeats_all = repeated == earlier.names.len();
        let names_all = self.matched_fields == format.schema.fields.len();
        if at_same_index > 1 || (repeats_all && repeated > 1) || (names_all && self.matched_fields > 1) {
            return true;
        }
        self.is_on_top && (repeats_all || !self.could_be_row_under(earlier, format))
    }

    /// Whether this row has the width of a row under `header`, and no field's name in a column that is not a string.
    fn could_be_row_under(&self, header: &CsvHeader, format: &TextFormat) -> bool {
        let syntax = format.dialect.syntax(header.delimiter);
        let row = read_rows(&self.head[self.start..], syntax, Some(header.width()), self.at_eof).next();
        let Some(row) = row.filter(|row| header.fits(row)) else { return false };
        let fields = &format.schema.fields;
        let is_name = |cell: &str| find_name(cell, fields.iter().map(|field| field.name.as_str())).is_some();
        let mut typed = fields.iter().filter(|field| field.ty != Type::String);
        !typed.any(|field| header.index_of(field).is_some_and(|index| is_name(&row.cells[index])))
    }

    /// Decides on a candidate that lacks a field. `names` are the columns of another file that has the field. If a
    /// different row further down would do equally well, neither is taken for the header.
    pub(crate) fn verdict_against_other_file(&self, names: &[String], format: &TextFormat) -> HeaderVerdict {
        let SharedNames { count: shared, at_same_index } = self.header.names_shared_with(names);
        let first_rows = self.first_rows(format);
        let row = &first_rows[self.index];
        let below = &first_rows[self.index + 1..];
        let is_typed = |field: &Field| field.ty != Type::String && self.header.index_of(field).is_some();
        let is_equally_good = |other: &SampledRow| {
            let header = CsvHeader::of(other, self.header.delimiter, 0);
            other.cells != row.cells
                && header.count_matched_fields(format) == self.matched_fields
                && header.names_shared_with(names).count >= shared
        };
        if below.iter().any(is_equally_good) {
            HeaderVerdict::Row
        } else if self.matched_fields > 1 || shared > 1 {
            HeaderVerdict::Header
        } else if !self.is_on_top {
            HeaderVerdict::Row
        } else if row.cells.len() == 1 || has_word_above_values(row, below) {
            HeaderVerdict::Header
        } else if has_cell_like_column_values(row, below) {
            HeaderVerdict::Row
        } else if at_same_index > 0 || format.schema.fields.iter().any(is_typed) {
            HeaderVerdict::Uncertain
        } else {
            HeaderVerdict::Row
        }
    }

    /// The rows from the start of the text to some way below this one.
    fn first_rows(&self, format: &TextFormat) -> Vec<SampledRow> {
        let syntax = format.dialect.syntax(self.header.delimiter);
        read_rows(self.head, syntax, None, self.at_eof).take(self.index + SEARCHED_ROWS).collect()
    }

    /// The number and the text of the line that starts at `start`.
    fn describe_line(&self, start: usize) -> String {
        let number = memchr::memchr_iter(b'\n', &self.head[..start]).count() + 1;
        let line = self.head[start..next_line(self.head, start)].trim_ascii();
        format!("line {number} ({})", excerpt(&String::from_utf8_lossy(line)))
    }

    /// Warns that the lines above this header are skipped. Returns None if there are none, or if they are clearly
    /// titles.
    pub(crate) fn warning_about_lines_above(&self, format: &TextFormat) -> Option<InputWarning> {
        if self.start == 0 {
            return None;
        }
        let first_rows = self.first_rows(format);
        let above = &first_rows[..self.index];
        let row = &first_rows[self.index];
        let below = &first_rows[self.index + 1..];
        if (above.is_empty() && !row.follows_malformed) || are_titles(above, row, below) {
            return None;
        }
        let first = if first_rows[0].follows_malformed { 0 } else { first_rows[0].start };
        let hint = if format.schema.inferred {
            "declare the columns, or set `delimiter:` or `header: false`"
        } else {
            "put a header above them, or set `header: false`"
        };
        let text = format!(
            "is read with {} as its header, and all above that is skipped, from {} on; if those lines are no titles, \
             {hint}",
            self.describe_line(self.start),
            self.describe_line(first),
        );
        Some(InputWarning::about_input(InputWarningKind::UncertainHeader, text))
    }

    /// Warns if one of the first rows has content to the right of the header's last name.
    pub(crate) fn warning_about_unnamed_cells(&self, format: &TextFormat) -> Option<InputWarning> {
        let width = self.header.width();
        if width.min_cells == width.max_cells {
            return None;
        }
        let first_rows = self.first_rows(format);
        let row = first_rows[self.index + 1..]
            .iter()
            .find(|row| row.filled_width() > width.min_cells && self.header.fits(row))?;
        let text = format!(
            "has cells to the right of its header's last name, as in {}, and they are not read; to read them, name \
             their columns in the header",
            self.describe_line(row.start)
        );
        Some(InputWarning::about_input(InputWarningKind::UnnamedColumn, text))
    }

    pub(crate) fn warning_if_read_as_header(&self) -> InputWarning {
        let text = format!(
            "is read with {} as its header, though that names only one column; if it is a row, give the file a header",
            self.describe_line(self.start)
        );
        InputWarning::about_input(InputWarningKind::UncertainHeader, text)
    }

    pub(crate) fn warning_if_read_as_row(&self) -> InputWarning {
        let text = format!(
            "is read under the header that it had before it was truncated; {} names too few columns to be a new one, \
             so it is a row",
            self.describe_line(self.start)
        );
        InputWarning::about_input(InputWarningKind::UncertainHeader, text)
    }
}
