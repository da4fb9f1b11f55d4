//! Takes a source's delivery into the engine: sets its malformed rows aside, and cuts the rest into batches.
//!
//! Each batch gets a round of its own. A delivery describes its source as of its last row, so that description is held
//! back until the last batch: no partition counts as finished or caught up while a later batch may have rows of it.
//! Otherwise a watermark could pass rows that have yet to be pushed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::UInt32Array;

use super::{Engine, RoundKind};
use crate::data::chunk::{Batch, BatchKind, Chunk, ChunkSource, Tag};
use crate::operators::{AFTER_ALL_ROWS, FinishedPartition, Progress, ProgressStep};
use crate::rejects::{Reject, RejectOrigin, RejectReason};
use crate::{Delivery, Partition, Result, Slice};

/// The well-formed rows of a delivery.
struct AcceptedRows {
    chunks: Vec<Chunk>,
    /// The first malformed row, if no pipeline reads `rejects`. The chunks end just before it, and the run fails once
    /// they have been processed.
    fatal: Option<Reject>,
    /// The malformed rows, in their order, if a pipeline reads `rejects`.
    malformed: Vec<Reject>,
}

impl Engine<'_> {
    /// Takes a delivery of the node `source` through the plan, in one round for each batch. A delivery with no rows
    /// gets one round too, since it may bring progress.
    pub(crate) fn deliver(&mut self, source: usize, delivery: Delivery) -> Result<()> {
        if !self.is_wanted(source) {
            return self.tick();
        }
        let AcceptedRows { chunks, fatal, mut malformed } = self.accept(source, delivery.slices)?;
        let mut batches = Batch::new(chunks, BatchKind::Rows).split(self.env.settings.batch_rows);
        if batches.is_empty() {
            batches.push(Vec::new());
        }
        let last_index = batches.len() - 1;
        let ending = self.ending_partitions(source, &batches, &delivery.partitions);

        for (index, mut chunks) in batches.into_iter().enumerate() {
            let completes_delivery = index == last_index && fatal.is_none();
            let continuing = delivery.partitions.iter().map(|partition| Partition {
                caught_up: partition.caught_up && completes_delivery,
                ..partition.clone()
            });
            let ending_later = ending.iter().filter(|(_, last_batch)| **last_batch > index).map(|(id, _)| Partition {
                id: *id,
                name: "".into(),
                caught_up: false,
            });
            let mut progress = Progress {
                ended: delivery.ended && completes_delivery,
                // With no partitions, a watermark stays where it is. It must, if some of the rows were cut off.
                partitions: if fatal.is_some() { Arc::new([]) } else { continuing.chain(ending_later).collect() },
                waited: if completes_delivery { delivery.waited } else { Duration::ZERO },
                ..Progress::default()
            };
            if self.assigns_ordinals[source] {
                chunks = number_rows(chunks);
                let ending_now = ending.iter().filter(|(_, last_batch)| **last_batch == index).map(|(id, _)| *id);
                progress.finished = locate_partition_ends(ending_now, &chunks);
                progress.steps = Arc::new([ProgressStep::START]);
            }

            // A `limit` may end the flow's interest in the source with any batch, so each brings only its own rejects.
            let may_be_cut_short = index < last_index && self.limits.is_some();
            let due = if may_be_cut_short { rejects_before_end_of(&chunks, &malformed) } else { malformed.len() };
            malformed.drain(..due).for_each(|reject| self.env.rejects.add(reject));
            self.note_batch(&chunks);

            self.progress[source] = progress;
            self.now = self.env.host.now();
            self.emit(source, Batch::new(chunks, BatchKind::Rows))?;
            self.advance(RoundKind::Ordinary)?;

            // These two fields describe this batch alone, and later rounds must not count them again.
            self.progress[source].waited = Duration::ZERO;
            self.progress[source].steps = Arc::default();
            self.note_batch(&[]);
            if !self.is_wanted(source) {
                return Ok(());
            }
        }
        fatal.map_or(Ok(()), |reject| Err(reject.into_error()))
    }

    /// Makes a chunk of each slice, and sets the malformed rows aside.
    fn accept(&mut self, source: usize, slices: Vec<Slice>) -> Result<AcceptedRows> {
        let rejects = &self.env.rejects;
        let stage = self.plan.nodes[source].stage.offset;
        let (mut chunks, mut all_malformed) = (Vec::new(), Vec::new());
        for slice in slices {
            self.slice_count += 1;
            self.rows_in += (slice.locators.len() + slice.malformed.len()) as u64;
            if rejects.is_read {
                self.malformed[source].check(&slice, self.env.settings.rejects_limit)?;
            }

            let Slice { columns, partition, locators, malformed, provenance } = slice;
            let slice_number = self.slice_count;
            let rows_before_malformed = malformed.first().map(|(bad, _)| locators.partition_point(|good| good < bad));
            let mut malformed = malformed.into_iter().map(|(locator, message)| {
                let origin = RejectOrigin::Read { stage, slice: slice_number, locator, provenance: provenance.clone() };
                Reject { reason: RejectReason::Malformed, origin, message }
            });
            let chunk = Chunk {
                partition,
                source: Some(ChunkSource { slice: slice_number, provenance: provenance.clone() }),
                ..Chunk::new(columns, locators.len())
            };
            let chunk = chunk.with_tag(Tag::Locator, UInt32Array::from(locators));

            if !rejects.is_read
                && let Some(rows) = rows_before_malformed
            {
                chunks.push(chunk.slice(0, rows));
                return Ok(AcceptedRows { chunks, fatal: malformed.next(), malformed: Vec::new() });
            }
            all_malformed.extend(malformed);
            chunks.push(chunk);
        }
        Ok(AcceptedRows { chunks, fatal: None, malformed: all_malformed })
    }

    /// Finds the partitions that end within a delivery: those that have rows in it, and that it no longer lists as
    /// `continuing`. Maps the id of each to the index of the last batch that has rows of it.
    fn ending_partitions(
        &self,
        source: usize,
        batches: &[Vec<Chunk>],
        continuing: &[Partition],
    ) -> BTreeMap<u32, usize> {
        let mut last_batches = BTreeMap::new();
        for (index, chunks) in batches.iter().enumerate() {
            for chunk in chunks {
                last_batches.insert(chunk.partition, index);
            }
        }
        if self.assigns_ordinals[source] {
            // Empty files at the end of the list are found to be empty only after the last row, however large the
            // delivery is. So they end with the last batch.
            let listed_before = self.progress[source].partitions.iter().rev().map(|partition| partition.id);
            let trailing: Vec<u32> = listed_before.take_while(|id| !last_batches.contains_key(id)).collect();
            last_batches.extend(trailing.into_iter().map(|id| (id, batches.len() - 1)));
        }
        last_batches.retain(|id, _| !continuing.iter().any(|partition| partition.id == *id));
        last_batches
    }
}

/// Counts the `rejects`, which are in arrival order, that were read before the last row of `batch`.
fn rejects_before_end_of(batch: &[Chunk], rejects: &[Reject]) -> usize {
    let end = batch.last().and_then(|last| last.place(last.rows - 1));
    rejects.partition_point(|reject| end.is_none() || reject.origin.place() < end)
}

/// Tags each row with its index in the batch, as its [`Tag::Ordinal`].
fn number_rows(chunks: Vec<Chunk>) -> Vec<Chunk> {
    let mut next = 0;
    let number = |chunk: Chunk| {
        let first = next;
        next += chunk.rows as u32;
        chunk.with_ordinals(first)
    };
    chunks.into_iter().map(number).collect()
}

/// Finds the last row of each of `partitions` in the numbered `chunks`, and lists them in the order in which they end.
/// A partition with no row there ends after all rows.
fn locate_partition_ends(partitions: impl Iterator<Item = u32>, chunks: &[Chunk]) -> Arc<[FinishedPartition]> {
    let last_rows: BTreeMap<u32, u32> =
        chunks.iter().map(|chunk| (chunk.partition, chunk.ordinals()[chunk.rows - 1])).collect();
    let last_row = |partition: u32| last_rows.get(&partition).copied().unwrap_or(AFTER_ALL_ROWS);
    let mut finished: Vec<FinishedPartition> =
        partitions.map(|partition| FinishedPartition { partition, last_row: last_row(partition) }).collect();
    finished.sort_by_key(|finished| finished.last_row);
    finished.into()
}
