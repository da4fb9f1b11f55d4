"""Sources, stages and flows as data. A source holds its own rows, so a flow is all that the interpreter needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, TypeAlias

from .patterns import Pattern
from .syntax import Assignments, Column, Expr, Months, Row, Value

WINDOW_COLUMNS = ("window_start", "window_end")
ZERO = timedelta(0)

# A line of a file: a row, or the text of a malformed one.
Line: TypeAlias = Row | str
# A line of Debezium events that has this entry deletes its key.
DELETES = "_deletes"


@dataclass(frozen=True)
class Source:
    name: str
    extension: str
    schema: dict[str, str]
    files: list[list[Line]]
    key: tuple[str, ...] = ()
    # A text that is read as null. The rows in `files` are those that are read, so they never hold it.
    null: str | None = None
    # The last two are unbounded. Standard input is given the rows of the one file.
    kind: Literal["files", "followed files", "stdin"] = "files"
    # Whether the lines are Debezium events.
    debezium: bool = False
    # Sources that have a place, counted from 1, are declared at the top of the flow in that order.
    place: int = 0


@dataclass(frozen=True)
class Sink:
    """A file of JSON Lines, or standard output if it has no path. A log is written the same whatever `changes` is."""

    path: str | None = None
    changes: bool = False
    key: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pipeline:
    source: Source
    stages: tuple[Stage, ...] = ()
    sink: Sink = Sink()


@dataclass(frozen=True)
class Filter:
    # None stands for the place of a filter that an edit has removed, or is going to add.
    condition: Expr | None


@dataclass(frozen=True)
class Derive:
    columns: Assignments


@dataclass(frozen=True)
class Select:
    columns: Assignments


@dataclass(frozen=True)
class Drop:
    columns: tuple[Column, ...]


@dataclass(frozen=True)
class Rename:
    # Each new name, with the column that gets it.
    columns: dict[str, Column]

    def name_of(self, old: str) -> str:
        return next((new for new, column in self.columns.items() if column.name == old), old)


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
class UnionOfBranches:
    """Passes the stream through two lists of stages, and unites the logs or tables that they give.

    Each list ends in a `Select`.
    """

    first: tuple[Stage, ...]
    second: tuple[Stage, ...]


@dataclass(frozen=True)
class JoinOfBranch:
    """Looks the stream's rows up in what `branch` makes of the same stream. The branch ends in a `Select`."""

    branch: tuple[Stage, ...]
    column: str
    lookup_column: str
    left: bool = False


@dataclass(frozen=True)
class Equality:
    """A part of a join's key. `other` reads the other side's columns as `name.column`."""

    first: Expr
    other: Expr
    other_first: bool = False  # Only changes the text.


@dataclass(frozen=True)
class Interval:
    """The bounds of the other side's time minus the first side's."""

    lower: timedelta
    upper: timedelta
    excludes_lower: bool = False
    excludes_upper: bool = False
    spelling: str = "between"


@dataclass(frozen=True)
class StreamJoin:
    """Joins what `first` makes of the stream to another source's pipeline, or to another branch of the same stream.

    A side ends in a `Select` if the join may have to fill its columns with nulls.
    """

    # One of the manual's kinds, in lower case. It must be the one that weir picks for this condition and these sides.
    kind: str
    # "inner", or the word after `join`.
    keeps: str
    first: tuple[Stage, ...]
    other: Pipeline | tuple[Stage, ...]
    # The condition calls the other side by this name, which is that of its `let` unless the join has `as`.
    name: str
    as_record: bool
    keys: tuple[Equality, ...]
    # The other parts of the condition. None of them is an equality.
    rest: tuple[Expr, ...] = ()
    rest_first: bool = False
    # The time column of each side, if the join goes by both sides' watermarks and is no window join.
    times: tuple[str, ...] = ()
    interval: Interval | None = None
    ttl: timedelta | None = None
    # Whether an `asof` or `latest` join meets the history of a table, and not a log or a final table.
    meets_versions: bool = False
    gives_table: bool = False
    # The key of that table, if the result has all its columns.
    table_key: tuple[str, ...] | None = None

    @property
    def has_one_source(self) -> bool:
        return isinstance(self.other, tuple)

    @property
    def left_out(self) -> list[Expr]:
        """The other side's values in the key that a join without `as` does not repeat."""
        may_lack_first = self.keeps in ("right", "full")
        return [key.other for key in self.keys if isinstance(key.first, Column) or not may_lack_first]

    @property
    def other_stages(self) -> tuple[Stage, ...]:
        return self.other if isinstance(self.other, tuple) else self.other.stages


@dataclass(frozen=True)
class Match:
    """A `match`, with the `keyBy` that it uses up."""

    pattern: Pattern
    conditions: Assignments
    results: Assignments
    keys: Assignments = field(default_factory=dict)
    # The step after a closing `not`.
    absent: str = ""
    within: timedelta | None = None
    # The column that `within` goes by.
    time: str = ""
    gaps: bool = False
    overlap: bool = False


@dataclass(frozen=True)
class SideOutput:
    """Starts a second pipeline from the stream, and leaves the stream as it is."""

    stages: tuple[Stage, ...]
    sink: Sink


@dataclass(frozen=True)
class Watermark:
    column: str
    delay: timedelta
    idle: timedelta | None = None
    advance: bool = False


@dataclass(frozen=True)
class Reorder:
    pass


@dataclass(frozen=True)
class Window:
    kind: str
    column: str
    size: timedelta | Months  # A session's gap.
    every: timedelta | Months | None = None
    offset: timedelta | None = None
    tz: str | None = None
    lateness: timedelta | None = None
    early: timedelta | None = None
    keep_latest: bool = False

    @property
    def gives_table(self) -> bool:
        return bool(self.lateness or self.early or self.keep_latest)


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
    rows: int | None = None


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


@dataclass(frozen=True)
class Sort:
    terms: tuple[SortTerm, ...]


@dataclass(frozen=True)
class Limit:
    n: int


Operator: TypeAlias = Reduce | CustomReduce | Fold | Running | Best | Dedup | TopN


@dataclass(frozen=True)
class Keyed:
    """A keyed stage, with the `keyBy` and `window` that it uses up."""

    operator: Operator
    keys: Assignments = field(default_factory=dict)
    window: Window | None = None
    ttl: timedelta | None = None
    window_first: bool = False  # Only changes the text.
    # The size of a `window count`, which stands in the place of `window`.
    count: int | None = None


Branching: TypeAlias = UnionOfBranches | JoinOfBranch | StreamJoin | SideOutput
RowByRow: TypeAlias = Filter | Derive | Select | Drop | Rename | Unnest | Join
Stage: TypeAlias = RowByRow | Union | Watermark | Reorder | Sort | Limit | Keyed | Match | Branching


def gives_each_row(operator: Operator) -> bool:
    """Whether, with no window, the operator gives a log of input rows rather than a table."""
    return isinstance(operator, Running) or operator == Dedup(last=False) or getattr(operator, "emit_rows", False)


def side_inputs(pipeline: Pipeline) -> list[Pipeline]:
    """The pipelines of other sources that `join` and `union` read."""
    stages = all_stages(pipeline.stages)
    others = [s.lookup if isinstance(s, Join) else s.other for s in stages if isinstance(s, Join | Union | StreamJoin)]
    return [other for other in others if isinstance(other, Pipeline)]


def sources(pipeline: Pipeline) -> list[Source]:
    return [pipeline.source, *(side.source for side in side_inputs(pipeline))]


def has_limit(pipeline: Pipeline) -> bool:
    return any(isinstance(stage, Limit) for stage in all_stages(pipeline.stages))


def columns_of(branch: tuple[Stage, ...]) -> list[str]:
    last = branch[-1]
    assert isinstance(last, Select)
    return list(last.columns)


def all_stages(stages: tuple[Stage, ...]) -> Iterator[Stage]:
    """The stages, and those of their branches."""
    for stage in stages:
        yield stage
        match stage:
            case UnionOfBranches(first, second):
                yield from all_stages(first + second)
            case JoinOfBranch(branch) | SideOutput(branch):
                yield from all_stages(branch)
            case StreamJoin():
                yield from all_stages(stage.first + stage.other_stages)
