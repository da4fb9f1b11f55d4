//! The `union` stage, which merges two logs into a log, or two streams of which either is a table into a table.

use weir_dsl::ast::Name;

use super::PlanBuilder;
use super::join::VersionTime;
use super::stream::{ColumnTraits, Stream};
use crate::Result;
use crate::bind::find_column;
use crate::logical::{Limit, LogicalOp};

/// A `let` that is united with itself doubles the rows with each step, while the plan hardly grows.
const MAX_UNITED_STREAMS: usize = 10_000;

impl PlanBuilder<'_> {
    pub(super) fn union(&mut self, left: Stream, name: &Name) -> Result<Stream> {
        let right = self.named_stream(name)?;
        let gives_table = left.is_table || right.is_table;
        let [left, right] = if gives_table { [self.as_table(left)?, self.as_table(right)?] } else { [left, right] };
        check_union(&left, &right, name)?;

        // Both sides are given the left one's order of columns, and types that hold the values of either.
        let mut left_columns = Vec::new();
        let mut right_columns = Vec::new();
        for (index, column) in left.columns.iter().enumerate() {
            let other = right.column(find_column(&right.columns, &column.name, name.span)?);
            let Some(ty) = column.ty.unify(&other.ty) else {
                let message = format!("`{}` is {} on one side and {} on the other", column.name, column.ty, other.ty);
                return Err(name.span.error(message, "convert one with `cast(x as type)`"));
            };
            left_columns.push((left.column(index).cast(&ty), column.name.clone()));
            right_columns.push((other.cast(&ty), column.name.clone()));
        }
        let left = self.project(left, left_columns);
        let right = self.project(right, right_columns);

        // The output names only the left side's windows, but a later roll-up must wait for the right side's too.
        if let (Some(_), Some(right_windows)) = (left.window_origin, right.window_origin) {
            self.report_open_start(right_windows.node);
        }
        let united = Stream {
            traits: left.traits.iter().zip(&right.traits).map(|(left, right)| traits_of_both(left, right)).collect(),
            is_bounded: left.is_bounded && right.is_bounded,
            window_origin: left.window_origin.filter(|_| right.window_origin.is_some()),
            key_width: None,
            is_ranked: false,
            is_sorted: false,
            is_partitioned: false,
            united_streams: left.united_streams + right.united_streams,
            ..left
        };
        Ok(self.add_node(LogicalOp::Union, &[united.node, right.node], united))
    }

    /// Makes a table of a side's rows, as a union that gives a table needs. A log's rows are then all stored.
    fn as_table(&mut self, side: Stream) -> Result<Stream> {
        let united_streams = side.united_streams;
        let table = if side.is_table { side } else { self.ranked_table(side, Vec::new(), Limit::ALL)? };
        // The two sides' windows need not be the same, so later stages take their bounds for plain columns.
        let traits = table.traits.iter().map(|it| ColumnTraits { is_volatile: it.is_volatile, ..Default::default() });
        Ok(Stream {
            traits: traits.collect(),
            window_origin: None,
            version_time: VersionTime::None,
            united_streams,
            ..table
        })
    }
}

/// Refuses two streams that cannot be united, whatever the types of their columns. `name` is that of `right`.
fn check_union(left: &Stream, right: &Stream, name: &Name) -> Result<()> {
    let refuse = |message: &str, hint: &str| Err(name.span.error(message, hint));
    if left.has_watermark != right.has_watermark {
        return refuse("only one side of this `union` has a watermark", "put a `watermark` on both, or on neither");
    }
    if left.united_streams + right.united_streams > MAX_UNITED_STREAMS {
        let message = format!("this `union` merges more than {MAX_UNITED_STREAMS} streams");
        return refuse(&message, "a stream counts each time that it is united, through other `let`s too");
    }
    for (side, other) in [(left, right), (right, left)] {
        if let Some(column) = side.columns.iter().find(|column| other.index_of(&column.name).is_none()) {
            let hint = format!("`select` the same columns on both, or add it with `derive {} = null`", column.name);
            return refuse(&format!("only one side of this `union` has the column `{}`", column.name), &hint);
        }
    }
    Ok(())
}

/// The traits of a column of a union. The union has no key.
fn traits_of_both(left: &ColumnTraits, right: &ColumnTraits) -> ColumnTraits {
    ColumnTraits {
        is_not_null: left.is_not_null && right.is_not_null,
        is_event_time: left.is_event_time && right.is_event_time,
        is_window_start: left.is_window_start && right.is_window_start,
        is_window_end: left.is_window_end && right.is_window_end,
        is_volatile: left.is_volatile || right.is_volatile,
        index_in_key: None,
    }
}
