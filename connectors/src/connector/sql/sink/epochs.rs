//! The table `weir_epochs`, which holds for each sink the last checkpoint that it committed.
//!
//! A sink updates its row in the transaction that writes the checkpoint's output, so the row says whether that output
//! is in the database.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use weir_exec::{Error, Result};
use weir_planner::{Column, Type};

use super::create::{self, RequiredTable};
use crate::connector::sql::connection::Connection;
use crate::connector::sql::dialect::SqlDialect;
use crate::connector::sql::endpoint::SqlEndpoint;
use crate::connector::sql::table::TableName;
use crate::net::{Attempt, Failure, Retrier};

/// Identifies a checkpoint's output. The checksum tells it from output with the same epoch that a copy of the state
/// directory has made.
#[derive(Clone, Copy)]
pub(crate) struct CheckpointStamp {
    epoch: u64,
    checksum: u32,
}

impl CheckpointStamp {
    /// Computes the checksum of `file`, which holds the output of the checkpoint `epoch`.
    pub(crate) fn of(epoch: u64, file: &Path) -> Result<CheckpointStamp> {
        let unreadable = Error::io("read", file);
        let mut input = BufReader::with_capacity(256 << 10, File::open(file).map_err(unreadable)?);
        let mut hasher = crc32fast::Hasher::new();
        loop {
            let bytes = input.fill_buf().map_err(unreadable)?;
            let length = bytes.len();
            if length == 0 {
                return Ok(CheckpointStamp { epoch, checksum: hasher.finalize() });
            }
            hasher.update(bytes);
            input.consume(length);
        }
    }
}

/// One sink's access to `weir_epochs`, which is in the same schema as the sink's table.
pub(crate) struct EpochTable {
    dialect: SqlDialect,
    table: TableName,
    /// The sink's identity as a SQL literal. It is the key of the sink's row.
    sink: String,
    /// The last epoch that weir's state knows to be in the database.
    pub published: u64,
}

impl EpochTable {
    pub(crate) fn new(endpoint: &SqlEndpoint, identity: &str, published: u64) -> EpochTable {
        let table = TableName { schema: endpoint.table.schema.clone(), name: "weir_epochs".into() };
        EpochTable { dialect: endpoint.dialect, table, sink: endpoint.dialect.literal(identity), published }
    }

    pub(crate) fn create_if_missing(&self, connection: &mut dyn Connection) -> Attempt<()> {
        let columns = vec![
            Column::new("sink", Type::String),
            Column::new("epoch", Type::Int),
            Column::new("checksum", Type::Int),
        ];
        create::if_missing(connection, self.dialect, &self.table, &RequiredTable { columns, key: vec![0] }).map(drop)
    }

    /// Records the checkpoint in the open transaction; returns false if it was committed before.
    ///
    /// Locking the row waits for any transaction that a killed run or a lost connection has left undecided.
    pub(crate) fn claim(
        &self,
        connection: &mut dyn Connection,
        stamp: CheckpointStamp,
        in_doubt: bool,
        retrier: &Retrier,
    ) -> Attempt<bool> {
        let CheckpointStamp { epoch, checksum } = stamp;
        let table = self.table.quoted(self.dialect);
        let sink = &self.sink;

        let unless_present = self.dialect.on_conflict(&["sink".to_string()], &[]);
        connection
            .execute(&format!("INSERT INTO {table} (sink, epoch, checksum) VALUES ({sink}, 0, 0){unless_present}"))?;
        let row =
            connection.query_all(&format!("SELECT epoch, checksum FROM {table} WHERE sink = {sink} FOR UPDATE"))?;
        let mut numbers = row.iter().flatten().map(|text| text.parse::<u64>().unwrap_or(0));
        let stored_epoch = numbers.next().unwrap_or(0);

        if in_doubt && stored_epoch == epoch && numbers.next() == Some(u64::from(checksum)) {
            return Ok(false);
        }
        if stored_epoch > self.published {
            return Err(Failure::permanent(
                format!("it holds checkpoint {stored_epoch}, which a copy of this state, or a later one, has written"),
                format!("use that state; or, to write those rows again: DELETE FROM {table} WHERE sink = {sink}"),
            ));
        }
        if stored_epoch < self.published {
            retrier.warn(&format!(
                "checkpoint {} was committed, but the database has gone back to {stored_epoch}, so rows may be missing",
                self.published
            ));
        }
        connection
            .execute(&format!("UPDATE {table} SET epoch = {epoch}, checksum = {checksum} WHERE sink = {sink}"))?;
        Ok(true)
    }
}
