//! A source's place in one partition, and the checks that its offsets move as those of a sound partition do.
//!
//! A stored batch's checksum does not cover its first offset or its length. Damage to those shows as offsets that
//! cannot be, or as a partition that has messages and gives none.

use std::sync::Arc;
use std::time::Duration;

use weir_exec::Result;

use super::link::Link;
use super::position::Bookmark;
use super::trouble::DAMAGE_HINT;

const WARN_OF_STALL_AFTER: Duration = Duration::from_secs(5);
/// A bounded run gives up after this long, since something waits for its end.
const LONGEST_STALL: Duration = Duration::from_secs(30);

pub struct Cursor {
    /// `topic/partition`.
    pub name: Arc<str>,
    pub start: i64,
    pub stop: i64,
    pub bookmark: Bookmark,
    /// An offset, and how long the source has listened there in vain.
    stall: (i64, Duration),
}

impl Cursor {
    pub fn new(topic: &str, partition: usize, bookmark: Bookmark, stop: i64) -> Cursor {
        let name = format!("{topic}/{partition}").into();
        Cursor { name, start: bookmark.next, stop, bookmark, stall: (bookmark.next, Duration::ZERO) }
    }

    pub fn next(&self) -> i64 {
        self.bookmark.next
    }

    pub fn is_finished(&self) -> bool {
        self.next() >= self.stop
    }

    /// Says why a message cannot have `offset`, if it cannot. `end` is where the partition was last seen to end.
    pub fn impossible_offset(&self, partition: usize, offset: i64, end: Option<i64>) -> Option<String> {
        let next = self.next();
        let why = match end {
            _ if offset < next => "which has been passed".to_string(),
            Some(end) if offset >= end => format!("though the partition ends at {end}"),
            _ => return None,
        };
        Some(format!("partition {partition} seems damaged near offset {next}: a message has offset {offset}, {why}"))
    }

    /// The source has listened for `waited` with room for more rows. The broker says that the partition ends at `end`.
    pub fn check_stall(
        &mut self,
        link: &Link,
        partition: usize,
        end: i64,
        waited: Duration,
        is_bounded: bool,
    ) -> Result<()> {
        let next = self.next();
        let is_stalled = self.stall.0 == next && next < end.min(self.stop);
        self.stall = (next, if is_stalled { self.stall.1 + waited } else { Duration::ZERO });
        if self.stall.1 < WARN_OF_STALL_AFTER {
            return Ok(());
        }
        let message = format!(
            "partition {partition} ends at offset {end}, but the broker gives nothing from offset {next}, as if that \
             were damaged"
        );
        if is_bounded && self.stall.1 >= LONGEST_STALL {
            return Err(link.failed(&message, DAMAGE_HINT));
        }
        link.warn_of_retry(&message);
        Ok(())
    }
}
