//! The table that a sink writes to, as it was found at the start, and the sink's rules for writing to it.

use super::changes::ChangeHeader;
use crate::connector::sql::dialect::SqlDialect;
use crate::connector::sql::table::TableDefinition;

/// What stays the same for every transaction of a sink.
pub(crate) struct TargetTable {
    pub dialect: SqlDialect,
    /// The table's name, quoted.
    pub table: String,
    /// The table's definition, as it was read when the sink opened.
    pub definition: TableDefinition,
    /// The columns and the key of this run's rows, which have been checked against the table.
    pub header: ChangeHeader,
    /// Whether a row that cannot be written is skipped with a warning, in place of ending the run.
    pub skips_refused: bool,
    /// Whether a key is refused if the table holds one that differs but compares as equal, such as "a" for "A" in a
    /// `citext` column. If not, the two share a row. It can be true only for PostgreSQL.
    pub refuses_key_collisions: bool,
    /// About how many bytes of changes are held in memory at once.
    pub group_bytes: usize,
}
