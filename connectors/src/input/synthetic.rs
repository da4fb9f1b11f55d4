//! Runs a source of made-up rows. A row depends only on its number and the seed, so any range can be made on any
//! thread, in any run, and the source's position is one number.

use std::ops::Range;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, NullArray};
use serde_json::Value as Json;
use weir_exec::column::Builder;
use weir_exec::{Delivery, Extent, Limits, Opening, Partition, Past, Provenance, Result, Slice, Source, run_tasks};
use weir_planner::{Column, Field, OptionSpec, Options, Settings, SourceInfo, Type};
use weir_values::TimeFormat;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::batching::{BatchFiller, ReadBudget, ReadRound};
use super::provenance::row_as_json;
use crate::descriptor::{Checked, SourceConnector, read_position, saved_position};

/// The time of the first row: 2026-01-01, in milliseconds since 1970.
pub(crate) const FIRST_TIME_MILLIS: u64 = 1_767_225_600_000;
/// The most rows that a source makes. This keeps every time before the year 9999.
pub(crate) const MAX_ROWS: i64 = 10_000_000_000_000;
const SLICE_ROWS: u64 = 1 << 14;
const SLICES_PER_THREAD: usize = 4;

/// The columns of a made-up source, and the rule by which each value is made.
pub(crate) trait SyntheticRows: Copy + Send + Sync + 'static {
    /// The source's name in a flow.
    const NAME: &'static str;
    /// The option that says how many rows there are.
    const COUNT: &'static str;
    /// All the named options of the source.
    const OPTIONS: &'static [OptionSpec];
    const COLUMNS: &'static [(&'static str, Type)];
    /// About how many bytes of memory a row takes.
    const ROW_BYTES: usize;

    /// Reads all the options but the count and `rate`.
    fn read(options: &Options) -> Checked<Self>;

    /// Appends to `builder` the value that row number `row` has in the column at `index`.
    fn push(&self, index: usize, row: u64, builder: &mut Builder);
}

/// The options of a source that makes up the rows of `D`.
pub(crate) struct SyntheticSource<D> {
    data: D,
    schedule: RowSchedule,
}

impl<D: SyntheticRows> SourceConnector for SyntheticSource<D> {
    const OPTIONS: &[&[OptionSpec]] = &[D::OPTIONS];

    fn parse(options: &Options, declared: Option<Vec<Field>>, _settings: &Settings) -> Checked<Self> {
        let data = D::read(options)?;
        // The schema that `weir peek` prints may be pasted, though it changes nothing.
        let own_columns = D::COLUMNS.iter().map(|(name, ty)| Column::new(*name, ty.clone()));
        if declared.is_some_and(|fields| !fields.iter().map(Field::column).eq(own_columns)) {
            let message = format!("`{}` has its own columns", D::NAME);
            return Err(options.span.error(message, "remove the schema, and `select` from them"));
        }
        Ok(SyntheticSource { data, schedule: RowSchedule::read(options, D::COUNT)? })
    }

    fn info(self, _settings: &Settings) -> Checked<SourceInfo> {
        let fields = D::COLUMNS.iter().map(|(name, ty)| Field::plain(*name, ty.clone(), &TimeFormat::default()));
        Ok(SourceInfo { fields: fields.collect(), bounded: self.schedule.rows.is_some(), tombstones: false })
    }

    fn open(self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        let SyntheticSource { data, schedule } = self;
        let next: u64 = saved_position(&opening)?.unwrap_or(0);
        let cursor = RowCursor { data, schedule, used: source.used.clone(), next, first: next, started: None };
        Ok(Box::new(RunningGenerator { filler: BatchFiller::new(opening.host), cursor }))
    }

    fn past(self, source: &weir_planner::Source, opening: Opening, until: &Json) -> Result<Past> {
        let schedule = RowSchedule { rows: Some(read_position(until)?), rate: None };
        Ok(Past { source: Some(SyntheticSource { schedule, ..self }.open(source, opening)?), gap: None })
    }
}

/// Reads an option that is a whole number from `min` to `max`.
pub(crate) fn read_whole_number(options: &Options, name: &'static str, min: i64, max: i64) -> Checked<Option<u64>> {
    options.read(name, |value| value.int(min, max).map(|number| number as u64))
}

/// Random numbers without state: each is a hash of the seed, the row's number and a `draw`. The draw says what the
/// number is for, so that a row's columns are independent.
#[derive(Clone, Copy)]
pub(crate) struct SeededRandom {
    seed: u64,
}

impl SeededRandom {
    pub(crate) fn read(options: &Options) -> Checked<SeededRandom> {
        Ok(SeededRandom { seed: read_whole_number(options, "seed", 0, i64::MAX)?.unwrap_or(0) })
    }

    #[inline]
    pub(crate) fn next_u64_for(self, row: u64, draw: u64) -> u64 {
        xxh3_64_with_seed(&(u128::from(row) | (u128::from(draw) << 64)).to_le_bytes(), self.seed)
    }

    /// A random number from 0 up to, but never, 1.
    #[inline]
    pub(crate) fn fraction(self, row: u64, draw: u64) -> f64 {
        (self.next_u64_for(row, draw) >> 11) as f64 / (1u64 << 53) as f64
    }
}

/// Appends `prefix` and then `number` in decimal.
#[inline]
pub(crate) fn write_label(out: &mut Vec<u8>, prefix: &[u8], number: u64) {
    out.extend_from_slice(prefix);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn make_column<D: SyntheticRows>(data: D, index: usize, rows: Range<u64>) -> ArrayRef {
    let (_, ty) = &D::COLUMNS[index];
    let mut builder = Builder::new(ty, (rows.end - rows.start) as usize);
    for row in rows {
        data.push(index, row, &mut builder);
    }
    builder.finish()
}

/// Makes the given rows. A column that is not `used` is left null.
fn make_slice<D: SyntheticRows>(data: D, rows: Range<u64>, used: &[bool]) -> Slice {
    let count = (rows.end - rows.start) as usize;
    let column = |(index, used): (usize, &bool)| -> ArrayRef {
        if *used { make_column(data, index, rows.clone()) } else { Arc::new(NullArray::new(count)) }
    };
    Slice {
        columns: used.iter().enumerate().map(column).collect(),
        partition: 0,
        locators: (0..count as u32).collect(),
        malformed: Vec::new(),
        provenance: Arc::new(SyntheticProvenance { data, first: rows.start }),
    }
}

/// Makes a rejected row again, to show it. A row's locator is its distance from row number `first`.
struct SyntheticProvenance<D> {
    data: D,
    first: u64,
}

impl<D: SyntheticRows> Provenance for SyntheticProvenance<D> {
    fn describe(&self, locator: u32) -> (String, String) {
        let row = self.first + u64::from(locator);
        let names: Vec<&str> = D::COLUMNS.iter().map(|(name, _)| *name).collect();
        let columns: Vec<_> = (0..names.len()).map(|index| make_column(self.data, index, row..row + 1)).collect();
        (format!("{}:{}", D::NAME, row + 1), row_as_json(&names, &columns, 0))
    }
}

/// How many rows are made, and how fast.
#[derive(Clone, Copy)]
struct RowSchedule {
    /// This is `None` if the source has no end.
    rows: Option<u64>,
    /// Rows a second, or `None` for as fast as they are read.
    rate: Option<u64>,
}

impl RowSchedule {
    fn read(options: &Options, count: &'static str) -> Checked<RowSchedule> {
        Ok(RowSchedule {
            rows: read_whole_number(options, count, 0, MAX_ROWS)?,
            rate: read_whole_number(options, "rate", 1, MAX_ROWS)?,
        })
    }
}

/// Makes the rows in order, at the schedule's rate.
struct RowCursor<D> {
    data: D,
    schedule: RowSchedule,
    /// Whether the flow reads each column.
    used: Vec<bool>,
    /// The number of the next row, which is the source's position.
    next: u64,
    /// The row with which this run began. The rate counts from it.
    first: u64,
    /// When this run first asked for rows. It is set only if there is a rate.
    started: Option<Instant>,
}

impl<D: SyntheticRows> RowCursor<D> {
    fn round(&mut self, budget: ReadBudget) -> ReadRound {
        let last = self.schedule.rows.unwrap_or(MAX_ROWS as u64);
        let at_once = rayon::current_num_threads() * SLICES_PER_THREAD * SLICE_ROWS as usize;
        let count = budget.rows.min(budget.memory / D::ROW_BYTES).clamp(1, at_once);
        let end = self.pace((self.next + count as u64).min(last).max(self.next), budget.wait);
        let starts: Vec<u64> = (self.next..end).step_by(SLICE_ROWS as usize).collect();
        let slice = |start: u64| make_slice(self.data, start..end.min(start + SLICE_ROWS), &self.used);
        let slices = run_tasks(starts, slice);
        self.next = end;
        ReadRound { slices, ended: end >= last, ..ReadRound::default() }
    }

    /// Waits until the rows up to `end` are due, but no longer than `wait`. Returns the end of the rows that are due.
    fn pace(&mut self, end: u64, wait: Duration) -> u64 {
        let Some(rate) = self.schedule.rate else { return end };
        let started = *self.started.get_or_insert_with(Instant::now);
        let due_after = Duration::from_secs_f64((end - self.first) as f64 / rate as f64);
        let remaining = due_after.saturating_sub(started.elapsed());
        sleep(remaining.min(wait));
        if remaining <= wait {
            return end;
        }
        let due = (started.elapsed().as_secs_f64() * rate as f64) as u64;
        (self.first + due).clamp(self.next, end)
    }
}

struct RunningGenerator<D> {
    filler: BatchFiller,
    cursor: RowCursor<D>,
}

impl<D: SyntheticRows> Source for RunningGenerator<D> {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        let mut delivery = self.filler.fill(limits, |budget| Ok(self.cursor.round(budget)))?;
        let next = self.cursor.next;
        delivery.done =
            self.cursor.schedule.rows.map(|rows| if next >= rows { 1.0 } else { next as f64 / rows as f64 });
        if !delivery.ended {
            delivery.partitions.push(Partition { id: 0, name: D::NAME.into(), caught_up: false });
        }
        Ok(delivery)
    }

    fn position(&self) -> Json {
        self.cursor.next.into()
    }

    /// No row is due before the run starts.
    fn has_reached_first_end(&self) -> bool {
        true
    }

    /// With a rate, the rows that are due count as input that is waiting to be read.
    fn extent(&self) -> Option<Extent> {
        let RowCursor { schedule, next, first, started, .. } = &self.cursor;
        let due = first.saturating_add((started.as_ref()?.elapsed().as_secs_f64() * schedule.rate? as f64) as u64);
        Some(Extent { read: *next, end: due.min(schedule.rows.unwrap_or(u64::MAX)).max(*next) })
    }
}
