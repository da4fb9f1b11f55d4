//! Asks the brokers for a topic's partitions and their offsets, and builds librdkafka's lists of partitions.
//!
//! A `Vec` or slice of offsets is always indexed by partition.

use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::consumer::Consumer as _;
use rdkafka::{Offset, TopicPartitionList, bindings};

use super::connection::{ClientCallbacks, Consumer, REQUEST_TIMEOUT, serve_events};
use super::error::{ClientError, ErrorCode};
use crate::connector::kafka::position::PartitionPosition;

/// The range of offsets that a partition holds at the moment.
#[derive(Clone, Copy)]
pub(crate) struct PartitionBounds {
    /// The log start offset, before which retention has purged all messages.
    pub first: i64,
    /// The offset after the last one that the consumer may read.
    pub end: i64,
    /// The current leader's epoch. It is None if the broker has no leader epochs.
    pub leader_epoch: Option<i32>,
}

/// Counts the topic's partitions. With a producer's `client`, this also creates the topic if the broker creates topics
/// on demand.
pub(crate) fn partition_count(
    client: &Client<ClientCallbacks>,
    topic: &str,
    timeout: Duration,
) -> Result<usize, ClientError> {
    Ok(leaders(client, topic, timeout)?.len())
}

/// The id of the broker that leads each partition, or -1 for a partition without a leader.
pub(crate) fn leaders(
    client: &Client<ClientCallbacks>,
    topic: &str,
    timeout: Duration,
) -> Result<Vec<i32>, ClientError> {
    let metadata = client.fetch_metadata(Some(topic), timeout)?;
    let found = metadata.topics().first().ok_or(ErrorCode::UnknownTopic)?;
    match (found.error(), found.partitions()) {
        (Some(error), _) => Err(ErrorCode::from(error).into()),
        (None, []) => Err(ErrorCode::LeaderNotAvailable.into()),
        (None, partitions) => Ok(partitions.iter().map(|partition| partition.leader()).collect()),
    }
}

pub(crate) fn bounds_of_all(consumer: &Consumer, topic: &str) -> Result<Vec<PartitionBounds>, ClientError> {
    serve_events(consumer);
    let count = partition_count(consumer.client(), topic, REQUEST_TIMEOUT)?;
    let ends = list_offsets(consumer, topic, count, Offset::End)?;
    let firsts = earliest(consumer, topic, count)?;
    let bounds = |(first, end): (i64, Option<ListedOffset>)| -> Result<PartitionBounds, ClientError> {
        let end = end.ok_or(ErrorCode::OffsetNotAvailable)?;
        Ok(PartitionBounds { first, end: end.offset, leader_epoch: end.leader_epoch })
    };
    firsts.into_iter().zip(ends).map(bounds).collect()
}

/// The log start offsets of the first `count` partitions.
pub(crate) fn earliest(consumer: &Consumer, topic: &str, count: usize) -> Result<Vec<i64>, ClientError> {
    require_offsets(list_offsets(consumer, topic, count, Offset::Beginning)?)
}

/// The end offsets of the first `count` partitions. For a `read_committed` consumer, a partition ends where its first
/// open transaction starts.
pub(crate) fn latest(consumer: &Consumer, topic: &str, count: usize) -> Result<Vec<i64>, ClientError> {
    require_offsets(list_offsets(consumer, topic, count, Offset::End)?)
}

/// The end offsets of all the partitions that the topic has by now.
pub(crate) fn latest_of_all(consumer: &Consumer, topic: &str) -> Result<Vec<i64>, ClientError> {
    serve_events(consumer);
    latest(consumer, topic, partition_count(consumer.client(), topic, REQUEST_TIMEOUT)?)
}

/// The offset of each partition's first message whose timestamp is `millis` or later. A partition that has no such
/// message gives its offset in `ends`.
pub(crate) fn at_time(consumer: &Consumer, topic: &str, millis: i64, ends: &[i64]) -> Result<Vec<i64>, ClientError> {
    let found = list_offsets(consumer, topic, ends.len(), Offset::Offset(millis))?;
    Ok(found.into_iter().zip(ends).map(|(found, end)| found.map_or(*end, |found| found.offset)).collect())
}

/// One partition's part of a ListOffsets response.
#[derive(Clone, Copy)]
struct ListedOffset {
    offset: i64,
    /// For a partition's end, this is the epoch of its current leader.
    leader_epoch: Option<i32>,
}

/// Makes a ListOffsets request for the first `count` partitions. `time` is the beginning, the end or a timestamp.
fn list_offsets(
    consumer: &Consumer,
    topic: &str,
    count: usize,
    time: Offset,
) -> Result<Vec<Option<ListedOffset>>, ClientError> {
    let request = list(topic, (0..count).map(|partition| (partition, time)))?;
    let response = consumer.offsets_for_times(request, REQUEST_TIMEOUT)?;
    let mut offsets = vec![None; count];
    for (index, element) in response.elements().iter().enumerate() {
        element.error()?;
        if let Some(entry) = offsets.get_mut(element.partition() as usize)
            && let Offset::Offset(offset) = element.offset()
        {
            // SAFETY: the list is alive, and has an element at this index.
            let epoch =
                unsafe { bindings::rd_kafka_topic_partition_get_leader_epoch((*response.ptr()).elems.add(index)) };
            *entry = Some(ListedOffset { offset, leader_epoch: (epoch >= 0).then_some(epoch) });
        }
    }
    Ok(offsets)
}

/// Takes the offsets out of a response, and fails if a partition has none.
fn require_offsets(offsets: Vec<Option<ListedOffset>>) -> Result<Vec<i64>, ClientError> {
    let offsets: Option<Vec<i64>> = offsets.into_iter().map(|found| Some(found?.offset)).collect();
    offsets.ok_or_else(|| ErrorCode::OffsetNotAvailable.into())
}

/// Builds librdkafka's list from pairs of a partition and an offset.
pub(crate) fn list(
    topic: &str,
    offsets: impl IntoIterator<Item = (usize, Offset)>,
) -> Result<TopicPartitionList, ClientError> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(topic, partition as i32).set_offset(offset)?;
    }
    Ok(list)
}

/// Lists each partition's next offset, with the leader epoch by which librdkafka is to validate it.
pub(crate) fn list_with_epochs(
    topic: &str,
    positions: &[(usize, PartitionPosition)],
) -> Result<TopicPartitionList, ClientError> {
    let list = list(topic, positions.iter().map(|(partition, position)| (*partition, Offset::Offset(position.next))))?;
    for (index, (_, position)) in positions.iter().enumerate() {
        let epoch = position.leader_epoch.unwrap_or(-1);
        // SAFETY: the list is alive, and has an element for each position.
        unsafe { bindings::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems.add(index), epoch) };
    }
    Ok(list)
}
