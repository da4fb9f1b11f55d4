//! `filter`, `derive`, `select`, `unnest` and `union`.

use weir_planner::Expr;

use super::query::Query;
use super::{Result, Translator};
use crate::sql;

impl Translator<'_> {
    /// A computed column gets a name before more is computed from it, so that no expression is written twice.
    fn ready_for<'e>(&mut self, query: Query, mut exprs: impl Iterator<Item = &'e Expr>) -> Query {
        let is_computed = |column: &usize| !sql::is_column(&query.columns[*column]);
        if exprs.any(|expr| expr.columns().iter().any(is_computed)) { self.view(query) } else { query }
    }

    pub(super) fn filter(&mut self, query: Query, condition: &Expr) -> Result<Query> {
        // A column that is always true drops no row.
        if condition.as_column().is_some_and(|column| query.columns[column] == "TRUE") {
            return Ok(query);
        }
        let query = self.opened(query);
        let mut query = self.ready_for(query, std::iter::once(condition));
        let condition = self.expr(condition, &query.columns)?;
        query.filters.push(condition);
        Ok(query)
    }

    pub(super) fn project(&mut self, mut query: Query, exprs: &[(Expr, String)]) -> Result<Query> {
        let finishes_aggregates = query.grouping.is_some() && query.stages.last() == Some(&self.stage_comment());
        let computed = || exprs.iter().map(|(expr, _)| expr).filter(|expr| expr.as_column().is_none());
        if !finishes_aggregates && computed().next().is_some() {
            query = self.opened(query);
            query = self.ready_for(query, computed());
        }
        query.columns = exprs.iter().map(|(expr, _)| self.typed(expr, &query.columns)).collect::<Result<_>>()?;
        Ok(query)
    }

    pub(super) fn unnest(&mut self, query: Query, column: usize) -> Query {
        let mut query = self.step(query, &["_element", "_place"]);
        let list = std::mem::replace(&mut query.columns[column], sql::name("_element"));
        query.from += &format!(", LATERAL TABLE(weir_unnest({list})) AS elements(`_element`, `_place`)");
        query.order.push(sql::name("_place"));
        query
    }

    pub(super) fn union(&mut self, sides: Vec<Query>) -> Query {
        let has_time = sides.iter().all(|side| side.time.is_some());
        let mut selects = Vec::new();
        let mut united = Query::default();
        for (place, mut side) in sides.into_iter().enumerate().rev() {
            // weir reads bounded sources one after another, and others as they come.
            let source = if side.is_united { side.order.remove(0) } else { side.source.to_string() };
            side.order.insert(0, if self.streaming { "0".into() } else { place.to_string() });
            let rest = format!("weir_sort_key('{}', {})", "a".repeat(side.order.len()), sql::list(&side.order));
            side.order = (!self.streaming).then_some(source).into_iter().chain([rest]).collect();
            side.time = side.time.filter(|_| has_time);
            // Each side must give the same columns, also where one's event time is a column of its own.
            let event = side.event.take().map(|event| side.push("(event)", event));
            (side.window, side.partition) = (None, None);
            selects.insert(0, side.name_columns(&[]));
            side.event = event.map(|_| side.pop());
            side.stages.append(&mut united.stages);
            united = side;
        }
        united.doubt = Some("the two sides of a `union` are merged in another way");
        (united.is_united, united.is_in_time_order) = (!self.streaming, false);
        self.note_stage(&mut united);
        let name = self.step_name(&united);
        self.define_view(united, &name, &selects.join("\nUNION ALL\n"))
    }
}
