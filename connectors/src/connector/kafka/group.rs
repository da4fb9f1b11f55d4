//! Copies checkpointed offsets to a consumer group, for the tools that show lag. Failing here loses no row.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};
use weir_exec::{Result, lock};

use super::link::{Consumer, Link, serve_events};
use super::offsets;
use super::trouble::Trouble;
use super::worker::Worker;

/// A commit is waited for, since the run may be about to end, but no longer than this.
const COMMIT_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Mailbox {
    uncommitted: Mutex<Option<Vec<i64>>>,
    tried: Condvar,
}

pub struct Group {
    mailbox: Arc<Mailbox>,
    worker: Worker,
}

impl Group {
    /// `consumer` reads nothing: librdkafka may answer a refused commit by giving up its partitions.
    pub fn start(link: &Arc<Link>, consumer: Consumer, name: String) -> Result<Group> {
        let mailbox = Arc::new(Mailbox::default());
        let (link, shared, mut warned) = (Arc::clone(link), Arc::clone(&mailbox), false);
        let mut in_step = Instant::now();
        let worker = Worker::spawn("kafka-group", move || {
            serve_events(&consumer);
            let wanted = lock(&shared.uncommitted).clone();
            match wanted.as_deref().map_or(Ok(()), |offsets| commit(&consumer, link.topic(), offsets)) {
                Ok(()) => {
                    lock(&shared.uncommitted).take_if(|latest| Some(&*latest) == wanted.as_ref());
                    (in_step, warned) = (Instant::now(), false);
                }
                Err(trouble) if !warned && (trouble.remedy().is_some() || in_step.elapsed() >= COMMIT_WAIT) => {
                    warned = true;
                    let why = trouble.text;
                    link.warn(&format!(
                        "cannot commit offsets to the group `{name}`, so its lag is out of date: {why}"
                    ));
                }
                Err(_) => {}
            }
            shared.tried.notify_all();
        })?;
        Ok(Group { mailbox, worker })
    }

    pub fn commit(&self, offsets: Vec<i64>) {
        let mut uncommitted = lock(&self.mailbox.uncommitted);
        // While an earlier commit is stuck, waiting would only slow every checkpoint.
        if uncommitted.replace(offsets).is_none() {
            self.worker.wake();
            drop(self.mailbox.tried.wait_timeout_while(uncommitted, COMMIT_WAIT, |offsets| offsets.is_some()));
        }
    }
}

fn commit(consumer: &Consumer, topic: &str, next: &[i64]) -> std::result::Result<(), Trouble> {
    let list = offsets::list(topic, next.iter().copied().map(Offset::Offset).enumerate())?;
    Ok(consumer.commit(&list, CommitMode::Sync)?)
}
