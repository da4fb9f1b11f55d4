//! The server and the table that a connector names, and a connection to them that is made anew after any failure.

use std::path::PathBuf;
use std::time::Duration;

use weir_exec::Opening;
use weir_planner::{OptionSpec, Options, Value};

use super::connection::{Connection, TLS_HINT};
use super::dialect::Dialect;
use super::parameters::{Parameters, PostgresParameters, Tls};
use super::table::TableName;
use super::{mysql_client, postgres_client};
use crate::descriptor::Checked;
use crate::net::{self, Address, Attempt, Failure, Link};

#[derive(Clone)]
pub struct Endpoint {
    pub dialect: Dialect,
    pub address: Address,
    pub table: TableName,
    pub tls: Tls,
    pub ca: Option<PathBuf>,
    pub timeout: Duration,
    pub postgres: PostgresParameters,
}

impl Endpoint {
    pub const OPTIONS: &[OptionSpec] = &[
        OptionSpec::target("table"),
        OptionSpec::harmless("tls"),
        OptionSpec::harmless("ca"),
        OptionSpec::harmless("timeout"),
    ];

    /// `options` has one value without a name.
    pub fn new(options: &Options) -> Checked<Endpoint> {
        let (dialect, schemes) = match options.kind.as_str() {
            "mysql" => (Dialect::MySql, ["mysql", "mariadb"]),
            _ => (Dialect::Postgres, ["postgres", "postgresql"]),
        };
        let (url, example) = (&options.positional[0], format!("{}://user@localhost/database", schemes[0]));
        let address = Address::new(url, &schemes, &example)?;
        if address.user.is_none() || address.path().is_empty() {
            return Err(url.wrong("a URL with a user and a database", &format!("\"{example}\"")));
        }
        let Parameters { tls: url_tls, ca: url_ca, postgres, .. } = Parameters::new(&address, url, dialect)?;
        let ca = options.read("ca", Value::path)?;
        let implied = if ca.is_some() { Tls::Required } else { url_tls.unwrap_or(Tls::Off) };
        let chosen = options.read("tls", |tls| match tls.bool()? {
            true => Ok(Tls::Required),
            false if implied == Tls::Required => {
                Err(tls.span.error("`ca:` or the URL asks for TLS", "remove that, or `tls: false`"))
            }
            false => Ok(Tls::Off),
        })?;
        let tls = chosen.unwrap_or(implied);
        let ca = ca.or(url_ca).filter(|_| tls != Tls::Off);
        let mut table = TableName::new(options.required("table", r#""sales""#)?)?;
        table.schema = table.schema.or_else(|| postgres.schema.clone());
        Ok(Endpoint { dialect, address, table, tls, ca, timeout: net::timeout(options)?, postgres })
    }

    fn connect(&self) -> Attempt<Box<dyn Connection>> {
        let connect = match self.dialect {
            Dialect::MySql => mysql_client::connect,
            Dialect::Postgres => postgres_client::connect,
        };
        match connect(self, self.tls != Tls::Off) {
            Err(Failure::Lasting { hint, .. }) if self.tls == Tls::Preferred && hint == TLS_HINT => {
                connect(self, false)
            }
            outcome => outcome,
        }
    }

    pub fn link(&self, opening: &Opening) -> Link {
        Link::new(format!("{} table `{}`", self.dialect.kind(), self.table), &self.address, opening.host)
    }
}

pub struct Line {
    endpoint: Endpoint,
    connection: Option<Box<dyn Connection>>,
}

impl Line {
    pub fn new(endpoint: &Endpoint) -> Line {
        Line { endpoint: endpoint.clone(), connection: None }
    }

    /// If `work` fails the connection is closed, which rolls back whatever it had begun.
    pub fn with<T>(&mut self, work: impl FnOnce(&mut dyn Connection) -> Attempt<T>) -> Attempt<T> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.endpoint.connect()?,
        };
        let value = work(&mut *connection)?;
        self.connection = Some(connection);
        Ok(value)
    }
}
