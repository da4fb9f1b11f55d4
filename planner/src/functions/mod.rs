//! The scalar functions that weir implements itself, because DataFusion lacks them or would not be exact.
//!
//! Each is a [`ColumnFunction`](crate::ColumnFunction). `bind` checks their arguments, so they can rely on the types.

pub(crate) mod bytes;
pub(crate) mod json_path;
pub(crate) mod lists;
pub(crate) mod patterns;
pub(crate) mod urls;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringBuilder};

use crate::{ColumnFunction, ColumnResults, FunctionFault};

type Outcome = Result<ColumnResults, FunctionFault>;

/// A function that has nothing to remember beside its code.
#[derive(Debug)]
pub(crate) struct Plain(pub fn(&[ArrayRef]) -> Outcome);

impl ColumnFunction for Plain {
    fn call(&self, args: &[ArrayRef], _rows: usize) -> Outcome {
        (self.0)(args)
    }
}

/// Gives a column of the strings that `convert` makes of each row's index and text. A null stays null, and an error
/// fails its row.
fn map_texts<'a>(
    texts: &'a ArrayRef,
    mut convert: impl FnMut(usize, &'a str) -> Result<Option<Cow<'a, str>>, String>,
) -> ColumnResults {
    let mut results = StringBuilder::with_capacity(texts.len(), 0);
    let mut failures = Vec::new();
    for (row, text) in texts.as_string::<i32>().iter().enumerate() {
        match text.map_or(Ok(None), |text| convert(row, text)) {
            Ok(result) => results.append_option(result),
            Err(cause) => {
                results.append_null();
                failures.push((row, cause));
            }
        }
    }
    ColumnResults { values: Arc::new(results.finish()), failures }
}
