//! Works out how the stream's watermark moved from row to row of a batch, as if each had come in a batch of its own.
//!
//! A `union` of one source's branches needs that, to put a closed window where the row that closed it stood. The
//! batch is replayed from the rows that raised a partition's watermark, so the result does not depend on its size.

use std::collections::{BTreeMap, BTreeSet};

use crate::operators::{Progress, ProgressStep};

/// A row that raised its partition's watermark.
pub(crate) struct WatermarkRise {
    pub ordinal: u32,
    pub partition: u32,
    pub from: i64,
    pub to: i64,
}

/// Returns a step for where the stream stood before the batch, at `watermark_before`, and one for each row that raised
/// its watermark. `rises` is in the order of the rows. `partitions_after` has each partition's watermark after the
/// batch.
pub(crate) fn watermark_steps(
    rises: &[WatermarkRise],
    partitions_after: &BTreeMap<u32, i64>,
    watermark_before: i64,
    input: &Progress,
) -> Vec<ProgressStep> {
    let unfinished = input.partitions.iter().map(|partition| partition.id);
    let ids = unfinished.chain(input.finished.iter().map(|finished| finished.partition));
    let mut watermarks: BTreeMap<u32, i64> =
        ids.map(|id| (id, partitions_after.get(&id).copied().unwrap_or(i64::MIN))).collect();
    // Undoing the rises gives the partitions' watermarks as they stood before the batch.
    for rise in rises.iter().rev() {
        watermarks.insert(rise.partition, rise.from);
    }

    // This holds the watermark and id of each partition that has not yet ended.
    let mut slowest_first: BTreeSet<(i64, u32)> = watermarks.iter().map(|(id, watermark)| (*watermark, *id)).collect();
    let mut finished = input.finished.iter().peekable();
    let mut stream_watermark = watermark_before;
    let mut steps = vec![ProgressStep { watermark: stream_watermark, ..ProgressStep::START }];
    for rise in rises {
        while let Some(ended) = finished.next_if(|finished| finished.last_row < rise.ordinal) {
            slowest_first.remove(&(watermarks[&ended.partition], ended.partition));
        }
        slowest_first.remove(&(rise.from, rise.partition));
        slowest_first.insert((rise.to, rise.partition));
        watermarks.insert(rise.partition, rise.to);

        if let Some(&(slowest, _)) = slowest_first.first()
            && slowest > stream_watermark
        {
            stream_watermark = slowest;
            steps.push(ProgressStep { ordinal: rise.ordinal, watermark: stream_watermark, ..ProgressStep::START });
        }
    }
    steps
}
