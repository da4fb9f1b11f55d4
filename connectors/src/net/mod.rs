//! What every connector to a server needs: an address that keeps its secrets, retries, TLS, an HTTP client, and a
//! sink's output as records and in batches.
//!
//! Kafka uses none of the retries or TLS here, since librdkafka has its own.

mod address;
pub(crate) mod batches;
mod error_text;
pub(crate) mod http;
mod options;
mod records;
mod retry;
mod tls;

use std::time::Duration;

pub(crate) use address::Address;
pub(crate) use error_text::{one_line, with_causes};
pub(crate) use options::{RefusedRowSource, ca, refusal_hint, skips_refused, timeout};
pub(crate) use records::{RecordReader, write_record};
pub(crate) use retry::{Attempt, Failure, Retrier};
pub(crate) use tls::{broken_connection, tls_config};

/// How long a connection may take to open. It is short, so that a run with a wrong address fails soon.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
