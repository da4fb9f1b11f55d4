//! The types of the flow language, and the conversion of their values from and to text.
//!
//! Literals, casts and every format's decoder parse values with the functions here, so they all accept the same text.
//! Parsing does not round an int or a decimal, and does not guess at an ambiguous date or separator. Text that does not
//! fit its type gives a [`Misfit`], which says why.
//!
//! - [`Type`], [`Column`] and [`Field`] describe values, and say which Arrow type holds each. `maps_and_bytes` says
//!   how those two types are made of the others.
//! - The `parse_` and `write_` functions convert numbers, booleans, dates and timestamps.
//! - [`Zone`] converts between instants and local times.
//!
//! The crate does no I/O, and depends on no other crate of weir.
//!
//! The stable interface is what `weir_planner` and `weir_planner::text` re-export, without the methods that are marked
//! `#[doc(hidden)]`. The rest is shared between weir's own crates.

mod canonical_floats;
mod error_messages;
mod maps_and_bytes;
mod number;
mod parse_error;
mod pattern_hints;
mod standard_arrow;
mod time;
mod types;

#[doc(hidden)]
pub use canonical_floats::canonical_floats;
pub use error_messages::excerpt;
pub use maps_and_bytes::{
    BYTES_FIELD, MAP_KEY, MAP_VALUE, base64_to_digits, bytes_to_digits, digits_to_base64, digits_to_bytes,
};
pub use number::{POWERS_OF_TEN, parse_bool, parse_decimal, parse_float, parse_int, write_decimal};
pub use parse_error::Misfit;
pub use pattern_hints::as_strftime;
pub use standard_arrow::{from_standard_arrow, make_maps, to_standard_arrow};
pub use time::parse::{TimeFormat, TimestampReader, parse_date, parse_timestamp, parse_timestamp_as};
pub use time::write::{duration_text, write_date, write_timestamp};
pub use time::zone::{UTC, Zone};
pub use time::{DAY, TIME_RANGE};
pub use types::{Column, Field, MAX_PRECISION, Type};
