"""Aggregates of floats depend only on the values that they hold, however extreme those that came and went were."""

import math
import statistics
from fractions import Fraction
from pathlib import Path
from random import Random

import pytest

from tests.support import weir

SETTINGS = [
    [],
    ["batch.rows=1", "threads=1"],
    ["batch.rows=7", "threads=3"],
    ["batch.rows=50", "threads=2", "preagg=off"],
    ["batch.rows=50", "threads=2", "preagg=off", "salting=off"],
]
FINITE = [1e308, -1e308, 1.7e308, 1e200, -3e154, 1e30, 1.0, 0.1, -0.7, 2.0**-53, 1e-200, 5e-324, 0.0]
ANY = [*FINITE, math.inf, -math.inf, math.nan]
SUMMARY = "total = sum(x), mean = avg(x), spread = stddev(x)"


def exact_sum(values: list[float]) -> float:
    if not all(map(math.isfinite, values)):
        return sum(value for value in values if not math.isfinite(value))
    total = sum(map(Fraction, values))
    try:
        return float(total)
    except OverflowError:
        return math.inf if total > 0 else -math.inf


def spread_of(values: list[float]) -> float:
    if not all(map(math.isfinite, values)):
        return math.nan
    try:
        return statistics.stdev(values)
    except OverflowError:
        return math.inf


def assert_summarizes(row: weir.Row, values: list[float]) -> None:
    total = exact_sum(values)
    assert (repr(float(row["total"])), repr(float(row["mean"]))) == (repr(total), repr(total / len(values) + 0.0)), (
        values
    )
    if len(values) == 1:
        assert row["spread"] is None
    else:
        assert float(row["spread"]) == pytest.approx(spread_of(values), rel=1e-15, abs=5e-324, nan_ok=True), values


def results(folder: Path, rows: list[tuple[int, float]], stages: str, key: str = "") -> list[weir.Row]:
    """Row n is n seconds after 1970. All settings must give the same, to the last bit."""
    lines = [f"{k},{x!r},{second}\n" for second, (k, x) in enumerate(rows)]
    (folder / "in.csv").write_text("k,x,ts\n" + "".join(lines))
    flow = weir.write_flow(
        folder, f'source file("in.csv"{key}) {{ k: int, x: float, ts: timestamp(unit: s) }} {stages}'
    )
    runs = [weir.succeed(flow, *weir.settings(*settings)).rows for settings in SETTINGS]
    finals = [weir.table(run, "g") if "_op" in run[0] else run for run in runs]
    assert all(final == finals[0] for final in finals)
    return finals[0]


def drawn(values: list[float], keys: int, count: int) -> list[tuple[int, float]]:
    rng = Random(1)
    return [(rng.randrange(keys), rng.choice(values)) for _ in range(count)]


@pytest.mark.parametrize("emit", ["changes", "final"])
def test_a_table_keeps_no_trace_of_its_old_rows(tmp_path: Path, emit: str) -> None:
    rows = drawn(ANY, 120, 600) + drawn(FINITE, 120, 250)
    stages = f"| keyBy g = k % 40 | reduce {SUMMARY} | sink stdout(emit: {emit})"
    groups = results(tmp_path, rows, stages, ", key: [k]")
    assert len(groups) == 40
    for row in groups:
        assert_summarizes(row, [x for k, x in dict(rows).items() if k % 40 == row["g"]])


def test_a_hot_key_s_sum_may_pass_infinity_and_come_back(tmp_path: Path) -> None:
    values = [1e308] * 2000 + [0.1] * 10 + [-1e308] * 2000
    [row] = results(tmp_path, [(0, value) for value in values], f"| keyBy k | reduce {SUMMARY}")
    assert_summarizes(row, values)
    assert row["total"] == 1


def test_over_forgets_the_rows_that_have_left(tmp_path: Path) -> None:
    rows = drawn(ANY, 1, 300)
    running = results(tmp_path, rows, f"| watermark ts | running {SUMMARY} with (over: 3s)")
    assert len(running) == len(rows)
    for last, row in enumerate(running):
        assert_summarizes(row, [x for _, x in rows[max(0, last - 2) : last + 1]])


def test_a_hopping_window_is_the_exact_sum_of_its_panes(tmp_path: Path) -> None:
    rows = drawn(FINITE, 1, 300)
    stages = f"| window hop(ts, 6s, every: 2s) | reduce {SUMMARY} | derive start = to_unixtime(window_start)"
    windows = results(tmp_path, rows, stages)
    assert len(windows) == 152
    for row in windows:
        assert_summarizes(row, [x for _, x in rows[max(0, row["start"]) : row["start"] + 6]])


@pytest.mark.parametrize("memory", ["1GiB", "1KiB"])
def test_an_overflow_is_stored_and_taken_back_in_a_later_run(tmp_path: Path, memory: str) -> None:
    source = 'source file("in.csv", key: [k]) { k: int, x: float }'
    flow = weir.write_flow(tmp_path, f"{source} | reduce {SUMMARY} | sink stdout(emit: changes)")
    flags = ["--state", "state", *weir.settings(f"state.memory={memory}")]
    (tmp_path / "in.csv").write_text("k,x\n1,1e308\n2,1e308\n3,0.5\n4,NaN\n")
    assert weir.succeed(flow, *flags).rows[-1]["total"] == "NaN"
    weir.append(tmp_path / "in.csv", "4,1e-300\n")
    assert_summarizes(weir.succeed(flow, *flags).rows[-1], [1e308, 1e308, 0.5, 1e-300])
    weir.append(tmp_path / "in.csv", "1,1\n2,2\n")
    assert_summarizes(weir.succeed(flow, *flags).rows[-1], [1, 2, 0.5, 1e-300])


def test_a_percentile_has_the_rank_of_its_share(tmp_path: Path) -> None:
    shares = ", ".join(f"p{n} = approx_percentile(x, {n / 100})" for n in range(101))
    [row] = results(tmp_path, [(0, float(n)) for n in range(1, 101)], f"| reduce {shares}")
    assert list(row.values()) == [1, *range(1, 101)]


PERCENTILES = {"low": Fraction(0), "some": Fraction(28, 100), "high": Fraction(1)}
ESTIMATES = ", ".join(f"{name} = approx_percentile(x, {float(share)})" for name, share in PERCENTILES.items())
# Several share a bucket, and most are not on its edge.
CLOSE = [1000.0, 1001.0, 1001.5, 1003.0, -1001.0, -1000.5, 0.1, 5e-324, -5e-324, 1.7e308]


def assert_estimates(row: weir.Row, values: list[float], *, is_log: bool) -> None:
    for name, share in PERCENTILES.items():
        true, estimate = sorted(values)[max(1, math.ceil(share * len(values))) - 1], float(row[name])
        assert min(values) <= estimate <= max(values), values
        assert estimate == pytest.approx(true, rel=0.004, abs=1e-300), values
        assert abs(estimate) <= abs(true) or not is_log, values


def test_a_percentile_of_a_log_is_within_its_values(tmp_path: Path) -> None:
    rows = drawn(CLOSE, 100, 250)
    for row in results(tmp_path, rows, f"| keyBy k | reduce {ESTIMATES}"):
        assert_estimates(row, [x for k, x in rows if k == row["k"]], is_log=True)


def test_a_percentile_of_a_table_is_within_the_values_that_are_left(tmp_path: Path) -> None:
    rows = drawn(CLOSE, 200, 900)
    stages = f"| keyBy g = k % 80 | reduce {ESTIMATES}"
    live = results(tmp_path, rows, f"{stages} | sink stdout(emit: changes)", ", key: [k]")
    assert live == results(tmp_path, rows, f"{stages} | sink stdout(emit: final)", ", key: [k]")
    for row in live:
        assert_estimates(row, [x for k, x in dict(rows).items() if k % 80 == row["g"]], is_log=False)


def test_a_percentile_with_over_is_within_the_recent_values(tmp_path: Path) -> None:
    rows = drawn(CLOSE, 1, 200)
    for last, row in enumerate(results(tmp_path, rows, f"| watermark ts | running {ESTIMATES} with (over: 2s)")):
        assert_estimates(row, [x for _, x in rows[max(0, last - 1) : last + 1]], is_log=False)


@pytest.mark.parametrize("key", ["", ", key: [k]"], ids=["log", "table"])
def test_a_stored_percentile_remembers_its_range(tmp_path: Path, key: str) -> None:
    source = f'source file("in.csv"{key}) {{ k: int, x: float }}'
    flow = weir.write_flow(tmp_path, f"{source} | reduce n = count(), {ESTIMATES} | sink stdout(emit: changes)")
    (tmp_path / "in.csv").write_text("k,x\n1,1001\n")
    weir.succeed(flow, "--state", "state")
    weir.append(tmp_path / "in.csv", "2,2000\n")
    assert weir.succeed(flow, "--state", "state").rows == [
        {"_op": "upsert", "n": 2, "low": 1001, "some": 1001, "high": 2000}
    ]
