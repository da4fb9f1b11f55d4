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


def source_shape(source: m.Source) -> Shape:
    return Shape(table=True, key=source.key) if source.key else Shape()


def shape_after(shape: Shape, *stages: m.Stage) -> Shape:
    for stage in stages:
        shape = _after(stage, shape)
    return shape


def sink_shapes(pipeline: m.Pipeline) -> dict[m.Sink, Shape]:
    shapes: dict[m.Sink, Shape] = {}

    def follow(shape: Shape, stages: tuple[m.Stage, ...], sink: m.Sink) -> None:
        for stage in stages:
            if isinstance(stage, m.SideOutput):
                follow(shape, stage.stages, stage.sink)
            shape = _after(stage, shape)
        shapes[sink] = replace(shape, key=sink.key or shape.key)

    follow(source_shape(pipeline.source), pipeline.stages, pipeline.sink)
    return shapes


def _repeats_keys(join: m.Join) -> bool:
    rows = [line for file in join.lookup.source.files for line in file if isinstance(line, dict)]
    keys = present(row[join.lookup_column] for row in rows)
    return len(set(keys)) < len(keys)


def _after(stage: m.Stage, shape: Shape) -> Shape:
    match stage:
        case m.Derive(columns) if any(columns.get(name, Column(name)) != Column(name) for name in shape.key or ()):
            return replace(shape, key=None)
        case m.Sort() | m.Limit() if shape.table or isinstance(stage, m.Sort):
            return Shape(shape.table)
        case m.Unnest():
            return replace(shape, key=None)
        case m.Drop(dropped):
            has_key, has_bounds = (
                all(Column(name) not in dropped for name in part or ()) for part in (shape.key, shape.bounds)
            )
            return Shape(shape.table, shape.key if has_key else None, shape.bounds if has_bounds else ())
        case m.Rename():
            keeps_bounds = all(stage.name_of(name) == name for name in shape.bounds)
            renamed_key = shape.key and tuple(map(stage.name_of, shape.key))
            return Shape(shape.table, renamed_key, shape.bounds if keeps_bounds else ())
        case m.UnionOfBranches(first, second):
            ours, theirs = shape_after(shape, *first), shape_after(shape, *second)
            return Shape(ours.table or theirs.table, None, ours.bounds)
        case m.StreamJoin():
            return Shape(stage.gives_table, stage.table_key, shape_after(shape, *stage.first).bounds)
        case m.Keyed(count=int()):
            return Shape()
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
            bounds = shape.bounds
            if window and window.keep_latest:
                return Shape(True, (*keys, *(["rank"] if isinstance(operator, m.TopN) else [])))
            if window:
                bounds = m.WINDOW_COLUMNS
            if not bounds and m.gives_each_row(operator):
                return shape
            table = shape.table or not bounds or bool(window and window.gives_table)
            return Shape(table, (*bounds, *keys, *(["rank"] if isinstance(operator, m.TopN) else [])), bounds)
    return shape
