//! Asks the brokers every second for the end offsets of a source's partitions.
//!
//! That discovers new partitions. It also tells an idle topic from a broker that is down, which look the same to a
//! consumer.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use weir_exec::{Result, lock};

use crate::connector::kafka::client::connection::{Consumer, TopicConnection};
use crate::connector::kafka::client::error::ClientError;
use crate::connector::kafka::client::offsets;
use crate::connector::kafka::client::periodic_task::PeriodicTask;

/// End offsets that were requested longer ago than this are not used.
pub(crate) const MAX_AGE: Duration = Duration::from_secs(3);

/// What the background thread has last learnt. The lists are indexed by partition.
#[derive(Default)]
struct ObservedOffsets {
    /// When the request that gave `ends` was made. It is None if the latest request failed.
    requested_at: Option<Instant>,
    ends: Vec<i64>,
    /// Each partition's earliest offset, as it was when the newest partition was discovered.
    firsts: Vec<i64>,
}

/// Keeps the end offsets up to date in the background, until it is dropped.
pub(crate) struct EndOffsetMonitor {
    connection: Arc<TopicConnection>,
    observed: Arc<Mutex<ObservedOffsets>>,
    task: PeriodicTask,
}

impl EndOffsetMonitor {
    pub(crate) fn start(connection: &Arc<TopicConnection>, consumer: Arc<Consumer>) -> Result<EndOffsetMonitor> {
        let observed = Arc::new(Mutex::new(ObservedOffsets::default()));
        let job = {
            let connection = Arc::clone(connection);
            let observed = Arc::clone(&observed);
            let mut last_answer = Instant::now();
            move || match refresh(&consumer, connection.topic(), &observed) {
                Ok(()) => last_answer = Instant::now(),
                Err(error) => {
                    lock(&observed).requested_at = None;
                    connection.warn_if_stuck(last_answer, &error.text);
                }
            }
        };
        let task = PeriodicTask::spawn("kafka-watch", job)?;
        Ok(EndOffsetMonitor { connection: Arc::clone(connection), observed, task })
    }

    /// Fails if the background thread has died, since new partitions would then never be found.
    pub(crate) fn check_alive(&self) -> Result<()> {
        self.task.check_alive()
    }

    /// Each partition's end offset a moment ago. The list is empty unless the brokers are known to be reachable.
    pub(crate) fn ends(&self) -> Vec<i64> {
        let observed = lock(&self.observed);
        let is_fresh = observed.requested_at.is_some_and(|requested_at| {
            requested_at.elapsed() < MAX_AGE && !self.connection.disconnected_since(requested_at)
        });
        if is_fresh { observed.ends.clone() } else { Vec::new() }
    }

    /// The earliest offset of each partition that comes after the first `known` partitions.
    pub(crate) fn new_partitions(&self, known: usize) -> Vec<i64> {
        lock(&self.observed).firsts.get(known..).unwrap_or_default().to_vec()
    }
}

/// Asks for the end offsets once, and for the earliest offsets too if the topic has new partitions.
fn refresh(
    consumer: &Consumer,
    topic: &str,
    observed: &Mutex<ObservedOffsets>,
) -> std::result::Result<(), ClientError> {
    let requested_at = Instant::now();
    let ends = offsets::latest_of_all(consumer, topic)?;
    let has_grown = ends.len() > lock(observed).firsts.len();
    let firsts = if has_grown { Some(offsets::earliest(consumer, topic, ends.len())?) } else { None };

    let mut observed = lock(observed);
    observed.requested_at = Some(requested_at);
    observed.ends = ends;
    if let Some(firsts) = firsts {
        observed.firsts = firsts;
    }
    Ok(())
}
