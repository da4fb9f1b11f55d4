//! The end of a pipeline: it writes a log as it comes, a table's net changes after each batch, or its final rows.

mod latest;
mod net;

use arrow::buffer::BooleanBuffer;
use weir_planner::{Emit, Type};

use super::{Environment, Operator, Out, Progress, Setup, types};
use crate::chunk::{Batch, BatchKind, Chunk};
use crate::codec::{Records, decode_rows, encode_row, put_keyed, split_keyed};
use crate::column::Cells;
use crate::sorter::Sorter;
use crate::{Error, NodeReadings, Result, RowSink, Rows, Stats, parallel};
use latest::Latest;

/// Changes are written before the end of their batch once this many wait.
const MOST_WAITING_CHANGES: usize = 1 << 20;
/// A table without ranks is sorted too, if it is small enough for people to read it.
const MOST_SORTED_ROWS: usize = 100_000;

pub struct Sink<'a> {
    plan: &'a weir_planner::Sink,
    env: &'a Environment<'a>,
    types: Vec<Type>,
    sink: Box<dyn RowSink>,
    waiting: Vec<Batch>,
    /// Until a final table turns out to be too large for it.
    sorter: Option<Sorter>,
    latest: Option<Latest<'a>>,
    rows_in: usize,
    rows_out: u64,
}

impl<'a> Sink<'a> {
    pub fn new(mut setup: Setup<'a>, plan: &'a weir_planner::Sink) -> Result<Self> {
        let sink = setup.start.sink.take().ok_or_else(|| Error::Internal("a sink was not opened".into()))?;
        let sorter = matches!(plan.emit, Emit::Final { .. }).then(|| Sorter::new(&setup.env.store));
        let is_deferred = setup.env.durable && plan.by_key && plan.emit == Emit::Changes;
        let latest = plan.key.as_deref().filter(|_| is_deferred).map(|key| Latest::new(&setup, key));
        Ok(Sink {
            plan,
            env: setup.env,
            types: types(setup.input()),
            sink,
            waiting: Vec::new(),
            sorter,
            latest,
            rows_in: 0,
            rows_out: 0,
        })
    }

    fn write(&mut self, chunks: Vec<Chunk>) -> Result<()> {
        let as_rows = |chunk: Chunk| {
            let upserts = (self.plan.emit == Emit::Changes).then(|| {
                BooleanBuffer::collect_bool(chunk.rows, {
                    let added = chunk.added();
                    move |row| added.get(row)
                })
            });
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
        let changes = net::net(std::mem::take(&mut self.waiting), self.plan)?;
        match &self.latest {
            Some(latest) if latest.has_room() => latest.add(changes),
            _ if changes.is_empty() => Ok(()),
            _ => self.write_latest().and_then(|()| self.write(changes)),
        }
    }

    fn write_latest(&mut self) -> Result<()> {
        let Some(latest) = self.latest.take() else { return Ok(()) };
        latest.drain(|chunks| self.write(chunks))?;
        self.latest = Some(latest);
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
    fn push(&mut self, batch: Batch, _: i64, _: Out) -> Result<()> {
        if batch.kind == BatchKind::Expiry && self.plan.keeps_expired {
            return Ok(());
        }
        self.rows_in += batch.rows();
        self.waiting.push(batch);
        match self.plan.emit {
            Emit::Changes if self.waiting.iter().map(Batch::rows).sum::<usize>() > MOST_WAITING_CHANGES => {
                self.write_changes()
            }
            Emit::Changes => Ok(()),
            Emit::Final { ranked: true } => self.sort_waiting(),
            Emit::Final { .. } if self.rows_in <= MOST_SORTED_ROWS => Ok(()),
            Emit::Final { .. } | Emit::Log => {
                self.sorter = None;
                self.write_waiting()
            }
        }
    }

    fn advance(&mut self, progress: Progress, _: i64, _: Out) -> Result<Progress> {
        if self.plan.emit == Emit::Changes {
            self.write_changes()?;
        }
        self.sink.flush()?;
        Ok(progress)
    }

    fn conclude(&mut self, _: Out) -> Result<()> {
        self.sort_waiting()?;
        let (Some(sorter), types) = (self.sorter.take(), self.types.clone()) else { return Ok(()) };
        let decode = |records: &[&[u8]]| {
            Chunk::new(decode_rows(records.iter().map(|record| split_keyed(record).1), &types), records.len())
        };
        sorter.drain_chunks(decode, |chunks| self.write(chunks))
    }

    fn before_checkpoint(&mut self) -> Result<()> {
        // A replay of a stored table has had no batch to end it.
        if self.plan.emit == Emit::Changes {
            self.write_changes()?;
        }
        self.write_latest()
    }

    fn close(&mut self, complete: bool) -> Result<()> {
        self.sink.finish(complete)
    }

    fn measure(&self, readings: &mut NodeReadings) {
        readings.rows_out = self.rows_out;
    }

    fn tally(&self, stats: &mut Stats) {
        stats.rows_out += self.rows_out;
    }
}
