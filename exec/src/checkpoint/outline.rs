//! What a checkpoint needs to know of each plan node: whether it has state, and which others that state depends on.

use std::collections::BTreeSet;

use weir_planner::{Node, Plan};

use super::manifest::Role;
use crate::nodes::{InputPort, OpProperties, StoredState, input_ports};

#[derive(Clone, Default)]
pub struct Outline {
    /// None for a node with nothing to store.
    pub role: Option<Role>,
    /// Nodes: the sources that feed it, the keyed stages whose table it reads, and its helpers.
    pub sources: Vec<usize>,
    pub parents: Vec<usize>,
    pub helpers: Vec<usize>,
    /// The sinks that it feeds.
    pub sinks: BTreeSet<usize>,
    pub lookups: u64,
    /// Whether the tables that it reads still have every row that they gave out.
    pub rebuildable: bool,
}

fn role(plan: &Plan, node: &Node) -> Option<Role> {
    let inputs = input_ports(plan, node);
    let reads_table = inputs.iter().any(|input| input.is_table);
    let is_built_anew = inputs.iter().any(InputPort::brings_only_final_rows);
    match OpProperties::of(&node.op).stores {
        StoredState::Nothing => None,
        StoredState::SourcePosition => Some(Role::Source),
        StoredState::SinkPosition { is_final: true } => Some(Role::FinalSink),
        StoredState::SinkPosition { is_final: false } => Some(Role::Sink),
        StoredState::GivenRejects => Some(Role::Checks),
        StoredState::OperatorState => Some(Role::OperatorState),
        // The remaining kinds are stored only by a node that follows its input batch by batch.
        _ if is_built_anew => None,
        StoredState::DistinctValues => Some(Role::Helper),
        StoredState::KeyedState => Some(if reads_table { Role::Derived } else { Role::Keyed }),
        StoredState::FailingRows => reads_table.then_some(Role::Checks),
        StoredState::WatermarkOrFailingRows if reads_table => Some(Role::Checks),
        StoredState::Watermark | StoredState::WatermarkOrFailingRows => Some(Role::OperatorState),
    }
}

fn add_missing(nodes: &mut Vec<usize>, more: &[usize]) {
    for node in more {
        if !nodes.contains(node) {
            nodes.push(*node);
        }
    }
}

/// `lookups` has, for each node, a fingerprint of what it goes by beside the flow, such as a lookup or the time zone.
pub fn outlines(plan: &Plan, lookups: Option<&[u64]>) -> Vec<Outline> {
    let mut outlines: Vec<Outline> = Vec::new();
    for (index, node) in plan.nodes.iter().enumerate() {
        let mut outline = Outline { role: role(plan, node), rebuildable: plan.reads_table(node), ..Outline::default() };
        outline.sources.extend((outline.role == Some(Role::Source)).then_some(index));
        for (input, before) in node.inputs.iter().map(|input| (*input, &outlines[*input])) {
            add_missing(&mut outline.sources, &before.sources);
            let is_stage = matches!(before.role, Some(Role::Keyed | Role::Derived));
            if !is_stage && plan.nodes[input].stage.offset == node.stage.offset {
                outline
                    .helpers
                    .extend(before.helpers.iter().copied().chain((before.role == Some(Role::Helper)).then_some(input)));
            }
            if plan.nodes[input].is_table {
                add_missing(
                    &mut outline.parents,
                    if is_stage { std::slice::from_ref(&input) } else { &before.parents },
                );
                outline.lookups =
                    (outline.lookups.rotate_left(1) ^ before.lookups).wrapping_add(lookups.map_or(0, |all| all[index]));
                let is_root = !plan.reads_table(&plan.nodes[input]);
                outline.rebuildable &= (is_root || before.rebuildable)
                    && !OpProperties::of(&plan.nodes[input].op).forgets_closed_windows();
            }
        }
        outlines.push(outline);
    }
    for (index, node) in plan.nodes.iter().enumerate().rev() {
        if matches!(outlines[index].role, Some(Role::Sink | Role::FinalSink)) {
            outlines[index].sinks.insert(index);
        }
        let sinks = outlines[index].sinks.clone();
        node.inputs.iter().for_each(|input| outlines[*input].sinks.extend(&sinks));
    }
    outlines
}
