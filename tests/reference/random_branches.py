"""Seeded flows in which a stream has several readers: unions and joins of its own branches, and several sinks."""

import copy
from dataclasses import replace
from datetime import timedelta
from random import Random

from . import model as m
from .random_data import CLOCKS, EXTREME_CLOCKS, Clock, DataPlan
from .random_expressions import SCALARS, Scope, Type
from .random_flows import WINDOW_KINDS, Builder
from .random_operators import Columns
from .stream_builder import kept
from .syntax import Assignments, Column, Literal

# More would make the rows too many, since each can double them.
MOST_FORKS = 2
# With `advance`, a test waits as long as its windows last, so they must be short.
FAST_CLOCK = Clock("2024-05-01T00:00:00Z", timedelta(milliseconds=5), 4)
IDLE = timedelta(milliseconds=100)


def branching_flow(seed: int) -> m.Pipeline:
    rng = Random(f"plan {seed}")
    extreme = rng.random() < 0.5
    clock = rng.choice(EXTREME_CLOCKS if extreme and rng.random() < 0.7 else CLOCKS)
    plan = DataPlan(clock, rng.choice(("csv", "jsonl")), hot=False, dirty=rng.random() < 0.1, extreme=extreme)
    return BranchingBuilder(seed, plan).flow()


def idle_flow(seed: int) -> m.Pipeline:
    return BranchingBuilder(seed, DataPlan(FAST_CLOCK, "jsonl", hot=False, dirty=False)).idle_flow()


def resumable_flow(seed: int) -> tuple[m.Pipeline, Columns]:
    """A flow that can be stopped half way through its one file or stream, and the types of all its columns."""
    rng = Random(f"plan {seed}")
    plan = DataPlan(rng.choice(CLOCKS), rng.choice(("csv", "jsonl")), hot=False, dirty=False)
    builder = BranchingBuilder(seed, plan, resumable=True)
    pipeline = builder.flow()
    rows = [line for file in pipeline.source.files for line in file]
    # The end of a file would close every window, whereas a signal leaves them open.
    source = replace(pipeline.source, files=[rows], kind="stdin" if builder.uses_time else "files")
    return replace(pipeline, source=source), builder.columns | builder.types


class BranchingBuilder(Builder):
    def __init__(self, seed: int, plan: DataPlan, *, resumable: bool = False) -> None:
        super().__init__(seed, plan)
        self.forks = 0
        # Every column that a stage has seen so far, with the type that it had first. Branches share this.
        self.types: Columns = {}
        # Such a flow reads one source once, so it has no union with another, and no lookup of its own rows.
        self.resumable = resumable
        if resumable:
            self.uses_time = self.has_event_time = self.watermarked = self.rng.random() < 0.45
            self.bounded = not self.uses_time

    def scope(self) -> Scope:
        self.types.update(self.columns | self.types)
        return super().scope()

    def add_other_source(self) -> None:
        if not self.resumable:
            super().add_other_source()

    def next_window(self) -> m.Window | None:
        window = super().next_window()
        # The language does not say when a roll-up is written, and so which of two runs writes it.
        return None if self.resumable and window and window.column != "ts" else window

    @property
    def can_count_rows(self) -> bool:
        """If the input does not end between two runs, a `limit` that ends its log is no place to go on from."""
        return super().can_count_rows and (self.bounded or not self.limited)

    def add_limit(self) -> None:
        super().add_limit()
        # Other sinks may read on, and the model does not know how far that moves this log's watermark.
        self.watermarked = False
        self.has_event_time &= self.bounded

    def flow(self) -> m.Pipeline:
        rng = self.rng
        if self.watermarked and rng.random() < 0.25:
            self.add_union_of_branches(own_watermarks=True)
        else:
            self.begin()
        for _ in range(rng.randint(1, 3)):
            self.add_row_stages((0, 0, 1))
            if self.can_fork and rng.random() < (0.2 if self.resumable else 0.7):
                joins = not self.resumable and rng.random() < 0.25
                (self.add_join_of_branch if joins else self.add_union_of_branches)()
            if rng.random() < 0.3:
                self.add_side_output()
            self.add_ordering(0.08)
            if rng.random() < 0.12:
                self.add_union_of_tables()
            if rng.random() < 0.75:
                self.add_keyed()
        self.add_ordering(0.15)
        self.add_row_stages((0, 0, 1))
        return m.Pipeline(self.source, tuple(self.stages), self.sink(None))

    def idle_flow(self) -> m.Pipeline:
        """A followed file, a second one that stays empty, and a stage that waits for the watermark."""
        rng = self.rng
        self.uses_time = self.has_event_time = self.watermarked = True
        rows = [line for file in self.source.files for line in file]
        busy = replace(self.source, files=[rows], kind="followed files")
        quiet = replace(busy, name="quiet", files=[[]])
        advance = rng.random() < 0.5
        ours, theirs = (replace(self.watermark(), idle=IDLE, advance=advance) for _ in range(2))
        self.source = busy
        self.stages.append(ours)
        if rng.random() < 0.25:
            self.source = replace(busy, files=[[], rows])
        else:
            self.stages.append(m.Union(m.Pipeline(quiet, (theirs,))))
        if rng.random() < 0.4:
            # The clock decides when held rows go on, and so their place in a union. These branches hold none.
            self.watermarked = False
            self.add_union_of_row_branches(own_watermarks=False)
            self.watermarked = True
        self.add_row_stages((0, 1))
        if self.has_event_time and rng.random() < 0.7:
            self.add_operator(rng.choice(("reduce", "reduce", "best", "topN", "dedup")), self.closing_window())
        elif self.has_event_time:
            self.add_reorder()
        return m.Pipeline(self.source, tuple(self.stages))

    @property
    def can_fork(self) -> bool:
        """The language does not say which line of the source brings about the result of a roll-up."""
        windows = [stage.window for stage in self.stages if isinstance(stage, m.Keyed) and stage.window]
        return self.can_unite and self.forks < MOST_FORKS and all(window.column == "ts" for window in windows)

    @property
    def can_unite(self) -> bool:
        """Nor does it say where the rows stand that the end of a `limit`, or of an earlier run, gives out."""
        holds_rows = any(isinstance(s, m.Sort) or (isinstance(s, m.Keyed) and s.count) for s in self.stages)
        return self.in_order and not (self.limited or holds_rows)

    def branch(self) -> "BranchingBuilder":
        """A builder that goes on from this stream, with stages of its own."""
        branch = copy.copy(self)
        branch.stages, branch.columns = [], dict(self.columns)
        return branch

    def sink(self, path: str | None) -> m.Sink:
        rng = self.rng
        if not self.table:
            return m.Sink(path)
        # Of the rows that share a sink's own key, it holds the last in the table's order.
        names = self.scope().names(*SCALARS) if self.ties_known else []
        key = rng.sample(names, min(len(names), rng.choice((0, 1, 1, 1, 2))))
        return m.Sink(path, changes=rng.random() < 0.75, key=tuple(key))

    def add_side_output(self) -> None:
        branch = self.branch()
        branch.add_row_stages((0, 1))
        if self.rng.random() < 0.6:
            branch.add_keyed()
            branch.add_row_stages((0, 1))
        branch.add_ordering(0.2)
        self.stages.append(m.SideOutput(tuple(branch.stages), branch.sink(f"{next(self.fresh)}.jsonl")))

    def add_join_of_branch(self) -> None:
        """The lookup is a table with one row for each key, or a log with a few."""
        rng, branch = self.rng, self.branch()
        column = rng.choice(self.scope().names(*SCALARS))
        if rng.random() < 0.5:
            branch.add_filter()
        if rng.random() < 0.6 or self.windowed:
            aggregate, kind = branch.scope().aggregate(("count", "sum", "min", "max", "first", "last"))
            name = next(self.fresh)
            branch.stages.append(m.Select(kept(self.scope().names(*Type))))
            branch.stages.append(m.Keyed(m.Reduce({name: aggregate}), kept([column])))
            branch.columns = {column: self.columns[column], name: kind}
        else:
            branch.stages.append(m.Keyed(m.Dedup(last=False), kept([column, rng.choice(self.scope().names(*SCALARS))])))
        key, added = next(self.fresh), next(self.fresh)
        shown = rng.choice([name for name in branch.scope().names(*SCALARS) if name != column] or [column])
        branch.stages.append(m.Select({key: Column(column), added: Column(shown)}))
        self.stages.append(m.JoinOfBranch(tuple(branch.stages), column, key, left=rng.random() < 0.5))
        self.columns[added] = branch.columns[shown]
        self.forks += 1

    def add_union_of_branches(self, *, own_watermarks: bool = False) -> None:
        if self.has_event_time and self.rng.random() < 0.3:
            self.add_union_of_windows(own_watermarks=own_watermarks)
        else:
            self.add_union_of_row_branches(own_watermarks=own_watermarks)

    def two_branches(self, *, own_watermarks: bool) -> list["BranchingBuilder"]:
        branches = [self.branch(), self.branch()]
        for branch in branches:
            if self.rng.random() < 0.4:
                branch.add_filter()
            if own_watermarks:
                branch.stages.append(self.watermark())
        return branches

    def add_union_of_row_branches(self, *, own_watermarks: bool) -> None:
        branches = self.two_branches(own_watermarks=own_watermarks)
        for branch in branches:
            for _ in range(self.rng.choice((0, 1, 1, 2))):
                branch.add_stage_that_keeps_columns()
        self.unite(branches, {name: kind for name, kind in self.columns.items() if kind in SCALARS})

    def add_stage_that_keeps_columns(self) -> None:
        choices = [self.add_filter, self.add_derive]
        if "tags" in self.scope().names(Type.STRING_LIST):
            choices.append(self.add_unnest)
        if self.can_be_late:
            choices += [self.add_reorder] * 2
        if not self.windowed:
            choices += [lambda: self.add_operator("running", None)] * 2
        self.rng.choice(choices)()

    def add_union_of_windows(self, *, own_watermarks: bool) -> None:
        branches = self.two_branches(own_watermarks=own_watermarks)
        for branch in branches:
            branch.add_operator(self.rng.choice(("reduce", "reduce", "best", "topN")), self.closing_window())
        # The language does not say when a later stage writes what it makes of each window. So that result has no
        # known place in a second union, and either of two runs might write it.
        if self.rng.random() < 0.3 and not self.resumable:
            self.unite(branches, dict.fromkeys(m.WINDOW_COLUMNS, Type.TIME))
            self.forks = MOST_FORKS
        else:
            end = next(self.fresh)
            for branch in branches:
                branch.stages.append(m.Derive({end: Column("window_end")}))
            self.unite(branches, {end: Type.TIME})
        self.has_event_time = False

    def add_union_of_tables(self) -> None:
        """One side may be a log. The sides give few columns, so that many of their rows are alike."""
        rng = self.rng
        branches = self.two_branches(own_watermarks=False)
        for branch in rng.sample(branches, rng.randint(0 if self.table else 1, 2)):
            if branch.windowed:
                branch.keep_only(list(branch.scope().columns))
            branch.add_operator(rng.choice(("reduce", "best", "topN")) if self.in_order else "reduce", None)
        kinds = [kind for kind in SCALARS if all(branch.scope().names(kind) for branch in branches)]
        shared = {next(self.fresh): kind for kind in [Type.INT, *rng.sample(kinds, min(len(kinds), 2))]}
        for branch, names in zip(branches, (list(shared), rng.sample(list(shared), len(shared))), strict=True):
            branch.stages.append(m.Select({name: branch.scope().simple(shared[name]) for name in names}))
        self.stages.append(m.UnionOfBranches(*(tuple(branch.stages) for branch in branches)))
        self.columns, self.table, self.key = shared, True, None
        self.ties_known = self.has_event_time = False

    def closing_window(self) -> m.Window:
        """A window whose result is a log."""
        return replace(self.window("ts", self.rng.choice(WINDOW_KINDS)), lateness=None, early=None, keep_latest=False)

    def unite(self, branches: list["BranchingBuilder"], shared: Columns) -> None:
        """Each branch gives the shared columns, its own number, and a value that it has computed."""
        side, value = next(self.fresh), next(self.fresh)
        for number, branch in enumerate(branches):
            columns: Assignments = kept(list(shared))
            columns |= {side: Literal(number), value: branch.newest_int()}
            branch.stages.append(m.Select(columns))
        first, second = (tuple(branch.stages) for branch in branches)
        self.stages.append(m.UnionOfBranches(first, second))
        self.columns = shared | {side: Type.INT, value: Type.INT}
        self.forks += 1

    def newest_int(self) -> Column | Literal:
        names = self.scope().names(Type.INT)
        return Column(names[-1]) if names else Literal(0)
