//! Takes batches through a plan's operators, and tells each how far time has come.

mod catch_up;
mod deliver;
mod measure;
mod peek;

use std::cell::{Ref, RefCell};
use std::sync::Arc;

use weir_planner::Plan;

use super::feed::limits;
use crate::data::chunk::{Batch, BatchKind};
use crate::nodes::{InputPort, OpProperties, PerPort, Port, RowOrigin, StateId, input_ports, reads_rejects};
use crate::operators::{self, Environment, Operator, Progress, Setup, Start};
use crate::rejects::MalformedShare;
use crate::state::Store;
use crate::{Monitor, Result, Stats};

/// A node that reads another.
#[derive(Clone, Copy)]
struct Consumer {
    node: usize,
    /// The port at which it does so.
    port: Port,
}

pub struct Engine<'a> {
    plan: &'a Plan,
    env: &'a Environment<'a>,
    operators: Vec<RefCell<Box<dyn Operator + 'a>>>,
    properties: Vec<OpProperties<'a>>,
    inputs: Vec<PerPort<InputPort<'a>>>,
    consumers: Vec<Vec<Consumer>>,
    /// Of each node's output. A source's comes from its deliveries.
    progress: Vec<Progress>,
    /// While stages that are new to the flow catch up: the nodes that take no batch.
    deaf: Vec<bool>,
    is_new: Vec<bool>,
    /// Whether a source's rows are numbered, for a union that puts them back in order.
    numbers_rows: Vec<bool>,
    state_ids: Vec<StateId>,
    monitor: Option<Arc<Monitor>>,
    malformed: Vec<MalformedShare>,
    slices: u64,
    rows_in: u64,
    now: i64,
}

impl<'a> Engine<'a> {
    pub fn new(plan: &'a Plan, env: &'a Environment<'a>, starts: Vec<Start>) -> Result<Self> {
        let count = plan.nodes.len();
        let mut consumers = vec![Vec::new(); count];
        let inputs: Vec<_> = plan.nodes.iter().map(|node| input_ports(plan, node)).collect();
        for (node, ports) in inputs.iter().enumerate() {
            for (port, input) in ports.enumerate() {
                consumers[input.producer].push(Consumer { node, port });
            }
        }
        let numbers_rows = starts.iter().map(|start| start.numbers_rows).collect();
        let is_new = starts.iter().map(|start| start.is_new).collect();
        let state_ids = starts.iter().map(|start| start.state_id).collect();
        let build = |(node, start)| operators::build(Setup::new(plan, node, env, start)).map(RefCell::new);
        Ok(Engine {
            plan,
            env,
            operators: plan.nodes.iter().zip(starts).map(build).collect::<Result<_>>()?,
            properties: plan.nodes.iter().map(|node| OpProperties::of(&node.op)).collect(),
            inputs,
            consumers,
            progress: vec![Progress::default(); count],
            deaf: vec![false; count],
            is_new,
            numbers_rows,
            state_ids,
            monitor: None,
            malformed: vec![MalformedShare::default(); count],
            slices: 0,
            rows_in: 0,
            now: env.host.now(),
        })
    }

    /// Opens `node`'s source and takes the whole of it through the plan, on this thread.
    pub fn read_to_end(&mut self, node: usize, source: &weir_planner::Source) -> Result<()> {
        let env = self.env;
        let mut source = env.connectors.source(source, env.opening(None, None))?;
        while !self.progress[node].ended {
            self.deliver(node, source.poll(limits(env, 1))?)?;
        }
        Ok(())
    }

    /// Gives `node`'s output to the nodes that want it.
    fn emit(&self, node: usize, batch: Batch) -> Result<()> {
        self.env.store.make_room()?;
        let rows = batch.rows();
        self.count_output(node, rows);
        let wants = |consumer: &&Consumer| {
            let InputPort { is_table, demand, .. } = self.inputs[consumer.node][consumer.port];
            let is_wanted = if batch.kind == BatchKind::Snapshot { demand.snapshot } else { demand.live };
            !self.deaf[consumer.node] && !batch.chunks.is_empty() && (is_wanted || !is_table)
        };
        let consumers: Vec<Consumer> = self.consumers[node].iter().filter(wants).copied().collect();
        for (consumer, batch) in consumers.iter().zip(std::iter::repeat_n(batch, consumers.len())) {
            let (mut operator, mut out) =
                (self.operators[consumer.node].borrow_mut(), |batch| self.emit(consumer.node, batch));
            self.within(consumer.node, rows, || operator.push(consumer.port, batch, self.now, &mut out))?;
        }
        Ok(())
    }

    /// Lets the wall clock act, when no source has anything to say.
    pub fn tick(&mut self) -> Result<()> {
        self.now = self.env.host.now();
        self.advance(false)
    }

    /// Gives out the final rows, once all sources have ended.
    pub fn conclude(&mut self) -> Result<()> {
        self.advance(true)
    }

    fn advance(&mut self, is_last: bool) -> Result<()> {
        let rejects_progress = Progress { ended: is_last, ..Progress::default() };
        for index in 0..self.operators.len() {
            let inputs = match self.properties[index].origin {
                RowOrigin::Source => continue,
                RowOrigin::Rejects => PerPort::single(&rejects_progress),
                RowOrigin::Ports => self.inputs[index].iter().map(|input| &self.progress[input.producer]).collect(),
            };
            let mut operator = self.operators[index].borrow_mut();
            let mut out = |batch| self.emit(index, batch);
            let progress = self.within(index, 0, || operator.advance(inputs, self.now, &mut out))?;
            if is_last {
                self.within(index, 0, || operator.conclude(&mut out))?;
            }
            drop(operator);
            self.progress[index] = progress;
        }
        self.env.store.make_room()?;
        // A lookup's rejects are left for its `join` to hand on. Those that come of reading `rejects` have nowhere to
        // go.
        let are_left = self.env.rejects.is_read && !reads_rejects(self.plan);
        let fatal = if are_left { None } else { self.env.rejects.take().into_iter().next() };
        fatal.map_or(Ok(()), |reject| Err(reject.into_error()))
    }

    pub fn before_checkpoint(&self) -> Result<()> {
        self.operators.iter().try_for_each(|operator| operator.borrow_mut().before_checkpoint())
    }

    pub fn close(&mut self, complete: bool) -> Result<()> {
        self.operators.iter_mut().try_for_each(|operator| operator.get_mut().close(complete))
    }

    /// Lets `act` work on one node's operator, between two batches.
    pub fn with_operator<T>(
        &self,
        node: usize,
        act: impl FnOnce(&mut (dyn Operator + 'a), operators::Out) -> Result<T>,
    ) -> Result<T> {
        let mut operator = self.operators[node].borrow_mut();
        act(&mut **operator, &mut |batch| self.emit(node, batch))
    }

    pub fn operator(&self, node: usize) -> Ref<'_, dyn Operator + 'a> {
        Ref::map(self.operators[node].borrow(), Box::as_ref)
    }

    pub fn store(&self) -> &'a Store {
        &self.env.store
    }

    /// Without the stages, which take longer to count.
    pub fn stats(&self) -> Stats {
        let (late_rows, rejected_rows) = self.env.rejects.counts();
        let mut stats = Stats { rows_in: self.rows_in, late_rows, rejected_rows, ..Stats::default() };
        self.operators.iter().for_each(|operator| operator.borrow().add_totals(&mut stats));
        stats
    }

    pub fn full_stats(&self) -> Stats {
        Stats {
            stages: self.operators.iter().filter_map(|operator| operator.borrow().stage_stats()).collect(),
            ..self.stats()
        }
    }
}
