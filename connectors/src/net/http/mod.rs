//! The HTTP client, which the connectors that speak HTTP, the schema registry and lineage reports share.

mod client;
mod post;
mod retry_after;

pub(crate) use client::{HttpClient, HttpEndpoint, Reply, header_value, with_parameter};
pub use post::post_json;
