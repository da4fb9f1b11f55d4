"""Writes a pipeline as the text of a flow file."""

from collections.abc import Iterator
from dataclasses import is_dataclass

from . import model as m
from .join_conditions import condition_of
from .patterns import SEQUENCE, render_pattern
from .syntax import FUNCTION, Assignments, Call, Column, Literal, Value, function_of, render, render_value

STDIN_FORMATS = {"csv": "csv", "jsonl": "json"}
MARK = "#"
# No word in the text of a join stands for these.
UNSPOKEN = ("inner", "lookup", "plain", "interval", "window")

Part = m.Source | m.Stage | m.Sink


def flow_text(pipeline: m.Pipeline, *, reads_rejects: bool = False) -> str:
    return Writer().flow(pipeline) + ("\nrejects | sink discard()\n" if reads_rejects else "")


def parts_by_line(pipeline: m.Pipeline) -> dict[int, Part]:
    """The source, stage or sink that weir means when it names a line of the flow's text."""
    writer = MarkingWriter()
    lines = enumerate(writer.flow(pipeline).splitlines(), 1)
    return {number: writer.parts[int(line.split(MARK)[1])] for number, line in lines if MARK in line}


class Writer:
    """Collects statements. A stream that has several readers becomes a `let`."""

    def __init__(self) -> None:
        self.statements: list[str] = []

    def flow(self, pipeline: m.Pipeline) -> str:
        for source in sorted((source for source in m.sources(pipeline) if source.place), key=lambda s: s.place):
            self.name(self.source(source), source.name)
        for side in (side for side in m.side_inputs(pipeline) if not side.source.place):
            self.name(self.chain(self.source(side.source), side.stages), side.source.name)
        source = pipeline.source
        self.output(source.name if source.place else self.source(source), pipeline.stages, pipeline.sink)
        self.statements += dict.fromkeys(_definitions(pipeline))
        return "\n\n".join(self.statements) + "\n"

    def mark(self, part: Part) -> str:
        """What ends the line that stands for `part`."""
        return ""

    def source(self, source: m.Source) -> str:
        schema = ", ".join(f"{name}: {kind}" for name, kind in source.schema.items())
        return f"source {_connector(source)} {{{self.mark(source)}\n  {schema}\n}}"

    def name(self, stream: str, name: str = "") -> str:
        if stream.isidentifier():
            return stream
        name = name or f"stream{len(self.statements)}"
        self.statements.append(f"let {name} = {stream}")
        return name

    def output(self, head: str, stages: tuple[m.Stage, ...], sink: m.Sink) -> None:
        self.statements.append(f"{self.chain(head, stages)}\n| {_sink(sink)}{self.mark(sink)}")

    def chain(self, stream: str, stages: tuple[m.Stage, ...]) -> str:
        for stage in stages:
            match stage:
                case m.UnionOfBranches(first, second):
                    shared = self.name(stream)
                    other = self.name(self.chain(shared, second))
                    stream = f"{self.chain(shared, first)}\n| union {other}{self.mark(stage)}"
                case m.JoinOfBranch(branch):
                    shared = self.name(stream)
                    stream = f"{shared}\n| {_join(stage, self.name(self.chain(shared, branch)))}"
                case m.StreamJoin():
                    stream = self.stream_join(stream, stage)
                case m.SideOutput(branch, sink):
                    stream = self.name(stream)
                    self.output(stream, branch, sink)
                case m.Filter(None):
                    pass
                case _:
                    stream += f"\n| {_stage(stage)}{self.mark(stage)}"
        return stream

    def stream_join(self, stream: str, join: m.StreamJoin) -> str:
        """Another source that the join reads must have a `place`."""
        if isinstance(join.other, tuple):
            stream = self.name(stream)
            other = self.chain(stream, join.other)
        else:
            other = self.chain(join.other.source.name, join.other.stages)
        if join.as_record:
            other = f"{self.name(other)} as {join.name}"
        else:
            self.statements.append(f"let {join.name} = {other}")
            other = join.name
        words = [word for word in (join.keeps, join.kind) if word not in UNSPOKEN]
        text = " ".join(["join", *words, other, "on", render(condition_of(join))]) + _with(_named(ttl=join.ttl))
        return f"{self.chain(stream, join.first)}\n| {text}{self.mark(join)}"


class MarkingWriter(Writer):
    """Ends the line of each part with a comment that gives its place in `parts`."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[Part] = []

    def mark(self, part: Part) -> str:
        self.parts.append(part)
        return f"{MARK}{len(self.parts) - 1}"


def _definitions(part: object) -> Iterator[str]:
    """The `fn` statements for the calls in a part of the model."""
    if isinstance(part, Call) and part.name == FUNCTION:
        function = function_of(part.args[0])
        yield function.definition
        yield from _definitions((function.body, *function.arguments))
    elif isinstance(part, tuple | dict):
        for item in part.values() if isinstance(part, dict) else part:
            yield from _definitions(item)
    elif is_dataclass(part):
        yield from _definitions(vars(part))


def _connector(source: m.Source) -> str:
    options = _key(source.key) + _named(null=source.null, follow=source.kind == "followed files" or None)
    if source.kind == "stdin":
        return f"stdin({', '.join([f'format: {STDIN_FORMATS[source.extension]}', *options])})"
    options += ["format: debezium"] if source.debezium else []
    path = f"{source.name}.{'*' if len(source.files) > 1 else 0}.{source.extension}"
    return f"file({', '.join([render_value(path), *options])})"


def _sink(sink: m.Sink) -> str:
    options = [f"emit: {'changes' if sink.changes else 'final'}", *_key(sink.key)]
    if sink.path:
        return f"sink file({', '.join([render_value(sink.path), *options])})"
    return f"sink stdout({', '.join(options)})"


def _key(names: tuple[str, ...]) -> list[str]:
    return [f"key: [{', '.join(names)}]"] if names else []


def _join(stage: m.Join | m.JoinOfBranch, lookup: str) -> str:
    return f"join {'left ' if stage.left else ''}{lookup} on {stage.column} == {lookup}.{stage.lookup_column}"


def _stage(stage: m.Stage) -> str:
    match stage:
        case m.Filter(condition) if condition:
            return f"filter {render(condition)}"
        case m.Derive(columns):
            return f"derive {_assignments(columns)}"
        case m.Select(columns):
            return f"select {_columns(columns)}"
        case m.Drop(dropped):
            return f"drop {', '.join(map(render, dropped))}"
        case m.Rename(renamed):
            return f"rename {_assignments(dict(renamed))}"
        case m.Sort(terms):
            return f"sort by {_terms(terms)}"
        case m.Limit(n):
            return f"limit {n}"
        case m.Unnest(column):
            return f"unnest {column}"
        case m.Join(lookup):
            return _join(stage, lookup.source.name)
        case m.Union(other):
            return f"union {other.source.name}"
        case m.Watermark(column, delay, idle, advance):
            return f"watermark {column} - {render_value(delay)}" + _with(_named(idle=idle, advance=advance or None))
        case m.Reorder():
            return "reorder"
        case m.Keyed(operator, keys, window, ttl, window_first, count):
            setup = ([f"keyBy {_columns(keys)}"] if keys else []) + ([_window(window)] if window else [])
            setup += [f"window count({count})"] if count else []
            text, options = _operator(operator)
            return "\n| ".join([*(setup[::-1] if window_first else setup), text + _with(options + _named(ttl=ttl))])
        case m.Match(keys=keys):
            return (f"keyBy {_columns(keys)}\n| " if keys else "") + _match(stage)
    raise TypeError(stage)


def _match(stage: m.Match) -> str:
    pattern = render_pattern(stage.pattern)
    if stage.absent:
        pattern = f"{render_pattern(stage.pattern, SEQUENCE)} not {stage.absent}"
    options = _named(within=stage.within, gaps=stage.gaps or None, overlap=stage.overlap or None)
    return f"match ({pattern}) {_record(stage.conditions)} => {_record(stage.results)}" + _with(options)


def _window(window: m.Window) -> str:
    args = [window.column, render_value(window.size), *_named(every=window.every, offset=window.offset, tz=window.tz)]
    options = _named(lateness=window.lateness, early=window.early) + (["keep: latest"] if window.keep_latest else [])
    return f"window {window.kind}({', '.join(args)})" + _with(options)


def _operator(operator: m.Operator) -> tuple[str, list[str]]:
    """The stage's text and its `with` options."""
    match operator:
        case m.Reduce(aggregates):
            return f"reduce {_assignments(aggregates)}", []
        case m.CustomReduce(updates):
            return f"reduce (a, b) => {_record(updates)}", []
        case m.Fold(start, updates, emit_rows):
            state = _record({name: Literal(value) for name, value in start.items()})
            return f"fold {state} (s, row) => {_record(updates)}", ["emit: rows"] if emit_rows else []
        case m.Running(aggregates, over, rows):
            return f"running {_assignments(aggregates)}", _named(over=over, rows=rows)
        case m.Best(by, smallest, ties_last):
            return f"{'minBy' if smallest else 'maxBy'} {render(by)}", ["ties: last"] if ties_last else []
        case m.Dedup(last):
            return f"dedup {'last' if last else 'first'}", []
        case m.TopN(n, terms, ties_all):
            return f"topN {n} by {_terms(terms)}", ["ties: all"] if ties_all else []


def _terms(terms: tuple[m.SortTerm, ...]) -> str:
    return ", ".join(render(term.by) + (" asc" if term.ascending else "") for term in terms)


def _assignments(columns: Assignments) -> str:
    return ", ".join(f"{name} = {render(expr)}" for name, expr in columns.items())


def _columns(columns: Assignments) -> str:
    return ", ".join(name if expr == Column(name) else f"{name} = {render(expr)}" for name, expr in columns.items())


def _record(fields: Assignments) -> str:
    return "{ " + ", ".join(f"{name}: {render(expr)}" for name, expr in fields.items()) + " }"


def _named(**args: Value) -> list[str]:
    return [f"{name}: {render_value(value)}" for name, value in args.items() if value is not None]


def _with(options: list[str]) -> str:
    return f" with ({', '.join(options)})" if options else ""
