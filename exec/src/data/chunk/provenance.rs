//! What a source can tell about the rows of a chunk after they have been read.
//!
//! Rows carry only a small number, their locator. Their origin and raw text are looked up when a message needs them.

/// Traces the rows of one slice of input back to where they were read.
///
/// A row is named by its locator, a number that the source has given it within the slice.
pub trait Provenance: Send + Sync {
    /// Returns the row's origin, such as `file:line`, and its raw text. This is called only for a row that is rejected
    /// or warned of, so it need not be fast.
    fn describe(&self, locator: u32) -> (String, String);

    /// Returns the rows that can be completed only from the source's table, in ascending order of their locators. Only
    /// a source with tombstones has any.
    #[doc(hidden)]
    fn inheritances(&self) -> &[Inheritance] {
        &[]
    }
}

/// A row of a keyed source whose meaning depends on the rows that the source's table already has.
///
/// A column is given by its index among the source's columns.
pub enum Inheritance {
    /// An upsert that takes some of its columns from the row that it replaces.
    UnchangedColumns {
        locator: u32,
        /// The columns that keep their old values.
        columns: Vec<usize>,
        /// Why the upsert is rejected if it replaces no row.
        refusal: String,
    },
    /// A delete whose key, of one string column, can be read in two ways. It deletes the row whose key is `literal` if
    /// the table has one, and otherwise the row that its own key column names.
    AmbiguousKey {
        locator: u32,
        /// The key's column.
        column: usize,
        literal: String,
        /// Why the key has no other reading, if it has none. The delete is then rejected unless `literal` names a row.
        unreadable: Option<String>,
    },
}

impl Inheritance {
    pub fn locator(&self) -> u32 {
        match self {
            Inheritance::UnchangedColumns { locator, .. } | Inheritance::AmbiguousKey { locator, .. } => *locator,
        }
    }
}
