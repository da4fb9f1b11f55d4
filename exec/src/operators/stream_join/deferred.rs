//! Batches that a join takes only at the end of their round, when it has got the other side's too.
//!
//! They can be taken in *slices* of consecutive ordinals. Output that is sorted by its source can then be given out after
//! each slice, and so stays small even where the join multiplies its rows.

use super::{FIRST, SECOND};
use crate::data::chunk::{Batch, Chunk};
use crate::operators::AFTER_ALL_ROWS;

/// The first slice of a run has this many ordinals. No slice has fewer than the second number.
const FIRST_SLICE_ORDINALS: u32 = 1 << 13;
const MIN_SLICE_ORDINALS: u32 = 1 << 8;

pub(super) struct DeferredRows {
    /// For each side, whether its batches wait here.
    pub defers: [bool; 2],
    batches: [Vec<Batch>; 2],
    pub bytes: usize,
    slice_ordinals: u32,
}

impl DeferredRows {
    pub(super) fn new(defers: [bool; 2]) -> Self {
        DeferredRows { defers, batches: Default::default(), bytes: 0, slice_ordinals: FIRST_SLICE_ORDINALS }
    }

    pub(super) fn add(&mut self, side: usize, batch: Batch) {
        if !batch.chunks.is_empty() {
            self.bytes += batch.bytes();
            self.batches[side].push(batch);
        }
    }

    /// The last ordinal of the next slice, or None if no row is left.
    pub(super) fn next_slice_end(&self) -> Option<u32> {
        let first_ordinal = |batch: &Batch| batch.chunks[0].ordinals().first().copied().unwrap_or(AFTER_ALL_ROWS);
        let first = self.batches.iter().filter_map(|batches| batches.first()).map(first_ordinal).min()?;
        Some(first.saturating_add(self.slice_ordinals - 1))
    }

    /// Sizes the next slice so that its output takes about `wanted_bytes`, given what the last one's took.
    pub(super) fn resize_slices(&mut self, output_bytes: usize, wanted_bytes: usize) {
        if output_bytes > wanted_bytes {
            self.slice_ordinals = MIN_SLICE_ORDINALS.max(self.slice_ordinals / 2);
        } else if output_bytes < wanted_bytes / 2 && self.batches.iter().any(|batches| !batches.is_empty()) {
            self.slice_ordinals = self.slice_ordinals.saturating_mul(2);
        }
    }

    /// Removes the rows whose ordinals are up to `last`, and gives those of each side.
    pub(super) fn take_up_to(&mut self, last: u32) -> [Vec<Batch>; 2] {
        let taken = [FIRST, SECOND].map(|side| split_off_up_to(&mut self.batches[side], last));
        if self.batches.iter().all(Vec::is_empty) {
            self.bytes = 0;
        }
        taken
    }
}

/// Neighbouring batches of one kind become one, since they may be the small slices of an earlier join.
fn split_off_up_to(batches: &mut Vec<Batch>, last: u32) -> Vec<Batch> {
    let mut taken: Vec<Batch> = Vec::new();
    for batch in batches.iter_mut() {
        let due_rows = |chunk: &Chunk| match last {
            AFTER_ALL_ROWS => chunk.rows,
            _ => chunk.ordinals().partition_point(|ordinal| *ordinal <= last),
        };
        let whole_chunks = batch.chunks.iter().take_while(|chunk| due_rows(chunk) == chunk.rows).count();
        let mut chunks: Vec<Chunk> = batch.chunks.drain(..whole_chunks).collect();
        if let Some(next) = batch.chunks.first_mut() {
            let rows = due_rows(next);
            chunks.push(next.slice(0, rows));
            *next = next.slice(rows, next.rows - rows);
        }

        let due = Batch::new(chunks, batch.kind);
        match taken.last_mut().filter(|earlier| earlier.kind == due.kind) {
            Some(earlier) => earlier.chunks.extend(due.chunks),
            None => taken.push(due),
        }
        if !batch.chunks.is_empty() {
            break;
        }
    }
    batches.retain(|batch| !batch.chunks.is_empty());
    taken
}
