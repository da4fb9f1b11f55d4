//! Posts rows as JSON. A request that is made again has the same `Idempotency-Key` and the same body.

use std::time::{Duration, Instant};

use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use weir_exec::column::Cells;
use weir_exec::{Encoder, Rows};
use weir_planner::{Column, Options};
use xxhash_rust::xxh3::Xxh3;

use crate::descriptor::Checked;
use crate::format::{Format, RowWriter, is_upsert};
use crate::net::batches::{Batch, Rules, Target, Verdict};
use crate::net::http::Client;
use crate::net::{Attempt, Failure, write_record};

const BATCH_ROWS: usize = 500;
/// How long a server that has never answered is tried.
const FIRST_CONTACT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Body {
    Array,
    Lines,
    Object,
}

impl Body {
    pub fn new(options: &Options) -> Checked<Body> {
        let choices = [("array", Body::Array), ("lines", Body::Lines), ("object", Body::Object)];
        Ok(options.read("body", |body| body.one_of("`body`", &choices))?.unwrap_or(Body::Array))
    }

    pub fn rules(self, options: &Options) -> Checked<Rules> {
        match options.get("batch") {
            Some(batch) if self == Body::Object => {
                Err(batch.span.error("`body: object` posts each row by itself", "remove `batch:`"))
            }
            _ => Rules::new(options, if self == Body::Object { 1 } else { BATCH_ROWS }),
        }
    }

    fn write(self, rows: &[&[u8]]) -> Vec<u8> {
        match self {
            Body::Array => [b"[".as_slice(), rows.join(&b',').as_slice(), b"]".as_slice()].concat(),
            Body::Lines => [rows.join(&b'\n').as_slice(), b"\n".as_slice()].concat(),
            Body::Object => rows.concat(),
        }
    }
}

/// A record is a row as a JSON object.
pub struct JsonEncoder {
    writer: RowWriter,
    marks_changes: bool,
}

impl JsonEncoder {
    pub fn new(columns: &[Column], marks_changes: bool) -> JsonEncoder {
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        JsonEncoder { writer: RowWriter::new(Format::Json, &names), marks_changes }
    }
}

impl Encoder for JsonEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let cells = Cells::all(&rows.columns);
        for row in 0..rows.count {
            write_record(out, |out| {
                if !self.marks_changes {
                    return self.writer.write(&cells, row, out);
                }
                let is_upsert = is_upsert(rows, row);
                out.extend_from_slice(if is_upsert { br#"{"_op":"upsert""# } else { br#"{"_op":"delete""# });
                let brace = out.len();
                self.writer.write(&cells, row, out);
                out[brace] = b',';
            });
        }
    }
}

pub struct Poster {
    client: Client,
    body: Body,
    has_answered: bool,
    first_tried: Option<Instant>,
}

impl Poster {
    /// Any request might set something off, so the first is the first batch.
    pub fn new(mut client: Client, body: Body) -> Poster {
        let kind = if body == Body::Lines { "application/x-ndjson" } else { "application/json" };
        client.endpoint.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        Poster { client, body, has_answered: false, first_tried: None }
    }
}

/// The place tells equal batches apart. The body does so for different ones after a state was put back from a backup.
fn idempotency_key(batch: &Batch, body: &[u8]) -> String {
    let mut hash = Xxh3::new();
    hash.update(&batch.writer.to_le_bytes());
    hash.update(&batch.first.to_le_bytes());
    hash.update(body);
    format!("{:032x}", hash.digest128())
}

impl Target for Poster {
    fn send(&mut self, batch: &Batch) -> Attempt<Verdict> {
        let (client, body) = (&self.client, self.body.write(batch.rows));
        let first_tried = *self.first_tried.get_or_insert_with(Instant::now);
        let request = client.request(Method::POST, client.url(&[], &[]));
        let reply = match client.send(request.header("idempotency-key", idempotency_key(batch, &body)).body(body)) {
            Err(Failure::Passing { why, .. }) if !self.has_answered && first_tried.elapsed() >= FIRST_CONTACT => {
                let hint = "check the URL, and that the server is running";
                return Err(Failure::lasting(format!("cannot reach the server: {why}"), hint));
            }
            reply => reply?,
        };
        self.has_answered = true;
        match reply.status.as_u16() {
            200..=299 => Ok(Verdict::Taken),
            409 | 413 | 500 if reply.asked_wait().is_some() => Err(client.failure(&reply)),
            400 | 413 | 422 => Ok(Verdict::Refused(client.describe(&reply))),
            // 409 is what a server says while it still works on a request with this key.
            409 | 500 => Ok(Verdict::Faulted(client.describe(&reply))),
            _ => Err(client.failure(&reply)),
        }
    }
}
