//! What the engine asks of a sink: to take rows as they come, or to encode them and publish them after a checkpoint.

use std::path::Path;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use serde_json::Value as Json;

use crate::Result;

/// What a sink writes.
pub struct Rows {
    pub columns: Vec<ArrayRef>,
    pub count: usize,
    /// For a table's changes: whether each row is an upsert, and not a delete.
    pub upserts: Option<BooleanBuffer>,
}

pub enum Destination {
    /// Takes rows as they come, and never waits for a checkpoint.
    Direct(Box<dyn RowSink>),
    /// With `--state`, its bytes wait in the checkpoint, and are published after it.
    Published(Box<dyn Encoder>, Box<dyn Publisher>),
}

pub trait RowSink: Send {
    fn write(&mut self, rows: &[Rows]) -> Result<()>;
    /// Called after each batch, also after one that brought it nothing.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
    /// Called once, unless the run fails. `complete` says that the input has ended.
    fn finish(&mut self, _complete: bool) -> Result<()> {
        Ok(())
    }
    /// Whether it needs a stored table's rows again in every run.
    fn forgets(&self) -> bool {
        false
    }
    /// As [`Encoder::wants_old_rows`].
    fn wants_old_rows(&self) -> bool {
        false
    }
}

pub trait Encoder: Send + Sync {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>);
    /// Whether an update must come with the row that it replaces. It is then two neighbours in one [`Rows`]: a delete
    /// of the old row, and an upsert with the same key. Any other upsert is of a key that the table did not have.
    fn wants_old_rows(&self) -> bool {
        false
    }
}

pub trait Publisher: Send {
    /// Without `--state`: sends what one call of the encoder wrote.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;
    /// Called last, unless the run fails. Waits until all that was written has arrived.
    fn finish(&mut self) -> Result<()>;
    /// Sends a checkpoint's output, the bytes of `file`, for good. If `again`, an earlier run may have sent some or
    /// all of it, and this must not double it. Epochs rise.
    fn publish(&mut self, epoch: u64, file: &Path, again: bool) -> Result<()>;
    /// Called before any new output, once an earlier run's has been published.
    fn resume(&mut self) -> Result<()> {
        Ok(())
    }
    /// What a later run needs to know about all that has been published.
    fn position(&self) -> Json;
}
