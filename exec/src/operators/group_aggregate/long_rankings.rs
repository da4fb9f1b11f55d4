//! Gives out the rows of a top-N whose result may be too long for memory: one with a large `n`, or with ties.
//!
//! Such a result is never built as columns. Its rows go one by one to a sorter, which spills if it must. For a table's
//! changes, a group's rows go there before a batch and again after it. Sorting puts the two rows of each rank side by
//! side, and those that are the same are dropped.

use weir_planner::physical::{Aggregate, AggregateFunction};

use crate::Result;
use crate::aggregates::Accumulators;
use crate::data::chunk::{Batch, BatchKind, ChangeKinds};
use crate::data::codec::{Records, put_int, put_keyed, split_keyed};
use crate::operators::OutputCollector;
use crate::operators::keyed::results::ResultSchema;
use crate::state::Shard;
use crate::state::sorter::{Sorter, SorterFeed};

/// A top-N of up to this many rows, without ties, is built in memory.
const MAX_SHORT_RANKING: usize = 1000;

/// Whether these are the aggregates of a top-N that needs this module.
pub(super) fn is_long_ranking(aggregates: &[Aggregate]) -> bool {
    let first = aggregates.first().map(|aggregate| &aggregate.function);
    matches!(first, Some(AggregateFunction::Top { n, with_ties, .. }) if *n > MAX_SHORT_RANKING || *with_ties)
}

/// What a row in the sorter stands for. A rank's old row sorts before its new one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RankedRowKind {
    Old,
    New,
    /// The row is no change, and is given out by [`ResultSchema::emit_sorted`].
    Present,
}

/// Gives `sorter` the rows of some `groups`. Each is a slot, and the sort key from which its rows are wanted.
pub(super) fn add_rows<'a>(
    shard: &Shard<Accumulators>,
    groups: impl IntoIterator<Item = (u32, &'a [u8])>,
    kind: RankedRowKind,
    sorter: &Sorter,
) -> Result<()> {
    let mut records = SorterFeed::new(sorter);
    let mut row_key = Vec::new();
    for (slot, from) in groups {
        shard.values.visit_ranks(slot, from, |rank, payload| {
            row_key.clear();
            shard.write_key(slot, &mut row_key);
            put_int(rank as i64, &mut row_key);
            let put_values = |out: &mut Vec<u8>| {
                out.extend_from_slice(payload);
                put_int(rank as i64 + 1, out);
            };

            if kind != RankedRowKind::Present {
                row_key.push(kind as u8);
            }
            records.push(|out| put_keyed(&row_key, put_values, out));
        });
    }
    records.finish()
}

/// One of the sorter's records for a change.
#[derive(Clone, Copy)]
struct RankedRow<'a> {
    row_key: &'a [u8],
    is_new: bool,
    values: &'a [u8],
}

impl<'a> RankedRow<'a> {
    fn parse(record: &'a [u8]) -> Self {
        let (key, values) = split_keyed(record);
        let (row_key, kind) = key.split_at(key.len() - 1);
        RankedRow { row_key, is_new: kind == [RankedRowKind::New as u8], values }
    }
}

/// Gives out the changes that turn the old rows in `sorter` into its new ones.
pub(super) fn emit_changes(sorter: Sorter, schema: &ResultSchema, out: OutputCollector) -> Result<()> {
    // An old row at the end of some records waits for the next, which may start with the row that replaces it.
    let mut waiting: Option<Vec<u8>> = None;
    sorter.drain(|records| {
        let earlier = waiting.take();
        let mut records: Vec<&[u8]> = earlier.as_deref().into_iter().chain(records.iter().copied()).collect();
        waiting = records.pop_if(|last| !RankedRow::parse(last).is_new).map(<[u8]>::to_vec);
        emit_differences(&records, schema, out)
    })?;
    emit_differences(waiting.as_deref().as_slice(), schema, out)
}

fn emit_differences(records: &[&[u8]], schema: &ResultSchema, out: OutputCollector) -> Result<()> {
    let rows: Vec<RankedRow> = records.iter().map(|record| RankedRow::parse(record)).collect();
    let mut changes = Records::default();
    let mut inserts = Vec::new();
    for rows_of_rank in rows.chunk_by(|a, b| a.row_key == b.row_key) {
        if matches!(rows_of_rank, [old, new] if old.values == new.values) {
            continue;
        }
        for row in rows_of_rank {
            changes.push(|out| {
                out.extend_from_slice(row.row_key);
                out.extend_from_slice(row.values);
            });
            inserts.push(row.is_new);
        }
    }
    if changes.is_empty() {
        return Ok(());
    }

    let chunk = schema.decode(&changes.iter().collect::<Vec<_>>(), true);
    let kinds = ChangeKinds::from_inserts(Some(inserts.into()));
    out(Batch::new(vec![chunk.with_change_kinds(kinds)], BatchKind::Rows))
}
