//! The `checkpoint` file, which names all else that a checkpoint consists of. `docs/state.md` describes it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::random::random_id;
use crate::nodes::StateId;
use crate::state::{ColdShard, Journal};
use crate::{Error, Result};

pub const FILE_NAME: &str = "checkpoint";
const MAGIC: &str = "weir-state";
/// The format that is written. Every earlier one is read.
pub const VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The format that its stages were stored in. The file's first line says so too, but has no checksum.
    #[serde(default = "first_version")]
    pub version: u32,
    /// Tells this state from every other.
    pub id: String,
    pub epoch: u64,
    /// No stage of this state has ever had this id or a higher one.
    #[serde(rename = "next_slot")]
    pub next_state_id: StateId,
    pub stages: Vec<Stage>,
    pub journals: Vec<Journal>,
    pub cold: Vec<ColdShard>,
    pub spill: Vec<StoredFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    /// Relative to the state folder.
    pub name: String,
    pub bytes: u64,
    /// None for a file that holds checksums of its own.
    pub crc: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Source,
    /// Takes a log, or a table's changes.
    Sink,
    /// Takes a table's final rows.
    FinalSink,
    /// Has state by key, built from a log.
    Keyed,
    /// Has state by key, built from a table's changes.
    Derived,
    /// Holds the distinct values for a keyed stage, and shares its fate.
    Helper,
    /// Remembers which rows of a table fail its expressions, or, for `rejects`, which of those it has given.
    Checks,
    /// Has operator state and no state tables: a watermark, say.
    #[serde(rename = "memo")]
    OperatorState,
}

/// A plan node that has state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    #[serde(rename = "slot")]
    pub state_id: StateId,
    pub role: Role,
    /// For reports.
    pub label: String,
    pub stream: Option<String>,
    pub computes: u64,
    pub exact: u64,
    pub derivation: u64,
    /// A fingerprint of what its table input was made with beside the flow: the lookups and the time zone. For a sink
    /// it also says whether rows may share a key.
    pub lookups: u64,
    /// Whether it could be built again from the tables before it.
    pub rebuildable: bool,
    /// State ids: of the sources that feed it, of the keyed stages whose table it reads, and of its helpers.
    pub sources: Vec<StateId>,
    pub parents: Vec<StateId>,
    pub helpers: Vec<StateId>,
    /// What each sink that it feeds `computes`.
    pub sinks: Vec<u64>,
    /// What the node keeps beside its state tables. For a source or a sink, that is its position.
    #[serde(rename = "memo")]
    pub operator_state: Json,
    /// Output that may not have been published yet.
    pub outbox: Option<StoredFile>,
    /// How many it holds, for `weir state`. Older manifests lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<u64>,
    /// For a sink: the two fingerprints of its `SinkIdentity`. Version 1 lacks them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<u64>,
    /// For a final sink: a digest of the table that it was last sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<u64>,
}

impl Manifest {
    /// Of a state that has had no checkpoint.
    pub fn blank() -> Manifest {
        let id = random_id();
        Manifest {
            version: VERSION,
            id,
            epoch: 0,
            next_state_id: StateId::default(),
            stages: Vec::new(),
            journals: Vec::new(),
            cold: Vec::new(),
            spill: Vec::new(),
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        self.encode_with(&())
    }

    /// Writes the fields of `more` beside the manifest's own. `decode` passes over them.
    pub fn encode_with(&self, more: &impl Serialize) -> Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Body<'a, T> {
            #[serde(flatten)]
            manifest: &'a Manifest,
            #[serde(flatten)]
            more: &'a T,
        }
        let body = Body { manifest: self, more };
        let body = serde_json::to_string(&body).map_err(|error| Error::Internal(error.to_string()))? + "\n";
        Ok(format!("{MAGIC} {} {:08x}\n{body}", self.version, crc32fast::hash(body.as_bytes())).into_bytes())
    }

    /// `path` is for errors.
    pub fn decode(bytes: &[u8], path: &Path) -> Result<Manifest> {
        let text = String::from_utf8_lossy(bytes);
        let (head, body) = text.split_once('\n').unwrap_or((&text, ""));
        let [MAGIC, version, ref rest @ ..] = head.split(' ').collect::<Vec<_>>()[..] else {
            return Err(Error::damaged(path, format!("does not start with `{MAGIC}`")));
        };
        if version.parse::<u32>().is_ok_and(|version| version > VERSION) {
            let message =
                format!("{} has format version {version}, and this weir reads up to version {VERSION}", path.display());
            return Err(Error::outside(message, "run it with the weir that wrote it, or a later one"));
        }
        if rest != [format!("{:08x}", crc32fast::hash(body.as_bytes()))] {
            return Err(Error::damaged(path, "fails its checksum"));
        }
        let manifest: Manifest =
            serde_json::from_str(body).map_err(|error| Error::damaged(path, format!("cannot be read: {error}")))?;
        if version.parse() != Ok(manifest.version) {
            return Err(Error::damaged(path, "has the wrong version in its first line"));
        }
        let stays_inside =
            |name: &str| Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_)));
        match manifest.files().into_iter().find(|file| !stays_inside(&file.name)) {
            Some(file) => Err(Error::damaged(path, format!("names {}, which is outside its folder", file.name))),
            None => Ok(manifest),
        }
    }

    pub fn files(&self) -> Vec<StoredFile> {
        let journals = self.journals.iter().map(|journal| StoredFile {
            name: journal.name.clone(),
            bytes: journal.bytes,
            crc: None,
        });
        journals
            .chain(self.spill.iter().cloned())
            .chain(self.stages.iter().filter_map(|stage| stage.outbox.clone()))
            .collect()
    }

    pub fn stage(&self, state_id: StateId) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.state_id == state_id)
    }
}

/// Only the first version does not name itself in the JSON.
fn first_version() -> u32 {
    1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{damage, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_damaged_manifest_is_an_error(at in 0..10_000usize, flipped in prop::option::of(1..=255u8)) {
            let spill = vec![StoredFile { name: "spill-3/CURRENT".into(), bytes: 16, crc: Some(7) }];
            let manifest = Manifest { id: "0123456789abcdef".into(), epoch: 3, spill, ..Manifest::blank() };
            let (mut bytes, path) = (manifest.encode().unwrap(), Path::new(FILE_NAME));
            prop_assert_eq!(Manifest::decode(&bytes, path).unwrap(), manifest);
            damage(&mut bytes, at, flipped);
            let message = Manifest::decode(&bytes, path).unwrap_err().to_string();
            prop_assert!(message.contains(FILE_NAME), "{}", message);
        }
    }
}
