//! Lists what a state folder holds: each keyed stage's keys and bytes, and how far the sources have come.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value as Json;
use weir_values::{TIME_RANGE, write_timestamp};

use super::stored::{keyed_stages, read_checkpoint};
use crate::Result;
use crate::checkpoint::{Manifest, Role, Stage};
use crate::nodes::StateId;
use crate::state::JournalReader;

pub fn list_state(folder: &Path) -> Result<String> {
    read_checkpoint(folder, |manifest| {
        let whole: u64 = manifest.files().iter().map(|file| file.bytes).sum();
        let mut lines = vec![format!("checkpoint {}, {whole} bytes", manifest.epoch), String::new()];
        lines.push(format!("{:>5} {:>12} {:>14}", "stage", "keys", "bytes"));
        let bytes = bytes_by_state_id(folder, manifest)?;
        for stage in keyed_stages(manifest) {
            let keys = stage.keys.map_or_else(|| "?".into(), |keys| keys.to_string());
            let bytes = bytes.get(&stage.state_id).unwrap_or(&0);
            lines.push(format!("{:>5} {keys:>12} {bytes:>14}  {}", stage.state_id, name(stage)));
        }
        lines.push(String::new());
        for stage in &manifest.stages {
            if stage.role == Role::Source {
                lines.push(format!("{}:", name(stage)));
                lines.extend(position(&stage.operator_state).iter().map(|line| format!("  {line}")));
            }
            if let Some(told) = stage.operator_state["told"].as_i64().filter(|_| stage.role == Role::OperatorState) {
                lines.push(format!("{}: {}", name(stage), time(told)));
            }
            if let Some(outbox) = &stage.outbox {
                lines.push(format!("{}: {} bytes wait to be published", name(stage), outbox.bytes));
            }
        }
        Ok(lines.join("\n") + "\n")
    })
}

fn name(stage: &Stage) -> String {
    stage.stream.as_ref().map_or_else(|| stage.label.clone(), |stream| format!("{}, in `{stream}`", stage.label))
}

fn time(micros: i64) -> String {
    if !TIME_RANGE.contains(&micros) {
        return "none yet".into();
    }
    let mut text = Vec::new();
    write_timestamp(micros, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// The journal blocks that still count, and a share of RocksDB's files by the entries that each stage has there.
fn bytes_by_state_id(folder: &Path, manifest: &Manifest) -> Result<BTreeMap<StateId, u64>> {
    let mut shards = BTreeMap::<(u32, usize), u64>::new();
    for journal in &manifest.journals {
        for block in JournalReader::open(folder, journal)?.blocks {
            let bytes = shards.entry((block.table, block.shard)).or_default();
            *bytes = block.length as u64 + if block.replaces { 0 } else { *bytes };
        }
    }
    let spilled: u64 = manifest.spill.iter().map(|file| file.bytes).sum();
    let entries: u64 = manifest.cold.iter().map(|cold| cold.entries).sum();
    for cold in &manifest.cold {
        let share = cold.entries as f64 / entries.max(1) as f64;
        shards.insert((cold.table, cold.shard), (spilled as f64 * share) as u64);
    }
    let mut totals = BTreeMap::<StateId, u64>::new();
    for ((table, _), bytes) in shards {
        *totals.entry(StateId::of_table(table)).or_default() += bytes;
    }
    Ok(totals)
}

/// Files and topics are put into words; any other source's position is shown as it is stored.
fn position(stored: &Json) -> Vec<String> {
    let file = |file: &Json| {
        let finished = if file["finished"] == true { ", finished" } else { "" };
        format!("{} at offset {}{finished}", file["name"].as_str().unwrap_or_default(), file["mark"]["offset"])
    };
    match (stored["files"].as_array(), stored["offsets"].as_array()) {
        (Some(files), _) => files.iter().map(file).collect(),
        (_, Some(offsets)) => {
            offsets.iter().enumerate().map(|(id, offset)| format!("partition {id} at offset {offset}")).collect()
        }
        _ if stored.is_null() => vec!["none".into()],
        _ => vec![stored.to_string()],
    }
}
