//! Translates `watermark`.
//!
//! In a streaming job, Flink SQL allows a watermark only in a source's table. The event time, and any filters before
//! the `watermark` stage, are therefore rewritten in terms of the source's columns. A batch job has no watermarks, so
//! each row gets a hidden column with its partition's watermark, by which it is judged late just as in weir.

use weir_planner::logical::{LogicalNode, LogicalOp, LogicalPlan};
use weir_planner::{Expr, Watermark};

use super::diagnostics::Result;
use super::query::Query;
use super::tables::FlinkTable;
use super::translator::Translator;
use crate::sql::{self, MILLISECOND, ROWS_UP_TO_CURRENT};

/// Returns the index of the source that is reached from `node` through first inputs.
fn source_of(plan: &LogicalPlan, node: usize) -> usize {
    plan.nodes[node].inputs.first().map_or(node, |input| source_of(plan, *input))
}

/// Makes `value` null in the rows whose `event_time` is too far ahead of the wall clock to move the watermark.
fn null_if_too_far_ahead(watermark: &Watermark, event_time: &str, value: String) -> String {
    match watermark.max_ahead {
        Some(ahead) => format!("CASE WHEN {event_time} <= weir_exact(weir_now(), '+', {ahead}) THEN {value} END"),
        None => value,
    }
}

impl Translator<'_> {
    pub(super) fn watermark(&mut self, query: Query, watermark: &Watermark) -> Query {
        let mut query = self.ensure_ungrouped(query);
        let event_time = query.columns[watermark.column].clone();
        if !self.streaming {
            let partition = Vec::from_iter(query.source_partition.take());
            let over = sql::over(&partition, &format!("{} {ROWS_UP_TO_CURRENT}", sql::ascending(&query.order)));
            let latest = format!("MAX({}) {over}", null_if_too_far_ahead(watermark, &event_time, event_time.clone()));
            query.watermark = Some(format!("weir_exact({latest}, '-', {})", watermark.delay));
            query.grouping = Some(String::new());
        }
        Query { event_time: Some(event_time), ..query }
    }

    /// Adds a time attribute and its watermark to the `table` of the node `source`, if the flow gives that source a
    /// watermark. `columns` has the SQL for the source's columns. Returns the time attribute.
    pub(super) fn add_watermark(
        &mut self,
        plan: &LogicalPlan,
        source: usize,
        columns: &[String],
        table: &mut FlinkTable,
    ) -> Result<Option<String>> {
        let source_span = self.span;
        let mut attribute = None;
        for (index, node) in plan.nodes.iter().enumerate() {
            let LogicalOp::Watermark(watermark) = &node.op else { continue };
            if source_of(plan, index) != source {
                continue;
            }
            self.span = node.span();
            if attribute.is_some() {
                return self
                    .refuse("a source there has only one watermark", "give each `watermark` a `source` of its own");
            }
            let event_time = self.column_from_source(plan, &plan.nodes[node.inputs[0]], watermark.column, columns)?;
            let time = table.add_column("_time", &format!("AS {}", self.local_time_at(&self.clock, &event_time)));
            let expression = self.watermark_expression(watermark, &event_time, &time)?;
            let expression = self.apply_earlier_filters(plan, node, expression, columns)?;
            table.constraints.push(format!("WATERMARK FOR {time} AS {expression}"));
            if let Some(idle) = watermark.idle {
                table.set("scan.watermark.idle-timeout", format!("{} ms", (idle / MILLISECOND).max(1)));
            }
            attribute = Some(time);
        }
        self.span = source_span;
        Ok(attribute)
    }

    /// Returns the SQL for the watermark at a row, on the job's clock. `time` is the time attribute.
    fn watermark_expression(&self, watermark: &Watermark, event_time: &str, time: &str) -> Result<String> {
        if watermark.advance {
            return self.refuse("time there moves only with the rows", "remove `advance`");
        }
        // Flink's watermark is the last millisecond that is complete, whereas weir's is the first time that is not. The
        // delay is therefore rounded up to whole milliseconds, and gets one more.
        let delay = (watermark.delay + MILLISECOND - 1) / MILLISECOND * MILLISECOND + MILLISECOND;
        let expression = if self.clock.zone == sql::UTC {
            format!("{time} - {}", sql::interval(delay))
        } else {
            self.local_time_at(&self.clock, &format!("weir_exact({event_time}, '-', {delay})"))
        };
        Ok(null_if_too_far_ahead(watermark, event_time, expression))
    }

    /// Returns the SQL that computes a column of `node` from its source's `columns`.
    fn column_from_source(
        &mut self,
        plan: &LogicalPlan,
        node: &LogicalNode,
        column: usize,
        columns: &[String],
    ) -> Result<String> {
        let Some(input) = plan.first_input(node) else {
            return Ok(columns[column].clone());
        };
        let is_input_column = match &node.op {
            LogicalOp::Project(exprs) => {
                let (expr, _name) = &exprs[column];
                return self.expr_from_source(plan, input, expr, columns);
            }
            LogicalOp::Unnest(list) => column != *list && column < input.columns.len(),
            LogicalOp::Filter(_) | LogicalOp::LookupJoin(_) | LogicalOp::Watermark(_) => column < input.columns.len(),
            // The planner allows no watermark after these.
            LogicalOp::Source(_)
            | LogicalOp::Rejects
            | LogicalOp::Join(_)
            | LogicalOp::Match(_)
            | LogicalOp::Union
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
            | LogicalOp::Reorder
            | LogicalOp::Sink(_) => column < input.columns.len(),
        };
        if !is_input_column {
            return self.refuse(
                "a watermark and the filters before it can use only the source's own row",
                "put it before any `join` or `unnest`",
            );
        }
        self.column_from_source(plan, input, column, columns)
    }

    /// Returns the SQL that computes `expr`, an expression over the output of `input`, from the source's `columns`.
    fn expr_from_source(
        &mut self,
        plan: &LogicalPlan,
        input: &LogicalNode,
        expr: &Expr,
        columns: &[String],
    ) -> Result<String> {
        let mut input_columns = vec![String::new(); input.columns.len()];
        for used in expr.columns() {
            if input_columns[used].is_empty() {
                input_columns[used] = self.column_from_source(plan, input, used, columns)?;
            }
        }
        self.exactly_typed_expr(expr, &input_columns)
    }

    /// Makes the watermark's `expression` null for the rows that are filtered out at or before `node`, so that they do
    /// not move the watermark.
    fn apply_earlier_filters(
        &mut self,
        plan: &LogicalPlan,
        node: &LogicalNode,
        mut expression: String,
        columns: &[String],
    ) -> Result<String> {
        let Some(input) = plan.first_input(node) else { return Ok(expression) };
        match &node.op {
            LogicalOp::Filter(condition) => {
                let condition = self.expr_from_source(plan, input, condition, columns)?;
                expression = format!("CASE WHEN {condition} THEN {expression} END");
            }
            LogicalOp::LookupJoin(_) | LogicalOp::Unnest(_) => {
                self.warn("rows that a `join` or an `unnest` drops still move this watermark", "put it before them");
            }
            LogicalOp::Project(_) | LogicalOp::Watermark(_) => {}
            // The planner allows no watermark after these.
            LogicalOp::Source(_)
            | LogicalOp::Rejects
            | LogicalOp::Join(_)
            | LogicalOp::Match(_)
            | LogicalOp::Union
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
            | LogicalOp::Reorder
            | LogicalOp::Sink(_) => {}
        }
        self.apply_earlier_filters(plan, input, expression, columns)
    }
}
