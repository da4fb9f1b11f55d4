//! The traits that other crates implement for the engine: the host program, and the sources and sinks.

mod connectors;
mod host;
mod immediate;
mod sink;
mod source;

pub use connectors::{Connectors, Opening};
pub use host::Host;
pub use immediate::encode;
pub use sink::{Destination, Encoder, Publisher, RowSink, Rows};
pub use source::{Acknowledger, Delivery, Extent, Limits, Partition, Slice, Source};
