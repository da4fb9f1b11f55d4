//! How rows are held in memory and written as bytes: columns, chunks of rows, and keys.

pub mod chunk;
pub mod codec;
pub mod column;
pub mod growth;
pub mod keys;
pub mod prefetch;
