//! The running Kafka source. It assigns all of a topic's partitions to itself, and joins no consumer group.
//!
//! When librdkafka gives up on a partition, or switches to another topic of the same name, the source reconnects and
//! goes on from its position as a new run would. So [the same rules](super::recovery) hold during a run as between two.

use std::mem;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::consumer::Consumer as _;
use serde_json::Value as Json;
use weir_exec::{Acknowledger, Delivery, Extent, Limits, Opening, Partition, Result, Source};

use super::compaction::CompactionCheck;
use super::cursor::PartitionCursor;
use super::decode::TopicDecoder;
use super::end_offsets::EndOffsetMonitor;
use super::group::GroupCommitter;
use super::messages::{Message, PartitionMessages};
use super::past::PastRequest;
use super::range::{NO_STOP, PartitionRange, ReadRange, ResolvedRange};
use crate::connector::kafka::client::connection::{Consumer, RETRY_PAUSE, TopicConnection, serve_events};
use crate::connector::kafka::client::endpoint::KafkaEndpoint;
use crate::connector::kafka::client::error::DAMAGE_HINT;
use crate::connector::kafka::client::fetcher::{FetchEvent, Fetcher};
use crate::connector::kafka::client::offsets;
use crate::connector::kafka::position::{KafkaPosition, PartitionPosition};
use crate::connector::kafka::topic_ids::TopicIds;

/// How long a missing topic is waited for. One that has just been created takes a moment to reach every broker.
const TOPIC_GRACE: Duration = Duration::from_secs(1);
/// The longest wait for messages before the source checks whether the run should stop.
const MAX_POLL_WAIT: Duration = Duration::from_millis(100);

/// Makes a consumer, and waits until a broker has told it that the topic exists.
pub(super) fn connect_consumer(connection: &Arc<TopicConnection>, config: &ClientConfig) -> Result<Arc<Consumer>> {
    let consumer = Arc::new(connection.consumer(config)?);
    connection.connect(TOPIC_GRACE, "check its name, or create it", |timeout| {
        let count = offsets::partition_count(consumer.client(), connection.topic(), timeout);
        serve_events(&consumer);
        count
    })?;
    Ok(consumer)
}

/// Reads one topic, with one consumer for all of its partitions.
pub(crate) struct KafkaSource {
    connection: Arc<TopicConnection>,
    /// The consumer's configuration, which is kept for reconnecting.
    config: ClientConfig,
    range: ReadRange,
    decoder: TopicDecoder,
    /// Whether the source has a key, so that a tombstone deletes a row.
    is_table: bool,
    /// The ids of the topic to which the cursors' offsets belong.
    ids: TopicIds,
    /// There is one cursor for each partition, in order.
    cursors: Vec<PartitionCursor>,
    /// Each partition's end offset when the cursors were made.
    first_ends: Vec<i64>,
    /// See [`KafkaPosition::origins`].
    origins: Vec<i64>,
    follows_other_topic: bool,
    /// In a replay, what the topic no longer has of the past.
    pub gap: Option<String>,
    monitor: EndOffsetMonitor,
    fetcher: Fetcher,
    /// Only a run with `--state` commits offsets.
    group: Option<Arc<GroupCommitter>>,
    /// This is set only for a table in a compacted topic.
    compaction: Option<CompactionCheck>,
    /// If this is set, the consumer is of no more use for this reason, and the next poll replaces it.
    reconnect_reason: Option<String>,
    /// The latest message that came with an impossible offset, and is fetched again to see whether that is damage.
    suspect: Option<SuspectOffset>,
}

/// An offset that a message had, though it lay outside what was left to read of its partition.
#[derive(Clone, Copy, PartialEq)]
struct SuspectOffset {
    partition: usize,
    offset: i64,
}

/// The messages that one poll has collected, before they are decoded.
#[derive(Default)]
struct PolledMessages {
    messages: Vec<PartitionMessages>,
    /// Whether the poll ended because the batch had reached its limit of rows or bytes.
    is_full: bool,
    /// A partition in which the poll passed offsets that hold no committed message.
    gap_in: Option<usize>,
}

impl KafkaSource {
    /// Connects, and starts to fetch from the saved position or from `start:`. `group` names the consumer group to
    /// which offsets are committed. With `until`, it reads what earlier runs had read at that position.
    pub(crate) fn open(
        endpoint: KafkaEndpoint,
        mut range: ReadRange,
        decoder: TopicDecoder,
        is_table: bool,
        group: Option<String>,
        until: Option<&KafkaPosition>,
        opening: &Opening,
    ) -> Result<KafkaSource> {
        // librdkafka requires a group id even of a consumer that never uses it.
        let group_config = endpoint.consumer_config(group.as_deref().unwrap_or("weir-reader"), opening.memory);
        let mut config = group_config.clone();
        endpoint.log_metadata(&mut config);
        let connection = TopicConnection::new(endpoint, opening.host);
        let consumer = connect_consumer(&connection, &config)?;

        let group = match group {
            Some(name) => {
                Some(Arc::new(GroupCommitter::start(&connection, connection.consumer(&group_config)?, name)?))
            }
            None => None,
        };
        let mut saved = opening.position.as_ref().map(KafkaPosition::from_json).transpose()?;
        let mut gap = None;
        if let Some(until) = until {
            let request = PastRequest { until, progressed: saved.as_ref(), range: &range, is_table };
            let past = request.resolve(&connection, &config, &consumer)?;
            range.confine_to_past(past.stops);
            (saved, gap) = (Some(past.start), past.gap);
        }
        let resolved = range.resolve(&connection, &config, &consumer, saved.as_ref())?;

        let monitor = EndOffsetMonitor::start(&connection, Arc::clone(&consumer))?;
        let fetcher = Fetcher::new(consumer, connection.topic()).map_err(|error| connection.error(error))?;
        let mut source = KafkaSource {
            connection,
            config,
            range,
            decoder,
            is_table,
            ids: TopicIds::default(),
            cursors: Vec::new(),
            first_ends: Vec::new(),
            origins: Vec::new(),
            follows_other_topic: false,
            gap,
            monitor,
            fetcher,
            group,
            compaction: None,
            reconnect_reason: None,
            suspect: None,
        };
        source.start(resolved, saved.as_ref())?;
        Ok(source)
    }

    /// Replaces the cursors, and starts every partition on the fetcher, which must be new.
    fn start(
        &mut self,
        ResolvedRange { ids, partitions, ends, continues }: ResolvedRange,
        saved: Option<&KafkaPosition>,
    ) -> Result<()> {
        self.first_ends.clone_from(&ends);
        self.follows_other_topic = saved.is_some_and(|saved| saved.follows_other_topic || !continues);
        self.origins = match saved.filter(|_| continues) {
            Some(saved) => saved.origins.clone(),
            None => partitions.iter().map(|partition| partition.start.next).collect(),
        };
        if self.is_table && !self.range.is_past() {
            let earlier = saved.filter(|saved| saved.ids.replaced_by(&ids).is_none());
            self.connection.warn_of_moved_keys(earlier.map_or(0, |earlier| earlier.offsets.len()), partitions.len());
            let compaction = CompactionCheck::of_topic(&self.connection, self.fetcher.consumer(), ends);
            self.compaction = match saved {
                Some(saved) => compaction.map(|compaction| compaction.resumed(saved.caught_up_at)),
                None => compaction,
            };
        }
        self.ids = ids;
        self.cursors.clear();
        for PartitionRange { start, stop } in partitions {
            self.add_partition(start, stop)?;
        }
        Ok(())
    }

    /// Adds a cursor for the next partition, and starts to fetch from it unless it is finished already.
    fn add_partition(&mut self, position: PartitionPosition, stop: i64) -> Result<()> {
        let partition = self.cursors.len();
        if partition > 0 && partition == self.origins.len() {
            self.origins.push(position.next);
        }
        if position.next < stop {
            self.fetcher.start(partition, position).map_err(|error| self.connection.error(error))?;
        }
        self.cursors.push(PartitionCursor::new(self.connection.topic(), partition, position, stop));
        Ok(())
    }

    /// Starts on the partitions that have been added to the topic since the last poll.
    fn add_new_partitions(&mut self) -> Result<()> {
        let known = self.cursors.len();
        for first in self.monitor.new_partitions(known) {
            self.add_partition(PartitionPosition::unread(first, None), NO_STOP)?;
        }
        if self.is_table {
            self.connection.warn_of_moved_keys(known, self.cursors.len());
        }
        Ok(())
    }

    /// Goes on with a new consumer, since librdkafka will not seek in a partition that it has given up on.
    fn reconnect(&mut self, reason: &str) -> Result<()> {
        let saved = self.current_position();
        let consumer = Arc::new(self.connection.consumer(&self.config)?);
        let mut resolved = self.range.resolve(&self.connection, &self.config, &consumer, Some(&saved))?;
        if saved.ids.replaced_by(&resolved.ids).is_none() {
            // A bounded run reads no further than it set out to.
            resolved.partitions.truncate(self.cursors.len());
            for (range, cursor) in resolved.partitions.iter_mut().zip(&self.cursors) {
                range.stop = range.stop.min(cursor.stop);
            }
            if resolved.partitions.iter().map(|range| range.start.next).eq(saved.offsets.iter().copied()) {
                // The broker shows nothing wrong, so the same may happen again. The pause prevents a busy loop.
                self.connection.warn_of_retry(reason);
                sleep(RETRY_PAUSE);
            }
        }
        self.monitor = EndOffsetMonitor::start(&self.connection, Arc::clone(&consumer))?;
        self.fetcher = Fetcher::new(consumer, self.connection.topic()).map_err(|error| self.connection.error(error))?;
        self.start(resolved, Some(&saved))
    }

    fn partition_positions(&self) -> Vec<PartitionPosition> {
        self.cursors.iter().map(|cursor| cursor.position).collect()
    }

    fn current_position(&self) -> KafkaPosition {
        let caught_up_at = self.compaction.as_ref().and_then(|compaction| compaction.caught_up_at);
        let mut position = KafkaPosition::of_source(&self.partition_positions(), self.ids.clone(), caught_up_at);
        (position.origins, position.follows_other_topic) = (self.origins.clone(), self.follows_other_topic);
        position
    }

    /// Collects messages, but drops them all if any may come from another topic of the same name. The cursors then go
    /// back to where they were, and the next poll reconnects.
    fn collect_from_same_topic(&mut self, limits: Limits) -> Result<PolledMessages> {
        let before = self.partition_positions();
        let polled = self.collect_messages(limits);
        let consumer = self.fetcher.consumer();
        serve_events(consumer);
        if !consumer.context().has_switched_topic(self.ids.topic_id.as_deref()) {
            return polled;
        }
        for (cursor, position) in self.cursors.iter_mut().zip(before) {
            cursor.position = position;
        }
        self.reconnect_reason = Some("the brokers differ on the topic's id".to_string());
        Ok(PolledMessages::default())
    }

    /// Collects messages until the batch is full or its latency is used up, and moves the cursors past them. Each
    /// partition's messages stay in order.
    fn collect_messages(&mut self, limits: Limits) -> Result<PolledMessages> {
        let KafkaSource { connection, decoder, cursors, fetcher, reconnect_reason, suspect, .. } = self;
        let mut started = Instant::now();
        let reads_keys = decoder.reads_keys();
        let max_bytes = connection.endpoint.max_read_bytes();
        // Each partition's messages collect here, and move to `polled` whenever they are enough for one thread.
        let mut filling: Vec<_> =
            cursors.iter().enumerate().map(|(index, cursor)| PartitionMessages::new(index, &cursor.name)).collect();
        let mut polled = PolledMessages::default();
        let mut rows = 0;
        let mut bytes = 0;

        while !cursors.iter().all(PartitionCursor::is_finished) {
            // The latency counts from a batch's first row, so that silence costs few wake-ups.
            let time_limit = if rows == 0 { MAX_POLL_WAIT } else { limits.latency };
            let wait = time_limit.saturating_sub(started.elapsed()).min(MAX_POLL_WAIT);
            let was_empty = rows == 0;
            for fetched in fetcher.take(limits.rows.saturating_sub(rows).max(1), wait) {
                let partition = fetched.partition();
                let offset = fetched.offset();
                let Some(cursor) = cursors.get_mut(partition).filter(|cursor| !cursor.is_finished()) else { continue };
                let is_message = match fetched.event() {
                    FetchEvent::Message => true,
                    FetchEvent::End => false,
                    FetchEvent::Error(error) if error.is_lost_offset() => {
                        *reconnect_reason = Some(error.text);
                        continue;
                    }
                    FetchEvent::Error(error) if error.is_fatal() => return Err(connection.error(error)),
                    FetchEvent::Error(error) => {
                        // librdkafka fetches again by itself.
                        connection.warn_of_retry(&error.text);
                        continue;
                    }
                };

                if offset != cursor.next() {
                    if is_message
                        && let Some(why) = cursor.impossible_offset(partition, offset, fetcher.last_seen_end(partition))
                    {
                        // When a partition's leader changes, its end can move back while a valid message waits in the
                        // queue. So the message is fetched again by a new consumer. Only damage gives the same offset
                        // twice, or an offset that has been passed.
                        let this_one = SuspectOffset { partition, offset };
                        let is_repeated = suspect.replace(this_one) == Some(this_one);
                        if is_repeated || offset < cursor.next() {
                            return Err(connection.failed(&why, DAMAGE_HINT));
                        }
                        *reconnect_reason = Some(why);
                        break;
                    }
                    polled.gap_in = Some(partition);
                    cursor.position.next = offset.clamp(cursor.next(), cursor.stop);
                }

                if is_message && !cursor.is_finished() {
                    let value = fetched.value();
                    let key = fetched.key().filter(|_| reads_keys || value.is_none());
                    let message = Message { offset, timestamp: fetched.timestamp(), key, value };
                    rows += 1;
                    bytes += message.footprint();

                    let messages = &mut filling[partition];
                    let fits = message.size() <= max_bytes;
                    if fits {
                        messages.push(message);
                    }
                    // An oversized message stands alone, and must come after the partition's earlier messages.
                    if messages.is_full() || (!fits && messages.count() > 0) {
                        polled.messages.push(mem::replace(messages, PartitionMessages::new(partition, &cursor.name)));
                    }
                    if !fits {
                        polled.messages.push(PartitionMessages::oversized(partition, &cursor.name, message, max_bytes));
                    }

                    let next = offset + 1;
                    cursor.position =
                        PartitionPosition { next, message_end: next, leader_epoch: fetched.leader_epoch() };
                }
                if cursor.is_finished() {
                    fetcher.pause(partition).map_err(|error| connection.error(error))?;
                }
            }

            if was_empty && rows > 0 {
                started = Instant::now();
            }
            let is_late = started.elapsed() >= if rows == 0 { MAX_POLL_WAIT } else { limits.latency };
            polled.is_full = rows >= limits.rows || bytes >= limits.bytes;
            if polled.is_full || reconnect_reason.is_some() || is_late || connection.host.should_stop() {
                break;
            }
        }
        polled.messages.extend(filling.into_iter().filter(|messages| messages.count() > 0));
        Ok(polled)
    }

    /// Checks for what the messages do not show: a stalled partition, and tombstones that compaction has removed.
    fn check_progress(&mut self, polled: &PolledMessages, waited: Duration) -> Result<()> {
        let is_bounded = self.range.is_bounded();
        // A stall fails a bounded run, and other partitions may just have had their turn first. So such a run counts
        // only the polls that gave no message at all.
        let had_room = if is_bounded { polled.messages.is_empty() } else { !polled.is_full };
        if had_room {
            for (partition, (cursor, end)) in self.cursors.iter_mut().zip(self.monitor.ends()).enumerate() {
                cursor.check_stall(&self.connection, partition, end, waited, is_bounded)?;
            }
        }
        if let Some(compaction) = &mut self.compaction {
            if let Some(partition) = polled.gap_in {
                compaction.note_gap(&self.connection, partition);
            }
            let next: Vec<i64> = self.cursors.iter().map(PartitionCursor::next).collect();
            compaction.note_progress(&self.connection, &self.monitor, &next);
        }
        Ok(())
    }

    /// The partitions that have not reached their stop offsets, and whether each is caught up.
    fn unfinished(&self) -> Vec<Partition> {
        // The monitor's end offsets prove that the broker is reachable. The fetcher's are newer, and count the messages
        // that are still queued. A partition is caught up only if it has reached both.
        let ends = self.monitor.ends();
        let partition = |(index, cursor): (usize, &PartitionCursor)| {
            let reaches = |end: Option<i64>| end.is_some_and(|end| cursor.next() >= end);
            let caught_up = reaches(ends.get(index).copied()) && reaches(self.fetcher.last_seen_end(index));
            Partition { id: index as u32, name: Arc::clone(&cursor.name), caught_up }
        };
        self.cursors.iter().enumerate().filter(|(_, cursor)| !cursor.is_finished()).map(partition).collect()
    }

    /// The fraction of a bounded range that has been read.
    fn fraction_done(&self) -> f64 {
        let read: i64 = self.cursors.iter().map(|cursor| cursor.next() - cursor.start).sum();
        let all: i64 = self.cursors.iter().map(|cursor| (cursor.stop - cursor.start).max(0)).sum();
        if all == 0 { 1.0 } else { read as f64 / all as f64 }
    }
}

impl Source for KafkaSource {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        self.monitor.check_alive()?;
        if let Some(group) = &self.group {
            group.check_alive()?;
        }
        if let Some(reason) = self.reconnect_reason.take() {
            self.reconnect(&reason)?;
        }
        if !self.range.is_bounded() {
            self.add_new_partitions()?;
        }

        let started = Instant::now();
        let polled = self.collect_from_same_topic(limits)?;
        let waited = started.elapsed();
        self.connection.check_response_size()?;
        self.check_progress(&polled, waited)?;

        let partitions = self.unfinished();
        let slices = self.decoder.decode(polled.messages)?;
        let done = self.range.is_bounded().then(|| self.fraction_done());
        Ok(Delivery { slices, ended: partitions.is_empty(), partitions, waited, done })
    }

    fn position(&self) -> Json {
        self.current_position().to_json()
    }

    fn extent(&self) -> Option<Extent> {
        let ends = self.monitor.ends();
        let mut extent = Extent::default();
        for (index, cursor) in self.cursors.iter().enumerate() {
            let seen = ends.get(index).copied().max(self.fetcher.last_seen_end(index)).unwrap_or(0);
            extent.read += cursor.next().max(0) as u64;
            extent.end += seen.min(cursor.stop).max(cursor.next()).max(0) as u64;
        }
        Some(extent)
    }

    fn has_reached_first_end(&self) -> bool {
        self.cursors.iter().zip(&self.first_ends).all(|(cursor, end)| cursor.next() >= *end)
    }

    fn paused_partitions(&self) -> Vec<Partition> {
        let finished = self.cursors.iter().zip(0..).filter(|(cursor, _)| cursor.is_finished());
        finished.map(|(cursor, id)| Partition { id, name: Arc::clone(&cursor.name), caught_up: false }).collect()
    }

    fn may_grow(&self) -> bool {
        true
    }

    fn acknowledger(&self) -> Option<Acknowledger> {
        let group = Arc::clone(self.group.as_ref()?);
        Some(Box::new(move |position: &Json| {
            if let Ok(position) = KafkaPosition::from_json(position) {
                group.commit(position.offsets);
            }
        }))
    }
}
