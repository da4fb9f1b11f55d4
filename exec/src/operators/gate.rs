//! Holds back the changes to open windows until they close, or until it is time to show them early.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use serde_json::Value as Json;
use weir_planner::Type;

use super::lifetime::window_end;
use super::{Operator, Out, Progress, Setup, types};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::data::codec::{Records, decode_rows, encode_row, put_keyed, split_keyed};
use crate::data::column::Cells;
use crate::skew::{Routed, in_tasks};
use crate::state::sorter::Sorter;
use crate::state::{Found, PerKey, Shard, Store, Table};
use crate::{Result, parallel};

/// By row key, while they may differ: the row that later stages know, and the present one.
type Held = PerKey<(Option<Vec<u8>>, Option<Vec<u8>>)>;

pub struct Gate<'a> {
    store: &'a Store,
    types: Vec<Type>,
    table: Arc<Table<Held>>,
    early: Option<i64>,
    next_showing: i64,
    watermark: i64,
    is_new: bool,
}

impl<'a> Gate<'a> {
    pub fn new(setup: &Setup<'a>, early: Option<i64>) -> Result<Self> {
        Ok(Gate {
            store: &setup.env.store,
            types: types(setup.input()),
            table: setup.table(0, &Held::default()),
            early,
            next_showing: setup.env.host.now().saturating_add(early.unwrap_or(i64::MAX)),
            watermark: setup.memo()?.unwrap_or(i64::MIN),
            is_new: setup.start.is_new,
        })
    }

    /// Gives back the changes to closed windows.
    fn hold(&self, batch: Batch) -> Result<Vec<Chunk>> {
        let rows = batch.rows();
        let divided = parallel::map(batch.chunks, rows, |chunk| {
            let keys = chunk.encoded_row_keys();
            let open = BooleanBuffer::collect_bool(chunk.rows, |row| window_end(keys.get(row)) > self.watermark);
            let held: Vec<u32> = open.set_indices_u32().collect();
            Ok((
                (Routed::new(&keys, held.iter().copied()), Cells::all(&chunk.columns), chunk.added()),
                chunk.filter(!&open)?,
            ))
        })?;
        let (parts, closed): (Vec<_>, Vec<_>) = divided.into_iter().unzip();
        let hold = |index: usize, shard: &mut Shard<Held>| {
            for (routed, cells, added) in &parts {
                let (rows, mut found) = (routed.rows(index), Found::default());
                shard.find(routed.keys(index), &mut found)?;
                let mut created = found.created.iter().peekable();
                for (place, (row, slot)) in (0..).zip(rows.iter().zip(&found.slots)) {
                    let (is_first, mut bytes) = (created.next_if_eq(&&place).is_some(), Vec::new());
                    encode_row(cells, *row as usize, &mut bytes);
                    shard.values.update(*slot, |(shown, present)| match added.get(*row as usize) {
                        true => *present = Some(bytes),
                        false if is_first => *shown = Some(bytes),
                        false => *present = None,
                    });
                    shard.set_due(*slot, window_end(shard.key(*slot)));
                }
            }
            Ok(())
        };
        let each =
            |shards: &[usize]| shards.iter().try_for_each(|index| self.table.with(*index, |shard| hold(*index, shard)));
        in_tasks(parts.iter().map(|part| &part.0), each)?;
        Ok(closed)
    }

    fn show(&self, until: i64, out: Out) -> Result<()> {
        let sorter = Sorter::new(self.store);
        self.table.fire(until, |shard, slots| {
            let mut records = Records::default();
            for slot in slots {
                let (shown, present) = shard.values.get(*slot);
                for (is_added, row) in [(0, shown), (1, present)].into_iter().filter(|_| shown != present) {
                    let Some(row) = row else { continue };
                    records
                        .push(|out| put_keyed(shard.key(*slot), |out| out.extend([is_added].iter().chain(row)), out));
                }
                shard.remove(*slot);
            }
            sorter.add(records)
        })?;
        let decode = |records: &[&[u8]]| {
            let (keys, rows): (Vec<_>, Vec<_>) = records.iter().map(|record| split_keyed(record)).unzip();
            Chunk::new(decode_rows(rows.iter().map(|row| &row[1..]), &self.types), rows.len())
                .with(Tag::RowKey, arrow::array::BinaryArray::from_vec(keys))
                .with_added(rows.iter().map(|row| row[0] == 1).collect())
        };
        sorter.drain_chunks(decode, |chunks| out(Batch::new(chunks, BatchKind::Rows)))
    }
}

impl Operator for Gate<'_> {
    fn push(&mut self, batch: Batch, _: i64, out: Out) -> Result<()> {
        match batch.kind {
            BatchKind::Snapshot => out(batch),
            BatchKind::Replay if !self.is_new => out(batch),
            _ => out(Batch::new(self.hold(batch)?, BatchKind::Rows)),
        }
    }

    fn advance(&mut self, progress: Progress, now: i64, out: Out) -> Result<Progress> {
        let shows_all = now >= self.next_showing;
        if shows_all {
            self.next_showing = now.saturating_add(self.early.unwrap_or(i64::MAX));
        }
        self.watermark = self.watermark.max(progress.watermark);
        self.show(if shows_all || progress.ended { i64::MAX } else { self.watermark }, out)?;
        Ok(progress)
    }

    fn release(&mut self, out: Out) -> Result<()> {
        self.show(i64::MAX, out)
    }

    fn memo(&self) -> Json {
        self.watermark.into()
    }
}
