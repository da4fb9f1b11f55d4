//! What is asked of a database's client.

use weir_exec::Error;

use crate::net::{Attempt, Failure};

pub const LOGIN_HINT: &str = "check the user and the password in the URL, and whether the server demands `tls: true`";
pub const RIGHTS_HINT: &str = "grant the user that right; with --state, a sink also keeps a table `weir_epochs`";
pub const DATABASE_HINT: &str = "create the database, or correct its name in the URL";
pub const TLS_HINT: &str = "the server needs a certificate for the URL's host, signed by a public authority or by the \
                            one in the file that `ca:` names";
pub const OTHER_HINT: &str = "check the table's definition, and the server's log";
pub const TIMED_OUT: &str = "the server did not answer within `timeout:`";

/// A value as the server spells it; None for a null.
pub type Cell<'a> = Option<&'a [u8]>;
pub type Visitor<'a> = &'a mut dyn FnMut(&[Cell]) -> Attempt<()>;
pub type Outcome = Result<(), Fault>;

pub enum Fault {
    /// The server will not take one of the statement's values or rows.
    Refused(String),
    Other(Failure),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Failure {
        match fault {
            Fault::Refused(why) => Failure::lasting(why, OTHER_HINT),
            Fault::Other(failure) => failure,
        }
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Fault {
        Fault::Other(failure)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::Other(error.into())
    }
}

pub trait Connection: Send {
    /// Runs one statement, and shows `visit` each row as it arrives.
    fn run(&mut self, sql: &str, visit: Visitor) -> Outcome;

    /// The longest statement that the server takes, in bytes.
    fn longest_statement(&self) -> usize;

    fn execute(&mut self, sql: &str) -> Outcome {
        self.run(sql, &mut |_| Ok(()))
    }

    /// Begins a transaction, which lasts until [`Connection::commit`] or [`Connection::rollback`].
    fn begin(&mut self) -> Outcome {
        self.execute("BEGIN")
    }

    fn commit(&mut self) -> Outcome {
        self.execute("COMMIT")
    }

    fn rollback(&mut self) -> Outcome {
        self.execute("ROLLBACK")
    }

    /// A small answer, whole. A null comes as empty text.
    fn texts(&mut self, sql: &str) -> Attempt<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.run(sql, &mut |row| {
            rows.push(row.iter().copied().map(text).collect());
            Ok(())
        })?;
        Ok(rows)
    }

    /// The first value of the answer, if it has a row.
    fn value(&mut self, sql: &str) -> Attempt<Option<String>> {
        Ok(self.texts(sql)?.into_iter().flatten().next())
    }
}

pub fn text(cell: Cell) -> String {
    String::from_utf8_lossy(cell.unwrap_or_default()).into_owned()
}

/// Whether TLS itself said no, and not the network under it.
pub fn is_tls_refusal(error: &std::io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
}
