//! Computes each node's fingerprints: the hashes by which stored state finds its node after a flow is edited.
//!
//! A fingerprint covers a node's whole definition, and the definitions of the values that it reads. Every operator is
//! taken apart field by field, so a new field does not compile until it is hashed, or is left out with a reason. A
//! connector's options are hashed unless the catalog lists them as harmless. `docs/state.md` tells users the same.
//!
//! This file has the fingerprints of versions 2 and 3 of the stored format, which are also each node's `identity`.
//! Later versions store an [`outline`] of each node, whose hashes build on the same definitions.
//!
//! Fingerprints are part of the stored format, so a change to the text that is hashed needs a new format version. That
//! text includes `Expr::signature`, and the `Display` forms of `Type`, `Column` and `Windows`. The tests that open
//! stored samples of state notice such a change.

mod connector;
mod joins;
mod operator;
pub mod outline;
mod output_hashes;
mod version_1;

use crate::physical::{Node, Op, Plan};
use crate::{Column, Identity};
pub(crate) use connector::time_formats;
use output_hashes::OutputHashes;

/// Hashes the text that `format!` makes of its arguments.
macro_rules! hash {
    ($($format:tt)*) => { xxhash_rust::xxh3::xxh3_64(format!($($format)*).as_bytes()) };
}
use hash;

/// Joins `items` with commas. An `Option` gives its value, or the empty text.
fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// The hashes that a checkpoint records for a sink, in addition to its [`Identity`].
#[non_exhaustive]
pub struct SinkIdentity {
    /// Covers where the sink writes. Its `emit` is left out.
    pub target: u64,
    /// Covers how the sink writes a row: the columns' names and types, the key and the format.
    pub encoding: u64,
}

/// Returns `None` if `node` is not a sink.
pub fn sink_identity(plan: &Plan, node: &Node) -> Option<SinkIdentity> {
    let Op::Sink(sink) = &node.op else { return None };
    Some(SinkIdentity {
        target: connector::sink_target(sink),
        encoding: connector::sink_encoding(sink, plan.input_of(node)),
    })
}

/// Returns each node's fingerprints as they are in state of format version 1.
pub fn version_1_identities(plan: &Plan) -> Vec<Identity> {
    version_1::identities(&plan.nodes)
}

/// Sets the `identity` of every node.
pub(crate) fn assign(plan: &mut Plan) {
    for (index, hashed) in hash_plan(plan).into_iter().enumerate() {
        plan.nodes[index].identity = hashed.identity;
    }
}

/// A node's own fingerprints, and the hashes from which those of its readers are computed.
struct HashedNode {
    identity: Identity,
    output: OutputHashes,
}

fn hash_plan(plan: &Plan) -> Vec<HashedNode> {
    let mut hashed = Vec::new();
    for node in &plan.nodes {
        hashed.push(hash_node(plan, node, &hashed));
    }
    hashed
}

/// `earlier` has an element for each node before this one.
fn hash_node(plan: &Plan, node: &Node, earlier: &[HashedNode]) -> HashedNode {
    let Node {
        op,
        inputs,
        // The types of a node's columns follow from its definition, and names matter only where they are stored.
        columns: _,
        is_table,
        // A stage's text and its line in the flow are no part of what it computes.
        stage: _,
        names: _,
        // A table's readers decide whether it has state at all, but not what that state holds.
        demand: _,
        identity: _,
    } = node;
    let inputs: Vec<&OutputHashes> = inputs.iter().map(|input| &earlier[*input].output).collect();
    let input = inputs.first().copied().cloned().unwrap_or_default();
    let lookup = match op {
        Op::Join(join) => hash_plan(&join.lookup).pop().map(|last| last.output).unwrap_or_default(),
        Op::StreamJoin(_) => inputs[1].clone(),
        _ => OutputHashes::default(),
    };

    let definition = operator::definition(op, &input, &lookup);
    let mut computes = if let Op::Sink(_) = op {
        // A sink's position belongs to its target, whichever rows go there.
        hash!("{definition}")
    } else {
        hash!("{definition} of {} {is_table}", list(inputs.iter().map(|input| input.rows)))
    };
    let exact_inputs = list(inputs.iter().map(|input| input.exact));
    let exact = hash!("{computes} {exact_inputs} {} {}", operator::timing_options(op), lookup.exact);
    let derivations = list(inputs.iter().map(|input| input.derivation));
    let derivation = if plan.reads_table(node) { hash!("{derivations} {definition}") } else { 0 };
    let output = OutputHashes { exact, derivation, ..OutputHashes::of(plan, node, computes, &inputs, &lookup) };

    // A union stores its watermark, which is valid only for the same event times. Its rows do not depend on those
    // times, so `output` does not cover them.
    if let Op::Union = op {
        computes = hash!("{computes} at {}", output.event_time);
    }
    let stored_rows = if plan.reads_table(node) { hash_stored_rows(op, plan.input_of(node), &input) } else { 0 };
    HashedNode { identity: Identity { computes, exact, derivation: derivation ^ stored_rows }, output }
}

/// Hashes the values and names of the input's columns, for an operator that keeps whole rows of a table under those
/// names. A sink does so, and so does an operator that remembers which rows it has rejected. Any other gives zero.
fn hash_stored_rows(op: &Op, columns: &[Column], input: &OutputHashes) -> u64 {
    let values = list(&input.columns);
    match op {
        Op::Sink(sink) => hash!("{values} as {}", connector::sink_encoding(sink, columns)),
        Op::Filter(_) | Op::Assign(_) => hash!("{values} as {}", list(columns)),
        // A rejected row's message names the column that was being computed.
        Op::Project(exprs) => hash!("{values} as {} for {}", list(columns), list(exprs.iter().map(|(_, name)| name))),
        Op::Source(_)
        | Op::Rejects
        | Op::Unnest(_)
        | Op::Join(_)
        | Op::StreamJoin(_)
        | Op::Match(_)
        | Op::Union
        | Op::Watermark(_)
        | Op::FirstSeen(_)
        | Op::Group(_)
        | Op::Spans(_)
        | Op::Running(_)
        | Op::Fold(_)
        | Op::CountWindows(_)
        | Op::LatestWindow(_)
        | Op::Sort(_)
        | Op::Limit(_)
        | Op::ServiceLookup(_)
        | Op::Reorder
        | Op::Gate { .. } => 0,
    }
}
