//! Aggregates and their operators as the first release exported them, and their conversion to and from today's.
//!
//! Like the types of `released_plan`, these cannot gain a field or a variant.

use serde::{Deserialize, Serialize};

use crate::{Column, Keyed, Placement, Ranking, Type, physical};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub function: AggregateFunction,
    /// Rows in which this column is null are skipped. If the function takes a value, this column is that value.
    pub input: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
    Stddev,
    CountDistinct,
    ApproxDistinct,
    /// The value is the share of the rows that lie below the result, from 0 to 1.
    Percentile(f64),
    LastN(usize),
    Lag,
    /// Gives the payload of the best row.
    Best(Ranking),
    /// Gives the payload and the rank of each of the `n` best rows.
    Top {
        ranking: Ranking,
        n: usize,
        with_ties: bool,
    },
}

/// A hash aggregation. Its output has the key's columns, then each aggregate's.
#[derive(Clone, Debug)]
pub struct Group {
    pub keyed: Keyed,
    pub aggregates: Vec<Aggregate>,
}

/// Like a [`Group`] in a window, but each window is merged from panes or from sessions.
#[derive(Clone, Debug)]
pub struct Spans {
    /// The key's columns, without the window's.
    pub keys: Vec<usize>,
    pub placement: Placement,
    pub aggregates: Vec<Aggregate>,
    /// Whether a later stage needs to know the start of the oldest open session.
    pub reports_start: bool,
}

/// Appends to each row the aggregates over the rows of its key so far.
#[derive(Clone, Debug)]
pub struct Running {
    pub keyed: Keyed,
    pub aggregates: Vec<Aggregate>,
    /// If set, only the rows of this much time before the current row count.
    pub over: Option<i64>,
}

impl Aggregate {
    /// The types of the columns that this aggregate gives, when its operator reads `input`.
    pub fn output(&self, input: &[Column]) -> Vec<Type> {
        self.clone().into_physical().output(input)
    }

    pub fn ranking(&self) -> Option<&Ranking> {
        match &self.function {
            AggregateFunction::Best(ranking) | AggregateFunction::Top { ranking, .. } => Some(ranking),
            _ => None,
        }
    }

    /// Whether retracting one row can make the result depend on a row that had lost before.
    pub fn orders_rows(&self) -> bool {
        self.clone().into_physical().orders_rows()
    }

    /// Whether one key's state grows with its rows.
    pub fn is_large(&self) -> bool {
        self.clone().into_physical().is_large()
    }

    /// The input columns that this aggregate reads.
    pub fn reads(&self) -> Vec<usize> {
        self.clone().into_physical().reads()
    }

    fn into_physical(self) -> physical::Aggregate {
        use physical::AggregateFunction::*;
        let function = match self.function {
            AggregateFunction::Count => Count,
            AggregateFunction::Sum => Sum,
            AggregateFunction::Min => Min,
            AggregateFunction::Max => Max,
            AggregateFunction::Stddev => Stddev,
            AggregateFunction::CountDistinct => CountDistinct,
            AggregateFunction::ApproxDistinct => ApproxDistinct,
            AggregateFunction::Percentile(share) => Percentile(share),
            AggregateFunction::LastN(n) => LastN(n),
            AggregateFunction::Lag => Lag,
            AggregateFunction::Best(ranking) => Best(ranking),
            AggregateFunction::Top { ranking, n, with_ties } => Top { ranking, n, with_ties },
        };
        physical::Aggregate { function, input: self.input }
    }

    fn from_physical(physical::Aggregate { function, input }: physical::Aggregate) -> Option<Aggregate> {
        use physical::AggregateFunction::*;
        let function = match function {
            Count => AggregateFunction::Count,
            Sum => AggregateFunction::Sum,
            Min => AggregateFunction::Min,
            Max => AggregateFunction::Max,
            Stddev => AggregateFunction::Stddev,
            CountDistinct => AggregateFunction::CountDistinct,
            ApproxDistinct => AggregateFunction::ApproxDistinct,
            Percentile(share) => AggregateFunction::Percentile(share),
            LastN(n) => AggregateFunction::LastN(n),
            Lag => AggregateFunction::Lag,
            Best(ranking) => AggregateFunction::Best(ranking),
            Top { ranking, n, with_ties } => AggregateFunction::Top { ranking, n, with_ties },
            Variance | Correlation | ExactPercentile(_) | LagBy(_) => return None,
        };
        Some(Aggregate { function, input })
    }
}

pub(crate) fn into_physical(aggregates: Vec<Aggregate>) -> Vec<physical::Aggregate> {
    aggregates.into_iter().map(Aggregate::into_physical).collect()
}

/// Gives `None` if the first release did not have one of the `aggregates`.
pub(crate) fn from_physical(aggregates: Vec<physical::Aggregate>) -> Option<Vec<Aggregate>> {
    aggregates.into_iter().map(Aggregate::from_physical).collect()
}
