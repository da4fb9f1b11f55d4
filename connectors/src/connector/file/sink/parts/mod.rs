//! Writes a log as numbered files, called parts. A part appears only when it is whole, and is never touched again, so
//! its reader may move it.
//!
//! Rows travel as [frames](frame) into a hidden [part in progress](in_progress). With `--state` a [manifest] beside the
//! parts says how much of the output they hold, so a part may end at any moment, and not only at a checkpoint.

mod frame;
mod in_progress;
mod manifest;
mod names;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use serde_json::Value as Json;
use weir_exec::{Destination, Error, Host, Opening, Publisher, Result, spawn};
use weir_planner::{OptionSpec, Options, Value};

use crate::descriptor::{Checked, saved_position};
use crate::format::FileFormat;
use crate::output::SinkColumns;
use frame::PartFrameEncoder;
use names::PartNames;
use writer::RollingWriter;

/// How often the timer checks the open part's age.
const TICK: Duration = Duration::from_millis(50);

/// When a part ends: at whichever of these limits it reaches first.
#[derive(Clone, Copy)]
pub(crate) struct RollingPolicy {
    bytes: Option<usize>,
    /// The time since the part's first row, in microseconds.
    age: Option<i64>,
}

impl RollingPolicy {
    pub(crate) const OPTIONS: &[OptionSpec] = &[OptionSpec::harmless("roll_size"), OptionSpec::harmless("roll_every")];
    /// The policy for Parquet with `--state`, where the flow gives none.
    pub(crate) const DEFAULT: RollingPolicy = RollingPolicy { bytes: Some(128 << 20), age: Some(60_000_000) };

    /// Returns `None` if the sink asks for one file.
    pub(crate) fn read(options: &Options) -> Checked<Option<RollingPolicy>> {
        let size = |value: &Value| match value.size()? {
            0 => Err(value.wrong("a size above zero", "128MiB")),
            bytes => Ok(bytes),
        };
        let bytes = options.read("roll_size", size)?;
        let age = options.read("roll_every", |value| value.duration(1))?;
        Ok((bytes.is_some() || age.is_some()).then_some(RollingPolicy { bytes, age }))
    }
}

pub(super) fn first_part(path: &Path) -> Option<PathBuf> {
    PartNames::new(path).map(|names| names.part(1))
}

pub(super) fn open(
    path: &Path,
    format: FileFormat,
    sink_columns: SinkColumns,
    rolling: RollingPolicy,
    opening: &Opening,
) -> Result<Destination> {
    let encoder = PartFrameEncoder::new(path, format, sink_columns)?;
    let epoch: Option<u64> = saved_position(opening)?;
    let writer = RollingWriter::new(path, format, rolling, epoch, opening)?;
    let shared = Arc::new(SharedWriter { writer: Mutex::new(Ok(writer)) });
    let host = Arc::clone(opening.host);
    let (alive, dropped) = bounded::<()>(0);
    let timer_writer = Arc::clone(&shared);
    let timer_host = Arc::clone(&host);
    // A publisher is called only when there is output, and a part must also end when the input falls silent.
    let watch = move || {
        while dropped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            timer_writer.unattended(&*timer_host, RollingWriter::seal_if_old);
        }
    };
    let timer = rolling.age.map(|_| spawn("parts", watch)).transpose()?;
    let parts = PartPublisher { shared, host, epoch: epoch.unwrap_or(0), alive: Some(alive), timer };
    Ok(Destination::Published(Box::new(encoder), Box::new(parts)))
}

/// The writer, which the publisher and the timer share. After a failure only the error's message is left, because a
/// part that may be half written must never come into view.
struct SharedWriter {
    writer: Mutex<std::result::Result<RollingWriter, String>>,
}

impl SharedWriter {
    /// Runs `work` on the writer, unless the writer has failed before.
    fn with(&self, work: impl FnOnce(&mut RollingWriter) -> Result<()>) -> Result<()> {
        let mut guard = self.writer.lock().map_err(|_| Error::Internal("a part was left half written".into()))?;
        let outcome = match &mut *guard {
            Ok(writer) => work(writer),
            Err(message) => return Err(Error::outside(message, "put that right, and run the same command again")),
        };
        outcome.inspect_err(|error| *guard = Err(error.to_string()))
    }

    /// Runs work that has no caller to fail. An error is given as a warning, and the next call fails in its place.
    fn unattended(&self, host: &dyn Host, work: impl FnOnce(&mut RollingWriter) -> Result<()>) {
        let has_failed = self.writer.lock().unwrap_or_else(PoisonError::into_inner).is_err();
        if !has_failed && let Err(error) = self.with(work) {
            host.warn(&format!("a part could not be finished: {error}"));
        }
    }
}

struct PartPublisher {
    shared: Arc<SharedWriter>,
    host: Arc<dyn Host>,
    /// The last epoch that was published, which is the sink's position.
    epoch: u64,
    /// Dropping this ends the timer.
    alive: Option<Sender<()>>,
    /// The thread that ends a part by its age. There is one only with `roll_every:`, given or implied.
    timer: Option<JoinHandle<()>>,
}

impl PartPublisher {
    /// Ends the timer's thread, and fails if it had died.
    fn stop_timer(&mut self) -> Result<()> {
        self.alive = None;
        let Some(timer) = self.timer.take() else { return Ok(()) };
        timer.join().map_err(|_| Error::Internal("the thread that ends old parts has gone".into()))
    }
}

impl Publisher for PartPublisher {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.shared.with(|writer| writer.write(bytes))
    }

    fn finish(&mut self) -> Result<()> {
        self.shared.with(RollingWriter::seal)?;
        self.stop_timer()
    }

    fn publish(&mut self, epoch: u64, outbox: &Path, _again: bool) -> Result<()> {
        self.shared.with(|writer| writer.publish(epoch, outbox))?;
        self.epoch = epoch;
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        self.shared.with(|writer| writer.start(self.epoch))
    }

    fn position(&self) -> Json {
        self.epoch.into()
    }
}

/// However the run ends, the rows that it has published come into view.
impl Drop for PartPublisher {
    fn drop(&mut self) {
        // There is no caller left to fail.
        _ = self.stop_timer();
        self.shared.unattended(&*self.host, RollingWriter::seal);
    }
}
