//! Statements over HTTP.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use reqwest::Method;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderValue};
use serde::Deserialize;
use url::Url;
use weir_exec::Error;

use super::exception::Exception;
use crate::net::batches::Verdict;
use crate::net::http::{Client, Reply, with_parameter};
use crate::net::{Attempt, Failure};

pub fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace('\\', r"\\").replace(quote, &format!("\\{quote}")))
}

pub struct Server {
    client: Client,
    url: Url,
}

#[derive(Deserialize)]
struct Selected {
    data: Vec<Vec<String>>,
}

/// How an insert has ended.
pub enum Inserted {
    Answered(Verdict),
    /// ClickHouse ran the insert and failed, perhaps after it had written rows.
    Failed(Exception),
}

impl Server {
    pub fn new(mut client: Client, database: Option<&str>) -> Server {
        // Replies are small, and an error's code must be readable even if the server fails in the middle of one.
        client.endpoint.headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static("identity"));
        // The reply is held back until the statement has ended, so that its status tells the outcome.
        let mut query = vec![("wait_end_of_query", "1")];
        query.extend(database.map(|name| ("database", name)));
        Server { url: client.url(&[], &query), client }
    }

    /// An asynchronous insert waits in a queue, where the look for a log's rows cannot see it, and ClickHouse 26 makes
    /// those by default. Gives false if the user's profile has them on and forbids a change.
    pub fn turn_off_async_insert(&mut self) -> Attempt<bool> {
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

    /// The server runs only one statement with the same `id` at a time.
    fn post(&self, statement: &[u8], id: Option<&str>) -> Attempt<Reply> {
        // Old servers take a plain body that a crash has cut off for a whole one, and insert half a row.
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        let body = packer.write_all(statement).and_then(|()| packer.finish());
        let body = body.map_err(|source| Error::Io { action: "compress a statement".into(), source })?;
        let url = id.map_or_else(|| self.url.clone(), |id| with_parameter(&self.url, "query_id", id));
        self.client.send(self.client.request(Method::POST, url).header(CONTENT_ENCODING, "gzip").body(body))
    }

    fn failure(&self, reply: &Reply) -> Failure {
        Exception::of(reply, &self.client).map_or_else(|| self.client.failure(reply), |exception| exception.failure())
    }

    pub fn execute(&self, statement: &str, id: Option<&str>) -> Attempt<Vec<u8>> {
        let reply = self.post(statement.as_bytes(), id)?;
        if reply.status.is_success() { Ok(reply.body) } else { Err(self.failure(&reply)) }
    }

    /// Every column of `query` is a string.
    pub fn select(&self, query: &str, id: Option<&str>) -> Attempt<Vec<Vec<String>>> {
        let body = self.execute(&format!("{query} FORMAT JSONCompact"), id)?;
        serde_json::from_slice::<Selected>(&body).map(|selected| selected.data).map_err(|_| {
            let why = format!("the reply is not ClickHouse's: {}", self.client.quote(&body));
            Failure::lasting(why, "name its HTTP port, which is usually 8123, or 8443 for https")
        })
    }

    pub fn insert(&self, statement: &[u8], id: &str) -> Attempt<Inserted> {
        let reply = self.post(statement, Some(id))?;
        if let Some(exception) = Exception::of(&reply, &self.client) {
            return Ok(Inserted::Failed(exception));
        }
        match reply.status.as_u16() {
            200..=299 => Ok(Inserted::Answered(Verdict::Taken)),
            413 if reply.asked_wait().is_none() => {
                Ok(Inserted::Answered(Verdict::Refused(self.client.describe(&reply))))
            }
            _ => Err(self.client.failure(&reply)),
        }
    }
}
