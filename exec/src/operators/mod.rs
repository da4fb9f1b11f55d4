//! What each kind of plan node does with batches, and with the passing of time.

mod assign;
mod changes;
mod failures;
mod fan_out;
mod first_seen;
mod fold;
mod gate;
mod group;
mod join;
mod lifetime;
mod progress;
mod reject_stream;
mod reorder;
mod rowwise;
mod running;
mod scatter;
mod sink;
mod spans;
mod union;
mod unnest;
mod watermark;

use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use weir_planner::{Column, Lifetime, Node, Op, Plan, Settings, Type};

use crate::data::chunk::Batch;
use crate::rejects::Rejects;
use crate::skew::Exchange;
use crate::state::Memory;
use crate::state::{Spill, Store, Table, Values};
use crate::{Connectors, Error, Host, NodeReadings, Opening, Result, RowSink, StageStats, Stats, parallel};
pub use join::Lookup;
pub use progress::{AFTER_ALL_ROWS, Finished, Progress, Step};

/// How many tables one node may have. Part of the stored format.
pub const TABLES_PER_SLOT: u32 = 4;

/// What all of one plan's operators share.
pub struct Environment<'a> {
    pub host: &'a Arc<dyn Host>,
    pub connectors: &'a dyn Connectors,
    pub settings: &'a Settings,
    pub memory: Memory,
    pub store: Store,
    pub rejects: Rejects,
    /// Whether there are checkpoints.
    pub durable: bool,
}

impl<'a> Environment<'a> {
    /// One without checkpoints. `work` is RocksDB's folder, if it is not to be a temporary one.
    pub fn new(
        settings: &'a Settings,
        connectors: &'a dyn Connectors,
        host: &'a Arc<dyn Host>,
        work: Option<PathBuf>,
        keeps_rejects: bool,
    ) -> Self {
        parallel::start_workers(crate::threads(settings));
        let memory = Memory::of(settings);
        let store = Store::new(memory.state, Spill::new(work, memory.spill));
        Environment { host, connectors, settings, memory, store, rejects: Rejects::new(keeps_rejects), durable: false }
    }

    pub fn opening(&self, identity: Option<String>, position: Option<Json>) -> Opening<'_> {
        Opening {
            settings: self.settings,
            host: self.host,
            memory: self.memory.whole,
            identity,
            position,
            has_missed_rows: false,
        }
    }
}

/// Takes an operator's output. It may evict state, so no slot may be held across a call.
pub type Out<'a> = &'a mut dyn FnMut(Batch) -> Result<()>;

/// `now` is the wall clock, read once for each batch.
pub trait Operator {
    fn push(&mut self, batch: Batch, now: i64, out: Out) -> Result<()>;

    /// As `push`, with which of the node's inputs the rows come from. Only a union has more than one.
    fn push_side(&mut self, _side: usize, batch: Batch, now: i64, out: Out) -> Result<()> {
        self.push(batch, now, out)
    }

    /// As `push`, for rows that are only being looked at. Asked only of a join, which is too large to copy for that.
    fn peek(&mut self, batch: Batch, now: i64, out: Out) -> Result<()> {
        self.push(batch, now, out)
    }

    /// Called after each batch of input, and now and then without one. Gives the progress of its output.
    fn advance(&mut self, progress: Progress, _now: i64, _out: Out) -> Result<Progress> {
        Ok(progress)
    }

    /// Called in place of `advance` for a node with two inputs.
    fn advance_sides(&mut self, _sides: [&Progress; 2], _now: i64, _out: Out) -> Result<Progress> {
        Err(Error::Internal("a stage with one input was given two".into()))
    }

    /// Called once, after the last `advance`, if all input has ended.
    fn conclude(&mut self, _out: Out) -> Result<()> {
        Ok(())
    }

    /// Gives out what it is holding back.
    fn release(&mut self, _out: Out) -> Result<()> {
        Ok(())
    }

    /// Gives all the rows of the table that it keeps.
    fn replay(&mut self, _out: Out) -> Result<()> {
        Ok(())
    }

    /// Called once with checkpoints, when the nodes that are new to the flow have been given the stored tables.
    fn caught_up(&mut self) {}

    /// For a test's `watermark` step: takes the one partition of given rows to have come this far.
    fn raise_watermark(&mut self, _time: i64) {}

    fn before_checkpoint(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called last, unless the run fails.
    fn close(&mut self, _complete: bool) -> Result<()> {
        Ok(())
    }

    /// What a checkpoint must hold beside its tables.
    fn memo(&self) -> Json {
        Json::Null
    }

    fn tally(&self, _stats: &mut Stats) {}

    /// Fills in the readings that only it knows.
    fn measure(&self, _readings: &mut NodeReadings) {}

    fn stage(&self) -> Option<StageStats> {
        None
    }
}

/// What a node starts with, beyond the plan.
#[derive(Default)]
pub struct Start {
    /// Names its tables, the same in every run.
    pub slot: u32,
    pub memo: Option<Json>,
    /// Whether it has yet to see the rows that its table input already has.
    pub is_new: bool,
    pub sink: Option<Box<dyn RowSink>>,
    pub lookup: Option<Lookup>,
    /// For the sink of a table: whether several rows may have the same value of the sink's key.
    pub uniqueness: sink::Uniqueness,
    /// For a union: whether it merges its sides in the order of their source.
    pub merges_sides: bool,
    /// For a source, or for `rejects`: whether it numbers its rows for such a union.
    pub numbers_rows: bool,
}

impl Start {
    /// Whether it is a sink that must settle which of several rows has a key.
    pub fn shares_key(&self) -> bool {
        self.uniqueness == sink::Uniqueness::Shared
    }

    /// As for a run without state, and with the lookups loaded.
    pub fn all(plan: &Plan, env: &Environment) -> Result<Vec<Start>> {
        let start = |(slot, node): (u32, &Node)| {
            let lookup = match &node.op {
                Op::Join(join) => Some(Lookup::load(join, &node.name(), env)?),
                _ => None,
            };
            Ok(Start { slot, lookup, ..Start::default() })
        };
        let mut starts: Vec<Start> = (0..).zip(&plan.nodes).map(start).collect::<Result<_>>()?;
        union::mark_ordered_unions(plan, &mut starts);
        for node in 0..starts.len() {
            starts[node].uniqueness = sink::uniqueness_of_key(plan, node, &starts);
        }
        Ok(starts)
    }
}

pub struct Setup<'a> {
    pub plan: &'a Plan,
    pub node: &'a Node,
    pub env: &'a Environment<'a>,
    pub start: Start,
}

impl<'a> Setup<'a> {
    fn input(&self) -> &'a [Column] {
        self.plan.input_of(self.node)
    }

    fn reads_table(&self) -> bool {
        self.plan.reads_table(self.node)
    }

    fn reads_changes(&self) -> bool {
        self.reads_table() && self.node.wants().live
    }

    /// What is built from a table's final rows is built anew in each run, and is not stored.
    fn table<V: Values>(&self, number: u32, values: &V) -> Arc<Table<V>> {
        let durable = self.env.durable && (!self.reads_table() || self.reads_changes());
        self.env.store.table(self.start.slot * TABLES_PER_SLOT + number, values, durable)
    }

    /// One that is empty at every checkpoint.
    fn scratch_table<V: Values>(&self, values: &V) -> Arc<Table<V>> {
        self.env.store.table(self.start.slot * TABLES_PER_SLOT, values, false)
    }

    fn memo<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let unreadable = |error| Error::Internal(format!("the state of {} cannot be read: {error}", self.node.name()));
        self.start.memo.as_ref().map(|memo| T::deserialize(memo).map_err(unreadable)).transpose()
    }

    /// The node's memo is the exchange's position.
    fn exchange(&self, columns: Vec<usize>, lifetime: Lifetime) -> Result<Exchange> {
        let position = self.memo()?.unwrap_or(0);
        Ok(Exchange::new(self.node.name(), columns, self.input(), lifetime, self.env.settings, position))
    }
}

pub fn types(columns: &[Column]) -> Vec<Type> {
    columns.iter().map(|column| column.ty.clone()).collect()
}

fn types_at(columns: &[Column], places: &[usize]) -> Vec<Type> {
    places.iter().map(|place| columns[*place].ty.clone()).collect()
}

struct Pass;

impl Operator for Pass {
    fn push(&mut self, batch: Batch, _: i64, out: Out) -> Result<()> {
        out(batch)
    }
}

pub fn build<'a>(setup: Setup<'a>) -> Result<Box<dyn Operator + 'a>> {
    Ok(match &setup.node.op {
        Op::Source(_) => Box::new(Pass),
        Op::Rejects => Box::new(reject_stream::RejectStream::new(&setup)),
        Op::Union => Box::new(union::Union::new(&setup)?),
        Op::Filter(condition) => Box::new(rowwise::Compute::new(&setup, rowwise::Work::Filter(condition))),
        Op::Project(exprs) => Box::new(rowwise::Compute::new(&setup, rowwise::Work::Project(exprs))),
        Op::Unnest(column) => Box::new(unnest::Unnest::new(&setup, *column)),
        Op::Join(plan) => Box::new(join::Join::new(setup, plan)?),
        Op::Watermark(plan) => Box::new(watermark::Watermark::new(&setup, plan)?),
        Op::Assign(plan) => Box::new(assign::Assign::new(&setup, plan)?),
        Op::FirstSeen(plan) => Box::new(first_seen::FirstSeen::new(&setup, plan)?),
        Op::Group(plan) => Box::new(group::Group::new(&setup, plan)?),
        Op::Spans(plan) => Box::new(spans::Spans::new(&setup, plan)?),
        Op::Running(plan) => Box::new(running::Running::new(&setup, plan)?),
        Op::Fold(plan) => Box::new(fold::Fold::new(&setup, plan)?),
        Op::Reorder => Box::new(reorder::Reorder::new(&setup)?),
        Op::Gate { early } => Box::new(gate::Gate::new(&setup, *early)?),
        Op::Sink(plan) => Box::new(sink::Sink::new(setup, plan)?),
    })
}
