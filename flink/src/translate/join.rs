//! The lookup `join`: a plain join in a batch job, and in a streaming one a file that each task holds.

use weir_planner::logical::{JoinKey, LogicalOp, LookupJoin};
use weir_planner::{Column, Type};

use super::query::Query;
use super::{KEEP_ON_WEIR, Result, Translator};
use crate::sql::{self, MILLISECOND};

const LOOKUP: &str = "`lookup`";

fn qualified(alias: &str, column: &str) -> String {
    format!("{alias}.{column}")
}

impl Translator<'_> {
    pub(super) fn join(&mut self, mut query: Query, join: &LookupJoin, input: &[Column]) -> Result<Query> {
        if join.on.iter().any(|key| input[key.left].ty == Type::Float || input[key.left].ty.is_nested()) {
            return self.refuse("floats, lists and records match otherwise there", "join on an int, a decimal or text");
        }
        let (stage, span) = (self.stage.clone(), self.span);
        let (lookup, source) = match self.streaming {
            true => (self.held_lookup(join)?, " FOR SYSTEM_TIME AS OF `row`.`_now`"),
            false => {
                let whole = self.walk(&join.lookup)?;
                let mut whole = self.view(whole);
                whole.columns.iter_mut().chain(&mut whole.order).for_each(|column| *column = qualified(LOOKUP, column));
                (whole, "")
            }
        };
        (self.stage, self.span) = (stage, span);
        if join.refresh.is_some() {
            self.warn(
                "each task reads the lookup again by its own clock, and a bounded flow never does",
                "leave out `refresh`",
            );
        }
        let mut query = if self.streaming {
            query.names.iter_mut().filter(|name| *name == "_now").for_each(|name| name.push('_'));
            query.push("_now", "PROCTIME()".into());
            let mut query = self.step(query, &[]);
            query.pop();
            query
        } else {
            self.view(query)
        };
        query.columns.iter_mut().for_each(|column| *column = qualified("`row`", column));
        query.carried().into_iter().for_each(|(column, _)| *column = qualified("`row`", column));
        let matches = join.on.iter().map(|key| format!("{} = {}", query.columns[key.left], lookup.columns[key.right]));
        let on =
            matches.chain(lookup.filters.iter().map(|filter| sql::operand(filter))).collect::<Vec<_>>().join(" AND ");
        let side = if join.is_left { "LEFT " } else { "" };
        query.from += &format!(" AS `row`\n{side}JOIN {}{source} AS {LOOKUP} ON {on}", lookup.from);
        for column in &join.added {
            let value = lookup.columns[*column].clone();
            // What is computed from a missing match must be null too.
            let is_guarded =
                self.streaming && join.is_left && !value.strip_prefix("`lookup`.").is_some_and(sql::is_column);
            query.columns.push(if is_guarded {
                format!("CASE WHEN {} IS NOT NULL THEN {value} END", lookup.order[0])
            } else {
                value
            });
        }
        query.order.extend(lookup.order);
        query.doubt = query.doubt.or(lookup.doubt);
        Ok(query)
    }

    /// The lookup's columns and filters, in terms of its file's.
    fn held_lookup(&mut self, join: &LookupJoin) -> Result<Query> {
        let mut lookup = Query::default();
        for node in &join.lookup.nodes {
            match &node.op {
                LogicalOp::Source(source) if source.options.kind == "file" && lookup.from.is_empty() => {
                    let refresh = join.refresh.map(|refresh| (refresh / MILLISECOND).max(1));
                    self.stage = node.stage.clone();
                    lookup = self.lookup_file(source, refresh)?;
                    lookup
                        .columns
                        .iter_mut()
                        .chain(&mut lookup.order)
                        .for_each(|column| *column = qualified(LOOKUP, column));
                }
                LogicalOp::Filter(condition) => {
                    let condition = self.expr(condition, &lookup.columns)?;
                    lookup.filters.push(condition);
                }
                LogicalOp::Project(exprs) => {
                    lookup.columns =
                        exprs.iter().map(|(expr, _)| self.typed(expr, &lookup.columns)).collect::<Result<_>>()?;
                }
                LogicalOp::Sink(_) => {}
                LogicalOp::Source(_)
                | LogicalOp::Rejects
                | LogicalOp::Unnest(_)
                | LogicalOp::LookupJoin(_)
                | LogicalOp::Union
                | LogicalOp::Watermark(_)
                | LogicalOp::RejectLate { .. }
                | LogicalOp::Window(_)
                | LogicalOp::Aggregate(_)
                | LogicalOp::TopN(_)
                | LogicalOp::Deduplicate(_)
                | LogicalOp::Running(_)
                | LogicalOp::Fold(_)
                | LogicalOp::Reorder => {
                    let why =
                        "a live stream can look up only one file there, with `filter`, `derive` and `select` after it";
                    return self.refuse(why, "write the lookup's rows to a file first");
                }
            }
        }
        let is_plain = |key: &JoinKey| lookup.columns[key.right].strip_prefix("`lookup`.").is_some_and(sql::is_column);
        if !join.on.iter().all(is_plain) {
            return self
                .refuse("a live stream can look up only a file's own columns there, in their own types", KEEP_ON_WEIR);
        }
        Ok(lookup)
    }
}
