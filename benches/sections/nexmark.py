"""Nexmark's queries on weir and on Flink, over the same events in JSON Lines.

The environment variable `BENCH_FLOWS` may hold a regular expression. Only the queries whose names it finds then run.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import geometric_mean

from benches.harness import flink, process
from benches.harness.bench import Bench, BenchError, chosen, say
from benches.harness.results import Cell, Chart, Table
from benches.nexmark import runs
from benches.nexmark.inputs import Inputs
from benches.nexmark.queries import QUERIES, WITH_JOINS, WITHOUT_JOINS

RATIO = "Times as fast"
# Flink's joins hold up to two copies of every bid. On the usual heap, its time could be that of the garbage collector.
JOINS_JVM = ["-Xms16g", "-Xmx16g", "-XX:+UseParallelGC"]
# This is Nexmark's own interval. On the heap, each checkpoint writes all of a join's rows again.
JOINS_OPTIONS = ["execution.checkpointing.interval=180s"]
METHOD = (
    "Both engines emit changes to a sink that discards them. weir is timed as a whole process, by its median. Flink is "
    "tuned, keeps its state on the heap, and runs every query once, in one JVM after an untimed rehearsal; its time is "
    "the job's alone."
)


def run(bench: Bench) -> Iterator[Table]:
    inputs = Inputs(bench, bench.size(5_000_000, runs.REHEARSAL_ROWS))
    names = chosen(QUERIES)
    tables = []
    for compare, group in ((compare_without_joins, WITHOUT_JOINS), (compare_joins, WITH_JOINS)):
        if in_group := [name for name in names if name in group]:
            tables.append(compare(inputs, in_group))
            yield tables[-1]
    yield summary(tables)


def compare_without_joins(inputs: Inputs, names: list[str]) -> Table:
    say("checking weir's answers against DuckDB's")
    with runs.load(inputs, names) as db:
        answer_rows = {name: runs.Flow(name, inputs).check(db) for name in names}
    flink_seconds = runs.time_flink(inputs, names)
    table = Table(
        "Nexmark's queries without a join of two streams",
        f"{inputs.count:,} bids from weir's `nexmark` source are written once as JSON Lines, and dealt into a file "
        "for each core for Flink. weir's answers equal DuckDB's; for q12, whose windows follow the wall clock, each "
        f"bidder's total does. {METHOD} Both checkpoint every 10 s. Where it differs, Flink has less to do: q12 never "
        "emits its last window, and q13 and q14 call Java.",
        ["Query", "weir (s)", "Flink (s)", RATIO, "weir (M bids/s)", "weir (MiB)", "Missing in weir"],
        [Chart("times as fast as Flink", [RATIO])],
    )
    for name in names:
        table.add(*figures(runs.Flow(name, inputs), answer_rows[name], flink_seconds[name]), QUERIES[name].missing)
    return table


def compare_joins(inputs: Inputs, names: list[str]) -> Table:
    over_files = [runs.Flow(name, inputs) for name in names]
    lookups = {flow.name: flow for flow in over_files if flow.has_lookup()}
    streaming = [replace(flow, unbounded=flow.name in lookups) for flow in over_files]
    if mistaken := [flow.name for flow in streaming if flow.has_lookup()]:
        raise BenchError(f"{', '.join(mistaken)} would be timed as a lookup, which is less work than Flink's join")

    say("checking weir's answers against DuckDB's")
    with runs.load(inputs, names) as db:
        answer_rows = {flow.name: flow.check(db) for flow in [*streaming, *lookups.values()]}
    say("checking Flink's numbers of rows against DuckDB's")
    runs.check_flink(inputs.bench, names)
    flink_seconds = runs.time_flink(inputs, names, JOINS_OPTIONS, inputs.bench.size(JOINS_JVM, flink.JVM))
    table = Table(
        "Nexmark's joins",
        f"{inputs.count:,} events from weir's `nexmark` source are written once as JSON Lines, and dealt into a file "
        "for each core for Flink. As in Nexmark, people, auctions and bids come in one stream, at 1 to 3 to 46; q5 and "
        "q7 read that many bids alone. Both engines join two streams and keep both sides. Over a file, weir would make "
        "a lookup of a join on equalities alone, so those queries read the file as standard input, which is unbounded. "
        "The last column has their time as lookups, which counts towards no ratio. weir's answers equal DuckDB's in "
        f"both forms, and so do Flink's numbers of rows on {runs.SAMPLE_ROWS:,} events. {METHOD} Both have checkpoints "
        "on: weir every 10 s and at its end, and Flink at Nexmark's interval of 3 minutes. Flink has a heap of 16 GiB, "
        "and reads the file once for all sides of a join. Its time is the best of several forms: plain joins with and "
        "without mini-batches, q7 also as an interval join, and q23 also as one multi-way join.",
        ["Query", "weir (s)", "Flink (s)", RATIO, "weir (M events/s)", "weir (MiB)", "weir as a lookup (s)"],
        [Chart("times as fast as Flink", [RATIO])],
    )
    for flow in streaming:
        rows, lookup = answer_rows[flow.name], lookups.get(flow.name)
        as_lookup = process.median(inputs.bench.repeats, partial(lookup.time, rows)).seconds if lookup else None
        table.add(*figures(flow, rows, flink_seconds[flow.name]), as_lookup)
    return table


def figures(flow: runs.Flow, answer_rows: int, flink_seconds: float) -> list[Cell]:
    ours = process.median(flow.inputs.bench.repeats, partial(flow.time, answer_rows))
    label = f"{flow.name} {QUERIES[flow.name].title}"
    return [label, ours.seconds, flink_seconds, flink_seconds / ours.seconds, ours.rate, ours.peak_mib]


def summary(tables: list[Table]) -> Table:
    table = Table("All of Nexmark", "The ratios of the tables above.", ["Queries", "Geometric mean (×)", "Worst (×)"])
    ratios = []
    for part in tables:
        table.add(part.title, geometric_mean(part.numbers(RATIO)), min(part.numbers(RATIO)))
        ratios += part.numbers(RATIO)
    what = "Nexmark" if len(ratios) == len(QUERIES) else f"Nexmark ({len(ratios)} of {len(QUERIES)} queries)"
    table.at_least(f"{what} beside Flink, geometric mean", geometric_mean(ratios), 12)
    table.at_least(f"{what} beside Flink, worst query", min(ratios), 6)
    return table
