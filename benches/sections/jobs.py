"""The seven jobs beside DuckDB, on each format."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benches.harness import duck, events, messy, process, weir
from benches.harness.bench import Bench, expect
from benches.harness.results import Chart, Table
from benches.harness.workloads import JOBS, Job

FORMATS = [("JSON Lines", "jsonl", 2.0), ("CSV", "csv", 1.5), ("Parquet", "parquet", 1.0)]
COUNT_PEAK_MIB = 500


def run(bench: Bench) -> Iterator[Table]:
    for title, extension, bound in FORMATS:
        yield compare(bench, title, partial(events.file, bench, extension=extension), bound)
    table = compare(bench, "Messy JSON", partial(messy.file, bench), 1.0)
    table.method += f" {messy.DESCRIPTION}"
    yield table


def compare(bench: Bench, title: str, file: Callable[[str], Path], bound: float) -> Table:
    checked = {job: job.check(bench, file(job.data), reference=events.file(bench, job.data, "parquet")) for job in JOBS}
    table = Table(
        title,
        f"{checked[JOBS[0]].stats['rows_in']:,} rows, from the page cache; the median of {bench.repeats}. Both give "
        "the final answer only. weir has default settings and is timed as a whole process. DuckDB's time is the "
        "query's alone, and its memory includes Python's. The floor is `wc -l` on the same file, on one core.",
        ["Job", "weir (s)", "DuckDB (s)", "Floor (s)", "Speed-up (×)", "weir (MiB)", "DuckDB (MiB)"],
        [
            Chart("seconds", ["weir (s)", "DuckDB (s)", "Floor (s)"]),
            Chart("peak memory", ["weir (MiB)", "DuckDB (MiB)"]),
        ],
    )
    for job in JOBS:
        add_job(table, bench, job, file(job.data), checked[job])
    table.at_least(
        f"Speed beside DuckDB on {title}, geometric mean", geometric_mean(table.numbers("Speed-up (×)")), bound
    )
    table.at_most(f"Peak memory of `count` on {title}", table.numbers("weir (MiB)")[0], COUNT_PEAK_MIB, "MiB")
    return table


def add_job(table: Table, bench: Bench, job: Job, path: Path, checked: weir.Run) -> None:
    floor = process.median(bench.repeats, lambda: process.measure(["wc", "-l", path]))
    contenders: list[Callable[[], weir.Run | duck.Run]] = [
        lambda: job.time(bench, path, checked),
        lambda: duckdb_run(job, path, checked.stats["rows_out"]),
    ]
    ours, theirs = process.medians(bench.repeats, *contenders)
    times = (ours.seconds, theirs.seconds, floor.seconds)
    table.add(job.name, *times, theirs.seconds / ours.seconds, ours.peak_mib, theirs.peak_mib)


def duckdb_run(job: Job, path: Path, rows: int) -> duck.Run:
    timed = duck.run(job.query(path))
    expect(f"{job.name}: DuckDB's rows from {path.name}", timed.rows, rows)
    return timed
