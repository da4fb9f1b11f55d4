//! Writes the definitions of a join of two streams and of a pattern, as `operator` does for the other operators.

use super::list;
use super::operator::{aggregates_text, columns_text};
use super::output_hashes::OutputHashes;
use crate::Expr;
use crate::logical::{
    JoinMethod, JoinSide, MatchAggregates, Pattern, PatternMatch, PatternStep, RowTime, StreamJoin, TimeBounds,
};

pub(super) fn join_text(join: &StreamJoin, inputs: [&OutputHashes; 2]) -> String {
    // Whether the time is filled shows in the projection after the join.
    let StreamJoin { join_type, method, sides, condition, keeps_first_key, fills_time: _ } = join;
    let method = match *method {
        JoinMethod::Plain => "plain".into(),
        JoinMethod::PlainWithTtl(ttl) => format!("ttl {ttl}"),
        JoinMethod::PlainInWindows { lateness } => format!("in windows {lateness}"),
        JoinMethod::Interval(TimeBounds { lower, upper }) => format!("interval {lower} {upper}"),
        JoinMethod::Window => "window".into(),
        JoinMethod::AsOf => "asof".into(),
        JoinMethod::Latest => "latest".into(),
    };
    let sides = sides.iter().zip(inputs).map(|(JoinSide { key, time, stored, is_deleted }, input)| {
        let is_deleted = list(is_deleted.map(|column| input.column(column)));
        format!(
            "by {} at {} of {} {is_deleted}",
            columns_text(key, input),
            time_text(*time, input),
            columns_text(stored, input)
        )
    });
    let pair =
        OutputHashes { columns: [&inputs[0].columns[..], &inputs[1].columns].concat(), ..OutputHashes::default() };
    let condition = list(condition.as_ref().map(|condition| pair.hash_expr(condition)));
    format!("{} join {method} {keeps_first_key}: {} if {condition}", join_type.name(), list(sides))
}

pub(super) fn match_text(plan: &PatternMatch, input: &OutputHashes) -> String {
    let PatternMatch {
        keys,
        steps,
        pattern,
        forbidden_step,
        remembered,
        measures: _,
        within,
        time,
        allows_gaps,
        allows_overlap,
    } = plan;
    // A partial match does not depend on the measures, but its stored rows have the columns that they read.
    let stored = columns_text(&plan.stored_columns(input.columns.len()), input);
    let condition = |PatternStep { name: _, condition }: &PatternStep| {
        list(condition.as_ref().map(|it: &Expr| input.hash_expr(it)))
    };
    format!(
        "match {} not {} by {} at {} within {} {allows_gaps} {allows_overlap}: {} with {} of {stored}",
        pattern_text(pattern),
        list(*forbidden_step),
        columns_text(keys, input),
        time_text(*time, input),
        list(*within),
        list(steps.iter().map(condition)),
        match_aggregates_text(remembered, input),
    )
}

pub(super) fn match_aggregates_text(
    MatchAggregates { inputs, aggregates }: &MatchAggregates,
    input: &OutputHashes,
) -> String {
    let columns = inputs.iter().map(|(value, _name)| input.hash_expr(value)).collect();
    aggregates_text(aggregates, &OutputHashes { columns, ..OutputHashes::default() })
}

fn pattern_text(pattern: &Pattern) -> String {
    match pattern {
        Pattern::Step(step) => step.to_string(),
        Pattern::Sequence(parts) => format!("all({})", list(parts.iter().map(pattern_text))),
        Pattern::Alternatives(parts) => format!("any({})", list(parts.iter().map(pattern_text))),
        Pattern::Repeat { pattern, min, max, is_greedy } => {
            format!("repeat({} {min} {} {is_greedy})", pattern_text(pattern), list(*max))
        }
    }
}

fn time_text(time: RowTime, input: &OutputHashes) -> String {
    match time {
        RowTime::None => "no time".into(),
        RowTime::Arrival => "arrival".into(),
        RowTime::Event => input.event_time.to_string(),
        // The start only tells later windows how far this node has come.
        RowTime::WindowEnd { end, start: _ } => input.column(end),
    }
}
