//! Made-up sales. A row depends only on its number and the seed, so any range can be made on any thread, in any run.

use std::ops::Range;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, NullArray};
use rayon::prelude::*;
use serde_json::Value as Json;
use weir_exec::column::Builder;
use weir_exec::{Delivery, Limits, Opening, Partition, Provenance, Result, Slice, Source};
use weir_planner::text::TimeFormat;
use weir_planner::{Field, Options, SourceInfo, Type, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::batching::{Batching, Budget, Round};
use super::origin::row_as_json;
use crate::{Checked, saved_position, unchecked};

const NAME: &str = "generate";
const COLUMNS: [(&str, Type); 5] = [
    ("user_id", Type::String),
    ("category", Type::String),
    ("product", Type::String),
    ("amount", Type::Decimal(12, 2)),
    ("ts", Type::Timestamp),
];
/// 2026-01-01, in milliseconds.
const FIRST_TIME: u64 = 1_767_225_600_000;
/// Keeps every time before the year 9999.
const MOST_ROWS: i64 = 10_000_000_000_000;
const SLICE_ROWS: u64 = 1 << 14;
const SLICES_PER_THREAD: usize = 4;
const ROW_BYTES: usize = 72;

pub fn check(options: &Options, has_schema: bool) -> Checked<SourceInfo> {
    let example = "generate(sales, rows: 1000000, keys: 1000)";
    options.expect(1, &["rows", "keys", "hot", "rate", "seed", "key"], example)?;
    options.positional[0].one_of("data set", &[("sales", ())])?;
    if has_schema {
        return Err(options.span.error("`generate` has its own columns", "remove the schema, and `select` from them"));
    }
    let fields = COLUMNS.map(|(name, ty)| Field::plain(name, ty, &TimeFormat::default())).to_vec();
    Ok(SourceInfo { fields, bounded: Sales::read(options)?.rows.is_some(), tombstones: false })
}

pub fn open(source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
    let sales = Sales::read(&source.options).map_err(unchecked)?;
    let next = saved_position(&opening)?.unwrap_or(0);
    let cursor = Cursor { sales, used: source.used.clone(), next, first: next, started: None };
    Ok(Box::new(Generator { batching: Batching::new(opening.host), cursor }))
}

#[derive(Clone, Copy)]
struct Sales {
    rows: Option<u64>,
    /// Rows a second.
    rate: Option<u64>,
    keys: u64,
    hot: f64,
    seed: u64,
}

/// What a random number is for, so that a row's columns are independent.
#[derive(Clone, Copy)]
enum Draw {
    Hot,
    User,
    Product,
    Amount,
    Jitter,
}

impl Sales {
    fn read(options: &Options) -> Checked<Sales> {
        let whole = |name, least, most| options.read(name, |value| value.int(least, most).map(|number| number as u64));
        Ok(Sales {
            rows: whole("rows", 0, MOST_ROWS)?,
            rate: whole("rate", 1, MOST_ROWS)?,
            keys: whole("keys", 1, MOST_ROWS)?.unwrap_or(1000),
            hot: options.read("hot", Value::share)?.unwrap_or(0.0),
            seed: whole("seed", 0, i64::MAX)?.unwrap_or(0),
        })
    }

    #[inline]
    fn random(&self, row: u64, draw: Draw) -> u64 {
        xxh3_64_with_seed(&(u128::from(row) | ((draw as u128) << 64)).to_le_bytes(), self.seed)
    }

    /// From 0 up to, but never, 1.
    #[inline]
    fn fraction(&self, row: u64, draw: Draw) -> f64 {
        (self.random(row, draw) >> 11) as f64 / (1u64 << 53) as f64
    }

    fn user(&self, row: u64) -> u64 {
        if self.fraction(row, Draw::Hot) < self.hot { 0 } else { 1 + self.random(row, Draw::User) % self.keys }
    }

    fn product(&self, row: u64) -> u64 {
        let fraction = self.fraction(row, Draw::Product);
        (fraction * fraction * fraction * 20_000.0) as u64
    }

    fn column(&self, place: usize, rows: Range<u64>) -> ArrayRef {
        let mut builder = Builder::new(&COLUMNS[place].1, (rows.end - rows.start) as usize);
        for row in rows {
            match place {
                0 => push_label(&mut builder, b"u", self.user(row)),
                1 => push_label(&mut builder, b"cat", self.product(row) % 50),
                2 => push_label(&mut builder, b"sku", self.product(row)),
                3 => builder.push_decimal((1 + self.random(row, Draw::Amount) % 99_999).into()),
                _ => builder.push_int((FIRST_TIME + row * 4 + self.random(row, Draw::Jitter) % 3000) as i64 * 1000),
            }
        }
        builder.finish()
    }

    fn slice(self, rows: Range<u64>, used: &[bool]) -> Slice {
        let count = (rows.end - rows.start) as usize;
        let column = |(place, used): (usize, &bool)| -> ArrayRef {
            if *used { self.column(place, rows.clone()) } else { Arc::new(NullArray::new(count)) }
        };
        Slice {
            columns: used.iter().enumerate().map(column).collect(),
            partition: 0,
            locators: (0..count as u32).collect(),
            malformed: Vec::new(),
            provenance: Arc::new(SalesOrigin { sales: self, first: rows.start }),
        }
    }
}

#[inline]
fn push_label(builder: &mut Builder, prefix: &[u8], number: u64) {
    builder.push_written(|out| {
        out.extend_from_slice(prefix);
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    });
}

struct SalesOrigin {
    sales: Sales,
    first: u64,
}

impl Provenance for SalesOrigin {
    fn describe(&self, locator: u32) -> (String, String) {
        let row = self.first + u64::from(locator);
        let columns: Vec<_> = (0..COLUMNS.len()).map(|place| self.sales.column(place, row..row + 1)).collect();
        (format!("{NAME}:{}", row + 1), row_as_json(&COLUMNS.map(|(name, _)| name), &columns, 0))
    }
}

struct Cursor {
    sales: Sales,
    used: Vec<bool>,
    next: u64,
    /// The row and the time at which this run began, from which the rate counts.
    first: u64,
    started: Option<Instant>,
}

impl Cursor {
    fn round(&mut self, budget: Budget) -> Round {
        let last = self.sales.rows.unwrap_or(MOST_ROWS as u64);
        let at_once = rayon::current_num_threads() * SLICES_PER_THREAD * SLICE_ROWS as usize;
        let count = budget.rows.min(budget.memory / ROW_BYTES).clamp(1, at_once);
        let end = self.pace((self.next + count as u64).min(last).max(self.next), budget.wait);
        let starts: Vec<u64> = (self.next..end).step_by(SLICE_ROWS as usize).collect();
        let slice = |start: u64| self.sales.slice(start..end.min(start + SLICE_ROWS), &self.used);
        let slices = starts.into_par_iter().map(slice).collect();
        self.next = end;
        Round { slices, ended: end >= last, ..Round::default() }
    }

    /// Waits until the rows up to `end` are due, but no longer than `wait`. Gives the end of those that are.
    fn pace(&mut self, end: u64, wait: Duration) -> u64 {
        let Some(rate) = self.sales.rate else { return end };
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

struct Generator {
    batching: Batching,
    cursor: Cursor,
}

impl Source for Generator {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        let mut delivery = self.batching.fill(limits, |budget| Ok(self.cursor.round(budget)))?;
        let Cursor { sales, next, .. } = self.cursor;
        delivery.done = sales.rows.map(|rows| if next >= rows { 1.0 } else { next as f64 / rows as f64 });
        if !delivery.ended {
            delivery.partitions.push(Partition { id: 0, name: NAME.into(), caught_up: false });
        }
        Ok(delivery)
    }

    fn position(&self) -> Json {
        self.cursor.next.into()
    }
}
