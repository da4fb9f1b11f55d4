"""Sources, stages and flows as data. A source holds its own rows, so a flow is all that the interpreter needs."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import timedelta
from typing import TypeAlias

from .syntax import Assignments, Expr, Row, Value

WINDOW_COLUMNS = ("window_start", "window_end")
ZERO = timedelta(0)

# A line of a file: a row, or the text of a malformed one.
Line: TypeAlias = Row | str


@dataclass(frozen=True)
class Source:
    name: str
    extension: str
    schema: dict[str, str]
    files: list[list[Line]]
    key: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pipeline:
    source: Source
    stages: tuple[Stage, ...] = ()


@dataclass(frozen=True)
class Filter:
    condition: Expr


@dataclass(frozen=True)
class Derive:
    columns: Assignments


@dataclass(frozen=True)
class Select:
    columns: Assignments


@dataclass(frozen=True)
class Unnest:
    column: str


@dataclass(frozen=True)
class Join:
    lookup: Pipeline
    column: str
    lookup_column: str
    left: bool = False


@dataclass(frozen=True)
class Union:
    other: Pipeline


@dataclass(frozen=True)
class Watermark:
    column: str
    delay: timedelta


@dataclass(frozen=True)
class Reorder:
    pass


@dataclass(frozen=True)
class Window:
    kind: str
    column: str
    size: timedelta  # A session's gap.
    every: timedelta | None = None
    offset: timedelta | None = None
    tz: str | None = None
    lateness: timedelta | None = None
    early: timedelta | None = None


@dataclass(frozen=True)
class Reduce:
    aggregates: Assignments


@dataclass(frozen=True)
class CustomReduce:
    """`updates` read the columns `a.name` and `b.name`."""

    updates: Assignments


@dataclass(frozen=True)
class Fold:
    """`updates` read the columns `s.name` and `row.name`."""

    start: dict[str, Value]
    updates: Assignments
    emit_rows: bool = False


@dataclass(frozen=True)
class Running:
    aggregates: Assignments
    over: timedelta | None = None


@dataclass(frozen=True)
class Best:
    """`maxBy` or `minBy`."""

    by: Expr
    smallest: bool = False
    ties_last: bool = False


@dataclass(frozen=True)
class Dedup:
    last: bool


@dataclass(frozen=True)
class SortTerm:
    by: Expr
    ascending: bool = False


@dataclass(frozen=True)
class TopN:
    n: int
    terms: tuple[SortTerm, ...]
    ties_all: bool = False


Operator: TypeAlias = Reduce | CustomReduce | Fold | Running | Best | Dedup | TopN


@dataclass(frozen=True)
class Keyed:
    """A keyed stage, with the `keyBy` and `window` that it uses up."""

    operator: Operator
    keys: Assignments = field(default_factory=dict)
    window: Window | None = None
    ttl: timedelta | None = None
    window_first: bool = False  # Only changes the text.


Stage: TypeAlias = Filter | Derive | Select | Unnest | Join | Union | Watermark | Reorder | Keyed


def gives_each_row(operator: Operator) -> bool:
    """Whether, with no window, the operator gives a log of input rows rather than a table."""
    return isinstance(operator, Running) or operator == Dedup(last=False) or getattr(operator, "emit_rows", False)


def side_inputs(pipeline: Pipeline) -> list[Pipeline]:
    """The pipelines that `join` and `union` read."""
    return [s.lookup if isinstance(s, Join) else s.other for s in pipeline.stages if isinstance(s, Join | Union)]
