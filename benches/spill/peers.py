"""Runs `count` on DuckDB and on Flink with little memory. A peer that fails or takes too long is a result too."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benches.harness import duck, flink, process
from benches.harness.bench import BenchError, expect, say, scratch
from benches.harness.workloads import TOTALS_COLUMNS, TOTALS_SQL
from benches.spill.inputs import Sales

# The state is in RocksDB, so the heap holds only rows in flight. The usual 8 GiB would swamp the figure for memory.
FLINK_JVM = ["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"]
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Result:
    """The figures that a peer did not get far enough to give are None."""

    outcome: str
    seconds: float | None = None
    million_rows_a_second: float | None = None
    anonymous_mib: float | None = None


def on_duckdb(sales: Sales, keys: int, budget_mib: int, limit_seconds: float) -> Result:
    with scratch() as folder:
        setup = [
            f"set memory_limit = '{budget_mib}MiB'",
            f"set temp_directory = '{folder}'",
            "set preserve_insertion_order = false",
        ]
        try:
            run = duck.run(sales.query(TOTALS_SQL), setup, limit_seconds)
        except process.TimeLimitError as error:
            return Result(f"stopped after {limit_seconds:g} s", anonymous_mib=error.anonymous_mib)
        except BenchError as error:
            return _failure("DuckDB", error)
    expect("DuckDB's rows under a memory limit", run.rows, keys)
    return Result("finished", run.seconds, sales.rows / run.seconds / 1e6, run.anonymous_mib)


def flink_options(budget_mib: int) -> list[str]:
    return [*flink.ROCKSDB, f"taskmanager.memory.managed.size={budget_mib}m"]


def on_flink(peer: flink.Flink, sales: Sales, budget_mib: int, limit_seconds: float) -> Result:
    sql = f"""
        create table e (user_id string, amount decimal(12, 2))
            with ('connector' = 'filesystem', 'path' = '{sales.folder}', 'format' = 'csv');
        create table o ({TOTALS_COLUMNS}) with ('connector' = 'blackhole');
        insert into o {TOTALS_SQL};
        """
    with scratch() as folder, (folder / "output").open("wb") as output:
        # Flink takes no checkpoints, since weir takes none here.
        command = peer.command(folder, sql, flink_options(budget_mib), FLINK_JVM, checkpoints=False)
        with process.start(command, stdout=output) as running:
            progress = ReadProgress(running.popen.pid, sales.folder)
            while not running.watch(POLL_SECONDS):
                progress.sample()
                if time.perf_counter() - running.started > limit_seconds:
                    outcome = f"stopped after {limit_seconds:g} s, with {progress.share:.0%} of the rows read"
                    rate = progress.share_a_second * sales.rows / 1e6
                    return Result(outcome, None, rate, running.anonymous_mib)
            try:
                usage = running.wait()
            except BenchError as error:
                return _failure("Flink", error)
        [seconds] = flink.job_seconds((folder / "output").read_text())
    return Result("finished", seconds, sales.rows / seconds / 1e6, usage.anonymous_mib)


def _failure(peer: str, error: BenchError) -> Result:
    """The table has room for a word of the cause only, so the whole message goes to the log."""
    say(f"{peer} failed: {error}")
    out_of_memory = "outofmemory" in str(error).lower().replace(" ", "")
    return Result("failed: out of memory" if out_of_memory else "failed")


class ReadProgress:
    """Follows how far a process has read the files of a folder, by the offsets that Linux shows for open files.

    Rows that have been read but still wait in a buffer count as done, which errs in the reader's favour.
    """

    def __init__(self, pid: int, folder: Path) -> None:
        self._process = Path(f"/proc/{pid}")
        self._offsets = {path.resolve(): 0 for path in folder.iterdir()}
        self._total_bytes = sum(path.stat().st_size for path in self._offsets)
        self._first_opened: float | None = None

    def sample(self) -> None:
        # A process that is ending has no files to list, and any file may be closed between two of these steps.
        with suppress(OSError):
            for descriptor in (self._process / "fd").iterdir():
                with suppress(OSError):
                    self._sample_file(descriptor)

    def _sample_file(self, descriptor: Path) -> None:
        path = descriptor.readlink()
        if path not in self._offsets:
            return
        # The first line is "pos:", followed by the offset.
        offset = int((self._process / "fdinfo" / descriptor.name).read_text().split()[1])
        self._offsets[path] = max(self._offsets[path], offset)
        if self._first_opened is None:
            self._first_opened = time.perf_counter()

    @property
    def share(self) -> float:
        """The share of all bytes that has been read, from 0 to 1."""
        return sum(self._offsets.values()) / self._total_bytes

    @property
    def share_a_second(self) -> float:
        """The time counts from when a file was first open, which leaves out the reader's start-up."""
        if self._first_opened is None:
            return 0.0
        return self.share / (time.perf_counter() - self._first_opened)
