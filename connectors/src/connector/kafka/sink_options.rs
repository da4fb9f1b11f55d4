//! The options of a `kafka` sink, and how one is opened from them.

use weir_dsl::Diagnostic;
use weir_exec::{Destination, Encoder, Opening, Result};
use weir_planner::{Column, OptionSpec, Options, Plan, Sink, SinkInfo};

use super::avro::{AvroEncoder, Registration};
use super::debezium::DebeziumEncoder;
use super::encoding::{Encoding, REGISTRY_OPTIONS};
use super::endpoint::Endpoint;
use super::frames::FrameEncoder;
use super::sink::open_publisher;
use super::transactions::SinkRules;
use super::{CLUSTER_OPTIONS, NAME};
use crate::descriptor::{Checked, SinkConnector, TABLE_OPTIONS};
use crate::format::Format;
use crate::format::debezium::unsent_expiries;
use crate::net::http;

/// The format of the messages' values, with the options for writing it.
enum OutputFormat {
    Text(Format),
    Debezium,
    Avro { registry: Box<http::Endpoint>, subjects: Registration },
}

pub struct KafkaSinkOptions {
    endpoint: Endpoint,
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

    fn parse(options: &Options, columns: &[Column]) -> Checked<Self> {
        let endpoint = Endpoint::new(options)?;
        let choices = [("fail", false), ("resume", true)];
        let accepts_replacement = options.read("replaced", |replaced| replaced.one_of("`replaced`", &choices))?;
        let format = match Encoding::read(options)? {
            Encoding::Text(format) => OutputFormat::Text(format),
            Encoding::Debezium => OutputFormat::Debezium,
            Encoding::Avro(registry) => {
                OutputFormat::Avro { registry, subjects: Registration::read(options, &endpoint.topic, columns)? }
            }
        };
        Ok(KafkaSinkOptions { endpoint, accepts_replacement: accepts_replacement.unwrap_or(false), format })
    }

    fn info(&self) -> SinkInfo {
        SinkInfo { by_key: true }
    }

    fn open(self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        let key = sink.key.as_deref();
        let encoder: Box<dyn Encoder> = match self.format {
            OutputFormat::Text(format) => Box::new(FrameEncoder::new(format, columns, key)),
            OutputFormat::Debezium => Box::new(DebeziumEncoder::new(columns, key)),
            OutputFormat::Avro { registry, subjects } => {
                Box::new(AvroEncoder::open(*registry, &subjects, columns, key, opening.host)?)
            }
        };
        let rules = SinkRules { emit: sink.emit, accepts_replacement: self.accepts_replacement };
        Ok(Destination::Published(encoder, open_publisher(self.endpoint, rules, &opening)?))
    }

    fn review(plan: &Plan) -> Checked<Vec<Diagnostic>> {
        Ok(unsent_expiries(plan, NAME))
    }
}
