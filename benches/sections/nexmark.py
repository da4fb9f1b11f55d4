"""Nexmark's queries on weir and on Flink, over the same bids in JSON Lines."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import duckdb

from benches.harness import events, flink, process, weir
from benches.harness.bench import ROOT, Bench, BenchError, expect, once, say, scratch
from benches.harness.results import Chart, Table
from benches.nexmark.queries import QUERIES

FOLDER = ROOT / "benches" / "nexmark"
# How each flow starts, so that it can be run alone. Here the file takes its place.
GENERATOR = "source nexmark(bids, events: 1000000)"
SCHEMA = "{ auction: int, bidder: int, price: int, channel: string, url: string, date_time: timestamp, extra: string }"
SQL_COLUMNS = {
    "auction": "bigint",
    "bidder": "bigint",
    "price": "bigint",
    "channel": "string",
    "url": "string",
    "date_time": "timestamp(3)",
    "extra": "string",
}
SIDE_KEYS = 10_000
FEW_BIDS = 200_000
# Nexmark's own set-up also splits distinct aggregates, which made q15 and q16 slower on two cores.
FLINK_OPTIONS = [*flink.HEAP, "table.exec.deduplicate.mini-batch.compact-changes-enabled=true"]


@dataclass(frozen=True)
class Inputs:
    count: int
    bids: Path
    # The table that q13 looks up.
    side: Path


def make_inputs(bench: Bench, count: int) -> Inputs:
    def write_bids(path: Path) -> None:
        # Flink's plain timestamps cannot have the Z that weir would write.
        time = 'derive date_time = to_char(date_time, "%Y-%m-%dT%H:%M:%S%.3f")'
        weir.run(bench, f"source nexmark(bids, events: {count}) | {time}", output=path)

    side = "".join(f"{key},{key}\n" for key in range(SIDE_KEYS))
    return Inputs(
        count,
        once(bench.data / f"nexmark-bids-{count}.jsonl", write_bids),
        once(bench.data / "nexmark-side.csv", lambda path: path.write_text(side)),
    )


def run_weir(bench: Bench, inputs: Inputs, name: str, sink: str, checkpoints: bool) -> weir.Run:
    text = (FOLDER / f"{name}.flow").read_text()
    expect(f"{name}.flow's lines that say `{GENERATOR}`", text.count(GENERATOR), 1)
    flow = text.replace(GENERATOR, f'source file("{inputs.bids}") {SCHEMA}') + f"| sink {sink}"
    flags = ["--param", f"side={inputs.side}"] if "$side" in text else []
    return weir.run(bench, flow, flags=flags, checkpoints=checkpoints)


def load(inputs: Inputs) -> duckdb.DuckDBPyConnection:
    db = events.connect()
    db.sql("set timezone = 'UTC'")
    db.sql(f"create table bids as from read_json('{inputs.bids}', format='newline_delimited', columns={SQL_COLUMNS})")
    db.sql(f"create table side as from read_csv('{inputs.side}', columns={{'key': 'bigint', 'value': 'string'}})")
    return db


def check(bench: Bench, inputs: Inputs, db: duckdb.DuckDBPyConnection, name: str) -> int:
    """Compares weir's final answer with DuckDB's, row for row, and gives its number of rows."""
    with scratch() as folder:
        run_weir(bench, inputs, name, f'file("{folder}/answer.parquet")', checkpoints=False)
        db.sql(f"create or replace view answer as from '{folder}/answer.parquet'")
        db.sql(f"create or replace table want as {QUERIES[name].duckdb}")
        got, want = db.sql(QUERIES[name].compared), db.table("want")
        expect(f"{name}'s columns", got.columns, want.columns)
        expect(f"{name}'s number of rows", len(got), len(want))
        wrong = db.sql(f"({QUERIES[name].compared}) except all (from want)")
        if rows := wrong.project("columns(*)::varchar").limit(3).fetchall():
            raise BenchError(f"{name} gave rows that DuckDB did not, such as {rows}")
        if not len(want):
            raise BenchError(f"{name} has no rows to check")
        return len(want)


def time_weir(bench: Bench, inputs: Inputs, name: str, answer_rows: int) -> weir.Run:
    run = run_weir(bench, inputs, name, "discard(emit: changes)", checkpoints=True)
    expect(f"rows that {name} read", run.stats["rows_in"], inputs.count)
    if run.stats["rows_out"] < answer_rows:
        raise BenchError(f"the timed run of {name} gave {run.stats['rows_out']} rows, of an answer with {answer_rows}")
    return run


def flink_script(database: str, inputs: Inputs, names: list[str]) -> str:
    columns = ", ".join(f"{name} {kind}" for name, kind in SQL_COLUMNS.items())
    files = f"""with ('connector' = 'filesystem', 'path' = '{events.dealt(inputs.bids)}', 'format' = 'json',
        'json.timestamp-format.standard' = 'ISO-8601')"""
    statements = [
        f"create database {database}",
        f"use {database}",
        f"create table bids ({columns}) {files}",
        f"create table timed ({columns}, watermark for date_time as date_time - interval '4' second) {files}",
        "create temporary function count_letter as 'Functions$CountLetter'",
        "create temporary function side_value as 'Functions$SideValue'",
        *(f"create table {name} with ('connector' = 'blackhole') as {QUERIES[name].flink}" for name in names),
    ]
    return "".join(f"{statement};\n" for statement in statements)


def time_flink(bench: Bench, inputs: Inputs) -> dict[str, float]:
    peer = flink.install(bench)
    # Without a rehearsal, the first queries would pay for the JVM's loading and compiling of Flink.
    rehearsed = bench.size(list(QUERIES), ["q0"])
    script = flink_script("rehearsal", make_inputs(bench, FEW_BIDS), rehearsed)
    script += flink_script("measured", inputs, list(QUERIES))
    say(f"running {len(QUERIES)} queries on Flink")
    with scratch() as classes:
        process.measure(["javac", "-proc:none", "-cp", peer.home / "lib/*", "-d", classes, FOLDER / "Functions.java"])
        options = [*FLINK_OPTIONS, f"pipeline.global-job-parameters=side:{inputs.side}"]
        run = replace(peer, jars=[classes]).run(script, options)
    return dict(zip(QUERIES, run.job_seconds[len(rehearsed) :], strict=True))


def run(bench: Bench) -> Iterator[Table]:
    inputs = make_inputs(bench, bench.size(5_000_000, FEW_BIDS))
    say("checking weir's answers against DuckDB's")
    with load(inputs) as db:
        answer_rows = {name: check(bench, inputs, db, name) for name in QUERIES}
    flink_seconds = time_flink(bench, inputs)
    table = Table(
        "Nexmark's queries without a join of two streams",
        f"{inputs.count:,} bids from weir's `nexmark` source are written once as JSON Lines, and dealt into a file "
        "for each core for Flink. weir's answers equal DuckDB's; for q12, whose windows follow the wall clock, each "
        "bidder's total does. Both engines checkpoint every 10 s and emit changes to a sink that discards them. weir "
        "is timed as a whole process. Flink is tuned, keeps its state on the heap, and runs every query in one JVM "
        "after an untimed rehearsal; its time is the job's alone. Where it differs, Flink has less to do: q5 and q7 "
        "keep one of equal winners and need no join, q12 never emits its last window, and q13 and q14 call Java.",
        ["Query", "weir (s)", "Flink (s)", "Times as fast", "weir (M bids/s)", "weir (MiB)", "Missing in weir"],
        [Chart("times as fast as Flink", ["Times as fast"])],
    )
    for name, query in QUERIES.items():
        ours = process.median(bench.repeats, partial(time_weir, bench, inputs, name, answer_rows[name]))
        theirs = flink_seconds[name]
        label = f"{name} {query.title}"
        table.add(label, ours.seconds, theirs, theirs / ours.seconds, ours.rate, ours.peak_mib, query.missing)
    ratios = table.numbers("Times as fast")
    table.at_least("Nexmark beside Flink, geometric mean", statistics.geometric_mean(ratios), 10)
    table.at_least("Nexmark beside Flink, worst query", min(ratios), 3)
    yield table
