//! What changes do to the stored rows of one side of a join, within one shard.
//!
//! A key's timer is the earliest time of its rows, or less. What a timer does is in `expiry`.

use super::PREFETCH_DISTANCE;
use crate::Result;
use crate::data::codec::Records;
use crate::operators::keyed::{KeyedLogic, ShardRows};
use crate::state::{Pages, PerKey, RowList, RowOrder, Shard, StoredRow};

/// Changes to stored rows. Each change has the form of a [`StoredRow`], and the sort key of the row that it is for.
pub(super) struct Edit {
    /// This is the same for all the edits that are applied together.
    pub kind: EditKind,
    /// For each routed row, any number of changes to the rows of its key, in order.
    pub changes: Records,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum EditKind {
    /// The change is the row.
    Insert,
    /// The change's time and sequence number are the indexes of the chunk and the row that retract it.
    Remove,
    /// The change's count is added to the row's. Its one value is the sequence number of the match.
    Count,
}

/// A stored row that has been retracted.
pub(super) struct RemovedRow {
    pub chunk: usize,
    pub row: usize,
    pub count: i32,
    pub sequence_number: i64,
}

/// What one task has found out while it applied edits.
#[derive(Default)]
pub(super) struct EditOutcome {
    pub removed: Vec<RemovedRow>,
    /// The rows that have got their first match, or lost their last, with their new counts.
    pub flipped: Records,
    /// For each of `flipped`, the least sequence number among the rows that brought that about.
    pub flipped_by: Vec<i64>,
}

#[derive(Clone)]
pub(super) struct SideRows {
    pub pages: Pages,
    /// Whether rows are ever dropped for their time.
    pub has_timers: bool,
    /// Whether a row is of no more use once it has matched, as on the first side of a semi join of logs.
    pub drops_settled_rows: bool,
    pub gives_matched_rows: bool,
    /// Whether counts are exact, and do not only say whether a row is settled.
    pub counts_exactly: bool,
}

impl SideRows {
    /// Appends what is to become of the row `old`, given all the `changes` for it.
    fn apply(
        &self,
        kind: EditKind,
        old: Option<StoredRow>,
        changes: &[StoredRow],
        outcome: &mut EditOutcome,
        out: &mut Vec<u8>,
    ) {
        match (kind, old) {
            (EditKind::Insert, _) => out.extend_from_slice(changes[changes.len() - 1].bytes()),
            (EditKind::Remove | EditKind::Count, None) => {}
            (EditKind::Remove, Some(old)) => outcome.removed.push(RemovedRow {
                chunk: changes[0].time() as usize,
                row: changes[0].sequence_number() as usize,
                count: old.count(),
                sequence_number: old.sequence_number(),
            }),
            (EditKind::Count, Some(old)) => {
                let added: i32 = changes.iter().map(|change| change.count()).sum();
                let count = if self.counts_exactly { old.count() + added } else { 1 };
                // A log takes no row back, so there only a semi join gives anything out for a match.
                if (count > 0) != (old.count() > 0) && (self.counts_exactly || self.gives_matched_rows) {
                    outcome.flipped.push(|out| old.put_with_count(count, out));
                    let matches = changes.iter().map(|change| change.body(self.pages.order).1.int());
                    outcome.flipped_by.extend(matches.min());
                }
                if !self.drops_settled_rows {
                    old.put_with_count(count, out);
                }
            }
        }
    }
}

impl KeyedLogic for SideRows {
    type State = PerKey<RowList>;
    type Input = Edit;
    type Output = EditOutcome;

    fn on_rows(&self, shard: &mut Shard<Self::State>, rows: ShardRows<Edit>, outcome: &mut EditOutcome) -> Result<()> {
        let order = self.pages.order;
        // Most rows go at the end of their key's list. The other changes are merged into each list in one go.
        let mut to_merge: Vec<(u32, StoredRow)> = Vec::new();
        let mut kind = EditKind::Insert;
        let mut later_slots = rows.slots();
        for run in rows.runs() {
            kind = run.input.kind;
            for (row, slot) in run.iter() {
                later_slots = &later_slots[1..];
                let far = later_slots.get(PREFETCH_DISTANCE);
                shard.values.prefetch(far, later_slots.get(PREFETCH_DISTANCE / 2));
                if let Some(far) = far.filter(|_| self.has_timers) {
                    shard.prefetch_timer(*far);
                }
                let changes = run.input.changes.get(row);
                if kind != EditKind::Insert {
                    to_merge.extend(StoredRow::all_in(changes).map(|change| (slot, change)));
                    continue;
                }
                if self.has_timers {
                    // A log's rows are sorted by time. A table's rows of one batch and key all have the same.
                    let time = StoredRow::first_in(changes).time();
                    shard.set_timer(slot, time.min(shard.due(slot)));
                }
                if !shard.values.update(slot, |list| list.try_append(&self.pages, changes)) {
                    to_merge.extend(StoredRow::all_in(changes).map(|change| (slot, change)));
                }
            }
        }

        match order {
            RowOrder::ByPosition => to_merge.sort_by_key(|(slot, change)| (*slot, change.position())),
            RowOrder::ByRowKey => to_merge.sort_by_key(|(slot, change)| (*slot, change.sort_key(order))),
        }
        let mut changes = Vec::new();
        for of_key in to_merge.chunk_by(|a, b| a.0 == b.0) {
            changes.clear();
            changes.extend(of_key.iter().map(|(_, change)| *change));
            shard.values.update(of_key[0].0, |list| {
                list.merge(&self.pages, &changes, |old, changes, out| self.apply(kind, old, changes, outcome, out));
            });
        }
        if kind != EditKind::Insert {
            rows.remove_keys(shard, |lists, slot| lists.get(slot).is_empty());
        }
        Ok(())
    }
}
