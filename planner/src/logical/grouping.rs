//! Says which rows an aggregate or a top-N takes together: those with the same key, in the same window.

use crate::{Basis, Keyed, Lifetime, Windows};

#[derive(Clone, Debug)]
pub struct Grouping {
    /// The columns of `keyBy`.
    pub keys: Vec<usize>,
    pub window: Option<GroupWindow>,
    pub lifetime: Lifetime,
    /// Set if a window's result may be given more than once, because it is shown early or takes late rows.
    pub trigger: Option<Trigger>,
    /// If set, each run of this many rows of a key is a group. There is then no `window`.
    pub row_count: Option<usize>,
}

#[derive(Clone, Debug)]
pub enum GroupWindow {
    /// The operator itself puts each row in its windows.
    Own(Window),
    /// An earlier operator has done that, and each row names its window in two columns.
    Assigned(WindowColumns),
}

#[derive(Clone, Copy, Debug)]
pub struct WindowColumns {
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Debug)]
pub struct Window {
    /// The column that gives a row's time. None takes the time at which the row arrives.
    pub time_column: Option<usize>,
    pub kind: WindowKind,
    pub basis: Basis,
    /// How long after its end a window still takes rows, in microseconds.
    pub lateness: i64,
    /// Whether a later stage needs to know the start of the oldest window that is still open.
    pub reports_open_start: bool,
}

#[derive(Clone, Debug)]
pub enum WindowKind {
    /// Tumbling, hopping or cumulating windows, whose bounds are the same for every key.
    Aligned(Windows),
    /// A key's session ends when no row has come for `gap` microseconds.
    Session { gap: i64 },
}

/// Holds back the changes to a window's result until the window ends. Changes by late rows are given as they come.
#[derive(Clone, Copy, Debug)]
pub struct Trigger {
    /// If set, the results of open windows are shown this often, in microseconds.
    pub early: Option<i64>,
}

impl Grouping {
    /// Groups by `keys` alone, for ever.
    pub(crate) fn by(keys: Vec<usize>) -> Grouping {
        Grouping { keys, window: None, lifetime: Lifetime::Forever, trigger: None, row_count: None }
    }

    pub fn own_window(&self) -> Option<&Window> {
        match &self.window {
            Some(GroupWindow::Own(window)) => Some(window),
            Some(GroupWindow::Assigned(_)) | None => None,
        }
    }

    pub fn assigned_window(&self) -> Option<WindowColumns> {
        match &self.window {
            Some(GroupWindow::Assigned(columns)) => Some(*columns),
            Some(GroupWindow::Own(_)) | None => None,
        }
    }

    /// The key, as far as the input has its columns. A window of the operator's own is left out.
    pub fn keyed(&self) -> Keyed {
        self.keyed_in(self.assigned_window())
    }

    /// The key of rows that have their window in the given columns.
    pub fn keyed_in(&self, window: Option<WindowColumns>) -> Keyed {
        let mut keys = window.map_or(Vec::new(), |window| vec![window.end, window.start]);
        keys.extend(&self.keys);
        Keyed { keys, lifetime: self.lifetime }
    }
}

impl WindowColumns {
    /// Where a window's start and end are once they are appended to `width` other columns.
    pub fn appended_to(width: usize) -> WindowColumns {
        WindowColumns { start: width, end: width + 1 }
    }
}

impl Window {
    pub fn is_session(&self) -> bool {
        matches!(self.kind, WindowKind::Session { .. })
    }
}
