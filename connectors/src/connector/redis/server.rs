//! The connection. A batch is one pipeline within MULTI and EXEC, so readers never see half of it.

use std::path::PathBuf;
use std::time::Duration;

use redis::{
    Client, Connection, ErrorKind, IntoConnectionInfo, RedisConnectionInfo, RedisError, ServerError, TlsCertificates,
    Value as Reply, cmd,
};
use weir_exec::Error;
use weir_planner::Options;
use weir_values::excerpt;

use super::commands::Record;
use crate::descriptor::Checked;
use crate::net::batches::{Batch, Target, Verdict};
use crate::net::{self, Address, Attempt, CONNECT_TIMEOUT, Failure, broken_connection, tls_config};

const URL: &str = "redis://:password@localhost:6379/0";

pub struct Endpoint {
    pub address: Address,
    database: u32,
    ca: Option<PathBuf>,
    timeout: Duration,
}

impl Endpoint {
    pub fn new(options: &Options) -> Checked<Endpoint> {
        let url = &options.positional[0];
        let address = Address::new(url, &["redis", "rediss"], URL)?;
        let database = match address.path().as_str() {
            _ if address.url.query().is_some() || address.url.fragment().is_some() => None,
            "" => Some(0),
            path => path.parse().ok(),
        };
        let database = database
            .ok_or_else(|| url.wrong("a URL that ends with a host, a port or a database's number", &excerpt(URL)))?;
        let ca = net::ca(options, &address, "rediss")?;
        Ok(Endpoint { address, database, ca, timeout: net::timeout(options)? })
    }
}

pub struct Server {
    client: Client,
    database: u32,
    timeout: Duration,
    /// Only while no reply is outstanding.
    idle: Option<Connection>,
}

impl Server {
    pub fn new(endpoint: &Endpoint) -> Attempt<Server> {
        let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(user) = &endpoint.address.user {
            login = login.set_username(user);
        }
        if let Some(password) = &endpoint.address.password {
            login = login.set_password(password);
        }
        let info = endpoint.address.url.as_str().into_connection_info().map_err(failure)?.set_redis_settings(login);
        // The client takes the process's provider, and panics if none is chosen and several are built in.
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
        Ok(Server {
            client: client.map_err(failure)?,
            database: endpoint.database,
            timeout: endpoint.timeout,
            idle: None,
        })
    }

    pub fn reach(&mut self) -> Attempt<()> {
        self.idle = Some(self.connect()?);
        Ok(())
    }

    fn connect(&self) -> Attempt<Connection> {
        let mut connection = self.client.get_connection_with_timeout(CONNECT_TIMEOUT).map_err(failure)?;
        connection.set_read_timeout(Some(self.timeout)).map_err(failure)?;
        connection.set_write_timeout(Some(self.timeout)).map_err(failure)?;
        // The client could choose the database, but it would drop the error's code, which tells a busy server.
        if self.database != 0 {
            cmd("SELECT").arg(self.database).query::<()>(&mut connection).map_err(failure)?;
        }
        cmd("PING").query::<()>(&mut connection).map_err(failure)?;
        Ok(connection)
    }
}

/// By the first word of the server's error. None where a row's command is the cause.
fn trouble(code: &str, why: &str) -> Option<Failure> {
    Some(match code {
        "BUSY" | "LOADING" | "MASTERDOWN" | "MISCONF" | "NOREPLICAS" | "OOM" | "READONLY" | "REDIRECT" | "TRYAGAIN" => {
            Failure::busy(why)
        }
        "ERR" if why.contains("max number of clients") => Failure::busy(why),
        // No row is to blame, so `refused: skip` must not drop them all.
        "ERR" if why.contains("unknown command") => {
            Failure::lasting(why, "the server must have PING, MULTI, EXEC, and the commands for hashes or sorted sets")
        }
        "NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED" => {
            Failure::lasting(why, "check the URL's user and password, and that user's rights")
        }
        "MOVED" | "ASK" | "CROSSSLOT" | "CLUSTERDOWN" => {
            Failure::lasting(why, "Redis Cluster is not supported: name a single server or a proxy")
        }
        _ => return None,
    })
}

fn failure(error: RedisError) -> Failure {
    let why = error.to_string();
    match error.kind() {
        ErrorKind::Io if error.is_timeout() => Failure::passing("the server timed out"),
        ErrorKind::Io | ErrorKind::Parse => broken_connection(why),
        // A server that is full or busy says so in answer to the first command, which may be the login.
        kind => trouble(error.code().unwrap_or_default(), &why).unwrap_or_else(|| {
            let is_login = kind == ErrorKind::AuthenticationFailed;
            Failure::lasting(why, if is_login { "check the URL's user and password" } else { "check the URL" })
        }),
    }
}

fn first_error(reply: Reply) -> Option<ServerError> {
    match reply {
        Reply::ServerError(error) => Some(error),
        Reply::Array(replies) => replies.into_iter().find_map(first_error),
        _ => None,
    }
}

impl Target for Server {
    fn send(&mut self, batch: &Batch) -> Attempt<Verdict> {
        let (mut pipeline, mut replies) = (cmd("MULTI").get_packed_command(), 2);
        for row in batch.rows {
            let record = Record::read(row).ok_or_else(|| Error::Internal("commands cannot be read back".into()))?;
            pipeline.extend_from_slice(record.commands);
            replies += record.count;
        }
        cmd("EXEC").write_packed_command(&mut pipeline);

        let mut connection = self.idle.take().map_or_else(|| self.connect(), Ok)?;
        connection.send_packed_command(&pipeline).map_err(failure)?;
        let mut refusal = None;
        for _ in 0..replies {
            let reply = connection.recv_response().map_err(failure)?;
            refusal = refusal.or_else(|| first_error(reply));
        }
        let Some(error) = refusal else {
            self.idle = Some(connection);
            return Ok(Verdict::Taken);
        };
        let why = format!("{} {}", error.code(), error.details().unwrap_or_default());
        // EXEC wraps what was wrong with the server at that moment.
        let code = why.split_once("because of: ").and_then(|(_, cause)| cause.split(' ').next());
        // The connection is dropped then, since after a failover the same name leads to another server.
        if let Some(failure) = trouble(code.unwrap_or(error.code()), &why) {
            return Err(failure);
        }
        self.idle = Some(connection);
        Ok(Verdict::Refused(why))
    }

    fn show(&self, row: &[u8]) -> String {
        format!("{:?}", String::from_utf8_lossy(Record::read(row).map(|record| record.label).unwrap_or_default()))
    }
}
