"""Times a DuckDB query in a process of its own, so that its peak memory can be measured."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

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
    text, usage = process.capture([sys.executable, "-m", __name__, query, *setup], timeout)
    seconds, rows = text.split()
    return Run(float(seconds), int(rows), usage.peak_mib, usage.anonymous_mib)


def main(query: str, setup: Sequence[str]) -> None:
    with events.connect() as db:
        for statement in setup:
            db.sql(statement)
        started = time.perf_counter()
        # The hash has every column computed, with nothing to write out.
        [(rows, _)] = db.sql(f"select count(*), max(hash(r)) from ({query}) r").fetchall()
        print(time.perf_counter() - started, rows)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
