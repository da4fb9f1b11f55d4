//! One table of the logical operators' properties. It has no default row, so a new operator must be given its own.

use std::borrow::Cow;

use super::{GroupAggregate, Grouping, LogicalOp, TopN, Window};
use crate::{Aggregate, Expr, Fold, Keyed, Options, Running};

/// Which of its input's columns an operator's output has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PassesColumns {
    /// Each input column keeps its index in the output. More columns may follow them.
    All,
    /// The output is made only from the columns that the operator reads.
    None,
}

#[derive(Clone)]
pub(crate) struct LogicalProperties<'a> {
    pub passes_columns: PassesColumns,
    /// Whether the operator stores or writes every column of its input, whichever of them later stages use.
    pub needs_whole_rows: bool,
    /// The input columns that it names, apart from those in its key, its window, its aggregates and its expressions.
    pub columns: Vec<usize>,
    /// The expressions that it evaluates for each row.
    pub expressions: Vec<&'a Expr>,
    pub aggregates: Cow<'a, [Aggregate]>,
    pub keyed_by: KeyedBy<'a>,
    /// The windows that it puts rows in.
    pub window: Option<&'a Window>,
    pub connector: Option<&'a Options>,
}

/// How an operator divides its state.
#[derive(Clone, Copy)]
pub(crate) enum KeyedBy<'a> {
    Nothing,
    Key(&'a Keyed),
    Grouping(&'a Grouping),
    /// It buffers rows by their time.
    Time,
}

const ROW_WISE: LogicalProperties = LogicalProperties {
    passes_columns: PassesColumns::All,
    needs_whole_rows: false,
    columns: Vec::new(),
    expressions: Vec::new(),
    aggregates: Cow::Borrowed(&[]),
    keyed_by: KeyedBy::Nothing,
    window: None,
    connector: None,
};

fn grouped<'a>(grouping: &'a Grouping, aggregates: Cow<'a, [Aggregate]>) -> LogicalProperties<'a> {
    LogicalProperties {
        passes_columns: PassesColumns::None,
        aggregates,
        keyed_by: KeyedBy::Grouping(grouping),
        window: grouping.own_window(),
        ..ROW_WISE
    }
}

impl LogicalOp {
    pub(crate) fn properties(&self) -> LogicalProperties<'_> {
        match self {
            LogicalOp::Source(source) => LogicalProperties { connector: Some(&source.options), ..ROW_WISE },
            LogicalOp::Rejects | LogicalOp::Union | LogicalOp::RejectLate { .. } => ROW_WISE,
            LogicalOp::Filter(condition) => LogicalProperties { expressions: vec![condition], ..ROW_WISE },
            LogicalOp::Project(exprs) => LogicalProperties {
                passes_columns: PassesColumns::None,
                expressions: exprs.iter().map(|(expr, _name)| expr).collect(),
                ..ROW_WISE
            },
            LogicalOp::Unnest(list) => LogicalProperties { columns: vec![*list], ..ROW_WISE },
            LogicalOp::LookupJoin(join) => {
                LogicalProperties { columns: join.on.iter().map(|key| key.left).collect(), ..ROW_WISE }
            }
            LogicalOp::Watermark(watermark) => LogicalProperties { columns: vec![watermark.column], ..ROW_WISE },
            LogicalOp::Window(window) => LogicalProperties { window: Some(window), ..ROW_WISE },
            LogicalOp::Aggregate(GroupAggregate { grouping, aggregates }) => grouped(grouping, aggregates.into()),
            LogicalOp::TopN(top @ TopN { grouping, .. }) => grouped(grouping, vec![top.as_aggregate()].into()),
            LogicalOp::Deduplicate(keyed) => LogicalProperties { keyed_by: KeyedBy::Key(keyed), ..ROW_WISE },
            LogicalOp::Running(Running { keyed, aggregates, .. }) => {
                LogicalProperties { keyed_by: KeyedBy::Key(keyed), aggregates: aggregates.into(), ..ROW_WISE }
            }
            LogicalOp::Fold(Fold { keyed, start, step, .. }) => LogicalProperties {
                keyed_by: KeyedBy::Key(keyed),
                expressions: start.iter().chain(step.iter().map(|(expr, _name)| expr)).collect(),
                ..ROW_WISE
            },
            // The stored rows must also serve an edited flow, which may use other columns.
            LogicalOp::Reorder => LogicalProperties { keyed_by: KeyedBy::Time, needs_whole_rows: true, ..ROW_WISE },
            LogicalOp::Sink(sink) => {
                LogicalProperties { connector: sink.options.as_ref(), needs_whole_rows: true, ..ROW_WISE }
            }
        }
    }

    /// Whether the operator keeps keyed state.
    pub fn is_keyed(&self) -> bool {
        !matches!(self.properties().keyed_by, KeyedBy::Nothing)
    }

    /// The input columns that the operator groups rows by, and how long it keeps a group.
    pub fn keyed(&self) -> Option<Keyed> {
        match self.properties().keyed_by {
            KeyedBy::Key(keyed) => Some(keyed.clone()),
            KeyedBy::Grouping(grouping) => Some(grouping.keyed()),
            KeyedBy::Nothing | KeyedBy::Time => None,
        }
    }

    /// The grouping of an aggregate or a top-N.
    pub fn grouping(&self) -> Option<&Grouping> {
        match self.properties().keyed_by {
            KeyedBy::Grouping(grouping) => Some(grouping),
            KeyedBy::Nothing | KeyedBy::Key(_) | KeyedBy::Time => None,
        }
    }

    /// The windows that the operator puts rows in.
    pub fn window(&self) -> Option<&Window> {
        self.properties().window
    }

    /// The aggregates that the operator computes. A top-N counts as one.
    pub fn aggregates(&self) -> Cow<'_, [Aggregate]> {
        self.properties().aggregates
    }

    /// The call of a source's or a sink's connector.
    pub fn connector(&self) -> Option<&Options> {
        self.properties().connector
    }

    /// The input columns that the operator needs in order to give the output columns that are `wanted`. An index past
    /// the input's last column may be among them, for a column that the operator itself appends.
    pub(crate) fn columns_needed(&self, wanted: &[bool]) -> Vec<usize> {
        let properties = self.properties();
        let mut columns = properties.columns;
        columns.extend(self.keyed().map_or(Vec::new(), |keyed| keyed.keys));
        columns.extend(properties.window.and_then(|window| window.time_column));
        columns.extend(properties.aggregates.iter().flat_map(Aggregate::reads));

        for (index, expr) in properties.expressions.into_iter().enumerate() {
            // A computed column may reject its row, so it is computed even if no later stage wants it.
            let is_unwanted_copy =
                matches!(self, LogicalOp::Project(_)) && expr.as_column().is_some() && !wanted[index];
            if !is_unwanted_copy {
                columns.extend(expr.columns());
            }
        }
        if properties.passes_columns == PassesColumns::All {
            columns.extend((0..wanted.len()).filter(|column| properties.needs_whole_rows || wanted[*column]));
        }
        columns
    }
}
