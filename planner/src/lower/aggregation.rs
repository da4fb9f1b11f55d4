//! Lowers a logical aggregate or top-N to a chain of physical operators. A top-N comes here as one aggregate function.
//!
//! The chain starts with the [`helpers`], which append columns to the input: a window assigner, and a first-seen
//! operator for each `count_distinct`. The [`main_operators`] follow: the aggregation itself, and a gate, which holds
//! back the changes to open windows until the trigger fires. Only the aggregation is always there.
//!
//! The two functions are called separately, and must agree on the strategy and on the order of the appended columns.

use super::{Helper, first_seen};
use crate::logical::{Grouping, Window, WindowColumns, WindowKind};
use crate::physical::{Aggregate, AggregateFunction, CountWindows, Group, Op, Spans};
use crate::{Assign, Column, Keyed, Lifetime, Placement, Type};

/// What an aggregation keeps its state by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AggregationStrategy {
    /// By key, and by window if there is one. A row is added to each of its windows.
    ByKey,
    /// By key and by pane, a slice of time that overlapping windows share. A row is added once, and a window is merged
    /// from its panes as it closes.
    ByPane,
    /// By key and by session. Sessions merge when a row joins them.
    BySession,
    /// By key, and a key starts afresh after a number of rows.
    ByRowCount,
}

impl AggregationStrategy {
    /// The strategy for an operator with this grouping. `gives_table` says whether its output is a table.
    pub fn choose(grouping: &Grouping, gives_table: bool) -> AggregationStrategy {
        match grouping.own_window().map(|window| &window.kind) {
            _ if grouping.row_count.is_some() => AggregationStrategy::ByRowCount,
            // A table must hold each open window's present result, and panes give that only at the close.
            Some(WindowKind::Aligned(windows)) if windows.overlap() && !gives_table => AggregationStrategy::ByPane,
            Some(WindowKind::Aligned(_)) | None => AggregationStrategy::ByKey,
            Some(WindowKind::Session { .. }) => AggregationStrategy::BySession,
        }
    }

    /// Whether `count_distinct` is split in two: a helper marks the first row with each value, and the marks are
    /// counted. A mark is true or null, and over a table the retraction of a value's last row has one too.
    ///
    /// That spreads one key's values over all shards. It cannot be done where states are merged (panes and sessions),
    /// or where a key's values must expire together (a TTL).
    pub fn splits_distinct(self, grouping: &Grouping) -> bool {
        self == AggregationStrategy::ByKey && !matches!(grouping.lifetime, Lifetime::Ttl { .. })
    }

    /// The columns that the window assigner appends for this strategy.
    pub fn window_columns(self) -> Vec<Column> {
        match self {
            AggregationStrategy::ByKey => {
                vec![Column::new("(window start)", Type::Timestamp), Column::new("(window end)", Type::Timestamp)]
            }
            AggregationStrategy::ByPane => {
                vec![Column::new("(pane)", Type::Int), Column::new("(first window)", Type::Int)]
            }
            AggregationStrategy::BySession => vec![Column::new("(time)", Type::Timestamp)],
            AggregationStrategy::ByRowCount => Vec::new(),
        }
    }
}

pub(super) fn assigner(window: &Window, strategy: AggregationStrategy) -> Assign {
    let placement = match &window.kind {
        WindowKind::Aligned(windows) if strategy == AggregationStrategy::ByPane => Placement::Panes(windows.clone()),
        WindowKind::Aligned(windows) => Placement::Windows(windows.clone()),
        WindowKind::Session { gap } => Placement::Session { gap: *gap },
    };
    Assign { column: window.time_column, basis: window.basis, placement, lateness: window.lateness }
}

/// The whole key of [`AggregationStrategy::ByKey`], for an input of `input_width` columns. An own window is one that
/// this stage's assigner appends. Any other was made by an earlier stage, and its columns are in the input already.
fn key_with_window(grouping: &Grouping, input_width: usize) -> Keyed {
    match grouping.own_window() {
        Some(_) => grouping.keyed_in(Some(WindowColumns::appended_to(input_width))),
        None => grouping.keyed(),
    }
}

fn is_distinct_count(aggregate: &Aggregate) -> bool {
    matches!(aggregate.function, AggregateFunction::CountDistinct)
}

/// The operators before the aggregation, in order. `input_width` is the number of columns before any is appended.
pub(super) fn helpers(
    grouping: &Grouping,
    aggregates: &[Aggregate],
    gives_table: bool,
    input_width: usize,
) -> Vec<Helper> {
    let strategy = AggregationStrategy::choose(grouping, gives_table);
    let mut helpers = Vec::new();
    if let Some(window) = grouping.own_window() {
        helpers.push(Helper { op: Op::Assign(assigner(window, strategy)), appends: strategy.window_columns() });
    }
    if strategy.splits_distinct(grouping) {
        for aggregate in aggregates.iter().filter(|aggregate| is_distinct_count(aggregate)) {
            helpers.push(first_seen(key_with_window(grouping, input_width), aggregate.input));
        }
    }
    helpers
}

/// The aggregation, and its gate if the window has a trigger. It takes the same arguments as [`helpers`].
pub(super) fn main_operators(
    grouping: &Grouping,
    aggregates: &[Aggregate],
    gives_table: bool,
    input_width: usize,
) -> Vec<Op> {
    let strategy = AggregationStrategy::choose(grouping, gives_table);
    let mut aggregates = aggregates.to_vec();
    if let Some(size) = grouping.row_count {
        return vec![Op::CountWindows(CountWindows { keyed: grouping.keyed(), size, aggregates })];
    }
    if strategy.splits_distinct(grouping) {
        // The helpers have appended their marks in this order, after the window's columns.
        let first_mark = input_width + grouping.own_window().map_or(0, |_| strategy.window_columns().len());
        let distinct_counts = aggregates.iter_mut().filter(|aggregate| is_distinct_count(aggregate));
        for (mark, aggregate) in (first_mark..).zip(distinct_counts) {
            *aggregate = Aggregate { function: AggregateFunction::Count, input: Some(mark) };
        }
    }

    let aggregation = match grouping.own_window() {
        // `Spans` merges each window from panes or sessions. `Group` is a plain hash aggregation.
        Some(window) if strategy != AggregationStrategy::ByKey => Op::Spans(Spans {
            keys: grouping.keys.clone(),
            placement: assigner(window, strategy).placement,
            aggregates,
            reports_start: window.reports_open_start,
        }),
        _ => Op::Group(Group { keyed: key_with_window(grouping, input_width), aggregates }),
    };
    match grouping.trigger {
        Some(trigger) => vec![aggregation, Op::Gate { early: trigger.early }],
        None => vec![aggregation],
    }
}
