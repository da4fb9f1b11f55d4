//! What all keyed operators share: the way from a batch to the state of its keys, and from a timer back to rows.
//!
//! An operator implements [`KeyedLogic`], which says what rows and timers do to the keys of one shard, and owns a
//! [`KeyedDriver`], which does the rest. Together they play the part of Flink's `KeyedProcessFunction` and its runtime.
//! A batch takes two steps:
//!
//! 1. Its rows are *routed*, that is, grouped by the shards of their keys. An operator whose keys are the user's does
//!    this through an [`Exchange`], which can first combine the rows of frequent keys, so that a hot key does not
//!    overload one worker. Any other operator calls [`route_chunks`].
//! 2. The driver works through the shards in parallel, finds each row's slot, and calls the logic.
//!
//! Operators that compute their output shard by shard turn it into chunks with [`results`], if they give rows for each
//! key, or with [`scatter`], if they append columns to their input rows.

mod driver;
mod exchange;
mod hot_keys;
pub(crate) mod lifetime;
mod local_groups;
mod preaggregate;
pub(crate) mod results;
mod routed;
pub(crate) mod scatter;
mod shard_rows;

pub(crate) use driver::{KeyedDriver, KeyedLogic, ReadRow, TimerFiring, mark_for_clearing};
pub(crate) use exchange::{Combining, Exchange, KeyedChunk, RoutedRange, RowsToCombine, SplitRows, WorkerRange};
pub(crate) use local_groups::LocalGroups;
pub(crate) use preaggregate::{AggregateInput, TimeTracking, preaggregate};
pub(crate) use routed::{Routed, route_chunks, shard_runs};
pub(crate) use shard_rows::{InputRun, ShardRows};
