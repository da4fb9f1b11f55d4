//! Takes a source's delivery into the engine: sets malformed rows aside, and cuts the rest into batches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::UInt32Array;

use super::Engine;
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::operators::{AFTER_ALL_ROWS, Finished, Progress, Step};
use crate::rejects::{Origin, Reason, Reject};
use crate::{Delivery, Partition, Result, Slice};

impl Engine<'_> {
    /// The slice's good rows. Where nothing reads rejects they end before the first bad one, which is returned.
    fn admit(&mut self, source: usize, slice: Slice) -> Result<(Chunk, Option<Reject>)> {
        self.slices += 1;
        self.rows_in += (slice.locators.len() + slice.malformed.len()) as u64;
        if self.env.rejects.is_read {
            self.malformed[source].check(&slice, self.env.settings.rejects_limit)?;
        }
        let Slice { columns, partition, locators, malformed, provenance } = slice;
        let before_bad = malformed.first().map(|(bad, _)| locators.partition_point(|good| good < bad));
        let mut bad = malformed.into_iter().map(|(locator, message)| {
            let origin = Origin::Read { slice: self.slices, locator, provenance: provenance.clone() };
            Reject { reason: Reason::Malformed, origin, message }
        });
        let chunk =
            Chunk { partition, source: Some((self.slices, provenance.clone())), ..Chunk::new(columns, locators.len()) };
        let chunk = chunk.with(Tag::Locator, UInt32Array::from(locators));
        match before_bad.filter(|_| !self.env.rejects.is_read) {
            Some(rows) => Ok((chunk.slice(0, rows), bad.next())),
            None => {
                bad.for_each(|reject| self.env.rejects.add(reject));
                Ok((chunk, None))
            }
        }
    }

    pub fn deliver(&mut self, source: usize, delivery: Delivery) -> Result<()> {
        let (mut chunks, mut fatal) = (Vec::new(), None);
        for slice in delivery.slices {
            let chunk;
            (chunk, fatal) = self.admit(source, slice)?;
            chunks.push(chunk);
            if fatal.is_some() {
                break;
            }
        }
        let mut pieces = Batch::new(chunks, BatchKind::Rows).split(self.env.settings.batch_rows);
        pieces.resize_with(pieces.len().max(1), Vec::new);
        let last = pieces.len() - 1;
        // A partition is unfinished for as long as a later piece has rows of it.
        let mut last_pieces: BTreeMap<u32, usize> = pieces
            .iter()
            .enumerate()
            .flat_map(|(place, piece)| piece.iter().map(move |chunk| (chunk.partition, place)))
            .collect();
        let is_listed = |id: &u32| delivery.partitions.iter().any(|partition| partition.id == *id);
        if self.numbers_rows[source] {
            // Empty files at the end are found to be so only after the last row, however large the delivery is.
            let earlier = self.progress[source].partitions.iter().rev().map(|partition| partition.id);
            let trailing: Vec<u32> = earlier.take_while(|id| !last_pieces.contains_key(id)).collect();
            last_pieces.extend(trailing.into_iter().map(|id| (id, last)));
        }
        last_pieces.retain(|id, _| !is_listed(id));

        for (place, mut piece) in pieces.into_iter().enumerate() {
            let is_whole = place == last && fatal.is_none();
            let unlisted = last_pieces.iter().filter(|(_, last_piece)| **last_piece > place);
            let unlisted = unlisted.map(|(id, _)| Partition { id: *id, name: "".into(), caught_up: false });
            let listed = delivery
                .partitions
                .iter()
                .map(|partition| Partition { caught_up: partition.caught_up && is_whole, ..partition.clone() });
            let mut progress = Progress {
                ended: delivery.ended && is_whole,
                partitions: if fatal.is_some() { Arc::new([]) } else { listed.chain(unlisted).collect() },
                waited: if is_whole { delivery.waited } else { Duration::ZERO },
                ..Progress::default()
            };
            if self.numbers_rows[source] {
                piece = numbered(piece);
                let ending = last_pieces.iter().filter(|(_, last_piece)| **last_piece == place).map(|(id, _)| *id);
                progress.finished = finished(ending, &piece);
                progress.steps = Arc::new([Step::START]);
            }
            self.progress[source] = progress;
            self.now = self.env.host.now();
            self.emit(source, Batch::new(piece, BatchKind::Rows))?;
            self.advance(false)?;
            // These two tell of this batch alone.
            self.progress[source].waited = Duration::ZERO;
            self.progress[source].steps = Arc::default();
        }
        fatal.map_or(Ok(()), |reject| Err(reject.into_error()))
    }
}

fn numbered(chunks: Vec<Chunk>) -> Vec<Chunk> {
    let mut next = 0;
    let number = |chunk: Chunk| {
        let first = next;
        next += chunk.rows as u32;
        chunk.numbered(first)
    };
    chunks.into_iter().map(number).collect()
}

/// Says where in the numbered `chunks` each of `partitions` ends.
fn finished(partitions: impl Iterator<Item = u32>, chunks: &[Chunk]) -> Arc<[Finished]> {
    let last_rows: BTreeMap<u32, u32> =
        chunks.iter().map(|chunk| (chunk.partition, chunk.ordinals()[chunk.rows - 1])).collect();
    let last_row = |partition: u32| last_rows.get(&partition).copied().unwrap_or(AFTER_ALL_ROWS);
    let mut finished: Vec<Finished> =
        partitions.map(|partition| Finished { partition, last_row: last_row(partition) }).collect();
    finished.sort_by_key(|finished| finished.last_row);
    finished.into()
}
