//! Tells how the connectors interpret their options: which files a path means, or which server a URL means.
//!
//! A translator to another engine, such as Flink, uses this to read and write the same data as weir would. The answers
//! come from the connectors' own parsing, so the two cannot disagree.

use std::path::{Path, PathBuf};

use tokio_postgres::config::ChannelBinding;
use url::Url;
use weir_planner::{Options, Value};

use crate::connector::file::real_path::resolved;
use crate::connector::file::source::FilePattern;
use crate::connector::sql;
use crate::descriptor::Checked;
pub use crate::format::{Compression, Format};
use crate::format::{Dialect, FileFormat};

/// The path of a single file, with its folder resolved. The file's name is kept even if it is a symbolic link, since
/// its extension tells the format.
pub fn one_file(path: &Value) -> Checked<PathBuf> {
    let path = path.path()?;
    Ok(match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => resolved(&Path::new(".").join(folder)).join(name),
        _ => resolved(&path),
    })
}

/// The files that a source reads. A plain path gives that file and None. A glob gives the folder where it starts, and
/// the rest of the pattern, relative to that folder.
pub fn input_files(path: &Value) -> Checked<(PathBuf, Option<String>)> {
    let pattern = FilePattern::new(path)?;
    if !pattern.is_glob() {
        return Ok((one_file(path)?, None));
    }
    Ok((resolved(&pattern.root()), Some(pattern.glob_from_root())))
}

/// What `format:` calls the format of `file(path, …)`. Unlike [`Format::of_file`], it knows `avro` and `debezium` too.
///
/// This is exported only for weir's own crates. It is no promise, and may change or go in any release.
#[doc(hidden)]
pub fn file_format_name(options: &Options) -> Checked<&'static str> {
    FileFormat::of_file(options).map(FileFormat::name)
}

/// Whether the extension of `path` names a format or a compression.
///
/// This is exported only for weir's own crates. It is no promise, and may change or go in any release.
#[doc(hidden)]
pub fn has_data_extension(path: &Path) -> bool {
    FileFormat::of_path(path).is_some() || Compression::of_path(path).is_some()
}

/// The delimiters that a source's rows may have, one character each, with the likeliest first.
pub fn delimiters(options: &Options, format: Format, has_header: bool) -> Checked<String> {
    let mut dialect = Dialect::read(options, format)?;
    dialect.header = has_header;
    Ok(dialect.delimiters().into_iter().map(char::from).collect())
}

/// The server and the login of a `mysql` or `postgres` connector.
#[non_exhaustive]
pub struct Database {
    /// The server's URL, without the user and the password.
    pub url: Url,
    pub user: String,
    pub password: String,
    /// Whether TLS is required.
    pub tls: bool,
    /// Whether TLS is only to be tried, as with `sslmode=prefer`. Then `tls` is false.
    pub prefers_tls: bool,
    /// The file of the certificate authority, from `ca:` or else from the URL.
    pub ca: Option<PathBuf>,
    /// Whether the URL has PostgreSQL's `channel_binding=require`.
    pub needs_channel_binding: bool,
    /// The URL's `options`, for PostgreSQL.
    pub server_options: Option<String>,
    /// The URL's `schema`, for PostgreSQL.
    pub schema: Option<String>,
}

impl Database {
    /// Reads the URL and the options of the connection. Any other named option is ignored.
    pub fn of(options: &Options) -> Checked<Database> {
        let example = format!(r#"{}(env("DB_URL"), table: "sales")"#, options.kind);
        options.expect(1, &Vec::from_iter(options.names()), &example)?;
        let sql::SqlEndpoint { address, tls, ca, postgres, .. } = sql::SqlEndpoint::new(options)?;
        Ok(Database {
            url: address.url,
            user: address.user.unwrap_or_default(),
            password: address.password.unwrap_or_default(),
            tls: tls == sql::TlsMode::Required,
            prefers_tls: tls == sql::TlsMode::Preferred,
            ca,
            needs_channel_binding: postgres.channel_binding == Some(ChannelBinding::Require),
            server_options: postgres.options,
            schema: postgres.schema,
        })
    }
}
