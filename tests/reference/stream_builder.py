"""The start of a seeded flow: its source, what is known of its stream, and the stages that go row by row."""

from dataclasses import replace
from datetime import timedelta
from itertools import count
from random import Random

from . import model as m
from .random_data import DataPlan, random_events, random_lookup, random_plan
from .random_expressions import (
    ITEM_OF,
    SCALARS,
    Scope,
    Type,
)
from .random_operators import (
    Columns,
)
from .syntax import Assignments, Column, Literal, call

SOURCE_TYPES = {
    "int": Type.INT,
    "decimal": Type.DECIMAL,
    "float": Type.FLOAT,
    "string": Type.STRING,
    "timestamp": Type.TIME,
    "date": Type.DATE,
    "bool": Type.BOOL,
    "bytes": Type.BYTES,
    "map": Type.MAP,
    "[string]": Type.STRING_LIST,
}
OVERFLOWS_PAST_NINE = m.Filter(call("!=", call("*", Column("x"), Literal((2**63 - 1) // 9)), Literal(1)))


class StreamBuilder:
    """Adds one stage after another, tracking what the planner would know of the stream."""

    def __init__(self, seed: int, plan: DataPlan | None = None) -> None:
        self.seed = seed
        self.rng = rng = Random(seed)
        self.fresh = (f"c{number}" for number in count(1))
        self.plan = plan or random_plan(rng)
        self.source = random_events(rng, self.plan, "events")
        self.stages: list[m.Stage] = []
        self.columns = column_types(self.source)
        self.has_joined = False  # A second lookup would add the same columns.
        self.table = False
        self.key: tuple[str, ...] | None = None
        self.arrival_known = True  # A union loses it.
        self.ties_known = True  # Whether a table's rows have a known order: that of a key, even a hidden one.
        self.sorted = False  # Whether a final table is written in the order of a `sort` or a `limit`.
        self.bounded = True
        self.limited = False  # Whether a `limit` may have ended the log early.
        self.plain_bounds = False  # Whether the window columns have become like any others.
        self.counts_known = True
        self.uses_time = rng.random() < 0.65
        self.has_event_time = self.uses_time  # `ts` is still the time of a row of the source.
        self.watermarked = self.uses_time and rng.random() < 0.9
        self.wants_window = not self.watermarked or rng.random() < 0.55  # The other timed flows get TTLs.

    @property
    def windowed(self) -> bool:
        return not self.plain_bounds and all(name in self.columns for name in m.WINDOW_COLUMNS)

    @property
    def in_order(self) -> bool:
        return self.arrival_known and not self.table

    @property
    def can_be_late(self) -> bool:
        return self.watermarked and self.has_event_time and self.in_order

    @property
    def can_count_rows(self) -> bool:
        return self.in_order and not any(name in self.columns for name in m.WINDOW_COLUMNS)

    def scope(self) -> Scope:
        return Scope(self.rng, {name: kind for name, kind in self.columns.items() if name not in m.WINDOW_COLUMNS})

    def ticks(self, least: float, most: float) -> timedelta:
        """A whole number of ticks, between two multiples of the clock's step."""
        clock = self.plan.clock
        return clock.tick * self.rng.randint(int(clock.step * least), int(clock.step * most))

    def begin(self) -> None:
        rng = self.rng
        if not self.uses_time and rng.random() < 0.2:
            self.table, self.key = True, rng.choice((("k",), ("k", "g"), ("g", "k"), ("x",)))
            self.source = replace(self.source, key=self.key)
            return
        if self.plan.dirty and rng.random() < 0.5:
            self.stages.append(OVERFLOWS_PAST_NINE)
        if self.watermarked:
            self.stages.insert(rng.randint(0, len(self.stages)), self.watermark())
        if rng.random() < 0.1:
            self.add_other_source()

    def add_other_source(self) -> None:
        shuffled = m.Select(kept(self.rng.sample(list(self.columns), len(self.columns))))
        stages = (self.watermark(), shuffled) if self.watermarked else (shuffled,)
        self.stages.append(m.Union(m.Pipeline(random_events(self.rng, self.plan, "more"), stages)))
        self.arrival_known = False

    def watermark(self) -> m.Watermark:
        return m.Watermark("ts", m.ZERO if self.rng.random() < 0.3 else self.ticks(0, 2))

    def add_row_stages(self, counts: tuple[int, ...]) -> None:
        for _ in range(self.rng.choice(counts)):
            choices = [self.add_filter, self.add_derive, self.add_select] * 2 + [self.add_drop, self.add_rename]
            if self.scope().names(Type.MAP):
                choices.append(self.add_unnest_of_map)
            if self.scope().names(*ITEM_OF):
                choices += [self.add_unnest] * 2
            if self.scope().names(Type.STRING) and not self.has_joined:
                choices += [self.add_join] * 2
            if self.can_be_late:
                choices += [self.add_reorder] * 2
            self.rng.choice(choices)()

    def add_filter(self) -> None:
        scope = self.scope()
        condition = scope.expression(Type.BOOL, self.rng.randint(0, 1))
        # A second chance for each row, or too many flows would end with none.
        self.stages.append(m.Filter(call("or", condition, scope.expression(Type.BOOL, self.rng.randint(0, 2)))))

    def add_derive(self) -> None:
        made: Assignments = {}
        for _ in range(self.rng.randint(1, 2)):
            expr, kind = self.scope().any_column()
            name = self.name_for(kind, taken=list(made))
            made[name], self.columns[name] = expr, kind
            self.lose_key_if(name in (self.key or ()))
        self.stages.append(m.Derive(made))

    def name_for(self, kind: Type, taken: list[str]) -> str:
        """A new name, or at times that of a column to replace."""
        old = [name for name in self.scope().names(kind) if name != "ts" and name not in taken]
        return self.rng.choice(old) if old and self.rng.random() < 0.3 else next(self.fresh)

    def add_select(self) -> None:
        rng, scope = self.rng, self.scope()
        needed = [rng.choice(scope.names(*SCALARS))]
        if rng.random() < 0.7:
            needed += ["ts", *m.WINDOW_COLUMNS, *(self.key or ())]
        names = [name for name in self.columns if name in needed or rng.random() < 0.5]
        rng.shuffle(names)
        made, self.columns = kept(names), {name: self.columns[name] for name in names}
        if rng.random() < 0.4:
            name = next(self.fresh)
            made[name], self.columns[name] = scope.any_column()
        self.stages.append(m.Select(made))
        self.has_event_time &= "ts" in names
        self.lose_key_if(any(name not in names for name in self.key or ()))

    def keep_only(self, names: list[str]) -> None:
        self.stages.append(m.Select(kept(names)))
        self.forget_all_but(names)

    def forget_all_but(self, names: list[str]) -> None:
        self.columns = {name: self.columns[name] for name in names}
        self.has_event_time &= "ts" in names
        self.lose_key_if(any(name not in names for name in self.key or ()))

    def add_drop(self) -> None:
        needed = self.rng.choice(self.scope().names(*SCALARS))
        others = [name for name in self.columns if name != needed]
        if dropped := self.rng.sample(others, min(len(others), self.rng.randint(1, 3))):
            self.stages.append(m.Drop(tuple(map(Column, dropped))))
            self.forget_all_but([name for name in self.columns if name not in dropped])

    def add_rename(self) -> None:
        """Gives a column a new name. At times another of its type takes the old one, or the two swap."""
        rng, scope = self.rng, self.scope()
        names = [name for name in scope.columns if name != "ts"]
        if not names:
            return
        old, new = rng.choice(names), next(self.fresh)
        other = rng.choice([name for name in names if self.columns[name] is self.columns[old]])
        columns = {new: Column(old)}
        if other != old and rng.random() < 0.6:
            columns = {rng.choice((new, other)): Column(old), old: Column(other)}
        self.stages.append(stage := m.Rename(columns))
        self.columns = {stage.name_of(name): kind for name, kind in self.columns.items()}
        self.key = self.key and tuple(map(stage.name_of, self.key))

    def lose_key_if(self, lost: bool) -> None:
        self.key = None if lost else self.key

    def add_unnest(self) -> None:
        name = self.rng.choice(self.scope().names(*ITEM_OF))
        self.stages.append(m.Unnest(name))
        self.columns[name] = ITEM_OF[self.columns[name]]
        self.key = None

    def add_unnest_of_map(self) -> None:
        name, key, value = self.rng.choice(self.scope().names(Type.MAP)), next(self.fresh), next(self.fresh)
        self.stages += [m.Unnest(name), m.Derive({key: Column(f"{name}.key"), value: Column(f"{name}.value")})]
        self.columns |= {name: Type.RECORD, key: Type.STRING, value: Type.INT}
        self.key = None

    def add_join(self) -> None:
        lookup = random_lookup(self.rng, f"words_{next(self.fresh)}")
        name = self.rng.choice(self.scope().names(Type.STRING))
        self.has_joined = True
        self.key = None
        self.stages.append(m.Join(m.Pipeline(lookup), name, "word", left=self.rng.random() < 0.5))
        self.columns |= {name: kind for name, kind in column_types(lookup).items() if name != "word"}

    def add_reorder(self) -> None:
        self.drop_null_times()
        self.stages.append(m.Reorder())

    def drop_null_times(self) -> None:
        """The language only says what a null time does in a window."""
        if self.plan.dirty:
            self.stages.append(m.Filter(call("is not null", Column("ts"))))


def kept(names: list[str]) -> Assignments:
    return {name: Column(name) for name in names}


def column_types(source: m.Source) -> Columns:
    return {name: SOURCE_TYPES[kind.partition("(")[0]] for name, kind in source.schema.items()}
