"""A followed file is emptied under the program that writes it, as logrotate's `copytruncate` does."""

import os
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import pytest

from tests.support import weir

PAST_THE_LONGEST_LINE = 40 << 20


@dataclass(frozen=True)
class Log:
    path: Path
    writer: BinaryIO

    def line(self, x: int) -> bytes:
        return (f"a,{x}\n" if self.path.suffix == ".csv" else f'{{"k": "a", "x": {x}}}\n').encode()

    def write(self, *numbers: int) -> None:
        self.writer.write(b"".join(map(self.line, numbers)))

    def truncate(self) -> None:
        os.truncate(self.path, 0)

    def follow(self) -> AbstractContextManager[weir.Running]:
        source = f'source file("{self.path.name}", follow: true) {{ x: int, k: string }}'
        flow = weir.write_flow(self.path.parent, f'{source} | sink file("out.jsonl")')
        return weir.start(flow, "--state", "state", "--set", "checkpoint.every=10ms")

    def numbers(self) -> list[int]:
        return [row["x"] for row in weir.read_rows(self.path.parent / "out.jsonl")]

    def wait_for(self, running: weir.Running, last: int) -> None:
        running.until(lambda: last in self.numbers())


@pytest.fixture(params=["app.log.jsonl", "app.log.csv"])
def log(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Log]:
    """Its writer keeps its own offset, and writes a header only once."""
    path = tmp_path / request.param
    with path.open("wb", buffering=0) as writer:
        writer.write(b"k,x\n" if path.suffix == ".csv" else b"")
        yield Log(path, writer)


@pytest.mark.parametrize("jump", [0, PAST_THE_LONGEST_LINE], ids=["small", "large"])
def test_the_nuls_are_passed_over_also_after_a_kill(log: Log, jump: int) -> None:
    log.write(1)
    with log.follow() as running:
        log.wait_for(running, 1)
        for x in (2, 3):
            log.truncate()
            log.writer.seek(jump, os.SEEK_CUR)
            log.write(x)
            log.wait_for(running, x)
        running.stop(signal.SIGKILL)
    log.write(4)
    with log.follow() as running:
        log.wait_for(running, 4)
        assert "truncated" not in running.stop().stderr
    assert log.numbers() == [1, 2, 3, 4]


@pytest.mark.parametrize("appends", [False, True], ids=["own offset", "appending"])
def test_a_truncation_between_two_runs(log: Log, appends: bool) -> None:
    for x in (1, 22, 333):
        log.write(x)
        with log.follow() as running:
            log.wait_for(running, x)
            assert ("was truncated" in running.stop().stderr) == (x > 1)
        log.truncate()
        if appends:
            log.writer.seek(0)
    assert log.numbers() == [1, 22, 333]


@pytest.mark.parametrize("restarts", [False, True])
def test_neither_half_of_a_line_that_was_cut_becomes_a_row(log: Log, restarts: bool) -> None:
    cut = log.line(22)
    log.writer.write(log.line(1) + cut[:1])

    def write_on() -> None:
        log.truncate()
        log.writer.write(cut[1:] + log.line(3))

    with log.follow() as running:
        log.wait_for(running, 1)
        if not restarts:
            write_on()
            log.wait_for(running, 3)
        running.stop()
    if restarts:
        write_on()
        with log.follow() as running:
            log.wait_for(running, 3)
    assert log.numbers() == [1, 3]


@pytest.mark.parametrize("written", [1, 2], ids=["none of the rest", "some of the rest"])
def test_a_cut_line_is_remembered_until_its_writer_goes_on(log: Log, written: int) -> None:
    cut = log.line(22)
    log.writer.write(log.line(1) + cut[:1])
    with log.follow() as running:
        log.wait_for(running, 1)
        log.truncate()
        log.writer.write(cut[1:written])
        running.until(lambda: "was truncated" in running.stderr)
        running.stop()
    log.writer.write(cut[written:] + log.line(3))
    with log.follow() as running:
        log.wait_for(running, 3)
    assert log.numbers() == [1, 3]


def test_a_new_header_replaces_the_one_before(tmp_path: Path) -> None:
    path = tmp_path / "app.csv"
    path.write_text("x,y\n1,0\n")
    with weir.start(weir.write_flow(tmp_path, 'source file("app.csv", follow: true) { x: int }')) as running:
        running.until(lambda: running.rows)
        path.write_text("Report,\ny,x\n0,2\n")
        running.until(lambda: running.rows == [{"x": 1}, {"x": 2}])


@pytest.mark.parametrize("schema", ["{ x: int }", ""])
def test_a_rotated_copy_that_starts_with_nuls_is_read(tmp_path: Path, schema: str) -> None:
    (tmp_path / "old.jsonl").write_bytes(bytes(3 << 20) + b'{"x": 1}\n')
    assert weir.succeed(weir.write_flow(tmp_path, f'source file("old.jsonl") {schema}')).rows == [{"x": 1}]
