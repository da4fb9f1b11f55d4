//! Reads the options that mean the same for every connector to a server: `timeout:`, `refused:` and `ca:`.

use std::path::PathBuf;
use std::time::Duration;

use weir_planner::{Options, Value};

use super::Address;
use crate::descriptor::{Checked, positive_duration};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Reads the option `timeout:`, which is how long one request may take before it is retried.
pub(crate) fn timeout(options: &Options) -> Checked<Duration> {
    Ok(options.read("timeout", positive_duration)?.unwrap_or(DEFAULT_TIMEOUT))
}

/// Reads the option `refused:`, and returns whether a sink skips a row that it can never write, instead of failing.
pub(crate) fn skips_refused(options: &Options) -> Checked<bool> {
    let skips = options.read("refused", |refused| refused.one_of("`refused`", &[("fail", false), ("skip", true)]))?;
    Ok(skips.unwrap_or(false))
}

/// Where a sink's rows come from, which decides what the user can do about a refused one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RefusedRowSource {
    /// The rows come straight from the flow, so an edited flow would make other rows.
    Stream,
    /// The rows are stored in a checkpoint, and come again however the flow is edited.
    Checkpoint,
}

/// The hint for a row that a sink cannot write. A row that waits in a checkpoint is encoded already, so a change to
/// the flow's stages does not reach it.
pub(crate) fn refusal_hint(row_source: RefusedRowSource) -> &'static str {
    if row_source == RefusedRowSource::Checkpoint {
        "the row waits in the checkpoint, where a change to the flow's stages does not reach it; add `refused: skip` \
         to the sink to go on without such rows, or mend the cause on the server if it lies there, and run again"
    } else {
        "mend the cause in the flow or on the server, or add `refused: skip` to the sink to go on without such rows"
    }
}

/// Reads the option `ca:`, which names a file of certificates. It is refused unless the URL has the scheme `secure`,
/// which is the one that asks for TLS.
pub(crate) fn ca(options: &Options, address: &Address, secure: &str) -> Checked<Option<PathBuf>> {
    if let Some(ca) = options.get("ca").filter(|_| address.url.scheme() != secure) {
        let hint = format!("start the URL with {secure}://");
        return Err(ca.span.error("`ca:` is for TLS, and this URL does not use it", hint));
    }
    options.read("ca", Value::path)
}
