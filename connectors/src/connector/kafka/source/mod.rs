//! Reads a Kafka topic as a log or a table.
//!
//! `options` opens the source, and `reader` runs it. `range`, `recovery` and `truncation` decide which offsets are
//! read, and `past` which are read again. `messages`, `columns` and `decode` turn messages into rows. `cursor`,
//! `end_offsets` and `compaction` follow the progress in each partition, and `group` reports it to a consumer group.
//! `sample` infers the columns for `weir peek`.

mod columns;
mod compaction;
mod cursor;
mod decode;
mod end_offsets;
mod group;
mod messages;
mod options;
mod past;
mod range;
mod reader;
mod recovery;
mod sample;
mod truncation;

pub(crate) use options::KafkaSourceOptions;
