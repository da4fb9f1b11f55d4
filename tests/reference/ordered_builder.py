"""A builder of flows that also tracks how much the manual promises of its stream's order and watermark.

A join's order rests on where its sides' rows stand in their sources, and the manual does not say that for the result of
every stage. The flags here only ever go from true to false, except where a stage gives an order of its own.
"""

from dataclasses import dataclass, replace
from typing import Self

from . import model as m
from .random_branches import BranchingBuilder
from .random_data import DataPlan
from .random_expressions import SCALARS
from .random_operators import Columns


@dataclass
class Promises:
    """What holds for a whole flow. All its builders share this."""

    # Whether the model can say how many rows are late, and how many are rejected.
    counts: bool = True
    # Whether a log comes in the same order under all settings, even if the model does not know which.
    one_order: bool = True
    # Whether a second run, over sources that have grown, adds just what one run would have given.
    can_grow: bool = True


class OrderedBuilder(BranchingBuilder):
    def __init__(self, seed: int, plan: DataPlan) -> None:
        super().__init__(seed, plan)
        self.promises = Promises()
        self.has_joined = True
        self.start_at(self.source)

    def start_at(self, source: m.Source) -> None:
        self.source, self.stages = source, []
        self.table, self.key = bool(source.key), source.key or None
        self.arrival_known = True
        self.limited = self.plain_bounds = False
        self.has_event_time, self.watermarked = self.uses_time, False
        # Whether a `watermark` may still follow.
        self.is_raw = not source.key
        self.has_one_source, self.bounded = True, source.kind == "files"
        # Whether each row has a known position, and whether the watermark at each position is known.
        self.placed = self.paced = True
        # Whether a table's rows have a known order, for ties, and whether `key` is what a sink goes by.
        self.ties_known = self.key_known = True

    def branch(self) -> Self:
        branch = super().branch()
        assert isinstance(branch, type(self))
        return branch

    @property
    def time_column(self) -> str:
        """The column that a join or a `match` sees a watermark on, if there is one."""
        if self.table or not self.watermarked:
            return ""
        return "window_end" if self.windowed else "ts" if self.has_event_time else ""

    @property
    def can_fork(self) -> bool:
        return self.can_unite and not self.windowed and self.forks < 2

    def add_watermark(self) -> None:
        if self.is_raw and self.uses_time:
            self.stages.append(self.watermark())
            self.watermarked, self.is_raw = True, False

    def next_window(self) -> m.Window | None:
        return super().next_window() if self.watermarked or self.bounded else None

    def add_reorder(self) -> None:
        super().add_reorder()
        self.placed &= self.paced

    def add_operator(self, kind: str, window: m.Window | None, count: int | None = None) -> None:
        if kind in ("best", "topN") and self.table and not self.ties_known:
            self.add_top_n_without_ties()
            return
        if kind == "running" and self.plan.large:
            # The interpreter would take quadratic time.
            return
        was_windowed = self.windowed
        # Two runs read several sources in another order than one run does.
        self.promises.can_grow &= self.has_one_source or self.table
        super().add_operator(kind, window, count)
        stage = self.stages[-1]
        assert isinstance(stage, m.Keyed)
        if not self.paced:
            # What has expired at the end depends on how far the watermark has come.
            self.stages[-1] = replace(stage, ttl=None)
        if window or (isinstance(stage.operator, m.Running) and stage.operator.over):
            self.placed &= self.paced
        self.placed &= not was_windowed
        self.paced &= not (window or count)
        self.ties_known = self.key_known = True
        self.is_raw = False
        self.promises.can_grow &= not (window or count)

    def add_top_n_without_ties(self) -> None:
        stages = len(self.stages)
        super().add_top_n_without_ties()
        if len(self.stages) > stages:
            self.key_known, self.is_raw = True, False

    def add_sort(self, terms: tuple[m.SortTerm, ...]) -> None:
        super().add_sort(terms)
        self.placed = self.paced = self.is_raw = False
        # Each run sorts only the rows of a log that are new to it.
        self.promises.can_grow &= self.table

    def add_limit(self) -> None:
        super().add_limit()
        self.placed = self.paced = self.is_raw = False
        self.promises.counts &= self.table
        self.promises.can_grow &= self.table or self.has_one_source

    def add_union_of_tables(self) -> None:
        super().add_union_of_tables()
        self.is_raw = False

    def rename(self, old: str) -> None:
        self.lose_key_if(old in (self.key or ()))
        self.key_known &= not self.table
        super().rename(old)

    def unite(self, branches: list[BranchingBuilder], shared: Columns) -> None:
        super().unite(branches, shared)
        self.placed = self.has_one_source and all(isinstance(b, OrderedBuilder) and b.placed for b in branches)
        self.arrival_known &= self.placed
        self.is_raw = False

    def finished(self) -> m.Pipeline:
        sink = m.Sink()
        if self.table and self.rng.random() < 0.75:
            if not self.key_known:
                # With every column in the sink's key, it does not matter by which the table knows its rows.
                self.keep_only(self.scope().names(*SCALARS))
            sink = m.Sink(changes=True, key=() if self.key_known else tuple(self.columns))
        return m.Pipeline(self.source, tuple(self.stages), sink)
