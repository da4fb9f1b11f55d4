//! The join that looks rows up in a bounded stream, which has a plan of its own and is read first.

use super::condition::KeyEquality;
use super::output::OtherColumns;
use super::{PRESENT, WrittenJoin};
use crate::build::PlanBuilder;
use crate::build::rowwise::volatile_error;
use crate::build::stream::Stream;
use crate::logical::{JoinKey, JoinType, LogicalOp, LookupJoin};
use crate::{Emit, Expr, Result, Sink, Type};

impl PlanBuilder<'_> {
    /// Whether the join is a lookup, provided that its condition has only equalities.
    pub(super) fn can_look_up(&self, join: &WrittenJoin) -> bool {
        let other = &join.sides[1];
        // The rejects end only with the whole run.
        let goes_on = |source: usize| {
            matches!(self.graph.nodes[source].op, LogicalOp::Rejects) || self.live_stand_ins.contains(&source)
        };
        join.syntax.timing.is_none()
            && matches!(join.join_type, JoinType::Inner | JoinType::Left)
            && other.is_bounded
            && !self.graph.sources_of(other.node).into_iter().any(goes_on)
    }

    pub(super) fn lookup_join(&mut self, join: WrittenJoin, key: Vec<KeyEquality>) -> Result<Stream> {
        if let Some(ttl) = join.with.get("ttl") {
            let hint = "remove it: a lookup stores nothing, and reads its other side again in each run";
            return Err(ttl.span.error("`ttl` is for a plain join, and this is a lookup", hint));
        }
        let refresh = join.with.read("refresh", |value| value.duration(1))?;
        let other_columns = OtherColumns::of(&join, &key)?;
        let [left, right] = join.sides;
        if refresh.is_some() && left.is_table {
            let hint = "join before the stage that makes the table";
            return Err(self.stage_error("a `join` over a table cannot `refresh`", hint));
        }

        // Each side gets one more column for each equality: the value that is compared, in the type of both.
        let mut left_columns = left.all_columns();
        let mut right_columns = right.all_columns();
        let mut on = Vec::new();
        for KeyEquality { first, second, columns, span } in key {
            if left.is_volatile(&first) {
                return Err(volatile_error(span));
            }
            let name = columns[1].map_or("the key of the join", |column| &right.columns[column].name);
            on.push(JoinKey { left: left_columns.len(), right: right_columns.len() });
            left_columns.push((first, name.to_string()));
            right_columns.push((second, name.to_string()));
        }
        let mut added = match &other_columns {
            OtherColumns::Listed(columns) => columns.clone(),
            OtherColumns::Record { fields, .. } => (0..fields.len()).collect(),
        };
        if other_columns.needs_presence() {
            added.push(right_columns.len());
            right_columns.push((Expr::literal(true.into(), Type::Bool), PRESENT.into()));
        }

        let right = self.project(right, right_columns);
        let emit = if right.is_table { Emit::Final { ranked: true } } else { Emit::Log };
        let sink = self.chain_node(LogicalOp::Sink(Sink::collecting(emit, None)), right.clone());
        let lookup = self.subplan(&[sink.node], join.syntax.other.span)?;

        // The compared values are dropped again after the join.
        let mut output_columns = left.all_columns();
        let mut joined = self.project(left, left_columns);
        let added_start = joined.columns.len();
        for column in added.iter().map(|column| &right.columns[*column]) {
            joined.append(&column.name, column.ty.clone());
        }
        let place = |column: usize| added_start + added.partition_point(|earlier| *earlier < column);
        output_columns.extend(other_columns.expressions(&joined, place));

        let is_left = join.join_type == JoinType::Left;
        let joined = self.chain_node(LogicalOp::LookupJoin(LookupJoin { lookup, on, added, is_left, refresh }), joined);
        Ok(self.project(joined, output_columns))
    }
}
