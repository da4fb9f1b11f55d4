//! What the services of `lookup` stages share: the answers to one batch of keys, and calls over blocking connections.

mod answers;
mod pool;

pub(crate) use answers::{Answer, Answers, MAX_ANSWER_BYTES};
pub(crate) use pool::ConnectionPool;

/// The most bytes in the text of one key. HTTP has the same limit for a URL.
pub(crate) const MAX_KEY_BYTES: usize = 64 << 10;
