//! Gets each row to the shard that owns its key, and keeps a hot key from overloading one worker.
//!
//! A batch is cut into one range of consecutive rows per worker. A sample of each range chooses its route: all rows
//! are pre-aggregated, only the hot keys' rows are (those partial results are the *salted buckets*), or none.

mod exchange;
mod hot;
mod preaggregate;
mod routed;

pub use exchange::{Exchange, Keyed, Range};
pub use preaggregate::{Marks, Part, preaggregate};
pub use routed::{Routed, in_tasks};
