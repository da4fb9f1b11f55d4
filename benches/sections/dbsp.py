"""Two of the jobs and four of Nexmark's joins beside Feldera's dbsp, whose programs are in `benches/dbsp`.

The environment variable `BENCH_FLOWS` may hold a regular expression. Only the jobs whose names it finds then run.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benches.harness import answers, events, process, weir
from benches.harness.bench import CACHE, ROOT, Bench, BenchError, chosen, expect, say, scratch
from benches.harness.results import Chart, Table
from benches.harness.workloads import COUNT, LEADERBOARD, Job
from benches.nexmark import runs
from benches.nexmark.inputs import Inputs
from benches.nexmark.queries import QUERIES

MANIFEST = ROOT / "benches/dbsp/Cargo.toml"
TARGET = CACHE / "target-dbsp"
PROGRAM = TARGET / "release/dbsp-peer"
BUILD_TIMEOUT_SECONDS = 7200
JOBS = {job.name: job for job in (COUNT, LEADERBOARD)}
NAMES = [*JOBS, "q3", "q4", "q9", "q20"]
# Larger transactions fold more changes together, and smaller ones stay in the processor's cache. The faster counts.
TRANSACTION_ROWS = [100_000, 1_000_000]
RATIO = "Times as fast"


@dataclass(frozen=True)
class Case:
    """A job on which both engines have given DuckDB's answer."""

    name: str
    path: Path
    rows: int
    time_weir: Callable[[], weir.Run]
    # The number of changes that dbsp's checked run emitted, for each size of transaction.
    dbsp_changes: dict[int, int]


def run(bench: Bench) -> Iterator[Table]:
    names = chosen(NAMES)
    build(bench)
    inputs = Inputs(bench, bench.size(5_000_000, runs.REHEARSAL_ROWS))
    say("checking weir's and dbsp's answers against DuckDB's")
    cases = [check_job(bench, JOBS[name]) if name in JOBS else check_query(inputs, name) for name in names]
    table = Table(
        "Changes beside dbsp",
        f"The jobs read {events.count(bench):,} rows of JSON Lines, and Nexmark's queries {inputs.count:,} events. "
        "Both engines decode the same file, keep both sides of a join, take no checkpoints, and emit changes to a sink "
        f"that counts them. Both are timed as whole processes, as the median of {bench.repeats}, and both give "
        "DuckDB's answers. weir has default settings, and reads standard input where it would make a lookup of a "
        "file. dbsp's circuits are written in Rust for each job, with a worker for each core, state in memory, and a "
        "decoder that leaves a line once it has the fields that the job needs. Its time is the better of transactions "
        f"of about {' and '.join(f'{rows:,}' for rows in TRANSACTION_ROWS)} rows. It counts an update as two changes.",
        [
            *["Job", "weir (s)", "dbsp (s)", RATIO, "weir (MiB)", "dbsp (MiB)"],
            *["weir's changes", "dbsp's changes", "dbsp's transaction (rows)"],
        ],
        [Chart("seconds", ["weir (s)", "dbsp (s)"]), Chart("peak memory", ["weir (MiB)", "dbsp (MiB)"])],
    )
    for case in cases:
        add_row(bench, table, case)
    jobs = f"{len(names)} jobs" if names == NAMES else f"{len(names)} of {len(NAMES)} jobs"
    table.at_least(f"Speed beside dbsp, geometric mean of {jobs}", geometric_mean(table.numbers(RATIO)), 2)
    yield table


def build(bench: Bench) -> None:
    say("building dbsp's programs, which takes many minutes the first time")
    options: process.Command = ["--locked", "--manifest-path", MANIFEST]
    process.capture(["cargo", "build", "--release", *options, "--target-dir", TARGET], BUILD_TIMEOUT_SECONDS)
    package, _ = process.capture(["cargo", "pkgid", *options, "dbsp"])
    bench.versions["dbsp"] = package.strip().rpartition("@")[2]


def check_job(bench: Bench, job: Job) -> Case:
    path, reference = events.file(bench, job.data, "jsonl"), events.file(bench, job.data, "parquet")
    checked = job.check(bench, path, reference=reference)
    rows = checked.stats["rows_in"]

    def time_weir() -> weir.Run:
        timed = weir.run(bench, job.flow(path, runs.TIMED_SINK))
        expect(f"{job.name}: rows read by a timed run", timed.stats["rows_in"], rows)
        if timed.stats["rows_out"] < checked.stats["rows_out"]:
            raise BenchError(f"{job.name}: a timed run gave fewer rows than the answer has")
        return timed

    return Case(job.name, path, rows, time_weir, check_dbsp(job.name, path, job.query(reference)))


def check_query(inputs: Inputs, name: str) -> Case:
    over_file = runs.Flow(name, inputs)
    flow = replace(over_file, unbounded=over_file.has_lookup())
    if flow.has_lookup():
        raise BenchError(f"{name} would be timed as a lookup, which is less work than dbsp's join")
    path = inputs.file(QUERIES[name].reads)
    with scratch() as folder:
        want = folder / "want.parquet"
        with runs.load(inputs, [name]) as db:
            answer_rows = flow.check(db)
            db.sql(f"copy ({QUERIES[name].duckdb}) to '{want}'")
        changes = check_dbsp(name, path, f"from '{want}'")
    return Case(name, path, inputs.count, partial(flow.time, answer_rows, checkpoints=False), changes)


def check_dbsp(name: str, path: Path, want: str) -> dict[int, int]:
    """Holds the sum of dbsp's changes to the query `want`. Gives their number for each size of transaction."""
    changes = {}
    for size in TRANSACTION_ROWS:
        with scratch() as folder:
            answer = folder / "answer.jsonl"
            counts, _ = process.capture([PROGRAM, name, path, str(size), answer])
            answers.check(f"dbsp's {name} in transactions of {size:,} rows", answer, want)
        changes[size] = json.loads(counts)["changes"]
    return changes


def time_dbsp(case: Case, size: int) -> process.Usage:
    counts, usage = process.capture([PROGRAM, case.name, case.path, str(size)])
    checked = {"rows_in": case.rows, "changes": case.dbsp_changes[size]}
    expect(f"the counts of a timed run of dbsp's {case.name}", json.loads(counts), checked)
    return usage


def add_row(bench: Bench, table: Table, case: Case) -> None:
    peers = [partial(time_dbsp, case, size) for size in TRANSACTION_ROWS]
    ours, *others = process.medians(bench.repeats, case.time_weir, *peers)
    assert isinstance(ours, weir.Run)
    size, theirs = min(zip(TRANSACTION_ROWS, others, strict=True), key=lambda pair: pair[1].seconds)
    table.add(
        case.name if case.name in JOBS else f"{case.name} {QUERIES[case.name].title}",
        ours.seconds,
        theirs.seconds,
        theirs.seconds / ours.seconds,
        ours.peak_mib,
        theirs.peak_mib,
        ours.stats["rows_out"],
        case.dbsp_changes[size],
        size,
    )
