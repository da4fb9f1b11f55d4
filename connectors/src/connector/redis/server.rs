//! Connects to Redis and sends batches. A batch is one pipeline between `MULTI` and `EXEC`, so readers never see half
//! of it.

use std::path::PathBuf;
use std::time::Duration;

use redis::{
    Client, Connection, ErrorKind, IntoConnectionInfo, RedisConnectionInfo, RedisError, ServerError, TlsCertificates,
    Value as Reply, cmd,
};
use weir_exec::Error;
use weir_planner::Options;
use weir_values::excerpt;

use super::commands::CommandRecord;
use crate::descriptor::Checked;
use crate::net::batches::{BatchOutcome, BatchTarget, RequestBatch};
use crate::net::{self, Address, Attempt, CONNECT_TIMEOUT, Failure, broken_connection, tls_config};

const EXAMPLE_URL: &str = "redis://:password@localhost:6379/0";

/// The options that say which server to use, and how to connect to it.
pub(crate) struct RedisEndpoint {
    pub address: Address,
    /// The number of the database, from the URL's path.
    database: u32,
    /// The file with the certificate authority to trust.
    ca: Option<PathBuf>,
    timeout: Duration,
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

/// Sends batches over one connection, which is opened again after a failure.
pub(crate) struct RedisWriter {
    client: Client,
    database: u32,
    timeout: Duration,
    /// The open connection. It is kept here only while no reply is outstanding, so a failure drops it.
    idle_connection: Option<Connection>,
}

impl RedisWriter {
    pub(crate) fn new(endpoint: &RedisEndpoint) -> Attempt<RedisWriter> {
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
        Ok(RedisWriter {
            client: client.map_err(classify_error)?,
            database: endpoint.database,
            timeout: endpoint.timeout,
            idle_connection: None,
        })
    }

    /// Connects now, so that a wrong address or login is reported before any row is read.
    pub(crate) fn connect_now(&mut self) -> Attempt<()> {
        self.idle_connection = Some(self.connect()?);
        Ok(())
    }

    fn connect(&self) -> Attempt<Connection> {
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
fn classify_server_error(code: &str, why: &str) -> Option<Failure> {
    Some(match code {
        "BUSY" | "LOADING" | "MASTERDOWN" | "MISCONF" | "NOREPLICAS" | "OOM" | "READONLY" | "REDIRECT" | "TRYAGAIN" => {
            Failure::busy(why)
        }
        "ERR" if why.contains("max number of clients") => Failure::busy(why),
        // No row is to blame, so `refused: skip` must not drop them all.
        "ERR" if why.contains("unknown command") => Failure::permanent(
            why,
            "the server must have PING, MULTI, EXEC, and the commands for hashes or sorted sets",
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
fn classify_error(error: RedisError) -> Failure {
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

/// Finds an error in a reply, or among the replies that `EXEC` returns.
fn first_error(reply: Reply) -> Option<ServerError> {
    match reply {
        Reply::ServerError(error) => Some(error),
        Reply::Array(replies) => replies.into_iter().find_map(first_error),
        _ => None,
    }
}

impl BatchTarget for RedisWriter {
    fn send(&mut self, batch: &RequestBatch) -> Attempt<BatchOutcome> {
        let mut pipeline = cmd("MULTI").get_packed_command();
        // `MULTI` and `EXEC` get a reply each, and so does every command between them.
        let mut replies = 2;
        for row in batch.rows {
            let record =
                CommandRecord::read(row).ok_or_else(|| Error::Internal("commands cannot be read back".into()))?;
            pipeline.extend_from_slice(record.commands);
            replies += record.count;
        }
        cmd("EXEC").write_packed_command(&mut pipeline);

        let mut connection = self.idle_connection.take().map_or_else(|| self.connect(), Ok)?;
        connection.send_packed_command(&pipeline).map_err(classify_error)?;
        let mut refusal = None;
        for _ in 0..replies {
            let reply = connection.recv_response().map_err(classify_error)?;
            refusal = refusal.or_else(|| first_error(reply));
        }
        let Some(error) = refusal else {
            self.idle_connection = Some(connection);
            return Ok(BatchOutcome::Written);
        };

        let why = format!("{} {}", error.code(), error.details().unwrap_or_default());
        // When `EXEC` aborts because of the server's state, its message has the real code after "because of: ".
        let code = why.split_once("because of: ").and_then(|(_, cause)| cause.split(' ').next());
        // If the server is at fault the connection is dropped, since after a failover the same name leads to another
        // server.
        if let Some(server_failure) = classify_server_error(code.unwrap_or(error.code()), &why) {
            return Err(server_failure);
        }
        self.idle_connection = Some(connection);
        Ok(BatchOutcome::Refused(why))
    }

    fn show(&self, row: &[u8]) -> String {
        format!(
            "{:?}",
            String::from_utf8_lossy(CommandRecord::read(row).map(|record| record.label).unwrap_or_default())
        )
    }
}
