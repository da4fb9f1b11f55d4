//! All the rows of one key, in order: what a join keeps of one side, or a pattern of its partial matches.
//!
//! The last rows are the *tail*, which is the key's value in its state table. Most keys have no more than that. When the
//! tail outgrows a page, its earlier rows become *pages* in an ordered table, where each spills by itself. A page holds
//! many rows because the ordered table's cost is mostly for each record, however small.
//!
//! A page is stored under the inverted sort key of its first row. So the first page from a row's inverted key on is the
//! one where that row belongs, and reading goes from later pages to earlier ones. A list that has pages has a tail too.

#[cfg(test)]
mod model_tests;
mod stored_row;

use std::cmp::Ordering;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{OrderedRows, OrderedTable, StateValue};
use crate::data::codec::{ValueReader, invert, put_bytes, put_int};
use crate::data::prefetch::prefetch;
pub(crate) use stored_row::{Position, RowOrder, StoredRow};

/// A page is cut once it has this many bytes. Changing one row copies its whole page.
const PAGE_BYTES: usize = 1 << 10;
/// The tail, or a page that has grown, is cut into pages once it has more bytes than this.
const MAX_UNCUT_BYTES: usize = 2 * PAGE_BYTES;

/// Where the lists of one state table keep their pages, and how their rows are sorted.
#[derive(Clone)]
pub(crate) struct Pages {
    pub table: Arc<OrderedTable>,
    pub order: RowOrder,
}

/// Every call on one list must be given the same [`Pages`]. A list must be emptied before its entry is removed.
#[derive(Default)]
pub(crate) struct RowList {
    tail: Vec<u8>,
    /// Where the tail's last row starts.
    last_row: u32,
    pages: Option<Box<OrderedRows>>,
}

fn page_key(sort_key: &[u8]) -> SmallVec<[u8; 32]> {
    let mut key = SmallVec::from_slice(sort_key);
    invert(&mut key);
    key
}

/// Appends to `out` what comes of the sorted `rows` and the sorted `changes`. `apply` is as for [`RowList::merge`].
fn merge_rows<'c>(
    rows: &[u8],
    changes: &[StoredRow<'c>],
    order: RowOrder,
    apply: &mut impl FnMut(Option<StoredRow>, &[StoredRow<'c>], &mut Vec<u8>),
    out: &mut Vec<u8>,
) {
    let mut rest = rows;
    for same_row in changes.chunk_by(|a, b| a.compare(*b, order).is_eq()) {
        let mut passed = 0;
        let mut old = None;
        for row in StoredRow::all_in(rest) {
            match row.compare(same_row[0], order) {
                Ordering::Less => passed += row.bytes().len(),
                ordering => {
                    old = ordering.is_eq().then_some(row);
                    break;
                }
            }
        }
        out.extend_from_slice(&rest[..passed]);
        rest = &rest[passed + old.map_or(0, |old| old.bytes().len())..];
        apply(old, same_row, out);
    }
    out.extend_from_slice(rest);
}

/// Cuts whole rows into pages. Few enough rows stay one page.
fn cut_into_pages(mut rows: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut length = rows.len();
        if length > MAX_UNCUT_BYTES {
            length = 0;
            while length < PAGE_BYTES {
                length += StoredRow::first_in(&rows[length..]).bytes().len();
            }
        }
        let page = rows.split_off(..length)?;
        (!page.is_empty()).then_some(page)
    })
}

impl RowList {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.tail.is_empty()
    }

    /// All the rows, unless some are in pages.
    #[inline]
    pub(crate) fn rows_in_tail(&self) -> Option<&[u8]> {
        self.pages.is_none().then_some(&self.tail)
    }

    /// Adds the sorted `rows` if they all come after the list's, and returns whether they do. There must be some.
    #[inline]
    pub(crate) fn try_append(&mut self, pages: &Pages, rows: &[u8]) -> bool {
        let last = || StoredRow::first_in(&self.tail[self.last_row as usize..]);
        if !self.is_empty() && StoredRow::first_in(rows).compare(last(), pages.order).is_le() {
            return false;
        }
        let added_from = self.tail.len();
        self.tail.extend_from_slice(rows);
        self.tidy_tail(pages, added_from);
        true
    }

    /// Inserts, replaces or removes the rows that have the sort keys of the sorted `changes`. For each such key,
    /// `apply` is given the list's row if there is one, and the changes. It appends the row that is to stand there, if any.
    pub(crate) fn merge<'c>(
        &mut self,
        pages: &Pages,
        changes: &[StoredRow<'c>],
        mut apply: impl FnMut(Option<StoredRow>, &[StoredRow<'c>], &mut Vec<u8>),
    ) {
        let order = pages.order;
        let is_before = |change: &StoredRow, rows: &[u8]| change.compare(StoredRow::first_in(rows), order).is_lt();
        let in_pages = if self.pages.is_some() { changes.partition_point(|it| is_before(it, &self.tail)) } else { 0 };
        let (mut for_pages, for_tail) = changes.split_at(in_pages);

        while let (Some(stored), Some(last)) = (&mut self.pages, for_pages.last()) {
            // Rows that come before every page start a new one.
            let (key, page) = stored.first_from(&pages.table, &page_key(last.sort_key(order))).unwrap_or_default();
            let mut start = 0;
            if !page.is_empty() {
                stored.remove(&pages.table, &key);
                start = for_pages.partition_point(|change| is_before(change, &page));
            }
            let mut merged = Vec::with_capacity(2 * page.len());
            merge_rows(&page, &for_pages[start..], order, &mut apply, &mut merged);
            add_pages(stored, pages, &merged);
            for_pages = &for_pages[..start];
        }

        if !for_tail.is_empty() {
            let mut merged = Vec::with_capacity(self.tail.len() + for_tail[0].bytes().len());
            merge_rows(&self.tail, for_tail, order, &mut apply, &mut merged);
            self.tail = merged;
        }
        self.tidy_tail(pages, 0);
    }

    /// Gives `visit` runs of whole rows, from the run that would hold `last` back to the first, until it returns false.
    /// Within a run, the rows are in order. A list that is sorted by row key must be read from [`Position::LAST`].
    #[inline]
    pub(crate) fn read_backwards(&self, pages: &Pages, last: Position, mut visit: impl FnMut(&[u8]) -> bool) {
        if self.is_empty() || (StoredRow::first_in(&self.tail).position() <= last && !visit(&self.tail)) {
            return;
        }
        if let Some(stored) = &self.pages {
            stored.for_each(&pages.table, &start_of_reading(last), |_, page| visit(page));
        }
    }

    /// Rewrites the rows whose positions are up to `last`, in no particular order. `keep` appends the row that it is
    /// given if that is to stay, perhaps with another count.
    ///
    /// Returns a time before which no row after `last` has its own, or `i64::MAX` if there is no such row.
    pub(crate) fn rewrite_up_to(
        &mut self,
        pages: &Pages,
        last: Position,
        mut keep: impl FnMut(StoredRow, &mut Vec<u8>),
    ) -> i64 {
        let mut next_time = i64::MAX;
        let mut rewrite = |rows: &[u8], next_time: &mut i64| {
            let mut kept = Vec::new();
            let mut rest = rows;
            while !rest.is_empty() {
                let row = StoredRow::first_in(rest);
                if row.position() > last {
                    *next_time = row.time().min(*next_time);
                    if pages.order == RowOrder::ByPosition {
                        break;
                    }
                    kept.extend_from_slice(row.bytes());
                } else {
                    keep(row, &mut kept);
                }
                rest = &rest[row.bytes().len()..];
            }
            kept.extend_from_slice(rest);
            kept
        };

        if let Some(stored) = &mut self.pages {
            let reaches_tail = pages.order == RowOrder::ByRowKey || StoredRow::first_in(&self.tail).position() <= last;
            let mut from = if reaches_tail { SmallVec::new() } else { start_of_reading(last) };
            // What is kept of a page is stored under a key that has been passed, since its first row is no earlier.
            while let Some((key, page)) = stored.first_from(&pages.table, &from) {
                stored.remove(&pages.table, &key);
                add_pages(stored, pages, &rewrite(&page, &mut next_time));
                from = SmallVec::from_slice(&key);
                from.push(0);
            }
            if !reaches_tail && next_time == i64::MAX {
                // The next row is the first of a page that has not been read.
                next_time = last.time();
            }
        }
        self.tail = rewrite(&self.tail, &mut next_time);
        self.tidy_tail(pages, 0);
        next_time
    }

    /// Restores the invariants after the tail has changed. A row starts at `unchanged`, and all before it is as it was.
    #[inline]
    fn tidy_tail(&mut self, pages: &Pages, mut unchanged: usize) {
        if self.tail.len() > MAX_UNCUT_BYTES || (self.pages.is_some() && unchanged == 0) {
            self.exchange_with_pages(pages);
            unchanged = 0;
        }
        let last_length = StoredRow::all_in(&self.tail[unchanged..]).last().map_or(0, |last| last.bytes().len());
        self.last_row = (self.tail.len() - last_length) as u32;
    }

    /// Moves the start of a long tail to pages, or makes the last page the tail if that is empty.
    #[cold]
    fn exchange_with_pages(&mut self, pages: &Pages) {
        let tail_length = cut_into_pages(&self.tail).last().map_or(0, <[u8]>::len);
        let (earlier, tail) = self.tail.split_at(self.tail.len() - tail_length);
        if !earlier.is_empty() {
            add_pages(self.pages.get_or_insert_with(|| OrderedRows::create(&pages.table).into()), pages, earlier);
            self.tail.drain(..self.tail.len() - tail_length);
            self.tail.shrink_to(2 * MAX_UNCUT_BYTES);
        } else if let Some(stored) = &mut self.pages
            && tail.is_empty()
            && let Some((key, page)) = stored.first_from(&pages.table, &[])
        {
            stored.remove(&pages.table, &key);
            self.tail = page;
        }
        self.pages.take_if(|stored| stored.len() == 0 || self.tail.is_empty());
    }
}

/// The key from which pages are read backwards, to get the rows up to `last`.
fn start_of_reading(last: Position) -> SmallVec<[u8; 32]> {
    if last == Position::LAST { SmallVec::new() } else { page_key(&last.to_bytes()) }
}

fn add_pages(stored: &mut OrderedRows, pages: &Pages, rows: &[u8]) {
    for page in cut_into_pages(rows) {
        stored.insert(&pages.table, &page_key(StoredRow::first_in(page).sort_key(pages.order)), page);
    }
}

impl StateValue for RowList {
    fn save(&self, out: &mut Vec<u8>) {
        put_bytes(&self.tail, out);
        put_int(self.last_row.into(), out);
        put_int(self.pages.is_some().into(), out);
        if let Some(pages) = &self.pages {
            pages.save(out);
        }
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let tail = bytes.bytes().to_vec();
        let last_row = bytes.int() as u32;
        let has_pages = bytes.int() != 0;
        RowList { tail, last_row, pages: has_pages.then(|| OrderedRows::load(bytes).into()) }
    }

    #[inline]
    fn prefetch(&self) {
        for offset in [0, self.last_row as usize, self.tail.len()] {
            prefetch(self.tail.as_ptr().wrapping_add(offset));
        }
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.tail.heap_bytes() + self.pages.as_ref().map_or(0, |_| size_of::<OrderedRows>())
    }
}
