//! How much of a state's output the parts hold. It is replaced in one step, and that step is what publishes rows.
//!
//! The checkpoint cannot say this: a part may come into view after it, and be moved away before the next run looks.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};

use serde::{Deserialize, Serialize};

use super::names::Names;

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The sink's identity.
    pub owner: String,
    /// All output before this checkpoint's is held, and the first `taken` bytes of its own.
    pub epoch: u64,
    pub taken: u64,
    /// The number of the open part. All before it are whole, though the last may still have its draft's name.
    pub part: u64,
    /// So much of the open part's journal counts.
    pub journal_bytes: u64,
    pub journal_crc: u32,
}

impl Ledger {
    /// None if there is none that can be read.
    pub fn load(names: &Names) -> io::Result<Option<Ledger>> {
        match fs::read(names.hidden("ledger")) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn save(&self, names: &Names) -> io::Result<()> {
        let next = names.hidden("ledger.next");
        let mut file = File::create(&next)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()?;
        fs::rename(next, names.hidden("ledger"))?;
        names.sync()
    }
}
