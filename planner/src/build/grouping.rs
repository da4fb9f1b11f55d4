//! What all keyed stages share: how they find their keys, their window or TTL, and the columns of their output.
//!
//! `keyBy` and `window` leave their settings pending on the stream, and the next keyed stage uses them up. Such a
//! window is the stage's *own*. A stage without one may *inherit* the windows of an earlier stage whose results it
//! reads, and the logical plan calls those [`GroupWindow::Assigned`].

use weir_dsl::Diagnostic;

use super::PlanBuilder;
use super::rowwise::volatile_error;
use super::stream::{
    ColumnTraits, PendingWindow, Stream, WINDOW_END, WINDOW_START, WindowExtent, WindowOrigin, set_column,
};
use super::time::time_column;
use crate::bind::find_column;
use crate::definitions::NamedExpr;
use crate::logical::{GroupWindow, Grouping, Limit, LogicalOp, TopN, Trigger, Window, WindowColumns, WindowKind};
use crate::{Basis, Expr, Lifetime, Options, Result, Type, Windows};

/// Which windows a kind of keyed stage can work in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WindowSupport {
    None,
    /// Only one that a `window` stage has set up for it.
    Own,
    /// Also the one that its input's rows are the results of.
    OwnOrInherited,
}

/// A keyed stage whose keys and window are settled, and whose node is yet to be added.
#[derive(Clone)]
pub(super) struct KeyedStage {
    pub grouping: Grouping,
    /// Whether the output is a table, whose rows may be retracted, and not an append-only log.
    pub gives_table: bool,
    /// Set if the stage works in the windows that an earlier stage made.
    inherited_origin: Option<WindowOrigin>,
    /// Set if the stage gives only the latest of these windows.
    latest_of: Option<Windows>,
}

impl KeyedStage {
    /// A stage without a window or a TTL.
    pub(super) fn by(keys: Vec<usize>) -> Self {
        KeyedStage { grouping: Grouping::by(keys), gives_table: true, inherited_origin: None, latest_of: None }
    }

    /// Makes the stage work in the windows that its rows have in `columns`.
    pub(super) fn inherit_window(&mut self, columns: WindowColumns, origin: Option<WindowOrigin>) {
        self.grouping.window = Some(GroupWindow::Assigned(columns));
        self.grouping.lifetime = Lifetime::Window { lateness: origin.map_or(0, |origin| origin.lateness) };
        self.inherited_origin = origin;
    }

    pub(super) fn has_window(&self) -> bool {
        self.grouping.window.is_some()
    }
}

/// The output of an aggregate or a top-N. It has the window's end and start if there is a window, then the keys, and
/// then the aggregates' columns.
pub(super) struct GroupedStream {
    pub stream: Stream,
    /// For each of the output's columns before the aggregates, the input column that it copies. The columns of a window
    /// of the stage's own copy none.
    copied_columns: Vec<Option<usize>>,
    /// How many columns the stage's input has.
    input_width: usize,
    has_window: bool,
}

/// Where the output of an aggregate or a top-N has its window, if it has one.
const OUTPUT_WINDOW: WindowColumns = WindowColumns { end: 0, start: 1 };

impl GroupedStream {
    /// Rewrites an expression over the input's columns and then the aggregates' to one over this output.
    pub(super) fn rebind(&self, expr: &Expr) -> Expr {
        expr.substitute(&|column| {
            let key = self.copied_columns.iter().position(|copied| *copied == Some(column));
            self.stream.column(key.unwrap_or_else(|| self.copied_columns.len() + column - self.input_width))
        })
    }

    pub(super) fn rebind_all(&self, columns: Vec<NamedExpr>) -> Vec<NamedExpr> {
        columns.into_iter().map(|(expr, name)| (self.rebind(&expr), name)).collect()
    }

    /// The projection of `window_start` and `window_end`. It is empty if there is no window.
    pub(super) fn window_columns(&self) -> Vec<NamedExpr> {
        if !self.has_window {
            return Vec::new();
        }
        vec![self.stream.named_column(OUTPUT_WINDOW.start), self.stream.named_column(OUTPUT_WINDOW.end)]
    }

    /// The projection for a stage that gives whole rows: `columns`, rebound, and then those of the window.
    pub(super) fn whole_rows(&self, columns: Vec<NamedExpr>) -> Vec<NamedExpr> {
        let mut columns = self.rebind_all(columns);
        for (value, name) in self.window_columns() {
            set_column(&mut columns, &name, value);
        }
        columns
    }
}

impl PlanBuilder<'_> {
    /// Starts a keyed stage, which uses up the stream's `keyBy` and `window`. `with` may give it a `ttl`.
    ///
    /// It refuses a volatile column, which is one computed from a table's row by the clock or by chance, because the
    /// row's retraction would not match its insert.
    pub(super) fn keyed_stage(
        &mut self,
        mut stream: Stream,
        with: &Options,
        support: WindowSupport,
    ) -> Result<(Stream, KeyedStage)> {
        let key_names = stream.pending_keys.take().unwrap_or_default();
        let keys = key_names.iter().map(|name| find_column(&stream.columns, &name.text, name.span));
        let mut stage = KeyedStage::by(keys.collect::<Result<_>>()?);
        // This flag is about the source's partitions, whose order the rows now lose. It is not about `keyBy`.
        stream.is_partitioned = false;
        if stream.has_volatile_column() {
            return Err(volatile_error(self.current.span));
        }

        if let Some(pending) = stream.pending_window.take() {
            if let Some(id) = &pending.id {
                self.name_state(id)?;
            }
            self.give_own_window(&stream, &mut stage, pending, support)?;
        } else if support == WindowSupport::OwnOrInherited
            && stream.window_origin.is_some()
            && let Some(window) = stream.window_columns()
        {
            stage.grouping.keys.retain(|key| *key != window.start && *key != window.end);
            stage.inherit_window(window, stream.window_origin);
            stage.gives_table = stream.is_table;
        }

        let drops_keys_itself = stage.has_window() || stream.is_table;
        if let Some(ttl) = with.get("ttl") {
            if drops_keys_itself || stage.grouping.row_count.is_some() {
                let hint =
                    "remove it: windows drop their state as they close, and a table's rows go when it deletes them";
                return Err(ttl.span.error("`ttl` is for a stage over a log, outside any window", hint));
            }
            stage.grouping.lifetime = Lifetime::Ttl { ttl: ttl.duration(1)?, by_event_time: stream.has_watermark };
            if stream.has_watermark {
                stream = self.chain_node(LogicalOp::RejectLate { flushes_at_end: false }, stream);
            }
        } else if !drops_keys_itself
            && !self.comes_to_an_end(&stream)
            && !key_names.is_empty()
            && with.get("over").is_none()
        {
            let (message, hint) = match stage.grouping.row_count {
                Some(_) => (
                    "this stage keeps each key until its window is full, and its source has no end",
                    "if many keys never fill one, use a window of time",
                ),
                None => (
                    "this stage keeps every key for ever, and its source has no end",
                    "if new keys keep coming, add a `window` before it, or `with (ttl: 1d)` after it",
                ),
            };
            self.warnings.push(self.stage_error(message, hint));
        }
        Ok((stream, stage))
    }

    fn give_own_window(
        &mut self,
        stream: &Stream,
        stage: &mut KeyedStage,
        pending: PendingWindow,
        support: WindowSupport,
    ) -> Result<()> {
        let refuse = |message: &str, hint: &str| Err(pending.span.error(message, hint));
        if support == WindowSupport::None {
            return refuse(
                "`running` and `fold` take no `window`",
                "use `running … with (over: 10m)`, or a windowed `reduce`",
            );
        }
        let kind = match &pending.extent {
            WindowExtent::Time(kind) => kind.clone(),
            WindowExtent::Rows(size) => {
                self.require_log(stream)?;
                (stage.grouping.row_count, stage.gives_table) = (Some(*size), false);
                return Ok(());
            }
        };
        let mut key_names = stage.grouping.keys.iter().map(|key| stream.columns[*key].name.as_str());
        if key_names.any(|name| name == WINDOW_START || name == WINDOW_END) {
            return refuse(
                "this window's columns have the name of a key",
                "rename the key: `keyBy start = window_start`",
            );
        }

        let time_column = pending.time_column.as_ref().map(|name| time_column(stream, name)).transpose()?;
        let basis = self.window_basis(stream, time_column).ok_or_else(|| self.never_closes_error(stream, &pending))?;
        let lateness = pending.lateness.unwrap_or(0);
        let window = Window { time_column, kind, basis, lateness, reports_open_start: false };
        if stream.is_table && (basis == Basis::Arrival || window.is_session()) {
            return refuse(
                "a table's rows change, so they cannot go in sessions or by arrival time",
                "put the window before the stage that makes the table",
            );
        }

        if let (true, WindowKind::Aligned(windows)) = (pending.keeps_latest, &window.kind) {
            if stream.is_table {
                return refuse(
                    "a table's rows come and go, so no window of them is the latest",
                    "put the window before the stage that makes the table",
                );
            }
            stage.latest_of = Some(windows.clone());
        }

        let has_trigger = pending.lateness.is_some() || pending.early.is_some();
        stage.gives_table = has_trigger || stream.is_table || pending.keeps_latest;
        stage.grouping.trigger = has_trigger.then_some(Trigger { early: pending.early });
        stage.grouping.window = Some(GroupWindow::Own(window));
        // Without a watermark, any row of a table may still change, also in a later run, so no window can be dropped.
        stage.grouping.lifetime =
            if stream.is_table && basis == Basis::End { Lifetime::Forever } else { Lifetime::Window { lateness } };
        Ok(())
    }

    /// What will close windows over `time_column`, or over the arrival time if that is None. Returns None if nothing
    /// ever would. For windows over an earlier stage's `window_start`, it also makes that stage report its progress.
    fn window_basis(&mut self, stream: &Stream, time_column: Option<usize>) -> Option<Basis> {
        let Some(time_column) = time_column else { return Some(Basis::Arrival) };
        let traits = stream.traits[time_column];
        match stream.window_origin {
            _ if traits.is_event_time && stream.has_watermark => Some(Basis::Watermark),
            Some(origin) if traits.is_window_start => {
                self.report_open_start(origin.node);
                Some(Basis::WindowStart)
            }
            Some(origin) if traits.is_window_end => Some(Basis::WindowEnd(origin.lateness)),
            _ => self.comes_to_an_end(stream).then_some(Basis::End),
        }
    }

    /// Makes the windows of `node` tell later stages when the oldest open one starts.
    pub(super) fn report_open_start(&mut self, node: usize) {
        let grouping = match &mut self.graph.nodes[node].op {
            LogicalOp::Aggregate(aggregate) => &mut aggregate.grouping,
            LogicalOp::TopN(top) => &mut top.grouping,
            _ => return,
        };
        if let Some(GroupWindow::Own(window)) = &mut grouping.window {
            window.reports_open_start = true;
        }
    }

    /// Adds `op`, the aggregate or top-N of `stage`. It reads `inputs`: the stream's columns, followed by the values
    /// that are computed for its aggregates.
    pub(super) fn add_grouped(
        &mut self,
        stream: Stream,
        stage: &KeyedStage,
        inputs: Vec<NamedExpr>,
        op: LogicalOp,
    ) -> Result<GroupedStream> {
        if inputs.iter().any(|(expr, _)| stream.is_volatile(expr)) {
            return Err(volatile_error(self.current.span));
        }
        let input_width = stream.columns.len();
        let input = self.project(stream, inputs);

        let mut output = grouped_output(&input, stage, &op);
        if let Lifetime::Window { lateness } = stage.grouping.lifetime {
            let own_origin = WindowOrigin { lateness, node: self.graph.nodes.len() };
            output.window_origin = stage.inherited_origin.or(Some(own_origin));
        }
        let mut stream = self.add_node(op, &[input.node], output);
        if let Some(windows) = &stage.latest_of {
            stream = self.chain_node(LogicalOp::LatestWindow(windows.clone()), without_window_in_key(stream));
        }

        let mut copied_columns = match &stage.grouping.window {
            Some(GroupWindow::Own(_)) => vec![None, None],
            Some(GroupWindow::Assigned(window)) => vec![Some(window.end), Some(window.start)],
            None => Vec::new(),
        };
        copied_columns.extend(stage.grouping.keys.iter().copied().map(Some));
        Ok(GroupedStream { stream, copied_columns, input_width, has_window: stage.has_window() })
    }

    fn never_closes_error(&self, stream: &Stream, window: &PendingWindow) -> Diagnostic {
        let name = window.time_column.as_ref().map_or("ts", |name| &name.text);
        let follows =
            |is_stage: fn(&LogicalOp) -> bool| self.graph.downstream_of(|node| is_stage(&node.op))[stream.node];
        let hint = if follows(|op| matches!(op, LogicalOp::Match(_))) {
            "a match has none: use `arrival_time()`, or `keyBy hour = date_trunc(\"hour\", …) | reduce … with (ttl: …)`"
                .into()
        } else if follows(|op| matches!(op, LogicalOp::Join(_))) {
            "after a `join`, only the first side's time has one, and not in a plain join; or use `arrival_time()`"
                .into()
        } else {
            format!("add `watermark {name} - 5s` after the source, or use `arrival_time()`")
        };
        window
            .span
            .error(format!("this window would never close: `{name}` has no watermark, and the source has no end"), hint)
    }
}

/// Describes the output of `op`, whose columns are in the order that [`GroupedStream`] gives.
///
/// The key that identifies an output row has another order, which `index_in_key` records: the `keyBy` columns, then the
/// window's start and end, and then the rank.
fn grouped_output(input: &Stream, stage: &KeyedStage, op: &LogicalOp) -> Stream {
    let keys = &stage.grouping.keys;
    let mut output = Stream { is_table: stage.gives_table, ..Stream::log(Vec::new(), input.is_bounded) };
    if stage.has_window() {
        // A later stage can rely on these columns only if the windows really close.
        let closes = matches!(stage.grouping.lifetime, Lifetime::Window { .. });
        output.append(WINDOW_END, Type::Timestamp);
        output.append(WINDOW_START, Type::Timestamp);
        output.traits[OUTPUT_WINDOW.start] =
            ColumnTraits { is_window_start: closes, index_in_key: Some(keys.len()), ..ColumnTraits::default() };
        output.traits[OUTPUT_WINDOW.end] =
            ColumnTraits { is_window_end: closes, index_in_key: Some(keys.len() + 1), ..ColumnTraits::default() };
    }
    for (index_in_key, key) in keys.iter().enumerate() {
        let column = output.append(&input.columns[*key].name, input.columns[*key].ty.clone());
        output.traits[column].index_in_key = Some(index_in_key);
    }
    let mut key_width = output.columns.len();

    for ty in op.aggregates().iter().flat_map(|aggregate| aggregate.output(&input.columns)) {
        output.append("(aggregate)", ty);
    }
    if let LogicalOp::TopN(TopN { limit: Limit::Ranked { .. }, .. }) = op {
        let rank = output.columns.len() - 1;
        output.traits[rank].index_in_key = Some(key_width);
        output.is_ranked = true;
        key_width += 1;
    }
    // A key has many windows of rows, and nothing in the output tells them apart.
    output.key_width = stage.grouping.row_count.is_none().then_some(key_width);
    output
}

/// Describes the rows of one window of `stream`, which [`grouped_output`] has described. The window's bounds are then
/// plain columns.
fn without_window_in_key(mut stream: Stream) -> Stream {
    let window_index = stream.traits[OUTPUT_WINDOW.start].index_in_key;
    stream.traits[OUTPUT_WINDOW.start] = ColumnTraits::default();
    stream.traits[OUTPUT_WINDOW.end] = ColumnTraits::default();
    for traits in stream.traits.iter_mut().filter(|traits| traits.index_in_key > window_index) {
        traits.index_in_key = traits.index_in_key.map(|rank| rank - 2);
    }
    Stream { key_width: stream.key_width.map(|width| width - 2), window_origin: None, ..stream }
}
