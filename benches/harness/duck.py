"""Times a DuckDB query in a process of its own, so that its peak memory can be measured."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benches.harness import events, process


@dataclass(frozen=True)
class Run:
    # Of the query alone, without starting Python.
    seconds: float
    rows: int
    peak_mib: float
    anonymous_mib: float


def run(query: str, setup: Sequence[str] = (), timeout: float = process.TIMEOUT_SECONDS) -> Run:
    """The statements of `setup`, such as a `set`, run before the clock starts."""
    # The hash has every column computed, with nothing to write out.
    return _time(f"select count(*), max(hash(r)) from ({query}) r", setup, timeout)


def write(query: str, output: Path) -> Run:
    """Writes the query's rows to a file of JSON Lines."""
    return _time(f"copy ({query}) to '{output}' (format json)", (), process.TIMEOUT_SECONDS)


def _time(statement: str, setup: Sequence[str], timeout: float) -> Run:
    """`statement` must give one row, which starts with the number of rows of the answer."""
    text, usage = process.capture([sys.executable, "-m", __name__, statement, *setup], timeout)
    seconds, rows = text.split()
    return Run(float(seconds), int(rows), usage.peak_mib, usage.anonymous_mib)


def main(timed: str, setup: Sequence[str]) -> None:
    with events.connect() as db:
        for statement in setup:
            db.sql(statement)
        started = time.perf_counter()
        [(rows, *_)] = db.execute(timed).fetchall()
        print(time.perf_counter() - started, rows)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
