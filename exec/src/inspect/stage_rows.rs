//! Reads one stage's stored state back as rows. The flow says what the bytes mean; none of its sources is opened.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::ArrayRef;
use tempfile::TempDir;
use weir_planner::{Column, Node, Plan};

use super::collector::{object, spell};
use super::stored::{keyed_stages, read_checkpoint};
use crate::checkpoint::{Carry, Manifest, Stage};
use crate::data::chunk::{Batch, Chunk};
use crate::data::codec::decode_rows;
use crate::data::column::Cells;
use crate::nodes::{OpProperties, PerPort, Port, StageFunction, StateId, StateListing, input_ports};
use crate::operators::{self, Environment, Progress, Setup, Start, types};
use crate::runtime::new_environment;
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
        let node = seats.iter().position(|seat| seat.stored.is_some_and(|stored| stored.state_id == stage.state_id));
        let node = node.ok_or_else(|| {
            let message = format!("nothing in this flow computes {} of the stored one", stage.label);
            Error::outside(message, "name the flow that wrote the state, with the same --param values")
        })?;
        let work = TempDir::with_prefix("weir-").map_err(Error::io("create a folder in", &std::env::temp_dir()))?;
        let env = new_environment(&plan.settings, connectors, host, Some(work.path().to_path_buf()), true);
        let reading = Reading { plan, env: &env, folder, work: work.path(), manifest, state_id: stage.state_id };
        let mut lines = reading.lines(node)?;
        for reject in env.rejects.take() {
            host.warn(&format!("a row is left out: {}", reject.message));
        }
        lines.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(lines.into_iter().map(|(_, line)| line).collect())
    })
}

fn find_stage<'a>(manifest: &'a Manifest, wanted: &str) -> Result<&'a Stage> {
    let is_wanted = |stage: &&Stage| stage.state_id.to_string() == wanted || stage.stream.as_deref() == Some(wanted);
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
    let (cells, kinds) = (Cells::all(&chunk.columns), chunk.change_kinds());
    let key = |row: usize| chunk.row_keys().map_or_else(Vec::new, |keys| keys.value(row).to_vec());
    lines.extend((0..chunk.rows).filter(|row| kinds.is_insert(*row)).map(|row| (key(row), line(columns, &cells, row))));
}

struct Reading<'a> {
    plan: &'a Plan,
    env: &'a Environment<'a>,
    folder: &'a Path,
    /// RocksDB writes as it opens, so it gets a copy here.
    work: &'a Path,
    manifest: &'a Manifest,
    state_id: StateId,
}

impl<'a> Reading<'a> {
    /// Fills the tables that have been asked for.
    fn restore(&self) -> Result<()> {
        let Reading { folder, manifest, .. } = *self;
        let cold: Vec<_> =
            manifest.cold.iter().filter(|cold| StateId::of_table(cold.table) == self.state_id).cloned().collect();
        for file in manifest.spill.iter().filter(|_| !cold.is_empty()) {
            let from = folder.join(&file.name);
            fs::copy(&from, self.work.join(from.file_name().unwrap_or_default())).map_err(Error::io("copy", &from))?;
        }
        self.env.store.restore(folder, &manifest.journals, &cold)
    }

    fn operator(&self, node: &'a Node, state_id: StateId) -> Result<Box<dyn operators::Operator + 'a>> {
        operators::build(Setup::new(self.plan, node, self.env, Start { state_id, ..Start::default() }))
    }

    fn lines(&self, index: usize) -> Result<Lines> {
        let node = &self.plan.nodes[index];
        let Some(keyed) = OpProperties::of(&node.op).keyed else {
            return Err(Error::Internal(format!("{} has no keyed state", node.name())));
        };
        let input = input_ports(self.plan, node)[Port::FIRST];
        let mut columns: Vec<Column> = keyed.key.iter().map(|key| input.columns[*key].clone()).collect();
        match keyed.listing {
            StateListing::Keys { value } => {
                columns.extend(value.map(|value| input.columns[value].clone()));
                if input.is_table {
                    self.entries::<i64>(&columns, |_| Some(&[]))
                } else {
                    self.entries::<()>(&columns, |_| Some(&[]))
                }
            }
            StateListing::EncodedStates => {
                columns.extend_from_slice(self.appended_columns(node));
                self.entries::<Vec<u8>>(&columns, |state| (!state.is_empty()).then_some(state.as_slice()))
            }
            StateListing::Replay
            | StateListing::ReplayAggregates
            | StateListing::FireAllTimers
            | StateListing::Release => self.given_out(index, keyed.listing, &columns),
        }
    }

    /// The columns that `node` appends to those of its first port.
    fn appended_columns(&self, node: &'a Node) -> &'a [Column] {
        &node.columns[input_ports(self.plan, node)[Port::FIRST].columns.len()..]
    }

    /// For a table whose entries, after their keys, are just the values that `rest` finds in them.
    fn entries<T: Entry>(&self, columns: &[Column], rest: fn(&T) -> Option<&[u8]>) -> Result<Lines> {
        let table = self.env.store.table(self.state_id.table_id(0), &PerKey::<T>::default(), false);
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
            match OpProperties::of(&node.op).function {
                _ if !is_next => continue,
                StageFunction::Main => continue,
                StageFunction::RowByRow => finishers.push(node),
                StageFunction::HoldsBack { .. } => {}
            }
            last = place;
        }
        finishers
    }

    /// Has the stage's own operator give out all that it holds.
    fn given_out(&self, index: usize, listing: StateListing, keys: &[Column]) -> Result<Lines> {
        let node = &self.plan.nodes[index];
        let is_running = listing == StateListing::ReplayAggregates;
        // Those of `running` need a row of its input.
        let after = if is_running { Vec::new() } else { self.finishers(index) };
        let columns = match is_running {
            true => numbered(keys, self.appended_columns(node)),
            false => after.last().copied().unwrap_or(node).columns.clone(),
        };
        let mut operator = self.operator(node, self.state_id)?;
        let mut unused_ids = self.manifest.next_state_id;
        let finishers = after.iter().map(|node| self.operator(node, unused_ids.allocate()));
        let mut finishers = finishers.collect::<Result<Vec<_>>>()?;
        self.restore()?;

        let (now, mut lines) = (self.env.host.now(), Lines::new());
        let mut take = |batch: Batch| -> Result<()> {
            let mut batches = vec![batch];
            for finisher in &mut finishers {
                for batch in std::mem::take(&mut batches) {
                    finisher.push(Port::FIRST, batch, now, &mut |finished| {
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
        if listing == StateListing::FireAllTimers {
            let end_of_time = Progress { watermark: i64::MAX, ..Progress::default() };
            let inputs: PerPort<&Progress> = node.inputs.iter().map(|_| &end_of_time).collect();
            operator.advance(inputs, now, &mut take)?;
        } else if listing == StateListing::Release {
            operator.release(&mut take)?;
        } else {
            operator.replay(&mut take)?;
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
