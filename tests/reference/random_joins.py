"""Adds a join of a wanted kind to a flow: makes two sides that suit the kind, and a condition that selects it."""

from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import count
from typing import Self

from . import model as m
from .join_conditions import SPELLINGS
from .ordered_builder import OrderedBuilder
from .random_conditions import KEY_TYPES, overflowing, random_equality, random_test, thinning
from .random_data import DataPlan, as_change_events, random_events
from .random_expressions import SCALARS, Scope, Type
from .stream_builder import column_types
from .syntax import Assignments, Column, Expr, Literal, call

ALL_WORDS = ("inner", "left", "right", "full", "semi", "anti")
FIRST_SIDE_WORDS = ("inner", "left", "semi", "anti")
# No test lasts this long, so such a `ttl` by the wall clock forgets nothing.
LONG_TTL = timedelta(days=1)


class UnfitError(Exception):
    """The stream that has been built so far cannot have the wanted stage."""


@dataclass(frozen=True)
class Form:
    """A kind of join, with the sorts of stream that each of its sides may be."""

    kind: str
    words: tuple[str, ...]
    first: tuple[str, ...]
    other: tuple[str, ...]
    # Whether it needs both sides' watermarks.
    timed: bool = False


FORMS = {
    "lookup": Form("lookup", ("inner", "left"), ("log", "log", "table", "windows"), ("log", "table")),
    "logs": Form("plain", ALL_WORDS, ("log",), ("log",)),
    "table": Form("plain", ALL_WORDS, ("log", "table", "table"), ("table",)),
    "table-log": Form("plain", ALL_WORDS, ("table",), ("log",)),
    "windowed-tables": Form("plain", ("inner", "left", "full"), ("windows", "early windows"), ("early windows",)),
    "ttl": Form("plain", ALL_WORDS, ("timed",), ("timed",), timed=True),
    "interval": Form("interval", ALL_WORDS, ("timed",) * 7 + ("windows",), ("timed",) * 5 + ("windows",), timed=True),
    "window": Form("window", ALL_WORDS, ("windows",), ("windows",)),
    "asof": Form("asof", FIRST_SIDE_WORDS, ("timed",), ("timed",) * 5 + ("windows",), timed=True),
    "asof-table": Form("asof", FIRST_SIDE_WORDS, ("timed",), ("versions",), timed=True),
    "latest": Form("latest", FIRST_SIDE_WORDS, ("log",), ("log", "log", "versions", "table")),
}


def needs_time(form: Form) -> bool:
    return form.timed or all("windows" in sort for sort in form.first)


class JoinBuilder(OrderedBuilder):
    def __init__(self, seed: int, plan: DataPlan) -> None:
        super().__init__(seed, plan)
        self.places = iter(self.rng.sample(range(1, 10), 9))
        self.names = (f"o{number}" for number in count(1))
        self.source = replace(self.source, place=next(self.places))

    def add_stream_join(self, form: Form, keeps: str, *, own_source: float = 0.5) -> None:
        """`own_source` is the chance that the other side has a source of its own."""
        rng = self.rng
        is_branch = rng.random() >= own_source
        first, other = self.branch(), self.branch() if is_branch else self.new_source()
        if self.plan.large:
            rng.choice((first, other)).thin_out()
        window = self.closing_window()
        sort = rng.choice(form.other)
        if form.kind == "latest" and sort == "versions" and not is_branch:
            sort = "table"
        first.become(rng.choice(form.first), window, has_own_source=False)
        other.become(sort, window, has_own_source=not is_branch)
        if form.kind == "latest" and is_branch and (sort == "table" or not (first.placed and other.placed)):
            raise UnfitError("which rows are met would depend on where batches end")

        name, as_record = next(self.names), rng.random() < 0.5
        time = other.time_column or "ts"
        by_windows = first.windowed and other.windowed and (form.kind == "window" or other.table)
        if other.windowed and not by_windows and form.timed:
            as_record = True
        if not as_record and (keeps not in ("semi", "anti") or rng.random() < 0.5):
            time = other.rename_all(f"{name}_", keep_windows=by_windows).get(time, time)
        if keeps in ("right", "full"):
            first.keep_only(list(first.columns))

        scopes = first.scope(), Scope(rng, {f"{name}.{n}": kind for n, kind in other.scope().columns.items()})
        if not all(scope.names(*KEY_TYPES) for scope in scopes):
            raise UnfitError("a side has no column for a condition")
        join = m.StreamJoin(
            form.kind,
            keeps,
            tuple(first.stages),
            tuple(other.stages) if is_branch else m.Pipeline(other.source, tuple(other.stages)),
            name,
            as_record,
            keys=(),
            rest_first=rng.random() < 0.3,
            times=(first.time_column, time) if form.timed else (),
            meets_versions=sort == "versions",
        )
        join = self.with_key(join, scopes, other, by_windows=by_windows)
        join = self.with_rest(self.with_time_limit(join), scopes, other)
        self.go_on_from(first, other, join)

    def new_source(self) -> Self:
        other, place = self.branch(), next(self.places, None)
        if not place:
            raise UnfitError("there are too many sources")
        other.start_at(replace(random_events(self.rng, self.plan, f"source{place}"), place=place))
        other.columns, other.forks = column_types(other.source), 0
        return other

    def thin_out(self) -> None:
        if "id" in self.columns:
            self.stages.append(m.Filter(call("==", call("%", Column("id"), Literal(17)), Literal(3))))

    def become(self, sort: str, window: m.Window, *, has_own_source: bool) -> None:
        """Adds the stages that make this stream a side of that sort."""
        rng = self.rng
        if sort in ("table", "versions") and has_own_source and not self.stages and rng.random() < 0.4:
            self.read_as_table(versioned=sort == "versions")
        elif sort == "table":
            self.add_watermark()
            self.become_table()
        else:
            self.become_log(sort)
            if sort == "versions":
                self.add_dedup_last()
            elif "windows" in sort and not self.windowed:
                self.add_windows(replace(window, lateness=self.ticks(0.25, 2)) if sort != "windows" else window)
        if sort in ("table", "versions"):
            for _ in range(rng.choice((0, 1, 1, 2))):
                rng.choice((self.add_filter, self.add_derive))()
        if sort == "versions" and self.key is None:
            raise UnfitError("the table's key has been replaced")
        if sort == "early windows" and not self.table:
            raise UnfitError("the windows are a log")

    def become_log(self, sort: str) -> None:
        rng = self.rng
        if self.table:
            raise UnfitError("a table cannot become a log")
        if rng.random() < 0.3:
            self.add_filter()
        self.add_watermark()
        if rng.random() < 0.25 and not self.plan.large and self.in_order and not self.windowed:
            self.add_stage_that_keeps_columns()
        if sort != "log" and not self.time_column:
            raise UnfitError("there is no watermark")
        if self.windowed and sort != "windows":
            raise UnfitError("the rows are windows")

    def become_table(self) -> None:
        if self.table:
            return
        if self.windowed:
            raise UnfitError("a keyed stage would give a log")
        if self.in_order and (self.plan.large or self.rng.random() < 0.6):
            self.add_dedup_last()
        else:
            self.add_operator(self.rng.choice(("reduce", "topN", "best")) if self.in_order else "reduce", None)

    def add_dedup_last(self) -> None:
        """Where the key is not the column that the join goes by, updates move rows from one match to another."""
        if not self.in_order:
            raise UnfitError("the last row is not known")
        self.promises.can_grow &= self.has_one_source
        if "id" in self.columns and self.rng.random() < (0.8 if self.plan.large else 0.3):
            name = next(self.fresh)
            keys: Assignments = {name: call("%", Column("id"), Literal(701 if self.plan.large else 7))}
            self.columns[name] = Type.INT
        else:
            keys = self.next_keys()
        self.stages.append(m.Keyed(m.Dedup(last=True), keys))
        self.table, self.key, self.has_event_time, self.is_raw = True, tuple(keys), False, False

    def read_as_table(self, *, versioned: bool) -> None:
        rng = self.rng
        key = rng.choice(("k", "g", "id"))
        has_deletes = key == "id" or rng.random() < 0.6
        self.start_at(as_change_events(rng, self.source, key) if has_deletes else replace(self.source, key=(key,)))
        self.has_event_time = False
        if versioned:
            self.stages.append(self.watermark())

    def add_windows(self, window: m.Window) -> None:
        if window.kind == "session" and window.lateness:
            raise UnfitError("sessions refuse `lateness`")
        self.add_operator(self.rng.choice(("reduce", "reduce", "topN", "dedup")) if self.in_order else "reduce", window)

    def rename_all(self, prefix: str, *, keep_windows: bool) -> dict[str, str]:
        """Gives the columns names that the first side does not have, and drops some."""
        needed = ("id", "k", "g", "ts", *m.WINDOW_COLUMNS, *(self.key or ()))
        names = [name for name in self.columns if name in needed or self.rng.random() < 0.6] or list(self.columns)
        new = {name: name if keep_windows and name in m.WINDOW_COLUMNS else prefix + name for name in names}
        self.stages.append(m.Select({new[name]: Column(name) for name in names}))
        self.columns = {new[name]: self.columns[name] for name in names}
        self.key = self.key and tuple(new[name] for name in self.key)
        return new

    def with_key(
        self, join: m.StreamJoin, scopes: tuple[Scope, Scope], other: Self, *, by_windows: bool
    ) -> m.StreamJoin:
        rng, (ours, theirs) = self.rng, scopes
        mixes_types = join.as_record or join.keeps not in ("right", "full")
        keys = [m.Equality(Column(n), Column(f"{join.name}.{n}")) for n in m.WINDOW_COLUMNS if by_windows]
        covers = other.table and other.key and not by_windows and (join.meets_versions or rng.random() < 0.4)
        for name in (f"{join.name}.{name}" for name in other.key or () if covers):
            alone = replace(theirs, columns={name: theirs.columns.get(name, Type.TIME)})
            if key := random_equality(ours, alone, mixes_types=mixes_types):
                keys.append(replace(key, other=Column(name)))
            elif join.meets_versions:
                raise UnfitError("the key cannot cover the table's")
        for _ in range(rng.choice((0, 0, 0, 1) if covers else (0, 1, 1) if by_windows else (0, 1, 1, 1, 1, 1, 2))):
            key = random_equality(ours, theirs, mixes_types=mixes_types)
            keys += [key] if key else []
        if len({key.first for key in keys}) < len(keys):
            raise UnfitError("a column of the first side would take two values")
        return replace(join, keys=tuple(rng.sample(keys, len(keys))))

    def with_time_limit(self, join: m.StreamJoin) -> m.StreamJoin:
        rng, scale = self.rng, 12 if self.plan.large else 1
        if join.kind == "interval":
            lower = rng.choice((m.ZERO, self.ticks(-2 * scale, 1)))
            upper = lower + self.ticks(0.25, 3 * scale)
            excludes = (rng.random() < 0.3 for _ in range(2))
            return replace(
                join, interval=m.Interval(lower, upper, next(excludes), next(excludes), rng.choice(SPELLINGS))
            )
        if join.kind == "plain" and join.times:
            return replace(join, ttl=self.ticks(0.25, 2 * scale))
        return (
            replace(join, ttl=LONG_TTL) if join.kind == "plain" and not self.uses_time and rng.random() < 0.2 else join
        )

    def with_rest(self, join: m.StreamJoin, scopes: tuple[Scope, Scope], other: Self) -> m.StreamJoin:
        rng = self.rng
        if join.kind == "lookup":
            if not (other.bounded and join.keys):
                raise UnfitError("this is no lookup")
            return join
        rest: list[Expr] = [random_test(*scopes) for _ in range(rng.choice((0, 0, 0, 1, 1, 2)))]
        if self.plan.large and join.kind != "asof":
            rest += thinning(*scopes, one_in=rng.choice((7, 31)))
        if self.plan.dirty and all(scope.names(Type.INT) for scope in scopes) and rng.random() < 0.4:
            rest.append(overflowing(*(scope.simple(Type.INT) for scope in scopes)))
            # The manual does not say which pairs are tested, if another part of the condition rules them out.
            self.promises.counts = False
        would_be_lookup = other.bounded and join.keeps in ("inner", "left") and join.kind in ("plain", "window")
        if not rest and (would_be_lookup or not (join.keys or join.interval)):
            rest.append(random_test(*scopes))
        return replace(join, rest=tuple(rest))

    def go_on_from(self, first: Self, other: Self, join: m.StreamJoin) -> None:
        """Adds the join, and works out what is known of its result."""
        stages = self.stages
        vars(self).update(vars(first), stages=stages)
        adds_columns = join.keeps not in ("semi", "anti")
        if adds_columns and join.as_record:
            self.columns[join.name] = Type.RECORD
        elif adds_columns:
            self.columns |= {
                n: kind for n, kind in other.columns.items() if Column(f"{join.name}.{n}") not in join.left_out
            }
        self.note_table(other, join)
        self.note_order(other, join)
        self.stages.append(replace(join, gives_table=self.table, table_key=self.key))
        if adds_columns and join.as_record:
            self.read_record(join.name, other)
        self.note_time(join)

    def note_table(self, other: Self, join: m.StreamJoin) -> None:
        in_key = [key.other for key in join.keys]
        covers = other.table and other.key_known and other.key is not None
        covers = covers and all(Column(f"{join.name}.{name}") in in_key for name in other.key or ())
        keeps_key = self.table and join.kind == "plain" and join.keeps in FIRST_SIDE_WORDS and covers
        self.ties_known &= keeps_key
        self.key_known &= keeps_key
        self.lose_key_if(not keeps_key)
        self.table |= join.kind == "plain" and (other.table or join.keeps not in ("inner", "semi"))

    def note_order(self, other: Self, join: m.StreamJoin) -> None:
        self.is_raw = False
        self.forks += 1
        if join.kind == "lookup" or (join.kind == "latest" and not join.has_one_source):
            self.arrival_known &= other.in_order or join.keeps in ("semi", "anti")
            self.placed &= join.kind == "lookup"
            self.paced &= join.kind == "lookup"
            # A lookup reads its source again by itself, and so sets the same rows aside a second time.
            self.promises.counts &= join.kind != "lookup"
            self.promises.can_grow = False
            return
        if join.kind == "asof" and not (other.arrival_known or other.table):
            raise UnfitError("the last of equal versions is not known")
        self.arrival_known &= other.arrival_known
        self.has_one_source &= other.has_one_source and join.has_one_source
        self.bounded &= other.bounded
        if not (self.has_one_source or self.bounded):
            self.arrival_known = self.promises.one_order = False
        if join.kind == "latest":
            if not self.has_one_source:
                raise UnfitError("which rows are met would depend on timing")
            return
        waits = join.kind == "asof" or (join.kind == "interval" and join.keeps not in ("inner", "semi"))
        goes_by_time = join.kind == "window" or (bool(join.times) and not join.has_one_source)
        self.placed &= other.placed and not goes_by_time and (not waits or (self.paced and other.paced))
        self.placed &= self.has_one_source or not join.times
        self.arrival_known &= self.placed or goes_by_time
        self.paced = False

    def note_time(self, join: m.StreamJoin) -> None:
        may_lack_first = join.keeps in ("right", "full")
        keeps_windows = join.kind == "lookup" or (join.kind == "window" and not (may_lack_first and join.as_record))
        if self.windowed and not keeps_windows:
            # The manual does not say whether later stages would work on each window.
            for name in m.WINDOW_COLUMNS:
                self.rename(name)
        self.watermarked &= join.kind != "plain"
        self.has_event_time &= not self.table
        if may_lack_first and self.has_event_time:
            self.has_event_time = self.rng.random() < 0.5
            self.stages += [m.Filter(call("is not null", Column("ts")))] if self.has_event_time else []

    def read_record(self, name: str, other: Self) -> None:
        rng = self.rng
        fields = other.scope().names(*SCALARS)
        made: Assignments = {}
        for field in rng.sample(fields, min(len(fields), rng.randint(1, 3))):
            made[column := next(self.fresh)] = Column(f"{name}.{field}")
            self.columns[column] = other.columns[field]
        self.stages.append(m.Derive(made))
        if rng.random() < 0.5:
            self.keep_only([column for column in self.columns if column != name])
