//! Sends changes as statements of many rows, inside a transaction that the caller has begun.
//!
//! A server does not say which row it refuses, and for a deferred constraint it objects only at the commit. So after a
//! refusal the caller begins again with a careful writer, which halves the rows until the refused one stands alone.

use super::changes::{Change, Shape, in_groups};
use super::fit;
use super::refusals::Refusals;
use super::statements::Statements;
use super::target::Target;
use crate::connector::sql::connection::{Connection, Fault, Outcome, text};
use crate::connector::sql::dialect::Dialect;
use crate::net::{Records, one_line};

/// A careful writer checks deferred constraints after each group of changes, so it makes its groups this much larger.
const CAREFUL_ROOM: usize = 4;
/// How often the rows that were refused alone are tried together. Each try finds one more that is really to blame.
const MOST_JOINT_TRIES: usize = 50;

/// A row that the server refused when it was sent alone.
struct Suspect<'c> {
    change: &'c Change<'c>,
    why: String,
}

pub struct Writer<'a> {
    pub connection: &'a mut dyn Connection,
    pub target: &'a Target,
    pub is_careful: bool,
    pub refusals: &'a mut Refusals,
}

impl Writer<'_> {
    pub fn write_all(mut self, records: Records) -> Outcome {
        let room = if self.is_careful { self.target.room * CAREFUL_ROOM } else { self.target.room };
        in_groups(records, room, |shape, changes| self.write_group(shape, changes))
    }

    /// No key comes twice, so the order is free. Deletes go first, to make room in any unique index.
    fn write_group(&mut self, shape: &Shape, changes: &[Change]) -> Outcome {
        let target = self.target;
        let shape = if *shape == target.shape { shape } else { &fit::check_waiting(&target.description, shape)? };
        let statements = Statements::new(target, shape);
        let limit = self.connection.longest_statement();
        let deletes = changes.iter().filter(|change| change.is_delete);
        let inserts = changes.iter().filter(|change| !change.is_delete);
        let mut rows = Vec::with_capacity(changes.len());
        for change in deletes.chain(inserts) {
            let size = statements.bytes_of(change);
            if !change.problem.is_empty() {
                self.refusals.add(shape, change, change.problem)?;
            } else if size > limit {
                let why =
                    format!("it takes {size} bytes, and the server's packets hold {limit} (`max_allowed_packet`)");
                self.refusals.add(shape, change, &why)?;
            } else {
                rows.push(change);
            }
        }
        if self.is_careful { self.write_carefully(&statements, &rows) } else { statements.send(self.connection, &rows) }
    }

    /// Under a deferred constraint, a sound row may be refused only because it was parted from another, as when two
    /// rows swap a unique value. PostgreSQL's objection names the value, so a row is to blame for certain only if it
    /// gets the same objection alone as all the rows get together.
    fn write_carefully<'c>(&mut self, statements: &Statements, rows: &[&'c Change<'c>]) -> Outcome {
        let Some(objection) = self.try_rows(statements, rows)? else { return Ok(()) };
        let can_defer = self.target.dialect == Dialect::Postgres;
        let mut suspects = Vec::new();
        self.halve(statements, rows, objection.clone(), &|why| !can_defer || why == objection, &mut suspects)?;
        let mut tries = 0;
        loop {
            let rows: Vec<&Change> = suspects.iter().map(|suspect| suspect.change).collect();
            let Some(mut objection) = self.try_rows(statements, &rows)? else { return Ok(()) };
            tries += 1;
            if tries == MOST_JOINT_TRIES {
                return self.halve(statements, &rows, objection, &|_| true, &mut Vec::new());
            }
            if suspects.iter().all(|suspect| suspect.why != objection) {
                objection = suspects[0].why.clone();
            }
            for suspect in suspects.extract_if(.., |suspect| suspect.why == objection) {
                self.refuse(statements, suspect.change, &suspect.why)?;
            }
        }
    }

    /// Writes what can be written of `rows`, which the server has just refused for the reason `why`. A row that it
    /// refuses alone is blamed if its reason `is_certain`, and otherwise becomes a suspect.
    fn halve<'c>(
        &mut self,
        statements: &Statements,
        rows: &[&'c Change<'c>],
        why: String,
        is_certain: &dyn Fn(&str) -> bool,
        suspects: &mut Vec<Suspect<'c>>,
    ) -> Outcome {
        if let &[change] = rows {
            if is_certain(&why) {
                return self.refuse(statements, change, &why);
            }
            suspects.push(Suspect { change, why });
            return Ok(());
        }
        let (first, second) = rows.split_at(rows.len() / 2);
        for half in [first, second] {
            if let Some(why) = self.try_rows(statements, half)? {
                self.halve(statements, half, why, is_certain, suspects)?;
            }
        }
        Ok(())
    }

    /// Writes all of `rows`, or none of them and gives the server's reason. Deferred constraints are checked at the end.
    fn try_rows(&mut self, statements: &Statements, rows: &[&Change]) -> Result<Option<String>, Fault> {
        if rows.is_empty() {
            return Ok(None);
        }
        if self.target.dialect == Dialect::MySql {
            return self.undo_if_refused(|connection| statements.send(connection, rows));
        }
        self.undo_if_refused(|connection| {
            connection.execute("SET CONSTRAINTS ALL DEFERRED")?;
            statements.send(connection, rows)?;
            connection.execute("SET CONSTRAINTS ALL IMMEDIATE")
        })
    }

    /// Gives the server's reason if it refuses `work`. The transaction can go on either way.
    fn undo_if_refused(&mut self, work: impl FnOnce(&mut dyn Connection) -> Outcome) -> Result<Option<String>, Fault> {
        self.connection.execute("SAVEPOINT weir")?;
        let refusal = match work(self.connection) {
            Ok(()) => None,
            Err(Fault::Refused(why)) => {
                self.connection.execute("ROLLBACK TO SAVEPOINT weir")?;
                Some(why)
            }
            Err(fault) => return Err(fault),
        };
        self.connection.execute("RELEASE SAVEPOINT weir")?;
        Ok(refusal)
    }

    /// The server's reason for refusing a second spelling of a key is of no use, so the stored spelling is looked up.
    fn refuse(&mut self, statements: &Statements, change: &Change, why: &str) -> Outcome {
        let mut why = why.to_string();
        if let Some(query) = statements.other_spelling(change) {
            self.undo_if_refused(|connection| {
                connection.run(&query, &mut |key| {
                    let key: Vec<String> = key.iter().map(|cell| format!("'{}'", text(*cell))).collect();
                    why = format!(
                        "the table has the key ({}), and its type or collation takes the two spellings for the same",
                        one_line(&key.join(","))
                    );
                    Ok(())
                })
            })?;
        }
        self.refusals.add(statements.shape, change, &why)
    }
}
