//! Asks brokers about a topic's partitions. A list of offsets is always indexed by partition.

use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::consumer::Consumer as _;
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value as Json, json};
use weir_exec::Error;

use super::link::{Consumer, Listener, REQUEST_TIMEOUT, serve_events};
use super::trouble::{Code, Trouble};

/// Asked through a producer, this also creates the topic if the broker does that on demand.
pub fn partition_count(client: &Client<Listener>, topic: &str, timeout: Duration) -> Result<usize, Trouble> {
    let metadata = client.fetch_metadata(Some(topic), timeout)?;
    let found = metadata.topics().first().ok_or(Code::UnknownTopic)?;
    match (found.error(), found.partitions().len()) {
        (Some(error), _) => Err(Code::from(error).into()),
        (None, 0) => Err(Code::LeaderNotAvailable.into()),
        (None, count) => Ok(count),
    }
}

pub fn earliest(consumer: &Consumer, topic: &str, count: usize) -> Result<Vec<i64>, Trouble> {
    known(look_up(consumer, topic, count, Offset::Beginning)?)
}

/// For a consumer of committed messages, a partition ends where its first open transaction starts.
pub fn latest(consumer: &Consumer, topic: &str, count: usize) -> Result<Vec<i64>, Trouble> {
    known(look_up(consumer, topic, count, Offset::End)?)
}

/// The latest offsets of however many partitions there are by now.
pub fn latest_of_all(consumer: &Consumer, topic: &str) -> Result<Vec<i64>, Trouble> {
    serve_events(consumer);
    latest(consumer, topic, partition_count(consumer.client(), topic, REQUEST_TIMEOUT)?)
}

/// Each partition's first message stamped `millis` or later, or else its end, which was looked up before.
pub fn at_time(consumer: &Consumer, topic: &str, millis: i64, ends: &[i64]) -> Result<Vec<i64>, Trouble> {
    let found = look_up(consumer, topic, ends.len(), Offset::Offset(millis))?;
    Ok(found.into_iter().zip(ends).map(|(offset, end)| offset.unwrap_or(*end)).collect())
}

fn look_up(consumer: &Consumer, topic: &str, count: usize, time: Offset) -> Result<Vec<Option<i64>>, Trouble> {
    let question = list(topic, (0..count).map(|partition| (partition, time)))?;
    let answer = consumer.offsets_for_times(question, REQUEST_TIMEOUT)?;
    let mut offsets = vec![None; count];
    for element in answer.elements() {
        element.error()?;
        if let (Some(slot), Offset::Offset(offset)) = (offsets.get_mut(element.partition() as usize), element.offset())
        {
            *slot = Some(offset);
        }
    }
    Ok(offsets)
}

fn known(offsets: Vec<Option<i64>>) -> Result<Vec<i64>, Trouble> {
    offsets.into_iter().collect::<Option<Vec<i64>>>().ok_or_else(|| Code::OffsetNotAvailable.into())
}

pub fn list(topic: &str, offsets: impl IntoIterator<Item = (usize, Offset)>) -> Result<TopicPartitionList, Trouble> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(topic, partition as i32).set_offset(offset)?;
    }
    Ok(list)
}

pub fn to_position(offsets: &[i64]) -> Json {
    json!({ "offsets": offsets })
}

pub fn from_position(position: &Json) -> Result<Vec<i64>, Error> {
    let offsets: Option<Vec<i64>> =
        position["offsets"].as_array().and_then(|all| all.iter().map(Json::as_i64).collect());
    offsets.ok_or_else(|| Error::Damaged { file: "a Kafka position".into(), problem: "holds no offsets".into() })
}
