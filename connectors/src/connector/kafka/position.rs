//! What a checkpoint keeps of a topic. This is part of the stored format.
//!
//! Version 1 has `offsets` alone, so everything else may be missing. Each list is indexed by partition.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use weir_exec::{Error, Result};

use super::ids::TopicIds;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Position {
    /// For a source, the next offsets to read. For a sink, where a search for its receipts may start.
    pub offsets: Vec<i64>,
    #[serde(flatten)]
    pub ids: TopicIds,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    message_ends: Vec<i64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    leader_epochs: Vec<Option<i32>>,
    /// For a source that reads a compacted topic as a table: see [`Compaction`](super::compaction::Compaction).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caught_up_at: Option<i64>,
}

/// How far one partition has been read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bookmark {
    /// The offset after all that has been delivered. It also moves past offsets that hold no committed message, so
    /// that transaction markers neither keep a bounded run waiting nor show as lag.
    pub next: i64,
    /// The offset after the last message that was delivered, or 0 if none was.
    pub message_end: i64,
    /// An epoch whose leader had every message that was delivered. A later leader that lacks some of them says that
    /// this epoch ended before `message_end`.
    pub leader_epoch: Option<i32>,
}

impl Bookmark {
    /// For a partition that has given no message yet.
    pub fn unread(next: i64, leader_epoch: Option<i32>) -> Bookmark {
        Bookmark { next, message_end: 0, leader_epoch }
    }
}

impl Position {
    /// Knows nothing but the offsets, and the topic that they are of.
    pub fn at(offsets: Vec<i64>, ids: TopicIds) -> Position {
        Position { offsets, ids, ..Position::default() }
    }

    pub fn of_source(bookmarks: &[Bookmark], ids: TopicIds, caught_up_at: Option<i64>) -> Position {
        Position {
            offsets: bookmarks.iter().map(|bookmark| bookmark.next).collect(),
            ids,
            message_ends: bookmarks.iter().map(|bookmark| bookmark.message_end).collect(),
            leader_epochs: bookmarks.iter().map(|bookmark| bookmark.leader_epoch).collect(),
            caught_up_at,
        }
    }

    pub fn bookmarks(&self) -> Vec<Bookmark> {
        let bookmark = |(partition, &next): (usize, &i64)| Bookmark {
            next,
            message_end: self.message_ends.get(partition).copied().unwrap_or(next),
            leader_epoch: self.leader_epochs.get(partition).copied().flatten(),
        };
        self.offsets.iter().enumerate().map(bookmark).collect()
    }

    pub fn from_json(stored: &Json) -> Result<Position> {
        Position::deserialize(stored).map_err(|error| Error::Damaged {
            file: "a Kafka position".into(),
            problem: format!("cannot be read: {error}"),
        })
    }

    pub fn to_json(&self) -> Json {
        json!(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_of_version_1_has_no_ids_or_epochs() {
        let position = Position::from_json(&json!({ "offsets": [7] })).unwrap();
        assert_eq!(position.bookmarks(), [Bookmark { next: 7, message_end: 7, leader_epoch: None }]);
        assert_eq!(position.to_json(), json!({ "offsets": [7] }));
    }

    #[test]
    fn the_stored_form_stays_the_same() {
        let stored = json!({
            "offsets": [8, 0],
            "cluster_id": "c",
            "topic_id": "t",
            "message_ends": [7, 0],
            "leader_epochs": [2, null],
            "caught_up_at": 5,
        });
        let read = Position::from_json(&stored).unwrap();
        assert_eq!(Position::of_source(&read.bookmarks(), read.ids, read.caught_up_at).to_json(), stored);
    }
}
