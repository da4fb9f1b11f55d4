//! The `join` stage. It binds the condition, chooses the kind of join, and adds the nodes for that kind.
//!
//! A lookup has a plan of its own for the other side. Every other kind is one [`StreamJoin`] node. Before that node,
//! each side gets a column for each computed part of the key. After it, a projection makes the user's columns.

mod condition;
mod lookup;
mod method;
mod output;
mod time_bounds;
mod versions;

use weir_dsl::ast::Name;
use weir_dsl::syntax::Join;

use super::PlanBuilder;
use super::grouping::KeyedStage;
use super::rowwise::volatile_error;
use super::stream::Stream;
use crate::bind::Aggregation;
use crate::logical::{JoinMethod, JoinSide, JoinType, LogicalOp, RowTime, StreamJoin};
use crate::{Expr, Keyed, Lifetime, Options, Result, Type};
use condition::{BoundCondition, KeyEquality};
use method::ChosenMethod;
use output::{JoinedRows, OtherColumns};
pub(super) use versions::VersionTime;

/// The name of a column that is true in all of a side's rows, and so is null exactly where that side has no row.
const PRESENT: &str = "(present)";

/// A `join` as it is written, with its two sides.
struct WrittenJoin<'a> {
    syntax: &'a Join,
    join_type: JoinType,
    with: &'a Options,
    sides: [Stream; 2],
}

impl WrittenJoin<'_> {
    /// The name by which the condition knows the other side.
    fn other_name(&self) -> &Name {
        self.syntax.alias.as_ref().unwrap_or(&self.syntax.other)
    }

    /// Whether the first side's key columns take the other side's values where its own row is missing.
    fn fills_key(&self) -> bool {
        self.join_type.keeps_unmatched()[1] && self.syntax.alias.is_none()
    }

    fn equates_times(&self, equality: &KeyEquality) -> bool {
        let is_time = |(side, column): (&Stream, Option<usize>)| column.is_some_and(|it| side.traits[it].is_event_time);
        self.sides.iter().zip(equality.columns).all(is_time)
    }
}

impl PlanBuilder<'_> {
    pub(super) fn join(&mut self, first: Stream, syntax: &Join, with: &Options) -> Result<Stream> {
        let other = self.named_stream(&syntax.other)?;
        let join_type = match syntax.join_type.as_ref().map(|word| word.text.as_str()) {
            None => JoinType::Inner,
            Some("left") => JoinType::Left,
            Some("right") => JoinType::Right,
            Some("full") => JoinType::Full,
            Some("semi") => JoinType::Semi,
            Some(_) => JoinType::Anti,
        };
        let join = WrittenJoin { syntax, join_type, with, sides: [first, other] };

        if self.can_look_up(&join)
            && let Some(key) = self.bind_equalities_alone(&join)?
        {
            return self.lookup_join(join, key);
        }
        let condition = self.bind_join_condition(&join)?;
        self.stream_join(join, condition)
    }

    fn stream_join(&mut self, join: WrittenJoin, mut condition: BoundCondition) -> Result<Stream> {
        if let Some(refresh) = join.with.get("refresh") {
            let hint = "a lookup has a bounded other side, is inner or `left`, and has only equalities";
            return Err(refresh.span.error("`refresh` is for a lookup, and this `join` is not one", hint));
        }
        let other_columns = OtherColumns::of(&join, &condition.key)?;
        let ChosenMethod { method, times, reads_versions } = self.choose_method(&join, &mut condition)?;
        let gives_table = method::gives_table(&join, method);
        let is_volatile = join.sides.iter().any(Stream::has_volatile_column) || condition.is_volatile();
        if is_volatile && (gives_table || join.sides[1].is_table) {
            return Err(volatile_error(join.syntax.on.span));
        }
        self.warn_of_growing_state(&join, method, &condition, reads_versions);
        self.warn_of_ttl_by_batch(&join, method, times);

        let mut sides = join.sides.clone();
        let mut is_deleted = None;
        if reads_versions {
            (sides[1], is_deleted) = self.versions_of(&sides[1], method == JoinMethod::Latest)?;
        }
        let keeps_unmatched = join.join_type.keeps_unmatched();
        let first_width = sides[0].columns.len();
        for (index, side) in sides.iter_mut().enumerate() {
            // The join itself judges the versions of a table, since a delete may have no time.
            if times[index] == RowTime::Event && (index == 0 || is_deleted.is_none()) {
                *side = self.chain_node(LogicalOp::RejectLate { flushes_at_end: false }, side.clone());
            }
            // A version that fails the condition must still hide the one before it.
            let has_versions = index == 1 && (reads_versions || method == JoinMethod::AsOf);
            if !keeps_unmatched[index]
                && !has_versions
                && let Some(filter) = condition.take_parts_of_side(index, first_width)
            {
                *side = self.chain_node(LogicalOp::Filter(filter), side.clone());
            }
        }

        let [first, second] = sides;
        let (first, first_key) = self.with_key(first, condition.key_values(0, first_width, true), false);
        // A version needs its key even if it fails the condition, and so does a row whose key is given out.
        let is_guarded = keeps_unmatched[1] && !join.fills_key();
        let second_values = condition.key_values(1, first_width, is_guarded);
        let (mut second, mut second_key) = self.with_key(second, second_values, other_columns.needs_presence());
        let rest = condition.rest_as_one(first_width, first.columns.len());
        if !join.join_type.gives_pairs() && rest.is_none() && method == JoinMethod::Plain {
            (second, second_key) = self.distinct_keys(second, second_key)?;
        }

        let side = |stream: &Stream, key: Vec<usize>, time: RowTime, is_deleted: Option<usize>| JoinSide {
            key,
            time,
            stored: (0..stream.columns.len()).collect(),
            is_deleted,
        };
        let node = StreamJoin {
            join_type: join.join_type,
            method,
            sides: [side(&first, first_key, times[0], None), side(&second, second_key.clone(), times[1], is_deleted)],
            condition: rest,
            keeps_first_key: self.keeps_first_key(&join, method, &condition.key),
            fills_time: join.fills_key() && condition.key.iter().any(|equality| join.equates_times(equality)),
        };
        let has_condition = node.condition.is_some();
        let mut columns = first.columns.clone();
        if join.join_type.gives_pairs() {
            columns.extend(second.columns.iter().cloned());
        }
        let is_bounded = first.is_bounded && second.is_bounded;
        let output = Stream { is_table: gives_table, ..Stream::log(columns, is_bounded) };
        let joined = self.add_node(LogicalOp::Join(node), &[first.node, second.node], output);
        let joined =
            JoinedRows { stream: joined, other_start: first.columns.len(), other_key: second_key, has_condition };
        Ok(self.project_join_output(&join, method, &condition.key, &other_columns, joined))
    }

    /// Appends a column for each of `values` that is not one already, and with `marks_presence` a last one that is
    /// always true. Also gives the column of each value.
    fn with_key(&mut self, stream: Stream, values: Vec<Expr>, marks_presence: bool) -> (Stream, Vec<usize>) {
        let mut columns = stream.all_columns();
        let mut key = Vec::new();
        for value in values {
            let own_column = value.as_column();
            key.push(own_column.unwrap_or_else(|| {
                columns.push((value, "(the key of the join)".into()));
                columns.len() - 1
            }));
        }
        if marks_presence {
            columns.push((Expr::literal(true.into(), Type::Bool), PRESENT.into()));
        }
        (self.project(stream, columns), key)
    }

    /// Leaves one row for each key, for a join that only asks whether there is one. A key with many rows on both sides
    /// would otherwise cost their product. Also gives the key's columns in the result.
    fn distinct_keys(&mut self, stream: Stream, key: Vec<usize>) -> Result<(Stream, Vec<usize>)> {
        if !stream.is_table {
            let keyed = Keyed { keys: key.clone(), lifetime: Lifetime::Forever };
            return Ok((self.chain_node(LogicalOp::Deduplicate(keyed), stream), key));
        }
        let mut aggregation = Aggregation::new(&stream.columns, None, true);
        aggregation.count_rows();
        let key_width = key.len();
        let grouped = self.add_aggregate(stream, &KeyedStage::by(key), aggregation)?;
        Ok((grouped.stream, (0..key_width).collect()))
    }

    /// Whether each row of the first side is sure to be in at most one row of the result.
    fn keeps_first_key(&self, join: &WrittenJoin, method: JoinMethod, key: &[KeyEquality]) -> bool {
        // After these, several rows may have what is declared to be a row's key.
        let may_repeat_keys = self.graph.downstream_of(|node| match &node.op {
            LogicalOp::LookupJoin(_) => true,
            LogicalOp::Join(earlier) => !earlier.keeps_first_key,
            _ => false,
        });
        match join.join_type {
            _ if matches!(method, JoinMethod::PlainWithTtl(_)) => false,
            JoinType::Semi | JoinType::Anti => true,
            JoinType::Right | JoinType::Full => false,
            JoinType::Inner | JoinType::Left => {
                let other = &join.sides[1];
                method == JoinMethod::AsOf || (condition::covers_key(key, other) && !may_repeat_keys[other.node])
            }
        }
    }

    /// Rows are forgotten between batches, so the side without a watermark may or may not still meet them.
    fn warn_of_ttl_by_batch(&mut self, join: &WrittenJoin, method: JoinMethod, times: [RowTime; 2]) {
        if !matches!(method, JoinMethod::PlainWithTtl(_)) || times[0].has_watermark() == times[1].has_watermark() {
            return;
        }
        let [first, other] = join.sides.each_ref().map(|side| self.graph.sources_of(side.node));
        if !first.is_disjoint(&other) {
            self.warnings.push(self.stage_error(
                "only one side of this `join` has a watermark, so which rows outlive the `ttl` depends on the batches",
                "for the same answer in every run, bound one side's time by the other's, or use `join asof`",
            ));
        }
    }

    fn warn_of_growing_state(
        &mut self,
        join: &WrittenJoin,
        method: JoinMethod,
        condition: &BoundCondition,
        reads_versions: bool,
    ) {
        let can_grow = |side: &Stream| !side.is_bounded && side.key_width != Some(0);
        let other = &join.sides[1];
        if condition.key.is_empty() && method != JoinMethod::AsOf && join.sides.iter().all(can_grow) {
            self.warnings.push(join.syntax.on.span.error(
                "this condition has no equality between the two sides, so every row is compared with every other",
                format!("add a key, such as `id == {}.id`", join.other_name().text),
            ));
        }
        if method == JoinMethod::Plain && join.sides.iter().any(can_grow) {
            self.warnings.push(self.stage_error(
                "this `join` keeps every row of both sides for ever, and its source has no end",
                "add `with (ttl: 1d)`, or give both sides a watermark and bound one's time by the other's",
            ));
        } else if method == JoinMethod::Latest && !other.is_table && !reads_versions && can_grow(other) {
            let name = &join.syntax.other.text;
            self.warnings.push(self.stage_error(
                format!("this `join` keeps every row of `{name}` for ever, and its source has no end"),
                format!("to meet only each key's last row, end `{name}` in `keyBy … | dedup last with (ttl: 1d)`"),
            ));
        }
    }
}
