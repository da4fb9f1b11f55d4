//! The options of a `kafka` sink, and how one is opened from them.

use weir_dsl::Diagnostic;
use weir_exec::{Destination, Encoder, Opening, Result};
use weir_planner::physical::Plan;
use weir_planner::{Column, OptionSpec, Options, Sink, SinkInfo};

use super::avro::{AvroEncoder, SchemaSubjects};
use super::debezium::DebeziumEncoder;
use super::frames::TextMessageEncoder;
use super::publisher::open_publisher;
use super::transactions::ReplacementPolicy;
use crate::connector::kafka::client::endpoint::KafkaEndpoint;
use crate::connector::kafka::message_format::{REGISTRY_OPTIONS, TopicFormat};
use crate::connector::kafka::{CLUSTER_OPTIONS, NAME};
use crate::descriptor::{Checked, SinkConnector, TABLE_OPTIONS};
use crate::format::debezium::expiry_warnings;
use crate::format::{Format, lines};
use crate::net::http;

/// The format of the messages' values, with the options for writing it.
enum OutputFormat {
    Text(Format),
    Debezium,
    Avro { registry: Box<http::HttpEndpoint>, subjects: SchemaSubjects },
}

/// The checked options of a `kafka` sink.
pub(crate) struct KafkaSinkOptions {
    endpoint: KafkaEndpoint,
    /// Whether `replaced: resume` lets the sink go on in a topic that was deleted and created again.
    accepts_replacement: bool,
    format: OutputFormat,
}

impl SinkConnector for KafkaSinkOptions {
    const OPTIONS: &[&[OptionSpec]] = &[
        CLUSTER_OPTIONS,
        &[OptionSpec::encoding("format")],
        TABLE_OPTIONS,
        &[OptionSpec::harmless("replaced"), OptionSpec::encoding("subject"), OptionSpec::encoding("key_format")],
        REGISTRY_OPTIONS,
    ];
    const DELETES_FROM_FINAL_TABLE: bool = true;

    fn parse(options: &Options, columns: &[Column]) -> Checked<Self> {
        let endpoint = KafkaEndpoint::new(options)?;
        let choices = [("fail", false), ("resume", true)];
        let accepts_replacement = options.read("replaced", |replaced| replaced.one_of("`replaced`", &choices))?;
        let format = match TopicFormat::read(options)? {
            TopicFormat::Text(format) => OutputFormat::Text(format),
            TopicFormat::Debezium => OutputFormat::Debezium,
            TopicFormat::Avro(registry) => {
                OutputFormat::Avro { registry, subjects: SchemaSubjects::read(options, &endpoint.topic, columns)? }
            }
        };
        if matches!(format, OutputFormat::Text(Format::Lines)) {
            lines::check_sink_columns(options, columns)?;
        }
        Ok(KafkaSinkOptions { endpoint, accepts_replacement: accepts_replacement.unwrap_or(false), format })
    }

    fn info(&self) -> SinkInfo {
        SinkInfo { by_key: true }
    }

    fn open(self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        let key = sink.key.as_deref();
        let encoder: Box<dyn Encoder> = match self.format {
            OutputFormat::Text(format) => Box::new(TextMessageEncoder::new(format, columns, key)),
            OutputFormat::Debezium => Box::new(DebeziumEncoder::new(columns, key)),
            OutputFormat::Avro { registry, subjects } => {
                Box::new(AvroEncoder::open(*registry, &subjects, columns, key, opening.host)?)
            }
        };
        let policy = ReplacementPolicy { emit: sink.emit, accepts_replacement: self.accepts_replacement };
        Ok(Destination::Published(encoder, open_publisher(self.endpoint, policy, &opening)?))
    }

    fn review(plan: &Plan) -> Checked<Vec<Diagnostic>> {
        Ok(expiry_warnings(plan, NAME))
    }
}
