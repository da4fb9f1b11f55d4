//! Publishes each checkpoint's output exactly once, for a sink with `--state`.
//!
//! librdkafka cannot take up a transaction that another producer began. So every doubt, after a crash or after a
//! failed request, is settled the same way: fence the old producer, look for the receipts, and send what they do not
//! cover.
//!
//! An outbox goes in one transaction. If that outlasts its timeout, the outbox goes in parts, each a transaction whose
//! receipts say how many of the outbox's bytes have been sent.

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
use super::ids::TopicIds;
use super::link::{Link, RETRY_PAUSE};
use super::position::Position;
use super::producer::Producer;
use super::receipts::{Receipt, Receipts, STAMP_HEADER, WHOLE};
use super::trouble::{Attempt, Code, Failure};

const READ_BUFFER: usize = 256 << 10;
/// A part is cut by this factor when it times out, and is doubled when it takes less than this share of the timeout.
const PART_FACTOR: u32 = 4;
/// The first part of an outbox that an earlier run has begun to send in parts.
const RESUMED_PART_BYTES: u64 = 64 << 10;

const REPLACED_TABLE_HINT: &str = "check `brokers:`; to have the whole table sent again, give the sink a topic of \
    another name; to send only its changes from here on, run with `replaced: resume` on the sink";
const REPLACED_FINAL_HINT: &str = "check `brokers:`; to have the table sent again, give the sink a topic of another \
    name; to send it to this topic only once it differs from the last that was sent, run with `replaced: resume` on \
    the sink";
const REPLACED_LOG_HINT: &str =
    "check `brokers:`; to send the rows from here on to this cluster, run with `replaced: resume` on the sink";

/// What decides whether a sink may go on in a topic that has changed.
#[derive(Clone, Copy)]
pub struct SinkRules {
    /// A new topic would lack a table's rows: neither earlier changes nor the same final table are sent again.
    pub emit: Emit,
    /// Whether it has `replaced: resume`.
    pub accepts_replacement: bool,
}

pub struct TransactionalPublisher {
    link: Arc<Link>,
    config: ClientConfig,
    rules: SinkRules,
    producer: Producer,
    receipts: Receipts,
    /// Of the topic that the receipts are in.
    ids: TopicIds,
    /// A transaction ends with the first message that takes it to this many bytes of the outbox.
    part_bytes: u64,
}

impl TransactionalPublisher {
    /// `name` is the transactional id in `config`, from which `producer` was made.
    pub fn open(
        link: Arc<Link>,
        config: ClientConfig,
        producer: Producer,
        name: &str,
        rules: SinkRules,
        opening: &Opening,
    ) -> Result<TransactionalPublisher> {
        let saved = opening.position.as_ref().filter(|position| !position.is_null());
        let Position { offsets, ids, .. } = saved.map(Position::from_json).transpose()?.unwrap_or_default();
        let receipts = Receipts::new(&link, name, opening.memory, offsets)?;
        let mut publisher = TransactionalPublisher { link, config, rules, producer, receipts, ids, part_bytes: WHOLE };
        publisher.start_afresh_if_replaced()?;
        publisher.producer.fence().map_err(|failure| publisher.link.error(failure))?;
        Ok(publisher)
    }

    /// If the topic has been replaced, this drops the receipts of the old one and gives true, or fails if the sink may
    /// not go on.
    fn start_afresh_if_replaced(&mut self) -> Result<bool> {
        let current = self.link.persist(|| Ok(self.producer.topic_ids()?))?;
        let replacement = self.ids.replaced_by(&current);
        if let Some(replacement) = &replacement {
            let SinkRules { emit, accepts_replacement } = self.rules;
            // Whoever deletes a log's topic means its rows to be gone, and the later rows are right without them.
            if (emit != Emit::Log || replacement.is_other_cluster) && !accepts_replacement {
                let hint = match emit {
                    Emit::Changes => REPLACED_TABLE_HINT,
                    Emit::Final { .. } => REPLACED_FINAL_HINT,
                    Emit::Log => REPLACED_LOG_HINT,
                };
                return Err(self.link.failed(&replacement.description, hint));
            }
            self.link.warn(&replacement.accepted_by_sink());
            self.receipts.start_afresh()?;
        }
        self.ids = current;
        Ok(replacement.is_some())
    }

    /// Settles whatever the old producer left open.
    fn replace_producer(&mut self) -> Result<()> {
        self.link.persist(|| {
            self.producer = Producer::new(&self.link, &self.config)?;
            self.producer.fence()
        })
    }

    /// Sends `length` bytes of the outbox from `start`.
    fn transact(&self, file: &Path, start: u64, length: u64, receipt: Receipt) -> Attempt<()> {
        let unreadable = Error::io("read", file);
        let frames = read_from(file, start).map_err(unreadable)?.take(length);
        let (marker, group) = self.receipts.marker(receipt)?;
        self.producer.begin(marker, group)?;
        self.producer.send_all(frames, Some((STAMP_HEADER, self.receipts.stamp(receipt).as_str())), unreadable)?;
        self.producer.commit()
    }

    /// Passes if a transaction of `length` bytes that failed after `lasted` is worth another.
    fn tolerate(&mut self, failure: Failure, length: u64, lasted: Duration) -> Result<()> {
        let timed_out = lasted >= self.link.endpoint.transaction_timeout();
        match failure {
            // The broker also fences a transaction that takes too long. Any other fence is a rival's: fencing it in
            // turn would have both runs write the same rows.
            Failure::Kafka(trouble) if trouble.is_fenced() && !timed_out => Err(self.link.failed(
                "another run with a copy of this state has taken over the sink",
                "let only one of them run: both would write the same rows",
            )),
            Failure::Kafka(trouble) if trouble.remedy().is_none() => {
                let mut cause = "failed";
                if timed_out || trouble.code == Code::MessageTimedOut {
                    cause = "outlasted `transaction.timeout.ms` or `message.timeout.ms`, so its output goes in parts";
                    self.part_bytes = (length / u64::from(PART_FACTOR)).max(1);
                }
                self.link.host.retrying();
                self.link.warn_of_retry(&format!("a transaction {cause}: {}", trouble.text));
                Ok(())
            }
            failure => Err(self.link.error(failure)),
        }
    }

    /// Notes that no output is in doubt.
    fn settle(&mut self) {
        let known = self.receipts.settled.len();
        self.receipts.settle();
        if self.rules.emit == Emit::Changes {
            self.link.warn_of_moved_keys(known, self.receipts.settled.len());
        }
    }
}

fn read_from(file: &Path, start: u64) -> io::Result<BufReader<File>> {
    let mut file = File::open(file)?;
    file.seek(SeekFrom::Start(start))?;
    Ok(BufReader::with_capacity(READ_BUFFER, file))
}

/// The length of the whole frames from `start` on that first reach `wanted` bytes, of the `left` that there are.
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
        let mut sent = if again { self.receipts.bytes_sent(&(epoch..=u64::MAX))? } else { 0 };
        if sent == WHOLE {
            // Later epochs may be in doubt too, so nothing is settled yet.
            return Ok(());
        } else if sent > 0 {
            self.part_bytes = RESUMED_PART_BYTES;
        }
        let unreadable = Error::io("read", file);
        let size = fs::metadata(file).map_err(unreadable)?.len();
        let mut moved = Instant::now();
        while sent < size {
            let was_replaced = self.start_afresh_if_replaced()?;
            if was_replaced {
                self.replace_producer()?;
            }
            let length = part_length(file, sent, size - sent, self.part_bytes).map_err(unreadable)?;
            let receipt = Receipt { epoch, bytes: if sent + length < size { sent + length } else { WHOLE } };
            let began = Instant::now();
            let Err(failure) = self.transact(file, sent, length, receipt) else {
                if began.elapsed() < self.link.endpoint.delivery_timeout() / PART_FACTOR {
                    self.part_bytes = self.part_bytes.saturating_mul(2);
                }
                sent = receipt.bytes;
                moved = Instant::now();
                continue;
            };
            self.tolerate(failure, length, began.elapsed()).inspect_err(|_| self.producer.try_to_abort())?;
            self.start_afresh_if_replaced()?;
            self.replace_producer()?;
            sent = sent.max(self.receipts.bytes_sent(&(epoch..=epoch))?);
            if sent < size {
                self.link.endure(moved, "transactions keep failing")?;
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
        Position::at(self.receipts.settled.clone(), self.ids.clone()).to_json()
    }
}
