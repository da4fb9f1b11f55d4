//! Reading, building and printing columns a cell at a time, with no boxed value in between.

mod builder;
mod cells;
mod text;

pub use builder::Builder;
pub use cells::{Cells, Kind};
pub(crate) use cells::{elements, float_from_ordinal, float_ordinal};
pub use text::write_json_string;

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

/// Converts between Arrow types; a value that does not fit is an error.
pub fn conform(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}
