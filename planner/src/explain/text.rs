//! A plan in words. Each stage gets a numbered heading, and under it a line for each fact.
//!
//! What a stage reads, gives and means comes from the logical plan. How its state is kept depends on the operators that
//! it was lowered to, and comes from those.

use std::fmt::Write;

use weir_values::duration_text;

use super::{Fact, comma_separated, joins, keyed_state};
use crate::logical::{LogicalNode, LogicalOp, LogicalPlan, StageNodes, Window, WindowKind};
use crate::lower::AggregationStrategy;
use crate::physical::{Op, Plan};
use crate::{Basis, Emit, Source};

/// `physical` must be the plan that `logical` was lowered to.
pub(crate) fn describe(logical: &LogicalPlan, physical: &Plan) -> String {
    let mut out = String::new();
    for (index, stage) in logical.stages().iter().enumerate() {
        let last = &logical.nodes[stage.nodes[stage.nodes.len() - 1]];
        let stream = last.stage.stream.as_ref().map_or(String::new(), |name| format!(", in {name}"));
        let _ = writeln!(out, "{}. {}  (line {}{stream})", index + 1, last.stage.text, last.stage.line);

        let mut facts = stage_facts(index, stage, last);
        for node in &stage.nodes {
            facts.extend(operator_facts(&logical.nodes[*node], physical));
        }
        for Fact { label, text } in facts {
            let _ = writeln!(out, "   {label:<8} {}", text.trim_end().replace('\n', "\n            "));
        }
    }
    weir_dsl::printable(&out)
}

/// What the stage at `index` reads and gives. `last` is its last node.
fn stage_facts(index: usize, stage: &StageNodes, last: &LogicalNode) -> Vec<Fact> {
    let mut facts = Vec::new();
    // It goes without saying that a stage reads the one just before it.
    if stage.inputs.iter().any(|input| input + 1 != index) {
        facts.push(Fact::new("reads", comma_separated(stage.inputs.iter().map(|input| input + 1))));
    }
    if !matches!(last.op, LogicalOp::Sink(_)) {
        facts.push(Fact::new("gives", output_kind(last)));
        facts.push(Fact::new("columns", comma_separated(&last.columns)));
    }
    if let Some(note) = &last.stage.note {
        facts.push(Fact::new("choice", note));
    }
    facts
}

fn output_kind(node: &LogicalNode) -> String {
    let kind = if node.is_table { "a table" } else { "a log" };
    match node.stage.key.as_deref() {
        Some([]) => format!("{kind} of one row"),
        Some(key) => format!("{kind}, keyed by {}", comma_separated(key)),
        None => kind.to_string(),
    }
}

fn operator_facts(node: &LogicalNode, physical: &Plan) -> Vec<Fact> {
    let lowered = &physical.nodes[node.lowered.clone()];
    let state_facts = || lowered.iter().flat_map(|node| keyed_state::facts(physical, node));
    match &node.op {
        LogicalOp::Rejects
        | LogicalOp::Filter(_)
        | LogicalOp::Project(_)
        | LogicalOp::Unnest(_)
        | LogicalOp::Union
        | LogicalOp::RejectLate { .. } => Vec::new(),
        LogicalOp::Limit(_) => vec![Fact::new("state", "the number of rows so far")],
        LogicalOp::ServiceLookup(lookup) => {
            let kept = lookup.cache.map_or("none".into(), |age| format!("each answer, for {}", duration_text(age)));
            vec![Fact::new("calls", "one for each key of a batch, several at a time"), Fact::new("cache", kept)]
        }
        LogicalOp::Source(source) => source_facts(source),
        LogicalOp::Sink(sink) => {
            let writes = match sink.emit {
                Emit::Log => "each row as it comes",
                Emit::Changes => "each batch's net changes",
                Emit::Final { .. } => "the whole table, once, at the end",
            };
            vec![Fact::new("writes", writes)]
        }
        LogicalOp::LookupJoin(join) => {
            let mut facts = vec![Fact::new("state", "the whole lookup, in memory")];
            if let Op::Join(lowered) = &lowered[0].op {
                facts.push(Fact::new("lookup", describe(&join.lookup, &lowered.lookup)));
            }
            facts
        }
        LogicalOp::Join(join) => {
            let inputs = [0, 1].map(|port| &physical.nodes[lowered[0].inputs[port]].columns[..]);
            joins::join_facts(join, inputs, physical.settings.salting)
        }
        LogicalOp::Match(plan) => joins::pattern_facts(plan, physical.input_of(&lowered[0])),
        LogicalOp::Watermark(_) => vec![Fact::new("state", "the largest time of each partition")],
        LogicalOp::Window(window) => vec![window_fact(window, AggregationStrategy::ByKey)],
        LogicalOp::Aggregate(_) | LogicalOp::TopN(_) => {
            let window = node.op.grouping().and_then(|grouping| {
                Some(window_fact(grouping.own_window()?, AggregationStrategy::choose(grouping, node.is_table)))
            });
            window.into_iter().chain(state_facts()).collect()
        }
        LogicalOp::Deduplicate(_)
        | LogicalOp::Running(_)
        | LogicalOp::Fold(_)
        | LogicalOp::Reorder
        | LogicalOp::Sort(_)
        | LogicalOp::LatestWindow(_) => state_facts().collect(),
    }
}

fn source_facts(source: &Source) -> Vec<Fact> {
    let used = source.fields.iter().zip(&source.used).filter(|(_, is_used)| **is_used);
    let decoded = comma_separated(used.map(|(field, _)| &field.name));
    let extent = if source.bounded { "bounded" } else { "unbounded" };
    let schema = if source.inferred { "; the schema is inferred" } else { "" };
    vec![
        Fact::new("decodes", if decoded.is_empty() { "no column" } else { &decoded }),
        Fact::new("input", format!("{extent}{schema}")),
    ]
}

fn window_fact(window: &Window, strategy: AggregationStrategy) -> Fact {
    let windows = match &window.kind {
        WindowKind::Aligned(windows) if strategy == AggregationStrategy::ByPane => {
            format!("{windows}, a row going to one pane")
        }
        WindowKind::Aligned(windows) if windows.overlap() => format!("{windows}, a row going to each of its windows"),
        WindowKind::Aligned(windows) => windows.to_string(),
        WindowKind::Session { gap } => format!("sessions with a gap of {}", duration_text(*gap)),
    };
    let closed_by = match window.basis {
        Basis::Watermark => "the watermark",
        Basis::End => "the end of the input",
        Basis::Arrival => "the wall clock",
        Basis::WindowStart | Basis::WindowEnd(_) => "the windows before",
    };
    Fact::new("window", format!("{windows}; closed by {closed_by}"))
}
