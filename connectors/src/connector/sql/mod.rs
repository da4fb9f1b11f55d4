//! MySQL and PostgreSQL tables as sources, as sinks, and as the services of `lookup` stages.
//!
//! weir sends both servers plain SQL text and reads their answers as text, with no prepared statements. So the source
//! and the sink are shared. What differs is in [`dialect`], in the statements that match on the dialect, and in one
//! small module for each client library.

mod connection;
mod dialect;
mod endpoint;
mod mysql_client;
mod parameters;
mod postgres_client;
mod service;
mod sink;
mod source;
mod table;

use weir_planner::DataLocation;

use crate::descriptor::{Connector, Dataset, RedactedOptions, ServiceDescriptor, SinkDescriptor, SourceDescriptor};
pub(crate) use endpoint::SqlEndpoint;
pub(crate) use parameters::TlsMode;
use service::SqlServiceOptions;
use sink::SqlSinkOptions;
use source::SqlSourceOptions;

const MYSQL_EXAMPLE: &str = r#"mysql(env("DB_URL"), table: "sales")"#;
const POSTGRES_EXAMPLE: &str = r#"postgres(env("DB_URL"), table: "sales")"#;

pub(crate) const CONNECTORS: &[Connector] = &[
    Connector {
        name: "mysql",
        title: "MySQL",
        location: DataLocation::Server,
        dataset: mysql_dataset,
        source: Some(SourceDescriptor::new::<SqlSourceOptions>(MYSQL_EXAMPLE)),
        sink: Some(SinkDescriptor::new::<SqlSinkOptions>(MYSQL_EXAMPLE)),
        service: Some(ServiceDescriptor::new::<SqlServiceOptions>()),
    },
    Connector {
        name: "postgres",
        title: "PostgreSQL",
        location: DataLocation::Server,
        dataset: postgres_dataset,
        source: Some(SourceDescriptor::new::<SqlSourceOptions>(POSTGRES_EXAMPLE)),
        sink: Some(SinkDescriptor::new::<SqlSinkOptions>(POSTGRES_EXAMPLE)),
        service: Some(ServiceDescriptor::new::<SqlServiceOptions>()),
    },
];

/// Names the table `database.table` for lineage. The URL gives the database, unless the table's name has one.
fn mysql_dataset(options: &RedactedOptions) -> Dataset {
    let table = options.get("table").unwrap_or_default();
    let mut path = Vec::new();
    if !table.contains('.') {
        path.extend(options.database_in_url());
    }
    path.push(table);
    Dataset::on_server(options, Some(3306), &path)
}

/// Names the table `database.schema.table` for lineage. Unless the table's name has a schema, that is the URL's
/// `schema` parameter, or else `public`.
fn postgres_dataset(options: &RedactedOptions) -> Dataset {
    let table = options.get("table").unwrap_or_default();
    let mut path = Vec::from_iter(options.database_in_url());
    if !table.contains('.') {
        let url = options.target();
        let schema = url.split(['?', '&']).skip(1).find_map(|parameter| parameter.strip_prefix("schema="));
        path.push(schema.unwrap_or("public").into());
    }
    path.push(table);
    Dataset::on_server(options, Some(5432), &path)
}
