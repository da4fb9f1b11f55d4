//! The operator of `keep: latest`: of a table of windows, it gives the rows of the latest one.
//!
//! The *latest* window is the first that ends after both the newest row and the watermark. Among tumbling windows that
//! is the one which holds the present time. Among hopping ones it is the one that reaches furthest back from there.
//!
//! The operator stores the input's rows for that window and for all later ones, under their row keys. Those start with
//! the window's end and start, and the output's keys leave both out. So when the next window's turn comes, a key that
//! both have is updated.

use std::sync::Arc;

use arrow::array::BinaryArray;
use serde_json::Value as Json;
use weir_planner::{Type, Windows};

use super::changes::{decode_changes, put_change};
use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress, column_types};
use crate::Result;
use crate::data::chunk::{Batch, BatchKind, ChangeKind, Chunk, Tag};
use crate::data::codec::{ValueReader, encode_row, put_int, put_keyed, split_keyed};
use crate::data::column::Cells;
use crate::nodes::{PerPort, Port};
use crate::state::sorter::{Sorter, SorterFeed};
use crate::state::{KeyRange, OrderedTable, StateStore};

/// The input's columns that hold the window.
const WINDOW_END: usize = 0;
const WINDOW_START: usize = 1;
/// A window's rows are read in the order of their keys, so all are in one shard.
const SHARD: usize = 0;

pub(crate) struct LatestWindow<'a> {
    windows: &'a Windows,
    types: Vec<Type>,
    rows: Arc<OrderedTable>,
    store: &'a StateStore,
    /// The end of the latest window, or `i64::MIN` before there is one.
    latest_end: i64,
    gives_final_rows: bool,
}

/// The rest of a row key, after its window.
fn without_window(key: &[u8]) -> &[u8] {
    let mut reader = ValueReader::new(key);
    let (_end, _start) = (reader.int(), reader.int());
    reader.remaining()
}

/// The keys of the windows whose ends are from `first` to `last`.
fn ending_between(first: i64, last: i64) -> KeyRange {
    let (mut from, mut end) = (Vec::new(), Vec::new());
    put_int(first, &mut from);
    put_int(last + 1, &mut end);
    KeyRange { shard: SHARD, from, end }
}

impl<'a> LatestWindow<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, windows: &'a Windows) -> Result<Self> {
        Ok(LatestWindow {
            windows,
            types: column_types(setup.columns(Port::FIRST)),
            rows: setup.ordered(0),
            store: &setup.env.store,
            latest_end: setup.operator_state()?.unwrap_or(i64::MIN),
            gives_final_rows: setup.node.demand.snapshot,
        })
    }

    /// Gives out a change of each kind for each row of the window with that end. A key's changes come together, and
    /// its retraction first.
    fn emit_windows(&self, windows: &[(ChangeKind, i64)], kind: BatchKind, out: OutputCollector) -> Result<()> {
        let sorter = Sorter::new(self.store);
        let mut changes = SorterFeed::new(&sorter);
        for (change, end) in windows {
            self.rows.for_each(ending_between(*end, *end), |key, row| {
                changes.push(|out| put_keyed(without_window(key), |out| put_change(*change, row, out), out));
                true
            });
        }
        changes.finish()?;

        let types = &self.types;
        let decode = |records: &[&[u8]]| {
            let (keys, changes): (Vec<_>, Vec<_>) = records.iter().map(|record| split_keyed(record)).unzip();
            decode_changes(changes.len(), |index| changes[index], types)
                .with_tag(Tag::RowKey, BinaryArray::from_vec(keys))
        };
        sorter.drain_chunks(decode, |chunks| out(Batch::new(chunks, kind)))
    }

    /// Goes on to the first window that ends after `time`, if that is a later one.
    fn move_past(&mut self, time: i64, out: OutputCollector) -> Result<()> {
        if time < self.latest_end {
            return Ok(());
        }
        let end = self.windows.end(self.windows.first_ending_after(time));
        self.emit_windows(
            &[(ChangeKind::Retraction, self.latest_end), (ChangeKind::Insert, end)],
            BatchKind::Rows,
            out,
        )?;
        self.rows.drain(ending_between(self.latest_end, end - 1), |_, _| {});
        self.latest_end = end;
        Ok(())
    }

    /// Applies a chunk's changes to the stored rows, and returns those that are to the latest window.
    fn apply(&self, chunk: Chunk) -> Result<Chunk> {
        let (keys, kinds, ends) = (chunk.encoded_row_keys(), chunk.change_kinds(), chunk.ints(WINDOW_END));
        let cells = Cells::all(&chunk.columns);
        let mut encoded = Vec::new();
        for row in (0..chunk.rows).filter(|row| ends[*row] >= self.latest_end) {
            if kinds.is_insert(row) {
                encoded.clear();
                encode_row(&cells, row, &mut encoded);
            }
            self.rows.update(SHARD, keys.get(row), |_| kinds.is_insert(row).then(|| encoded.as_slice().into()));
        }

        let latest: Vec<u32> = (0..chunk.rows as u32).filter(|row| ends[*row as usize] == self.latest_end).collect();
        let latest_keys =
            BinaryArray::from_iter_values(latest.iter().map(|row| without_window(keys.get(*row as usize))));
        Ok(chunk.take(latest)?.with_tag(Tag::RowKey, latest_keys))
    }
}

impl Operator for LatestWindow<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, out: OutputCollector) -> Result<()> {
        // No window starts between the newest row and the start of the last window that holds it.
        let newest_start = batch.chunks.iter().filter_map(|chunk| chunk.ints(WINDOW_START).iter().copied().max()).max();
        if let Some(start) = newest_start {
            self.move_past(start, out)?;
        }
        let changes = batch.chunks.into_iter().map(|chunk| self.apply(chunk)).collect::<Result<_>>()?;
        out(Batch::new(changes, BatchKind::Rows))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, out: OutputCollector) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        if progress.present != i64::MIN {
            self.move_past(progress.present, out)?;
        }
        Ok(progress.clone())
    }

    fn conclude(&mut self, out: OutputCollector) -> Result<()> {
        if !self.gives_final_rows {
            return Ok(());
        }
        self.emit_windows(&[(ChangeKind::Insert, self.latest_end)], BatchKind::Snapshot, out)
    }
}

impl Checkpointed for LatestWindow<'_> {
    fn dump(&mut self, out: OutputCollector) -> Result<()> {
        self.emit_windows(&[(ChangeKind::Insert, self.latest_end)], BatchKind::Dump, out)
    }

    fn operator_state(&self) -> Json {
        self.latest_end.into()
    }
}

impl Inspected for LatestWindow<'_> {}
