//! Says which of two rows is the better one, for a top-N and for the aggregates that choose a row.

use crate::Expr;

/// An expression that rows are sorted by. The row that sorts first is the best.
pub(crate) struct SortKey {
    pub value: Expr,
    pub direction: SortDirection,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SortDirection {
    Ascending,
    Descending,
}

/// Which of two rows wins if the sort keys do not tell them apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TieBreak {
    Earlier,
    Later,
}
