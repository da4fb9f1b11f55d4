//! Runs flows inside this process, over rows that are in memory already.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value as Json;
use weir_connectors::Builtin;
use weir_exec::{Connectors, Delivery, Destination, Host, Limits, Opening, Result, Run, Slice, Source, Stats};
use weir_planner::{Column, Invocation, Op, Plan, Sink};

pub const ROWS: u64 = 1_000_000;
pub const SCHEMA: &str =
    "{ user_id: string, category: string, product: string, amount: decimal(12, 2), ts: timestamp }";
const MEMORY: usize = 8 << 30;

struct Quiet;

impl Host for Quiet {
    fn now(&self) -> i64 {
        UNIX_EPOCH.elapsed().unwrap().as_micros() as i64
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

pub fn plan(text: &str) -> Plan {
    let settings = &[("threads".into(), "1".into()), ("memory".into(), format!("{MEMORY}B"))];
    let (folder, secrets) = (Path::new(""), &RefCell::default());
    let invocation = Invocation { text, folder, params: &[], settings, environment: &|_| None, secrets };
    // Sources use rayon before the engine has said how many threads there are.
    _ = rayon::ThreadPoolBuilder::new().num_threads(1).build_global();
    weir_planner::plan(&invocation, &Builtin).unwrap().plan
}

pub fn run(plan: &Plan, connectors: &dyn Connectors, state: Option<&Path>) -> Stats {
    weir_exec::run(&Run { plan, connectors, host: Arc::new(Quiet), state, accept_state_loss: false }).unwrap()
}

/// All the rows of a plan's source, given out in one delivery, and only once for each state.
pub struct Decoded(Vec<Slice>);

impl Decoded {
    pub fn of(plan: &Plan) -> Decoded {
        let Op::Source(source) = &plan.nodes[0].op else { panic!("a plan starts with its source") };
        let host: Arc<dyn Host> = Arc::new(Quiet);
        let opening = Opening {
            settings: &plan.settings,
            host: &host,
            memory: MEMORY,
            identity: None,
            position: None,
            has_missed_rows: false,
        };
        let (mut source, mut slices) = (Builtin.source(source, opening).unwrap(), Vec::new());
        loop {
            let delivery =
                source.poll(Limits { rows: 1 << 20, bytes: MEMORY, latency: Duration::from_secs(1) }).unwrap();
            slices.extend(delivery.slices);
            if delivery.ended {
                return Decoded(slices);
            }
        }
    }
}

impl Connectors for Decoded {
    fn source(&self, _: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        let is_unread = opening.position != Some(true.into());
        Ok(Box::new(Decoded(self.0.iter().filter(|_| is_unread).cloned().collect())))
    }

    fn sink(&self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        Builtin.sink(sink, columns, opening)
    }
}

impl Source for Decoded {
    fn poll(&mut self, _: Limits) -> Result<Delivery> {
        Ok(Delivery { slices: std::mem::take(&mut self.0), ended: true, ..Delivery::default() })
    }

    fn position(&self) -> Json {
        self.0.is_empty().into()
    }
}
