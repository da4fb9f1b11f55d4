"""Says which windows a time belongs to."""

import math
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from .model import ZERO, Window
from .syntax import Months

ORIGIN = datetime(1970, 1, 1)


class Span(NamedTuple):
    """The end comes first, since windows are ordered by it."""

    end: datetime
    start: datetime


def fixed_windows(window: Window, time: datetime) -> list[Span]:
    """The `tumble`, `hop` or `cumulate` windows that hold `time`, laid out on the zone's wall clock."""
    zone = ZoneInfo(window.tz) if window.tz else UTC
    wall = time.astimezone(zone).replace(tzinfo=None)
    offset = window.offset or ZERO
    in_months = isinstance(window.size, Months)
    # These three count months or microseconds, and `now` does so from the start of 1970.
    size, every = _units(window.size), _units(window.every or window.size)
    moved = wall - offset
    now = (moved.year - ORIGIN.year) * 12 + moved.month - 1 if in_months else _units(moved - ORIGIN)
    steps = range(math.ceil(size / every))

    def edge(units: int) -> datetime:
        if in_months:
            found = datetime(ORIGIN.year + units // 12, units % 12 + 1, 1)
        else:
            found = ORIGIN + timedelta(microseconds=units)
        return (found + offset).replace(tzinfo=zone).astimezone(UTC)

    def span(start: int, length: int) -> Span:
        return Span(edge(start + length), edge(start))

    if window.kind == "cumulate":
        spans = [span(now - now % size, every * (step + 1)) for step in steps]
    else:
        spans = [span(now - now % every - every * step, size) for step in steps]
    return [found for found in spans if found.start <= time < found.end]


def _units(length: timedelta | Months) -> int:
    return length.count if isinstance(length, Months) else length // timedelta.resolution


def sessions(times: list[datetime], gap: timedelta) -> dict[datetime, Span]:
    """The session of each of one key's times."""
    runs: list[list[datetime]] = []
    for time in sorted(times):
        if not runs or time - runs[-1][-1] > gap:
            runs.append([])
        runs[-1].append(time)
    return {time: Span(run[-1] + gap, run[0]) for run in runs for time in run}
