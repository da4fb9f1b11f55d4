//! Builds and nets the changes of a table. A chunk holds them as rows with a `ChangeKind` each.
//!
//! All netting of one key's changes comes down to a [`NetChange`]: the row that the key had, and the row that it has.
//! An operator that holds changes across batches keeps one in its state for each key. [`consolidate`] nets changes that
//! are in hand as chunks.

mod consolidate;
mod encoded;
mod net_change;

pub(crate) use consolidate::{
    UpdateEncoding, changes_rows_once, consolidate, consolidate_adjacent, without_deletes, without_replaced,
};
pub(crate) use encoded::{ChangeBuilder, ChangedRows, decode_changes, put_change};
pub(crate) use net_change::NetChange;
