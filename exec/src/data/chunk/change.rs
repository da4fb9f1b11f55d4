//! The two kinds of change that flow through a table's stream: inserts and retractions.
//!
//! A retraction carries the whole row that it takes back. An update is the retraction of the old row, directly
//! followed by the insert of the new one. Every row of a log is an insert.

use arrow::buffer::BooleanBuffer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ChangeKind {
    Retraction,
    Insert,
}

impl ChangeKind {
    #[inline]
    pub(crate) fn is_insert(self) -> bool {
        self == ChangeKind::Insert
    }

    /// What the change adds to a count of rows.
    #[inline]
    pub(crate) fn sign(self) -> i64 {
        match self {
            ChangeKind::Retraction => -1,
            ChangeKind::Insert => 1,
        }
    }
}

/// The kind of change of each row of a chunk.
#[derive(Clone)]
pub(crate) struct ChangeKinds {
    /// This has a set bit for each insert. None stands for a chunk of nothing but inserts, which then costs no memory.
    inserts: Option<BooleanBuffer>,
}

impl ChangeKinds {
    /// `inserts` has a set bit for each insert. None means that every row is one.
    pub(crate) fn from_inserts(inserts: Option<BooleanBuffer>) -> Self {
        ChangeKinds { inserts }
    }

    pub(crate) fn from_fn(rows: usize, kind_of: impl Fn(usize) -> ChangeKind) -> Self {
        ChangeKinds { inserts: Some(BooleanBuffer::collect_bool(rows, |row| kind_of(row).is_insert())) }
    }

    /// The kinds for a chunk of nothing but retractions.
    pub(crate) fn retractions(rows: usize) -> Self {
        ChangeKinds { inserts: Some(BooleanBuffer::new_unset(rows)) }
    }

    /// Returns a bit for each of the chunk's `rows`, which is set for an insert.
    pub(crate) fn into_inserts(self, rows: usize) -> BooleanBuffer {
        self.inserts.unwrap_or_else(|| BooleanBuffer::new_set(rows))
    }

    /// Whether the chunk is known to have no retraction.
    #[inline]
    pub(crate) fn are_all_inserts(&self) -> bool {
        self.inserts.is_none()
    }

    #[inline]
    pub(crate) fn is_insert(&self, row: usize) -> bool {
        self.inserts.as_ref().is_none_or(|inserts| inserts.value(row))
    }

    #[inline]
    pub(crate) fn kind(&self, row: usize) -> ChangeKind {
        if self.is_insert(row) { ChangeKind::Insert } else { ChangeKind::Retraction }
    }

    /// What the row adds to a count of rows.
    #[inline]
    pub(crate) fn sign(&self, row: usize) -> i64 {
        self.kind(row).sign()
    }
}
