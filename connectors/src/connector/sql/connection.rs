//! The interface that the MySQL and PostgreSQL clients share.
//!
//! A client runs SQL text and returns rows as text. It sorts each error into one that a row caused, which a sink can
//! narrow down and skip, and any other, which is retried or ends the run.

use weir_exec::Error;

use crate::net::{Attempt, Failure};

pub(crate) const LOGIN_HINT: &str =
    "check the user and the password in the URL, and whether the server demands `tls: true`";
pub(crate) const RIGHTS_HINT: &str = "grant the user that right; with --state, a sink also keeps a table `weir_epochs`";
pub(crate) const DATABASE_HINT: &str = "create the database, or correct its name in the URL";
/// A failure is also recognised as one of TLS by this hint, when deciding whether to fall back to plain TCP.
pub(crate) const TLS_HINT: &str = "the server needs a certificate for the URL's host, signed by a public authority or \
                                   by the one in the file that `ca:` names";
pub(crate) const OTHER_HINT: &str = "check the table's definition, and the server's log";
pub(crate) const TIMED_OUT: &str = "the server did not answer within `timeout:`";

/// One value of a result row, in the server's text format. It is `None` for a null.
pub(crate) type TextValue<'a> = Option<&'a [u8]>;
/// Called with each row of a result. An error ends the query.
pub(crate) type RowVisitor<'a> = &'a mut dyn FnMut(&[TextValue]) -> Attempt<()>;
pub(crate) type StatementResult = Result<(), StatementError>;

/// Why a statement failed.
pub(crate) enum StatementError {
    /// The server will not take one of the statement's values or rows. This holds the server's message.
    Refused(String),
    /// No row is to blame. The cause may be the network, a lock or a missing privilege.
    Other(Failure),
}

impl From<StatementError> for Failure {
    fn from(error: StatementError) -> Failure {
        match error {
            StatementError::Refused(why) => Failure::permanent(why, OTHER_HINT),
            StatementError::Other(failure) => failure,
        }
    }
}

impl From<Failure> for StatementError {
    fn from(failure: Failure) -> StatementError {
        StatementError::Other(failure)
    }
}

impl From<Error> for StatementError {
    fn from(error: Error) -> StatementError {
        StatementError::Other(error.into())
    }
}

/// An open, blocking connection to a database server.
pub(crate) trait Connection: Send {
    /// Runs one statement, and calls `visit` with each row as it arrives.
    fn query(&mut self, sql: &str, visit: RowVisitor) -> StatementResult;

    /// The longest statement that the server takes, in bytes.
    fn max_statement_bytes(&self) -> usize;

    /// Runs a statement, and ignores any rows that it returns.
    fn execute(&mut self, sql: &str) -> StatementResult {
        self.query(sql, &mut |_| Ok(()))
    }

    /// Begins a transaction, which lasts until [`Connection::commit`] or [`Connection::rollback`].
    fn begin(&mut self) -> StatementResult {
        self.execute("BEGIN")
    }

    fn commit(&mut self) -> StatementResult {
        self.execute("COMMIT")
    }

    fn rollback(&mut self) -> StatementResult {
        self.execute("ROLLBACK")
    }

    /// Runs a query with a small result, and collects its rows. A null becomes an empty string.
    fn query_all(&mut self, sql: &str) -> Attempt<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.query(sql, &mut |row| {
            rows.push(row.iter().copied().map(value_to_string).collect());
            Ok(())
        })?;
        Ok(rows)
    }

    /// Runs a query, and returns the first value of its first row, if it has one.
    fn query_value(&mut self, sql: &str) -> Attempt<Option<String>> {
        Ok(self.query_all(sql)?.into_iter().flatten().next())
    }
}

/// Copies a value into a string. A null becomes an empty string.
pub(crate) fn value_to_string(cell: TextValue) -> String {
    String::from_utf8_lossy(cell.unwrap_or_default()).into_owned()
}

/// Whether the error comes from TLS itself, as for an untrusted certificate, and not from the network under it.
pub(crate) fn is_tls_refusal(error: &std::io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
}
