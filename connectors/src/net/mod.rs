//! What every connector to a server needs: its address, patience with it, TLS, and output cut into records.

mod address;
mod link;
mod records;
mod tls;

use std::time::Duration;

use weir_planner::Options;

use crate::Checked;
pub use address::Address;
pub use link::{Attempt, Failure, Link, with_causes};
pub use records::{Records, write_record};
pub use tls::tls_config;

/// Short, so that a wrong address fails soon at the start.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The option `timeout:`, which is how long one request may take before it is made again.
pub fn timeout(options: &Options) -> Checked<Duration> {
    let micros = options.read("timeout", |value| value.duration(1))?;
    Ok(micros.map_or(DEFAULT_TIMEOUT, |micros| Duration::from_micros(micros.unsigned_abs())))
}
