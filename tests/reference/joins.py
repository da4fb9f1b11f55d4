"""Joins two streams: tests the condition on every pair that could meet, and then sorts the result as the manual says.

No row is ever forgotten here. The engine may forget only rows that nothing can meet any more, so the answers agree.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from . import model as m
from .expressions import EvaluationError, evaluate
from .join_conditions import condition_of
from .records import END, EventTime, Key, Record, TooMuchWorkError
from .syntax import Column, Row

MOST_PAIRS_TESTED = 40_000
MOST_ROWS = 4_000
FIRST, OTHER = 0, 1
INSTANT = timedelta.resolution


@dataclass(frozen=True)
class Version:
    """A change to the table of an `asof` or `latest` join."""

    key: Key
    time: datetime
    # The row's index in its side, or None if the change leaves the key without a row.
    index: int | None
    position: int


@dataclass(frozen=True)
class Side:
    """The rows of one side, without those that are late."""

    records: list[Record]
    time: EventTime
    # The place in the flow of the source that the side starts from.
    source: int
    # Only for a table whose history is met. `records` then has every row that the table has had.
    versions: list[Version] | None = None


class Pair(NamedTuple):
    """A row of the result, as the indexes of its two rows. A row that comes alone has only one."""

    first: int | None
    other: int | None


class Arrival(NamedTuple):
    source: int
    position: int
    side: int
    number: int


@dataclass
class Joiner:
    join: m.StreamJoin
    first: Side
    other: Side
    # How many pairs the condition has failed on.
    errors: int = 0
    met: int = 0
    tested: int = 0
    # The indexes of the other side's rows, by their value of the join's key.
    by_key: dict[Key, list[int]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self.condition = condition_of(self.join)
        for index, record in enumerate(self.other.records):
            self.by_key[tuple(evaluate(key.other, {self.join.name: record.row}) for key in self.join.keys)].append(
                index
            )

    def result(self) -> list[Record]:
        pairs = self.pairs()
        if len(pairs) > MOST_ROWS:
            raise TooMuchWorkError
        return [self.record(pair) for pair in sorted(pairs, key=self.order)]

    def pairs(self) -> list[Pair]:
        keeps = self.join.keeps
        pairs: list[Pair] = []
        for index, record in enumerate(self.first.records):
            found = [Pair(index, other) for other in self.candidates(record) if self.meet(record, other)]
            self.met += len(found)
            if keeps == "semi":
                pairs += sorted(found, key=self.order)[:1]
            elif keeps != "anti":
                pairs += found
            if not found and keeps in ("left", "full", "anti"):
                pairs.append(Pair(index, None))
        if keeps in ("right", "full"):
            matched = {pair.other for pair in pairs}
            pairs += [Pair(None, index) for index in range(len(self.other.records)) if index not in matched]
        return pairs

    def candidates(self, record: Record) -> list[int]:
        """The rows of the other side that the condition is tested on."""
        key = tuple(evaluate(equality.first, record.row) for equality in self.join.keys)
        indexes = [] if None in key else self.by_key[key]
        if self.other.versions is not None:
            current = self.table_met_by(record, self.other.versions)
            return [index for index in indexes if index in current]
        if self.join.kind == "asof":
            valid = [index for index in indexes if self.time_of(OTHER, index) <= record.row[self.join.times[FIRST]]]
            return sorted(valid, key=lambda index: self.time_of(OTHER, index))[-1:]
        if self.join.kind == "latest" and self.join.has_one_source:
            return [index for index in indexes if self.other.records[index].position < record.position]
        return indexes

    def table_met_by(self, record: Record, versions: list[Version]) -> set[int | None]:
        if self.join.kind == "asof":
            time = record.row[self.join.times[FIRST]]
            earlier = sorted((version for version in versions if version.time <= time), key=lambda v: v.time)
        else:
            earlier = [version for version in versions if version.position < record.position]
        return set({version.key: version.index for version in earlier}.values())

    def meet(self, record: Record, index: int) -> bool:
        join, other = self.join, self.other.records[index].row
        self.tested += 1
        if self.tested > MOST_PAIRS_TESTED:
            raise TooMuchWorkError
        if join.ttl and join.times and abs(record.row[join.times[FIRST]] - other[join.times[OTHER]]) > join.ttl:
            return False
        try:
            return bool(evaluate(self.condition, record.row | {join.name: other}))
        except EvaluationError:
            self.errors += 1
            return False

    def record(self, pair: Pair) -> Record:
        row = self.row(pair)
        if self.join.kind in ("lookup", "latest"):
            assert pair.first is not None
            return replace(self.first.records[pair.first], row=row)
        if self.join.gives_table or self.join.kind == "window" or (self.join.times and not self.join.has_one_source):
            return Record(row)
        source, position, *_ = self.order(pair)
        return Record(row, position=position, source=source)

    def row(self, pair: Pair) -> Row:
        join = self.join
        other = None if pair.other is None else self.other.records[pair.other].row
        row = dict.fromkeys(m.columns_of(join.first)) if pair.first is None else self.first.records[pair.first].row
        if join.keeps in ("semi", "anti"):
            return row
        if join.as_record:
            return row | {join.name: other}
        for key in join.keys:
            if pair.first is None and isinstance(key.first, Column):
                row[key.first.name] = evaluate(key.other, {join.name: other})
        added = [name for name in m.columns_of(join.other_stages) if Column(f"{join.name}.{name}") not in join.left_out]
        return row | {name: other and other[name] for name in added}

    def order(self, pair: Pair) -> tuple[Any, ...]:
        """The result is sorted by this. A table is in the order of its key."""
        join = self.join
        by_sides = tuple(END if index is None else index for index in pair)
        if join.kind in ("lookup", "latest") or join.gives_table:
            return by_sides
        if join.kind == "window":
            row = self.side_row(*self.only_or_first(pair))
            return row["window_end"], row["window_start"], *by_sides
        if join.times and not join.has_one_source:
            if join.kind == "asof" or join.keeps == "semi" or pair.other is None:
                return self.awaited_time(*self.only_or_first(pair)), *by_sides
            return self.time_of(OTHER, pair.other), *by_sides
        if join.kind == "asof" or pair.first is None or pair.other is None:
            return self.order_after_waiting(*self.only_or_first(pair))
        earlier, later = sorted((self.arrival(FIRST, pair.first), self.arrival(OTHER, pair.other)))
        return later.source, later.position, False, later, earlier

    def order_after_waiting(self, side: int, index: int) -> tuple[Any, ...]:
        arrival, time = self.arrival(side, index), self.awaited_time(side, index)
        passed = (self.other if side == FIRST else self.first).time.position_at(time + INSTANT)
        return arrival.source, max(arrival.position, passed), True, time, arrival.side, arrival.number

    def awaited_time(self, side: int, index: int) -> datetime:
        """The last time that a match for this row could have."""
        time, interval = self.time_of(side, index), self.join.interval
        if not interval:
            return time + (self.join.ttl or m.ZERO)
        if side == FIRST:
            return time + interval.upper - INSTANT * interval.excludes_upper
        return time - interval.lower - INSTANT * interval.excludes_lower

    def only_or_first(self, pair: Pair) -> tuple[int, int]:
        """The side and index of the pair's first row."""
        return next((side, index) for side, index in enumerate(pair) if index is not None)

    def arrival(self, side: int, index: int) -> Arrival:
        stream = (self.first, self.other)[side]
        return Arrival(stream.records[index].source or stream.source, stream.records[index].position, side, index)

    def side_row(self, side: int, index: int) -> Row:
        return (self.first, self.other)[side].records[index].row

    def time_of(self, side: int, index: int) -> datetime:
        time: datetime = self.side_row(side, index)[self.join.times[side]]
        return time
