//! Runs flows inside this process, over rows that are in memory already.
//!
//! It calls the planner and the engine directly, since the library has no way to replace a flow's source.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Json;
use weir_connectors::Builtin;
use weir_exec::{Connectors, Delivery, Destination, Host, Limits, Opening, Result, Run, Slice, Source, Stats};
use weir_planner::{Column, Invocation, Op, Plan, Sink};

/// The number of rows in every benchmark.
pub(crate) const ROWS: u64 = 1_000_000;
/// The columns of the generated sales, as a file source declares them.
pub(crate) const SCHEMA: &str =
    "{ user_id: string, category: string, product: string, amount: decimal(12, 2), ts: timestamp }";
/// The memory budget, which is so large that no state is spilled.
const MEMORY_BYTES: usize = 8 << 30;

/// A host that shows nothing. A warning panics, since the flow may then not be doing the work that is meant.
struct BenchmarkHost;

impl Host for BenchmarkHost {
    fn now(&self) -> i64 {
        weir::internal::wall_clock()
    }

    fn warn(&self, message: &str) {
        panic!("a benchmark gave a warning: {message}");
    }

    fn should_stop(&self) -> bool {
        false
    }

    fn progress(&self, _: &Stats, _: Option<f64>) {}

    fn committing(&self, _: &str, _: u64) {}
}

/// Plans a flow to run on one thread.
pub(crate) fn plan(text: &str) -> Plan {
    let settings = &[("threads".into(), "1".into()), ("memory".into(), format!("{MEMORY_BYTES}B"))];
    let folder = Path::new("");
    let secrets = &RefCell::default();
    let invocation = Invocation { text, folder, params: &[], settings, environment: &|_| None, secrets };
    // `DecodedRows::of` uses the worker pool before any run has sized it, so it is sized here.
    _ = rayon::ThreadPoolBuilder::new().num_threads(1).build_global();
    weir_planner::plan(&invocation, &Builtin).unwrap().plan
}

pub(crate) fn run(plan: &Plan, connectors: &dyn Connectors, state: Option<&Path>) -> Stats {
    weir_exec::run(&Run { plan, connectors, host: Arc::new(BenchmarkHost), state, accept_state_loss: false }).unwrap()
}

/// All the rows of a plan's source, in memory. They stand in for that source, and are given out in one delivery.
///
/// The source's position says whether they have been given out, so a run that restores a checkpoint gets no rows.
pub(crate) struct DecodedRows {
    slices: Vec<Slice>,
}

impl DecodedRows {
    /// Reads the source at the start of `plan` to its end.
    pub(crate) fn of(plan: &Plan) -> DecodedRows {
        let Op::Source(source) = &plan.nodes[0].op else { panic!("a plan starts with its source") };
        let host: Arc<dyn Host> = Arc::new(BenchmarkHost);
        let opening = Opening {
            settings: &plan.settings,
            host: &host,
            memory: MEMORY_BYTES,
            identity: None,
            position: None,
            has_missed_rows: false,
        };
        let mut source = Builtin.source(source, opening).unwrap();

        let mut slices = Vec::new();
        loop {
            let delivery =
                source.poll(Limits { rows: 1 << 20, bytes: MEMORY_BYTES, latency: Duration::from_secs(1) }).unwrap();
            slices.extend(delivery.slices);
            if delivery.ended {
                return DecodedRows { slices };
            }
        }
    }
}

impl Connectors for DecodedRows {
    fn source(&self, _: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        let is_unread = opening.position != Some(true.into());
        let slices = if is_unread { self.slices.clone() } else { Vec::new() };
        Ok(Box::new(DecodedRows { slices }))
    }

    fn sink(&self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        Builtin.sink(sink, columns, opening)
    }
}

impl Source for DecodedRows {
    fn poll(&mut self, _: Limits) -> Result<Delivery> {
        Ok(Delivery { slices: std::mem::take(&mut self.slices), ended: true, ..Delivery::default() })
    }

    fn position(&self) -> Json {
        self.slices.is_empty().into()
    }
}
