//! Writes each operator's definition as the text that is hashed for its fingerprint.
//!
//! A column is written as its hash, never by its name or index. No pattern in [`definition`] has a `..`, so no field
//! can be forgotten. Fingerprints are stored with the state, so this text must never change.

use super::output_hashes::OutputHashes;
use super::{connector, joins, list};
use crate::physical::{Aggregate, AggregateFunction, CountWindows, Group, Join, Op, Running, Sort, Spans};
use crate::{Assign, Basis, Emit, FirstSeen, Fold, Keyed, Lifetime, Placement, Ranking, Watermark};

/// Writes what `op` does with the values of its `input`. For a join, `lookup` is the other side.
pub(super) fn definition(op: &Op, input: &OutputHashes, lookup: &OutputHashes) -> String {
    match op {
        Op::Source(source) => format!("source {}", connector::source_target(source)),
        Op::Sink(sink) => {
            let emit = match sink.emit {
                Emit::Log => "log",
                Emit::Changes => "changes",
                // The order of a final table's rows is no part of the table.
                Emit::Final { ranked: _ } => "final",
            };
            format!("sink {} {emit}", connector::sink_target(sink))
        }
        Op::Rejects => "rejects".into(),
        Op::Filter(condition) => format!("filter {}", input.hash_expr(condition)),
        Op::Project(exprs) => {
            let computed = exprs.iter().filter(|(expr, _)| expr.as_column().is_none());
            format!("project {}", list(computed.map(|(expr, _)| input.hash_expr(expr))))
        }
        Op::Unnest(column) => format!("unnest {}", input.column(*column)),
        // A lookup's rows are left out, since they may change at any time, as they do with `refresh`. Each added column
        // has a hash of its own in the join's output.
        Op::Join(Join { lookup: _, on, added: _, left, refresh: _ }) => {
            let pairs = on.iter().map(|(own, other)| format!("{}={}", input.column(*own), lookup.column(*other)));
            format!("join {left} {}", list(pairs))
        }
        Op::StreamJoin(join) => joins::join_text(join, [input, lookup]),
        Op::Match(plan) => joins::match_text(plan, input),
        Op::Union => "union".into(),
        // The other fields are covered by `timing_options`.
        Op::Watermark(Watermark { column, delay: _, idle: _, advance: _, max_ahead: _ }) => {
            format!("watermark {}", input.column(*column))
        }
        Op::Assign(Assign { column, basis, placement, lateness }) => {
            // Where a column gives the time, the basis only decides when windows close.
            let time = match (column, basis) {
                (Some(column), _) => input.column(*column),
                (None, Basis::Arrival) => "arrival".into(),
                (None, _) => input.event_time.to_string(),
            };
            format!("assign {time} {} {lateness}", placement_text(placement))
        }
        Op::FirstSeen(FirstSeen { keyed, value }) => {
            format!("first seen {} {}", key_text(keyed, input), list(value.map(|value| input.column(value))))
        }
        Op::Group(Group { keyed, aggregates }) => {
            format!("group {}: {}", key_text(keyed, input), aggregates_text(aggregates, input))
        }
        // Whether a later stage asks for the oldest open session does not change the sessions.
        Op::Spans(Spans { keys, placement, aggregates, reports_start: _ }) => {
            format!(
                "spans {} by {}: {}",
                placement_text(placement),
                columns_text(keys, input),
                aggregates_text(aggregates, input)
            )
        }
        Op::Running(Running { keyed, aggregates, over, rows }) => {
            let frame = rows.map_or_else(|| list(*over), |rows| format!("{rows} rows"));
            format!("running {} over {frame}: {}", key_text(keyed, input), aggregates_text(aggregates, input))
        }
        Op::CountWindows(CountWindows { keyed, size, aggregates }) => {
            format!("windows of {size} rows {}: {}", key_text(keyed, input), aggregates_text(aggregates, input))
        }
        Op::LatestWindow(windows) => format!("latest of {windows} {}", list(&input.columns)),
        Op::Sort(Sort { terms, wanted_rows }) => {
            let terms = list(terms.iter().map(|(term, ascending)| format!("{term} {ascending}")));
            format!("sort {} by {terms} for {}", list(&input.columns), list(*wanted_rows))
        }
        Op::Limit(rows) => format!("limit {rows}"),
        Op::ServiceLookup(lookup) => {
            let fields = list(lookup.fields.iter().map(|field| field.column()));
            format!("ask {} {} for {fields}", connector::service_target(lookup), columns_text(&lookup.key, input))
        }
        Op::Fold(Fold { keyed, start, starts_from_row, step }) => {
            let start = list(start.iter().map(|value| input.hash_expr(value)));
            let step = list(step.iter().map(|(value, _name)| input.hash_expr(value)));
            format!("fold {} from {start} {starts_from_row}: {step}", key_text(keyed, input))
        }
        // These two store whole rows. How often a gate shows early results does not change the final ones.
        Op::Reorder => format!("reorder {}", list(&input.columns)),
        Op::Gate { early: _ } => format!("gate {}", list(&input.columns)),
    }
}

/// Writes the options that can be changed without losing state: a new value applies from then on. They are hashed only
/// to tell apart two nodes that compute the same.
pub(super) fn timing_options(op: &Op) -> String {
    match op {
        Op::Watermark(Watermark { column: _, delay, idle, advance, max_ahead }) => {
            format!("{delay} {} {advance} {}", list(*idle), list(*max_ahead))
        }
        Op::Source(_)
        | Op::Rejects
        | Op::Filter(_)
        | Op::Project(_)
        | Op::Unnest(_)
        | Op::Join(_)
        | Op::StreamJoin(_)
        | Op::Match(_)
        | Op::Union
        | Op::Assign(_)
        | Op::FirstSeen(_)
        | Op::Group(_)
        | Op::Spans(_)
        | Op::Running(_)
        | Op::Fold(_)
        | Op::CountWindows(_)
        | Op::LatestWindow(_)
        | Op::Sort(_)
        | Op::Limit(_)
        | Op::ServiceLookup(_)
        | Op::Reorder
        | Op::Gate { .. }
        | Op::Sink(_) => String::new(),
    }
}

pub(super) fn columns_text(indices: &[usize], input: &OutputHashes) -> String {
    list(indices.iter().map(|index| input.column(*index)))
}

fn key_text(Keyed { keys, lifetime }: &Keyed, input: &OutputHashes) -> String {
    let lifetime = match lifetime {
        Lifetime::Forever => "for ever".into(),
        Lifetime::Ttl { ttl, by_event_time } => format!("ttl {ttl} {by_event_time}"),
        Lifetime::Window { lateness } => format!("window {lateness}"),
    };
    format!("by {} {lifetime}", columns_text(keys, input))
}

fn placement_text(placement: &Placement) -> String {
    match placement {
        Placement::Windows(windows) => format!("windows {windows}"),
        Placement::Panes(windows) => format!("panes {windows}"),
        Placement::Session { gap } => format!("session {gap}"),
        Placement::InTime { flushes } => format!("in time {flushes}"),
    }
}

pub(super) fn aggregates_text(aggregates: &[Aggregate], input: &OutputHashes) -> String {
    list(aggregates.iter().map(|aggregate| aggregate_text(aggregate, input)))
}

/// The text that is hashed for a function, up to the ranking that it may have.
pub(super) fn function_name(function: &AggregateFunction) -> String {
    let name = match function {
        AggregateFunction::Count => "count",
        AggregateFunction::Sum => "sum",
        AggregateFunction::Min => "min",
        AggregateFunction::Max => "max",
        AggregateFunction::Stddev => "stddev",
        AggregateFunction::CountDistinct => "distinct",
        AggregateFunction::ApproxDistinct => "approx distinct",
        // The share is hashed only for the result's column, since the same state serves any share.
        AggregateFunction::Percentile(_share) => "percentile",
        AggregateFunction::ExactPercentile(_share) => "exact percentile",
        AggregateFunction::Variance => "variance",
        AggregateFunction::Correlation => "correlation",
        AggregateFunction::Lag => "lag",
        AggregateFunction::LagBy(n) => &format!("lag {n}"),
        AggregateFunction::LastN(n) => &format!("last {n}"),
        AggregateFunction::Best(_) => "best",
        AggregateFunction::Top { .. } => "top",
    };
    name.to_string()
}

fn aggregate_text(Aggregate { function, input: value }: &Aggregate, input: &OutputHashes) -> String {
    let ranked = |Ranking { terms, prefers_later, payload }: &Ranking| {
        let terms = list(terms.iter().map(|(term, ascending)| format!("{} {ascending}", input.column(*term))));
        format!("{terms} {prefers_later} {}", columns_text(payload, input))
    };
    let name = function_name(function);
    let function = match function {
        AggregateFunction::Best(ranking) => format!("{name} {}", ranked(ranking)),
        AggregateFunction::Top { ranking, n, with_ties } => format!("{name} {n} {with_ties} {}", ranked(ranking)),
        _ => name,
    };
    format!("{function}({})", list(value.map(|value| input.column(value))))
}
