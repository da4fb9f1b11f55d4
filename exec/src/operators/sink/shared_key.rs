//! Settles which row a sink holds when several rows of its table have the same value of the sink's key.
//!
//! It holds the one with the largest key of the table, and a key is deleted only when no row has it. That depends on
//! the table alone, and not on the order of its changes or on where batches end. To know it, every row is kept here
//! under the sink's key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use weir_planner::{Column, Lifetime, Node, Op, Plan, Type};

use super::change_builder::ChangeBuilder;
use super::holders::Holders;
use crate::data::chunk::Chunk;
use crate::data::codec::{decode_rows, encode_row};
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::operators::{Environment, Setup, lifetime, types, types_at};
use crate::rejects::{abridged, as_json};
use crate::skew::{Routed, in_tasks};
use crate::state::{Found, PerKey, Shard, Table};
use crate::{Result, parallel};

/// A chunk of changes, sorted into the shards of the sink's key.
struct Part {
    chunk: Chunk,
    routed: Routed,
}

pub struct SharedKey<'a> {
    env: &'a Environment<'a>,
    node: &'a Node,
    key: &'a [usize],
    columns: &'a [Column],
    types: Vec<Type>,
    table: Arc<Table<PerKey<Holders>>>,
    /// Whether the table still has an earlier flow's rows. It is restored after the sink is made.
    is_outdated: bool,
    /// Set if the table is one of windows.
    lateness: Option<i64>,
    /// Windows that end by this time change no more.
    closed_until: Option<i64>,
    has_warned: AtomicBool,
}

impl<'a> SharedKey<'a> {
    pub fn new(setup: &Setup<'a>, key: &'a [usize]) -> Self {
        SharedKey {
            env: setup.env,
            node: setup.node,
            key,
            columns: setup.input(),
            types: types(setup.input()),
            table: setup.table(1, &PerKey::default()),
            is_outdated: setup.start.is_new,
            lateness: window_lateness(setup.plan, setup.node),
            closed_until: None,
            has_warned: AtomicBool::new(false),
        }
    }

    pub fn has_warned(&self) -> bool {
        self.has_warned.load(Relaxed)
    }

    /// To be called once all changes up to that watermark have been applied.
    pub fn advance(&mut self, watermark: i64) {
        self.closed_until = self.lateness.map(|lateness| watermark.saturating_sub(lateness));
    }

    /// Takes a table's changes in their order, and gives those of the winning rows, an old row before its new one.
    pub fn apply(&mut self, chunks: Vec<Chunk>) -> Result<Vec<Chunk>> {
        if std::mem::take(&mut self.is_outdated) {
            lifetime::clear(&self.table)?;
        }
        let rows = chunks.iter().map(|chunk| chunk.rows).sum();
        let parts = parallel::map(chunks, rows, |chunk| {
            Ok(Part { routed: Routed::all(Keys::of(&chunk.cells(self.key), chunk.rows)), chunk })
        })?;
        let cells: Vec<Vec<Cells>> = parts.iter().map(|part| Cells::all(&part.chunk.columns)).collect();
        in_tasks(parts.iter().map(|part| &part.routed), |shards| {
            let mut changes = ChangeBuilder::default();
            for index in shards.iter().copied() {
                self.table.with(index, |shard| self.apply_to_shard(shard, index, &parts, &cells, &mut changes))?;
            }
            Ok(changes.into_chunk(&self.types))
        })
    }

    fn apply_to_shard(
        &self,
        shard: &mut Shard<PerKey<Holders>>,
        index: usize,
        parts: &[Part],
        cells: &[Vec<Cells>],
        changes: &mut ChangeBuilder,
    ) -> Result<()> {
        let mut found = Found::default();
        parts.iter().try_for_each(|part| shard.find(part.routed.keys(index), &mut found))?;
        let (touched, _) = shard.distinct(&found);
        let old_winners: Vec<_> =
            touched.iter().map(|slot| shard.values.get(*slot).winner().map(<[u8]>::to_vec)).collect();

        let mut slots = found.slots.iter();
        let mut bytes = Vec::new();
        for (Part { chunk, routed }, cells) in parts.iter().zip(cells) {
            let (Some(row_keys), added) = (chunk.row_keys(), chunk.added()) else {
                return Err(crate::Error::Internal("a table's changes came without their keys".into()));
            };
            for (row, slot) in routed.rows(index).iter().map(|row| *row as usize).zip(&mut slots) {
                shard.values.update(*slot, |holders| {
                    if added.get(row) {
                        bytes.clear();
                        encode_row(cells, row, &mut bytes);
                        holders.insert(row_keys.value(row), &bytes);
                    } else {
                        holders.remove(row_keys.value(row));
                    }
                });
            }
        }

        for (slot, old_winner) in touched.into_iter().zip(old_winners) {
            if shard.values.get(slot).are_several() {
                self.warn_of_sharing(shard.key(slot));
            }
            if let Some(closed_until) = self.closed_until {
                shard.values.update(slot, |holders| holders.drop_hidden(closed_until));
            }
            let winner = shard.values.get(slot).winner();
            changes.add(old_winner.as_deref(), winner);
            if winner.is_some() { lifetime::mark_for_clearing(shard, slot) } else { shard.remove(slot) }
        }
        Ok(())
    }

    fn warn_of_sharing(&self, key: &[u8]) {
        if self.has_warned.swap(true, Relaxed) {
            return;
        }
        let values = decode_rows([key].into_iter(), &types_at(self.columns, self.key));
        let columns: Vec<Column> = self.key.iter().map(|column| self.columns[*column].clone()).collect();
        self.env.host.warn(&format!(
            "{}: several rows share the key {}; the sink holds only the one that comes last in the table's own key order",
            self.node.name(),
            abridged(&as_json(&Chunk::new(values, 1), 0, &columns)),
        ));
    }
}

/// If the table under `sink` is one of windows: how long after its end a window may still change.
fn window_lateness<'a>(plan: &'a Plan, sink: &'a Node) -> Option<i64> {
    let mut node = sink;
    while let [input] = node.inputs[..] {
        node = &plan.nodes[input];
        match &node.op {
            Op::Spans(_) => return Some(0),
            Op::Group(group) => {
                let Lifetime::Window { lateness } = group.keyed.lifetime else { return None };
                return Some(lateness);
            }
            _ => {}
        }
    }
    None
}
