//! Cuts many rows of CSV into cells at once, where nothing about them is unusual.
//!
//! A *plain* row has the expected number of cells, and is not blank. A cell of it may be in quotes, but then holds no
//! quote, delimiter or newline. So every delimiter and newline ends a cell, and they can all be found without looking at
//! any. Every other row is left to the [`RowSplitter`](super::split::RowSplitter).

use std::ops::Range;

use super::cell::{CellForm, CellSpan};
use crate::format::simd::{BLOCK_BYTES, Offsets, VectorTask, Vectors, find_any};

/// This much text is searched at a time. It stays in the processor's nearest cache while its columns are read.
const GROUP_BYTES: usize = 12 << 10;

/// The plain rows that follow some offset of a text.
pub(super) struct PlainRows<'a> {
    text: &'a [u8],
    delimiter: u8,
    /// The number of cells in a row.
    width: usize,
    /// The offset before the first row, and then that of the delimiter or newline after each cell.
    cell_ends: Offsets,
    newlines: Offsets,
    start: usize,
    count: usize,
    has_quotes: bool,
}

impl<'a> PlainRows<'a> {
    pub(super) fn new(text: &'a [u8], delimiter: u8, width: usize) -> Self {
        let (cell_ends, newlines) = (Offsets::default(), Offsets::default());
        PlainRows { text, delimiter, width, cell_ends, newlines, start: 0, count: 0, has_quotes: false }
    }

    /// How many rows [`FindPlainRows`] has found.
    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// The offset at which the row with this index starts. It may be the one after the last.
    #[inline(always)]
    pub(super) fn row_start(&self, row: usize) -> usize {
        self.cell_ends.as_slice()[row * self.width].wrapping_add(1) as usize
    }

    /// The cell at `index` of a row.
    pub(super) fn cell(&self, index: usize, row: usize) -> CellSpan {
        let ends = &self.cell_ends.as_slice()[row * self.width + index..];
        self.cell_between(ends[0], ends[1])
    }

    /// The content of the cell at `index` of each of `rows`, up to the first that is empty or has white space at an end.
    #[inline(always)]
    pub(super) fn contents(&self, index: usize, rows: Range<usize>) -> Contents<'_> {
        let ends = self.cell_ends.as_slice().get(rows.start * self.width + index..).unwrap_or_default();
        Contents { text: self.text, ends, width: self.width, count: rows.len() }
    }

    /// The cell between two of `cell_ends`.
    #[inline(always)]
    fn cell_between(&self, before: u32, after: u32) -> CellSpan {
        let (start, end) = (before.wrapping_add(1) as usize, after as usize);
        if self.has_quotes {
            match self.text[start..end] {
                [b'"', .., b'"'] => return CellSpan::new(start + 1..end - 1, CellForm::Verbatim),
                [b'"', .., b'"', b'\r'] => return CellSpan::new(start + 1..end - 2, CellForm::Verbatim),
                _ => {}
            }
        }
        CellSpan::new(start..end, CellForm::Bare)
    }

    /// Counts the first rows that have the right number of cells, and something in one of them.
    fn count_full_rows(&self) -> usize {
        let row_ends = self.cell_ends.as_slice().iter().step_by(self.width).skip(1);
        let is_content = |byte: &u8| *byte > b' ' && *byte != b'"' && *byte != self.delimiter;
        let is_full = |(row, (end, newline)): &(usize, (&u32, &u32))| {
            end == newline && self.text[self.row_start(*row)..**end as usize].iter().any(is_content)
        };
        row_ends.zip(self.newlines.as_slice()).enumerate().take_while(is_full).count()
    }

    /// Whether every quote in the rows is one of a pair around a whole cell.
    fn quotes_enclose_cells(&self) -> bool {
        let ends = &self.cell_ends.as_slice()[..=self.count * self.width];
        let quoted = ends.windows(2).filter(|ends| self.cell_between(ends[0], ends[1]).form != CellForm::Bare).count();
        memchr::memchr_iter(b'"', &self.text[self.start..self.row_start(self.count)]).count() == 2 * quoted
    }
}

/// The iterator of [`PlainRows::contents`].
pub(super) struct Contents<'a> {
    text: &'a [u8],
    /// The cell ends from the one before the next cell on.
    ends: &'a [u32],
    width: usize,
    count: usize,
}

impl Iterator for Contents<'_> {
    type Item = Range<usize>;

    #[inline(always)]
    fn next(&mut self) -> Option<Range<usize>> {
        self.count = self.count.checked_sub(1)?;
        let [before, after] = *self.ends.first_chunk()?;
        self.ends = self.ends.get(self.width..).unwrap_or_default();
        let (start, end) = (before.wrapping_add(1) as usize, after as usize);
        let cell = self.text.get(start..end)?;
        // Of the bytes that need a closer look, the quote is the greatest.
        if *cell.first()? > b'"' && *cell.last()? > b'"' {
            return Some(start..end);
        }
        match *cell {
            [b'"', _, .., b'"'] => Some(start + 1..end - 1),
            [b'"', _, .., b'"', b'\r'] => Some(start + 1..end - 2),
            [first, .., last, b'\r'] if first > b'"' && last > b'"' => Some(start..end - 1),
            [only, b'\r'] if only > b'"' => Some(start..end - 1),
            _ => None,
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.count))
    }
}

/// Finds some of the plain rows from `start` on, which must be the start of a row.
pub(super) struct FindPlainRows<'r, 'a> {
    pub rows: &'r mut PlainRows<'a>,
    pub start: usize,
}

impl VectorTask for FindPlainRows<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run(self, vectors: impl Vectors) {
        let FindPlainRows { rows, start } = self;
        let text = &rows.text[..rows.text.len().min(start + GROUP_BYTES)];
        rows.cell_ends.reset(text.len() - start + 1);
        rows.newlines.reset(text.len() - start);
        rows.cell_ends.push_mask::<1>(1, start.wrapping_sub(1));
        let mut quotes = 0;
        for at in (start..text.len()).step_by(2 * BLOCK_BYTES) {
            let newlines = find_any(vectors, &text[at..], [b'\n']);
            rows.newlines.push_mask::<2>(newlines, at);
            rows.cell_ends.push_mask::<8>(newlines | find_any(vectors, &text[at..], [rows.delimiter]), at);
            quotes |= find_any(vectors, &text[at..], [b'"']);
        }

        (rows.start, rows.has_quotes) = (start, quotes != 0);
        rows.count = rows.count_full_rows();
        if rows.has_quotes && !rows.quotes_enclose_cells() {
            rows.count = 0;
        }
    }
}
