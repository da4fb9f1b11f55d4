//! Finds the hidden columns that sort a join's rows as `docs/joins.md` orders them.
//!
//! Where no columns can, the result gets a caveat, so that a later stage that depends on the order warns of it.

use weir_planner::logical::{JoinMethod, JoinType, LogicalNode, StreamJoin, TimeBounds};

use super::{JoinInput, bounds_to_test};
use crate::sql;
use crate::translate::query::Query;
use crate::translate::translator::Translator;

pub(super) const JOIN_ORDER_CAVEAT: &str = "a `join` gives its rows in another order";

/// The order of a log that a bounded join gives, if that is known.
fn exact_order(join: &StreamJoin, first: &JoinInput, second: &JoinInput) -> Option<Vec<String>> {
    let has_one_source = first.upstream.shares_source_with(&second.upstream);
    match (join.method, bounds_to_test(join)) {
        // A `sort` holds its rows back, so they do not come when their source is read.
        _ if first.upstream.has_sort() || second.upstream.has_sort() => None,
        (JoinMethod::Latest, _) => Some(side_by_side(join, first, second)),
        (JoinMethod::Window, _) => Some(by_window(join, first, second)),
        _ if has_one_source => (join.join_type == JoinType::Inner).then(|| by_later_row(first, second))?,
        (_, Some(bounds)) => by_second_time(join, bounds, first, second),
        _ if second.upstream.is_read_before(&first.upstream) => Some(side_by_side(join, first, second)),
        _ if first.upstream.is_read_before(&second.upstream) && join.join_type.gives_pairs() => {
            Some([&second.query.order[..], &first.query.order[..]].concat())
        }
        _ => None,
    }
}

/// The first side's order, and then the second's if the result has its columns.
fn side_by_side(join: &StreamJoin, first: &JoinInput, second: &JoinInput) -> Vec<String> {
    let of_second = if join.join_type.gives_pairs() { &second.query.order[..] } else { &[] };
    [&first.query.order[..], of_second].concat()
}

fn by_window(join: &StreamJoin, first: &JoinInput, second: &JoinInput) -> Vec<String> {
    let [_, may_lack_first] = join.join_type.keeps_unmatched();
    let mut order = Vec::new();
    if may_lack_first {
        for (own, other) in first.side.time.columns().into_iter().zip(second.side.time.columns()) {
            order.push(format!("COALESCE({}, {})", first.query.columns[own], second.query.columns[other]));
        }
    }
    order.extend(side_by_side(join, first, second));
    order
}

/// For two sides of one source: by the later row of a pair, and then by the earlier.
fn by_later_row(first: &JoinInput, second: &JoinInput) -> Option<Vec<String>> {
    let position =
        |input: &JoinInput, port: &str| sql::sort_key(&[&input.query.order[..], &[port.to_string()]].concat());
    let positions = format!("{}, {}", position(first, "0"), position(second, "1"));
    let are_comparable = first.upstream.keeps_source_order() && second.upstream.keeps_source_order();
    are_comparable.then(|| vec![format!("weir_greatest({positions})"), format!("weir_least({positions})")])
}

/// For a time join of several sources. A row of the first side that comes alone has the last time that could match it.
fn by_second_time(join: &StreamJoin, bounds: TimeBounds, first: &JoinInput, second: &JoinInput) -> Option<Vec<String>> {
    let time = match join.join_type {
        JoinType::Semi => return None,
        JoinType::Anti => first.time()?,
        JoinType::Inner | JoinType::Right => second.time()?,
        JoinType::Left | JoinType::Full => {
            format!("COALESCE({}, weir_exact({}, '+', {}))", second.time()?, first.time()?, bounds.upper)
        }
    };
    Some([vec![time], side_by_side(join, first, second)].concat())
}

impl Translator<'_> {
    /// Sets the order of `query`, which has the rows of `join`.
    pub(super) fn order_joined_rows(
        &self,
        query: &mut Query,
        node: &LogicalNode,
        join: &StreamJoin,
        first: &JoinInput,
        second: &JoinInput,
    ) {
        let order = if node.is_table {
            Some(if join.keeps_first_key { first.query.order.clone() } else { side_by_side(join, first, second) })
        } else if self.streaming && join.method != JoinMethod::Window {
            None
        } else {
            exact_order(join, first, second)
        };
        let of_second = second.query.order_caveat.filter(|_| join.join_type.gives_pairs());
        query.order_caveat =
            if order.is_some() { first.query.order_caveat.or(of_second) } else { Some(JOIN_ORDER_CAVEAT) };
        query.order = order.unwrap_or_else(|| side_by_side(join, first, second));
    }
}
