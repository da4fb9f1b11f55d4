//! MySQL and PostgreSQL tables as sources and sinks.
//!
//! Both are spoken to in SQL text, and answer in text. So all that differs between them is in [`dialect`], in the
//! statements and queries that name it, and in one small module for each client.

mod connection;
mod dialect;
mod endpoint;
mod mysql_client;
mod parameters;
mod postgres_client;
mod sink;
mod source;
mod table;

use weir_planner::DataLocation;

use crate::descriptor::{Connector, Dataset, ShownOptions, SinkDescriptor, SourceDescriptor};
pub use endpoint::Endpoint;
pub use parameters::Tls;
use sink::SqlSinkOptions;
use source::SqlSourceOptions;

const MYSQL_EXAMPLE: &str = r#"mysql(env("DB_URL"), table: "sales")"#;
const POSTGRES_EXAMPLE: &str = r#"postgres(env("DB_URL"), table: "sales")"#;

pub const CONNECTORS: &[Connector] = &[
    Connector {
        name: "mysql",
        title: "MySQL",
        location: DataLocation::Server,
        dataset: mysql_dataset,
        source: Some(SourceDescriptor::new::<SqlSourceOptions>(MYSQL_EXAMPLE)),
        sink: Some(SinkDescriptor::new::<SqlSinkOptions>(MYSQL_EXAMPLE)),
    },
    Connector {
        name: "postgres",
        title: "PostgreSQL",
        location: DataLocation::Server,
        dataset: postgres_dataset,
        source: Some(SourceDescriptor::new::<SqlSourceOptions>(POSTGRES_EXAMPLE)),
        sink: Some(SinkDescriptor::new::<SqlSinkOptions>(POSTGRES_EXAMPLE)),
    },
];

/// The name is `database.table`. The URL gives the database, unless the table's name does.
fn mysql_dataset(shown: &ShownOptions) -> Dataset {
    let table = shown.get("table").unwrap_or_default();
    let mut path = Vec::new();
    if !table.contains('.') {
        path.extend(shown.database_in_url());
    }
    path.push(table);
    Dataset::on_server(shown, Some(3306), &path)
}

/// The name is `database.schema.table`. The URL gives the schema, unless the table's name does.
fn postgres_dataset(shown: &ShownOptions) -> Dataset {
    let table = shown.get("table").unwrap_or_default();
    let mut path = Vec::from_iter(shown.database_in_url());
    if !table.contains('.') {
        let url = shown.target();
        let schema = url.split(['?', '&']).skip(1).find_map(|parameter| parameter.strip_prefix("schema="));
        path.push(schema.unwrap_or("public").into());
    }
    path.push(table);
    Dataset::on_server(shown, Some(5432), &path)
}
