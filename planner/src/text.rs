//! Parses and writes values as text. Literals, casts and every decoder use these functions, so that they all agree.
//!
//! Parsing never rounds and never guesses: text that does not fit its type gives a [`Misfit`], which says why.

// This list is part of the stable interface. weir's own crates use `weir_values`, which has more.
pub use weir_values::{
    DAY, Misfit, POWERS_OF_TEN, TIME_RANGE, TimeFormat, Zone, duration_text, excerpt, parse_bool, parse_date,
    parse_decimal, parse_float, parse_int, parse_timestamp, write_date, write_decimal, write_timestamp,
};
