//! Translates the stages that keep no state: `filter`, `derive`, `select`, `unnest` and `union`.
//!
//! A filter or a projection is added to its input's `SELECT` where possible, so that the script has few views.

use weir_planner::Expr;
use weir_planner::logical::NamedExpr;

use super::diagnostics::Result;
use super::query::Query;
use super::translator::Translator;
use crate::sql;

impl Translator<'_> {
    /// Creates a view if any of `exprs` reads a column that `query` computes, so that no expression is written twice.
    fn name_computed_inputs<'e>(&mut self, query: Query, mut exprs: impl Iterator<Item = &'e Expr>) -> Query {
        let is_computed = |column: &usize| !sql::is_identifier(&query.columns[*column]);
        if exprs.any(|expr| expr.columns().iter().any(is_computed)) { self.ensure_plain(query) } else { query }
    }

    pub(super) fn filter(&mut self, query: Query, condition: &Expr) -> Result<Query> {
        // A column that is always true drops no row.
        if condition.as_column().is_some_and(|column| query.columns[column] == "TRUE") {
            return Ok(query);
        }
        let query = self.ensure_ungrouped(query);
        let mut query = self.name_computed_inputs(query, std::iter::once(condition));
        let condition = self.expr(condition, &query.columns)?;
        query.filters.push(condition);
        Ok(query)
    }

    pub(super) fn project(&mut self, mut query: Query, exprs: &[NamedExpr]) -> Result<Query> {
        // The projection that ends a stage with aggregates goes in the same `SELECT` as they do.
        let finishes_aggregates =
            query.grouping.is_some() && query.stage_comments.last() == Some(&self.stage_comment());
        let computed = || exprs.iter().map(|(expr, _)| expr).filter(|expr| expr.as_column().is_none());
        if !finishes_aggregates && computed().next().is_some() {
            query = self.ensure_ungrouped(query);
            query = self.name_computed_inputs(query, computed());
        }
        query.columns =
            exprs.iter().map(|(expr, _)| self.exactly_typed_expr(expr, &query.columns)).collect::<Result<_>>()?;
        Ok(query)
    }

    /// Replaces the list in `column` by each of its elements. The element's index in the list extends the order.
    pub(super) fn unnest(&mut self, query: Query, column: usize) -> Query {
        let mut query = self.create_view(query, &["_element", "_place"]);
        let list = std::mem::replace(&mut query.columns[column], sql::quote_identifier("_element"));
        query.from += &format!(", LATERAL TABLE(weir_unnest({list})) AS elements(`_element`, `_place`)");
        query.order.push(sql::quote_identifier("_place"));
        query
    }

    /// Creates a view with the `UNION ALL` of `sides`.
    pub(super) fn union(&mut self, sides: Vec<Query>) -> Query {
        let has_time_attribute = sides.iter().all(|side| side.time_attribute.is_some());
        let mut selects = Vec::new();
        let mut united = Query::default();
        // The sides are taken in reverse, so that the result is described by the first one.
        for (port, mut side) in sides.into_iter().enumerate().rev() {
            // weir reads bounded sources one after another, so a batch job orders rows by their source first. The rest
            // of a side's order becomes one sort key, since each side must give the same number of columns.
            let source =
                if side.order_starts_with_source { side.order.remove(0) } else { side.source_node.to_string() };
            side.order.insert(0, if self.streaming { "0".into() } else { port.to_string() });
            let sort_key = sql::sort_key(&side.order);
            side.order = if self.streaming { vec![sort_key] } else { vec![source, sort_key] };

            if !has_time_attribute {
                side.time_attribute = None;
            }
            side.window = None;
            side.source_partition = None;

            // The event time always gets a column of its own, since on only some sides it may be a visible column.
            let event_time_index = side.event_time.take().map(|event_time| side.push_column("(event)", event_time));
            selects.insert(0, side.select_with_aliases(&[]));
            if event_time_index.is_some() {
                side.event_time = Some(side.pop_column());
            }

            side.stage_comments.append(&mut united.stage_comments);
            united = side;
        }

        united.order_caveat = Some("the two sides of a `union` are merged in another way");
        united.order_starts_with_source = !self.streaming;
        united.is_in_time_order = false;
        self.create_union_view(united, &selects)
    }

    /// Creates a view with the rows of all `sides`, which are tables of a batch job. They are ordered by their side,
    /// and then as within it.
    pub(super) fn union_of_tables(&mut self, sides: Vec<Query>) -> Query {
        let mut selects = Vec::new();
        let mut united = Query::default();
        // As for logs, the result is described by the first side.
        for (port, side) in sides.into_iter().enumerate().rev() {
            let mut side = side.without_times();
            side.order.insert(0, port.to_string());
            side.order = vec![sql::sort_key(&side.order)];
            selects.insert(0, side.select_with_aliases(&[]));

            side.stage_comments.append(&mut united.stage_comments);
            united = Query { order_caveat: side.order_caveat.or(united.order_caveat), ..side };
        }
        self.create_union_view(Query { order_starts_with_source: false, ..united }, &selects)
    }

    /// Creates a view of the rows of all `selects`, whose aliases are the columns of `united`.
    fn create_union_view(&mut self, mut united: Query, selects: &[String]) -> Query {
        self.add_stage_comment(&mut united);
        let name = self.default_view_name(&united);
        self.create_view_as(united, &name, &selects.join("\nUNION ALL\n"))
    }
}
