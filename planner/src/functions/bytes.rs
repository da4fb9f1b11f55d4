//! Casts between `bytes` and strings, which go by UTF-8, and the length of `bytes`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::{is_null, nullif};
use arrow::error::ArrowError;
use weir_values::{digits_to_bytes, from_standard_arrow};

use super::{Outcome, map_texts};
use crate::{ColumnResults, Type};

/// The strings by which a column of `bytes` is held, with that column's nulls.
fn digits_of(bytes: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    nullif(bytes.as_struct().column(0), &is_null(bytes)?)
}

pub(crate) fn from_text(args: &[ArrayRef]) -> Outcome {
    Ok(from_standard_arrow(&args[0], &Type::bytes())?.into())
}

pub(crate) fn to_text(args: &[ArrayRef]) -> Outcome {
    Ok(map_texts(&digits_of(&args[0])?, |_, digits| match String::from_utf8(digits_to_bytes(digits)) {
        Ok(text) => Ok(Some(text.into())),
        Err(_) => Err(r#"these bytes are not UTF-8; `encode(x, "hex")` writes any bytes as text"#.into()),
    }))
}

pub(crate) fn to_text_or_null(args: &[ArrayRef]) -> Outcome {
    Ok(to_text(args)?.values.into())
}

pub(crate) fn length(args: &[ArrayRef]) -> Outcome {
    let digits = digits_of(&args[0])?;
    let lengths = digits.as_string::<i32>().iter().map(|digits| Some(digits?.len() as i64 / 2));
    Ok(ColumnResults::from(Arc::new(lengths.collect::<Int64Array>()) as ArrayRef))
}
