//! The end of a pipeline: it writes a log as it comes, a table's net changes after each batch, or its final rows.

mod holders;
mod latest;
mod shared_key;
mod uniqueness;
mod updates;

use weir_planner::{Emit, Type};

use super::changes::{Updates, consolidate, consolidate_adjacent, without_deletes, without_replaced};
use super::{Checkpointed, Environment, Inspected, Operator, Out, Progress, Setup, types};
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::data::codec::{Records, decode_rows, encode_row, put_keyed, split_keyed};
use crate::data::column::Cells;
use crate::nodes::{PerPort, Port};
use crate::state::sorter::Sorter;
use crate::{Error, NodeReadings, Result, RowSink, Rows, Stats, parallel};
use latest::Latest;
use shared_key::SharedKey;
pub use uniqueness::{Uniqueness, uniqueness_of_key};
use updates::PendingUpdates;

/// Changes are written before the end of their batch once this many wait.
const MOST_WAITING_CHANGES: usize = 1 << 20;
/// A table without ranks is sorted too, if it is small enough for people to read it.
const MOST_SORTED_ROWS: usize = 100_000;

/// Where changes are gathered by key before they are written.
enum Pending<'a> {
    Latest(Latest<'a>),
    Updates(PendingUpdates<'a>),
}

pub struct Sink<'a> {
    plan: &'a weir_planner::Sink,
    env: &'a Environment<'a>,
    types: Vec<Type>,
    sink: Box<dyn RowSink>,
    waiting: Vec<Batch>,
    /// Until a final table turns out to be too large for it.
    sorter: Option<Sorter>,
    /// Whether a final table must come in key order, whatever its size.
    is_always_sorted: bool,
    /// Updates go as upserts where that is enough to replace the row with its key.
    updates: Updates,
    pending: Option<Pending<'a>>,
    shared_key: Option<SharedKey<'a>>,
    rows_in: usize,
    rows_out: u64,
}

impl<'a> Sink<'a> {
    pub fn new(mut setup: Setup<'a>, plan: &'a weir_planner::Sink) -> Result<Self> {
        let sink = setup.start.sink.take().ok_or_else(|| Error::Internal("a sink was not opened".into()))?;
        let sorter = matches!(plan.emit, Emit::Final { .. }).then(|| Sorter::new(&setup.env.store));
        let key_of_changes = plan.key.as_deref().filter(|_| plan.emit == Emit::Changes);
        let pending = match key_of_changes {
            Some(key) if sink.wants_old_rows() => Some(Pending::Updates(PendingUpdates::new(&setup, key))),
            Some(key) if setup.env.durable && plan.by_key => Some(Pending::Latest(Latest::new(&setup, key))),
            _ => None,
        };
        // A file with a final table lists every row, whatever its key.
        let has_one_row_per_key = setup.start.shares_key() && (plan.by_key || plan.emit == Emit::Changes);
        let shared_key = plan.key.as_deref().filter(|_| has_one_row_per_key).map(|key| SharedKey::new(&setup, key));
        // Of the final rows that share a key, a store holds the last that it is sent.
        let is_always_sorted = plan.emit == Emit::Final { ranked: true } || has_one_row_per_key;
        let has_whole_key = plan.key.is_some() && setup.start.uniqueness != Uniqueness::Incomplete;
        Ok(Sink {
            updates: if has_whole_key && !sink.wants_old_rows() { Updates::AsUpserts } else { Updates::WithOldRow },
            plan,
            env: setup.env,
            types: types(setup.columns(Port::FIRST)),
            sink,
            waiting: Vec::new(),
            sorter,
            is_always_sorted,
            pending,
            shared_key,
            rows_in: 0,
            rows_out: 0,
        })
    }

    fn write(&mut self, chunks: Vec<Chunk>) -> Result<()> {
        let as_rows = |chunk: Chunk| {
            let upserts = (self.plan.emit == Emit::Changes).then(|| chunk.change_kinds().into_inserts(chunk.rows));
            Rows { count: chunk.rows, columns: chunk.columns, upserts }
        };
        let rows: Vec<Rows> = chunks.into_iter().filter(|chunk| chunk.rows > 0).map(as_rows).collect();
        if rows.is_empty() || self.env.rejects.is_fatal() {
            return Ok(());
        }
        self.rows_out += rows.iter().map(|rows| rows.count as u64).sum::<u64>();
        self.sink.write(&rows)
    }

    fn write_changes(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.waiting);
        let changes = match &mut self.shared_key {
            Some(shared_key) => {
                let changes = shared_key.apply(batches.into_iter().flat_map(|batch| batch.chunks).collect())?;
                self.as_wanted(changes)?
            }
            None => self.consolidate(batches)?,
        };
        self.pass_on(changes)
    }

    /// Leaves only what the sink must hear of `batches`: no change that was undone.
    fn consolidate(&self, mut batches: Vec<Batch>) -> Result<Vec<Chunk>> {
        let updates = self.updates;
        if batches.len() == 1 && !self.plan.rekeyed {
            return Ok(batches.remove(0).map(|chunk| consolidate_adjacent(chunk, updates))?.chunks);
        }
        let other_key = self.plan.key.as_deref().filter(|_| self.plan.rekeyed);
        consolidate(batches.into_iter().flat_map(|batch| batch.chunks).collect(), other_key, updates)
    }

    /// Takes changes that have each update's old row, and leaves those out unless the sink wants them.
    fn as_wanted(&self, changes: Vec<Chunk>) -> Result<Vec<Chunk>> {
        match self.plan.key.as_deref().filter(|_| self.updates == Updates::AsUpserts) {
            Some(key) => changes.into_iter().map(|chunk| without_replaced(chunk, key)).collect(),
            None => Ok(changes),
        }
    }

    /// For rows that have outlived their TTL, and that the sink keeps. A live row with the same key takes their place.
    fn forget_expired(&mut self, expired: Batch) -> Result<()> {
        // A row's last change may still be waiting, and must be written before the row is forgotten.
        self.write_changes()?;
        let (Some(shared_key), Some(key)) = (&mut self.shared_key, &self.plan.key) else { return Ok(()) };
        let changes = shared_key.apply(expired.chunks)?;
        let updates = changes.into_iter().map(|chunk| without_deletes(chunk, key)).collect::<Result<_>>()?;
        let updates = self.as_wanted(updates)?;
        self.pass_on(updates)
    }

    /// Writes net changes, or holds them until the checkpoint that publishes them.
    fn pass_on(&mut self, changes: Vec<Chunk>) -> Result<()> {
        // Holding changes back must not push state out of memory.
        let store = &self.env.store;
        let may_hold = self.env.durable && store.bytes() < store.limit() / 4 * 3 && !store.spill.is_open();
        match &self.pending {
            _ if changes.is_empty() => Ok(()),
            Some(Pending::Latest(latest)) if may_hold => latest.add(changes),
            Some(Pending::Updates(updates)) => {
                updates.add(changes)?;
                if may_hold { Ok(()) } else { self.write_pending() }
            }
            _ => self.write_pending().and_then(|()| self.write(changes)),
        }
    }

    fn write_pending(&mut self) -> Result<()> {
        let pending = self.pending.take();
        match &pending {
            Some(Pending::Latest(latest)) => latest.drain(|chunks| self.write(chunks))?,
            Some(Pending::Updates(updates)) => updates.drain(|chunks| self.write(chunks))?,
            None => {}
        }
        self.pending = pending;
        Ok(())
    }

    fn write_waiting(&mut self) -> Result<()> {
        std::mem::take(&mut self.waiting).into_iter().try_for_each(|batch| self.write(batch.chunks))
    }

    fn sort_waiting(&mut self) -> Result<()> {
        let Some(sorter) = &self.sorter else { return Ok(()) };
        let chunks: Vec<Chunk> = self.waiting.drain(..).flat_map(|batch| batch.chunks).collect();
        let rows = chunks.iter().map(|chunk| chunk.rows).sum();
        let add = |chunk: Chunk| {
            let (cells, mut records) = (Cells::all(&chunk.columns), Records::default());
            for (row, key) in chunk.row_keys().into_iter().flatten().flatten().enumerate() {
                records.push(|out| put_keyed(key, |out| encode_row(&cells, row, out), out));
            }
            sorter.add(records)
        };
        parallel::map(chunks, rows, add).map(drop)
    }
}

impl Operator for Sink<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, _: Out) -> Result<()> {
        if batch.kind == BatchKind::Expiry && self.plan.keeps_expired {
            return if self.shared_key.is_some() { self.forget_expired(batch) } else { Ok(()) };
        }
        if let Some(shared_key) = self.shared_key.as_mut().filter(|shared_key| !shared_key.has_warned())
            && batch.kind == BatchKind::Snapshot
        {
            // All the final rows are sent, so this serves only for the warning that some of them share a key.
            shared_key.apply(batch.chunks.clone())?;
        }
        self.rows_in += batch.rows();
        self.waiting.push(batch);
        match self.plan.emit {
            Emit::Changes if self.waiting.iter().map(Batch::rows).sum::<usize>() > MOST_WAITING_CHANGES => {
                self.write_changes()
            }
            Emit::Changes => Ok(()),
            Emit::Final { .. } if self.is_always_sorted => self.sort_waiting(),
            Emit::Final { .. } if self.rows_in <= MOST_SORTED_ROWS => Ok(()),
            Emit::Final { .. } | Emit::Log => {
                self.sorter = None;
                self.write_waiting()
            }
        }
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, _: Out) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        if self.plan.emit == Emit::Changes {
            self.write_changes()?;
        }
        if let Some(shared_key) = &mut self.shared_key {
            shared_key.advance(progress.watermark);
        }
        self.sink.flush()?;
        Ok(progress.clone())
    }

    fn conclude(&mut self, _: Out) -> Result<()> {
        self.sort_waiting()?;
        let (Some(sorter), types) = (self.sorter.take(), self.types.clone()) else { return Ok(()) };
        let decode = |records: &[&[u8]]| {
            Chunk::new(decode_rows(records.iter().map(|record| split_keyed(record).1), &types), records.len())
        };
        sorter.drain_chunks(decode, |chunks| self.write(chunks))
    }

    fn close(&mut self, complete: bool) -> Result<()> {
        self.sink.finish(complete)
    }
}

impl Checkpointed for Sink<'_> {
    fn before_checkpoint(&mut self) -> Result<()> {
        // A replay of a stored table has had no batch to end it.
        if self.plan.emit == Emit::Changes {
            self.write_changes()?;
        }
        self.write_pending()
    }
}

impl Inspected for Sink<'_> {
    fn measure(&self, readings: &mut NodeReadings) {
        readings.rows_out = self.rows_out;
    }

    fn add_totals(&self, stats: &mut Stats) {
        stats.rows_out += self.rows_out;
    }
}
