//! One folder for each connector.

pub mod clickhouse;
pub mod discard;
pub mod file;
pub mod generate;
pub mod http;
pub mod influx;
pub mod kafka;
pub mod nexmark;
pub mod redis;
pub mod sql;
pub mod stdin;
pub mod stdout;
