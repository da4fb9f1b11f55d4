//! Decides where a source goes on from a saved position, given what has become of the topic since.
//!
//! The topic may be another one of the same name, retention may have purged messages that were not read, and a
//! partition may have lost messages that were. Each is an error unless the flow accepts it, and then a warning.

use std::sync::Arc;

use rdkafka::ClientConfig;
use weir_exec::Result;
use weir_planner::Options;

use super::ids::{Replacement, TopicIds};
use super::link::Link;
use super::offsets::Bounds;
use super::position::{Bookmark, Position};
use super::truncation::{self, Verdict};
use crate::descriptor::Checked;

const PURGED_HINT: &str = "to go on from the earliest message that is left, run with `purged: skip` on the source; \
    to start afresh, use a new state folder";
const TRUNCATED_HINT: &str = "to keep the rows of the lost messages and read those that came after them, run with \
    `purged: skip` on the source; for a result without them, use a new state folder";
const REPLACED_HINT: &str = "check `brokers:`; to start afresh, use a new state folder; to keep the state, run with \
    `replaced: restart` on the source, which reads this topic from `start:`, or with `replaced: resume` if it is a \
    copy with the same offsets";

/// What `replaced:` says to do about another topic of the same name.
#[derive(Clone, Copy)]
enum Replaced {
    Fail,
    Restart,
    Resume,
}

pub struct Recovery {
    skips_purged: bool,
    replaced: Replaced,
}

impl Recovery {
    pub fn new(options: &Options) -> Checked<Recovery> {
        let skips = options.read("purged", |purged| purged.one_of("`purged`", &[("fail", false), ("skip", true)]))?;
        let choices = [("fail", Replaced::Fail), ("restart", Replaced::Restart), ("resume", Replaced::Resume)];
        let replaced = options.read("replaced", |replaced| replaced.one_of("`replaced`", &choices))?;
        Ok(Recovery { skips_purged: skips.unwrap_or(false), replaced: replaced.unwrap_or(Replaced::Fail) })
    }

    /// Where each partition goes on. A partition that is not listed is new. None means to begin at `start:`.
    pub fn bookmarks(
        &self,
        link: &Arc<Link>,
        config: &ClientConfig,
        saved: &Position,
        ids: &TopicIds,
        partitions: &[Bounds],
    ) -> Result<Option<Vec<Bookmark>>> {
        let replacement = saved.ids.replaced_by(ids).or_else(|| evident_replacement(saved, partitions));
        let Some(Replacement { is_other_cluster, description }) = replacement else {
            return self.validated(link, config, &saved.bookmarks(), partitions).map(Some);
        };
        match self.replaced {
            Replaced::Restart => {
                link.warn(&format!("{description}; reading it from `start:`"));
                Ok(None)
            }
            Replaced::Resume => {
                link.warn(&format!("{description}; going on from the saved offsets"));
                // A copy has leader epochs of its own.
                let copied = Position::at(saved.offsets.clone(), ids.clone());
                self.validated(link, config, &copied.bookmarks(), partitions).map(Some)
            }
            // Another cluster often holds a mirror of what was read, which `purged: skip` must not count again.
            Replaced::Fail if self.skips_purged && !is_other_cluster => {
                link.warn(&format!("{description}; going on from the earliest message that is left"));
                Ok(Some(Vec::new()))
            }
            Replaced::Fail => Err(link.failed(&description, REPLACED_HINT)),
        }
    }

    fn validated(
        &self,
        link: &Arc<Link>,
        config: &ClientConfig,
        saved: &[Bookmark],
        partitions: &[Bounds],
    ) -> Result<Vec<Bookmark>> {
        if saved.len() > partitions.len() {
            self.accept(link, &format!("partition {} is gone", partitions.len()), PURGED_HINT, "without it")?;
        }
        let mut in_doubt = Vec::new();
        for (partition, (bookmark, bounds)) in saved.iter().zip(partitions).enumerate() {
            // Only a new leader epoch can have taken messages away.
            let has_new_epoch = bookmark.leader_epoch.zip(bounds.leader_epoch).is_some_and(|(then, now)| then != now);
            if has_new_epoch && bookmark.next > bounds.first {
                in_doubt.push((partition, *bookmark));
            }
        }
        let verdicts = link.persist(|| truncation::validate(link, config, &in_doubt))?;

        let mut bookmarks = Vec::new();
        for (partition, (bookmark, bounds)) in saved.iter().zip(partitions).enumerate() {
            let next = self.next_offset(link, partition, bookmark, bounds, verdicts.get(&partition).copied())?;
            let message_end = bookmark.message_end.min(next);
            bookmarks.push(Bookmark { next, message_end, leader_epoch: bounds.leader_epoch });
        }
        Ok(bookmarks)
    }

    fn next_offset(
        &self,
        link: &Link,
        partition: usize,
        bookmark: &Bookmark,
        bounds: &Bounds,
        verdict: Option<Verdict>,
    ) -> Result<i64> {
        let Bookmark { next, message_end, .. } = *bookmark;
        if next < bounds.first {
            let last = bounds.first - 1;
            let loss = format!("offsets {next} to {last} of partition {partition} were purged before they were read");
            self.accept(link, &loss, PURGED_HINT, "from the earliest message that is left")?;
            return Ok(bounds.first);
        }
        let diverges_at = match verdict {
            Some(Verdict::Intact) => next,
            Some(Verdict::DivergesAt(offset)) => offset,
            Some(Verdict::UnknownEpoch) => {
                let next = next.min(bounds.end);
                let loss = format!(
                    "partition {partition} was truncated at an unknown offset: its leader does not know the leader \
                     epoch of the last message that was read"
                );
                self.accept(link, &loss, TRUNCATED_HINT, &format!("from offset {next}"))?;
                return Ok(next);
            }
            None => next.min(bounds.end),
        };
        let next = diverges_at.max(bounds.first);
        // Offsets after the last message gave no rows, so nothing is amiss if they are read again.
        if diverges_at < message_end {
            let loss = format!(
                "partition {partition} was truncated, as by an unclean leader election: it has lost offsets \
                 {diverges_at} to {}, which had been read",
                message_end - 1
            );
            self.accept(link, &loss, TRUNCATED_HINT, &format!("from offset {next}"))?;
        }
        Ok(next)
    }

    /// Fails, unless the flow has `purged: skip`.
    fn accept(&self, link: &Link, loss: &str, hint: &str, going_on: &str) -> Result<()> {
        if !self.skips_purged {
            return Err(link.failed(loss, hint));
        }
        link.warn(&format!("{loss}; going on {going_on}"));
        Ok(())
    }
}

/// Without a saved id, a new topic shows only by lacking a partition, or by one that has shrunk under its first leader.
fn evident_replacement(saved: &Position, partitions: &[Bounds]) -> Option<Replacement> {
    if saved.ids.topic_id.is_some() {
        return None;
    }
    let sign = saved.offsets.iter().enumerate().find_map(|(partition, &next)| match partitions.get(partition) {
        None => Some(format!("partition {partition} is gone")),
        Some(Bounds { end, leader_epoch: None | Some(0), .. }) if next > *end => {
            Some(format!("partition {partition} was read up to offset {next} and now ends at {end}"))
        }
        Some(_) => None,
    })?;
    let description = format!("{sign}, as if the topic had been deleted and created again");
    Some(Replacement { is_other_cluster: false, description })
}
