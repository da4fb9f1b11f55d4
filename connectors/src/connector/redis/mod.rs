//! The Redis sink, which writes rows as hashes or as the members of sorted sets.
//!
//! Every command sets or removes a value, and none increments one. So sending a batch again changes nothing.

mod commands;
mod server;

use weir_exec::{Destination, Error, Opening, Result};
use weir_planner::{Column, DataLocation, OptionSpec, Options, Sink, SinkInfo};

use crate::descriptor::{Checked, Connector, Dataset, RedactedOptions, SinkConnector, SinkDescriptor, TABLE_OPTIONS};
use crate::net::Retrier;
use crate::net::batches::{BatchOptions, BatchPublisher};
use commands::{CommandEncoder, RedisDataType};
use server::{RedisEndpoint, RedisWriter};

const EXAMPLE: &str = r#"redis("redis://localhost:6379", prefix: "user:")"#;
/// The default of `batch:`. It is small, since other clients wait while Redis applies a batch.
const DEFAULT_BATCH_ROWS: usize = 1000;

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: "redis",
    title: "Redis",
    location: DataLocation::Server,
    dataset,
    source: None,
    sink: Some(SinkDescriptor::new::<RedisOptions>(EXAMPLE)),
    service: None,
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
            OptionSpec::harmless("ca"),
            OptionSpec::harmless("timeout"),
        ],
        BatchOptions::OPTIONS,
        TABLE_OPTIONS,
    ];
    const DELETES_FROM_FINAL_TABLE: bool = true;

    fn parse(options: &Options, columns: &[Column]) -> Checked<Self> {
        Ok(RedisOptions {
            endpoint: RedisEndpoint::new(options)?,
            data_type: RedisDataType::new(options, columns)?,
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
        let encoder = CommandEncoder::new(self.data_type, columns, key)?;

        let retrier = Retrier::new("redis", &self.endpoint.address, opening.host);
        let mut server = RedisWriter::new(&self.endpoint).map_err(|why| retrier.error(why))?;
        retrier.connect(|| server.connect_now())?;
        let publisher = BatchPublisher::new(Box::new(server), retrier, self.batch_options, &opening)?;
        Ok(Destination::Published(Box::new(encoder), Box::new(publisher)))
    }
}
