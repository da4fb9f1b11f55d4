"""The `generate` source gives the rows that its options ask for."""

from collections import Counter
from pathlib import Path

import pytest

from tests.support import weir


def test_generate_gives_the_same_rows_for_the_same_seed(tmp_path: Path) -> None:
    def generate(options: str, *settings: str) -> list[weir.Row]:
        flow = weir.write_flow(tmp_path, f"source generate(sales, rows: 5000, keys: 100, {options})")
        return weir.succeed(flow, *weir.settings(*settings)).rows

    rows = generate("seed: 1")
    assert len(rows) == 5000
    assert list(rows[0]) == ["user_id", "category", "product", "amount", "ts"]
    assert generate("seed: 1", "threads=8", "batch.rows=77") == rows
    assert generate("seed: 1, rate: 50000") == rows
    assert generate("seed: 2") != rows


def test_generate_has_as_many_keys_as_asked_and_a_hot_one(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, "source generate(sales, rows: 20000, keys: 100, hot: 0.3) | select user_id")
    users = Counter(row["user_id"] for row in weir.succeed(flow).rows)
    assert len(users) in (100, 101)
    assert users["u0"] == pytest.approx(6000, rel=0.1)
