//! What becomes of a row whose expression fails. A log's row is rejected; a table's may yet change for the better.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use weir_planner::{Column, Node};

use super::{Environment, Setup};
use crate::Result;
use crate::data::chunk::{BatchKind, Chunk};
use crate::data::codec::{Reader, put_bytes};
use crate::data::keys::Keys;
use crate::rejects::{Origin, Reason, Reject, abridged, as_json};
use crate::state::{Found, PerKey, Shard, Table};

/// By row key, raw text and message: how often it came, less how often it went.
type Standing = PerKey<i64>;

pub struct Failures<'a> {
    env: &'a Environment<'a>,
    node: &'a Node,
    input: &'a [Column],
    standing: Option<Arc<Table<Standing>>>,
    /// Whether it is new to the flow, and has yet to be given the table's rows. Until then, changes are not counted.
    awaits_replay: bool,
    warned: AtomicBool,
}

impl<'a> Failures<'a> {
    pub fn new(setup: &Setup<'a>) -> Self {
        Failures::with(setup, setup.reads_changes())
    }

    /// For a node that has no tables in checkpoints. Where those are taken it would forget which of a table's rows
    /// fail, so it rejects them at once.
    pub fn unstored(setup: &Setup<'a>) -> Self {
        Failures::with(setup, setup.reads_changes() && !setup.env.durable)
    }

    fn with(setup: &Setup<'a>, waits: bool) -> Self {
        Failures {
            env: setup.env,
            node: setup.node,
            input: setup.input(),
            standing: waits.then(|| setup.table(0, &Standing::default())),
            awaits_replay: setup.start.is_new,
            warned: AtomicBool::new(false),
        }
    }

    pub fn caught_up(&mut self) {
        self.awaits_replay = false;
    }

    pub fn reject(&self, reason: Reason, chunk: &Chunk, row: usize, message: String) -> Reject {
        Reject { reason, origin: Origin::of(chunk, row, self.node, self.input), message }
    }

    pub fn record(&self, chunk: &Chunk, failed: BTreeMap<usize, String>, kind: BatchKind) -> Result<()> {
        let added = chunk.added();
        let Some((table, row_keys)) =
            self.standing.as_ref().zip(chunk.row_keys()).filter(|_| kind != BatchKind::Snapshot)
        else {
            failed
                .into_iter()
                .filter(|(row, _)| added.get(*row))
                .for_each(|(row, message)| self.env.rejects.add(self.reject(Reason::Error, chunk, row, message)));
            return Ok(());
        };
        for (row, message) in failed.into_iter().filter(|_| (kind == BatchKind::Replay) == self.awaits_replay) {
            let (raw, mut keys) = (as_json(chunk, row, self.input), Keys::default());
            if added.get(row) && !self.warned.swap(true, Relaxed) {
                let (stage, raw) = (self.node.name(), abridged(&raw));
                self.env.host.warn(&format!("{stage}: {message}; the row {raw} is left out while it fails"));
            }
            let parts = [raw.as_bytes(), message.as_bytes(), row_keys.value(row)];
            keys.push_with(|key| parts.iter().for_each(|part| put_bytes(part, key)));
            table.with(keys.shard(0), |shard| {
                let mut found = Found::default();
                shard.find(keys.all(), &mut found)?;
                let count = shard.values.get(found.slots[0]) + added.sign(row);
                shard.values.replace(found.slots[0], count);
                if count == 0 {
                    shard.remove(found.slots[0]);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Rejects the rows that still fail, unless the table's final rows have come this way and done so.
    pub fn conclude(&self) -> Result<()> {
        let Some(table) = self.standing.as_ref().filter(|_| !self.node.demand.snapshot) else { return Ok(()) };
        let reject = |shard: &Shard<Standing>, slots: &[u32]| {
            for slot in slots {
                let mut key = Reader(shard.key(*slot));
                let [raw, message] = [(); 2].map(|()| String::from_utf8_lossy(key.bytes()).into_owned());
                let origin = Origin::Computed { stage: self.node.name(), raw, row_key: key.bytes().to_vec() };
                self.env.rejects.add(Reject { reason: Reason::Error, origin, message });
            }
            Ok(())
        };
        table.scan(reject, |_| Ok(()))
    }
}
