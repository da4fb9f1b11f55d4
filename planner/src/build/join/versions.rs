//! Reads a table as the log of its versions, for a join that must see every one of them.
//!
//! A table's changes are netted in each batch, and have no times. But the table of a `dedup last`, or of a source with a
//! key, is only the last row of each key in a log. So the join reads that log, through copies of the filters and
//! projections that follow the table. A row that a filter would drop is kept, and marked as a delete.

use crate::build::PlanBuilder;
use crate::build::stream::Stream;
use crate::logical::{Limit, LogicalOp, NamedExpr, TopN};
use crate::{Expr, ExprKind, Lifetime, Result, Type, Watermark};

/// What would give the versions of a table their times.
#[derive(Clone, Default)]
pub(in crate::build) enum VersionTime {
    #[default]
    None,
    /// The log that the table is made of has a watermark.
    OfLog,
    /// A `watermark` stage follows the table's node `after`. It gets a node only among the versions.
    Declared { after: usize, watermark: Watermark },
}

/// The nodes from a table of each key's last row to a later table that is made of it row by row.
struct LastRowChain<'a> {
    last_rows: &'a TopN,
    /// The node with that top-N, and then each later one.
    nodes: Vec<usize>,
}

impl PlanBuilder<'_> {
    fn last_row_chain(&self, table: &Stream) -> Option<LastRowChain<'_>> {
        let mut nodes = vec![table.node];
        loop {
            let node = &self.graph.nodes[nodes[0]];
            match &node.op {
                LogicalOp::Filter(_) | LogicalOp::Project(_) if node.is_table => nodes.insert(0, node.inputs[0]),
                LogicalOp::TopN(top) if !self.graph.reads_table(node) => {
                    let is_last_row =
                        top.limit == Limit::One && top.ranking.terms.is_empty() && top.ranking.prefers_later;
                    let is_kept = top.grouping.window.is_none() && top.grouping.lifetime == Lifetime::Forever;
                    return (is_last_row && is_kept).then_some(LastRowChain { last_rows: top, nodes });
                }
                _ => return None,
            }
        }
    }

    /// Whether `stream` is a table that can be read as a log of versions.
    pub(super) fn has_versions(&self, stream: &Stream) -> bool {
        self.last_row_chain(stream).is_some()
    }

    /// Whether `stream` is the table of a source with a key, after nothing but filters and projections.
    pub(in crate::build) fn is_table_of_source(&self, stream: &Stream) -> bool {
        self.last_row_chain(stream).is_some_and(|chain| {
            let last_rows = &self.graph.nodes[chain.nodes[0]];
            self.graph
                .first_input(last_rows)
                .is_some_and(|input| matches!(input.op, LogicalOp::Source(_)) && input.stage_id == last_rows.stage_id)
        })
    }

    /// Gives the log of the versions of `table`. It has the table's columns, and a last one that marks the deletes.
    /// That column's index is given too, if there can be a delete or if `always_marks` is set.
    pub(super) fn versions_of(&mut self, table: &Stream, always_marks: bool) -> Result<(Stream, Option<usize>)> {
        let Some(LastRowChain { last_rows, nodes }) = self.last_row_chain(table) else {
            return Ok((table.clone(), None));
        };
        let log_node = self.graph.nodes[nodes[0]].inputs[0];
        let log =
            Stream { node: log_node, ..Stream::log(self.graph.nodes[log_node].columns.clone(), table.is_bounded) };

        let kept = last_rows.grouping.keys.iter().chain(&last_rows.ranking.payload);
        let mut columns: Vec<NamedExpr> = kept.map(|column| log.named_column(*column)).collect();
        columns.push((Expr::literal(false.into(), Type::Bool), "(deleted)".into()));
        let mut versions = self.project(log, columns);

        let mut can_delete = always_marks;
        for node in nodes {
            let mut columns = versions.all_columns();
            let Some((is_deleted, deleted_name)) = columns.pop() else { continue };
            match &self.graph.nodes[node].op {
                LogicalOp::Filter(condition) => {
                    can_delete = true;
                    let literal = |value: bool| Expr::literal(value.into(), Type::Bool);
                    let is_dropped = Expr::choose(condition.clone(), literal(false), literal(true));
                    columns.push((Expr::predicate(ExprKind::Or, vec![is_deleted, is_dropped]), deleted_name));
                }
                LogicalOp::Project(exprs) => {
                    // A delete has no values but its key's, so nothing is computed from it.
                    let guarded = |expr: &Expr| match expr.as_column() {
                        Some(_) => expr.clone(),
                        None => Expr::choose(is_deleted.clone(), Expr::null(&expr.ty), expr.clone()),
                    };
                    columns = exprs.iter().map(|(expr, name)| (guarded(expr), name.clone())).collect();
                    columns.push((is_deleted, deleted_name));
                }
                _ => columns.push((is_deleted, deleted_name)),
            }
            versions = self.project(versions, columns);
            if let VersionTime::Declared { after, watermark } = &table.version_time
                && *after == node
            {
                versions = self.chain_node(LogicalOp::Watermark(watermark.clone()), versions);
            }
            self.check_size()?;
        }
        let is_deleted = can_delete.then(|| versions.columns.len() - 1);
        Ok((versions, is_deleted))
    }
}
