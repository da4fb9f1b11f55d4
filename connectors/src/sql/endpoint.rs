//! The server and the table that a connector names, and a connection to them that is made anew after any failure.

use std::path::PathBuf;
use std::time::Duration;

use weir_exec::Opening;
use weir_planner::{Options, Value};

use super::connection::Connection;
use super::dialect::Dialect;
use super::table::TableName;
use super::{mysql_client, postgres_client};
use crate::Checked;
use crate::net::{self, Address, Attempt, Link};

#[derive(Clone)]
pub struct Endpoint {
    pub dialect: Dialect,
    pub address: Address,
    pub table: TableName,
    pub tls: bool,
    pub ca: Option<PathBuf>,
    pub timeout: Duration,
}

impl Endpoint {
    /// Refuses other options than its own and `more`.
    pub fn new(options: &Options, more: &[&str]) -> Checked<Endpoint> {
        let (dialect, schemes) = match options.kind.as_str() {
            "mysql" => (Dialect::MySql, ["mysql", "mariadb"]),
            _ => (Dialect::Postgres, ["postgres", "postgresql"]),
        };
        let names = [["table", "tls", "ca", "timeout"].as_slice(), more].concat();
        options.expect(1, &names, &format!(r#"{}(env("DB_URL"), table: "sales")"#, options.kind))?;
        let (url, example) = (&options.positional[0], format!("{}://user@localhost/database", schemes[0]));
        let address = Address::new(url, &schemes, &example)?;
        if address.user.is_none() || address.path().is_empty() {
            return Err(url.wrong("a URL with a user and a database", &format!("\"{example}\"")));
        }
        let ca = options.read("ca", Value::path)?;
        let is_implied = url_asks_for_tls(&address, url)? || ca.is_some();
        let chosen = options.read("tls", |tls| match tls.bool()? {
            false if is_implied => Err(tls.span.error("`ca:` or the URL asks for TLS", "remove that, or `tls: false`")),
            tls => Ok(tls),
        })?;
        let table = TableName::new(options.required("table", r#""sales""#)?)?;
        Ok(Endpoint { dialect, address, table, tls: chosen.unwrap_or(is_implied), ca, timeout: net::timeout(options)? })
    }

    pub fn link(&self, opening: &Opening) -> Link {
        Link::new(format!("{} table `{}`", self.dialect.kind(), self.table), &self.address, opening.host)
    }
}

/// Hosted databases hand out URLs that say so. Any other parameter would be ignored, so it is refused.
fn url_asks_for_tls(address: &Address, url: &Value) -> Checked<bool> {
    let mut tls = false;
    for (name, value) in address.url.query_pairs() {
        tls = match (&*name, value.to_ascii_lowercase().replace('_', "-").as_str()) {
            ("sslmode" | "ssl-mode", "disable" | "disabled") => false,
            ("sslmode" | "ssl-mode", "require" | "required" | "verify-ca" | "verify-full" | "verify-identity") => true,
            _ => {
                let hint = "only `sslmode=require` and `sslmode=disable` are; use `tls:`, `ca:` and `timeout:`";
                return Err(url.span.error("this URL has a parameter that is not understood", hint));
            }
        };
    }
    Ok(tls)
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
        let mut connection = match (self.connection.take(), self.endpoint.dialect) {
            (Some(connection), _) => connection,
            (None, Dialect::MySql) => mysql_client::connect(&self.endpoint)?,
            (None, Dialect::Postgres) => postgres_client::connect(&self.endpoint)?,
        };
        let value = work(&mut *connection)?;
        self.connection = Some(connection);
        Ok(value)
    }
}
