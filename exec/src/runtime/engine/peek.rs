//! Reads a table's present rows without changing the run.
//!
//! The rows come from the nearest node that keeps them, through throw-away copies of the nodes after it. So a table
//! costs nothing until it is asked for, and one that is only computed at the end of the input can be seen before that.

use std::cell::RefCell;

use weir_planner::Column;

use super::Engine;
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::nodes::{InputPort, Port, StateId};
use crate::operators::{self, Environment, Operator, Setup, Start};
use crate::rejects::Rejects;
use crate::state::{Spill, Store};
use crate::{Error, Result};

struct Step<'a> {
    node: usize,
    /// The port at which the table's rows reach the node.
    port: Port,
    /// None for a join, whose lookup is too large to copy, and which keeps nothing of its rows.
    copy: Option<RefCell<Box<dyn Operator + 'a>>>,
}

impl Engine<'_> {
    pub fn columns(&self, node: usize) -> &[Column] {
        &self.plan.nodes[node].columns
    }

    /// Gives `take` all of `node`'s rows, in no order. A row whose expression fails is left out.
    pub fn read_table(&self, node: usize, take: &mut dyn FnMut(&Chunk)) -> Result<()> {
        let (plan, memory) = (self.plan, self.env.memory);
        let keeps_rows = |node: usize| {
            self.properties[node].table.is_some() && !self.inputs[node].iter().any(InputPort::brings_only_final_rows)
        };
        let store = Store::new(memory.state / 4, Spill::new(None, memory.spill / 4));
        let env = Environment { store, rejects: Rejects::new(true), durable: false, ..*self.env };
        let (mut keeper, mut steps) = (node, Vec::new());
        let mut state_ids = StateId::default();
        while !keeps_rows(keeper) {
            let node = &plan.nodes[keeper];
            // A node that makes a table of several inputs has to keep that table itself.
            let ports: Vec<_> = self.inputs[keeper].enumerate().collect();
            let (&[(port, input)], true) = (ports.as_slice(), node.is_table) else {
                return Err(Error::Internal(format!("{} gives no table", node.name())));
            };
            let start = Start { state_id: state_ids.allocate(), ..Start::default() };
            let copy = match self.properties[keeper].lookup() {
                Some(_) => None,
                None => Some(RefCell::new(operators::build(Setup::new(plan, node, &env, start))?)),
            };
            steps.insert(0, Step { node: keeper, port, copy });
            keeper = input.producer;
        }
        self.operators[keeper].borrow_mut().replay(&mut |batch| self.pass(&steps, &env.store, batch, take))?;
        for (place, step) in steps.iter().enumerate() {
            if let Some(copy) = &step.copy {
                copy.borrow_mut().conclude(&mut |batch| self.pass(&steps[place + 1..], &env.store, batch, take))?;
            }
        }
        Ok(())
    }

    fn pass(&self, steps: &[Step], store: &Store, batch: Batch, take: &mut dyn FnMut(&Chunk)) -> Result<()> {
        store.make_room()?;
        let Some((step, rest)) = steps.split_first().filter(|_| !batch.chunks.is_empty()) else {
            batch.chunks.iter().for_each(take);
            return Ok(());
        };
        let batch = Batch { kind: BatchKind::Snapshot, ..batch };
        let mut out = |batch: Batch| self.pass(rest, store, batch, take);
        match &step.copy {
            Some(copy) => copy.borrow_mut().push(step.port, batch, self.now, &mut out),
            None => self.operators[step.node].borrow().peek(batch, &mut out),
        }
    }
}
