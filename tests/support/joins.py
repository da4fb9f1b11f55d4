"""Two streams of rows, a flow for each kind of join and of pattern over them, and a plain model of what each gives.

No row is late, and no result depends on how partitions interleave, provided that the rows of one slot stay in order.
So the same model serves for files and for topics.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

from tests.support import weir
from tests.support.weir import Row

ROWS = 1200
SLOTS = 90
# `i` and `j` number the rows, `a` and `b` are their slots, and `k` is the key of the joins.
FIRST_SCHEMA = "{ i: int, a: int, k: int, x: int, ts: timestamp(unit: s) }"
OTHER_SCHEMA = "{ j: int, b: int, k: int, y: int, at: timestamp(unit: s) }"

Values = tuple[Any, ...]
Condition = Callable[[Row, Row], bool]


def make_rows(number: str, slot: str, value: str, time: str) -> list[Row]:
    """Two rows a second, up to three seconds out of order. One key is hot, and no key has two rows of one time."""
    rng, rows, seen = Random(number), [], set()
    for n in range(ROWS):
        key, second = 0 if rng.random() < 0.25 else rng.randrange(1, 70), 1000 + n // 2 + rng.randrange(4)
        is_repeated = (key, second) in seen
        seen.add((key, second))
        row = {number: n, slot: rng.randrange(SLOTS), "k": None if is_repeated else key}
        rows.append(row | {value: rng.randrange(100), time: second})
    return rows


FIRSTS = make_rows("i", "a", "x", "ts")
OTHERS = make_rows("j", "b", "y", "at")


def head(firsts: str, others: str, settled: str) -> str:
    """Takes three connectors. `settled` has the rows of `others`, but has them all before the first run."""
    return f"""let firsts = source {firsts} {FIRST_SCHEMA} | watermark ts - 5s
        let others = source {others} {OTHER_SCHEMA} | watermark at - 5s
        let settled = source {settled} {OTHER_SCHEMA} | keyBy b | dedup last
        let first_table = firsts | keyBy a | dedup last
        let other_table = others | keyBy b | dedup last | filter y >= 10
        let versions = others | keyBy k | dedup last | filter y >= 30
        let highs = firsts | filter x >= 50 | keyBy a | dedup last
        let first_counts = firsts | keyBy k | window tumble(ts, 20s) | reduce n = count()
        let other_counts = others | keyBy k | window tumble(at, 20s) | reduce m = count()
        let open_first_counts = firsts | keyBy k | window tumble(ts, 20s) with (lateness: 10s) | reduce n = count()
        let open_other_counts = others | keyBy k | window tumble(at, 20s) with (lateness: 10s) | reduce m = count()
        """


def grouped(rows: Iterable[Row], column: str) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


def last_of_each(rows: Iterable[Row], column: str) -> list[Row]:
    return list({row[column]: row for row in rows}.values())


def join(word: str, firsts: list[Row], others: list[Row], condition: Condition, columns: str) -> list[Values]:
    """SQL's join on `k` and the condition. A column that neither row of a result has is null."""
    candidates, rows, matched = grouped(others, "k"), [], set()
    for first in firsts:
        matches = [other for other in candidates[first["k"]] if first["k"] is not None and condition(first, other)]
        matched |= {id(other) for other in matches}
        if word in ("semi", "anti"):
            rows += [first] if bool(matches) == (word == "semi") else []
        else:
            rows += [other | first for other in matches] or ([first] if word in ("left", "full") else [])
    if word in ("right", "full"):
        rows += [other for other in others if id(other) not in matched]
    return [tuple(row.get(column) for column in columns.split()) for row in rows]


def version_at(row: Row, versions: list[Row]) -> Row | None:
    """The last to arrive among the latest versions of the row's key that are not after it."""
    earlier = [version for version in versions if version["k"] == row["k"] and version["at"] <= row["ts"]]
    return max(reversed(earlier), key=lambda version: version["at"]) if earlier and row["k"] is not None else None


def as_of(least: int) -> list[Values]:
    versions = grouped(OTHERS, "k")
    met = [(first, version_at(first, versions[first["k"]])) for first in FIRSTS]
    return [(first["i"], version["j"] if version and version["y"] >= least else None) for first, version in met]


def window_counts(rows: list[Row], time: str, name: str) -> list[Row]:
    counts = Counter((row["k"], row[time] // 20 * 20) for row in rows)
    return [{"k": key, "start": start, name: count} for (key, start), count in counts.items()]


def join_windows(word: str, condition: Condition) -> list[Values]:
    firsts, others = window_counts(FIRSTS, "ts", "n"), window_counts(OTHERS, "at", "m")
    return join(word, firsts, others, lambda f, o: f["start"] == o["start"] and condition(f, o), "k start n m")


def join_logs(word: str, condition: Condition) -> list[Values]:
    return join(word, FIRSTS, OTHERS, condition, "i" if word in ("semi", "anti") else "i j")


def join_tables(word: str, columns: str) -> list[Values]:
    others = [other for other in last_of_each(OTHERS, "b") if other["y"] >= 10]
    return join(word, last_of_each(FIRSTS, "a"), others, is_less, columns)


def latest_highs() -> list[Values]:
    highs: dict[int, int] = {}
    rows = []
    for first in FIRSTS:
        rows.append((first["i"], highs.get(first["a"])))
        if first["x"] >= 50:
            highs[first["a"]] = first["i"]
    return rows


def latest_settled() -> list[Values]:
    settled = {other["b"]: other["j"] for other in OTHERS}
    return [(first["i"], settled[first["a"]]) for first in FIRSTS]


def matches(expression: str, within: int | None = None) -> list[Values]:
    """Python's regular expressions prefer the same match as `match` does. A row is `l` if it is low, and else `h`."""
    found: list[Values] = []
    for slot, arrived in grouped(FIRSTS, "a").items():
        rows = arrived if within is None else sorted(arrived, key=lambda row: row["ts"])
        letters, start = "".join("l" if row["x"] < 50 else "h" for row in rows), 0
        while start < len(rows):
            end = sum(within is None or row["ts"] < rows[start]["ts"] + within for row in rows)
            match = re.compile(expression).match(letters, start, end)
            if match:
                found.append((slot, rows[start]["i"], len(match[0])))
            start = match.end() if match else start + 1
    return found


def is_less(first: Row, other: Row) -> bool:
    return bool(first["x"] < other["y"])


def is_round(first: Row, other: Row) -> bool:
    return bool((first["x"] + other["y"]) % 20 == 0)


def is_near(least: int, most: int) -> Condition:
    return lambda first, other: least <= other["at"] - first["ts"] <= most and is_less(first, other)


@dataclass(frozen=True)
class Kind:
    pipeline: str
    model: Callable[[], list[Values]]
    # The columns that identify a row of a table. None for a log.
    key: str | None = None
    # Whether the sink is told that key, which is then not the table's own.
    is_rekeyed: bool = False

    def text(self, file: str = "out.jsonl") -> str:
        emit = "" if self.key is None else ", emit: changes"
        key = f", key: [{', '.join(self.key.split())}]" if self.key and self.is_rekeyed else ""
        return f'{self.pipeline} | sink file("{file}"{emit}{key})\n'

    def result(self, path: Path) -> list[Values]:
        """A log's rows in their order, or the table that the changes lead to."""
        rows = weir.read_rows(path)
        return [tuple(row.values()) for row in (rows if self.key is None else replay(rows, *self.key.split()))]

    def assert_complete(self, path: Path) -> None:
        got, want = Counter(self.result(path)), expected(self)
        assert len(want) >= 10, "the test expects few rows, and so would prove little"
        extra, missing = list((got - want).elements()), list((want - got).elements())
        assert not extra + missing, f"{path.name}: {len(extra)} extra {extra[:3]}, {len(missing)} missing {missing[:3]}"

    def assert_nothing_wrong_so_far(self, path: Path) -> None:
        """A table may pass through rows that it does not end with, so its changes only have to replay."""
        got = Counter(self.result(path))
        assert self.key is not None or not got - expected(self)


@cache
def expected(kind: Kind) -> Counter[Values]:
    return Counter(kind.model())


def replay(changes: Iterable[Row], *key: str) -> list[Row]:
    """As `weir.table`, for the keys of outer joins, which may be null and so have no order in Python."""
    sortable = [change | {"_key": json.dumps([change[name] for name in key])} for change in changes]
    return [{name: value for name, value in row.items() if name != "_key"} for row in weir.table(sortable, "_key")]


# Each condition has more than equalities, so that a run over bounded input does not take the join for a lookup.
ROUND = "others as o on k == o.k and (x + o.y) % 20 == 0"
NEAR = "others as o on k == o.k and o.at between ts - 10s and ts + 30s and x < o.y"
TABLES = "other_table on k == other_table.k and x < other_table.y"
WINDOWS = "{0} on k == {0}.k and window_start == {0}.window_start and window_end == {0}.window_end"
PAIRS = "select i, j = o.j"
COUNTS = "select k, start = to_unixtime(window_start), n, m"
STEPS = "{ low: x < 50, high: x >= 50 } => { since: first(i), rows: count() }"

KINDS = {
    "plain": Kind(f"firsts | join {ROUND} | {PAIRS}", lambda: join_logs("", is_round)),
    "plain full": Kind(f"firsts | join full {ROUND} | {PAIRS}", lambda: join_logs("full", is_round), "i j"),
    "plain semi": Kind(f"firsts | join semi {ROUND} | select i", lambda: join_logs("semi", is_round)),
    "plain anti": Kind(f"firsts | join anti {ROUND} | select i", lambda: join_logs("anti", is_round), "i"),
    "tables": Kind(f"first_table | join {TABLES} | select a, b, i, j", lambda: join_tables("", "a b i j"), "a b"),
    "tables full": Kind(
        f"first_table | join full {TABLES} | select a, b, i, j", lambda: join_tables("full", "a b i j"), "a b"
    ),
    "tables anti": Kind(f"first_table | join anti {TABLES} | select a, i", lambda: join_tables("anti", "a i"), "a"),
    "ttl": Kind(
        f"firsts | join others as o on k == o.k and x < o.y with (ttl: 20s) | {PAIRS}",
        lambda: join_logs("", is_near(-20, 20)),
    ),
    "interval full": Kind(f"firsts | join full {NEAR} | {PAIRS}", lambda: join_logs("full", is_near(-10, 30))),
    "interval anti": Kind(f"firsts | join anti {NEAR} | select i", lambda: join_logs("anti", is_near(-10, 30))),
    "window": Kind(
        f"first_counts | join full {WINDOWS.format('other_counts')} | {COUNTS}",
        lambda: join_windows("full", lambda _first, _other: True),
    ),
    "windows with lateness": Kind(
        f"open_first_counts | join left {WINDOWS.format('open_other_counts')} and n <= open_other_counts.m | {COUNTS}",
        lambda: join_windows("left", lambda first, other: first["n"] <= other["m"]),
        "k start",
        is_rekeyed=True,
    ),
    "asof": Kind(f"firsts | join left asof others as o on k == o.k | {PAIRS}", lambda: as_of(least=0)),
    "asof a table": Kind(f"firsts | join left asof versions as o on k == o.k | {PAIRS}", lambda: as_of(least=30)),
    "latest": Kind(f"firsts | join latest settled as o on a == o.b | {PAIRS}", latest_settled),
    "latest of one source": Kind("firsts | join left latest highs as h on a == h.a | select i, j = h.i", latest_highs),
    "match": Kind(f"firsts | keyBy a | match (low{{2,}} high?) {STEPS}", lambda: matches("l{2,}h?")),
    "match within": Kind(
        f"firsts | keyBy a | match (low+ high | high{{2,3}}) {STEPS} with (within: 90s)",
        lambda: matches("l+h|h{2,3}", within=90),
    ),
    "match not": Kind(
        f"firsts | keyBy a | match (high not low) {STEPS} with (within: 60s)", lambda: matches("h(?!.*l)", within=60)
    ),
}


def file_head(*arguments: str) -> str:
    return head(*(f"file({', '.join([json.dumps(name), *arguments])})" for name in FILES))


FILES = {"firsts.jsonl": FIRSTS, "others.jsonl": OTHERS, "settled.jsonl": OTHERS}


def write_files(folder: Path, rows: int = ROWS) -> None:
    """Makes the two streams' files grow to this many rows."""
    folder.mkdir(exist_ok=True)
    for name, all_rows in FILES.items():
        path = folder / name
        written = path.read_text(encoding="utf-8").count("\n") if path.exists() else 0
        weir.append(path, weir.as_lines(all_rows[written : ROWS if name == "settled.jsonl" else rows]))
