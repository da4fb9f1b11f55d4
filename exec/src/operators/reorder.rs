//! Holds rows until the watermark has passed them, then gives them out by time, and equals by arrival.

use arrow::array::UInt32Array;
use serde_json::Value as Json;
use weir_planner::{Lifetime, Type};

use super::assign::timestamps;
use super::keyed::{Exchange, Firing, KeyedDriver, KeyedLogic, Routed, ShardRows};
use super::{Checkpointed, Inspected, Operator, Out, Progress, Setup, types};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::data::codec::{Reader, Records, encode_row, put_int};
use crate::data::column::{Builder, Cells};
use crate::data::keys::Keys;
use crate::nodes::{PerPort, Port};
use crate::state::sorter::Sorter;
use crate::state::{PerKey, Shard};
use crate::{Result, StageStats, parallel};

/// By time and position, the row's columns.
type Held = PerKey<Vec<u8>>;

/// Keeps each row under a key of its own, with a timer at the row's time.
struct HoldRows;

impl KeyedLogic for HoldRows {
    type State = Held;
    /// The encoded rows.
    type Input = Records;
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<Held>, rows: ShardRows<Records>, _: &mut ()) -> Result<()> {
        for group in rows.groups() {
            for (row, slot) in group.iter() {
                shard.values.replace(slot, group.input.get(row).to_vec());
                shard.set_due(slot, Reader(shard.key(slot)).int());
            }
        }
        Ok(())
    }

    fn on_timer(&self, shard: &mut Shard<Held>, slots: &[u32], firing: &Firing) -> Result<()> {
        let mut records = Records::default();
        for slot in slots {
            records.push(|out| {
                out.extend_from_slice(shard.key(*slot));
                out.extend_from_slice(shard.values.get(*slot));
            });
            shard.remove(*slot);
        }
        firing.output.add(records)
    }
}

pub struct Reorder<'a> {
    types: Vec<Type>,
    held: KeyedDriver<'a, HoldRows>,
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
            types: types(setup.columns(Port::FIRST)),
            held: setup.keyed(0, &Held::default(), HoldRows),
            arrived: Vec::new(),
            ordinals: Vec::new(),
            most_arrived: setup.env.settings.batch_rows,
            exchange: setup.exchange(Port::FIRST, Vec::new(), Lifetime::Forever)?,
        })
    }

    /// Stores the rows that are later than `until`, and gives the others to `sorter`.
    fn divide(&mut self, until: i64, sorter: &Sorter) -> Result<()> {
        let rows = self.arrived.iter().map(|(chunk, _)| chunk.rows).sum();
        let routed = parallel::map(std::mem::take(&mut self.arrived), rows, |(chunk, position)| {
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
            Ok(Routed::all(&keys).with_input(values))
        })?;
        self.exchange.count_sent(&routed);
        self.held.apply(&routed)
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
    fn push(&mut self, _: Port, batch: Batch, _: i64, _: Out) -> Result<()> {
        for chunk in batch.chunks {
            let position = self.exchange.admit(chunk.rows);
            self.ordinals.extend(chunk.ordinals());
            self.arrived.push((chunk, position));
        }
        if self.arrived.iter().map(|(chunk, _)| chunk.rows).sum::<usize>() > self.most_arrived {
            let sorter = self.held.new_sorter();
            self.divide(i64::MIN, &sorter)?;
        }
        Ok(())
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, out: Out) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        let (until, sorter) = (if progress.ended { i64::MAX } else { progress.watermark }, self.held.new_sorter());
        self.divide(until, &sorter)?;
        self.held.fire_timers_into(until, &sorter)?;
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
        Ok(progress.clone())
    }
}

impl Checkpointed for Reorder<'_> {
    fn operator_state(&self) -> Json {
        self.exchange.position.into()
    }
}

impl Inspected for Reorder<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.held.key_count()))
    }
}
