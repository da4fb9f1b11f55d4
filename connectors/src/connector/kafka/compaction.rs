//! Warns when compaction may have removed a tombstone before a table's source read it.
//!
//! A broker keeps a tombstone for at least `delete.retention.ms` after it has removed the row that the tombstone
//! deletes. So nothing is missed by a source that had read every message, or none, at some moment within that time.
//! A removed tombstone leaves a gap in the offsets, so a source that is overdue is warned only once it meets one.

use rdkafka::consumer::Consumer as _;
use weir_values::duration_text;

use super::admin;
use super::link::{Consumer, Link};
use super::watch::{FRESH_FOR, Watch};

const MILLISECOND: i64 = 1000;
const SECOND: i64 = 1_000_000;
/// Kafka's default, which is assumed of a topic whose settings cannot be read.
const DEFAULT_RETENTION_MS: i64 = 86_400_000;
/// A source that keeps up learns of that only some seconds later, so a shorter lapse is not held against it.
const LEAST_LAPSE_IN_A_RUN: i64 = 10 * SECOND;
/// The time of catching up moves in steps of this part of the retention, so that an idle flow is seldom checkpointed.
const STEPS_PER_RETENTION: i64 = 16;

/// Times are in microseconds, by the host's clock.
pub struct Compaction {
    retention: i64,
    /// No tombstone that is yet to be read had replaced a delivered row by then. None if the state does not say.
    pub caught_up_at: Option<i64>,
    /// The source will have caught up with this time, once it has reached these offsets.
    goal: Option<(i64, Vec<i64>)>,
    /// Whether `caught_up_at` comes from an earlier run.
    is_resuming: bool,
    has_warned: bool,
}

impl Compaction {
    /// For a source that starts with no rows. None if the topic is not compacted.
    pub fn of_topic(link: &Link, consumer: &Consumer, ends: Vec<i64>) -> Option<Compaction> {
        // Access rules may let a user read a topic and not its settings.
        let settings = admin::topic_settings(consumer.client(), link.topic()).unwrap_or_default();
        let setting = |wanted: &str| settings.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
        if setting("cleanup.policy").is_some_and(|policy| !policy.contains("compact")) {
            return None;
        }
        let retention_ms = setting("delete.retention.ms").and_then(|digits| digits.parse::<i64>().ok());
        let now = link.host.now();
        Some(Compaction {
            retention: retention_ms.unwrap_or(DEFAULT_RETENTION_MS).saturating_mul(MILLISECOND),
            caught_up_at: Some(now),
            goal: Some((now, ends)),
            is_resuming: false,
            has_warned: false,
        })
    }

    /// For a source that goes on from a position.
    pub fn resumed(self, caught_up_at: Option<i64>) -> Compaction {
        Compaction { caught_up_at, is_resuming: true, ..self }
    }

    /// The source has passed offsets of `partition` that hold no message.
    pub fn note_gap(&mut self, link: &Link, partition: usize) {
        let allowed = if self.is_resuming { self.retention } else { self.retention.max(LEAST_LAPSE_IN_A_RUN) };
        let lapse = self.caught_up_at.map(|caught_up_at| link.host.now() - caught_up_at);
        if self.has_warned || lapse.is_some_and(|lapse| lapse <= allowed) {
            return;
        }
        self.has_warned = true;
        let how_long = lapse.map_or("an unknown time".to_string(), |lapse| duration_text(lapse - lapse % SECOND));
        link.warn(&format!(
            "the source has been away or behind for {how_long}, and `delete.retention.ms` keeps a tombstone for {}; \
             compaction may have removed some from partition {partition} before they were read, so deleted rows may \
             live on; to rebuild the table, use a new state folder",
            duration_text(self.retention)
        ));
    }

    /// `next` is each partition's next offset to read.
    pub fn note_progress(&mut self, link: &Link, watch: &Watch, next: &[i64]) {
        let is_reached = |ends: &[i64]| ends.iter().zip(next).all(|(end, next)| next >= end);
        if let Some((time, _)) = self.goal.take_if(|(_, ends)| is_reached(ends)) {
            if self.caught_up_at.is_none_or(|earlier| time - earlier > self.retention / STEPS_PER_RETENTION) {
                self.caught_up_at = Some(time);
                self.has_warned = false;
            }
            self.is_resuming = false;
        }
        if self.goal.is_none() {
            let ends = watch.ends();
            let seen_after = link.host.now() - FRESH_FOR.as_micros() as i64;
            self.goal = (!ends.is_empty()).then_some((seen_after, ends));
        }
    }
}
