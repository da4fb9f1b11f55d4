//! What the source and the sink both need of librdkafka: configuration, retries, errors, offsets and fetching.
//!
//! All the `unsafe` calls of its C interface are in this folder.

pub(crate) mod admin;
pub(crate) mod connection;
pub(crate) mod endpoint;
pub(crate) mod error;
pub(crate) mod fetcher;
pub(crate) mod offsets;
pub(crate) mod periodic_task;
