//! Sends frames as messages. Its queue is bounded, so a slow broker slows the caller.

use std::io::{self, BufRead};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crossbeam_channel::bounded;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _, PurgeConfig, ThreadedProducer};
use rdkafka::{ClientConfig, TopicPartitionList};
use weir_exec::{Error, Result, spawn};

use super::frames::{Frame, read_frame};
use super::ids::TopicIds;
use super::link::{FIRST_CONTACT, Link, Listener, REQUEST_TIMEOUT, RETRY_PAUSE};
use super::offsets::partition_count;
use super::trouble::{Attempt, Code, Failure, Trouble};
use super::worker::Worker;

const QUEUE_PAUSE: Duration = Duration::from_millis(1);
const NOT_TAKEN: &str = "the broker takes no messages";

pub struct Producer {
    link: Arc<Link>,
    client: ThreadedProducer<Listener>,
    /// Whether anything was queued since the watch last looked.
    has_sent: Arc<AtomicBool>,
}

impl Producer {
    pub fn new(link: &Arc<Link>, config: &ClientConfig) -> Result<Producer> {
        let client = config.create_with_context(link.listener()).map_err(|error| link.error(error))?;
        Ok(Producer { link: Arc::clone(link), client, has_sent: Arc::default() })
    }

    /// Makes first contact, and has the topic created if it is missing.
    pub fn connect(&self) -> Result<()> {
        let hint = "create it: the broker does not do so on demand";
        let ask = |timeout| partition_count(self.client.client(), self.link.topic(), timeout);
        let partitions = self.link.connect(FIRST_CONTACT, hint, ask)?;
        (0..partitions as i32).try_for_each(|partition| self.await_leader(partition))
    }

    /// A new partition is announced before it is served. A broker that refuses a producer's first batch may take its
    /// second (KAFKA-15591), and librdkafka then reports both as delivered.
    fn await_leader(&self, partition: i32) -> Result<()> {
        let ask = || Ok(self.client.client().fetch_watermarks(self.link.topic(), partition, REQUEST_TIMEOUT)?);
        self.link.persist(ask).map(drop)
    }

    pub fn topic_ids(&self) -> std::result::Result<TopicIds, Trouble> {
        TopicIds::look_up(self.client.client(), self.link.topic())
    }

    /// Warns when the broker is away while messages are queued, though nobody may be waiting for them, and when the
    /// topic has been replaced.
    pub fn watch(&self) -> Result<Worker> {
        let mut ids = self.link.persist(|| Ok(self.topic_ids()?))?;
        let (link, client, has_sent) = (Arc::clone(&self.link), self.client.clone(), Arc::clone(&self.has_sent));
        let mut answered = Instant::now();
        Worker::spawn("kafka-watch", move || {
            // Asking would create a topic that has been deleted, which a sink with nothing to send must not do.
            if has_sent.swap(false, Ordering::Relaxed) || client.in_flight_count() > 0 {
                let current = match TopicIds::look_up(client.client(), link.topic()) {
                    Ok(current) => current,
                    Err(trouble) => return link.warn_if_stuck(answered, &trouble.text),
                };
                if let Some(replacement) = ids.replaced_by(&current) {
                    link.warn(&replacement.accepted_by_sink());
                }
                ids = current;
            }
            answered = Instant::now();
        })
    }

    /// Queues every frame of `input`, each with `header` if there is one.
    pub fn send_all(
        &self,
        mut input: impl BufRead,
        header: Option<(&str, &str)>,
        unreadable: impl Fn(io::Error) -> Error,
    ) -> Attempt<()> {
        let mut buffer = Vec::new();
        while let Some(frame) = read_frame(&mut input, &mut buffer).map_err(&unreadable)? {
            self.send(&frame, header)?;
        }
        self.has_sent.store(true, Ordering::Relaxed);
        self.check()
    }

    fn send(&self, frame: &Frame, header: Option<(&str, &str)>) -> Attempt<()> {
        let mut record: BaseRecord<[u8], [u8]> = BaseRecord::to(self.link.topic());
        record.key = frame.key;
        record.payload = frame.value;
        record.headers =
            header.map(|(key, value)| OwnedHeaders::new_with_capacity(1).insert(Header { key, value: Some(value) }));
        let mut full_since = None;
        loop {
            match self.client.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), returned)) => record = returned,
                Err((KafkaError::MessageProduction(code @ Code::MessageSizeTooLarge), _)) => {
                    let bytes = frame.key.map_or(0, <[u8]>::len) + frame.value.map_or(0, <[u8]>::len);
                    return Err(Trouble { code, text: format!("a message of {bytes} bytes is too large") }.into());
                }
                Err((error, _)) => return Err(self.root_cause(error)),
            }
            self.check()?;
            self.link.endure(*full_since.get_or_insert_with(Instant::now), NOT_TAKEN)?;
            sleep(QUEUE_PAUSE);
        }
    }

    /// Waits until the broker has every message. rdkafka's own `flush` would sleep 100 ms at a time.
    pub fn flush(&self) -> Attempt<()> {
        let (mut fewest, mut moved) = (i32::MAX, Instant::now());
        loop {
            // Counted first: a message leaves the count only after its failure has been noted.
            let waiting = self.client.in_flight_count();
            self.check()?;
            if waiting == 0 {
                return Ok(());
            } else if waiting < fewest {
                (fewest, moved) = (waiting, Instant::now());
            }
            self.link.endure(moved, NOT_TAKEN)?;
            sleep(QUEUE_PAUSE);
        }
    }

    /// Shuts out every earlier producer with this transactional id, and settles the transaction that it left open.
    pub fn fence(&self) -> Attempt<()> {
        self.resumed(|| self.client.init_transactions(REQUEST_TIMEOUT))
    }

    /// Begins a transaction that, if it is committed, also commits `offsets` for `group`.
    pub fn begin(&self, offsets: TopicPartitionList, group: ConsumerGroupMetadata) -> Attempt<()> {
        self.client.begin_transaction().map_err(|error| self.root_cause(error))?;
        // Unlike the other steps, this one cannot be taken up again after a timeout, so it gets a longer one. While
        // the broker is away it ignores even that, and may never return. Then its thread is left behind.
        let (client, (answer, answered), started) = (self.client.clone(), bounded(1), Instant::now());
        let ask = move || _ = answer.send(client.send_offsets_to_transaction(&offsets, &group, FIRST_CONTACT));
        spawn("kafka-offsets", ask)?;
        loop {
            match answered.recv_timeout(RETRY_PAUSE) {
                Ok(outcome) => return outcome.map_err(|error| self.root_cause(error)),
                Err(_) if started.elapsed() > FIRST_CONTACT + RETRY_PAUSE => {
                    return Err(Trouble::from(Code::OperationTimedOut).into());
                }
                Err(_) => self.link.endure(started, "a transaction cannot begin")?,
            }
        }
    }

    pub fn commit(&self) -> Attempt<()> {
        self.flush()?;
        self.resumed(|| self.client.commit_transaction(REQUEST_TIMEOUT))
    }

    /// Spares the topic's readers the wait for the transaction's timeout, which settles it if this fails.
    pub fn try_to_abort(&self) {
        self.client.purge(PurgeConfig::default().queue());
        let _ = self.client.abort_transaction(REQUEST_TIMEOUT);
    }

    /// Calls `step` until it has an outcome.
    fn resumed(&self, step: impl Fn() -> KafkaResult<()>) -> Attempt<()> {
        let started = Instant::now();
        loop {
            match step() {
                Ok(()) => return Ok(()),
                Err(KafkaError::Transaction(error)) if error.is_retriable() => {
                    let trouble = Trouble::from(KafkaError::Transaction(error));
                    if trouble.remedy().is_some() {
                        return Err(trouble.into());
                    }
                    self.link.endure(started, &trouble.text)?;
                    self.link.host.retrying();
                }
                Err(error) => return Err(self.root_cause(error)),
            }
            sleep(RETRY_PAUSE);
        }
    }

    fn check(&self) -> Attempt<()> {
        self.known_trouble().map_or(Ok(()), |trouble| Err(trouble.into()))
    }

    /// Once a message has failed, calls only say that the producer is in the wrong state.
    fn root_cause(&self, symptom: KafkaError) -> Failure {
        // The report is on its way through the polling thread.
        sleep(RETRY_PAUSE);
        let symptom = Trouble::from(symptom);
        self.known_trouble().filter(|_| symptom.remedy().is_none()).unwrap_or(symptom).into()
    }

    fn known_trouble(&self) -> Option<Trouble> {
        let fatal = self.client.client().fatal_error().map(|(code, text)| Trouble { code, text });
        match self.client.context().undelivered() {
            Some(refused) if refused.remedy().is_some() => Some(refused),
            undelivered => fatal.or(undelivered),
        }
    }
}
