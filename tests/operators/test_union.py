"""A union of one source's branches has that source's order, and a union does not wait for an idle side."""

import time
from pathlib import Path

import pytest

from tests.support import weir

SETTINGS = [["batch.rows=1"], ["batch.rows=3", "threads=3"], []]
ROWS = 'let rows = source file("*.csv") { id: int, ts: timestamp(unit: s) }\nlet timed = rows | watermark ts'


def write_rows(path: Path, *times: int) -> None:
    path.write_text("id,ts\n" + "".join(f"{second},{second}\n" for second in times))


def ids(folder: Path, text: str) -> list[int]:
    """The `id` of each row, which must be the same for all settings."""
    flow = weir.write_flow(folder, f"{ROWS}\n{text}")
    first, *others = ([row["id"] for row in weir.succeed(flow, *weir.settings(*each)).rows] for each in SETTINGS)
    assert others == [first] * len(others)
    return first


def test_rows_come_in_the_source_s_order_and_the_first_side_first(tmp_path: Path) -> None:
    write_rows(tmp_path / "1.csv", 1, 2)
    write_rows(tmp_path / "2.csv", 3, 4)
    branches = "let minus = rows | derive id = -id\nlet even = rows | filter id % 2 == 0 | derive id = id * 10\n"
    assert ids(tmp_path, branches + "minus | union rows") == [-1, 1, -2, 2, -3, 3, -4, 4]
    assert ids(tmp_path, branches + "even | union rows | union minus") == [1, -1, 20, 2, -2, 3, -3, 40, 4, -4]
    assert ids(tmp_path, "rows | union rows") == [1, 1, 2, 2, 3, 3, 4, 4]


WINDOWS = """let sums = timed | window tumble(ts, 10s) | reduce id = -sum(id) | select id
let plain = rows | select id
"""


def test_a_window_stands_where_the_row_that_closed_it_does(tmp_path: Path) -> None:
    write_rows(tmp_path / "1.csv", 1, 2, 11, 12, 35)
    assert ids(tmp_path, WINDOWS + "sums | union plain") == [1, 2, -3, 11, 12, -23, 35, -35]
    assert ids(tmp_path, WINDOWS + "plain | union sums") == [1, 2, 11, -3, 12, 35, -23, -35]


@pytest.mark.parametrize("last_file", ["id,ts\n", "id,ts\n,\n"], ids=["empty", "without times"])
def test_a_file_that_is_yet_to_be_read_holds_windows_back_whatever_the_batches(tmp_path: Path, last_file: str) -> None:
    (tmp_path / "0.csv").write_text("id,ts\n")
    write_rows(tmp_path / "1.csv", 1, 11)
    write_rows(tmp_path / "2.csv", 2, 12, 13)
    text = WINDOWS.replace("timed |", "timed | filter id > 0 |") + "plain | union sums | filter id != 0"
    assert ids(tmp_path, text) == [1, 11, 2, 12, -3, 13, -36]
    (tmp_path / "3.csv").write_text(last_file)
    assert ids(tmp_path, text) == [1, 11, 2, 12, 13, -3, -36]


def test_a_reordered_row_stands_where_the_row_that_released_it_does(tmp_path: Path) -> None:
    write_rows(tmp_path / "1.csv", 3, 2, 5, 3, 9)
    text = """let late = rows | watermark ts - 2s
        let sorted = late | reorder | derive id = -id
        late | union sorted"""
    assert ids(tmp_path, text) == [3, 2, 5, -2, -3, 3, -3, 9, -5, -9]


def test_a_rejected_row_is_still_named_by_its_file_and_line(tmp_path: Path) -> None:
    write_rows(tmp_path / "1.csv", 1, 2)
    write_rows(tmp_path / "2.csv", 3, 4)
    text = f"""{ROWS}
        {WINDOWS}
        plain | union sums | derive x = 9223372036854775807 + cast(id in (2, 4) as int) | sink file("out.jsonl")
        rejects | select origin"""
    assert weir.succeed(weir.write_flow(tmp_path, text)).rows == [{"origin": "1.csv:3"}, {"origin": "2.csv:3"}]


def test_a_batch_that_outgrows_memory_keeps_its_order_and_its_times(tmp_path: Path) -> None:
    write_rows(tmp_path / "1.csv", *range(1, 41))
    (tmp_path / "copies.txt").write_text("one,copy\n" + "".join(f"1,{copy}\n" for copy in range(4000)))
    text = f"""{ROWS}
        let copies = source file("copies.txt", format: csv) {{ one: int, copy: int }}
        let many = timed | join copies on 1 == copies.one | derive pad = repeat("x", 100)
        let single = timed | derive copy = -1, pad = ""
        many | union single | running n = count() with (ttl: 1h) | filter copy == -1 | select n"""
    done = weir.succeed(weir.write_flow(tmp_path, text), "--set", "memory=64MiB")
    assert [row["n"] for row in done.rows] == [4001 * row for row in range(1, 41)]


def two_sources(folder: Path, options: str, stages: str, before_union: str = "") -> Path:
    source = 'source file("{}*.jsonl", follow: true) {{ ts: timestamp(unit: s) }} | watermark ts with ({}) {}'
    busy, quiet = (source.format(name, options, before_union) for name in ("busy", "quiet"))
    return weir.write_flow(folder, f"let quiet = {quiet}\n{busy} | union quiet | {stages}")


def add_times(path: Path, *times: int) -> None:
    weir.append(path, weir.as_lines({"ts": second} for second in times))


COUNTS = "window tumble(ts, 10s) | reduce n = count()"


def counts(running: weir.Running) -> list[int]:
    return [row["n"] for row in running.rows]


@pytest.mark.parametrize("quiet", [None, [], [2]], ids=["no file", "an empty file", "an early row"])
def test_windows_close_past_an_idle_side(tmp_path: Path, quiet: list[int] | None) -> None:
    add_times(tmp_path / "busy.jsonl", 1, 11, 12, 25)
    if quiet is not None:
        add_times(tmp_path / "quiet.jsonl", *quiet)
    with weir.start(two_sources(tmp_path, "idle: 300ms", COUNTS)) as running:
        running.until(lambda: len(running.rows) == 2)
        assert counts(running) == [1 + len(quiet or []), 2]


def test_advance_closes_the_last_window_of_a_union(tmp_path: Path) -> None:
    add_times(tmp_path / "busy.jsonl", 1, 19)
    add_times(tmp_path / "quiet.jsonl", 2)
    with weir.start(two_sources(tmp_path, "idle: 300ms, advance: true", COUNTS)) as running:
        running.until(lambda: len(running.rows) == 2)
        assert counts(running) == [2, 1]


def test_a_side_that_wakes_up_is_waited_for_again(tmp_path: Path) -> None:
    add_times(tmp_path / "busy.jsonl", 1, 11)
    add_times(tmp_path / "quiet.jsonl")
    flow = two_sources(tmp_path, "idle: 2s", COUNTS)
    with weir.start(flow, "--set", "batch.latency=5ms") as running:
        running.until(lambda: running.rows)
        add_times(tmp_path / "quiet.jsonl", 3, 12)
        running.until(lambda: "late rows" in running.stderr)
        add_times(tmp_path / "busy.jsonl", 25)
        time.sleep(0.2)
        add_times(tmp_path / "quiet.jsonl", 13, 21)
        running.until(lambda: len(running.rows) == 2)
        assert counts(running) == [1, 3]


def test_an_idle_side_s_window_is_late_for_a_stage_that_has_closed_it_also_after_a_restart(tmp_path: Path) -> None:
    add_times(tmp_path / "busy.jsonl", 1, 2, 25)
    add_times(tmp_path / "quiet.jsonl", 3)
    flow = two_sources(tmp_path, "idle: 300ms", "reduce n = sum(n)", f"| {COUNTS}")
    flags = ["--state", "state", "--set", "checkpoint.every=10ms"]
    with weir.start(flow, *flags) as running:
        running.until(lambda: running.rows)
        assert [row["n"] for row in running.stop().rows] == [2]
    add_times(tmp_path / "quiet.jsonl", 21)
    with weir.start(flow, *flags) as running:
        running.until(lambda: "its window ends at" in running.stderr)
        assert running.stop().rows == []


def test_a_pause_does_not_let_one_branch_of_a_source_overtake_the_other(tmp_path: Path) -> None:
    text = """let timed = source stdin(format: json) { v: int, ts: timestamp(unit: s) } | watermark ts with (idle: 50ms)
        let short = timed | window tumble(ts, 10s) | reduce v = sum(v)
        let long = timed | window tumble(ts, 60s) | reduce v = sum(v)
        short | sink file("short.jsonl")
        short | union long | window tumble(window_start, 20s) | reduce v = sum(v)"""
    with weir.start(weir.write_flow(tmp_path, text)) as running:
        running.feed(weir.as_lines([{"v": 1, "ts": 5}, {"v": 10, "ts": 45}]))
        running.until(lambda: weir.read_rows(tmp_path / "short.jsonl"))
        time.sleep(0.5)
        running.feed(weir.as_lines([{"v": 100, "ts": 65}]))
        assert [row["v"] for row in running.finish().rows] == [12, 10, 200]


def test_a_later_run_does_not_write_a_united_window_again(tmp_path: Path) -> None:
    side = 'source file("{}.csv") {{ id: int, ts: timestamp(unit: s) }} | watermark ts | ' + COUNTS
    flow = weir.write_flow(tmp_path, f"let b = {side.format('b')}\n{side.format('a')} | union b | reduce n = sum(n)")
    write_rows(tmp_path / "a.csv", 5)
    write_rows(tmp_path / "b.csv", 5, 15, 25)
    assert [row["n"] for row in weir.succeed(flow, "--state", "state").rows] == [2, 1, 1]
    weir.append(tmp_path / "a.csv", "16,16\n")
    again = weir.succeed(flow, "--state", "state")
    assert (again.rows, "1 late row(s)" in again.stderr) == ([], True), again.stderr


def test_a_union_does_not_keep_its_watermark_when_the_times_get_another_unit(tmp_path: Path) -> None:
    text = """let timed = source file("*.csv") {{ ts: timestamp(unit: {}) }} | watermark ts
        timed | union timed | window tumble(ts, 10s) | reduce n = count()"""
    for number, unit in enumerate(["s", "ms"]):
        write_rows(tmp_path / f"{number}.csv", 5000)
        done = weir.succeed(weir.write_flow(tmp_path, text.format(unit)), "--state", "state", "--accept-state-loss")
        assert [row["n"] for row in done.rows] == [2], done.stderr
