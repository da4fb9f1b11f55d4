//! The stages that go by the order of all rows: `sort by` and `limit`.
//!
//! A log stays a log. A table has an order only by a rank, so there both are a top-N whose rank is not shown.

use weir_dsl::ast::{self, SortTerm};

use super::PlanBuilder;
use super::grouping::KeyedStage;
use super::rowwise::volatile_error;
use super::stream::{ColumnTraits, Stream};
use crate::bind::{Aggregation, SortDirection, SortKey, TieBreak};
use crate::definitions::Sort;
use crate::logical::{Limit, LogicalOp};
use crate::{DataLocation, ExprKind, Result, Source, Type};

/// Standard input is not bounded, since it may stay open, but whoever sorts it means to close it.
pub(super) fn is_stdin(source: &Source) -> bool {
    source.options.connector().location == DataLocation::StandardStream
}

impl PlanBuilder<'_> {
    pub(super) fn sort(&mut self, stream: Stream, terms: &[SortTerm]) -> Result<Stream> {
        if !stream.is_bounded && !self.graph.ends(stream.node, is_stdin) {
            return Err(self.stage_error(
                "`sort` needs all rows, and its source has no end",
                "keep a live ranking with `topN 10 by …`, order by time with `reorder`, or put a `limit` first",
            ));
        }
        let sort_keys = self.bind_sort_terms(&stream, terms)?;
        if sort_keys.iter().any(|key| key.value.ty == Type::Int && matches!(key.value.kind, ExprKind::Literal(_))) {
            return Err(
                self.stage_error("a number is the same for every row", "name the column, as in `sort by total`")
            );
        }
        if stream.is_table {
            return Ok(Stream { is_sorted: true, ..self.ranked_table(stream, sort_keys, Limit::ALL)? });
        }

        let mut inputs = Aggregation::new(&stream.columns, None, false);
        inputs.label = "(the sort term)".into();
        let to_term = |key: SortKey| (inputs.input_column(key.value), key.direction == SortDirection::Ascending);
        let terms = sort_keys.into_iter().map(to_term).collect();
        let columns = stream.all_columns();
        let mut sorted = self.project(stream, inputs.inputs);

        // The rows are no longer in the order of any time.
        (sorted.has_watermark, sorted.is_partitioned, sorted.window_origin) = (false, false, None);
        for traits in &mut sorted.traits {
            *traits = ColumnTraits { is_event_time: false, is_window_start: false, is_window_end: false, ..*traits };
        }
        let sorted = self.chain_node(LogicalOp::Sort(Sort { terms, wanted_rows: None }), sorted);
        Ok(self.project(sorted, columns))
    }

    pub(super) fn limit(&mut self, stream: Stream, n: &ast::Expr) -> Result<Stream> {
        if stream.is_table {
            let n = self.constants.value(n)?.int(1, super::top_n::MAX_TOP_ROWS)? as usize;
            return self.ranked_table(stream, Vec::new(), Limit::Ranked { n, with_ties: false });
        }
        let n = self.constants.value(n)?.int(0, i64::MAX)?;
        self.has_limit = true;
        Ok(self.chain_node(LogicalOp::Limit(n as u64), stream))
    }

    /// Gives a table of the first rows of all, with the columns of `stream`. Rows that `sort_keys` leave equal go by
    /// their arrival in a log, and by their key in a table. Any `keyBy` or `window` still waits for its stage.
    pub(super) fn ranked_table(&mut self, stream: Stream, sort_keys: Vec<SortKey>, limit: Limit) -> Result<Stream> {
        if stream.has_volatile_column() {
            return Err(volatile_error(self.current.span));
        }
        let (pending_keys, pending_window) = (stream.pending_keys.clone(), stream.pending_window.clone());
        let is_sorted = stream.is_sorted;
        let best = self.add_best_rows(stream, &KeyedStage::by(Vec::new()), sort_keys, TieBreak::Earlier, limit)?;
        Ok(Stream { pending_keys, pending_window, is_sorted, ..self.project(best.stream, best.columns) })
    }

    /// Whether the stream ends in every run, because its sources do or a `limit` ends it.
    pub(super) fn comes_to_an_end(&self, stream: &Stream) -> bool {
        stream.is_bounded || (self.has_limit && self.graph.ends(stream.node, |_| false))
    }
}
