//! A request to stop a run, which any thread can make. Once made, it cannot be taken back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Stops one run from any thread. [`crate::Flow::stop_handle`] gives one. Dropping it does not stop the run.
#[derive(Clone, Debug)]
pub struct StopHandle {
    is_requested: Arc<AtomicBool>,
}

impl StopHandle {
    pub(crate) fn new() -> StopHandle {
        StopHandle { is_requested: Arc::default() }
    }

    /// Asks the run to end, as Ctrl-C asks `weir run`, and returns without waiting for it.
    ///
    /// The run finishes its batch, takes a checkpoint if it has a state folder, and returns its summary. Windows stay
    /// open and no final table is written, since the input has not ended. A request may be made before the run starts.
    pub fn stop(&self) {
        self.is_requested.store(true, Relaxed);
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.is_requested.load(Relaxed)
    }
}
