//! The logical operators. Columns are given by their index in the input, and durations in microseconds.
//!
//! Code that matches on [`LogicalOp`] lists every variant, so that a new operator does not compile until it is handled.

use super::{Grouping, LogicalPlan, Window};
use crate::definitions::{NamedExpr, PatternMatch, ServiceLookup, Sort, StreamJoin};
use crate::physical::{Aggregate, AggregateFunction, Running};
use crate::{Expr, Fold, Keyed, Ranking, Sink, Source, Watermark, Windows};

#[derive(Clone, Debug)]
pub enum LogicalOp {
    Source(Source),
    /// Gives the rows that the other nodes have rejected, as a log.
    Rejects,
    Filter(Expr),
    Project(Vec<NamedExpr>),
    /// Gives a row for each element of the list in this column.
    Unnest(usize),
    LookupJoin(LookupJoin),
    Join(StreamJoin),
    Match(PatternMatch),
    /// Gives the rows of two logs, or of two tables, that have the same columns.
    Union,
    Watermark(Watermark),
    /// Rejects the rows that are behind the watermark, for an operator that goes by event time but has no window.
    RejectLate {
        /// Whether the end of the input releases every row that the next operator holds.
        flushes_at_end: bool,
    },
    /// Gives a copy of each row for each of its windows, with the window's start and end appended. An aggregate or a
    /// top-N does not need this operator, since its [`Grouping`] can have a window. It is never a session window.
    Window(Window),
    Aggregate(GroupAggregate),
    TopN(TopN),
    /// Keeps only the first row of each key.
    Deduplicate(Keyed),
    Running(Running),
    Fold(Fold),
    /// Gives the rows in the order of their event time.
    Reorder,
    /// Of the table that an aggregate or a top-N gives for these windows, gives the rows of the latest one.
    LatestWindow(Windows),
    Sort(Sort),
    /// Gives this many of a log's first rows, and then ends.
    Limit(u64),
    ServiceLookup(ServiceLookup),
    Sink(Sink),
}

/// Looks each row up in the result of another plan, whose sources are bounded.
#[derive(Clone, Debug)]
pub struct LookupJoin {
    /// The last node of this plan is the sink that collects its result.
    pub lookup: LogicalPlan,
    pub on: Vec<JoinKey>,
    /// The lookup's columns that are appended to each row.
    pub added: Vec<usize>,
    /// Whether a row without a match is kept.
    pub is_left: bool,
    /// How often the lookup is loaded again.
    pub refresh: Option<i64>,
}

/// A column of a join's input and a column of its other side, which must be equal.
#[derive(Clone, Copy, Debug)]
pub struct JoinKey {
    pub left: usize,
    pub right: usize,
}

/// SQL's `GROUP BY`. The output has the window's end and start if there is a window, then the keys, and then each
/// aggregate's columns.
#[derive(Clone, Debug)]
pub struct GroupAggregate {
    pub grouping: Grouping,
    pub aggregates: Vec<Aggregate>,
}

/// Keeps the best rows of each group. The output has the window's end and start if there is a window, then the keys,
/// then the ranking's payload, and then the rank if the limit has one.
#[derive(Clone, Debug)]
pub struct TopN {
    pub grouping: Grouping,
    pub ranking: Ranking,
    pub limit: Limit,
}

/// How many rows of a group a [`TopN`] keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    /// The best row, without a rank.
    One,
    /// The best `n` rows with their rank. With `with_ties`, also the rows that tie with the last of them.
    Ranked { n: usize, with_ties: bool },
}

impl Limit {
    /// Keeps every row, and so only sorts them.
    pub const ALL: Limit = Limit::Ranked { n: usize::MAX, with_ties: false };
}

impl TopN {
    /// The aggregate that gives the same rows.
    pub fn as_aggregate(&self) -> Aggregate {
        let ranking = self.ranking.clone();
        let function = match self.limit {
            Limit::One => AggregateFunction::Best(ranking),
            Limit::Ranked { n, with_ties } => AggregateFunction::Top { ranking, n, with_ties },
        };
        Aggregate { function, input: None }
    }
}

impl GroupAggregate {
    /// The top-N that gives the same rows, if this does nothing but pick among all rows of each group.
    pub(crate) fn as_top_n(&self) -> Option<TopN> {
        let [Aggregate { function, input: None }] = &self.aggregates[..] else { return None };
        let (ranking, limit) = match function {
            AggregateFunction::Best(ranking) => (ranking, Limit::One),
            AggregateFunction::Top { ranking, n, with_ties } => {
                (ranking, Limit::Ranked { n: *n, with_ties: *with_ties })
            }
            _ => return None,
        };
        Some(TopN { grouping: self.grouping.clone(), ranking: ranking.clone(), limit })
    }
}
