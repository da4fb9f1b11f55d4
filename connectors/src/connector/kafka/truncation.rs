//! Finds out whether a partition has lost messages that were read, as it does when a replica that was behind becomes
//! its leader. New messages then reuse the lost offsets, so the partition's length does not show it.
//!
//! The leader is asked where an earlier leader epoch ended (KIP-320). librdkafka has no call for that, but it asks
//! whenever a consumer seeks to an offset that has an epoch, and reports an end that lies before that offset.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use rdkafka::ClientConfig;

use super::fetcher::{Event, Fetcher};
use super::link::{FIRST_CONTACT, Link, RETRY_PAUSE, serve_events};
use super::position::Bookmark;
use super::trouble::{Attempt, Code, Trouble};

/// What has become of the offsets before a bookmark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Intact,
    /// From this offset on, the partition may hold other messages than it did.
    DivergesAt(i64),
    /// The leader has never heard of the bookmark's epoch, as after a restore from a backup.
    UnknownEpoch,
}

/// Gives a verdict for each of these partitions.
pub fn validate(
    link: &Arc<Link>,
    config: &ClientConfig,
    bookmarks: &[(usize, Bookmark)],
) -> Attempt<BTreeMap<usize, Verdict>> {
    let mut verdicts = BTreeMap::new();
    if bookmarks.is_empty() {
        return Ok(verdicts);
    }
    // Any message, or the partition's end, shows that the seek has passed. An open transaction would hold both back.
    let consumer = link.consumer(config.clone().set("isolation.level", "read_uncommitted"))?;
    let fetcher = Fetcher::new(Arc::new(consumer), link.topic())?;
    fetcher.start_by_seeking(bookmarks)?;

    let mut waiting: BTreeSet<usize> = bookmarks.iter().map(|(partition, _)| *partition).collect();
    let mut moved = Instant::now();
    while !waiting.is_empty() {
        for fetched in fetcher.take(usize::MAX, RETRY_PAUSE) {
            let partition = fetched.partition();
            if !waiting.remove(&partition) {
                continue;
            }
            let verdict = match fetched.event() {
                Event::Message | Event::End => Verdict::Intact,
                Event::Trouble(trouble) if trouble.is_lost_offset() => verdict_in(&trouble.text),
                Event::Trouble(trouble) => return Err(trouble.into()),
            };
            verdicts.insert(partition, verdict);
            fetcher.pause(partition)?;
            moved = Instant::now();
        }
        serve_events(fetcher.consumer());
        if moved.elapsed() >= FIRST_CONTACT {
            let text = "the partitions' leaders do not say whether they were truncated".to_string();
            return Err(Trouble { code: Code::OperationTimedOut, text }.into());
        }
    }
    Ok(verdicts)
}

/// librdkafka gives the epoch's end only in the text of its error, and any other text counts as [`Verdict::Intact`].
/// So a new wording would hide a loss. `tests/test_kafka_truncation.py` fails if either of its two messages changes.
fn verdict_in(error: &str) -> Verdict {
    let Some((_, rest)) = error.split_once("broker end offset is ") else {
        // The seek has passed, and retention has purged the offset since.
        return Verdict::Intact;
    };
    match rest.split(' ').next().and_then(|digits| digits.parse::<i64>().ok()) {
        Some(end) if end >= 0 => Verdict::DivergesAt(end),
        _ => Verdict::UnknownEpoch,
    }
}
