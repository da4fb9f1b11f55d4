//! What several sources share: filling a batch, decoding lines of text on many threads, and making up rows.
//!
//! Text passes through these modules in order. `lines` turns the bytes into UTF-8 with a row on each line, `read_ahead`
//! reads a pipe or a compressed file on a thread of its own, `segment` cuts the text between lines, `text` decodes the
//! segments in parallel, and `batching` gathers the rows into a delivery.

pub(crate) mod batching;
pub(crate) mod context;
pub(crate) mod lines;
mod panic_catching;
pub(crate) mod provenance;
pub(crate) mod read_ahead;
pub(crate) mod segment;
pub(crate) mod synthetic;
pub(crate) mod text;
pub(crate) mod warnings;
