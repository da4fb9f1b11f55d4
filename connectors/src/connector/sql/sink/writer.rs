//! Sends changes as multi-row statements, inside a transaction that the caller has begun.
//!
//! A server does not say which row it refuses, and for a deferred constraint it objects only at the commit. So after a
//! refusal the caller begins again with a bisecting writer, which halves the rows under savepoints until the refused
//! one stands alone.

use super::changes::{ChangeHeader, EncodedChange, for_each_group};
use super::compatibility;
use super::refusals::RefusedRows;
use super::statements::Statements;
use super::target::TargetTable;
use crate::connector::sql::connection::{Connection, StatementError, StatementResult, value_to_string};
use crate::connector::sql::dialect::SqlDialect;
use crate::net::{RecordReader, one_line};

/// A bisecting writer checks deferred constraints after each group of changes, so its groups are this many times
/// larger.
const BISECTING_GROUP_FACTOR: usize = 4;
/// How many times the rows that were refused alone are tried together. Each try finds one more that is really to blame.
const MAX_JOINT_TRIES: usize = 50;

/// A row that the server refused when it was sent alone, but that may be valid together with others.
struct SuspectRow<'c> {
    change: &'c EncodedChange<'c>,
    why: String,
}

/// Writes the changes of one attempt at a transaction.
pub(crate) struct TransactionWriter<'a> {
    pub connection: &'a mut dyn Connection,
    pub target: &'a TargetTable,
    /// Whether to search for the rows that the server refuses. If not, a refusal is returned to the caller.
    pub is_bisecting: bool,
    pub refusals: &'a mut RefusedRows,
}

impl TransactionWriter<'_> {
    pub(crate) fn write_all(mut self, records: RecordReader) -> StatementResult {
        let group_bytes =
            if self.is_bisecting { self.target.group_bytes * BISECTING_GROUP_FACTOR } else { self.target.group_bytes };
        for_each_group(records, group_bytes, |header, changes| self.write_group(header, changes))
    }

    /// Writes one group of changes. No key comes twice in it, so any order is right. Deletes go first, to free their
    /// values in any unique index.
    fn write_group(&mut self, header: &ChangeHeader, changes: &[EncodedChange]) -> StatementResult {
        let target = self.target;
        let header = if *header == target.header {
            header
        } else {
            &compatibility::check_stored_header(&target.definition, header)?
        };
        let statements = Statements::new(target, header);
        let limit = self.connection.max_statement_bytes();

        let deletes = changes.iter().filter(|change| change.is_delete);
        let inserts = changes.iter().filter(|change| !change.is_delete);
        let mut rows = Vec::with_capacity(changes.len());
        for change in deletes.chain(inserts) {
            let size = statements.bytes_of(change);
            if !change.problem.is_empty() {
                self.refusals.add(header, change, change.problem)?;
            } else if size > limit {
                let why =
                    format!("it takes {size} bytes, and the server's packets hold {limit} (`max_allowed_packet`)");
                self.refusals.add(header, change, &why)?;
            } else {
                rows.push(change);
            }
        }
        if self.is_bisecting {
            self.write_bisecting(&statements, &rows)
        } else {
            statements.send(self.connection, &rows)
        }
    }

    /// Writes the rows that the server accepts, and reports each of the others as refused.
    ///
    /// Under a deferred constraint, a valid row may be refused only because it was parted from another, as when two
    /// rows swap a unique value. PostgreSQL's message names the value, so a row is certainly to blame only if it gets
    /// the same message alone as all the rows get together.
    fn write_bisecting<'c>(&mut self, statements: &Statements, rows: &[&'c EncodedChange<'c>]) -> StatementResult {
        let Some(joint_reason) = self.try_rows(statements, rows)? else { return Ok(()) };
        let can_defer = self.target.dialect == SqlDialect::Postgres;
        let mut suspects = Vec::new();
        self.bisect(statements, rows, joint_reason.clone(), &|why| !can_defer || why == joint_reason, &mut suspects)?;

        let mut tries = 0;
        loop {
            let rows: Vec<&EncodedChange> = suspects.iter().map(|suspect| suspect.change).collect();
            let Some(mut joint_reason) = self.try_rows(statements, &rows)? else { return Ok(()) };
            tries += 1;
            if tries == MAX_JOINT_TRIES {
                return self.bisect(statements, &rows, joint_reason, &|_| true, &mut Vec::new());
            }
            if suspects.iter().all(|suspect| suspect.why != joint_reason) {
                joint_reason = suspects[0].why.clone();
            }
            for suspect in suspects.extract_if(.., |suspect| suspect.why == joint_reason) {
                self.refuse(statements, suspect.change, &suspect.why)?;
            }
        }
    }

    /// Writes what can be written of `rows`, which the server has just refused for the reason `why`. A row that it
    /// refuses alone is blamed if its reason `is_certain`, and otherwise becomes a suspect.
    fn bisect<'c>(
        &mut self,
        statements: &Statements,
        rows: &[&'c EncodedChange<'c>],
        why: String,
        is_certain: &dyn Fn(&str) -> bool,
        suspects: &mut Vec<SuspectRow<'c>>,
    ) -> StatementResult {
        if let &[change] = rows {
            if is_certain(&why) {
                return self.refuse(statements, change, &why);
            }
            suspects.push(SuspectRow { change, why });
            return Ok(());
        }
        let (first, second) = rows.split_at(rows.len() / 2);
        for half in [first, second] {
            if let Some(why) = self.try_rows(statements, half)? {
                self.bisect(statements, half, why, is_certain, suspects)?;
            }
        }
        Ok(())
    }

    /// Writes all of `rows`, or else writes none and returns the server's reason. Deferred constraints are checked
    /// after the last row.
    fn try_rows(&mut self, statements: &Statements, rows: &[&EncodedChange]) -> Result<Option<String>, StatementError> {
        if rows.is_empty() {
            return Ok(None);
        }
        if self.target.dialect == SqlDialect::MySql {
            return self.with_savepoint(|connection| statements.send(connection, rows));
        }
        self.with_savepoint(|connection| {
            connection.execute("SET CONSTRAINTS ALL DEFERRED")?;
            statements.send(connection, rows)?;
            connection.execute("SET CONSTRAINTS ALL IMMEDIATE")
        })
    }

    /// Runs `work` under a savepoint. If the server refuses it, this rolls it back and returns the reason. The
    /// transaction can go on either way.
    fn with_savepoint(
        &mut self,
        work: impl FnOnce(&mut dyn Connection) -> StatementResult,
    ) -> Result<Option<String>, StatementError> {
        self.connection.execute("SAVEPOINT weir")?;
        let refusal = match work(self.connection) {
            Ok(()) => None,
            Err(StatementError::Refused(why)) => {
                self.connection.execute("ROLLBACK TO SAVEPOINT weir")?;
                Some(why)
            }
            Err(error) => return Err(error),
        };
        self.connection.execute("RELEASE SAVEPOINT weir")?;
        Ok(refusal)
    }

    /// Reports a row as refused. For a key that collides with a stored one, the server's reason is only a division by
    /// zero, so the stored key is looked up and named in its place.
    fn refuse(&mut self, statements: &Statements, change: &EncodedChange, why: &str) -> StatementResult {
        let mut why = why.to_string();
        if let Some(query) = statements.colliding_key_query(change) {
            self.with_savepoint(|connection| {
                connection.query(&query, &mut |key| {
                    let key: Vec<String> = key.iter().map(|cell| format!("'{}'", value_to_string(*cell))).collect();
                    why = format!(
                        "the table has the key ({}), and its type or collation takes the two spellings for the same",
                        one_line(&key.join(","))
                    );
                    Ok(())
                })
            })?;
        }
        self.refusals.add(statements.header, change, &why)
    }
}
