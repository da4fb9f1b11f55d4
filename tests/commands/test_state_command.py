"""`weir state`: what a folder holds, read without changing it."""

import re
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.weir import Row

SALES = weir.as_lines(
    {"k": k, "x": x, "ts": f"2026-01-01T09:0{minute}:00Z"} for k, x, minute in [("a", 9, 1), ("b", 5, 2), ("a", 1, 3)]
)
FOLLOWED = 'source file("sales.jsonl", follow: true) { k: string, x: int, ts: timestamp }'
TOTALS = 'let totals = source file("sales.jsonl") { k: string, x: int } | keyBy k | reduce total = sum(x)\ntotals'
ROWS = [{"k": "a", "total": 10}, {"k": "b", "total": 5}]


def state(folder: Path, *flags: str) -> weir.Run:
    return weir.command("state", "state", *flags, cwd=folder)


def stage(folder: Path, name: str) -> weir.Run:
    return state(folder, "--stage", name, "--flow", "test.flow")


def contents(folder: Path) -> dict[Path, tuple[int, bytes]]:
    paths = [folder, *folder.rglob("*")]
    return {path: (path.stat().st_ctime_ns, path.read_bytes() if path.is_file() else b"") for path in paths}


def store_totals(folder: Path, *flags: str) -> None:
    (folder / "sales.jsonl").write_text(SALES)
    weir.succeed(weir.write_flow(folder, TOTALS), "--state", "state", *flags)


@pytest.mark.parametrize("memory", ["64MiB", "1B"])
def test_it_lists_and_prints_and_changes_nothing(memory: str, tmp_path: Path) -> None:
    store_totals(tmp_path, *weir.settings(f"state.memory={memory}"))
    before, listing = contents(tmp_path / "state"), state(tmp_path).stdout
    listed = re.search(r"(\d+) +2 +[1-9]\d* +`reduce total = sum\(x\)` on line 1, in `totals`", listing)
    assert listed, listing
    assert f"sales.jsonl at offset {len(SALES)}" in listing
    assert stage(tmp_path, listed[1]).rows == stage(tmp_path, "totals").rows == ROWS
    assert contents(tmp_path / "state") == before


@pytest.mark.parametrize(
    ("stages", "rows"),
    [
        ("keyBy k | window tumble(ts, 1h) | reduce total = sum(x)", ROWS),
        ("keyBy k | window hop(ts, 2h, every: 1h) | reduce total = sum(x)", ROWS * 2),
        ("keyBy k | fold { total: 0 } (s, row) => { total: s.total + row.x } with (emit: rows)", ROWS),
        ("keyBy k | running n = count()", [{"k": "a", "aggregate_1": 2}, {"k": "b", "aggregate_1": 1}]),
        ("keyBy k | dedup first", [{"k": "a"}, {"k": "b"}]),
        ("reorder", [{"x": 9}, {"x": 5}, {"x": 1}]),
    ],
)
def test_it_works_beside_a_run(stages: str, rows: list[Row], tmp_path: Path) -> None:
    (tmp_path / "sales.jsonl").write_text(SALES)
    flow = weir.write_flow(tmp_path, f"let it = {FOLLOWED} | watermark ts - 10m | {stages}\nit")
    with weir.start(flow, "--state", "state", *weir.settings("checkpoint.every=20ms")) as running:
        running.until(lambda: "2026-01-01T08:53:00Z" in state(tmp_path).stdout)
        assert [{name: row[name] for name in rows[0]} for row in stage(tmp_path, "it").rows] == rows
        assert running.stop().code == 0


def test_what_is_wrong_is_named(tmp_path: Path) -> None:
    missing = state(tmp_path)
    assert (missing.code, (tmp_path / "state").exists()) == (2, False)
    assert "there is no checkpoint in state" in missing.stderr
    store_totals(tmp_path)
    assert "has no stage `sums`" in stage(tmp_path, "sums").stderr
    weir.write_flow(tmp_path, TOTALS.replace("sum(x)", "max(x)"))
    assert "nothing in this flow computes" in stage(tmp_path, "totals").stderr
    journal = next((tmp_path / "state").glob("journal-*"))
    journal.unlink()
    damaged = state(tmp_path)
    assert damaged.code == 1
    assert f"{journal.name} is missing" in damaged.stderr
