//! Reads, builds and prints Arrow columns one cell at a time, with no boxed scalar value in between.
//!
//! [`Cells`] reads a column and [`Builder`] builds one. Both handle exactly the Arrow types that the flow language's
//! types map to, and [`conform`] casts a column of another type to one of those.

mod builder;
mod cells;
mod text;
mod time;

pub use builder::Builder;
pub use cells::{Cells, Kind};
pub(crate) use cells::{element_range, float_from_sortable_int, float_to_sortable_int};
pub use text::write_json_string;
pub(crate) use time::{time_text, timestamps};

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

/// Casts an array to another Arrow type. A value that does not fit is an error, and never becomes null.
pub fn conform(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}
