//! `/metrics`, in Prometheus's text format. A name that ends in `_total` is a counter, and any other a gauge.

use std::collections::BTreeMap;
use std::fmt::Write;

use weir_exec::{Histogram, Phase, Readings};

use super::Site;
use crate::host::wall_clock;
use crate::watch::{KINDS, Keyed, Stage};

/// By name: each metric's lines, which must stand together.
#[derive(Default)]
struct Metrics(BTreeMap<&'static str, String>);

impl Metrics {
    fn lines(&mut self, name: &'static str, kind: &str, help: &str) -> &mut String {
        self.0.entry(name).or_insert_with(|| format!("# HELP weir_{name} {help}\n# TYPE weir_{name} {kind}\n"))
    }

    fn add(&mut self, name: &'static str, help: &str, labels: &str, value: f64) {
        let lines = self.lines(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
        _ = writeln!(lines, "weir_{name}{open}{labels}{close} {value}");
    }

    fn histogram(&mut self, name: &'static str, help: &str, histogram: &Histogram) {
        let (lines, count) = (self.lines(name, "histogram", help), histogram.count);
        for (bound, within) in histogram.buckets() {
            _ = writeln!(lines, "weir_{name}_bucket{{le=\"{bound}\"}} {within}");
        }
        _ = writeln!(lines, "weir_{name}_bucket{{le=\"+Inf\"}} {count}");
        _ = writeln!(lines, "weir_{name}_sum {}\nweir_{name}_count {count}", histogram.sum.as_secs_f64());
    }
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

pub fn render(site: &Site) -> String {
    let (mut metrics, readings) = (Metrics::default(), site.watch.monitor.read());
    of_run(&mut metrics, &readings);
    let diagnoses = site.watch.past().diagnoses;
    for kind in KINDS {
        let stands = diagnoses.iter().any(|diagnosis| diagnosis.kind == kind);
        metrics.add("diagnosis_active", "Whether a diagnosis stands.", &label("kind", kind), u8::from(stands).into());
    }
    for stage in &site.watch.stages {
        let labels = format!("stage=\"{}\",{}", stage.id, label("name", &stage.name));
        of_stage(&mut metrics, &labels, stage, &readings);
        if let Some(keyed) = stage.keyed(&readings) {
            of_keyed(&mut metrics, &labels, &keyed, site);
        }
    }
    metrics.0.into_values().collect()
}

fn of_run(metrics: &mut Metrics, readings: &Readings) {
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
    metrics.histogram("batch_duration_seconds", "The engine's time for a batch.", &readings.batch_time);
    metrics.histogram("batch_latency_seconds", "From gathering a batch until sinks had it.", &readings.batch_latency);
    if let Some(at) = readings.checkpoint_at {
        let (age, times) = ((readings.at - at).as_secs_f64(), &readings.checkpoint_time);
        metrics.add("checkpoints_total", "Checkpoints committed.", "", times.count as f64);
        metrics.add("checkpoint_age_seconds", "Time since the stored state was known to be current.", "", age);
        metrics.histogram("checkpoint_duration_seconds", "From a checkpoint's start until it is published.", times);
    }
}

fn of_stage(metrics: &mut Metrics, labels: &str, stage: &Stage, readings: &Readings) {
    let (sink, lag_rows) = (stage.sink(readings), stage.first(readings).lag_rows);
    let delay = stage.watermark_delay(readings, wall_clock());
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

fn of_keyed(metrics: &mut Metrics, labels: &str, keyed: &Keyed, site: &Site) {
    let per_exchanged =
        |rows: u64| if keyed.rows_exchanged == 0 { 1.0 } else { rows as f64 / keyed.rows_exchanged as f64 };
    let if_all_were_busiest = keyed.worker_rows.iter().copied().max().unwrap_or(0) * keyed.worker_rows.len() as u64;
    for (name, help, value) in [
        ("state_keys", "Keys held, in memory and on disk.", keyed.keys as f64),
        ("state_bytes", "Memory that a stage's state takes.", keyed.bytes as f64),
        ("state_cache_hits_total", "Look-ups of a key that memory answered.", keyed.hits as f64),
        ("state_cache_misses_total", "Look-ups of a key that went to disk.", keyed.misses as f64),
        ("stage_rows_exchanged_total", "Rows left after pre-aggregation.", keyed.rows_exchanged as f64),
        ("preaggregation_ratio", "Rows taken for each row exchanged.", per_exchanged(keyed.rows_in)),
        ("worker_imbalance_ratio", "The busiest worker's rows over the mean.", per_exchanged(if_all_were_busiest)),
    ] {
        metrics.add(name, help, labels, value);
    }
    for (worker, rows) in keyed.worker_rows.iter().enumerate() {
        let labels = format!("{labels},worker=\"{worker}\"");
        metrics.add("worker_rows_total", "Rows that a worker merged.", &labels, *rows as f64);
    }
    // Two keys may be shown alike, and a series may stand only once.
    let mut shares = BTreeMap::<String, f64>::new();
    keyed.hot_keys.iter().for_each(|hot| *shares.entry(site.shown(&hot.key)).or_default() += hot.share);
    for (key, share) in shares {
        let labels = format!("{labels},{}", label("key", &key));
        metrics.add("hot_key_share", "A hot key's share of recent rows.", &labels, share);
    }
}
