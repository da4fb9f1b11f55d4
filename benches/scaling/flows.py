"""A flow for every stateful stage and aggregate. A new stage or aggregate belongs in this list.

The answer of each flow grows no faster than its input, so ten times the rows are ten times the work. Windows, frames
and limits are given by params that grow with the input too:

| Param             | Is                                          |
| ----------------- | ------------------------------------------- |
| `$half_span`      | Half of the time that the input spans       |
| `$tenth_span`     | A tenth of that time                        |
| `$fifth_of_rows`  | A fifth of the number of rows               |
| `$tenth_of_rows`  | A tenth of the number of rows               |
"""

from dataclasses import dataclass
from pathlib import Path

from benches.scaling import inputs


@dataclass(frozen=True)
class Flow:
    name: str
    # A pipeline without its sink. It may start from `log`, or from `table`, which is the same file keyed by `id`.
    pipeline: str
    # If these columns are given, the sink takes changes, and they identify a row when the changes are replayed.
    # Otherwise the sink takes a log or a final table.
    changes_by: str = ""
    # Whether the sink is given `changes_by` as a key of its own.
    keyed_sink: bool = False
    # Any further `let` that the pipeline needs.
    lets: str = ""
    reads: inputs.Input = inputs.log
    # The rows of the small run: enough to outweigh start-up, and few enough for the large run to take seconds.
    rows: int = 100_000

    def text(self, path: Path, rows: int, output: Path | None = None) -> str:
        """The whole flow over the `rows` rows at `path`. It writes to the file `output`, or else drops its answer."""
        span_ms = rows * inputs.MILLISECONDS_PER_ROW
        statements = [
            f"param half_span = {span_ms // 2}ms",
            f"param tenth_span = {span_ms // 10}ms",
            f"param fifth_of_rows = {rows // 5}",
            f"param tenth_of_rows = {rows // 10}",
            self._source(path),
            self.lets,
            f"{self.pipeline} | sink {self._sink(output)}",
        ]
        return "\n".join(statements)

    def _source(self, path: Path) -> str:
        if self.pipeline.startswith("table"):
            return f'let table = source file("{path}", key: [id])'
        return f'let log = source file("{path}")'

    def _sink(self, output: Path | None) -> str:
        arguments = [f'"{output}"'] if output else []
        if self.changes_by:
            arguments.append("emit: changes")
        if self.keyed_sink:
            arguments.append(f"key: [{self.changes_by}]")
        return f"{'file' if output else 'discard'}({', '.join(arguments)})"


TIMED = "log | watermark ts - 5s"
SUMS = "n = count(), weights = count(weight), total = sum(amount), mean = avg(weight), spread = stddev(weight)"
EXTREMES = "low = min(value), high = max(value), low_at = min_by(seq, value), high_at = max_by(seq, value)"
ARRIVALS = "earliest = first(value), latest = last(value)"
DISTINCT = "values = count_distinct(value)"
SKETCHES = "about = approx_distinct(value), median = approx_percentile(weight, 0.5)"

AGGREGATES_OF_LOGS = [
    Flow("reduce_plain", f"log | keyBy key | reduce {SUMS}, {EXTREMES}, {ARRIVALS}", changes_by="key", rows=50_000),
    Flow("reduce_distinct", f"log | keyBy key | reduce {DISTINCT}", changes_by="key", rows=200_000),
    Flow("reduce_sketches", f"log | keyBy key | reduce {SKETCHES}", changes_by="key"),
    # This list grows with the input. Writing it out in every batch would be quadratic, so the table is final.
    Flow("reduce_last_n", "log | keyBy key | reduce recent = last_n(value, $tenth_of_rows)"),
]

TABLES = [
    Flow("keyed_source", "table", changes_by="id"),
    Flow("table_sums", f"table | keyBy key | reduce {SUMS}", changes_by="key"),
    Flow("table_distinct_sketches", f"table | keyBy key | reduce {DISTINCT}, {SKETCHES}", changes_by="key"),
    Flow(
        "table_falling_extremes",
        "table | keyBy key | reduce high = max(score), low = min(-score), best = max_by(id, score),"
        " least = min_by(id, -score)",
        changes_by="key",
        reads=inputs.falling_scores,
    ),
    Flow("table_falling_max_by", "table | keyBy key | maxBy score", changes_by="key", reads=inputs.falling_scores),
    Flow(
        "table_falling_top_n",
        "table | keyBy key | topN 3 by score",
        changes_by="key, rank",
        reads=inputs.falling_scores,
        rows=200_000,
    ),
    Flow("table_top_n_large", "table | select id, key, value | keyBy key | topN $fifth_of_rows by value"),
    Flow("sink_shared_key", "table | select id, key, value", changes_by="key", keyed_sink=True),
]

WINDOWS = [
    Flow("tumble_distinct", f"{TIMED} | keyBy key | window tumble(ts, $half_span) | reduce n = count(), {DISTINCT}"),
    Flow(
        "tumble_top_n", f"{TIMED} | select key, value, ts | keyBy key | window tumble(ts, $half_span) | topN 3 by value"
    ),
    Flow(
        "hop_distinct",
        f"{TIMED} | keyBy key | window hop(ts, $half_span, every: $tenth_span) | reduce n = count(), {DISTINCT}",
        rows=50_000,
    ),
    # In these two, a row is in ten times as many windows. The keys must stay as many, or the answer would be quadratic.
    Flow(
        "hop_distinct_fine",
        f"{TIMED} | keyBy bucket | window hop(ts, $half_span, every: 10s) | reduce high = max(value), {DISTINCT}",
    ),
    Flow(
        "cumulate_distinct_fine",
        f"{TIMED} | keyBy bucket | window cumulate(ts, $half_span, every: 10s) | reduce high = max(value), {DISTINCT}",
        # At every size, `every` must divide the window's length.
        rows=80_000,
    ),
    Flow(
        "cumulate_distinct",
        f"{TIMED} | keyBy key | window cumulate(ts, $half_span, every: $tenth_span) | reduce n = count(), {DISTINCT}",
        rows=50_000,
    ),
    Flow("session_distinct", f"{TIMED} | keyBy key | window session(ts, $tenth_span) | reduce n = count(), {DISTINCT}"),
    Flow(
        "early_and_lateness",
        "log | watermark delayed_ts | keyBy key"
        " | window tumble(delayed_ts, $tenth_span) with (early: 100ms, lateness: $tenth_span)"
        f" | reduce n = count(), {DISTINCT}",
        changes_by="key, window_start, window_end",
        rows=50_000,
    ),
    Flow(
        "ttl_distinct",
        f"{TIMED} | keyBy key | reduce n = count(), {DISTINCT} with (ttl: $tenth_span)",
        changes_by="key",
    ),
]

CHOSEN_ROWS = [
    Flow("top_n_small", "log | keyBy key | topN 3 by value", changes_by="key, rank", rows=200_000),
    # One new row moves the rank of all below it. Those changes would be quadratic, so the table is final.
    Flow("top_n_large", "log | select key, value | keyBy key | topN $fifth_of_rows by value"),
    Flow("top_n_ties", "log | select seq, key, grade | keyBy key | topN 3 by grade with (ties: all)"),
    Flow("max_by_min_by", "log | keyBy key, grade | maxBy value | keyBy key | minBy value", changes_by="key"),
    Flow("dedup_first", "log | keyBy key | dedup first", rows=200_000),
    Flow("dedup_last", "log | keyBy key | dedup last", changes_by="key", rows=200_000),
]

ORDERED_LOGIC = [
    Flow(
        "running_plain", f"log | keyBy key | running {SUMS}, {EXTREMES}, {ARRIVALS}, previous = lag(value)", rows=50_000
    ),
    Flow("running_distinct", f"log | keyBy key | running {DISTINCT}"),
    Flow("running_sketches", f"log | keyBy key | running {SKETCHES}", rows=50_000),
    Flow("running_last_n", "log | select key, value | keyBy key | running recent = last_n(value, 100)", rows=50_000),
    Flow("over_sums", f"{TIMED} | keyBy key | running {SUMS} with (over: $half_span)", rows=50_000),
    # `seq` only rises, so every row of the frame is its minimum in turn, and none can be dropped early.
    Flow(
        "over_extremes",
        f"{TIMED} | keyBy key | running {EXTREMES}, oldest = min(seq) with (over: $half_span)",
        rows=30_000,
    ),
    Flow("over_distinct", f"{TIMED} | keyBy key | running {DISTINCT} with (over: $half_span)", rows=50_000),
    Flow("over_sketches", f"{TIMED} | keyBy key | running {SKETCHES} with (over: $half_span)", rows=30_000),
    Flow(
        "over_last_n",
        f"{TIMED} | keyBy key | running recent = last_n(value, 10), previous = lag(value), {ARRIVALS}"
        " with (over: $half_span)",
        rows=30_000,
    ),
    # Half of the input is held at a time. The `lag` makes the answer depend on the order in which it is given out.
    Flow("reorder", "log | watermark ts - $half_span | reorder | keyBy key | running previous = lag(seq)"),
    Flow(
        "fold",
        "log | keyBy key | fold { streak: 0 } (s, row) => { streak: if row.grade > 0 then s.streak + 1 else 0 }",
        changes_by="key",
        rows=50_000,
    ),
    Flow(
        "reduce_function",
        "log | select key, value, grade | keyBy key"
        " | reduce (a, b) => { value: greatest(a.value, b.value), grade: a.grade + b.grade }",
        changes_by="key",
        rows=200_000,
    ),
]

# The other sides are bounded, so equalities alone would make a lookup. Each plain join has a further condition.
JOINS = [
    # A row has about one match, whatever the keys.
    Flow(
        "join_plain_inner",
        "log | select seq, id, key | join later on id == later.id and seq < later.later_seq",
        lets="let later = log | select id, later_seq = seq, value",
    ),
    # Each key has one row on the other side. With one key, the first side stores the whole input under it.
    Flow(
        "join_plain_one_match",
        "log | select seq, key, value | join firsts on key == firsts.key and seq >= firsts.first_seq",
        lets="let firsts = log | select key, first_seq = seq | keyBy key | dedup first",
    ),
    # Both sides are tables, and rows move between keys. With one key, a replaced row must be found among all of them.
    # The other side then soon stops changing, since each of its changes would give the whole first side out again.
    Flow(
        "join_plain_left_table",
        "table | select id, key, grade, value | join left tops on key == tops.key and grade < tops.top_grade",
        changes_by="id",
        lets="let tops = table | keyBy key | reduce top_grade = max(grade)",
        rows=50_000,
    ),
    # Up to half of the input is held, and the rows without a match are given out as the watermark passes them.
    Flow(
        "join_interval_long",
        "timed | select seq, id, key, ts"
        " | join left later on id == later.id and later.later_ts between ts + 1ms and ts + $half_span",
        lets=f"let timed = {TIMED}\nlet later = timed | select id, later_ts = ts, value",
    ),
    # The watermark holds half of the input. With one key, a row's few matches must be found among all of that.
    Flow(
        "join_interval_short",
        "timed | select seq, key, ts | join near on key == near.key and near.near_ts between ts and ts + 10ms",
        lets="let timed = log | watermark ts - $half_span\nlet near = timed | select key, near_ts = ts, value",
    ),
    # Half of the input waits at a time. With one key, that key has all of the versions that can still be met.
    Flow(
        "join_asof",
        "timed | select seq, key, ts | join left asof versions on key == versions.key",
        lets="let timed = log | watermark ts - $half_span\n"
        "let versions = timed | filter grade > 1 | select key, version_ts = ts, value",
    ),
]

PATTERNS = [
    Flow(
        "match_short",
        "log | keyBy key | match (low+ high) { low: grade < 2, high: grade >= 2 }"
        " => { lows: count(low), total: sum(low.value), at: high.seq }",
    ),
    # With one key, a partial match grows to a tenth of the input, and every row of it could start another.
    Flow(
        "match_long_run",
        "log | derive ends = (seq + 1) % $tenth_of_rows == 0 | keyBy key"
        " | match (step* end) { step: not ends, end: ends } => { steps: count(step), high: max(value) }",
    ),
    Flow(
        "match_within_gaps",
        f"{TIMED} | keyBy key | match (a b) {{ a: grade == 0, b: grade == 1 }} => {{ since: a.seq, until: b.seq }}"
        " with (within: $half_span, gaps: true)",
    ),
    # Half of the input is held to be put in order, and only the passing of time completes a match.
    Flow(
        "match_absence",
        "log | watermark ts - $half_span | keyBy key | match (a not b) { a: grade == 0, b: grade == 1 }"
        " => { at: a.seq } with (within: 50ms)",
    ),
]

LARGE_DATA = [
    # With 300 bytes of text in each row, the lookup of the large run is larger than the whole budget.
    Flow(
        "join_large_lookup",
        "log | select seq, key | join left notes on key == notes.name",
        lets='let notes = log | select name = concat("k", seq), note = lpad(value, 300, "-")',
    ),
    # Each key is looked up once, and matches all of its rows. With one key, that is the whole lookup.
    Flow(
        "join_many_matches",
        "log | select key | keyBy key | dedup first | join matches on key == matches.key",
        lets="let matches = log | select key, value",
    ),
    Flow("long_lists", "log | keyBy key | topN $fifth_of_rows by value", reads=inputs.long_lists, rows=4_000),
    Flow("wide_rows", "log | keyBy key | topN $fifth_of_rows by value", reads=inputs.wide_rows, rows=10_000),
    Flow("large_final_table", 'log | derive note = lpad(value, 300, "-") | keyBy key, seq | dedup last'),
]

FLOWS = [*AGGREGATES_OF_LOGS, *TABLES, *WINDOWS, *CHOSEN_ROWS, *ORDERED_LOGIC, *JOINS, *PATTERNS, *LARGE_DATA]
