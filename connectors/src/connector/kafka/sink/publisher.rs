//! Opens the publisher of a Kafka sink, and holds the one for a run without `--state`.
//!
//! That one sends rows as they come. With `--state`, they go in [transactions](super::transactions).

use std::path::Path;
use std::sync::Arc;

use serde_json::Value as Json;
use weir_exec::{Error, Opening, Publisher, Result};

use super::producer::TopicProducer;
use super::transactions::{ReplacementPolicy, TransactionalPublisher};
use crate::connector::kafka::broker_side_name;
use crate::connector::kafka::client::connection::TopicConnection;
use crate::connector::kafka::client::endpoint::KafkaEndpoint;
use crate::connector::kafka::client::periodic_task::PeriodicTask;

/// Connects to the topic, and gives the publisher that suits the run.
pub(crate) fn open_publisher(
    endpoint: KafkaEndpoint,
    policy: ReplacementPolicy,
    opening: &Opening,
) -> Result<Box<dyn Publisher>> {
    let name = opening.identity.as_deref().map(broker_side_name);
    let config = endpoint.producer_config(name.as_deref(), opening.memory);
    let connection = TopicConnection::new(endpoint, opening.host);
    let producer = TopicProducer::new(&connection, &config)?;
    producer.connect()?;
    Ok(match name {
        Some(name) => Box::new(TransactionalPublisher::open(connection, config, producer, &name, policy, opening)?),
        None => Box::new(DirectPublisher { connection, checks: producer.start_checks()?, producer }),
    })
}

/// Publishes without transactions, for a run that has no checkpoints.
struct DirectPublisher {
    connection: Arc<TopicConnection>,
    /// The background checks of [`TopicProducer::start_checks`] last as long as this does.
    checks: PeriodicTask,
    producer: TopicProducer,
}

impl Publisher for DirectPublisher {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.checks.check_alive()?;
        let garbled = |error| Error::Internal(format!("encoded messages cannot be read back: {error}"));
        self.producer.send_all(bytes, None, garbled).map_err(|failure| self.connection.error(failure))
    }

    fn finish(&mut self) -> Result<()> {
        self.producer.flush().map_err(|failure| self.connection.error(failure))?;
        self.checks.check_alive()
    }

    fn publish(&mut self, _epoch: u64, _file: &Path, _again: bool) -> Result<()> {
        Err(Error::Internal("a sink without state was to publish".into()))
    }

    fn position(&self) -> Json {
        Json::Null
    }
}
