//! Recovers a logical plan from a physical one, by undoing the lowering.
//!
//! weir itself never needs this. It serves the public functions of the first release that are given only a [`Plan`],
//! such as [`crate::explain()`]. `Plan` cannot carry its logical plan, since a new field would break their callers.
//!
//! Each logical node was lowered to a *chain* of consecutive physical nodes. Most chains are one node. The others are:
//!
//! - A deduplication: `FirstSeen`, which appends a *mark* to each key's first row, a `Filter` on the mark, and a
//!   `Project` that drops its column.
//! - An aggregation: an `Assign` if it puts rows in windows itself, a `FirstSeen` for each `count_distinct` that is
//!   split into marking and counting, then `Group` or `Spans`, and a `Gate` if it has a trigger. `Spans` merges windows
//!   from panes or from sessions.

use std::collections::HashMap;

use crate::logical::{
    GroupAggregate, GroupWindow, Grouping, JoinKey, LogicalNode, LogicalOp, LogicalPlan, LookupJoin, StageId, Trigger,
    Window, WindowColumns, WindowKind,
};
use crate::physical::{Aggregate, AggregateFunction, Node, Op, Plan};
use crate::{Assign, FirstSeen, Lifetime, Placement};

/// A physical node knows its stage only by the stage's offset in the flow's text, and by its own text.
type StageIds<'a> = HashMap<(usize, &'a str), StageId>;

/// A logical operator, and how many physical nodes it was lowered to.
struct Raised {
    op: LogicalOp,
    chain_length: usize,
}

/// None if no logical plan is lowered to `plan`, which can only be if `plan` was made or changed by hand.
pub(crate) fn raise(plan: &Plan) -> Option<LogicalPlan> {
    raise_plan(plan, &mut StageIds::new())
}

fn raise_plan<'a>(plan: &'a Plan, stage_ids: &mut StageIds<'a>) -> Option<LogicalPlan> {
    let mut logical = LogicalPlan::default();
    // For the last physical node of each chain, the index of its logical node.
    let mut logical_index: HashMap<usize, usize> = HashMap::new();
    let mut first = 0;
    while first < plan.nodes.len() {
        let Raised { op, chain_length } =
            raise_chain(&plan.nodes[first..], plan.input_of(&plan.nodes[first]).len(), stage_ids)?;
        let lowered = first..first + chain_length;
        let inputs = plan.nodes[first].inputs.iter().map(|input| logical_index.get(input).copied());
        let last = plan.nodes.get(lowered.end - 1)?;
        let new_id = StageId(stage_ids.len());
        logical.nodes.push(LogicalNode {
            op,
            inputs: inputs.collect::<Option<_>>()?,
            columns: last.columns.clone(),
            is_table: last.is_table,
            stage_id: *stage_ids.entry((last.stage.offset, &last.stage.text)).or_insert(new_id),
            stage: last.stage.clone(),
            names: last.names.clone(),
            lowered: lowered.clone(),
        });
        logical_index.insert(lowered.end - 1, logical.nodes.len() - 1);
        first = lowered.end;
    }
    Some(logical)
}

/// Raises the chain that `nodes` starts with. Its input has `input_width` columns.
fn raise_chain<'a>(nodes: &'a [Node], input_width: usize, stage_ids: &mut StageIds<'a>) -> Option<Raised> {
    if let Some(aggregation) = raise_aggregation(nodes, input_width) {
        return Some(aggregation);
    }
    let op = match &nodes[0].op {
        Op::Source(source) => LogicalOp::Source(source.clone()),
        Op::Rejects => LogicalOp::Rejects,
        Op::Filter(condition) => LogicalOp::Filter(condition.clone()),
        Op::Project(exprs) => LogicalOp::Project(exprs.clone()),
        Op::Unnest(list) => LogicalOp::Unnest(*list),
        Op::Join(join) => LogicalOp::LookupJoin(LookupJoin {
            lookup: raise_plan(&join.lookup, stage_ids)?,
            on: join.on.iter().map(|&(left, right)| JoinKey { left, right }).collect(),
            added: join.added.clone(),
            is_left: join.left,
            refresh: join.refresh,
        }),
        Op::StreamJoin(join) => LogicalOp::Join(join.clone()),
        Op::Match(plan) => LogicalOp::Match(plan.clone()),
        Op::Union => LogicalOp::Union,
        Op::Watermark(watermark) => LogicalOp::Watermark(watermark.clone()),
        Op::Assign(Assign { placement: Placement::InTime { flushes }, .. }) => {
            LogicalOp::RejectLate { flushes_at_end: *flushes }
        }
        Op::Assign(assign) => LogicalOp::Window(window_of(assign).filter(|window| !window.is_session())?),
        Op::FirstSeen(FirstSeen { keyed, value: None }) => {
            let [_, Node { op: Op::Filter(_), .. }, Node { op: Op::Project(_), .. }, ..] = nodes else { return None };
            return Some(Raised { op: LogicalOp::Deduplicate(keyed.clone()), chain_length: 3 });
        }
        Op::Running(running) => LogicalOp::Running(running.clone()),
        Op::Fold(fold) => LogicalOp::Fold(fold.clone()),
        Op::Reorder => LogicalOp::Reorder,
        Op::Sink(sink) => LogicalOp::Sink(sink.clone()),
        // These stand only in the chain of an aggregation.
        Op::FirstSeen(_) | Op::Group(_) | Op::Spans(_) | Op::Gate { .. } => return None,
        // A released plan cannot hold these.
        Op::CountWindows(_) | Op::LatestWindow(_) | Op::Sort(_) | Op::Limit(_) | Op::ServiceLookup(_) => return None,
    };
    Some(Raised { op, chain_length: 1 })
}

/// None unless `nodes` starts with the chain of an aggregate or a top-N.
fn raise_aggregation(nodes: &[Node], input_width: usize) -> Option<Raised> {
    let mut own_window = if let Op::Assign(assign) = &nodes[0].op { Some(window_of(assign)?) } else { None };
    let mut length = usize::from(own_window.is_some());

    // For the column of each mark, the column whose distinct values it marks.
    let mut marked_values: HashMap<usize, usize> = HashMap::new();
    while let Node { op: Op::FirstSeen(FirstSeen { value: Some(value), .. }), columns, .. } = nodes.get(length)? {
        marked_values.insert(columns.len() - 1, *value);
        length += 1;
    }

    let (mut grouping, mut aggregates) = match (&nodes[length].op, &mut own_window) {
        (Op::Group(group), _) => (
            Grouping { lifetime: group.keyed.lifetime, ..Grouping::by(group.keyed.keys.clone()) },
            group.aggregates.clone(),
        ),
        (Op::Spans(spans), Some(window)) => {
            window.reports_open_start = spans.reports_start;
            let lifetime = Lifetime::Window { lateness: window.lateness };
            (Grouping { lifetime, ..Grouping::by(spans.keys.clone()) }, spans.aggregates.clone())
        }
        _ => return None,
    };
    length += 1;

    if let Some(window) = own_window {
        // The columns beyond the input's are the window's, which the `Assign` appended.
        grouping.keys.retain(|key| *key < input_width);
        grouping.window = Some(GroupWindow::Own(window));
    } else if let (Lifetime::Window { .. }, &[end, start, ..]) = (grouping.lifetime, &grouping.keys[..]) {
        // An earlier stage assigned the window. Lowering put its end and start at the front of the key.
        grouping.keys.drain(..2);
        grouping.window = Some(GroupWindow::Assigned(WindowColumns { start, end }));
    }
    for aggregate in &mut aggregates {
        if let Some(value) = aggregate.input.and_then(|mark| marked_values.get(&mark)) {
            *aggregate = Aggregate { function: AggregateFunction::CountDistinct, input: Some(*value) };
        }
    }
    if let Some(Node { op: Op::Gate { early }, .. }) = nodes.get(length) {
        grouping.trigger = Some(Trigger { early: *early });
        length += 1;
    }

    let aggregate = GroupAggregate { grouping, aggregates };
    let op = aggregate.as_top_n().map_or(LogicalOp::Aggregate(aggregate), LogicalOp::TopN);
    Some(Raised { op, chain_length: length })
}

/// None if `assign` only rejects late rows.
fn window_of(assign: &Assign) -> Option<Window> {
    let kind = match &assign.placement {
        Placement::Windows(windows) | Placement::Panes(windows) => WindowKind::Aligned(windows.clone()),
        Placement::Session { gap } => WindowKind::Session { gap: *gap },
        Placement::InTime { .. } => return None,
    };
    let Assign { column, basis, lateness, .. } = *assign;
    Some(Window { time_column: column, kind, basis, lateness, reports_open_start: false })
}
