//! What a node can know of the nodes after it, so as to spare work on rows and columns that they will drop.
//!
//! The plan itself stays as it is. Stored state is found by fingerprints of the plan, and every stage keeps its own
//! metrics and its own errors.

use super::{Op, Plan};
use crate::Expr;

/// An expression that has grown beyond this many nodes is not worth evaluating twice.
const MAX_EXPRESSION_NODES: usize = 200;

/// A filter that all of a log's rows reach next, in terms of that log's columns.
///
/// A row matters to no later node if `condition` is not true for it, and no expression here fails on it.
pub struct EarlyFilter {
    pub condition: Expr,
    /// What is computed on the way to the filter, and may fail or move a watermark.
    pub needed: Vec<Expr>,
    /// The nodes that the rows go through, of which the filter is the last.
    pub path: Vec<usize>,
}

impl EarlyFilter {
    /// The indexes of the columns that the expressions read, in ascending order.
    pub fn columns(&self) -> Vec<usize> {
        let mut columns: Vec<usize> = self.needed.iter().chain([&self.condition]).flat_map(Expr::columns).collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}

impl Plan {
    fn readers_of(&self, node: usize) -> impl Iterator<Item = usize> {
        (node + 1..self.nodes.len()).filter(move |reader| self.nodes[*reader].inputs.contains(&node))
    }

    /// The filter after `node`, if it gives a log and only projections lie between the two. After a source, a watermark
    /// may too, so there the rows themselves must still be given.
    pub fn early_filter(&self, node: usize) -> Option<EarlyFilter> {
        let start = Some(&self.nodes[node]).filter(|start| !start.is_table)?;
        let mut columns: Vec<Expr> =
            (0..).zip(&start.columns).map(|(at, column)| Expr::column(at, &column.ty)).collect();
        let (mut needed, mut path) = (Vec::new(), Vec::new());
        loop {
            let [next] = self.readers_of(*path.last().unwrap_or(&node)).collect::<Vec<_>>()[..] else { return None };
            path.push(next);
            let from_start = |expr: &Expr| {
                let expr = expr.substitute(&|column| columns[column].clone());
                let is_cheap = expr.size() <= MAX_EXPRESSION_NODES && !expr.calls_bound_function();
                (is_cheap && !expr.is_volatile()).then_some(expr)
            };
            match &self.nodes[next].op {
                Op::Filter(condition) => return Some(EarlyFilter { condition: from_start(condition)?, needed, path }),
                Op::Watermark(watermark) if matches!(start.op, Op::Source(_)) => {
                    needed.push(columns[watermark.column].clone());
                }
                Op::Project(exprs) => {
                    columns = exprs.iter().map(|(expr, _)| from_start(expr)).collect::<Option<_>>()?;
                    let fallible = exprs.iter().zip(&columns).filter(|((expr, _), _)| expr.may_fail());
                    needed.extend(fallible.map(|(_, column)| column.clone()));
                }
                _ => return None,
            }
        }
    }

    /// The columns of a log that are read after `node`, if that is known to be not all of them. A projection that may fail
    /// counts as reading all, since it shows the whole row in its reject.
    pub fn columns_read_after(&self, node: usize) -> Option<Vec<usize>> {
        let mut columns = Vec::new();
        for reader in self.readers_of(node) {
            let Op::Project(exprs) = &self.nodes[reader].op else { return None };
            for (expr, _) in exprs {
                columns.extend((!expr.may_fail()).then(|| expr.columns())?);
            }
        }
        (!self.nodes[node].is_table && self.readers_of(node).next().is_some()).then_some(columns)
    }
}
