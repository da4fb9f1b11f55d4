//! Reads all of a topic's partitions, as no group's member.
//!
//! When librdkafka gives a partition up, or goes over to another topic of the same name, the source goes on as a new
//! run would from its position. So [the same rules](super::recovery) hold during a run as between two.

use std::mem;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::consumer::Consumer as _;
use serde_json::Value as Json;
use weir_exec::{Acknowledger, Delivery, Extent, Limits, Opening, Partition, Result, Source};

use super::compaction::Compaction;
use super::cursor::Cursor;
use super::decode::Decoder;
use super::endpoint::Endpoint;
use super::fetcher::{Event, Fetcher};
use super::group::Group;
use super::ids::TopicIds;
use super::link::{Link, RETRY_PAUSE, serve_events};
use super::messages::{Message, Messages};
use super::offsets;
use super::position::{Bookmark, Position};
use super::range::{NEVER, Range, Resolved};
use super::trouble::DAMAGE_HINT;
use super::watch::Watch;

/// A topic that has just been made takes a moment to reach every broker.
const TOPIC_GRACE: Duration = Duration::from_secs(1);
/// How often a long wait looks whether the run should stop.
const NAP: Duration = Duration::from_millis(100);

pub struct KafkaSource {
    link: Arc<Link>,
    config: ClientConfig,
    range: Range,
    decoder: Decoder,
    is_table: bool,
    /// Of the topic that the cursors are in.
    ids: TopicIds,
    cursors: Vec<Cursor>,
    watch: Watch,
    fetcher: Fetcher,
    group: Option<Arc<Group>>,
    /// For a table in a compacted topic.
    compaction: Option<Compaction>,
    /// Why the client is of no more use, if it is not.
    reconnect_reason: Option<String>,
    /// The partition and offset of a message that could not have that offset, and is being fetched again.
    suspect: Option<(usize, i64)>,
}

/// What one wait for messages has brought.
#[derive(Default)]
struct Gathered {
    messages: Vec<Messages>,
    /// Whether it ended for lack of room.
    is_full: bool,
    /// A partition in which it passed offsets that hold no committed message.
    gap_in: Option<usize>,
}

impl KafkaSource {
    pub fn open(
        endpoint: Endpoint,
        range: Range,
        decoder: Decoder,
        is_table: bool,
        group: Option<String>,
        opening: &Opening,
    ) -> Result<KafkaSource> {
        // librdkafka wants a group's name even from a consumer that never uses it.
        let group_config = endpoint.consumer_config(group.as_deref().unwrap_or("weir-reader"), opening.memory);
        let mut config = group_config.clone();
        endpoint.log_metadata(&mut config);
        let link = Link::new(endpoint, opening.host);
        let consumer = Arc::new(link.consumer(&config)?);
        link.connect(TOPIC_GRACE, "check its name, or create it", |timeout| {
            let count = offsets::partition_count(consumer.client(), link.topic(), timeout);
            serve_events(&consumer);
            count
        })?;
        let start_group = |name| Group::start(&link, link.consumer(&group_config)?, name);
        let group = group.map(start_group).transpose()?.map(Arc::new);
        let saved = opening.position.as_ref().map(Position::from_json).transpose()?;
        let resolved = range.resolve(&link, &config, &consumer, saved.as_ref())?;

        let watch = Watch::start(&link, Arc::clone(&consumer))?;
        let fetcher = Fetcher::new(consumer, link.topic()).map_err(|trouble| link.error(trouble))?;
        let mut source = KafkaSource {
            link,
            config,
            range,
            decoder,
            is_table,
            ids: TopicIds::default(),
            cursors: Vec::new(),
            watch,
            fetcher,
            group,
            compaction: None,
            reconnect_reason: None,
            suspect: None,
        };
        source.start(resolved, saved.as_ref())?;
        Ok(source)
    }

    /// Starts a new fetcher on every partition.
    fn start(&mut self, Resolved { ids, partitions, ends }: Resolved, saved: Option<&Position>) -> Result<()> {
        if self.is_table {
            let earlier = saved.filter(|saved| saved.ids.replaced_by(&ids).is_none());
            self.link.warn_of_moved_keys(earlier.map_or(0, |earlier| earlier.offsets.len()), partitions.len());
            let compaction = Compaction::of_topic(&self.link, self.fetcher.consumer(), ends);
            self.compaction = match saved {
                Some(saved) => compaction.map(|compaction| compaction.resumed(saved.caught_up_at)),
                None => compaction,
            };
        }
        self.ids = ids;
        self.cursors.clear();
        partitions.into_iter().try_for_each(|(bookmark, stop)| self.add_partition(bookmark, stop))
    }

    fn add_partition(&mut self, bookmark: Bookmark, stop: i64) -> Result<()> {
        let partition = self.cursors.len();
        if bookmark.next < stop {
            self.fetcher.start(partition, bookmark).map_err(|trouble| self.link.error(trouble))?;
        }
        self.cursors.push(Cursor::new(self.link.topic(), partition, bookmark, stop));
        Ok(())
    }

    fn add_new_partitions(&mut self) -> Result<()> {
        let known = self.cursors.len();
        for first in self.watch.newcomers(known) {
            self.add_partition(Bookmark::unread(first, None), NEVER)?;
        }
        if self.is_table {
            self.link.warn_of_moved_keys(known, self.cursors.len());
        }
        Ok(())
    }

    /// Goes on with a new client, since librdkafka will not seek in a partition that it has given up.
    fn reconnect(&mut self, reason: &str) -> Result<()> {
        let saved = self.current_position();
        let consumer = Arc::new(self.link.consumer(&self.config)?);
        let mut resolved = self.range.resolve(&self.link, &self.config, &consumer, Some(&saved))?;
        if saved.ids.replaced_by(&resolved.ids).is_none() {
            // A bounded run reads no further than it set out to.
            resolved.partitions.truncate(self.cursors.len());
            for ((_, stop), earlier) in resolved.partitions.iter_mut().zip(&self.cursors) {
                *stop = earlier.stop.min(*stop);
            }
            if resolved.partitions.iter().map(|(bookmark, _)| bookmark.next).eq(saved.offsets.iter().copied()) {
                // The broker shows nothing amiss, so the same may happen again.
                self.link.warn_of_retry(reason);
                sleep(RETRY_PAUSE);
            }
        }
        self.watch = Watch::start(&self.link, Arc::clone(&consumer))?;
        self.fetcher = Fetcher::new(consumer, self.link.topic()).map_err(|trouble| self.link.error(trouble))?;
        self.start(resolved, Some(&saved))
    }

    fn bookmarks(&self) -> Vec<Bookmark> {
        self.cursors.iter().map(|cursor| cursor.bookmark).collect()
    }

    fn current_position(&self) -> Position {
        let caught_up_at = self.compaction.as_ref().and_then(|compaction| compaction.caught_up_at);
        Position::of_source(&self.bookmarks(), self.ids.clone(), caught_up_at)
    }

    /// Gives nothing if any of the messages may be of another topic than the cursors are in.
    fn gather_from_same_topic(&mut self, limits: Limits) -> Result<Gathered> {
        let before = self.bookmarks();
        let gathered = self.gather(limits);
        let consumer = self.fetcher.consumer();
        serve_events(consumer);
        if !consumer.context().has_left(self.ids.topic_id.as_deref()) {
            return gathered;
        }
        for (cursor, bookmark) in self.cursors.iter_mut().zip(before) {
            cursor.bookmark = bookmark;
        }
        self.reconnect_reason = Some("the brokers differ on the topic's id".to_string());
        Ok(Gathered::default())
    }

    /// Each partition's messages come in order.
    fn gather(&mut self, limits: Limits) -> Result<Gathered> {
        let KafkaSource { link, decoder, cursors, fetcher, reconnect_reason, suspect, .. } = self;
        let (mut started, reads_keys) = (Instant::now(), decoder.reads_keys());
        let largest = link.endpoint.largest_read();
        let mut filling: Vec<_> =
            cursors.iter().enumerate().map(|(at, cursor)| Messages::new(at, &cursor.name)).collect();
        let mut gathered = Gathered::default();
        let (mut rows, mut bytes) = (0, 0);
        while !cursors.iter().all(Cursor::is_finished) {
            // The latency counts from a batch's first row, so that silence costs few wake-ups.
            let patience = if rows == 0 { NAP } else { limits.latency };
            let (wait, had_none) = (patience.saturating_sub(started.elapsed()).min(NAP), rows == 0);
            for fetched in fetcher.take(limits.rows.saturating_sub(rows).max(1), wait) {
                let (partition, offset) = (fetched.partition(), fetched.offset());
                let Some(cursor) = cursors.get_mut(partition).filter(|cursor| !cursor.is_finished()) else { continue };
                let is_message = match fetched.event() {
                    Event::Message => true,
                    Event::End => false,
                    Event::Trouble(trouble) if trouble.is_lost_offset() => {
                        *reconnect_reason = Some(trouble.text);
                        continue;
                    }
                    Event::Trouble(trouble) if trouble.remedy().is_some() => return Err(link.error(trouble)),
                    Event::Trouble(trouble) => {
                        // librdkafka fetches again by itself.
                        link.warn_of_retry(&trouble.text);
                        continue;
                    }
                };
                if offset != cursor.next() {
                    if is_message
                        && let Some(why) = cursor.impossible_offset(partition, offset, fetcher.last_seen_end(partition))
                    {
                        // A partition's end can move back while a sound message waits in the queue, when its leader
                        // changes. Only damage gives the same offset to a new client, or one that has been passed.
                        let is_repeated = suspect.replace((partition, offset)) == Some((partition, offset));
                        if is_repeated || offset < cursor.next() {
                            return Err(link.failed(&why, DAMAGE_HINT));
                        }
                        *reconnect_reason = Some(why);
                        break;
                    }
                    gathered.gap_in = Some(partition);
                    cursor.bookmark.next = offset.clamp(cursor.next(), cursor.stop);
                }
                if is_message && !cursor.is_finished() {
                    let value = fetched.value();
                    let key = fetched.key().filter(|_| reads_keys || value.is_none());
                    let message = Message { offset, timestamp: fetched.timestamp(), key, value };
                    (rows, bytes) = (rows + 1, bytes + message.footprint());
                    let messages = &mut filling[partition];
                    let fits = message.size() <= largest;
                    if fits {
                        messages.push(message);
                    }
                    if messages.is_full() || (!fits && messages.count() > 0) {
                        gathered.messages.push(mem::replace(messages, Messages::new(partition, &cursor.name)));
                    }
                    if !fits {
                        gathered.messages.push(Messages::oversized(partition, &cursor.name, message, largest));
                    }
                    let next = offset + 1;
                    cursor.bookmark = Bookmark { next, message_end: next, leader_epoch: fetched.leader_epoch() };
                }
                if cursor.is_finished() {
                    fetcher.pause(partition).map_err(|trouble| link.error(trouble))?;
                }
            }
            if had_none && rows > 0 {
                started = Instant::now();
            }
            let is_late = started.elapsed() >= if rows == 0 { NAP } else { limits.latency };
            gathered.is_full = rows >= limits.rows || bytes >= limits.bytes;
            if gathered.is_full || reconnect_reason.is_some() || is_late || link.host.should_stop() {
                break;
            }
        }
        gathered.messages.extend(filling.into_iter().filter(|messages| messages.count() > 0));
        Ok(gathered)
    }

    /// Looks for what the messages do not show: a partition that gives none, and tombstones that are gone.
    fn check_progress(&mut self, gathered: &Gathered, waited: Duration) -> Result<()> {
        let is_bounded = self.range.is_bounded();
        // A bounded run fails on a stall, so it first lets the other partitions finish, which may have had their turn.
        let had_room = if is_bounded { gathered.messages.is_empty() } else { !gathered.is_full };
        if had_room {
            for (partition, (cursor, end)) in self.cursors.iter_mut().zip(self.watch.ends()).enumerate() {
                cursor.check_stall(&self.link, partition, end, waited, is_bounded)?;
            }
        }
        if let Some(compaction) = &mut self.compaction {
            if let Some(partition) = gathered.gap_in {
                compaction.note_gap(&self.link, partition);
            }
            let next: Vec<i64> = self.cursors.iter().map(Cursor::next).collect();
            compaction.note_progress(&self.link, &self.watch, &next);
        }
        Ok(())
    }

    fn unfinished(&self) -> Vec<Partition> {
        // The watch's ends vouch that the broker is there; the fetcher's are newer, and count what is still queued.
        let ends = self.watch.ends();
        let partition = |(at, cursor): (usize, &Cursor)| {
            let reaches = |end: Option<i64>| end.is_some_and(|end| cursor.next() >= end);
            let caught_up = reaches(ends.get(at).copied()) && reaches(self.fetcher.last_seen_end(at));
            Partition { id: at as u32, name: Arc::clone(&cursor.name), caught_up }
        };
        self.cursors.iter().enumerate().filter(|(_, cursor)| !cursor.is_finished()).map(partition).collect()
    }

    fn share_done(&self) -> f64 {
        let read: i64 = self.cursors.iter().map(|cursor| cursor.next() - cursor.start).sum();
        let all: i64 = self.cursors.iter().map(|cursor| (cursor.stop - cursor.start).max(0)).sum();
        if all == 0 { 1.0 } else { read as f64 / all as f64 }
    }
}

impl Source for KafkaSource {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        if let Some(reason) = self.reconnect_reason.take() {
            self.reconnect(&reason)?;
        }
        if !self.range.is_bounded() {
            self.add_new_partitions()?;
        }
        let started = Instant::now();
        let gathered = self.gather_from_same_topic(limits)?;
        let waited = started.elapsed();
        self.link.check_answer_size()?;
        self.check_progress(&gathered, waited)?;
        let partitions = self.unfinished();
        let slices = self.decoder.decode(gathered.messages)?;
        let done = self.range.is_bounded().then(|| self.share_done());
        Ok(Delivery { slices, ended: partitions.is_empty(), partitions, waited, done })
    }

    fn position(&self) -> Json {
        self.current_position().to_json()
    }

    fn extent(&self) -> Option<Extent> {
        let (ends, mut extent) = (self.watch.ends(), Extent::default());
        for (at, cursor) in self.cursors.iter().enumerate() {
            let seen = ends.get(at).copied().max(self.fetcher.last_seen_end(at)).unwrap_or(0);
            extent.read += cursor.next().max(0) as u64;
            extent.end += seen.min(cursor.stop).max(cursor.next()).max(0) as u64;
        }
        Some(extent)
    }

    fn acknowledger(&self) -> Option<Acknowledger> {
        let group = Arc::clone(self.group.as_ref()?);
        Some(Box::new(move |position: &Json| {
            if let Ok(position) = Position::from_json(position) {
                group.commit(position.offsets);
            }
        }))
    }
}
