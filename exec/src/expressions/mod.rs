//! Evaluates the plan's expressions on whole columns.
//!
//! A row whose value cannot be computed gets a null and a recorded failure, and the other rows go on. So a row has the
//! same outcome whatever batch it is in.
//!
//! The [`Evaluator`] walks an expression. Arithmetic, comparisons and casts are computed here, and named functions by
//! DataFusion.

mod arithmetic;
mod call;
mod cast;
mod compare;
mod corrections;
mod early_filter;
mod evaluator;
#[cfg(test)]
mod extreme_tests;
mod operand;
mod selection;
mod simplify;
mod text_limit;

pub use early_filter::EarlyFilter;
pub(crate) use evaluator::{Evaluator, true_rows};
pub(crate) use simplify::{Repeats, fold_constants};
pub(crate) use text_limit::MAX_ROW_TEXT_BYTES;
