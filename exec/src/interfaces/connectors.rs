//! How the engine opens the sources and sinks that a plan names.

use std::sync::Arc;

use serde_json::Value as Json;
use weir_planner::{Column, Settings};

use super::{Destination, Host, Source};
use crate::Result;

/// What a connector is opened with.
#[derive(Clone)]
pub struct Opening<'a> {
    pub settings: &'a Settings,
    pub host: &'a Arc<dyn Host>,
    /// The whole process's budget, in bytes.
    pub memory: usize,
    /// With `--state`: a name for this connector that is the same in every run, and in no other state.
    pub identity: Option<String>,
    /// What it last gave as its position, if it has run before.
    pub position: Option<Json>,
    /// For a log's sink: whether it is new to a state that has read rows, which it will never be sent.
    pub has_missed_rows: bool,
}

pub trait Connectors: Send + Sync {
    fn source(&self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>>;
    fn sink(&self, sink: &weir_planner::Sink, columns: &[Column], opening: Opening) -> Result<Destination>;
}
