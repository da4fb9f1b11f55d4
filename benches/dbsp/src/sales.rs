//! The jobs `count` and `leaderboard`, over the sales events.

use std::cmp::Ordering;
use std::sync::Arc;

use dbsp::Runtime;
use dbsp::operator::CmpFunc;
use dbsp::utils::Tup2;
use serde_json::json;

use crate::row::row;
use crate::sink::Sink;
use crate::source::{Keyed, Lines};
use crate::text::ShortText;

const LEADERS: usize = 10;

row! {
    /// The count is negated so that the leaders sort first. A tie goes to the lower user id.
    struct Standing {
        negated_count: i64,
        user: ShortText,
        cents: i64,
    }
}

struct Ascending;

impl CmpFunc<Standing> for Ascending {
    fn cmp(left: &Standing, right: &Standing) -> Ordering {
        left.cmp(right)
    }
}

/// Each user's number of sales and their total.
pub fn count(lines: &Lines, sink: &Arc<Sink>) {
    sink.consume(
        &totals(lines),
        |user, &Tup2(count, cents)| json!({ "user_id": user.to_string(), "n": count, "total": amount(cents) }),
    );
}

/// The ten users with the most sales, and their ranks.
pub fn leaderboard(lines: &Lines, sink: &Arc<Sink>) {
    // A single group would send every change to one worker. So each worker first finds the leaders of its own users,
    // in a group that no other worker has and that therefore needs no exchange.
    let worker = Runtime::worker_index() as u32;
    let leaders = totals(lines)
        .map_index(move |(&user, &Tup2(count, cents))| (worker, Standing { negated_count: -count, user, cents }))
        .mark_sharded()
        .topk_asc(LEADERS)
        .map_index(|(_, standing)| ((), standing.clone()))
        .topk_row_number_custom_order::<Ascending, _, _>(LEADERS, |rank, standing| Tup2(rank, standing.clone()));
    sink.consume(&leaders, |(), Tup2(rank, Standing { negated_count, user, cents })| {
        json!({ "user_id": user.to_string(), "n": -negated_count, "total": amount(*cents), "rank": rank })
    });
}

fn totals(lines: &Lines) -> Keyed<ShortText, Tup2<i64, i64>> {
    let sales = lines.table(|mut sale| Ok((ShortText::new(&sale.text("user_id")?)?, sale.cents("amount")?)));
    // A linear aggregate would keep both the sums of its input and its output. Sales are never retracted, so a chain
    // is enough. It keeps only the output, and is up to 1.6 times as fast.
    sales.chain_aggregate(
        |&cents, weight| Tup2(weight, cents * weight),
        |Tup2(count, total), &cents, weight| Tup2(count + weight, total + cents * weight),
    )
}

fn amount(cents: i64) -> String {
    format!("{}{}.{:02}", if cents < 0 { "-" } else { "" }, cents.abs() / 100, cents.abs() % 100)
}
