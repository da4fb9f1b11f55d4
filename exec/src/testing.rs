//! Support for this crate's tests: settings for proptest, a fake host, and an engine that a test drives by hand.
//!
//! Nothing here reads the real clock or sleeps, so a test gives the same result every time.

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
use crate::operators::NodeStart;
use crate::parallel::lock;
use crate::runtime::{Engine, new_environment};
use crate::{
    Connectors, Delivery, Destination, Host, Limits, Opening, Partition, Provenance, Result, RowSink, Rows, Slice,
    Source, Stats,
};

type PlanResult<T> = std::result::Result<T, weir_dsl::Diagnostic>;

/// One second, in microseconds.
const SECOND: i64 = 1_000_000;

/// A configuration under which proptest tries the same cases in every run, and writes no file of failures.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// Corrupts `bytes` at the index `at`, which is taken modulo their length. With `flipped`, those bits of the byte are
/// flipped. Without, the bytes are truncated just before it.
pub(crate) fn damage(bytes: &mut Vec<u8>, at: usize, flipped: Option<u8>) {
    let at = at % bytes.len();
    match flipped {
        Some(bits) => bytes[at] ^= bits,
        None => bytes.truncate(at),
    }
}

/// Stands in for all that is around the engine: the host, the planner's catalog, and the connectors.
#[derive(Default)]
pub(crate) struct TestHost {
    /// The wall clock in microseconds, which only the test moves.
    pub now: AtomicI64,
    pub warnings: Mutex<Vec<String>>,
    /// The rows that sinks have been given, as [`LineSink`] prints them.
    output: Arc<Mutex<Vec<String>>>,
}

impl Host for TestHost {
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

impl Catalog for TestHost {
    fn source(&self, options: &Options, declared: Option<Vec<Field>>, _: &Settings) -> PlanResult<SourceInfo> {
        Ok(SourceInfo { fields: declared.unwrap(), bounded: options.kind == "clock", tombstones: false })
    }

    fn sink(&self, _: &Options, _: &[Column]) -> PlanResult<SinkInfo> {
        Ok(SinkInfo { by_key: false })
    }
}

/// Whatever the flow names, a source is opened as a [`ClockSource`] and a sink as a [`LineSink`].
impl Connectors for TestHost {
    fn source(&self, _: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        Ok(Box::new(ClockSource { opened_at_second: opening.host.now() / SECOND }))
    }

    fn sink(&self, _: &weir_planner::Sink, _: &[Column], _: Opening) -> Result<Destination> {
        Ok(Destination::Direct(Box::new(LineSink { lines: self.output.clone() })))
    }
}

/// The bounded source `clock()`. It gives one row: the key `a`, and the time at which it was opened.
struct ClockSource {
    opened_at_second: i64,
}

impl Source for ClockSource {
    fn poll(&mut self, _: Limits) -> Result<Delivery> {
        Ok(Delivery { slices: vec![slice(0, &[("a", self.opened_at_second)])], ended: true, ..Delivery::default() })
    }

    fn position(&self) -> Json {
        Json::Null
    }
}

/// Prints each row as its cells with spaces between them. A table's change starts with `+` or `-`.
struct LineSink {
    lines: Arc<Mutex<Vec<String>>>,
}

impl RowSink for LineSink {
    fn write(&mut self, all: &[Rows]) -> Result<()> {
        for rows in all {
            for row in 0..rows.count {
                let sign = rows.upserts.as_ref().map_or("", |upserts| if upserts.value(row) { "+" } else { "-" });
                let cells: Vec<String> = Cells::all(&rows.columns).iter().map(|cells| cells.shown(row)).collect();
                lock(&self.lines).push(format!("{sign}{}", cells.join(" ")));
            }
        }
        Ok(())
    }
}

/// Gives a row no origin but its number in the slice.
struct RowNumberProvenance;

impl Provenance for RowNumberProvenance {
    fn describe(&self, locator: u32) -> (String, String) {
        (format!("row {locator}"), String::new())
    }
}

/// Makes a slice with the columns `{ k: string, ts: timestamp }`, from keys and times in seconds.
pub(crate) fn slice(partition: u32, rows: &[(&str, i64)]) -> Slice {
    let keys = StringArray::from_iter_values(rows.iter().map(|(key, _)| *key));
    let times =
        TimestampMicrosecondArray::from_iter_values(rows.iter().map(|(_, second)| second * SECOND)).with_timezone(UTC);
    let columns: Vec<ArrayRef> = vec![Arc::new(keys), Arc::new(times)];
    let locators = (0..rows.len() as u32).collect();
    Slice { columns, partition, locators, malformed: Vec::new(), provenance: Arc::new(RowNumberProvenance) }
}

/// An engine whose input and clock a test drives by hand.
pub(crate) struct TestEngine<'a> {
    pub host: &'a TestHost,
    pub engine: Engine<'a>,
}

impl TestEngine<'_> {
    /// Plans a flow and calls `test` with its engine. The flow is `prelude`, and then `stages` after an unbounded
    /// source with the columns of [`slice`].
    pub(crate) fn with_flow(prelude: &str, stages: &str, test: impl FnOnce(&mut TestEngine)) {
        let host = Arc::new(TestHost::default());
        let secrets = RefCell::default();
        let text = &format!("{prelude}\nsource topic() {{ k: string, ts: timestamp }} | {stages}");
        let folder = Path::new("");
        let invocation =
            Invocation { text, folder, params: &[], settings: &[], environment: &|_| None, secrets: &secrets };
        let plan = weir_planner::FlowPlan::new(&invocation, &*host).unwrap().0.physical;

        let dyn_host: Arc<dyn Host> = host.clone();
        let env = new_environment(&plan.settings, &*host, &dyn_host, None, false);
        let mut starts = NodeStart::for_plan(&plan, &env).unwrap();
        starts.last_mut().unwrap().sink = Some(Box::new(LineSink { lines: host.output.clone() }));
        test(&mut TestEngine { host: &host, engine: Engine::new(&plan, &env, starts).unwrap() });
    }

    /// Lets the source wait for `seconds` and then deliver `slices`. `caught_up` has a flag for each of the source's
    /// partitions. Returns the rows that this makes the flow write.
    pub(crate) fn deliver_after(&mut self, seconds: i64, slices: Vec<Slice>, caught_up: &[bool]) -> Vec<String> {
        let partition = |(id, caught_up): (u32, &bool)| Partition {
            id,
            name: format!("partition {id}").into(),
            caught_up: *caught_up,
        };
        let partitions = (0..).zip(caught_up).map(partition).collect();
        let waited = Duration::from_secs(seconds as u64);

        self.host.now.fetch_add(seconds * SECOND, Relaxed);
        self.engine.deliver(0, Delivery { slices, partitions, waited, ..Delivery::default() }).unwrap();
        std::mem::take(&mut *lock(&self.host.output))
    }

    /// Lets `seconds` pass in which the source is not polled, as behind a slow sink. Returns the rows that this makes
    /// the flow write.
    pub(crate) fn tick_after(&mut self, seconds: i64) -> Vec<String> {
        self.host.now.fetch_add(seconds * SECOND, Relaxed);
        self.engine.tick().unwrap();
        std::mem::take(&mut *lock(&self.host.output))
    }
}

/// Makes an ordered table whose rows stay in memory.
pub(crate) fn ordered_table() -> std::sync::Arc<crate::state::OrderedTable> {
    crate::state::StateStore::new(1 << 30, crate::state::SpillStore::new(None, 0)).add_ordered_table(0, false)
}
