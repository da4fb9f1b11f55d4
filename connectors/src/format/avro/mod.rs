//! Avro in Confluent's framing: a zero byte, the schema's id in the registry as 32 big-endian bits, then one datum.

mod normalize;
mod plain;
mod read;
mod registry;
mod schema;
mod shape;
#[cfg(test)]
mod tests;
mod write;

use crate::format::Outcome;
pub use read::AvroReader;
pub use registry::Registry;
pub use write::{RecordWriter, VALUE_RECORD, check_field_names};

/// A message's schema id, and its datum.
fn unframe(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (id, datum) = bytes.strip_prefix(&[0])?.split_first_chunk::<4>()?;
    Some((u32::try_from(i32::from_be_bytes(*id)).ok()?, datum))
}
