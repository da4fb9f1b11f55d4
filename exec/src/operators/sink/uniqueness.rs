//! Works out from the plan whether a sink's key can be trusted to name one row of its table.
//!
//! It can if it holds the table's whole key. Otherwise the sink has to keep track of who has each key, which costs
//! state. So "may share" is always a safe answer, and the rules here only spare that cost in the common cases.

use weir_planner::AggregateFunction::Top;
use weir_planner::{Lifetime, Node, Op, Placement, Plan};

use crate::nodes::{Port, input_ports};
use crate::operators::{Lookup, Start};

/// A window's end and start are the first two columns of a grouping's output.
const WINDOW_END: usize = 0;
const WINDOW_START: usize = 1;

/// What a sink's key says about the rows of its table.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Uniqueness {
    /// No two rows have the same value of it. This also stands for a node without a key.
    #[default]
    Unique,
    /// Several rows may share it, and the sink is to hold one of them.
    Shared,
    /// Several rows may share it, as the matches of a `join` do, but it is only the table's own key, and the sink is a
    /// file or standard output. That lists every row, so it is written as if it had no key.
    Incomplete,
}

pub fn uniqueness_of_key(plan: &Plan, node: usize, starts: &[Start]) -> Uniqueness {
    let node = &plan.nodes[node];
    let Op::Sink(sink) = &node.op else { return Uniqueness::Unique };
    let input = input_ports(plan, node)[Port::FIRST];
    let Some(key) = sink.key.as_ref().filter(|_| input.is_table) else { return Uniqueness::Unique };
    let is_chosen = sink.options.as_ref().is_some_and(|options| options.get("key").is_some());
    if identify_rows(plan, input.producer, key.clone(), starts) {
        Uniqueness::Unique
    } else if sink.by_key || is_chosen {
        Uniqueness::Shared
    } else {
        Uniqueness::Incomplete
    }
}

/// Whether no two rows of `node`'s table can agree in all of `columns`.
fn identify_rows(plan: &Plan, mut node: usize, mut columns: Vec<usize>, starts: &[Start]) -> bool {
    loop {
        let current = &plan.nodes[node];
        match &current.op {
            Op::Group(_) | Op::Spans(_) => return hold_key_of(plan, current, columns),
            Op::Project(exprs) => columns = columns.iter().filter_map(|column| exprs[*column].0.as_column()).collect(),
            Op::Join(_) if !starts[node].lookup.as_ref().is_some_and(Lookup::repeats_keys) => {
                let own_columns = input_ports(plan, current)[Port::FIRST].columns.len();
                columns.retain(|column| *column < own_columns);
            }
            Op::Filter(_) | Op::Gate { .. } => {}
            _ => return false,
        }
        node = current.inputs[0];
    }
}

/// Whether `columns` of a grouping's output settle its whole key.
fn hold_key_of(plan: &Plan, grouping: &Node, mut columns: Vec<usize>) -> bool {
    let (aggregates, key_width, windows) = match &grouping.op {
        Op::Group(group) => {
            let is_windowed = matches!(group.keyed.lifetime, Lifetime::Window { .. });
            let windows = is_windowed.then(|| placement_before(plan, grouping)).flatten();
            // A later stage over sessions has other keys, under which two sessions may have the same start.
            let fixed_windows = windows.filter(|windows| matches!(windows, Placement::Windows(_)));
            (&group.aggregates, group.keyed.keys.len(), fixed_windows)
        }
        Op::Spans(spans) => (&spans.aggregates, spans.keys.len() + 2, Some(&spans.placement)),
        _ => return false,
    };
    if let Some(windows) = windows {
        let shares_starts = matches!(windows, Placement::Windows(windows) if windows.is_cumulative());
        if columns.contains(&WINDOW_END) || (columns.contains(&WINDOW_START) && !shares_starts) {
            columns.extend([WINDOW_END, WINDOW_START]);
        }
    }
    let is_ranked = aggregates.iter().any(|aggregate| matches!(aggregate.function, Top { .. }));
    let rank = is_ranked.then(|| grouping.columns.len() - 1);
    (0..key_width).chain(rank).all(|column| columns.contains(&column))
}

/// The windows that the rows of `node`'s input were last put in, unless they come from several places.
fn placement_before<'a>(plan: &'a Plan, mut node: &'a Node) -> Option<&'a Placement> {
    while let [input] = node.inputs[..] {
        node = &plan.nodes[input];
        if let Op::Assign(assign) = &node.op {
            return Some(&assign.placement);
        }
    }
    None
}
