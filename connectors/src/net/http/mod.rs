//! The HTTP client, which the connectors that speak HTTP, the schema registry and lineage reports share.

mod async_client;
mod client;
mod first_contact;
mod post;
mod retry_after;

pub(crate) use async_client::AsyncHttpClient;
pub(crate) use client::{HttpClient, HttpEndpoint, Reply, header_value, with_parameter};
pub(crate) use first_contact::FirstContact;
pub use post::post_json;
