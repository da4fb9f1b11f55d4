//! Records how much of a state's output the parts hold. The manifest is a hidden file beside them, whose name ends in
//! `.ledger`. It is replaced in one step, and that step is what publishes rows.
//!
//! The checkpoint cannot say this: a part may come into view after it, and be moved away before the next run looks.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};

use serde::{Deserialize, Serialize};

use super::names::PartNames;

/// The manifest as it is stored, in JSON.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PartManifest {
    /// The sink's identity.
    pub owner: String,
    /// The parts hold all output from before this checkpoint.
    pub epoch: u64,
    /// They also hold this many bytes of that checkpoint's own output.
    pub taken: u64,
    /// The number of the open part. All before it are whole, though the last may still have its draft's name.
    pub part: u64,
    /// How many bytes of the open part's journal count. Any after them were never published.
    pub journal_bytes: u64,
    /// The CRC-32 of those bytes.
    pub journal_crc: u32,
    /// Whether the parts hold Debezium's events. Their frames have the signature of JSON's, so only this keeps the two
    /// out of one part.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_debezium: bool,
    /// Whether the parts have `format: lines`, whose frames have that signature too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_lines: bool,
}

impl PartManifest {
    /// Returns `None` if there is no manifest, or if it cannot be parsed.
    pub(crate) fn load(names: &PartNames) -> io::Result<Option<PartManifest>> {
        match fs::read(names.hidden("ledger")) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Replaces the stored manifest, atomically and durably.
    pub(crate) fn save(&self, names: &PartNames) -> io::Result<()> {
        let next = names.hidden("ledger.next");
        let mut file = File::create(&next)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()?;
        fs::rename(next, names.hidden("ledger"))?;
        names.sync()
    }
}
