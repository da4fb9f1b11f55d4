//! Reads one stage's stored state back as rows. The flow says what the bytes mean; none of its sources is opened.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::ArrayRef;
use tempfile::TempDir;
use weir_planner::{Column, Node, Op, Placement, Plan, Spans};

use super::collector::{object, spell};
use super::stored::{keyed_stages, read_checkpoint};
use crate::checkpoint::{Carry, Manifest, Stage};
use crate::data::chunk::{Batch, Chunk};
use crate::data::codec::decode_rows;
use crate::data::column::Cells;
use crate::operators::{self, Environment, Progress, Setup, Start, TABLES_PER_SLOT, types};
use crate::state::{Entry, PerKey, Shard};
use crate::{Connectors, Error, Host, Result};

/// JSON, each with the bytes that it sorts by.
type Lines = Vec<(Vec<u8>, String)>;

/// The rows of the stage with the number `wanted`, or else of the last one in the `let` of that name, as JSON.
pub fn stage_rows(
    plan: &Plan,
    folder: &Path,
    wanted: &str,
    connectors: &dyn Connectors,
    host: &Arc<dyn Host>,
) -> Result<Vec<String>> {
    read_checkpoint(folder, |manifest| {
        let stage = find_stage(manifest, wanted)?;
        let seats = Carry::as_stored(plan, manifest).seats;
        let node = seats.iter().position(|seat| seat.stored.is_some_and(|stored| stored.slot == stage.slot));
        let node = node.ok_or_else(|| {
            let message = format!("nothing in this flow computes {} of the stored one", stage.label);
            Error::outside(message, "name the flow that wrote the state, with the same --param values")
        })?;
        let work = TempDir::with_prefix("weir-").map_err(Error::io("create a folder in", &std::env::temp_dir()))?;
        let env = Environment::new(&plan.settings, connectors, host, Some(work.path().to_path_buf()), true);
        let reading = Reading { plan, env: &env, folder, work: work.path(), manifest, slot: stage.slot };
        let mut lines = reading.lines(node)?;
        for reject in env.rejects.take() {
            host.warn(&format!("a row is left out: {}", reject.message));
        }
        lines.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(lines.into_iter().map(|(_, line)| line).collect())
    })
}

fn find_stage<'a>(manifest: &'a Manifest, wanted: &str) -> Result<&'a Stage> {
    let is_wanted = |stage: &&Stage| stage.slot.to_string() == wanted || stage.stream.as_deref() == Some(wanted);
    let found: Vec<&Stage> = keyed_stages(manifest).filter(is_wanted).collect();
    // A window's held rows come after it, and are only what has yet to be shown.
    let last = found.iter().rfind(|stage| stage.keys.is_some()).or(found.last());
    last.copied().ok_or_else(|| {
        let hint = "`weir state DIR` lists them; give a stage's number, or the name of its `let`";
        Error::outside(format!("the state has no stage `{wanted}`"), hint)
    })
}

fn line(columns: &[Column], cells: &[Cells], row: usize) -> String {
    object(columns.iter().map(|column| column.name.as_str()).zip(spell(cells, row).lines()))
}

fn add_lines(columns: &[Column], chunk: &Chunk, lines: &mut Lines) {
    let (cells, added) = (Cells::all(&chunk.columns), chunk.added());
    let key = |row: usize| chunk.row_keys().map_or_else(Vec::new, |keys| keys.value(row).to_vec());
    lines.extend((0..chunk.rows).filter(|row| added.get(*row)).map(|row| (key(row), line(columns, &cells, row))));
}

struct Reading<'a> {
    plan: &'a Plan,
    env: &'a Environment<'a>,
    folder: &'a Path,
    /// RocksDB writes as it opens, so it gets a copy here.
    work: &'a Path,
    manifest: &'a Manifest,
    slot: u32,
}

impl<'a> Reading<'a> {
    /// Fills the tables that have been asked for.
    fn restore(&self) -> Result<()> {
        let Reading { folder, manifest, .. } = *self;
        let cold: Vec<_> =
            manifest.cold.iter().filter(|cold| cold.table / TABLES_PER_SLOT == self.slot).cloned().collect();
        for file in manifest.spill.iter().filter(|_| !cold.is_empty()) {
            let from = folder.join(&file.name);
            fs::copy(&from, self.work.join(from.file_name().unwrap_or_default())).map_err(Error::io("copy", &from))?;
        }
        self.env.store.restore(folder, &manifest.journals, &cold)
    }

    fn operator(&self, node: &'a Node, slot: u32) -> Result<Box<dyn operators::Operator + 'a>> {
        operators::build(Setup { plan: self.plan, node, env: self.env, start: Start { slot, ..Start::default() } })
    }

    fn lines(&self, index: usize) -> Result<Lines> {
        let node = &self.plan.nodes[index];
        let input = self.plan.input_of(node);
        let mut columns: Vec<Column> = node.op.keys().iter().map(|key| input[*key].clone()).collect();
        match &node.op {
            Op::FirstSeen(first) => {
                columns.extend(first.value.map(|value| input[value].clone()));
                match self.plan.reads_table(node) {
                    true => self.entries::<i64>(&columns, |_| Some(&[])),
                    false => self.entries::<()>(&columns, |_| Some(&[])),
                }
            }
            Op::Fold(_) => {
                columns.extend_from_slice(&node.columns[input.len()..]);
                self.entries::<Vec<u8>>(&columns, |state| (!state.is_empty()).then_some(state.as_slice()))
            }
            _ => self.given_out(index, &columns),
        }
    }

    /// For a table whose entries, after their keys, are just the values that `rest` finds in them.
    fn entries<T: Entry>(&self, columns: &[Column], rest: fn(&T) -> Option<&[u8]>) -> Result<Lines> {
        let table = self.env.store.table(self.slot * TABLES_PER_SLOT, &PerKey::<T>::default(), false);
        self.restore()?;
        let (types, mut lines) = (types(columns), Lines::new());
        let read = |shard: &Shard<PerKey<T>>, slots: &[u32]| -> Result<Lines> {
            let encoded = |slot: &u32| Some([shard.key(*slot), rest(shard.values.get(*slot))?].concat());
            let rows: Vec<Vec<u8>> = slots.iter().filter_map(encoded).collect();
            let cells = Cells::all(&decode_rows(rows.iter().map(Vec::as_slice), &types));
            Ok(rows.into_iter().enumerate().map(|(row, bytes)| (bytes, line(columns, &cells, row))).collect())
        };
        table.scan(read, |pieces| {
            lines.extend(pieces.into_iter().flatten());
            Ok(())
        })?;
        Ok(lines)
    }

    /// The nodes after `index` that turn what it keeps into its stage's columns.
    fn finishers(&self, index: usize) -> Vec<&'a Node> {
        let (nodes, mut last, mut finishers) = (&self.plan.nodes, index, Vec::new());
        for (place, node) in nodes.iter().enumerate() {
            let is_next = node.inputs == [last] && node.stage.offset == nodes[index].stage.offset;
            if is_next && matches!(node.op, Op::Project(_) | Op::Filter(_) | Op::Gate { .. }) {
                finishers.extend((!node.op.is_keyed()).then_some(node));
                last = place;
            }
        }
        finishers
    }

    /// Has the stage's own operator give out all that it holds.
    fn given_out(&self, index: usize, keys: &[Column]) -> Result<Lines> {
        let node = &self.plan.nodes[index];
        let is_running = matches!(node.op, Op::Running(_));
        // Those of `running` need a row of its input.
        let after = if is_running { Vec::new() } else { self.finishers(index) };
        let columns = match is_running {
            true => numbered(keys, &node.columns[self.plan.input_of(node).len()..]),
            false => after.last().copied().unwrap_or(node).columns.clone(),
        };
        let mut operator = self.operator(node, self.slot)?;
        let finishers = after.iter().zip(self.manifest.next_slot..).map(|(node, slot)| self.operator(node, slot));
        let mut finishers = finishers.collect::<Result<Vec<_>>>()?;
        self.restore()?;

        let (now, mut lines) = (self.env.host.now(), Lines::new());
        let mut take = |batch: Batch| -> Result<()> {
            let mut batches = vec![batch];
            for finisher in &mut finishers {
                for batch in std::mem::take(&mut batches) {
                    finisher.push(batch, now, &mut |finished| {
                        batches.push(finished);
                        Ok(())
                    })?;
                }
            }
            for mut chunk in batches.into_iter().flat_map(|batch| batch.chunks) {
                if is_running {
                    chunk.columns = [key_columns(&chunk, keys), chunk.columns.clone()].concat();
                }
                add_lines(&columns, &chunk, &mut lines);
            }
            Ok(())
        };
        match &node.op {
            // These have no rows until time passes, so it is made to, for this copy.
            Op::Reorder | Op::Spans(Spans { placement: Placement::Panes(_), .. }) => {
                operator.advance(Progress { watermark: i64::MAX, ..Progress::default() }, now, &mut take)?;
            }
            Op::Gate { .. } => operator.release(&mut take)?,
            _ => operator.replay(&mut take)?,
        }
        Ok(lines)
    }
}

fn key_columns(chunk: &Chunk, keys: &[Column]) -> Vec<ArrayRef> {
    decode_rows(chunk.row_keys().into_iter().flatten().flatten(), &types(keys))
}

/// Aggregates have no names of their own.
fn numbered(keys: &[Column], aggregates: &[Column]) -> Vec<Column> {
    let named = (1..)
        .zip(aggregates)
        .map(|(number, column): (usize, &Column)| Column::new(format!("aggregate_{number}"), column.ty.clone()));
    keys.iter().cloned().chain(named).collect()
}
