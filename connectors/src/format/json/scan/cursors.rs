//! Lists of the rows that wait for one step of a scan.

use super::MAX_GROUP_ROWS;

/// How far one row has been scanned: an offset in the text, the row's index in its group, and the column of the member
/// that is being scanned. They share one word, so that a cursor is moved by one instruction.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor(u64);

impl Cursor {
    #[inline(always)]
    pub(super) fn new(offset: usize, row: usize) -> Cursor {
        Cursor(offset as u64 | (row as u64) << 32)
    }

    #[inline(always)]
    pub(super) fn offset(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    pub(super) fn row(self) -> usize {
        (self.0 >> 32) as usize % MAX_GROUP_ROWS
    }

    #[inline(always)]
    pub(super) fn column(self) -> u16 {
        (self.0 >> 48) as u16
    }

    /// The cursor at a later offset.
    #[inline(always)]
    pub(super) fn moved_to(self, offset: usize) -> Cursor {
        Cursor(self.0 + (offset - self.offset()) as u64)
    }

    #[inline(always)]
    pub(super) fn in_column(self, column: u16) -> Cursor {
        Cursor(self.0 << 16 >> 16 | u64::from(column) << 48)
    }
}

/// Some of a group's rows, each at most once and in no particular order.
pub(super) struct Cursors {
    items: Box<[Cursor; MAX_GROUP_ROWS]>,
    length: usize,
}

impl Default for Cursors {
    fn default() -> Self {
        Cursors { items: Box::new([Cursor::default(); MAX_GROUP_ROWS]), length: 0 }
    }
}

impl Cursors {
    /// Empties the list, and returns what it had.
    #[inline(always)]
    pub(super) fn take(&mut self) -> &[Cursor] {
        &self.items[..std::mem::take(&mut self.length)]
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.length
    }

    /// The row in the middle of the list, if it has any.
    pub(super) fn middle(&self) -> Option<Cursor> {
        self.items[..self.length].get(self.length / 2).copied()
    }

    /// Returns what adds rows to the list.
    #[inline(always)]
    pub(super) fn appender(&mut self) -> Appender<'_> {
        Appender { items: &mut self.items, length: self.length, stored_length: &mut self.length }
    }

    /// Adds a row by itself, where that is too rare to keep an [`Appender`] for.
    #[inline(always)]
    pub(super) fn push(&mut self, cursor: Cursor) {
        self.appender().push(cursor);
    }
}

/// Adds to a list. It has a copy of the length, which a loop can keep in a register, and stores that when it is dropped.
pub(super) struct Appender<'a> {
    items: &'a mut [Cursor; MAX_GROUP_ROWS],
    length: usize,
    stored_length: &'a mut usize,
}

impl Appender<'_> {
    /// The cursor is written either way, since a branch on the condition could not be predicted. Its row must not be in
    /// the list yet, so there is always room.
    #[inline(always)]
    pub(super) fn push_if(&mut self, condition: bool, cursor: Cursor) {
        self.items[self.length % MAX_GROUP_ROWS] = cursor;
        self.length += usize::from(condition);
    }

    #[inline(always)]
    pub(super) fn push(&mut self, cursor: Cursor) {
        self.push_if(true, cursor);
    }
}

impl Drop for Appender<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.stored_length = self.length;
    }
}
