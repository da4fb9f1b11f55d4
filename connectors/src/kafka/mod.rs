//! Kafka topics as sources and sinks.
//!
//! The checkpoint is the only authority on what has been read: a consumer group is told of it, and never asked. On
//! the way out, each checkpoint's output is one transaction, which leaves receipts that a later run can find.

mod decode;
mod endpoint;
mod fetcher;
mod frames;
mod group;
mod key;
mod link;
mod messages;
mod offsets;
mod producer;
mod range;
mod receipts;
mod sink;
mod source;
mod trouble;
mod watch;
mod worker;

use weir_exec::{Destination, Error, Opening, Result, Source};
use weir_planner::{Column, Field, Options, Settings, SinkInfo, SourceInfo, Value};

use crate::format::{Format, MessageDecoder};
use crate::{Checked, unchecked};
use decode::Decoder;
use endpoint::Endpoint;
use frames::FrameEncoder;
use range::Range;
use sink::KafkaPublisher;
use source::KafkaSource;

const EXAMPLE: &str = r#"kafka("sales", brokers: "localhost:9092", format: json)"#;
const SOURCE_OPTIONS: [&str; 7] = ["brokers", "options", "start", "stop", "purged", "group", "key"];
const SINK_OPTIONS: [&str; 6] = ["brokers", "options", "format", "key", "emit", "expire"];

pub fn check_source(options: &Options, declared: Option<Vec<Field>>, settings: &Settings) -> Checked<SourceInfo> {
    options.expect(1, &[SOURCE_OPTIONS.as_slice(), MessageDecoder::OPTIONS].concat(), EXAMPLE)?;
    Endpoint::new(options)?;
    options.read("format", format_of)?;
    options.read("group", group_of)?;
    let range = Range::new(options, settings)?;
    let fields = declared.ok_or_else(|| {
        options.span.error("a `kafka` source needs a schema", "list its columns after it, as { name: type, … }")
    })?;
    Decoder::new(options, &fields, &vec![true; fields.len()], false)?;
    Ok(SourceInfo { fields, bounded: range.is_bounded(), tombstones: true })
}

pub fn check_sink(options: &Options, _columns: &[Column]) -> Checked<SinkInfo> {
    options.expect(1, &SINK_OPTIONS, EXAMPLE)?;
    Endpoint::new(options)?;
    options.read("format", format_of)?;
    Ok(SinkInfo { by_key: true })
}

pub fn source(source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
    let options = &source.options;
    let endpoint = Endpoint::new(options).map_err(unchecked)?;
    let range = Range::new(options, opening.settings).map_err(unchecked)?;
    let decoder = Decoder::new(options, &source.fields, &source.used, source.tombstones).map_err(unchecked)?;
    let group = options.read("group", group_of).map_err(unchecked)?;
    if group.is_some() && opening.identity.is_none() {
        opening.host.warn("`group:` has no effect here: offsets are committed only for the checkpoints of --state");
    }
    let group = opening.identity.as_deref().map(|identity| group.unwrap_or_else(|| broker_side_name(identity)));
    Ok(Box::new(KafkaSource::open(endpoint, range, decoder, group, &opening)?))
}

pub fn sink(sink: &weir_planner::Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
    let options = sink.options.as_ref().ok_or_else(|| Error::Internal("a Kafka sink has no options".into()))?;
    let endpoint = Endpoint::new(options).map_err(unchecked)?;
    let format = options.read("format", format_of).map_err(unchecked)?.unwrap_or(Format::Json);
    let encoder = FrameEncoder::new(format, columns, sink.key.as_deref());
    Ok(Destination::Published(Box::new(encoder), Box::new(KafkaPublisher::open(endpoint, &opening)?)))
}

fn format_of(value: &Value) -> Checked<Format> {
    if let Ok(name @ ("debezium" | "avro")) = value.word() {
        return Err(value.span.error(format!("the format `{name}` is not built yet"), "use json, csv or tsv"));
    }
    value.one_of("format", &[("json", Format::Json), ("csv", Format::Csv), ("tsv", Format::Tsv)])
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
