"""Runs a program, and measures its time and memory from outside."""

import os
import resource
import select
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol, TypeVar

from benches.harness.bench import BenchError

Command = Sequence[str | Path]
Stream = IO[bytes] | int

SAMPLE_SECONDS = 0.01
TIMEOUT_SECONDS = 1800.0


class TimeLimitError(BenchError):
    """A program was still running at its time limit. A section may report that as a result, and go on."""

    def __init__(self, name: str, seconds: float, anonymous_mib: float) -> None:
        super().__init__(f"{name} did not end within {seconds:g} s")
        self.anonymous_mib = anonymous_mib


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    # RssAnon leaves out mapped files, which the kernel can take back. It has no high-water mark, so it is sampled.
    anonymous_mib: float
    # (seconds since the start, RssAnon in MiB)
    anonymous_trace: list[tuple[float, float]]


class Process:
    """A running program. Its memory is sampled only while `wait` or `watch` is being called."""

    def __init__(self, popen: subprocess.Popen[bytes], name: str, errors: IO[bytes], started: float) -> None:
        self.popen = popen
        self.started = started
        self._name = name
        self._errors = errors
        self._peak_mib = 0.0
        self._trace: list[tuple[float, float]] = []

    def watch(self, seconds: float) -> bool:
        """Samples memory for that long, or until the program ends. Tells whether it has."""
        deadline = time.perf_counter() + seconds
        exited = os.pidfd_open(self.popen.pid)
        try:
            while not select.select([exited], [], [], min(seconds, SAMPLE_SECONDS))[0]:
                self._sample()
                if time.perf_counter() >= deadline:
                    return False
            return True
        finally:
            os.close(exited)

    def wait(self, timeout: float = TIMEOUT_SECONDS) -> Usage:
        """Raises unless the program ends in time, with exit code 0."""
        if not self.watch(timeout):
            raise TimeLimitError(self._name, timeout, self.anonymous_mib)
        seconds = time.perf_counter() - self.started
        _, status, usage = os.wait4(self.popen.pid, 0)
        self.popen.returncode = os.waitstatus_to_exitcode(status)
        if self.popen.returncode:
            raise BenchError(f"{self._name} ended with {self.popen.returncode}:\n{self.errors()[-4000:]}")
        # A child's ru_maxrss starts from its parent's, so it is the child's own only if it is higher.
        own = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak = usage.ru_maxrss / 1024 if own else self._peak_mib
        return Usage(seconds, usage.ru_utime + usage.ru_stime, peak, self.anonymous_mib, self._trace)

    @property
    def anonymous_mib(self) -> float:
        """The most anonymous memory that a sample has shown so far."""
        return max((mib for _, mib in self._trace), default=0.0)

    def errors(self) -> str:
        """Its standard error so far."""
        descriptor = self._errors.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def _sample(self) -> None:
        lines = Path(f"/proc/{self.popen.pid}/status").read_text().splitlines()
        mib = [int(line.split()[1]) / 1024 for line in lines if line.startswith(("VmHWM:", "RssAnon:"))]
        if mib:  # An exiting process has neither.
            self._peak_mib = mib[0]
            self._trace.append((time.perf_counter() - self.started, mib[1]))


@contextmanager
def start(
    command: Command,
    stdin: Stream = subprocess.DEVNULL,
    stdout: Stream = subprocess.DEVNULL,
    env: Mapping[str, str] | None = None,
) -> Iterator[Process]:
    """Kills the program if it is still running at the end of the block."""
    name = shlex.join(map(str, command))[:600]
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        with subprocess.Popen(
            command, bufsize=0, stdin=stdin, stdout=stdout, stderr=errors, env={**os.environ, **(env or {})}
        ) as popen:
            try:
                yield Process(popen, name, errors, started)
            finally:
                popen.kill()


def measure(command: Command, stdin: Stream = subprocess.DEVNULL, stdout: Stream = subprocess.DEVNULL) -> Usage:
    with start(command, stdin, stdout) as process:
        return process.wait()


def capture(command: Command, timeout: float = TIMEOUT_SECONDS) -> tuple[str, Usage]:
    """Gives the standard output too."""
    with tempfile.TemporaryFile() as output, start(command, stdout=output) as process:
        usage = process.wait(timeout)
        output.seek(0)
        return output.read().decode(), usage


class Timed(Protocol):
    @property
    def seconds(self) -> float: ...


T = TypeVar("T", bound=Timed)


def medians(repeats: int, *contenders: Callable[[], T]) -> list[T]:
    """Each contender's run of median time. They take turns, so that a slow spell of the machine falls on all."""
    rounds = [[run() for run in contenders] for _ in range(repeats)]
    return [sorted(runs, key=lambda run: run.seconds)[repeats // 2] for runs in zip(*rounds, strict=True)]


def median(repeats: int, run: Callable[[], T]) -> T:
    return medians(repeats, run)[0]
