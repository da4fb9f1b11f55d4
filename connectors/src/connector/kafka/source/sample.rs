//! Infers a topic's columns from the first messages of each partition. It joins no group and commits no offsets.

use std::time::{Duration, Instant};

use weir_exec::{Error, Opening, Result};
use weir_planner::Options;

use super::range::{NO_STOP, ReadRange, ResolvedRange};
use super::reader::connect_consumer;
use crate::connector::kafka::client::connection::{TopicConnection, serve_events};
use crate::connector::kafka::client::endpoint::KafkaEndpoint;
use crate::connector::kafka::client::fetcher::{FetchEvent, Fetcher};
use crate::connector::kafka::message_format::TopicFormat;
use crate::connector::kafka::position::KafkaPosition;
use crate::descriptor::{Sample, into_runtime_error};
use crate::format::Dialect;
use crate::format::avro::{SchemaRegistry, is_framed, registered_fields};
use crate::format::infer::{are_json_objects, infer_change_fields, infer_message_fields};

/// The partitions share these two limits.
const MAX_MESSAGES: usize = 1000;
const MAX_BYTES: usize = 16 << 20;
/// How long a first message is waited for, in a topic that has none to read.
const QUIET_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the messages that a topic is known to have are waited for.
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_WAIT: Duration = Duration::from_millis(100);

pub(super) fn sample(options: &Options, opening: &Opening) -> Result<Sample> {
    let endpoint = KafkaEndpoint::new(options).map_err(into_runtime_error)?;
    let range = ReadRange::new(options, opening.settings).map_err(into_runtime_error)?;
    let name = format!("the topic `{}`", endpoint.topic);

    let config = endpoint.consumer_config("weir-reader", opening.memory);
    let connection = TopicConnection::new(endpoint, opening.host);
    let consumer = connect_consumer(&connection, &config)?;
    let resolved = range.resolve(&connection, &config, &consumer, None)?;
    let fetcher = Fetcher::new(consumer, connection.topic()).map_err(|error| connection.error(error))?;

    let values = first_values(&connection, &fetcher, &resolved)?;
    let has_start = options.get("start").is_some();
    if values.is_empty() {
        let (place, remedy) = if has_start { (" from `start:` on", "start earlier") } else { ("", "send it one") };
        let message = format!("{name} has no messages{place} to infer columns from");
        return Err(Error::outside(message, format!("{remedy}, or declare the columns: {{ name: type, … }}")));
    }

    let values: Vec<&[u8]> = values.iter().map(Vec::as_slice).collect();
    let starts: Vec<_> = resolved.partitions.iter().map(|partition| partition.start).collect();
    // By the time that the rows are read, `start: latest` would lie beyond these messages.
    let position = has_start.then(|| KafkaPosition::of_source(&starts, resolved.ids, None).to_json());
    Ok(Sample { position, ..infer(&values, &name, options, opening)? })
}

/// Reads the values of each partition's first messages. Tombstones are passed over.
fn first_values(connection: &TopicConnection, fetcher: &Fetcher, range: &ResolvedRange) -> Result<Vec<Vec<u8>>> {
    let share = MAX_MESSAGES.div_ceil(range.partitions.len().max(1));
    // How many more of its present messages each partition is to give.
    let mut wanted = Vec::new();
    for (index, (partition, end)) in range.partitions.iter().zip(&range.ends).enumerate() {
        if partition.start.next < partition.stop {
            fetcher.start(index, partition.start).map_err(|error| connection.error(error))?;
        }
        wanted.push(if partition.start.next < partition.stop.min(*end) { share } else { 0 });
    }
    let may_grow = range.partitions.iter().any(|partition| partition.stop == NO_STOP);

    let started = Instant::now();
    let mut values = Vec::new();
    let mut bytes = 0;
    loop {
        let awaits_first = values.is_empty() && may_grow && started.elapsed() < QUIET_TIMEOUT;
        if bytes >= MAX_BYTES || (!awaits_first && wanted.iter().all(|count| *count == 0)) {
            return Ok(values);
        }
        if started.elapsed() >= FETCH_TIMEOUT {
            let hint = "check that the brokers which lead its partitions can be reached";
            return if values.is_empty() { Err(connection.failed("no message was sent", hint)) } else { Ok(values) };
        }

        serve_events(fetcher.consumer());
        connection.check_response_size()?;
        for item in fetcher.take(MAX_MESSAGES, POLL_WAIT) {
            let index = item.partition();
            let (Some(count), Some(partition)) = (wanted.get_mut(index), range.partitions.get(index)) else { continue };
            match item.event() {
                FetchEvent::Message if item.offset() < partition.stop => {
                    if let Some(value) = item.value().filter(|_| *count > 0 || awaits_first) {
                        bytes += value.len();
                        values.push(value.to_vec());
                        *count = count.saturating_sub(1);
                        if *count == 0 {
                            fetcher.pause(index).map_err(|error| connection.error(error))?;
                        }
                    }
                }
                FetchEvent::Message | FetchEvent::End => *count = 0,
                FetchEvent::Error(error) if error.is_fatal() || error.is_lost_offset() => {
                    return Err(connection.error(error));
                }
                FetchEvent::Error(error) => connection.warn_of_retry(&error.text),
            }
        }
    }
}

fn infer(values: &[&[u8]], name: &str, options: &Options, opening: &Opening) -> Result<Sample> {
    let time = Sample::time_format(opening);
    if options.get("format").is_none() && !are_json_objects(values) {
        if values.iter().all(|value| is_framed(value)) {
            let hint = r#"add `format: avro, registry: "http://localhost:8081"`, with your registry's URL"#;
            return Err(Error::outside(format!("{name} seems to hold Avro from a schema registry"), hint));
        }
        return Ok(Sample::of_plain_lines());
    }

    let inferred = match TopicFormat::read(options).map_err(into_runtime_error)? {
        TopicFormat::Text(format) => {
            infer_message_fields(values, &Dialect::read(options, format).map_err(into_runtime_error)?, &time)
        }
        TopicFormat::Debezium => infer_change_fields(values, &time),
        TopicFormat::Avro(registry) => {
            Ok(registered_fields(values, &SchemaRegistry::connect(*registry, opening.host)?, name, &time)?)
        }
    };
    Ok(Sample::of(inferred.map_err(|unreadable| unreadable.into_error(name))?))
}
