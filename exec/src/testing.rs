//! What this crate's tests share.

use std::cell::RefCell;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::{ArrayRef, StringArray, TimestampMicrosecondArray};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value as Json;
use weir_planner::{Catalog, Column, Field, Invocation, Options, Settings, SinkInfo, SourceInfo, UTC};

use crate::data::column::Cells;
use crate::interfaces::*;
use crate::operators::Start;
use crate::parallel::lock;
use crate::runtime::{Engine, new_environment};
use crate::{Provenance, Result, Stats};

type Checked<T> = std::result::Result<T, weir_dsl::Diagnostic>;

const SECOND: i64 = 1_000_000;

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// Flips some bits of one byte, or with none given cuts the bytes off before it.
pub fn damage(bytes: &mut Vec<u8>, at: usize, flipped: Option<u8>) {
    let at = at % bytes.len();
    match flipped {
        Some(bits) => bytes[at] ^= bits,
        None => bytes.truncate(at),
    }
}

/// A clock that only tests move, and the warnings so far.
#[derive(Default)]
pub struct Bench {
    pub now: AtomicI64,
    pub warnings: Mutex<Vec<String>>,
    /// What sinks have been given, a row to a line.
    output: Arc<Mutex<Vec<String>>>,
}

impl Host for Bench {
    fn now(&self) -> i64 {
        self.now.load(Relaxed)
    }

    fn warn(&self, message: &str) {
        lock(&self.warnings).push(message.into());
    }

    fn should_stop(&self) -> bool {
        false
    }

    fn progress(&self, _: &Stats, _: Option<f64>) {}

    fn committing(&self, _: &str, _: u64) {}
}

impl Catalog for Bench {
    fn source(&self, options: &Options, declared: Option<Vec<Field>>, _: &Settings) -> Checked<SourceInfo> {
        Ok(SourceInfo { fields: declared.unwrap(), bounded: options.kind == "clock", tombstones: false })
    }

    fn sink(&self, _: &Options, _: &[Column]) -> Checked<SinkInfo> {
        Ok(SinkInfo { by_key: false })
    }
}

/// `source clock()` is bounded, and gives one row: the key `a`, and the time at which it was opened.
impl Connectors for Bench {
    fn source(&self, _: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        Ok(Box::new(OneRow(opening.host.now() / SECOND)))
    }

    fn sink(&self, _: &weir_planner::Sink, _: &[Column], _: Opening) -> Result<Destination> {
        Ok(Destination::Direct(Box::new(Lines(self.output.clone()))))
    }
}

struct OneRow(i64);

impl Source for OneRow {
    fn poll(&mut self, _: Limits) -> Result<Delivery> {
        Ok(Delivery { slices: vec![slice(0, &[("a", self.0)])], ended: true, ..Delivery::default() })
    }

    fn position(&self) -> Json {
        Json::Null
    }
}

struct Lines(Arc<Mutex<Vec<String>>>);

impl RowSink for Lines {
    fn write(&mut self, all: &[Rows]) -> Result<()> {
        for (rows, row) in all.iter().flat_map(|rows| (0..rows.count).map(move |row| (rows, row))) {
            let sign = rows.upserts.as_ref().map_or("", |upserts| if upserts.value(row) { "+" } else { "-" });
            let cells: Vec<String> = Cells::all(&rows.columns).iter().map(|cells| cells.shown(row)).collect();
            lock(&self.0).push(format!("{sign}{}", cells.join(" ")));
        }
        Ok(())
    }
}

struct Nowhere;

impl Provenance for Nowhere {
    fn describe(&self, locator: u32) -> (String, String) {
        (format!("row {locator}"), String::new())
    }
}

/// Rows of `{ k: string, ts: timestamp }`, with times in seconds.
pub fn slice(partition: u32, rows: &[(&str, i64)]) -> Slice {
    let keys = StringArray::from_iter_values(rows.iter().map(|row| row.0));
    let times = TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.1 * SECOND)).with_timezone(UTC);
    let (columns, locators): (Vec<ArrayRef>, _) =
        (vec![Arc::new(keys), Arc::new(times)], (0..rows.len() as u32).collect());
    Slice { columns, partition, locators, malformed: Vec::new(), provenance: Arc::new(Nowhere) }
}

/// An engine that is fed by hand.
pub struct Trial<'a> {
    pub bench: &'a Bench,
    pub engine: Engine<'a>,
}

impl Trial<'_> {
    /// Plans `stages` after an unbounded source of [`slice`]'s columns, and hands the engine to `test`.
    pub fn of(prelude: &str, stages: &str, test: impl FnOnce(&mut Trial)) {
        let (bench, secrets) = (Arc::new(Bench::default()), RefCell::default());
        let text = &format!("{prelude}\nsource topic() {{ k: string, ts: timestamp }} | {stages}");
        let folder = Path::new("");
        let invocation =
            Invocation { text, folder, params: &[], settings: &[], environment: &|_| None, secrets: &secrets };
        let plan = weir_planner::plan(&invocation, &*bench).unwrap().plan;
        let host: Arc<dyn Host> = bench.clone();
        let env = new_environment(&plan.settings, &*bench, &host, None, false);
        let mut starts = Start::all(&plan, &env).unwrap();
        starts.last_mut().unwrap().sink = Some(Box::new(Lines(bench.output.clone())));
        test(&mut Trial { bench: &bench, engine: Engine::new(&plan, &env, starts).unwrap() });
    }

    /// The source listens for `seconds` and brings `slices`. `caught_up` has a flag for each partition.
    pub fn listen(&mut self, seconds: i64, slices: Vec<Slice>, caught_up: &[bool]) -> Vec<String> {
        let partition = |(id, caught_up): (u32, &bool)| Partition {
            id,
            name: format!("partition {id}").into(),
            caught_up: *caught_up,
        };
        let (partitions, waited) = ((0..).zip(caught_up).map(partition).collect(), Duration::from_secs(seconds as u64));
        self.bench.now.fetch_add(seconds * SECOND, Relaxed);
        self.engine.deliver(0, Delivery { slices, partitions, waited, ..Delivery::default() }).unwrap();
        std::mem::take(&mut *lock(&self.bench.output))
    }

    /// Time passes while the source is not being asked, as behind a slow sink.
    pub fn stall(&mut self, seconds: i64) -> Vec<String> {
        self.bench.now.fetch_add(seconds * SECOND, Relaxed);
        self.engine.tick().unwrap();
        std::mem::take(&mut *lock(&self.bench.output))
    }
}
