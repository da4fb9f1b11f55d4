"""Writes a pipeline as the text of a flow file."""

from . import model as m
from .syntax import Assignments, Column, Literal, Value, render, render_value


def flow_text(pipeline: m.Pipeline, *, changes: bool = False, reads_rejects: bool = False) -> str:
    statements = [f"let {side.source.name} = {_pipeline(side)}" for side in m.side_inputs(pipeline)]
    statements.append(_pipeline(pipeline) + ("\n| sink stdout(emit: changes)" if changes else ""))
    if reads_rejects:
        statements.append("rejects | sink discard()")
    return "\n\n".join(statements) + "\n"


def _pipeline(pipeline: m.Pipeline) -> str:
    return "\n| ".join([_source(pipeline.source), *map(_stage, pipeline.stages)])


def _source(source: m.Source) -> str:
    path = f"{source.name}.{'*' if len(source.files) > 1 else 0}.{source.extension}"
    key = f", key: [{', '.join(source.key)}]" if source.key else ""
    schema = ", ".join(f"{name}: {kind}" for name, kind in source.schema.items())
    return f'source file("{path}"{key}) {{\n  {schema}\n}}'


def _stage(stage: m.Stage) -> str:
    match stage:
        case m.Filter(condition):
            return f"filter {render(condition)}"
        case m.Derive(columns):
            return f"derive {_assignments(columns)}"
        case m.Select(columns):
            return f"select {_columns(columns)}"
        case m.Unnest(column):
            return f"unnest {column}"
        case m.Join(lookup, column, lookup_column, left):
            name = lookup.source.name
            return f"join {'left ' if left else ''}{name} on {column} == {name}.{lookup_column}"
        case m.Union(other):
            return f"union {other.source.name}"
        case m.Watermark(column, delay):
            return f"watermark {column} - {render_value(delay)}"
        case m.Reorder():
            return "reorder"
        case m.Keyed(operator, keys, window, ttl, window_first):
            setup = ([f"keyBy {_columns(keys)}"] if keys else []) + ([_window(window)] if window else [])
            text, options = _operator(operator)
            return "\n| ".join([*(setup[::-1] if window_first else setup), text + _with(options + _named(ttl=ttl))])


def _window(window: m.Window) -> str:
    args = [window.column, render_value(window.size), *_named(every=window.every, offset=window.offset, tz=window.tz)]
    return f"window {window.kind}({', '.join(args)})" + _with(_named(lateness=window.lateness, early=window.early))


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
        case m.Running(aggregates, over):
            return f"running {_assignments(aggregates)}", _named(over=over)
        case m.Best(by, smallest, ties_last):
            return f"{'minBy' if smallest else 'maxBy'} {render(by)}", ["ties: last"] if ties_last else []
        case m.Dedup(last):
            return f"dedup {'last' if last else 'first'}", []
        case m.TopN(n, terms, ties_all):
            order = ", ".join(render(term.by) + (" asc" if term.ascending else "") for term in terms)
            return f"topN {n} by {order}", ["ties: all"] if ties_all else []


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
