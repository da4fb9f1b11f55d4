//! `/metrics`, in Prometheus's text format.
//!
//! Apart from the histograms, a metric whose name ends in `_total` is a counter, and any other is a gauge.

use std::collections::BTreeMap;
use std::fmt::Write;

use weir::internal::wall_clock;
use weir_exec::{Histogram, Phase, Readings};

use super::served_run::ServedRun;
use crate::monitoring::{DIAGNOSIS_KINDS, KeyedStageReadings, MonitoredStage};

/// The response as it is being built. Every metric's name is given here without its prefix, `weir_`.
#[derive(Default)]
struct Metrics {
    /// The lines of each metric. The format demands that all the series of one metric stand together.
    lines_by_name: BTreeMap<&'static str, String>,
}

impl Metrics {
    /// The lines of one metric so far, which start with its `HELP` and `TYPE`.
    fn lines_of(&mut self, name: &'static str, metric_type: &str, help: &str) -> &mut String {
        let header = || format!("# HELP weir_{name} {help}\n# TYPE weir_{name} {metric_type}\n");
        self.lines_by_name.entry(name).or_insert_with(header)
    }

    /// Adds one series of a counter or a gauge. `labels` is the text between the braces, and may be empty.
    fn add(&mut self, name: &'static str, help: &str, labels: &str, value: f64) {
        let metric_type = if name.ends_with("_total") { "counter" } else { "gauge" };
        let lines = self.lines_of(name, metric_type, help);
        if labels.is_empty() {
            _ = writeln!(lines, "weir_{name} {value}");
        } else {
            _ = writeln!(lines, "weir_{name}{{{labels}}} {value}");
        }
    }

    fn add_histogram(&mut self, name: &'static str, help: &str, histogram: &Histogram) {
        let lines = self.lines_of(name, "histogram", help);
        let count = histogram.count;
        for (upper_bound, cumulative_count) in histogram.buckets() {
            _ = writeln!(lines, "weir_{name}_bucket{{le=\"{upper_bound}\"}} {cumulative_count}");
        }
        _ = writeln!(lines, "weir_{name}_bucket{{le=\"+Inf\"}} {count}");
        _ = writeln!(lines, "weir_{name}_sum {}\nweir_{name}_count {count}", histogram.sum.as_secs_f64());
    }
}

/// Writes `name="value"`, with the value escaped as the format demands.
fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

pub(super) fn render(run: &ServedRun) -> String {
    let mut metrics = Metrics::default();
    let readings = run.sampler.monitor.read();
    add_run_metrics(&mut metrics, &readings);

    let diagnoses = run.sampler.history().active_diagnoses;
    for kind in DIAGNOSIS_KINDS {
        let is_active = diagnoses.iter().any(|diagnosis| diagnosis.id.kind == kind);
        let value = f64::from(u8::from(is_active));
        metrics.add("diagnosis_active", "Whether a diagnosis stands.", &label("kind", kind), value);
    }

    for stage in &run.sampler.stages {
        let labels = format!("stage=\"{}\",{}", stage.id, label("name", &stage.name));
        add_stage_metrics(&mut metrics, &labels, stage, &readings);
        if let Some(keyed) = stage.keyed(&readings) {
            add_keyed_stage_metrics(&mut metrics, &labels, &keyed, run);
        }
    }
    metrics.lines_by_name.into_values().collect()
}

fn add_run_metrics(metrics: &mut Metrics, readings: &Readings) {
    let totals = &readings.totals;
    metrics.add("build_info", "The version of weir.", &label("version", env!("CARGO_PKG_VERSION")), 1.0);
    for (name, help, count) in [
        ("ready", "Whether the flow is taking rows.", u64::from(readings.phase == Phase::Running)),
        ("rows_in_total", "Rows read, malformed ones too.", totals.rows_in),
        ("rows_out_total", "Rows given to sinks.", totals.rows_out),
        ("late_rows_total", "Rows that came too late.", totals.late_rows),
        ("rejected_rows_total", "Malformed rows and failed expressions.", totals.rejected_rows),
        ("ahead_rows_total", "Rows stamped too far ahead to move a watermark.", totals.ahead_rows),
    ] {
        metrics.add(name, help, "", count as f64);
    }
    metrics.add_histogram("batch_duration_seconds", "The engine's time for a batch.", &readings.batch_time);
    metrics.add_histogram(
        "batch_latency_seconds",
        "From gathering a batch until sinks had it.",
        &readings.batch_latency,
    );
    if let Some(checkpoint_at) = readings.checkpoint_at {
        let age = (readings.at - checkpoint_at).as_secs_f64();
        let times = &readings.checkpoint_time;
        metrics.add("checkpoints_total", "Checkpoints committed.", "", times.count as f64);
        metrics.add("checkpoint_age_seconds", "Time since the stored state was known to be current.", "", age);
        metrics.add_histogram("checkpoint_duration_seconds", "From a checkpoint's start until it is published.", times);
    }
}

/// A metric that does not apply to this stage, such as the lag of a filter, is left out.
fn add_stage_metrics(metrics: &mut Metrics, labels: &str, stage: &MonitoredStage, readings: &Readings) {
    let sink = stage.sink(readings);
    let lag_rows = stage.first_node_readings(readings).lag_rows;
    let delay = stage.watermark_lag_seconds(readings, wall_clock());
    for (name, help, value) in [
        ("stage_rows_in_total", "Rows that a stage took.", Some(stage.rows_in(readings) as f64)),
        ("stage_rows_out_total", "Rows that a stage gave.", Some(stage.rows_out(readings) as f64)),
        ("stage_busy_seconds_total", "The engine's time in a stage.", Some(stage.busy(readings).as_secs_f64())),
        ("source_lag_rows", "Rows that a source has yet to read.", lag_rows.map(|rows| rows as f64)),
        ("source_lag_seconds", "How long the oldest unread row has waited.", stage.lag_seconds(readings)),
        ("watermark_delay_seconds", "The wall clock less the watermark.", delay),
        ("sink_blocked_seconds_total", "Time spent waiting for a sink.", sink.map(|sink| sink.blocked.as_secs_f64())),
        ("sink_retries_total", "Attempts that failed and were made again.", sink.map(|sink| sink.retries as f64)),
    ] {
        if let Some(value) = value {
            metrics.add(name, help, labels, value);
        }
    }
}

fn add_keyed_stage_metrics(metrics: &mut Metrics, labels: &str, keyed: &KeyedStageReadings, run: &ServedRun) {
    let per_exchanged_row =
        |rows: u64| if keyed.rows_exchanged == 0 { 1.0 } else { rows as f64 / keyed.rows_exchanged as f64 };
    // This total, over the true total, is the busiest worker's rows over the mean.
    let if_all_were_busiest = keyed.worker_rows.iter().copied().max().unwrap_or(0) * keyed.worker_rows.len() as u64;
    for (name, help, value) in [
        ("state_keys", "Keys held, in memory and on disk.", keyed.keys as f64),
        ("state_bytes", "Memory that a stage's state takes.", keyed.bytes as f64),
        ("state_cache_hits_total", "Look-ups of a key that memory answered.", keyed.hits as f64),
        ("state_cache_misses_total", "Look-ups of a key that went to disk.", keyed.misses as f64),
        ("stage_rows_exchanged_total", "Rows left after pre-aggregation.", keyed.rows_exchanged as f64),
        ("preaggregation_ratio", "Rows taken for each row exchanged.", per_exchanged_row(keyed.rows_in)),
        ("worker_imbalance_ratio", "The busiest worker's rows over the mean.", per_exchanged_row(if_all_were_busiest)),
    ] {
        metrics.add(name, help, labels, value);
    }
    for (worker, rows) in keyed.worker_rows.iter().enumerate() {
        let labels = format!("{labels},worker=\"{worker}\"");
        metrics.add("worker_rows_total", "Rows that a worker merged.", &labels, *rows as f64);
    }

    // Two keys may look the same once redacted and truncated. A series may appear only once, so their shares are added.
    let mut shares = BTreeMap::<String, f64>::new();
    for hot in &keyed.hot_keys {
        *shares.entry(run.redact_and_truncate(&hot.key)).or_default() += hot.share;
    }
    for (key, share) in shares {
        let labels = format!("{labels},{}", label("key", &key));
        metrics.add("hot_key_share", "A hot key's share of recent rows.", &labels, share);
    }
}
