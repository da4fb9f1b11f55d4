//! Reads a join's state back: as the whole table that it gives, as rows for `weir state`, and as statistics.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::buffer::BooleanBuffer;
use weir_planner::logical::JoinType;
use weir_planner::{Column, Type};

use super::pairs::Pairing;
use super::side::SideChunk;
use super::{CHUNK_ROWS, FIRST, SECOND, StreamJoin};
use crate::data::chunk::{BatchKind, Chunk};
use crate::data::codec::{Records, decode_rows, put_keyed, split_keyed};
use crate::data::keys::Keys;
use crate::operators::{Inspected, OutputCollector, column_types_at};
use crate::state::sorter::SorterFeed;
use crate::state::{PerKey, Position, RowList, Shard, StoredRow};
use crate::{NodeReadings, Result, StageStats, parallel};

/// What `weir state` calls each side.
const SIDE_NAMES: [&str; 2] = ["first", "other"];

/// A stored row, after the encoded key that it is stored under.
type KeyedRow<'r> = (&'r [u8], StoredRow<'r>);

impl StreamJoin<'_> {
    /// Gives `visit` all the stored rows of `side`, some at a time and in no order.
    fn scan_rows(&mut self, side: usize, mut visit: impl FnMut(&mut Self, &[KeyedRow]) -> Result<()>) -> Result<()> {
        let rows = self.sides[side].rows.clone();
        let pages = &rows.logic.pages;
        // The rows of a large key need not fit in memory.
        let of_large_keys = rows.new_sorter();
        let read = |shard: &Shard<PerKey<RowList>>, slots: &[u32]| {
            let mut records = Records::default();
            let mut feed = SorterFeed::new(&of_large_keys);
            for slot in slots {
                let list = shard.values.get(*slot);
                list.read_backwards(pages, Position::LAST, |run| {
                    for row in StoredRow::all_in(run) {
                        let put = |out: &mut Vec<u8>| {
                            put_keyed(shard.key(*slot), |out| out.extend_from_slice(row.bytes()), out)
                        };
                        if list.rows_in_tail().is_some() { records.push(put) } else { feed.push(put) }
                    }
                    true
                });
            }
            feed.finish().map(|()| records)
        };

        let mut visit_records = |records: &[&[u8]]| {
            let split = records.iter().map(|record| split_keyed(record));
            visit(self, &split.map(|(key, row)| (key, StoredRow::first_in(row))).collect::<Vec<_>>())
        };
        rows.scan(read, |parts| visit_records(&parts.iter().flat_map(Records::iter).collect::<Vec<_>>()))?;
        of_large_keys.drain(visit_records)
    }

    /// Gives out all the rows of the join's table, in batches of this `kind`.
    pub(super) fn emit_table(&mut self, kind: BatchKind, out: OutputCollector) -> Result<()> {
        let Some(changes) = &self.output.changes else { return Ok(()) };
        let kept_rows = changes.kept.clone();
        self.output.kind = kind;
        self.output.is_replaying = true;
        let outcome = match kept_rows {
            Some(kept_rows) => kept_rows.read(|chunk| self.output.emit(vec![chunk], out)),
            None => self.remake_table(out),
        };
        self.output.is_replaying = false;
        outcome
    }

    fn remake_table(&mut self, out: OutputCollector) -> Result<()> {
        self.scan_rows(FIRST, |join, rows| {
            join.replay_pairs(rows, out)?;
            join.replay_lone_rows(FIRST, rows, out)
        })?;
        if self.sides[SECOND].gives_lone_rows {
            self.scan_rows(SECOND, |join, rows| join.replay_lone_rows(SECOND, rows, out))?;
        }
        Ok(())
    }

    /// Has stored `rows` of the first side look for their matches again.
    fn replay_pairs(&mut self, rows: &[KeyedRow], out: OutputCollector) -> Result<()> {
        if !self.plan.join_type.gives_pairs() {
            return Ok(());
        }
        let (schema, is_counted) = (&self.sides[FIRST].schema, self.sides[FIRST].gives_lone_rows);
        let probing = parallel::map(rows.chunks(CHUNK_ROWS).collect(), rows.len(), |rows: &[KeyedRow]| {
            let values = schema.decode(rows.iter().map(|(_, row)| Some(*row)));
            // This also leaves out the rows with a null key, which are stored only where rows are counted.
            let may_match = BooleanBuffer::collect_bool(rows.len(), |row| !is_counted || rows[row].1.count() > 0);
            let chunk =
                SideChunk::of_stored_rows(values, Keys::from_bytes(rows.iter().map(|(key, _)| *key)), may_match);
            Ok((chunk.route(0..rows.len() as u32), chunk))
        })?;
        let (routed, mut chunks): (Vec<_>, Vec<_>) = probing.into_iter().unzip();
        self.probe(FIRST, &mut chunks, &routed, Pairing::Replay, out)
    }

    fn replay_lone_rows(&mut self, side: usize, rows: &[KeyedRow], out: OutputCollector) -> Result<()> {
        if !self.sides[side].gives_lone_rows {
            return Ok(());
        }
        let is_lone = |row: &StoredRow| (row.count() > 0) == (self.plan.join_type == JoinType::Semi);
        let lone: Vec<StoredRow> = rows.iter().map(|(_, row)| *row).filter(is_lone).collect();
        let values = self.sides[side].schema.decode(lone.into_iter().map(Some));
        let lone = self.output.lone_expired(side, &values, &self.clock.round());
        self.output.emit(vec![lone], out)
    }

    /// Gives `visit` the side's name and its key and stored columns, for each of the `rows` of its input.
    fn list_rows(&self, side: usize, rows: &Chunk, visit: &mut dyn FnMut(String)) {
        let input = self.sides[side].input_columns;
        let name: ArrayRef = Arc::new(StringArray::from(vec![SIDE_NAMES[side]; rows.rows]));
        let plan = &self.plan.sides[side];
        let shown = (0..input.len()).filter(|column| plan.key.contains(column) || plan.stored.contains(column));
        let shown = shown.map(|column| (input[column].clone(), rows.columns[column].clone()));
        let (columns, values): (Vec<_>, _) =
            std::iter::once((Column::new("join_side", Type::String), name)).chain(shown).unzip();
        let listed = Chunk::new(values, rows.rows);
        for row in 0..rows.rows {
            visit(listed.row_as_json(row, &columns));
        }
    }
}

impl Inspected for StreamJoin<'_> {
    fn measure(&self, readings: &mut NodeReadings) {
        readings.silent = self.clock.silences.reading();
    }

    fn stage_stats(&self) -> Option<StageStats> {
        let [mut stats, of_second] = self.sides.each_ref().map(|side| side.exchange.stats(side.rows.key_count()));
        stats.rows_in += of_second.rows_in;
        stats.rows_exchanged += of_second.rows_exchanged;
        stats.keys += of_second.keys + self.waiting.as_ref().map_or(0, |waiting| waiting.buffer.len());
        for (rows, more) in stats.worker_rows.iter_mut().zip(of_second.worker_rows) {
            *rows += more;
        }

        // A key's share is that of the side on which it is hotter.
        let most_keys = stats.hot_keys.len().max(of_second.hot_keys.len());
        let mut hot_keys = [std::mem::take(&mut stats.hot_keys), of_second.hot_keys].concat();
        hot_keys.sort_by(|a, b| b.share.total_cmp(&a.share));
        for hot in hot_keys {
            if stats.hot_keys.len() < most_keys && stats.hot_keys.iter().all(|known| known.key != hot.key) {
                stats.hot_keys.push(hot);
            }
        }
        Some(stats)
    }

    fn list_state(&mut self, visit: &mut dyn FnMut(String)) -> Result<()> {
        if let Some(mut waiting) = self.waiting.take() {
            waiting.release_until(i64::MAX, true, None, |batch| {
                for chunk in &batch.chunks {
                    self.list_rows(FIRST, chunk, visit);
                }
                Ok(())
            })?;
        }
        for side in [FIRST, SECOND] {
            let (plan, input) = (&self.plan.sides[side], self.sides[side].input_columns);
            let key_types = column_types_at(input, &plan.key);
            let indexes = [&plan.key[..], &plan.stored].concat();
            self.scan_rows(side, |join, rows| {
                let mut columns = decode_rows(rows.iter().map(|(key, _)| *key), &key_types);
                columns.extend(join.sides[side].schema.decode(rows.iter().map(|(_, row)| Some(*row))).columns);
                join.list_rows(side, &Chunk::sparse(input.len(), &indexes, columns, rows.len()), visit);
                Ok(())
            })?;
        }
        Ok(())
    }
}
