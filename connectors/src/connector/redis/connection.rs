//! Connects to Redis, and sorts its errors into those to retry, those that a key caused, and fatal ones.

use std::path::PathBuf;
use std::time::Duration;

use redis::{Client, Connection, ErrorKind, IntoConnectionInfo, RedisConnectionInfo, RedisError, TlsCertificates, cmd};
use weir_exec::Error;
use weir_planner::Options;
use weir_values::excerpt;

use crate::descriptor::Checked;
use crate::net::{self, Address, Attempt, CONNECT_TIMEOUT, Failure, broken_connection, tls_config};

const EXAMPLE_URL: &str = "redis://:password@localhost:6379/0";

/// The options that say which server to use, and how to connect to it.
pub(crate) struct RedisEndpoint {
    pub address: Address,
    /// The number of the database, from the URL's path.
    database: u32,
    /// The file with the certificate authority to trust.
    ca: Option<PathBuf>,
    pub timeout: Duration,
}

impl RedisEndpoint {
    pub(crate) fn new(options: &Options) -> Checked<RedisEndpoint> {
        let url = &options.positional[0];
        let address = Address::new(url, &["redis", "rediss"], EXAMPLE_URL)?;
        let database = match address.path().as_str() {
            _ if address.url.query().is_some() || address.url.fragment().is_some() => None,
            "" => Some(0),
            path => path.parse().ok(),
        };
        let database = database.ok_or_else(|| {
            url.wrong("a URL that ends with a host, a port or a database's number", &excerpt(EXAMPLE_URL))
        })?;
        let ca = net::ca(options, &address, "rediss")?;
        Ok(RedisEndpoint { address, database, ca, timeout: net::timeout(options)? })
    }
}

/// Opens connections to one server.
pub(crate) struct RedisClient {
    client: Client,
    database: u32,
    timeout: Duration,
}

impl RedisClient {
    pub(crate) fn new(endpoint: &RedisEndpoint) -> Attempt<RedisClient> {
        let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(user) = &endpoint.address.user {
            login = login.set_username(user);
        }
        if let Some(password) = &endpoint.address.password {
            login = login.set_password(password);
        }
        let info =
            endpoint.address.url.as_str().into_connection_info().map_err(classify_error)?.set_redis_settings(login);
        // The client library uses the process's default TLS provider, and panics if none is chosen and several are
        // built in.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let client = match &endpoint.ca {
            None => Client::open(info),
            Some(path) => {
                // The client would take a file without certificates, and then trust nobody.
                tls_config(Some(path.as_path()))?;
                let root_cert = Some(std::fs::read(path).map_err(Error::io("read", path))?);
                Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert })
            }
        };
        Ok(RedisClient {
            client: client.map_err(classify_error)?,
            database: endpoint.database,
            timeout: endpoint.timeout,
        })
    }

    /// Logs in, and chooses the database.
    pub(crate) fn connect(&self) -> Attempt<Connection> {
        let mut connection = self.client.get_connection_with_timeout(CONNECT_TIMEOUT).map_err(classify_error)?;
        connection.set_read_timeout(Some(self.timeout)).map_err(classify_error)?;
        connection.set_write_timeout(Some(self.timeout)).map_err(classify_error)?;
        // The client library could select the database, but it would drop the error's code, by which a busy server is
        // recognised.
        if self.database != 0 {
            cmd("SELECT").arg(self.database).query::<()>(&mut connection).map_err(classify_error)?;
        }
        cmd("PING").query::<()>(&mut connection).map_err(classify_error)?;
        Ok(connection)
    }
}

/// Classifies a server's error by its `code`, which is its first word. Returns `None` if a row's command is the cause.
pub(super) fn classify_server_error(code: &str, why: &str) -> Option<Failure> {
    Some(match code {
        "BUSY" | "LOADING" | "MASTERDOWN" | "MISCONF" | "NOREPLICAS" | "OOM" | "READONLY" | "REDIRECT" | "TRYAGAIN" => {
            Failure::busy(why)
        }
        "ERR" if why.contains("max number of clients") => Failure::busy(why),
        // No row is to blame, so `refused: skip` must not drop them all.
        "ERR" if why.contains("unknown command") => Failure::permanent(
            why,
            "the server must have PING, MULTI, EXEC, and the commands for keys, strings, hashes and sorted sets",
        ),
        "NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED" => {
            Failure::permanent(why, "check the URL's user and password, and that user's rights")
        }
        "MOVED" | "ASK" | "CROSSSLOT" | "CLUSTERDOWN" => {
            Failure::permanent(why, "Redis Cluster is not supported: name a single server or a proxy")
        }
        _ => return None,
    })
}

/// Classifies an error of the client library.
pub(super) fn classify_error(error: RedisError) -> Failure {
    let why = error.to_string();
    match error.kind() {
        ErrorKind::Io if error.is_timeout() => Failure::transient("the server timed out"),
        ErrorKind::Io | ErrorKind::Parse => broken_connection(why),
        // A server that is full or busy says so in answer to the first command, which may be the login.
        kind => classify_server_error(error.code().unwrap_or_default(), &why).unwrap_or_else(|| {
            let is_login = kind == ErrorKind::AuthenticationFailed;
            Failure::permanent(why, if is_login { "check the URL's user and password" } else { "check the URL" })
        }),
    }
}
