//! How rows are held in memory and written as bytes.
//!
//! Rows travel between operators as a [`chunk`] of Arrow columns, which [`column`](mod@column) reads and builds a cell
//! at a time. The [`codec`] turns values into bytes that sort as the values do, and [`keys`] holds and hashes many
//! such byte strings. [`growth`] and [`prefetch`] are small aids to speed.

pub(crate) mod chunk;
pub(crate) mod codec;
pub mod column;
pub(crate) mod growth;
pub(crate) mod keys;
pub(crate) mod prefetch;
