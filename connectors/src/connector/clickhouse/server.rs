//! Sends statements to ClickHouse's HTTP interface.
//!
//! Every statement is posted with gzip, so that the server notices a body that was cut off, and its reply comes only
//! once it has ended.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use reqwest::Method;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderValue};
use serde::Deserialize;
use url::Url;
use weir_exec::Error;

use super::exception::ServerException;
use crate::net::batches::BatchOutcome;
use crate::net::http::{HttpClient, Reply, with_parameter};
use crate::net::{Attempt, Failure};

/// Quotes a name, if `quote` is a backtick, or a string literal, if it is a single quote.
pub(crate) fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace('\\', r"\\").replace(quote, &format!("\\{quote}")))
}

/// A client for one ClickHouse server.
pub(crate) struct ClickHouseClient {
    client: HttpClient,
    /// The server's URL, with the database and the settings that go with every statement.
    url: Url,
}

/// The part of a `JSONCompact` result that holds the rows.
#[derive(Deserialize)]
struct JsonCompactResult {
    data: Vec<Vec<String>>,
}

/// How an insert has ended.
pub(crate) enum InsertOutcome {
    /// The insert succeeded, or was refused as too large before ClickHouse ran it.
    Answered(BatchOutcome),
    /// ClickHouse ran the insert and failed, perhaps after it had written rows.
    Failed(ServerException),
}

impl ClickHouseClient {
    pub(crate) fn new(mut client: HttpClient, database: Option<&str>) -> ClickHouseClient {
        // Replies are small, and an error's code must be readable even if the server fails in the middle of one.
        client.endpoint.headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static("identity"));
        // The reply is held back until the statement has ended, so that its status tells the outcome.
        let mut query = vec![("wait_end_of_query", "1")];
        query.extend(database.map(|name| ("database", name)));
        ClickHouseClient { url: client.url(&[], &query), client }
    }

    /// Turns `async_insert` off for later statements. Returns false if the user's profile has it on and forbids a
    /// change.
    ///
    /// An asynchronous insert waits in a queue, where the query for a log's arrived rows cannot see it. ClickHouse 26
    /// makes inserts asynchronous by default.
    pub(crate) fn turn_off_async_insert(&mut self) -> Attempt<bool> {
        let mut is_off = true;
        // A table can ask for the queue by itself. Then the reply must at least wait until the rows are written.
        for (name, wanted) in [("async_insert", "0"), ("wait_for_async_insert", "1")] {
            let query = format!("SELECT value FROM system.settings WHERE name = '{name}' AND readonly = 1");
            match self.select(&query, None)?.concat().first() {
                None => self.url = with_parameter(&self.url, name, wanted),
                Some(fixed) if name == "async_insert" => is_off = fixed == wanted,
                Some(_) => {}
            }
        }
        Ok(is_off)
    }

    /// Posts a statement. The server runs only one statement with the same `query_id` at a time.
    fn post(&self, statement: &[u8], query_id: Option<&str>) -> Attempt<Reply> {
        // Old servers take a plain body that a crash has cut off for a whole one, and insert half a row.
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        let body = gzip.write_all(statement).and_then(|()| gzip.finish());
        let body = body.map_err(|source| Error::Io { action: "compress a statement".into(), source })?;
        let url = query_id.map_or_else(|| self.url.clone(), |query_id| with_parameter(&self.url, "query_id", query_id));
        self.client.send(self.client.request(Method::POST, url).header(CONTENT_ENCODING, "gzip").body(body))
    }

    fn failure(&self, reply: &Reply) -> Failure {
        ServerException::of(reply, &self.client)
            .map_or_else(|| self.client.failure(reply), |exception| exception.failure())
    }

    /// Runs a statement, and returns the body of its reply.
    pub(crate) fn execute(&self, statement: &str, query_id: Option<&str>) -> Attempt<Vec<u8>> {
        let reply = self.post(statement.as_bytes(), query_id)?;
        if reply.status.is_success() { Ok(reply.body) } else { Err(self.failure(&reply)) }
    }

    /// Runs a query, and returns its rows. Every column that it selects must be a string.
    pub(crate) fn select(&self, query: &str, query_id: Option<&str>) -> Attempt<Vec<Vec<String>>> {
        let body = self.execute(&format!("{query} FORMAT JSONCompact"), query_id)?;
        serde_json::from_slice::<JsonCompactResult>(&body).map(|selected| selected.data).map_err(|_| {
            let why = format!("the reply is not ClickHouse's: {}", self.client.quote(&body));
            Failure::permanent(why, "name its HTTP port, which is usually 8123, or 8443 for https")
        })
    }

    /// Runs an `INSERT`, whose rows follow its text in `statement`.
    pub(crate) fn insert(&self, statement: &[u8], query_id: &str) -> Attempt<InsertOutcome> {
        let reply = self.post(statement, Some(query_id))?;
        if let Some(exception) = ServerException::of(&reply, &self.client) {
            return Ok(InsertOutcome::Failed(exception));
        }
        match reply.status.as_u16() {
            200..=299 => Ok(InsertOutcome::Answered(BatchOutcome::Written)),
            413 if reply.asked_wait().is_none() => {
                Ok(InsertOutcome::Answered(BatchOutcome::Refused(self.client.describe(&reply))))
            }
            _ => Err(self.client.failure(&reply)),
        }
    }
}
