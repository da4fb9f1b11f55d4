//! Settles which row a sink holds when several rows of its table have the same value of the sink's key.
//!
//! It holds the one with the largest key of the table, and a key is deleted only when no row has it. That depends on
//! the table alone, and not on the order of its changes or on where batches end. To know it, every row is kept here
//! under the sink's key.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::BinaryArray;
use weir_planner::{Column, Node, Plan, Type};

use super::holders::Holders;
use crate::data::chunk::Chunk;
use crate::data::codec::decode_rows;
use crate::nodes::{OpProperties, Port};
use crate::operators::changes::{ChangeBuilder, ChangedRows, NetChange};
use crate::operators::keyed::{KeyedDriver, KeyedLogic, Routed, ShardRows, mark_for_clearing, route_chunks};
use crate::operators::{Environment, Setup, types, types_at};
use crate::rejects::abridged;
use crate::state::{PerKey, Shard};
use crate::{Error, Result};

pub struct SharedKey<'a> {
    driver: KeyedDriver<'a, PickWinners<'a>>,
    types: Vec<Type>,
    /// Whether the table still has an earlier flow's rows. It is restored after the sink is made.
    is_outdated: bool,
    /// Set if the table is one of windows.
    lateness: Option<i64>,
}

/// Keeps the rows that have each value of the sink's key, and gives the changes of the row that wins.
struct PickWinners<'a> {
    env: &'a Environment<'a>,
    node: &'a Node,
    key: &'a [usize],
    columns: &'a [Column],
    /// Windows that end by this time change no more.
    closed_until: Option<i64>,
    has_warned: AtomicBool,
}

/// A chunk of changes, with the table's own key for each.
struct TableChanges {
    rows: ChangedRows,
    row_keys: BinaryArray,
}

impl<'a> SharedKey<'a> {
    pub fn new(setup: &Setup<'a>, key: &'a [usize]) -> Self {
        let columns = setup.columns(Port::FIRST);
        let has_warned = AtomicBool::new(false);
        let logic = PickWinners { env: setup.env, node: setup.node, key, columns, closed_until: None, has_warned };
        SharedKey {
            driver: setup.keyed(1, &PerKey::default(), logic),
            types: types(columns),
            is_outdated: setup.start.is_new,
            lateness: window_lateness(setup.plan, setup.node),
        }
    }

    pub fn has_warned(&self) -> bool {
        self.driver.logic.has_warned.load(Relaxed)
    }

    /// To be called once all changes up to that watermark have been applied.
    pub fn advance(&mut self, watermark: i64) {
        self.driver.logic.closed_until = self.lateness.map(|lateness| watermark.saturating_sub(lateness));
    }

    /// Takes a table's changes in their order, and gives those of the winning rows, an old row before its new one.
    pub fn apply(&mut self, chunks: Vec<Chunk>) -> Result<Vec<Chunk>> {
        if std::mem::take(&mut self.is_outdated) {
            self.driver.clear()?;
        }
        let routed = route_chunks(&chunks, |chunk| {
            let Some(row_keys) = chunk.row_keys().cloned() else {
                return Err(Error::Internal("a table's changes came without their keys".into()));
            };
            let input = TableChanges { rows: ChangedRows::of(chunk), row_keys };
            Ok(Routed::by_columns(chunk, self.driver.logic.key).with_input(input))
        })?;
        self.driver.process(&routed, ChangeBuilder::default, |changes| Ok(changes.into_chunk(&self.types)))
    }
}

impl KeyedLogic for PickWinners<'_> {
    type State = PerKey<Holders>;
    type Input = TableChanges;
    type Output = ChangeBuilder;

    fn on_rows(
        &self,
        shard: &mut Shard<Self::State>,
        rows: ShardRows<TableChanges>,
        changes: &mut ChangeBuilder,
    ) -> Result<()> {
        let touched = rows.distinct_slots(shard).slots;
        let old_winners: Vec<_> =
            touched.iter().map(|slot| shard.values.get(*slot).winner().map(<[u8]>::to_vec)).collect();

        let mut bytes = Vec::new();
        for group in rows.groups() {
            let input = group.input;
            for (row, slot) in group.iter() {
                shard.values.update(slot, |holders| {
                    if input.rows.kinds.is_insert(row) {
                        bytes.clear();
                        input.rows.put_row(row, &mut bytes);
                        holders.insert(input.row_keys.value(row), &bytes);
                    } else {
                        holders.remove(input.row_keys.value(row));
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
            changes.add(NetChange { old: old_winner.as_deref(), new: winner });
            if winner.is_some() { mark_for_clearing(shard, slot) } else { shard.remove(slot) }
        }
        Ok(())
    }
}

impl PickWinners<'_> {
    fn warn_of_sharing(&self, key: &[u8]) {
        if self.has_warned.swap(true, Relaxed) {
            return;
        }
        let values = decode_rows([key].into_iter(), &types_at(self.columns, self.key));
        let columns: Vec<Column> = self.key.iter().map(|column| self.columns[*column].clone()).collect();
        self.env.host.warn(&format!(
            "{}: several rows share the key {}; the sink holds only the one that comes last in the table's own key order",
            self.node.name(),
            abridged(&Chunk::new(values, 1).row_as_json(0, &columns)),
        ));
    }
}

/// If the table under `sink` is one of windows: how long after its end a window may still change.
fn window_lateness<'a>(plan: &'a Plan, sink: &'a Node) -> Option<i64> {
    let mut node = sink;
    while let [input] = node.inputs[..] {
        node = &plan.nodes[input];
        if let Some(table) = OpProperties::of(&node.op).table {
            return table.window_lateness;
        }
    }
    None
}
