"""What `--stats` shows when one key has a large share of the rows."""

from pathlib import Path
from statistics import mean

import pytest

from tests.support import weir

ROWS = 2_000_000


def stage_stats(folder: Path, *settings: str, hot: float = 0.5) -> weir.Row:
    text = f"""source generate(sales, rows: {ROWS}, keys: 100000, hot: {hot}, seed: 1)
        | keyBy user_id | reduce n = count(), total = sum(amount) | sink discard()"""
    _, stats = weir.measure(weir.write_flow(folder, text), *weir.settings("threads=8", *settings))
    [stage] = stats["stages"]
    assert (stage["rows_in"], len(stage["worker_rows"])) == (ROWS, 8)
    return dict(stage)


def imbalance(stage: weir.Row) -> float:
    return float(max(stage["worker_rows"]) / mean(stage["worker_rows"]))


def test_the_hot_key_is_named_and_kept_out_of_the_exchange(tmp_path: Path) -> None:
    stage = stage_stats(tmp_path)
    [hot] = stage["hot_keys"]
    assert hot["key"] == "u0"
    assert float(hot["share"]) == pytest.approx(0.5, abs=0.1)
    assert stage["rows_exchanged"] < 0.55 * ROWS


@pytest.mark.parametrize("join", ["join", "join latest"])
def test_a_join_names_its_hot_key_and_keeps_its_workers_even(tmp_path: Path, join: str) -> None:
    text = f"""let sales = source generate(sales, rows: 500000, keys: 1000, hot: 0.4, seed: 1)
        let users = source generate(sales, rows: 50000, keys: 1000, hot: 0.01) | keyBy user_id | reduce n = count()
        sales | {join} users as u on user_id == u.user_id and amount > -u.n | reduce pairs = count()"""
    done, stats = weir.measure(weir.write_flow(tmp_path, text), "--set", "threads=8")
    assert done.rows == [{"pairs": 500_000}]
    [stage] = [stage for stage in stats["stages"] if stage["name"] == "join on line 3"]
    [hot] = stage["hot_keys"]
    assert (hot["key"], float(hot["share"])) == ("u0", pytest.approx(0.4, abs=0.1))
    assert len(stage["worker_rows"]) == 8
    assert imbalance(stage) <= 1.3


def test_no_key_is_named_when_none_is_hot(tmp_path: Path) -> None:
    assert stage_stats(tmp_path, hot=0)["hot_keys"] == []


def test_without_pre_aggregation_salting_spreads_the_hot_key(tmp_path: Path) -> None:
    stage = stage_stats(tmp_path, "preagg=off")
    assert stage["rows_exchanged"] == sum(stage["worker_rows"]) == ROWS
    assert imbalance(stage) <= 1.3


def test_without_salting_too_one_worker_gets_it_all(tmp_path: Path) -> None:
    assert imbalance(stage_stats(tmp_path, "preagg=off", "salting=off")) > 3
