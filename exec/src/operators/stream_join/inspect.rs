//! Shows a join's state: as rows for `weir state`, and as statistics.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use weir_planner::{Column, Type};

use super::{FIRST, SECOND, StreamJoin};
use crate::data::chunk::Chunk;
use crate::data::codec::decode_rows;
use crate::operators::{Inspected, column_types_at};
use crate::{NodeReadings, Result, StageStats};

/// What `weir state` calls each side.
const SIDE_NAMES: [&str; 2] = ["first", "other"];

impl StreamJoin<'_> {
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
        readings.state_bytes = self.waiting.as_ref().map_or(0, |waiting| waiting.buffer.held_bytes());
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
