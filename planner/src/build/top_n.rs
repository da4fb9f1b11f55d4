//! The stages that pick whole rows: `topN`, `maxBy`, `minBy` and `dedup`, and the table of a source with a key.

use weir_dsl::Diagnostic;
use weir_dsl::ast::{self, Name, SortTerm};

use super::PlanBuilder;
use super::grouping::{KeyedStage, WindowSupport};
use super::join::VersionTime;
use super::stream::Stream;
use crate::bind::{Aggregation, SortDirection, SortKey, TieBreak};
use crate::definitions::NamedExpr;
use crate::logical::{Limit, LogicalOp, TopN};
use crate::physical::Aggregate;
use crate::{Expr, ExprKind, Options, Ranking, Result};

pub(super) const MAX_TOP_ROWS: i64 = 1_000_000;

/// The output of a top-N, and what is to be projected from it.
pub(super) struct BestRows {
    pub stream: Stream,
    /// The columns of the stage's input, followed by any window columns.
    pub columns: Vec<NamedExpr>,
    rank: Option<Expr>,
}

impl PlanBuilder<'_> {
    /// `maxBy` and `minBy`.
    pub(super) fn best_row(
        &mut self,
        stream: Stream,
        by: &ast::Expr,
        direction: SortDirection,
        with: &Options,
    ) -> Result<Stream> {
        let choices = [("first", TieBreak::Earlier), ("last", TieBreak::Later)];
        let tie_break = with.read("ties", |ties| ties.one_of("`ties`", &choices))?.unwrap_or(TieBreak::Earlier);
        let (stream, stage) = self.keyed_stage(stream, with, WindowSupport::OwnOrInherited)?;
        let sort_keys = vec![SortKey { value: self.bind(&stream, by)?, direction }];
        self.add_top_n(stream, &stage, sort_keys, tie_break, Limit::One)
    }

    pub(super) fn top_n(
        &mut self,
        stream: Stream,
        n: &ast::Expr,
        terms: &[SortTerm],
        with: &Options,
    ) -> Result<Stream> {
        let n = self.constants.value(n)?.int(1, MAX_TOP_ROWS)? as usize;
        let with_ties =
            with.read("ties", |ties| ties.one_of("`ties`", &[("first", false), ("all", true)]))?.unwrap_or(false);
        let (stream, stage) = self.keyed_stage(stream, with, WindowSupport::OwnOrInherited)?;
        if stage.grouping.keys.iter().any(|key| stream.columns[*key].name == "rank") {
            let message = "`topN` adds a column `rank`, and a key has that name";
            return Err(self.stage_error(message, "rename it: `keyBy place = rank`"));
        }
        let sort_keys = self.bind_sort_terms(&stream, terms)?;
        self.add_top_n(stream, &stage, sort_keys, TieBreak::Earlier, Limit::Ranked { n, with_ties })
    }

    pub(super) fn bind_sort_terms(&self, stream: &Stream, terms: &[SortTerm]) -> Result<Vec<SortKey>> {
        let bind_term = |term: &SortTerm| {
            let direction = if term.ascending { SortDirection::Ascending } else { SortDirection::Descending };
            Ok(SortKey { value: self.bind(stream, &term.expr)?, direction })
        };
        terms.iter().map(bind_term).collect()
    }

    pub(super) fn dedup(&mut self, stream: Stream, which: &Name, with: &Options) -> Result<Stream> {
        let tie_break = match which.text.as_str() {
            "first" => TieBreak::Earlier,
            "last" => TieBreak::Later,
            other => return Err(Diagnostic::unknown(which.span, "`dedup`", other, ["first", "last"])),
        };
        self.require_log(&stream)?;
        let (stream, stage) = self.keyed_stage(stream, with, WindowSupport::Own)?;
        // A key's first row is final as soon as it comes, so outside a window the output can stay a log.
        if tie_break == TieBreak::Earlier && !stage.has_window() && stage.grouping.row_count.is_none() {
            return Ok(self.chain_node(LogicalOp::Deduplicate(stage.grouping.keyed()), stream));
        }
        let version_time = if stream.has_watermark { VersionTime::OfLog } else { VersionTime::None };
        Ok(Stream { version_time, ..self.add_top_n(stream, &stage, Vec::new(), tie_break, Limit::One)? })
    }

    /// The table of a source with a key. With `tombstones`, the last column marks the rows that delete their key.
    pub(super) fn latest_by_key(&mut self, stream: Stream, key: Vec<usize>, tombstones: bool) -> Result<Stream> {
        let table = self.keep_last_row(stream, &KeyedStage::by(key))?;
        let mut columns = table.all_columns();
        let Some((is_deleted, _name)) = columns.pop_if(|_| tombstones) else { return Ok(table) };
        let table = self.chain_node(LogicalOp::Filter(Expr::predicate(ExprKind::Not, vec![is_deleted])), table);
        Ok(self.project(table, columns))
    }

    pub(super) fn keep_last_row(&mut self, stream: Stream, stage: &KeyedStage) -> Result<Stream> {
        self.add_top_n(stream, stage, Vec::new(), TieBreak::Later, Limit::One)
    }

    /// Gives the best rows with the columns of `stream`, followed by any window columns and any rank.
    pub(super) fn add_top_n(
        &mut self,
        stream: Stream,
        stage: &KeyedStage,
        sort_keys: Vec<SortKey>,
        tie_break: TieBreak,
        limit: Limit,
    ) -> Result<Stream> {
        let BestRows { stream, mut columns, rank } = self.add_best_rows(stream, stage, sort_keys, tie_break, limit)?;
        if let Some(rank) = rank {
            columns.retain(|(_, name)| name != "rank");
            columns.push((rank, "rank".into()));
        }
        Ok(self.project(stream, columns))
    }

    pub(super) fn add_best_rows(
        &mut self,
        stream: Stream,
        stage: &KeyedStage,
        sort_keys: Vec<SortKey>,
        tie_break: TieBreak,
        limit: Limit,
    ) -> Result<BestRows> {
        let mut aggregation = Aggregation::new(&stream.columns, None, stream.is_table);
        aggregation.label = "the sort term".into();
        let terms = sort_keys
            .into_iter()
            .map(|key| (aggregation.input_column(key.value), key.direction == SortDirection::Ascending))
            .collect();
        // The key's columns are the same for a whole group, so only the others are stored with each row.
        let keys = stage.grouping.keyed().keys;
        let payload: Vec<usize> = (0..stream.columns.len()).filter(|column| !keys.contains(column)).collect();
        let ranking = Ranking { terms, prefers_later: tie_break == TieBreak::Later, payload: payload.clone() };
        let top = TopN { grouping: stage.grouping.clone(), ranking, limit };

        let Aggregate { function, input } = top.as_aggregate();
        let mut results = aggregation.add(function, input).into_iter();
        let mut columns = stream.all_columns();
        for (column, result) in payload.into_iter().zip(&mut results) {
            let (value, _name) = &mut columns[column];
            *value = result;
        }
        let rank = results.next();

        let grouped = self.add_grouped(stream, stage, aggregation.inputs, LogicalOp::TopN(top))?;
        let rank = rank.map(|rank| grouped.rebind(&rank));
        Ok(BestRows { columns: grouped.whole_rows(columns), rank, stream: grouped.stream })
    }
}
