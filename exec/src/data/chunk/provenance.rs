//! What a source can tell about the rows of a chunk after they have been read.

/// Finds a row of a slice again. Only rejected rows are ever asked for.
pub trait Provenance: Send + Sync {
    /// Its origin, such as `file:line`, and its raw text.
    fn describe(&self, locator: u32) -> (String, String);
    /// For a source with tombstones: the rows that only its table can complete, by rising locator.
    fn inheritances(&self) -> &[Inheritance] {
        &[]
    }
}

/// A row of a keyed source that only its table can complete. A column is given by its place among the source's.
pub enum Inheritance {
    /// An upsert that takes some of its columns from the row that it replaces.
    UnchangedColumns {
        locator: u32,
        columns: Vec<usize>,
        /// Why the upsert is rejected if it replaces no row.
        refusal: String,
    },
    /// A delete whose key, of one string column, can be read in two ways. It deletes the row whose key is `literal` if
    /// the table has one, and otherwise the row that its own key column names.
    AmbiguousKey {
        locator: u32,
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
