//! `/status.json`: all that the page shows, but for the tables' rows.

use serde_json::{Value as Json, json};
use weir_exec::RecentReject;

use super::tables::Table;
use super::{Site, phase_name};
use crate::host::wall_clock;
use crate::watch::{Role, Span, Stage};

/// A flow that is busy for less of its time has no bottleneck.
const BUSY: f64 = 0.5;

pub fn describe(site: &Site) -> Json {
    let (watch, now) = (&site.watch, wall_clock());
    let (past, readings) = (watch.past(), watch.monitor.read());
    let span = Span { from: past.recent.front().map_or(&readings, |oldest| &**oldest), to: &readings };
    let point = watch.point(span, now);

    let shares: Vec<(usize, f64)> = watch.stages.iter().map(|stage| (stage.id, busy_share(stage, span))).collect();
    let is_busy = shares.iter().map(|(_, share)| share).sum::<f64>() >= BUSY;
    let bottleneck = shares.iter().max_by(|a, b| a.1.total_cmp(&b.1)).filter(|_| is_busy).map(|(id, _)| *id);

    let stages: Vec<Json> = watch.stages.iter().map(|own| stage(site, own, span, now)).collect();
    let rejects: Vec<Json> = readings.rejects.iter().map(|own| reject(site, own)).collect();
    let tables: Vec<Json> = site.tables.iter().map(|own| table(site, own)).collect();
    let diagnoses: Vec<Json> = past
        .diagnoses
        .iter()
        .map(|own| json!({ "kind": own.kind, "stage": own.stage, "message": site.shown(&own.message) }))
        .collect();
    let checkpoint_age = readings.checkpoint_at.map(|at| (readings.at - at).as_secs_f64());
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "flow": site.shown(&site.flow_name),
        "state": phase_name(readings.phase),
        "uptime_seconds": watch.started.elapsed().as_secs_f64(),
        "rows_in": readings.totals.rows_in,
        "rows_out": readings.totals.rows_out,
        "late_rows": readings.totals.late_rows,
        "rejected_rows": readings.totals.rejected_rows,
        "rows_in_per_second": point.rows_in_per_second,
        "rows_out_per_second": point.rows_out_per_second,
        "lag_rows": point.lag_rows,
        "lag_seconds": point.lag_seconds,
        "watermark_delay_seconds": point.watermark_delay_seconds,
        "checkpoint_age_seconds": checkpoint_age,
        "bottleneck": bottleneck,
        "stages": stages,
        "history": past.history,
        "rejects": rejects,
        "tables": tables,
        "diagnoses": diagnoses,
    })
}

/// After a checkpoint, a sink is waited for on another thread than the engine's.
fn busy_share(stage: &Stage, span: Span) -> f64 {
    span.share(|readings| stage.busy(readings)).max(span.share(|readings| stage.first(readings).blocked))
}

fn stage(site: &Site, stage: &Stage, span: Span, now: i64) -> Json {
    let (readings, keyed) = (span.to, stage.keyed(span.to));
    let kind = match stage.role {
        Role::Source { .. } => "source",
        Role::Sink(_) => "sink",
        Role::Keyed => "keyed",
        Role::Filter | Role::Rowwise => "rowwise",
    };
    let hot_keys = keyed.iter().flat_map(|keyed| &keyed.hot_keys);
    let hot_keys: Vec<Json> = hot_keys.map(|hot| json!({ "key": site.shown(&hot.key), "share": hot.share })).collect();
    json!({
        "id": stage.id,
        "inputs": stage.inputs,
        "name": stage.name,
        "text": site.shown(&stage.written.text),
        "line": stage.written.line,
        "stream": stage.written.stream,
        "kind": kind,
        "is_table": stage.is_table,
        "rows_in": stage.rows_in(readings),
        "rows_out": stage.rows_out(readings),
        "rows_in_per_second": span.rate(|readings| stage.rows_in(readings)),
        "rows_out_per_second": span.rate(|readings| stage.rows_out(readings)),
        "busy_share": busy_share(stage, span),
        "lag_rows": stage.first(readings).lag_rows,
        "lag_seconds": stage.lag_seconds(readings),
        "watermark_delay_seconds": stage.watermark_delay(readings, now),
        "state_keys": keyed.as_ref().map(|keyed| keyed.keys),
        "state_bytes": keyed.as_ref().map(|keyed| keyed.bytes),
        "retries": stage.sink(readings).map(|sink| sink.retries),
        "hot_keys": hot_keys,
    })
}

fn reject(site: &Site, reject: &RecentReject) -> Json {
    let time = (reject.time / 1000) as f64 / 1e3;
    json!({
        "time": time,
        "reason": reject.reason,
        "origin": site.shown(&reject.origin),
        "message": site.shown(&reject.message),
        "raw": site.shown(&reject.raw),
    })
}

fn table(site: &Site, table: &Table) -> Json {
    let stage = site.watch.stages.iter().find(|stage| stage.nodes.contains(&table.node)).map(|stage| stage.id);
    json!({ "name": table.name, "stage": stage, "columns": table.columns, "key": table.key })
}
