//! Commits checkpointed offsets to a consumer group, for the tools that show consumer lag.
//!
//! weir never reads those offsets back, so a failed commit loses no row. It is retried in the background.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};
use weir_exec::{Result, lock};

use crate::connector::kafka::client::connection::{Consumer, TopicConnection, serve_events};
use crate::connector::kafka::client::error::ClientError;
use crate::connector::kafka::client::offsets;
use crate::connector::kafka::client::periodic_task::PeriodicTask;

/// The longest wait for a commit. It is waited for at all because the run may be about to end.
const COMMIT_WAIT: Duration = Duration::from_secs(5);

/// What the source shares with the thread that commits.
#[derive(Default)]
struct PendingCommit {
    /// The latest checkpoint's offsets, until they have been committed.
    uncommitted: Mutex<Option<Vec<i64>>>,
    /// Is notified after each attempt to commit.
    tried: Condvar,
}

/// Commits offsets to one consumer group, on a thread of its own.
pub(crate) struct GroupCommitter {
    pending: Arc<PendingCommit>,
    task: PeriodicTask,
}

impl GroupCommitter {
    /// Starts the thread. `consumer` must be one that reads nothing, because librdkafka may answer a refused commit by
    /// giving up its partitions.
    pub(crate) fn start(connection: &Arc<TopicConnection>, consumer: Consumer, name: String) -> Result<GroupCommitter> {
        let pending = Arc::new(PendingCommit::default());
        let connection = Arc::clone(connection);
        let shared = Arc::clone(&pending);
        let mut warned = false;
        // This is when the group was last known to have the latest offsets.
        let mut last_in_sync = Instant::now();
        let task = PeriodicTask::spawn("kafka-group", move || {
            serve_events(&consumer);
            let wanted = lock(&shared.uncommitted).clone();
            let outcome = match &wanted {
                Some(offsets) => commit(&consumer, connection.topic(), offsets),
                None => Ok(()),
            };
            match outcome {
                Ok(()) => {
                    // Newer offsets may have come during the commit, and those must stay.
                    lock(&shared.uncommitted).take_if(|latest| Some(&*latest) == wanted.as_ref());
                    last_in_sync = Instant::now();
                    warned = false;
                }
                Err(error) if !warned && (error.is_fatal() || last_in_sync.elapsed() >= COMMIT_WAIT) => {
                    warned = true;
                    let why = error.text;
                    connection.warn(&format!(
                        "cannot commit offsets to the group `{name}`, so its lag is out of date: {why}"
                    ));
                }
                Err(_) => {}
            }
            shared.tried.notify_all();
        })?;
        Ok(GroupCommitter { pending, task })
    }

    /// Fails if the background thread has died, since the group's offsets would then never move again.
    pub(crate) fn check_alive(&self) -> Result<()> {
        self.task.check_alive()
    }

    /// Has `offsets` committed in place of any that are still waiting, and waits a short time for that.
    pub(crate) fn commit(&self, offsets: Vec<i64>) {
        let mut uncommitted = lock(&self.pending.uncommitted);
        // While an earlier commit is stuck, waiting would only slow every checkpoint.
        if uncommitted.replace(offsets).is_none() {
            self.task.wake();
            drop(self.pending.tried.wait_timeout_while(uncommitted, COMMIT_WAIT, |offsets| offsets.is_some()));
        }
    }
}

fn commit(consumer: &Consumer, topic: &str, next: &[i64]) -> std::result::Result<(), ClientError> {
    let list = offsets::list(topic, next.iter().copied().map(Offset::Offset).enumerate())?;
    Ok(consumer.commit(&list, CommitMode::Sync)?)
}
