//! Publishes to a topic: as rows come without `--state`, and in [transactions](super::transactions) with it.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value as Json;
use weir_exec::{Error, Opening, Publisher, Result};

use super::broker_side_name;
use super::endpoint::Endpoint;
use super::link::Link;
use super::producer::Producer;
use super::transactions::{SinkRules, TransactionalPublisher};
use super::worker::Worker;

pub fn open_publisher(endpoint: Endpoint, rules: SinkRules, opening: &Opening) -> Result<Box<dyn Publisher>> {
    let name = opening.identity.as_deref().map(broker_side_name);
    let config = endpoint.producer_config(name.as_deref(), opening.memory);
    let link = Link::new(endpoint, opening.host);
    let producer = Producer::new(&link, &config)?;
    producer.connect()?;
    Ok(match name {
        Some(name) => Box::new(TransactionalPublisher::open(link, config, producer, &name, rules, opening)?),
        None => Box::new(DirectPublisher { link, _watch: producer.watch()?, producer }),
    })
}

struct DirectPublisher {
    link: Arc<Link>,
    _watch: Worker,
    producer: Producer,
}

impl Publisher for DirectPublisher {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let garbled = |error| Error::Internal(format!("encoded messages cannot be read back: {error}"));
        self.producer.send_all(bytes, None, garbled).map_err(|failure| self.link.error(failure))
    }

    fn finish(&mut self) -> Result<()> {
        self.producer.flush().map_err(|failure| self.link.error(failure))
    }

    fn publish(&mut self, _epoch: u64, _file: &Path, _again: bool) -> Result<()> {
        Err(Error::Internal("a sink without state was to publish".into()))
    }

    fn position(&self) -> Json {
        Json::Null
    }
}
