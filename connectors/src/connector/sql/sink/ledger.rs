//! The table `weir_epochs`, which holds for each sink the last checkpoint that it committed.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use weir_exec::{Error, Result};
use weir_planner::{Column, Type};

use super::create::{self, Layout};
use crate::connector::sql::connection::Connection;
use crate::connector::sql::dialect::Dialect;
use crate::connector::sql::endpoint::Endpoint;
use crate::connector::sql::table::TableName;
use crate::net::{Attempt, Failure, Link};

/// The checksum tells a checkpoint from one with the same number that a copy of the state has made.
#[derive(Clone, Copy)]
pub struct Stamp {
    epoch: u64,
    checksum: u32,
}

impl Stamp {
    pub fn of(epoch: u64, file: &Path) -> Result<Stamp> {
        let unreadable = Error::io("read", file);
        let mut input = BufReader::with_capacity(256 << 10, File::open(file).map_err(unreadable)?);
        let mut hasher = crc32fast::Hasher::new();
        loop {
            let bytes = input.fill_buf().map_err(unreadable)?;
            let length = bytes.len();
            if length == 0 {
                return Ok(Stamp { epoch, checksum: hasher.finalize() });
            }
            hasher.update(bytes);
            input.consume(length);
        }
    }
}

pub struct Ledger {
    dialect: Dialect,
    table: TableName,
    /// As a literal.
    sink: String,
    /// The last checkpoint that the state knows to be in the database.
    pub published: u64,
}

impl Ledger {
    pub fn new(endpoint: &Endpoint, identity: &str, published: u64) -> Ledger {
        let table = TableName { schema: endpoint.table.schema.clone(), name: "weir_epochs".into() };
        Ledger { dialect: endpoint.dialect, table, sink: endpoint.dialect.literal(identity), published }
    }

    pub fn prepare(&self, connection: &mut dyn Connection) -> Attempt<()> {
        let columns = vec![
            Column::new("sink", Type::String),
            Column::new("epoch", Type::Int),
            Column::new("checksum", Type::Int),
        ];
        create::if_missing(connection, self.dialect, &self.table, &Layout { columns, key: vec![0] }).map(drop)
    }

    /// Records the checkpoint in the open transaction; false if it was committed before.
    ///
    /// Locking the row waits for any transaction that a killed run or a lost connection has left undecided.
    pub fn claim(&self, connection: &mut dyn Connection, stamp: Stamp, in_doubt: bool, link: &Link) -> Attempt<bool> {
        let Stamp { epoch, checksum } = stamp;
        let (table, sink) = (self.table.quoted(self.dialect), &self.sink);
        let unless_there = self.dialect.on_conflict(&["sink".to_string()], &[]);
        connection
            .execute(&format!("INSERT INTO {table} (sink, epoch, checksum) VALUES ({sink}, 0, 0){unless_there}"))?;
        let row = connection.texts(&format!("SELECT epoch, checksum FROM {table} WHERE sink = {sink} FOR UPDATE"))?;
        let mut numbers = row.iter().flatten().map(|text| text.parse::<u64>().unwrap_or(0));
        let stored = numbers.next().unwrap_or(0);
        if in_doubt && stored == epoch && numbers.next() == Some(u64::from(checksum)) {
            return Ok(false);
        }
        if stored > self.published {
            return Err(Failure::lasting(
                format!("it holds checkpoint {stored}, which a copy of this state, or a later one, has written"),
                format!("use that state; or, to write those rows again: DELETE FROM {table} WHERE sink = {sink}"),
            ));
        }
        if stored < self.published {
            link.warn(&format!(
                "checkpoint {} was committed, but the database has gone back to {stored}, so rows may be missing",
                self.published
            ));
        }
        connection
            .execute(&format!("UPDATE {table} SET epoch = {epoch}, checksum = {checksum} WHERE sink = {sink}"))?;
        Ok(true)
    }
}
