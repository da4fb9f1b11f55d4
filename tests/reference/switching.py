"""Says what a flow should give when it takes over, half way through its input, from the flow that it was edited from.

It is what the edited flow would give if it had run all along, with two exceptions that the manual names. The filters
and limits of a log and the watermark's delay apply "from now on", so the earlier flow decided those for the first half.
And a stage or an aggregate whose verdict is `new` starts empty, from the rows still to come.
"""

from dataclasses import dataclass, field, replace
from datetime import timedelta

from . import model as m
from .flow_text import Part
from .interpreter import Interpreter
from .joins import Side
from .records import Record
from .shrink import keep_lines
from .syntax import Aggregate, Call, Column, Expr, call

# A column that says whether a row is one that the edited flow reads.
IS_LATER = "_is_later"


@dataclass(frozen=True)
class Verdicts:
    """What weir says of the edited flow, in the order in which it says so."""

    lines: tuple[tuple[str, Part], ...] = ()
    # The name of each aggregate that is new in a stage which is kept.
    new_aggregates: tuple[tuple[str, Part], ...] = ()

    def of(self, part: Part) -> list[str]:
        """A part that stores two things has two verdicts, if those differ."""
        # Two stages can be equal and still have different verdicts, so this goes by identity.
        return [verdict for verdict, other in self.lines if other is part]


@dataclass
class Switching(Interpreter):
    # The position of the first line that the edited flow reads.
    half: int = 0
    # None in the run of the earlier flow.
    earlier: "Switching | None" = None
    verdicts: Verdicts = field(default_factory=Verdicts)
    # Whether a windowed table still has its closed windows, to fill a new stage with.
    has_closed_windows: bool = False
    # For each filter, in the order in which they ran: whether each row of the first half passed.
    passed: list[list[bool]] = field(default_factory=list)
    delays: list[timedelta] = field(default_factory=list)
    # For each `limit`, in the order in which they ran: how many rows of the first half it gave.
    given: list[int] = field(default_factory=list)

    def read(self, source: m.Source) -> list[Record]:
        # Such a source goes on from its position, and only the table that its `key:` makes starts empty.
        if "new" in self.verdicts.of(source):
            source = keep_lines(m.Pipeline(source), lambda number: number >= self.half).source
        return super().read(source)

    def apply(self, stage: m.Stage, records: list[Record]) -> list[Record]:
        if isinstance(stage, m.Watermark):
            self.delays.append(stage.delay)
        if isinstance(stage, m.Limit):
            self.given.append(min(stage.n, len(self.of_first_half(records))))
        if new_aggregates := [name for name, part in self.verdicts.new_aggregates if part is stage]:
            assert isinstance(stage, m.Keyed)
            return self.with_new_aggregates(stage, new_aggregates, records)
        match stage, self.verdicts.of(stage):
            # The stages of its sides have their own verdicts, so `joined` and `united_tables` see to its own.
            case m.StreamJoin() | m.UnionOfBranches(), _:
                return super().apply(stage, records)
            # A watermark has no verdict of its own.
            case m.Watermark(column), _ if self.is_read_differently(column):
                return self.starting_empty(stage, records)
            case _ if self.has_closed_windows and any(record.in_windowed_table for record in records):
                return super().apply(stage, records)
            # With `rows`, the first verdict is for each `lag`, and the second for the aggregates of the frame.
            case m.Keyed(m.Running(aggregates, rows=int())), [of_lags, of_frame] if of_lags != of_frame:
                names = [name for name, it in aggregates.items() if (of_lags if _is_lag(it) else of_frame) == "new"]
                return self.with_new_aggregates(stage, names, records)
            # The first verdict is for the rows that `over` holds back, and the second for the aggregates.
            case m.Keyed(m.Running()) | m.Match(), ["kept", "new"]:
                return self.starting_empty(stage, self.reorder(records))
            case m.Keyed(m.Running()), ["new", "kept"]:
                return super().apply(stage, self.starting_empty(m.Reorder(), records))
            # A window's results are made anew from what is kept: a session's rows, or the panes of a `hop`.
            case m.Keyed(window=m.Window()), ["kept", "new", *_]:
                return super().apply(stage, records)
            case m.Keyed(m.Fold()), ["kept", "new"]:
                return self.fold_with_new_table(stage, records)
            case _, verdicts if "new" in verdicts:
                return self.starting_empty(stage, records)
        return super().apply(stage, records)

    def joined(self, join: m.StreamJoin, first: Side, other: Side) -> list[Record]:
        if "new" not in self.verdicts.of(join):
            return super().joined(join, first, other)
        first, other = (replace(side, records=self.of_second_half(side.records)) for side in (first, other))
        return super().joined(join, first, other)

    def united_tables(self, union: m.UnionOfBranches, records: list[Record]) -> list[Record]:
        lost = self.of_first_half(records) if "new" in self.verdicts.of(union) else []
        return super().united_tables(union, [record for record in records if record not in lost])

    def limit(self, stage: m.Limit, records: list[Record]) -> list[Record]:
        if not self.earlier or self.shape.table or "new" in self.verdicts.of(stage):
            return super().limit(stage, records)
        so_far = self.earlier.given[len(self.given) - 1]
        return self.of_first_half(records)[:so_far] + self.of_second_half(records)[: max(0, stage.n - so_far)]

    def is_read_differently(self, column: str) -> bool:
        old, new = (self.earlier or self).source, self.source
        return (old.null, old.schema[column]) != (new.null, new.schema[column])

    def starting_empty(self, stage: m.Stage, records: list[Record]) -> list[Record]:
        # A later stage that is kept still counts what the first half gave.
        first_half = self.of_first_half(super().apply(stage, self.of_first_half(records)))
        return first_half + super().apply(stage, self.of_second_half(records))

    def with_new_aggregates(self, stage: m.Keyed, names: list[str], records: list[Record]) -> list[Record]:
        operator = stage.operator
        assert isinstance(operator, m.Reduce | m.Running)
        aggregates = {name: _of_later_rows(it) if name in names else it for name, it in operator.aggregates.items()}
        marked = [replace(it, row=it.row | {IS_LATER: it.position >= self.half}) for it in records]
        results = super().apply(replace(stage, operator=replace(operator, aggregates=aggregates)), marked)
        return [replace(it, row={name: it.row[name] for name in it.row if name != IS_LATER}) for it in results]

    def fold_with_new_table(self, stage: m.Keyed, records: list[Record]) -> list[Record]:
        """Each key's state is kept, but a key is in the table only once it has had another row."""
        later = super().apply(m.Derive(stage.keys), self.of_second_half(records))
        keys = [[record.row[name] for name in stage.keys] for record in (self.on_time(later) if stage.ttl else later)]
        return [record for record in super().apply(stage, records) if [record.row[name] for name in stage.keys] in keys]

    def of_second_half(self, records: list[Record]) -> list[Record]:
        return [record for record in records if record.position >= self.half]

    def of_first_half(self, records: list[Record]) -> list[Record]:
        """The rows that a log had when the earlier flow stopped."""
        return [record for record in records if record.position < self.half and not record.in_windowed_table]

    def delay(self, stage: m.Watermark, record: Record) -> timedelta:
        if self.earlier and record.position < self.half:
            return self.earlier.delays[len(self.delays) - 1]
        return stage.delay

    def filter(self, stage: m.Filter, records: list[Record]) -> list[Record]:
        passes = [bool(Interpreter.filter(self, stage, [record])) for record in records]
        count = len(self.of_first_half(records))
        # If other rows come here than before, nothing further on may be kept, so it does not matter which pass.
        if self.earlier and len(before := self.earlier.passed[len(self.passed)]) == count:
            passes[:count] = before
        self.passed.append(passes[:count])
        return [record for record, passing in zip(records, passes, strict=True) if passing]


def _is_lag(expr: Expr) -> bool:
    return (
        any(map(_is_lag, expr.args)) if isinstance(expr, Call) else isinstance(expr, Aggregate) and expr.name == "lag"
    )


def _of_later_rows(expr: Expr) -> Expr:
    match expr:
        case Aggregate(where=where):
            return replace(expr, where=Column(IS_LATER) if where is None else call("and", where, Column(IS_LATER)))
        case Call(args=args):
            return replace(expr, args=tuple(map(_of_later_rows, args)))
    return expr


def switched_outputs(
    old: m.Pipeline, new: m.Pipeline, half: int, verdicts: Verdicts, *, has_closed_windows: bool
) -> dict[m.Sink, list[Record]]:
    # A signal stops the first run over standard input, so that input has not ended.
    first_run = half if old.source.kind == "files" else 0
    earlier = Switching(first_run=first_run, half=half)
    earlier.run(old)
    return Switching(
        first_run=first_run, half=half, earlier=earlier, verdicts=verdicts, has_closed_windows=has_closed_windows
    ).outputs_of(new)
