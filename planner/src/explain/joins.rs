//! Describes a join of two streams, and a pattern: what kind it is, how its work is spread, and what it keeps.

use weir_values::duration_text;

use super::{Fact, comma_separated};
use crate::Column;
use crate::logical::{JoinMethod, PatternMatch, RowTime, StreamJoin, TimeBounds};

/// The planner's own columns have their names in brackets, and are left out.
fn stored_names(columns: &[Column], indexes: &[usize]) -> String {
    let names =
        comma_separated(indexes.iter().map(|index| &columns[*index].name).filter(|name| !name.starts_with('(')));
    if names.is_empty() { "no column".into() } else { names }
}

fn signed_duration(micros: i64) -> String {
    if micros < 0 { format!("-{}", duration_text(-micros)) } else { duration_text(micros) }
}

/// `inputs` has the columns of each side.
pub(super) fn join_facts(join: &StreamJoin, inputs: [&[Column]; 2], is_salted: bool) -> Vec<Fact> {
    let [first, second] = &join.sides;
    let (kind, kept) = match join.method {
        JoinMethod::Plain => ("plain", "both sides, for ever".into()),
        JoinMethod::PlainWithTtl(ttl) => {
            let by_event_time = join.sides.iter().filter(|side| side.time == RowTime::Event).count();
            let clock =
                ["the wall clock", "the watermark on one side, and the wall clock on the other", "the watermarks"];
            (
                "plain",
                format!(
                    "both sides; a row is dropped {} after its time, by {}",
                    duration_text(ttl),
                    clock[by_event_time]
                ),
            )
        }
        JoinMethod::PlainInWindows { .. } => ("plain", "both sides, until their window can change no more".into()),
        JoinMethod::Interval(TimeBounds { lower, upper }) => {
            let span = format!("{} to {}", signed_duration(lower), signed_duration(upper));
            ("interval", format!("the rows that can still match; the other side's time is {span} after the first's"))
        }
        JoinMethod::Window => ("window", "the rows of open windows".into()),
        JoinMethod::AsOf => ("asof", "the versions that can still be met, and the rows that wait for them".into()),
        JoinMethod::Latest => ("latest", "the other side".into()),
    };
    let key = if first.key.is_empty() {
        "with no key, so all rows are in one shard".into()
    } else {
        let names = first.key.iter().map(|column| inputs[0][*column].name.trim_matches(['(', ')']));
        format!("in 256 shards, by {}", comma_separated(names))
    };
    let salting =
        if is_salted { "each worker packs and pairs its own share of a hot key's rows" } else { "turned off" };
    let of_first = if join.method == JoinMethod::Latest { &[] } else { &first.stored[..] };
    vec![
        Fact::new("join", format!("{kind}, {}", join.join_type.name())),
        Fact::new("global", format!("pairs rows {key}")),
        Fact::new("salting", salting),
        Fact::new("state", kept),
        Fact::new(
            "stores",
            format!(
                "{}; of the other side, {}",
                stored_names(inputs[0], of_first),
                stored_names(inputs[1], &second.stored)
            ),
        ),
    ]
}

pub(super) fn pattern_facts(plan: &PatternMatch, input: &[Column]) -> Vec<Fact> {
    let mut pattern = plan.pattern.text(&plan.steps);
    if let Some(step) = plan.forbidden_step {
        pattern = format!("{pattern}, and then no {}", plan.steps[step].name);
    }
    let (order, lifetime) = match plan.within {
        Some(within) => ("time", format!("dropped {} after their first row", duration_text(within))),
        None => ("arrival", "kept until a row ends them".into()),
    };
    vec![
        Fact::new("pattern", format!("{pattern}; over each key's rows in {order} order")),
        Fact::new("salting", "none: a key cannot be split; different keys advance together"),
        Fact::new("state", format!("per key, the partial matches and their rows; {lifetime}")),
        Fact::new("stores", stored_names(input, &plan.stored_columns(input.len()))),
    ]
}
