"""Changing a flow between runs keeps the state that still fits, and drops none without consent."""

import re
from pathlib import Path

import pytest

import weir

STATE = ["--state", "state"]
ROWS = 'let rows = source file("*.csv") { k: string, x: int }'
COUNT = "rows | filter x > 0 | keyBy k | reduce n = count()"
TOTAL = 'rows | keyBy k | reduce total = sum(x) | sink file("total.jsonl")'
LARGEST = TOTAL.replace("sum(x)", "max(x)")


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    """Has the state of a first file, and a second file that is yet to be read."""
    (tmp_path / "1.csv").write_text("k,x\na,10\na,20\n")
    weir.succeed(flow(tmp_path, COUNT, TOTAL), *STATE)
    (tmp_path / "2.csv").write_text("k,x\na,1\na,2\n")
    return tmp_path


def flow(folder: Path, *pipelines: str) -> Path:
    return weir.write_flow(folder, "\n".join([ROWS, *pipelines]))


def stored(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in (folder / "state").rglob("*") if path.is_file() and path.name != "lock"}


def assert_report(text: str) -> None:
    for verdict, stage in (("kept", "n = count()"), ("lost", "total = sum(x)"), ("new", "total = max(x)")):
        assert any(re.search(rf"\b{verdict}\b", line) and stage in line for line in text.splitlines()), text


@pytest.mark.parametrize(
    ("pipelines", "count"),
    [
        pytest.param([TOTAL, "# A comment.\nrows\n| filter (x>0)\n| keyBy `k`\n| reduce n=count( )"], 4, id="format"),
        pytest.param([COUNT.replace("x > 0", "x > 1"), TOTAL], 3, id="filter"),
        pytest.param([COUNT.replace("filter x > 0 | ", ""), TOTAL], 4, id="no filter"),
        pytest.param([f"{COUNT} | filter n > 3", TOTAL], 4, id="later filter"),
        pytest.param(["set threads = 3", COUNT, TOTAL], 4, id="setting"),
    ],
)
def test_state_is_kept(folder: Path, pipelines: list[str], count: int) -> None:
    done, stats = weir.measure(flow(folder, *pipelines), *STATE)
    assert (done.rows, stats["rows_in"]) == ([{"k": "a", "n": count}], 2)
    assert weir.read_rows(folder / "total.jsonl") == [{"k": "a", "total": 33}]


def test_another_sink_gets_the_kept_table(folder: Path) -> None:
    weir.succeed(flow(folder, COUNT, TOTAL.replace("total.jsonl", "moved.jsonl")), *STATE)
    assert weir.read_rows(folder / "moved.jsonl") == [{"k": "a", "total": 33}]


def test_an_added_pipeline_starts_from_the_rows_to_come(folder: Path) -> None:
    done = weir.succeed(flow(folder, 'rows | reduce most = max(x) | sink file("most.jsonl")', COUNT, TOTAL), *STATE)
    assert done.rows == [{"k": "a", "n": 4}]
    assert weir.read_rows(folder / "most.jsonl") == [{"most": 2}]


def test_removing_a_pipeline_only_warns(folder: Path) -> None:
    done = weir.succeed(flow(folder, COUNT), *STATE)
    assert done.rows == [{"k": "a", "n": 4}]
    assert "warning" in done.stderr
    assert "total = sum(x)" in done.stderr


@pytest.mark.parametrize(
    "changed",
    [
        LARGEST,
        TOTAL.replace("sum(x)", "sum(x * 2)"),
        TOTAL.replace("keyBy k", "keyBy k, x"),
        TOTAL.replace("sum(x)", "sum(x) with (ttl: 1h)"),
    ],
    ids=["aggregate", "argument", "key", "ttl"],
)
def test_a_stage_that_computes_something_else_is_refused(folder: Path, changed: str) -> None:
    done = weir.run(flow(folder, COUNT, changed), *STATE)
    assert done.code in (1, 2)
    assert "--accept-state-loss" in done.stderr
    assert weir.read_rows(folder / "total.jsonl") == [{"k": "a", "total": 30}]

    assert weir.succeed(flow(folder, COUNT, TOTAL), *STATE).rows == [{"k": "a", "n": 4}]
    assert weir.read_rows(folder / "total.jsonl") == [{"k": "a", "total": 33}]


def test_the_refusal_goes_stage_by_stage_and_the_flag_drops_only_what_is_lost(folder: Path) -> None:
    changed = flow(folder, COUNT, LARGEST)
    assert_report(weir.run(changed, *STATE).stderr)
    for flags in (["--accept-state-loss"], []):
        assert weir.succeed(changed, *STATE, *flags).rows == [{"k": "a", "n": 4}]
        assert weir.read_rows(folder / "total.jsonl") == [{"k": "a", "total": 2}]


def test_check_shows_the_same_without_running(folder: Path) -> None:
    before = stored(folder)
    same = weir.command("check", flow(folder, COUNT, TOTAL), *STATE, cwd=folder)
    assert same.code == 0, same.stderr
    assert not re.search(r"\blost\b", same.stdout + same.stderr)

    changed = weir.command("check", flow(folder, COUNT, LARGEST), *STATE, cwd=folder)
    assert_report(changed.stdout + changed.stderr)
    assert stored(folder) == before
