//! What an operator is built from: the run's shared environment, its node's ports, and the state that it starts with.

use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use weir_planner::physical::{Node, Plan};
use weir_planner::{Column, Lifetime, Settings};

use super::keyed::{Exchange, KeyedDriver, KeyedLogic};
use super::sink::{self, KeyUniqueness, StaleRows, TableStart};
use super::{JoinOrder, LookupTable, order_analysis};
use crate::nodes::{InputPort, OpProperties, PerPort, Port, StateId, input_ports};
use crate::rejects::Rejects;
use crate::state::sent_keys::SentKeys;
use crate::state::{MemoryBudget, OrderedTable, StateStore, TableOptions};
use crate::{Connectors, EarlyFilter, Error, Host, Opening, Result, RowSink};

/// What all of one plan's operators share.
pub(crate) struct Environment<'a> {
    pub host: &'a Arc<dyn Host>,
    pub connectors: &'a dyn Connectors,
    pub settings: &'a Settings,
    pub memory: MemoryBudget,
    pub store: StateStore,
    pub rejects: Rejects,
    /// Whether the run takes checkpoints.
    pub has_checkpoints: bool,
    /// Runs a plan of bounded sources to its end on this thread, into the given sink. That is how a lookup is loaded.
    /// The runtime supplies it, so that no operator has to know the engine.
    pub run_bounded_plan: fn(&Plan, &Environment, Box<dyn RowSink>) -> Result<()>,
}

impl Environment<'_> {
    /// Gathers what a connector is opened with. `position` is where it stood in the checkpoint that the run resumes
    /// from.
    pub(crate) fn opening(&self, identity: Option<String>, position: Option<Json>) -> Opening<'_> {
        Opening {
            settings: self.settings,
            host: self.host,
            memory: self.memory.total,
            identity,
            position,
            has_missed_rows: false,
        }
    }
}

/// What a node does in a run. All nodes work, except in a replay.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Duty {
    #[default]
    Works,
    /// It is given no rows, and has no state.
    StandsStill,
    /// It is the sink of a table, and only gathers that table.
    Gathers,
}

/// What a node starts a run with, beyond what the plan says of it.
#[derive(Default)]
pub(crate) struct NodeStart {
    pub state_id: StateId,
    /// What the node last gave as its operator state. For a source or a sink, that is its position.
    pub operator_state: Option<Json>,
    /// Whether the node is new to a flow that resumes, and so has yet to see the rows that its input table already has.
    pub needs_existing_rows: bool,
    /// Whether the node is a join that has the rows of its log, and is yet to be given those of its table. It gives
    /// nothing out meanwhile, and then dumps all that it holds.
    pub lacks_table_side: bool,
    /// Whether the node starts anew in a flow that has run before.
    pub is_after_edit: bool,
    /// Whether the node is a sink that will never be sent some of the rows that the flow has given.
    pub has_missed_rows: bool,
    /// What the node does in this run.
    pub duty: Duty,
    /// For the sink of a table, what it has of that table.
    pub table_start: TableStart,
    /// For a sink that is sent its table anew, which of its earlier rows may go.
    pub stale_rows: StaleRows,
    /// Whether the node is a sink that knows a row by the bytes of its whole key, and not column by column.
    pub joins_key_columns: bool,
    /// The keys that the node has been sent, if it is a sink that keeps a table from one run to the next.
    pub sent_keys: Option<Arc<Mutex<SentKeys>>>,
    /// The opened connector, if the node is a sink.
    pub sink: Option<Box<dyn RowSink>>,
    /// The loaded table, if the node is a lookup join.
    pub lookup: Option<LookupTable>,
    /// Whether several rows may have the same key, if the node is the sink of a table.
    pub uniqueness: KeyUniqueness,
    /// Whether the node is a union that merges its sides in the order of their common source.
    pub merges_sides: bool,
    /// What orders the rows, if the node is a join of two streams.
    pub join_order: JoinOrder,
    /// Whether the node is a source, or the `rejects` stream, that gives its rows ordinals for such a union or join.
    pub assigns_ordinals: bool,
}

impl NodeStart {
    /// Whether the node is a sink that must choose among several rows with the same key.
    pub(crate) fn shares_key(&self) -> bool {
        self.uniqueness == KeyUniqueness::Shared
    }

    /// The key by which the readers of this node's `sink` know its rows, if they can go by one.
    pub(crate) fn key_of<'s>(&self, sink: &'s weir_planner::Sink) -> Option<&'s [usize]> {
        sink.key.as_deref().filter(|_| self.uniqueness != KeyUniqueness::Incomplete)
    }

    /// The indexes in `columns` by which the rows sent to `sink` are listed: its key, or all if it has none.
    pub(crate) fn listed_key_of(&self, sink: &weir_planner::Sink, columns: &[Column]) -> Vec<usize> {
        self.key_of(sink).map_or_else(|| (0..columns.len()).collect(), <[usize]>::to_vec)
    }

    /// Returns the start of every node for a run without stored state. This loads the lookup tables, but opens no sink.
    pub(crate) fn for_plan(plan: &Plan, env: &Environment) -> Result<Vec<NodeStart>> {
        let mut state_ids = StateId::default();
        let mut starts = Vec::new();
        for node in &plan.nodes {
            let join = OpProperties::of(&node.op).lookup();
            let lookup = join.map(|join| LookupTable::load(join, env, 0)).transpose()?;
            starts.push(NodeStart { state_id: state_ids.allocate(), lookup, ..NodeStart::default() });
        }

        order_analysis::decide_orders(plan, &mut starts);
        for node in 0..starts.len() {
            starts[node].uniqueness = sink::uniqueness_of_key(plan, node, &starts);
        }
        Ok(starts)
    }
}

/// All that one node's operator is built from.
pub(crate) struct OperatorSetup<'a> {
    pub(super) plan: &'a Plan,
    pub(super) node: &'a Node,
    pub(super) inputs: PerPort<InputPort<'a>>,
    pub(super) env: &'a Environment<'a>,
    pub(super) start: NodeStart,
}

impl<'a> OperatorSetup<'a> {
    pub(crate) fn new(plan: &'a Plan, node: &'a Node, env: &'a Environment<'a>, start: NodeStart) -> Self {
        OperatorSetup { plan, node, inputs: input_ports(plan, node), env, start }
    }

    /// The node's index in the plan, unless it is a copy from elsewhere.
    pub(super) fn index(&self) -> Option<usize> {
        self.plan.nodes.element_offset(self.node)
    }

    /// The filter that follows the node, if there is one and it reads none of the node's first `key_columns` columns.
    pub(super) fn filter_of_values(&self, key_columns: usize) -> Option<EarlyFilter> {
        let filter = EarlyFilter::after(self.plan, self.index()?)?;
        filter.columns().iter().all(|column| *column >= key_columns).then_some(filter)
    }

    /// The columns that come in at `port`.
    pub(super) fn columns(&self, port: Port) -> &'a [Column] {
        self.inputs[port].columns
    }

    /// Creates the node's state table `number`, and returns a driver that runs `logic` over it. Each shard's values
    /// start as an empty copy of `prototype`.
    pub(super) fn keyed<L: KeyedLogic>(&self, number: u32, prototype: &L::State, logic: L) -> KeyedDriver<'a, L> {
        self.keyed_with(number, prototype, logic, self.has_durable_state())
    }

    /// Creates the node's ordered table `number`. Its state tables have other numbers.
    pub(super) fn ordered(&self, number: u32) -> Arc<OrderedTable> {
        self.env.store.add_ordered_table(self.start.state_id.table_id(number), self.has_durable_state())
    }

    /// What is made of a table's final rows is made again in every run, and so is in no checkpoint.
    fn has_durable_state(&self) -> bool {
        self.env.has_checkpoints && !self.inputs.iter().any(InputPort::brings_only_final_rows)
    }

    fn keyed_with<L: KeyedLogic>(
        &self,
        number: u32,
        prototype: &L::State,
        logic: L,
        is_durable: bool,
    ) -> KeyedDriver<'a, L> {
        let store = &self.env.store;
        let options = TableOptions { is_durable, defers_reads: logic.defers_reads() };
        KeyedDriver::new(store, store.add_table(self.start.state_id.table_id(number), prototype, options), logic)
    }

    /// As [`OperatorSetup::keyed`], for a state table that is empty at every checkpoint and so is not stored.
    pub(super) fn keyed_scratch<L: KeyedLogic>(
        &self,
        number: u32,
        prototype: &L::State,
        logic: L,
    ) -> KeyedDriver<'a, L> {
        self.keyed_with(number, prototype, logic, false)
    }

    /// What the operator gave as its operator state in the checkpoint that the run resumes from.
    pub(super) fn operator_state<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let unreadable = |error| Error::Internal(format!("the state of {} cannot be read: {error}", self.node.name()));
        self.start.operator_state.as_ref().map(|stored| T::deserialize(stored).map_err(unreadable)).transpose()
    }

    /// Creates an exchange that routes the rows of `port` by the columns `key`. The node's operator state must be the
    /// exchange's sequence number, which counts the rows that it has routed.
    pub(super) fn exchange(&self, port: Port, key: Vec<usize>, lifetime: Lifetime) -> Result<Exchange> {
        let sequence_number = self.operator_state()?.unwrap_or(0);
        Ok(Exchange::new(self.node.name(), key, self.columns(port), lifetime, self.env.settings, sequence_number))
    }
}
