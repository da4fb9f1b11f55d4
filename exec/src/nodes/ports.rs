//! A node's inputs, each described apart from the others.
//!
//! A node has a port for each entry of `Node::inputs`, in that order. Ports may differ in their columns, in whether
//! they bring a log or a table, and in what the node needs from them. One node may feed several ports of another.

use std::ops::Index;

use smallvec::SmallVec;
use weir_planner::physical::{Node, Plan};
use weir_planner::{Column, Demand};

/// One of a node's inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Port(usize);

impl Port {
    /// For most operators this is the only port.
    pub(crate) const FIRST: Port = Port(0);
    pub(crate) const SECOND: Port = Port(1);

    pub(crate) fn at(index: usize) -> Port {
        Port(index)
    }

    /// The port's index in `Node::inputs`.
    pub(crate) fn index(self) -> usize {
        self.0
    }
}

/// A value for each of a node's ports.
#[derive(Clone)]
pub(crate) struct PerPort<T>(SmallVec<[T; 2]>);

impl<T> PerPort<T> {
    /// Makes the values of a node that has one port.
    pub(crate) fn single(value: T) -> Self {
        PerPort::from_iter([value])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }

    pub(crate) fn enumerate(&self) -> impl Iterator<Item = (Port, &T)> {
        self.0.iter().enumerate().map(|(index, value)| (Port(index), value))
    }
}

impl<T> FromIterator<T> for PerPort<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        PerPort(values.into_iter().collect())
    }
}

impl<T> Index<Port> for PerPort<T> {
    type Output = T;

    fn index(&self, port: Port) -> &T {
        &self.0[port.0]
    }
}

/// What comes in at one port.
#[derive(Clone, Copy)]
pub(crate) struct InputPort<'a> {
    /// The index in the plan of the node that feeds the port.
    pub producer: usize,
    pub columns: &'a [Column],
    /// Whether the port brings a table, and not a log.
    pub is_table: bool,
    /// What the node needs from a table at this port. It has no effect on a log, whose rows always come.
    pub demand: Demand,
}

impl InputPort<'_> {
    /// Whether the port brings a table's changes, batch by batch.
    pub(crate) fn brings_changes(&self) -> bool {
        self.is_table && self.demand.live
    }

    /// Whether the port brings nothing but a table's final rows. State that is built from those is built anew in each
    /// run, and is not stored.
    pub(crate) fn brings_only_final_rows(&self) -> bool {
        self.is_table && !self.demand.live
    }
}

/// Describes each of the inputs of `node`.
pub(crate) fn input_ports<'a>(plan: &'a Plan, node: &Node) -> PerPort<InputPort<'a>> {
    let describe = |producer: &usize| {
        let input = &plan.nodes[*producer];
        InputPort { producer: *producer, columns: &input.columns, is_table: input.is_table, demand: node.wants() }
    };
    node.inputs.iter().map(describe).collect()
}
