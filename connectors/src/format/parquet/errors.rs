//! The errors for a Parquet file that cannot be read. The `parquet` crate returns an error for most corruption, but
//! panics on some, so calls that read a file go through [`catch_parquet_failure`].

use std::fmt::Display;

use weir_exec::{Error, catch_panic};

/// Runs a call into the `parquet` crate, and turns its error or its panic into a message.
pub(crate) fn catch_parquet_failure<T, E: Display>(call: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    match catch_panic(call) {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(panic) => Err(format!("its bytes are not valid ({panic})")),
    }
}

pub(crate) fn unreadable(file_name: &str, cause: impl Display) -> Error {
    Error::outside(format!("cannot read {file_name} as Parquet: {cause}"), "check its format, and that it is whole")
}

pub(crate) fn unreadable_column(file_name: &str, column_name: &str, cause: impl Display) -> Error {
    unreadable(file_name, format!("column `{}`: {cause}", column_name.escape_debug()))
}
