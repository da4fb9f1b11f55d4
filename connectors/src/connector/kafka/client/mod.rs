//! What the source and the sink both need of librdkafka: configuration, retries, errors, offsets and fetching.
//!
//! All the `unsafe` calls of its C interface are in this folder.

pub mod admin;
pub mod connection;
pub mod endpoint;
pub mod error;
pub mod fetcher;
pub mod offsets;
pub mod periodic_task;
