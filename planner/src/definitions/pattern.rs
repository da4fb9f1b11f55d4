//! The search for a pattern of rows, which is SQL's `MATCH_RECOGNIZE`. `docs/patterns.md` says what it means.

use super::{Aggregate, NamedExpr, RowTime};
use crate::Expr;

/// Gives a row for each match of a pattern among the rows of one key.
///
/// The output has the key's columns, and then the columns of the aggregates in `measures`.
#[derive(Clone, Debug)]
pub struct PatternMatch {
    pub keys: Vec<usize>,
    /// The steps, which the pattern and the expressions name by their index here.
    pub steps: Vec<PatternStep>,
    pub pattern: Pattern,
    /// The step after a closing `not`, which must take no row until the time runs out.
    pub forbidden_step: Option<usize>,
    /// What the steps' conditions remember of a partial match.
    pub remembered: MatchAggregates,
    /// What is computed from a whole match.
    pub measures: MatchAggregates,
    /// If set, rows are taken in the order of `time`, and a match's last is less than this long after its first.
    pub within: Option<i64>,
    pub time: RowTime,
    /// Whether a row that none of the possible next steps takes is passed over.
    pub allows_gaps: bool,
    /// Whether the search goes on after a match's first row, and not after its last.
    pub allows_overlap: bool,
}

#[derive(Clone, Debug)]
pub struct PatternStep {
    pub name: String,
    /// It reads the input's columns, then the step's index, and then the columns of the `remembered` aggregates, which
    /// count the row as taken by this step. Without a condition, the step takes any row.
    pub condition: Option<Expr>,
}

/// A regular expression over steps.
#[derive(Clone, Debug)]
pub enum Pattern {
    Step(usize),
    Sequence(Vec<Pattern>),
    /// An earlier alternative is preferred.
    Alternatives(Vec<Pattern>),
    Repeat {
        pattern: Box<Pattern>,
        min: usize,
        max: Option<usize>,
        is_greedy: bool,
    },
}

/// Aggregates over the rows of a match.
///
/// One that is over a single step reads a column which is null unless the row's step is that one. So `a.x` is the
/// payload of a `Best` that prefers later rows, and whose `input` is null outside the step `a`.
#[derive(Clone, Debug)]
pub struct MatchAggregates {
    /// What the aggregates read. These are computed from the input's columns, followed by an int column with the index
    /// of the step that has taken the row.
    pub inputs: Vec<NamedExpr>,
    /// They name their columns by the index in `inputs`.
    pub aggregates: Vec<Aggregate>,
}

impl Pattern {
    /// The pattern as a flow writes it, with the names of `steps`.
    pub fn text(&self, steps: &[PatternStep]) -> String {
        let grouped = |part: &Pattern| match part {
            Pattern::Step(_) => part.text(steps),
            Pattern::Repeat { .. } if !matches!(self, Pattern::Repeat { .. }) => part.text(steps),
            _ => format!("({})", part.text(steps)),
        };
        match self {
            Pattern::Step(step) => steps[*step].name.clone(),
            Pattern::Sequence(parts) => parts.iter().map(grouped).collect::<Vec<_>>().join(" "),
            Pattern::Alternatives(parts) => parts.iter().map(grouped).collect::<Vec<_>>().join(" | "),
            Pattern::Repeat { pattern, min, max, is_greedy } => {
                let max = max.map_or(String::new(), |max| max.to_string());
                format!("{}{{{min},{max}}}{}", grouped(pattern), if *is_greedy { "" } else { "?" })
            }
        }
    }
}

impl MatchAggregates {
    /// The columns that the aggregates are computed from, with repeats. That may include the step's index.
    pub fn columns(&self) -> Vec<usize> {
        let inputs = self.aggregates.iter().flat_map(Aggregate::reads);
        inputs.flat_map(|input| self.inputs[input].0.columns()).collect()
    }
}

impl PatternMatch {
    /// The input columns that conditions and measures read, in ascending order. The input has `width` columns.
    pub fn stored_columns(&self, width: usize) -> Vec<usize> {
        let mut columns = [self.remembered.columns(), self.measures.columns()].concat();
        for condition in self.steps.iter().filter_map(|step| step.condition.as_ref()) {
            // A condition on the row alone is evaluated once, and only its outcome is stored.
            let read = condition.columns();
            if read.iter().any(|column| *column > width) {
                columns.extend(read);
            }
        }
        columns.retain(|column| *column < width);
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}
