//! How the engine opens the sources and sinks that a plan names.
//!
//! A connector stores no checkpoint of its own. It gives the engine a position, and is opened with that position in the
//! next run.

use std::sync::Arc;

use serde_json::Value as Json;
use weir_planner::{Column, ServiceLookup, Settings};

use super::{Destination, Host, Past, Service, Source};
use crate::{Error, Result};

/// What a source or a sink is told as it is opened.
#[derive(Clone)]
pub struct Opening<'a> {
    /// The settings of the flow.
    pub settings: &'a Settings,
    /// The host, for the clock and for warnings. A connector may clone it and keep it. A sink must report its retries
    /// to this host, which counts them for that sink.
    pub host: &'a Arc<dyn Host>,
    /// The memory budget of the whole process, in bytes. A connector's buffers should take only a small part of it.
    pub memory: usize,
    /// A name for this connector that is the same in every run over one state folder, and that no other connector or
    /// state folder has. It suits a transactional id, say. It is `Some` exactly if the connector takes part in
    /// checkpoints.
    pub identity: Option<String>,
    /// The [`Source::position`] or [`Publisher::position`](super::Publisher::position) in the checkpoint that the run
    /// resumes from. It is `None` if the connector is new or gave JSON's null, and in a run without checkpoints.
    pub position: Option<Json>,
    /// Whether this is the sink of a log, has no stored position, and joins a state that already has a checkpoint. The
    /// rows before that checkpoint will never be sent to it, so it should not erase earlier output in the hope of
    /// getting it again.
    pub has_missed_rows: bool,
}

/// Opens the sources and sinks of a plan.
///
/// The planner has already checked their options, through its `Catalog`. The engine opens all of a plan's sources
/// before any of its sinks. An error ends the run.
pub trait Connectors: Send + Sync {
    /// Opens a source, which must go on just after [`Opening::position`] if there is one, and otherwise start afresh.
    ///
    /// The source of a `join`'s lookup is opened anew each time that the lookup is loaded, with no identity and no
    /// position.
    fn source(&self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>>;
    /// Opens a sink. Each [`Rows`](super::Rows) that it is given has `columns`, in that order. `sink.emit` says whether
    /// those rows are a log, a table's changes or a table's final rows.
    fn sink(&self, sink: &weir_planner::Sink, columns: &[Column], opening: Opening) -> Result<Destination>;

    /// Opens the service that a `lookup` stage asks. It has no identity and no position.
    #[doc(hidden)]
    fn service(&self, lookup: &ServiceLookup, _opening: Opening) -> Result<Box<dyn Service>> {
        let message = format!("`lookup` cannot ask `{}` here", lookup.options.kind);
        Err(Error::outside(message, "run the flow with weir's own connectors"))
    }
    /// Opens the rows that a source gave up to its position `until`, for a replay. [`Opening::position`] is how far an
    /// earlier run has come with them.
    #[doc(hidden)]
    fn past(&self, _source: &weir_planner::Source, _opening: Opening, _until: &Json) -> Result<Past> {
        Ok(Past::lost("it cannot be read again"))
    }
    /// The position from which a source goes on, if [`Opening::position`] is that of a source of the same kind and `id:`
    /// that read from another place. With None, it starts afresh.
    #[doc(hidden)]
    fn moved_position(&self, _source: &weir_planner::Source, _opening: Opening) -> Result<Option<Json>> {
        Ok(None)
    }
    /// Whether a sink of a final table also takes deletes, as that of a table's changes does.
    #[doc(hidden)]
    fn deletes_from_final_table(&self, _sink: &weir_planner::Sink) -> bool {
        false
    }
    /// The statement that gives a sink's table the `added` columns, if it has such a table. This connects to nothing.
    #[doc(hidden)]
    fn statement_to_add(&self, _sink: &weir_planner::Sink, _added: &[Column]) -> Option<String> {
        None
    }
}
