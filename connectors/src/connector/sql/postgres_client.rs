//! Connects to PostgreSQL, and sorts its errors into those to retry, those that a row caused, and fatal ones.
//!
//! The blocking wrapper of `tokio_postgres` cannot give up on a silent server, so this file drives the async client
//! on a runtime of its own, with time-outs.
//!
//! A pooler such as PgBouncer may give each transaction another session, which other clients use in between. So
//! nothing is kept in the session: there are no prepared statements or advisory locks, and every transaction makes its
//! own settings with `SET LOCAL`.

use std::error::Error as _;
use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::config::{ChannelBinding, SslMode, TargetSessionAttrs};
use tokio_postgres::error::{DbError, ErrorPosition};
use tokio_postgres::{Client, Config, Error, NoTls, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::{
    Connection, DATABASE_HINT, LOGIN_HINT, OTHER_HINT, RIGHTS_HINT, RowVisitor, StatementError, StatementResult,
    TIMED_OUT, TLS_HINT, TextValue, is_tls_refusal,
};
use super::endpoint::SqlEndpoint;
use super::parameters::{TargetSession, TlsMode};
use crate::net::{Attempt, CONNECT_TIMEOUT, Failure, tls_config, with_causes};

const DEFAULT_PORT: u16 = 5432;
/// The server takes messages of up to 1 GiB, and keeps several copies of a statement.
const MAX_STATEMENT_BYTES: usize = 512 << 20;

struct PostgresConnection {
    client: Client,
    /// Drives the connection, but only while a call blocks on it.
    runtime: Runtime,
    timeout: Duration,
    /// The `SET LOCAL` statements that start each transaction.
    settings: String,
    is_in_transaction: bool,
}

/// Logs in, over TLS unless `tls` is `Off`. The caller decides whether to fall back to plain TCP.
pub(crate) fn connect(endpoint: &SqlEndpoint, tls: TlsMode) -> Attempt<Box<dyn Connection>> {
    let uses_tls = tls != TlsMode::Off;
    let address = &endpoint.address;
    let timeout = endpoint.timeout;

    let mut config = Config::new();
    config
        .host(address.host())
        .port(address.url.port().unwrap_or(DEFAULT_PORT))
        .user(address.user.clone().unwrap_or_default())
        .dbname(address.path())
        .application_name(endpoint.postgres.application_name.as_deref().unwrap_or("weir"))
        .channel_binding(endpoint.postgres.channel_binding.unwrap_or(ChannelBinding::Prefer))
        .target_session_attrs(match endpoint.postgres.target_session {
            TargetSession::ReadWrite => TargetSessionAttrs::ReadWrite,
            TargetSession::ReadOnly => TargetSessionAttrs::ReadOnly,
            // The client does not know `primary`, which is checked after the login.
            TargetSession::Any | TargetSession::Primary => TargetSessionAttrs::Any,
        })
        .connect_timeout(CONNECT_TIMEOUT)
        .ssl_mode(if uses_tls { SslMode::Require } else { SslMode::Disable });
    if let Some(password) = &address.password {
        config.password(password);
    }
    if let Some(options) = &endpoint.postgres.options {
        config.options(options);
    }

    let runtime = Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|source| weir_exec::Error::Io { action: "start a client".into(), source })?;
    let client = if uses_tls {
        let tls = MakeRustlsConnect::new(tls_config(endpoint.ca.as_deref())?);
        let (client, connection) = runtime.block_on(await_login(timeout, config.connect(tls)))?;
        runtime.spawn(connection);
        client
    } else {
        let (client, connection) = runtime.block_on(await_login(timeout, config.connect(NoTls)))?;
        runtime.spawn(connection);
        client
    };

    let mut postgres =
        PostgresConnection { client, runtime, timeout, settings: settings(timeout), is_in_transaction: false };
    if endpoint.postgres.target_session == TargetSession::Primary
        && postgres.query_value("SELECT pg_is_in_recovery()")?.as_deref() == Some("t")
    {
        return Err(Failure::transient("the server is a standby, and the URL asks for a primary"));
    }
    Ok(Box::new(postgres))
}

/// The `SET LOCAL` statements that start each transaction.
///
/// The first ones fix the text format of values. With `synchronize_seqscans` off, an unchanged table's rows come in the
/// same order each time. The time-outs free the locks of a connection that was lost without the server's noticing.
fn settings(timeout: Duration) -> String {
    let timeout_millis = timeout.as_millis().clamp(1000, i32::MAX as u128);
    format!(
        "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3; \
         SET LOCAL IntervalStyle = 'postgres'; SET LOCAL bytea_output = 'hex'; \
         SET LOCAL synchronize_seqscans = off; SET LOCAL lock_timeout = {timeout_millis}; \
         SET LOCAL idle_in_transaction_session_timeout = {}",
        timeout_millis.max(60_000)
    )
}

/// Awaits the login for at most `timeout`.
async fn await_login<T>(timeout: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, StatementError> {
    tokio::time::timeout(timeout, work).await.map_err(|_| Failure::transient(TIMED_OUT))?.map_err(classify_error)
}

/// Awaits a query's answer for at most `timeout`.
///
/// Here a time-out means a busy server, and not a wrong address: a pooler lets a client log in while its server is
/// away, and holds the query back.
async fn await_answer<T>(timeout: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, StatementError> {
    tokio::time::timeout(timeout, work).await.map_err(|_| Failure::busy(TIMED_OUT))?.map_err(classify_error)
}

/// Runs `sql` by the simple query protocol, which returns every value as text.
async fn simple_query(client: &Client, timeout: Duration, sql: &str, visit: RowVisitor<'_>) -> StatementResult {
    let mut messages = pin!(await_answer(timeout, client.simple_query_raw(sql)).await?);
    loop {
        let next = await_answer(timeout, async { messages.next().await.transpose() }).await?;
        match next {
            Some(SimpleQueryMessage::Row(row)) => {
                let cells = (0..row.len()).map(|index| row.try_get(index).map(|text| text.map(str::as_bytes)));
                visit(&cells.collect::<Result<Vec<TextValue>, Error>>().map_err(classify_error)?)?;
            }
            Some(_) => {}
            None => return Ok(()),
        }
    }
}

impl PostgresConnection {
    /// Runs `COMMIT` or `ROLLBACK`. The transaction is over even if that statement fails.
    fn end_transaction(&mut self, statement: &str) -> StatementResult {
        let outcome = self.execute(statement);
        self.is_in_transaction = false;
        outcome
    }
}

impl Connection for PostgresConnection {
    fn query(&mut self, sql: &str, visit: RowVisitor) -> StatementResult {
        // Statements that are sent together form one implicit transaction, so `SET LOCAL` holds for `sql`.
        let sql = if self.is_in_transaction { sql } else { &format!("{}; {sql}", self.settings) };
        self.runtime.block_on(simple_query(&self.client, self.timeout, sql, visit))
    }

    fn begin(&mut self) -> StatementResult {
        self.is_in_transaction = true;
        let statements = format!("BEGIN; {}", self.settings);
        self.execute(&statements)
    }

    fn commit(&mut self) -> StatementResult {
        self.end_transaction("COMMIT")
    }

    fn rollback(&mut self) -> StatementResult {
        self.end_transaction("ROLLBACK")
    }

    fn max_statement_bytes(&self) -> usize {
        MAX_STATEMENT_BYTES
    }
}

/// Classifies any error of the client library.
fn classify_error(error: Error) -> StatementError {
    if let Some(error) = error.as_db_error() {
        return classify_server_error(error);
    }
    let why = with_causes(&error);
    // The client library does not expose the kind of an error, so some kinds are recognised by their text.
    StatementError::Other(match error.source().and_then(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) if is_tls_refusal(cause) => Failure::permanent(format!("TLS failed: {cause}"), TLS_HINT),
        Some(_) if why.contains("parsing") || why.contains("encoding") => {
            Failure::permanent(why, "check that this is a PostgreSQL server")
        }
        Some(cause) => Failure::transient(cause),
        None if error.is_closed() => Failure::transient(why),
        None if why.contains("channel binding") => Failure::permanent(
            "cannot log in: the URL has `channel_binding=require`, and the server does not offer it",
            "it needs a SCRAM password, and a pooler that supports it; or remove the parameter",
        ),
        None if why.contains("TLS") => Failure::permanent("the server does not offer TLS", TLS_HINT),
        None => Failure::permanent(format!("cannot log in: {why}"), LOGIN_HINT),
    })
}

/// Classifies an error that the server sent, by its SQLSTATE: the class (two characters) or the whole code.
fn classify_server_error(error: &DbError) -> StatementError {
    let code = error.code().code();
    let why = match error.detail() {
        Some(detail) => format!("{} ({})", error.message(), detail.trim_end_matches('.')),
        None => error.message().to_string(),
    };
    StatementError::Other(match (code.get(..2).unwrap_or(code), code) {
        // PostgreSQL says where in its code an error arose, and a pooler does not.
        (_, "08P01" | "XX000") if error.file().is_none() => pooler_failure(why),
        // Too many connections, and a server that is starting.
        (_, "53300" | "57P03") => Failure::busy(why),
        // A broken connection, a deadlock, a lack of resources, and a server that is stopping.
        ("08" | "40" | "53" | "57", _) if code != "08P01" => Failure::transient(why),
        // A lock time-out, an idle transaction's time-out, and a server that is read-only, as in a failover.
        (_, "55P03" | "25P03" | "25006") => Failure::transient(why),
        _ if is_caused_by_a_row(error) => return StatementError::Refused(why),
        ("28", _) => Failure::permanent(format!("cannot log in: {why}"), LOGIN_HINT),
        (_, "42501") => Failure::permanent(why, RIGHTS_HINT),
        (_, "3D000") => Failure::permanent(why, DATABASE_HINT),
        _ => Failure::permanent(why, OTHER_HINT),
    })
}

fn is_caused_by_a_row(error: &DbError) -> bool {
    let code = error.code().code();
    let routine = error.routine().unwrap_or_default();
    match (code.get(..2).unwrap_or(code), code) {
        // Two keys that the table takes for one, a bad value, a broken constraint, and the failed check of a view.
        ("21" | "22" | "23" | "44", _) => true,
        // A key that is too long for its index, and a value that is nested too deeply.
        (_, "54000" | "54001") => true,
        // A trigger's exception, which may have any code, and a policy of row-level security.
        ("P0", _) => true,
        _ if matches!(routine, "exec_stmt_raise" | "ExecWithCheckOptions") => true,
        // Types such as `tsvector` and `hstore` report a bad literal in these ways.
        (_, "42601" | "XX000") => {
            routine != "scanner_yyerror" && matches!(error.position(), Some(ErrorPosition::Original(_)))
        }
        _ => false,
    }
}

/// Classifies a pooler's error. A pooler has one code for all its errors, so only the text tells a wrong login from a
/// server that is away.
fn pooler_failure(why: String) -> Failure {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| why.contains(phrase));
    if says(&["authentication failed", "no such user", "user not found", "login rejected", "SSL required", "sslmode"]) {
        Failure::permanent(format!("cannot log in: {why}"), LOGIN_HINT)
    } else if says(&["no such database", "does not exist"]) {
        Failure::permanent(why, DATABASE_HINT)
    } else if says(&["unsupported startup parameter"]) {
        Failure::permanent(why, "the pooler does not pass `options` on; remove it from the URL")
    } else if says(&["statement pooling"]) {
        Failure::permanent(why, "a sink needs transactions; set the pooler's `pool_mode` to `transaction` or `session`")
    } else if says(&["has been failing", "cannot connect to server", "_timeout", "no more connections allowed"]) {
        Failure::busy(format!("the pooler has no connection to give: {why}"))
    } else {
        Failure::transient(why)
    }
}
