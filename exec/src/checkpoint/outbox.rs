//! With `--state`, a sink's output waits in a file that becomes part of the next checkpoint.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::digest::TableDigest;
use super::manifest::StoredFile;
use crate::interfaces::encode;
use crate::nodes::StateId;
use crate::parallel::lock;
use crate::{Encoder, Error, Result, RowSink, Rows};

pub struct Outbox {
    folder: PathBuf,
    pub state_id: StateId,
    /// Of the checkpoint to come.
    pub epoch: u64,
    pub bytes: u64,
    /// Only a final table has one.
    pub digest: Option<TableDigest>,
    file: Option<File>,
    crc: crc32fast::Hasher,
}

impl Outbox {
    pub fn new(folder: PathBuf, state_id: StateId, epoch: u64) -> Self {
        Outbox { folder, state_id, epoch, bytes: 0, digest: None, file: None, crc: crc32fast::Hasher::new() }
    }

    fn name(&self) -> String {
        format!("outbox-{}-{}", self.epoch, self.state_id)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let path = self.folder.join(self.name());
        let file = self.file.take().map_or_else(|| File::create(&path), Ok).map_err(Error::io("create", &path))?;
        self.file.insert(file).write_all(bytes).map_err(Error::io("write", &path))?;
        self.crc.update(bytes);
        self.bytes += bytes.len() as u64;
        Ok(())
    }

    /// Drops what has been written since the last checkpoint.
    pub fn discard(&mut self) -> Result<()> {
        let Some(file) = self.seal() else { return Ok(()) };
        let path = self.folder.join(file.name);
        std::fs::remove_file(&path).map_err(Error::io("remove", &path))
    }

    /// Ends the file, if there is one. It is not synced yet.
    pub fn seal(&mut self) -> Option<StoredFile> {
        self.file.take()?;
        let crc = Some(std::mem::take(&mut self.crc).finalize());
        Some(StoredFile { name: self.name(), bytes: std::mem::take(&mut self.bytes), crc })
    }
}

pub struct OutboxSink {
    pub encoder: Box<dyn Encoder>,
    pub outbox: Arc<Mutex<Outbox>>,
}

impl RowSink for OutboxSink {
    fn write(&mut self, rows: &[Rows]) -> Result<()> {
        if let Some(digest) = &mut lock(&self.outbox).digest {
            digest.add(rows)?;
        }
        encode(&*self.encoder, rows, |bytes| lock(&self.outbox).append(bytes))
    }

    fn wants_old_rows(&self) -> bool {
        self.encoder.wants_old_rows()
    }
}
