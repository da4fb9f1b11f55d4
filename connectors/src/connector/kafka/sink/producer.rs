//! Sends frames as messages, and wraps the steps of a Kafka transaction.
//!
//! The producer's queue is bounded, so a slow broker slows the caller. Every wait can be ended by a request to stop.

use std::io::{self, BufRead};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, bounded};
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _, PurgeConfig, ThreadedProducer};
use rdkafka::{ClientConfig, TopicPartitionList};
use weir_exec::{Error, Result, spawn};

use super::frames::{Frame, read_frame};
use crate::connector::kafka::client::admin;
use crate::connector::kafka::client::connection::{
    ClientCallbacks, FIRST_CONTACT_TIMEOUT, REQUEST_TIMEOUT, RETRY_PAUSE, TopicConnection,
};
use crate::connector::kafka::client::error::{ClientError, ErrorCode, KafkaAttempt, KafkaFailure};
use crate::connector::kafka::client::offsets::partition_count;
use crate::connector::kafka::client::periodic_task::PeriodicTask;
use crate::connector::kafka::topic_ids::TopicIds;

/// The pause between two looks at a queue that is full, or that is being flushed.
const QUEUE_PAUSE: Duration = Duration::from_millis(1);
/// The reason that is given while the queue does not move.
const QUEUE_STUCK: &str = "the broker takes no messages";

/// Offsets that a transaction commits for a consumer group, together with its messages.
pub(crate) struct GroupOffsets {
    pub offsets: TopicPartitionList,
    pub group: ConsumerGroupMetadata,
}

/// A header that is put on messages.
#[derive(Clone, Copy)]
pub(crate) struct MessageHeader<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

/// A librdkafka producer for one topic.
pub(crate) struct TopicProducer {
    connection: Arc<TopicConnection>,
    client: ThreadedProducer<ClientCallbacks>,
    /// Whether anything was queued since the background check last ran.
    has_sent: Arc<AtomicBool>,
}

impl TopicProducer {
    pub(crate) fn new(connection: &Arc<TopicConnection>, config: &ClientConfig) -> Result<TopicProducer> {
        let client = config.create_with_context(connection.callbacks()).map_err(|error| connection.error(error))?;
        Ok(TopicProducer { connection: Arc::clone(connection), client, has_sent: Arc::default() })
    }

    /// Makes the first request, which creates a missing topic if the broker allows that. Then it waits until every
    /// partition is served.
    pub(crate) fn connect(&self) -> Result<()> {
        let hint = "create it: the broker does not do so on demand";
        let ask = |timeout| partition_count(self.client.client(), self.connection.topic(), timeout);
        let partitions = self.connection.connect(FIRST_CONTACT_TIMEOUT, hint, ask)?;
        for partition in 0..partitions as i32 {
            self.await_leader(partition)?;
        }
        Ok(())
    }

    /// Waits until the partition's leader answers for it.
    ///
    /// A new partition is announced before it is served. A broker that refuses a producer's first batch may take its
    /// second (KAFKA-15591), and librdkafka then reports both as delivered.
    fn await_leader(&self, partition: i32) -> Result<()> {
        let ask = || Ok(self.client.client().fetch_watermarks(self.connection.topic(), partition, REQUEST_TIMEOUT)?);
        self.connection.retry(ask).map(drop)
    }

    pub(crate) fn topic_ids(&self) -> std::result::Result<TopicIds, ClientError> {
        admin::topic_ids(self.client.client(), self.connection.topic())
    }

    /// Starts background checks, which run while there are messages to send. They warn if the broker is down, since
    /// nobody may be waiting for those messages, and if the topic has been replaced.
    pub(crate) fn start_checks(&self) -> Result<PeriodicTask> {
        let mut ids = self.connection.retry(|| Ok(self.topic_ids()?))?;
        let connection = Arc::clone(&self.connection);
        let client = self.client.clone();
        let has_sent = Arc::clone(&self.has_sent);
        let mut last_answer = Instant::now();
        PeriodicTask::spawn("kafka-watch", move || {
            // Asking would create a topic that has been deleted, which a sink with nothing to send must not do.
            if has_sent.swap(false, Ordering::Relaxed) || client.in_flight_count() > 0 {
                let current = match admin::topic_ids(client.client(), connection.topic()) {
                    Ok(current) => current,
                    Err(error) => return connection.warn_if_stuck(last_answer, &error.text),
                };
                if let Some(replacement) = ids.replaced_by(&current) {
                    connection.warn(&replacement.accepted_by_sink());
                }
                ids = current;
            }
            last_answer = Instant::now();
        })
    }

    /// Queues every frame of `input`, each with `header` if there is one. `unreadable` words an error in reading
    /// `input`.
    pub(crate) fn send_all(
        &self,
        mut input: impl BufRead,
        header: Option<MessageHeader>,
        unreadable: impl Fn(io::Error) -> Error,
    ) -> KafkaAttempt<()> {
        let mut buffer = Vec::new();
        while let Some(frame) = read_frame(&mut input, &mut buffer).map_err(&unreadable)? {
            self.send(&frame, header)?;
        }
        self.has_sent.store(true, Ordering::Relaxed);
        self.check()
    }

    /// Queues one message, and waits for room in the queue if need be.
    fn send(&self, frame: &Frame, header: Option<MessageHeader>) -> KafkaAttempt<()> {
        let mut record: BaseRecord<[u8], [u8]> = BaseRecord::to(self.connection.topic());
        record.key = frame.key;
        record.payload = frame.value;
        if let Some(MessageHeader { name, value }) = header {
            record.headers = Some(OwnedHeaders::new_with_capacity(1).insert(Header { key: name, value: Some(value) }));
        }

        let mut full_since = None;
        loop {
            match self.client.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(ErrorCode::QueueFull), returned)) => record = returned,
                Err((KafkaError::MessageProduction(code @ ErrorCode::MessageSizeTooLarge), _)) => {
                    let bytes = frame.key.map_or(0, <[u8]>::len) + frame.value.map_or(0, <[u8]>::len);
                    return Err(ClientError { code, text: format!("a message of {bytes} bytes is too large") }.into());
                }
                Err((error, _)) => return Err(self.root_cause(error)),
            }
            self.check()?;
            self.connection.keep_waiting(*full_since.get_or_insert_with(Instant::now), QUEUE_STUCK)?;
            sleep(QUEUE_PAUSE);
        }
    }

    /// Waits until the broker has every message. rdkafka's own `flush` would sleep 100 ms at a time.
    pub(crate) fn flush(&self) -> KafkaAttempt<()> {
        let mut fewest = i32::MAX;
        let mut last_progress = Instant::now();
        loop {
            // The count is taken before the check, since a message leaves it only after its failure has been noted.
            let waiting = self.client.in_flight_count();
            self.check()?;
            if waiting == 0 {
                return Ok(());
            }
            if waiting < fewest {
                fewest = waiting;
                last_progress = Instant::now();
            }
            self.connection.keep_waiting(last_progress, QUEUE_STUCK)?;
            sleep(QUEUE_PAUSE);
        }
    }

    /// Fences every earlier producer with this transactional id, and has the broker finish or abort any transaction
    /// that one left open.
    pub(crate) fn fence(&self) -> KafkaAttempt<()> {
        self.retry_step(|| self.client.init_transactions(REQUEST_TIMEOUT))
    }

    /// Begins a transaction that, if it is committed, also commits `offsets` for `group`.
    pub(crate) fn begin(&self, GroupOffsets { offsets, group }: GroupOffsets) -> KafkaAttempt<()> {
        self.client.begin_transaction().map_err(|error| self.root_cause(error))?;
        // Unlike the other steps, this one cannot be called again after a timeout, so it gets a longer timeout. While
        // the broker is down it ignores even that, and may never return. So it runs on a thread, which is then
        // abandoned.
        let client = self.client.clone();
        let (sender, receiver) = bounded(1);
        let started = Instant::now();
        let ask = move || _ = sender.send(client.send_offsets_to_transaction(&offsets, &group, FIRST_CONTACT_TIMEOUT));
        spawn("kafka-offsets", ask)?;
        loop {
            match receiver.recv_timeout(RETRY_PAUSE) {
                Ok(outcome) => return outcome.map_err(|error| self.root_cause(error)),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::Internal("the thread that sends a transaction's offsets has gone".into()).into());
                }
                Err(RecvTimeoutError::Timeout) if started.elapsed() > FIRST_CONTACT_TIMEOUT + RETRY_PAUSE => {
                    return Err(ClientError::from(ErrorCode::OperationTimedOut).into());
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.connection.keep_waiting(started, "a transaction cannot begin")?
                }
            }
        }
    }

    pub(crate) fn commit(&self) -> KafkaAttempt<()> {
        self.flush()?;
        self.retry_step(|| self.client.commit_transaction(REQUEST_TIMEOUT))
    }

    /// Aborts the open transaction, so that the topic's consumers need not wait for its timeout. If this fails, that
    /// timeout aborts it.
    pub(crate) fn try_to_abort(&self) {
        self.client.purge(PurgeConfig::default().queue());
        let _ = self.client.abort_transaction(REQUEST_TIMEOUT);
    }

    /// Calls `step`, which is one step of a transaction, until it succeeds or fails in a way that is not retriable.
    fn retry_step(&self, step: impl Fn() -> KafkaResult<()>) -> KafkaAttempt<()> {
        let started = Instant::now();
        loop {
            match step() {
                Ok(()) => return Ok(()),
                Err(KafkaError::Transaction(error)) if error.is_retriable() => {
                    let error = ClientError::from(KafkaError::Transaction(error));
                    if error.is_fatal() {
                        return Err(error.into());
                    }
                    self.connection.keep_waiting(started, &error.text)?;
                    self.connection.host.retrying();
                }
                Err(error) => return Err(self.root_cause(error)),
            }
            sleep(RETRY_PAUSE);
        }
    }

    /// Fails if a message could not be delivered, or the producer has had a fatal error.
    fn check(&self) -> KafkaAttempt<()> {
        self.known_error().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Finds the error behind a failed call. Once a message has failed, calls only say that the producer is in the
    /// wrong state.
    fn root_cause(&self, symptom: KafkaError) -> KafkaFailure {
        // The delivery report may still be on its way through the polling thread.
        sleep(RETRY_PAUSE);
        let symptom = ClientError::from(symptom);
        match self.known_error() {
            Some(cause) if !symptom.is_fatal() => cause.into(),
            _ => symptom.into(),
        }
    }

    /// The error that the producer has met, if any. A delivery error that has a hint says the most, and comes first.
    fn known_error(&self) -> Option<ClientError> {
        let fatal = self.client.client().fatal_error().map(|(code, text)| ClientError { code, text });
        match self.client.context().undelivered() {
            Some(refused) if refused.is_fatal() => Some(refused),
            undelivered => fatal.or(undelivered),
        }
    }
}
