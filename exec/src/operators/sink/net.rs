//! Boils a batch's changes down to what a sink must hear: no change that was undone, and no delete of a key that stays.

use arrow::buffer::BooleanBuffer;
use weir_planner::Sink;

use crate::data::chunk::{Batch, Chunk, Tag};
use crate::data::codec::encode_row;
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::state::KeyIndex;
use crate::{Result, parallel};

/// With `replaces`, an upsert stands for the delete of the row that had its key, so that delete is left out.
pub fn net(mut batches: Vec<Batch>, sink: &Sink, replaces: bool) -> Result<Vec<Chunk>> {
    if batches.len() == 1 && !sink.rekeyed {
        return Ok(batches.remove(0).map(|chunk| net_neighbours(chunk, replaces))?.chunks);
    }
    let other_key = sink.key.as_deref().filter(|_| sink.rekeyed);
    net_all(batches.into_iter().flat_map(|batch| batch.chunks).collect(), other_key, replaces)
}

/// Leaves out the old rows of updates. Each must stand just before the new row with its `key`.
pub fn without_replaced(chunk: Chunk, key: &[usize]) -> Result<Chunk> {
    let is_replaced = replaced_rows(&chunk, key);
    chunk.filter(!&is_replaced)
}

/// Of such changes, leaves out the deletes that are no part of an update.
pub fn without_deletes(chunk: Chunk, key: &[usize]) -> Result<Chunk> {
    let (is_replaced, added) = (replaced_rows(&chunk, key), chunk.added());
    let keep = BooleanBuffer::collect_bool(chunk.rows, |row| added.get(row) || is_replaced.value(row));
    chunk.filter(keep)
}

fn replaced_rows(chunk: &Chunk, key: &[usize]) -> BooleanBuffer {
    let (added, cells) = (chunk.added(), chunk.cells(key));
    BooleanBuffer::collect_bool(chunk.rows, |row| {
        !added.get(row) && row + 1 < chunk.rows && cells.iter().all(|cells| cells.same(row, cells, row + 1))
    })
}

/// In one batch a row changes once, and its old and new forms stand side by side.
fn net_neighbours(chunk: Chunk, replaces: bool) -> Result<Chunk> {
    if chunk.tag(Tag::Added).is_none() {
        return Ok(chunk);
    }
    let keys = chunk.encoded_row_keys();
    let (added, cells, mut keep) = (chunk.added(), Cells::all(&chunk.columns), vec![true; chunk.rows]);
    for new in (1..chunk.rows).filter(|new| !added.get(new - 1) && added.get(*new) && keys.same(new - 1, &keys, *new)) {
        let differs = cells.iter().any(|cells| !cells.same(new - 1, cells, new));
        (keep[new - 1], keep[new]) = (differs && !replaces, differs);
    }
    chunk.filter(keep.into())
}

/// Rows are told apart by `key`, or else by the table's own.
fn net_all(chunks: Vec<Chunk>, key: Option<&[usize]>, replaces: bool) -> Result<Vec<Chunk>> {
    let rows = chunks.iter().map(|chunk| chunk.rows).sum();
    let encoded = parallel::map(chunks.iter().collect(), rows, |chunk: &Chunk| {
        let keys = match key {
            Some(key) => Keys::of(&chunk.cells(key), chunk.rows),
            None => chunk.encoded_row_keys(),
        };
        let (cells, mut whole) = (Cells::all(&chunk.columns), Keys::default());
        for (row, key) in keys.iter().enumerate() {
            whole.push_with(|out| {
                out.extend_from_slice(key);
                encode_row(&cells, row, out);
            });
        }
        Ok((keys, whole))
    })?;

    // For each distinct row: how often it came less how often it went, and where it was last seen.
    let (mut distinct, mut counts) = (KeyIndex::default(), Vec::<(i64, (usize, usize))>::new());
    for (place, (chunk, (_, whole))) in chunks.iter().zip(&encoded).enumerate() {
        let added = chunk.added();
        for row in 0..chunk.rows {
            let slot = distinct.intern(whole, row).0 as usize;
            counts.resize(distinct.len(), (0, (0, 0)));
            counts[slot] = (counts[slot].0 + added.sign(row), (place, row));
        }
    }
    let mut staying = KeyIndex::default();
    for (_, (place, row)) in counts.iter().filter(|(count, _)| *count > 0 && replaces) {
        staying.intern(&encoded[*place].0, *row);
    }
    let mut signs: Vec<Vec<i64>> = chunks.iter().map(|chunk| vec![0; chunk.rows]).collect();
    for (count, (place, row)) in counts {
        if count > 0 || staying.find(&encoded[place].0, row).is_none() {
            signs[place][row] = count;
        }
    }
    let kept = |(chunk, signs): (Chunk, Vec<i64>)| {
        let flags = |test: fn(i64) -> bool| BooleanBuffer::collect_bool(signs.len(), |row| test(signs[row]));
        chunk.with_added(flags(|sign| sign > 0)).filter(flags(|sign| sign != 0))
    };
    chunks.into_iter().zip(signs).map(kept).collect()
}
