//! Queries of a running flow's tables.
//!
//! Any thread may ask. The engine answers between two batches, so an answer shows the table as of one point in the
//! input.

use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use weir_planner::Column;

use super::{Monitor, Phase};
use crate::data::chunk::Chunk;
use crate::data::column::Cells;
use crate::parallel::lock;

/// A request for one page of a table's rows, for [`Monitor::table`].
pub struct TableQuery {
    /// The index in the plan of a node whose output is a table.
    pub node: usize,
    /// Tests for equality, all of which a row must pass. Each is the index of one of the node's columns, and the text
    /// that its value must print as. The text `null` also matches a null.
    pub conditions: Vec<(usize, String)>,
    /// How many of the matching rows to skip, in key order.
    pub offset: usize,
    /// The most rows to return.
    pub limit: usize,
}

/// The answer to a [`TableQuery`].
#[non_exhaustive]
pub struct TablePage {
    /// The rows of the page as JSON objects, in key order.
    pub rows: Vec<String>,
    /// How many rows of the whole table meet the conditions.
    pub total: usize,
}

/// A query that waits for the engine, with the part of its answer that has been gathered so far.
pub(crate) struct PendingQuery {
    pub query: TableQuery,
    /// When the caller stops waiting. There is no use in answering after that.
    pub deadline: Instant,
    reply_to: Sender<Result<TablePage, String>>,
    /// The matching rows with the smallest keys so far, at most `offset + limit` of them. The largest is on top.
    smallest: BinaryHeap<MatchingRow>,
    /// How many rows have matched so far.
    total: usize,
}

/// A row that meets a query's conditions. Rows are ordered by their keys.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MatchingRow {
    key: Vec<u8>,
    json: String,
}

impl Monitor {
    /// Reads a page of a table's current rows. This blocks until the engine answers, for at most `timeout`.
    ///
    /// Conditions that name a whole key are a look-up. Any other query scans the table while the flow waits, so the
    /// engine puts it off if it has just read that table. An error is a message for the user that says why there is no
    /// answer.
    pub fn table(&self, query: TableQuery, timeout: Duration) -> Result<TablePage, String> {
        if self.update(|readings| readings.phase) != Phase::Running {
            return Err("the flow is starting or ending".into());
        }
        let (reply_to, reply) = bounded(1);
        let now = Instant::now();

        let mut queries = lock(&self.pending_queries);
        // Expired queries are dropped here too, so that they do not pile up while the engine is stuck.
        queries.retain(|pending| pending.deadline > now);
        queries.push(PendingQuery { query, deadline: now + timeout, reply_to, smallest: BinaryHeap::new(), total: 0 });
        drop(queries);

        reply.recv_timeout(timeout).unwrap_or_else(|_| Err("the flow is too busy to read this table now".into()))
    }
}

impl PendingQuery {
    /// Takes some of the table's rows: counts those that match, and keeps those that may belong on the page.
    pub(crate) fn add_rows(&mut self, chunk: &Chunk, columns: &[Column]) {
        let TableQuery { conditions, offset, limit, .. } = &self.query;
        let conditions: Vec<(Cells, &str)> =
            conditions.iter().map(|(column, text)| (Cells::new(&chunk.columns[*column]), text.as_str())).collect();
        let keys = chunk.row_keys();
        let capacity = offset.saturating_add(*limit);
        let mut text = Vec::new();

        for row in 0..chunk.rows {
            let is_met = |(cells, wanted): &(Cells, &str)| {
                text.clear();
                cells.write_text(row, &mut text);
                if cells.is_null(row) { *wanted == "null" } else { text == wanted.as_bytes() }
            };
            if !conditions.iter().all(is_met) {
                continue;
            }
            self.total += 1;

            let key = keys.map_or(&[][..], |keys| keys.value(row));
            let has_room = self.smallest.len() < capacity;
            if has_room || self.smallest.peek().is_some_and(|largest| key < largest.key.as_slice()) {
                self.smallest.push(MatchingRow { key: key.to_vec(), json: chunk.row_as_json(row, columns) });
                if self.smallest.len() > capacity {
                    self.smallest.pop();
                }
            }
        }
    }

    /// Sends the caller its page, or else `failure` if there is one. This never blocks: the channel has room for the
    /// reply, whether or not the caller still waits for it.
    pub(crate) fn reply(self, failure: Option<String>) {
        let page = self.smallest.into_sorted_vec().into_iter().skip(self.query.offset);
        let reply = match failure {
            Some(message) => Err(message),
            None => Ok(TablePage { rows: page.map(|row| row.json).collect(), total: self.total }),
        };
        _ = self.reply_to.try_send(reply);
    }
}
