"""The `file` sink's numbered parts. Parquet is read back with pyarrow, and text with Python's own modules."""

import csv
import gzip
import shutil
import signal
import time
from collections.abc import Iterable
from pathlib import Path
from random import Random

import pyarrow.parquet as pq
import pytest

from tests.support import weir
from tests.support.stateful import OFTEN, PACED, STEPS, crash

STATE = ["--state", "state", *OFTEN]
# Leaves time for four commits, even on a slow disk.
SLOW = ["--param", "rate=2000"]
SALES = """param rows = 6000
param rate = 100000000
source generate(sales, rows: $rows, rate: $rate, seed: 7)"""
STDIN = "source stdin(format: json) { x: int }"


def writer(folder: Path, name: str, *options: str, source: str = SALES) -> Path:
    arguments = ", ".join([f'"out/{name}"', *options])
    return weir.write_flow(folder, f"{source} | sink file({arguments})")


def parts(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("out/*") if not path.name.startswith("."))


def hidden(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("out/.*"))


def read(paths: Iterable[Path]) -> list[weir.Row]:
    rows: list[weir.Row] = []
    for path in paths:
        if path.suffix == ".parquet":
            rows += pq.read_table(path).to_pylist()
            continue
        text = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
        assert text.endswith("\n")
        rows += csv.DictReader(text.splitlines()) if ".csv" in path.name else weir.json_lines(text)
    return rows


def in_one_file(folder: Path, name: str, *flags: str) -> list[weir.Row]:
    weir.succeed(writer(folder / "whole", name), *flags)
    return read([folder / "whole/out" / name])


@pytest.mark.parametrize("name", ["sales.jsonl", "sales.csv", "sales.csv.gz", "sales.parquet"])
@pytest.mark.parametrize("flags", [[], STATE], ids=["no state", "state"])
def test_parts_roll_by_size_and_hold_the_rows_in_order(tmp_path: Path, name: str, flags: list[str]) -> None:
    weir.succeed(writer(tmp_path, name, "roll_size: 16KiB"), *flags)
    found = parts(tmp_path)
    assert len(found) >= 2
    assert [path.name for path in found] == [name.replace(".", f"-{n + 1:08}.", 1) for n in range(len(found))]
    assert read(found) == in_one_file(tmp_path, name)
    assert hidden(tmp_path) == ([f".{name}.ledger"] if flags else [])
    if not name.endswith(".parquet"):
        assert all(path.stat().st_size >= 16 << 10 for path in found[:-1])


@pytest.mark.parametrize("flags", [[], STATE], ids=["no state", "state"])
def test_a_part_ends_on_time_while_the_input_is_silent(tmp_path: Path, flags: list[str]) -> None:
    with weir.start(writer(tmp_path, "x.parquet", "roll_every: 200ms", source=STDIN), *flags) as running:
        for x in (1, 2):
            running.feed(weir.as_lines([{"x": x}]))
            running.until(lambda x=x: len(parts(tmp_path)) == x)
        assert running.finish().code == 0
    assert [read([path]) for path in parts(tmp_path)] == [[{"x": 1}], [{"x": 2}]]


@pytest.mark.parametrize("flags", [[], STATE], ids=["no state", "state"])
def test_the_open_part_is_hidden_until_the_run_is_stopped(tmp_path: Path, flags: list[str]) -> None:
    with weir.start(writer(tmp_path, "x.parquet", "roll_size: 1GiB", source=STDIN), *flags) as running:
        running.feed(weir.as_lines([{"x": 1}]))
        # The empty draft that tries the folder at the start is gone at once.
        running.until(lambda: ".x.parquet.1.draft" in hidden(tmp_path))
        time.sleep(0.3)
        running.until(lambda: ".x.parquet.1.draft" in hidden(tmp_path))
        assert parts(tmp_path) == []
        assert running.stop().code == 0
    assert read(parts(tmp_path)) == [{"x": 1}]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("name", ["sales.csv", "sales.parquet"])
def test_a_crash_at_any_step_leaves_each_row_once(tmp_path: Path, name: str, step: str) -> None:
    flow = writer(tmp_path, name, "roll_size: 6KiB")
    crash(flow, f"{step}:4", *STATE, *SLOW)
    weir.succeed(flow, *STATE)
    assert read(parts(tmp_path)) == in_one_file(tmp_path, name)
    assert hidden(tmp_path) == [f".{name}.ledger"]


@pytest.mark.parametrize("name", ["sales.jsonl.gz", "sales.parquet"])
def test_kills_leave_each_row_once_though_a_reader_takes_the_parts_away(tmp_path: Path, name: str) -> None:
    flow, chance, rows = writer(tmp_path, name, "roll_size: 8KiB", "roll_every: 60ms"), Random(1), []
    size = ["--param", "rows=40000"]

    def take_away() -> None:
        for path in parts(tmp_path):
            rows.extend(read([path]))
            path.unlink()

    for _ in range(10):
        with weir.start(flow, *STATE, *size, *PACED) as running:
            running.until(lambda: parts(tmp_path))
            time.sleep(chance.uniform(0, 0.1))
            running.stop(signal.SIGKILL)
        take_away()
    weir.succeed(flow, *STATE, *size)
    take_away()
    assert rows == in_one_file(tmp_path, name, *size)


def test_a_parquet_log_with_state_is_parts_and_later_runs_add_to_them(tmp_path: Path) -> None:
    flow = writer(tmp_path, "sales.parquet")
    assert "numbered parts" in weir.succeed(flow, *STATE, "--param", "rows=100").stderr
    weir.succeed(flow, *STATE)
    weir.succeed(flow, *STATE)
    assert [len(read([path])) for path in parts(tmp_path)] == [100, 5900]
    assert read(parts(tmp_path)) == in_one_file(tmp_path, "sales.parquet")


def test_a_tables_changes_roll_too(tmp_path: Path) -> None:
    counts = f"{SALES} | keyBy category | reduce n = count()"
    weir.succeed(writer(tmp_path, "n.parquet", "emit: changes", "roll_size: 1KiB", source=counts), *STATE, *PACED)
    assert sum(row["n"] for row in weir.table(read(parts(tmp_path)), "category")) == 6000


def test_waiting_output_keeps_its_columns_when_the_flow_changes(tmp_path: Path) -> None:
    def flow(columns: str) -> Path:
        return writer(tmp_path, "sales.csv", "roll_size: 1GiB", source=f"{SALES} | select {columns}")

    crash(flow("user_id"), "committed:4", *STATE, *SLOW)
    weir.succeed(flow("user_id, amount"), *STATE)
    rows = read(parts(tmp_path))
    assert (list(rows[0]), list(rows[-1])) == (["user_id"], ["user_id", "amount"])
    assert [row["user_id"] for row in rows] == [row["user_id"] for row in in_one_file(tmp_path, "sales.csv")]


def test_another_runs_parts_are_kept(tmp_path: Path) -> None:
    flow = writer(tmp_path, "x.jsonl", "roll_size: 1MiB", source=STDIN)
    weir.succeed(flow, stdin='{"x": 1}\n')
    assert "another run" in weir.succeed(flow, stdin='{"x": 2}\n').stderr
    assert read(parts(tmp_path)) == [{"x": 1}, {"x": 2}]


def test_a_folder_that_does_not_match_the_state_is_refused(tmp_path: Path) -> None:
    def refusal() -> str:
        done = weir.run(flow, *STATE)
        assert done.code == 1, done.stderr
        return done.stderr

    flow = writer(tmp_path, "sales.csv", "roll_size: 1MiB")
    weir.succeed(flow, *STATE, "--param", "rows=100")
    shutil.copytree(tmp_path / "state", tmp_path / "backup")
    weir.succeed(flow, *STATE, "--param", "rows=200")
    shutil.rmtree(tmp_path / "state")
    (tmp_path / "backup").rename(tmp_path / "state")
    assert "the state knows nothing of" in refusal()
    (tmp_path / "out/.sales.csv.ledger").unlink()
    assert "no longer holds" in refusal()
    writer(tmp_path, "sales.csv")
    assert "was begun as numbered parts" in refusal()
    assert len(read(parts(tmp_path))) == 200


@pytest.mark.parametrize(
    ("option", "code", "says"),
    [
        ("roll_size: 5m", 2, "a size"),
        ("roll_every: 0s", 2, "a duration above zero"),
        ("roll_every: 1m, emit: final", 2, "does not roll"),
        ("roll_every: 1m", 1, "does not roll"),
    ],
)
def test_a_wrong_option_is_explained(tmp_path: Path, option: str, code: int, says: str) -> None:
    done = weir.run(writer(tmp_path, "n.csv", option, source=f"{SALES} | reduce n = count()"))
    assert (done.code, parts(tmp_path)) == (code, [])
    assert says in done.stderr
