"""Installs ClickHouse and Polars on first use, and runs a job in either, in a process of its own."""

import sys
from dataclasses import dataclass
from pathlib import Path

from benches.harness import duck, process
from benches.harness.bench import CACHE, CORES, BenchError, once, say, scratch
from benches.harness.workloads import Job


class CannotRunError(BenchError):
    """A peer ended without an answer. That is a result to report, whereas a wrong answer stops the section."""


@dataclass(frozen=True)
class Peer:
    name: str
    package: str
    version: str
    module: str
    # Where there are several, the module takes one as its first argument.
    engines: tuple[str | None, ...] = (None,)
    pip_flags: tuple[str, ...] = ()

    def install(self) -> Path:
        """Gives a folder of its own, since the tests share the suite's environment and have no use for a peer."""
        pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check", *self.pip_flags]
        return once(
            CACHE / "bench" / f"{self.package}-{self.version}",
            lambda folder: process.measure([*pip, "--target", folder, f"{self.package}=={self.version}"]),
        )

    def run(self, engine: str | None, job: Job, path: Path, answer: Path | None = None) -> duck.Run:
        """Writes nothing, unless `answer` names a file for the rows as JSON Lines."""
        arguments = [word for word in (engine, job.name, path, answer) if word]
        with scratch() as folder:
            env = ["env", f"PYTHONPATH={self.install()}", f"TMPDIR={folder}", f"POLARS_MAX_THREADS={CORES}"]
            try:
                # `-S` hides the suite's own packages, which a peer might import and be charged the memory of.
                text, usage = process.capture([*env, sys.executable, "-S", "-m", self.module, *arguments])
            except BenchError as error:
                say(f"{self.name} cannot run {job.name} on {path.name}: {error}")
                raise CannotRunError(str(error).strip().splitlines()[-1]) from error
        seconds, rows = text.split()
        return duck.Run(float(seconds), int(rows), usage.peak_mib, usage.anonymous_mib)

    def check(self, job: Job, path: Path, reference: Path) -> str | None:
        """Holds the answer of each engine that can run the job to DuckDB's, and gives the fastest of them."""
        seconds, failures = {}, []
        for engine in self.engines:
            with scratch() as folder:
                answer = folder / "answer.jsonl"
                try:
                    seconds[engine] = self.run(engine, job, path, answer).seconds
                except CannotRunError as error:
                    failures.append(error)
                else:
                    job.check_answer(f"{job.name} on {path.name} in {self.name}", answer, reference)
        if not seconds:
            raise failures[0]
        return min(seconds, key=lambda engine: seconds[engine])


# The dependencies of chdb-core are only for data frames.
CLICKHOUSE = Peer("ClickHouse", "chdb-core", "26.9.0", "benches.jobs.in_clickhouse", pip_flags=("--no-deps",))
POLARS = Peer("Polars", "polars", "2.2.0", "benches.jobs.in_polars", engines=("streaming", "in-memory"))
PEERS = [CLICKHOUSE, POLARS]
