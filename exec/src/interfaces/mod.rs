//! The traits that other crates implement for the engine: the host program, the sources and the sinks.
//!
//! These are a public promise. Their documentation says in which order and on which thread the engine calls them, and
//! what it relies on, so that they can be implemented without reading the engine.

mod connectors;
mod encoding;
mod host;
mod service;
mod sink;
mod source;

pub use connectors::{Connectors, Opening};
pub use encoding::encode;
pub use host::Host;
pub use service::Service;
pub use sink::{Destination, Encoder, Publisher, RowSink, Rows};
pub use source::{Acknowledger, Delivery, Extent, Limits, Partition, Past, Slice, Source};
