//! The options of a `kafka` source, and how one is opened from them.

use serde_json::Value as Json;
use weir_exec::{Opening, Past, Result, Source};
use weir_planner::{Field, OptionSpec, Options, Settings, SourceInfo, Value};

use super::columns::{ColumnOptions, is_metadata};
use super::decode::TopicDecoder;
use super::range::ReadRange;
use super::reader::KafkaSource;
use crate::connector::kafka::client::endpoint::KafkaEndpoint;
use crate::connector::kafka::message_format::{REGISTRY_OPTIONS, TopicFormat};
use crate::connector::kafka::position::KafkaPosition;
use crate::connector::kafka::{CLUSTER_OPTIONS, broker_side_name};
use crate::descriptor::{Checked, FrozenInputs, KEY, Sampler, SourceConnector, required_schema};
use crate::format::avro::AvroReader;
use crate::format::debezium::{DebeziumOptions, DebeziumReader};
use crate::format::message::{MessageReader, TextReader};
use crate::format::{Dialect, Format, lines};
use crate::net::http;

/// The format of the messages' values, with the options for reading it.
enum ValueFormat {
    Text(Dialect),
    Debezium(DebeziumOptions),
    Avro { registry: Box<http::HttpEndpoint> },
}

/// The checked options of a `kafka` source.
pub(crate) struct KafkaSourceOptions {
    endpoint: KafkaEndpoint,
    range: ReadRange,
    /// The consumer group to which checkpointed offsets are committed, if the flow names one.
    group: Option<String>,
    fields: Vec<Field>,
    columns: ColumnOptions,
    format: ValueFormat,
}

impl KafkaSourceOptions {
    fn connect(
        self,
        source: &weir_planner::Source,
        group: Option<String>,
        until: Option<&KafkaPosition>,
        opening: &Opening,
    ) -> Result<KafkaSource> {
        let mapping = self.columns.mapping(source);
        let reader: Box<dyn MessageReader> = match self.format {
            ValueFormat::Text(dialect) => Box::new(TextReader::new(dialect, &mapping.payload_columns)),
            ValueFormat::Debezium(options) => Box::new(DebeziumReader::new(options, &mapping.payload_columns)),
            ValueFormat::Avro { registry } => {
                Box::new(AvroReader::open(*registry, &mapping.payload_columns, opening.host)?)
            }
        };
        let decoder = TopicDecoder::new(mapping, reader, &self.endpoint.topic, opening.host);
        KafkaSource::open(self.endpoint, self.range, decoder, source.tombstones, group, until, opening)
    }
}

impl SourceConnector for KafkaSourceOptions {
    const OPTIONS: &[&[OptionSpec]] = &[
        CLUSTER_OPTIONS,
        &[
            OptionSpec::harmless("start"),
            OptionSpec::harmless("stop"),
            OptionSpec::harmless("purged"),
            OptionSpec::harmless("replaced"),
            OptionSpec::harmless("group"),
            KEY,
            OptionSpec::encoding("key_format"),
        ],
        DebeziumOptions::OPTIONS,
        Dialect::ROW_OPTIONS,
        REGISTRY_OPTIONS,
    ];
    const ENDS_WHEN_FROZEN: bool = true;

    fn parse(options: &Options, declared: Option<Vec<Field>>, settings: &Settings) -> Checked<Self> {
        let endpoint = KafkaEndpoint::new(options)?;
        let topic_format = TopicFormat::read(options)?;
        let group = options.read("group", group_of)?;
        let range = ReadRange::new(options, settings)?;
        let fields = match topic_format {
            TopicFormat::Text(Format::Lines) => lines::source_fields(options, declared, is_metadata)?,
            _ => required_schema(options, declared)?,
        };
        let columns = ColumnOptions::parse(options, &fields)?;
        let format = match topic_format {
            TopicFormat::Text(format) => ValueFormat::Text(Dialect::read(options, format)?),
            TopicFormat::Debezium => ValueFormat::Debezium(DebeziumOptions::parse(options)?),
            TopicFormat::Avro(registry) => ValueFormat::Avro { registry },
        };
        Ok(KafkaSourceOptions { endpoint, range, group, fields, columns, format })
    }

    fn sampler(_options: &Options) -> Option<Sampler> {
        Some(super::sample::sample)
    }

    fn info(self, _settings: &Settings) -> Checked<SourceInfo> {
        Ok(SourceInfo { fields: self.fields, bounded: self.range.is_bounded(), tombstones: true })
    }

    fn open(self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        if self.group.is_some() && opening.identity.is_none() {
            opening.host.warn("`group:` has no effect here: offsets are committed only for the checkpoints of --state");
        }
        let group = opening
            .identity
            .as_deref()
            .map(|identity| self.group.clone().unwrap_or_else(|| broker_side_name(identity)));
        Ok(Box::new(self.connect(source, group, None, &opening)?))
    }

    /// A replay commits no offsets, since the flow has come further than it.
    fn past(self, source: &weir_planner::Source, opening: Opening, until: &Json) -> Result<Past> {
        let mut past = self.connect(source, None, Some(&KafkaPosition::from_json(until)?), &opening)?;
        Ok(Past { gap: past.gap.take(), source: Some(Box::new(past)) })
    }

    /// Offsets mean nothing in another topic, unless the flow says that it is a copy.
    fn moved_position(self, _source: &weir_planner::Source, opening: Opening) -> Result<Option<Json>> {
        Ok(opening.position.filter(|_| self.range.resumes_in_copy()))
    }

    /// For all the runs that share `inputs`, the topic ends where it did when the first of them opened it.
    fn open_frozen(
        mut self,
        source: &weir_planner::Source,
        opening: Opening,
        inputs: &FrozenInputs,
    ) -> Result<Box<dyn Source>> {
        let brokers = source.options.get("brokers").map(Value::list).unwrap_or_default();
        let brokers: Vec<&str> = brokers.iter().filter_map(|broker| broker.word().ok()).collect();
        self.range.confine(inputs.shared(vec![brokers.join(","), self.endpoint.topic.clone()]));
        self.open(source, opening)
    }

    /// A CSV or TSV message has no header line, so its cells are matched to columns by their order.
    fn reads_by_position(options: &Options) -> bool {
        matches!(options.get("format").map(Value::word), Some(Ok("csv" | "tsv")))
    }
}

fn group_of(value: &Value) -> Checked<String> {
    match value.text()? {
        "" => Err(value.wrong("a consumer group's name", r#""sales-board""#)),
        name => Ok(name.to_string()),
    }
}
