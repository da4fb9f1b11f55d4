//! The exports of `weir_exec` in release 0.1.0.
//!
//! Never edit this file to make a change pass: it stands for callers whose code we cannot edit. See `main.rs`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::{Debug, Display};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use serde_json::Value as Json;
use weir_exec::column::{Builder, Cells, Kind, conform, write_json_string};
use weir_exec::{
    Acknowledger, Connectors, Delivery, Destination, Difference, Encoder, Error, Extent, Histogram, Host, HotKey,
    Limits, Monitor, NodeReadings, Opening, Output, Partition, Phase, Provenance, Publisher, Readings, RecentReject,
    Result, RowSink, Rows, Run, Slice, Source, StageStats, Stats, TablePage, TableQuery, check_state, compare_outputs,
    encode, list_state, lock, outputs, put_range, run, run_test, spawn, stage_rows, threads,
};
use weir_planner::text::{Misfit, TimeFormat};
use weir_planner::{Column, Invocation, Plan, Settings, Sink, Test, Type};

use crate::planner::OwnCatalog;
use crate::{CloneAndDebug, SendAndSync};

// Running.

const _: fn(&Run) -> Result<Stats> = run;
const _: fn(&Settings) -> usize = threads;
const _: fn(&Plan, &Path) -> Result<String> = check_state;
const _: fn(&[u8], Range<usize>, &mut Vec<u8>) = put_range;
const _: fn(&dyn Encoder, &[Rows], fn(&[u8]) -> Result<()>) -> Result<()> = encode;
const _: fn(&str, fn() -> u8) -> Result<JoinHandle<u8>> = spawn;
const _: fn(&Mutex<[u8]>) -> MutexGuard<'_, [u8]> = lock;

all_fields!(Run<'a> {
    plan: &'a Plan,
    connectors: &'a dyn Connectors,
    host: Arc<dyn Host>,
    state: Option<&'a Path>,
    accept_state_loss: bool,
});

const _: fn(Result<u8>) -> std::result::Result<u8, Error> = |same| same;
all_variants!(Error {
    BadRow { origin: String, message: String },
    MostlyMalformed { malformed: usize, among: usize, origin: String, message: String },
    Io { action: String, source: io::Error },
    Outside { message: String, hint: String },
    Damaged { file: String, problem: String },
    WouldLoseState { report: String },
    OutputClosed,
    Spill(rocksdb::Error),
    Arrow(ArrowError),
    TooMuchText,
    Internal(String),
});
const _: fn(u8, char) -> Error = Error::outside;
const _: fn(&str, &Path, io::Error) -> Error = |verb, path, error| must_be_copy(Error::io(verb, path))(error);

fn must_be_copy<T: Copy>(value: T) -> T {
    value
}

// What connectors are given, and what they give.

all_fields!(Opening<'a> {
    settings: &'a Settings,
    host: &'a Arc<dyn Host>,
    memory: usize,
    identity: Option<String>,
    position: Option<Json>,
    has_missed_rows: bool,
});
all_fields!(Limits { rows: usize, bytes: usize, latency: Duration });
all_fields!(Extent { read: u64, end: u64 });
all_fields!(Delivery {
    slices: Vec<Slice>,
    partitions: Vec<Partition>,
    waited: Duration,
    ended: bool,
    done: Option<f64>,
});
all_fields!(Partition { id: u32, name: Arc<str>, caught_up: bool });
all_fields!(Slice {
    columns: Vec<ArrayRef>,
    partition: u32,
    locators: Vec<u32>,
    malformed: Vec<(u32, String)>,
    provenance: Arc<dyn Provenance>,
});
all_fields!(Rows { columns: Vec<ArrayRef>, count: usize, upserts: Option<BooleanBuffer> });
all_variants!(Destination { Direct(Box<dyn RowSink>), Published(Box<dyn Encoder>, Box<dyn Publisher>) });
const _: fn(Destination) -> Result<Box<dyn RowSink>> = Destination::immediate;
const _: fn(Box<dyn Fn(&Json) + Send + Sync>) -> Acknowledger = |same| same;

// Inspection.

const _: fn(&Path) -> Result<String> = list_state;
const _: fn(&Plan, &Path, &str, &dyn Connectors, &Arc<dyn Host>) -> Result<Vec<String>> = stage_rows;
const _: fn(&Plan, &dyn Connectors, &Arc<dyn Host>, i64) -> Result<Vec<Output>> = outputs;
const _: fn(&[Output], &[Output]) -> Vec<Difference> = compare_outputs;
const _: fn(&Test, &str, &dyn Connectors, &Arc<dyn Host>) -> Result<Option<Difference>> = run_test;

// Monitoring and statistics.

const _: fn(&Plan, bool) -> Arc<Monitor> = Monitor::new;
const _: fn(&Monitor) -> Readings = Monitor::read;
const _: fn(&Monitor, TableQuery, Duration) -> std::result::Result<TablePage, String> = Monitor::table;
const _: fn(&Histogram) -> Vec<(f64, u64)> = |histogram| histogram.buckets().collect();

all_variants!(Phase { Starting, Running, Ending });
all_fields!(TableQuery { node: usize, conditions: Vec<(usize, String)>, offset: usize, limit: usize });
public_fields!(TablePage { rows: Vec<String>, total: usize });
public_fields!(Histogram { count: u64, sum: Duration });
public_fields!(Readings {
    at: Instant,
    phase: Phase,
    totals: Stats,
    nodes: Vec<NodeReadings>,
    batch_time: Histogram,
    batch_latency: Histogram,
    checkpoint_time: Histogram,
    checkpoint_at: Option<Instant>,
    rejects: VecDeque<RecentReject>,
});
public_fields!(NodeReadings {
    rows_in: u64,
    rows_out: u64,
    busy: Duration,
    lag_rows: Option<u64>,
    behind_since: Option<Instant>,
    watermark: Option<i64>,
    silent: Option<(String, Duration)>,
    judged_rows: u64,
    late_rows: u64,
    late_seconds: f64,
    exchange: Option<StageStats>,
    state_keys: u64,
    state_bytes: u64,
    cache_hits: u64,
    cache_misses: u64,
    blocked: Duration,
    retries: u64,
});
public_fields!(RecentReject { time: i64, reason: &'static str, origin: String, message: String, raw: String });
public_fields!(Stats {
    rows_in: u64,
    rows_out: u64,
    late_rows: u64,
    rejected_rows: u64,
    ahead_rows: u64,
    checkpoints: u64,
    stages: Vec<StageStats>,
});
public_fields!(StageStats {
    name: String,
    rows_in: u64,
    rows_exchanged: u64,
    worker_rows: Vec<u64>,
    hot_keys: Vec<HotKey>,
    keys: u64,
});
public_fields!(HotKey { key: String, share: f64 });

// The module `column`.

const _: fn(&ArrayRef, &DataType) -> std::result::Result<ArrayRef, ArrowError> = conform;
const _: fn(&str, &mut Vec<u8>) = write_json_string;

const _: fn(&Type, usize) -> Builder = Builder::new;
const _: fn(&[Type], usize) -> Vec<Builder> = Builder::all;
const _: fn(Vec<Builder>) -> Vec<ArrayRef> = Builder::finish_all;
const _: fn(&Builder) -> &Type = Builder::ty;
const _: fn(&Builder) -> usize = Builder::rows;
const _: fn(&mut Builder, i64) = Builder::push_int;
const _: fn(&mut Builder, f64) = Builder::push_float;
const _: fn(&mut Builder, i128) = Builder::push_decimal;
const _: fn(&mut Builder, &[u8]) = Builder::push_text;
const _: fn(&mut Builder, Box<dyn FnOnce(&mut Vec<u8>)>) = Builder::push_written;
const _: fn(&mut Builder, &[u8], &TimeFormat) -> std::result::Result<(), Misfit> = Builder::push_parsed;
const _: fn(&mut Builder) -> &mut [Builder] = Builder::children;
const _: fn(&mut Builder) = Builder::close;
const _: fn(&mut Builder) = Builder::push_null;
const _: fn(&mut Builder, usize) = Builder::truncate;
const _: fn(Builder) -> ArrayRef = Builder::finish;

public_fields!(Cells { kind: Kind });
const _: fn(&dyn Array) -> Cells = Cells::new;
const _: fn(&[ArrayRef]) -> Vec<Cells> = Cells::all;
const _: fn(&Cells, usize) -> bool = Cells::is_null;
const _: fn(&Cells, usize, &mut Vec<u8>) = Cells::write_text;
const _: fn(&Cells, usize, &mut Vec<u8>) = Cells::write_json;
const _: fn(&Cells, usize) -> String = Cells::shown;

all_variants!(Kind {
    Null,
    Bool(BooleanBuffer),
    Int(ScalarBuffer<i64>),
    Timestamp(ScalarBuffer<i64>),
    Duration(ScalarBuffer<i64>),
    Date(ScalarBuffer<i32>),
    Float(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i128>, u8),
    Text(StringArray),
    List(OffsetBuffer<i32>, Box<Cells>),
    Record(Vec<(String, Cells)>),
});

implemented!(CloneAndDebug: Stats, StageStats, HotKey);
implemented!(serde::Serialize: Stats, StageStats, HotKey);
implemented!(Clone: Opening<'static>, Partition, Slice, Readings, NodeReadings, RecentReject, Histogram, Cells, Kind);
implemented!(Copy: Limits, Extent, Phase);
implemented!(PartialEq: Phase);
implemented!(Default: Extent, Delivery, NodeReadings, Histogram, Stats, StageStats);
implemented!(Display: Difference);
implemented!(Debug: Error);
implemented!(std::error::Error: Error);
implemented!(From<rocksdb::Error>: Error);
implemented!(From<ArrowError>: Error);
implemented!(SendAndSync: Error, Monitor, Readings, Delivery, Rows, Builder, Cells, Output, Difference, Run<'static>);
implemented!(Send: Destination, Box<dyn Source>);

// A caller's implementation of each trait, with only the required methods. The provided methods are pinned after it.

struct OwnHost;

impl Host for OwnHost {
    fn now(&self) -> i64 {
        0
    }

    fn warn(&self, message: &str) {
        panic!("the run gave a warning: {message}");
    }

    fn should_stop(&self) -> bool {
        false
    }

    fn progress(&self, _: &Stats, _: Option<f64>) {}

    fn committing(&self, _: &str, _: u64) {}
}

const _: fn(&OwnHost, &str, &str) = <OwnHost as Host>::diagnose;
const _: fn(&OwnHost) = <OwnHost as Host>::retrying;
const _: fn(&OwnHost) -> Option<Arc<Monitor>> = <OwnHost as Host>::monitor;
const _: fn(&OwnHost) = <OwnHost as Host>::economize;

/// Gives three rows of a user and an amount, and ends.
struct OwnSource;

impl Source for OwnSource {
    fn poll(&mut self, _: Limits) -> Result<Delivery> {
        let mut columns = Builder::all(&[Type::String, Type::Int], 3);
        for (user, amount) in [("a", 1), ("b", 2), ("a", 3)] {
            columns[0].push_text(user.as_bytes());
            columns[1].push_int(amount);
        }
        let slice = Slice {
            columns: Builder::finish_all(columns),
            partition: 0,
            locators: vec![0, 1, 2],
            malformed: Vec::new(),
            provenance: Arc::new(OwnSource),
        };
        Ok(Delivery { slices: vec![slice], ended: true, ..Delivery::default() })
    }

    fn position(&self) -> Json {
        Json::Null
    }
}

const _: fn(&OwnSource) -> Option<Acknowledger> = <OwnSource as Source>::acknowledger;
const _: fn(&OwnSource) -> Option<Extent> = <OwnSource as Source>::extent;

impl Provenance for OwnSource {
    fn describe(&self, locator: u32) -> (String, String) {
        (format!("row {locator}"), String::new())
    }
}

/// Collects rows as lines of text, in both of the ways in which a sink can take them.
#[derive(Clone, Default)]
struct OwnSink {
    text: Arc<Mutex<Vec<u8>>>,
}

impl Encoder for OwnSink {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let columns = Cells::all(&rows.columns);
        for row in 0..rows.count {
            for column in &columns {
                column.write_text(row, out);
                out.push(b';');
            }
            out.push(b'\n');
        }
    }
}

impl RowSink for OwnSink {
    fn write(&mut self, rows: &[Rows]) -> Result<()> {
        encode(self, rows, |bytes| {
            lock(&self.text).extend_from_slice(bytes);
            Ok(())
        })
    }
}

const _: fn(&mut OwnSink) -> Result<()> = <OwnSink as RowSink>::flush;
const _: fn(&mut OwnSink, bool) -> Result<()> = <OwnSink as RowSink>::finish;
const _: fn(&OwnSink) -> bool = <OwnSink as RowSink>::forgets;

impl Publisher for OwnSink {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        lock(&self.text).extend_from_slice(bytes);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn publish(&mut self, _: u64, file: &Path, _: bool) -> Result<()> {
        Publisher::write(self, &std::fs::read(file).map_err(Error::io("read", file))?)
    }

    fn position(&self) -> Json {
        Json::Null
    }
}

const _: fn(&mut OwnSink) -> Result<()> = <OwnSink as Publisher>::resume;

/// Opens an `OwnSource` for any source. The sink called `direct` takes rows, and any other takes encoded bytes.
#[derive(Default)]
struct OwnConnectors {
    direct: OwnSink,
    published: OwnSink,
}

impl Connectors for OwnConnectors {
    fn source(&self, _: &weir_planner::Source, _: Opening) -> Result<Box<dyn Source>> {
        Ok(Box::new(OwnSource))
    }

    fn sink(&self, sink: &Sink, _: &[Column], _: Opening) -> Result<Destination> {
        if sink.options.as_ref().is_some_and(|options| options.kind == "direct") {
            return Ok(Destination::Direct(Box::new(self.direct.clone())));
        }
        Ok(Destination::Published(Box::new(self.published.clone()), Box::new(self.published.clone())))
    }
}

#[test]
fn a_caller_plans_and_runs_a_flow_with_its_own_catalog_connectors_and_host() {
    let text = "let totals = source own() { user: string, amount: int } | keyBy user | reduce total = sum(amount)\n\
                totals | sink direct()\n\
                totals | sink published()";
    let invocation = Invocation {
        text,
        folder: Path::new(""),
        params: &[],
        settings: &[],
        environment: &|_| None,
        secrets: &RefCell::default(),
    };
    let plan = weir_planner::plan(&invocation, &OwnCatalog).unwrap().plan;

    let folder = tempfile::tempdir().unwrap();
    for state in [None, Some(folder.path())] {
        let connectors = OwnConnectors::default();
        let host = Arc::new(OwnHost);
        let stats = run(&Run { plan: &plan, connectors: &connectors, host, state, accept_state_loss: false }).unwrap();

        assert_eq!(stats.rows_in, 3);
        for sink in [connectors.direct, connectors.published] {
            assert_eq!(String::from_utf8_lossy(&lock(&sink.text)), "a;4;\nb;2;\n");
        }
    }
}
