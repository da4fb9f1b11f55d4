//! What a source or sink is called in lineage, by OpenLineage's naming conventions.
//!
//! A name never holds a secret. Values from `env` are redacted before a URL is taken apart, since a secret would no
//! longer be recognised in pieces. A URL's login and query are dropped, and so is the path of an HTTP URL, where APIs
//! and webhooks keep tokens.

use weir_planner::{Options, Secrets, Value};

/// The name of the data that a source reads or a sink writes, as OpenLineage has it. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dataset {
    /// Where the data are kept, such as `kafka://localhost:9092`.
    pub namespace: String,
    /// The name within the namespace, such as a topic or a table.
    pub name: String,
}

impl Dataset {
    /// Names data that exist only inside weir, after the connector.
    pub(crate) fn internal(options: &RedactedOptions) -> Dataset {
        let connector = &options.unredacted.kind;
        let target = options.target();
        let name = if target.is_empty() { connector.clone() } else { format!("{connector}.{target}") };
        Dataset { namespace: "weir".into(), name }
    }

    /// Names data on the server of the connector's URL. `path` leads to them there, from the widest name to the
    /// narrowest. `default_port` is added to a host that has no port.
    pub(crate) fn on_server(options: &RedactedOptions, default_port: Option<u16>, path: &[String]) -> Dataset {
        let url = options.target();
        let (host, _) = host_and_path(&url);
        // A redacted value may hold the port. A host that ends in `]` is an IPv6 address, whose colons mark no port.
        let has_port = host.contains("env(") || (host.contains(':') && !host.ends_with(']'));
        let port = default_port.filter(|_| !has_port).map(|port| format!(":{port}")).unwrap_or_default();
        Dataset { namespace: format!("{}://{host}{port}", options.unredacted.kind), name: path.join(".") }
    }
}

/// A connector's options, to be read as text in which secrets are redacted. Of a list, only the first value is shown.
pub(crate) struct RedactedOptions<'a> {
    pub unredacted: &'a Options,
    pub secrets: &'a Secrets,
}

impl RedactedOptions<'_> {
    /// The first positional value, such as a path, a topic or a URL. It is empty if there is none.
    pub(crate) fn target(&self) -> String {
        self.unredacted.positional.first().map(|value| self.show(value)).unwrap_or_default()
    }

    pub(crate) fn get(&self, name: &str) -> Option<String> {
        self.unredacted.get(name).map(|value| self.show(value))
    }

    /// The values of the options with these `names`, in that order. Options that are not given are skipped.
    pub(crate) fn values_of(&self, names: &[&str]) -> Vec<String> {
        names.iter().filter_map(|name| self.get(name)).collect()
    }

    /// The database that the path of the connector's URL names, if it has a path.
    pub(crate) fn database_in_url(&self) -> Option<String> {
        let url = self.target();
        let (_, path) = host_and_path(&url);
        (!path.is_empty()).then(|| path.to_string())
    }

    fn show(&self, value: &Value) -> String {
        let first = value.list().first().and_then(|first| first.spelling().ok());
        self.secrets.redact(&first.unwrap_or_default())
    }
}

/// A URL's host with its port, and its path without the outer slashes. The text need not be a valid URL.
pub(crate) fn host_and_path(url: &str) -> (&str, &str) {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest).trim();
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    (authority.rsplit('@').next().unwrap_or_default(), path.trim_matches('/'))
}
