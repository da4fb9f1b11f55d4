"""`median`, `percentile`, `variance`, `corr` and `collect` with more values than the random flows give one key."""

import statistics
from decimal import Decimal
from pathlib import Path
from random import Random

import pytest

from tests.support import weir
from tests.support.edited import Job, values

SOURCE = 'source file("in.csv") { k: string, x: float, ts: timestamp(unit: s) }'
SPILLED = weir.settings("state.memory=4KiB", "batch.rows=97")


def drifting(count: int) -> list[int]:
    """Values that rise, fall and then jump about, with repeats, so that the middle moves both ways."""
    rng = Random(1)
    return [*range(count), *range(0, -2 * count, -2), *(rng.randrange(-count, count) // 7 for _ in range(count))]


@pytest.mark.parametrize("flags", [[], SPILLED])
@pytest.mark.parametrize("rows", [None, 150])
def test_a_running_median_of_many_values(tmp_path: Path, flags: list[str], rows: int | None) -> None:
    xs = drifting(400)
    Job(tmp_path).add(*(f"a,{x},0" for x in xs))
    frame = f"with (rows: {rows})" if rows else ""
    flow = f"{SOURCE} | running mid = median(x), low = percentile(x, 0), high = percentile(x, 1) {frame}"
    frames = [xs[max(0, end - (rows or end)) : end] for end in range(1, len(xs) + 1)]
    got = values(weir.succeed(weir.write_flow(tmp_path, flow), *flags).rows, "mid", "low", "high")
    assert got == [(statistics.median(frame), min(frame), max(frame)) for frame in frames]


def test_sliding_windows_of_many_values(tmp_path: Path) -> None:
    xs = drifting(400)
    Job(tmp_path).add(*(f"a,{x},{index // 100}" for index, x in enumerate(xs)))
    flow = f"{SOURCE} | watermark ts | window hop(ts, 3s, every: 1s) | reduce mid = median(x), all = collect(x)"
    windows = [xs[max(0, end - 300) : end] for end in range(100, len(xs) + 300, 100)]
    got = values(weir.succeed(weir.write_flow(tmp_path, flow), *SPILLED).rows, "mid", "all")
    assert got == [(statistics.median(window), window) for window in windows]


def test_an_edit_of_the_share_keeps_the_values(tmp_path: Path) -> None:
    job = Job(tmp_path)
    job.add(*(f"a,{x},0" for x in range(1001)))
    job.run(f'{SOURCE} | reduce p = median(x) | sink file("out.jsonl")')
    job.add(*(f"a,{x},0" for x in range(1001, 2001)))
    job.run(f'{SOURCE} | reduce n = count(), p = percentile(x, 0.25) | sink file("out.jsonl")')
    assert values(job.rows(), "n", "p") == [(1000, 500)]


def test_an_edit_keeps_a_frame_of_rows_and_what_lag_has(tmp_path: Path) -> None:
    job = Job(tmp_path)
    flow = SOURCE + ' | running t = sum(x), back = lag(x, 3) with (rows: 2) | sink file("out.jsonl")'
    job.add("a,1,0", "a,2,0", "a,4,0")
    job.run(flow)
    job.add("a,8,0", "a,16,0")
    job.run(flow.replace("running", "running least = min(x),"))
    assert values(job.rows()[-2:], "least", "t", "back") == [(4, 12, 1), (8, 24, 2)]


@pytest.mark.parametrize("exponent", [0, 480, -500])
def test_a_large_mean_and_extreme_sizes_lose_nothing(tmp_path: Path, exponent: int) -> None:
    xs = [(2**40 + step) * 2.0**exponent for step in (0, 1, 2, 5)]
    Job(tmp_path).add(*(f"a,{x!r},0" for x in xs))
    flow = f"{SOURCE} | reduce v = variance(x), up = corr(x, x), down = corr(x, -x), none = corr(x, 1)"
    assert values(weir.succeed(weir.write_flow(tmp_path, flow)).rows, "v", "up", "down", "none") == [
        (Decimal(repr(statistics.variance(xs))), 1, -1, None)
    ]


def test_too_many_values_fail_the_result(tmp_path: Path) -> None:
    flow = "source generate(sales, rows: 1000001) | reduce n = array_length(collect(true))"
    done = weir.run(weir.write_flow(tmp_path, flow))
    assert (done.code, "more than 1000000 values" in done.stderr) == (1, True), done.stderr[:500]


@pytest.mark.parametrize("batch", [1, 2, 1000])
def test_collect_forgets_the_values_that_a_table_retracts(tmp_path: Path, batch: int) -> None:
    text = """source stdin() { k: int, v: int } | derive twice = [1, 2] | topN 2 by k | unnest twice
        | reduce all = collect(v) | sink stdout(emit: changes)"""
    rows = weir.as_lines([{"k": 1, "v": 1}, {"k": 2, "v": 2}, {"k": 3, "v": 1}])
    done = weir.succeed(weir.write_flow(tmp_path, text), *weir.settings(f"batch.rows={batch}"), stdin=rows)
    assert done.rows[-1] == {"_op": "upsert", "all": [1, 1, 2, 2]}
