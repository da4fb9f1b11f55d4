//! Keys, how long their state lives, and the operators that go through a key's rows in order.

use serde::{Deserialize, Serialize};

use super::{Aggregate, NamedExpr};
use crate::Expr;

/// The key by which an operator keeps its state.
#[derive(Clone, Debug)]
pub struct Keyed {
    /// The key's columns. In a window, the first two are the window's end and its start.
    pub keys: Vec<usize>,
    pub lifetime: Lifetime,
}

/// When a key's state is dropped.
// Checkpoints store this, so its names must not change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lifetime {
    Forever,
    /// Once `ttl` has passed since the key's last row, by the watermark or else by the wall clock.
    Ttl {
        ttl: i64,
        by_event_time: bool,
    },
    /// Once `lateness` has passed since the end of the key's window.
    Window {
        lateness: i64,
    },
}

/// Appends to each row the aggregates over the rows of its key so far, like SQL's `OVER`.
#[derive(Clone, Debug)]
pub struct Running {
    pub keyed: Keyed,
    pub aggregates: Vec<Aggregate>,
    /// If set, only the rows of this much time before the current row count.
    pub over: Option<i64>,
    /// If set, only this many rows count, of which the current one is the last. It is never set together with `over`.
    pub rows: Option<usize>,
}

impl Running {
    /// Whether rows leave the aggregates again.
    pub fn has_frame(&self) -> bool {
        self.over.is_some() || self.rows.is_some()
    }
}

/// Holds the rows of a log until it ends, and then gives them in order. Equal rows stay in their order of arrival.
#[derive(Clone, Debug)]
pub struct Sort {
    /// The columns to sort by, each with whether it is ascending. Nulls come last.
    pub terms: Vec<(usize, bool)>,
    /// If set, no reader wants more than this many of the first rows.
    pub wanted_rows: Option<u64>,
}

/// Runs a state machine for each key, and appends to each row the state after it.
///
/// The expressions see the row's columns, followed by the state's.
#[derive(Clone, Debug)]
pub struct Fold {
    pub keyed: Keyed,
    /// The first value of each of the state's columns.
    pub start: Vec<Expr>,
    /// Whether `start` already is the state after a key's first row, so that `step` skips that row.
    pub starts_from_row: bool,
    /// The next value of each of the state's columns.
    pub step: Vec<NamedExpr>,
}
