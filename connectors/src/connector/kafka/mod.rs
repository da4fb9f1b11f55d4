//! Kafka topics as sources and sinks.
//!
//! The checkpoint is the only authority on what has been read. Its offsets are committed to a consumer group, but never
//! read back from there. A sink sends each checkpoint's output in transactions, and each transaction records in Kafka
//! how far the output has got, so that a later run sends nothing twice.
//!
//! `source` and `sink` do not import each other. Both use `client`, which wraps librdkafka, and the files beside it.

mod client;
mod message_format;
mod position;
mod sink;
mod source;
mod topic_ids;

use weir_planner::{DataLocation, OptionSpec};

use crate::descriptor::{Connector, Dataset, RedactedOptions, SinkDescriptor, SourceDescriptor, host_and_path};
use sink::KafkaSinkOptions;
use source::KafkaSourceOptions;

const NAME: &str = "kafka";
const EXAMPLE: &str = r#"kafka("sales", brokers: "localhost:9092", format: json)"#;
/// The options that say how to reach the cluster. librdkafka's properties, in `options:`, may hold a password.
const CLUSTER_OPTIONS: &[OptionSpec] = &[OptionSpec::harmless("brokers"), OptionSpec::secret("options")];

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: NAME,
    title: "Kafka",
    location: DataLocation::Server,
    dataset,
    source: Some(SourceDescriptor::new::<KafkaSourceOptions>(EXAMPLE)),
    sink: Some(SinkDescriptor::new::<KafkaSinkOptions>(EXAMPLE)),
    service: None,
}];

/// Names a topic for lineage. The first of its brokers stands for the cluster.
fn dataset(options: &RedactedOptions) -> Dataset {
    let brokers = options.get("brokers").unwrap_or_default();
    let (host, _) = host_and_path(brokers.split(',').next().unwrap_or_default());
    Dataset { namespace: format!("kafka://{host}"), name: options.target() }
}

/// The name of a source's consumer group, or of a sink's transactional id. All such names have the same prefix, so that
/// one ACL can cover them.
fn broker_side_name(identity: &str) -> String {
    format!("weir-{}", identity.trim_start_matches("weir-"))
}
