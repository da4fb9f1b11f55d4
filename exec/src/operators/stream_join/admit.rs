//! Decides which rows of a batch a join takes at all, and gives each its time.
//!
//! It leaves out the rows that are late, the rows with a null key that would never be given out, and the updates that
//! change no column that the join reads. Afterwards the rows have only those columns.

use std::collections::BTreeMap;

use arrow::array::Array;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use weir_planner::logical::{JoinMethod, JoinSide, RowTime, StreamJoin};

use super::{FIRST, SECOND};
use crate::Result;
use crate::data::chunk::{Batch, Chunk, Tag, ints};
use crate::data::column::{time_text, timestamps};
use crate::expressions::true_rows;
use crate::nodes::Port;
use crate::operators::changes::{UpdateEncoding, consolidate_adjacent};
use crate::operators::failing_rows::FailingRows;
use crate::operators::{Environment, OperatorSetup};
use crate::rejects::RejectReason;

pub(super) struct Admission<'a> {
    plan: &'a JoinSide,
    env: &'a Environment<'a>,
    /// Describes the rows that are rejected.
    rejects: FailingRows<'a>,
    /// The columns that the join reads.
    columns: Vec<usize>,
    is_table: bool,
    keeps_null_keys: bool,
    /// Whether the rows are the versions of a table, which no earlier node has judged.
    has_versions: bool,
    /// Whether the output keeps the tags of these rows, so that a row's time must not be replaced.
    keeps_tags: bool,
    /// For versions, the latest time that each partition has given.
    pub version_times: BTreeMap<u32, i64>,
    /// The latest reading of the wall clock. It keeps a row's time of arrival from going back.
    latest_arrival: i64,
}

/// The rows of `chunk` in which no column of `key` is null, or None if that is all of them.
pub(super) fn rows_with_key(chunk: &Chunk, key: &[usize]) -> Option<BooleanBuffer> {
    let nulls = key.iter().map(|column| chunk.columns[*column].logical_nulls());
    let nulls = nulls.fold(None, |all, nulls| NullBuffer::union(all.as_ref(), nulls.as_ref()));
    nulls.filter(|nulls| nulls.null_count() > 0).map(NullBuffer::into_inner)
}

impl<'a> Admission<'a> {
    pub(super) fn new(setup: &OperatorSetup<'a>, join: &'a StreamJoin, side: usize) -> Self {
        let plan = &join.sides[side];
        let port = Port::at(side);
        Admission {
            plan,
            env: setup.env,
            rejects: FailingRows::rejecting_at_once(setup, port),
            columns: [plan.stored.clone(), plan.key.clone(), plan.time.columns()].concat(),
            is_table: setup.inputs[port].is_table,
            keeps_null_keys: join.join_type.keeps_unmatched()[side],
            has_versions: side == SECOND && plan.is_deleted.is_some(),
            keeps_tags: side == FIRST && join.method == JoinMethod::Latest,
            version_times: BTreeMap::new(),
            latest_arrival: i64::MIN,
        }
    }

    /// A row is late if its time is before `earliest`. Each row that is left has its time as its [`Tag::Time`].
    pub(super) fn admit(&mut self, mut batch: Batch, earliest: i64, now: i64) -> Result<Batch> {
        self.latest_arrival = self.latest_arrival.max(now);
        if self.has_versions {
            let chunks = batch.chunks.into_iter().map(|chunk| self.admit_versions(chunk, earliest));
            batch.chunks = chunks.collect::<Result<_>>()?;
        }
        batch.map(|mut chunk| {
            if !self.keeps_tags {
                chunk.tags[Tag::Time as usize] = match self.plan.time {
                    RowTime::None => None,
                    RowTime::Arrival => Some(timestamps(vec![self.latest_arrival; chunk.rows])),
                    RowTime::Event => chunk.tag(Tag::Time).cloned(),
                    RowTime::WindowEnd { end, .. } => Some(chunk.columns[end].clone()),
                };
            }
            if self.plan.time.has_watermark() && !self.is_table {
                chunk = self.without_late_rows(chunk, earliest)?;
            }

            let unread = Chunk { columns: chunk.keep_columns(&self.columns).columns, ..chunk };
            let chunk = consolidate_adjacent(unread, UpdateEncoding::WithOldRow)?;
            match rows_with_key(&chunk, &self.plan.key).filter(|_| !self.keeps_null_keys) {
                Some(has_key) => chunk.filter(has_key),
                None => Ok(chunk),
            }
        })
    }

    /// An earlier node has judged the rows by their own side's watermark. But that may have been idle, and passed over.
    fn without_late_rows(&self, chunk: Chunk, earliest: i64) -> Result<Chunk> {
        let times = chunk.times(None);
        let own_watermarks = chunk.tag(Tag::Watermark).filter(|_| self.has_versions).map(ints);
        if own_watermarks.is_none() && times.iter().copied().min().is_none_or(|time| time >= earliest) {
            return Ok(chunk);
        }
        let watermark_of = |row: usize| own_watermarks.as_ref().map_or(earliest, |own| own[row].max(earliest));
        let is_late = BooleanBuffer::collect_bool(chunk.rows, |row| times[row] < watermark_of(row));
        let late_rows: Vec<u32> = is_late.set_indices_u32().collect();
        self.env.rejects.add_late(&late_rows, &**self.env.host, |row| {
            let (time, watermark) = (time_text(times[row]), time_text(watermark_of(row)));
            let message = format!("its time is {time}, and the watermark was at {watermark}");
            self.rejects.reject(RejectReason::Late, &chunk, row, message)
        });
        chunk.filter(!&is_late)
    }

    /// Rejects the versions that cannot be used, and gives a time to each delete that has none that is in time.
    fn admit_versions(&mut self, mut chunk: Chunk, earliest: i64) -> Result<Chunk> {
        let mut unusable = BTreeMap::new();
        let inheritances = chunk.source.as_ref().map_or(&[][..], |source| source.provenance.inheritances());
        for inheritance in inheritances {
            if let Ok(row) = chunk.locators().binary_search(&inheritance.locator()) {
                let message =
                    "this change can be read only with the row before it, so a `join` cannot take it as a version";
                unusable.insert(row, message.to_string());
            }
        }

        if let (RowTime::Event, Some(given), Some(is_deleted)) =
            (self.plan.time, chunk.tag(Tag::Time), self.plan.is_deleted)
        {
            let is_deleted = true_rows(&chunk.columns[is_deleted]);
            let watermarks = chunk.tag(Tag::Watermark).map(ints);
            let latest = self.version_times.entry(chunk.partition).or_insert(i64::MIN);
            let mut times = ints(given).to_vec();
            for (row, time) in times.iter_mut().enumerate() {
                let watermark = watermarks.as_ref().map_or(earliest, |own| own[row].max(earliest));
                if is_deleted.value(row) && (given.is_null(row) || *time < watermark) {
                    *time = watermark.max(*latest);
                } else if given.is_null(row) {
                    unusable.insert(row, "the row has no time: the watermark's column is null".into());
                } else {
                    *latest = (*time).max(*latest);
                }
            }
            chunk.tags[Tag::Time as usize] = Some(timestamps(times));
        }

        let is_usable = BooleanBuffer::collect_bool(chunk.rows, |row| !unusable.contains_key(&row));
        self.rejects.reject_inserts(&chunk, unusable);
        chunk.filter(is_usable)
    }
}
