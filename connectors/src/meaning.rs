//! What the connectors make of their options, for another engine that must read and write the same things.

use std::path::{Path, PathBuf};

use tokio_postgres::config::ChannelBinding;
use url::Url;
use weir_planner::{Options, Value};

use crate::connector::file::real_path::resolved;
use crate::connector::file::source::Pattern;
use crate::connector::sql;
use crate::descriptor::Checked;
pub use crate::format::{Compression, Format};
use crate::format::{Dialect, FileFormat};

/// The folder is resolved. The name stays even if it is a link's, since it tells the format.
pub fn one_file(path: &Value) -> Checked<PathBuf> {
    let path = path.path()?;
    Ok(match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => resolved(&Path::new(".").join(folder)).join(name),
        _ => resolved(&path),
    })
}

/// A source's file, or else the folder where its glob starts and the rest of the glob.
pub fn input_files(path: &Value) -> Checked<(PathBuf, Option<String>)> {
    let pattern = Pattern::new(path)?;
    if !pattern.is_glob() {
        return Ok((one_file(path)?, None));
    }
    Ok((resolved(&pattern.root()), Some(pattern.glob_from_root())))
}

/// What `format:` calls the format of `file(path, …)`. Unlike [`Format::of_file`], it knows `avro` and `debezium` too.
pub fn file_format_name(options: &Options) -> Checked<&'static str> {
    FileFormat::of_file(options).map(FileFormat::name)
}

/// Those that a source's rows may have, likeliest first.
pub fn delimiters(options: &Options, format: Format, has_header: bool) -> Checked<String> {
    let mut dialect = Dialect::read(options, format)?;
    dialect.header = has_header;
    Ok(dialect.delimiters().into_iter().map(char::from).collect())
}

/// Where a `mysql` or `postgres` connector connects to.
#[non_exhaustive]
pub struct Database {
    /// Without the login.
    pub url: Url,
    pub user: String,
    pub password: String,
    pub tls: bool,
    /// Whether TLS is only to be tried, as with `sslmode=prefer`. Then `tls` is false.
    pub prefers_tls: bool,
    /// The authority's file, from `ca:` or else from the URL.
    pub ca: Option<PathBuf>,
    /// Whether the URL has PostgreSQL's `channel_binding=require`.
    pub needs_channel_binding: bool,
    /// The URL's `options`, for PostgreSQL.
    pub server_options: Option<String>,
    /// The URL's `schema`, for PostgreSQL.
    pub schema: Option<String>,
}

impl Database {
    pub fn of(options: &Options) -> Checked<Database> {
        let example = format!(r#"{}(env("DB_URL"), table: "sales")"#, options.kind);
        options.expect(1, &Vec::from_iter(options.names()), &example)?;
        let sql::Endpoint { address, tls, ca, postgres, .. } = sql::Endpoint::new(options)?;
        Ok(Database {
            url: address.url,
            user: address.user.unwrap_or_default(),
            password: address.password.unwrap_or_default(),
            tls: tls == sql::Tls::Required,
            prefers_tls: tls == sql::Tls::Preferred,
            ca,
            needs_channel_binding: postgres.channel_binding == Some(ChannelBinding::Require),
            server_options: postgres.options,
            schema: postgres.schema,
        })
    }
}
