//! Tells a topic from another of the same name: one on another cluster, or one that was deleted and created again.
//!
//! Offsets and receipts mean something only in the topic that they came from, so its ids are stored with them.

use rdkafka::client::Client;
use serde::{Deserialize, Serialize};

use super::admin;
use super::link::Listener;
use super::trouble::Trouble;

/// An id is None if the broker has none, or if the state is older than the storing of ids.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct TopicIds {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
}

/// How a topic is known not to be the one that was used before.
pub struct Replacement {
    pub is_other_cluster: bool,
    pub description: String,
}

impl Replacement {
    /// The warning of a sink that goes on.
    pub fn accepted_by_sink(&self) -> String {
        format!("{}; output that the earlier topic took is not sent again", self.description)
    }
}

impl TopicIds {
    /// Asked through a producer, this also creates the topic if the broker does that on demand.
    pub fn look_up(client: &Client<Listener>, topic: &str) -> Result<TopicIds, Trouble> {
        let topic_id = as_kafka_spells(&admin::topic_id(client, topic)?);
        Ok(TopicIds { cluster_id: admin::cluster_id(client), topic_id })
    }

    /// Compares only the ids that both have.
    pub fn replaced_by(&self, current: &TopicIds) -> Option<Replacement> {
        if let Some(change) = change(self.cluster_id.as_deref(), current.cluster_id.as_deref()) {
            let description = format!("this is another cluster than before: the cluster's id {change}");
            return Some(Replacement { is_other_cluster: true, description });
        }
        let change = change(self.topic_id.as_deref(), current.topic_id.as_deref())?;
        let description = format!("the topic was deleted and created again: the topic's id {change}");
        Some(Replacement { is_other_cluster: false, description })
    }
}

fn change(before: Option<&str>, now: Option<&str>) -> Option<String> {
    let (before, now) = before.zip(now)?;
    (before != now).then(|| format!("was {before} and is {now}"))
}

/// librdkafka spells a topic's id in plain base64, and Kafka's tools in base64 for URLs. All zeros stand for no id.
pub fn as_kafka_spells(topic_id: &str) -> Option<String> {
    topic_id.contains(|digit: char| digit != 'A').then(|| topic_id.replace('+', "-").replace('/', "_"))
}
