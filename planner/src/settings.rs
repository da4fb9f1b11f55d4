//! The settings of a run, which a flow changes with `set` and the command line with `--set`.
//!
//! Only `timezone` and `rejects.limit` can change a run's result. The others change its speed, its use of memory, or
//! where it stores and reports things.

use weir_dsl::{Diagnostic, Span};
use weir_values::{TimeFormat, Zone};

use crate::{Result, Value};

/// The value of every setting. A field has its setting's name, with `_` in place of `.`.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The number of worker threads. `None` means one for each core.
    pub threads: Option<usize>,
    /// The largest number of rows in a batch.
    pub batch_rows: usize,
    /// The longest time for which a batch is gathered, in microseconds.
    pub batch_latency: i64,
    /// The share of malformed rows, from 0 to 1, above which the run stops.
    pub rejects_limit: f64,
    /// The zone of times that are written without an offset, and of the calendar that windows and functions follow.
    pub timezone: Zone,
    /// The memory budget in bytes. `None` means 1 GiB, or less under a lower cgroup limit.
    pub memory: Option<usize>,
    /// The part of `memory` that keyed state may use, in bytes. `None` derives it from `memory`.
    pub state_memory: Option<usize>,
    /// Whether rows may be pre-aggregated before they are routed by key.
    pub preagg: bool,
    /// Whether the rows of a hot key may be spread over several threads.
    pub salting: bool,
    /// The time between checkpoints, in microseconds. With `None`, it depends on whether a sink waits for checkpoints.
    pub checkpoint_every: Option<i64>,
    /// The URL of an object store to which checkpoints are copied.
    pub checkpoint_to: Option<String>,
    /// The URL to which OpenLineage run events are sent.
    pub lineage_url: Option<String>,
    /// The bearer token that is sent with those events.
    pub lineage_token: Option<String>,
    /// The OpenLineage namespace of the job.
    pub lineage_namespace: Option<String>,
    /// The job's name in those events. `None` means the flow's name.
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

/// The name of every setting, for the hint about an unknown one.
const SETTING_NAMES: [&str; 16] = [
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
    "python",
];
/// The choices for an optimisation that can be turned off.
const AUTO_OR_OFF: [(&str, bool); 2] = [("auto", true), ("off", false)];
const MIN_MEMORY: usize = 16 << 20;
/// With this limit, sums and multiples of a memory budget are far from overflowing.
const MAX_MEMORY: usize = 1024 << 40;

impl Settings {
    /// Returns the format by which a time is parsed if its column declares none.
    pub(crate) fn time_format(&self) -> TimeFormat {
        TimeFormat { zone: self.timezone.clone(), ..TimeFormat::default() }
    }

    /// Checks `value` and assigns it to the setting `name`. `span` is where the name is written.
    pub(crate) fn set(&mut self, name: &str, span: Span, value: &Value) -> Result<()> {
        match name {
            "threads" => self.threads = Some(value.int(1, 256)? as usize),
            "batch.rows" => self.batch_rows = value.int(1, 1 << 30)? as usize,
            "batch.latency" => self.batch_latency = value.duration(1)?,
            "rejects.limit" => self.rejects_limit = value.share()?,
            "timezone" => self.timezone = value.zone()?,
            "memory" | "state.memory" if value.size()? > MAX_MEMORY => {
                return Err(value.wrong("a size of 1024TiB or less", "1GiB"));
            }
            "memory" if value.size()? < MIN_MEMORY => return Err(value.wrong("a size of 16MiB or more", "1GiB")),
            "memory" => self.memory = Some(value.size()?),
            "state.memory" => self.state_memory = Some(value.size()?),
            "preagg" => self.preagg = value.one_of("choice", &AUTO_OR_OFF)?,
            "salting" => self.salting = value.one_of("choice", &AUTO_OR_OFF)?,
            "checkpoint.every" => self.checkpoint_every = Some(value.duration(1)?),
            "checkpoint.to" => self.checkpoint_to = Some(value.text()?.to_string()),
            "lineage.url" => self.lineage_url = optional_http_url(value)?,
            "lineage.token" => self.lineage_token = optional_text(value)?,
            "lineage.namespace" => self.lineage_namespace = optional_text(value)?,
            "lineage.job" => self.lineage_job = optional_text(value)?,
            _ => return Err(Diagnostic::unknown(span, "setting", name, SETTING_NAMES)),
        }
        Ok(())
    }
}

/// Reads text, and returns `None` if it is blank. This lets `env("NAME", "")` make a setting optional.
fn optional_text(value: &Value) -> Result<Option<String>> {
    let text = value.text()?.trim();
    Ok((!text.is_empty()).then(|| text.to_string()))
}

fn optional_http_url(value: &Value) -> Result<Option<String>> {
    match optional_text(value)? {
        Some(url) if !url.starts_with("http://") && !url.starts_with("https://") => {
            Err(value.wrong("a URL that starts with http:// or https://", r#""http://localhost:5000""#))
        }
        url => Ok(url),
    }
}
