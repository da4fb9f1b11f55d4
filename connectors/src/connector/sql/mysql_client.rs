//! Connects to MySQL or MariaDB, and sorts their errors into those to retry, those that a row caused, and fatal ones.
//!
//! Every session is in UTC, `utf8mb4` and strict mode, whatever the server's defaults are.

use std::io::{self, ErrorKind};

use mysql::prelude::Queryable;
use mysql::{Conn, DriverError, Error, MySqlError, OptsBuilder, SslOpts, Value};

use super::connection::{
    Connection, DATABASE_HINT, LOGIN_HINT, OTHER_HINT, RIGHTS_HINT, RowVisitor, StatementError, StatementResult,
    TIMED_OUT, TLS_HINT, TextValue, is_tls_refusal,
};
use super::endpoint::SqlEndpoint;
use super::parameters::TlsMode;
use crate::net::{Attempt, CONNECT_TIMEOUT, Failure, tls_config};

const DEFAULT_PORT: u16 = 3306;
/// The bytes of `max_allowed_packet` that are left for the packet's header.
const PACKET_MARGIN: usize = 16;
/// A length that each of the server's time-out settings accepts.
const MAX_TIMEOUT_SECONDS: u64 = 86_400;

struct MySqlConnection {
    conn: Conn,
    max_allowed_packet: usize,
}

/// Logs in, over TLS unless `tls` is `Off`, and sets up the session.
pub(crate) fn connect(endpoint: &SqlEndpoint, tls: TlsMode) -> Attempt<Box<dyn Connection>> {
    let uses_tls = tls != TlsMode::Off;
    let address = &endpoint.address;
    if let Some(ca) = &endpoint.ca {
        // The client reads the file itself, but would report a bad one as a failure of the network.
        tls_config(Some(ca.as_path()))?;
    }

    let options = OptsBuilder::new()
        .ip_or_hostname(Some(address.host()))
        .tcp_port(address.url.port().unwrap_or(DEFAULT_PORT))
        .user(address.user.clone())
        .pass(address.password.clone())
        .db_name(Some(address.path()))
        .prefer_socket(false)
        .tcp_connect_timeout(Some(CONNECT_TIMEOUT))
        .read_timeout(Some(endpoint.timeout))
        .write_timeout(Some(endpoint.timeout))
        .ssl_opts(uses_tls.then(|| SslOpts::default().with_root_cert_path(endpoint.ca.clone())));
    let mut client = MySqlConnection { conn: Conn::new(options).map_err(classify_error)?, max_allowed_packet: 0 };

    // Without strict mode, a value that does not fit is cut to size. The time-outs free the locks of a connection
    // that was lost without the server's noticing.
    let timeout_seconds = endpoint.timeout.as_secs().clamp(1, MAX_TIMEOUT_SECONDS);
    client.execute(&format!(
        "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, \
         sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO', \
         lock_wait_timeout = {timeout_seconds}, innodb_lock_wait_timeout = {timeout_seconds}, wait_timeout = {}",
        timeout_seconds.max(300)
    ))?;
    client.max_allowed_packet =
        client.query_value("SELECT @@max_allowed_packet")?.and_then(|size| size.parse().ok()).unwrap_or(1 << 20);
    Ok(Box::new(client))
}

impl Connection for MySqlConnection {
    fn query(&mut self, sql: &str, visit: RowVisitor) -> StatementResult {
        for row in self.conn.query_iter(sql).map_err(classify_error)? {
            let row = row.map_err(classify_error)?;
            let cells: Vec<TextValue> = (0..row.len())
                .map(|index| match row.as_ref(index) {
                    Some(Value::Bytes(bytes)) => Some(bytes.as_slice()),
                    _ => None,
                })
                .collect();
            visit(&cells)?;
        }
        Ok(())
    }

    fn max_statement_bytes(&self) -> usize {
        self.max_allowed_packet.saturating_sub(PACKET_MARGIN)
    }
}

/// Classifies any error of the client library.
fn classify_error(error: Error) -> StatementError {
    StatementError::Other(match error {
        Error::MySqlError(error) => return classify_server_error(error),
        Error::IoError(error) => classify_io_error(&error),
        Error::CodecError(error) => {
            match std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<io::Error>()) {
                Some(cause) => classify_io_error(cause),
                None => Failure::permanent(&error, "check that this is a MySQL server, and its `max_allowed_packet`"),
            }
        }
        Error::TlsError(error) => Failure::permanent(format!("TLS failed: {error}"), TLS_HINT),
        Error::DriverError(DriverError::TlsNotSupported) => {
            Failure::permanent("the server does not offer TLS", TLS_HINT)
        }
        Error::DriverError(DriverError::CouldNotConnect(Some((_, why, _)))) => Failure::transient(why),
        Error::DriverError(error @ (DriverError::CouldNotConnect(None) | DriverError::ConnectTimeout)) => {
            Failure::transient(error)
        }
        Error::DriverError(error) => {
            Failure::permanent(error, "check that this is a MySQL server, and how it logs users in")
        }
        error => Failure::permanent(error, OTHER_HINT),
    })
}

fn classify_io_error(error: &io::Error) -> Failure {
    match error.kind() {
        _ if is_tls_refusal(error) => Failure::permanent(format!("TLS failed: {error}"), TLS_HINT),
        ErrorKind::WouldBlock | ErrorKind::TimedOut => Failure::transient(TIMED_OUT),
        _ => Failure::transient(error),
    }
}

/// Classifies an error that the server sent, by its error number or else by its SQLSTATE.
fn classify_server_error(MySqlError { state, message, code }: MySqlError) -> StatementError {
    StatementError::Other(match code {
        // Too many connections.
        1040 | 1203 | 1226 => Failure::busy(message),
        // Out of disk or memory, not ready, or shutting down.
        1021 | 1041 | 1047 | 1053 => Failure::transient(message),
        // The connection or the statement was broken off.
        1152 | 1158..=1161 | 1184 | 1317 | 1927 | 1969 | 3024 | 4031 => Failure::transient(message),
        // A proxy cannot reach the server behind it, or has lost it.
        2002 | 2003 | 2006 | 2013 | 9001 => Failure::transient(message),
        // Another transaction was in the way.
        1020 | 1205 | 1213 | 1412 => Failure::transient(message),
        // Read-only, as in the middle of a failover.
        1290 | 1792 | 1836 => Failure::transient(message),
        1045 | 1130 | 1698 | 3159 => Failure::permanent(format!("cannot log in: {message}"), LOGIN_HINT),
        1044 | 1142 | 1143 => Failure::permanent(message, RIGHTS_HINT),
        1049 => Failure::permanent(message, DATABASE_HINT),
        // The SQLSTATE of the errors from here on does not show that a row caused them. These first are for a bad
        // value.
        1265 | 1300 | 1366 | 1411 | 1525 => return StatementError::Refused(message),
        // A failed check of a table or a view, and a trigger's signal.
        1369 | 1643 | 1644 | 3819 => return StatementError::Refused(message),
        // A row that has no partition, or is too large for a page.
        1118 | 1526 | 1591 => return StatementError::Refused(message),
        // A value that an index on an expression cannot take.
        3751 | 3752 | 3903..=3907 => return StatementError::Refused(message),
        // A key to delete that the column's character set cannot represent.
        1267 | 1270 | 1271 | 3854 | 3988 => return StatementError::Refused(message),
        // A bad value, a broken constraint, and a trigger's signal with a number of its own.
        _ if matches!(state.get(..2), Some("22" | "23" | "45")) => return StatementError::Refused(message),
        _ => Failure::permanent(message, OTHER_HINT),
    })
}
