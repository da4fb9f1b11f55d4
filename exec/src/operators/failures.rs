//! What becomes of a row whose expression fails. A log's row is rejected; a table's may yet change for the better.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use weir_planner::{Column, Node};

use super::keyed::{KeyedDriver, KeyedLogic, Routed, ShardRows};
use super::{Environment, Setup};
use crate::Result;
use crate::data::chunk::{BatchKind, ChangeKind, Chunk};
use crate::data::codec::{Reader, put_bytes};
use crate::data::keys::Keys;
use crate::nodes::Port;
use crate::rejects::{Origin, Reason, Reject, abridged};
use crate::state::{PerKey, Shard};

/// By row key, raw text and message: how often it came, less how often it went.
type Standing = PerKey<i64>;

struct CountFailingRows;

impl KeyedLogic for CountFailingRows {
    type State = Standing;
    type Input = Vec<ChangeKind>;
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<Standing>, rows: ShardRows<Self::Input>, _: &mut ()) -> Result<()> {
        for group in rows.groups() {
            for (row, slot) in group.iter() {
                shard.values.update(slot, |count| *count += group.input[row].sign());
            }
        }
        rows.remove_keys(shard, |counts, slot| *counts.get(slot) == 0);
        Ok(())
    }
}

pub struct Failures<'a> {
    env: &'a Environment<'a>,
    node: &'a Node,
    input: &'a [Column],
    standing: Option<KeyedDriver<'a, CountFailingRows>>,
    /// Whether it is new to the flow, and has yet to be given the table's rows. Until then, changes are not counted.
    awaits_replay: bool,
    warned: AtomicBool,
}

impl<'a> Failures<'a> {
    /// For the rows that come in at `port`.
    pub fn new(setup: &Setup<'a>, port: Port) -> Self {
        Failures::with(setup, port, setup.inputs[port].brings_changes())
    }

    /// For a node that has no tables in checkpoints. Where those are taken it would forget which of a table's rows
    /// fail, so it rejects them at once.
    pub fn unstored(setup: &Setup<'a>, port: Port) -> Self {
        Failures::with(setup, port, setup.inputs[port].brings_changes() && !setup.env.durable)
    }

    fn with(setup: &Setup<'a>, port: Port, waits: bool) -> Self {
        Failures {
            env: setup.env,
            node: setup.node,
            input: setup.columns(port),
            standing: waits.then(|| setup.keyed(0, &Standing::default(), CountFailingRows)),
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
        let kinds = chunk.change_kinds();
        let Some((standing, row_keys)) =
            self.standing.as_ref().zip(chunk.row_keys()).filter(|_| kind != BatchKind::Snapshot)
        else {
            for (row, message) in failed.into_iter().filter(|(row, _)| kinds.is_insert(*row)) {
                self.env.rejects.add(self.reject(Reason::Error, chunk, row, message));
            }
            return Ok(());
        };
        if failed.is_empty() || (kind == BatchKind::Replay) != self.awaits_replay {
            return Ok(());
        }

        let mut keys = Keys::default();
        let mut failed_kinds = Vec::new();
        for (row, message) in failed {
            let raw = chunk.row_as_json(row, self.input);
            if kinds.is_insert(row) && !self.warned.swap(true, Relaxed) {
                let (stage, raw) = (self.node.name(), abridged(&raw));
                self.env.host.warn(&format!("{stage}: {message}; the row {raw} is left out while it fails"));
            }
            let parts = [raw.as_bytes(), message.as_bytes(), row_keys.value(row)];
            keys.push_with(|key| parts.iter().for_each(|part| put_bytes(part, key)));
            failed_kinds.push(kinds.kind(row));
        }
        standing.apply(&[Routed::all(&keys).with_input(failed_kinds)])
    }

    /// Rejects the rows that still fail, unless the table's final rows have come this way and done so.
    pub fn conclude(&self) -> Result<()> {
        let Some(standing) = self.standing.as_ref().filter(|_| !self.node.demand.snapshot) else { return Ok(()) };
        let reject = |shard: &Shard<Standing>, slots: &[u32]| {
            for slot in slots {
                let mut key = Reader(shard.key(*slot));
                let [raw, message] = [(); 2].map(|()| String::from_utf8_lossy(key.bytes()).into_owned());
                let origin = Origin::Computed { stage: self.node.name(), raw, row_key: key.bytes().to_vec() };
                self.env.rejects.add(Reject { reason: Reason::Error, origin, message });
            }
            Ok(())
        };
        standing.scan(reject, |_| Ok(()))
    }
}
