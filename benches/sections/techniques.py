"""What batching, pre-aggregation and salting are each worth, found by turning them off."""

from collections.abc import Iterator
from functools import partial
from statistics import mean

from benches.harness import events, process
from benches.harness.bench import Bench, once
from benches.harness.results import Chart, Table
from benches.harness.workloads import COUNT, LEADERBOARD, Job

VARIANTS = {
    "Both on": [],
    "No salting": ["salting=off"],
    "No preagg": ["preagg=off"],
    "Neither": ["preagg=off", "salting=off"],
}


def run(bench: Bench) -> Iterator[Table]:
    yield batches(bench)
    yield hot_share(bench, COUNT)
    yield hot_share(bench, LEADERBOARD)
    yield balance(bench)


def batches(bench: Bench) -> Table:
    rows = bench.size(250_000, 10_000)
    path = once(bench.data / f"small-{rows}.jsonl", partial(events.write, events.query(rows, 0)))
    table = Table(
        "One row per batch against micro-batches",
        f"`count` on {rows:,} rows of JSON Lines, emitting changes, with a checkpoint at the end; the median of "
        f"{bench.repeats}. On so few rows, start-up holds back the large batches.",
        ["`batch.rows`", "Time (s)", "Rows a second", "Changes emitted", "Speed-up (×)"],
        [Chart("rows a second", ["Rows a second"])],
    )
    sizes = [size for size in (1, 10, 100, 1000, 10_000, 100_000) if size <= rows]
    checked = {size: COUNT.check(bench, path, f"batch.rows={size}") for size in sizes}
    timed = (partial(COUNT.time, bench, path, checked[size], f"batch.rows={size}", streaming=True) for size in sizes)
    runs = process.medians(bench.repeats, *timed)
    for size, one in zip(sizes, runs, strict=True):
        table.add(size, one.seconds, rows / one.seconds, one.stats["rows_out"], runs[0].seconds / one.seconds)
    return table


def hot_share(bench: Bench, job: Job) -> Table:
    # The runs are short, and the differences small.
    repeats = bench.size(9, 1)
    columns = [f"{variant} (s)" for variant in VARIANTS]
    table = Table(
        f"`{job.name}` as one key takes more of the rows",
        f"{events.count(bench):,} rows of Parquet, where decoding hides the least; the median of {repeats}.",
        ["Hot key's share", *columns],
        [Chart("seconds", columns, "lines")],
    )
    paths = {percent: events.skewed(bench, percent) for percent in (0, 10, 40, 90)}
    timed = [
        partial(job.time, bench, path, job.check(bench, path, *settings), *settings)
        for path in paths.values()
        for settings in VARIANTS.values()
    ]
    # The run to compare with would pay for fresh memory after the smallest one, so each round has it twice.
    runs = iter(process.medians(repeats, timed[0], *timed)[1:])
    seconds = {percent: [next(runs).seconds for _ in VARIANTS] for percent in paths}
    for percent, times in seconds.items():
        table.add(f"{percent}%", *times)
    for percent in (40, 90):
        what = f"Time of `{job.name}` with a {percent}% key, against uniform keys"
        table.at_most(what, seconds[percent][0] / seconds[0][0], 1)
    return table


def balance(bench: Bench) -> Table:
    columns = [f"{variant} (×)" for variant in VARIANTS]
    table = Table(
        "The workers' balance",
        "The rows that `count`'s busiest worker merges, against the mean; 1 is even. Few cores hide skew in the times, "
        "but these are counts from `--stats`, which hold on any machine.",
        ["Run", *columns, "Rows exchanged, both on (%)"],
        [Chart("busiest worker against the mean", columns)],
    )
    for threads in (8, 32):
        for percent in (40, 90):
            path = events.skewed(bench, percent)
            stages = {
                variant: COUNT.check(bench, path, f"threads={threads}", *settings).stats["stages"][0]
                for variant, settings in VARIANTS.items()
            }
            busiest = {name: max(stage["worker_rows"]) / mean(stage["worker_rows"]) for name, stage in stages.items()}
            exchanged = 100 * stages["Both on"]["rows_exchanged"] / stages["Both on"]["rows_in"]
            table.add(f"{threads} threads, {percent}% key", *busiest.values(), exchanged)
            if (threads, percent) == (8, 40):
                table.at_most("Busiest of 8 workers under a 40% key, with salting alone", busiest["No preagg"], 1.3)
                table.at_least("Busiest of 8 workers under a 40% key, with neither", busiest["Neither"], 3)
    return table
