//! The options that the source and the sink share: which server and table to use, and how to connect.
//!
//! A connection is never used again after a failure, so a retry cannot land in a half-finished transaction.

use std::path::PathBuf;
use std::time::Duration;

use weir_exec::Opening;
use weir_planner::{OptionSpec, Options, Value};

use super::connection::{Connection, TLS_HINT};
use super::dialect::SqlDialect;
use super::parameters::{PostgresParameters, TlsMode, UrlParameters};
use super::table::TableName;
use super::{mysql_client, postgres_client};
use crate::descriptor::Checked;
use crate::net::{self, Address, Attempt, Failure, Retrier};

/// A table, and all that is needed to connect to its server.
#[derive(Clone)]
pub(crate) struct SqlEndpoint {
    pub dialect: SqlDialect,
    pub address: Address,
    pub table: TableName,
    pub tls: TlsMode,
    /// The file with the certificate authority to trust. It is `None` when TLS is off.
    pub ca: Option<PathBuf>,
    /// How long to wait for the server's answer.
    pub timeout: Duration,
    /// The URL parameters that only PostgreSQL has. For MySQL they keep their defaults.
    pub postgres: PostgresParameters,
}

impl SqlEndpoint {
    pub(crate) const OPTIONS: &[OptionSpec] = &[
        OptionSpec::target("table"),
        OptionSpec::harmless("tls"),
        OptionSpec::harmless("ca"),
        OptionSpec::harmless("timeout"),
    ];

    /// Parses the URL and [`SqlEndpoint::OPTIONS`]. The caller has checked that there is exactly one value without a
    /// name.
    pub(crate) fn new(options: &Options) -> Checked<SqlEndpoint> {
        let (dialect, schemes) = match options.kind.as_str() {
            "mysql" => (SqlDialect::MySql, ["mysql", "mariadb"]),
            _ => (SqlDialect::Postgres, ["postgres", "postgresql"]),
        };
        let url = &options.positional[0];
        let example = format!("{}://user@localhost/database", schemes[0]);
        let address = Address::new(url, &schemes, &example)?;
        if address.user.is_none() || address.path().is_empty() {
            return Err(url.wrong("a URL with a user and a database", &format!("\"{example}\"")));
        }

        let UrlParameters { tls: url_tls, ca: url_ca, postgres, .. } = UrlParameters::new(&address, url, dialect)?;
        let ca = options.read("ca", Value::path)?;
        let implied = if ca.is_some() { TlsMode::Required } else { url_tls.unwrap_or(TlsMode::Off) };
        let chosen = options.read("tls", |tls| {
            if tls.bool()? {
                Ok(TlsMode::Required)
            } else if implied == TlsMode::Required {
                Err(tls.span.error("`ca:` or the URL asks for TLS", "remove that, or `tls: false`"))
            } else {
                Ok(TlsMode::Off)
            }
        })?;
        let tls = chosen.unwrap_or(implied);
        let ca = ca.or(url_ca).filter(|_| tls != TlsMode::Off);

        let mut table = TableName::new(options.required("table", r#""sales""#)?)?;
        table.schema = table.schema.or_else(|| postgres.schema.clone());
        Ok(SqlEndpoint { dialect, address, table, tls, ca, timeout: net::timeout(options)?, postgres })
    }

    /// Opens a connection. If TLS is only preferred and fails, it connects again without TLS.
    pub(super) fn connect(&self) -> Attempt<Box<dyn Connection>> {
        let connect = match self.dialect {
            SqlDialect::MySql => mysql_client::connect,
            SqlDialect::Postgres => postgres_client::connect,
        };
        match connect(self, self.tls) {
            Err(Failure::Permanent { hint, .. }) if self.tls == TlsMode::Preferred && hint == TLS_HINT => {
                connect(self, TlsMode::Off)
            }
            outcome => outcome,
        }
    }

    /// Makes the handle that retries requests, and that names this table and server in errors and warnings.
    pub(crate) fn retrier(&self, opening: &Opening) -> Retrier {
        Retrier::new(format!("{} table `{}`", self.dialect.connector_name(), self.table), &self.address, opening.host)
    }
}

/// A connection that is opened on first use, and opened again after any failure.
pub(crate) struct LazyConnection {
    endpoint: SqlEndpoint,
    connection: Option<Box<dyn Connection>>,
}

impl LazyConnection {
    pub(crate) fn new(endpoint: &SqlEndpoint) -> LazyConnection {
        LazyConnection { endpoint: endpoint.clone(), connection: None }
    }

    /// Runs `work` on the connection. If `work` fails the connection is closed, which rolls back any open transaction.
    pub(crate) fn with<T>(&mut self, work: impl FnOnce(&mut dyn Connection) -> Attempt<T>) -> Attempt<T> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.endpoint.connect()?,
        };
        let value = work(&mut *connection)?;
        self.connection = Some(connection);
        Ok(value)
    }
}
