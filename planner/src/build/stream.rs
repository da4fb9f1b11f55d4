//! What the planner knows about the rows between two stages.

use weir_dsl::Span;
use weir_dsl::ast::Name;

use super::join::VersionTime;
use crate::definitions::NamedExpr;
use crate::logical::{RowTime, WindowColumns, WindowKind};
use crate::{Column, Expr, Type};

pub(super) const WINDOW_START: &str = "window_start";
pub(super) const WINDOW_END: &str = "window_end";

#[derive(Clone, Default)]
pub(super) struct Stream {
    /// The index of the node that gives the rows.
    pub node: usize,
    pub columns: Vec<Column>,
    /// The traits of each column.
    pub traits: Vec<ColumnTraits>,
    pub is_table: bool,
    pub is_bounded: bool,
    /// How many columns the rows' key has, if they have one. A `select` may since have dropped some of them.
    pub key_width: Option<usize>,
    /// Whether the rows come from a `topN`, and so have a rank as the last part of their key.
    pub is_ranked: bool,
    /// Whether that rank is the order that a `sort` has asked for.
    pub is_sorted: bool,
    /// Whether the rows are still those of one source, in the order of its partitions.
    pub is_partitioned: bool,
    pub has_watermark: bool,
    /// For a table of each key's last row, what gives its versions their times in an `asof` join.
    pub version_time: VersionTime,
    /// How many streams have been united into this one. A stream counts again each time that it is united.
    pub united_streams: usize,
    /// Set if the rows are the results of windows.
    pub window_origin: Option<WindowOrigin>,
    /// The keys that a `keyBy` has set up for the next keyed stage.
    pub pending_keys: Option<Vec<Name>>,
    /// The window that a `window` has set up for the next keyed stage.
    pub pending_window: Option<PendingWindow>,
}

/// What is known about a column beyond its type. A column keeps its traits only when it is copied or renamed.
#[derive(Clone, Copy, Default)]
pub(super) struct ColumnTraits {
    pub is_not_null: bool,
    /// Whether the watermark follows this column.
    pub is_event_time: bool,
    pub is_window_start: bool,
    pub is_window_end: bool,
    /// The column's index within the stream's key, if it is part of the key.
    pub index_in_key: Option<usize>,
    /// Whether it is computed from a table's row by the clock or by chance, so that the row's retraction would have
    /// another value.
    pub is_volatile: bool,
}

/// The windows that a stream's rows are the results of.
#[derive(Clone, Copy)]
pub(super) struct WindowOrigin {
    pub lateness: i64,
    /// The index of the node that made the windows.
    pub node: usize,
}

/// A `window` stage that waits for the keyed stage which will use it.
#[derive(Clone)]
pub(super) struct PendingWindow {
    /// None stands for `arrival_time()`, unless the window counts rows.
    pub time_column: Option<Name>,
    pub extent: WindowExtent,
    /// Whether the stage gives a table of the latest window alone.
    pub keeps_latest: bool,
    pub lateness: Option<i64>,
    pub early: Option<i64>,
    pub id: Option<crate::Value>,
    pub span: Span,
}

/// What ends a window.
#[derive(Clone)]
pub(super) enum WindowExtent {
    Time(WindowKind),
    Rows(usize),
}

impl Stream {
    /// A log without a key or a watermark.
    pub(super) fn log(columns: Vec<Column>, is_bounded: bool) -> Self {
        let traits = vec![ColumnTraits::default(); columns.len()];
        Stream { columns, traits, is_bounded, united_streams: 1, ..Stream::default() }
    }

    /// The key's columns, if the rows have a key and none of its columns has been dropped.
    pub(super) fn key(&self) -> Option<Vec<usize>> {
        let column_at = |index: usize| self.traits.iter().position(|traits| traits.index_in_key == Some(index));
        (0..self.key_width?).map(column_at).collect()
    }

    /// The columns with each row's window, if both are there under their own names.
    pub(super) fn window_columns(&self) -> Option<WindowColumns> {
        Some(WindowColumns {
            start: self.index_of(WINDOW_START).filter(|start| self.traits[*start].is_window_start)?,
            end: self.index_of(WINDOW_END).filter(|end| self.traits[*end].is_window_end)?,
        })
    }

    /// The time by which a join or a pattern can go: that of the watermark, or else the end of the rows' windows.
    pub(super) fn row_time(&self) -> RowTime {
        let end = self.traits.iter().position(|traits| traits.is_window_end).filter(|_| self.window_origin.is_some());
        match end {
            _ if self.is_table => RowTime::None,
            _ if self.has_watermark => RowTime::Event,
            Some(end) => {
                RowTime::WindowEnd { end, start: self.traits.iter().position(|traits| traits.is_window_start) }
            }
            None => RowTime::None,
        }
    }

    /// Whether `column` holds the time that [`Stream::row_time`] names.
    pub(super) fn is_time_column(&self, column: usize) -> bool {
        match self.row_time() {
            RowTime::Event => self.traits[column].is_event_time,
            RowTime::WindowEnd { .. } => self.traits[column].is_window_end,
            RowTime::None | RowTime::Arrival => false,
        }
    }

    pub(super) fn index_of(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The expression that reads the column at `index`.
    pub(super) fn column(&self, index: usize) -> Expr {
        Expr::column(index, &self.columns[index].ty)
    }

    /// The expression that copies the column at `index`, under its own name.
    pub(super) fn named_column(&self, index: usize) -> NamedExpr {
        (self.column(index), self.columns[index].name.clone())
    }

    /// The projection that changes nothing.
    pub(super) fn all_columns(&self) -> Vec<NamedExpr> {
        (0..self.columns.len()).map(|index| self.named_column(index)).collect()
    }

    /// Appends a column without any traits, and gives its index.
    pub(super) fn append(&mut self, name: &str, ty: Type) -> usize {
        self.columns.push(Column::new(name, ty));
        self.traits.push(ColumnTraits::default());
        self.columns.len() - 1
    }

    pub(super) fn has_volatile_column(&self) -> bool {
        self.traits.iter().any(|traits| traits.is_volatile)
    }

    /// Whether `expr` could give a table's row one value when it is inserted, and another when it is retracted.
    pub(super) fn is_volatile(&self, expr: &Expr) -> bool {
        self.is_table && (expr.is_volatile() || expr.columns().iter().any(|column| self.traits[*column].is_volatile))
    }
}

/// Replaces the column called `name` in a projection, or else appends it. Gives the column's index.
pub(super) fn set_column(projection: &mut Vec<NamedExpr>, name: &str, value: Expr) -> usize {
    let column = (value, name.to_string());
    match projection.iter().position(|(_, known)| known == name) {
        Some(index) => {
            projection[index] = column;
            index
        }
        None => {
            projection.push(column);
            projection.len() - 1
        }
    }
}
