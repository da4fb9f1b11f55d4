//! Reads and writes Avro, in two framings: messages whose schemas are in a schema registry, and object container files,
//! which carry their own schema.
//!
//! Both framings hold datums. A datum is one value in Avro's binary encoding, and becomes one row. It can be decoded
//! only with the writer's schema, which is the schema that it was written with. The source's declared columns take the
//! place of a reader's schema, and are found among the writer's fields by name.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`messages`], [`registry`] | Read Confluent's wire format, and fetch its schemas |
//! | [`container`], [`mod@file`] | Frame an object container file, and turn its blocks into rows and back |
//! | [`schema`], [`normalize`] | Prepare a writer's schema for the `arrow-avro` decoder |
//! | [`datum_layout`] | Find the ends and the decoded size of datums without decoding them |
//! | [`projection`] | Split a file's block into datums, and cut the fields that the flow does not use out of them |
//! | [`datums`], [`convert`] | Decode datums into the declared columns |
//! | [`infer`] | Find the columns of messages, for `weir peek` |
//! | [`mod@write`] | Encode rows as datums |

mod container;
mod convert;
mod datum_layout;
mod datums;
mod encoding;
mod file;
mod infer;
mod messages;
mod normalize;
mod projection;
mod registry;
mod schema;
#[cfg(test)]
mod tests;
mod write;

use crate::format::DecodeResult;
pub(crate) use container::{CompressedBlock, ContainerError, ContainerHeader};
pub(crate) use file::{BlockDecoder, ContainerWriter, DecodedBlock, stored_fields};
pub(crate) use infer::{is_framed, registered_fields};
pub(crate) use messages::AvroReader;
pub(crate) use projection::{DatumBuffer, UnpackedBlock};
pub(crate) use registry::SchemaRegistry;
pub(crate) use write::{RecordWriter, VALUE_RECORD, check_field_names};

/// Where datums come from. Messages and files word some rejects differently.
#[derive(Clone, Copy, PartialEq)]
enum AvroFraming {
    Message,
    File,
}
