"""The seven jobs beside DuckDB, ClickHouse and Polars, on each format."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benches.harness import duck, events, messy, process, weir
from benches.harness.bench import Bench
from benches.harness.results import Cell, Chart, Table
from benches.harness.workloads import COUNT, JOBS, MAX_BY
from benches.jobs import inputs, race
from benches.jobs.peers import PEERS, POLARS

# Each format has its target for the geometric mean beside DuckDB.
FORMATS = [("JSON Lines", "jsonl", 3.0), ("CSV", "csv", 2.75), ("Parquet", "parquet", 2.0)]
MESSY_BOUND = 2.0
WORST_JOB_BOUND = 1.2
COUNT_PEAK_MIB = 500

NAMES = ["weir", "DuckDB", *(peer.name for peer in PEERS)]
TIMES = [f"{name} (s)" for name in [*NAMES, "Floor"]]
PEAKS = [f"{name} (MiB)" for name in NAMES]
BESIDE_DUCKDB = "Beside DuckDB (×)"
BESIDE_FASTEST = "Beside the fastest (×)"
METHOD = (
    "All give the final answer only, and each answer is checked against DuckDB's. weir has default settings and is "
    "timed as a whole process. A peer's time is the query's alone, and its memory includes Python's. ClickHouse is "
    "embedded. Polars is timed on whichever of its two engines was faster when they were checked; it reads amounts "
    "from text as floats, and rounds them to exact decimals before it uses them. ClickHouse or Polars is timed only "
    f"once if that run takes over {race.FAR_SLOWER} times as long as DuckDB's first. The ratios are DuckDB's time, and "
    "the fastest peer's, over weir's. The floor is `wc -l` on the same file, on one core."
)


def run(bench: Bench) -> Iterator[Table]:
    bench.versions.update({peer.name: f"{peer.package} {peer.version}" for peer in PEERS})
    for title, extension, bound in FORMATS:
        yield seven_jobs(bench, title, partial(events.file, bench, extension=extension), bound)
    table = seven_jobs(bench, "Messy JSON", partial(messy.file, bench), MESSY_BOUND)
    table.method += f" {messy.DESCRIPTION}"
    yield table
    yield gzipped(bench)
    yield wide(bench)


def seven_jobs(bench: Bench, title: str, file: Callable[[str], Path], bound: float) -> Table:
    table = peers_table(title)
    for job in JOBS:
        path = file(job.data)
        add_race(table, bench, path, race.run(bench, job, path, events.file(bench, job.data, "parquet")))
    mean, worst = geometric_mean(table.numbers(BESIDE_DUCKDB)), min(table.numbers(BESIDE_FASTEST))
    table.at_least(f"Speed beside DuckDB on {title}, geometric mean", mean, bound)
    table.at_least(f"Speed beside the fastest peer on {title}, worst job", worst, WORST_JOB_BOUND)
    table.at_most(f"Peak memory of `count` on {title}", table.numbers("weir (MiB)")[0], COUNT_PEAK_MIB, "MiB")
    return table


def wide(bench: Bench) -> Table:
    table, path = peers_table("Wide JSON Lines"), inputs.wide(bench)
    add_race(table, bench, path, race.run(bench, COUNT, path, reference=path))
    table.method += (
        f" Each row has {inputs.UNUSED_FIELDS} unused fields among its own: strings, numbers, booleans, nulls and "
        "nested objects."
    )
    return table


def peers_table(title: str) -> Table:
    columns = ["Job", *TIMES, BESIDE_DUCKDB, BESIDE_FASTEST, *PEAKS, "Polars engine"]
    return Table(title, METHOD, columns, [Chart("seconds", TIMES), Chart("peak memory", PEAKS)])


def add_race(table: Table, bench: Bench, path: Path, result: race.Race) -> None:
    if not table.rows:
        table.method = f"{sampling(bench, result.weir)} {table.method}"
    for entry in result.entries.values():
        if entry.failure is not None:
            table.method += f" {entry.peer.name} cannot run `{result.job.name}`: `{entry.failure[:200]}`."
    floor = process.median(bench.repeats, lambda: process.measure(["wc", "-l", path]))
    runs: list[weir.Run | duck.Run | None] = [result.weir, result.duckdb]
    runs += [result.entries[peer].median for peer in PEERS]
    times: list[Cell] = [run.seconds if run else "cannot run" for run in runs]
    ratios = [seconds / result.weir.seconds for seconds in (result.duckdb.seconds, result.fastest_peer_seconds)]
    peaks = [run.peak_mib if run else None for run in runs]
    table.add(result.job.name, *times, floor.seconds, *ratios, *peaks, result.entries[POLARS].engine)


def gzipped(bench: Bench) -> Table:
    path, reference = inputs.gzipped(bench), events.file(bench, "uniform", "parquet")
    checked = {job: job.check(bench, path, reference=reference) for job in (COUNT, MAX_BY)}
    times = ["weir (s)", "DuckDB (s)", "Floor (s)"]
    table = Table(
        "Gzipped JSON Lines",
        f"{sampling(bench, checked[COUNT])} The file is compressed with `gzip -6`. weir and DuckDB are timed as in the "
        "tables above. The floor is `gzip -dc` on the same file, on one core; a faster decoder can beat it.",
        ["Job", *times, BESIDE_DUCKDB, "weir (MiB)", "DuckDB (MiB)"],
        [Chart("seconds", times)],
    )
    floor = process.median(bench.repeats, lambda: process.measure(["gzip", "-dc", path]))
    for job, run in checked.items():
        contenders: list[Callable[[], weir.Run | duck.Run]] = [
            partial(job.time, bench, path, run),
            partial(race.time_duckdb, job, job.query_on(inputs.gzipped_reader(path)), run.stats["rows_out"]),
        ]
        ours, theirs = process.medians(bench.repeats, *contenders)
        seconds = (ours.seconds, theirs.seconds, floor.seconds)
        table.add(job.name, *seconds, theirs.seconds / ours.seconds, ours.peak_mib, theirs.peak_mib)
    return table


def sampling(bench: Bench, run: weir.Run) -> str:
    return f"{run.stats['rows_in']:,} rows, from the page cache; the median of {bench.repeats}."
