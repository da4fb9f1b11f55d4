"""Watermarks, windows and TTLs, including faults that other engines have shipped. Times are seconds since 1970."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support import weir

SCHEMA = "{ k: string, ts: timestamp(unit: s) }"
FILE = f'source file("*.csv") {SCHEMA}'
STDIN = f"source stdin(format: csv) {SCHEMA}"
COUNTS = "window tumble(ts, 10s) | reduce n = count()"
YEAR_2500 = 16_725_225_600


def csv(*times: int) -> str:
    return "k,ts\n" + "".join(f"a,{time}\n" for time in times)


def windows(rows: list[weir.Row]) -> list[tuple[int, int, int]]:
    def seconds(text: str) -> int:
        return int(datetime.fromisoformat(text).timestamp())

    return [(seconds(row["window_start"]), seconds(row["window_end"]), row["n"]) for row in rows]


def run(folder: Path, stages: str, *times: int) -> tuple[weir.Run, weir.Row]:
    (folder / "in.csv").write_text(csv(*times))
    return weir.measure(weir.write_flow(folder, f"{FILE} | {stages}"))


def test_late_rows_are_counted_and_warned_of(tmp_path: Path) -> None:
    done, stats = run(tmp_path, f"watermark ts - 5s | {COUNTS}", 1, 14, 2, 15, 3, 4)
    assert windows(done.rows) == [(0, 10, 2), (10, 20, 2)]
    assert stats["late_rows"] == 2
    assert "late" in done.stderr


def test_without_a_watermark_nothing_is_late(tmp_path: Path) -> None:
    done, stats = run(tmp_path, COUNTS, 1000, 1)
    assert (windows(done.rows), stats["late_rows"]) == ([(0, 10, 1), (1000, 1010, 1)], 0)


def test_a_row_that_is_filtered_out_later_still_moves_the_watermark(tmp_path: Path) -> None:
    assert run(tmp_path, f"watermark ts - 0s | filter to_unixtime(ts) < 50 | {COUNTS}", 100, 1)[1]["late_rows"] == 1
    assert run(tmp_path, f"filter to_unixtime(ts) < 50 | watermark ts - 0s | {COUNTS}", 100, 1)[1]["late_rows"] == 0


def test_a_window_is_written_as_soon_as_the_watermark_passes_it(tmp_path: Path) -> None:
    with weir.start(weir.write_flow(tmp_path, f"{STDIN} | watermark ts - 5s | {COUNTS}")) as running:
        running.feed(csv(1, 14, 2, 15))
        running.until(lambda: running.rows)
        assert windows(running.rows) == [(0, 10, 2)]
        assert windows(running.finish().rows) == [(0, 10, 2), (10, 20, 2)]


def test_windows_wait_for_the_slowest_followed_file(tmp_path: Path) -> None:
    (tmp_path / "fast.csv").write_text(csv(1, 100))
    (tmp_path / "slow.csv").write_text(csv(2, 11))
    flow = weir.write_flow(tmp_path, f'source file("*.csv", follow: true) {SCHEMA} | watermark ts - 0s | {COUNTS}')
    with weir.start(flow) as running:
        running.until(lambda: running.rows)
        weir.append(tmp_path / "slow.csv", "a,12\na,20\n")
        running.until(lambda: len(running.rows) > 1)
        assert windows(running.stop().rows) == [(0, 10, 2), (10, 20, 2)]


def test_lateness_corrects_a_window_that_was_already_shown(tmp_path: Path) -> None:
    text = f"{STDIN} | watermark ts - 0s | window tumble(ts, 10s) with (lateness: 10s) | reduce n = count()"
    done, stats = weir.measure(weir.write_flow(tmp_path, text), "--set", "batch.rows=1", stdin=csv(1, 10, 2, 20, 3))
    assert windows(done.rows) == [(0, 10, 1), (0, 10, 2), (10, 20, 1), (20, 30, 1)]
    assert {row["_op"] for row in done.rows} == {"upsert"}
    assert stats["late_rows"] == 1


def test_a_later_run_s_rows_for_emitted_windows_are_late(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, f"{FILE} | watermark ts - 5s | {COUNTS}")
    (tmp_path / "1.csv").write_text(csv(1, 11))
    assert windows(weir.succeed(flow, "--state", "state").rows) == [(0, 10, 1), (10, 20, 1)]
    (tmp_path / "2.csv").write_text(csv(2, 12, 21))
    done, stats = weir.measure(flow, "--state", "state")
    assert (windows(done.rows), stats["late_rows"]) == ([(20, 30, 1)], 2)


@pytest.mark.parametrize(
    "start", [f"{STDIN} | watermark ts - 0s", f"{FILE} | watermark ts - 0s with (max_ahead: 1m)"], ids=["stdin", "file"]
)
def test_a_row_stamped_years_ahead_makes_no_other_late(tmp_path: Path, start: str) -> None:
    rows = csv(1, YEAR_2500, 2, 11)
    (tmp_path / "in.csv").write_text(rows)
    done, stats = weir.measure(weir.write_flow(tmp_path, f"{start} | {COUNTS}"), stdin=rows)
    assert windows(done.rows) == [(0, 10, 2), (10, 20, 1), (YEAR_2500, YEAR_2500 + 10, 1)]
    assert (stats["ahead_rows"], stats["late_rows"]) == (1, 0)
    assert "ahead" in done.stderr


@pytest.mark.parametrize(
    ("straggler", "sessions", "late"),
    [(28, [(0, 80, 3)], 0), (27, [(0, 30, 1), (50, 80, 1)], 1)],
    ids=["in time", "late"],
)
def test_a_row_bridges_two_open_sessions_unless_it_is_late(
    tmp_path: Path, straggler: int, sessions: list[tuple[int, int, int]], late: int
) -> None:
    stages = "watermark ts - 22s | keyBy k | window session(ts, 30s) | reduce n = count()"
    done, stats = run(tmp_path, stages, 0, 50, straggler)
    assert (windows(done.rows), stats["late_rows"]) == (sessions, late)


@pytest.mark.parametrize(
    ("midnight", "hours"),
    [(datetime(2024, 3, 9, 5, tzinfo=UTC), [24, 23, 24]), (datetime(2024, 11, 2, 4, tzinfo=UTC), [24, 25, 24])],
    ids=["spring", "autumn"],
)
@pytest.mark.parametrize("by_setting", [False, True], ids=["tz", "timezone"])
def test_days_of_23_and_25_hours(tmp_path: Path, midnight: datetime, hours: list[int], by_setting: bool) -> None:
    times = [int((midnight + timedelta(hours=hour)).timestamp()) for hour in range(sum(hours) + 1)]
    stages = (
        'window tumble(ts, 1d) | reduce n = count()\nset timezone = "America/New_York"'
        if by_setting
        else 'window tumble(ts, 1d, tz: "America/New_York") | reduce n = count()'
    )
    done, _ = run(tmp_path, f"watermark ts - 0s | {stages}", *times[:-1])
    assert windows(done.rows) == [(times[sum(hours[:d])], times[sum(hours[: d + 1])], hours[d]) for d in range(3)]


@pytest.mark.parametrize(
    ("stage", "forgets"),
    [
        ("window session(ts, 30s) | reduce n = count()", True),
        ("window tumble(ts, 10s) | reduce n = count_distinct(ts)", True),
        ("window hop(ts, 20s, every: 10s) | reduce n = count()", True),
        ("window cumulate(ts, 20s, every: 10s) | reduce n = count()", True),
        ("window tumble(ts, 10s) with (lateness: 10s) | reduce n = count()", True),
        ("window tumble(ts, 10s) | reduce n = count() | keyBy k | topN 1 by n", True),
        ("reduce n = count() with (ttl: 30s)", True),
        ("dedup first with (ttl: 30s)", True),
        ("running n = count() with (over: 30s)", True),
        ("fold { n: 0 } (s, row) => { n: s.n + 1 } with (ttl: 30s)", True),
        ("reduce n = count()", False),
    ],
)
@pytest.mark.parametrize("memory", ["100MiB", "1B"])
def test_closed_windows_and_expired_keys_leave_no_state(tmp_path: Path, stage: str, forgets: bool, memory: str) -> None:
    """The run is stopped, since the end of the input would close every window whatever the watermark had done."""
    (tmp_path / "in.csv").write_text("k,ts\n" + "".join(f"k{n},{n * 100}\n" for n in range(1000)))
    text = f'source file("in.csv", follow: true) {SCHEMA} | watermark ts - 0s | keyBy k | {stage}'
    settings = weir.settings("batch.rows=250", f"state.memory={memory}")
    with weir.start(weir.write_flow(tmp_path, text), "--stats", "stats.json", *settings) as running:
        running.until(lambda: any(row["k"] in ("k998", "k999") for row in running.rows))
        assert running.stop().code == 0
    keys = sum(stage["keys"] for stage in json.loads((tmp_path / "stats.json").read_text())["stages"])
    assert keys < 10 if forgets else keys == 1000


def test_an_expired_row_is_deleted_for_later_stages(tmp_path: Path) -> None:
    (tmp_path / "in.csv").write_text("k,ts\na,0\nb,10\nc,65\n")
    text = f"{FILE} | watermark ts - 0s | keyBy k | reduce n = count() with (ttl: 1m) | reduce oldest = min(k)"
    assert weir.succeed(weir.write_flow(tmp_path, text)).rows == [{"oldest": "b"}]
