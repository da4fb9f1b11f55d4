"""Seeded data with few distinct values, so that ties, nulls and rows on a window's edge are common."""

import math
import sys
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from random import Random

from .data_files import DAY_FIRST
from .floats import NAN
from .model import DELETES, Line, Source
from .syntax import Map, Row, Value

# Byte order differs from alphabetical order here, and one word is a prefix of another.
WORDS = ("a", "b", "ab", "Z", "é")
DECIMALS = tuple(map(Decimal, ("-7.25", "-0.10", "0.00", "0.10", "0.20", "0.30", "1.50", "19.99")))
FLOATS = (-2.5, -0.0, 0.0, 0.25, 1.0, 6.5)
# As base64 these sort in another order. Two are no UTF-8, and one is a prefix of another.
BYTES = (b"a", b"ab", b"\x00", b"\x00\x00", b"\xff\xfe", b"\x80")
MAPS = tuple(
    Map(tuple(entries.items()))
    for entries in ({}, {"a": 1}, {"a": 2}, {"a": None}, {"a": 1, "b": -2}, {"Z": 3, "ab": None, "é": 0})
)
# Sums of these overflow, cancel out, and swallow the smaller ones.
EXTREME_FLOATS = (NAN, math.inf, -math.inf, sys.float_info.max, 1e308, -1e308, 2.0**53, -1e30, 5e-324, 0.1)
# Each is still a date, and another one, if its day and month are swapped.
DATES = (date(1969, 12, 1), date(2024, 2, 3), date(2024, 3, 2), date(2024, 11, 5))
# The ends of the calendar, a day that the Gregorian reform skipped, and the first beyond 64 bits of nanoseconds.
EXTREME_DATES = (date.min, date.max, date(1582, 10, 10), date(1677, 9, 20), date(2262, 4, 12))
CUT_OFF_LINE = '{"id":0,"k":"a'


@dataclass(frozen=True)
class Clock:
    """A time scale. Times are whole ticks, and windows are multiples of `step` ticks."""

    origin: str
    tick: timedelta
    step: int
    zones: tuple[str, ...] = ()
    # The share of windows whose length is in months.
    months: float = 0


CLOCKS = (
    Clock("1969-12-31T23:59:45Z", timedelta(seconds=1), 5, months=0.1),
    Clock("1969-12-31T23:59:57Z", timedelta(milliseconds=250), 4),
    Clock("2024-02-29T23:59:50Z", timedelta(seconds=1), 4),
    Clock("2024-06-01T22:00:00Z", timedelta(minutes=15), 4, ("Asia/Kolkata", "Asia/Kathmandu")),
    # These two run into a local day of 23 hours and one of 25.
    Clock("2024-03-09T00:00:00Z", timedelta(hours=1), 24, ("America/New_York",)),
    Clock("2023-10-28T00:00:00Z", timedelta(hours=1), 24, ("Europe/Berlin",), months=0.1),
    # These two run for months: across the start of 1970, and along Berlin's midnights through a leap day into summer.
    Clock("1969-10-20T00:00:00Z", timedelta(days=1), 16, months=0.7),
    Clock("2024-01-19T23:00:00Z", timedelta(days=1), 16, ("Europe/Berlin",), months=0.7),
)
EXTREME_CLOCKS = (
    Clock("0001-12-31T23:59:50Z", timedelta(seconds=1), 5, months=0.2),
    Clock("9999-11-30T22:00:00Z", timedelta(minutes=15), 4, ("Asia/Kolkata",)),
    # These two run across the ends of what 64 bits of nanoseconds can hold.
    Clock("1677-09-21T00:12:38Z", timedelta(milliseconds=250), 4),
    Clock("2262-04-11T23:47:00Z", timedelta(seconds=1), 4),
)


@dataclass(frozen=True)
class DataPlan:
    """What the sources of one flow have in common."""

    clock: Clock
    extension: str
    hot: bool
    dirty: bool  # Null times and, in JSON, cut-off lines.
    extreme: bool = False  # Floats and dates at the ends of their ranges.
    large: bool = False  # About a thousand rows, of which two fifths have one key.


def random_plan(rng: Random) -> DataPlan:
    return DataPlan(rng.choice(CLOCKS), rng.choice(("csv", "jsonl")), rng.random() < 0.15, rng.random() < 0.2)


def random_events(rng: Random, plan: DataPlan, name: str) -> Source:
    times = ["timestamp", "timestamp(unit: ms)"] + ([] if plan.clock.tick.microseconds else ["timestamp(unit: s)"])
    schema = {"id": "int", "k": "string", "g": "int", "x": "int", "d": "decimal(12, 2)", "f": "float", "ok": "bool"}
    schema |= {"ts": rng.choice(times)} | ({"tags": "[string]"} if plan.extension == "jsonl" else {})
    schema |= {"attrs": "map(string, int)"} if plan.extension == "jsonl" else {}
    schema |= {"day": rng.choice(("date", DAY_FIRST)), "raw": "bytes"}
    count = rng.choice((1, 1, 2, 3))
    rows = rng.randint(250, 450) if plan.hot else rng.randint(6, 40)
    rows = rng.randint(900, 1200) if plan.large else rows
    sizes = [0 if count > 1 and rng.random() < 0.1 else rows // count for _ in range(count)]
    return Source(name, plan.extension, schema, [_file(rng, plan, sum(sizes[:i]), n) for i, n in enumerate(sizes)])


def as_change_events(rng: Random, source: Source, key: str) -> Source:
    """The rows as Debezium events, some of them deletes. Such a key is never null, and a delete may have no time."""
    rows = [line for file in source.files for line in file if isinstance(line, dict) and line[key] is not None]
    if key == "id":
        rows = [row | {"id": rng.randint(0, len(rows) // 2)} for row in rows]
    deletes: tuple[Row, ...] = ({DELETES: True}, {DELETES: True, "ts": None})
    events: list[Line] = [row | rng.choice(deletes) if rng.random() < 0.2 else row for row in rows]
    return replace(source, extension="jsonl", files=[events], key=(key,), debezium=True)


def random_lookup(rng: Random, name: str) -> Source:
    """Has repeated, missing and null keys."""
    rows: list[Line] = [
        {"word": _or_null(rng, rng.choice(WORDS)), "label": _or_null(rng, rng.choice(WORDS)), "weight": weight}
        for weight in rng.sample(range(-3, 7), rng.randint(3, 7))
    ]
    return Source(name, "csv", {"word": "string", "label": "string", "weight": "int"}, [rows])


def _file(rng: Random, plan: DataPlan, first_id: int, size: int) -> list[Line]:
    clock, lines = plan.clock, list[Line]()
    now = rng.randint(0, clock.step)
    for number in range(size):
        if rng.random() < (0.08 if plan.hot or plan.large else 0.6):
            now += rng.randint(1, clock.step * 3 if rng.random() < 0.08 else clock.step // 2)
        behind = rng.randint(1, clock.step * 3) if rng.random() < 0.25 else 0
        time = datetime.fromisoformat(clock.origin) + clock.tick * (now - behind)
        lines.append(_event(rng, plan, first_id + number, _or_null(rng, time) if plan.dirty else time))
        if plan.dirty and plan.extension == "jsonl" and rng.random() < 0.08:
            lines.append(CUT_OFF_LINE)
    return lines


def _event(rng: Random, plan: DataPlan, number: int, time: datetime | None) -> Row:
    hot = (plan.hot or plan.large) and rng.random() < (0.8 if plan.hot else 0.28)
    row = {
        "id": number,
        "k": "a" if hot else _or_null(rng, rng.choice(WORDS)),
        "g": 1 if hot else _or_null(rng, rng.randint(-1, 2)),
        "x": _or_null(rng, rng.randint(-3, 4) if rng.random() < 0.7 else rng.randint(-12, 12)),
        "d": _or_null(rng, rng.choice(DECIMALS)),
        "f": _or_null(rng, rng.choice(EXTREME_FLOATS if plan.extreme and rng.random() < 0.35 else FLOATS)),
        "ok": _or_null(rng, rng.random() < 0.6),
        "ts": time,
    }
    if plan.extension == "jsonl":
        row["tags"] = _or_null(rng, [_or_null(rng, rng.choice(WORDS)) for _ in range(rng.randint(0, 3))])
        row["attrs"] = _or_null(rng, rng.choice(MAPS))
    row["day"] = _or_null(rng, rng.choice(EXTREME_DATES if plan.extreme and rng.random() < 0.6 else DATES))
    row["raw"] = _or_null(rng, rng.choice(BYTES))
    return row


def _or_null(rng: Random, value: Value) -> Value:
    return None if rng.random() < 0.13 else value
