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
mod source;
mod transactions;
mod trouble;
mod truncation;
mod watch;
mod worker;

use weir_exec::{Destination, Encoder, Opening, Result, Source};
use weir_planner::{Column, Field, Options, Settings, SinkInfo, SourceInfo, Value};

use crate::descriptor::{Checked, options_of, required_schema, unchecked};
use crate::format::MessageDecoder;
use crate::format::avro::AvroReader;
use crate::format::debezium::DebeziumReader;
pub use crate::format::debezium::unsent_expiries;
use crate::format::message::{Reader, TextReader};
use avro::{AvroEncoder, Registration};
use debezium::DebeziumEncoder;
use decode::Decoder;
use encoding::{Encoding, REGISTRY_OPTIONS};
use endpoint::Endpoint;
use frames::FrameEncoder;
use layout::Layout;
pub use range::Frozen;
use range::Range;
use source::KafkaSource;
use transactions::SinkRules;

const EXAMPLE: &str = r#"kafka("sales", brokers: "localhost:9092", format: json)"#;
const SOURCE_OPTIONS: [&str; 10] =
    ["brokers", "options", "start", "stop", "purged", "replaced", "group", "key", "key_format", "decimal_strings"];
const SINK_OPTIONS: [&str; 9] =
    ["brokers", "options", "format", "key", "emit", "expire", "replaced", "subject", "key_format"];

pub fn check_source(options: &Options, declared: Option<Vec<Field>>, settings: &Settings) -> Checked<SourceInfo> {
    options.expect(1, &[SOURCE_OPTIONS.as_slice(), MessageDecoder::OPTIONS, &REGISTRY_OPTIONS].concat(), EXAMPLE)?;
    Endpoint::new(options)?;
    let encoding = Encoding::read(options)?;
    options.read("group", group_of)?;
    let range = Range::new(options, settings)?;
    let fields = required_schema(options, declared)?;
    let wanted = Layout::new(options, &fields, &vec![true; fields.len()], false)?.wanted;
    match encoding {
        Encoding::Text(_) => _ = TextReader::new(options, &wanted)?,
        Encoding::Debezium => _ = DebeziumReader::new(options, &wanted)?,
        Encoding::Avro(_) => {}
    }
    Ok(SourceInfo { fields, bounded: range.is_bounded(), tombstones: true })
}

pub fn check_sink(options: &Options, columns: &[Column]) -> Checked<SinkInfo> {
    options.expect(1, &[SINK_OPTIONS.as_slice(), &REGISTRY_OPTIONS].concat(), EXAMPLE)?;
    let endpoint = Endpoint::new(options)?;
    accepts_replacement(options)?;
    if matches!(Encoding::read(options)?, Encoding::Avro(_)) {
        Registration::read(options, &endpoint.topic, columns)?;
    }
    Ok(SinkInfo { by_key: true })
}

pub fn source(source: &weir_planner::Source, opening: Opening, frozen: Option<Frozen>) -> Result<Box<dyn Source>> {
    let options = &source.options;
    let endpoint = Endpoint::new(options).map_err(unchecked)?;
    let mut range = Range::new(options, opening.settings).map_err(unchecked)?;
    frozen.into_iter().for_each(|frozen| range.confine(frozen));
    let layout = Layout::new(options, &source.fields, &source.used, source.tombstones).map_err(unchecked)?;
    let reader: Box<dyn Reader> = match Encoding::read(options).map_err(unchecked)? {
        Encoding::Text(_) => Box::new(TextReader::new(options, &layout.wanted).map_err(unchecked)?),
        Encoding::Debezium => Box::new(DebeziumReader::new(options, &layout.wanted).map_err(unchecked)?),
        Encoding::Avro(registry) => Box::new(AvroReader::open(*registry, &layout.wanted, opening.host)?),
    };
    let decoder = Decoder::new(layout, reader, &endpoint.topic, opening.host);
    let group = options.read("group", group_of).map_err(unchecked)?;
    if group.is_some() && opening.identity.is_none() {
        opening.host.warn("`group:` has no effect here: offsets are committed only for the checkpoints of --state");
    }
    let group = opening.identity.as_deref().map(|identity| group.unwrap_or_else(|| broker_side_name(identity)));
    Ok(Box::new(KafkaSource::open(endpoint, range, decoder, source.tombstones, group, &opening)?))
}

pub fn sink(sink: &weir_planner::Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
    let options = options_of(sink)?;
    let endpoint = Endpoint::new(options).map_err(unchecked)?;
    let key = sink.key.as_deref();
    let encoder: Box<dyn Encoder> = match Encoding::read(options).map_err(unchecked)? {
        Encoding::Text(format) => Box::new(FrameEncoder::new(format, columns, key)),
        Encoding::Debezium => Box::new(DebeziumEncoder::new(columns, key)),
        Encoding::Avro(registry) => {
            let registration = Registration::read(options, &endpoint.topic, columns).map_err(unchecked)?;
            Box::new(AvroEncoder::open(*registry, &registration, columns, key, opening.host)?)
        }
    };
    let rules = SinkRules { emit: sink.emit, accepts_replacement: accepts_replacement(options).map_err(unchecked)? };
    Ok(Destination::Published(encoder, sink::open_publisher(endpoint, rules, &opening)?))
}

/// Reads a sink's `replaced:`.
fn accepts_replacement(options: &Options) -> Checked<bool> {
    let choices = [("fail", false), ("resume", true)];
    Ok(options.read("replaced", |replaced| replaced.one_of("`replaced`", &choices))?.unwrap_or(false))
}

fn group_of(value: &Value) -> Checked<String> {
    match value.text()? {
        "" => Err(value.wrong("a consumer group's name", r#""sales-board""#)),
        name => Ok(name.to_string()),
    }
}

/// A connector's consumer group and transactional id. One prefix lets one access rule cover them all.
fn broker_side_name(identity: &str) -> String {
    format!("weir-{}", identity.trim_start_matches("weir-"))
}
