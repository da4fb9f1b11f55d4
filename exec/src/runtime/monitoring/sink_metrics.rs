//! Wraps a sink to measure how long the run is blocked on it, and how often it retries.
//!
//! The wrappers forward each call unchanged. A method with a default that is added to `RowSink`, `Publisher` or `Host`
//! has to be forwarded here too, or it would take its default whenever there is a monitor.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value as Json;

use crate::observation::Monitor;
use crate::{Destination, Host, Publisher, Result, RowSink, Rows, Stats};

/// Where the measurements of one sink go.
#[derive(Clone)]
pub(crate) struct SinkMetrics {
    pub monitor: Arc<Monitor>,
    /// The index of the sink's node in the plan.
    pub node: usize,
}

/// A sink, a publisher or a host whose calls are measured.
struct Instrumented<T> {
    metrics: SinkMetrics,
    inner: T,
}

impl SinkMetrics {
    /// Returns the host to open the sink with, which counts the sink's calls of [`Host::retrying`].
    pub(crate) fn wrap_host(&self, host: &Arc<dyn Host>) -> Arc<dyn Host> {
        Arc::new(Instrumented { metrics: self.clone(), inner: host.clone() })
    }

    /// Has every call of the sink or publisher timed. An encoder is left as it is, because encoding is the engine's own
    /// work and not a wait.
    pub(crate) fn wrap_destination(self, destination: Destination) -> Destination {
        match destination {
            Destination::Direct(inner) => Destination::Direct(Box::new(Instrumented { metrics: self, inner })),
            Destination::Published(encoder, inner) => {
                Destination::Published(encoder, Box::new(Instrumented { metrics: self, inner }))
            }
        }
    }
}

impl<T> Instrumented<T> {
    /// Counts the time that `call` takes as time blocked on the sink.
    fn timed(&mut self, call: impl FnOnce(&mut T) -> Result<()>) -> Result<()> {
        self.metrics.monitor.blocked_on(self.metrics.node, || call(&mut self.inner))
    }
}

impl RowSink for Instrumented<Box<dyn RowSink>> {
    fn write(&mut self, rows: &[Rows]) -> Result<()> {
        self.timed(|sink| sink.write(rows))
    }

    fn flush(&mut self) -> Result<()> {
        self.timed(|sink| sink.flush())
    }

    fn finish(&mut self, complete: bool) -> Result<()> {
        self.timed(|sink| sink.finish(complete))
    }

    fn forgets(&self) -> bool {
        self.inner.forgets()
    }

    fn wants_old_rows(&self) -> bool {
        self.inner.wants_old_rows()
    }
}

impl Publisher for Instrumented<Box<dyn Publisher>> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.timed(|publisher| publisher.write(bytes))
    }

    fn finish(&mut self) -> Result<()> {
        self.timed(|publisher| publisher.finish())
    }

    fn publish(&mut self, epoch: u64, file: &Path, again: bool) -> Result<()> {
        self.timed(|publisher| publisher.publish(epoch, file, again))
    }

    fn resume(&mut self) -> Result<()> {
        self.timed(|publisher| publisher.resume())
    }

    fn position(&self) -> Json {
        self.inner.position()
    }
}

impl Host for Instrumented<Arc<dyn Host>> {
    fn retrying(&self) {
        self.metrics.monitor.update(|readings| readings.nodes[self.metrics.node].retries += 1);
        self.inner.retrying();
    }

    fn now(&self) -> i64 {
        self.inner.now()
    }

    fn warn(&self, message: &str) {
        self.inner.warn(message);
    }

    fn diagnose(&self, kind: &str, message: &str) {
        self.inner.diagnose(kind, message);
    }

    fn should_stop(&self) -> bool {
        self.inner.should_stop()
    }

    fn progress(&self, stats: &Stats, done: Option<f64>) {
        self.inner.progress(stats, done);
    }

    fn economize(&self) {
        self.inner.economize();
    }

    fn committing(&self, step: &str, epoch: u64) {
        self.inner.committing(step, epoch);
    }
}
