//! The rules that say why a flow gives no output, or gives it late.
//!
//! Each rule looks at one stage, and asks for enough evidence that a healthy flow never meets it.

use std::time::{Duration, Instant};

use weir_exec::Readings;
use weir_values::duration_text;

use super::interval::SampleInterval;
use super::stages::{MonitoredStage, StageRole};

pub(super) const SILENT_PARTITION: &str = "silent_partition";
const FILTER_DROPS_ALL: &str = "filter_drops_all";
const LATE_ROWS: &str = "late_rows";
const SLOW_SINK: &str = "slow_sink";
/// The name of each rule, as logs, metrics and `/status.json` show it.
pub(crate) const DIAGNOSIS_KINDS: [&str; 4] = [SILENT_PARTITION, FILTER_DROPS_ALL, LATE_ROWS, SLOW_SINK];

/// The rules about rows draw no conclusion from fewer than this.
const MIN_ROWS: u64 = 100;
/// A filter or a sink is observed for this long before it is blamed.
const MIN_TIME: Duration = Duration::from_secs(4);
/// Late rows are diagnosed when they are at least this share of a stage's rows.
const LATE_SHARE: f64 = 0.5;
/// A sink is slow when the flow waits for it for at least this share of the time.
const SLOW_SINK_SHARE: f64 = 0.8;

/// A rule that one stage meets.
#[derive(Clone)]
pub(crate) struct Diagnosis {
    pub id: DiagnosisId,
    /// The explanation for the user. It has not been redacted.
    pub message: String,
}

/// Identifies a diagnosis from one sample to the next, while the figures in its message change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DiagnosisId {
    /// One of [`DIAGNOSIS_KINDS`].
    pub kind: &'static str,
    /// The stage's number, as in `weir explain`.
    pub stage: usize,
}

/// Whether a sample is taken during the run, or is the last one after it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RunProgress {
    Running,
    Ended,
}

/// Applies the rules to one stage, and holds what they remember from one sample to the next.
#[derive(Clone, Default)]
pub(super) struct StageDiagnoser {
    /// When a filter was first seen to have taken rows and passed none.
    dropping_since: Option<Instant>,
    /// The stage's totals when the rule for late rows last came to a verdict.
    lateness_at_verdict: LatenessTotals,
    /// The message of that verdict, if it found too many late rows.
    late_rows_message: Option<String>,
}

/// A stage's counts of late rows since the start of the run.
#[derive(Clone, Copy, Default)]
struct LatenessTotals {
    /// The rows that were tested for lateness.
    tested_rows: u64,
    late_rows: u64,
    /// The sum of the times by which the late rows were late.
    late_seconds: f64,
}

impl StageDiagnoser {
    /// Returns the diagnoses that hold for `stage` at the end of `recent`.
    pub(super) fn diagnose(
        &mut self,
        stage: &MonitoredStage,
        recent: SampleInterval,
        progress: RunProgress,
    ) -> Vec<Diagnosis> {
        let findings = [
            (SILENT_PARTITION, silent_partition(stage, recent.to)),
            (FILTER_DROPS_ALL, self.filter_drops_all(stage, recent.to, progress)),
            (LATE_ROWS, self.late_rows(stage, recent.to)),
            (SLOW_SINK, if progress == RunProgress::Running { slow_sink(stage, recent) } else { None }),
        ];
        let mut diagnoses = Vec::new();
        for (kind, message) in findings {
            if let Some(message) = message {
                diagnoses.push(Diagnosis { id: DiagnosisId { kind, stage: stage.id }, message });
            }
        }
        diagnoses
    }

    /// Finds a filter that has passed no row, either for some time or in a whole run that gave no output.
    fn filter_drops_all(
        &mut self,
        stage: &MonitoredStage,
        readings: &Readings,
        progress: RunProgress,
    ) -> Option<String> {
        let rows = stage.rows_in(readings);
        if stage.role != StageRole::Filter || rows == 0 || stage.rows_out(readings) > 0 {
            return None;
        }

        let dropping_for = readings.at - *self.dropping_since.get_or_insert(readings.at);
        let ended_without_output = progress == RunProgress::Ended && readings.totals.rows_out == 0;
        if rows < MIN_ROWS || (dropping_for < MIN_TIME && !ended_without_output) {
            return None;
        }
        let weir_planner::Stage { line, text, .. } = &stage.written;
        Some(format!("the filter on line {line} drops every row: none of {rows} has passed `{text}`"))
    }

    /// Finds a stage at which many rows are late. A verdict holds until enough new rows have come for another.
    fn late_rows(&mut self, stage: &MonitoredStage, readings: &Readings) -> Option<String> {
        let totals = LatenessTotals {
            tested_rows: stage.node_readings(readings).map(|node| node.judged_rows).max().unwrap_or(0),
            late_rows: stage.node_readings(readings).map(|node| node.late_rows).sum(),
            late_seconds: stage.node_readings(readings).map(|node| node.late_seconds).sum(),
        };
        let before = self.lateness_at_verdict;
        let new_rows = totals.tested_rows - before.tested_rows;

        if new_rows >= MIN_ROWS {
            let new_late_rows = (totals.late_rows - before.late_rows) as f64;
            let share = (new_late_rows / new_rows as f64).min(1.0);
            let mean_late_seconds = (totals.late_seconds - before.late_seconds) / new_late_rows;
            self.late_rows_message = (share >= LATE_SHARE).then(|| describe_late_rows(stage, share, mean_late_seconds));
            self.lateness_at_verdict = totals;
        }
        self.late_rows_message.clone()
    }
}

/// The lateness that is shown includes the watermark's delay, so that the user can compare the two.
fn describe_late_rows(stage: &MonitoredStage, share: f64, mean_late_seconds: f64) -> String {
    let lateness = rough_duration(mean_late_seconds + stage.watermark_delay.unwrap_or(0) as f64 / 1e6);
    let finding = format!("{:.0}% of rows are late by about {lateness}", share * 100.0);
    let name = &stage.name;
    match stage.watermark_delay.map(duration_text) {
        Some(delay) => {
            format!("{finding}, and the watermark allows {delay}; raise its delay, or {name} leaves them out")
        }
        None => format!("{finding}: {name} has closed their windows"),
    }
}

/// Reports a partition that the engine has found to hold back the watermark by its silence.
fn silent_partition(stage: &MonitoredStage, readings: &Readings) -> Option<String> {
    let (name, silent_for) = stage.node_readings(readings).find_map(|node| node.silent.as_ref())?;
    // A `union` finds such a partition too, when one of its sides waits for the other.
    let location = if stage.written.text.starts_with("union") { "before the `union` on" } else { "on" };
    Some(format!(
        "no window has closed: {name} has been silent for {}; add `idle:` to the watermark {location} line {}, \
         as in `with (idle: 1m)`",
        rough_duration(silent_for.as_secs_f64()),
        stage.written.line,
    ))
}

/// Finds a sink for which the flow has been waiting most of the time.
fn slow_sink(stage: &MonitoredStage, recent: SampleInterval) -> Option<String> {
    let StageRole::Sink { connector } = &stage.role else { return None };
    let share = recent.share(|readings| stage.first_node_readings(readings).blocked);
    if recent.length() < MIN_TIME || share < SLOW_SINK_SHARE {
        return None;
    }
    Some(format!(
        "the {connector} sink takes {:.0}% of the time (line {}); the flow waits for it",
        share * 100.0,
        stage.written.line
    ))
}

/// Rounds to a whole number of the largest unit that fits at least twice, as in `90s` or `3m`.
fn rough_duration(seconds: f64) -> String {
    let units: [(&str, f64); 4] = [("d", 86_400.0), ("h", 3600.0), ("m", 60.0), ("s", 1.0)];
    let (name, unit) = units.into_iter().find(|(_, unit)| seconds >= 2.0 * *unit).unwrap_or(("ms", 0.001));
    format!("{:.0}{name}", seconds / unit)
}
