//! Writes a log or a table to a Kafka topic.
//!
//! `options` opens the sink. An encoder, from `frames`, `avro` or `debezium`, turns rows into frames, and `producer`
//! sends each frame as a message. With `--state`, `transactions` and `progress` see to it that each message is
//! committed exactly once.

mod avro;
mod debezium;
mod frames;
mod options;
mod producer;
mod progress;
mod publisher;
mod transactions;

pub(crate) use options::KafkaSinkOptions;
