//! A log as numbered files. A part appears only when it is whole, and is never touched again, so its reader may
//! move it.
//!
//! Rows travel as [pieces](piece) into a hidden [draft]. With `--state` a [ledger] beside the parts says how much of
//! the output they hold, so a part may end at any moment, and not only at a checkpoint.

mod draft;
mod ledger;
mod names;
mod piece;
mod roller;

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
use crate::output::Shape;
use names::Names;
use piece::PieceEncoder;
use roller::Roller;

const TICK: Duration = Duration::from_millis(50);

/// A part ends at whichever of these comes first.
#[derive(Clone, Copy)]
pub struct Roll {
    bytes: Option<usize>,
    /// Since its first row, in microseconds.
    age: Option<i64>,
}

impl Roll {
    pub const OPTIONS: &[OptionSpec] = &[OptionSpec::harmless("roll_size"), OptionSpec::harmless("roll_every")];
    pub const USUAL: Roll = Roll { bytes: Some(128 << 20), age: Some(60_000_000) };

    /// None if the sink asks for one file.
    pub fn read(options: &Options) -> Checked<Option<Roll>> {
        let size = |value: &Value| match value.size()? {
            0 => Err(value.wrong("a size above zero", "128MiB")),
            bytes => Ok(bytes),
        };
        let bytes = options.read("roll_size", size)?;
        let age = options.read("roll_every", |value| value.duration(1))?;
        Ok((bytes.is_some() || age.is_some()).then_some(Roll { bytes, age }))
    }
}

pub(super) fn first_part(path: &Path) -> Option<PathBuf> {
    Names::new(path).map(|names| names.part(1))
}

pub(super) fn open(
    path: &Path,
    format: FileFormat,
    shape: Shape,
    roll: Roll,
    opening: &Opening,
) -> Result<Destination> {
    let encoder = PieceEncoder::new(path, format, shape)?;
    let epoch: Option<u64> = saved_position(opening)?;
    let shared = Arc::new(Shared(Mutex::new(Ok(Roller::new(path, roll, epoch, opening)?))));
    let (host, (alive, dropped)) = (Arc::clone(opening.host), bounded::<()>(0));
    let (watched, warner) = (Arc::clone(&shared), Arc::clone(&host));
    // A publisher is called only when there is output, and a part must also end when the input falls silent.
    let watch = move || {
        while dropped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            watched.unattended(&*warner, Roller::seal_if_old);
        }
    };
    let timer = roll.age.map(|_| spawn("parts", watch)).transpose()?;
    let parts = Parts { shared, host, epoch: epoch.unwrap_or(0), alive: Some(alive), timer };
    Ok(Destination::Published(Box::new(encoder), Box::new(parts)))
}

/// After a failure only its message is left: a draft that may be half written must never become a part.
struct Shared(Mutex<std::result::Result<Roller, String>>);

impl Shared {
    fn with(&self, work: impl FnOnce(&mut Roller) -> Result<()>) -> Result<()> {
        let mut guard = self.0.lock().map_err(|_| Error::Internal("a part was left half written".into()))?;
        let outcome = match &mut *guard {
            Ok(roller) => work(roller),
            Err(message) => return Err(Error::outside(message, "put that right, and run the same command again")),
        };
        outcome.inspect_err(|error| *guard = Err(error.to_string()))
    }

    /// For work that has no caller to fail. The next call fails in its place.
    fn unattended(&self, host: &dyn Host, work: impl FnOnce(&mut Roller) -> Result<()>) {
        let has_failed = self.0.lock().unwrap_or_else(PoisonError::into_inner).is_err();
        if !has_failed && let Err(error) = self.with(work) {
            host.warn(&format!("a part could not be finished: {error}"));
        }
    }
}

struct Parts {
    shared: Arc<Shared>,
    host: Arc<dyn Host>,
    /// The last that was published, which is the sink's position.
    epoch: u64,
    /// Dropping it ends the timer.
    alive: Option<Sender<()>>,
    timer: Option<JoinHandle<()>>,
}

impl Publisher for Parts {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.shared.with(|roller| roller.write(bytes))
    }

    fn finish(&mut self) -> Result<()> {
        self.shared.with(Roller::seal)
    }

    fn publish(&mut self, epoch: u64, outbox: &Path, _again: bool) -> Result<()> {
        self.shared.with(|roller| roller.publish(epoch, outbox))?;
        self.epoch = epoch;
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        self.shared.with(|roller| roller.start(self.epoch))
    }

    fn position(&self) -> Json {
        self.epoch.into()
    }
}

/// However the run ends, the rows that it has published come into view.
impl Drop for Parts {
    fn drop(&mut self) {
        self.alive = None;
        if let Some(timer) = self.timer.take() {
            _ = timer.join();
        }
        self.shared.unattended(&*self.host, Roller::seal);
    }
}
