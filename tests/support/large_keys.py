"""Flows in which one key holds more than fits in its own entry, each with its answer worked out in plain Python.

Past a certain size, a part of a key's state moves to an ordered table: 64 distinct values, 64 rows of a `min`, `max`
or `first` with `over`, 1 KiB of an `over` frame, 2,048 rows of a top-N, and 64 rows that share a sink's key. The input
here takes a few keys far past all of those, and leaves many keys below them. The reference interpreter is not used,
since it takes quadratic time on keys this large.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from random import Random

from tests.support import weir
from tests.support.weir import Row

ROWS = 8000
ROWS_PER_SECOND = 20
DELAY = 30
# Row `i` replaces row `i - IDS` in the table `latest`.
IDS = 5000
# The flow reports its progress after each piece of this many rows.
PIECE = 1000

HEAD = f"""param follow = false
let rows = source file("in.csv", follow: $follow) {{ i: int, k: string, x: int, ts: timestamp(unit: s) }}
let timed = rows | watermark ts - {DELAY}s
let latest = rows | keyBy id = i % {IDS} | dedup last | select id, i, k, x
rows | filter (i + 1) % {PIECE} == 0 | select i | sink file("progress.jsonl")
"""


def make_row(i: int, rng: Random) -> Row:
    now = 1000 + i // ROWS_PER_SECOND
    x = None if rng.random() < 0.03 else rng.randrange(3000)

    # The key "hot" pauses every 40 seconds. This straggler falls in every other pause, and merges two large sessions.
    if now % 80 == 28 and i % ROWS_PER_SECOND == 0:
        return {"i": i, "k": "hot", "x": x, "ts": now - 24}

    # A few rows are so far behind that they miss some of their sliding windows, or all of them.
    ts = now - (rng.randrange(DELAY + 5, 110) if rng.random() < 0.04 else rng.randrange(3))
    is_in_pause = 1 <= ts % 40 <= 7
    draw = rng.random()
    if draw < 0.6 and not is_in_pause:
        key = "hot"
    elif draw < 0.85 and i < 5000:
        # This key grows large and then falls silent, so that a TTL expires it.
        key = "retired"
    elif draw < 0.95:
        key = f"medium{rng.randrange(12)}"
    else:
        key = f"small{rng.randrange(200)}"
    return {"i": i, "k": key, "x": x, "ts": ts}


@cache
def input_rows() -> list[Row]:
    rng = Random(1)
    return [make_row(i, rng) for i in range(ROWS)]


def append_input(folder: Path, start: int, end: int) -> None:
    lines = ["i,k,x,ts\n"] if start == 0 else []
    for row in input_rows()[start:end]:
        lines.append(f"{row['i']},{row['k']},{'' if row['x'] is None else row['x']},{row['ts']}\n")
    weir.append(folder / "in.csv", "".join(lines))


def rows_committed(folder: Path) -> int:
    """How many rows of the input, in whole pieces, a checkpoint is known to cover."""
    return PIECE * len(weir.read_rows(folder / "progress.jsonl"))


def printed(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def bounds(start: int, end: int) -> Row:
    return {"window_start": printed(start), "window_end": printed(end)}


def by_key(rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["k"]].append(row)
    return groups


def with_watermarks(rows: list[Row]) -> list[tuple[Row, int]]:
    """Pairs each row with the watermark from before it."""
    pairs, watermark = [], 0
    for row in rows:
        pairs.append((row, watermark))
        watermark = max(watermark, row["ts"] - DELAY)
    return pairs


def on_time(rows: list[Row]) -> list[Row]:
    return [row for row, watermark in with_watermarks(rows) if row["ts"] >= watermark]


def in_time_order(rows: list[Row]) -> list[Row]:
    return sorted(on_time(rows), key=lambda row: row["ts"])


def latest(rows: list[Row]) -> list[Row]:
    """The table of that name in the flow, in the order of its key."""
    table = {row["i"] % IDS: row for row in rows}
    return [table[number] | {"id": number} for number in sorted(table)]


def unexpired(rows: list[Row], ttl: int) -> dict[str, list[Row]]:
    """For each key that is alive at the end, its rows since it was last forgotten."""
    lives: dict[str, list[Row]] = {}
    newest: dict[str, int] = {}
    for row in on_time(rows):
        key = row["k"]
        if key not in lives or row["ts"] > newest[key] + ttl:
            lives[key] = []
        lives[key].append(row)
        newest[key] = max(newest.get(key, 0), row["ts"])
    watermark = max(row["ts"] for row in rows) - DELAY
    return {key: life for key, life in lives.items() if watermark <= newest[key] + ttl}


SUMMARY = "n = count(), total = sum(x), kinds = count_distinct(x), low = min(x), high = max(x)"
SUMMARY_IN_ORDER = f"{SUMMARY}, earliest = first(x), recent = last_n(x, 3)"


def summary(rows: Iterable[Row]) -> Row:
    cells = [row["x"] for row in rows]
    values = [x for x in cells if x is not None]
    return {
        "n": len(cells),
        "total": sum(values) if values else None,
        "kinds": len(set(values)),
        "low": min(values, default=None),
        "high": max(values, default=None),
    }


def summary_in_order(rows: list[Row]) -> Row:
    values = [row["x"] for row in rows if row["x"] is not None]
    return summary(rows) | {"earliest": values[0] if values else None, "recent": values[-3:] or None}


def tumbling(ts: int, size: int) -> list[tuple[int, int]]:
    start = ts - ts % size
    return [(start, start + size)]


def hopping(ts: int, size: int, every: int) -> list[tuple[int, int]]:
    return [(start, start + size) for start in range(ts - ts % every, ts - size, -every)]


def cumulating(ts: int, size: int, every: int) -> list[tuple[int, int]]:
    start = ts - ts % size
    return [(start, end) for end in range(start + every, start + size + 1, every) if end > ts]


WindowsOf = Callable[[int], list[tuple[int, int]]]


def windowed(rows: list[Row], windows_of: WindowsOf, lateness: int = 0) -> dict[tuple[str, int, int], list[Row]]:
    """The rows of each key and window. A row counts in those of its windows that were still open when it came."""
    groups = defaultdict(list)
    for row, watermark in with_watermarks(rows):
        for start, end in windows_of(row["ts"]):
            if end + lateness > watermark:
                groups[row["k"], start, end].append(row)
    return groups


def window_summaries(rows: list[Row], windows_of: WindowsOf, lateness: int = 0) -> list[Row]:
    groups = windowed(rows, windows_of, lateness)
    return [{"k": k} | bounds(start, end) | summary_in_order(group) for (k, start, end), group in groups.items()]


def window_lists(rows: list[Row]) -> list[Row]:
    """A list this long slides in another way than the aggregates beside it."""
    results = []
    for (key, start, end), group in windowed(rows, partial(hopping, size=60, every=10)).items():
        values = [row["x"] for row in group if row["x"] is not None]
        results.append({"k": key} | bounds(start, end) | summary(group) | {"recent": values[-40:] or None})
    return results


def session_summaries(rows: list[Row]) -> list[Row]:
    results = []
    for key, group in by_key(in_time_order(rows)).items():
        sessions = [group[:1]]
        for row in group[1:]:
            if row["ts"] - sessions[-1][-1]["ts"] > 4:
                sessions.append([])
            sessions[-1].append(row)
        for session in sessions:
            as_arrived = sorted(session, key=lambda row: row["i"])
            results.append({"k": key} | bounds(session[0]["ts"], session[-1]["ts"] + 4) | summary_in_order(as_arrived))
    return results


def key_summaries(rows: list[Row]) -> list[Row]:
    return [{"k": key} | summary_in_order(group) for key, group in by_key(rows).items()]


def unexpired_summaries(rows: list[Row]) -> list[Row]:
    return [{"k": key} | summary_in_order(life) for key, life in unexpired(rows, ttl=7).items()]


def running_distinct(rows: list[Row]) -> list[Row]:
    seen: dict[str, set[int]] = defaultdict(set)
    results = []
    for row in rows:
        if row["x"] is not None:
            seen[row["k"]].add(row["x"])
        results.append({"i": row["i"], "kinds": len(seen[row["k"]])})
    return results


# A `min` of values that rise, and a `max` of values that fall, must each keep all the rows of the frame.
OVER = f"{SUMMARY}, earliest = first(i), rising = min(i), falling = max(-i)"


def running_over(rows: list[Row]) -> list[Row]:
    frames: dict[str, deque[Row]] = defaultdict(deque)
    results = []
    for row in in_time_order(rows):
        frame = frames[row["k"]]
        frame.append(row)
        while frame[0]["ts"] <= row["ts"] - 25:
            frame.popleft()
        least = min(other["i"] for other in frame)
        extremes = {"earliest": frame[0]["i"], "rising": least, "falling": -least}
        results.append({"i": row["i"]} | summary(frame) | extremes)
    return results


def reordered(rows: list[Row]) -> list[Row]:
    return [{"i": row["i"], "place": place} for place, row in enumerate(in_time_order(rows), 1)]


def top(rows: list[Row], n: int) -> list[Row]:
    """The rows with the greatest `x`. The sort is stable, so the earlier of two equal rows stays ahead."""
    ranked = sorted(rows, key=lambda row: (row["x"] is None, -(row["x"] or 0)))
    return [{"k": row["k"], "rank": rank, "i": row["i"]} for rank, row in enumerate(ranked[:n], 1)]


def tops(groups: dict[str, list[Row]], n: int) -> list[Row]:
    return [row for group in groups.values() for row in top(group, n)]


# Five rows in six have the best score, so nearly all of a key's rows tie for its first places.
TIED = "topN 3 by least(x, 500) with (ties: all)"


def tied_tops(rows: list[Row]) -> list[Row]:
    results = []
    for group in by_key(rows).values():
        scored = [row | {"x": 500 if row["x"] is None else min(row["x"], 500)} for row in group]
        last_score = sorted((row["x"] for row in scored), reverse=True)[:3][-1]
        results += top(scored, sum(row["x"] >= last_score for row in scored))
    return results


def window_tops(rows: list[Row]) -> list[Row]:
    groups = windowed(rows, partial(tumbling, size=350))
    return [row | {"window_end": printed(end)} for (_, _, end), group in groups.items() for row in top(group, 2100)]


def table_extremes(rows: list[Row]) -> list[Row]:
    return [
        {"k": key} | summary(group) | {"oldest": min(row["i"] for row in group)}
        for key, group in by_key(latest(rows)).items()
    ]


def oldest_rows(rows: list[Row], n: int) -> list[Row]:
    return tops(by_key(row | {"x": -row["i"]} for row in latest(rows)), n)


def oldest_row(rows: list[Row]) -> list[Row]:
    return [{"k": row["k"], "i": row["i"]} for row in oldest_rows(rows, 1)]


def winners_of_shared_keys(rows: list[Row]) -> list[Row]:
    """Of the rows that share a sink's key, the last in the table's own order wins. Here that is the oldest."""
    remaining = [row for row in latest(rows) if row["i"] < IDS]
    return [{"k": key, "i": min(row["i"] for row in group)} for key, group in by_key(remaining).items()]


@dataclass(frozen=True)
class Case:
    pipeline: str
    model: Callable[[list[Row]], list[Row]]
    # The names of a table's key columns, or None for a log.
    key: str | None = None
    emit: str = "changes"
    # Whether the sink is told that key, which is then not the table's own.
    is_rekeyed: bool = False

    def write(self, folder: Path, more: str = "") -> Path:
        emit = "" if self.key is None else f", emit: {self.emit}"
        key = f", key: [{self.key}]" if self.is_rekeyed else ""
        return weir.write_flow(folder, f'{HEAD}{more}\n{self.pipeline} | sink file("{self.output}"{emit}{key})')

    @property
    def output(self) -> str:
        return f"{self.emit}.jsonl"

    def check(self, folder: Path, rows: int = ROWS) -> None:
        """Compares what was written with the answer for so many rows of the input."""
        written = weir.read_rows(folder / self.output)
        if self.key is not None and self.emit == "changes":
            written = weir.table(written, *self.key.split())
        assert_same_rows(written, answer(self.model, rows))


@cache
def answer(model: Callable[[list[Row]], list[Row]], rows: int) -> list[Row]:
    return model(input_rows()[:rows])


def assert_same_rows(got: Iterable[Row], want: Iterable[Row]) -> None:
    """Ignores their order, and shows only a few of the differences, since there may be thousands."""
    got_bag: Counter[str] = weir.bag(got)
    want_bag: Counter[str] = weir.bag(want)
    assert want_bag, "the test expects no rows, and so would prove little"
    unexpected, missing = list((got_bag - want_bag).elements()), list((want_bag - got_bag).elements())
    assert not unexpected + missing, f"{len(unexpected)} extra: {unexpected[:3]}\n{len(missing)} missing: {missing[:3]}"


KEYED = "timed | keyBy k"
RANKS = "select k, rank, i"

LOGS = {
    "session": Case(f"{KEYED} | window session(ts, 4s) | reduce {SUMMARY_IN_ORDER}", session_summaries),
    "tumble": Case(
        f"{KEYED} | window tumble(ts, 100s) | reduce {SUMMARY_IN_ORDER}",
        partial(window_summaries, windows_of=partial(tumbling, size=100)),
    ),
    "hop": Case(
        f"{KEYED} | window hop(ts, 60s, every: 10s) | reduce {SUMMARY_IN_ORDER}",
        partial(window_summaries, windows_of=partial(hopping, size=60, every=10)),
    ),
    "hop whose step does not divide it": Case(
        f"{KEYED} | window hop(ts, 50s, every: 15s) | reduce {SUMMARY_IN_ORDER}",
        partial(window_summaries, windows_of=partial(hopping, size=50, every=15)),
    ),
    "hop with a long list": Case(
        f"{KEYED} | window hop(ts, 60s, every: 10s) | reduce {SUMMARY}, recent = last_n(x, 40)", window_lists
    ),
    "cumulate": Case(
        f"{KEYED} | window cumulate(ts, 120s, every: 20s) | reduce {SUMMARY_IN_ORDER}",
        partial(window_summaries, windows_of=partial(cumulating, size=120, every=20)),
    ),
    "running": Case("rows | keyBy k | running kinds = count_distinct(x) | select i, kinds", running_distinct),
    "over": Case(
        f"{KEYED} | running {OVER} with (over: 25s) | select i, n, total, kinds, low, high, earliest, rising, falling",
        running_over,
    ),
    "reorder": Case("timed | reorder | running place = count() | select i, place", reordered),
    "topN of a window": Case(f"{KEYED} | window tumble(ts, 350s) | topN 2100 by x | {RANKS}, window_end", window_tops),
}

# The best rows of `latest` by `-i` are its oldest, which are the next to be replaced. So those stages keep refilling.
TABLES = {
    "reduce": Case(f"rows | keyBy k | reduce {SUMMARY_IN_ORDER}", key_summaries, "k"),
    "ttl": Case(f"{KEYED} | reduce {SUMMARY_IN_ORDER} with (ttl: 7s)", unexpired_summaries, "k"),
    "hop with lateness": Case(
        f"{KEYED} | window hop(ts, 60s, every: 20s) with (lateness: 20s) | reduce {SUMMARY_IN_ORDER}",
        partial(window_summaries, windows_of=partial(hopping, size=60, every=20), lateness=20),
        "k window_start",
    ),
    "topN": Case(f"rows | keyBy k | topN 2500 by x | {RANKS}", lambda rows: tops(by_key(rows), 2500), "k rank"),
    "topN with ties": Case(f"rows | keyBy k | {TIED} | {RANKS}", tied_tops, "k rank"),
    "topN with ttl": Case(
        f"{KEYED} | topN 2100 by x with (ttl: 20s) | {RANKS}", lambda rows: tops(unexpired(rows, 20), 2100), "k rank"
    ),
    "reduce of a table": Case(f"latest | keyBy k | reduce {SUMMARY}, oldest = min(i)", table_extremes, "k"),
    "maxBy of a table": Case("latest | keyBy k | maxBy -i | select k, i", oldest_row, "k"),
    "short topN of a table": Case(f"latest | keyBy k | topN 5 by -i | {RANKS}", partial(oldest_rows, n=5), "k rank"),
    "long topN of a table": Case(
        f"latest | keyBy k | topN 2100 by x | {RANKS}", lambda rows: tops(by_key(latest(rows)), 2100), "k rank"
    ),
    "topN of a table with ties": Case(
        f"latest | keyBy k | {TIED} | {RANKS}", lambda rows: tied_tops(latest(rows)), "k rank"
    ),
}

# The filter deletes each row when it is replaced, and so takes away a key's winner again and again.
SHARED_SINK_KEY = Case(
    f"rows | keyBy id = -(i % {IDS}) | dedup last | filter i < {IDS} | select k, i",
    winners_of_shared_keys,
    "k",
    is_rekeyed=True,
)

CASES = LOGS | TABLES | {"a shared sink key": SHARED_SINK_KEY}
