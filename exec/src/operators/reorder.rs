//! Sorts a log by event time: each row is held until the watermark reaches its time.
//!
//! Rows with the same time keep their arrival order. A row's *sort key* is therefore its time and then its sequence
//! number, and a *record* is that key followed by the row's encoded columns. Only the rows that are still waiting at
//! the end of a round are put in the state table.

use arrow::array::UInt32Array;
use serde_json::Value as Json;
use weir_planner::{Lifetime, Type};

use super::keyed::{Exchange, KeyedDriver, KeyedLogic, Routed, ShardRows, TimerFiring};
use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress, column_types};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::data::codec::{Records, ValueReader, encode_row, put_int};
use crate::data::column::{Builder, Cells, timestamps};
use crate::data::keys::Keys;
use crate::nodes::{PerPort, Port};
use crate::state::sorter::Sorter;
use crate::state::{PerKey, Shard};
use crate::{Result, StageStats, parallel};

/// The encoded columns of each waiting row, under the row's sort key.
type HeldRows = PerKey<Vec<u8>>;

/// Keeps each row under a key of its own, with a timer at the row's time.
struct HoldRows;

impl KeyedLogic for HoldRows {
    type State = HeldRows;
    /// The encoded rows.
    type Input = Records;
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<HeldRows>, rows: ShardRows<Records>, _: &mut ()) -> Result<()> {
        for run in rows.runs() {
            for (row, slot) in run.iter() {
                shard.values.replace(slot, run.input.get(row).to_vec());
                let time = ValueReader::new(shard.key(slot)).int();
                shard.set_timer(slot, time);
            }
        }
        Ok(())
    }

    fn on_timer(&self, shard: &mut Shard<HeldRows>, slots: &[u32], firing: &TimerFiring) -> Result<()> {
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

/// The operator of a `reorder` stage.
pub(crate) struct Reorder<'a> {
    types: Vec<Type>,
    held: KeyedDriver<'a, HoldRows>,
    /// The chunks that have come in this round. Most of their rows are given out without ever being stored.
    arrived: Vec<ArrivedChunk>,
    /// The [`Tag::Ordinal`] of each row that has come in this round, if they have any.
    ordinals: Vec<u32>,
    /// When `arrived` has more rows than this, as it can after a `join` or `unnest`, they are stored at once.
    max_arrived_rows: usize,
    /// Only numbers the rows and keeps the statistics, since the rows are not routed by a key of the user's.
    exchange: Exchange,
}

struct ArrivedChunk {
    chunk: Chunk,
    first_sequence_number: i64,
}

impl<'a> Reorder<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>) -> Result<Self> {
        Ok(Reorder {
            types: column_types(setup.columns(Port::FIRST)),
            held: setup.keyed(0, &HeldRows::default(), HoldRows),
            arrived: Vec::new(),
            ordinals: Vec::new(),
            max_arrived_rows: setup.env.settings.batch_rows,
            exchange: setup.exchange(Port::FIRST, Vec::new(), Lifetime::Forever)?,
        })
    }

    fn arrived_rows(&self) -> usize {
        self.arrived.iter().map(|arrived| arrived.chunk.rows).sum()
    }

    /// Empties `arrived`. It stores the rows that are later than `until`, and gives the others to `sorter` as records.
    fn store_or_sort_arrived(&mut self, until: i64, sorter: &Sorter) -> Result<()> {
        let rows = self.arrived_rows();
        let arrived = std::mem::take(&mut self.arrived);
        let routed = parallel::map(arrived, rows, |ArrivedChunk { chunk, first_sequence_number }| {
            let cells = Cells::all(&chunk.columns);
            let mut ready = Records::default();
            let mut waiting_keys = Keys::default();
            let mut waiting_rows = Records::default();
            for (row, time) in chunk.times(None).iter().enumerate() {
                let put_sort_key = |out: &mut Vec<u8>| {
                    put_int(*time, out);
                    put_int(first_sequence_number + row as i64, out);
                };
                if *time <= until {
                    ready.push(|out| {
                        put_sort_key(out);
                        encode_row(&cells, row, out);
                    });
                } else {
                    waiting_keys.push_with(put_sort_key);
                    waiting_rows.push(|out| encode_row(&cells, row, out));
                }
            }
            sorter.add(ready)?;
            Ok(Routed::all(&waiting_keys).with_input(waiting_rows))
        })?;
        self.exchange.count_sent(&routed);
        self.held.apply(&routed)
    }
}

/// Makes a chunk of the rows in `records`, tagged with their event times.
fn decode_records(records: &[&[u8]], types: &[Type]) -> Chunk {
    let mut builders = Builder::all(types, records.len());
    let mut times = Vec::with_capacity(records.len());
    for record in records {
        let mut reader = ValueReader::new(record);
        times.push(reader.int());
        let _sequence_number = reader.int();
        reader.row(&mut builders);
    }
    let mut chunk = Chunk::new(Builder::finish_all(builders), records.len());
    chunk.tags[Tag::Time as usize] = Some(timestamps(times));
    chunk
}

impl Operator for Reorder<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, _: OutputCollector) -> Result<()> {
        for chunk in batch.chunks {
            let first_sequence_number = self.exchange.number_rows(chunk.rows);
            self.ordinals.extend(chunk.ordinals());
            self.arrived.push(ArrivedChunk { chunk, first_sequence_number });
        }
        if self.arrived_rows() > self.max_arrived_rows {
            // Every row is later than `i64::MIN`, so all are stored and the sorter stays empty.
            let sorter = self.held.new_sorter();
            self.store_or_sort_arrived(i64::MIN, &sorter)?;
        }
        Ok(())
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, out: OutputCollector) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        let until = if progress.ended { i64::MAX } else { progress.watermark };
        let sorter = self.held.new_sorter();
        self.store_or_sort_arrived(until, &sorter)?;
        self.held.fire_timers_into(until, &sorter)?;

        // A row is released once it has arrived and the watermark has reached it. It takes the ordinal of the source
        // row that brought about the later of the two.
        let ordinals = std::mem::take(&mut self.ordinals);
        let first_of_round = self.exchange.next_sequence_number() - ordinals.len() as i64;
        let release_ordinal = |record: &&[u8]| {
            let mut reader = ValueReader::new(record);
            let time = reader.int();
            let sequence_number = reader.int();
            // The index is negative for a row from an earlier round.
            let arrival = usize::try_from(sequence_number - first_of_round).map_or(0, |index| ordinals[index]);
            progress.ordinal_at(time).max(arrival)
        };

        let types = &self.types;
        let decode = |records: &[&[u8]]| {
            let chunk = decode_records(records, types);
            if progress.steps.is_empty() {
                return chunk;
            }
            chunk.with_tag(Tag::Ordinal, UInt32Array::from_iter_values(records.iter().map(release_ordinal)))
        };
        sorter.drain_chunks(decode, |chunks| out(Batch::new(chunks, BatchKind::Rows)))?;
        Ok(progress.clone())
    }
}

impl Checkpointed for Reorder<'_> {
    fn operator_state(&self) -> Json {
        self.exchange.operator_state()
    }
}

impl Inspected for Reorder<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.held.key_count()))
    }
}
