//! The few requests that are made of a schema registry. One that has answered once is waited for without limit.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use weir_exec::{Host, Result};

use super::Outcome;
use crate::net::http::{Client, Endpoint, Reply};
use crate::net::{Attempt, Failure, Link};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const MOST_REFERENCES: usize = 256;
/// In bytes: of one answer, and of a schema with all that it refers to.
const LARGEST_ANSWER: usize = 16 << 20;
const URL_HINT: &str = "check that `registry:` is the URL of a schema registry";
/// The registry's own codes for a missing subject, version and schema. Any other 404 comes from a wrong URL.
const MISSING: [u32; 3] = [40401, 40402, 40403];

#[derive(Deserialize)]
struct Stored {
    schema: String,
    /// Absent for Avro.
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
    /// Of the answer that it came in.
    #[serde(skip)]
    bytes: usize,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

#[derive(Deserialize)]
struct Registered {
    id: u32,
}

pub struct Found {
    pub schema: String,
    /// The schemas that it refers to, each with the name of its reference, the nearest first.
    pub library: Vec<(String, String)>,
}

pub struct Registry {
    client: Client,
    link: Link,
}

impl Registry {
    /// Finds a wrong address or login at the start, and not at the first message.
    pub fn connect(endpoint: Endpoint, host: &Arc<dyn Host>) -> Result<Registry> {
        let link = endpoint.link("the schema registry", host);
        let client = Client::new(Endpoint { largest_reply: LARGEST_ANSWER, ..endpoint })
            .map_err(|failure| link.error(failure))?;
        link.connect(|| {
            let reply = client.send(client.request(Method::GET, client.url(&["schemas", "types"], &[])))?;
            // Not every registry has this page, or shows it to every user.
            let is_there = reply.status.is_success() || matches!(reply.status.as_u16(), 403..=405);
            if is_there { Ok(()) } else { Err(client.failure(&reply)) }
        })?;
        Ok(Registry { client, link })
    }

    /// The inner error says why messages with this id cannot be read.
    pub fn schema(&self, id: u32) -> Result<Outcome<Found>> {
        let Some(stored) = self.get(&["schemas", "ids", &id.to_string()], &[])? else {
            return Ok(Err("the registry does not have it".into()));
        };
        if let Some(kind) = stored.kind.filter(|kind| kind != "AVRO") {
            return Ok(Err(format!("it is {}, and not Avro", kind.escape_debug())));
        }
        let mut waiting = VecDeque::from(stored.references.unwrap_or_default());
        let (mut library, mut fetched) = (Vec::new(), HashSet::new());
        let mut bytes = stored.bytes;
        while let Some(Reference { name, subject, version }) = waiting.pop_front() {
            // A reference's name is free text, so two different schemas may share one.
            if !fetched.insert((subject.clone(), version)) {
                continue;
            }
            if library.len() == MOST_REFERENCES {
                return Ok(Err(format!("it refers to more than {MOST_REFERENCES} others")));
            }
            // Messages outlive the versions that were soft-deleted, which the registry gives only on request.
            let path = ["subjects", &subject, "versions", &version.to_string()];
            let Some(other) = self.get(&path, &[("deleted", "true")])? else {
                return Ok(Err(format!("it refers to `{}`, which the registry does not have", name.escape_debug())));
            };
            bytes += other.bytes;
            if bytes > LARGEST_ANSWER {
                return Ok(Err(format!("with those that it refers to, it is larger than {}MiB", LARGEST_ANSWER >> 20)));
            }
            waiting.extend(other.references.unwrap_or_default());
            library.push((name, other.schema));
        }
        Ok(Ok(Found { schema: stored.schema, library }))
    }

    /// Gives the schema's id. Registering it again gives the same one, so a retry is harmless.
    pub fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let (client, body) = (&self.client, json!({ "schema": schema }).to_string());
        self.link.persist(|| {
            let request = client.request(Method::POST, client.url(&["subjects", subject, "versions"], &[]));
            let reply = client.send(request.header(CONTENT_TYPE, MEDIA_TYPE).body(body.clone()))?;
            let refused = |hint: &str| {
                Failure::lasting(
                    format!("the subject `{subject}` refuses the schema: {}", client.describe(&reply)),
                    hint,
                )
            };
            match reply.status {
                StatusCode::CONFLICT => Err(refused(
                    "keep the columns' types as they were, or change the subject's compatibility, or give `subject:`",
                )),
                StatusCode::UNPROCESSABLE_ENTITY => Err(refused("check the subject's mode and rules")),
                _ => self.body::<Registered>(&reply).map(|registered| registered.id),
            }
        })
    }

    fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Option<Stored>> {
        self.link.persist(|| {
            let reply = self.client.send(self.client.request(Method::GET, self.client.url(path, query)))?;
            let is_missing = reply.status == StatusCode::NOT_FOUND
                && serde_json::from_slice(&reply.body).is_ok_and(|said: Refusal| MISSING.contains(&said.error_code));
            if is_missing {
                Ok(None)
            } else {
                self.body::<Stored>(&reply).map(|stored| Some(Stored { bytes: reply.body.len(), ..stored }))
            }
        })
    }

    fn body<T: DeserializeOwned>(&self, reply: &Reply) -> Attempt<T> {
        if !reply.status.is_success() {
            return Err(self.client.failure(reply));
        }
        serde_json::from_slice(&reply.body).map_err(|_| Failure::lasting(self.client.describe(reply), URL_HINT))
    }
}
