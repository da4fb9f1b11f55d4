//! Tells a topic from another of the same name: one on another cluster, or one that was deleted and created again.
//!
//! A source's offsets and a sink's record of its progress mean something only in the topic that they came from, so the
//! ids of the topic and its cluster are stored with them. The field names are part of the stored format.

use serde::{Deserialize, Serialize};

/// The ids that identify a topic. One is None if the broker has none, or if the state is older than the storing of ids.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct TopicIds {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
}

/// The evidence that a topic is not the one that was used before.
pub(crate) struct Replacement {
    pub is_other_cluster: bool,
    /// What has changed, as a part of an error or a warning.
    pub description: String,
}

impl Replacement {
    /// The warning that a sink gives when it goes on in the new topic.
    pub(crate) fn accepted_by_sink(&self) -> String {
        format!("{}; output that the earlier topic took is not sent again", self.description)
    }
}

impl TopicIds {
    /// Says how `current` differs from these earlier ids, if it does. An id that either side lacks is not compared.
    pub(crate) fn replaced_by(&self, current: &TopicIds) -> Option<Replacement> {
        if let Some(change) = change(self.cluster_id.as_deref(), current.cluster_id.as_deref()) {
            let description = format!("this is another cluster than before: the cluster's id {change}");
            return Some(Replacement { is_other_cluster: true, description });
        }
        let change = change(self.topic_id.as_deref(), current.topic_id.as_deref())?;
        let description = format!("the topic was deleted and created again: the topic's id {change}");
        Some(Replacement { is_other_cluster: false, description })
    }
}

/// Describes the change of an id, if both ids are known and they differ.
fn change(before: Option<&str>, now: Option<&str>) -> Option<String> {
    let (before, now) = before.zip(now)?;
    (before != now).then(|| format!("was {before} and is {now}"))
}

/// Converts a topic's id from librdkafka's plain base64 to the URL-safe base64 that Kafka's tools print. An id of all
/// zeros means that the broker has none, and gives None.
pub(crate) fn canonical_topic_id(topic_id: &str) -> Option<String> {
    topic_id.contains(|digit: char| digit != 'A').then(|| topic_id.replace('+', "-").replace('/', "_"))
}
