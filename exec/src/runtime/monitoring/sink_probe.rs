//! Stands between a sink and the run, to time the waits for it and to count its retries.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value as Json;

use crate::observation::Monitor;
use crate::{Destination, Host, Publisher, Result, RowSink, Rows, Stats};

#[derive(Clone)]
pub struct SinkProbe {
    pub monitor: Arc<Monitor>,
    pub node: usize,
}

struct Probed<T> {
    probe: SinkProbe,
    inner: T,
}

impl SinkProbe {
    /// The host to open the sink with.
    pub fn host(&self, host: &Arc<dyn Host>) -> Arc<dyn Host> {
        Arc::new(Probed { probe: self.clone(), inner: host.clone() })
    }

    /// Encoding is the engine's own work, so it is not counted as waiting.
    pub fn around(self, destination: Destination) -> Destination {
        match destination {
            Destination::Direct(inner) => Destination::Direct(Box::new(Probed { probe: self, inner })),
            Destination::Published(encoder, inner) => {
                Destination::Published(encoder, Box::new(Probed { probe: self, inner }))
            }
        }
    }
}

impl<T> Probed<T> {
    fn timed(&mut self, call: impl FnOnce(&mut T) -> Result<()>) -> Result<()> {
        self.probe.monitor.blocked_on(self.probe.node, || call(&mut self.inner))
    }
}

impl RowSink for Probed<Box<dyn RowSink>> {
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

impl Publisher for Probed<Box<dyn Publisher>> {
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

impl Host for Probed<Arc<dyn Host>> {
    fn retrying(&self) {
        self.probe.monitor.update(|readings| readings.nodes[self.probe.node].retries += 1);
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
