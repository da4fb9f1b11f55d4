"""Checks and times one job on one file, in weir, DuckDB and the other peers."""

from dataclasses import dataclass, field
from pathlib import Path

from benches.harness import duck, process, weir
from benches.harness.bench import Bench, expect
from benches.harness.workloads import Job
from benches.jobs.peers import PEERS, CannotRunError, Peer

# A peer whose first run takes more than this many times DuckDB's is unlikely to be the fastest, and is not repeated.
FAR_SLOWER = 1.5


@dataclass
class Entry:
    """A peer's part in a race."""

    peer: Peer
    engine: str | None = None
    runs: list[duck.Run] = field(default_factory=list)
    # Why the peer cannot run the job, if it cannot.
    failure: str | None = None

    def check(self, job: Job, path: Path, reference: Path) -> None:
        try:
            self.engine = self.peer.check(job, path, reference)
        except CannotRunError as error:
            self.failure = str(error)

    def time(self, job: Job, path: Path, rows: int) -> None:
        try:
            self.runs.append(self.peer.run(self.engine, job, path))
        except CannotRunError as error:
            self.failure = str(error)
        else:
            expect(f"{job.name}: {self.peer.name}'s rows from {path.name}", self.runs[-1].rows, rows)

    def is_due(self, duckdb_first: duck.Run) -> bool:
        return self.failure is None and (not self.runs or self.runs[0].seconds <= FAR_SLOWER * duckdb_first.seconds)

    @property
    def median(self) -> duck.Run | None:
        return middle(self.runs) if self.failure is None else None


@dataclass(frozen=True)
class Race:
    job: Job
    weir: weir.Run
    duckdb: duck.Run
    entries: dict[Peer, Entry]

    @property
    def fastest_peer_seconds(self) -> float:
        runs = [self.duckdb, *(entry.median for entry in self.entries.values())]
        return min(run.seconds for run in runs if run)


def run(bench: Bench, job: Job, path: Path, reference: Path) -> Race:
    """`reference` has the same rows as `path`. The engines take turns, so that a slow spell falls on all of them."""
    checked = job.check(bench, path, reference=reference)
    rows = checked.stats["rows_out"]
    entries = {peer: Entry(peer) for peer in PEERS}
    for entry in entries.values():
        entry.check(job, path, reference)
    weir_runs, duckdb_runs = [], []
    for _ in range(bench.repeats):
        weir_runs.append(job.time(bench, path, checked))
        duckdb_runs.append(time_duckdb(job, job.query(path), rows))
        for entry in entries.values():
            if entry.is_due(duckdb_runs[0]):
                entry.time(job, path, rows)
    return Race(job, middle(weir_runs), middle(duckdb_runs), entries)


def time_duckdb(job: Job, query: str, rows: int) -> duck.Run:
    timed = duck.run(query)
    expect(f"{job.name}: DuckDB's rows", timed.rows, rows)
    return timed


def middle(runs: list[process.T]) -> process.T:
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]
