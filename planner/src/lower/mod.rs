//! Lowers a logical plan to the physical one: chooses the engine's operators for each logical operator.
//!
//! The physical nodes of one logical node form a chain, and stand together in the plan. The chain may start with
//! *helpers*, which pass their input's rows on and append columns for the nodes after them.

mod aggregation;
mod raise;
mod size;

use crate::logical::{LogicalNode, LogicalOp, LogicalPlan, LookupJoin};
use crate::physical::{Join, Node, Op, Plan};
use crate::{
    Assign, Basis, Column, Demand, Expr, FirstSeen, Identity, Keyed, Placement, Settings, Stage, Type, fingerprint,
};
pub use aggregation::AggregationStrategy;
pub(crate) use raise::raise;
pub(crate) use size::lowered_sizes;

/// A physical operator whose output has its input's columns, followed by those that it `appends`.
struct Helper {
    op: Op,
    appends: Vec<Column>,
}

/// Also tells each logical node which physical nodes it became.
pub(crate) fn lower(logical: &mut LogicalPlan, settings: &Settings) -> Plan {
    let mut nodes: Vec<Node> = Vec::new();
    for index in 0..logical.nodes.len() {
        let (earlier, rest) = logical.nodes.split_at_mut(index);
        let node = &mut rest[0];
        let first = nodes.len();
        let mut inputs: Vec<usize> = node.inputs.iter().map(|input| earlier[*input].physical_output()).collect();
        let input_columns = node.inputs.first().map_or(&[][..], |input| &earlier[*input].columns);

        for helper in helpers(node, input_columns) {
            let input = &nodes[inputs[0]];
            let stage = Stage { key: input.stage.key.clone(), ..node.stage.clone() };
            let columns = [input.columns.clone(), helper.appends].concat();
            nodes.push(Node { columns, is_table: input.is_table, stage, ..physical_node(helper.op, inputs, node) });
            inputs = vec![nodes.len() - 1];
        }
        for op in main_operators(node, input_columns, settings) {
            nodes.push(physical_node(op, inputs, node));
            inputs = vec![nodes.len() - 1];
        }
        node.lowered = first..nodes.len();
    }
    set_demands(&mut nodes);
    let mut plan = Plan { nodes, settings: settings.clone() };
    fingerprint::assign(&mut plan);
    plan
}

/// A node that gives what `logical` does.
fn physical_node(op: Op, inputs: Vec<usize>, logical: &LogicalNode) -> Node {
    Node {
        op,
        inputs,
        columns: logical.columns.clone(),
        is_table: logical.is_table,
        stage: logical.stage.clone(),
        names: logical.names.clone(),
        demand: Demand::default(),
        identity: Identity::default(),
    }
}

/// The helpers that start the chain of `node`, whose first input has the columns `input`.
fn helpers(node: &LogicalNode, input: &[Column]) -> Vec<Helper> {
    match (&node.op, node.op.grouping()) {
        (LogicalOp::Deduplicate(keyed), _) => keep_first_rows(keyed, input),
        (op, Some(grouping)) => aggregation::helpers(grouping, &op.aggregates(), node.is_table, input.len()),
        (_, None) => Vec::new(),
    }
}

/// Marks each key's first row in a new column, and drops the rows without that mark.
fn keep_first_rows(keyed: &Keyed, input: &[Column]) -> Vec<Helper> {
    let mark = Expr::column(input.len(), &Type::Bool);
    vec![first_seen(keyed.clone(), None), Helper { op: Op::Filter(mark), appends: Vec::new() }]
}

fn first_seen(keyed: Keyed, value: Option<usize>) -> Helper {
    Helper { op: Op::FirstSeen(FirstSeen { keyed, value }), appends: vec![Column::new("(first seen)", Type::Bool)] }
}

/// The operators that follow the helpers of `node`. Each of them gives the columns that `node` does.
fn main_operators(node: &mut LogicalNode, input: &[Column], settings: &Settings) -> Vec<Op> {
    let op = match &mut node.op {
        LogicalOp::Source(source) => Op::Source(source.clone()),
        LogicalOp::Rejects => Op::Rejects,
        LogicalOp::Filter(condition) => Op::Filter(condition.clone()),
        LogicalOp::Project(exprs) => Op::Project(exprs.clone()),
        LogicalOp::Unnest(list) => Op::Unnest(*list),
        LogicalOp::LookupJoin(join) => Op::Join(lookup_join(join, settings)),
        LogicalOp::Join(join) => Op::StreamJoin(join.clone()),
        LogicalOp::Match(plan) => Op::Match(plan.clone()),
        LogicalOp::Union => Op::Union,
        LogicalOp::Watermark(watermark) => Op::Watermark(watermark.clone()),
        LogicalOp::RejectLate { flushes_at_end } => Op::Assign(Assign {
            column: None,
            basis: Basis::Watermark,
            placement: Placement::InTime { flushes: *flushes_at_end },
            lateness: 0,
        }),
        LogicalOp::Window(window) => Op::Assign(aggregation::assigner(window, AggregationStrategy::ByKey)),
        LogicalOp::Aggregate(aggregate) => {
            return aggregation::main_operators(&aggregate.grouping, &aggregate.aggregates, node.is_table, input.len());
        }
        LogicalOp::TopN(top) => {
            return aggregation::main_operators(&top.grouping, &[top.as_aggregate()], node.is_table, input.len());
        }
        // The helpers have dropped the rows, so only their mark is left to drop.
        LogicalOp::Deduplicate(_) => {
            let copy = |(index, column): (usize, &Column)| (Expr::column(index, &column.ty), column.name.clone());
            Op::Project(input.iter().enumerate().map(copy).collect())
        }
        LogicalOp::Running(running) => Op::Running(running.clone()),
        LogicalOp::Fold(fold) => Op::Fold(fold.clone()),
        LogicalOp::Reorder => Op::Reorder,
        LogicalOp::LatestWindow(windows) => Op::LatestWindow(windows.clone()),
        LogicalOp::Sort(sort) => Op::Sort(sort.clone()),
        LogicalOp::Limit(rows) => Op::Limit(*rows),
        LogicalOp::ServiceLookup(lookup) => Op::ServiceLookup(lookup.clone()),
        LogicalOp::Sink(sink) => Op::Sink(sink.clone()),
    };
    vec![op]
}

fn lookup_join(join: &mut LookupJoin, settings: &Settings) -> Join {
    Join {
        lookup: Box::new(lower(&mut join.lookup, settings)),
        on: join.on.iter().map(|key| (key.left, key.right)).collect(),
        added: join.added.clone(),
        left: join.is_left,
        refresh: join.refresh,
    }
}

/// Works backwards from the sinks, so that a table whose changes no sink needs does not make them.
fn set_demands(nodes: &mut [Node]) {
    for index in (0..nodes.len()).rev() {
        if !nodes[index].is_table {
            nodes[index].demand = Demand { live: true, snapshot: false };
        }
        let wanted = nodes[index].wants();
        for input in nodes[index].inputs.clone() {
            nodes[input].demand.live |= wanted.live;
            nodes[input].demand.snapshot |= wanted.snapshot;
        }
    }
}
