//! Reads, builds and prints Arrow columns one cell at a time, with no boxed scalar value in between.
//!
//! [`Cells`] reads a column and [`Builder`] builds one. Both handle exactly the Arrow types that the flow language's
//! types map to, and [`conform`] casts a column of another type to one of those.

mod builder;
mod cell_prefetch;
mod cells;
mod text;
mod text_ranges;
mod time;

pub use builder::Builder;
pub use cells::{Cells, Kind};
pub(crate) use cells::{element_range, float_from_sortable_int, float_to_sortable_int};
pub use text::write_json_string;
pub(crate) use text_ranges::take_rows;
pub use text_ranges::texts_of_views;
pub(crate) use time::{time_text, timestamps};

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

/// Casts an array to another Arrow type. A value that does not fit is an error, and never becomes null.
pub fn conform(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// Pushes what `make` gives for each of `items` until that is `None`, and returns how many it has pushed. It may stop
/// short if `items` does not say how many it has at most.
///
/// This is `extend` with `map_while`, as one plain loop that keeps the vector's length in a register.
#[inline(always)]
fn push_while<T, V>(
    values: &mut Vec<V>,
    items: impl Iterator<Item = T>,
    mut make: impl FnMut(T) -> Option<V>,
) -> usize {
    values.reserve(items.size_hint().1.unwrap_or(0));
    let mut count = 0;
    for (slot, item) in values.spare_capacity_mut().iter_mut().zip(items) {
        let Some(value) = make(item) else { break };
        slot.write(value);
        count += 1;
    }
    // SAFETY: the loop has written this many values after the last.
    unsafe { values.set_len(values.len() + count) };
    count
}
