//! Parquet: its footer, a reader for one column of one row group, and a writer.
//!
//! The bytes come from any `ChunkReader`, which gives ranges of them, so nothing here knows where a file is kept.

mod column;
mod errors;
mod footer;
mod pages;
mod snappy;
mod values;
mod write;

pub(crate) use column::StoredColumn;
pub(crate) use errors::{catch_parquet_failure, unreadable_column};
pub(crate) use footer::{Footer, stored_fields};
pub(crate) use write::{add_batch, parquet_writer};
