//! Drops a join's stored rows once time proves that they can match no more, and gives out those that never did.

use weir_planner::logical::{JoinMethod, RowTime};

use super::clock::shifted;
use super::{CHUNK_ROWS, FIRST, PREFETCH_DISTANCE, SECOND, StreamJoin, other_side};
use crate::data::codec::{put_keyed, split_keyed};
use crate::operators::OutputCollector;
use crate::state::sorter::SorterFeed;
use crate::state::{NEVER, Pages, PerKey, Position, RowList, RowOrder, Shard, StoredRow};
use crate::{Result, parallel};

/// All of a large key's rows in a table must be read to find the old ones, so that is done only this often in a TTL.
const SWEEPS_PER_TTL: i64 = 8;

/// Prefetches what the keys after the one at `turn` will need.
#[inline]
fn prefetch_for_expiry(shard: &Shard<PerKey<RowList>>, slots: &[u32], turn: usize) {
    let (far, near) = (slots.get(turn + PREFETCH_DISTANCE), slots.get(turn + PREFETCH_DISTANCE / 2));
    shard.values.prefetch(far, near);
    shard.prefetch_key(far, near);
}

/// Removes the key at `slot` if it has no rows left, and otherwise sets its timer for the rows from `next_time` on.
fn finish_key(shard: &mut Shard<PerKey<RowList>>, slot: u32, next_time: i64, fired_until: i64) {
    if shard.values.get(slot).is_empty() {
        shard.remove(slot);
    } else if next_time != NEVER {
        shard.set_timer(slot, next_time.max(fired_until.saturating_add(1)));
    }
}

/// Drops the versions up to `until` that the last of them hides. That one goes too if it is a delete, unless a version from
/// `earliest_to_come` on could come before it. Returns a time before which there is no more to drop.
fn drop_hidden_versions(list: &mut RowList, pages: &Pages, until: i64, earliest_to_come: i64) -> i64 {
    let last = Position::end_of(until);
    let mut valid = None;
    list.read_backwards(pages, last, |rows| {
        let latest = StoredRow::all_in(rows).take_while(|row| row.position() <= last).last();
        valid = latest.filter(|row| row.count() == 0 || row.time() > earliest_to_come).map(StoredRow::position);
        false
    });
    let mut keeps_delete = false;
    let next_time = list.rewrite_up_to(pages, last, |row, kept| {
        if Some(row.position()) == valid {
            kept.extend_from_slice(row.bytes());
            keeps_delete = row.count() > 0;
        }
    });
    if keeps_delete { until } else { next_time }
}

impl StreamJoin<'_> {
    /// The time up to which, inclusive, the rows of `side` are of no more use.
    pub(super) fn useless_until(&self, side: usize, now: i64) -> i64 {
        let floors = self.clock.state.floors;
        let first_useful = match (self.plan.method, self.plan.time_bounds()) {
            _ if !self.stores(side) => return i64::MAX,
            (JoinMethod::PlainInWindows { lateness }, _) => shifted(floors[FIRST].min(floors[SECOND]), -lateness),
            (_, Some(bounds)) => {
                shifted(floors[other_side(side)], if side == FIRST { -bounds.upper } else { bounds.lower })
            }
            (JoinMethod::PlainWithTtl(ttl), None) => {
                shifted(if self.plan.sides[side].time == RowTime::Arrival { now } else { floors[side] }, -ttl)
            }
            _ => i64::MIN,
        };
        shifted(first_useful, -1)
    }

    /// With `other_has_just_ended`, all unmatched rows are given out, also those that a later run may still match.
    pub(super) fn expire(
        &mut self,
        side: usize,
        other_has_just_ended: bool,
        now: i64,
        out: OutputCollector,
    ) -> Result<()> {
        if !self.sides[side].rows.logic.has_timers {
            return Ok(());
        }
        if self.is_one_way() {
            return if side == SECOND { self.expire_versions() } else { Ok(()) };
        }
        let gives_unmatched = !self.node.is_table && self.plan.join_type.keeps_unmatched()[side];
        let useless_until = self.useless_until(side, now);
        let latest_time = self.clock.state.latest_times[side];
        let until =
            if gives_unmatched && other_has_just_ended { useless_until.max(latest_time) } else { useless_until };
        let rows = &self.sides[side].rows;
        if until == i64::MIN || !rows.has_timers_due(until) {
            return Ok(());
        }

        let logic = &rows.logic;
        let sweep_pause = match self.plan.method {
            JoinMethod::PlainWithTtl(ttl) if logic.pages.order == RowOrder::ByRowKey => ttl / SWEEPS_PER_TTL,
            _ => 0,
        };
        let unmatched = rows.new_sorter();
        rows.fire_timers_with(until, |shard, slots| {
            let mut feed = SorterFeed::new(&unmatched);
            for (turn, slot) in slots.iter().enumerate() {
                prefetch_for_expiry(shard, slots, turn);
                let mut has_kept_rows = false;
                let keep = |row: StoredRow, kept: &mut Vec<u8>| {
                    if gives_unmatched && row.count() == 0 {
                        let sort_key = row.sort_key(RowOrder::ByPosition);
                        feed.push(|out| put_keyed(sort_key, |out| out.extend_from_slice(row.bytes()), out));
                    }
                    if row.time() > useless_until && !logic.drops_settled_rows {
                        row.put_with_count(1, kept);
                        has_kept_rows = true;
                    }
                };
                let next_time =
                    shard.values.update(*slot, |list| list.rewrite_up_to(&logic.pages, Position::end_of(until), keep));
                let pause = if shard.values.get(*slot).rows_in_tail().is_none() { sweep_pause } else { 0 };
                finish_key(shard, *slot, if has_kept_rows { until } else { next_time }, until.saturating_add(pause));
            }
            feed.finish()
        })?;

        let (schema, round) = (self.sides[side].schema.clone(), self.clock.round());
        unmatched.drain(|records| {
            let output = &self.output;
            let lone = parallel::map(records.chunks(CHUNK_ROWS).collect(), records.len(), |records: &[&[u8]]| {
                let rows = records.iter().map(|record| Some(StoredRow::first_in(split_keyed(record).1)));
                Ok(output.lone_expired(side, &schema.decode(rows), &round))
            })?;
            self.output.emit(lone, out)
        })
    }

    /// Drops the versions that no row can meet any more.
    fn expire_versions(&self) -> Result<()> {
        // In a `latest` join all versions have the time 0, and each round's last one is all that later rows can meet.
        let (mut until, mut earliest_to_come) = (0, i64::MAX);
        if self.plan.method == JoinMethod::AsOf {
            let first_floor =
                if self.clock.has_ended_for_good(FIRST) { i64::MAX } else { self.clock.state.floors[FIRST] };
            until = first_floor.min(self.clock.round().proved[SECOND]);
            if !self.clock.has_ended_for_good(SECOND) {
                earliest_to_come = self.clock.earliest_allowed(SECOND);
            }
        }
        let rows = &self.sides[SECOND].rows;
        let pages = &rows.logic.pages;
        rows.fire_timers_with(until, |shard, slots| {
            for (turn, slot) in slots.iter().enumerate() {
                prefetch_for_expiry(shard, slots, turn);
                let next_time =
                    shard.values.update(*slot, |list| drop_hidden_versions(list, pages, until, earliest_to_come));
                finish_key(shard, *slot, next_time, until);
            }
            Ok(())
        })
    }
}
