"""Feeds a program lines at a fixed rate, and times each line of its output from when its input was due.

A program that stalls the pipe is therefore charged for every line that had to wait. Input and expected output are
made beforehand, and one thread moves them in blocks, so that the driver leaves the cores to the program.
"""

import os
import select
import subprocess
import time
from bisect import bisect_left
from dataclasses import dataclass

from benches.harness import process
from benches.harness.bench import BenchError, expect

TICK_SECONDS = 0.001
PATIENCE_SECONDS = 60.0
READ_BYTES = 1 << 16


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p99_ms: float
    max_ms: float
    # Of one core.
    driver_percent: float


@dataclass(frozen=True)
class Arrival:
    seconds: float
    lines: range


def measure(command: process.Command, sent: bytes, expected: bytes, lines: int, rate: int) -> Latency:
    """Sends the first `lines` lines of `sent`, all of one width. The output must be the start of `expected`."""
    width = sent.index(b"\n") + 1
    with process.start(command, subprocess.PIPE, subprocess.PIPE) as running:
        assert running.popen.stdin
        # The clock starts once the first line is answered, which leaves out start-up.
        running.popen.stdin.write(sent[:width])
        first = read_line(running)
        expect("the first line", first, expected[: expected.index(b"\n") + 1])
        cpu = time.process_time()
        arrivals = _exchange(running, memoryview(sent)[width : lines * width], width, expected, len(first), rate)
        cpu = time.process_time() - cpu
        running.popen.stdin.close()
        running.wait(PATIENCE_SECONDS)
    expect("lines of output", arrivals[-1].lines.stop + 1, lines)
    p50, p99, most = (1000 * _quantile(arrivals, rate, share) for share in (0.5, 0.99, 1.0))
    return Latency(p50, p99, most, 100 * cpu / arrivals[-1].seconds)


def read_line(running: process.Process) -> bytes:
    """Waits until the program's output ends in a line break."""
    assert running.popen.stdout
    text = b""
    while not text.endswith(b"\n"):
        if not select.select([running.popen.stdout], [], [], PATIENCE_SECONDS)[0]:
            raise BenchError(f"no output for {PATIENCE_SECONDS:g} s\n{running.errors()}")
        text += _read(running, running.popen.stdout.fileno())
    return text


def _read(running: process.Process, descriptor: int) -> bytes:
    if block := os.read(descriptor, READ_BYTES):
        return block
    raise BenchError(f"the output ended early\n{running.errors()}")


def _exchange(
    running: process.Process, sent: memoryview, width: int, expected: bytes, received: int, rate: int
) -> list[Arrival]:
    """Line `i` is due `i / rate` seconds after the start."""
    assert running.popen.stdin
    assert running.popen.stdout
    inlet, outlet = running.popen.stdin.fileno(), running.popen.stdout.fileno()
    os.set_blocking(inlet, False)
    arrivals: list[Arrival] = []
    written = due = answered = 0
    started = heard = tick = time.perf_counter()
    while answered < len(sent) // width:
        now = time.perf_counter()
        if now >= tick:
            due = min(len(sent), (int((now - started) * rate) + 1) * width)
            tick = now + TICK_SECONDS
        if now - heard > PATIENCE_SECONDS:
            raise BenchError(f"no output for {PATIENCE_SECONDS:g} s after line {answered:,}\n{running.errors()}")
        readable, writable, _ = select.select([outlet], [inlet] if written < due else [], [], tick - now)
        if writable:
            written += os.write(inlet, sent[written:due])
        if readable:
            block, heard = _read(running, outlet), time.perf_counter()
            if not expected.startswith(block, received):
                raise BenchError(f"the output is wrong soon after line {answered:,}")
            lines = range(answered, answered + block.count(b"\n"))
            arrivals.append(Arrival(heard - started, lines))
            received, answered = received + len(block), lines.stop
    return arrivals


def _quantile(arrivals: list[Arrival], rate: int, share: float) -> float:
    """The least whole microsecond within which that share of all lines came, in seconds."""

    def within(microseconds: int) -> int:
        # Lines that came together were due evenly apart, so those from some line on were in time.
        earliest = ((int((one.seconds - microseconds / 1e6) * rate // 1) + 1, one.lines) for one in arrivals)
        return sum(len(range(max(first, lines.start), lines.stop)) for first, lines in earliest)

    last = arrivals[-1]
    return bisect_left(range(int(last.seconds * 1e6) + 2), share * last.lines.stop, key=within) / 1e6
