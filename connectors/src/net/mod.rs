//! What every connector to a server needs: its address, patience with it, TLS, and output in records and batches.

mod address;
pub mod batches;
pub mod http;
mod link;
mod records;
mod tls;
mod words;

use std::path::PathBuf;
use std::time::Duration;

use weir_planner::{Options, Value};

use crate::descriptor::{Checked, period};
pub use address::Address;
pub use link::{Attempt, Failure, Link};
pub use records::{Records, write_record};
pub use tls::{broken_connection, tls_config};
pub use words::{one_line, with_causes};

/// Short, so that a wrong address fails soon at the start.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The option `timeout:`, which is how long one request may take before it is made again.
pub fn timeout(options: &Options) -> Checked<Duration> {
    Ok(options.read("timeout", period)?.unwrap_or(DEFAULT_TIMEOUT))
}

/// The option `refused:`, which says what becomes of a row that a sink can never write.
pub fn skips_refused(options: &Options) -> Checked<bool> {
    let skips = options.read("refused", |refused| refused.one_of("`refused`", &[("fail", false), ("skip", true)]))?;
    Ok(skips.unwrap_or(false))
}

/// What to do about a row that a sink cannot write. One that `waits` in a checkpoint is encoded already, so a change to
/// the flow's stages does not reach it.
pub fn refusal_hint(waits: bool) -> &'static str {
    if waits {
        "the row waits in the checkpoint, where a change to the flow's stages does not reach it; add `refused: skip` \
         to the sink to go on without such rows, or mend the cause on the server if it lies there, and run again"
    } else {
        "mend the cause in the flow or on the server, or add `refused: skip` to the sink to go on without such rows"
    }
}

/// The option `ca:`, for a server whose URL asks for TLS by the scheme `secure`.
pub fn ca(options: &Options, address: &Address, secure: &str) -> Checked<Option<PathBuf>> {
    if let Some(ca) = options.get("ca").filter(|_| address.url.scheme() != secure) {
        let hint = format!("start the URL with {secure}://");
        return Err(ca.span.error("`ca:` is for TLS, and this URL does not use it", hint));
    }
    options.read("ca", Value::path)
}
