//! Parses the parameters after the `?` of a database's URL, in the forms that hosted services and other clients use.
//!
//! Each parameter is obeyed, or is known to tune only another client and is ignored, or is refused. No parameter turns
//! off the verification of certificates.

use std::path::PathBuf;

use serde_json::{Map, Value as Json};
use tokio_postgres::config::ChannelBinding;
use weir_planner::Value;

use super::dialect::SqlDialect;
use crate::descriptor::Checked;
use crate::net::Address;

/// Parameters that tune another client's pool, caches, time-outs or handshake, or tell a service where the URL came
/// from. They change neither the server nor the rows. The names are in the form that `normalize` gives.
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

/// Whether a connection uses TLS. The variants are ordered from the laxest to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TlsMode {
    Off,
    /// TLS is used if the server offers it with a certificate that is trusted.
    Preferred,
    Required,
}

/// What `target_session_attrs` demands of the server.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum TargetSession {
    #[default]
    Any,
    ReadWrite,
    ReadOnly,
    /// The server is not in recovery. Its sessions may still be read-only.
    Primary,
}

/// What a URL's parameters ask for.
#[derive(Clone, Default)]
pub(crate) struct UrlParameters {
    /// The strictest mode that a parameter asks for, or `None` if the URL does not say.
    pub tls: Option<TlsMode>,
    /// The file with the certificate authority to trust.
    pub ca: Option<PathBuf>,
    pub postgres: PostgresParameters,
    /// Whether a parameter about certificates was given. It asks for TLS, unless another one turns TLS off.
    implies_tls: bool,
}

/// The parameters that only a PostgreSQL URL may have.
#[derive(Clone, Default)]
pub(crate) struct PostgresParameters {
    pub channel_binding: Option<ChannelBinding>,
    pub target_session: TargetSession,
    /// Command-line options that are sent to the server at login. Some services find the user's database by them.
    pub options: Option<String>,
    pub application_name: Option<String>,
    /// The schema to use if `table:` names none.
    pub schema: Option<String>,
}

impl UrlParameters {
    /// Parses the query of `address`. `url` is the flow's value that `address` came from, at which errors point.
    pub(crate) fn new(address: &Address, url: &Value, dialect: SqlDialect) -> Checked<UrlParameters> {
        let mut parameters = UrlParameters::default();
        for (name, value) in address.url.query_pairs() {
            if parameters.apply(&normalize(&name), &value, url, dialect).is_none() {
                return refuse_parameter(&name, address, url);
            }
        }

        if parameters.implies_tls && parameters.tls != Some(TlsMode::Off) {
            parameters.tls = Some(TlsMode::Required);
        }
        if parameters.postgres.channel_binding == Some(ChannelBinding::Require) {
            if parameters.tls == Some(TlsMode::Off) {
                let problem = "this URL turns TLS off, and `channel_binding=require` needs it";
                return Err(url.span.error(problem, "remove one of the two parameters"));
            }
            parameters.tls = Some(TlsMode::Required);
        }
        Ok(parameters)
    }

    /// Applies one parameter, whose `name` is normalized. Returns `None` if the name or the value is not understood.
    fn apply(&mut self, name: &str, value: &str, url: &Value, dialect: SqlDialect) -> Option<()> {
        match (name, normalize(value).as_str()) {
            ("ssl", _) if is_tls_object(value) => self.tls = Some(TlsMode::Required),
            ("sslmode" | "ssl" | "tls" | "usessl", mode) => self.tls = self.tls.max(Some(tls_mode(mode)?)),
            ("sslaccept", "strict" | "acceptinvalidcerts") => self.implies_tls = true,
            ("requiressl" | "sslverifycert" | "sslverifyidentity" | "verifyservercertificate", flag) => {
                self.implies_tls |= tls_mode(flag)? == TlsMode::Required;
            }
            ("sslrootcert" | "sslca", _) => {
                self.ca = (value != "system").then(|| url.folder().join(value));
                self.implies_tls = true;
            }
            _ if IGNORED.contains(&name) => {}
            _ if dialect == SqlDialect::Postgres => return self.postgres.apply(name, value),
            _ => return None,
        }
        Some(())
    }
}

impl PostgresParameters {
    /// Applies one parameter, whose `name` is normalized. Returns `None` if the name or the value is not understood.
    fn apply(&mut self, name: &str, value: &str) -> Option<()> {
        match (name, normalize(value).as_str()) {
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

/// Drops case, dashes and underscores, since clients write `ssl-mode`, `ssl_mode` or `sslMode`.
fn normalize(word: &str) -> String {
    word.to_ascii_lowercase().replace(['-', '_'], "")
}

fn tls_mode(mode: &str) -> Option<TlsMode> {
    match mode {
        "disable" | "disabled" | "false" | "0" => Some(TlsMode::Off),
        "allow" | "prefer" | "preferred" => Some(TlsMode::Preferred),
        "require" | "required" | "true" | "1" | "noverify" | "skipverify" => Some(TlsMode::Required),
        "verifyca" | "verifyfull" | "verifyidentity" => Some(TlsMode::Required),
        _ => None,
    }
}

/// URLs that are made for Node.js ask for TLS with `ssl={"rejectUnauthorized":true}`.
fn is_tls_object(value: &str) -> bool {
    serde_json::from_str::<Map<String, Json>>(value)
        .is_ok_and(|object| object.keys().all(|key| key == "rejectUnauthorized"))
}

/// Returns the error for a parameter that is not understood.
fn refuse_parameter(name: &str, address: &Address, url: &Value) -> Checked<UrlParameters> {
    let hint = match normalize(name).as_str() {
        "user" | "password" | "host" | "port" | "dbname" => {
            "put the login, the host, the port and the database before the `?`"
        }
        "sslcert" | "sslkey" | "sslidentity" | "sslpassword" => {
            "client certificates are not supported; name an authority's certificate with `ca:`"
        }
        "sslmode" => "its value is one of disable, prefer, require, verify-ca and verify-full",
        _ => "correct it or remove it; the options `tls:`, `ca:` and `timeout:` set up the connection",
    };
    // The value is never shown, since it may be a secret. The name may be one too, if an `@` shows that the query is
    // really the rest of a password.
    let is_safe_to_show = !address.url.query().unwrap_or_default().contains('@')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_'));
    let named = if is_safe_to_show { format!(": `{name}`") } else { String::new() };
    Err(url.span.error(format!("this URL has a parameter that is not understood{named}"), hint))
}
