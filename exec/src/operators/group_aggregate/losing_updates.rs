//! Thins out the changes of a table that is ranked as one group, as a leaderboard is.
//!
//! One task applies all the rows of a group. But most updates concern a row that ranks after the group's cutoff both
//! before and after. Such an update changes neither the ranking nor the number of rows, and all workers can drop it.
//! That is safe for a whole batch, since the cutoff only tightens until the batch's rows have been applied.

use weir_planner::physical::Aggregate;

use super::groups::AggregateGroups;
use crate::Result;
use crate::aggregates::{KernelInputs, SequenceNumbers};
use crate::data::chunk::{Batch, Chunk};
use crate::data::keys::Keys;
use crate::operators::keyed::{KeyedDriver, Routed};

/// A smaller batch is not worth looking up the cutoff for.
const MIN_ROWS: usize = 1024;

/// Drops the updates that cannot change the only group of `driver`, whose first aggregate must rank rows. Any other must
/// be the count of rows.
pub(super) fn without_losing_updates(batch: Batch, driver: &KeyedDriver<AggregateGroups>) -> Result<Batch> {
    if batch.rows() < MIN_ROWS {
        return Ok(batch);
    }
    let group = Routed::all(&Keys::encode(&[], 1));
    let min_scores = driver.look_up(&group, |shard, _, found| shard.values.first_min_score(found.slots[0]))?;
    let [Some(min_score)] = min_scores[..] else { return Ok(batch) };
    let ranking = &driver.logic.aggregates[..1];
    batch.map(|chunk| thin_out(chunk, ranking, min_score))
}

fn thin_out(chunk: Chunk, ranking: &[Aggregate], min_score: i64) -> Result<Chunk> {
    let mut loses = vec![false; chunk.rows];
    // A table's rows are told apart by their keys, so their sequence numbers are not read.
    for input in KernelInputs::new(ranking, &chunk, SequenceNumbers::StartingAt(0)).iter() {
        input.for_each_score((0..).zip(&mut loses), |loses, score| *loses = score < min_score);
    }
    let mut keep = vec![true; chunk.rows];
    for old in chunk.replaced_rows().set_indices() {
        let matters = !(loses[old] && loses[old + 1]);
        keep[old..old + 2].fill(matters);
    }
    chunk.filter(keep.into())
}
