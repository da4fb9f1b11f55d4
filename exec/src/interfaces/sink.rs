//! What the engine asks of a sink: to take rows as they come, or to encode them and publish them after a checkpoint.
//!
//! The second way gives exactly-once output. The encoded bytes become part of a checkpoint, like a write-ahead log, and
//! leave the process only after that checkpoint has been committed.

use std::path::Path;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use serde_json::Value as Json;

use crate::Result;

/// Consecutive rows for a sink to write, as Arrow columns.
pub struct Rows {
    /// One array for each of the columns that the sink was opened with.
    pub columns: Vec<ArrayRef>,
    /// How many rows there are.
    pub count: usize,
    /// For a table's changes, a bit for each row: set for an upsert and clear for a delete. The changes must be applied
    /// in order. This is `None` for a log and for a table's final rows.
    pub upserts: Option<BooleanBuffer>,
}

/// An opened sink. The variant decides what becomes of its output in a crash.
pub enum Destination {
    /// A sink that takes rows as they come, and never waits for a checkpoint. After a crash it is given the rows since
    /// the last checkpoint again.
    Direct(Box<dyn RowSink>),
    /// A sink in two halves: one turns rows into bytes, and the other sends the bytes. In a run with checkpoints, the
    /// bytes wait in the next checkpoint and are published once it has been committed. Without checkpoints they are
    /// sent at once.
    Published(Box<dyn Encoder>, Box<dyn Publisher>),
}

/// A sink that takes rows as they come. It is called on the engine's thread, so a slow sink slows the sources down. An
/// error ends the run.
pub trait RowSink: Send {
    /// Writes `rows`, in order. One batch may bring several calls, or none.
    fn write(&mut self, rows: &[Rows]) -> Result<()>;
    /// Is called after each batch, even one that brought this sink no rows, and now and then while there is no input. A
    /// checkpoint may follow, and does not wait for rows that the sink still buffers.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
    /// Is called once, last of all, unless the run fails. `complete` says that all input has ended; it is false if the
    /// run was stopped early, and a final table has then not been written.
    fn finish(&mut self, _complete: bool) -> Result<()> {
        Ok(())
    }
    /// Whether the sink keeps nothing from one run to the next, as a terminal does. If so, and it takes a table's
    /// changes, each run that resumes from a checkpoint first sends it all the rows of the stored table.
    fn forgets(&self) -> bool {
        false
    }
    /// Whether an update must come with the row that it replaces. See [`Encoder::wants_old_rows`].
    fn wants_old_rows(&self) -> bool {
        false
    }
}

/// Turns rows into the bytes that its [`Publisher`] sends. The engine does not look into the bytes.
///
/// It is called on several worker threads at once. With checkpoints, the results of many calls are joined in one file,
/// in the order of the rows, so a publisher that needs their boundaries must find them in the bytes. A later run may be
/// the one to publish that file.
pub trait Encoder: Send + Sync {
    /// Appends the encoding of `rows` to `out`.
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>);
    /// Whether an update of a table must come with the row that it replaces. The update is then two adjacent rows of
    /// one [`Rows`]: a delete of the old row, and an upsert with the same key. Any other upsert is of a key that the
    /// table did not have.
    fn wants_old_rows(&self) -> bool {
        false
    }
}

/// Sends the bytes of an [`Encoder`] to where they belong. An error ends the run.
///
/// In a run without checkpoints, the calls are `resume`, any number of `write`, and `finish`. In a run with checkpoints
/// they are:
///
/// 1. `publish` with `again` set, if the stored checkpoint has output that is not known to have been sent.
/// 2. `resume`.
/// 3. For each checkpoint, on the thread that commits it: `position`; then `publish` and `position` again, if the
///    checkpoint has output for this sink.
/// 4. `finish`.
pub trait Publisher: Send {
    /// Sends what one call of the encoder wrote. This is called only in a run without checkpoints.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;
    /// Waits until all that was sent has arrived. This is called once, last of all, unless the run fails.
    fn finish(&mut self) -> Result<()>;
    /// Sends the output of checkpoint number `epoch`, which is the content of `file`. When this returns, the output
    /// must be durable: the engine will remove the file. Epochs increase, but not always by one.
    ///
    /// If `again` is set, an earlier run may have sent some or all of this output before it crashed, and no row may be
    /// sent twice. The stored position is then the one from before this output.
    fn publish(&mut self, epoch: u64, file: &Path, again: bool) -> Result<()>;
    /// Is called once, after any output of an earlier run has been published and before any new output.
    fn resume(&mut self) -> Result<()> {
        Ok(())
    }
    /// What a later run needs to know about all that has been published so far, such as the length of a file. It is
    /// stored in the checkpoint, and comes back as [`Opening::position`](super::Opening::position).
    fn position(&self) -> Json;
}
