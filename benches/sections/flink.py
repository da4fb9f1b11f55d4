"""The seven jobs beside Flink, with its state on the heap and in RocksDB."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benches.harness import answers, events, flink, process
from benches.harness.bench import Bench, once, scratch
from benches.harness.results import Chart, Table
from benches.harness.workloads import COUNT, HOURLY_TOP3, JOBS, Job

BACKENDS = [("on the heap", flink.HEAP, 25), ("on RocksDB", flink.ROCKSDB, 50)]
SAMPLE_ROWS = 50_000
ISO_TIMES = "timestamp-format.standard' = 'ISO-8601'"


def run(bench: Bench) -> Iterator[Table]:
    peer = flink.install(bench)
    # Starting a JVM for each job would take most of a quick run.
    jobs = bench.size(JOBS, [COUNT, HOURLY_TOP3])
    paths = {job: events.file(bench, job.data, "jsonl") for job in jobs}
    parts = {job: events.dealt(paths[job]) for job in jobs}
    checked = {
        job: job.check(bench, paths[job], reference=events.file(bench, job.data, "parquet"), checkpoints=True)
        for job in jobs
    }
    check_flink(bench, peer, jobs)
    ours = {
        job: process.median(bench.repeats, partial(job.time, bench, paths[job], checked[job], streaming=True))
        for job in jobs
    }
    for backend, options, bound in BACKENDS:
        table = Table(
            f"Flink {backend}",
            f"{checked[COUNT].stats['rows_in']:,} rows of JSON Lines. Both checkpoint every 10 s, and emit changes to "
            f"a sink that drops them. weir has default settings and is timed as a whole process, as the median of "
            f"{bench.repeats}. Flink runs once, and its time leaves out starting the JVM and planning. It reads one "
            f"file for each core, with `{' '.join([*flink.JVM, *options])}`. Its memory is what it touches of that "
            f"heap, not the least it could run in. Its SQL is checked on {SAMPLE_ROWS:,} rows.",
            ["Job", "weir (s)", "Flink (s)", "Speed-up (×)", "weir (MiB)", "Flink (MiB)"],
            [Chart("seconds", ["weir (s)", "Flink (s)"]), Chart("peak memory", ["weir (MiB)", "Flink (MiB)"])],
        )
        for job, mine in ours.items():
            process.measure(["cat", *parts[job].iterdir()])  # Into the page cache, as weir's input is.
            theirs = peer.run(script(job, parts[job], "'connector' = 'blackhole'"), options)
            speed_up = theirs.seconds / mine.seconds
            table.add(job.name, mine.seconds, theirs.seconds, speed_up, mine.peak_mib, theirs.peak_mib)
        mean = geometric_mean(table.numbers("Speed-up (×)"))
        table.at_least(f"Speed beside Flink {backend}, geometric mean of {len(jobs)} jobs", mean, bound)
        yield table


def script(job: Job, path: Path, sink: str) -> str:
    watermark = ", watermark for ts as ts - interval '5' second" if "watermark" in job.stages else ""
    return f"""
        create table e (user_id string, category string, product string, amount decimal(12, 2), ts timestamp(3)
            {watermark}) with ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'json', 'json.{ISO_TIMES});
        create table o ({job.flink_columns}) with ({sink});
        insert into o {job.flink};
        drop table e;
        drop table o;
        """


def check_flink(bench: Bench, peer: flink.Flink, jobs: list[Job]) -> None:
    """Replays Flink's changes, to show that its SQL asks the same question. At full size that would take minutes."""

    def sample(job: Job) -> Path:
        rows = events.query(SAMPLE_ROWS, events.HOT_PERCENT[job.data])
        return once(bench.data / f"sample-{job.data}.jsonl", partial(events.write, rows))

    with scratch() as folder:
        sink = f"'connector' = 'filesystem', 'format' = 'debezium-json', 'debezium-json.{ISO_TIMES}"
        scripts = [script(job, sample(job), f"{sink}, 'path' = '{folder / job.name}'") for job in jobs]
        peer.run("".join(scripts), flink.HEAP)
        for job in jobs:
            want = job.query(sample(job))
            row = "struct(" + ", ".join(f'"{name}" {kind}' for name, kind in answers.columns(want).items()) + ")"
            changes = (
                f"read_json('{folder / job.name}/part-*', columns={ {'before': row, 'after': row, 'op': 'text'} })"
            )
            added, removed = (
                f"select unnest({side}) from {changes} where op = '{op}'"
                for side, op in (("after", "c"), ("before", "d"))
            )
            certain = f"select {job.flink_certain} from"
            answers.compare(f"Flink's {job.name}", f"{certain} ({added} except all {removed})", f"{certain} ({want})")
