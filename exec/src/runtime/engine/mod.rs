//! Owns a plan's operators, pushes batches through them, and tells each how far time has come.
//!
//! The engine works in rounds, as [`Operator`] describes: a batch is pushed through the plan depth first, and then
//! every operator is advanced in the order of the plan. A plan lists each node after the nodes that feed it, and nodes
//! are named by their index in it. All of the engine's vectors are indexed that way.

mod backfill;
mod deliver;
mod find_keys;
mod limits;
mod metrics;
mod read_table;
mod replay;

use std::cell::{Ref, RefCell};
use std::sync::Arc;

use weir_planner::physical::{Op, Plan};

use super::reading_order::ReadingOrder;
use super::source_readers::delivery_limits;
use crate::data::chunk::{Batch, BatchKind};
use crate::nodes::{InputPort, OpProperties, PerPort, Port, RowOrigin, StateId, input_ports, reads_rejects};
use crate::operators::{self, Duty, Environment, NodeStart, Operator, OperatorSetup, Progress};
use crate::rejects::MalformedShare;
use crate::state::StateStore;
use crate::{Monitor, Result, Stats};
use limits::LimitTracker;
use replay::ReplayClock;

/// An input port that reads a node's output.
#[derive(Clone, Copy)]
struct Consumer {
    node: usize,
    port: Port,
}

/// Whether more rounds may follow the present one.
#[derive(Clone, Copy, PartialEq)]
enum RoundKind {
    Ordinary,
    /// All input has ended, so the operators give out their final rows.
    Last,
}

/// The operators of one plan, wired together. The caller brings the input, by [`Engine::deliver`].
pub(crate) struct Engine<'a> {
    plan: &'a Plan,
    env: &'a Environment<'a>,
    /// An operator stays borrowed while its output goes through the later ones. A plan has no cycle, so none is ever
    /// borrowed twice.
    operators: Vec<RefCell<Box<dyn Operator + 'a>>>,
    properties: Vec<OpProperties<'a>>,
    inputs: Vec<PerPort<InputPort<'a>>>,
    consumers: Vec<Vec<Consumer>>,
    /// The progress of each node's output. A source's progress comes from its deliveries.
    progress: Vec<Progress>,
    /// The nodes to which no batch is pushed. Nodes are muted only during a backfill.
    is_muted: Vec<bool>,
    /// The nodes that have not seen the rows that their input table already has.
    needs_existing_rows: Vec<bool>,
    /// The joins that have the rows of their log, and not those of their table. What they give out is dropped.
    lacks_table_side: Vec<bool>,
    /// This is set if the plan has a `limit`.
    limits: Option<LimitTracker>,
    /// This is set if the engine is given the sources' past.
    replay: Option<ReplayClock>,
    /// The sources whose rows are numbered, for a union that puts them back in order.
    assigns_ordinals: Vec<bool>,
    state_ids: Vec<StateId>,
    /// Whether rejects outlast a round, for the caller to take. That is so in the plan of a lookup, whose `join` hands
    /// them on to the `rejects` stream of the outer plan.
    leaves_rejects: bool,
    monitor: Option<Arc<Monitor>>,
    /// For each source, the share of its recent rows that were malformed.
    malformed: Vec<MalformedShare>,
    /// How many slices all sources have delivered. It numbers the slices, so that rejects can be put in arrival order.
    slice_count: u64,
    /// How many rows all sources have delivered, malformed ones included.
    rows_in: u64,
    /// The wall clock at the start of the present round, in microseconds since 1970.
    now: i64,
}

impl<'a> Engine<'a> {
    /// Builds an operator for each node from its entry in `starts`.
    pub(crate) fn new(plan: &'a Plan, env: &'a Environment<'a>, starts: Vec<NodeStart>) -> Result<Self> {
        let node_count = plan.nodes.len();
        let inputs: Vec<_> = plan.nodes.iter().map(|node| input_ports(plan, node)).collect();
        let mut consumers = vec![Vec::new(); node_count];
        for (node, ports) in inputs.iter().enumerate().filter(|(node, _)| starts[*node].duty != Duty::StandsStill) {
            for (port, input) in ports.enumerate() {
                consumers[input.producer].push(Consumer { node, port });
            }
        }

        let assigns_ordinals = starts.iter().map(|start| start.assigns_ordinals).collect();
        let needs_existing_rows = starts.iter().map(|start| start.needs_existing_rows).collect();
        let lacks_table_side = starts.iter().map(|start| start.lacks_table_side).collect();
        let state_ids = starts.iter().map(|start| start.state_id).collect();
        let build = |(node, start)| operators::build(OperatorSetup::new(plan, node, env, start)).map(RefCell::new);
        let mut engine = Engine {
            plan,
            env,
            operators: plan.nodes.iter().zip(starts).map(build).collect::<Result<_>>()?,
            properties: plan.nodes.iter().map(|node| OpProperties::of(&node.op)).collect(),
            inputs,
            consumers,
            progress: vec![Progress::default(); node_count],
            is_muted: vec![false; node_count],
            needs_existing_rows,
            lacks_table_side,
            limits: LimitTracker::of(plan),
            replay: None,
            assigns_ordinals,
            state_ids,
            leaves_rejects: env.rejects.is_read && !reads_rejects(plan),
            monitor: None,
            malformed: vec![MalformedShare::default(); node_count],
            slice_count: 0,
            rows_in: 0,
            now: env.host.now(),
        };
        // A `limit` may be 0, or have been reached in an earlier run.
        for node in 0..node_count {
            engine.note_whether_satisfied(node);
        }
        Ok(engine)
    }

    /// Opens the bounded source of `node` and takes all its rows through the plan, on this thread.
    pub(crate) fn read_to_end(&mut self, node: usize, source: &weir_planner::Source) -> Result<()> {
        let env = self.env;
        let mut source = env.connectors.source(source, env.opening(None, None))?;
        while !self.progress[node].ended && self.is_wanted(node) {
            self.deliver(node, source.poll(delivery_limits(self.plan, env, 1))?)?;
        }
        Ok(())
    }

    /// Takes all rows of all the plan's sources through it, on this thread. They must be bounded.
    pub(crate) fn read_all_sources(&mut self) -> Result<()> {
        let plan = self.plan;
        for node in ReadingOrder::new(plan).one_after_another() {
            if let Op::Source(source) = &plan.nodes[node].op {
                self.read_to_end(node, source)?;
            }
        }
        Ok(())
    }

    /// Pushes a batch of `node`'s output to the consumers that want it, and so on down to the sinks.
    fn emit(&self, node: usize, batch: Batch) -> Result<()> {
        self.env.store.make_room()?;
        if self.lacks_table_side[node] {
            return Ok(());
        }
        let rows = batch.rows();
        self.count_output(node, rows);

        // Every consumer takes a log's rows. Of a table, it takes the changes or the final rows, as its port demands.
        let wants_batch = |consumer: &&Consumer| {
            let InputPort { is_table, demand, .. } = self.inputs[consumer.node][consumer.port];
            let is_demanded = if batch.kind == BatchKind::Snapshot { demand.snapshot } else { demand.live };
            self.is_wanted(consumer.node)
                && !self.is_muted[consumer.node]
                && !batch.chunks.is_empty()
                && (is_demanded || !is_table)
        };
        let consumers: Vec<Consumer> = self.consumers[node].iter().filter(wants_batch).copied().collect();

        // `repeat_n` gives the last consumer the batch itself, so a single consumer costs no clone.
        for (consumer, batch) in consumers.iter().zip(std::iter::repeat_n(batch, consumers.len())) {
            let mut operator = self.operators[consumer.node].borrow_mut();
            let mut out = |batch| self.emit(consumer.node, batch);
            self.timed(consumer.node, rows, || operator.push(consumer.port, batch, self.now, &mut out))?;
        }
        Ok(())
    }

    /// Runs a round without a batch, so that whatever is due by the wall clock happens.
    pub(crate) fn tick(&mut self) -> Result<()> {
        self.now = self.env.host.now();
        self.advance(RoundKind::Ordinary)
    }

    /// Runs the last round, which gives out the final rows. All sources must have ended.
    pub(crate) fn conclude(&mut self) -> Result<()> {
        self.advance(RoundKind::Last)
    }

    /// Ends a round: advances every operator, and fails if a reject is left that nothing will read.
    fn advance(&mut self, round: RoundKind) -> Result<()> {
        let is_last = round == RoundKind::Last;
        // Any node may reject a row up to the last round, so the `rejects` stream ends only then.
        let rejects_progress = Progress { ended: is_last, ..Progress::default() };
        for index in 0..self.operators.len() {
            let pinned_inputs = self.pinned_inputs(index);
            let inputs = match self.properties[index].origin {
                RowOrigin::Source => continue,
                RowOrigin::Ports if !self.is_wanted(index) => continue,
                _ if !pinned_inputs.is_empty() => pinned_inputs.iter().collect(),
                RowOrigin::Rejects => PerPort::single(&rejects_progress),
                RowOrigin::Ports => self.inputs[index].iter().map(|input| &self.progress[input.producer]).collect(),
            };
            let mut operator = self.operators[index].borrow_mut();
            let mut out = |batch| self.emit(index, batch);
            let progress = self.timed(index, 0, || operator.advance(inputs, self.now, &mut out))?;
            if is_last {
                self.timed(index, 0, || operator.conclude(&mut out))?;
            }
            if let Some(filter) = operator.early_filter() {
                self.count_dropped_early(index, filter);
            }
            drop(operator);
            self.progress[index] = progress;
            self.contain_forced_end(index);
            self.note_whether_satisfied(index);
        }
        self.env.store.make_room()?;
        self.drop_replayed_rejects();

        // A reject is still here if no pipeline reads `rejects`, or if that pipeline has itself rejected a row.
        if !self.leaves_rejects
            && let Some(reject) = self.env.rejects.take().into_iter().next()
        {
            return Err(reject.into_error());
        }
        Ok(())
    }

    /// Has every operator write out what it would otherwise lose in a crash.
    pub(crate) fn before_checkpoint(&self) -> Result<()> {
        self.operators.iter().try_for_each(|operator| operator.borrow_mut().before_checkpoint())
    }

    /// Ends the run for every operator. `complete` says that all input has ended.
    pub(crate) fn close(&mut self, complete: bool) -> Result<()> {
        self.operators.iter_mut().try_for_each(|operator| operator.get_mut().close(complete))
    }

    /// Calls `action` with one node's operator, between two rounds. What it gives out goes on through the plan.
    pub(crate) fn with_operator<T>(
        &self,
        node: usize,
        action: impl FnOnce(&mut (dyn Operator + 'a), operators::OutputCollector) -> Result<T>,
    ) -> Result<T> {
        let mut operator = self.operators[node].borrow_mut();
        action(&mut **operator, &mut |batch| self.emit(node, batch))
    }

    pub(crate) fn operator(&self, node: usize) -> Ref<'_, dyn Operator + 'a> {
        Ref::map(self.operators[node].borrow(), Box::as_ref)
    }

    /// The progress of each node's output.
    pub(crate) fn progress(&self) -> &[Progress] {
        &self.progress
    }

    pub(crate) fn plan(&self) -> &'a Plan {
        self.plan
    }

    pub(crate) fn store(&self) -> &'a StateStore {
        &self.env.store
    }

    /// The run's totals. This leaves [`Stats::stages`] empty, which makes it cheap enough to call after every batch.
    pub(crate) fn stats(&self) -> Stats {
        let rejects = self.env.rejects.counts();
        let mut stats =
            Stats { rows_in: self.rows_in, late_rows: rejects.late, rejected_rows: rejects.other, ..Stats::default() };
        for operator in &self.operators {
            operator.borrow().add_totals(&mut stats);
        }
        stats
    }

    /// The run's totals, with the statistics of each keyed node.
    pub(crate) fn full_stats(&self) -> Stats {
        Stats {
            stages: self.operators.iter().filter_map(|operator| operator.borrow().stage_stats()).collect(),
            ..self.stats()
        }
    }
}
