//! MySQL and PostgreSQL tables as sources and sinks.
//!
//! Both are spoken to in SQL text, and answer in text. So all that differs between them is in [`dialect`], in the
//! statements and queries that name it, and in one small module for each client.

mod connection;
mod dialect;
mod endpoint;
mod mysql_client;
mod parameters;
mod postgres_client;
mod sink;
mod source;
mod table;

pub use endpoint::Endpoint;
pub use parameters::Tls;
pub use sink::{check_sink, sink};
pub use source::{check_source, source};
