//! `/status.json`: all that the page shows, except the rows of tables. Rates are averaged over the last few seconds.

use serde_json::{Value as Json, json};
use weir::internal::wall_clock;
use weir_exec::{Phase, RecentReject};

use super::served_run::{ServedRun, ServedTable};
use crate::monitoring::{MonitoredStage, SampleInterval, StageRole};

/// A flow whose stages together are busy for less than this share of the time has no bottleneck.
const MIN_BUSY_SHARE: f64 = 0.5;

pub(super) fn render(run: &ServedRun) -> Json {
    let sampler = &run.sampler;
    let now = wall_clock();
    let history = sampler.history();
    let readings = sampler.monitor.read();
    let oldest = history.recent_readings.front().map_or(&readings, |oldest| &**oldest);
    let recent = SampleInterval { from: oldest, to: &readings };
    let current = sampler.summarize(recent, now);

    let stages: Vec<Json> = sampler.stages.iter().map(|stage| stage_json(run, stage, recent, now)).collect();
    let rejects: Vec<Json> = readings.rejects.iter().map(|reject| reject_json(run, reject)).collect();
    let tables: Vec<Json> = run.tables.iter().map(|table| table_json(run, table)).collect();
    let mut diagnoses = Vec::new();
    for diagnosis in &history.active_diagnoses {
        let message = run.redact_and_truncate(&diagnosis.message);
        diagnoses.push(json!({ "kind": diagnosis.id.kind, "stage": diagnosis.id.stage, "message": message }));
    }
    let checkpoint_age = readings.checkpoint_at.map(|at| (readings.at - at).as_secs_f64());

    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "flow": run.redact_and_truncate(&run.flow_name),
        "state": phase_name(readings.phase),
        "uptime_seconds": sampler.started.elapsed().as_secs_f64(),
        "rows_in": readings.totals.rows_in,
        "rows_out": readings.totals.rows_out,
        "late_rows": readings.totals.late_rows,
        "rejected_rows": readings.totals.rejected_rows,
        "rows_in_per_second": current.rows_in_per_second,
        "rows_out_per_second": current.rows_out_per_second,
        "lag_rows": current.lag_rows,
        "lag_seconds": current.lag_seconds,
        "watermark_delay_seconds": current.watermark_delay_seconds,
        "checkpoint_age_seconds": checkpoint_age,
        "bottleneck": bottleneck(&sampler.stages, recent),
        "stages": stages,
        "history": history.samples,
        "rejects": rejects,
        "tables": tables,
        "diagnoses": diagnoses,
    })
}

pub(super) fn phase_name(phase: Phase) -> &'static str {
    match phase {
        Phase::Starting => "starting",
        Phase::Running => "running",
        Phase::Ending => "ending",
    }
}

/// The number of the busiest stage, unless the flow is mostly idle.
fn bottleneck(stages: &[MonitoredStage], recent: SampleInterval) -> Option<usize> {
    let share_of = |stage: &MonitoredStage| busy_share(stage, recent);
    if stages.iter().map(share_of).sum::<f64>() < MIN_BUSY_SHARE {
        return None;
    }
    let busiest = stages.iter().max_by(|a, b| share_of(a).total_cmp(&share_of(b)))?;
    Some(busiest.id)
}

/// The share of the time that a stage has taken.
///
/// Output that follows a checkpoint is sent on another thread than the engine's. A sink's wait there is not in its busy
/// time, so the larger of the two counts.
fn busy_share(stage: &MonitoredStage, recent: SampleInterval) -> f64 {
    let busy = recent.share(|readings| stage.busy(readings));
    let blocked = recent.share(|readings| stage.first_node_readings(readings).blocked);
    busy.max(blocked)
}

fn stage_json(run: &ServedRun, stage: &MonitoredStage, recent: SampleInterval, now: i64) -> Json {
    let readings = recent.to;
    let keyed = stage.keyed(readings);
    let kind = match stage.role {
        StageRole::Source { .. } => "source",
        StageRole::Sink { .. } => "sink",
        StageRole::Keyed => "keyed",
        StageRole::Filter | StageRole::Rowwise => "rowwise",
    };
    let hot_keys = keyed.iter().flat_map(|keyed| &keyed.hot_keys);
    let hot_keys: Vec<Json> =
        hot_keys.map(|hot| json!({ "key": run.redact_and_truncate(&hot.key), "share": hot.share })).collect();
    json!({
        "id": stage.id,
        "inputs": stage.inputs,
        "name": stage.name,
        "text": run.redact_and_truncate(&stage.written.text),
        "line": stage.written.line,
        "stream": stage.written.stream,
        "kind": kind,
        "is_table": stage.is_table,
        "rows_in": stage.rows_in(readings),
        "rows_out": stage.rows_out(readings),
        "rows_in_per_second": recent.rate(|readings| stage.rows_in(readings)),
        "rows_out_per_second": recent.rate(|readings| stage.rows_out(readings)),
        "busy_share": busy_share(stage, recent),
        "lag_rows": stage.first_node_readings(readings).lag_rows,
        "lag_seconds": stage.lag_seconds(readings),
        "watermark_delay_seconds": stage.watermark_lag_seconds(readings, now),
        "state_keys": keyed.as_ref().map(|keyed| keyed.keys),
        "state_bytes": keyed.as_ref().map(|keyed| keyed.bytes),
        "retries": stage.sink(readings).map(|sink| sink.retries),
        "hot_keys": hot_keys,
    })
}

fn reject_json(run: &ServedRun, reject: &RecentReject) -> Json {
    let seconds_since_1970 = (reject.time / 1000) as f64 / 1e3;
    json!({
        "time": seconds_since_1970,
        "reason": reject.reason,
        "origin": run.redact_and_truncate(&reject.origin),
        "message": run.redact_and_truncate(&reject.message),
        "raw": run.redact_and_truncate(&reject.raw),
    })
}

fn table_json(run: &ServedRun, table: &ServedTable) -> Json {
    let stage = run.sampler.stages.iter().find(|stage| stage.nodes.contains(&table.node)).map(|stage| stage.id);
    json!({ "name": table.name, "stage": stage, "columns": table.columns, "key": table.key })
}
