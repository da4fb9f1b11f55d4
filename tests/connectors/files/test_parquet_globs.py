"""The Parquet files of one glob may differ in their columns, as a table's do when it gains one."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import weir

OLD = {"shop": ["a", "b"]}
NEW = {"tip": [7], "buyer": [{"country": "PE", "tags": ["x"]}], "shop": ["c"]}


def write(folder: Path, *files: dict[str, Any]) -> None:
    for columns in files:
        pq.write_table(pa.table(columns), folder / f"{len(list(folder.glob('*.parquet')))}.parquet")


def run(folder: Path, rest: str, *flags: str) -> weir.Run:
    return weir.run(weir.write_flow(folder, f'source file("*.parquet") {rest}'), *flags)


def test_a_column_that_older_files_lack_is_null_with_one_warning(tmp_path: Path) -> None:
    write(tmp_path, OLD, OLD, NEW)
    done = run(tmp_path, "{ shop: string, tip: int, buyer: { country: string, tags: [string] } }")
    old_rows = [{"shop": shop, "tip": None, "buyer": None} for shop in "abab"]
    assert done.rows == [*old_rows, {"shop": "c", "tip": 7, "buyer": {"country": "PE", "tags": ["x"]}}]
    assert done.code == 0
    assert done.stderr.count("has no column `tip`") == done.stderr.count("0.parquet has no column `buyer`") == 1


def test_a_file_keeps_its_rows_when_it_has_no_used_column(tmp_path: Path) -> None:
    write(tmp_path, {"shop": ["a"] * 40_000}, NEW)
    done = run(tmp_path, "{ tip: int } | reduce n = count(), tips = sum(tip)", *weir.settings("batch.rows=1000"))
    assert done.rows == [{"n": 40_001, "tips": 7}]


@pytest.mark.parametrize(("schema", "column"), [("{ tipp: int }", "tipp"), ("{ tip: int not null }", "tip")])
def test_a_column_that_no_file_has_or_that_cannot_be_null_is_refused(tmp_path: Path, schema: str, column: str) -> None:
    write(tmp_path, OLD, NEW)
    done = run(tmp_path, schema)
    assert (done.code, done.stdout) == (1, "")
    assert f"0.parquet has no column `{column}`" in done.stderr


def test_a_file_that_an_earlier_run_read_shows_that_the_column_exists(tmp_path: Path) -> None:
    for columns, rows in [(NEW, 1), (OLD, 3)]:
        write(tmp_path, columns)
        done = run(tmp_path, "{ tip: int } | reduce n = count(), tips = sum(tip)", "--state", "state")
        assert done.rows == [{"n": rows, "tips": 7}], done.stderr


def test_a_column_that_was_not_inferred_gets_a_warning(tmp_path: Path) -> None:
    write(tmp_path, OLD, NEW)
    done = run(tmp_path, "")
    assert done.rows == [{"shop": shop} for shop in "abc"]
    assert '1.parquet has a column "tip" that the first file lacks' in done.stderr


def test_a_record_may_gain_a_field_and_a_number_may_widen(tmp_path: Path) -> None:
    write(tmp_path, {"n": pa.array([1], pa.int8()), "r": [{"a": 1}]}, {"n": [2.5], "r": [{"b": 3, "a": 2}]})
    done = run(tmp_path, "{ n: float, r: { a: int, b: int } }")
    assert done.rows == [{"n": 1.0, "r": {"a": 1, "b": None}}, {"n": 2.5, "r": {"a": 2, "b": 3}}]
