//! The table that a sink writes to, as it was found at the start, and the sink's rules for writing to it.

use super::changes::Shape;
use crate::connector::sql::dialect::Dialect;
use crate::connector::sql::table::Table;

pub struct Target {
    pub dialect: Dialect,
    /// The table's name, quoted.
    pub table: String,
    pub description: Table,
    /// The shape of this run's rows, which has been checked against the table.
    pub shape: Shape,
    pub skips_refused: bool,
    /// Whether a key is refused if the table holds another spelling of it. If not, the two share a row.
    /// It is true only for PostgreSQL.
    pub keeps_spellings_apart: bool,
    /// How many bytes of changes are held at once.
    pub room: usize,
}
