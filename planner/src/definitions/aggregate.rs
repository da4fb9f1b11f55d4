//! The aggregate functions that the engine computes. Others, such as `avg`, are expressions over these.
//!
//! Checkpoints store these types, so the names of their fields and variants must not change.

use serde::{Deserialize, Serialize};

use crate::{Column, Type};

/// The most values that `collect` and `string_agg` may have for one key.
pub(crate) const MAX_COLLECTED: usize = 1_000_000;
/// Both keep this many of the last values. A full list shows that there were too many.
pub const COLLECT_CAPACITY: usize = MAX_COLLECTED + 1;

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
    /// A sum of ints or decimals is a decimal of 38 digits. If it overflows, it is given a value past that precision,
    /// so that the cast which follows it fails.
    Sum,
    Min,
    Max,
    Stddev,
    Variance,
    /// Its value is a record of two floats, neither of which is null.
    Correlation,
    CountDistinct,
    ApproxDistinct,
    /// The value is the share of the rows that lie below the result, from 0 to 1.
    Percentile(f64),
    /// As `Percentile`, but it keeps every value, and interpolates between the two that are nearest to the share.
    ExactPercentile(f64),
    LastN(usize),
    Lag,
    /// The value that is this many before the row's, where `Lag` gives the one just before.
    LagBy(usize),
    /// Gives the payload of the best row.
    Best(Ranking),
    /// Gives the payload and the rank of each of the `n` best rows. It is always its operator's only aggregate.
    Top {
        ranking: Ranking,
        n: usize,
        with_ties: bool,
    },
}

impl AggregateFunction {
    /// The share of a percentile. The same state serves any share.
    pub fn share(&self) -> Option<f64> {
        if let Self::Percentile(share) | Self::ExactPercentile(share) = self { Some(*share) } else { None }
    }

    /// Whether a row's running value is that of the rows before it.
    pub fn is_lag(&self) -> bool {
        matches!(self, Self::Lag | Self::LagBy(_))
    }
}

/// Says which of two rows is better, and which columns of the better rows are kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranking {
    /// The columns to sort by, each with whether it is ascending. Nulls come last.
    pub terms: Vec<(usize, bool)>,
    /// Whether a tie goes to the later row of a log, or to the row of a table with the larger key.
    pub prefers_later: bool,
    /// The columns that are kept.
    pub payload: Vec<usize>,
}

impl Aggregate {
    /// The types of the columns that this aggregate gives, when its operator reads `input`.
    pub fn output(&self, input: &[Column]) -> Vec<Type> {
        use AggregateFunction::*;
        let value = || self.input.map_or(Type::Null, |column| input[column].ty.clone());
        let payload = |ranking: &Ranking| ranking.payload.iter().map(|column| input[*column].ty.clone()).collect();
        match &self.function {
            Count | CountDistinct | ApproxDistinct => vec![Type::Int],
            Sum => vec![value().digits().map_or(Type::Float, |(_, scale)| Type::Decimal(38, scale))],
            Min | Max | Lag | LagBy(_) => vec![value()],
            Stddev | Variance | Correlation | Percentile(_) | ExactPercentile(_) => vec![Type::Float],
            LastN(_) => vec![Type::List(Box::new(value()))],
            Best(ranking) => payload(ranking),
            Top { ranking, .. } => [payload(ranking), vec![Type::Int]].concat(),
        }
    }

    pub fn ranking(&self) -> Option<&Ranking> {
        use AggregateFunction::*;
        match &self.function {
            Best(ranking) | Top { ranking, .. } => Some(ranking),
            Count | Sum | Min | Max | Stddev | Variance | Correlation | CountDistinct | ApproxDistinct
            | Percentile(_) | ExactPercentile(_) | LastN(_) | Lag | LagBy(_) => None,
        }
    }

    /// Whether retracting one row can make the result depend on a row that had lost before.
    pub fn orders_rows(&self) -> bool {
        use AggregateFunction::*;
        self.ranking().is_some() || matches!(self.function, Min | Max | LastN(COLLECT_CAPACITY))
    }

    /// Whether one key's state grows with its rows.
    pub fn is_large(&self) -> bool {
        use AggregateFunction::*;
        matches!(self.function, CountDistinct | ExactPercentile(_) | LastN(COLLECT_CAPACITY))
    }

    /// The input columns that this aggregate reads.
    pub fn reads(&self) -> Vec<usize> {
        let mut columns = Vec::from_iter(self.input);
        if let Some(ranking) = self.ranking() {
            columns.extend(ranking.terms.iter().map(|(column, _ascending)| column));
            columns.extend(&ranking.payload);
        }
        columns
    }

    /// The same columns as [`Aggregate::reads`] gives, in the same order, to be renumbered.
    pub fn reads_mut(&mut self) -> Vec<&mut usize> {
        let mut columns = Vec::from_iter(&mut self.input);
        if let AggregateFunction::Best(ranking) | AggregateFunction::Top { ranking, .. } = &mut self.function {
            columns.extend(ranking.terms.iter_mut().map(|(column, _ascending)| column));
            columns.extend(&mut ranking.payload);
        }
        columns
    }
}
