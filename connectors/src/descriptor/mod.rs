//! What every connector builds on.

mod options;

use serde::de::DeserializeOwned;
use weir_dsl::Diagnostic;
use weir_exec::{Error, Opening, Result};

pub use options::{options_of, period, place_of, required_schema};

pub type Checked<T> = std::result::Result<T, Diagnostic>;

/// For options that are read again when a connector opens, having passed the planner's check.
pub fn unchecked(diagnostic: Diagnostic) -> Error {
    Error::outside(diagnostic.message, diagnostic.hint)
}

/// Where a connector stood at the end of an earlier run.
pub fn saved_position<T: DeserializeOwned>(opening: &Opening) -> Result<Option<T>> {
    let saved = opening.position.clone().unwrap_or_default();
    serde_json::from_value(saved).map_err(|error| Error::Damaged {
        file: "checkpoint".into(),
        problem: format!("holds a position that cannot be read ({error})"),
    })
}
