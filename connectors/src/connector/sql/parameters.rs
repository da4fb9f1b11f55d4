//! The parameters after the `?` of a database's URL, as hosted services and other clients spell them.
//!
//! Each one is obeyed, or is known to tune only another client, or is refused. None turns off the checks of TLS.

use std::path::PathBuf;

use serde_json::{Map, Value as Json};
use tokio_postgres::config::ChannelBinding;
use weir_planner::Value;

use super::dialect::Dialect;
use crate::descriptor::Checked;
use crate::net::Address;

/// These tune another client's pool, caches, waits or handshake, or tell a service where the URL came from. They
/// change neither the server nor the rows.
const IGNORED: &[&str] = &[
    "allowpublickeyretrieval",
    "autoreconnect",
    "characterencoding",
    "charset",
    "connectionlimit",
    "connecttimeout",
    "interpolateparams",
    "keepalives",
    "keepalivescount",
    "keepalivesidle",
    "keepalivesinterval",
    "parsetime",
    "pgbouncer",
    "pooltimeout",
    "preparethreshold",
    "reconnect",
    "sockettimeout",
    "sslnegotiation",
    "statementcachesize",
    "supa",
    "tcpusertimeout",
    "uselibpqcompat",
    "useunicode",
    "workaround",
];

/// From the laxest to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tls {
    Off,
    /// TLS is used if the server offers it with a certificate that is trusted.
    Preferred,
    Required,
}

/// What `target_session_attrs` demands of the server.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum TargetSession {
    #[default]
    Any,
    ReadWrite,
    ReadOnly,
    /// The server is not in recovery. Its sessions may still be read-only.
    Primary,
}

#[derive(Clone, Default)]
pub struct Parameters {
    /// None if the URL does not say.
    pub tls: Option<Tls>,
    /// The file with the authority's certificate.
    pub ca: Option<PathBuf>,
    pub postgres: PostgresParameters,
    /// Whether a parameter about certificates was given. It asks for TLS, unless another one turns TLS off.
    implies_tls: bool,
}

#[derive(Clone, Default)]
pub struct PostgresParameters {
    pub channel_binding: Option<ChannelBinding>,
    pub target_session: TargetSession,
    /// Sent to the server at the login. Some services find the user's database by them.
    pub options: Option<String>,
    pub application_name: Option<String>,
    /// The schema of a table whose name has none.
    pub schema: Option<String>,
}

impl Parameters {
    /// `url` is the value that `address` was read from.
    pub fn new(address: &Address, url: &Value, dialect: Dialect) -> Checked<Parameters> {
        let mut parameters = Parameters::default();
        for (name, value) in address.url.query_pairs() {
            if parameters.take(&plain(&name), &value, url, dialect).is_none() {
                return refuse(&name, address, url);
            }
        }
        if parameters.implies_tls && parameters.tls != Some(Tls::Off) {
            parameters.tls = Some(Tls::Required);
        }
        if parameters.postgres.channel_binding == Some(ChannelBinding::Require) {
            if parameters.tls == Some(Tls::Off) {
                let problem = "this URL turns TLS off, and `channel_binding=require` needs it";
                return Err(url.span.error(problem, "remove one of the two parameters"));
            }
            parameters.tls = Some(Tls::Required);
        }
        Ok(parameters)
    }

    /// Gives None if the name or the value is not understood.
    fn take(&mut self, name: &str, value: &str, url: &Value, dialect: Dialect) -> Option<()> {
        match (name, plain(value).as_str()) {
            ("ssl", _) if is_tls_object(value) => self.tls = Some(Tls::Required),
            ("sslmode" | "ssl" | "tls" | "usessl", mode) => self.tls = self.tls.max(Some(tls_mode(mode)?)),
            ("sslaccept", "strict" | "acceptinvalidcerts") => self.implies_tls = true,
            ("requiressl" | "sslverifycert" | "sslverifyidentity" | "verifyservercertificate", flag) => {
                self.implies_tls |= tls_mode(flag)? == Tls::Required;
            }
            ("sslrootcert" | "sslca", _) => {
                self.ca = (value != "system").then(|| url.folder().join(value));
                self.implies_tls = true;
            }
            _ if IGNORED.contains(&name) => {}
            _ if dialect == Dialect::Postgres => return self.postgres.take(name, value),
            _ => return None,
        }
        Some(())
    }
}

impl PostgresParameters {
    fn take(&mut self, name: &str, value: &str) -> Option<()> {
        match (name, plain(value).as_str()) {
            ("channelbinding", "require") => self.channel_binding = Some(ChannelBinding::Require),
            ("channelbinding", "prefer") => self.channel_binding = Some(ChannelBinding::Prefer),
            ("channelbinding", "disable") => self.channel_binding = Some(ChannelBinding::Disable),
            ("targetsessionattrs", "any") => self.target_session = TargetSession::Any,
            ("targetsessionattrs", "readwrite") => self.target_session = TargetSession::ReadWrite,
            ("targetsessionattrs", "primary") => self.target_session = TargetSession::Primary,
            ("targetsessionattrs", "readonly") => self.target_session = TargetSession::ReadOnly,
            ("gssencmode", "disable" | "prefer") => {}
            ("clientencoding", "utf8") => {}
            (_, _) if value.is_empty() || value.contains('\0') => return None,
            ("options", _) => self.options = Some(value.to_string()),
            ("applicationname", _) => self.application_name = Some(value.to_string()),
            ("schema", _) => self.schema = Some(value.to_string()),
            _ => return None,
        }
        Some(())
    }
}

/// Clients differ in how they join words, as in `ssl-mode`, `ssl_mode` and `sslMode`.
fn plain(word: &str) -> String {
    word.to_ascii_lowercase().replace(['-', '_'], "")
}

fn tls_mode(mode: &str) -> Option<Tls> {
    match mode {
        "disable" | "disabled" | "false" | "0" => Some(Tls::Off),
        "allow" | "prefer" | "preferred" => Some(Tls::Preferred),
        "require" | "required" | "true" | "1" | "noverify" | "skipverify" => Some(Tls::Required),
        "verifyca" | "verifyfull" | "verifyidentity" => Some(Tls::Required),
        _ => None,
    }
}

/// URLs that are made for Node.js ask for TLS with `ssl={"rejectUnauthorized":true}`.
fn is_tls_object(value: &str) -> bool {
    serde_json::from_str::<Map<String, Json>>(value)
        .is_ok_and(|object| object.keys().all(|key| key == "rejectUnauthorized"))
}

fn refuse(name: &str, address: &Address, url: &Value) -> Checked<Parameters> {
    let hint = match plain(name).as_str() {
        "user" | "password" | "host" | "port" | "dbname" => {
            "put the login, the host, the port and the database before the `?`"
        }
        "sslcert" | "sslkey" | "sslidentity" | "sslpassword" => {
            "client certificates are not supported; name an authority's certificate with `ca:`"
        }
        "sslmode" => "its value is one of disable, prefer, require, verify-ca and verify-full",
        _ => "correct it or remove it; the options `tls:`, `ca:` and `timeout:` set up the connection",
    };
    // A value may be a secret. So may a name, if an `@` shows that the query is the rest of a password.
    let is_safe_to_show = !address.url.query().unwrap_or_default().contains('@')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_'));
    let named = if is_safe_to_show { format!(": `{name}`") } else { String::new() };
    Err(url.span.error(format!("this URL has a parameter that is not understood{named}"), hint))
}
