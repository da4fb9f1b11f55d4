//! Holds back the changes to open windows until they close, or until it is time to show them early.

use arrow::array::BinaryArray;
use arrow::buffer::BooleanBuffer;
use serde_json::Value as Json;
use weir_planner::Type;

use super::changes::{ChangedRows, NetChange, decode_changes, put_change};
use super::keyed::lifetime::window_end;
use super::keyed::{Firing, KeyedDriver, KeyedLogic, Routed, ShardRows};
use super::{Checkpointed, Inspected, Operator, Out, Progress, Setup, types};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::data::codec::{Records, put_keyed, split_keyed};
use crate::nodes::{PerPort, Port};
use crate::state::{PerKey, Shard};
use crate::{Result, parallel};

/// By row key, while they may differ: the row that later stages know, and the present one.
type Held = PerKey<NetChange<Vec<u8>>>;

/// Nets each row's changes until the end of its window.
struct HoldChanges;

impl KeyedLogic for HoldChanges {
    type State = Held;
    type Input = ChangedRows;
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<Held>, rows: ShardRows<ChangedRows>, _: &mut ()) -> Result<()> {
        for group in rows.groups() {
            for (row, slot) in group.iter() {
                shard.values.update(slot, |net| group.input.apply_to(row, net));
                shard.set_due(slot, window_end(shard.key(slot)));
            }
        }
        Ok(())
    }

    fn on_timer(&self, shard: &mut Shard<Held>, slots: &[u32], firing: &Firing) -> Result<()> {
        let mut records = Records::default();
        for slot in slots {
            shard.values.get(*slot).as_slices().emit(PartialEq::eq, |kind, row| {
                records.push(|out| put_keyed(shard.key(*slot), |out| put_change(kind, row, out), out));
            });
            shard.remove(*slot);
        }
        firing.output.add(records)
    }
}

pub struct Gate<'a> {
    types: Vec<Type>,
    held: KeyedDriver<'a, HoldChanges>,
    early: Option<i64>,
    next_showing: i64,
    watermark: i64,
    is_new: bool,
}

impl<'a> Gate<'a> {
    pub fn new(setup: &Setup<'a>, early: Option<i64>) -> Result<Self> {
        Ok(Gate {
            types: types(setup.columns(Port::FIRST)),
            held: setup.keyed(0, &Held::default(), HoldChanges),
            early,
            next_showing: setup.env.host.now().saturating_add(early.unwrap_or(i64::MAX)),
            watermark: setup.operator_state()?.unwrap_or(i64::MIN),
            is_new: setup.start.is_new,
        })
    }

    /// Holds the changes to open windows, and gives back those to closed ones.
    fn hold(&self, batch: Batch) -> Result<Vec<Chunk>> {
        let rows = batch.rows();
        let divided = parallel::map(batch.chunks, rows, |chunk| {
            let keys = chunk.encoded_row_keys();
            let open = BooleanBuffer::collect_bool(chunk.rows, |row| window_end(keys.get(row)) > self.watermark);
            let held: Vec<u32> = open.set_indices_u32().collect();
            let routed = Routed::new(&keys, held.iter().copied()).with_input(ChangedRows::of(&chunk));
            Ok((routed, chunk.filter(!&open)?))
        })?;
        let (routed, closed): (Vec<_>, Vec<_>) = divided.into_iter().unzip();
        self.held.apply(&routed)?;
        Ok(closed)
    }

    /// Gives out the net changes of the windows that end by `until`, in key order.
    fn show(&self, until: i64, out: Out) -> Result<()> {
        let decode = |records: &[&[u8]]| {
            let (keys, changes): (Vec<_>, Vec<_>) = records.iter().map(|record| split_keyed(record)).unzip();
            decode_changes(changes.len(), |index| changes[index], &self.types)
                .with(Tag::RowKey, BinaryArray::from_vec(keys))
        };
        self.held.fire_timers(until)?.drain_chunks(decode, |chunks| out(Batch::new(chunks, BatchKind::Rows)))
    }
}

impl Operator for Gate<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, out: Out) -> Result<()> {
        match batch.kind {
            BatchKind::Snapshot => out(batch),
            BatchKind::Replay if !self.is_new => out(batch),
            _ => out(Batch::new(self.hold(batch)?, BatchKind::Rows)),
        }
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, out: Out) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        let shows_all = now >= self.next_showing;
        if shows_all {
            self.next_showing = now.saturating_add(self.early.unwrap_or(i64::MAX));
        }
        self.watermark = self.watermark.max(progress.watermark);
        self.show(if shows_all || progress.ended { i64::MAX } else { self.watermark }, out)?;
        Ok(progress.clone())
    }
}

impl Checkpointed for Gate<'_> {
    fn release(&mut self, out: Out) -> Result<()> {
        self.show(i64::MAX, out)
    }

    fn operator_state(&self) -> Json {
        self.watermark.into()
    }
}

impl Inspected for Gate<'_> {}
