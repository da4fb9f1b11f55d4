"""Works out, for each sink of a pipeline, whether it gets a log or a table, and by which columns it knows rows."""

from dataclasses import dataclass, replace

from . import model as m
from .expressions import present
from .syntax import Column


@dataclass(frozen=True)
class Shape:
    table: bool = False
    # None if there is no key, if one of its columns has been dropped or replaced, or if a row may have become several.
    key: tuple[str, ...] | None = None
    # The window columns that the rows still have.
    bounds: tuple[str, ...] = ()


def sink_shapes(pipeline: m.Pipeline) -> dict[m.Sink, Shape]:
    shapes: dict[m.Sink, Shape] = {}

    def follow(shape: Shape, stages: tuple[m.Stage, ...], sink: m.Sink | None = None) -> Shape:
        for stage in stages:
            if isinstance(stage, m.SideOutput):
                follow(shape, stage.stages, stage.sink)
            elif isinstance(stage, m.UnionOfBranches):
                shape = replace(follow(shape, stage.first), key=None)
            elif isinstance(stage, m.StreamJoin):
                shape = Shape(stage.gives_table, stage.table_key, follow(shape, stage.first).bounds)
            else:
                shape = _after(stage, shape)
        if sink:
            shapes[sink] = replace(shape, key=sink.key or shape.key)
        return shape

    source = pipeline.source
    follow(Shape(table=True, key=source.key) if source.key else Shape(), pipeline.stages, pipeline.sink)
    return shapes


def _repeats_keys(join: m.Join) -> bool:
    rows = [line for file in join.lookup.source.files for line in file if isinstance(line, dict)]
    keys = present(row[join.lookup_column] for row in rows)
    return len(set(keys)) < len(keys)


def _after(stage: m.Stage, shape: Shape) -> Shape:
    match stage:
        case m.Derive(columns) if any(columns.get(name, Column(name)) != Column(name) for name in shape.key or ()):
            return replace(shape, key=None)
        case m.Unnest():
            return replace(shape, key=None)
        case m.Match():
            return Shape()
        case m.Join() if _repeats_keys(stage):
            return replace(shape, key=None)
        case m.Select(columns):
            renamed = {expr.name: name for name, expr in reversed(columns.items()) if isinstance(expr, Column)}
            has_key = shape.key is not None and all(name in renamed for name in shape.key)
            key = tuple(renamed[name] for name in shape.key or ()) if has_key else None
            return Shape(shape.table, key, shape.bounds if all(name in columns for name in shape.bounds) else ())
        case m.Keyed(operator, keys, window):
            bounds = m.WINDOW_COLUMNS if window else shape.bounds
            if not bounds and m.gives_each_row(operator):
                return shape
            table = shape.table or not bounds or bool(window and window.gives_table)
            return Shape(table, (*bounds, *keys, *(["rank"] if isinstance(operator, m.TopN) else [])), bounds)
    return shape
