//! Translates the lookup `join`.
//!
//! In a batch job it is a plain join with the lookup's query. In a streaming job it is Flink's lookup join, with a file
//! that each task holds in memory.

use weir_planner::logical::{JoinKey, LogicalOp, LookupJoin};
use weir_planner::{Column, Type};

use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::query::Query;
use super::translator::Translator;
use crate::sql::{self, MILLISECOND};

/// The alias of the join's left side, which is the stream.
const ROW: &str = "`row`";
/// The alias of the join's right side.
const LOOKUP: &str = "`lookup`";

/// Whether `value` is just a column of the lookup's table, with nothing computed from it.
fn is_lookup_column(value: &str) -> bool {
    value.strip_prefix("`lookup`.").is_some_and(sql::is_identifier)
}

impl Translator<'_> {
    pub(super) fn lookup_join(&mut self, query: Query, join: &LookupJoin, input: &[Column]) -> Result<Query> {
        if join.on.iter().any(|key| input[key.left].ty == Type::Float || input[key.left].ty.is_nested()) {
            return self.refuse("floats, lists and records match otherwise there", "join on an int, a decimal or text");
        }

        // Translating the lookup moves the current stage to the lookup's own stages.
        let stage = self.stage.clone();
        let span = self.span;
        let lookup = if self.streaming { self.streaming_lookup(join)? } else { self.batch_lookup(join)? };
        self.stage = stage;
        self.span = span;
        if join.refresh.is_some() {
            self.warn(
                "each task reads the lookup again by its own clock, and a bounded flow never does",
                "leave out `refresh`",
            );
        }

        let mut query = if self.streaming { self.view_with_processing_time(query) } else { self.ensure_plain(query) };
        query.qualify(ROW);

        let equality = |key: &JoinKey| format!("{} = {}", query.columns[key.left], lookup.columns[key.right]);
        let mut conditions: Vec<String> = join.on.iter().map(equality).collect();
        conditions.extend(lookup.filters.iter().map(|filter| sql::operand(filter)));
        let on = conditions.join(" AND ");
        let side = if join.is_left { "LEFT " } else { "" };
        let as_of = if self.streaming { " FOR SYSTEM_TIME AS OF `row`.`_now`" } else { "" };
        query.from += &format!(" AS `row`\n{side}JOIN {}{as_of} AS {LOOKUP} ON {on}", lookup.from);

        for column in &join.added {
            let mut value = lookup.columns[*column].clone();
            // A streaming job computes the lookup's expressions after the join. They must be null in a row without a
            // match, which is a row without a line number from the lookup's file.
            if self.streaming && join.is_left && !is_lookup_column(&value) {
                value = format!("CASE WHEN {} IS NOT NULL THEN {value} END", lookup.order[0]);
            }
            query.columns.push(value);
        }
        query.order.extend(lookup.order);
        query.order_caveat = query.order_caveat.or(lookup.order_caveat);
        Ok(query)
    }

    /// Creates a view of `query` that also has the processing time as `_now`, which Flink's lookup join needs.
    fn view_with_processing_time(&mut self, mut query: Query) -> Query {
        for name in &mut query.names {
            if name == "_now" {
                name.push('_');
            }
        }
        query.push_column("_now", "PROCTIME()".into());
        let mut query = self.create_view(query, &[]);
        query.pop_column();
        query
    }

    /// Translates the lookup's whole plan, and returns a query of its table or view.
    fn batch_lookup(&mut self, join: &LookupJoin) -> Result<Query> {
        let lookup = self.translate_plan(&join.lookup)?;
        let mut lookup = self.ensure_plain(lookup);
        lookup.qualify(LOOKUP);
        Ok(lookup)
    }

    /// Creates a table for the lookup's file, and returns the lookup's columns and filters in terms of that table.
    fn streaming_lookup(&mut self, join: &LookupJoin) -> Result<Query> {
        let mut lookup = Query::default();
        for node in &join.lookup.nodes {
            match &node.op {
                LogicalOp::Source(source) if source.options.kind == "file" && lookup.from.is_empty() => {
                    let refresh_ms = join.refresh.map(|refresh| (refresh / MILLISECOND).max(1));
                    self.stage = node.stage.clone();
                    lookup = self.lookup_file(source, refresh_ms)?;
                    lookup.qualify(LOOKUP);
                }
                LogicalOp::Filter(condition) => {
                    let condition = self.expr(condition, &lookup.columns)?;
                    lookup.filters.push(condition);
                }
                LogicalOp::Project(exprs) => {
                    lookup.columns = exprs
                        .iter()
                        .map(|(expr, _)| self.exactly_typed_expr(expr, &lookup.columns))
                        .collect::<Result<_>>()?;
                }
                LogicalOp::Sink(_) => {}
                LogicalOp::Source(_)
                | LogicalOp::Rejects
                | LogicalOp::Unnest(_)
                | LogicalOp::LookupJoin(_)
                | LogicalOp::Join(_)
                | LogicalOp::Match(_)
                | LogicalOp::Union
                | LogicalOp::Watermark(_)
                | LogicalOp::RejectLate { .. }
                | LogicalOp::Window(_)
                | LogicalOp::Aggregate(_)
                | LogicalOp::TopN(_)
                | LogicalOp::Deduplicate(_)
                | LogicalOp::Running(_)
                | LogicalOp::Fold(_)
                | LogicalOp::LatestWindow(_)
                | LogicalOp::Sort(_)
                | LogicalOp::Limit(_)
                | LogicalOp::ServiceLookup(_)
                | LogicalOp::Reorder => {
                    let why =
                        "a live stream can look up only one file there, with `filter`, `derive` and `select` after it";
                    return self.refuse(why, "write the lookup's rows to a file first");
                }
            }
        }
        if !join.on.iter().all(|key| is_lookup_column(&lookup.columns[key.right])) {
            return self
                .refuse("a live stream can look up only a file's own columns there, in their own types", KEEP_ON_WEIR);
        }
        Ok(lookup)
    }
}
