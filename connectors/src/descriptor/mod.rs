//! How a connector describes itself to the rest of weir.
//!
//! A [`Connector`] has a name, and a source, a sink or both. Each of those is a type that holds its typed options and
//! implements [`SourceConnector`] or [`SinkConnector`]. The planner's check and the engine's opening both begin with
//! that type's `parse`, so they cannot disagree about what an option means.

mod dataset;
mod frozen;
mod options;
mod sink;
mod source;

use serde::de::DeserializeOwned;
use weir_dsl::Diagnostic;
use weir_exec::{Error, Opening, Result};
use weir_planner::DataLocation;

pub use dataset::{Dataset, ShownOptions, host_and_path};
pub use frozen::FrozenInputs;
pub use options::{KEY, TABLE_OPTIONS, period, place_of, required_schema};
pub use sink::{SinkConnector, SinkDescriptor};
pub use source::{SourceConnector, SourceDescriptor};

/// The outcome of a check. Its error points into the flow's text.
pub type Checked<T> = std::result::Result<T, Diagnostic>;

/// All that weir knows of one connector.
pub struct Connector {
    /// What a flow calls it.
    pub name: &'static str,
    /// What messages call it.
    pub title: &'static str,
    pub location: DataLocation,
    /// Names the data for lineage. A source and a sink of the same data get the same name.
    pub dataset: fn(&ShownOptions) -> Dataset,
    pub source: Option<SourceDescriptor>,
    pub sink: Option<SinkDescriptor>,
}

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
