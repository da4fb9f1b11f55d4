//! Says why there is no output. Each rule wants enough evidence that a healthy flow never meets it.

use std::time::{Duration, Instant};

use weir_exec::Readings;
use weir_values::duration_text;

use super::Span;
use super::stages::{Role, Stage};

pub const SILENT_PARTITION: &str = "silent_partition";
const FILTER_DROPS_ALL: &str = "filter_drops_all";
const LATE_ROWS: &str = "late_rows";
const SLOW_SINK: &str = "slow_sink";
pub const KINDS: [&str; 4] = [SILENT_PARTITION, FILTER_DROPS_ALL, LATE_ROWS, SLOW_SINK];

const LEAST_ROWS: u64 = 100;
const LEAST_TIME: Duration = Duration::from_secs(4);
const LATE_SHARE: f64 = 0.5;
const SINK_SHARE: f64 = 0.8;

#[derive(Clone)]
pub struct Diagnosis {
    pub kind: &'static str,
    pub stage: usize,
    pub message: String,
}

/// What is remembered of one stage from one look to the next.
#[derive(Clone, Default)]
pub struct Case {
    first_rows_at: Option<Instant>,
    /// Its rows, its late rows and their lateness, when those were last judged.
    judged: (u64, u64, f64),
    late: Option<String>,
}

impl Case {
    /// `is_over` says that the run has ended.
    pub fn examine(&mut self, stage: &Stage, span: Span, is_over: bool) -> Vec<Diagnosis> {
        let findings = [
            (SILENT_PARTITION, silent_partition(stage, span.to)),
            (FILTER_DROPS_ALL, self.filter_drops_all(stage, span.to, is_over)),
            (LATE_ROWS, self.late_rows(stage, span.to)),
            (SLOW_SINK, slow_sink(stage, span).filter(|_| !is_over)),
        ];
        let found = |(kind, message): (&'static str, Option<String>)| {
            message.map(|message| Diagnosis { kind, stage: stage.id, message })
        };
        findings.into_iter().filter_map(found).collect()
    }

    fn filter_drops_all(&mut self, stage: &Stage, readings: &Readings, is_over: bool) -> Option<String> {
        let rows = stage.rows_in(readings);
        if stage.role != Role::Filter || rows == 0 || stage.rows_out(readings) > 0 {
            return None;
        }
        let lasted = readings.at - *self.first_rows_at.get_or_insert(readings.at);
        let has_had_time = lasted >= LEAST_TIME || (is_over && readings.totals.rows_out == 0);
        (rows >= LEAST_ROWS && has_had_time).then(|| {
            let weir_planner::Stage { line, text, .. } = &stage.written;
            format!("the filter on line {line} drops every row: none of {rows} has passed `{text}`")
        })
    }

    /// A verdict stands until enough new rows have come for another.
    fn late_rows(&mut self, stage: &Stage, readings: &Readings) -> Option<String> {
        let late: u64 = stage.parts(readings).map(|node| node.late_rows).sum();
        let seconds: f64 = stage.parts(readings).map(|node| node.late_seconds).sum();
        let rows = stage.parts(readings).map(|node| node.judged_rows).max().unwrap_or(0);
        if rows - self.judged.0 >= LEAST_ROWS {
            let before = std::mem::replace(&mut self.judged, (rows, late, seconds));
            let late = (late - before.1) as f64;
            let share = (late / (rows - before.0) as f64).min(1.0);
            self.late = (share >= LATE_SHARE).then(|| {
                let by = roughly((seconds - before.2) / late + stage.delay.unwrap_or(0) as f64 / 1e6);
                let start = format!("{:.0}% of rows are late by about {by}", share * 100.0);
                match stage.delay.map(duration_text) {
                    Some(delay) => {
                        format!(
                            "{start}, and the watermark allows {delay}; raise its delay, or {} leaves them out",
                            stage.name
                        )
                    }
                    None => format!("{start}: {} has closed their windows", stage.name),
                }
            });
        }
        self.late.clone()
    }
}

fn silent_partition(stage: &Stage, readings: &Readings) -> Option<String> {
    let (name, length) = stage.parts(readings).find_map(|node| node.silent.as_ref())?;
    // A `union` finds it too, when one of its sides waits for the other.
    let place = if stage.written.text.starts_with("union") { "before the `union` on" } else { "on" };
    Some(format!(
        "no window has closed: {name} has been silent for {}; add `idle:` to the watermark {place} line {}, \
         as in `with (idle: 1m)`",
        roughly(length.as_secs_f64()),
        stage.written.line,
    ))
}

fn slow_sink(stage: &Stage, span: Span) -> Option<String> {
    let Role::Sink(kind) = &stage.role else { return None };
    let share = span.share(|readings| stage.first(readings).blocked);
    let name = match kind.as_str() {
        "mysql" => "MySQL",
        "postgres" => "PostgreSQL",
        "kafka" => "Kafka",
        "redis" => "Redis",
        "clickhouse" => "ClickHouse",
        "influx" => "InfluxDB",
        "http" => "HTTP",
        other => other,
    };
    (span.length() >= LEAST_TIME && share >= SINK_SHARE).then(|| {
        format!(
            "the {name} sink takes {:.0}% of the time (line {}); the flow waits for it",
            share * 100.0,
            stage.written.line
        )
    })
}

fn roughly(seconds: f64) -> String {
    let units: [(&str, f64); 4] = [("d", 86_400.0), ("h", 3600.0), ("m", 60.0), ("s", 1.0)];
    let (name, unit) = units.into_iter().find(|(_, unit)| seconds >= 2.0 * *unit).unwrap_or(("ms", 0.001));
    format!("{:.0}{name}", seconds / unit)
}
