//! Works out from the plan whether a sink's key is unique among the rows of its table.
//!
//! It is unique if it holds the table's whole key. Otherwise the sink has to keep every row in state, to know which of
//! them has each key. So "not unique" is always a safe answer, and the rules here only spare that state in the common
//! cases. No match on `Op` here has a wildcard arm, so a new operator has to say what it does to keys and windows.

use weir_planner::logical::{JoinMethod, StreamJoin};
use weir_planner::physical::AggregateFunction::Top;
use weir_planner::physical::{Aggregate, Group, Node, Op, Plan};
use weir_planner::{Lifetime, Placement};

use crate::nodes::{Port, input_ports};
use crate::operators::{LookupTable, NodeStart};

/// A window's end and start are the first two columns of an aggregation's output, and are part of its key.
const WINDOW_END: usize = 0;
const WINDOW_START: usize = 1;
const WINDOW_COLUMNS: usize = 2;

/// What a sink's key says about the rows of its table.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum KeyUniqueness {
    /// No two rows have the same key. This also stands for any node that is not the sink of a table with a key.
    #[default]
    Unique,
    /// Several rows may have the same key, and the sink is to hold only one of them.
    Shared,
    /// Several rows may have the same key, as the matches of a `join` do. But the key is only the table's own, not one
    /// that the user chose, and the sink is a file or standard output. Such a sink lists every row, so it is written as
    /// if it had no key.
    Incomplete,
}

/// Judges the key of the plan's node `node`. The lookup tables in `starts` must have been loaded.
pub(crate) fn uniqueness_of_key(plan: &Plan, node: usize, starts: &[NodeStart]) -> KeyUniqueness {
    let node = &plan.nodes[node];
    let Op::Sink(sink) = &node.op else { return KeyUniqueness::Unique };
    let input = input_ports(plan, node)[Port::FIRST];
    let Some(key) = sink.key.as_ref().filter(|_| input.is_table) else { return KeyUniqueness::Unique };

    let is_chosen_by_user = sink.options.as_ref().is_some_and(|options| options.get("key").is_some());
    if is_unique_key(plan, input.producer, key.clone(), starts) {
        KeyUniqueness::Unique
    } else if sink.by_key || is_chosen_by_user {
        KeyUniqueness::Shared
    } else {
        KeyUniqueness::Incomplete
    }
}

/// Whether the rows of `node` are made from sessions, whose bounds move as rows come.
pub(super) fn comes_from_sessions(plan: &Plan, node: &Node) -> bool {
    let upstream = std::iter::successors(Some(node), |node| node.inputs.first().map(|input| &plan.nodes[*input]));
    // The row keys of a union of tables do not start with a window.
    let mut upstream = upstream.take_while(|node| !(node.is_table && matches!(node.op, Op::Union)));
    upstream.any(|node| matches!(&node.op, Op::Spans(spans) if !matches!(spans.placement, Placement::Windows(_))))
}

/// Whether no two rows of the table that the node `index` gives can agree in all of `columns`. The columns are traced
/// upstream to the aggregation that made the table.
fn is_unique_key(plan: &Plan, mut index: usize, mut columns: Vec<usize>, starts: &[NodeStart]) -> bool {
    loop {
        let node = &plan.nodes[index];
        match &node.op {
            Op::Group(group) => {
                let key = AggregationKey {
                    width: group.keyed.keys.len(),
                    windows: fixed_windows_of(plan, node, group),
                    rank_column: rank_column(node, &group.aggregates),
                };
                return key.is_determined_by(columns);
            }
            Op::Spans(spans) => {
                let key = AggregationKey {
                    width: WINDOW_COLUMNS + spans.keys.len(),
                    windows: Some(&spans.placement),
                    rank_column: rank_column(node, &spans.aggregates),
                };
                return key.is_determined_by(columns);
            }
            Op::Project(exprs) => {
                // Only a column that is copied as it is can be traced further.
                let input_column = |column: &usize| {
                    let (expr, _) = &exprs[*column];
                    expr.as_column()
                };
                columns = columns.iter().filter_map(input_column).collect();
            }
            Op::LatestWindow(_) => columns.extend([WINDOW_END, WINDOW_START]),
            Op::Join(_) | Op::ServiceLookup(_) => {
                if starts[index].lookup.as_ref().is_some_and(LookupTable::has_duplicate_keys) {
                    return false;
                }
                let input_width = input_ports(plan, node)[Port::FIRST].columns.len();
                columns.retain(|column| *column < input_width);
            }
            Op::StreamJoin(join) => return is_unique_key_of_join(plan, node, join, &columns, starts),
            Op::Filter(_) | Op::Gate { .. } => {}
            Op::Source(_)
            | Op::Rejects
            | Op::Unnest(_)
            | Op::Union
            | Op::Watermark(_)
            | Op::Assign(_)
            | Op::FirstSeen(_)
            | Op::Running(_)
            | Op::Fold(_)
            | Op::Match(_)
            | Op::Reorder
            | Op::CountWindows(_)
            | Op::Sort(_)
            | Op::Limit(_)
            | Op::Sink(_) => return false,
        }
        index = node.inputs[0];
    }
}

/// Whether `columns` of a join's output identify the row of each side that it is made of.
fn is_unique_key_of_join(plan: &Plan, node: &Node, join: &StreamJoin, columns: &[usize], starts: &[NodeStart]) -> bool {
    let first_width = plan.input_of(node).len();
    let of_first: Vec<usize> = columns.iter().copied().filter(|column| *column < first_width).collect();
    let mut of_second: Vec<usize> = columns.iter().filter_map(|column| column.checked_sub(first_width)).collect();
    let equated = join.sides[0].key.iter().zip(&join.sides[1].key);
    of_second.extend(equated.filter(|(first, _)| of_first.contains(first)).map(|(_, second)| second));

    // The unmatched rows of the two sides may both have nulls for a key, and a forgotten key may come again.
    let may_repeat = join.join_type.keeps_unmatched()[1] || matches!(join.method, JoinMethod::PlainWithTtl(_));
    !may_repeat
        && is_unique_key(plan, node.inputs[0], of_first, starts)
        && (join.keeps_first_key || is_unique_key(plan, node.inputs[1], of_second, starts))
}

/// The columns that identify a row in an aggregation's output.
struct AggregationKey<'a> {
    /// How many columns the group's key has, a window's included. They are the first of the output.
    width: usize,
    /// This is set if the key starts with a window of which one bound may determine the other.
    windows: Option<&'a Placement>,
    /// The column that tells a group's rows apart, if a group has several.
    rank_column: Option<usize>,
}

impl AggregationKey<'_> {
    /// Whether rows that agree in `columns` must agree in the whole key.
    fn is_determined_by(&self, mut columns: Vec<usize>) -> bool {
        if let Some(windows) = self.windows {
            let windows_share_starts = matches!(windows, Placement::Windows(windows) if windows.is_cumulative());
            if columns.contains(&WINDOW_END) || (columns.contains(&WINDOW_START) && !windows_share_starts) {
                columns.extend([WINDOW_END, WINDOW_START]);
            }
        }
        (0..self.width).chain(self.rank_column).all(|column| columns.contains(&column))
    }
}

/// A top-N gives several rows for a group, with their rank in the last column.
fn rank_column(node: &Node, aggregates: &[Aggregate]) -> Option<usize> {
    let is_ranked = aggregates.iter().any(|aggregate| matches!(aggregate.function, Top { .. }));
    is_ranked.then(|| node.columns.len() - 1)
}

/// The windows that a `Group` node aggregates in, if their bounds are fixed. Sessions do not count: a later stage over
/// sessions has other keys, under which two sessions may have the same start.
fn fixed_windows_of<'a>(plan: &'a Plan, node: &'a Node, group: &Group) -> Option<&'a Placement> {
    if !matches!(group.keyed.lifetime, Lifetime::Window { .. }) {
        return None;
    }
    upstream_placement(plan, node).filter(|placement| matches!(placement, Placement::Windows(_)))
}

/// The windows that the rows of `node`'s input were last assigned to. It is None if the rows come from several nodes.
fn upstream_placement<'a>(plan: &'a Plan, mut node: &'a Node) -> Option<&'a Placement> {
    while let [input] = node.inputs[..] {
        node = &plan.nodes[input];
        match &node.op {
            Op::Assign(assign) => return Some(&assign.placement),
            Op::Source(_) | Op::Rejects | Op::Union | Op::StreamJoin(_) | Op::Match(_) => return None,
            // These assign no windows of their own.
            Op::Filter(_)
            | Op::Project(_)
            | Op::Unnest(_)
            | Op::Join(_)
            | Op::Watermark(_)
            | Op::FirstSeen(_)
            | Op::Group(_)
            | Op::Spans(_)
            | Op::Running(_)
            | Op::Fold(_)
            | Op::Reorder
            | Op::Gate { .. }
            | Op::CountWindows(_)
            | Op::LatestWindow(_)
            | Op::Sort(_)
            | Op::Limit(_)
            | Op::ServiceLookup(_)
            | Op::Sink(_) => {}
        }
    }
    None
}
