//! Makes a batch one INSERT, in such a way that making it again doubles nothing.

use std::collections::HashSet;

use chrono::Utc;
use weir_planner::Column;
use weir_values::{TimeFormat, excerpt};
use xxhash_rust::xxh3::xxh3_64;

use super::cells::{cells_of, is_delete};
use super::log::LogBatch;
use super::server::{Inserted, Server, quoted};
use super::table::Table;
use super::types::{write_length, write_string};
use crate::net::batches::{Batch, Target, Verdict};
use crate::net::{Attempt, Link};

pub struct Inserter {
    server: Server,
    table: Table,
    link: Link,
    /// The statement, up to its first row.
    head: Vec<u8>,
    /// A row's version is this plus its number. None for a log.
    first_version: Option<u64>,
    layout: u64,
}

fn shown(cell: Option<&[u8]>) -> String {
    cell.map_or_else(|| "null".to_string(), |text| excerpt(&String::from_utf8_lossy(text)))
}

fn head(table: &Table) -> Vec<u8> {
    let names: Vec<String> = table.columns.iter().map(|(name, _)| quoted(name, '`')).collect();
    let statement = format!("INSERT INTO {} ({})", table.name, names.join(", "));
    if !table.is_modern {
        return format!("{statement} FORMAT RowBinary\n").into_bytes();
    }
    // With the types, the server notices if the table has been altered since it was checked.
    let mut head = format!("{statement} FORMAT RowBinaryWithNamesAndTypes\n").into_bytes();
    write_length(names.len(), &mut head);
    table.columns.iter().for_each(|(name, _)| write_string(name.as_bytes(), &mut head));
    table.columns.iter().for_each(|(_, ty)| write_string(ty.as_bytes(), &mut head));
    head
}

impl Inserter {
    pub fn new(server: Server, table: Table, columns: &[Column], link: Link) -> Inserter {
        // The table covers a clock that was set back, and the clock a replica that has not seen every row yet.
        let now = Utc::now().timestamp_micros().unsigned_abs();
        let first_version = table.highest_version.map(|highest| highest.saturating_add(1).max(now));
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let layout = xxh3_64(names.join("\0").as_bytes());
        Inserter { server, head: head(&table), table, link, first_version, layout }
    }

    /// The INSERT for the rows of `batch` that have not `arrived`. The error names a value that does not fit.
    fn statement(&self, batch: &Batch, arrived: &HashSet<u64>) -> Result<Vec<u8>, String> {
        let (mut statement, time) = (self.head.clone(), TimeFormat::default());
        for (number, row) in (batch.first..).zip(batch.rows).filter(|(number, _)| !arrived.contains(number)) {
            for ((stored, (name, ty)), cell) in self.table.stored.iter().zip(&self.table.columns).zip(cells_of(row)) {
                if stored.write(cell, &time, &mut statement).is_none() {
                    return Err(format!("{} does not fit `{name}`, which is {ty}", shown(cell)));
                }
            }
            if let Some(first_version) = self.first_version {
                statement.extend_from_slice(&first_version.saturating_add(number).to_le_bytes());
                statement.push(u8::from(is_delete(row)));
            } else {
                statement.extend_from_slice([batch.writer, number].map(u64::to_le_bytes).as_flattened());
            }
        }
        Ok(statement)
    }
}

impl Target for Inserter {
    fn send(&mut self, batch: &Batch) -> Attempt<Verdict> {
        // Under one id, the look for rows cannot overtake an insert that is still running.
        let id = format!("weir-{:016x}-{:016x}", batch.writer, xxh3_64(self.table.name.as_bytes()));
        // Rows with a key can simply be sent again, which also takes them to a view that has missed them.
        let log = self.first_version.is_none().then(|| LogBatch::new(&self.server, &self.table, &id, batch));
        let mut arrived = HashSet::new();
        if let Some(log) = log.as_ref().filter(|_| batch.in_doubt) {
            arrived = log.arrived()?;
            if !arrived.is_empty()
                && let Some(doubt) = log.doubt_about_views()?
            {
                self.link.warn(&doubt);
            }
        }
        let statement = match self.statement(batch, &arrived) {
            Ok(statement) if statement.len() == self.head.len() => return Ok(Verdict::Taken),
            Ok(statement) => statement,
            Err(why) => return Ok(Verdict::Refused(why)),
        };
        match self.server.insert(&statement, &id)? {
            Inserted::Answered(verdict) => Ok(verdict),
            Inserted::Failed(exception) => {
                if let Some(log) = &log {
                    // The check is retried by itself, since a new attempt at the batch would forget the exception.
                    self.link.persist(|| log.check_views(&exception, arrived.len()))?;
                }
                exception.verdict()
            }
        }
    }

    fn show(&self, row: &[u8]) -> String {
        let cells = self.table.columns.iter().zip(cells_of(row));
        format!(
            "({})",
            cells.map(|((name, _), cell)| format!("{name}: {}", shown(cell))).collect::<Vec<_>>().join(", ")
        )
    }

    fn layout(&self) -> u64 {
        self.layout
    }
}
