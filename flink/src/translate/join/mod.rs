//! Translates a join of two streams, of any kind but a lookup.
//!
//! All kinds but `asof` become SQL's `JOIN`, or `EXISTS` if they give no pairs. The condition has the key, the rest of
//! weir's condition, and the bounds on the two times, to the microsecond. That is all that a batch job needs. A
//! streaming job gets further terms, by which Flink knows an interval or a window join and can drop old rows.

mod asof;
mod order;
mod streaming;

use weir_planner::logical::{
    JoinMethod, JoinSide, JoinType, LogicalNode, LogicalPlan, RowTime, StreamJoin, TimeBounds,
};
use weir_planner::{Column, Type};

use super::aggregates::comparable;
use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::query::Query;
use super::translator::Translator;
use super::upstream::Upstream;
use crate::sql;

/// The aliases of a join's two sides.
const FIRST: &str = "`first`";
const SECOND: &str = "`second`";

/// One input of a join.
struct JoinInput<'p> {
    query: Query,
    side: &'p JoinSide,
    columns: &'p [Column],
    upstream: Upstream<'p>,
}

impl JoinInput<'_> {
    /// Returns the SQL for each part of the key, in a form that is equal on Flink wherever the values are in weir.
    fn key(&self) -> Vec<String> {
        self.side.key.iter().map(|key| comparable(&self.query.columns[*key], &self.columns[*key].ty)).collect()
    }

    /// Returns the SQL for a row's exact time, if a watermark follows that.
    fn time(&self) -> Option<String> {
        self.query.row_time(self.side.time)
    }
}

/// Returns the bounds on a pair's times, unless the key already implies them.
fn bounds_to_test(join: &StreamJoin) -> Option<TimeBounds> {
    let is_by_window = matches!(join.method, JoinMethod::Window | JoinMethod::PlainInWindows { .. });
    join.time_bounds().filter(|_| !is_by_window)
}

impl Translator<'_> {
    /// Translates `join`, which is the operator of `node`. `queries` are the translations of its two inputs.
    pub(super) fn stream_join(
        &mut self,
        plan: &LogicalPlan,
        node: &LogicalNode,
        join: &StreamJoin,
        queries: [Query; 2],
    ) -> Result<Query> {
        let input = |port: usize, query: Query| JoinInput {
            query,
            side: &join.sides[port],
            columns: &plan.nodes[node.inputs[port]].columns,
            upstream: Upstream::of(plan, node.inputs[port]),
        };
        let [first, second] = queries;
        let mut first = input(0, first);
        let mut second = input(1, second);
        match join.method {
            JoinMethod::AsOf => return self.asof_join(join, first, second),
            JoinMethod::Latest => self.check_latest_join(&first, &second)?,
            JoinMethod::PlainWithTtl(_) => self.check_join_ttl(node, join)?,
            JoinMethod::Plain | JoinMethod::PlainInWindows { .. } | JoinMethod::Interval(_) | JoinMethod::Window => {}
        }

        for (input, alias) in [(&mut first, FIRST), (&mut second, SECOND)] {
            let mut query = std::mem::take(&mut input.query);
            if self.streaming && input.side.time == RowTime::Event {
                query = self.drop_rows_behind_watermark(query);
            }
            input.query = self.ensure_plain(query);
            input.query.qualify(alias);
        }
        let mut terms = self.join_terms(join, &first, &second)?;
        if self.streaming {
            terms.extend(self.streaming_terms(join, &first, &second)?);
        }

        let mut query = self.joined_rows(join, &first, &second, &terms);
        self.pass_on_time(&mut query, join, &first);
        self.order_joined_rows(&mut query, node, join, &first, &second);
        let is_constant = |input: &JoinInput, part: usize| {
            input.query.constant_columns.contains(&input.columns[input.side.key[part]].name)
        };
        query.is_in_one_task =
            (0..first.side.key.len()).all(|part| is_constant(&first, part) || is_constant(&second, part));
        self.has_changing_join |= self.streaming && node.is_table;
        Ok(query)
    }

    /// Only if the other side is read whole before the first is `latest` a join that SQL has.
    fn check_latest_join(&self, first: &JoinInput, second: &JoinInput) -> Result<()> {
        let hint = "give both sides a watermark, and write `asof`";
        if self.streaming {
            return self.refuse("`latest` reads the other side first, and a live job there reads both at once", hint);
        }
        if first.upstream.shares_source_with(&second.upstream) {
            return self.refuse("Flink SQL has nothing like `latest` for two sides of one source", hint);
        }
        Ok(())
    }

    /// A `ttl` by both sides' watermarks is a bound on the two times. Any other is Flink's, by the wall clock.
    fn check_join_ttl(&mut self, node: &LogicalNode, join: &StreamJoin) -> Result<()> {
        let hint = "give both sides a watermark, and bound one's time by the other's";
        let has_time = join.sides.each_ref().map(|side| side.time.has_watermark());
        if has_time[0] != has_time[1] {
            return self.refuse("a `join` there cannot forget one side by its time and the other by the clock", hint);
        }
        if self.streaming && (node.is_table || join.join_type != JoinType::Inner) {
            return self.refuse("a live `join` there can have a `ttl` only if it is an inner one of two logs", hint);
        }
        if !has_time[0] {
            let difference = if self.streaming {
                "each machine's clock decides when this `join` forgets a row"
            } else {
                "a bounded flow's `join` forgets no row"
            };
            self.warn(difference, hint);
        }
        Ok(())
    }

    /// Returns the conditions that a pair of rows must meet.
    fn join_terms(&mut self, join: &StreamJoin, first: &JoinInput, second: &JoinInput) -> Result<Vec<String>> {
        let equality = |(one, other): (String, String)| format!("{} = {}", sql::operand(&one), sql::operand(&other));
        let mut terms: Vec<String> = first.key().into_iter().zip(second.key()).map(equality).collect();
        if let Some(TimeBounds { lower, upper }) = bounds_to_test(join) {
            let (Some(first_time), Some(second_time)) = (first.time(), second.time()) else {
                return self.refuse("a side of this `join` has no time there", KEEP_ON_WEIR);
            };
            terms.push(format!("weir_exact({second_time}, '-', {first_time}) BETWEEN {lower} AND {upper}"));
        }
        if let Some(condition) = &join.condition {
            let columns = [&first.query.columns[..], &second.query.columns[..]].concat();
            terms.push(sql::operand(&self.expr(condition, &columns)?));
        }
        Ok(terms)
    }

    /// Returns a query of the join's rows and visible columns. A pair must meet all `terms`.
    fn joined_rows(&self, join: &StreamJoin, first: &JoinInput, second: &JoinInput, terms: &[String]) -> Query {
        let on = if terms.is_empty() { "TRUE".into() } else { terms.join("\n  AND ") };
        let mut query = Query {
            columns: first.query.columns.clone(),
            from: format!("{} AS {FIRST}", first.query.from),
            source_node: first.query.source_node,
            stage_comments: [&first.query.stage_comments[..], &second.query.stage_comments[..]].concat(),
            ..Query::default()
        };
        let other = format!("{} AS {SECOND}", second.query.from);
        let pair_with = |keyword: &str| format!("\n{keyword} {other} ON {on}");
        let exists = format!("EXISTS (SELECT 1 FROM {other} WHERE {on})");
        let is_streaming_interval = self.streaming && bounds_to_test(join).is_some();
        match (join.join_type, second.time()) {
            (JoinType::Inner, _) => query.from += &pair_with("JOIN"),
            (JoinType::Left, _) => query.from += &pair_with("LEFT JOIN"),
            (JoinType::Right, _) => query.from += &pair_with("RIGHT JOIN"),
            (JoinType::Full, _) => query.from += &pair_with("FULL JOIN"),
            (JoinType::Semi, _) => query.filters.push(exists),
            // Flink's interval join has no anti type. Each row that has a match has a time.
            (JoinType::Anti, Some(second_time)) if is_streaming_interval => {
                query.from += &pair_with("LEFT JOIN");
                query.filters.push(format!("{second_time} IS NULL"));
            }
            (JoinType::Anti, _) => query.filters.push(format!("NOT {exists}")),
        }
        if join.join_type.gives_pairs() {
            query.columns.extend(second.query.columns.iter().cloned());
        }
        query
    }

    /// Gives the result of `join` the hidden columns for time that later stages can still go by.
    fn pass_on_time(&self, query: &mut Query, join: &StreamJoin, first: &JoinInput) {
        let [_, may_lack_first] = join.join_type.keeps_unmatched();
        match join.method {
            JoinMethod::Plain | JoinMethod::PlainWithTtl(_) | JoinMethod::PlainInWindows { .. } => {}
            JoinMethod::Latest => {
                query.event_time.clone_from(&first.query.event_time);
                query.watermark.clone_from(&first.query.watermark);
            }
            JoinMethod::Window if may_lack_first => {}
            JoinMethod::Window => {
                query.window.clone_from(&first.query.window);
                query.time_attribute.clone_from(&first.query.time_attribute);
                query.is_in_time_order = first.query.is_in_time_order;
            }
            JoinMethod::Interval(_) | JoinMethod::AsOf if first.side.time == RowTime::Event => {
                query.event_time = first.time();
                // No row of the result is late. The column is there since the other side of a `union` would have one.
                query.watermark = (!self.streaming).then(|| sql::cast("NULL", &Type::Timestamp));
                // Flink's interval join gives a row without a match when it next cleans up that row's key. Its
                // watermark may have passed the row by then, so a later window would lose it.
                if self.streaming && (join.method == JoinMethod::AsOf || join.join_type == JoinType::Inner) {
                    query.time_attribute.clone_from(&first.query.time_attribute);
                }
            }
            JoinMethod::Interval(_) | JoinMethod::AsOf => {}
        }
    }
}
