//! Aggregates in windows of a number of rows, as `window count(100)` asks for.
//!
//! A key's window closes with the row that fills it, and the results come in the order of those rows. The end of the
//! input closes the other windows, in the order of their keys.

use arrow::array::UInt32Array;
use serde_json::Value as Json;
use weir_planner::Type;
use weir_planner::physical::CountWindows;

use super::keyed::{
    Combining, Exchange, KeyedChunk, KeyedDriver, KeyedLogic, Routed, RoutedRange, ShardRows, TimerFiring, WorkerRange,
};
use super::{
    AFTER_ALL_ROWS, Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress, column_types,
};
use crate::aggregates::{Accumulators, KernelInputs, Overflow, RetractionMode, SequenceNumbers, output_types};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::data::codec::{Records, ValueReader, encode_row, put_int};
use crate::data::column::{Builder, Cells};
use crate::nodes::{PerPort, Port};
use crate::state::sorter::Sorter;
use crate::state::{PerKey, Shard, SlotValues};
use crate::{Result, StageStats};

/// Each key's accumulators, and how many rows its open window has.
type WindowState = (Accumulators, PerKey<i64>);

/// The time of every key's timer. Only the end of the input reaches it.
const END_OF_INPUT: i64 = i64::MAX - 1;

/// A chunk, with what is needed to add its rows to accumulators.
struct InputChunk {
    inputs: KernelInputs,
    chunk: Chunk,
    first_sequence_number: i64,
}

/// The row that has closed a window.
#[derive(Clone, Copy)]
struct ClosingRow {
    sequence_number: i64,
    ordinal: u32,
}

struct FillWindows {
    size: i64,
    result_types: Vec<Type>,
    /// Takes the results of the windows that a batch fills.
    filled: Sorter,
}

impl FillWindows {
    /// Adds a record for each of a window's results: the closing row, the key, the result's number, and its values.
    fn write_results(&self, shard: &Shard<WindowState>, slot: u32, closing: ClosingRow, records: &mut Records) {
        let (accumulators, _) = &shard.values;
        let mut builders = Builder::all(&self.result_types, 1);
        accumulators.write(&[slot], &mut builders);
        let cells = Cells::all(&Builder::finish_all(builders));
        for row in 0..accumulators.output_rows(slot) {
            records.push(|out| {
                put_int(closing.sequence_number, out);
                put_int(closing.ordinal.into(), out);
                out.extend_from_slice(shard.key(slot));
                put_int(row as i64, out);
                encode_row(&cells, row, out);
            });
        }
    }
}

impl KeyedLogic for FillWindows {
    type State = WindowState;
    type Input = InputChunk;
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<WindowState>, rows: ShardRows<InputChunk>, _: &mut ()) -> Result<()> {
        let mut results = Records::default();
        for run in rows.runs() {
            let InputChunk { inputs, chunk, first_sequence_number } = run.input;
            // The rows are added together, up to each one that fills a window.
            let mut added = 0;
            for (index, (row, slot)) in run.iter().enumerate() {
                let (accumulators, counts) = &mut shard.values;
                let count = counts.get(slot) + 1;
                counts.replace(slot, count);
                if count == self.size {
                    accumulators.update(inputs, &run.rows[added..=index], &run.slots[added..=index]);
                    added = index + 1;
                    let ordinal = chunk.ordinals().get(row).copied().unwrap_or(AFTER_ALL_ROWS);
                    let closing = ClosingRow { sequence_number: first_sequence_number + row as i64, ordinal };
                    self.write_results(shard, slot, closing, &mut results);
                    shard.values.discard(slot);
                } else if count == 1 {
                    shard.set_timer(slot, END_OF_INPUT);
                }
            }
            let (accumulators, _) = &mut shard.values;
            accumulators.update(inputs, &run.rows[added..], &run.slots[added..]);
        }
        rows.remove_keys(shard, |(_, counts), slot| *counts.get(slot) == 0);
        self.filled.add(results)
    }

    fn on_timer(&self, shard: &mut Shard<WindowState>, slots: &[u32], firing: &TimerFiring) -> Result<()> {
        let mut results = Records::default();
        for slot in slots {
            self.write_results(shard, *slot, ClosingRow { sequence_number: 0, ordinal: AFTER_ALL_ROWS }, &mut results);
        }
        shard.remove_all(slots);
        firing.output.add(results)
    }
}

pub(crate) struct CountWindowAggregate<'a> {
    plan: &'a CountWindows,
    /// The types of the output: the key's, and then the results'.
    types: Vec<Type>,
    exchange: Exchange,
    driver: KeyedDriver<'a, FillWindows>,
}

impl<'a> CountWindowAggregate<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &'a CountWindows) -> Result<Self> {
        let input = setup.columns(Port::FIRST);
        let overflow = Overflow::new(setup.ordered(Overflow::TABLE));
        let accumulators = Accumulators::for_log(&plan.aggregates, input, RetractionMode::Never, &overflow);
        let logic = FillWindows {
            size: plan.size as i64,
            result_types: output_types(&plan.aggregates, input),
            filled: Sorter::new(&setup.env.store),
        };
        Ok(CountWindowAggregate {
            plan,
            types: column_types(&setup.node.columns),
            exchange: setup.exchange(Port::FIRST, plan.keyed.keys.clone(), plan.keyed.lifetime)?,
            driver: setup.keyed(0, &(accumulators, PerKey::default()), logic),
        })
    }

    fn emit(&self, results: Sorter, out: OutputCollector) -> Result<()> {
        let (types, key_width) = (&self.types, self.plan.keyed.keys.len());
        let decode = |records: &[&[u8]]| {
            let mut builders = Builder::all(types, records.len());
            let mut ordinals = Vec::with_capacity(records.len());
            for record in records {
                let mut reader = ValueReader::new(record);
                let _sequence_number = reader.int();
                ordinals.push(reader.int() as u32);
                reader.row(&mut builders[..key_width]);
                let _number = reader.int();
                reader.row(&mut builders[key_width..]);
            }
            Chunk::new(Builder::finish_all(builders), records.len()).with_tag(Tag::Ordinal, UInt32Array::from(ordinals))
        };
        results.drain_chunks(decode, |chunks| out(Batch::new(chunks, BatchKind::Rows)))
    }
}

impl Operator for CountWindowAggregate<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, out: OutputCollector) -> Result<()> {
        let aggregates = &self.plan.aggregates;
        let route_chunk = |KeyedChunk { chunk, keys, first_sequence_number }| {
            let inputs = KernelInputs::new(aggregates, &chunk, SequenceNumbers::StartingAt(first_sequence_number));
            Routed::all(&keys).with_input(InputChunk { inputs, chunk, first_sequence_number })
        };
        let route_range = |range: WorkerRange| {
            let rows = range.chunks.map(route_chunk).collect();
            Ok(RoutedRange { rows, partials: None, combined_rows: 0, combined_results: 0 })
        };
        self.driver.apply(&self.exchange.route(batch, Combining::Never, route_range)?)?;
        self.emit(self.driver.logic.filled.take(), out)
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, out: OutputCollector) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        if progress.ended {
            self.emit(self.driver.fire_timers(END_OF_INPUT)?, out)?;
        }
        Ok(progress.clone())
    }
}

impl Checkpointed for CountWindowAggregate<'_> {
    fn operator_state(&self) -> Json {
        self.exchange.operator_state()
    }
}

impl Inspected for CountWindowAggregate<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.driver.key_count()))
    }
}
