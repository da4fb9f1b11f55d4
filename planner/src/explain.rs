//! A plan in words: for each stage its columns, its phases, how a hot key is spread, and its state.

use std::fmt::Write;

use crate::{Aggregate, AggregateFunction as Function, Assign, Basis, Emit, Lifetime, Node, Op, Placement, Plan};
use weir_values::duration_text;

type Facts = Vec<(&'static str, String)>;

pub fn explain(plan: &Plan) -> String {
    let mut out = String::new();
    let mut firsts: Vec<usize> = Vec::new();
    let stage_of = |node: usize| (plan.nodes[node].stage.offset, &plan.nodes[node].stage.text);
    for index in 0..plan.nodes.len() {
        if !firsts.iter().any(|first| stage_of(*first) == stage_of(index)) {
            firsts.push(index);
        }
    }
    let number = |node: usize| firsts.iter().position(|first| stage_of(*first) == stage_of(node)).unwrap_or(0) + 1;
    for first in &firsts {
        let parts: Vec<&Node> =
            (*first..plan.nodes.len()).filter(|i| stage_of(*i) == stage_of(*first)).map(|i| &plan.nodes[i]).collect();
        let (own, last) = (number(*first), parts[parts.len() - 1]);
        let stream = last.stage.stream.as_ref().map_or(String::new(), |name| format!(", in {name}"));
        let _ = writeln!(out, "{own}. {}  (line {}{stream})", last.stage.text, last.stage.line);

        let inputs: Vec<usize> =
            parts.iter().flat_map(|node| &node.inputs).map(|input| number(*input)).filter(|n| *n != own).collect();
        let mut facts = Facts::new();
        if inputs.iter().any(|input| input + 1 != own) {
            facts.push(("reads", joined(inputs)));
        }
        if !matches!(last.op, Op::Sink(_)) {
            facts.extend([("gives", kind(last)), ("columns", joined(&last.columns))]);
        }
        facts.extend(last.stage.note.clone().map(|note| ("choice", note)));
        parts.iter().for_each(|node| describe(plan, node, &mut facts));
        for (label, text) in facts {
            let _ = writeln!(out, "   {label:<8} {}", text.trim_end().replace('\n', "\n            "));
        }
    }
    weir_dsl::printable(&out)
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn kind(node: &Node) -> String {
    let kind = if node.is_table { "a table" } else { "a log" };
    match node.stage.key.as_deref() {
        Some([]) => format!("{kind} of one row"),
        Some(key) => format!("{kind}, keyed by {}", joined(key)),
        None => kind.to_string(),
    }
}

fn describe(plan: &Plan, node: &Node, facts: &mut Facts) {
    match &node.op {
        Op::Source(source) => {
            let used = source.fields.iter().zip(&source.used).filter(|(_, used)| **used).map(|(field, _)| &field.name);
            let (used, schema) = (joined(used), if source.inferred { "; the schema is inferred" } else { "" });
            facts.push(("decodes", if used.is_empty() { "no column".into() } else { used }));
            facts.push(("input", format!("{}{schema}", if source.bounded { "bounded" } else { "unbounded" })));
        }
        Op::Sink(sink) => facts.push((
            "writes",
            match sink.emit {
                Emit::Log => "each row as it comes",
                Emit::Changes => "each batch's net changes",
                Emit::Final { .. } => "the whole table, once, at the end",
            }
            .into(),
        )),
        Op::Join(join) => {
            facts.push(("state", "the whole lookup, in memory".into()));
            facts.push(("lookup", explain(&join.lookup)));
        }
        Op::Watermark(_) => facts.push(("state", "the largest time of each partition".into())),
        Op::Assign(assign) => facts.extend(window(assign)),
        Op::Reorder => facts.push(("state", "each row, until the watermark passes it".into())),
        Op::Gate { .. } => facts.push(("state", "the rows of open windows, as shown and as they are now".into())),
        _ if node.op.is_keyed() => facts.extend(phases(plan, node)),
        _ => {}
    }
}

fn window(assign: &Assign) -> Option<(&'static str, String)> {
    let shape = match &assign.placement {
        Placement::Windows(windows) if windows.overlap() => format!("{windows}, a row going to each of its windows"),
        Placement::Windows(windows) => windows.to_string(),
        Placement::Panes(windows) => format!("{windows}, a row going to one pane"),
        Placement::Session { gap } => format!("sessions with a gap of {}", duration_text(*gap)),
        Placement::InTime { .. } => return None,
    };
    let closer = match assign.basis {
        Basis::Watermark => "the watermark",
        Basis::End => "the end of the input",
        Basis::Arrival => "the wall clock",
        Basis::WindowStart | Basis::WindowEnd(_) => "the windows before",
    };
    Some(("window", format!("{shape}; closed by {closer}")))
}

fn phases(plan: &Plan, node: &Node) -> Facts {
    const IN_ORDER: &str = "none: each key's rows must be seen in order";
    let (over_table, lifetime) = (plan.reads_table(node), node.op.keyed().map(|keyed| keyed.lifetime));
    let follows = over_table && node.wants().live;
    let aggregates = node.op.aggregates();
    let held = joined(aggregates.iter().map(|aggregate| held(aggregate, follows)));
    let ordered = follows && aggregates.iter().any(Aggregate::orders_rows);
    let has_ttl = matches!(lifetime, Some(Lifetime::Ttl { .. }));
    let by_range = "a hot key's rows are split by arrival range, and the parts merged";
    let (local, salting, state) = match &node.op {
        Op::FirstSeen(first) => (
            if follows || has_ttl { "none" } else { "drops repeats, while that shrinks the batch" },
            if first.value.is_some() {
                "by the value's hash, so one key's values are spread over all shards"
            } else {
                "none"
            },
            if first.value.is_some() { "each distinct value of each key".into() } else { "each key".into() },
        ),
        Op::Fold(_) => (
            IN_ORDER,
            "none: a key cannot be split; different keys advance together, in columns",
            "each key's state".into(),
        ),
        Op::Running(running) if running.over.is_some() => {
            (IN_ORDER, "none", format!("per key, the rows in its span, and {held}"))
        }
        Op::Running(_) if has_ttl || aggregates.iter().any(Aggregate::is_large) => {
            (IN_ORDER, "none", format!("per key, {held}"))
        }
        Op::Running(_) => (
            "none: every row gives one",
            "a hot key is split by arrival range, each starting from the total before it",
            format!("per key, {held}"),
        ),
        Op::Spans(_) if node.is_table => ("none", "none", format!("per key and session, {held}")),
        Op::Spans(_) => {
            ("pre-aggregates, while that shrinks the batch", by_range, format!("per key and pane or session, {held}"))
        }
        _ if ordered => (
            "none: a delete must find its row",
            "by the input row's key, which spreads the rows kept",
            format!("every input row; per key, {held}"),
        ),
        _ => ("pre-aggregates, while that shrinks the batch; hot keys always", by_range, format!("per key, {held}")),
    };
    let until = match lifetime {
        _ if over_table && !follows => "; built once, at the end, and not stored".into(),
        Some(Lifetime::Ttl { ttl, .. }) => format!("; dropped {} after the key's last row", duration_text(ttl)),
        Some(Lifetime::Forever) => "; kept for ever".into(),
        _ if node.demand.snapshot => "; kept for the final table".into(),
        _ => "; dropped as its window closes".to_string(),
    };
    let input = plan.input_of(node);
    let mut keys: Vec<&str> = node.op.keys().iter().map(|key| input[*key].name.trim_matches(['(', ')'])).collect();
    keys.extend(matches!(&node.op, Op::FirstSeen(first) if first.value.is_some()).then_some("the value"));
    let unless_off =
        |on: bool, text: &str| if on || text.starts_with("none") { text.to_string() } else { "turned off".into() };
    vec![
        ("local", unless_off(plan.settings.preagg, local)),
        (
            "global",
            if keys.is_empty() {
                "merges into one group".into()
            } else {
                format!("merges in 256 shards, by {}", joined(keys))
            },
        ),
        ("salting", unless_off(plan.settings.salting || !salting.starts_with("a hot key"), salting)),
        ("state", state + &until),
    ]
}

fn held(aggregate: &Aggregate, follows_table: bool) -> String {
    match &aggregate.function {
        _ if follows_table && aggregate.orders_rows() => "a buffer of the best rows".into(),
        Function::Count => "a count".into(),
        Function::Sum => "an exact sum".into(),
        Function::Min | Function::Max | Function::Lag => "a value".into(),
        Function::Stddev => "exact sums and squares".into(),
        Function::CountDistinct => "a set of values".into(),
        Function::ApproxDistinct | Function::Percentile(_) => "a sketch".into(),
        Function::LastN(n) => format!("the last {n} values"),
        Function::Best(_) => "the winning row".into(),
        Function::Top { n: usize::MAX, .. } => "every row".into(),
        Function::Top { n, .. } => format!("the best {n} rows"),
    }
}
