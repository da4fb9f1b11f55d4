"""Seeded flows: chains of stages that are well typed and have exactly one right answer."""

from dataclasses import dataclass, replace
from datetime import timedelta

from . import model as m
from .random_expressions import (
    COLLECTING,
    ORDER_DEPENDENT,
    ORDER_FREE,
    SCALARS,
    SKETCHES,
    SORTABLE,
    Type,
)
from .random_operators import (
    Columns,
    random_aggregates,
    random_best,
    random_custom_reduce,
    random_fold,
    random_terms,
    random_top_n,
)
from .stream_builder import StreamBuilder, kept
from .syntax import Assignments, Column, Months

WINDOW_KINDS = ("tumble", "hop", "cumulate", "session", "session")


@dataclass(frozen=True)
class Case:
    """A flow with its data, and what is promised of its output."""

    seed: int
    pipeline: m.Pipeline
    columns: tuple[str, ...]
    table: bool
    key: tuple[str, ...] | None  # A table's key, if all of it shows in the output.
    ordered: bool
    sorted: bool  # Whether it is a table that comes from `sort` or `limit`.
    uses_time: bool
    reads_rejects: bool
    # Whether the model can say how many rows are late, and how many are rejected.
    counts_known: bool


def random_case(seed: int) -> Case:
    return Builder(seed).build()


class Builder(StreamBuilder):
    """Adds the stages with state: keyed ones, windows, `sort` and `limit`."""

    def build(self) -> Case:
        rng = self.rng
        self.begin()
        for _ in range(rng.choice((0, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3))):
            self.add_row_stages((0, 0, 1, 2))
            self.add_ordering(0.1)
            self.add_keyed()
        self.add_ordering(0.25)
        self.add_row_stages((0, 0, 0, 1, 2) if len(self.stages) > self.watermarked else (2, 3))
        last = self.stages[-1]
        ranked = isinstance(last, m.Keyed) and isinstance(last.operator, m.TopN) and not self.windowed
        return Case(
            self.seed,
            m.Pipeline(self.source, tuple(self.stages)),
            tuple(self.columns),
            self.table,
            self.key if self.table else None,
            ordered=ranked or self.sorted if self.table else self.arrival_known,
            sorted=self.sorted,
            uses_time=self.uses_time,
            reads_rejects=self.plan.dirty or rng.random() < 0.1,
            counts_known=self.counts_known,
        )

    def add_ordering(self, chance: float) -> None:
        """With that chance, adds a `sort`, a `limit` or both."""
        rng = self.rng
        if rng.random() >= chance:
            return
        # The manual does not say whether a windowed table's key starts with the window.
        has_order = self.ties_known and not self.windowed if self.table else self.arrival_known
        sorts = self.bounded and (not has_order or rng.random() < 0.6)
        if sorts and has_order:
            self.add_sort(random_terms(self.scope()))
        elif sorts and (names := self.keep_few_to_sort_by()):
            self.add_sort(tuple(m.SortTerm(Column(name), rng.random() < 0.5) for name in names))
        elif not has_order:
            return
        if not sorts or rng.random() < 0.5:
            self.add_limit()
        if self.table:
            self.key, self.ties_known, self.sorted = None, False, True

    def keep_few_to_sort_by(self) -> list[str]:
        """Rows that tie on all the columns that are left are alike, so their order does not matter."""
        sortable = [name for name in self.scope().names(*SORTABLE) if name != "rank"]
        if names := self.rng.sample(sortable, min(len(sortable), 3)):
            self.keep_only(names)
        return names

    def add_sort(self, terms: tuple[m.SortTerm, ...]) -> None:
        self.stages.append(m.Sort(terms))
        self.plain_bounds = True
        self.arrival_known, self.watermarked = True, False

    def add_limit(self) -> None:
        if not self.table:
            self.limited = True
            # A keyed stage may count late rows beyond the last wanted one, and the language does not say how far each
            # of a union's sources has been read by then.
            self.counts_known &= not any(isinstance(stage, m.Keyed | m.Union) for stage in self.stages)
        self.stages.append(m.Limit(self.rng.choice((1, 2, 3, 5) if self.table else (1, 3, 5, 8, 13, 21, 100))))

    def add_keyed(self) -> None:
        if self.can_count_rows and self.rng.random() < 0.1:
            kind = self.rng.choice(("reduce", "reduce", "reduce", "best", "topN", "dedup", "reduce"))
            self.add_operator(kind, None, count=self.rng.choice((1, 2, 3, 3, 5, 20)))
            return
        window = self.next_window()
        kinds = ["reduce"] * 3
        rolls_up = window and self.windowed
        if (self.table or self.arrival_known) and not rolls_up:
            kinds += ["best", "topN", "topN"]
        if self.in_order and not rolls_up:
            kinds += ["custom"] * 2
            kinds += [] if self.windowed else ["dedup"] if window else ["dedup", "fold"] * 2 + ["running"] * 3
        self.add_operator(self.rng.choice(kinds), window)

    def add_operator(self, kind: str, window: m.Window | None, count: int | None = None) -> None:
        rng = self.rng
        if kind in ("best", "topN") and self.table and not self.ties_known:
            self.add_top_n_without_ties()
            return
        if kind == "custom" and window and window.kind == "session":
            # Open sessions merge, so weir refuses to show them early unless it can prove the rule associative.
            window = replace(window, early=None)
        if kind == "topN" and "rank" in self.columns:
            self.rename("rank")
        ttl = self.ticks(0.5, 4) if self.can_be_late and not (window or count) and rng.random() < 0.8 else None
        over = self.ticks(0.5, 3) if self.can_be_late and kind == "running" and rng.random() < 0.5 else None
        if ttl or over:
            self.drop_null_times()

        keys = self.next_keys()
        operator, added = self.next_operator(kind, keys, over)
        self.stages.append(m.Keyed(operator, keys, window, ttl, window_first=rng.random() < 0.3, count=count))

        bounds = dict.fromkeys(m.WINDOW_COLUMNS, Type.TIME) if window or self.windowed else {}
        if isinstance(operator, m.Reduce | m.Fold) and not m.gives_each_row(operator):
            self.columns = {name: self.columns[name] for name in keys}
        self.columns |= bounds | added
        self.plain_bounds = window.keep_latest if window else self.plain_bounds
        if count:
            self.has_event_time = self.watermarked = False
        elif bounds or not m.gives_each_row(operator):
            self.table |= not bounds or bool(window and window.gives_table)
            self.key = (*(bounds if self.windowed else ()), *keys, *(["rank"] if isinstance(operator, m.TopN) else []))
            self.arrival_known = self.ties_known = True
            self.has_event_time = self.sorted = False

    def add_top_n_without_ties(self) -> None:
        rng = self.rng
        if self.windowed or not (names := self.keep_few_to_sort_by()):
            return
        keys = names[: rng.randrange(min(len(names), 2))]
        terms = tuple(m.SortTerm(Column(name), rng.random() < 0.5) for name in names[len(keys) :])
        self.stages.append(m.Keyed(m.TopN(rng.randint(1, 5), terms, rng.random() < 0.3), kept(keys)))
        self.columns["rank"] = Type.INT
        self.table, self.key = True, (*keys, "rank")
        self.arrival_known = self.ties_known = True
        self.has_event_time = self.sorted = False

    def rename(self, old: str) -> None:
        new = next(self.fresh)
        self.stages.append(m.Select({new if name == old else name: Column(name) for name in self.columns}))
        self.columns = {new if name == old else name: kind for name, kind in self.columns.items()}

    def next_keys(self) -> Assignments:
        rng, scope = self.rng, self.scope()
        names = scope.names(*SCALARS)
        # `k` and `g` are the columns with a hot key.
        likely = names + [name for name in names if name in ("k", "g")] * 6
        keys = kept(rng.choices(likely, k=rng.choice((0, 1, 1, 1, 1, 2))))
        if rng.random() < 0.2:
            kind = scope.some_type()
            name = self.name_for(kind, taken=list(keys))
            keys[name], self.columns[name] = scope.expression(kind, 1), kind
        return keys

    def next_operator(self, kind: str, keys: Assignments, over: timedelta | None) -> tuple[m.Operator, Columns]:
        scope = self.scope()
        functions = ORDER_FREE + (ORDER_DEPENDENT if self.in_order else ())
        collecting = COLLECTING if (self.ties_known if self.table else self.arrival_known) else ()
        match kind:
            case "best":
                return random_best(scope), {}
            case "topN":
                return random_top_n(scope), {"rank": Type.INT}
            case "dedup":
                return m.Dedup(last=self.rng.random() < 0.5), {}
            case "fold":
                return random_fold(scope, self.fresh)
            case "running":
                rows = self.rng.choice((1, 2, 3, 5, 12)) if not over and self.rng.random() < 0.6 else None
                # Each row of a hot key would get a list of hundreds, and `unnest` may follow.
                functions += collecting if rows or not self.plan.hot else ()
                aggregates, added = random_aggregates(scope, self.fresh, functions + ("lag",) * 4)
                return m.Running(aggregates, over, rows), added
            case "custom" if targets := [name for name in scope.names(*SCALARS) if name not in keys]:
                return random_custom_reduce(scope, targets), {}
        sketches = SKETCHES if not self.table and self.rng.random() < 0.6 else ()
        aggregates, added = random_aggregates(scope, self.fresh, functions + collecting + sketches)
        return m.Reduce(aggregates), added

    def next_window(self) -> m.Window | None:
        rng = self.rng
        if self.table:
            return None
        if self.windowed and rng.random() < 0.35:
            return self.window("window_start", rng.choice(("tumble", "tumble", "hop")))
        if self.has_event_time and self.wants_window:
            return self.window("ts", rng.choice(WINDOW_KINDS))
        return None

    def window(self, column: str, kind: str) -> m.Window:
        rng, clock = self.rng, self.plan.clock
        early = timedelta(milliseconds=rng.choice((1, 1000))) if column == "ts" and rng.random() < 0.12 else None
        if kind == "session":
            return m.Window(kind, column, self.ticks(0.25, 1.5), early=early)
        in_months = rng.random() < clock.months
        keep_latest = column == "ts" and kind != "cumulate" and rng.random() < 0.2
        takes_lateness = column == "ts" and self.watermarked and not keep_latest
        size = rng.randint(1, 3) if kind == "tumble" else rng.randint(2, 4)
        every = 2 if kind == "hop" and rng.random() < 0.25 else 1

        def steps(count: int) -> timedelta | Months:
            return Months(count) if in_months else clock.tick * clock.step * count

        return m.Window(
            kind,
            column,
            size=steps(size),
            every=None if kind == "tumble" else steps(every),
            # Never 1 to 3 in the morning, when a wall clock may skip an hour or repeat it.
            offset=self.ticks(0.25, 0.8) if rng.random() < 0.3 else None,
            tz=rng.choice(clock.zones) if clock.zones and rng.random() < 0.7 else None,
            lateness=self.ticks(0.25, 2) if takes_lateness and rng.random() < 0.25 else None,
            early=early,
            keep_latest=keep_latest and size % every == 0,
        )
