//! The lookup join: it appends to each row the columns of its matches in a table that is read beforehand.
//!
//! The table is loaded before the run starts, and again each time that the plan's `refresh` has passed. A row sees the
//! table as it is when the row arrives, and rows that were joined earlier are not updated.

mod in_memory;
mod on_disk;
mod table;

use serde_json::Value as Json;

use super::flat_map::FlatMap;
use super::{Checkpointed, Environment, Inspected, Operator, OperatorSetup, OutputCollector, Progress};
use crate::data::chunk::Batch;
use crate::nodes::{PerPort, Port};
use crate::{Error, Result};
pub(crate) use table::LookupTable;

pub(crate) struct LookupJoin<'a> {
    plan: &'a weir_planner::physical::Join,
    env: &'a Environment<'a>,
    node_name: String,
    table: LookupTable,
    flat_map: FlatMap<'a>,
    /// The wall-clock time of the last attempt to load the table.
    loaded_at: i64,
}

impl<'a> LookupJoin<'a> {
    pub(crate) fn new(mut setup: OperatorSetup<'a>, plan: &'a weir_planner::physical::Join) -> Result<Self> {
        let mut table = setup.start.lookup.take().ok_or_else(|| Error::Internal("a lookup was not loaded".into()))?;
        table.report_rejects(setup.operator_state()?, &setup.env.rejects);
        let flat_map = FlatMap::new(&setup, Port::FIRST);
        let env = setup.env;
        let join = LookupJoin { plan, env, node_name: setup.node.name(), table, flat_map, loaded_at: env.host.now() };
        join.warn_if_on_disk();
        Ok(join)
    }

    fn warn_if_on_disk(&self) {
        if self.table.is_on_disk() {
            let setting = if self.env.settings.state_memory.is_some() { "state.memory" } else { "memory" };
            self.env.host.warn(&format!(
                "the lookup of {} is too large for memory, and is read from disk, which gives the same answers more \
                 slowly; to keep it in memory, `select` only the columns that you need from it, or raise `{setting}`",
                self.node_name
            ));
        }
    }

    fn reload_if_due(&mut self, now: i64) {
        let is_due = self.plan.refresh.is_some_and(|interval| now - self.loaded_at >= interval);
        if !is_due {
            return;
        }
        match LookupTable::load(self.plan, self.env, self.table.reserved_bytes()) {
            Ok(mut table) => {
                table.report_rejects(Some(self.table.fingerprint), &self.env.rejects);
                if !std::mem::replace(&mut self.table, table).is_on_disk() {
                    self.warn_if_on_disk();
                }
            }
            // The run goes on, because the lookup's file may only be in the middle of being replaced.
            Err(error) => {
                let name = &self.node_name;
                self.env.host.warn(&format!("{name} keeps its old lookup, since reloading failed: {error}"));
            }
        }
        self.loaded_at = self.env.host.now();
    }
}

impl Operator for LookupJoin<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: OutputCollector) -> Result<()> {
        self.reload_if_due(now);
        self.flat_map.push(self.table.rows(), batch, out)
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, _: OutputCollector) -> Result<Progress> {
        self.reload_if_due(now);
        Ok(inputs[Port::FIRST].clone())
    }

    fn conclude(&mut self, _: OutputCollector) -> Result<()> {
        self.flat_map.conclude()
    }
}

impl Checkpointed for LookupJoin<'_> {
    /// The fingerprint tells the next run whether the table's rejects have been reported already.
    fn operator_state(&self) -> Json {
        self.table.fingerprint.into()
    }
}

impl Inspected for LookupJoin<'_> {
    fn push_read_only(&self, batch: Batch, out: OutputCollector) -> Result<()> {
        self.flat_map.push_read_only(self.table.rows(), batch, out)
    }
}
