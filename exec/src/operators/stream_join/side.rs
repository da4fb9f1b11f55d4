//! One side of a join: its stored rows, and its rows of the present batch on their way to being stored.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int64Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use weir_planner::logical::{JoinMethod, JoinSide, JoinType, RowTime, StreamJoin};
use weir_planner::{Column, Lifetime, Type};

use super::admit::{Admission, rows_with_key};
use super::edits::{Edit, EditKind, SideRows};
use super::{FIRST, SECOND};
use crate::data::chunk::{Batch, ChangeKinds, Chunk, Tag, rows_per_task};
use crate::data::codec::{Records, encode_row, put_int};
use crate::data::column::{Builder, Cells};
use crate::data::keys::Keys;
use crate::data::prefetch::prefetch;
use crate::expressions::true_rows;
use crate::nodes::Port;
use crate::operators::keyed::{Combining, Exchange, KeyedChunk, KeyedDriver, Routed, RoutedRange, WorkerRange};
use crate::operators::{OperatorSetup, column_types_at};
use crate::state::{KeyIndex, OrderedTable, Pages, PerKey, Position, RowOrder, StoredRow};
use crate::{Result, parallel};

/// About how much more a stored row takes than its values do in columns.
const ROW_OVERHEAD_BYTES: usize = 32;

/// What is known of the matches of a row in the present batch.
#[derive(Clone, Copy)]
pub(super) struct MatchCount {
    /// It is negative for a retraction of a row that the join has forgotten, which must have no effect.
    pub matches: i32,
    /// The least sequence number among the matches.
    pub first_match: i64,
}

impl MatchCount {
    pub(super) const NONE: MatchCount = MatchCount { matches: 0, first_match: i64::MAX };
    const FORGOTTEN: MatchCount = MatchCount { matches: -1, ..MatchCount::NONE };

    pub(super) fn is_known(self) -> bool {
        self.matches >= 0
    }

    pub(super) fn is_matched(self) -> bool {
        self.matches > 0
    }
}

/// Turns one side's rows into *values*, whether they come from a batch or from state.
///
/// The values of some rows are a chunk of the side's stored columns, followed by each row's time and its sequence number.
/// If the join gives a table, the chunk's row keys identify the rows within the side.
pub(super) struct SideSchema {
    pub stored_types: Vec<Type>,
    pub order: RowOrder,
    needs_row_keys: bool,
    /// Whether a row's key in its table may come again while the results of a forgotten row with that key still stand.
    reuses_row_keys: bool,
}

impl SideSchema {
    pub(super) fn times(values: &Chunk) -> ScalarBuffer<i64> {
        values.ints(values.columns.len() - 2)
    }

    pub(super) fn sequence_numbers(values: &Chunk) -> ScalarBuffer<i64> {
        values.ints(values.columns.len() - 1)
    }

    /// A log's row is identified by its sequence number.
    fn put_row_key(&self, key_in_table: Option<&[u8]>, sequence_number: i64, out: &mut Vec<u8>) {
        out.extend_from_slice(key_in_table.unwrap_or_default());
        if key_in_table.is_none() || self.reuses_row_keys {
            put_int(sequence_number, out);
        }
    }

    /// The values of stored rows. A row that is None has nulls.
    pub(super) fn decode<'r>(&self, rows: impl ExactSizeIterator<Item = Option<StoredRow<'r>>>) -> Chunk {
        let count = rows.len();
        let mut builders = Builder::all(&self.stored_types, count);
        let mut times = Vec::with_capacity(count);
        let mut sequence_numbers = Vec::with_capacity(count);
        let mut row_keys = Records::default();
        for row in rows {
            times.push(row.map_or(0, StoredRow::time));
            sequence_numbers.push(row.map_or(0, StoredRow::sequence_number));
            let Some(row) = row else {
                for builder in &mut builders {
                    builder.push_null();
                }
                continue;
            };
            let (key_in_table, mut values) = row.body(self.order);
            values.row(&mut builders);
            if self.needs_row_keys {
                row_keys.push(|out| self.put_row_key(key_in_table, row.sequence_number(), out));
            }
        }

        let mut columns = Builder::finish_all(builders);
        columns.extend([times, sequence_numbers].map(|numbers| Arc::new(Int64Array::from(numbers)) as ArrayRef));
        let values = Chunk::new(columns, count);
        if self.needs_row_keys { values.with_tag(Tag::RowKey, row_keys.into_array()) } else { values }
    }

    /// Gives `values` their sequence numbers, and the row keys that follow from those.
    fn number(&self, values: &mut Chunk, keys_in_table: Option<&BinaryArray>, sequence_numbers: Vec<i64>) {
        if self.needs_row_keys {
            let mut row_keys = Records::default();
            for (row, sequence_number) in sequence_numbers.iter().enumerate() {
                row_keys.push(|out| self.put_row_key(keys_in_table.map(|keys| keys.value(row)), *sequence_number, out));
            }
            values.tags[Tag::RowKey as usize] = Some(Arc::new(row_keys.into_array()));
        }
        values.columns.truncate(self.stored_types.len() + 1);
        values.columns.push(Arc::new(Int64Array::from(sequence_numbers)));
    }
}

/// Consecutive rows of one side's batch.
pub(super) struct SideChunk {
    /// The rows as [`SideSchema`] describes, with the tags that they came with.
    pub values: Chunk,
    pub keys: Keys,
    pub kinds: ChangeKinds,
    /// The rows whose key has no null, or None if that is all of them.
    pub has_key: Option<BooleanBuffer>,
    pub counts: Vec<MatchCount>,
    /// The rows of each hot key, in order. Only the first of them is routed, and it stands for the others.
    pub hot_keys: Vec<Vec<u32>>,
    keys_in_table: Option<BinaryArray>,
    is_deleted: Option<BooleanBuffer>,
}

impl SideChunk {
    /// For stored rows that look for their matches again.
    pub(super) fn of_stored_rows(values: Chunk, keys: Keys, has_key: BooleanBuffer) -> Self {
        SideChunk {
            kinds: ChangeKinds::from_inserts(None),
            counts: vec![MatchCount::NONE; values.rows],
            values,
            keys,
            has_key: Some(has_key),
            hot_keys: Vec::new(),
            keys_in_table: None,
            is_deleted: None,
        }
    }

    /// For each hot key, those of its rows that are among `rows`. A key that has none there is left out.
    pub(super) fn hot_rows_in(&self, rows: &Range<u32>) -> impl Iterator<Item = &[u32]> {
        let before = |all: &[u32], end: u32| all.partition_point(|row| *row < end);
        let (start, end) = (rows.start, rows.end);
        self.hot_keys.iter().map(move |all| &all[before(all, start)..before(all, end)]).filter(|rows| !rows.is_empty())
    }

    /// Routes `rows`. Of each hot key, only the first is routed.
    pub(super) fn route(&self, rows: Range<u32>) -> Routed<()> {
        if self.hot_keys.is_empty() {
            return Routed::new(&self.keys, rows);
        }
        route_first_of_hot_keys(&self.keys, rows.clone(), self.hot_rows_in(&rows))
    }
}

pub(super) struct Side<'a> {
    pub plan: &'a JoinSide,
    pub input_columns: &'a [Column],
    pub schema: Arc<SideSchema>,
    pub admission: Admission<'a>,
    pub rows: KeyedDriver<'a, SideRows>,
    pub exchange: Exchange,
    pub is_table: bool,
    /// Whether the stored rows may be given out alone, so that their counts must follow the other side's changes.
    pub gives_lone_rows: bool,
}

impl<'a> Side<'a> {
    pub(super) fn new(
        setup: &OperatorSetup<'a>,
        join: &'a StreamJoin,
        side: usize,
        pages: &Arc<OrderedTable>,
        next_sequence_number: i64,
    ) -> Self {
        let plan = &join.sides[side];
        let input = setup.inputs[Port::at(side)];
        let order = if input.is_table { RowOrder::ByRowKey } else { RowOrder::ByPosition };
        let is_filtered = side == FIRST && !join.join_type.gives_pairs();
        let is_last_only = side == SECOND && (join.method == JoinMethod::AsOf || plan.is_deleted.is_some());
        let logic = SideRows {
            pages: Pages { table: pages.clone(), order },
            has_timers: plan.time != RowTime::None || is_last_only,
            // Every pair that might fail is tested, so that the errors do not depend on which match was found first.
            drops_settled_rows: is_filtered && !setup.node.is_table && !join.condition_may_fail(),
            gives_matched_rows: join.join_type == JoinType::Semi,
            counts_exactly: setup.node.is_table,
        };
        let (name, settings) = (setup.node.name(), setup.env.settings);
        Side {
            plan,
            input_columns: input.columns,
            schema: Arc::new(SideSchema {
                stored_types: column_types_at(input.columns, &plan.stored),
                order,
                needs_row_keys: setup.node.is_table,
                reuses_row_keys: matches!(join.method, JoinMethod::PlainWithTtl(_)),
            }),
            admission: Admission::new(setup, join, side),
            rows: setup.keyed(side as u32, &PerKey::default(), logic),
            exchange: Exchange::new(
                name,
                plan.key.clone(),
                input.columns,
                Lifetime::Forever,
                settings,
                next_sequence_number,
            ),
            is_table: input.is_table,
            gives_lone_rows: join.join_type.keeps_unmatched()[side]
                || (side == FIRST && join.join_type == JoinType::Semi),
        }
    }

    pub(super) fn next_sequence_number(&self) -> i64 {
        self.exchange.next_sequence_number()
    }

    /// Numbers the rows of an admitted batch, and routes each chunk.
    pub(super) fn route(&mut self, batch: Batch) -> Result<(Vec<SideChunk>, Vec<Routed<()>>)> {
        let (plan, schema) = (self.plan, &*self.schema);
        let chunk_rows = rows_per_task(batch.bytes() / batch.rows().max(1));
        let small_chunks =
            batch.chunks.into_iter().flat_map(|chunk| Batch::new(vec![chunk], batch.kind).split(chunk_rows).concat());
        let batch = Batch::new(small_chunks.collect(), batch.kind);
        let routed = self.exchange.route(batch, Combining::SaltHotKeys, |range: WorkerRange| {
            let mut routed = RoutedRange { rows: Vec::new(), partials: None, combined_rows: 0, combined_results: 0 };
            for keyed in range.chunks {
                let hot_keys = group_by_key(&keyed.keys, range.to_combine.split(&keyed.keys).combined);
                routed.combined_rows += hot_keys.iter().map(|rows| rows.len() - 1).sum::<usize>();
                let chunk = side_chunk(plan, schema, keyed, hot_keys);
                routed.rows.push(chunk.route(0..chunk.values.rows as u32).with_input(chunk));
            }
            Ok(routed)
        })?;
        Ok(routed.into_iter().map(Routed::split_input).unzip())
    }

    /// Removes the stored rows that `chunks` retract, and gives each retraction the count and the number of its row.
    pub(super) fn remove_retracted(&self, chunks: &mut [SideChunk]) -> Result<()> {
        if chunks.iter().all(|chunk| chunk.values.tag(Tag::ChangeKind).is_none()) {
            return Ok(());
        }
        let rows = chunks.iter().map(|chunk| chunk.values.rows).sum();
        let routed = parallel::map(chunks.iter_mut().enumerate().collect(), rows, |(index, chunk)| {
            let mut changes = Records::default();
            let mut retractions = Vec::new();
            for row in 0..chunk.values.rows {
                changes.push(|out| {
                    if !chunk.kinds.is_insert(row) {
                        // A table's row is found by its key, so its position is free to say where it came from.
                        let key = chunk.keys_in_table.as_ref().map(|keys| keys.value(row));
                        StoredRow::put(Position::new(index as i64, row as i64), 0, key, |_| {}, out);
                        retractions.push(row as u32);
                        chunk.counts[row] = MatchCount::FORGOTTEN;
                    }
                });
            }
            Ok(Routed::new(&chunk.keys, retractions.into_iter()).with_input(Edit { kind: EditKind::Remove, changes }))
        })?;

        let mut numbers: Vec<Vec<i64>> =
            chunks.iter().map(|it| SideSchema::sequence_numbers(&it.values).to_vec()).collect();
        for removed in self.rows.process(&routed, Default::default, Ok)?.iter().flat_map(|task| &task.removed) {
            chunks[removed.chunk].counts[removed.row].matches = removed.count;
            numbers[removed.chunk][removed.row] = removed.sequence_number;
        }
        if self.schema.reuses_row_keys {
            for (chunk, numbers) in chunks.iter_mut().zip(numbers) {
                self.schema.number(&mut chunk.values, chunk.keys_in_table.as_ref(), numbers);
            }
        }
        Ok(())
    }

    /// Stores the inserts among `chunks`, which `routed` is of. With `is_settled`, none will be given out alone later.
    ///
    /// The rows up to the time `useless_until` are left out.
    pub(super) fn store(
        &self,
        chunks: &[SideChunk],
        routed: Vec<Routed<()>>,
        is_settled: bool,
        useless_until: i64,
    ) -> Result<()> {
        let rows = chunks.iter().map(|chunk| chunk.values.rows).sum();
        let logic = &self.rows.logic;
        let edits = parallel::map(chunks.iter().zip(routed).collect(), rows, |(chunk, mut routed)| {
            let times = SideSchema::times(&chunk.values);
            let is_stored = |row: usize| {
                let is_dropped = logic.drops_settled_rows && (is_settled || chunk.counts[row].is_matched());
                chunk.kinds.is_insert(row) && times[row] > useless_until && !is_dropped
            };
            let stored: Vec<u32> = (0..chunk.values.rows as u32).filter(|row| is_stored(*row as usize)).collect();
            let only_stored = |rows: &Vec<u32>| rows.iter().copied().filter(|row| is_stored(*row as usize)).collect();
            let mut hot_keys: Vec<Vec<u32>> = chunk.hot_keys.iter().map(only_stored).collect();
            hot_keys.retain(|rows| !rows.is_empty());
            if stored.len() < chunk.values.rows {
                routed = route_first_of_hot_keys(&chunk.keys, stored.into_iter(), hot_keys.iter().map(Vec::as_slice));
            }
            // In this order, a shard's changes lie next to each other.
            let changes = encode_inserts(chunk, &routed.renumber(), hot_keys, is_settled);
            Ok(routed.with_input(Edit { kind: EditKind::Insert, changes }))
        })?;
        self.rows.process(&edits, Default::default, |_| Ok(())).map(drop)
    }
}

/// Routes `rows`, but of each of the `hot_keys` only the first row.
fn route_first_of_hot_keys<'r>(
    keys: &Keys,
    rows: impl Iterator<Item = u32>,
    hot_keys: impl Iterator<Item = &'r [u32]>,
) -> Routed<()> {
    let mut is_routed = vec![true; keys.len()];
    for row in hot_keys.flat_map(|rows| &rows[1..]) {
        is_routed[*row as usize] = false;
    }
    Routed::new(keys, rows.filter(|row| is_routed[*row as usize]).collect::<Vec<_>>().into_iter())
}

/// Splits `rows` by their keys.
fn group_by_key(keys: &Keys, rows: Vec<u32>) -> Vec<Vec<u32>> {
    let mut distinct = KeyIndex::default();
    let mut groups = Vec::new();
    for row in rows {
        let group = distinct.intern(keys, row as usize).slot as usize;
        groups.resize_with(distinct.len(), Vec::new);
        groups[group].push(row);
    }
    groups
}

fn side_chunk(plan: &JoinSide, schema: &SideSchema, keyed: KeyedChunk, hot_keys: Vec<Vec<u32>>) -> SideChunk {
    let KeyedChunk { chunk, keys, first_sequence_number } = keyed;
    let has_key = rows_with_key(&chunk, &plan.key);
    let is_deleted = plan.is_deleted.map(|column| true_rows(&chunk.columns[column]));
    let keys_in_table = chunk.row_keys().cloned();
    let times = if plan.time == RowTime::None { vec![0; chunk.rows].into() } else { chunk.times(None) };

    let mut columns: Vec<ArrayRef> = plan.stored.iter().map(|column| chunk.columns[*column].clone()).collect();
    columns.push(Arc::new(Int64Array::new(times, None)));
    let mut values = Chunk { columns, ..chunk };
    let sequence_numbers = (first_sequence_number..).take(values.rows).collect();
    schema.number(&mut values, keys_in_table.as_ref(), sequence_numbers);

    let (kinds, counts) = (values.change_kinds(), vec![MatchCount::NONE; values.rows]);
    SideChunk { values, keys, kinds, has_key, counts, hot_keys, keys_in_table, is_deleted }
}

/// Gives a record for each of `rows`: the row as it is stored. The first row of each of the `hot_keys` has all that key's
/// rows instead, sorted, which leaves its shard little to do.
fn encode_inserts(chunk: &SideChunk, rows: &[u32], mut hot_keys: Vec<Vec<u32>>, is_settled: bool) -> Records {
    const PREFETCH_DISTANCE: usize = 12;
    let values = &chunk.values;
    let all_cells = Cells::all(&values.columns);
    let cells = &all_cells[..all_cells.len() - 2];
    let (times, sequence_numbers) = (SideSchema::times(values), SideSchema::sequence_numbers(values));
    let key_in_table = |row: usize| chunk.keys_in_table.as_ref().map(|keys| keys.value(row));
    let put_row = |row: usize, out: &mut Vec<u8>| {
        // A version has no matches to count, so its count says whether it is a delete.
        let is_marked = chunk.is_deleted.as_ref().map_or(is_settled, |is_deleted| is_deleted.value(row));
        let count = chunk.counts[row].matches.max(is_marked.into());
        let position = Position::new(times[row], sequence_numbers[row]);
        StoredRow::put(position, count, key_in_table(row), |out| encode_row(cells, row, out), out);
    };

    let row_count = rows.len() + hot_keys.iter().map(Vec::len).sum::<usize>();
    let value_bytes: usize = cells.iter().map(|cells| cells.bytes(0..values.rows)).sum();
    let mut records = Records::with_capacity(rows.len(), row_count * (value_bytes / values.rows + ROW_OVERHEAD_BYTES));
    let first_rows: Vec<u32> = hot_keys.iter().map(|rows| rows[0]).collect();
    for (index, row) in rows.iter().enumerate() {
        Cells::prefetch_later_rows(&all_cells, rows, index);
        if let Some(later) = rows.get(index + PREFETCH_DISTANCE) {
            prefetch(&chunk.counts[*later as usize]);
        }
        records.push(|out| match first_rows.iter().position(|first| first == row) {
            None => put_row(*row as usize, out),
            Some(hot_key) => {
                hot_keys[hot_key].sort_by_key(|row| (key_in_table(*row as usize), times[*row as usize]));
                for row in &hot_keys[hot_key] {
                    put_row(*row as usize, out);
                }
            }
        });
    }
    records
}
