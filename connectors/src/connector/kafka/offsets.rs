//! Asks brokers about a topic's partitions. A list of offsets is always indexed by partition.

use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::consumer::Consumer as _;
use rdkafka::{Offset, TopicPartitionList, bindings};

use super::link::{Consumer, Listener, REQUEST_TIMEOUT, serve_events};
use super::position::Bookmark;
use super::trouble::{Code, Trouble};

/// What a partition holds at the moment.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub first: i64,
    pub end: i64,
    /// None if the broker has no leader epochs.
    pub leader_epoch: Option<i32>,
}

/// Asked through a producer, this also creates the topic if the broker does that on demand.
pub fn partition_count(client: &Client<Listener>, topic: &str, timeout: Duration) -> Result<usize, Trouble> {
    Ok(leaders(client, topic, timeout)?.len())
}

/// The broker that leads each partition, or -1 if none does.
pub fn leaders(client: &Client<Listener>, topic: &str, timeout: Duration) -> Result<Vec<i32>, Trouble> {
    let metadata = client.fetch_metadata(Some(topic), timeout)?;
    let found = metadata.topics().first().ok_or(Code::UnknownTopic)?;
    match (found.error(), found.partitions()) {
        (Some(error), _) => Err(Code::from(error).into()),
        (None, []) => Err(Code::LeaderNotAvailable.into()),
        (None, partitions) => Ok(partitions.iter().map(|partition| partition.leader()).collect()),
    }
}

pub fn bounds_of_all(consumer: &Consumer, topic: &str) -> Result<Vec<Bounds>, Trouble> {
    serve_events(consumer);
    let count = partition_count(consumer.client(), topic, REQUEST_TIMEOUT)?;
    let ends = look_up(consumer, topic, count, Offset::End)?;
    let firsts = earliest(consumer, topic, count)?;
    let bounds = |(first, end): (i64, Option<Found>)| -> Result<Bounds, Trouble> {
        let end = end.ok_or(Code::OffsetNotAvailable)?;
        Ok(Bounds { first, end: end.offset, leader_epoch: end.leader_epoch })
    };
    firsts.into_iter().zip(ends).map(bounds).collect()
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
    Ok(found.into_iter().zip(ends).map(|(found, end)| found.map_or(*end, |found| found.offset)).collect())
}

#[derive(Clone, Copy)]
struct Found {
    offset: i64,
    /// For a partition's end, this is its current epoch.
    leader_epoch: Option<i32>,
}

fn look_up(consumer: &Consumer, topic: &str, count: usize, time: Offset) -> Result<Vec<Option<Found>>, Trouble> {
    let question = list(topic, (0..count).map(|partition| (partition, time)))?;
    let answer = consumer.offsets_for_times(question, REQUEST_TIMEOUT)?;
    let mut offsets = vec![None; count];
    for (index, element) in answer.elements().iter().enumerate() {
        element.error()?;
        if let (Some(slot), Offset::Offset(offset)) = (offsets.get_mut(element.partition() as usize), element.offset())
        {
            // SAFETY: the list is alive, and has an element at this index.
            let epoch =
                unsafe { bindings::rd_kafka_topic_partition_get_leader_epoch((*answer.ptr()).elems.add(index)) };
            *slot = Some(Found { offset, leader_epoch: (epoch >= 0).then_some(epoch) });
        }
    }
    Ok(offsets)
}

fn known(offsets: Vec<Option<Found>>) -> Result<Vec<i64>, Trouble> {
    let offsets: Option<Vec<i64>> = offsets.into_iter().map(|found| Some(found?.offset)).collect();
    offsets.ok_or_else(|| Code::OffsetNotAvailable.into())
}

pub fn list(topic: &str, offsets: impl IntoIterator<Item = (usize, Offset)>) -> Result<TopicPartitionList, Trouble> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(topic, partition as i32).set_offset(offset)?;
    }
    Ok(list)
}

/// Each partition's next offset, with the leader epoch that librdkafka is to validate it by.
pub fn list_with_epochs(topic: &str, bookmarks: &[(usize, Bookmark)]) -> Result<TopicPartitionList, Trouble> {
    let list = list(topic, bookmarks.iter().map(|(partition, bookmark)| (*partition, Offset::Offset(bookmark.next))))?;
    for (index, (_, bookmark)) in bookmarks.iter().enumerate() {
        let epoch = bookmark.leader_epoch.unwrap_or(-1);
        // SAFETY: the list is alive, and has an element for each bookmark.
        unsafe { bindings::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems.add(index), epoch) };
    }
    Ok(list)
}
