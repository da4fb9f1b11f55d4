//! The local phase of a two-phase aggregation: one worker prepares its range of a batch for the shards.
//!
//! The rows that the exchange has chosen are combined into one partial result for each key, and the others are routed
//! as they are. Either way the shards get an [`AggregateInput`], and end with the same state.

use arrow::array::Int64Array;
use arrow::buffer::ScalarBuffer;
use weir_planner::physical::{Aggregate, AggregateFunction};

use super::exchange::{Combining, KeyedChunk, RoutedRange, RowsToCombine, SplitRows, WorkerRange};
use super::local_groups::{GroupedRows, LocalGroups};
use super::routed::Routed;
use super::shard_rows::ShardRows;
use crate::Result;
use crate::aggregates::{Accumulators, KernelInputs, SequenceNumbers};
use crate::data::chunk::Chunk;
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::data::prefetch::prefetch_start;
use crate::state::SlotValues;

impl Combining {
    /// Pre-aggregation into partial results of these `aggregates`.
    pub(crate) fn for_aggregates(aggregates: &[Aggregate]) -> Combining {
        let held_rows = aggregates.iter().map(|aggregate| match aggregate.function {
            AggregateFunction::Top { n, .. } | AggregateFunction::LastN(n) => n,
            AggregateFunction::Best(_) => 1,
            _ => 0,
        });
        Combining::Preaggregate { held_rows: held_rows.max().unwrap_or(0) }
    }
}

/// What an operator needs to know about the time of each row, and so what a partial result must keep of its rows.
#[derive(Clone, Copy)]
pub(crate) enum TimeTracking {
    None,
    /// The times that renew a TTL. They are event times, unless `processing_time` is given.
    Ttl {
        processing_time: Option<i64>,
    },
    /// The times that place rows in sessions. Rows are combined only within one aligned interval of length `gap`,
    /// since those are sure to be in the same session.
    Session {
        gap: i64,
    },
    /// The pane of each row, and the first of its windows that is open. Rows are combined only if they share both.
    Panes,
}

/// What a [`TimeTracking`] asks for, with a value for each row or partial result. The other columns are empty.
#[derive(Default)]
pub(crate) struct TimeColumns<C = ScalarBuffer<i64>> {
    /// A row's time. For a partial result, the time of its first row under a TTL, and its smallest time in a session.
    pub first_time: C,
    /// A row's time, or the largest time of a partial result.
    pub last_time: C,
    pub pane: C,
    pub first_open_window: C,
}

impl<C> TimeColumns<C> {
    fn map<D>(self, change: impl Fn(C) -> D) -> TimeColumns<D> {
        TimeColumns {
            first_time: change(self.first_time),
            last_time: change(self.last_time),
            pane: change(self.pane),
            first_open_window: change(self.first_open_window),
        }
    }
}

impl TimeTracking {
    /// Reads the columns from a chunk. The node that assigns windows has appended those for sessions and panes.
    fn columns(self, chunk: &Chunk) -> TimeColumns {
        let from_end = |offset: usize| chunk.ints(chunk.columns.len() - offset);
        let mut columns = TimeColumns::<Vec<i64>>::default().map(ScalarBuffer::from);
        match self {
            TimeTracking::None => {}
            TimeTracking::Ttl { processing_time } => {
                columns.first_time = chunk.times(processing_time);
                columns.last_time = columns.first_time.clone();
            }
            TimeTracking::Session { .. } => {
                columns.first_time = from_end(1);
                columns.last_time = from_end(1);
            }
            TimeTracking::Panes => {
                columns.pane = from_end(2);
                columns.first_open_window = from_end(1);
            }
        }
        columns
    }

    /// The columns that `rows` must also share to be combined, beside their key. They have a value for each of `rows`.
    fn combining_columns(self, times: &TimeColumns, rows: &[u32]) -> Vec<Cells> {
        let of_rows = |column: &[i64], divisor: i64| {
            // Division is slow, and a row is mostly in the same interval as the one before it.
            let mut interval = (0, 0..0);
            let values = rows.iter().map(|row| {
                let value = column[*row as usize];
                if !interval.1.contains(&value) {
                    let number = value.div_euclid(divisor);
                    interval = (number, number * divisor..(number * divisor).saturating_add(divisor));
                }
                interval.0
            });
            Cells::new(&Int64Array::from_iter_values(values))
        };
        match self {
            TimeTracking::None | TimeTracking::Ttl { .. } => Vec::new(),
            TimeTracking::Session { gap } => vec![of_rows(&times.first_time, gap)],
            TimeTracking::Panes => vec![of_rows(&times.pane, 1), of_rows(&times.first_open_window, 1)],
        }
    }
}

/// Rows, or partial results of rows, that can be added to accumulators.
pub(crate) struct AggregateInput {
    pub times: TimeColumns,
    values: RowsOrPartials,
}

enum RowsOrPartials {
    Rows(KernelInputs),
    Partials(Accumulators),
}

impl AggregateInput {
    /// Routes some `rows` of a chunk as they are. The values that every row needs are copied into the order of their
    /// shards now, while the chunk is in the processor's cache.
    fn route_rows(
        keyed: &KeyedChunk,
        rows: &[u32],
        times: TimeColumns,
        aggregates: &[Aggregate],
    ) -> Result<Routed<AggregateInput>> {
        let mut routed = Routed::new(&keyed.keys, rows.iter().copied());
        let order = routed.renumber();

        let times =
            times.map(
                |column| {
                    if column.is_empty() { column } else { order.iter().map(|row| column[*row as usize]).collect() }
                },
            );
        let first_sequence_number = keyed.first_sequence_number;
        let sequence_numbers = if aggregates.iter().any(KernelInputs::needs_sequence_numbers) {
            SequenceNumbers::Listed(order.iter().map(|row| first_sequence_number + i64::from(*row)).collect())
        } else {
            SequenceNumbers::StartingAt(0)
        };
        let inputs = KernelInputs::of_rows(aggregates, &keyed.chunk, order, sequence_numbers)?;
        Ok(routed.with_input(AggregateInput { times, values: RowsOrPartials::Rows(inputs) }))
    }

    /// Sets the flag of each of `rows` that may change its slot. A partial result always may.
    pub(crate) fn flag_candidates(&self, accumulators: &Accumulators, rows: &[u32], slots: &[u32], flags: &mut [bool]) {
        match &self.values {
            RowsOrPartials::Rows(inputs) => accumulators.flag_candidates(inputs, rows, slots, flags),
            RowsOrPartials::Partials(_) => flags.fill(true),
        }
    }

    /// The rows as each aggregate sees them, or `None` if they have been combined into partial results.
    pub(crate) fn as_rows(&self) -> Option<&KernelInputs> {
        match &self.values {
            RowsOrPartials::Rows(inputs) => Some(inputs),
            RowsOrPartials::Partials(_) => None,
        }
    }

    /// Adds each of `rows` to the corresponding one of `slots`.
    pub(crate) fn add_to(&self, accumulators: &mut Accumulators, rows: &[u32], slots: &[u32]) {
        match &self.values {
            RowsOrPartials::Rows(inputs) => accumulators.update(inputs, rows, slots),
            RowsOrPartials::Partials(partials) => accumulators.merge(partials, rows, slots),
        }
    }
}

impl ShardRows<'_, AggregateInput> {
    /// Asks the processor to fetch the start of each run's values. The runs are short, and lie apart.
    pub(crate) fn prefetch_inputs(&self) {
        self.runs().for_each(|run| prefetch_start(run.rows));
        for run in self.runs() {
            let rows = run.renumbered_rows();
            if let RowsOrPartials::Rows(inputs) = &run.input.values {
                inputs.prefetch(rows.clone());
                prefetch_start(run.input.times.first_time.get(rows.clone()).unwrap_or_default());
                prefetch_start(run.input.times.last_time.get(rows).unwrap_or_default());
            }
        }
    }
}

/// One worker's hash table of partial results, which are numbered in the order in which they were created.
struct LocalAggregation {
    tracking: TimeTracking,
    /// Each partial result is one of these groups.
    groups: LocalGroups,
    /// The operator's own key for each partial result.
    keys: Keys,
    times: TimeColumns<Vec<i64>>,
    accumulators: Accumulators,
    /// How many rows have been added.
    row_count: usize,
}

impl LocalAggregation {
    /// Adds some `rows` of a chunk, to which `key`, `inputs` and `times` belong. Rows have the same key if they are equal
    /// in `key_of_rows`, which has a value for each of `rows`.
    fn add(&mut self, key: &[Cells], key_of_rows: &[Cells], inputs: &KernelInputs, times: &TimeColumns, rows: &[u32]) {
        let columns = [key_of_rows, &self.tracking.combining_columns(times, rows)].concat();
        let mut grouped = self.groups.group(&columns, rows.len());
        grouped.first_rows.iter_mut().for_each(|index| *index = rows[*index as usize]);

        // A new partial result takes its key and its times from its first row.
        let new_keys = grouped.first_keys(key);
        for index in 0..new_keys.len() {
            self.keys.set(self.keys.len(), &new_keys, index);
        }
        let GroupedRows { groups: partials, first_rows } = grouped;
        let first_rows = first_rows.iter().map(|row| *row as usize);
        for (of_partials, of_rows) in [
            (&mut self.times.first_time, &times.first_time),
            (&mut self.times.last_time, &times.last_time),
            (&mut self.times.pane, &times.pane),
            (&mut self.times.first_open_window, &times.first_open_window),
        ] {
            if !of_rows.is_empty() {
                of_partials.extend(first_rows.clone().map(|row| of_rows[row]));
            }
        }

        let is_session = matches!(self.tracking, TimeTracking::Session { .. });
        if is_session || matches!(self.tracking, TimeTracking::Ttl { .. }) {
            let TimeColumns { first_time, last_time, .. } = &mut self.times;
            for (row, partial) in rows.iter().zip(&partials) {
                let time = times.first_time[*row as usize];
                let partial = *partial as usize;
                last_time[partial] = last_time[partial].max(time);
                if is_session {
                    first_time[partial] = first_time[partial].min(time);
                }
            }
        }

        self.accumulators.grow(self.keys.len());
        self.accumulators.update(inputs, rows, &partials);
        self.row_count += rows.len();
    }

    fn into_routed(self) -> Routed<AggregateInput> {
        let times = self.times.map(ScalarBuffer::from);
        let values = RowsOrPartials::Partials(self.accumulators);
        Routed::all(&self.keys).with_input(AggregateInput { times, values })
    }
}

/// Combines the rows that `range.to_combine` names into accumulators like `prototype`, and routes the other rows.
pub(crate) fn preaggregate(
    mut range: WorkerRange,
    aggregates: &[Aggregate],
    prototype: &Accumulators,
    tracking: TimeTracking,
) -> Result<RoutedRange<AggregateInput>> {
    let mut local = LocalAggregation {
        tracking,
        groups: LocalGroups::default(),
        keys: Keys::default(),
        times: TimeColumns::default(),
        accumulators: prototype.empty_like(),
        row_count: 0,
    };
    let mut rows = Vec::new();
    while let Some((chunk, key, first_sequence_number)) = range.chunks.next_unencoded() {
        let times = tracking.columns(&chunk);
        let inputs = || KernelInputs::new(aggregates, &chunk, SequenceNumbers::StartingAt(first_sequence_number));
        if matches!(range.to_combine, RowsToCombine::All) {
            local.add(&key, &key, &inputs(), &times, &(0..chunk.rows as u32).collect::<Vec<_>>());
            continue;
        }

        let keys = Keys::encode(&key, chunk.rows);
        let SplitRows { combined, direct } = range.to_combine.split(&keys);
        if !combined.is_empty() {
            local.add(&key, &range.to_combine.hot_key_numbers(&keys, &combined), &inputs(), &times, &combined);
        }
        if !direct.is_empty() {
            let keyed = KeyedChunk { chunk, keys, first_sequence_number };
            rows.push(AggregateInput::route_rows(&keyed, &direct, times, aggregates)?);
        }
    }

    let combined_rows = local.row_count;
    let combined_results = local.keys.len();
    let partials = (combined_rows > 0).then(|| local.into_routed());
    Ok(RoutedRange { rows, partials, combined_rows, combined_results })
}
