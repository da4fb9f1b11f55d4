"""A row as the interpreter carries it, and what is known of its stream's time."""

import sys
from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime

from .syntax import Row, Value

NO_WATERMARK = datetime.min.replace(tzinfo=UTC)
# The position of the rows of a final table, and of all that only the end of the input gives.
END = sys.maxsize
Key = tuple[Value, ...]


class TooMuchWorkError(Exception):
    """A join or a pattern has too many possibilities to try them one by one."""


@dataclass(frozen=True, eq=False)
class Record:
    row: Row
    file: int = 0
    watermark: datetime = NO_WATERMARK
    position: int = END
    # Such a row's position is where its window closed, and not where it was written.
    in_windowed_table: bool = False
    # After a join of several sources, the `place` of the one that `position` counts the lines of.
    source: int = 0


@dataclass(frozen=True)
class EventTime:
    """What a stream's `watermark` stage has seen."""

    column: str = ""
    # The stream's watermark after each line of the source.
    watermarks: tuple[datetime, ...] = ()
    # The largest watermark of any file.
    reached: datetime = NO_WATERMARK

    def position_at(self, time: datetime) -> int:
        """The first position at which the stream's watermark has reached `time`."""
        position = bisect_left(self.watermarks, time)
        return position if position < len(self.watermarks) else END

    def united(self, other: "EventTime") -> "EventTime":
        lower = tuple(map(min, self.watermarks, other.watermarks))
        return EventTime(self.column, lower, max(self.reached, other.reached))
