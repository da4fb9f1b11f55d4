//! Redis as the service of a `lookup`: a key names a hash, or a string that holds JSON.
//!
//! A call is two pipelines for a group of keys. The first asks for their types, and the second for their values.

use std::ops::Range;
use std::time::Duration;

use arrow::array::ArrayRef;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use redis::{Connection, Value as Reply, cmd};
use serde::de::IgnoredAny;
use weir_exec::column::{Cells, write_json_string};
use weir_exec::{Opening, Result, Service};
use weir_planner::{ColumnResults, Field, OptionSpec, ServiceLookup};

use super::connection::{RedisClient, RedisEndpoint, classify_error, classify_server_error};
use super::text::{write_key, write_value};
use crate::descriptor::{Checked, ServiceConnector};
use crate::net::{Attempt, Failure, Retrier};
use crate::service::{Answer, Answers, ConnectionPool, MAX_ANSWER_BYTES, MAX_KEY_BYTES};

/// The checked options of a `lookup` by `redis`.
pub(super) struct RedisServiceOptions {
    endpoint: RedisEndpoint,
    prefix: Option<String>,
}

impl ServiceConnector for RedisServiceOptions {
    const OPTIONS: &[OptionSpec] = &[OptionSpec::target("prefix"), OptionSpec::harmless("ca")];
    const EXAMPLE: &str = r#"redis("redis://localhost:6379", prefix: "user:", key: [id])"#;

    fn parse(lookup: &ServiceLookup, timeout: Option<Duration>) -> Checked<Self> {
        let options = &lookup.options;
        let mut endpoint = RedisEndpoint::new(options)?;
        endpoint.timeout = timeout.unwrap_or(endpoint.timeout);
        if lookup.key_columns.is_empty() {
            return Err(options.span.error("`redis` needs `key:`", format!("for example: {}", Self::EXAMPLE)));
        }
        let prefix = options.read("prefix", |prefix| prefix.text().map(str::to_string))?;
        Ok(RedisServiceOptions { endpoint, prefix })
    }

    fn open(self, lookup: &ServiceLookup, opening: Opening) -> Result<Box<dyn Service>> {
        let retrier = Retrier::new("redis", &self.endpoint.address, opening.host);
        let client = RedisClient::new(&self.endpoint).map_err(|why| retrier.error(why))?;
        let pool = ConnectionPool::new(move || client.connect(), retrier, lookup.concurrency);
        pool.connect_now(|_| Ok(()))?;
        let answers = Answers::new(&lookup.fields);
        Ok(Box::new(RedisService { pool, prefix: self.prefix, fields: lookup.fields.clone(), answers }))
    }
}

struct RedisService {
    pool: ConnectionPool<Connection>,
    prefix: Option<String>,
    fields: Vec<Field>,
    answers: Answers,
}

impl Service for RedisService {
    fn ask(&mut self, keys: &[ArrayRef], rows: usize) -> Result<ColumnResults> {
        let cells = Cells::all(keys);
        self.answers.begin(rows);
        self.pool.call_in_groups(rows, |connection, rows| {
            let found = self.ask_types(connection, &cells, rows)?;
            self.ask_values(connection, &found)
        })?;
        self.answers.finish()
    }
}

/// A key that exists, with a type that can be read.
struct FoundKey {
    row: usize,
    name: Vec<u8>,
    is_hash: bool,
}

impl RedisService {
    /// The Redis key for a row. One value without `prefix:` is the whole name. Otherwise it is named as the sink does.
    fn name(&self, cells: &[Cells], row: usize) -> Vec<u8> {
        let mut name = self.prefix.clone().unwrap_or_default().into_bytes();
        match cells {
            [only] if self.prefix.is_none() => write_value(only, row, &mut name),
            _ => write_key(cells.iter(), row, &mut name),
        }
        name
    }

    /// Returns the keys that have a value to read, and sets the answers of the others.
    fn ask_types(&self, connection: &mut Connection, cells: &[Cells], rows: Range<usize>) -> Attempt<Vec<FoundKey>> {
        let mut pipeline = Vec::new();
        let mut asked = Vec::new();
        for row in rows {
            let name = self.name(cells, row);
            if name.len() > MAX_KEY_BYTES {
                self.answers.set(row, Answer::key_too_long())?;
            } else {
                cmd("TYPE").arg(name.as_slice()).write_packed_command(&mut pipeline);
                asked.push((row, name));
            }
        }
        connection.send_packed_command(&pipeline).map_err(classify_error)?;

        let mut found = Vec::new();
        for (row, name) in asked {
            let Reply::SimpleString(kind) = receive(connection)? else { return Err(unexpected_reply()) };
            match kind.as_str() {
                "none" => self.answers.set(row, Answer::Missing)?,
                "hash" | "string" => found.push(FoundKey { row, name, is_hash: kind == "hash" }),
                _ => {
                    self.answers.set(row, Answer::Failed(format!("the key holds a {kind}, not a hash or a string")))?
                }
            }
        }
        Ok(found)
    }

    fn ask_values(&self, connection: &mut Connection, found: &[FoundKey]) -> Attempt<()> {
        let field_names: Vec<&str> = self.fields.iter().map(|field| field.name.as_str()).collect();
        let mut pipeline = Vec::new();
        for FoundKey { name, is_hash, .. } in found {
            if *is_hash {
                cmd("HMGET").arg(name.as_slice()).arg(&field_names).write_packed_command(&mut pipeline);
                // A hash that has just gone must not pass for one that lacks these fields.
                cmd("EXISTS").arg(name.as_slice()).write_packed_command(&mut pipeline);
            } else {
                // The range includes its end, so a string that is over the limit gives one byte too many.
                cmd("GETRANGE").arg(name.as_slice()).arg(0).arg(MAX_ANSWER_BYTES).write_packed_command(&mut pipeline);
            }
        }
        connection.send_packed_command(&pipeline).map_err(classify_error)?;

        for key in found {
            let answer = match receive(connection)? {
                Reply::Array(values) if key.is_hash => {
                    let is_gone = receive(connection)? == Reply::Int(0);
                    let is_empty = values.iter().all(|value| *value == Reply::Nil);
                    if is_gone && is_empty { Answer::Missing } else { hash_as_json(&self.fields, &values) }
                }
                Reply::BulkString(text) if !key.is_hash => match text.trim_ascii() {
                    _ if text.len() > MAX_ANSWER_BYTES => Answer::too_large(),
                    b"" | b"null" => Answer::Missing,
                    _ => Answer::Json(text),
                },
                _ => return Err(unexpected_reply()),
            };
            self.answers.set(key.row, answer)?;
        }
        Ok(())
    }
}

/// Reads the next reply of a pipeline. A server's error fails the whole attempt.
fn receive(connection: &mut Connection) -> Attempt<Reply> {
    match connection.recv_response().map_err(classify_error)? {
        // The key was replaced between the two pipelines, so the next attempt will find its new type.
        Reply::ServerError(error) if error.code() == "WRONGTYPE" => Err(Failure::busy("a key has changed its type")),
        Reply::ServerError(error) => {
            let why = format!("{} {}", error.code(), error.details().unwrap_or_default());
            Err(classify_server_error(error.code(), &why).unwrap_or_else(|| Failure::permanent(why, "check the URL")))
        }
        reply => Ok(reply),
    }
}

fn unexpected_reply() -> Failure {
    Failure::permanent("the server's answer cannot be read", "check what server this is, and any proxy before it")
}

/// Makes a JSON object of a hash's `values`, which reverses what the sink does: a record, a list or a map is JSON
/// already, `bytes` are raw, and anything else is text.
fn hash_as_json(fields: &[Field], values: &[Reply]) -> Answer {
    let mut json = vec![b'{'];
    for (field, value) in fields.iter().zip(values) {
        let Reply::BulkString(bytes) = value else { continue };
        if json.len() + bytes.len() > MAX_ANSWER_BYTES {
            return Answer::too_large();
        }
        if json.len() > 1 {
            json.push(b',');
        }
        write_json_string(&field.name, &mut json);
        json.push(b':');
        match std::str::from_utf8(bytes) {
            _ if field.ty.is_bytes() => write_json_string(&STANDARD.encode(bytes), &mut json),
            Ok(text) if field.ty.is_nested() && serde_json::from_str::<IgnoredAny>(text).is_ok() => {
                json.extend_from_slice(bytes);
            }
            Ok(text) => write_json_string(text, &mut json),
            Err(_) => return Answer::Failed(format!("the answer does not fit: `{}` is not UTF-8", field.name)),
        }
    }
    json.push(b'}');
    Answer::Json(json)
}
