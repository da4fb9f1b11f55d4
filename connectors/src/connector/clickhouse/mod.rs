//! The ClickHouse sink, which sends batched inserts over the HTTP interface.
//!
//! ClickHouse has no transactions, so an insert is made safe to repeat. Rows with a key go to a `ReplacingMergeTree`,
//! in which the highest `_version` of a key wins, and `_deleted` marks a key that has been deleted. A log's rows carry
//! `_writer` and `_row`, by which a retry finds and leaves out those that have arrived already.

mod cells;
mod exception;
mod insert;
mod log;
mod server;
mod sorting_key;
mod table;
mod types;

use weir_exec::{Destination, Opening, Result};
use weir_planner::{Column, DataLocation, Emit, OptionSpec, Options, Sink, SinkInfo, Value};

use crate::descriptor::{Checked, Connector, Dataset, RedactedOptions, SinkConnector, SinkDescriptor, TABLE_OPTIONS};
use crate::net::batches::{BatchOptions, BatchPublisher};
use crate::net::http::{HttpClient, HttpEndpoint};
use cells::CellEncoder;
use insert::Inserter;
use server::ClickHouseClient;
use table::{OWN_COLUMNS, RequiredMergeTree};

const EXAMPLE_URL: &str = "http://user:password@localhost:8123";
/// The default of `batch:`. Each insert makes a data part that ClickHouse has to merge, so few large ones are best.
const DEFAULT_BATCH_ROWS: usize = 100_000;

const EXAMPLE: &str = r#"clickhouse("http://user:password@localhost:8123", table: "sales")"#;

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: "clickhouse",
    title: "ClickHouse",
    location: DataLocation::Server,
    dataset,
    source: None,
    sink: Some(SinkDescriptor::new::<ClickHouseOptions>(EXAMPLE)),
    service: None,
}];

/// Names the table `database.table` for lineage, or `table` if `database:` is not given.
fn dataset(options: &RedactedOptions) -> Dataset {
    Dataset::on_server(options, None, &options.values_of(&["database", "table"]))
}

/// The parsed options of a `clickhouse` sink.
struct ClickHouseOptions {
    endpoint: HttpEndpoint,
    /// How large a batch is, and what happens to a row that is refused.
    batch_options: BatchOptions,
    table: String,
    database: Option<String>,
    /// Whether the flow gives `key:`, and does not leave it to the stream.
    has_key_option: bool,
}

impl SinkConnector for ClickHouseOptions {
    const OPTIONS: &[&[OptionSpec]] = &[
        &[OptionSpec::target("table"), OptionSpec::target("database")],
        HttpEndpoint::OPTIONS,
        BatchOptions::OPTIONS,
        TABLE_OPTIONS,
    ];
    const DELETES_FROM_FINAL_TABLE: bool = true;

    fn parse(options: &Options, columns: &[Column]) -> Checked<Self> {
        let endpoint = HttpEndpoint::new(&options.positional[0], options, EXAMPLE_URL)?;
        let batch_options = BatchOptions::new(options, DEFAULT_BATCH_ROWS)?;
        let table = table_name(options)?.to_string();
        let database = options.read("database", Value::text)?.map(str::to_string);
        if let Some(column) = columns.iter().find(|column| OWN_COLUMNS.contains(&column.name.as_str())) {
            let message = format!("`clickhouse` keeps the name `{}` for a column of its own", column.name);
            return Err(options.span.error(message, "rename the stream's with `select`"));
        }
        Ok(ClickHouseOptions { endpoint, batch_options, table, database, has_key_option: options.get("key").is_some() })
    }

    fn info(&self) -> SinkInfo {
        SinkInfo { by_key: true }
    }

    fn open(self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        let ClickHouseOptions { endpoint, batch_options, table: name, database, has_key_option } = self;
        let retrier = endpoint.retrier(&format!("clickhouse table `{name}`"), opening.host);
        let client = HttpClient::new(endpoint).map_err(|why| retrier.error(why))?;
        let mut server = ClickHouseClient::new(client, database.as_deref());

        // A window's results have a key too, but never change. So they are written as a log, which spares the cost of
        // replacing, unless the flow gives `key:`.
        let key = sink.key.as_deref().filter(|_| sink.emit != Emit::Log || has_key_option);
        let required = RequiredMergeTree { name: &name, database: database.as_deref(), columns, key };
        let table = retrier.connect(|| required.prepare(&server))?;

        let is_forced_async = table.is_modern && !retrier.connect(|| server.turn_off_async_insert())?;
        if key.is_none() && (is_forced_async || table.asks_for_async_insert) {
            let owner = if is_forced_async { "user" } else { "table" };
            retrier.warn(&format!(
                "this {owner}'s settings keep `async_insert` on, so a retry or a crash can double rows"
            ));
        }

        let inserter = Box::new(Inserter::new(server, table, columns, retrier.clone()));
        let publisher = BatchPublisher::new(inserter, retrier, batch_options, &opening)?;
        Ok(Destination::Published(Box::new(CellEncoder), Box::new(publisher)))
    }

    fn statement_to_add(&self, added: &[Column]) -> Option<String> {
        let database = self.database.as_deref();
        Some(RequiredMergeTree { name: &self.table, database, columns: added, key: None }.statement_to_add())
    }
}

/// Reads `table:`, which must not be empty.
fn table_name(options: &Options) -> Checked<&str> {
    let value = options.required("table", r#""sales""#)?;
    match value.text()? {
        "" => Err(value.wrong("a table's name", r#""sales""#)),
        name => Ok(name),
    }
}
