//! A client for the REST API of a Confluent schema registry. It fetches schemas by id, and registers those of sinks.
//!
//! Once the registry has answered at the start, a request that fails for a transient reason is retried without limit.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use weir_exec::{Host, Result};

use super::DecodeResult;
use crate::net::http::{HttpClient, HttpEndpoint, Reply};
use crate::net::{Attempt, Failure, Retrier};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// The limit on the schemas that one schema refers to, directly or through others.
const MAX_REFERENCES: usize = 256;
/// The limit on one response, and also on the responses for a schema and all that it refers to.
const MAX_RESPONSE_BYTES: usize = 16 << 20;
const URL_HINT: &str = "check that `registry:` is the URL of a schema registry";
/// The registry's own codes for a missing subject, version and schema. Any other 404 comes from a wrong URL.
const NOT_FOUND_CODES: [u32; 3] = [40401, 40402, 40403];

/// The response to a request for a schema, by its id or by a subject's version.
#[derive(Deserialize)]
struct SchemaResponse {
    schema: String,
    /// The registry leaves this out for Avro.
    #[serde(rename = "schemaType")]
    schema_type: Option<String>,
    references: Option<Vec<SchemaReference>>,
    /// The length of the response's body.
    #[serde(skip)]
    bytes: usize,
}

/// Points to a subject's version that defines a type which another schema uses.
#[derive(Deserialize)]
struct SchemaReference {
    name: String,
    subject: String,
    version: i64,
}

/// The body of a response with an error status.
#[derive(Deserialize)]
struct ErrorResponse {
    error_code: u32,
}

/// The response to registering a schema.
#[derive(Deserialize)]
struct RegisterResponse {
    id: u32,
}

/// The JSON text of a schema, and of all the schemas that it refers to.
pub(crate) struct SchemaText {
    pub schema: String,
    /// Direct references come first, then their references, and so on.
    pub references: Vec<ReferenceText>,
}

impl SchemaText {
    pub(crate) fn without_references(schema: &str) -> SchemaText {
        SchemaText { schema: schema.to_string(), references: Vec::new() }
    }
}

/// The JSON text of a schema that another refers to, with the name of that reference.
pub(crate) struct ReferenceText {
    pub name: String,
    pub schema: String,
}

/// A connection to one schema registry.
pub(crate) struct SchemaRegistry {
    client: HttpClient,
    retrier: Retrier,
}

impl SchemaRegistry {
    /// Makes one request, so that a wrong address or login fails at the start, and not at the first message.
    pub(crate) fn connect(endpoint: HttpEndpoint, host: &Arc<dyn Host>) -> Result<SchemaRegistry> {
        let retrier = endpoint.retrier("the schema registry", host);
        let client = HttpClient::new(HttpEndpoint { max_reply_bytes: MAX_RESPONSE_BYTES, ..endpoint })
            .map_err(|failure| retrier.error(failure))?;
        retrier.connect(|| {
            let reply = client.send(client.request(Method::GET, client.url(&["schemas", "types"], &[])))?;
            // Not every registry has this endpoint, or lets every user call it.
            let is_reachable = reply.status.is_success() || matches!(reply.status.as_u16(), 403..=405);
            if is_reachable { Ok(()) } else { Err(client.failure(&reply)) }
        })?;
        Ok(SchemaRegistry { client, retrier })
    }

    /// Fetches a schema with all its references. The outer error means that the registry failed. The inner error says
    /// why the messages with this id cannot be read, and rejects only those.
    pub(crate) fn schema(&self, id: u32) -> Result<DecodeResult<SchemaText>> {
        let Some(response) = self.get_schema(&["schemas", "ids", &id.to_string()], &[])? else {
            return Ok(Err("the registry does not have it".into()));
        };
        if let Some(schema_type) = response.schema_type.filter(|schema_type| schema_type != "AVRO") {
            return Ok(Err(format!("it is {}, and not Avro", schema_type.escape_debug())));
        }

        let mut to_fetch = VecDeque::from(response.references.unwrap_or_default());
        let mut references = Vec::new();
        let mut fetched = HashSet::new();
        let mut bytes = response.bytes;
        while let Some(SchemaReference { name, subject, version }) = to_fetch.pop_front() {
            // A reference's name is free text, so two different schemas may share one.
            if !fetched.insert((subject.clone(), version)) {
                continue;
            }
            if references.len() == MAX_REFERENCES {
                return Ok(Err(format!("it refers to more than {MAX_REFERENCES} others")));
            }
            // Messages outlive the versions that were soft-deleted, which the registry gives only on request.
            let path = ["subjects", &subject, "versions", &version.to_string()];
            let Some(other) = self.get_schema(&path, &[("deleted", "true")])? else {
                return Ok(Err(format!("it refers to `{}`, which the registry does not have", name.escape_debug())));
            };
            bytes += other.bytes;
            if bytes > MAX_RESPONSE_BYTES {
                return Ok(Err(format!(
                    "with those that it refers to, it is larger than {}MiB",
                    MAX_RESPONSE_BYTES >> 20
                )));
            }
            to_fetch.extend(other.references.unwrap_or_default());
            references.push(ReferenceText { name, schema: other.schema });
        }
        Ok(Ok(SchemaText { schema: response.schema, references }))
    }

    /// Registers `schema` under `subject`, and returns its id. A retry is harmless, since it returns the same id.
    pub(crate) fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let client = &self.client;
        let body = json!({ "schema": schema }).to_string();
        self.retrier.retry(|| {
            let request = client.request(Method::POST, client.url(&["subjects", subject, "versions"], &[]));
            let reply = client.send(request.header(CONTENT_TYPE, MEDIA_TYPE).body(body.clone()))?;
            let refused = |hint: &str| {
                Failure::permanent(
                    format!("the subject `{subject}` refuses the schema: {}", client.describe(&reply)),
                    hint,
                )
            };
            match reply.status {
                StatusCode::CONFLICT => Err(refused(
                    "keep the columns' types as they were, or change the subject's compatibility, or give `subject:`",
                )),
                StatusCode::UNPROCESSABLE_ENTITY => Err(refused("check the subject's mode and rules")),
                _ => self.parse_body::<RegisterResponse>(&reply).map(|registered| registered.id),
            }
        })
    }

    /// Returns None if the registry says that it has no such subject, version or schema.
    fn get_schema(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Option<SchemaResponse>> {
        self.retrier.retry(|| {
            let reply = self.client.send(self.client.request(Method::GET, self.client.url(path, query)))?;
            let is_missing = reply.status == StatusCode::NOT_FOUND
                && serde_json::from_slice(&reply.body)
                    .is_ok_and(|error: ErrorResponse| NOT_FOUND_CODES.contains(&error.error_code));
            if is_missing {
                Ok(None)
            } else {
                self.parse_body::<SchemaResponse>(&reply)
                    .map(|response| Some(SchemaResponse { bytes: reply.body.len(), ..response }))
            }
        })
    }

    fn parse_body<T: DeserializeOwned>(&self, reply: &Reply) -> Attempt<T> {
        if !reply.status.is_success() {
            return Err(self.client.failure(reply));
        }
        serde_json::from_slice(&reply.body).map_err(|_| Failure::permanent(self.client.describe(reply), URL_HINT))
    }
}
