//! Holds rows until the watermark has passed them, then gives them out by time, and equals by arrival.

use std::sync::Arc;

use arrow::array::UInt32Array;
use serde_json::Value as Json;
use weir_planner::{Lifetime, Type};

use super::assign::timestamps;
use super::{Operator, Out, Progress, Setup, types};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::data::codec::{Reader, Records, encode_row, put_int};
use crate::data::column::{Builder, Cells};
use crate::data::keys::Keys;
use crate::skew::{Exchange, Routed, in_tasks};
use crate::state::sorter::Sorter;
use crate::state::{Found, PerKey, Store, Table};
use crate::{Result, StageStats, parallel};

pub struct Reorder<'a> {
    store: &'a Store,
    types: Vec<Type>,
    /// By time and position, the row's columns.
    table: Arc<Table<PerKey<Vec<u8>>>>,
    /// This batch's chunks with their positions. Most of their rows are given out without ever being stored.
    arrived: Vec<(Chunk, i64)>,
    /// The [`Tag::Ordinal`] of each row of this batch, if they have any.
    ordinals: Vec<u32>,
    /// More than a batch of input, as a `join` or `unnest` can make, is stored at once.
    most_arrived: usize,
    exchange: Exchange,
}

impl<'a> Reorder<'a> {
    pub fn new(setup: &Setup<'a>) -> Result<Self> {
        Ok(Reorder {
            store: &setup.env.store,
            types: types(setup.input()),
            table: setup.table(0, &PerKey::default()),
            arrived: Vec::new(),
            ordinals: Vec::new(),
            most_arrived: setup.env.settings.batch_rows,
            exchange: setup.exchange(Vec::new(), Lifetime::Forever)?,
        })
    }

    /// Stores the rows that are later than `until`, and gives the others to `sorter`.
    fn divide(&mut self, until: i64, sorter: &Sorter) -> Result<()> {
        let rows = self.arrived.iter().map(|(chunk, _)| chunk.rows).sum();
        let held = parallel::map(std::mem::take(&mut self.arrived), rows, |(chunk, position)| {
            let (cells, mut ready, mut keys, mut values) =
                (Cells::all(&chunk.columns), Records::default(), Keys::default(), Records::default());
            for (row, time) in chunk.times(None).iter().enumerate() {
                let key = |out: &mut Vec<u8>| {
                    [*time, position + row as i64].into_iter().for_each(|number| put_int(number, out))
                };
                if *time <= until {
                    ready.push(|out| {
                        key(out);
                        encode_row(&cells, row, out);
                    });
                } else {
                    keys.push_with(key);
                    values.push(|out| encode_row(&cells, row, out));
                }
            }
            sorter.add(ready)?;
            Ok((Routed::all(keys), values))
        })?;
        self.exchange.sent(held.iter().map(|part| &part.0));
        let store = |index: usize| {
            self.table.with(index, |shard| {
                for (routed, values) in &held {
                    let (rows, mut found) = (routed.rows(index), Found::default());
                    shard.find(routed.keys(index), &mut found)?;
                    for (row, slot) in rows.iter().zip(found.slots) {
                        shard.values.replace(slot, values.get(*row as usize).to_vec());
                        shard.set_due(slot, Reader(shard.key(slot)).int());
                    }
                }
                Ok(())
            })
        };
        in_tasks(held.iter().map(|part| &part.0), |shards| shards.iter().copied().try_for_each(store)).map(drop)
    }
}

fn decode(records: &[&[u8]], types: &[Type]) -> Chunk {
    let mut builders = Builder::all(types, records.len());
    let time = |record: &&[u8]| {
        let mut reader = Reader(record);
        let (time, _position) = (reader.int(), reader.int());
        reader.row(&mut builders);
        time
    };
    let times: Vec<i64> = records.iter().map(time).collect();
    let mut chunk = Chunk::new(Builder::finish_all(builders), records.len());
    chunk.tags[Tag::Time as usize] = Some(timestamps(times));
    chunk
}

impl Operator for Reorder<'_> {
    fn push(&mut self, batch: Batch, _: i64, _: Out) -> Result<()> {
        for chunk in batch.chunks {
            let position = self.exchange.admit(chunk.rows);
            self.ordinals.extend(chunk.ordinals());
            self.arrived.push((chunk, position));
        }
        if self.arrived.iter().map(|(chunk, _)| chunk.rows).sum::<usize>() > self.most_arrived {
            let sorter = Sorter::new(self.store);
            self.divide(i64::MIN, &sorter)?;
        }
        Ok(())
    }

    fn advance(&mut self, progress: Progress, _: i64, out: Out) -> Result<Progress> {
        let (until, sorter) = (if progress.ended { i64::MAX } else { progress.watermark }, Sorter::new(self.store));
        self.divide(until, &sorter)?;
        self.table.fire(until, |shard, slots| {
            let mut records = Records::default();
            for slot in slots {
                records.push(|out| {
                    [shard.key(*slot), shard.values.get(*slot)].iter().for_each(|part| out.extend_from_slice(part))
                });
                shard.remove(*slot);
            }
            sorter.add(records)
        })?;
        let (ordinals, types) = (std::mem::take(&mut self.ordinals), &self.types);
        let first_position = self.exchange.position - ordinals.len() as i64;
        // A row goes on once it has arrived and the watermark has reached it, whichever is later.
        let ordinal = |record: &&[u8]| {
            let mut reader = Reader(record);
            let (time, position) = (reader.int(), reader.int());
            let arrival = usize::try_from(position - first_position).map_or(0, |place| ordinals[place]);
            progress.ordinal_at(time).max(arrival)
        };
        let decode = |records: &[&[u8]]| match decode(records, types) {
            chunk if progress.steps.is_empty() => chunk,
            chunk => chunk.with(Tag::Ordinal, UInt32Array::from_iter_values(records.iter().map(ordinal))),
        };
        sorter.drain_chunks(decode, |chunks| out(Batch::new(chunks, BatchKind::Rows)))?;
        Ok(progress)
    }

    fn memo(&self) -> Json {
        self.exchange.position.into()
    }

    fn stage(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.table.entries()))
    }
}
