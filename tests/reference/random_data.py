"""Seeded data with few distinct values, so that ties, nulls and rows on a window's edge are common."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from random import Random

from .model import Line, Source
from .syntax import Row, Value

# Byte order differs from alphabetical order here, and one word is a prefix of another.
WORDS = ("a", "b", "ab", "Z", "é")
DECIMALS = tuple(map(Decimal, ("-7.25", "-0.10", "0.00", "0.10", "0.20", "0.30", "1.50", "19.99")))
# Sums of these are exact in any order, so they may be compared and used as keys.
FLOATS = (-2.5, -0.0, 0.0, 0.25, 1.0, 6.5)
CUT_OFF_LINE = '{"id":0,"k":"a'


@dataclass(frozen=True)
class Clock:
    """A time scale. Times are whole ticks, and windows are multiples of `step` ticks."""

    origin: str
    tick: timedelta
    step: int
    zones: tuple[str, ...] = ()


CLOCKS = (
    Clock("1969-12-31T23:59:45Z", timedelta(seconds=1), 5),
    Clock("1969-12-31T23:59:57Z", timedelta(milliseconds=250), 4),
    Clock("2024-02-29T23:59:50Z", timedelta(seconds=1), 4),
    Clock("2024-06-01T22:00:00Z", timedelta(minutes=15), 4, ("Asia/Kolkata", "Asia/Kathmandu")),
    # These two run into a local day of 23 hours and one of 25.
    Clock("2024-03-09T00:00:00Z", timedelta(hours=1), 24, ("America/New_York",)),
    Clock("2023-10-28T00:00:00Z", timedelta(hours=1), 24, ("Europe/Berlin",)),
)


@dataclass(frozen=True)
class DataPlan:
    """What the sources of one flow have in common."""

    clock: Clock
    extension: str
    hot: bool
    dirty: bool  # Null times and, in JSON, cut-off lines.


def random_plan(rng: Random) -> DataPlan:
    return DataPlan(rng.choice(CLOCKS), rng.choice(("csv", "jsonl")), rng.random() < 0.15, rng.random() < 0.2)


def random_events(rng: Random, plan: DataPlan, name: str) -> Source:
    times = ["timestamp", "timestamp(unit: ms)"] + ([] if plan.clock.tick.microseconds else ["timestamp(unit: s)"])
    schema = {"id": "int", "k": "string", "g": "int", "x": "int", "d": "decimal(12, 2)", "f": "float", "ok": "bool"}
    schema |= {"ts": rng.choice(times)} | ({"tags": "[string]"} if plan.extension == "jsonl" else {})
    count = rng.choice((1, 1, 2, 3))
    rows = rng.randint(250, 450) if plan.hot else rng.randint(6, 40)
    sizes = [0 if count > 1 and rng.random() < 0.1 else rows // count for _ in range(count)]
    return Source(name, plan.extension, schema, [_file(rng, plan, sum(sizes[:i]), n) for i, n in enumerate(sizes)])


def random_lookup(rng: Random) -> Source:
    """Has repeated, missing and null keys."""
    rows: list[Line] = [
        {"word": _or_null(rng, rng.choice(WORDS)), "label": _or_null(rng, rng.choice(WORDS)), "weight": weight}
        for weight in rng.sample(range(-3, 7), rng.randint(3, 7))
    ]
    return Source("words", "csv", {"word": "string", "label": "string", "weight": "int"}, [rows])


def _file(rng: Random, plan: DataPlan, first_id: int, size: int) -> list[Line]:
    clock, lines = plan.clock, list[Line]()
    now = rng.randint(0, clock.step)
    for number in range(size):
        if rng.random() < (0.08 if plan.hot else 0.6):
            now += rng.randint(1, clock.step * 3 if rng.random() < 0.08 else clock.step // 2)
        behind = rng.randint(1, clock.step * 3) if rng.random() < 0.25 else 0
        time = datetime.fromisoformat(clock.origin) + clock.tick * (now - behind)
        lines.append(_event(rng, plan, first_id + number, _or_null(rng, time) if plan.dirty else time))
        if plan.dirty and plan.extension == "jsonl" and rng.random() < 0.08:
            lines.append(CUT_OFF_LINE)
    return lines


def _event(rng: Random, plan: DataPlan, number: int, time: datetime | None) -> Row:
    hot = plan.hot and rng.random() < 0.8
    row = {
        "id": number,
        "k": "a" if hot else _or_null(rng, rng.choice(WORDS)),
        "g": 1 if hot else _or_null(rng, rng.randint(-1, 2)),
        "x": _or_null(rng, rng.randint(-3, 4) if rng.random() < 0.7 else rng.randint(-12, 12)),
        "d": _or_null(rng, rng.choice(DECIMALS)),
        "f": _or_null(rng, rng.choice(FLOATS)),
        "ok": _or_null(rng, rng.random() < 0.6),
        "ts": time,
    }
    if plan.extension == "jsonl":
        row["tags"] = _or_null(rng, [_or_null(rng, rng.choice(WORDS)) for _ in range(rng.randint(0, 3))])
    return row


def _or_null(rng: Random, value: Value) -> Value:
    return None if rng.random() < 0.13 else value
