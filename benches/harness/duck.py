"""Times a DuckDB query in a process of its own, so that its peak memory can be measured."""

import sys
import time
from dataclasses import dataclass

from benches.harness import events, process


@dataclass(frozen=True)
class Run:
    # Of the query alone, without starting Python.
    seconds: float
    rows: int
    peak_mib: float


def run(query: str) -> Run:
    text, usage = process.capture([sys.executable, "-m", __name__, query])
    seconds, rows = text.split()
    return Run(float(seconds), int(rows), usage.peak_mib)


def main(query: str) -> None:
    with events.connect() as db:
        started = time.perf_counter()
        # The hash has every column computed, with nothing to write out.
        [(rows, _)] = db.sql(f"select count(*), max(hash(r)) from ({query}) r").fetchall()
        print(time.perf_counter() - started, rows)


if __name__ == "__main__":
    main(sys.argv[1])
