//! Finds the tables that a changed flow would write as final, though their closed windows were not kept.
//!
//! A windowed table keeps those only while its final rows are wanted. A manifest does not say whether they were, but it
//! shows it: a sink that takes changes has the role `Sink` there, and a final one has not.

use super::carry::Carry;
use super::manifest::{Manifest, Role, Stage};
use crate::nodes::OpProperties;

/// Whether the final rows of `stage`, one of `stages`, are wanted. `gates` has what each stage `computes` that only
/// holds rows back.
fn is_read_at_the_end(stage: &Stage, stages: &[Stage], gates: &[u64]) -> bool {
    let readers = stages.iter().filter(|other| other.role == Role::Derived && other.parents.contains(&stage.state_id));
    if let Some(gate) = readers.clone().find(|reader| gates.contains(&reader.computes)) {
        return is_read_at_the_end(gate, stages, gates);
    }
    // Any other stored reader follows the table's changes, and serves the final sinks after it by itself.
    let takes_changes = |sink: &u64| {
        stages.iter().any(|other| other.role == Role::Sink && other.computes == *sink)
            || readers.clone().any(|reader| reader.sinks.contains(sink))
    };
    !stage.sinks.iter().all(takes_changes)
}

/// The stored stages whose closed windows the new flow would need.
pub fn missing<'a>(carry: &Carry<'a>, stored: &Manifest) -> Vec<&'a Stage> {
    let (nodes, stages): (Vec<usize>, Vec<Stage>) = carry.stages().into_iter().unzip();
    let mut gates = Vec::new();
    for (node, known_as) in carry.plan.nodes.iter().zip(&carry.known_as) {
        if OpProperties::of(&node.op).only_holds_back() {
            gates.extend([node.identity.computes, known_as.computes]);
        }
    }
    let mut missing = Vec::new();
    for (index, stage) in nodes.into_iter().zip(&stages) {
        let (node, Some(before)) = (&carry.plan.nodes[index], carry.seats[index].stored) else { continue };
        let needs_them = node.is_table
            && node.demand.snapshot
            && OpProperties::of(&node.op).forgets_closed_windows()
            && is_read_at_the_end(stage, &stages, &gates);
        if needs_them && !is_read_at_the_end(before, &stored.stages, &gates) {
            missing.push(before);
        }
    }
    missing
}
