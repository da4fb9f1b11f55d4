//! Reads a table's current rows for a table query, without changing the run.
//!
//! The nearest node that keeps the rows dumps them, through throw-away copies of the operators after it. So a table
//! costs nothing until it is asked for, and one that is only computed at the end of the input can be seen before that.

use weir_planner::Column;

use super::Engine;
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::data::keys::Keys;
use crate::nodes::{InputPort, StateId};
use crate::operators::{self, Environment, NodeStart, OperatorSetup, OutputCollector};
use crate::rejects::Rejects;
use crate::state::StateStore;
use crate::{Error, Result};

impl Engine<'_> {
    /// The columns of `node`'s output.
    pub(crate) fn columns(&self, node: usize) -> &[Column] {
        &self.plan.nodes[node].columns
    }

    /// Calls `visit` with all the rows of `node`'s table, in no particular order. A row whose expression fails is left
    /// out. Given the `keys` that [`Engine::keys_of_query`] has found, it reads only the rows that come from those.
    pub(crate) fn read_table(&self, node: usize, keys: Option<&Keys>, visit: &mut dyn FnMut(&Chunk)) -> Result<()> {
        // The copies get a store and rejects of their own, which are dropped with them.
        let memory = self.env.memory;
        let store = StateStore::new(memory.state / 4, self.env.store.spill.temporary_sibling());
        let env = Environment { store, rejects: Rejects::new(true), has_checkpoints: false, ..*self.env };

        let mut collect = |batch: Batch| {
            batch.chunks.iter().for_each(&mut *visit);
            Ok(())
        };
        self.give_rows(node, keys, &env, &mut StateId::default(), &mut collect)?;
        self.env.store.check()
    }

    /// Whether `node` keeps its table and that table is up to date. A node that reads only final rows is empty until
    /// the input ends.
    pub(super) fn has_current_rows(&self, node: usize) -> bool {
        self.keeps_table(node) && !self.inputs[node].iter().any(InputPort::brings_only_final_rows)
    }

    /// Gives `out` the rows of `node`'s table. If the node does not have them, a copy of it, which is made in `env`, is
    /// given the tables of its inputs.
    fn give_rows(
        &self,
        node: usize,
        keys: Option<&Keys>,
        env: &Environment,
        state_ids: &mut StateId,
        out: OutputCollector,
    ) -> Result<()> {
        let planned = &self.plan.nodes[node];
        if self.has_current_rows(node) {
            return match keys {
                Some(keys) => self.operators[node].borrow().dump_keys(keys, out),
                None => self.operators[node].borrow_mut().dump(out),
            };
        }
        if !planned.is_table {
            return Err(Error::Internal(format!("{} gives no table", planned.name())));
        }

        // A join's lookup is too large to copy. It keeps nothing of the rows that pass, so the run's own operator
        // serves.
        let start = NodeStart { state_id: state_ids.allocate(), ..NodeStart::default() };
        let mut copy = match self.properties[node].lookup() {
            Some(_) => None,
            None => Some(operators::build(OperatorSetup::new(self.plan, planned, env, start))?),
        };
        for (port, input) in self.inputs[node].enumerate() {
            self.give_rows(input.producer, keys, env, state_ids, &mut |batch| {
                self.env.store.check()?;
                env.store.make_room()?;
                // To the copies, the dumped rows are a table's final rows.
                let batch = Batch { kind: BatchKind::Snapshot, ..batch };
                match &mut copy {
                    _ if batch.chunks.is_empty() => Ok(()),
                    Some(copy) => copy.push(port, batch, self.now, out),
                    None => self.operators[node].borrow().push_read_only(batch, out),
                }
            })?;
        }
        // Some give their results only when those rows end.
        copy.map_or(Ok(()), |mut copy| copy.conclude(out))
    }
}
