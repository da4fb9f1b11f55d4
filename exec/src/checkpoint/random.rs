//! Random numbers for ids and backoffs. They differ from call to call and from run to run, but are not fit for secrets.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

/// The standard library seeds its hashers from the operating system, which saves a crate for these few numbers.
pub(crate) fn random_number() -> u64 {
    RandomState::new().hash_one(SystemTime::now())
}

/// Returns sixteen hexadecimal digits that tell one state, or one run, from another.
pub(crate) fn random_id() -> String {
    format!("{:016x}", random_number())
}
