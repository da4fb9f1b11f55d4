//! The manifest: the file `checkpoint`, which describes a checkpoint and names all its other files.
//!
//! It is a header line, `weir-state VERSION CRC32`, followed by a line of JSON. The serde names in this file are the
//! stored format, which every later weir must read, so a field or variant that is renamed keeps its stored name.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use weir_planner::outline::Outline;

use super::random::random_id;
use crate::nodes::StateId;
use crate::operators::ProgressMark;
use crate::state::sent_keys::StoredKeys;
use crate::state::{JournalFile, SpilledShard};
use crate::{Error, Result};

pub(crate) const MANIFEST_FILE: &str = "checkpoint";
const MAGIC: &str = "weir-state";
/// The version of the format that is written. Every earlier one is read.
pub(crate) const FORMAT_VERSION: u32 = 5;

/// The description of one checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The version of the format that the nodes were stored in. The header says so too, but has no checksum.
    #[serde(default = "first_version")]
    pub version: u32,
    /// A random id that all checkpoints of this state share, and that tells it from every other state.
    pub id: String,
    /// The checkpoint's number, counted from 1. It is 0 in a blank manifest.
    pub epoch: u64,
    /// No node of this state has ever been stored with this id or a higher one.
    #[serde(rename = "next_slot")]
    pub next_state_id: StateId,
    /// The nodes that have state, in the order of the plan that wrote the checkpoint.
    #[serde(rename = "stages")]
    pub nodes: Vec<StoredNode>,
    /// The journals, oldest first. Replaying them restores the shards that were in memory.
    pub journals: Vec<JournalFile>,
    /// The shards that were spilled, whose entries are in the files of `spill`.
    #[serde(rename = "cold")]
    pub spilled_shards: Vec<SpilledShard>,
    /// The files of a RocksDB checkpoint. There are none if no shard was spilled.
    pub spill: Vec<StoredFile>,
    /// Whether a pipeline of the flow reads `rejects`, so that a bad row does not stop it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reads_rejects: bool,
    /// This is set from the start of a replay until the edited flow has gone live.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<ReplayRecord>,
}

/// A replay that is under way. Its nodes, journals and spilled shards stand in the manifest after those of the earlier
/// flow, which it leaves as they are. So that flow can still go on from the checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplayRecord {
    /// Covers what the replay builds. Only a flow that needs the same can go on with it.
    pub fingerprint: u64,
    /// The replay's nodes have this state id and the higher ones.
    #[serde(rename = "first_slot")]
    pub first_state_id: StateId,
    /// How many of the journals are the earlier flow's.
    pub earlier_journals: usize,
    /// The version of the format that the earlier flow's nodes were stored in.
    pub earlier_version: u32,
    /// What each source cannot give of its past, by its state id in the earlier flow.
    pub gaps: Vec<(StateId, String)>,
    /// Whether the replay was started with `--accept-state-loss`.
    pub accepts_loss: bool,
    /// Whether all of the past has been read.
    pub is_finished: bool,
}

/// How a node's state, or one aggregate's, compares with what its flow would have made had it always run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Coverage {
    #[default]
    Whole,
    /// It has seen all rows, but some of them under an earlier definition, such as another filter.
    Mixed,
    /// It started empty, after the checkpoint with this number.
    Since(u64),
    /// It has missed the rows that came once a `limit` after it was reached.
    Stopped,
    /// It is not whole, and no replay can make it so: a part of the past is gone, or came from other sources.
    Partial,
}

impl Coverage {
    pub(crate) fn is_whole(&self) -> bool {
        *self == Coverage::Whole
    }

    pub(crate) fn has_started_late(self) -> bool {
        matches!(self, Coverage::Since(_))
    }

    /// Whether two aggregates of one node have surely counted the same rows. The other kinds do not say since when.
    pub(crate) fn has_same_rows_as(self, other: Coverage) -> bool {
        self == other && matches!(self, Coverage::Whole | Coverage::Since(_))
    }
}

/// One of a checkpoint's files, with what is needed to verify it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredFile {
    /// The file's path, relative to the state folder.
    pub name: String,
    pub bytes: u64,
    /// The CRC-32 of the whole file, or None for a file that holds checksums of its own.
    pub crc: Option<u32>,
}

/// The kind of state that a node has. It decides how that state is matched to an edited flow.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StateRole {
    /// A source, which stores its position.
    Source,
    /// A sink that takes a log, or a table's changes.
    Sink,
    /// A sink that takes a table's final rows.
    FinalSink,
    /// A node whose keyed state is built from a log. Once lost, that state cannot be rebuilt.
    #[serde(rename = "keyed")]
    KeyedFromLog,
    /// A node whose keyed state is built from a table's changes.
    #[serde(rename = "derived")]
    KeyedFromTable,
    /// A node that holds the distinct values for a keyed node of the same stage, and is kept or lost with it.
    #[serde(rename = "helper")]
    DistinctValues,
    /// A node that remembers which rows of a table fail its expressions. The `rejects` node has this role too, and
    /// remembers which of those rows it has given out.
    #[serde(rename = "checks")]
    FailingRows,
    /// A node that has operator state, such as a watermark, and no state tables.
    #[serde(rename = "memo")]
    OperatorState,
}

impl StateRole {
    /// Whether the node has keyed state in its own right, be it built from a log or from a table.
    pub(crate) fn is_keyed_node(self) -> bool {
        matches!(self, StateRole::KeyedFromLog | StateRole::KeyedFromTable)
    }
}

/// What a checkpoint records of a plan node that has state. The plan itself is not stored, so this also holds all that
/// a later run needs in order to match the state to an edited flow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredNode {
    #[serde(rename = "slot")]
    pub state_id: StateId,
    pub role: StateRole,
    /// What reports and `weir state` call the node.
    pub label: String,
    /// The name of the `let` that the node is in, if any.
    pub stream: Option<String>,
    /// The node's [`weir_planner::Identity::computes`].
    pub computes: u64,
    /// The node's [`weir_planner::Identity::exact`].
    pub exact: u64,
    /// The node's [`weir_planner::Identity::derivation`].
    pub derivation: u64,
    /// A fingerprint of what its input table was made with beside the flow: the lookups and the time zone. For a sink
    /// it also covers whether rows may share a key.
    #[serde(rename = "lookups")]
    pub external_fingerprint: u64,
    /// Whether its state could be built again from the tables upstream.
    #[serde(rename = "rebuildable")]
    pub is_rebuildable: bool,
    /// The sources upstream of the node.
    pub sources: Vec<StateId>,
    /// The nearest keyed nodes upstream whose tables it reads.
    #[serde(rename = "parents")]
    pub upstream_tables: Vec<StateId>,
    /// The nodes that hold its distinct values.
    #[serde(rename = "helpers")]
    pub distinct_nodes: Vec<StateId>,
    /// The `computes` fingerprints of the sinks downstream of the node.
    pub sinks: Vec<u64>,
    /// What the node keeps beside its state tables. For a source or a sink, that is its position.
    #[serde(rename = "memo")]
    pub operator_state: Json,
    /// A sink's output that may not have been published yet.
    pub outbox: Option<StoredFile>,
    /// How many keys the node holds, for `weir state`. Older manifests lack it.
    #[serde(rename = "keys", default, skip_serializing_if = "Option::is_none")]
    pub key_count: Option<u64>,
    /// A sink's fingerprint of where it writes. Version 1 lacks it.
    #[serde(rename = "target", default, skip_serializing_if = "Option::is_none")]
    pub sink_target: Option<u64>,
    /// A sink's fingerprint of what it makes of a row. Version 1 lacks it.
    #[serde(rename = "encoding", default, skip_serializing_if = "Option::is_none")]
    pub sink_encoding: Option<u64>,
    /// The digest of the table that a final sink was last sent.
    #[serde(rename = "sent", default, skip_serializing_if = "Option::is_none")]
    pub sent_digest: Option<u64>,
    /// What the node computes, in detail. This field and those below are new in version 4.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outline: Option<Outline>,
    #[serde(default, skip_serializing_if = "Coverage::is_whole")]
    pub coverage: Coverage,
    /// The coverage of each aggregate. It is empty if all are whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aggregate_coverage: Vec<Coverage>,
    /// Whether some of the rows that the node has seen came from a source that an edit has taken away.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_source: bool,
    /// How far each input had come, for a node that gives out rows as time passes. For a source, its own output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub progress: Vec<ProgressMark>,
    /// The keys that a table's sink has been sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent_keys: Option<StoredKeys>,
}

impl StoredNode {
    pub(crate) fn operator_state_if_any(&self) -> Option<Json> {
        Some(self.operator_state.clone()).filter(|state| !state.is_null())
    }

    /// Whether the node holds what its flow would have made had it always run.
    pub(crate) fn is_whole(&self) -> bool {
        self.coverage.is_whole() && self.aggregate_coverage.is_empty() && !self.lacks_source
    }

    pub(crate) fn coverage_of_aggregate(&self, index: usize) -> Coverage {
        self.aggregate_coverage.get(index).copied().unwrap_or_default()
    }

    pub(crate) fn layout(&self) -> Option<&weir_planner::outline::Layout> {
        self.outline.as_ref()?.layout.as_ref()
    }

    pub(crate) fn id(&self) -> Option<&str> {
        self.outline.as_ref()?.id.as_deref()
    }
}

impl Manifest {
    /// The manifest of a new state, which has had no checkpoint.
    pub(crate) fn blank() -> Manifest {
        Manifest {
            version: FORMAT_VERSION,
            id: random_id(),
            epoch: 0,
            next_state_id: StateId::default(),
            nodes: Vec::new(),
            journals: Vec::new(),
            spilled_shards: Vec::new(),
            spill: Vec::new(),
            reads_rejects: false,
            replay: None,
        }
    }

    /// The checkpoint of the earlier flow, if a replay is under way, and otherwise this one.
    pub(crate) fn without_replay(&self) -> Manifest {
        let mut earlier = self.clone();
        if let Some(replay) = earlier.replay.take() {
            earlier.version = replay.earlier_version;
            earlier.nodes.retain(|node| node.state_id < replay.first_state_id);
            earlier.journals.truncate(replay.earlier_journals);
            earlier.spilled_shards.retain(|shard| StateId::of_table(shard.table) < replay.first_state_id);
        }
        earlier
    }

    /// The nodes of the replay that is under way.
    pub(crate) fn replay_nodes(&self) -> &[StoredNode] {
        let Some(replay) = &self.replay else { return &[] };
        &self.nodes[self.nodes.partition_point(|node| node.state_id < replay.first_state_id)..]
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>> {
        self.encode_with(&())
    }

    /// Encodes the manifest with the fields of `extra` beside its own. [`Manifest::decode`] ignores those.
    pub(crate) fn encode_with(&self, extra: &impl Serialize) -> Result<Vec<u8>> {
        #[derive(Serialize)]
        struct ExtendedManifest<'a, T> {
            #[serde(flatten)]
            manifest: &'a Manifest,
            #[serde(flatten)]
            extra: &'a T,
        }

        let extended = ExtendedManifest { manifest: self, extra };
        let body = serde_json::to_string(&extended).map_err(|error| Error::Internal(error.to_string()))? + "\n";
        Ok(format!("{MAGIC} {} {}\n{body}", self.version, checksum_text(&body)).into_bytes())
    }

    /// Verifies and parses a manifest. `path` only names it in errors.
    pub(crate) fn decode(bytes: &[u8], path: &Path) -> Result<Manifest> {
        let text = String::from_utf8_lossy(bytes);
        let (header, body) = text.split_once('\n').unwrap_or((&text, ""));
        let header_words: Vec<&str> = header.split(' ').collect();
        let [MAGIC, version, ref rest_of_header @ ..] = header_words[..] else {
            return Err(Error::damaged(path, format!("does not start with `{MAGIC}`")));
        };

        // The version is checked first, so that a later format is refused as such, and not as damage.
        if version.parse::<u32>().is_ok_and(|version| version > FORMAT_VERSION) {
            let message = format!(
                "{} has format version {version}, and this weir reads up to version {FORMAT_VERSION}",
                path.display()
            );
            return Err(Error::outside(message, "run it with the weir that wrote it, or a later one"));
        }
        if rest_of_header != [checksum_text(body)] {
            return Err(Error::damaged(path, "fails its checksum"));
        }

        let manifest: Manifest =
            serde_json::from_str(body).map_err(|error| Error::damaged(path, format!("cannot be read: {error}")))?;
        if version.parse() != Ok(manifest.version) {
            return Err(Error::damaged(path, "has the wrong version in its first line"));
        }
        if let Some(file) = manifest.files().iter().find(|file| !stays_inside_folder(&file.name)) {
            return Err(Error::damaged(path, format!("names {}, which is outside its folder", file.name)));
        }
        Ok(manifest)
    }

    /// Lists every file of the checkpoint but the manifest: the journals, RocksDB's files, the outboxes and the
    /// sinks' keys.
    pub(crate) fn files(&self) -> Vec<StoredFile> {
        let mut files = Vec::new();
        for journal in &self.journals {
            files.push(StoredFile { name: journal.name.clone(), bytes: journal.bytes, crc: None });
        }
        files.extend(self.spill.iter().cloned());
        files.extend(self.nodes.iter().filter_map(|node| node.outbox.clone()));
        for file in self.nodes.iter().filter_map(|node| node.sent_keys.as_ref()).flat_map(|keys| &keys.files) {
            files.push(StoredFile { name: file.name.clone(), bytes: file.bytes, crc: Some(file.crc) });
        }
        files
    }

    /// The watermarks that have seen rows of the sources of `stored`.
    pub(crate) fn watermarks_of(&self, stored: &StoredNode) -> impl Iterator<Item = &StoredNode> {
        let is_watermark = |node: &&StoredNode| node.outline.as_ref().is_some_and(|outline| outline.delay.is_some());
        self.nodes
            .iter()
            .filter(is_watermark)
            .filter(|node| node.sources.iter().any(|source| stored.sources.contains(source)))
    }

    pub(crate) fn node(&self, state_id: StateId) -> Option<&StoredNode> {
        self.nodes.iter().find(|node| node.state_id == state_id)
    }
}

/// The checksum of the JSON, as the header writes it.
fn checksum_text(body: &str) -> String {
    format!("{:08x}", crc32fast::hash(body.as_bytes()))
}

fn stays_inside_folder(name: &str) -> bool {
    Path::new(name).components().all(|component| matches!(component, Component::Normal(_)))
}

/// A manifest whose JSON has no `version` is of the first version, the only one that did not write the field.
fn first_version() -> u32 {
    1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{damage, seeded};

    #[test]
    fn a_node_keeps_its_stored_names_and_their_order() {
        let stored = concat!(
            r#"{"slot":1,"role":"keyed","label":"a","stream":"b","computes":2,"exact":3,"derivation":4,"lookups":5,"#,
            r#""rebuildable":true,"sources":[6],"parents":[7],"helpers":[8],"sinks":[9],"memo":10,"#,
            r#""outbox":{"name":"c","bytes":11,"crc":12},"keys":13,"target":14,"encoding":15,"sent":16}"#,
        );
        for role in ["source", "sink", "final_sink", "keyed", "derived", "helper", "checks", "memo"] {
            let stored = stored.replace("keyed", role);
            let node: StoredNode = serde_json::from_str(&stored).unwrap();
            assert_eq!(serde_json::to_string(&node).unwrap(), stored);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_damaged_manifest_is_an_error(at in 0..10_000usize, flipped in prop::option::of(1..=255u8)) {
            let spill = vec![StoredFile { name: "spill-3/CURRENT".into(), bytes: 16, crc: Some(7) }];
            let manifest = Manifest { id: "0123456789abcdef".into(), epoch: 3, spill, ..Manifest::blank() };
            let mut bytes = manifest.encode().unwrap();
            let path = Path::new(MANIFEST_FILE);
            prop_assert_eq!(Manifest::decode(&bytes, path).unwrap(), manifest);
            damage(&mut bytes, at, flipped);
            let message = Manifest::decode(&bytes, path).unwrap_err().to_string();
            prop_assert!(message.contains(MANIFEST_FILE), "{}", message);
        }
    }
}
