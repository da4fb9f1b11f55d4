//! Converts the state of a `running` stage.
//!
//! With `over` or `rows`, a key has the rows of its frame, and each will be retracted from every aggregate as it
//! leaves. So the aggregates are computed anew from those rows, which also gives a new one all the values that the
//! frame happens to have.

use weir_planner::Type;
use weir_planner::outline::{Layout, StoredValue};
use weir_planner::physical::{Aggregate, Op};

use super::aggregate::stored_aggregates;
use super::change::find_values;
use super::{Converter, Transfer};
use crate::Result;
use crate::aggregates::{Accumulators, KernelInputs, Overflow, RetractionMode, SequenceNumbers};
use crate::data::chunk::Chunk;
use crate::data::codec::{Records, RowWidening, ValueReader, decode_rows};
use crate::operators::stored::{FrameRows, RunningState, lifetime_with_frame};
use crate::state::{OrderedTable, PerKey, StateTable};

/// The columns of a frame's rows.
fn frame_columns(layout: &Layout) -> Vec<StoredValue> {
    layout.aggregates.iter().flat_map(|aggregate| aggregate.values.clone()).collect()
}

/// Converts frames, and adds their rows to new accumulators.
struct FrameConverter {
    rows: RowWidening,
    /// The new aggregates, over the columns of the new frame.
    aggregates: Vec<Aggregate>,
    types: Vec<Type>,
}

impl FrameConverter {
    fn new(old: &Layout, new: &Layout) -> Self {
        let (aggregates, columns) = stored_aggregates(new);
        let types = columns.into_iter().map(|column| column.ty).collect();
        FrameConverter { rows: find_values(&frame_columns(old), &frame_columns(new)), aggregates, types }
    }

    fn convert(
        &self,
        (mut old, old_segments): (FrameRows, &OrderedTable),
        segments: &OrderedTable,
        (accumulators, slot): (&mut Accumulators, u32),
    ) -> FrameRows {
        let mut frame = FrameRows::default();
        frame.last_number = old.last_number;
        loop {
            let (mut rows, mut sequence_numbers) = (Records::default(), Vec::new());
            let has_more = old.drain_segment(old_segments, |time, sequence_number, row| {
                rows.push(|out| self.rows.row(&mut ValueReader::new(row), out));
                frame.push_encoded(segments, time, sequence_number, rows.get(rows.len() - 1));
                sequence_numbers.push(sequence_number);
            });

            let chunk = Chunk::new(decode_rows(rows.iter(), &self.types), rows.len());
            let inputs = KernelInputs::new(&self.aggregates, &chunk, SequenceNumbers::Listed(sequence_numbers.into()));
            accumulators.update(&inputs, &Vec::from_iter(0..rows.len() as u32), &vec![slot; rows.len()]);
            if !has_more {
                return frame;
            }
        }
    }
}

pub(super) fn prepare(converter: Converter) -> Result<Transfer> {
    let layouts = [&converter.conversion.old.layout, &converter.conversion.new.layout];
    let (over, has_frame) = match &converter.node.op {
        Op::Running(running) => (running.over, running.has_frame()),
        _ => (None, false),
    };
    let lifetimes = layouts.map(|layout| lifetime_with_frame(layout.lifetime, over));
    let frames = has_frame.then(|| FrameConverter::new(layouts[0], layouts[1]));

    let overflow = converter.old_overflow();
    let retraction = if has_frame { RetractionMode::OldestFirst } else { RetractionMode::Never };
    let prototype: RunningState = (converter.old_accumulators(retraction, &overflow), PerKey::default());
    let old = converter.old_table(0, &prototype);
    let new = converter.new_table::<StateTable<RunningState>>(0)?;
    // The segments of long frames share the table of the aggregates' overflow.
    let segments = converter.new_table::<OrderedTable>(Overflow::TABLE)?;

    Ok(Box::new(move || {
        converter.move_entries(&old, &new, |(old, old_slot), (new, slot)| {
            let ((old_accumulators, old_frames), (accumulators, new_frames)) = (&mut old.values, &mut new.values);
            if let Some(frames) = &frames {
                let old_frame = old_frames.replace(old_slot, FrameRows::default());
                new_frames.replace(slot, frames.convert((old_frame, &overflow.table), &segments, (accumulators, slot)));
            } else {
                converter.convert_aggregates((old_accumulators, old_slot), (accumulators, slot));
            }
            converter.set_timer_for(lifetimes, new, slot, old.due(old_slot));
            Ok(())
        })
    }))
}
