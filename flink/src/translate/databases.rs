//! Translates MySQL and PostgreSQL sinks to tables of Flink's JDBC connector.
//!
//! The flow's URL is taken apart and rewritten as a JDBC URL, a user and a password. If the URL came from `env`, a
//! printed script has a placeholder for each of those parts. A name that the connector cannot quote is refused.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use weir_connectors::meaning::Database;
use weir_planner::{Column, Options, Type, Value};

use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::files::absolute_path;
use super::tables::FlinkTable;
use super::translator::Translator;
use crate::script::ConnectorLibrary;

/// The words that PostgreSQL accepts as a column's name only in quotes, which the connector does not add.
const POSTGRES_RESERVED_WORDS: &str = "\
    all analyse analyze and any array as asc asymmetric authorization binary both case cast check \
    collate collation column concurrently constraint create cross current_catalog current_date current_role \
    current_schema current_time current_timestamp current_user default deferrable desc distinct do else end except \
    false fetch for foreign freeze from full grant group having ilike in initially inner intersect into is isnull join \
    lateral leading left like limit localtime localtimestamp natural not notnull null offset on only or order outer \
    overlaps placing primary references returning right select session_user similar some symmetric system_user table \
    tablesample then to trailing true union unique user using variadic verbose when where window with";

/// A column as it is given to the JDBC driver.
pub(super) struct JdbcColumn {
    pub ty: Type,
    pub sql: String,
}

/// Converts a column, whose SQL is `value`, for the JDBC driver.
///
/// Dates, timestamps and nested values are sent as text, so that neither the driver nor its machine's time zone can
/// change them.
pub(super) fn jdbc_column(options: &Options, column: &Column, value: &str) -> JdbcColumn {
    match &column.ty {
        Type::Timestamp => {
            let offset = if options.kind == "postgres" { "xxx" } else { "" };
            let sql = format!("weir_to_char({value}, 'uuuu-MM-dd HH:mm:ss.SSSSSS{offset}', 'UTC')");
            JdbcColumn { ty: Type::String, sql }
        }
        ty if ty.is_nested() || *ty == Type::Date => {
            JdbcColumn { ty: Type::String, sql: format!("weir_cast({value}, 'STRING')") }
        }
        ty => JdbcColumn { ty: ty.clone(), sql: value.to_string() },
    }
}

impl Translator<'_> {
    /// Fills in the options of the Flink table for a `mysql` or `postgres` sink with these columns.
    pub(super) fn database_sink(
        &mut self,
        options: &Options,
        columns: &[Column],
        table: &mut FlinkTable,
    ) -> Result<()> {
        self.refuse_other_options(options, &["table", "tls", "ca", "key", "emit", "expire", "refused"])?;
        if options.read("refused", Value::word)? == Some("skip") {
            return self.refuse("a row that the database refuses always fails the job", "remove `refused: skip`");
        }
        let is_postgres = options.kind == "postgres";
        for column in columns {
            self.check_column_name(&column.name, is_postgres)?;
        }

        let given_url = options.positional[0].text()?;
        let name = options.required("table", "")?.text()?;
        let connection = Database::of(options)?;
        if connection.prefers_tls {
            return self.refuse("the URL leaves it open whether to use TLS", "add `tls: true` or `tls: false`");
        }
        let parameters =
            self.jdbc_parameters(options, &connection)? + &self.postgres_session_parameters(given_url, &connection);
        let Database { url, user, password, .. } = connection;
        if name.contains([':', '`', '?']) {
            return self.refuse("the JDBC connector cannot quote this table's name", KEEP_ON_WEIR);
        }

        // In `schema.table`, PostgreSQL's schema stays part of the table's name. MySQL's is a database, and replaces
        // the one in the URL.
        let (database, quoted) = match name.split_once('.') {
            _ if is_postgres => {
                (url.path().to_string(), format!("\"{}\"", name.replace('"', "\"\"").replacen('.', "\".\"", 1)))
            }
            Some((schema, name)) => (format!("/{}", utf8_percent_encode(schema, NON_ALPHANUMERIC)), name.into()),
            None => (url.path().to_string(), name.into()),
        };
        let database = if database == url.path() { database } else { self.mask_derived(name, "schema", database) };
        let port = url.port().map_or(String::new(), |port| format!(":{port}"));
        let server = self.mask_derived(
            given_url,
            "host, port and database",
            format!("{}{port}{database}", url.host_str().unwrap_or("localhost")),
        );
        let scheme = if is_postgres { "postgresql" } else { "mysql" };

        table.set("connector", "jdbc");
        table.set("url", format!("jdbc:{scheme}://{server}?{parameters}"));
        if !is_postgres {
            // MariaDB's driver works with both MariaDB and MySQL servers.
            table.set("driver", "org.mariadb.jdbc.Driver");
        }
        table.set("table-name", self.mask_derived(name, "quoted name", quoted));
        table.set("username", self.mask_derived(given_url, "user", user));
        table.set("password", self.mask_derived(given_url, "password", self.mask_password(&password)));
        table.set("sink.buffer-flush.max-rows", 2000);
        table.comments.push("The table must exist. `weir submit` creates it, and so does `weir run`.".into());
        self.script.libraries.insert(if is_postgres { ConnectorLibrary::Postgres } else { ConnectorLibrary::MySql });
        Ok(())
    }

    /// Refuses a column whose name would not reach the database unchanged through the connector.
    fn check_column_name(&self, name: &str, is_postgres: bool) -> Result<()> {
        let is_word = name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let needs_quotes = name.starts_with(char::is_numeric)
            || name.contains(char::is_uppercase)
            || POSTGRES_RESERVED_WORDS.split(' ').any(|word| word == name);
        if is_word && !(is_postgres && needs_quotes) {
            return Ok(());
        }
        self.refuse(
            &format!("the JDBC connector cannot quote the column `{name}`"),
            "give it a name in lower case that is no word of SQL's, with `select`",
        )
    }

    /// Returns the query of the JDBC URL: the TLS mode, and the parameters that the driver always gets.
    fn jdbc_parameters(&self, options: &Options, connection: &Database) -> Result<String> {
        let given_url = options.positional[0].text()?;
        let from_url = connection.ca.as_ref().map(|path| {
            let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
            self.mask_derived(given_url, "authority file", path.display().to_string())
        });
        let ca = options.read("ca", absolute_path)?.or(from_url);
        let mysql = "permitMysqlScheme&connectionTimeZone=UTC&forceConnectionTimeZoneToSession=true";
        Ok(match (options.kind.as_str(), connection.tls, ca) {
            ("postgres", false, _) => "stringtype=unspecified&sslmode=disable".into(),
            ("postgres", _, Some(ca)) => format!("stringtype=unspecified&sslmode=verify-full&sslrootcert={ca}"),
            ("postgres", ..) => {
                "stringtype=unspecified&sslmode=verify-full&sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory".into()
            }
            (_, false, _) => format!("{mysql}&allowPublicKeyRetrieval=true"),
            (_, _, Some(ca)) => format!("{mysql}&sslMode=verify-full&serverSslCert={ca}"),
            _ => format!("{mysql}&sslMode=verify-full"),
        })
    }

    /// Returns what the flow's URL asks of PostgreSQL apart from TLS, as parameters of the JDBC driver. Each parameter
    /// starts with `&`.
    fn postgres_session_parameters(&self, given_url: &str, connection: &Database) -> String {
        let encoded = |what: &str, value: &str| {
            self.mask_derived(given_url, what, utf8_percent_encode(value, NON_ALPHANUMERIC).to_string())
        };
        let mut parameters = String::new();
        if connection.needs_channel_binding {
            parameters += "&channelBinding=require";
        }
        if let Some(options) = &connection.server_options {
            parameters += &format!("&options={}", encoded("options", options));
        }
        if let Some(schema) = &connection.schema {
            let quoted = format!("\"{}\"", schema.replace('"', "\"\""));
            parameters += &format!("&currentSchema={}", encoded("quoted schema", &quoted));
        }
        parameters
    }
}
