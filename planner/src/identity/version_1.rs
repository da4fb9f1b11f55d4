//! The fingerprints that state of format version 1 knows its stages by. They are only used to open such state.
//!
//! The text that is hashed here must never change. It leaves out some of what a stage computes, which is why there
//! is a later version.

use super::connector::without_login;
use super::{hash, list};
use crate::catalog::FIRST_RELEASE_TARGETS;
use crate::{Aggregate, AggregateFunction, Constant, Emit, Identity, Lifetime, Node, Op, Options, Placement, Ranking};

/// Where a node's rows and each of its columns come from.
#[derive(Clone, Default)]
struct Lineage {
    rows: u64,
    exact: u64,
    derivation: u64,
    columns: Vec<u64>,
}

/// One for each node.
pub fn identities(nodes: &[Node]) -> Vec<Identity> {
    let mut nodes = nodes.to_vec();
    trace(&mut nodes);
    nodes.iter().map(|node| node.identity).collect()
}

fn trace(nodes: &mut [Node]) -> Lineage {
    let mut lineages: Vec<Lineage> = Vec::new();
    for index in 0..nodes.len() {
        let reads_table = nodes[index].inputs.iter().any(|input| nodes[*input].is_table);
        let node = &mut nodes[index];
        let inputs: Vec<&Lineage> = node.inputs.iter().map(|input| &lineages[*input]).collect();
        let input = inputs.first().map_or_else(Lineage::default, |input| (*input).clone());
        let does = describe(&mut node.op, &input);
        let computes = match &node.op {
            Op::Sink(_) => hash!("{does}"),
            _ => hash!("{does} of {}", inputs.iter().map(|input| input.rows.to_string()).collect::<Vec<_>>().join(",")),
        };
        let detail = match &node.op {
            Op::Watermark(watermark) => watermark.delay as u64,
            Op::Join(join) => join.lookup.nodes.last().map_or(0, |last| last.identity.exact),
            _ => 0,
        };
        let exact = hash!("{computes} {} {detail}", list(inputs.iter().map(|input| input.exact)));
        let made = |column: usize| hash!("{computes} column {column}");
        let kept =
            |column: usize| input.columns.get(column).copied().unwrap_or_else(|| made(column - input.columns.len()));
        let width = 0..node.columns.len();
        let columns = match &node.op {
            Op::Source(_) | Op::Rejects => node.columns.iter().map(|column| hash!("{column}")).collect(),
            Op::Project(exprs) => {
                let value = |expr: &crate::Expr| {
                    expr.as_column().map_or_else(|| hash!("{}", expr.signature(&|c| kept(c).to_string())), kept)
                };
                exprs.iter().map(|(expr, _)| value(expr)).collect()
            }
            Op::Group(_) | Op::Spans(_) => width.map(made).collect(),
            Op::Union => {
                width.map(|column| hash!("{} or {}", inputs[0].columns[column], inputs[1].columns[column])).collect()
            }
            Op::Join(_) => width
                .map(|c| input.columns.get(c).copied().unwrap_or_else(|| hash!("{computes} {}", node.columns[c])))
                .collect(),
            _ => width.map(kept).collect(),
        };
        let keeps_rows = matches!(
            node.op,
            Op::Filter(_)
                | Op::Project(_)
                | Op::Watermark(_)
                | Op::FirstSeen(_)
                | Op::Running(_)
                | Op::Fold(_)
                | Op::Reorder
        );
        let derivation = if reads_table { hash!("{} {does}", input.derivation) } else { 0 };
        let shown = match &node.op {
            Op::Sink(sink) if reads_table => hash!("{} by {}", list(&input.columns), list(sink.key.iter().flatten())),
            _ => 0,
        };
        node.identity = Identity { computes, exact, derivation: derivation ^ shown };
        lineages.push(Lineage { rows: if keeps_rows { input.rows } else { computes }, exact, derivation, columns });
    }
    lineages.pop().unwrap_or_default()
}

fn describe(op: &mut Op, input: &Lineage) -> String {
    let column = |index: usize| {
        input.columns.get(index).map_or_else(|| format!("state {}", index - input.columns.len()), u64::to_string)
    };
    let keys = list(op.keys().iter().map(|key| column(*key)));
    let lifetime = match op.keyed().map(|keyed| keyed.lifetime) {
        Some(Lifetime::Ttl { ttl, by_event_time }) => format!("ttl {ttl} {by_event_time}"),
        Some(Lifetime::Window { lateness }) => format!("window {lateness}"),
        Some(Lifetime::Forever) | None => String::new(),
    };
    let keyed = format!("by {keys} {lifetime}: {}", list(op.aggregates().iter().map(|a| aggregate(a, &column))));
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
            let lookup = trace(&mut join.lookup.nodes);
            let on = join.on.iter().map(|(ours, theirs)| format!("{}={}", column(*ours), lookup.columns[*theirs]));
            format!("join {} {}", join.left, list(on))
        }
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
            let exprs = fold.start.iter().chain(fold.step.iter().map(|step| &step.0));
            format!("fold {} {keyed}", list(exprs.map(|expr| expr.signature(&column))))
        }
        Op::Reorder => format!("reorder {}", list(&input.columns)),
        Op::Gate { .. } => "gate".into(),
    }
}

fn target(options: &Options) -> String {
    let spelt = |value: &crate::Value| match &value.constant {
        Constant::List(values) => list(values.iter().map(|value| value.spelling().unwrap_or_default())),
        _ => without_login(value.spelling().unwrap_or_default()),
    };
    let places = FIRST_RELEASE_TARGETS.map(|name| options.get(name));
    format!("{} {}", options.kind, list(options.positional.iter().chain(places.into_iter().flatten()).map(spelt)))
}

fn placement(placement: &Placement) -> String {
    match placement {
        Placement::Windows(windows) => format!("windows {windows}"),
        Placement::Panes(windows) => format!("panes {windows}"),
        Placement::Session { gap } => format!("session {gap}"),
        Placement::InTime { flushes } => format!("in time {flushes}"),
    }
}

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
        LastN(n) => &format!("last {n}"),
        Best(ranking) => &format!("best {}", ranked(ranking)),
        Top { ranking, n, with_ties } => &format!("top {n} {with_ties} {}", ranked(ranking)),
    };
    format!("{function}({})", aggregate.input.map(column).unwrap_or_default())
}
