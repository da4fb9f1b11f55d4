//! What `set` and `--set` change. Only `timezone` and `rejects.limit` can change a run's result.

use weir_dsl::{Diagnostic, Span};

use crate::text::Zone;
use crate::{Result, Value};

#[derive(Clone, Debug)]
pub struct Settings {
    /// None is every core.
    pub threads: Option<usize>,
    pub batch_rows: usize,
    /// Microseconds.
    pub batch_latency: i64,
    pub rejects_limit: f64,
    pub timezone: Zone,
    /// None is 1 GiB, or less under a lower cgroup limit.
    pub memory: Option<usize>,
    /// The part of `memory` for keyed state; None derives it.
    pub state_memory: Option<usize>,
    pub preagg: bool,
    pub salting: bool,
    /// Microseconds. None depends on whether a sink waits for checkpoints.
    pub checkpoint_every: Option<i64>,
    pub checkpoint_to: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            threads: None,
            batch_rows: 1 << 20,
            batch_latency: 100_000,
            rejects_limit: 0.5,
            timezone: Zone::default(),
            memory: None,
            state_memory: None,
            preagg: true,
            salting: true,
            checkpoint_every: None,
            checkpoint_to: None,
        }
    }
}

const NAMES: [&str; 11] = [
    "threads",
    "batch.rows",
    "batch.latency",
    "rejects.limit",
    "timezone",
    "memory",
    "state.memory",
    "preagg",
    "salting",
    "checkpoint.every",
    "checkpoint.to",
];
const SWITCH: [(&str, bool); 2] = [("auto", true), ("off", false)];
const LEAST_MEMORY: usize = 16 << 20;

impl Settings {
    pub(crate) fn set(&mut self, name: &str, span: Span, value: &Value) -> Result<()> {
        match name {
            "threads" => self.threads = Some(value.int(1, 256)? as usize),
            "batch.rows" => self.batch_rows = value.int(1, 1 << 30)? as usize,
            "batch.latency" => self.batch_latency = value.duration(1)?,
            "rejects.limit" => self.rejects_limit = value.share()?,
            "timezone" => self.timezone = value.zone()?,
            "memory" if value.size()? < LEAST_MEMORY => return Err(value.wrong("a size of 16MiB or more", "1GiB")),
            "memory" => self.memory = Some(value.size()?),
            "state.memory" => self.state_memory = Some(value.size()?),
            "preagg" => self.preagg = value.one_of("choice", &SWITCH)?,
            "salting" => self.salting = value.one_of("choice", &SWITCH)?,
            "checkpoint.every" => self.checkpoint_every = Some(value.duration(1)?),
            "checkpoint.to" => self.checkpoint_to = Some(value.text()?.to_string()),
            _ => return Err(Diagnostic::unknown(span, "setting", name, NAMES)),
        }
        Ok(())
    }
}
