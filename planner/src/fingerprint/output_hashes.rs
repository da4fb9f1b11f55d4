//! Hashes how a node's rows and each of its columns were computed, so that a stage is known by the values that it
//! reads, and not by their names or indices.
//!
//! Each column has a hash of its own. Adding, dropping, renaming or moving one column leaves the hashes of the others
//! as they were.
//!
//! These hashes go into the fingerprints by which stored state finds its node, so the hashed text must never change.

use super::{connector, hash, joins, list};
use crate::physical::{Aggregate, Node, Op, Plan};
use crate::{Column, Expr};

/// The hashes of a node's output, from which the nodes that read it make their own fingerprints.
#[derive(Clone, Default)]
pub(super) struct OutputHashes {
    /// Covers which rows there are. An operator that gives its input's rows or some of them, such as a filter, passes
    /// this on unchanged, so editing a filter over a log keeps the state after it.
    pub rows: u64,
    /// For each column, covers how its values were computed.
    pub columns: Vec<u64>,
    /// The hash of the column that the watermark follows. That time stays with the rows even if a `select` drops the
    /// column.
    pub event_time: u64,
    /// The same as the node's [`crate::Identity::exact`], which does cover the filters before it.
    pub exact: u64,
    /// The node's [`crate::Identity::derivation`], without the hash of any rows that the node itself stores. It
    /// covers the operators since the last log, and is 0 unless the node reads a table.
    pub derivation: u64,
}

impl OutputHashes {
    /// Hashes the output of `node`, whose own fingerprint is `computes`. The caller sets `exact` and `derivation`.
    ///
    /// `lookup` is read only for a join. It has the hashes of the table that the join looks rows up in, which has a
    /// plan of its own and so is not among `inputs`.
    pub(super) fn of(
        plan: &Plan,
        node: &Node,
        computes: u64,
        inputs: &[&OutputHashes],
        lookup: &OutputHashes,
    ) -> OutputHashes {
        let mut output = inputs.first().copied().cloned().unwrap_or_default();
        let new_column = |index: usize| hash!("{computes} column {index}");
        // Whether the operator gives its input's rows, or some of them, and so keeps the input's `rows`.
        let mut keeps_rows = false;
        match &node.op {
            Op::Source(source) => {
                let encoding = connector::source_encoding(source);
                let columns = connector::source_columns(source, &node.columns, encoding);
                return OutputHashes { rows: hash!("{computes} {encoding}"), columns, ..output };
            }
            // These keep the hashes of any input columns, but get a new `rows` below.
            Op::Rejects | Op::Assign(_) | Op::Gate { .. } | Op::LatestWindow(_) | Op::Sort(_) | Op::Sink(_) => {}
            Op::Filter(_) | Op::FirstSeen(_) | Op::Fold(_) | Op::Reorder | Op::Limit(_) | Op::ServiceLookup(_) => {
                keeps_rows = true
            }
            Op::Project(exprs) => {
                output.columns = exprs.iter().map(|(expr, _name)| output.hash_expr(expr)).collect();
                keeps_rows = true;
            }
            Op::Watermark(watermark) => {
                output.event_time = output.columns[watermark.column];
                keeps_rows = true;
            }
            Op::Unnest(column) => output.columns[*column] = new_column(*column),
            Op::Join(join) => {
                output.columns.extend(join.added.iter().map(|added| hash!("{computes} {}", lookup.columns[*added])));
            }
            Op::StreamJoin(join) => {
                if join.join_type.gives_pairs() {
                    output.columns.extend(inputs[1].columns.iter().map(|column| hash!("other side's {column}")));
                }
            }
            Op::Match(plan) => {
                let measures = hash!("{computes} {}", joins::match_aggregates_text(&plan.measures, &output));
                let inputs = plan.measures.inputs.iter().map(|(value, name)| Column::new(name, value.ty.clone()));
                let results = aggregate_results(&plan.measures.aggregates, &inputs.collect::<Vec<_>>(), measures);
                output.columns = (0..plan.keys.len()).map(new_column).chain(results).collect();
            }
            Op::Union => {
                let either = |first: u64, second: u64| hash!("{first} or {second}");
                let pairs = inputs[0].columns.iter().zip(&inputs[1].columns);
                output.columns = pairs.map(|(first, second)| either(*first, *second)).collect();
                output.event_time = either(inputs[0].event_time, inputs[1].event_time);
            }
            Op::Group(_) | Op::Spans(_) | Op::CountWindows(_) => {
                let results = aggregate_results(node.op.aggregates(), plan.input_of(node), computes);
                let key_width = node.columns.len() - results.len();
                output.columns = (0..key_width).map(new_column).chain(results).collect();
            }
            Op::Running(running) => {
                output.columns.extend(aggregate_results(&running.aggregates, plan.input_of(node), computes));
                keeps_rows = true;
            }
        }

        // Any columns that have no hash yet are appended by the node itself.
        let appended = node.columns.len().saturating_sub(output.columns.len());
        output.columns.extend((0..appended).map(new_column));
        if !keeps_rows {
            output.rows = computes;
        }
        output
    }

    /// Returns the text that stands for a column in a reader's definition. In a fold's expressions, an index past the
    /// last column is a column of the fold's state.
    pub(super) fn column(&self, index: usize) -> String {
        match self.columns.get(index) {
            Some(hash) => hash.to_string(),
            None => format!("state {}", index - self.columns.len()),
        }
    }

    /// Hashes an expression over these columns. A plain copy of a column has that column's hash.
    pub(super) fn hash_expr(&self, expr: &Expr) -> u64 {
        if let Some(column) = expr.as_column().and_then(|column| self.columns.get(column)) {
            return *column;
        }
        // A signature leaves out the names of a record's fields, so the types are hashed too.
        let mut types = Vec::new();
        expr.visit(&mut |subexpression| types.push(subexpression.ty.to_string()));
        hash!("{}: {}", expr.signature(&|column| self.column(column)), list(types))
    }
}

/// Returns a hash for each column that `aggregates` give.
fn aggregate_results(aggregates: &[Aggregate], input: &[Column], computes: u64) -> Vec<u64> {
    let mut columns = Vec::new();
    for aggregate in aggregates {
        // A percentile's state is the same for any quantile, so `computes` leaves that out. Its result depends on it.
        let quantile = aggregate.function.share().map_or(0, f64::to_bits);
        for _ in aggregate.output(input) {
            columns.push(hash!("{computes} result {} {quantile}", columns.len()));
        }
    }
    columns
}
