//! Publishes each checkpoint's output exactly once, for a sink with `--state`.
//!
//! librdkafka cannot resume a transaction that another producer began. So whenever the outcome of a transaction is
//! unknown, after a crash or a failed request, the publisher does the same: it fences the old producer, reads the
//! [recorded progress](super::progress), and sends what that does not cover.
//!
//! A checkpoint's output is one file, its outbox, with a frame for each message. It goes in one transaction. If that
//! outlasts its timeout, the outbox goes in parts. Each part is a transaction that records how many of the outbox's
//! bytes have been sent. An epoch here is a checkpoint's number, and never Kafka's producer epoch.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use serde_json::Value as Json;
use weir_exec::{Error, Opening, Publisher, Result};
use weir_planner::Emit;

use super::frames::read_frame;
use super::producer::{MessageHeader, TopicProducer};
use super::progress::{OutboxProgress, PROGRESS_HEADER, ProgressTracker, WHOLE_OUTBOX};
use crate::connector::kafka::client::connection::{RETRY_PAUSE, TopicConnection};
use crate::connector::kafka::client::error::{ErrorCode, KafkaAttempt, KafkaFailure};
use crate::connector::kafka::position::KafkaPosition;
use crate::connector::kafka::topic_ids::TopicIds;

const READ_BUFFER: usize = 256 << 10;
/// After a timeout, the next part is this many times smaller. After a part that was this many times faster than the
/// timeout, the next is twice as large.
const PART_FACTOR: u32 = 4;
/// The size of the first part, for an outbox that an earlier run has begun to send in parts.
const RESUMED_PART_BYTES: u64 = 64 << 10;

const REPLACED_TABLE_HINT: &str = "check `brokers:`; to have the whole table sent again, give the sink a topic of \
    another name; to send only its changes from here on, run with `replaced: resume` on the sink";
const REPLACED_FINAL_HINT: &str = "check `brokers:`; to have the table sent again, give the sink a topic of another \
    name; to send it to this topic only once it differs from the last that was sent, run with `replaced: resume` on \
    the sink";
const REPLACED_LOG_HINT: &str =
    "check `brokers:`; to send the rows from here on to this cluster, run with `replaced: resume` on the sink";

/// What decides whether a sink may go on in a topic that has been replaced by another of the same name.
#[derive(Clone, Copy)]
pub(crate) struct ReplacementPolicy {
    /// What the sink writes. A new topic would lack a table's rows, since neither earlier changes nor the same final
    /// table are sent again.
    pub emit: Emit,
    /// Whether the sink has `replaced: resume`.
    pub accepts_replacement: bool,
}

/// Sends each outbox in one or more Kafka transactions.
pub(crate) struct TransactionalPublisher {
    connection: Arc<TopicConnection>,
    /// The producer's configuration, which is kept for replacing the producer.
    config: ClientConfig,
    policy: ReplacementPolicy,
    producer: TopicProducer,
    tracker: ProgressTracker,
    /// The ids of the topic in which the progress is recorded.
    ids: TopicIds,
    /// A transaction ends with the first message that takes it to this many bytes of the outbox. It starts as
    /// [`WHOLE_OUTBOX`], which is `u64::MAX` and so sets no limit.
    part_bytes: u64,
}

impl TransactionalPublisher {
    /// Fences any earlier run's producer. `name` is the transactional id in `config`, from which `producer` was made.
    pub(crate) fn open(
        connection: Arc<TopicConnection>,
        config: ClientConfig,
        producer: TopicProducer,
        name: &str,
        policy: ReplacementPolicy,
        opening: &Opening,
    ) -> Result<TransactionalPublisher> {
        let saved = opening.position.as_ref().filter(|position| !position.is_null());
        let KafkaPosition { offsets, ids, .. } = saved.map(KafkaPosition::from_json).transpose()?.unwrap_or_default();
        let tracker = ProgressTracker::new(&connection, name, opening.memory, offsets)?;
        let mut publisher =
            TransactionalPublisher { connection, config, policy, producer, tracker, ids, part_bytes: WHOLE_OUTBOX };
        publisher.start_afresh_if_replaced()?;
        publisher.producer.fence().map_err(|failure| publisher.connection.error(failure))?;
        Ok(publisher)
    }

    /// Returns whether the topic has been replaced, and if so forgets the progress in the old one. It fails if the sink
    /// may not go on in the new topic.
    fn start_afresh_if_replaced(&mut self) -> Result<bool> {
        let current = self.connection.retry(|| Ok(self.producer.topic_ids()?))?;
        let replacement = self.ids.replaced_by(&current);
        if let Some(replacement) = &replacement {
            let ReplacementPolicy { emit, accepts_replacement } = self.policy;
            // Whoever deletes a log's topic means its rows to be gone, and the later rows are right without them.
            if (emit != Emit::Log || replacement.is_other_cluster) && !accepts_replacement {
                let hint = match emit {
                    Emit::Changes => REPLACED_TABLE_HINT,
                    Emit::Final { .. } => REPLACED_FINAL_HINT,
                    Emit::Log => REPLACED_LOG_HINT,
                };
                return Err(self.connection.failed(&replacement.description, hint));
            }
            self.connection.warn(&replacement.accepted_by_sink());
            self.tracker.start_afresh()?;
        }
        self.ids = current;
        Ok(replacement.is_some())
    }

    /// Makes a new producer, which fences the old one and so ends any transaction that was left open.
    fn replace_producer(&mut self) -> Result<()> {
        self.connection.retry(|| {
            self.producer = TopicProducer::new(&self.connection, &self.config)?;
            self.producer.fence()
        })
    }

    /// Sends `length` bytes of the outbox, from `start` on, in one transaction that also records `progress`.
    fn transact(&self, file: &Path, start: u64, length: u64, progress: OutboxProgress) -> KafkaAttempt<()> {
        let unreadable = Error::io("read", file);
        let frames = read_from(file, start).map_err(unreadable)?.take(length);
        self.producer.begin(self.tracker.progress_offset(progress)?)?;
        let value = self.tracker.header_value(progress);
        self.producer.send_all(frames, Some(MessageHeader { name: PROGRESS_HEADER, value: &value }), unreadable)?;
        self.producer.commit()
    }

    /// Returns Ok if a transaction of `length` bytes, which failed after `lasted`, is worth a retry. After a timeout,
    /// it makes the parts smaller.
    fn prepare_retry(&mut self, failure: KafkaFailure, length: u64, lasted: Duration) -> Result<()> {
        let timed_out = lasted >= self.connection.endpoint.transaction_timeout();
        match failure {
            // The broker also fences a transaction that takes too long. Any other fencing comes from a second run. To
            // fence that one in turn would have both runs write the same rows.
            KafkaFailure::Kafka(error) if error.is_fenced() && !timed_out => Err(self.connection.failed(
                "another run with a copy of this state has taken over the sink",
                "let only one of them run: both would write the same rows",
            )),
            KafkaFailure::Kafka(error) if !error.is_fatal() => {
                let mut cause = "failed";
                if timed_out || error.code == ErrorCode::MessageTimedOut {
                    cause = "outlasted `transaction.timeout.ms` or `message.timeout.ms`, so its output goes in parts";
                    self.part_bytes = (length / u64::from(PART_FACTOR)).max(1);
                }
                self.connection.host.retrying();
                self.connection.warn_of_retry(&format!("a transaction {cause}: {}", error.text));
                Ok(())
            }
            failure => Err(self.connection.error(failure)),
        }
    }

    /// Notes that all output so far is known to be committed, and warns if a table's topic has gained partitions.
    fn settle(&mut self) {
        // `settled` has an offset for each partition.
        let partitions_before = self.tracker.settled.len();
        self.tracker.settle();
        if self.policy.emit == Emit::Changes {
            self.connection.warn_of_moved_keys(partitions_before, self.tracker.settled.len());
        }
    }
}

fn read_from(file: &Path, start: u64) -> io::Result<BufReader<File>> {
    let mut file = File::open(file)?;
    file.seek(SeekFrom::Start(start))?;
    Ok(BufReader::with_capacity(READ_BUFFER, file))
}

/// The length of the part that begins at `start`: the fewest whole frames that reach `wanted` bytes. `left` is the
/// number of bytes from `start` to the end of the file.
fn part_length(file: &Path, start: u64, left: u64, wanted: u64) -> io::Result<u64> {
    if wanted >= left {
        return Ok(left);
    }
    let mut frames = read_from(file, start)?.take(left);
    let mut buffer = Vec::new();
    while left - frames.limit() < wanted {
        read_frame(&mut frames, &mut buffer)?.ok_or(io::ErrorKind::UnexpectedEof)?;
    }
    Ok(left - frames.limit())
}

impl Publisher for TransactionalPublisher {
    fn write(&mut self, _bytes: &[u8]) -> Result<()> {
        Err(Error::Internal("a sink with state was to write outside a checkpoint".into()))
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn publish(&mut self, epoch: u64, file: &Path, again: bool) -> Result<()> {
        // With `again`, an earlier run may have sent some of this outbox, or all of it and later ones too. `sent`
        // counts the committed bytes, and is `WHOLE_OUTBOX` once that is all of them.
        let mut sent = if again { self.tracker.bytes_sent(&(epoch..=u64::MAX))? } else { 0 };
        if sent == WHOLE_OUTBOX {
            // Later epochs may be in doubt too, so nothing is settled yet.
            return Ok(());
        }
        if sent > 0 {
            self.part_bytes = RESUMED_PART_BYTES;
        }

        let unreadable = Error::io("read", file);
        let size = fs::metadata(file).map_err(unreadable)?.len();
        let mut last_commit_at = Instant::now();
        while sent < size {
            let was_replaced = self.start_afresh_if_replaced()?;
            if was_replaced {
                self.replace_producer()?;
            }

            let length = part_length(file, sent, size - sent, self.part_bytes).map_err(unreadable)?;
            let bytes = if sent + length < size { sent + length } else { WHOLE_OUTBOX };
            let progress = OutboxProgress { epoch, bytes };
            let began = Instant::now();
            let Err(failure) = self.transact(file, sent, length, progress) else {
                if began.elapsed() < self.connection.endpoint.delivery_timeout() / PART_FACTOR {
                    self.part_bytes = self.part_bytes.saturating_mul(2);
                }
                sent = progress.bytes;
                last_commit_at = Instant::now();
                continue;
            };

            // The transaction may have been committed all the same. Only after fencing does Kafka show whether it was.
            self.prepare_retry(failure, length, began.elapsed()).inspect_err(|_| self.producer.try_to_abort())?;
            self.start_afresh_if_replaced()?;
            self.replace_producer()?;
            sent = sent.max(self.tracker.bytes_sent(&(epoch..=epoch))?);
            if sent < size {
                self.connection.keep_waiting(last_commit_at, "transactions keep failing")?;
                sleep(RETRY_PAUSE);
            }
        }
        self.settle();
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        self.settle();
        Ok(())
    }

    fn position(&self) -> Json {
        KafkaPosition::at(self.tracker.settled.clone(), self.ids.clone()).to_json()
    }
}
