//! Kafka topics as sources and sinks.
//!
//! The checkpoint is the only authority on what has been read: a consumer group is told of it, and never asked. On
//! the way out, each checkpoint's output goes in transactions, which leave receipts that a later run can find.

mod admin;
mod avro;
mod compaction;
mod cursor;
mod debezium;
mod decode;
mod encoding;
mod endpoint;
mod fetcher;
mod frames;
mod group;
mod ids;
mod layout;
mod link;
mod messages;
mod offsets;
mod position;
mod producer;
mod range;
mod receipts;
mod recovery;
mod sink;
mod sink_options;
mod source;
mod source_options;
mod transactions;
mod trouble;
mod truncation;
mod watch;
mod worker;

use weir_planner::{DataLocation, OptionSpec};

use crate::descriptor::{Connector, Dataset, ShownOptions, SinkDescriptor, SourceDescriptor, host_and_path};
use sink_options::KafkaSinkOptions;
use source_options::KafkaSourceOptions;

const NAME: &str = "kafka";
const EXAMPLE: &str = r#"kafka("sales", brokers: "localhost:9092", format: json)"#;
/// The options that say how to reach the cluster. librdkafka's properties, in `options:`, may hold a password.
const CLUSTER_OPTIONS: &[OptionSpec] = &[OptionSpec::harmless("brokers"), OptionSpec::secret("options")];

pub const CONNECTORS: &[Connector] = &[Connector {
    name: NAME,
    title: "Kafka",
    location: DataLocation::Server,
    dataset,
    source: Some(SourceDescriptor::new::<KafkaSourceOptions>(EXAMPLE)),
    sink: Some(SinkDescriptor::new::<KafkaSinkOptions>(EXAMPLE)),
}];

/// A topic is named under its first broker.
fn dataset(shown: &ShownOptions) -> Dataset {
    let brokers = shown.get("brokers").unwrap_or_default();
    let (host, _) = host_and_path(brokers.split(',').next().unwrap_or_default());
    Dataset { namespace: format!("kafka://{host}"), name: shown.target() }
}

/// A connector's consumer group and transactional id. One prefix lets one access rule cover them all.
fn broker_side_name(identity: &str) -> String {
    format!("weir-{}", identity.trim_start_matches("weir-"))
}
