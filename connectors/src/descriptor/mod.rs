//! How a connector describes itself to the rest of weir.
//!
//! A [`Connector`] has a name, and a source, a sink or both. Each of those is a type that holds its typed options and
//! implements [`SourceConnector`] or [`SinkConnector`]. The planner's check and the engine's opening both begin with
//! that type's `parse`, so they cannot disagree about what an option means.

mod dataset;
mod frozen;
mod options;
mod sample;
mod service;
mod sink;
mod source;

use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use weir_dsl::Diagnostic;
use weir_exec::{Error, Opening, Result};
use weir_planner::DataLocation;

pub use dataset::Dataset;
pub(crate) use dataset::{RedactedOptions, host_and_path};
pub(crate) use frozen::FrozenInputs;
pub(crate) use options::{KEY, TABLE_OPTIONS, column_index, positive_duration, required_schema};
pub use sample::Sample;
pub(crate) use sample::Sampler;
pub(crate) use service::{ServiceConnector, ServiceDescriptor};
pub(crate) use sink::{SinkConnector, SinkDescriptor};
pub(crate) use source::{SourceConnector, SourceDescriptor};

/// The result of checking a flow. Its error points into the flow's text.
pub(crate) type Checked<T> = std::result::Result<T, Diagnostic>;

/// All that weir knows of one connector.
pub(crate) struct Connector {
    /// The name by which a flow chooses it, such as `kafka`.
    pub name: &'static str,
    /// The name by which errors and warnings refer to it.
    pub title: &'static str,
    /// Where its rows come from or go to.
    pub location: DataLocation,
    /// Names the data for lineage. A source and a sink of the same data get the same name.
    pub dataset: fn(&RedactedOptions) -> Dataset,
    pub source: Option<SourceDescriptor>,
    pub sink: Option<SinkDescriptor>,
    pub service: Option<ServiceDescriptor>,
}

/// Turns a diagnostic into a run-time error. Options are parsed again when a connector opens, and by then they have
/// passed the planner's check, so this is not expected to be needed.
pub(crate) fn into_runtime_error(diagnostic: Diagnostic) -> Error {
    Error::outside(diagnostic.message, diagnostic.hint)
}

/// The position that an earlier run saved for this source or sink in its checkpoint, or None on a first run.
pub(crate) fn saved_position<T: DeserializeOwned>(opening: &Opening) -> Result<Option<T>> {
    read_position(opening.position.as_ref().unwrap_or(&Json::Null))
}

pub(crate) fn read_position<T: DeserializeOwned>(saved: &Json) -> Result<T> {
    T::deserialize(saved).map_err(|error| Error::Damaged {
        file: "checkpoint".into(),
        problem: format!("holds a position that cannot be read ({error})"),
    })
}
