//! Sends a sink's batches. A batch is one pipeline between `MULTI` and `EXEC`, so readers never see half of it.

use redis::{Connection, ServerError, Value as Reply, cmd};
use weir_exec::Error;

use super::commands::CommandRecord;
use super::connection::{RedisClient, classify_error, classify_server_error};
use super::net_changes::next_net_changes;
use crate::net::Attempt;
use crate::net::batches::{BatchOutcome, BatchTarget, RequestBatch, Rewriter};

/// Sends batches over one connection, which is opened again after a failure.
pub(crate) struct RedisWriter {
    client: RedisClient,
    writes_sorted_sets: bool,
    /// The open connection. It is kept here only while no reply is outstanding, so a failure drops it.
    idle_connection: Option<Connection>,
}

impl RedisWriter {
    pub(crate) fn new(client: RedisClient, writes_sorted_sets: bool) -> RedisWriter {
        RedisWriter { client, writes_sorted_sets, idle_connection: None }
    }

    /// Connects now, so that a wrong address or login is reported before any row is read.
    pub(crate) fn connect_now(&mut self) -> Attempt<()> {
        self.idle_connection = Some(self.client.connect()?);
        Ok(())
    }
}

/// Finds an error in a reply, or among the replies that `EXEC` returns.
fn first_error(reply: Reply) -> Option<ServerError> {
    match reply {
        Reply::ServerError(error) => Some(error),
        Reply::Array(replies) => replies.into_iter().find_map(first_error),
        _ => None,
    }
}

impl BatchTarget for RedisWriter {
    fn send(&mut self, batch: &RequestBatch) -> Attempt<BatchOutcome> {
        let mut pipeline = cmd("MULTI").get_packed_command();
        // `MULTI` and `EXEC` get a reply each, and so does every command between them.
        let mut replies = 2;
        for row in batch.rows {
            let record =
                CommandRecord::read(row).ok_or_else(|| Error::Internal("commands cannot be read back".into()))?;
            pipeline.extend_from_slice(record.commands);
            replies += record.count;
        }
        cmd("EXEC").write_packed_command(&mut pipeline);

        let mut connection = self.idle_connection.take().map_or_else(|| self.client.connect(), Ok)?;
        connection.send_packed_command(&pipeline).map_err(classify_error)?;
        let mut refusal = None;
        for _ in 0..replies {
            let reply = connection.recv_response().map_err(classify_error)?;
            refusal = refusal.or_else(|| first_error(reply));
        }
        let Some(error) = refusal else {
            self.idle_connection = Some(connection);
            return Ok(BatchOutcome::Written);
        };

        let why = format!("{} {}", error.code(), error.details().unwrap_or_default());
        // When `EXEC` aborts because of the server's state, its message has the real code after "because of: ".
        let code = why.split_once("because of: ").and_then(|(_, cause)| cause.split(' ').next());
        // If the server is at fault the connection is dropped, since after a failover the same name leads to another
        // server.
        if let Some(server_failure) = classify_server_error(code.unwrap_or(error.code()), &why) {
            return Err(server_failure);
        }
        self.idle_connection = Some(connection);
        Ok(BatchOutcome::Refused(why))
    }

    fn rewriter(&self) -> Option<Rewriter> {
        self.writes_sorted_sets.then_some(next_net_changes)
    }

    fn show(&self, row: &[u8]) -> String {
        format!(
            "{:?}",
            String::from_utf8_lossy(CommandRecord::read(row).map(|record| record.label).unwrap_or_default())
        )
    }
}
