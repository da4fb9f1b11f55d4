//! The fingerprints by which state of format version 1 knows its nodes. They are used only to open such state.
//!
//! The text that is hashed here must never change. It leaves out some of what a node computes, which is why there is a
//! later version. Nothing is shared with that version's text, so that it can change without affecting this one.

use super::connector::without_login;
use super::{hash, list};
use crate::connector_info::FIRST_RELEASE_TARGETS;
use crate::physical::{Aggregate, AggregateFunction, Node, Op, Running};
use crate::{Constant, Emit, Expr, Identity, Lifetime, Options, Placement, Ranking, Value};

/// A node's fingerprints and the hashes of its output. The latter mean what they do in [`super::OutputHashes`].
#[derive(Clone, Default)]
struct Version1Hashes {
    identity: Identity,
    rows: u64,
    derivation: u64,
    columns: Vec<u64>,
}

/// Returns the fingerprints of each node.
pub(super) fn identities(nodes: &[Node]) -> Vec<Identity> {
    hash_nodes(nodes).iter().map(|hashes| hashes.identity).collect()
}

fn hash_nodes(nodes: &[Node]) -> Vec<Version1Hashes> {
    let mut hashed: Vec<Version1Hashes> = Vec::new();
    for node in nodes {
        let inputs: Vec<&Version1Hashes> = node.inputs.iter().map(|input| &hashed[*input]).collect();
        let input = inputs.first().copied().cloned().unwrap_or_default();
        let lookup = if let Op::Join(join) = &node.op {
            hash_nodes(&join.lookup.nodes).pop().unwrap_or_default()
        } else {
            Version1Hashes::default()
        };

        let definition = definition(&node.op, &input, &lookup);
        let computes = if let Op::Sink(_) = &node.op {
            hash!("{definition}")
        } else {
            hash!("{definition} of {}", list(inputs.iter().map(|input| input.rows)))
        };
        // This is zero unless the node is a watermark or a join.
        let detail =
            if let Op::Watermark(watermark) = &node.op { watermark.delay as u64 } else { lookup.identity.exact };
        let exact = hash!("{computes} {} {detail}", list(inputs.iter().map(|input| input.identity.exact)));

        let mut derivation = 0;
        let mut stored_rows = 0;
        if node.inputs.iter().any(|input| nodes[*input].is_table) {
            derivation = hash!("{} {definition}", input.derivation);
            if let Op::Sink(sink) = &node.op {
                stored_rows = hash!("{} by {}", list(&input.columns), list(sink.key.iter().flatten()));
            }
        }

        let columns = column_hashes(node, computes, &inputs);
        hashed.push(Version1Hashes {
            identity: Identity { computes, exact, derivation: derivation ^ stored_rows },
            rows: if keeps_rows(&node.op) { input.rows } else { computes },
            derivation,
            columns,
        });
    }
    hashed
}

/// Returns a hash for each column of `node`, whose own fingerprint is `computes`.
fn column_hashes(node: &Node, computes: u64, inputs: &[&Version1Hashes]) -> Vec<u64> {
    let input: &[u64] = inputs.first().map_or(&[], |input| &input.columns);
    let new_column = |index: usize| hash!("{computes} column {index}");
    let kept_or_appended = |index: usize| input.get(index).copied().unwrap_or_else(|| new_column(index - input.len()));
    let indices = 0..node.columns.len();
    match &node.op {
        Op::Source(_) | Op::Rejects => node.columns.iter().map(|column| hash!("{column}")).collect(),
        Op::Project(exprs) => {
            let hash_expr = |expr: &Expr| match expr.as_column() {
                Some(index) => kept_or_appended(index),
                None => hash!("{}", expr.signature(&|index| kept_or_appended(index).to_string())),
            };
            exprs.iter().map(|(expr, _name)| hash_expr(expr)).collect()
        }
        Op::Group(_) | Op::Spans(_) => indices.map(new_column).collect(),
        Op::Union => {
            indices.map(|index| hash!("{} or {}", inputs[0].columns[index], inputs[1].columns[index])).collect()
        }
        Op::Join(_) => {
            let looked_up = |index: usize| hash!("{computes} {}", node.columns[index]);
            indices.map(|index| input.get(index).copied().unwrap_or_else(|| looked_up(index))).collect()
        }
        Op::Filter(_)
        | Op::Unnest(_)
        | Op::Watermark(_)
        | Op::Assign(_)
        | Op::FirstSeen(_)
        | Op::Running(_)
        | Op::Fold(_)
        | Op::Reorder
        | Op::Gate { .. }
        | Op::StreamJoin(_)
        | Op::Match(_)
        | Op::CountWindows(_)
        | Op::LatestWindow(_)
        | Op::Sort(_)
        | Op::Limit(_)
        | Op::ServiceLookup(_)
        | Op::Sink(_) => indices.map(kept_or_appended).collect(),
    }
}

/// Whether the operator gives its input's rows, or some of them.
fn keeps_rows(op: &Op) -> bool {
    match op {
        Op::Filter(_)
        | Op::Project(_)
        | Op::Watermark(_)
        | Op::FirstSeen(_)
        | Op::Running(_)
        | Op::Fold(_)
        | Op::Reorder => true,
        Op::Source(_)
        | Op::Rejects
        | Op::Unnest(_)
        | Op::Join(_)
        | Op::StreamJoin(_)
        | Op::Match(_)
        | Op::CountWindows(_)
        | Op::LatestWindow(_)
        | Op::Sort(_)
        | Op::Limit(_)
        | Op::ServiceLookup(_)
        | Op::Union
        | Op::Assign(_)
        | Op::Group(_)
        | Op::Spans(_)
        | Op::Gate { .. }
        | Op::Sink(_) => false,
    }
}

/// Writes what `op` does with the values of its `input`. For a join, `lookup` is the other side.
fn definition(op: &Op, input: &Version1Hashes, lookup: &Version1Hashes) -> String {
    let column = |index: usize| match input.columns.get(index) {
        Some(hash) => hash.to_string(),
        None => format!("state {}", index - input.columns.len()),
    };
    let keys = list(op.keys().iter().map(|key| column(*key)));
    let lifetime = match op.keyed().map(|keyed| keyed.lifetime) {
        Some(Lifetime::Ttl { ttl, by_event_time }) => format!("ttl {ttl} {by_event_time}"),
        Some(Lifetime::Window { lateness }) => format!("window {lateness}"),
        Some(Lifetime::Forever) | None => String::new(),
    };
    let aggregates = list(op.aggregates().iter().map(|one| aggregate(one, &column)));
    let keyed = format!("by {keys} {lifetime}: {aggregates}");

    match op {
        Op::Source(source) => format!("source {}", target(&source.options)),
        Op::Sink(sink) => {
            let emit = match sink.emit {
                Emit::Log => "log",
                Emit::Changes => "changes",
                Emit::Final { .. } => "final",
            };
            format!("sink {} {emit}", sink.options.as_ref().map(target).unwrap_or_default())
        }
        Op::Rejects => "rejects".into(),
        Op::Filter(condition) => format!("filter {}", condition.signature(&column)),
        Op::Project(exprs) => {
            let computed = exprs.iter().filter(|(expr, _)| expr.as_column().is_none());
            format!("project {}", list(computed.map(|(expr, _)| expr.signature(&column))))
        }
        Op::Unnest(index) => format!("unnest {}", column(*index)),
        Op::Join(join) => {
            let on = join.on.iter().map(|(left, right)| format!("{}={}", column(*left), lookup.columns[*right]));
            format!("join {} {}", join.left, list(on))
        }
        Op::StreamJoin(_)
        | Op::Match(_)
        | Op::CountWindows(_)
        | Op::LatestWindow(_)
        | Op::Sort(_)
        | Op::Limit(_)
        | Op::ServiceLookup(_)
        | Op::Running(Running { rows: Some(_), .. }) => "no operator of version 1".into(),
        Op::Union => "union".into(),
        Op::Watermark(watermark) => format!("watermark {}", column(watermark.column)),
        Op::Assign(assign) => {
            format!("assign {} {}", assign.column.map(column).unwrap_or_default(), placement(&assign.placement))
        }
        Op::FirstSeen(first) => format!("first seen {} {keyed}", first.value.map(column).unwrap_or_default()),
        Op::Group(_) => format!("group {keyed}"),
        Op::Spans(_) => format!("spans {keyed}"),
        Op::Running(running) => format!("running {} {keyed}", running.over.unwrap_or(0)),
        Op::Fold(fold) => {
            let exprs = fold.start.iter().chain(fold.step.iter().map(|(expr, _name)| expr));
            format!("fold {} {keyed}", list(exprs.map(|expr| expr.signature(&column))))
        }
        Op::Reorder => format!("reorder {}", list(&input.columns)),
        Op::Gate { .. } => "gate".into(),
    }
}

/// Writes the options that say where a source reads or a sink writes.
fn target(options: &Options) -> String {
    let as_text = |value: &Value| match &value.constant {
        Constant::List(values) => list(values.iter().map(|value| value.spelling().unwrap_or_default())),
        _ => without_login(value.spelling().unwrap_or_default()),
    };
    let named = FIRST_RELEASE_TARGETS.into_iter().filter_map(|name| options.get(name));
    format!("{} {}", options.kind, list(options.positional.iter().chain(named).map(as_text)))
}

fn placement(placement: &Placement) -> String {
    match placement {
        Placement::Windows(windows) => format!("windows {windows}"),
        Placement::Panes(windows) => format!("panes {windows}"),
        Placement::Session { gap } => format!("session {gap}"),
        Placement::InTime { flushes } => format!("in time {flushes}"),
    }
}

/// `column` gives the text that stands for a column of the input.
fn aggregate(aggregate: &Aggregate, column: &impl Fn(usize) -> String) -> String {
    use AggregateFunction::*;
    let ranked = |Ranking { terms, prefers_later, payload }: &Ranking| {
        let terms = list(terms.iter().map(|(term, ascending)| format!("{} {ascending}", column(*term))));
        format!("{terms} {prefers_later} {}", list(payload.iter().map(|index| column(*index))))
    };
    let function = match &aggregate.function {
        Count => "count",
        Sum => "sum",
        Min => "min",
        Max => "max",
        Stddev => "stddev",
        CountDistinct => "distinct",
        ApproxDistinct => "approx distinct",
        Percentile(_) => "percentile",
        Lag => "lag",
        Variance | Correlation | ExactPercentile(_) | LagBy(_) => "no aggregate of version 1",
        LastN(n) => &format!("last {n}"),
        Best(ranking) => &format!("best {}", ranked(ranking)),
        Top { ranking, n, with_ties } => &format!("top {n} {with_ties} {}", ranked(ranking)),
    };
    format!("{function}({})", aggregate.input.map(column).unwrap_or_default())
}
