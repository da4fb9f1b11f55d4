//! `watermark`, `window` and `reorder`.

use weir_dsl::Span;
use weir_dsl::ast::{self, Arithmetic, BinaryOp, Call, ExprKind as Syntax, Name};

use super::Builder;
use super::stream::Stream;
use crate::bind::find_column;
use crate::{Assign, Basis, Op, Options, Placement, Result, Type, Value, Watermark, Windows};

const MAX_WINDOWS_PER_ROW: i64 = 100_000;
const DEFAULT_MAX_AHEAD: i64 = 60_000_000;

/// A `window` stage, waiting for the keyed stage that uses it.
#[derive(Clone)]
pub struct WindowChoice {
    /// None is `arrival_time()`.
    pub column: Option<Name>,
    /// `Windows` or `Session`.
    pub placement: Placement,
    pub lateness: Option<i64>,
    pub early: Option<i64>,
    pub span: Span,
}

pub fn time_column(stream: &Stream, name: &Name) -> Result<usize> {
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

fn column_name(expr: &ast::Expr) -> Result<Name> {
    match &expr.kind {
        Syntax::Name(text) => Ok(Name { text: text.clone(), span: expr.span }),
        _ => Err(expr
            .span
            .error("expected the name of a timestamp column", "make the time a column first, with `derive`")),
    }
}

impl Builder<'_> {
    pub(super) fn watermark(&mut self, mut stream: Stream, expr: &ast::Expr, with: &Options) -> Result<Stream> {
        if !stream.partitioned || stream.watermarked {
            let hint = "put one `watermark` after each source, before any keyed stage or `union`";
            return Err(self.span.error("a `watermark` cannot stand here", hint));
        }
        let (name, delay) = match &expr.kind {
            Syntax::Binary(BinaryOp::Arithmetic(Arithmetic::Subtract), column, delay) => {
                (column_name(column)?, self.constants.value(delay)?.duration(0)?)
            }
            _ => (column_name(expr)?, 0),
        };
        let column = time_column(&stream, &name)?;
        let (idle, advance) = (with.read("idle", |idle| idle.duration(1))?, with.flag("advance")?);
        if advance && idle.is_none() {
            return Err(self
                .span
                .error("`advance` acts once all partitions are idle, so it needs `idle`", "add `idle: 1m`"));
        }
        // A test must not depend on the day that it is run.
        let by_default = (!stream.bounded && !self.for_tests).then_some(DEFAULT_MAX_AHEAD);
        let max_ahead = with.read("max_ahead", |ahead| ahead.duration(0))?.or(by_default);
        (stream.watermarked, stream.roles[column].event_time) = (true, true);
        Ok(self.then(Op::Watermark(Watermark { column, delay, idle, advance, max_ahead }), stream))
    }

    pub(super) fn window(&mut self, stream: Stream, call: &Call, with: &Options) -> Result<Stream> {
        if let Some(earlier) = &stream.next_window {
            return Err(earlier.span.error("no stage uses this `window` before the next one", "remove one of them"));
        }
        let kind = call.name.text.as_str();
        let (names, example): (&[&str], _) = match kind {
            "tumble" => (&["offset", "tz"], "tumble(ts, 1h)"),
            "hop" => (&["every", "offset", "tz"], "hop(ts, 10s, every: 2s)"),
            "cumulate" => (&["every", "offset", "tz"], "cumulate(ts, 1d, every: 1h)"),
            "session" => (&[], "session(ts, 30s)"),
            _ => {
                return Err(weir_dsl::Diagnostic::unknown(
                    call.name.span,
                    "window",
                    kind,
                    ["tumble", "hop", "cumulate", "session"],
                ));
            }
        };
        let Some((time, rest)) = call.args.split_first().filter(|(time, rest)| time.name.is_none() && !rest.is_empty())
        else {
            return Err(call
                .span
                .error(format!("`{kind}` takes a time and a length"), format!("for example: {example}")));
        };
        let column = match &time.value.kind {
            Syntax::Call(clock, None) if clock.name.text == "arrival_time" && clock.args.is_empty() => None,
            _ => Some(column_name(&time.value)?),
        };
        column.iter().try_for_each(|name| time_column(&stream, name).map(drop))?;
        let options = self.constants.options(kind, call.span, rest)?;
        options.expect(1, names, example)?;
        let size = options.positional[0].duration(1)?;
        let (lateness, early) =
            (with.read("lateness", |value| value.duration(0))?, with.read("early", |value| value.duration(1))?);
        let placement = match kind {
            "session" if lateness.is_some() => {
                return Err(self
                    .span
                    .error("a session takes no `lateness`", "give the watermark a longer delay instead"));
            }
            "session" => Placement::Session { gap: size },
            _ => Placement::Windows(self.windows(&options, size)?),
        };
        Ok(Stream { next_window: Some(WindowChoice { column, placement, lateness, early, span: self.span }), ..stream })
    }

    fn windows(&self, options: &Options, size: i64) -> Result<Windows> {
        let (cumulative, mut every) = (options.kind == "cumulate", size);
        if options.kind != "tumble" {
            let step = options.required("every", "1m")?;
            every = step.duration(1)?;
            let problem = match () {
                _ if every > size => Some("`every` is longer than the window, so some rows would be in none".into()),
                _ if cumulative && size % every != 0 => Some("`every` must divide the window's length".into()),
                _ if size / every > MAX_WINDOWS_PER_ROW => {
                    Some(format!("a row would be in over {MAX_WINDOWS_PER_ROW} windows"))
                }
                _ => None::<String>,
            };
            if let Some(problem) = problem {
                return Err(step.span.error(problem, "choose another `every`"));
            }
        }
        let offset = options.read("offset", |offset| offset.duration(i64::MIN))?.unwrap_or(0);
        let zone = options.read("tz", Value::zone)?;
        Ok(Windows::new(size, every, cumulative, offset, zone.as_ref().unwrap_or(&self.settings.timezone)))
    }

    pub(super) fn reorder(&mut self, stream: Stream) -> Result<Stream> {
        self.require_log(&stream)?;
        if !stream.watermarked {
            return Err(self
                .span
                .error("putting rows in time order needs a watermark", "add `watermark ts - 5s` after the source"));
        }
        let stream = self.in_time(stream, true);
        Ok(self.then(Op::Reorder, Stream { partitioned: false, ..stream }))
    }

    /// Rejects the rows that are behind the watermark.
    pub(super) fn in_time(&mut self, stream: Stream, flushes: bool) -> Stream {
        let assign =
            Assign { column: None, basis: Basis::Watermark, placement: Placement::InTime { flushes }, lateness: 0 };
        self.then(Op::Assign(assign), stream)
    }

    pub(super) fn require_log(&self, stream: &Stream) -> Result<()> {
        if !stream.is_table {
            return Ok(());
        }
        Err(self.span.error(
            "this stage depends on arrival order, and a table has none",
            "move it before the stage that makes the table, or pick by a column with `maxBy` or `topN`",
        ))
    }

    /// Makes the sessions of `node` tell later stages when the oldest open one starts.
    pub(super) fn report_open_start(&mut self, node: usize) {
        if let Op::Spans(spans) = &mut self.nodes[node].op {
            spans.reports_start = true;
        }
    }
}
