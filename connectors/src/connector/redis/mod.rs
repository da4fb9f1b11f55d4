//! Redis as a sink, which writes rows as hashes or as the members of sorted sets, and as the service of a `lookup`.
//!
//! The sink sets or removes a value, and never increments one. So sending a batch again changes nothing.

mod commands;
mod connection;
mod net_changes;
mod review;
mod server;
mod service;
mod text;

use std::time::Duration;

use weir_dsl::Diagnostic;
use weir_exec::{Destination, Error, Opening, Result};
use weir_planner::physical::Plan;
use weir_planner::{Column, DataLocation, OptionSpec, Options, Sink, SinkInfo};

use crate::descriptor::{
    Checked, Connector, Dataset, RedactedOptions, ServiceDescriptor, SinkConnector, SinkDescriptor, TABLE_OPTIONS,
};
use crate::net::Retrier;
use crate::net::batches::{BatchOptions, BatchPublisher};
use commands::{CommandEncoder, RedisDataType};
use connection::{RedisClient, RedisEndpoint};
use server::RedisWriter;
use service::RedisServiceOptions;

const EXAMPLE: &str = r#"redis("redis://localhost:6379", prefix: "user:")"#;
/// The default of `batch:`. It is small, since other clients wait while Redis applies a batch.
const DEFAULT_BATCH_ROWS: usize = 1000;
/// Redis counts an expiry in milliseconds.
const MIN_TTL_MICROS: i64 = 1000;

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: "redis",
    title: "Redis",
    location: DataLocation::Server,
    dataset,
    source: None,
    sink: Some(SinkDescriptor::new::<RedisOptions>(EXAMPLE)),
    service: Some(ServiceDescriptor::new::<RedisServiceOptions>()),
}];

/// Names the data for lineage: the database's number, if the URL has one, and then the prefix or the sorted set.
fn dataset(options: &RedactedOptions) -> Dataset {
    let mut path = Vec::from_iter(options.database_in_url());
    path.extend(options.values_of(&["prefix", "zset"]));
    Dataset::on_server(options, Some(6379), &path)
}

/// The parsed options of a `redis` sink.
struct RedisOptions {
    endpoint: RedisEndpoint,
    data_type: RedisDataType,
    /// How long a Redis key lives after its latest write. If this is `None`, the sink sets no expiry.
    ttl: Option<Duration>,
    /// How large a batch is, and what happens to a row that is refused.
    batch_options: BatchOptions,
}

impl SinkConnector for RedisOptions {
    const OPTIONS: &[&[OptionSpec]] = &[
        &[
            OptionSpec::target("prefix"),
            OptionSpec::target("zset"),
            OptionSpec::encoding("member"),
            OptionSpec::encoding("score"),
            OptionSpec::harmless("ttl"),
            OptionSpec::harmless("ca"),
            OptionSpec::harmless("timeout"),
        ],
        BatchOptions::OPTIONS,
        TABLE_OPTIONS,
    ];
    const DELETES_FROM_FINAL_TABLE: bool = true;

    fn parse(options: &Options, columns: &[Column]) -> Checked<Self> {
        let ttl = options.read("ttl", |ttl| ttl.duration(MIN_TTL_MICROS))?;
        Ok(RedisOptions {
            endpoint: RedisEndpoint::new(options)?,
            data_type: RedisDataType::new(options, columns)?,
            ttl: ttl.map(|micros| Duration::from_micros(micros.unsigned_abs())),
            batch_options: BatchOptions::new(options, DEFAULT_BATCH_ROWS)?,
        })
    }

    fn info(&self) -> SinkInfo {
        SinkInfo { by_key: true }
    }

    fn open(self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        let key = sink.key.as_deref().ok_or_else(|| {
            Error::outside("`redis` names each row by its key, and this stream has none", "choose one with `key: […]`")
        })?;
        let writes_sorted_sets = matches!(self.data_type, RedisDataType::SortedSets { .. });
        let encoder = CommandEncoder::new(self.data_type, columns, key, self.ttl)?;

        let retrier = Retrier::new("redis", &self.endpoint.address, opening.host);
        let client = RedisClient::new(&self.endpoint).map_err(|why| retrier.error(why))?;
        let mut server = RedisWriter::new(client, writes_sorted_sets);
        retrier.connect(|| server.connect_now())?;
        let publisher = BatchPublisher::new(Box::new(server), retrier, self.batch_options, &opening)?;
        Ok(Destination::Published(Box::new(encoder), Box::new(publisher)))
    }

    fn review(plan: &Plan) -> Checked<Vec<Diagnostic>> {
        Ok(review::growing_set_warnings(plan))
    }
}
