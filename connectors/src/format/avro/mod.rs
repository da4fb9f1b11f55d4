//! Avro, as messages whose schemas are in a registry, and as object container files that carry their own.
//!
//! Both hold the same data, which [`datums`] reads and [`mod@write`] writes.

mod container;
mod datums;
mod file;
mod messages;
mod normalize;
mod plain;
mod registry;
mod schema;
mod shape;
#[cfg(test)]
mod tests;
mod write;

use crate::format::Outcome;
pub use container::{Block, ContainerHeader};
pub use file::{BlockData, BlockDecoder, ContainerWriter, stored_fields, unreadable};
pub use messages::AvroReader;
pub use registry::Registry;
pub use write::{RecordWriter, VALUE_RECORD, check_field_names};
