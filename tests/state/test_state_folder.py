"""The `--state` folder: stopping, sharing it, and what happens when it, the disk or the input is not as it was left."""

import json
import shutil
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.stateful import MIXED, OFTEN, PACED, ROWS, crash

STATE = ["--state", "state"]
TOTALS = 'source file("*.csv") { k: int, x: int } | keyBy k | reduce total = sum(x)'
GRAND_TOTAL = f"{TOTALS} | reduce keys = count(), all = sum(total)"
FOLLOWED = """source file("in.csv", follow: true) { ts: timestamp(unit: s) }
    | watermark ts - 0s | window tumble(ts, 10s) | reduce n = count() | select n"""


def ones(keys: int) -> str:
    return "k,x\n" + "".join(f"{k},1\n" for k in range(keys))


def flip_a_bit(path: Path) -> None:
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut_in_half(path: Path) -> None:
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def empty(path: Path) -> None:
    path.write_bytes(b"")


def remove(path: Path) -> None:
    path.unlink()


DAMAGES = pytest.mark.parametrize("damage", [flip_a_bit, cut_in_half, empty, remove])


def assert_refused(flow: Path, said: str) -> None:
    """Twice, since a refusal must not clear the way for a start from nothing."""
    for _ in range(2):
        done = weir.run(flow, *STATE)
        assert (done.code, done.stdout) == (1, ""), done.stderr
        assert said in done.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
def test_a_signal_leaves_windows_open_for_the_next_run(tmp_path: Path, how: signal.Signals) -> None:
    flow = weir.write_flow(tmp_path, FOLLOWED)
    for written, count in (("ts\n1\n11\n12\n", 1), ("13\n21\n", 3)):
        weir.append(tmp_path / "in.csv", written)
        with weir.start(flow, *STATE, *OFTEN) as running:
            running.until(lambda: running.rows)
            done = running.stop(how)
        assert (done.code, done.rows) == (0, [{"n": count}]), done.stderr


def test_a_signal_makes_a_checkpoint_so_that_no_row_is_read_twice(tmp_path: Path) -> None:
    want, flow = MIXED.undisturbed(tmp_path / "unbroken"), MIXED.write(tmp_path)
    with weir.start(flow, *STATE, *OFTEN, *PACED, "--stats", "first.json") as running:
        running.until(lambda: weir.read_rows(tmp_path / "out.jsonl"))
        assert running.stop().code == 0
    first, (_, second) = json.loads((tmp_path / "first.json").read_text()), weir.measure(flow, *STATE)
    assert first["rows_in"] + second["rows_in"] == ROWS
    assert MIXED.result(tmp_path) == want


def test_a_second_process_on_the_same_folder_is_refused(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, FOLLOWED)
    weir.append(tmp_path / "in.csv", "ts\n1\n11\n")
    with weir.start(flow, *STATE, *OFTEN) as running:
        running.until(lambda: running.rows)
        assert_refused(flow, "another")
        weir.append(tmp_path / "in.csv", "12\n21\n")
        running.until(lambda: len(running.rows) > 1)
        assert running.stop().rows == [{"n": 1}, {"n": 2}]


@DAMAGES
@pytest.mark.parametrize("pattern", ["checkpoint", "journal-*"])
def test_a_damaged_file_is_named(tmp_path: Path, pattern: str, damage: Callable[[Path], None]) -> None:
    (tmp_path / "1.csv").write_text(ones(5000))
    flow = weir.write_flow(tmp_path, TOTALS)
    weir.succeed(flow, *STATE)
    file = max((tmp_path / "state").glob(pattern), key=lambda path: path.stat().st_size)
    damage(file)
    assert_refused(flow, file.name)


@DAMAGES
def test_damaged_output_is_not_published(tmp_path: Path, damage: Callable[[Path], None]) -> None:
    (tmp_path / "1.csv").write_text(ones(5000))
    flow = weir.write_flow(tmp_path, 'source file("*.csv") { k: int } | sink file("out.jsonl")')
    crash(flow, "committed:2", *STATE, "--set", "checkpoint.every=1h")
    file = max((tmp_path / "state").glob("outbox-*"), key=lambda path: path.stat().st_size)
    damage(file)
    assert_refused(flow, file.name)
    assert weir.read_rows(tmp_path / "out.jsonl") == []


@pytest.mark.parametrize("damage", [cut_in_half, remove, None], ids=["cut_in_half", "remove", "no folder"])
def test_damaged_spilled_state_is_an_error(tmp_path: Path, damage: Callable[[Path], None] | None) -> None:
    (tmp_path / "1.csv").write_text(ones(5000))
    flow = weir.write_flow(tmp_path, TOTALS)
    weir.succeed(flow, *STATE, "--set", "state.memory=1B")
    [spill] = (tmp_path / "state").glob("spill-*")
    if damage:
        damage(max(spill.glob("*.sst"), key=lambda path: path.stat().st_size))
    else:
        shutil.rmtree(spill)
    assert_refused(flow, "state")


def test_a_newer_version_is_refused_by_name(tmp_path: Path) -> None:
    (tmp_path / "1.csv").write_text(ones(3))
    flow, checkpoint = weir.write_flow(tmp_path, TOTALS), tmp_path / "state/checkpoint"
    weir.succeed(flow, *STATE)
    magic, _, rest = checkpoint.read_bytes().split(b" ", 2)
    assert magic == b"weir-state"
    checkpoint.write_bytes(b"weir-state 999 " + rest)
    assert_refused(flow, "version 999")


def test_a_full_disk_is_an_error_that_loses_nothing(tmp_path: Path) -> None:
    (tmp_path / "1.csv").write_text(ones(10))
    flow = weir.write_flow(tmp_path, GRAND_TOTAL)
    weir.succeed(flow, *STATE)

    (tmp_path / "2.csv").write_text(ones(100_000))
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 64; exec "$@"', "sh", str(weir.binary()), "run", flow.name, *STATE]
    done = subprocess.run(limited, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1, done.stderr
    assert "state" in done.stderr
    assert "File too large" in done.stderr

    assert weir.succeed(flow, *STATE).rows == [{"keys": 100_000, "all": 100_010}]


@pytest.mark.parametrize(
    "changed", ["k,x\n0,1\n", "k,x\n0,1\n1,7\n", "k,x\n0,7\n1,1\n2,1\n"], ids=["shorter", "same size", "longer"]
)
def test_an_input_file_that_changed_under_its_position_is_an_error(tmp_path: Path, changed: str) -> None:
    (tmp_path / "1.csv").write_text(ones(2))
    flow = weir.write_flow(tmp_path, TOTALS)
    weir.succeed(flow, *STATE)
    (tmp_path / "1.csv").write_text(changed)
    assert_refused(flow, "1.csv")


def test_an_input_file_that_only_grew_is_read_on(tmp_path: Path) -> None:
    (tmp_path / "1.csv").write_text(ones(2))
    flow = weir.write_flow(tmp_path, GRAND_TOTAL)
    weir.succeed(flow, *STATE)
    weir.append(tmp_path / "1.csv", "0,5\n")
    assert weir.succeed(flow, *STATE).rows == [{"keys": 2, "all": 7}]


def test_a_run_that_a_bad_row_stopped_goes_on_once_rejects_are_read(tmp_path: Path) -> None:
    (tmp_path / "1.csv").write_text(ones(1000) + "0,broken\n0,5\n")
    flags = [*STATE, *OFTEN, "--set", "batch.rows=10"]
    assert weir.run(weir.write_flow(tmp_path, GRAND_TOTAL), *flags).code == 1
    flow = weir.write_flow(tmp_path, f"{GRAND_TOTAL}\nrejects | sink discard()")
    assert weir.succeed(flow, *flags).rows == [{"keys": 1000, "all": 1005}]


def test_a_lookup_s_bad_row_is_reported_once_though_the_first_run_dies_at_once(tmp_path: Path) -> None:
    (tmp_path / "in.csv").write_text(ones(2))
    (tmp_path / "names.csv").write_text("id,name\n0,zero\nbroken,one\n")
    text = """let names = source file("names.csv") { id: int, name: string }
        source file("in.csv") { k: int } | join names on k == names.id | sink discard()
        rejects | select raw | sink file("rejects.jsonl")"""
    flow = weir.write_flow(tmp_path, text)
    crash(flow, "committed:1", *STATE)
    for _ in range(2):
        weir.succeed(flow, *STATE)
        assert weir.read_rows(tmp_path / "rejects.jsonl") == [{"raw": "broken,one"}]
