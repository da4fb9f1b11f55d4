//! Posts rows as JSON, in batches.
//!
//! A request that is repeated has the same `Idempotency-Key` and the same body, so a server can drop the duplicate.

use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use weir_exec::column::Cells;
use weir_exec::{Encoder, Rows};
use weir_planner::{Column, Emit, Options};
use xxhash_rust::xxh3::Xxh3;

use crate::descriptor::Checked;
use crate::format::{Format, RowWriter, is_upsert};
use crate::net::batches::{BatchOptions, BatchOutcome, BatchTarget, RequestBatch};
use crate::net::http::{FirstContact, HttpClient};
use crate::net::{Attempt, write_record};

/// The default for `batch:`.
const DEFAULT_BATCH_ROWS: usize = 500;

/// How a request's body holds its rows, by the option `body:`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BodyFormat {
    /// The body is a JSON array of objects.
    Array,
    /// The body has one JSON object on each line.
    Lines,
    /// The body is one JSON object, so each row has a request of its own.
    Object,
}

impl BodyFormat {
    pub(crate) fn new(options: &Options) -> Checked<BodyFormat> {
        let choices = [("array", BodyFormat::Array), ("lines", BodyFormat::Lines), ("object", BodyFormat::Object)];
        Ok(options.read("body", |body| body.one_of("`body`", &choices))?.unwrap_or(BodyFormat::Array))
    }

    /// Reads the options for batching, which depend on the body's format.
    pub(crate) fn batch_options(self, options: &Options) -> Checked<BatchOptions> {
        match options.get("batch") {
            Some(batch) if self == BodyFormat::Object => {
                Err(batch.span.error("`body: object` posts each row by itself", "remove `batch:`"))
            }
            _ => BatchOptions::new(options, if self == BodyFormat::Object { 1 } else { DEFAULT_BATCH_ROWS }),
        }
    }

    /// Builds a request's body from rows that are JSON objects.
    fn write(self, rows: &[&[u8]]) -> Vec<u8> {
        match self {
            BodyFormat::Array => [b"[".as_slice(), rows.join(&b',').as_slice(), b"]".as_slice()].concat(),
            BodyFormat::Lines => [rows.join(&b'\n').as_slice(), b"\n".as_slice()].concat(),
            BodyFormat::Object => rows.concat(),
        }
    }
}

/// Encodes each row as a record that holds one JSON object.
pub(crate) struct JsonEncoder {
    writer: RowWriter,
    /// Whether each object begins with `_op`, which says whether it is an upsert or a delete.
    marks_changes: bool,
}

impl JsonEncoder {
    pub(crate) fn new(columns: &[Column], emit: Emit) -> JsonEncoder {
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        JsonEncoder { writer: RowWriter::new(Format::Json, &names), marks_changes: emit == Emit::Changes }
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
                // The row's own opening brace becomes the comma after `_op`.
                let brace = out.len();
                self.writer.write(&cells, row, out);
                out[brace] = b',';
            });
        }
    }
}

/// Sends each batch in one POST request.
pub(crate) struct HttpTarget {
    client: HttpClient,
    body: BodyFormat,
    first_contact: FirstContact,
}

impl HttpTarget {
    /// Makes no request to test the server, since any request might have an effect there. The first request is the
    /// first batch.
    pub(crate) fn new(mut client: HttpClient, body: BodyFormat) -> HttpTarget {
        let kind = if body == BodyFormat::Lines { "application/x-ndjson" } else { "application/json" };
        client.endpoint.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        HttpTarget { client, body, first_contact: FirstContact::default() }
    }
}

/// Hashes the batch's writer, the number of its first row, and its body. The number tells equal batches apart. The body
/// tells apart different batches that have the same number, as after a state was restored from a backup.
fn idempotency_key(batch: &RequestBatch, body: &[u8]) -> String {
    let mut hash = Xxh3::new();
    hash.update(&batch.writer.to_le_bytes());
    hash.update(&batch.first_row.to_le_bytes());
    hash.update(body);
    format!("{:032x}", hash.digest128())
}

impl BatchTarget for HttpTarget {
    fn send(&mut self, batch: &RequestBatch) -> Attempt<BatchOutcome> {
        let client = &self.client;
        let body = self.body.write(batch.rows);
        let request = client.request(Method::POST, client.url(&[], &[]));
        let request = request.header("idempotency-key", idempotency_key(batch, &body)).body(body);
        self.first_contact.begin();
        let reply = self.first_contact.judge(client.send(request))?;

        match reply.status.as_u16() {
            200..=299 => Ok(BatchOutcome::Written),
            409 | 413 | 500 if reply.asked_wait().is_some() => Err(client.failure(&reply)),
            400 | 413 | 422 => Ok(BatchOutcome::Refused(client.describe(&reply))),
            // 409 is what a server says while it still works on a request with this key.
            409 | 500 => Ok(BatchOutcome::Faulted(client.describe(&reply))),
            _ => Err(client.failure(&reply)),
        }
    }
}
