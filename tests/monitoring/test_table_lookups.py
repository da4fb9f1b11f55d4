"""A query of `/tables` that names a whole key reads only that key, and must find what a full pass would."""

from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pytest

from tests.support import weir
from tests.support.listening import Served, serve

MEMORIES = pytest.mark.parametrize("memory", ["100MiB", "1B"], ids=["in memory", "spilled"])
# For each type, keys as they are printed, and then one that the table does not have.
KEYS: dict[str, tuple[list[Any], str]] = {
    "string": (["a", "", "é & b", "a key that is far longer than most others"], "b"),
    "int": ([0, -7, 2**63 - 1], "8"),
    "decimal(12, 2)": (["0.00", "-1.50", "1234567890.12"], "1.51"),
    "float": ([0.5, -2.25, 1234.125], "0.25"),
    "timestamp": (["2026-01-01T00:00:00Z", "1969-12-31T23:59:59.250Z"], "2026-01-01T00:00:01Z"),
    "date": (["2026-01-01", "1969-12-31"], "2026-01-02"),
    "bool": ([True], "false"),
}


def look_up(served: Served, table: str, **conditions: object) -> list[weir.Row]:
    texts = {name: str(value).lower() if isinstance(value, bool) else value for name, value in conditions.items()}
    reply = served.get(f"/tables/{table}?{urlencode(texts)}")
    rows: list[weir.Row] = reply.json()
    assert reply.headers["X-Total-Count"] == str(len(rows))
    return rows


def counts_by(columns: str, key: str) -> str:
    return f"""let counts = source stdin(format: json) {{ {columns} }} | keyBy {key} | reduce n = count()
        counts | sink discard()"""


@MEMORIES
@pytest.mark.parametrize("kind", KEYS)
def test_a_key_of_each_type_is_found(tmp_path: Path, kind: str, memory: str) -> None:
    keys, absent = KEYS[kind]
    with serve(tmp_path, counts_by(f"k: {kind}", "k"), "--set", f"state.memory={memory}") as served:
        # Each key has another count, so a count shows which key was found.
        served.feed([{"k": key} for count, key in enumerate([None, *keys], 1) for _ in range(count)])
        for count, key in enumerate(["null", *keys], 1):
            assert [row["n"] for row in look_up(served, "counts", k=key)] == [count], key
        assert look_up(served, "counts", k=absent) == []
        assert look_up(served, "counts", k="no value of this type") == []
        # Looking for a key must not create it.
        assert len(look_up(served, "counts")) == len(keys) + 1


@MEMORIES
def test_null_names_both_the_missing_value_and_the_text(tmp_path: Path, memory: str) -> None:
    with serve(tmp_path, counts_by("a: string, b: string", "a, b"), "--set", f"state.memory={memory}") as served:
        rows = [{"a": a, "b": b} for a in ("null", "x", None) for b in ("null", "y", None)]
        served.feed(rows)
        assert look_up(served, "counts", a="null", b="null") == [
            {"a": a, "b": b, "n": 1} for a in ("null", None) for b in ("null", None)
        ]
        assert look_up(served, "counts", b="y", a="x") == [{"a": "x", "b": "y", "n": 1}]
        # A part of the key is not enough for a look-up, and still finds all its rows.
        assert [row["a"] for row in look_up(served, "counts", b="y")] == ["null", "x", None]


DERIVED = """let names = source file("names.csv") { id: int, name: string }
let sales = source stdin(format: json) { k: int, x: decimal(12, 2) }
let totals = sales | keyBy k | reduce total = sum(x)
let renamed = totals | select amount = total, who = k
let shifted = totals | select k = k + 1, total
let large = totals | filter total > 100
let named = totals | join names on k == names.id
let board = sales | keyBy k | topN 2 by x
""" + "".join(
    f'{name} | sink file("{name}.jsonl", emit: final)\n' for name in ("renamed", "shifted", "large", "named", "board")
)


@MEMORIES
def test_a_key_is_followed_through_later_stages(tmp_path: Path, memory: str) -> None:
    """The sinks are final, so with little memory the keys are on disk as partial results, one from each feed."""
    (tmp_path / "names.csv").write_text("id,name\n5,five\n5,fünf\n900,many\n")
    with serve(tmp_path, DERIVED, "--set", f"state.memory={memory}") as served:
        for _ in range(3):
            served.feed([{"k": k, "x": k} for k in range(1000)])
        assert look_up(served, "totals", k=5) == [{"k": 5, "total": 15}]
        assert look_up(served, "totals", k=5, total="16.00") == []
        assert look_up(served, "renamed", who=6) == [{"amount": 18, "who": 6}]
        assert look_up(served, "shifted", k=8) == [{"k": 8, "total": 21}]
        assert look_up(served, "large", k=5) == []
        assert look_up(served, "large", k=900) == [{"k": 900, "total": 2700}]
        assert [row["name"] for row in look_up(served, "named", k=5)] == ["five", "fünf"]
        assert look_up(served, "named", k=5, name="five") == [{"k": 5, "total": 15, "name": "five"}]
        assert look_up(served, "named", k=6) == []
        assert [row["rank"] for row in look_up(served, "board", k=9)] == [1, 2]
        assert look_up(served, "board", k=9, rank=2) == [{"k": 9, "x": 9, "rank": 2}]

        # The look-ups have merged some partial results, which must not count twice afterwards.
        served.feed([{"k": 5, "x": "0.25"}])
        assert look_up(served, "totals", k=5) == [{"k": 5, "total": Decimal("15.25")}]
        assert served.run.finish().code == 0
    assert weir.read_rows(tmp_path / "renamed.jsonl") == [
        {"amount": Decimal("15.25") if k == 5 else 3 * k, "who": k} for k in range(1000)
    ]


@MEMORIES
def test_a_key_has_a_row_in_each_open_window(tmp_path: Path, memory: str) -> None:
    text = """let counts = source stdin(format: json) { k: string, ts: timestamp(unit: s) } | watermark ts
        | keyBy k | window tumble(ts, 10s) with (lateness: 1h) | reduce n = count()
        counts | sink discard()"""
    with serve(tmp_path, text, "--set", f"state.memory={memory}") as served:
        served.feed([{"k": k, "ts": ts} for k in "ab" for ts in (1, 11, 12, 30)])
        assert [row["n"] for row in look_up(served, "counts", k="a")] == [1, 2, 1]
        window = {"window_start": "1970-01-01T00:00:10Z", "window_end": "1970-01-01T00:00:20Z"}
        assert look_up(served, "counts", k="b", **window) == [{"k": "b"} | window | {"n": 2}]
