//! Warns of a sorted set that would gather the leaders of every window, where those of the latest are surely meant.

use weir_dsl::Diagnostic;
use weir_planner::Type;
use weir_planner::physical::{Aggregate, AggregateFunction, Group, Node, Op, Plan, Spans};

pub(super) fn growing_set_warnings(plan: &Plan) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for node in &plan.nodes {
        let Op::Sink(sink) = &node.op else { continue };
        let options = sink.options.as_ref().filter(|options| options.kind == "redis");
        let Some(zset) = options.and_then(|options| options.get("zset")) else { continue };
        let Some(path) = path_from_ranking(plan, node) else { continue };

        // A time in the key gives each window a set of its own. So may a column that was computed after the ranking.
        let key = sink.key.as_deref().unwrap_or_default();
        let may_name_window = |column: &usize| {
            matches!(plan.input_of(node)[*column].ty, Type::Timestamp | Type::Date) || is_computed(plan, &path, *column)
        };
        if key.len() == 1 || !key.iter().any(may_name_window) {
            warnings.push(zset.span.error(
                "this sorted set gets the ranked rows of every window and loses none, so it will keep growing",
                "add `with (keep: latest)` to the `window`, so that the set holds the latest window alone",
            ));
        }
    }
    warnings
}

/// If `sink` gets a log of ranked rows, which only a `topN` in a window gives, returns the nodes between the two. The
/// one before the sink comes first.
fn path_from_ranking<'a>(plan: &'a Plan, sink: &'a Node) -> Option<Vec<&'a Node>> {
    if plan.reads_table(sink) {
        return None;
    }
    let mut path = Vec::new();
    let mut node = sink;
    while let [input] = node.inputs[..] {
        node = &plan.nodes[input];
        match &node.op {
            Op::Group(Group { aggregates, .. }) | Op::Spans(Spans { aggregates, .. }) => {
                return aggregates.iter().any(is_top_n).then_some(path);
            }
            _ => path.push(node),
        }
    }
    None
}

/// A ranking without a limit only sorts, and does not count.
fn is_top_n(aggregate: &Aggregate) -> bool {
    matches!(aggregate.function, AggregateFunction::Top { n, .. } if n < usize::MAX)
}

/// Whether a node on the `path` computes the sink's `column`, as opposed to passing it on.
fn is_computed(plan: &Plan, path: &[&Node], column: usize) -> bool {
    let origin = path.iter().try_fold(column, |column, node| match &node.op {
        Op::Project(columns) => columns[column].0.as_column(),
        _ => Some(column).filter(|column| *column < plan.input_of(node).len()),
    });
    origin.is_none()
}
