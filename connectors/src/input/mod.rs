//! What several sources share: filling a batch, decoding lines of text on many threads, and making up rows.

pub mod batching;
pub mod feed;
mod guarded;
pub mod origin;
pub mod piece;
pub mod reading;
pub mod synthetic;
pub mod text;
pub mod warnings;
