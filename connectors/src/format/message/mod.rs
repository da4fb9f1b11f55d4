//! What the message formats share. A message is a value with an optional key, and gives one row or one reject.
//!
//! A format implements [`MessageReader`], and a transport hands it a [`MessageBatch`]. The reader returns groups of
//! rows, each read in one way, and the transport merges them back into the order of the messages.

mod batch;
mod decoder;
pub(crate) mod key;
mod key_columns;
mod key_reader;
mod merge;
mod reader;
#[cfg(test)]
pub(crate) mod testing;
mod text;

pub(crate) use batch::{KeyValue, MessageBatch};
pub(crate) use decoder::MessageDecoder;
pub(crate) use key_columns::{KeyFiller, with_null_keys};
pub(crate) use key_reader::KeyReader;
pub(super) use merge::{OrderedRows, in_message_order};
pub(crate) use reader::{MessageReader, MessageRows, PayloadColumns, RewrittenRows, RowRef, gather_column};
pub(crate) use text::TextReader;
