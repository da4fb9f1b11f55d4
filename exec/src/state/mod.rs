//! The one store through which every operator reaches its state.
//!
//! A [`Table`] maps keys to columnar [`Values`], in 256 shards chosen by a stable hash. A *warm* shard is wholly in
//! memory, and checkpoints append its changes to a journal. When the budget runs out, shards turn *cold*: their entries
//! move to RocksDB, memory becomes a write-back cache over it, and keys are reloaded a batch at a time.

mod budget;
mod index;
mod journal;
mod shard;
pub mod sorter;
mod spill;
mod store;
mod table;
mod values;

pub use budget::Memory;
pub use index::KeyIndex;
pub use journal::{Journal, JournalReader};
pub use shard::{Found, NEVER, Shard};
pub use spill::Spill;
pub use store::{ColdShard, Store};
pub use table::Table;
pub use values::{Entry, PerKey, Values};
