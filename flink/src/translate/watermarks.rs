//! `watermark`. A streaming job has it in its source's table, the only place for one in Flink SQL. A batch job has
//! none of its own, so each row is given its partition's, and is judged by it just as in weir.

use weir_planner::logical::{LogicalNode, LogicalOp, LogicalPlan};
use weir_planner::{Expr, Watermark};

use super::group::{ascending, over};
use super::query::Query;
use super::running::SO_FAR;
use super::tables::Table;
use super::{Result, Translator};
use crate::sql::{self, MILLISECOND};

fn source_of(plan: &LogicalPlan, node: usize) -> usize {
    plan.nodes[node].inputs.first().map_or(node, |input| source_of(plan, *input))
}

fn unless_ahead(watermark: &Watermark, event: &str, value: String) -> String {
    match watermark.max_ahead {
        Some(ahead) => format!("CASE WHEN {event} <= weir_exact(weir_now(), '+', {ahead}) THEN {value} END"),
        None => value,
    }
}

impl Translator<'_> {
    pub(super) fn watermark(&mut self, query: Query, watermark: &Watermark) -> Query {
        let mut query = self.opened(query);
        let event = query.columns[watermark.column].clone();
        if !self.streaming {
            let earlier =
                over(&Vec::from_iter(query.partition.take()), &format!("{} {SO_FAR}", ascending(&query.order)));
            let latest = format!("MAX({}) {earlier}", unless_ahead(watermark, &event, event.clone()));
            query.mark = Some(format!("weir_exact({latest}, '-', {})", watermark.delay));
            query.grouping = Some(String::new());
        }
        Query { event: Some(event), ..query }
    }

    /// Adds the time attribute and its watermark to the table of `source`, if the flow gives it one.
    pub(super) fn add_watermark(
        &mut self,
        plan: &LogicalPlan,
        source: usize,
        columns: &[String],
        table: &mut Table,
    ) -> Result<Option<String>> {
        let marks = plan.nodes.iter().enumerate().filter_map(|(index, node)| match &node.op {
            LogicalOp::Watermark(watermark) if source_of(plan, index) == source => Some((node, watermark)),
            _ => None,
        });
        let (outer, mut attribute) = (self.span, None);
        for (node, watermark) in marks {
            self.span = node.span();
            if attribute.is_some() {
                return self
                    .refuse("a source there has only one watermark", "give each `watermark` a `source` of its own");
            }
            let event = self.traced(plan, &plan.nodes[node.inputs[0]], watermark.column, columns)?;
            let time = table.column("_time", &format!("AS {}", self.reading(&self.clock, &event)));
            let mark = self.mark(watermark, &event, &time)?;
            let mark = self.behind_filters(plan, node, mark, columns)?;
            table.constraints.push(format!("WATERMARK FOR {time} AS {mark}"));
            if let Some(idle) = watermark.idle {
                table.set("scan.watermark.idle-timeout", format!("{} ms", (idle / MILLISECOND).max(1)));
            }
            attribute = Some(time);
        }
        self.span = outer;
        Ok(attribute)
    }

    /// Flink's watermark is the last millisecond that is complete, and weir's the first that is not.
    fn mark(&self, watermark: &Watermark, event: &str, time: &str) -> Result<String> {
        if watermark.advance {
            return self.refuse("time there moves only with the rows", "remove `advance`");
        }
        let delay = (watermark.delay + MILLISECOND - 1) / MILLISECOND * MILLISECOND + MILLISECOND;
        let mark = match self.clock.zone == sql::UTC {
            true => format!("{time} - {}", sql::interval(delay)),
            false => self.reading(&self.clock, &format!("weir_exact({event}, '-', {delay})")),
        };
        Ok(unless_ahead(watermark, event, mark))
    }

    /// A column of `node`, in terms of its source's `columns`.
    fn traced(&mut self, plan: &LogicalPlan, node: &LogicalNode, column: usize, columns: &[String]) -> Result<String> {
        let Some(input) = plan.first_input(node) else {
            return Ok(columns[column].clone());
        };
        match &node.op {
            LogicalOp::Project(exprs) => self.traced_expr(plan, input, &exprs[column].0, columns),
            _ if column < input.columns.len() && !matches!(node.op, LogicalOp::Unnest(list) if list == column) => {
                self.traced(plan, input, column, columns)
            }
            _ => self.refuse(
                "a watermark and the filters before it can use only the source's own row",
                "put it before any `join` or `unnest`",
            ),
        }
    }

    fn traced_expr(
        &mut self,
        plan: &LogicalPlan,
        input: &LogicalNode,
        expr: &Expr,
        columns: &[String],
    ) -> Result<String> {
        let mut read = vec![String::new(); input.columns.len()];
        for used in expr.columns() {
            if read[used].is_empty() {
                read[used] = self.traced(plan, input, used, columns)?;
            }
        }
        self.typed(expr, &read)
    }

    /// Keeps the rows that are filtered out before `node` from moving the watermark.
    fn behind_filters(
        &mut self,
        plan: &LogicalPlan,
        node: &LogicalNode,
        mut mark: String,
        columns: &[String],
    ) -> Result<String> {
        let Some(input) = plan.first_input(node) else { return Ok(mark) };
        match &node.op {
            LogicalOp::Filter(condition) => {
                mark = format!("CASE WHEN {} THEN {mark} END", self.traced_expr(plan, input, condition, columns)?);
            }
            LogicalOp::LookupJoin(_) | LogicalOp::Unnest(_) => {
                self.warn("rows that a `join` or an `unnest` drops still move this watermark", "put it before them");
            }
            LogicalOp::Project(_) | LogicalOp::Watermark(_) => {}
            // The planner allows no watermark after these.
            LogicalOp::Source(_)
            | LogicalOp::Rejects
            | LogicalOp::Union
            | LogicalOp::RejectLate { .. }
            | LogicalOp::Window(_)
            | LogicalOp::Aggregate(_)
            | LogicalOp::TopN(_)
            | LogicalOp::Deduplicate(_)
            | LogicalOp::Running(_)
            | LogicalOp::Fold(_)
            | LogicalOp::Reorder
            | LogicalOp::Sink(_) => {}
        }
        self.behind_filters(plan, input, mark, columns)
    }
}
