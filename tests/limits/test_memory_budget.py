"""Work that would take several times `memory` if it were all held at once stays within a quarter above it."""

import re
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import weir

BUDGET = 256 << 20
# Nearly every row has a key of its own.
MANY_KEYS = "source generate(sales, rows: {}, keys: 1000000000)"


def run_within_budget(folder: Path, text: str) -> list[weir.Row]:
    """Samples the anonymous memory, which leaves out the pages of the binary and of files that the system can drop."""
    most = 0
    with weir.start(weir.write_flow(folder, text), *weir.settings("memory=256MiB", "threads=2")) as running:
        deadline = time.monotonic() + 120
        while running.process.poll() is None and time.monotonic() < deadline:
            used = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{running.process.pid}/status").read_text())
            most = max(most, int(used[1]) << 10 if used else 0)
            time.sleep(0.005)
        done = running.finish()
    assert done.code == 0, done.stderr
    assert 0 < most <= 1.25 * BUDGET
    return done.rows


def test_short_rows_of_a_wide_schema(tmp_path: Path) -> None:
    """A row is 10 bytes of text, and 4,000 bytes once it is decoded."""
    names = [f"c{number}" for number in range(500)]
    (tmp_path / "in.jsonl").write_text('{"c499":2}\n' * 150_000)
    schema = ", ".join(f"{name}: int" for name in names)
    text = f'source file("in.jsonl") {{ {schema} }} | reduce total = sum(coalesce({", ".join(names)}))'
    assert run_within_budget(tmp_path, text) == [{"total": 300_000}]


def test_a_filter_on_parquet_that_makes_long_texts(tmp_path: Path) -> None:
    pq.write_table(pa.table({"id": range(32_000), "s": ["a"] * 32_000}), tmp_path / "in.parquet", row_group_size=8000)
    text = 'source file("in.parquet") | filter length(repeat("abcdefghij", 12000 + id % 2)) < 0 or id == 7'
    assert run_within_budget(tmp_path, text) == [{"id": 7, "s": "a"}]


def test_a_long_list_for_each_row(tmp_path: Path) -> None:
    text = f"""{MANY_KEYS.format(40_000)} | running number = count() | running recent = last_n(number, 2000)
        | reduce oldest = max(recent[1])"""
    assert run_within_budget(tmp_path, text) == [{"oldest": 38_001}]


def test_a_large_top_n_of_wide_rows(tmp_path: Path) -> None:
    text = f"""{MANY_KEYS.format(220_000)} | derive note = rpad(user_id, 2000, "x") | topN 200000 by amount
        | reduce last = max(rank), bytes = sum(octet_length(note))"""
    assert run_within_budget(tmp_path, text) == [{"last": 200_000, "bytes": 400_000_000}]


def test_a_lookup_larger_than_the_budget(tmp_path: Path) -> None:
    text = f"""let notes = {MANY_KEYS.format(200_000)} | running id = count()
        | select id, note = rpad(user_id, 2000, "x")
        {MANY_KEYS.format(20_000)} | running number = count() | join notes on number * 10 == notes.id
        | reduce bytes = sum(octet_length(note))"""
    assert run_within_budget(tmp_path, text) == [{"bytes": 40_000_000}]


def test_one_key_of_a_join_with_over_a_million_matches(tmp_path: Path) -> None:
    """`many` is read first and is larger than the budget. Each row of `few` then meets all of it."""
    text = f"""let many = {MANY_KEYS.format(1_100_000)} | select k = 1, x = 1, note = rpad(user_id, 300, "x")
        let few = {MANY_KEYS.format(2)} | select k = 1, x = 1, note = ""
        few | join many as o on k == o.k and x <= o.x
        | reduce pairs = count(), bytes = sum(length(concat(note, o.note)))"""
    assert run_within_budget(tmp_path, text) == [{"pairs": 2_200_000, "bytes": 660_000_000}]


def test_a_join_whose_one_batch_makes_many_wide_pairs(tmp_path: Path) -> None:
    text = f"""let rows = {MANY_KEYS.format(1000)} | select k = 1, note = rpad(user_id, 500, "x")
        rows | join rows as o on k == o.k and k <= o.k | reduce bytes = sum(length(note) + length(o.note))"""
    assert run_within_budget(tmp_path, text) == [{"bytes": 1_000_000_000}]


def test_a_long_match_that_many_paths_follow(tmp_path: Path) -> None:
    """Each of the last 300 rows may be the first `b`, so every row is taken by that many paths."""
    text = f"""{MANY_KEYS.format(100_000)} | running n = count() | keyBy k = 1
        | match (s a+ b{{300}}) {{ s: n == 1 }} => {{ middle: count(a), since: first(b.n) }}"""
    assert run_within_budget(tmp_path, text) == [{"k": 1, "middle": 99_699, "since": 99_701}]


def test_a_final_table_of_wide_rows(tmp_path: Path) -> None:
    """A table of up to 100,000 rows is written in key order, so it has to be sorted too."""
    text = f"""{MANY_KEYS.format(90_000)} | running id = count() | select id, note = rpad(user_id, 4000, "x")
        | keyBy id | dedup last | sink file("out.parquet")"""
    assert run_within_budget(tmp_path, text) == []
    assert pq.read_table(tmp_path / "out.parquet", columns=["id"])["id"].to_pylist() == list(range(1, 90_001))


@pytest.mark.parametrize(("memory", "has_dictionaries"), [("64MiB", False), ("4GiB", True)])
def test_wide_parquet_does_without_dictionaries_if_they_would_not_fit(
    tmp_path: Path, memory: str, has_dictionaries: bool
) -> None:
    rows = [{f"c{number}": (row + number) % 5 for number in range(200)} for row in range(300)]
    (tmp_path / "in.jsonl").write_text(weir.as_lines(rows))
    flow = weir.write_flow(tmp_path, 'source file("in.jsonl") | sink file("out.parquet")')
    weir.succeed(flow, "--set", f"memory={memory}")
    file = pq.ParquetFile(tmp_path / "out.parquet")
    assert file.read().to_pylist() == rows
    assert file.metadata.row_group(0).column(0).has_dictionary_page == has_dictionaries
