//! Reads several runs as one: in the order of the hashes, and with only the newest record of each key.

use super::page::{Page, Record};
use crate::Result;
use crate::state::spill::PageReader;

/// The hash of a cursor that has no record left. It is larger than any real one.
const EXHAUSTED: u64 = u64::MAX;

/// Walks through the records of one run.
pub(super) struct RunCursor<'a> {
    page: Vec<u8>,
    /// The index in `page` of the present record.
    index: usize,
    later_pages: Option<PageReader<'a>>,
}

impl<'a> RunCursor<'a> {
    /// Reads one page that is in memory.
    pub(super) fn of_page(page: Vec<u8>) -> Self {
        RunCursor { page, index: 0, later_pages: None }
    }

    /// Reads `pages` from the first record whose hash is `from_hash` or more, which must not be before the first page.
    pub(super) fn of_run(mut pages: PageReader<'a>, from_hash: u32) -> Result<Self> {
        let mut page = Vec::new();
        pages.read_next(&mut page)?;
        Ok(RunCursor { index: Page::new(&page).first_from(from_hash), page, later_pages: Some(pages) })
    }

    fn record(&self) -> Record<'_> {
        Page::new(&self.page).record(self.index)
    }

    /// Moves to a later page if the present one is used up, and returns the hash of the present record.
    #[inline]
    fn skip_to_record(&mut self) -> Result<u64> {
        while self.index == Page::new(&self.page).len() {
            match &mut self.later_pages {
                Some(pages) if pages.has_next() => pages.read_next(&mut self.page)?,
                _ => return Ok(EXHAUSTED),
            }
            self.index = 0;
        }
        Ok(Page::new(&self.page).hash(self.index).into())
    }

    #[inline]
    fn advance(&mut self) -> Result<u64> {
        self.index += 1;
        self.skip_to_record()
    }
}

/// Gives `visit` the newest record of each key, tombstones too, until it returns false. The newest cursor is the first.
pub(super) fn merge(mut cursors: Vec<RunCursor>, mut visit: impl FnMut(Record) -> Result<bool>) -> Result<()> {
    let mut hashes: Vec<u64> = cursors.iter_mut().map(RunCursor::skip_to_record).collect::<Result<_>>()?;
    loop {
        // There are only a few runs, so a heap would not pay.
        let hash = hashes.iter().copied().min().unwrap_or(EXHAUSTED);
        if hash == EXHAUSTED {
            return Ok(());
        }
        let mut first = hashes.iter().position(|other| *other == hash).unwrap_or_default();
        for other in first + 1..cursors.len() {
            if hashes[other] == hash && cursors[other].record().key < cursors[first].record().key {
                first = other;
            }
        }

        let (newer, older) = cursors.split_at_mut(first + 1);
        let record = newer[first].record();
        if !visit(record)? {
            return Ok(());
        }
        for (cursor, cursor_hash) in older.iter_mut().zip(&mut hashes[first + 1..]) {
            if *cursor_hash == hash && cursor.record().key == record.key {
                *cursor_hash = cursor.advance()?;
            }
        }
        hashes[first] = cursors[first].advance()?;
    }
}
