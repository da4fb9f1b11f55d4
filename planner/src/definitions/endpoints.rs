//! Sources and sinks, as the planner has settled them. Their connectors read the options.

use crate::{Field, Options};

#[derive(Clone, Debug)]
pub struct Source {
    pub options: Options,
    pub fields: Vec<Field>,
    /// For each field, whether any stage uses it. An unused field is not decoded, and comes as a column of Arrow's
    /// null type.
    pub used: Vec<bool>,
    /// Whether the fields were inferred from the data, and not declared.
    pub inferred: bool,
    /// Whether the source comes to an end.
    pub bounded: bool,
    /// Whether a bool column follows the fields, which is true for the rows that delete their key.
    pub tombstones: bool,
}

#[derive(Clone, Debug)]
pub struct Sink {
    /// None if the engine collects the rows itself, as it does for a lookup or a test.
    pub options: Option<Options>,
    pub emit: Emit,
    /// The columns that identify a row, if they all reach the sink.
    pub key: Option<Vec<usize>>,
    /// Whether the sink upserts and deletes rows by `key`.
    pub by_key: bool,
    /// Whether `key` differs from the key of the table that the sink reads.
    pub rekeyed: bool,
    /// Whether a row stays in the sink when its TTL runs out.
    pub keeps_expired: bool,
}

impl Sink {
    /// A sink without a connector, whose rows the engine collects.
    pub(crate) fn collecting(emit: Emit, key: Option<Vec<usize>>) -> Sink {
        Sink { options: None, emit, key, by_key: false, rekeyed: false, keeps_expired: false }
    }
}

/// What a sink is sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Emit {
    /// Each row of a log.
    Log,
    /// The net changes that each batch makes to a table.
    Changes,
    /// All rows of a table, once the input has ended.
    Final {
        /// Whether the rows have a rank, and so must come in the order of their key.
        ranked: bool,
    },
}
