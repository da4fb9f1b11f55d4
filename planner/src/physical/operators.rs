//! The physical operators. Columns are given by index, and times and durations in microseconds.

use super::Plan;
use crate::definitions::{Aggregate, NamedExpr, PatternMatch, Running, ServiceLookup, Sort, StreamJoin};
use crate::{Basis, Expr, Fold, Keyed, Sink, Source, Watermark, Windows};

#[derive(Clone, Debug)]
pub enum Op {
    Source(Source),
    /// Gives the rows that the other nodes have rejected, as a log.
    Rejects,
    Filter(Expr),
    Project(Vec<NamedExpr>),
    /// Gives a row for each element of the list in this column.
    Unnest(usize),
    Join(Join),
    StreamJoin(StreamJoin),
    Match(PatternMatch),
    Union,
    Watermark(Watermark),
    Assign(Assign),
    FirstSeen(FirstSeen),
    Group(Group),
    Spans(Spans),
    Running(Running),
    Fold(Fold),
    /// Holds each row until the watermark passes it, and so gives the rows in time order.
    Reorder,
    /// Holds back the changes to open windows. The key of its input starts with the window's end.
    Gate {
        /// If set, the open windows are shown this often.
        early: Option<i64>,
    },
    CountWindows(CountWindows),
    /// Gives the rows that its input, a table of these windows, has for the latest one. The key of its input starts
    /// with the window's end and start, and the key of its output is the rest of that.
    LatestWindow(Windows),
    Sort(Sort),
    /// Gives this many of a log's first rows, and then ends.
    Limit(u64),
    ServiceLookup(ServiceLookup),
    Sink(Sink),
}

/// Looks each row up in the result of another plan, which is held in memory.
#[derive(Clone, Debug)]
pub struct Join {
    pub lookup: Box<Plan>,
    /// Pairs of an input column and the lookup's column that it must equal.
    pub on: Vec<(usize, usize)>,
    /// The lookup's columns that are appended to each row.
    pub added: Vec<usize>,
    /// Whether a row without a match is kept.
    pub left: bool,
    /// How often the lookup is loaded again.
    pub refresh: Option<i64>,
}

/// A window assigner: it rejects the rows that are late, and appends to the others where in time they belong.
#[derive(Clone, Debug)]
pub struct Assign {
    /// The column that gives a row's time. If None, the basis gives it: the watermark's column, or the wall clock.
    pub column: Option<usize>,
    pub basis: Basis,
    pub placement: Placement,
    /// How long after its end a window still takes rows.
    pub lateness: i64,
}

/// What [`Assign`] makes of a row that is in time.
#[derive(Clone, Debug)]
pub enum Placement {
    /// Gives a copy for each of the row's open windows, with that window's start and end appended.
    Windows(Windows),
    /// Appends the number of the row's pane, and that of the first of its windows that is still open.
    Panes(Windows),
    /// Appends the row's time.
    Session { gap: i64 },
    /// Appends nothing. `flushes` says whether the end of the input releases every row that a later node holds.
    InTime { flushes: bool },
}

/// Appends a column that is true where a row is the first with its key and value, and null elsewhere. Over a table,
/// the column is also true on the retraction of the last such row.
#[derive(Clone, Debug)]
pub struct FirstSeen {
    pub keyed: Keyed,
    /// The column with the value. Rows in which it is null are never marked.
    pub value: Option<usize>,
}

/// A hash aggregation. Its output has the key's columns, then each aggregate's. That is a table, or else a log with a
/// row for each window as it closes.
#[derive(Clone, Debug)]
pub struct Group {
    pub keyed: Keyed,
    pub aggregates: Vec<Aggregate>,
}

/// Like a [`Group`] in a window, but each window is merged from partial results: from panes, or from sessions that
/// turn out to touch. The output is a table only if open sessions are shown early.
#[derive(Clone, Debug)]
pub struct Spans {
    /// The key's columns, without the window's.
    pub keys: Vec<usize>,
    /// The placement of the [`Assign`] before it: panes or sessions.
    pub placement: Placement,
    pub aggregates: Vec<Aggregate>,
    /// Whether a later stage needs to know the start of the oldest open session.
    pub reports_start: bool,
}

/// Like a [`Group`], but it gives a key's results, and starts afresh, each time that the key has had `size` rows. Its
/// output is a log. The end of the input closes the windows that are not full.
#[derive(Clone, Debug)]
pub struct CountWindows {
    pub keyed: Keyed,
    pub size: usize,
    pub aggregates: Vec<Aggregate>,
}
