//! The parts of operators that the logical and the physical plan have in common.
//!
//! A column is always given by its index in the operator's input, and a time or a duration in microseconds.

mod aggregate;
mod endpoints;
mod join;
mod keyed;
mod pattern;
mod service;
mod stage;
mod time;

pub(crate) use aggregate::MAX_COLLECTED;
pub use aggregate::{Aggregate, AggregateFunction, COLLECT_CAPACITY, Ranking};
pub use endpoints::{Emit, Sink, Source};
pub use join::{JoinMethod, JoinSide, JoinType, RowTime, StreamJoin, TimeBounds};
pub use keyed::{Fold, Keyed, Lifetime, Running, Sort};
pub use pattern::{MatchAggregates, Pattern, PatternMatch, PatternStep};
pub use service::ServiceLookup;
pub use stage::{Stage, StageNames};
pub use time::{Basis, Watermark};

/// An expression and the name of the column that it computes. The name is also what its errors call it.
pub type NamedExpr = (crate::Expr, String);
