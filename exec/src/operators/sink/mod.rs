//! The sink operator, which hands the rows at the end of a pipeline to a connector.
//!
//! What it writes depends on the plan's [`Emit`]:
//!
//! - A log's rows are written as they come.
//! - A table's changes are netted at the end of each batch, or sooner if they are many. If several rows may share the
//!   sink's key, they go through the [`UpsertMaterializer`]. They may then wait in a [`ChangeBuffer`], but never past
//!   the next checkpoint.
//! - A table's final rows are sorted by key, unless there are many and their order does not matter.
//!
//! With checkpoints, the keys of a table's rows are recorded too. `resend` has what is done with them after an edit.

mod gathered_table;
mod key_tracker;
mod last_change_buffer;
mod net_change_buffer;
mod resend;
mod rows_with_key;
mod uniqueness;
mod upsert_materializer;

use weir_planner::{Emit, Type};

use super::changes::{
    UpdateEncoding, changes_rows_once, consolidate, consolidate_adjacent, without_deletes, without_replaced,
};
use super::{Checkpointed, Environment, Inspected, Operator, OperatorSetup, OutputCollector, Progress, column_types};
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::data::codec::{Records, decode_rows, encode_row, put_keyed, split_keyed};
use crate::data::column::Cells;
use crate::nodes::{PerPort, Port};
use crate::state::sorter::Sorter;
use crate::{Error, NodeReadings, Result, RowSink, Rows, Stats, parallel};
pub(crate) use gathered_table::GatheredTable;
use key_tracker::KeyTracker;
pub(crate) use key_tracker::StaleRows;
use last_change_buffer::LastChangeBuffer;
use net_change_buffer::NetChangeBuffer;
use resend::Resend;
pub(crate) use resend::TableStart;
use uniqueness::comes_from_sessions;
pub(crate) use uniqueness::{KeyUniqueness, uniqueness_of_key};
use upsert_materializer::UpsertMaterializer;

/// Changes are netted and passed on before the end of their batch once more than this many are waiting.
const MAX_WAITING_CHANGES: usize = 1 << 20;
/// Rows wait only while they take less memory than this many batches of input may.
const MAX_WAITING_BATCH_SHARES: usize = 2;
/// Final rows that need no order are still sorted, for people to read, if there are no more than this many.
const MAX_ROWS_SORTED_FOR_READING: usize = 100_000;

/// Gathers a table's changes by the sink's key, across batches.
enum ChangeBuffer<'a> {
    /// This spares a sink that writes by key all but each key's last change before a checkpoint.
    LastChange(LastChangeBuffer<'a>),
    /// This pairs old rows with new ones, for a sink that wants both. All changes must go through it.
    NetChange(NetChangeBuffer<'a>),
}

pub(crate) struct SinkOperator<'a> {
    plan: &'a weir_planner::Sink,
    env: &'a Environment<'a>,
    types: Vec<Type>,
    connector: Box<dyn RowSink>,
    /// The batches that have been pushed, and not yet netted, sorted or written.
    waiting: Vec<Batch>,
    /// About how much memory those take, if there are several.
    waiting_bytes: usize,
    /// Whether all the changes of a round must be netted together. A session that grows is an insert and a delete, in
    /// either order, and the sink's key may be the same in both.
    nets_whole_rounds: bool,
    /// Sorts a table's final rows. It is dropped if they need no order and turn out to be too many.
    sorter: Option<Sorter>,
    /// Whether a table's final rows must come in key order, however many there are.
    is_always_sorted: bool,
    /// Updates go as upserts where that is enough to replace the row with its key.
    update_encoding: UpdateEncoding,
    buffer: Option<ChangeBuffer<'a>>,
    materializer: Option<UpsertMaterializer<'a>>,
    /// Present if the sink keeps a table from one run to the next.
    keys: Option<KeyTracker<'a>>,
    /// Present while the sink waits to know all of a table that is to replace an earlier one.
    resend: Option<Resend<'a>>,
    /// Whether the rows that come now are those that the sink has already, so that only their keys are wanted.
    only_notes_keys: bool,
    rows_in: usize,
    rows_out: u64,
    /// Whether the plan has a `limit`, which may yet withdraw a reject that would stop the run.
    may_withdraw_rejects: bool,
    /// The rows that are written only if such a reject is withdrawn.
    held_back: Vec<Rows>,
}

impl<'a> SinkOperator<'a> {
    pub(crate) fn new(mut setup: OperatorSetup<'a>, plan: &'a weir_planner::Sink) -> Result<Self> {
        let connector = setup.start.sink.take().ok_or_else(|| Error::Internal("a sink was not opened".into()))?;
        let sorter = matches!(plan.emit, Emit::Final { .. }).then(|| Sorter::new(&setup.env.store));

        let key_of_changes = plan.key.as_deref().filter(|_| plan.emit == Emit::Changes);
        let buffer = match key_of_changes {
            Some(key) if connector.wants_old_rows() => Some(ChangeBuffer::NetChange(NetChangeBuffer::new(&setup, key))),
            Some(key) if setup.env.has_checkpoints && plan.by_key => {
                Some(ChangeBuffer::LastChange(LastChangeBuffer::new(&setup, key)))
            }
            _ => None,
        };

        // A file of a table's final rows lists every row, whatever its key, and so needs no materializer.
        let picks_one_row_per_key = setup.start.shares_key() && (plan.by_key || plan.emit == Emit::Changes);
        let materializer = match &plan.key {
            Some(key) if picks_one_row_per_key => Some(UpsertMaterializer::new(&setup, key)),
            _ => None,
        };
        // Of the final rows that share a key, a database keeps the last that it is sent, so their order matters.
        let is_always_sorted = plan.emit == Emit::Final { ranked: true } || picks_one_row_per_key;

        let has_whole_key = setup.start.key_of(plan).is_some();
        let update_encoding = if has_whole_key && !connector.wants_old_rows() {
            UpdateEncoding::AsUpserts
        } else {
            UpdateEncoding::WithOldRow
        };

        let keys = setup.start.sent_keys.take().map(|sent| KeyTracker::new(&setup, plan, sent));
        Ok(SinkOperator {
            resend: Resend::new(&setup, plan, keys.as_ref()),
            keys,
            only_notes_keys: setup.start.table_start == TableStart::KeysUnknown,
            plan,
            env: setup.env,
            types: column_types(setup.columns(Port::FIRST)),
            connector,
            waiting: Vec::new(),
            waiting_bytes: 0,
            nets_whole_rounds: plan.rekeyed && materializer.is_none() && comes_from_sessions(setup.plan, setup.node),
            sorter,
            is_always_sorted,
            update_encoding,
            buffer,
            materializer,
            rows_in: 0,
            rows_out: 0,
            may_withdraw_rejects: setup.plan.has_limit(),
            held_back: Vec::new(),
        })
    }

    /// Hands rows to the connector, unless a rejected row is about to stop the run.
    fn write(&mut self, chunks: Vec<Chunk>) -> Result<()> {
        let as_rows = |chunk: Chunk| {
            let upserts = (self.plan.emit == Emit::Changes).then(|| chunk.change_kinds().into_inserts(chunk.rows));
            Rows { count: chunk.rows, columns: chunk.columns, upserts }
        };
        self.held_back.extend(chunks.into_iter().filter(|chunk| chunk.rows > 0).map(as_rows));
        self.write_held_back()
    }

    fn write_held_back(&mut self) -> Result<()> {
        let is_stopping = self.env.rejects.is_fatal();
        if is_stopping && self.may_withdraw_rejects {
            return Ok(());
        }
        let rows = std::mem::take(&mut self.held_back);
        if rows.is_empty() || is_stopping {
            return Ok(());
        }
        self.rows_out += rows.iter().map(|rows| rows.count as u64).sum::<u64>();
        self.connector.write(&rows)
    }

    /// Nets the waiting changes, and then writes or buffers them.
    fn process_waiting_changes(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.waiting);
        let changes = match &mut self.materializer {
            Some(materializer) => {
                let changes = materializer.apply(batches.into_iter().flat_map(|batch| batch.chunks).collect())?;
                self.encode_updates(changes)?
            }
            None => self.consolidate(batches)?,
        };
        self.write_or_buffer(changes)
    }

    /// Returns the changes in `batches` without those that a later one undoes.
    fn consolidate(&self, batches: Vec<Batch>) -> Result<Vec<Chunk>> {
        let (encoding, is_one_batch) = (self.update_encoding, batches.len() == 1);
        let chunks: Vec<Chunk> = batches.into_iter().flat_map(|batch| batch.chunks).collect();
        if self.plan.rekeyed {
            consolidate(chunks, self.plan.key.as_deref(), encoding)
        } else if is_one_batch || changes_rows_once(&chunks) {
            Ok(Batch::new(chunks, BatchKind::Rows).map(|chunk| consolidate_adjacent(chunk, encoding))?.chunks)
        } else {
            consolidate(chunks, None, encoding)
        }
    }

    /// Takes changes that have each update's old row, and leaves those rows out if the sink takes upserts.
    fn encode_updates(&self, changes: Vec<Chunk>) -> Result<Vec<Chunk>> {
        match &self.plan.key {
            Some(key) if self.update_encoding == UpdateEncoding::AsUpserts => {
                changes.into_iter().map(|chunk| without_replaced(chunk, key)).collect()
            }
            _ => Ok(changes),
        }
    }

    /// Takes the retractions of rows that have outlived their TTL, for a sink that keeps such rows. No delete is
    /// written. But if a live row has the same key as an expired one, it takes that one's place in the sink.
    fn forget_expired(&mut self, expired: Batch) -> Result<()> {
        // A row's last change may still be waiting, and must be written before the row is forgotten.
        self.process_waiting_changes()?;
        let (Some(materializer), Some(key)) = (&mut self.materializer, &self.plan.key) else { return Ok(()) };
        let changes = materializer.apply(expired.chunks)?;
        let updates = changes.into_iter().map(|chunk| without_deletes(chunk, key)).collect::<Result<_>>()?;
        let updates = self.encode_updates(updates)?;
        self.write_or_buffer(updates)
    }

    /// Writes net changes, or buffers them until the checkpoint that publishes them.
    fn write_or_buffer(&mut self, changes: Vec<Chunk>) -> Result<()> {
        // The buffer shares the memory for state, and must not cause any state to be spilled.
        let store = &self.env.store;
        let may_buffer = self.env.has_checkpoints && store.bytes() < store.limit() / 4 * 3 && !store.spill.is_open();
        if changes.is_empty() {
            return Ok(());
        }

        match &self.buffer {
            Some(ChangeBuffer::LastChange(buffer)) if may_buffer => buffer.add(changes),
            Some(ChangeBuffer::NetChange(buffer)) => {
                buffer.add(changes)?;
                if may_buffer { Ok(()) } else { self.flush_buffer() }
            }
            Some(ChangeBuffer::LastChange(_)) | None => {
                self.flush_buffer()?;
                self.write(changes)
            }
        }
    }

    fn flush_buffer(&mut self) -> Result<()> {
        // The buffer is taken out for the while, because writing borrows all of `self`.
        let buffer = self.buffer.take();
        match &buffer {
            Some(ChangeBuffer::LastChange(buffer)) => buffer.drain(|chunks| self.write(chunks))?,
            Some(ChangeBuffer::NetChange(buffer)) => buffer.drain(|chunks| self.write(chunks))?,
            None => {}
        }
        self.buffer = buffer;
        Ok(())
    }

    /// Whether the waiting rows are too many, or too large, to wait any longer. It is called for each new batch.
    fn are_too_many_waiting(&mut self) -> bool {
        if self.waiting.iter().map(Batch::rows).sum::<usize>() > MAX_WAITING_CHANGES {
            return true;
        }
        // Measuring a batch visits all its columns, so the usual single batch of a round is spared that.
        self.waiting_bytes = match &self.waiting[..] {
            [] | [_] => 0,
            [first, second] => first.bytes() + second.bytes(),
            [.., last] => self.waiting_bytes + last.bytes(),
        };
        self.waiting_bytes > self.env.memory.batch * MAX_WAITING_BATCH_SHARES
    }

    /// Writes the rows that the sorter has, in order. No later row is sorted.
    fn write_sorted(&mut self) -> Result<()> {
        let Some(sorter) = self.sorter.take() else { return Ok(()) };
        let types = self.types.clone();
        let decode = |records: &[&[u8]]| {
            let rows = records.iter().map(|record| {
                let (_, row) = split_keyed(record);
                row
            });
            Chunk::new(decode_rows(rows, &types), records.len())
        };
        sorter.drain_chunks(decode, |chunks| self.write(chunks))
    }

    /// Writes the waiting rows as they came.
    fn write_waiting(&mut self) -> Result<()> {
        for batch in std::mem::take(&mut self.waiting) {
            self.write(batch.chunks)?;
        }
        Ok(())
    }

    /// Gives the waiting final rows to the sorter, if there is one, as records that sort by the table's row key.
    fn move_waiting_to_sorter(&mut self) -> Result<()> {
        let Some(sorter) = &self.sorter else { return Ok(()) };
        let chunks: Vec<Chunk> = self.waiting.drain(..).flat_map(|batch| batch.chunks).collect();
        let rows = chunks.iter().map(|chunk| chunk.rows).sum();
        let add_to_sorter = |chunk: Chunk| {
            let cells = Cells::all(&chunk.columns);
            let mut records = Records::default();
            if let Some(row_keys) = chunk.row_keys() {
                for (row, key) in row_keys.iter().flatten().enumerate() {
                    records.push(|out| put_keyed(key, |out| encode_row(&cells, row, out), out));
                }
            }
            sorter.add(records)
        };
        parallel::map(chunks, rows, add_to_sorter)?;
        Ok(())
    }

    /// Passes a batch on its way to the connector.
    fn send(&mut self, batch: Batch) -> Result<()> {
        if let Some(keys) = &self.keys {
            keys.note(&batch)?;
        }
        if self.only_notes_keys {
            return Ok(());
        }
        if batch.kind == BatchKind::Expiry && self.plan.keeps_expired {
            return if self.materializer.is_some() { self.forget_expired(batch) } else { Ok(()) };
        }
        if let Some(materializer) = &mut self.materializer
            && batch.kind == BatchKind::Snapshot
            && !materializer.has_warned()
        {
            // All the final rows are sent, so this serves only for the warning that some of them share a key.
            materializer.apply(batch.chunks.clone())?;
        }

        self.rows_in += batch.rows();
        self.waiting.push(batch);
        let sorts = self.is_always_sorted || self.rows_in <= MAX_ROWS_SORTED_FOR_READING;
        match self.plan.emit {
            Emit::Changes => {
                if !self.nets_whole_rounds && self.are_too_many_waiting() {
                    self.process_waiting_changes()
                } else {
                    Ok(())
                }
            }
            Emit::Final { .. } if sorts => {
                if self.is_always_sorted || self.are_too_many_waiting() {
                    self.move_waiting_to_sorter()
                } else {
                    Ok(())
                }
            }
            Emit::Final { .. } | Emit::Log => {
                self.write_sorted()?;
                self.write_waiting()
            }
        }
    }
}

impl Operator for SinkOperator<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, _: OutputCollector) -> Result<()> {
        match &self.resend {
            Some(resend) => resend.table.add(&batch),
            None => self.send(batch),
        }
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, _: OutputCollector) -> Result<Progress> {
        let input = inputs[Port::FIRST];
        if self.plan.emit == Emit::Changes {
            self.process_waiting_changes()?;
        }
        if let Some(materializer) = &mut self.materializer {
            materializer.advance(input.watermark);
        }
        if let (Some(keys), None) = (&self.keys, &self.resend) {
            keys.advance(input.watermark);
        }
        self.write_held_back()?;
        self.connector.flush()?;
        Ok(input.clone())
    }

    /// Writes the sorted final rows.
    fn conclude(&mut self, _: OutputCollector) -> Result<()> {
        self.send_gathered_table()?;
        self.move_waiting_to_sorter()?;
        self.write_sorted()
    }

    fn close(&mut self, complete: bool) -> Result<()> {
        self.connector.finish(complete)
    }
}

impl Checkpointed for SinkOperator<'_> {
    fn before_checkpoint(&mut self) -> Result<()> {
        // The rows of a dumped table may still be waiting, because no `advance` follows a dump.
        if self.plan.emit == Emit::Changes {
            self.send_gathered_table()?;
            self.process_waiting_changes()?;
        }
        self.write_held_back()?;
        self.flush_buffer()
    }

    fn backfill_finished(&mut self) {
        self.only_notes_keys = false;
    }
}

impl Inspected for SinkOperator<'_> {
    fn measure(&self, readings: &mut NodeReadings) {
        readings.rows_out = self.rows_out;
    }

    fn add_totals(&self, stats: &mut Stats) {
        stats.rows_out += self.rows_out;
    }
}
