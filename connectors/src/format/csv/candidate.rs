//! Weighs a row that may be the header. A cell that equals a column's name proves little, since a value may do so too.

use weir_planner::{Field, Type};
use weir_values::excerpt;

use super::head::{Row, SEARCHED_ROWS, rows};
use super::header::Header;
use super::looks::{are_titles, has_value_like, has_word_above_values};
use crate::format::{Remark, RemarkKind, TextFormat, find_name, next_line};

pub struct Candidate<'a> {
    pub header: Header,
    /// How many of the fields it names.
    pub named: usize,
    /// Whether each row above it, if any, is as narrow as a title.
    pub is_on_top: bool,
    /// Where the next row starts.
    pub end: usize,
    start: usize,
    /// Its place among the rows that are not blank.
    place: usize,
    head: &'a [u8],
    ends: bool,
}

pub enum Standing {
    Header,
    Doubtful,
    Row,
}

/// The first eligible row that names the most fields, and whether as many rows were searched as ever are.
pub fn best_candidate<'a>(
    head: &'a [u8],
    ends: bool,
    format: &TextFormat,
    is_eligible: impl Fn(&Candidate) -> bool,
) -> (Option<Candidate<'a>>, bool) {
    let fields = &format.schema.fields;
    let mut best: Option<Candidate> = None;
    let mut searched = 0;
    for delimiter in format.dialect.delimiters() {
        let mut widest_above = 0;
        for (place, row) in rows(head, format.dialect.syntax(delimiter), None, ends).take(SEARCHED_ROWS).enumerate() {
            searched = searched.max(place + 1);
            let header = Header::of(&row, delimiter, place);
            let named = header.count_named(format);
            let is_on_top = widest_above * 2 <= row.span();
            widest_above = widest_above.max(row.span());
            let candidate = Candidate { header, named, is_on_top, end: row.end, start: row.start, place, head, ends };
            if best.as_ref().is_none_or(|best| named > best.named) && is_eligible(&candidate) {
                best = Some(candidate);
                if named == fields.len() {
                    return (best, true);
                }
            }
        }
    }
    (best, ends || searched == SEARCHED_ROWS)
}

impl Candidate<'_> {
    /// Whether it is the new header of a file that was truncated, and not a row under the `earlier` one.
    pub fn replaces(&self, earlier: &Header, format: &TextFormat) -> bool {
        if self.named == 0 {
            return false;
        }
        let (repeated, in_place) = self.header.names_shared_with(&earlier.names);
        let repeats_all = repeated == earlier.names.len();
        let names_all = self.named == format.schema.fields.len();
        if in_place > 1 || (repeats_all && repeated > 1) || (names_all && self.named > 1) {
            return true;
        }
        self.is_on_top && (repeats_all || !self.could_be_row_under(earlier, format))
    }

    fn could_be_row_under(&self, header: &Header, format: &TextFormat) -> bool {
        let syntax = format.dialect.syntax(header.delimiter);
        let row = rows(&self.head[self.start..], syntax, Some(header.width()), self.ends).next();
        let Some(row) = row.filter(|row| header.fits(row)) else { return false };
        let fields = &format.schema.fields;
        let is_name = |cell: &str| find_name(cell, fields.iter().map(|field| field.name.as_str())).is_some();
        let mut typed = fields.iter().filter(|field| field.ty != Type::String);
        !typed.any(|field| header.place_of(field).is_some_and(|place| is_name(&row.cells[place])))
    }

    /// For a row that lacks a field, which another file has among these `names`. If a later row would do as well, neither
    /// is taken.
    pub fn judge_beside(&self, names: &[String], format: &TextFormat) -> Standing {
        let (shared, in_place) = self.header.names_shared_with(names);
        let first_rows = self.first_rows(format);
        let (row, below) = (&first_rows[self.place], &first_rows[self.place + 1..]);
        let is_typed = |field: &Field| field.ty != Type::String && self.header.place_of(field).is_some();
        let is_rival = |other: &Row| {
            let header = Header::of(other, self.header.delimiter, 0);
            other.cells != row.cells
                && header.count_named(format) == self.named
                && header.names_shared_with(names).0 >= shared
        };
        if below.iter().any(is_rival) {
            Standing::Row
        } else if self.named > 1 || shared > 1 {
            Standing::Header
        } else if !self.is_on_top {
            Standing::Row
        } else if row.cells.len() == 1 || has_word_above_values(row, below) {
            Standing::Header
        } else if has_value_like(row, below) {
            Standing::Row
        } else if in_place > 0 || format.schema.fields.iter().any(is_typed) {
            Standing::Doubtful
        } else {
            Standing::Row
        }
    }

    fn first_rows(&self, format: &TextFormat) -> Vec<Row> {
        let syntax = format.dialect.syntax(self.header.delimiter);
        rows(self.head, syntax, None, self.ends).take(self.place + SEARCHED_ROWS).collect()
    }

    /// The number and the text of the line that starts at `start`.
    fn describe_line(&self, start: usize) -> String {
        let number = memchr::memchr_iter(b'\n', &self.head[..start]).count() + 1;
        let line = self.head[start..next_line(self.head, start)].trim_ascii();
        format!("line {number} ({})", excerpt(&String::from_utf8_lossy(line)))
    }

    /// None if there are no such lines, or if they are clearly titles.
    pub fn remark_on_lines_above(&self, format: &TextFormat) -> Option<Remark> {
        if self.start == 0 {
            return None;
        }
        let first_rows = self.first_rows(format);
        let (above, row, below) = (&first_rows[..self.place], &first_rows[self.place], &first_rows[self.place + 1..]);
        if (above.is_empty() && !row.follows_broken) || are_titles(above, row, below) {
            return None;
        }
        let first = if first_rows[0].follows_broken { 0 } else { first_rows[0].start };
        let hint = match format.schema.inferred {
            true => "declare the columns, or set `delimiter:` or `header: false`",
            false => "put a header above them, or set `header: false`",
        };
        let text = format!(
            "is read with {} as its header, and all above that is skipped, from {} on; if those lines are no titles, \
             {hint}",
            self.describe_line(self.start),
            self.describe_line(first),
        );
        Some(Remark::of_text(RemarkKind::DoubtfulHeader, text))
    }

    /// None unless one of the first rows has something to the right of the last name.
    pub fn remark_on_unnamed_cells(&self, format: &TextFormat) -> Option<Remark> {
        let width = self.header.width();
        if width.least == width.most {
            return None;
        }
        let first_rows = self.first_rows(format);
        let row = first_rows[self.place + 1..].iter().find(|row| row.span() > width.least && self.header.fits(row))?;
        let text = format!(
            "has cells to the right of its header's last name, as in {}, and they are not read; to read them, name \
             their columns in the header",
            self.describe_line(row.start)
        );
        Some(Remark::of_text(RemarkKind::UnnamedColumn, text))
    }

    pub fn remark_as_header(&self) -> Remark {
        let text = format!(
            "is read with {} as its header, though that names only one column; if it is a row, give the file a header",
            self.describe_line(self.start)
        );
        Remark::of_text(RemarkKind::DoubtfulHeader, text)
    }

    pub fn remark_as_row(&self) -> Remark {
        let text = format!(
            "is read under the header that it had before it was truncated; {} names too few columns to be a new one, \
             so it is a row",
            self.describe_line(self.start)
        );
        Remark::of_text(RemarkKind::DoubtfulHeader, text)
    }
}
