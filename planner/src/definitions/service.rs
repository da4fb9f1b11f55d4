//! A `lookup` stage, as the planner has settled it. Its connector reads the options.

use crate::{Column, Field, Options};

/// Asks a service about each row's key, and appends the answer to the row as a record.
#[derive(Clone, Debug)]
pub struct ServiceLookup {
    /// The call of the connector, without its `key:`. For HTTP, the one value without a name is the first of
    /// `url_pieces`.
    pub options: Options,
    /// The input columns that hold the key.
    pub key: Vec<usize>,
    /// The type of each of those, and the name by which the service knows it. A value that `key:` gives no name, and a
    /// value in a URL, have an empty one. A value in a URL is a string.
    pub key_columns: Vec<Column>,
    /// For HTTP, the URL's fixed text before, between and after the key's values, so one piece more than those. It is
    /// empty for any other service.
    pub url_pieces: Vec<String>,
    /// The fields of the answer.
    pub fields: Vec<Field>,
    /// The most calls that may be under way at once, if the flow says.
    pub concurrency: Option<usize>,
    /// How long an answer may be used again, in microseconds.
    pub cache: Option<i64>,
    /// How long one call may take before it is made again, in microseconds, if the flow says.
    pub timeout: Option<i64>,
}
