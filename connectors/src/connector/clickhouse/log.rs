//! Finds out which rows of a log have arrived, and whether the table's materialized views may lack them.
//!
//! ClickHouse writes a table first and its views afterwards, and rolls nothing back when a view fails. Rows that are
//! in the table cannot be sent again without doubling them, so a view that has missed them has to be reported.

use std::collections::HashSet;

use super::exception::ServerException;
use super::server::ClickHouseClient;
use super::table::CheckedTable;
use crate::net::batches::RequestBatch;
use crate::net::{Attempt, Failure};

/// Asks the server about one batch of a log.
pub(crate) struct LogBatch<'a> {
    server: &'a ClickHouseClient,
    table: &'a CheckedTable,
    query_id: &'a str,
    /// The `WHERE` condition that selects the batch's rows.
    condition: String,
}

impl<'a> LogBatch<'a> {
    pub(crate) fn new(
        server: &'a ClickHouseClient,
        table: &'a CheckedTable,
        query_id: &'a str,
        batch: &RequestBatch,
    ) -> LogBatch<'a> {
        let end = batch.first_row + batch.rows.len() as u64;
        let condition = format!("_writer = {} AND _row >= {} AND _row < {end}", batch.writer, batch.first_row);
        LogBatch { server, table, query_id, condition }
    }

    /// Returns the `_row` numbers of those of the batch's rows that the table has already.
    pub(crate) fn arrived(&self) -> Attempt<HashSet<u64>> {
        let query = format!("SELECT toString(_row) FROM {} WHERE {}", self.table.name, self.condition);
        let found = self.server.select(&query, Some(self.query_id))?;
        Ok(found.iter().flatten().filter_map(|number| number.parse().ok()).collect())
    }

    /// The warning for rows that arrived by an insert whose outcome is unknown. It is `None` if the table has no views.
    pub(crate) fn warning_about_views(&self) -> Attempt<Option<String>> {
        Ok(self.views()?.map(|views| {
            format!(
                "the rows WHERE {} are not sent again where the table has them; if their insert failed or was cut \
                 short, they may be missing from its views: {views}",
                self.condition
            )
        }))
    }

    /// Fails if the insert that ended with `exception` has left rows in the table that a view may lack.
    /// `arrived_before` is how many of the batch's rows the table had before that insert.
    pub(crate) fn check_views(&self, exception: &ServerException, arrived_before: usize) -> Attempt<()> {
        let lacking = match exception.view() {
            Some(view) => format!("its view {view} failed"),
            None => match self.views()? {
                Some(views) => format!("its views ({views}) may lack them"),
                None => return Ok(()),
            },
        };
        let written = match self.arrived() {
            Ok(arrived) if arrived.len() <= arrived_before => return Ok(()),
            Ok(_) => "has taken",
            // A user who may only insert cannot run that query, and the insert's own error says more than the query's.
            Err(Failure::Permanent { .. }) => "may have taken",
            Err(failure) => return Err(failure),
        };
        Err(Failure::permanent(
            format!("the table {written} a batch's rows, but {lacking}: {}", exception.why),
            format!(
                "mend the cause, and add to the view what it lacks of the table's rows WHERE {}; \
                 with --state, the next run goes on without sending them again",
                self.condition
            ),
        ))
    }

    /// Lists the materialized views that read the table. The server is asked each time, since a view can be added at
    /// any moment.
    fn views(&self) -> Attempt<Option<String>> {
        let query = format!(
            "SELECT arrayJoin(dependencies_table) FROM system.tables WHERE {}",
            self.table.system_tables_condition
        );
        let mut views = self.server.select(&query, None)?.concat();
        views.sort();
        Ok((!views.is_empty()).then(|| views.join(", ")))
    }
}
