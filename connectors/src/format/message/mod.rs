//! What the formats of messages share. A message is a value with an optional key, and gives one row or one reject.
//!
//! A format implements [`Reader`], and a transport hands it a [`MessageBatch`].

mod batch;
pub mod key;
mod key_columns;
mod key_reader;
mod reader;
mod rows;
#[cfg(test)]
pub mod testing;
mod text;

pub use batch::{KeyValue, MessageBatch};
pub use key_columns::{KeyFiller, with_null_keys};
pub use key_reader::KeyReader;
pub use reader::{Pick, Reader, Rewritten, Run, Wanted, merged};
pub use rows::MessageDecoder;
pub use text::TextReader;
