//! Publishes to a topic: as rows come without `--state`, and in one transaction for each checkpoint with it.
//!
//! librdkafka cannot take up a transaction that another producer began. So every doubt, after a crash or after a
//! failed request, is settled the same way: fence the old producer, look for the receipts, and send again if there
//! are none.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use serde_json::Value as Json;
use weir_exec::{Error, Opening, Publisher, Result};

use super::endpoint::Endpoint;
use super::link::{Link, RETRY_PAUSE};
use super::producer::Producer;
use super::receipts::{Receipts, STAMP_HEADER};
use super::trouble::{Attempt, Failure};
use super::worker::Worker;
use super::{broker_side_name, offsets};

const READ_BUFFER: usize = 256 << 10;

pub struct KafkaPublisher {
    link: Arc<Link>,
    config: ClientConfig,
    /// Without `--state`.
    _watch: Option<Worker>,
    producer: Producer,
    /// With `--state`.
    receipts: Option<Receipts>,
}

impl KafkaPublisher {
    pub fn open(endpoint: Endpoint, opening: &Opening) -> Result<KafkaPublisher> {
        let name = opening.identity.as_deref().map(broker_side_name);
        let config = endpoint.producer_config(name.as_deref(), opening.memory);
        let link = Link::new(endpoint, opening.host);
        let producer = Producer::new(&link, &config)?;
        producer.connect()?;
        let Some(name) = name else {
            return Ok(KafkaPublisher { link, config, _watch: Some(producer.watch()?), producer, receipts: None });
        };
        let saved = opening.position.as_ref().filter(|position| !position.is_null());
        let settled = saved.map(offsets::from_position).transpose()?.unwrap_or_default();
        let receipts = Receipts::new(&link, &name, opening.memory, settled)?;
        producer.fence().map_err(|failure| link.error(failure))?;
        Ok(KafkaPublisher { link, config, _watch: None, producer, receipts: Some(receipts) })
    }
}

fn transact(producer: &Producer, receipts: &Receipts, epoch: u64, file: &Path) -> Attempt<()> {
    let unreadable = Error::io("read", file);
    let frames = BufReader::with_capacity(READ_BUFFER, File::open(file).map_err(unreadable)?);
    let (marker, group) = receipts.marker(epoch)?;
    producer.begin(marker, group)?;
    producer.send_all(frames, Some((STAMP_HEADER, receipts.stamp(epoch).as_str())), unreadable)?;
    producer.commit()
}

/// Passes if a transaction that failed after `lasted` is worth another.
fn tolerate(link: &Link, failure: Failure, lasted: Duration) -> Result<()> {
    let timed_out = lasted.as_millis() >= link.endpoint.transaction_timeout_ms() as u128;
    match failure {
        // The broker also fences a transaction that takes too long. Any other fence is a rival's: fencing it in turn
        // would have both runs write the same rows.
        Failure::Kafka(trouble) if trouble.is_fenced() && !timed_out => Err(link.failed(
            "another run with a copy of this state has taken over the sink",
            "let only one of them run: both would write the same rows",
        )),
        Failure::Kafka(trouble) if trouble.remedy().is_none() => {
            let cause = if timed_out { "outlasted `transaction.timeout.ms`" } else { "failed" };
            link.host.retrying();
            link.warn_of_retry(&format!("a transaction {cause}: {}", trouble.text));
            Ok(())
        }
        failure => Err(link.error(failure)),
    }
}

impl Publisher for KafkaPublisher {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let garbled = |error| Error::Internal(format!("encoded messages cannot be read back: {error}"));
        self.producer.send_all(bytes, None, garbled).map_err(|failure| self.link.error(failure))
    }

    fn finish(&mut self) -> Result<()> {
        self.producer.flush().map_err(|failure| self.link.error(failure))
    }

    fn publish(&mut self, epoch: u64, file: &Path, again: bool) -> Result<()> {
        let KafkaPublisher { link, config, producer, receipts, .. } = self;
        let receipts =
            receipts.as_mut().ok_or_else(|| Error::Internal("a sink without state was to publish".into()))?;
        // Later epochs may be in doubt too, so nothing is settled yet.
        if again && receipts.found(&(epoch..=u64::MAX))? {
            return Ok(());
        }
        let started = Instant::now();
        loop {
            let began = Instant::now();
            let Err(failure) = transact(producer, receipts, epoch, file) else { break };
            tolerate(link, failure, began.elapsed()).inspect_err(|_| producer.try_to_abort())?;
            link.persist(|| {
                *producer = Producer::new(link, config)?;
                producer.fence()
            })?;
            if receipts.found(&(epoch..=epoch))? {
                break;
            }
            link.endure(started, "transactions keep failing")?;
            sleep(RETRY_PAUSE);
        }
        receipts.settle();
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        if let Some(receipts) = &mut self.receipts {
            receipts.settle();
        }
        Ok(())
    }

    fn position(&self) -> Json {
        self.receipts.as_ref().map_or(Json::Null, |receipts| offsets::to_position(&receipts.settled))
    }
}
