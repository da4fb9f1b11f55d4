"""Seeded flows around a join or a `match`, with other stages before and after it.

A flow is drawn again until it has some output and its joins have some pairs, and until the interpreter can work that
out in little time.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random

from . import model as m
from .interpreter import Result, interpret
from .ordered_builder import Promises
from .random_conditions import overflowing
from .random_data import CLOCKS, DataPlan
from .random_expressions import Type
from .random_joins import FORMS, JoinBuilder, UnfitError, needs_time
from .random_operators import Columns
from .random_patterns import random_match
from .records import TooMuchWorkError
from .syntax import Column, Literal, call

# The form and the word of each join that there is.
JOINS = [(name, word) for name, form in FORMS.items() for word in form.words]
# The options of a `match` that change what it means.
MATCHES = [
    *[(), ("overlap",), ("gaps",), ("gaps", "overlap")],
    *[("within", *more) for more in ((), ("overlap",), ("gaps",), ("not",), ("not", "gaps"), ("not", "overlap"))],
]
ATTEMPTS = 2000


@dataclass(frozen=True)
class JoiningCase:
    pipeline: m.Pipeline
    result: Result
    # Whether the manual fixes the order of the output.
    ordered: bool
    promises: Promises
    # The type of each column that the flow has anywhere.
    types: Columns

    def result_of(self, pipeline: m.Pipeline) -> Result:
        """`pipeline` is this case's, or one with less data."""
        return self.result if pipeline is self.pipeline else interpret(pipeline)


def joining_flow(seed: int, form: str, word: str, *, large: bool = False) -> JoiningCase:
    return _draw(Random(f"{form} {word} {seed}"), lambda builder: builder.joining(form, word), large=large)


def matching_flow(seed: int, options: tuple[str, ...], *, large: bool = False) -> JoiningCase:
    return _draw(Random(f"{options} {seed}"), lambda builder: builder.matching(options), large=large)


def resumable_joining_flow(seed: int) -> tuple[m.Pipeline, Columns]:
    """A flow of one source whose join or `match` gives a log, and of whose rows it is known which run writes them."""
    case = _draw(Random(seed), JoiningBuilder.resumable_log, large=False)
    return case.pipeline, case.types


def _draw(rng: Random, build: Callable[["JoiningBuilder"], None], *, large: bool) -> JoiningCase:
    for _ in range(ATTEMPTS):
        plan = DataPlan(rng.choice(CLOCKS), rng.choice(("csv", "jsonl")), False, rng.random() < 0.15, large=large)
        builder = JoiningBuilder(rng.getrandbits(32), plan)
        with suppress(UnfitError, TooMuchWorkError):
            build(builder)
            pipeline = builder.finished()
            result = interpret(pipeline)
            enough = 20 if large else 0 if rng.random() < 0.03 else 3
            if min([len(result.rows), *result.pairs_met]) >= enough:
                return JoiningCase(
                    pipeline, result, builder.in_order, builder.promises, builder.columns | builder.types
                )
    raise UnfitError("no flow was found")


class JoiningBuilder(JoinBuilder):
    def joining(self, name: str, word: str) -> None:
        rng, form = self.rng, FORMS[name]
        self.start(uses_time=needs_time(form) or rng.random() < 0.35)
        if not self.plan.large:
            self.add_earlier_stage()
        self.add_stream_join(form, word)
        if not self.plan.large and rng.random() < 0.3:
            self.add_row_stages((0, 0, 1))
            self.add_any_join()
        self.add_later_stages()

    def matching(self, options: tuple[str, ...]) -> None:
        self.start(uses_time="within" in options or self.rng.random() < 0.2)
        self.add_watermark()
        if not self.plan.large:
            self.add_earlier_stage()
            if self.time_column == "ts" and self.rng.random() < 0.1:
                self.add_windows(self.closing_window())
        self.add_match(options)
        if not self.plan.large and self.rng.random() < 0.1:
            self.add_any_join()
        self.add_later_stages()

    def resumable_log(self) -> None:
        rng = self.rng
        if self.plan.dirty:
            raise UnfitError("a rejected line would not count as read")
        self.uses_time = rng.random() < 0.7
        rows = [line for file in self.source.files for line in file]
        self.start_at(replace(self.source, files=[rows], kind="stdin"))
        self.add_watermark()
        self.add_filter()
        if rng.random() < 0.35:
            self.add_match(rng.choice(MATCHES))
        else:
            form = FORMS[rng.choice(("logs", "ttl", "interval", "interval", "asof", "latest"))]
            self.add_stream_join(form, rng.choice(form.words), own_source=0)
        if not (self.in_order and self.placed) or any(
            isinstance(s, m.Keyed | m.Reorder) for s in m.all_stages(tuple(self.stages))
        ):
            raise UnfitError("the sides must be made row by row, and the result must have a known place")
        self.watermarked = self.has_event_time = False
        self.add_row_stages((0, 1))
        if rng.random() < 0.3:
            self.add_operator("reduce", None)

    def start(self, *, uses_time: bool) -> None:
        """Standard input has no end as far as the planner knows, so a join of equalities with it is no lookup."""
        rng, source = self.rng, self.source
        self.uses_time = uses_time
        self.promises.can_grow = not uses_time
        if rng.random() < 0.6:
            rows = [line for file in source.files for line in file]
            source = replace(source, files=[rows], kind="stdin" if rng.random() < 0.5 else "files")
        self.start_at(source)
        if source.kind == "files" and not uses_time and rng.random() < 0.2:
            self.read_as_table(versioned=False)
        if rng.random() < 0.5:
            self.add_watermark()

    def add_earlier_stage(self) -> None:
        chance = self.rng.random()
        if chance < 0.12:
            self.add_any_join()
        elif chance < 0.2 and self.can_fork:
            self.add_watermark()
            self.add_union_of_row_branches(own_watermarks=False)
        elif chance < 0.25 and self.bounded and not self.table:
            self.add_watermark()
            self.add_other_source()
            self.has_one_source = self.placed = self.paced = self.is_raw = self.promises.can_grow = False

    def add_any_join(self) -> None:
        form = self.rng.choice([form for form in FORMS.values() if self.uses_time or not needs_time(form)])
        self.add_stream_join(form, self.rng.choice(form.words))

    def add_later_stages(self) -> None:
        rng = self.rng
        self.add_row_stages((0, 0, 1))
        if self.can_fork and rng.random() < 0.15:
            self.add_union_of_row_branches(own_watermarks=False)
        if self.in_order and rng.random() < 0.08:
            self.add_match(rng.choice([found for found in MATCHES if self.time_column or "within" not in found]))
        for _ in range(rng.choice((0, 0, 0, 1, 1, 2))):
            if not (self.table or self.arrival_known) and rng.random() < 0.3:
                self.add_top_n_without_ties()
            else:
                self.add_keyed()
        if rng.random() < 0.05:
            self.add_union_of_tables()
        self.add_ordering(0.12)

    def add_match(self, options: tuple[str, ...]) -> None:
        rng, time = self.rng, self.time_column
        if not self.in_order or ("within" in options and not time):
            raise UnfitError("the rows have no known order, or no time")
        keys = self.next_keys()
        stage, results = random_match(self.scope(), self.fresh, closes_with_not="not" in options)
        stage = replace(stage, keys=keys, gaps="gaps" in options, overlap="overlap" in options)
        if "within" in options:
            stage = replace(stage, within=self.ticks(0.5, 6), time=time)
            self.placed &= self.paced
        if self.plan.dirty and "x" in self.scope().names(Type.INT) and rng.random() < 0.4:
            step, condition = rng.choice(list(stage.conditions.items()))
            failing = call("and", overflowing(Column("x"), Literal(3)), condition)
            stage = replace(stage, conditions=stage.conditions | {step: failing})
            # The manual does not say on which rows a step is tried.
            self.promises.counts = False
        self.stages.append(stage)
        self.columns = {name: self.columns[name] for name in keys} | results
        self.key = None
        self.placed &= self.has_one_source
        self.has_event_time = self.watermarked = self.is_raw = self.paced = self.promises.can_grow = False
