//! Chooses the Flink configuration of a job.
//!
//! Every job runs in UTC, because the script holds timestamps as UTC times and applies the flow's zone itself. A
//! streaming job also gets settings for mini-batches, state, checkpoints and restarts.

use super::translator::Translator;
use crate::sql::{self, MILLISECOND};

/// The time between checkpoints in microseconds, if the flow does not set `checkpoint.every`.
const DEFAULT_CHECKPOINT_INTERVAL: i64 = 10_000_000;

/// The settings that every streaming job starts from.
const STREAMING_SETTINGS: [(&str, &str); 10] = [
    ("table.exec.mini-batch.enabled", "true"),
    ("table.exec.mini-batch.allow-latency", "1 s"),
    ("table.exec.mini-batch.size", "5000"),
    ("table.optimizer.distinct-agg.split.enabled", "true"),
    // Flink need not reorder a sink's changes. The sink's key is always its table's key, so one task sends all of a
    // key's changes, in order.
    ("table.exec.sink.upsert-materialize", "NONE"),
    ("state.backend.type", "rocksdb"),
    ("execution.checkpointing.incremental", "true"),
    ("execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION"),
    ("restart-strategy.type", "exponential-delay"),
    // A bad row fails the job again after every restart. The attempts are limited, so that the failure is noticed.
    ("restart-strategy.exponential-delay.attempts-before-reset-backoff", "20"),
];

/// The settings that replace those above if the job has a join that gives a table.
const CHANGING_JOIN_SETTINGS: [(&str, &str); 3] = [
    // In mini-batches, an outer join can fail to take back a row that it gave without a match.
    ("table.exec.mini-batch.enabled", "false"),
    // A row that moves to another key of a join is deleted by one task and inserted by another, so a sink must put
    // those changes in order. Since 2.3, Flink does that only if it is not made to ask how.
    ("table.exec.sink.upsert-materialize", "AUTO"),
    ("table.exec.sink.require-on-conflict", "false"),
];

impl Translator<'_> {
    /// Returns the time between checkpoints, in microseconds.
    pub(super) fn checkpoint_interval(&self) -> i64 {
        self.settings.checkpoint_every.unwrap_or(DEFAULT_CHECKPOINT_INTERVAL)
    }

    /// Adds the job's settings to the script.
    pub(super) fn choose_settings(&mut self) {
        let interval_ms = (self.checkpoint_interval() / MILLISECOND).max(10);
        let settings = &mut self.script.settings;
        settings.extend([
            ("pipeline.name", self.job_name.to_string()),
            ("execution.runtime-mode", if self.streaming { "streaming" } else { "batch" }.into()),
            ("table.local-time-zone", sql::UTC.into()),
            ("table.optimizer.agg-phase-strategy", "TWO_PHASE".into()),
        ]);
        if self.streaming {
            settings.extend(STREAMING_SETTINGS.map(|(name, value)| (name, value.to_string())));
            if self.has_changing_join {
                settings.retain(|(name, _)| CHANGING_JOIN_SETTINGS.iter().all(|(replaced, _)| name != replaced));
                settings.extend(CHANGING_JOIN_SETTINGS.map(|(name, value)| (name, value.to_string())));
            }
            settings.push(("execution.checkpointing.interval", format!("{interval_ms} ms")));
            settings.push(("table.exec.state.ttl", self.job_ttl.as_setting()));
        }
    }
}
