//! What `set` and `--set` change. Only `timezone` and `rejects.limit` can change a run's result.

use weir_dsl::{Diagnostic, Span};

use crate::{Result, Value};
use weir_values::{TimeFormat, Zone};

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
    /// Where OpenLineage's run events go.
    pub lineage_url: Option<String>,
    pub lineage_token: Option<String>,
    pub lineage_namespace: Option<String>,
    /// None is the flow's name.
    pub lineage_job: Option<String>,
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
            lineage_url: None,
            lineage_token: None,
            lineage_namespace: None,
            lineage_job: None,
        }
    }
}

const NAMES: [&str; 15] = [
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
    "lineage.url",
    "lineage.token",
    "lineage.namespace",
    "lineage.job",
];
const SWITCH: [(&str, bool); 2] = [("auto", true), ("off", false)];
const LEAST_MEMORY: usize = 16 << 20;
/// Sums and multiples of a budget stay far from overflow.
const MOST_MEMORY: usize = 1024 << 40;

impl Settings {
    /// How a time is read where nothing else is declared.
    pub(crate) fn time_format(&self) -> TimeFormat {
        TimeFormat { zone: self.timezone.clone(), ..TimeFormat::default() }
    }

    pub(crate) fn set(&mut self, name: &str, span: Span, value: &Value) -> Result<()> {
        match name {
            "threads" => self.threads = Some(value.int(1, 256)? as usize),
            "batch.rows" => self.batch_rows = value.int(1, 1 << 30)? as usize,
            "batch.latency" => self.batch_latency = value.duration(1)?,
            "rejects.limit" => self.rejects_limit = value.share()?,
            "timezone" => self.timezone = value.zone()?,
            "memory" | "state.memory" if value.size()? > MOST_MEMORY => {
                return Err(value.wrong("a size of 1024TiB or less", "1GiB"));
            }
            "memory" if value.size()? < LEAST_MEMORY => return Err(value.wrong("a size of 16MiB or more", "1GiB")),
            "memory" => self.memory = Some(value.size()?),
            "state.memory" => self.state_memory = Some(value.size()?),
            "preagg" => self.preagg = value.one_of("choice", &SWITCH)?,
            "salting" => self.salting = value.one_of("choice", &SWITCH)?,
            "checkpoint.every" => self.checkpoint_every = Some(value.duration(1)?),
            "checkpoint.to" => self.checkpoint_to = Some(value.text()?.to_string()),
            "lineage.url" => self.lineage_url = web_address(value)?,
            "lineage.token" => self.lineage_token = unless_empty(value)?,
            "lineage.namespace" => self.lineage_namespace = unless_empty(value)?,
            "lineage.job" => self.lineage_job = unless_empty(value)?,
            _ => return Err(Diagnostic::unknown(span, "setting", name, NAMES)),
        }
        Ok(())
    }
}

/// Empty text is the default, so that `env("NAME", "")` makes a setting optional.
fn unless_empty(value: &Value) -> Result<Option<String>> {
    let text = value.text()?.trim();
    Ok((!text.is_empty()).then(|| text.to_string()))
}

fn web_address(value: &Value) -> Result<Option<String>> {
    match unless_empty(value)? {
        Some(url) if !url.starts_with("http://") && !url.starts_with("https://") => {
            Err(value.wrong("a URL that starts with http:// or https://", r#""http://localhost:5000""#))
        }
        url => Ok(url),
    }
}
