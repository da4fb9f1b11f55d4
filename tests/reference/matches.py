"""Finds a pattern's matches by backtracking: from each row in turn, it tries every way on, the preferred one first.

A match is decided by the furthest row that the search had to look at, since until then a better one was possible.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from . import model as m
from .aggregates import aggregate_of
from .expressions import EvaluationError, evaluate
from .patterns import Alternatives, Pattern, Repeat, Sequence, Step, step_names
from .records import END, NO_WATERMARK, EventTime, Record, TooMuchWorkError
from .syntax import Aggregate, Expr, Row, Value, column_names

MOST_ROWS_TESTED = 8_000
NEVER = datetime.max.replace(tzinfo=NO_WATERMARK.tzinfo)

# The parts of the pattern that are still to be matched.
Rest = tuple[Pattern, ...]


class Taken(NamedTuple):
    step: str
    # The row's index in the stage's input.
    number: int


class Moment(NamedTuple):
    """When something is known. A time that runs out has no row, and comes before the rows of that time."""

    time: datetime
    number: int = -1


START_OF_INPUT, END_OF_INPUT = Moment(NO_WATERMARK), Moment(NEVER)


@dataclass
class Matcher:
    stage: m.Match
    # With `within`, these are in time order.
    records: list[Record]
    time: EventTime
    # How many conditions and results have failed.
    errors: int = 0
    tested: int = 0
    # The latest moment that the search now depends on.
    seen: Moment = START_OF_INPUT

    def result(self) -> list[Record]:
        by_key = defaultdict(list)
        for number, record in enumerate(self.records):
            by_key[tuple(record.row[name] for name in self.stage.keys)].append(number)
        found = [match for numbers in by_key.values() for match in self.matches(numbers)]
        output = []
        for decided, taken in sorted(found, key=lambda match: (match[0], match[1][0].number)):
            row = {name: self.records[taken[0].number].row[name] for name in self.stage.keys}
            try:
                row |= {name: self.value(expr, taken) for name, expr in self.stage.results.items()}
                output.append(Record(row, position=self.position_of(decided)))
            except EvaluationError:
                self.errors += 1
        return output

    def matches(self, numbers: list[int]) -> Iterator[tuple[Moment, list[Taken]]]:
        """The matches among one key's rows, each with the moment that decides it."""
        start = 0
        while start < len(numbers):
            # Matches that may overlap do not depend on each other.
            if self.stage.overlap or start == 0:
                self.seen = START_OF_INPUT
            taken = self.best_match(numbers[start:])
            if taken:
                yield self.seen, taken
            start = numbers.index(taken[-1].number) + 1 if taken and not self.stage.overlap else start + 1

    def best_match(self, numbers: list[int]) -> list[Taken] | None:
        """The match that starts with the first of these rows."""
        # Each entry has the rows taken so far, and what is left of the pattern; None if it has been matched.
        stack: list[tuple[list[Taken], Rest | None]] = [([], (self.stage.pattern,))]
        absent = self.stage.absent
        while stack:
            taken, rest = stack.pop()
            later = numbers[numbers.index(taken[-1].number) + 1 :] if taken else numbers
            if rest is not None:
                stack += reversed(self.ways_on(taken, rest, later))
            elif not absent or not any(self.takes(taken, absent, number) for number in self.rows(taken, later)):
                return taken
        return None

    def ways_on(self, taken: list[Taken], rest: Rest, later: list[int]) -> list[tuple[list[Taken], Rest | None]]:
        options = _next_steps(rest)
        if not self.stage.absent and None in options:
            # A way that is less preferred than a finished match can never win.
            options = options[: options.index(None) + 1]
        steps = sorted({option[0] for option in options if option})
        number, taking = 0, list[str]()
        for number in self.rows(taken, later) if steps else ():
            taking = [step for step in steps if self.takes(taken, step, number)]
            if taking or not (self.stage.gaps and taken):
                break
        return [
            ([*taken, Taken(option[0], number)], option[1]) if option else (taken, None)
            for option in options
            if not option or option[0] in taking
        ]

    def rows(self, taken: list[Taken], later: list[int]) -> Iterator[int]:
        """Gives the rows that come before the time runs out, and notes how far the caller has looked."""
        within = self.stage.within
        deadline = self.moment_of(taken[0].number).time + within if within and taken else NEVER
        for number in later:
            if self.moment_of(number).time >= deadline:
                break
            self.seen = max(self.seen, self.moment_of(number))
            yield number
        reached = max([self.moment_of(len(self.records) - 1).time, *self.time.watermarks[-1:]])
        self.seen = max(self.seen, Moment(deadline) if deadline <= reached else END_OF_INPUT)

    def takes(self, taken: list[Taken], step: str, number: int) -> bool:
        self.tested += 1
        if self.tested > MOST_ROWS_TESTED:
            raise TooMuchWorkError
        condition = self.stage.conditions.get(step)
        try:
            return not condition or bool(self.value(condition, [*taken, Taken(step, number)]))
        except EvaluationError:
            self.errors += 1
            return False

    def value(self, expr: Expr, taken: list[Taken]) -> Value:
        rows = [(step, self.records[number].row) for step, number in taken]
        latest: Row = dict.fromkeys(step_names(self.stage.pattern)) | dict(rows)

        def aggregate(found: Aggregate) -> Value:
            steps = {name.partition(".")[0] for name in column_names(found)} & set(latest)
            read = [row | {step: row} for step, row in rows if not steps or step in steps]
            if found.name != "lag":
                return aggregate_of(found, read)
            # Unlike in `running`, the latest row is left out only if it has a value.
            values = aggregate_of(Aggregate("collect", found.args[:1], found.where), read) or []
            back = evaluate(found.args[1], {}) if found.args[1:] else 1
            return values[-1 - back] if back < len(values) else None

        return evaluate(expr, rows[-1][1] | latest, aggregate)

    def moment_of(self, number: int) -> Moment:
        return Moment(self.records[number].row[self.stage.time] if self.stage.within else NO_WATERMARK, number)

    def position_of(self, moment: Moment) -> int:
        if moment.number >= 0:
            return self.records[moment.number].position
        return END if moment == END_OF_INPUT else self.time.position_at(moment.time)


def _next_steps(rest: Rest) -> list[tuple[str, Rest] | None]:
    """The steps that can come next, best first, each with what is left after it. None stands for the pattern's end."""
    if not rest:
        return [None]
    after = rest[1:]
    match rest[0]:
        case Step(name):
            return [(name, after)]
        case Sequence(parts):
            return _next_steps(parts + after)
        case Alternatives(parts):
            return [option for part in parts for option in _next_steps((part, *after))]
        case Repeat(most=0):
            return _next_steps(after)
        case Repeat(body, least, most, lazy) as repeat:
            again = _next_steps((body, replace(repeat, least=max(least - 1, 0), most=most and most - 1), *after))
            if least:
                return again
            return _next_steps(after) + again if lazy else again + _next_steps(after)
