"""What `--stats` shows when one key has half of the rows."""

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


def test_no_key_is_named_when_none_is_hot(tmp_path: Path) -> None:
    assert stage_stats(tmp_path, hot=0)["hot_keys"] == []


def test_without_pre_aggregation_salting_spreads_the_hot_key(tmp_path: Path) -> None:
    stage = stage_stats(tmp_path, "preagg=off")
    assert stage["rows_exchanged"] == sum(stage["worker_rows"]) == ROWS
    assert imbalance(stage) <= 1.3


def test_without_salting_too_one_worker_gets_it_all(tmp_path: Path) -> None:
    assert imbalance(stage_stats(tmp_path, "preagg=off", "salting=off")) > 3
