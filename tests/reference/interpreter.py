"""Runs a pipeline a stage at a time, and each stage a row at a time.

A log is a list in arrival order; a table is its final rows in key order. Each row carries the watermark that its own
file had when it was read, which is all that lateness depends on. It also carries its position: the number of the
source's line that brought it about, or that closed its window. That is what orders a union of two branches.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import accumulate

from . import model as m
from .expressions import EvaluationError, evaluate
from .joins import Joiner, Side, Version
from .matches import Matcher
from .operators import each_row, ranked, results
from .records import END, NO_WATERMARK, EventTime, Key, Record
from .shapes import Shape, shape_after, source_shape
from .shrink import keep_lines
from .syntax import Column, Map, Row, Value
from .windows import Span, fixed_windows, sessions


@dataclass(frozen=True)
class Result:
    rows: list[Row]
    late_rows: int
    rejected_rows: int  # Malformed rows and failed expressions; late rows are counted apart.
    # For each join that is written as a `StreamJoin`, how many pairs have met its condition.
    pairs_met: list[int]


def interpret(pipeline: m.Pipeline, first_run: int = 0) -> Result:
    interpreter = Interpreter(first_run=first_run)
    records = interpreter.outputs_of(pipeline)[pipeline.sink]
    is_chain = not any(isinstance(stage, m.Branching | m.Union) for stage in pipeline.stages)
    if is_chain and (last := interpreter.last_wanted) != END:
        # The run has ended there, so later lines are neither counted as bad nor move the watermark.
        interpreter = Interpreter(first_run=first_run)
        records = interpreter.run(keep_lines(pipeline, lambda number: number <= last))
    rows = [record.row for record in records]
    return Result(rows, interpreter.late_rows, interpreter.rejected_rows, interpreter.pairs_met)


@dataclass
class Interpreter:
    late_rows: int = 0
    rejected_rows: int = 0
    pairs_met: list[int] = field(default_factory=list)
    outputs: dict[m.Sink, list[Record]] = field(default_factory=dict)
    # How many lines an earlier run on the same state has read, if its input then ended.
    first_run: int = 0
    # The earliest position at which a `limit` has had all its rows.
    last_wanted: int = END
    # These three describe the stream that is being worked on.
    shape: Shape = field(default_factory=Shape)
    source: m.Source = field(init=False)
    time: EventTime = field(default_factory=EventTime)

    def outputs_of(self, pipeline: m.Pipeline) -> dict[m.Sink, list[Record]]:
        self.outputs[pipeline.sink] = self.run(pipeline)
        return self.outputs

    def run(self, pipeline: m.Pipeline) -> list[Record]:
        self.source, self.time = pipeline.source, EventTime()
        outer, self.shape = self.shape, source_shape(pipeline.source)
        records = self.apply_all(pipeline.stages, self.read(pipeline.source))
        self.shape = outer
        return records

    def apply_all(self, stages: tuple[m.Stage, ...], records: list[Record]) -> list[Record]:
        outer = self.shape
        for stage in stages:
            records = self.apply(stage, records)
            self.shape = shape_after(self.shape, stage)
        self.shape = outer
        return records

    def aside(self, compute: Callable[[], list[Record]]) -> tuple[list[Record], EventTime]:
        """Computes another stream, and then comes back to this one."""
        source, time = self.source, self.time
        other = compute(), self.time
        self.source, self.time = source, time
        return other

    def read(self, source: m.Source) -> list[Record]:
        lines = [(line, file) for file, content in enumerate(source.files) for line in content]
        records = [
            Record(_row_of(line, source), file, position=position)
            for position, (line, file) in enumerate(lines)
            if isinstance(line, dict)
        ]
        self.rejected_rows += len(lines) - len(records)
        if not source.key:
            return records
        groups = _by_key(records, source.key)
        rows = [groups[key][-1].row for key in sorted(groups, key=_nulls_last)]
        return [Record(row) for row in rows if m.DELETES not in row]

    def apply(self, stage: m.Stage, records: list[Record]) -> list[Record]:
        match stage:
            case m.Filter():
                return self.filter(stage, records)
            case m.Derive():
                return self.flat_map(records, lambda row: [_derive(stage, row)])
            case m.Select(columns):
                return self.flat_map(records, lambda row: [{name: evaluate(e, row) for name, e in columns.items()}])
            case m.Drop(dropped):
                return self.flat_map(records, lambda row: [{n: v for n, v in row.items() if Column(n) not in dropped}])
            case m.Rename():
                return self.flat_map(records, lambda row: [{stage.name_of(name): row[name] for name in row}])
            case m.Unnest(column):
                return self.flat_map(records, lambda row: [row | {column: item} for item in _elements(row[column])])
            case m.Sort(terms):
                runs = [(end, ranked([record.row for record in part], terms)) for end, part in self.by_run(records)]
                return [Record(row, position=end) for end, rows in runs for row in rows]
            case m.Limit():
                return self.limit(stage, records)
            case m.Join(lookup):
                others, _ = self.aside(lambda: self.run(lookup))
                return self.flat_map(records, lambda row: _join(stage, row, others, lookup.source.schema))
            case m.JoinOfBranch(branch):
                others, _ = self.aside(lambda: self.apply_all(branch, records))
                return self.flat_map(records, lambda row: _join(stage, row, others, m.columns_of(branch)))
            case m.Union(other):
                others, time = self.aside(lambda: self.run(other))
                # The other source is bounded or idle, so it holds nothing back for good.
                self.time = replace(self.time, reached=max(self.time.reached, time.reached))
                return records + self.apply(m.Select({name: Column(name) for name in self.source.schema}), others)
            case m.UnionOfBranches(first, second):
                others, time = self.aside(lambda: self.apply_all(second, records))
                ours = self.apply_all(first, records)
                self.time = self.time.united(time)
                others = self.apply(m.Select({name: Column(name) for name in m.columns_of(first)}), others)
                if shape_after(self.shape, stage).table:
                    return self.united_tables(stage, ours + others)
                return sorted(ours + others, key=lambda record: record.position)
            case m.StreamJoin():
                return self.stream_join(stage, records)
            case m.Match():
                return self.match(stage, records)
            case m.SideOutput(stages, sink):
                self.outputs[sink], _ = self.aside(lambda: self.apply_all(stages, records))
                return records
            case m.Watermark():
                return self.stamp(stage, records)
            case m.Reorder():
                return self.reorder(records)
            case m.Keyed():
                return self.keyed(stage, records)

    def filter(self, stage: m.Filter, records: list[Record]) -> list[Record]:
        condition = stage.condition
        return self.flat_map(records, lambda row: [row] if not condition or evaluate(condition, row) else [])

    def limit(self, stage: m.Limit, records: list[Record]) -> list[Record]:
        if not self.shape.table and 0 < stage.n <= len(records):
            self.last_wanted = min(self.last_wanted, records[stage.n - 1].position)
        return records[: stage.n]

    def united_tables(self, union: m.UnionOfBranches, records: list[Record]) -> list[Record]:
        return [Record(record.row) for record in records]

    def by_run(self, records: list[Record]) -> list[tuple[int, list[Record]]]:
        """The position at which each run's input ends, and the rows that the run gets."""
        first = [record for record in records if record.position < self.first_run]
        return [(self.first_run - 1, first), (END, [record for record in records if record.position >= self.first_run])]

    def delay(self, stage: m.Watermark, record: Record) -> timedelta:
        return stage.delay

    def flat_map(self, records: list[Record], function: Callable[[Row], list[Row]]) -> list[Record]:
        output = []
        for record in records:
            try:
                output += [replace(record, row=row) for row in function(record.row)]
            except EvaluationError:
                self.rejected_rows += 1
        return output

    def stamp(self, stage: m.Watermark, records: list[Record]) -> list[Record]:
        watermarks: dict[int, datetime] = defaultdict(lambda: NO_WATERMARK)
        of_stream = [NO_WATERMARK] * sum(map(len, self.source.files))
        output = []
        for record in records:
            output.append(replace(record, watermark=watermarks[record.file]))
            if time := record.row[stage.column]:
                watermarks[record.file] = max(watermarks[record.file], time - self.delay(stage, record))
            # Files are read one after another, and those still to come hold the stream back.
            if record.file == len(self.source.files) - 1:
                of_stream[record.position] = watermarks[record.file]
        reached = max(watermarks.values(), default=NO_WATERMARK)
        self.time = EventTime(stage.column, tuple(accumulate(of_stream, max)), reached)
        return output

    def stream_join(self, join: m.StreamJoin, records: list[Record]) -> list[Record]:
        source, time = self.source, self.time
        other = self.versions(join, records) if join.meets_versions else self.other_side(join, records)
        self.source, self.time = source, time
        ours = self.apply_all(join.first, records)
        first = Side(self.usable(ours, join.times[0]) if join.times else ours, self.time, source.place)
        if join.kind not in ("lookup", "latest"):
            # The manual does not say how far the result's watermark is held back, only that none of its rows is late.
            self.time = EventTime(self.time.column if join.kind in ("interval", "asof") else "")
        return self.joined(join, first, other)

    def joined(self, join: m.StreamJoin, first: Side, other: Side) -> list[Record]:
        joiner = Joiner(join, first, other)
        output = joiner.result()
        self.rejected_rows += joiner.errors
        self.pairs_met.append(joiner.met)
        return output

    def other_side(self, join: m.StreamJoin, records: list[Record]) -> Side:
        others = self.apply_all(join.other, records) if isinstance(join.other, tuple) else self.run(join.other)
        return Side(self.usable(others, join.times[1]) if join.times else others, self.time, self.source.place)

    def versions(self, join: m.StreamJoin, records: list[Record]) -> Side:
        """The other side, if it is the history of a `dedup last`, or of a source with a key and then a watermark."""
        stages = join.other_stages
        if isinstance(join.other, m.Pipeline):
            records = self.run(m.Pipeline(replace(join.other.source, key=())))
        last = max(index for index, stage in enumerate(stages) if isinstance(stage, m.Keyed | m.Watermark))
        if isinstance(dedup := stages[last], m.Keyed):
            changes, key = self.apply_all((*stages[:last], m.Derive(dedup.keys)), records), tuple(dedup.keys)
        else:
            assert isinstance(join.other, m.Pipeline)
            changes, key = self.apply_all(stages[: last + 1], records), join.other.source.key
        column, rows, versions = self.time.column, list[Record](), []
        for number, change in enumerate(changes):
            time = change.row[column]
            shown = [] if m.DELETES in change.row else self.apply_all(stages[last + 1 :], [change])
            if not shown and (not time or time < change.watermark):
                times = [earlier.row[column] for earlier in changes[:number] if earlier.file == change.file]
                time = max(filter(None, times), default=NO_WATERMARK)
            elif join.kind == "asof" and not self.usable([change], column):
                continue
            identity = tuple(change.row[name] for name in key)
            versions.append(Version(identity, time, len(rows) if shown else None, change.position))
            rows += shown
        return Side(rows, self.time, self.source.place, versions)

    def match(self, stage: m.Match, records: list[Record]) -> list[Record]:
        records = self.apply(m.Derive(stage.keys), records)
        if stage.within:
            records = self.reorder(self.usable(records, stage.time), stage.time)
        matcher = Matcher(stage, records, self.time)
        output = matcher.result()
        self.rejected_rows += matcher.errors
        self.time = EventTime()
        return output

    def usable(self, records: list[Record], column: str) -> list[Record]:
        """Rejects the rows that have no time, and those that are late."""
        timed = [record for record in records if record.row[column]]
        self.rejected_rows += len(records) - len(timed)
        return self.on_time(timed, column)

    def reorder(self, records: list[Record], column: str = "") -> list[Record]:
        column = column or self.time.column
        return [
            replace(record, position=max(record.position, self.time.position_at(record.row[column])))
            for record in sorted(self.on_time(records, column), key=lambda record: record.row[column])
        ]

    def on_time(self, records: list[Record], column: str = "") -> list[Record]:
        kept = [record for record in records if record.row[column or self.time.column] >= record.watermark]
        self.late_rows += len(records) - len(kept)
        return kept

    def keyed(self, stage: m.Keyed, records: list[Record]) -> list[Record]:
        operator, time = stage.operator, self.time.column
        records = self.apply(m.Derive(stage.keys), records)
        if isinstance(operator, m.Running) and operator.over:
            records = self.reorder(records)
        if stage.ttl:
            records = self.on_time(records)
        if stage.count:
            return [found for end, part in self.by_run(records) for found in _counted(stage, part, end)]
        if stage.window and stage.window.keep_latest:
            return self.latest_window(stage, stage.window, records)
        if stage.window or (self.shape.bounds and records and all(name in records[0].row for name in m.WINDOW_COLUMNS)):
            return self.windowed(stage, records)

        groups = _by_key(records, stage.keys)
        lives = {key: self.lives(group, stage.ttl) for key, group in groups.items()}
        if m.gives_each_row(operator):
            given: dict[Record, Row | None] = {}
            for life in (life for key in lives for life in lives[key]):
                given.update(zip(life, each_row(operator, [record.row for record in life], time), strict=True))
            return [replace(record, row=row) for record in records if (row := given[record])]

        output = []
        for key in sorted(groups, key=_nulls_last):
            rows = [record.row for record in lives[key][-1]]
            if not stage.ttl or self.time.reached <= max(row[time] for row in rows) + stage.ttl:
                output += results(operator, dict(zip(stage.keys, key, strict=True)), {}, rows)
        return [Record(row) for row in output]

    def lives(self, group: list[Record], ttl: timedelta | None) -> list[list[Record]]:
        """Splits a key's rows wherever one starts it afresh."""
        time = self.time.column
        lives = [group[:1]]
        for record in group[1:]:
            if ttl and record.row[time] > max(earlier.row[time] for earlier in lives[-1]) + ttl:
                lives.append([])
            lives[-1].append(record)
        return lives

    def windowed(self, stage: m.Keyed, records: list[Record]) -> list[Record]:
        groups: dict[tuple[Span, Key], list[Row]] = defaultdict(list)
        for key, group in _by_key(records, stage.keys).items():
            for span, row in self.assign(stage.window, group):
                groups[span, key].append(row)
        is_table = stage.window.gives_table if stage.window else records[0].in_windowed_table
        output = []
        for span, key in sorted(groups, key=lambda group: (group[0], _nulls_last(group[1]))):
            bounds = {"window_start": span.start, "window_end": span.end}
            rows = results(stage.operator, dict(zip(stage.keys, key, strict=True)), bounds, groups[span, key])
            position = self.closing_position(stage.window, span, records)
            output += [Record(row, position=position, in_windowed_table=is_table) for row in rows]
        return output

    def latest_window(self, stage: m.Keyed, window: m.Window, records: list[Record]) -> list[Record]:
        times = [time for record in records if (time := record.row[window.column])]
        rows = [record.row for record in self.windowed(stage, records)]
        if not times:
            return []
        present = max([*times, self.time.reached] if window.column == self.time.column else times)
        span = min(fixed_windows(window, present))
        return [Record(row) for row in rows if Span(row["window_end"], row["window_start"]) == span]

    def closing_position(self, window: m.Window | None, span: Span, records: list[Record]) -> int:
        if not window:
            return max(record.position for record in records if record.row["window_end"] == span.end)
        if window.column != self.time.column:
            return END
        # A session closes only when the watermark is beyond its end.
        wait = timedelta.resolution if window.kind == "session" else window.lateness or m.ZERO
        return self.time.position_at(span.end + wait)

    def assign(self, window: m.Window | None, group: list[Record]) -> list[tuple[Span, Row]]:
        """Pairs each of one key's rows with each window that it counts in; with no `window`, the one it came from."""
        if not window:
            return [(Span(record.row["window_end"], record.row["window_start"]), record.row) for record in group]
        timed = [record for record in group if record.row[window.column]]
        self.rejected_rows += len(group) - len(timed)
        if window.kind == "session":
            assert isinstance(window.size, timedelta)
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


def _row_of(line: Row, source: m.Source) -> Row:
    if m.DELETES in line:
        # The other columns of a delete are those of the old row, so they do not say when it was deleted.
        return line | {name: None for name, kind in source.schema.items() if kind.startswith("timestamp")}
    return {name: line[name] for name in source.schema}


def _elements(value: list[Value] | Map | None) -> list[Value]:
    return [{"key": key, "value": item} for key, item in value.entries] if isinstance(value, Map) else value or []


def _counted(stage: m.Keyed, records: list[Record], end: int) -> list[Record]:
    """The results of a `window count`. The input ends at the position `end`."""
    filling: dict[Key, list[Row]] = defaultdict(list)
    closed = []
    for record in records:
        key = tuple(record.row[name] for name in stage.keys)
        filling[key].append(record.row)
        if len(filling[key]) == stage.count:
            closed.append((key, filling.pop(key), record.position))
    closed += [(key, filling[key], end) for key in sorted(filling, key=_nulls_last)]
    return [
        Record(row, position=position)
        for key, rows, position in closed
        for row in results(stage.operator, dict(zip(stage.keys, key, strict=True)), {}, rows)
    ]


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


def _join(stage: m.Join | m.JoinOfBranch, row: Row, lookup: list[Record], columns: Iterable[str]) -> list[Row]:
    others = [record.row for record in lookup]
    wanted = row[stage.column]
    matches = [other for other in others if wanted is not None and other[stage.lookup_column] == wanted]
    if stage.left and not matches:
        matches = [dict.fromkeys(columns)]
    return [row | {name: value for name, value in other.items() if name != stage.lookup_column} for other in matches]
