//! The stages that deal with event time: `watermark`, `window` and `reorder`.

use weir_dsl::Diagnostic;
use weir_dsl::ast::{self, Arithmetic, BinaryOp, Call, ExprKind as Syntax, Name};
use weir_dsl::syntax::parse_months;

use super::PlanBuilder;
use super::join::VersionTime;
use super::stream::{PendingWindow, Stream, WindowExtent};
use crate::bind::find_column;
use crate::logical::{LogicalOp, WindowKind};
use crate::windows::WindowStepping;
use crate::{Options, Result, Type, Value, Watermark, Windows};

const MAX_WINDOWS_PER_ROW: i64 = 100_000;
/// A thousand years, as for a duration.
const MAX_MONTHS: u32 = 12_000;
/// One minute, in microseconds.
const DEFAULT_MAX_AHEAD: i64 = 60_000_000;

/// How one kind of window is written.
struct WindowSyntax {
    name: &'static str,
    options: &'static [&'static str],
    example: &'static str,
}

const WINDOW_SYNTAXES: [WindowSyntax; 4] = [
    WindowSyntax { name: "tumble", options: &["offset", "tz"], example: "tumble(ts, 1h)" },
    WindowSyntax { name: "hop", options: &["every", "offset", "tz"], example: "hop(ts, 10s, every: 2s)" },
    WindowSyntax { name: "cumulate", options: &["every", "offset", "tz"], example: "cumulate(ts, 1d, every: 1h)" },
    WindowSyntax { name: "session", options: &[], example: "session(ts, 30s)" },
];

/// The index of the column called `name`, which must be a timestamp.
pub(super) fn time_column(stream: &Stream, name: &Name) -> Result<usize> {
    let column = find_column(&stream.columns, &name.text, name.span)?;
    let ty = &stream.columns[column].ty;
    let hint = match ty {
        Type::Timestamp => return Ok(column),
        Type::Date => format!("convert it first: `derive {0} = cast({0} as timestamp)`", name.text),
        Type::String => "declare it as `timestamp`, with `format: \"…\"` if it is not ISO 8601".into(),
        _ => "declare it as `timestamp`; a number needs its unit, as in `timestamp(unit: ms)`".into(),
    };
    Err(name.span.error(format!("`{}` is {ty}, not a timestamp", name.text), hint))
}

fn time_column_name(expr: &ast::Expr) -> Result<Name> {
    let Syntax::Name(text) = &expr.kind else {
        let hint = "make the time a column first, with `derive`";
        return Err(expr.span.error("expected the name of a timestamp column", hint));
    };
    Ok(Name { text: text.clone(), span: expr.span })
}

/// Whether a window's length or step is a number of calendar months, such as `1mo`.
fn is_in_months(length: &Value) -> bool {
    length.word().is_ok_and(|word| parse_months(word).is_some())
}

/// Reads a window's length or step, in months or in microseconds.
fn window_length(length: &Value) -> Result<i64> {
    match length.word().ok().and_then(parse_months) {
        Some(months @ 1..=MAX_MONTHS) => Ok(months.into()),
        Some(_) => Err(length.wrong(&format!("from 1 to {MAX_MONTHS} months"), "1mo")),
        None => length.duration(1),
    }
}

/// Reads the `every:` of a `hop` or a `cumulate` whose windows have the length `size`.
fn window_step(options: &Options, size: i64, is_cumulative: bool) -> Result<i64> {
    let every = options.required("every", "1m")?;
    let step = window_length(every)?;
    let problem = if is_in_months(every) != is_in_months(&options.positional[0]) {
        "either both the length and `every` are in months, or neither is".into()
    } else if step > size {
        "`every` is longer than the window, so some rows would be in none".into()
    } else if is_cumulative && size % step != 0 {
        "`every` must divide the window's length".into()
    } else if size / step > MAX_WINDOWS_PER_ROW {
        format!("a row would be in over {MAX_WINDOWS_PER_ROW} windows")
    } else {
        return Ok(step);
    };
    Err(every.span.error(problem, "choose another `every`"))
}

impl PlanBuilder<'_> {
    pub(super) fn watermark(&mut self, mut stream: Stream, expr: &ast::Expr, with: &Options) -> Result<Stream> {
        let times_versions = matches!(stream.version_time, VersionTime::None) && self.is_table_of_source(&stream);
        if !times_versions && (!stream.is_partitioned || stream.has_watermark) {
            let hint = "put one `watermark` after each source, before any keyed stage, `join` or `union`";
            return Err(self.stage_error("a `watermark` cannot stand here", hint));
        }
        let (name, delay) = match &expr.kind {
            Syntax::Binary(BinaryOp::Arithmetic(Arithmetic::Subtract), column, delay) => {
                (time_column_name(column)?, self.constants.value(delay)?.duration(0)?)
            }
            _ => (time_column_name(expr)?, 0),
        };
        let column = time_column(&stream, &name)?;

        let idle = with.read("idle", |idle| idle.duration(1))?;
        let advance = with.flag("advance")?;
        if advance && idle.is_none() {
            let message = "`advance` acts once all partitions are idle, so it needs `idle`";
            return Err(self.stage_error(message, "add `idle: 1m`"));
        }
        // Only a live source is held to the wall clock by default. A test must not depend on the day that it is run.
        let default_max_ahead = (!stream.is_bounded && !self.for_tests).then_some(DEFAULT_MAX_AHEAD);
        let max_ahead = with.read("max_ahead", |ahead| ahead.duration(0))?.or(default_max_ahead);

        let watermark = Watermark { column, delay, idle, advance, max_ahead };
        if times_versions {
            return Ok(Stream { version_time: VersionTime::Declared { after: stream.node, watermark }, ..stream });
        }
        stream.has_watermark = true;
        stream.traits[column].is_event_time = true;
        Ok(self.chain_node(LogicalOp::Watermark(watermark), stream))
    }

    /// `window` adds no node. The next keyed stage works in its windows.
    pub(super) fn window(&mut self, stream: Stream, call: &Call, with: &Options) -> Result<Stream> {
        if let Some(earlier) = &stream.pending_window {
            return Err(earlier.span.error("no stage uses this `window` before the next one", "remove one of them"));
        }
        let name = call.name.text.as_str();
        if name == "count" {
            return self.count_window(stream, call, with);
        }
        let Some(syntax) = WINDOW_SYNTAXES.iter().find(|syntax| syntax.name == name) else {
            let known = WINDOW_SYNTAXES.iter().map(|syntax| syntax.name).chain(["count"]);
            return Err(Diagnostic::unknown(call.name.span, "window", name, known));
        };
        let Some((time, rest)) = call.args.split_first().filter(|(time, rest)| time.name.is_none() && !rest.is_empty())
        else {
            let hint = format!("for example: {}", syntax.example);
            return Err(call.span.error(format!("`{name}` takes a time and a length"), hint));
        };
        let time_name = match &time.value.kind {
            Syntax::Call(clock, None) if clock.name.text == "arrival_time" && clock.args.is_empty() => None,
            _ => Some(time_column_name(&time.value)?),
        };
        // The keyed stage looks the column up again, since the stages in between may move it.
        if let Some(time_name) = &time_name {
            time_column(&stream, time_name)?;
        }

        let options = self.constants.options(name, call.span, rest)?;
        options.expect(1, syntax.options, syntax.example)?;
        let lateness = with.read("lateness", |value| value.duration(0))?;
        let early = with.read("early", |value| value.duration(1))?;
        let kind = match name {
            "session" if lateness.is_some() => {
                let hint = "give the watermark a longer delay instead";
                return Err(self.stage_error("a session takes no `lateness`", hint));
            }
            "session" => WindowKind::Session { gap: options.positional[0].duration(1)? },
            _ => WindowKind::Aligned(self.aligned_windows(&options)?),
        };
        let keeps_latest = with.read("keep", |keep| keep.one_of("`keep`", &[("latest", true)]))?.unwrap_or(false);
        if keeps_latest && (lateness.is_some() || !matches!(name, "tumble" | "hop")) {
            let message = "`keep: latest` is for `tumble` and `hop`, and takes no `lateness`";
            return Err(self.stage_error(message, "for today so far, write: window tumble(ts, 1d) with (keep: latest)"));
        }
        // Only then does the newest window's start tell which windows have ended.
        if keeps_latest && name == "hop" {
            let size = window_length(&options.positional[0])?;
            if size % window_step(&options, size, false)? != 0 {
                let message = "`keep: latest` needs a `hop` whose length is a multiple of its `every`";
                return Err(self.stage_error(message, "for example: hop(ts, 1h, every: 5m)"));
            }
        }
        let extent = WindowExtent::Time(kind);
        let id = with.get("id").cloned();
        let span = self.current.span;
        let window = PendingWindow { time_column: time_name, extent, keeps_latest, lateness, early, id, span };
        Ok(Stream { pending_window: Some(window), ..stream })
    }

    fn count_window(&mut self, stream: Stream, call: &Call, with: &Options) -> Result<Stream> {
        with.expect(0, &["id"], r#"with (id: "name")"#)?;
        let options = self.constants.call(call)?;
        options.expect(1, &[], "count(100)")?;
        let window = PendingWindow {
            time_column: None,
            extent: WindowExtent::Rows(options.positional[0].int(1, i64::MAX)? as usize),
            keeps_latest: false,
            lateness: None,
            early: None,
            id: with.get("id").cloned(),
            span: self.current.span,
        };
        Ok(Stream { pending_window: Some(window), ..stream })
    }

    fn aligned_windows(&self, options: &Options) -> Result<Windows> {
        let size = window_length(&options.positional[0])?;
        let is_cumulative = options.kind == "cumulate";
        let step = if options.kind == "tumble" { size } else { window_step(options, size, is_cumulative)? };
        let offset = options.read("offset", |offset| offset.duration(i64::MIN))?.unwrap_or(0);
        let zone = options.read("tz", Value::zone)?;
        let stepping = if is_cumulative { WindowStepping::Grow } else { WindowStepping::Slide };
        let define = if is_in_months(&options.positional[0]) { Windows::of_months } else { Windows::new };
        Ok(define(size, step, stepping, offset, zone.as_ref().unwrap_or(&self.settings.timezone)))
    }

    pub(super) fn reorder(&mut self, stream: Stream) -> Result<Stream> {
        self.require_log(&stream)?;
        if !stream.has_watermark {
            let hint = "add `watermark ts - 5s` after the source";
            return Err(self.stage_error("putting rows in time order needs a watermark", hint));
        }
        let stream = self.chain_node(LogicalOp::RejectLate { flushes_at_end: true }, stream);
        Ok(self.chain_node(LogicalOp::Reorder, Stream { is_partitioned: false, ..stream }))
    }

    /// For a stage whose result depends on the order in which its rows arrive.
    pub(super) fn require_log(&self, stream: &Stream) -> Result<()> {
        if !stream.is_table {
            return Ok(());
        }
        Err(self.stage_error(
            "this stage depends on arrival order, and a table has none",
            "move it before the stage that makes the table, or pick by a column with `maxBy` or `topN`",
        ))
    }
}
