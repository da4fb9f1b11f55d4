"""Runs a pipeline a stage at a time, and each stage a row at a time.

A log is a list in arrival order; a table is its final rows in key order. Each row carries the watermark that its own
file had when it was read, which is all that lateness depends on.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from . import model as m
from .expressions import EvaluationError, evaluate
from .operators import each_row, results
from .syntax import Row, Value
from .windows import Span, fixed_windows, sessions

NO_WATERMARK = datetime.min.replace(tzinfo=UTC)
Key = tuple[Value, ...]


@dataclass(frozen=True)
class Result:
    rows: list[Row]
    late_rows: int
    rejected_rows: int  # Malformed rows and failed expressions; late rows are counted apart.


@dataclass(frozen=True, eq=False)
class Record:
    row: Row
    file: int = 0
    watermark: datetime = NO_WATERMARK


def interpret(pipeline: m.Pipeline) -> Result:
    interpreter = Interpreter()
    rows = [record.row for record in interpreter.run(pipeline)]
    return Result(rows, interpreter.late_rows, interpreter.rejected_rows)


@dataclass
class Interpreter:
    late_rows: int = 0
    rejected_rows: int = 0
    time: str = ""  # The watermark's column.
    reached: datetime = NO_WATERMARK  # The largest watermark of any file.

    def run(self, pipeline: m.Pipeline) -> list[Record]:
        records = self.read(pipeline.source)
        for stage in pipeline.stages:
            records = self.apply(stage, records)
        return records

    def read(self, source: m.Source) -> list[Record]:
        lines = [(line, file) for file, content in enumerate(source.files) for line in content]
        records = [Record(line, file) for line, file in lines if not isinstance(line, str)]
        self.rejected_rows += len(lines) - len(records)
        if not source.key:
            return records
        groups = _by_key(records, source.key)
        return [groups[key][-1] for key in sorted(groups, key=_nulls_last)]

    def apply(self, stage: m.Stage, records: list[Record]) -> list[Record]:
        match stage:
            case m.Filter(condition):
                return self.flat_map(records, lambda row: [row] if evaluate(condition, row) else [])
            case m.Derive():
                return self.flat_map(records, lambda row: [_derive(stage, row)])
            case m.Select(columns):
                return self.flat_map(records, lambda row: [{name: evaluate(e, row) for name, e in columns.items()}])
            case m.Unnest(column):
                return self.flat_map(records, lambda row: [row | {column: item} for item in row[column] or []])
            case m.Join(lookup):
                others = [record.row for record in self.run(lookup)]
                return self.flat_map(records, lambda row: _join(stage, row, others))
            case m.Union(other):
                return records + self.run(other)
            case m.Watermark():
                return self.stamp(stage, records)
            case m.Reorder():
                return sorted(self.on_time(records), key=lambda record: record.row[self.time])
            case m.Keyed():
                return self.keyed(stage, records)

    def flat_map(self, records: list[Record], function: Callable[[Row], list[Row]]) -> list[Record]:
        output = []
        for record in records:
            try:
                output += [replace(record, row=row) for row in function(record.row)]
            except EvaluationError:
                self.rejected_rows += 1
        return output

    def stamp(self, stage: m.Watermark, records: list[Record]) -> list[Record]:
        self.time = stage.column
        watermarks: dict[int, datetime] = defaultdict(lambda: NO_WATERMARK)
        output = []
        for record in records:
            output.append(replace(record, watermark=watermarks[record.file]))
            if time := record.row[stage.column]:
                watermarks[record.file] = max(watermarks[record.file], time - stage.delay)
        self.reached = max([self.reached, *watermarks.values()])
        return output

    def on_time(self, records: list[Record], column: str = "") -> list[Record]:
        kept = [record for record in records if record.row[column or self.time] >= record.watermark]
        self.late_rows += len(records) - len(kept)
        return kept

    def keyed(self, stage: m.Keyed, records: list[Record]) -> list[Record]:
        operator = stage.operator
        records = self.apply(m.Derive(stage.keys), records)
        if isinstance(operator, m.Running) and operator.over:
            records = self.apply(m.Reorder(), records)
        if stage.ttl:
            records = self.on_time(records)
        if stage.window or (records and all(name in records[0].row for name in m.WINDOW_COLUMNS)):
            return self.windowed(stage, records)

        groups = _by_key(records, stage.keys)
        lives = {key: self.lives(group, stage.ttl) for key, group in groups.items()}
        if m.gives_each_row(operator):
            given: dict[Record, Row | None] = {}
            for life in (life for key in lives for life in lives[key]):
                given.update(zip(life, each_row(operator, [record.row for record in life], self.time), strict=True))
            return [replace(record, row=row) for record in records if (row := given[record])]

        output = []
        for key in sorted(groups, key=_nulls_last):
            rows = [record.row for record in lives[key][-1]]
            if not stage.ttl or self.reached <= max(row[self.time] for row in rows) + stage.ttl:
                output += results(operator, dict(zip(stage.keys, key, strict=True)), {}, rows)
        return [Record(row) for row in output]

    def lives(self, group: list[Record], ttl: timedelta | None) -> list[list[Record]]:
        """Splits a key's rows wherever one starts it afresh."""
        lives = [group[:1]]
        for record in group[1:]:
            if ttl and record.row[self.time] > max(earlier.row[self.time] for earlier in lives[-1]) + ttl:
                lives.append([])
            lives[-1].append(record)
        return lives

    def windowed(self, stage: m.Keyed, records: list[Record]) -> list[Record]:
        groups: dict[tuple[Span, Key], list[Row]] = defaultdict(list)
        for key, group in _by_key(records, stage.keys).items():
            for span, row in self.assign(stage.window, group):
                groups[span, key].append(row)
        output = []
        for span, key in sorted(groups, key=lambda group: (group[0], _nulls_last(group[1]))):
            bounds = {"window_start": span.start, "window_end": span.end}
            output += results(stage.operator, dict(zip(stage.keys, key, strict=True)), bounds, groups[span, key])
        return [Record(row) for row in output]

    def assign(self, window: m.Window | None, group: list[Record]) -> list[tuple[Span, Row]]:
        """Pairs each of one key's rows with each window that it counts in; with no `window`, the one it came from."""
        if not window:
            return [(Span(record.row["window_end"], record.row["window_start"]), record.row) for record in group]
        timed = [record for record in group if record.row[window.column]]
        self.rejected_rows += len(group) - len(timed)
        if window.kind == "session":
            rows = [record.row for record in self.on_time(timed, window.column)]
            session_of = sessions([row[window.column] for row in rows], window.size)
            return [(session_of[row[window.column]], row) for row in rows]
        pairs = []
        for record in timed:
            spans = fixed_windows(window, record.row[window.column])
            spans = [span for span in spans if span.end + (window.lateness or m.ZERO) > record.watermark]
            self.late_rows += not spans
            pairs += [(span, record.row) for span in spans]
        return pairs


def _by_key(records: list[Record], names: Iterable[str]) -> dict[Key, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record.row[name] for name in names)].append(record)
    return groups


def _nulls_last(key: Key) -> list[tuple[bool, Value]]:
    return [(value is None, value) for value in key]


def _derive(stage: m.Derive, row: Row) -> Row:
    for name, expr in stage.columns.items():
        row = row | {name: evaluate(expr, row)}
    return row


def _join(stage: m.Join, row: Row, others: list[Row]) -> list[Row]:
    wanted = row[stage.column]
    matches = [other for other in others if wanted is not None and other[stage.lookup_column] == wanted]
    if stage.left and not matches:
        matches = [dict.fromkeys(stage.lookup.source.schema)]
    return [row | {name: value for name, value in other.items() if name != stage.lookup_column} for other in matches]
