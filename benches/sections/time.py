"""What overlapping windows cost, and whether closed windows and expired keys give their memory back."""

from collections.abc import Iterator
from functools import partial

from benches.harness import answers, events, generated, process, weir
from benches.harness.bench import Bench, BenchError, expect, scratch
from benches.harness.results import Chart, Table
from benches.harness.workloads import Job

# So many that a row's user is almost never seen again.
USERS = 10**13
CHECKED_ROWS = 1_000_000
TEN_MINUTES = "time_bucket(interval 10 minute, ts)"
# Each stage, the sink that keeps nothing of its results, and its final answer over `e`.
FORGETTING = {
    "Windows": (
        "window tumble(ts, 10m) | reduce n = count()",
        "discard()",
        f"select user_id, {TEN_MINUTES} as window_start, count(*) as n from e group by all",
    ),
    "TTL": (
        "reduce n = count() with (ttl: 10m)",
        "discard(emit: changes)",
        "select user_id, count(*) as n from e where ts >= (select max(ts) - interval 605 second from e) group by all",
    ),
}
PARTS = 8


def run(bench: Bench) -> Iterator[Table]:
    yield overlap(bench)
    yield flat_memory(bench)


def revenue(window: str, minutes: int, step: int) -> Job:
    """Revenue by category, in windows of that many minutes that start every `step` minutes."""
    query = f"""
        select category, pane - to_minutes(back) as window_start, window_start + to_minutes({minutes}) as window_end,
          sum(amount) as revenue
        from (select category, time_bucket(to_minutes({step}), ts) as pane, sum(amount) as amount from e group by all),
          range(0, {minutes}, {step}) t(back)
        group by all"""
    stages = f"watermark ts - 5s | keyBy category | window {window} | reduce revenue = sum(amount)"
    return Job(window, "uniform", stages, query)


def overlap(bench: Bench) -> Table:
    path = events.file(bench, "uniform", "parquet")
    jobs = [
        revenue("tumble(ts, 1h)", 60, 60),
        revenue("tumble(ts, 1m)", 1, 1),
        revenue("hop(ts, 1h, every: 1m)", 60, 1),
    ]
    runs = process.medians(bench.repeats, *[partial(job.time, bench, path, job.check(bench, path)) for job in jobs])
    table = Table(
        "Sixty windows for each row",
        f"Revenue of 50 categories over {runs[0].stats['rows_in']:,} rows of Parquet; the median of {bench.repeats}.",
        ["Window", "Time (s)", "Rows of results"],
        [Chart("seconds", ["Time (s)"])],
    )
    for job, timed in zip(jobs, runs, strict=True):
        table.add(job.name, timed.seconds, timed.stats["rows_out"])
    *tumbles, hop = table.numbers("Time (s)")
    table.at_most("Time of a `hop` of 60 windows, against the faster `tumble`", hop / min(tumbles), 2)
    return table


def flat_memory(bench: Bench) -> Table:
    rows = bench.size(100_000_000, 10_000_000)
    columns = [f"{name} (MiB)" for name in FORGETTING]
    table = Table(
        "Memory under ever-new keys",
        f"A count for each user over {rows:,} rows of `generate`, nearly all with a new user, in windows of 10 minutes "
        "or with that TTL. Each figure is the peak anonymous memory in that part of the run. The default `memory` is "
        "half of the machine, which leaves a leak room to show before state moves to disk. The answers are checked on "
        f"{CHECKED_ROWS:,} rows.",
        ["Part of the run", *columns],
        [Chart("anonymous memory", columns, "lines")],
    )
    check_forgetting(bench)
    peaks = []
    for name, (stage, sink, _) in FORGETTING.items():
        timed = weir.run(bench, forgetting(rows, stage, sink))
        expect(f"{name}: rows read and late", (timed.stats["rows_in"], timed.stats["late_rows"]), (rows, 0))
        peaks.append(peak_by_part(timed))
        table.method += f" {name}: {timed.rate:.1f} M rows a second."
        growth = max(peaks[-1][-PARTS // 4 :]) / max(peaks[-1][: PARTS // 4])
        table.at_most(f"{name}: memory in the last quarter of the run, against the first", growth, 1.25)
    for part, cells in enumerate(zip(*peaks, strict=True), 1):
        table.add(f"{part}/{PARTS}", *cells)
    return table


def forgetting(rows: int, stage: str, sink: str) -> str:
    return f"{generated.source(rows, USERS)} | watermark ts - 5s | keyBy user_id | {stage} | sink {sink}"


def check_forgetting(bench: Bench) -> None:
    with scratch() as folder:
        rows = generated.dump(bench, generated.source(CHECKED_ROWS, USERS), folder)
        for name, (stage, _, query) in FORGETTING.items():
            output = folder / "answer.jsonl"
            weir.run(bench, forgetting(CHECKED_ROWS, stage, "stdout()"), output=output)
            answers.check(name, output, f"with e as (select user_id, ts::timestamp as ts from {rows}) {query}")


def peak_by_part(timed: weir.Run) -> list[float]:
    parts: list[list[float]] = [[] for _ in range(PARTS)]
    for seconds, mib in timed.anonymous_trace:
        parts[int(seconds / timed.seconds * PARTS)].append(mib)
    if not all(parts):
        raise BenchError("the run was too short to sample its memory")
    return list(map(max, parts))
