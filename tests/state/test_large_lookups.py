"""A lookup that is too large for memory is read from disk, and joins as it would have in memory."""

import re
import signal
from collections import defaultdict
from pathlib import Path
from random import Random

import pytest

from tests.support import weir
from tests.support.large_keys import assert_same_rows

TIGHT = weir.settings("state.memory=64KiB")
HEAD = """let names = source file("names.jsonl") { id: int, name: string, tags: [int] }
let rows = source file("in-*.jsonl") { i: int, k: int }
"""


def write_lookup(folder: Path) -> list[weir.Row]:
    """Most ids have one row or two, many have none, one has hundreds, and some rows have no id."""
    rng = Random(1)
    ids = [rng.randrange(6000) for _ in range(6000)] + [7] * 300 + [None] * 20
    rng.shuffle(ids)
    names = [{"id": key, "name": f"name é {n}", "tags": [n] * (n % 3) or None} for n, key in enumerate(ids)]
    (folder / "names.jsonl").write_text(weir.as_lines(names))
    return names


def write_rows(path: Path, numbers: range) -> list[weir.Row]:
    rng = Random(numbers.start)
    rows = [{"i": i, "k": {0: 7, 1: None}.get(i % 500, rng.randrange(-100, 6100))} for i in numbers]
    path.write_text(weir.as_lines(rows))
    return rows


def joined(rows: list[weir.Row], names: list[weir.Row], *, is_left: bool) -> list[weir.Row]:
    matches = defaultdict(list)
    for name in names:
        if name["id"] is not None:
            matches[name["id"]].append({"name": name["name"], "tags": name["tags"]})
    no_match = [{"name": None, "tags": None}] if is_left else []
    return [row | match for row in rows for match in matches[row["k"]] or no_match]


@pytest.mark.parametrize("batch_rows", [97, 100_000])
@pytest.mark.parametrize("join", ["join", "join left"])
def test_a_log_keeps_its_order_and_that_of_the_matches(tmp_path: Path, join: str, batch_rows: int) -> None:
    names, rows = write_lookup(tmp_path), write_rows(tmp_path / "in-1.jsonl", range(3000))
    flow = weir.write_flow(tmp_path, f"{HEAD}rows | {join} names on k == names.id")
    done = weir.succeed(flow, *TIGHT, "--set", f"batch.rows={batch_rows}")
    assert done.rows == joined(rows, names, is_left=join == "join left")
    assert len(re.findall(f"warning: {weir.LOOKUP_WARNING}.*`state.memory`", done.raw_stderr)) == 1


def test_a_lookup_that_fits_is_not_warned_of(tmp_path: Path) -> None:
    names, rows = write_lookup(tmp_path), write_rows(tmp_path / "in-1.jsonl", range(3000))
    done = weir.succeed(weir.write_flow(tmp_path, f"{HEAD}rows | join names on k == names.id"), "--set", "memory=64MiB")
    assert (done.rows, done.raw_stderr) == (joined(rows, names, is_left=False), "")


def test_a_table_takes_its_matches_back_over_two_runs(tmp_path: Path) -> None:
    stages = """keyBy slot = i % 1000 | dedup last | join names on k == names.id | keyBy name | reduce n = count()
        | sink file("out.jsonl", emit: changes)"""
    flow, names = weir.write_flow(tmp_path, f"{HEAD}rows | {stages}"), write_lookup(tmp_path)
    for run in range(2):
        rows = write_rows(tmp_path / f"in-{run}.jsonl", range(run * 2000, run * 2000 + 2000))
        done = weir.succeed(flow, "--state", "state", *TIGHT, "--set", "batch.rows=700")
        assert re.search(weir.LOOKUP_WARNING, done.raw_stderr)
        matched = [row["name"] for row in joined(rows[-1000:], names, is_left=False)]
        want = [{"name": name, "n": matched.count(name)} for name in set(matched)]
        assert_same_rows(weir.table(weir.read_rows(tmp_path / "out.jsonl"), "name"), want)


def test_a_lookup_on_disk_lies_in_the_state_folder_and_goes_with_the_next_run(tmp_path: Path) -> None:
    write_lookup(tmp_path)
    write_rows(tmp_path / "in-1.jsonl", range(10))
    stages = "rows | join left names on k == names.id"
    followed = HEAD.replace('"in-*.jsonl"', '"in-*.jsonl", follow: true')
    with weir.start(weir.write_flow(tmp_path, followed + stages), "--state", "state", *TIGHT) as running:
        running.until(lambda: running.rows)
        running.stop(signal.SIGKILL)
    assert len(list(tmp_path.glob("state/rocksdb-work/weir-*/CURRENT"))) == 1
    weir.succeed(weir.write_flow(tmp_path, HEAD + stages), "--state", "state", *TIGHT)
    assert not list(tmp_path.glob("state/rocksdb-work/weir-*"))
