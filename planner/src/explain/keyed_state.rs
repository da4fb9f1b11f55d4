//! Describes how a physical operator with keyed state runs: its local and its global phase, how it spreads the rows of
//! a hot key, and what it keeps.

use weir_values::duration_text;

use super::{Fact, comma_separated};
use crate::physical::{Aggregate, AggregateFunction, COLLECT_CAPACITY, Node, Op, Plan, Running};
use crate::{FirstSeen, Lifetime};

const IN_ORDER: PhaseText = PhaseText::Fixed("none: each key's rows must be seen in order");
const NONE: PhaseText = PhaseText::Fixed("none");
const SPLIT_AND_MERGED: PhaseText =
    PhaseText::Optional("a hot key's rows are split by arrival range, and the parts merged");

/// What an operator does before the exchange, or about a hot key.
#[derive(Clone, Copy)]
enum PhaseText {
    /// No setting changes it.
    Fixed(&'static str),
    /// The `preagg` or the `salting` setting can turn it off.
    Optional(&'static str),
}

impl PhaseText {
    fn text(self, is_turned_on: bool) -> &'static str {
        match self {
            PhaseText::Optional(_) if !is_turned_on => "turned off",
            PhaseText::Fixed(text) | PhaseText::Optional(text) => text,
        }
    }
}

struct Execution {
    local: PhaseText,
    salting: PhaseText,
    /// What the operator keeps.
    state: String,
}

/// There are none for a node without keyed state, or for one that `joins` describes.
pub(super) fn facts(plan: &Plan, node: &Node) -> Vec<Fact> {
    let reads_changes = plan.reads_table(node) && node.wants().live;
    let kept = comma_separated(node.op.aggregates().iter().map(|aggregate| aggregate_state(aggregate, reads_changes)));
    let execution = match &node.op {
        Op::Source(_)
        | Op::Rejects
        | Op::Filter(_)
        | Op::Project(_)
        | Op::Unnest(_)
        | Op::Join(_)
        | Op::StreamJoin(_)
        | Op::Match(_)
        | Op::Union
        | Op::Watermark(_)
        | Op::Assign(_)
        | Op::Limit(_)
        | Op::ServiceLookup(_)
        | Op::Sink(_) => return Vec::new(),
        Op::Reorder => return vec![Fact::new("state", "each row, until the watermark passes it")],
        Op::Gate { .. } => return vec![Fact::new("state", "the rows of open windows, as shown and as they are now")],
        Op::LatestWindow(_) => return vec![Fact::new("state", "the results of the latest window, and of later ones")],
        Op::Sort(sort) => {
            let rows = sort.wanted_rows.map_or("each row".into(), |rows| format!("what may be among the first {rows}"));
            return vec![Fact::new("state", format!("{rows}, until the input ends"))];
        }
        Op::CountWindows(windows) => Execution {
            local: IN_ORDER,
            salting: NONE,
            state: format!("per key, of up to {} rows, {kept}", windows.size),
        },
        Op::FirstSeen(first) => first_seen(first, reads_changes),
        Op::Fold(_) => Execution {
            local: IN_ORDER,
            salting: PhaseText::Fixed("none: a key cannot be split; different keys advance together, in columns"),
            state: "each key's state".into(),
        },
        Op::Running(running) => running_aggregates(running, &kept),
        Op::Spans(_) if node.is_table => {
            Execution { local: NONE, salting: NONE, state: format!("per key and session, {kept}") }
        }
        Op::Spans(_) => Execution {
            local: PhaseText::Optional("pre-aggregates, while that shrinks the batch"),
            salting: SPLIT_AND_MERGED,
            state: format!("per key and pane or session, {kept}"),
        },
        Op::Group(group) if reads_changes && group.aggregates.iter().any(Aggregate::orders_rows) => Execution {
            local: PhaseText::Fixed("none: a delete must find its row"),
            salting: PhaseText::Fixed("by the input row's key, which spreads the rows kept"),
            state: format!("every input row; per key, {kept}"),
        },
        Op::Group(_) => Execution {
            local: PhaseText::Optional("pre-aggregates, while that shrinks the batch; hot keys always"),
            salting: SPLIT_AND_MERGED,
            state: format!("per key, {kept}"),
        },
    };
    vec![
        Fact::new("local", execution.local.text(plan.settings.preagg)),
        Fact::new("global", global_phase(plan, node)),
        Fact::new("salting", execution.salting.text(plan.settings.salting)),
        Fact::new("state", format!("{}; {}", execution.state, state_lifetime(plan, node))),
    ]
}

fn has_ttl(lifetime: Lifetime) -> bool {
    matches!(lifetime, Lifetime::Ttl { .. })
}

fn first_seen(first: &FirstSeen, reads_changes: bool) -> Execution {
    let local = if reads_changes || has_ttl(first.keyed.lifetime) {
        NONE
    } else {
        PhaseText::Optional("drops repeats, while that shrinks the batch")
    };
    match first.value {
        Some(_) => Execution {
            local,
            salting: PhaseText::Fixed("by the value's hash, so one key's values are spread over all shards"),
            state: "each distinct value of each key".into(),
        },
        None => Execution { local, salting: NONE, state: "each key".into() },
    }
}

fn running_aggregates(running: &Running, kept: &str) -> Execution {
    if running.has_frame() {
        Execution { local: IN_ORDER, salting: NONE, state: format!("per key, the rows in its span, and {kept}") }
    } else if has_ttl(running.keyed.lifetime) || running.aggregates.iter().any(Aggregate::is_large) {
        Execution { local: IN_ORDER, salting: NONE, state: format!("per key, {kept}") }
    } else {
        Execution {
            local: PhaseText::Fixed("none: every row gives one"),
            salting: PhaseText::Optional("a hot key is split by arrival range, each starting from the total before it"),
            state: format!("per key, {kept}"),
        }
    }
}

fn global_phase(plan: &Plan, node: &Node) -> String {
    let input = plan.input_of(node);
    // The planner's own columns have their names in brackets, as `(window end)` does.
    let mut keys: Vec<&str> = node.op.keys().iter().map(|key| input[*key].name.trim_matches(['(', ')'])).collect();
    if let Op::FirstSeen(FirstSeen { value: Some(_), .. }) = node.op {
        keys.push("the value");
    }
    if keys.is_empty() {
        "merges into one group".into()
    } else {
        format!("merges in 256 shards, by {}", comma_separated(keys))
    }
}

fn state_lifetime(plan: &Plan, node: &Node) -> String {
    if plan.reads_table(node) && !node.wants().live {
        return "built once, at the end, and not stored".into();
    }
    match node.op.keyed().map(|keyed| keyed.lifetime) {
        _ if matches!(node.op, Op::CountWindows(_)) => "dropped as its window fills".into(),
        Some(Lifetime::Ttl { ttl, .. }) => format!("dropped {} after the key's last row", duration_text(ttl)),
        Some(Lifetime::Forever) => "kept for ever".into(),
        Some(Lifetime::Window { .. }) | None if node.demand.snapshot => "kept for the final table".into(),
        Some(Lifetime::Window { .. }) | None => "dropped as its window closes".into(),
    }
}

/// What one aggregate keeps for each key.
fn aggregate_state(aggregate: &Aggregate, reads_changes: bool) -> String {
    use AggregateFunction::*;
    if reads_changes && aggregate.orders_rows() {
        return "a buffer of the best rows".into();
    }
    match &aggregate.function {
        Count => "a count".into(),
        Sum => "an exact sum".into(),
        Min | Max | Lag => "a value".into(),
        Stddev | Variance | Correlation => "exact sums and squares".into(),
        CountDistinct => "a set of values".into(),
        ApproxDistinct | Percentile(_) => "a sketch".into(),
        ExactPercentile(_) | LastN(COLLECT_CAPACITY) => "every value".into(),
        LastN(n) | LagBy(n) => format!("the last {n} values"),
        Best(_) => "the winning row".into(),
        Top { n: usize::MAX, .. } => "every row".into(),
        Top { n, .. } => format!("the best {n} rows"),
    }
}
