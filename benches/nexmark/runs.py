"""Runs a query on weir, on DuckDB for its answer, and on Flink."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb

from benches.harness import events, flink, process, weir
from benches.harness.bench import Bench, BenchError, expect, say, scratch
from benches.nexmark.inputs import KINDS, Inputs, flow_schema, sql_types
from benches.nexmark.queries import QUERIES

FOLDER = Path(__file__).parent
REHEARSAL_ROWS = 200_000
# These span more than one of the queries' windows of 10 seconds.
SAMPLE_ROWS = 120_000
# Nexmark's own set-up also splits distinct aggregates, which made q15 and q16 slower on two cores.
FLINK_OPTIONS = [*flink.HEAP, "table.exec.deduplicate.mini-batch.compact-changes-enabled=true"]
# Flink hands each view's filter to the file source, which then reads and parses the file once for each view. A
# watermark keeps the filters above one shared scan, and one on a constant does that without parsing any time.
READ_ONCE = ", fixed_time as timestamp '2026-01-01 00:00:00.000', watermark for fixed_time as fixed_time"
FLINK_TIMEOUT_SECONDS = 3600
TIMED_SINK = "discard(emit: changes)"


@dataclass(frozen=True)
class Flow:
    """A query's flow, with a file in place of the `nexmark` source by which it can be run alone."""

    name: str
    inputs: Inputs
    # Whether the file is given as standard input, which weir must treat as a stream that has no end.
    unbounded: bool = False

    def has_lookup(self) -> bool:
        """Whether weir would read a join's other side first, and so keep nothing of the first side."""
        plan, _ = process.capture([self.inputs.bench.weir, "explain", "-e", self._text(TIMED_SINK), *self._flags()])
        return bool(re.search(r"^ +lookup ", plan, re.MULTILINE))

    def check(self, db: duckdb.DuckDBPyConnection) -> int:
        """Compares weir's final answer with DuckDB's, row for row, and gives its number of rows."""
        name, query = self.name, QUERIES[self.name]
        with scratch() as folder:
            self._run(f'file("{folder}/answer.parquet")', checkpoints=False)
            db.sql(f"create or replace view answer as from '{folder}/answer.parquet'")
            db.sql(f"create or replace table want as {query.duckdb}")
            got, want = db.sql(query.compared), db.table("want")
            expect(f"{name}'s columns", got.columns, want.columns)
            expect(f"{name}'s number of rows", len(got), len(want))
            wrong = db.sql(f"({query.compared}) except all (from want)")
            if rows := wrong.project("columns(*)::varchar").limit(3).fetchall():
                raise BenchError(f"{name} gave rows that DuckDB did not, such as {rows}")
            if not len(want):
                raise BenchError(f"{name} has no rows to check")
            return len(want)

    def time(self, answer_rows: int, checkpoints: bool = True) -> weir.Run:
        run = self._run(TIMED_SINK, checkpoints)
        expect(f"rows that {self.name} read", run.stats["rows_in"], self.inputs.count)
        if (given := run.stats["rows_out"]) < answer_rows:
            raise BenchError(f"the timed run of {self.name} gave {given} rows, of an answer with {answer_rows}")
        return run

    def _run(self, sink: str, checkpoints: bool) -> weir.Run:
        with self.inputs.file(QUERIES[self.name].reads).open("rb") as stdin:
            bench = self.inputs.bench
            return weir.run(bench, self._text(sink), flags=self._flags(), checkpoints=checkpoints, stdin=stdin)

    def _text(self, sink: str) -> str:
        data_set = QUERIES[self.name].reads
        text, generator = (FOLDER / f"{self.name}.flow").read_text(), f"nexmark({data_set}, events: 1000000)"
        expect(f"{self.name}.flow's lines that say `{generator}`", text.count(generator), 1)
        source = "stdin()" if self.unbounded else f'file("{self.inputs.file(data_set)}")'
        return text.replace(generator, f"{source} {flow_schema(data_set)}") + f"| sink {sink}"

    def _flags(self) -> list[str]:
        return ["--param", f"side={self.inputs.side()}"] if self.name == "q13" else []


def _data_sets(names: Sequence[str]) -> set[str]:
    return {QUERIES[name].reads for name in names}


def load(inputs: Inputs, names: Sequence[str]) -> duckdb.DuckDBPyConnection:
    """A database with the tables that those queries read."""

    def reader(data_set: str) -> str:
        return f"read_json('{inputs.file(data_set)}', format='newline_delimited', columns={sql_types(data_set)})"

    db = events.connect()
    db.sql("set timezone = 'UTC'")
    db.sql(f"create table side as from read_csv('{inputs.side()}', columns={{'key': 'bigint', 'value': 'string'}})")
    if "bids" in _data_sets(names):
        db.sql(f"create table bids as from {reader('bids')}")
    if "all" in _data_sets(names):
        db.sql(f"create table events as from {reader('all')}")
        for kind, columns in KINDS.items():
            select = f"select {', '.join(columns)}, rowid as {kind}_arrival from events where kind = '{kind}'"
            db.sql(f"create view {kind} as {select}")
    return db


def flink_tables(inputs: Inputs, data_set: str, plain: str, timed: str) -> list[str]:
    """Defines a data set twice: as the table `plain`, and with a watermark as `timed`."""
    columns = ", ".join(f"{name} {kind}" for name, kind in sql_types(data_set).items())
    files = f"""with ('connector' = 'filesystem', 'path' = '{events.dealt(inputs.file(data_set))}', 'format' = 'json',
        'json.timestamp-format.standard' = 'ISO-8601')"""
    return [
        f"create table {plain} ({columns}{READ_ONCE if data_set == 'all' else ''}) {files}",
        f"create table {timed} ({columns}, watermark for date_time as date_time - interval '4' second) {files}",
    ]


def flink_script(database: str, inputs: Inputs, names: Sequence[str], output: Path | None = None) -> str:
    """With `output`, each form writes its changes to a folder there, which is named as in `q3_0`."""
    statements = [
        f"create database {database}",
        f"use {database}",
        "create temporary function count_letter as 'Functions$CountLetter'",
        "create temporary function side_value as 'Functions$SideValue'",
    ]
    if "bids" in _data_sets(names):
        statements += flink_tables(inputs, "bids", "bids", "timed")
    if "all" in _data_sets(names):
        statements += flink_tables(inputs, "all", "events", "timed_events")
        statements += [
            f"create view {prefix}{kind} as select {', '.join(columns)} from {prefix}events where kind = '{kind}'"
            for kind, columns in KINDS.items()
            for prefix in ("", "timed_")
        ]
    for name in names:
        for number, form in enumerate(QUERIES[name].flink_forms):
            table = f"{name}_{number}"
            files = f"'connector' = 'filesystem', 'format' = 'debezium-json', 'path' = '{output}/{table}'"
            sink = files if output else "'connector' = 'blackhole'"
            statements += [
                f"set table.exec.mini-batch.enabled={str(form.mini_batch).lower()}",
                f"create table {table} with ({sink}) as {form.sql}",
            ]
    return "".join(f"{statement};\n" for statement in statements)


def run_flink(inputs: Inputs, script: str, options: Sequence[str] = (), jvm: Sequence[str] = flink.JVM) -> flink.Run:
    peer = flink.install(inputs.bench)
    with scratch() as classes:
        process.measure(["javac", "-proc:none", "-cp", peer.home / "lib/*", "-d", classes, FOLDER / "Functions.java"])
        options = [*FLINK_OPTIONS, f"pipeline.global-job-parameters=side:{inputs.side()}", *options]
        return replace(peer, jars=[classes]).run(script, options, FLINK_TIMEOUT_SECONDS, jvm)


def check_flink(bench: Bench, names: Sequence[str]) -> None:
    """Compares the number of rows that each form leaves with DuckDB's, on a sample."""
    inputs = Inputs(bench, SAMPLE_ROWS)
    with scratch() as output, load(inputs, names) as db:
        run_flink(inputs, flink_script("checked", inputs, names, output))
        for name in names:
            query = QUERIES[name]
            for number in range(len(query.flink_forms)):
                changes = f"read_json('{output}/{name}_{number}/part-*', columns={{'after': 'json'}})"
                rows = f"select distinct after->>'{query.key}' from" if query.key else "from"
                given = len(db.sql(f"{rows} {changes} where after is not null"))
                expect(f"rows of Flink's {name}, form {number}", given, len(db.sql(query.duckdb)))


def time_flink(
    inputs: Inputs, names: Sequence[str], options: Sequence[str] = (), jvm: Sequence[str] = flink.JVM
) -> dict[str, float]:
    """Runs the queries one after another in one JVM, and gives the seconds of each one's fastest form."""
    bench = inputs.bench
    # Without a rehearsal, the first queries would pay for the JVM's loading and compiling of Flink.
    rehearsed = bench.size(names, names[:1])
    script = flink_script("rehearsal", Inputs(bench, REHEARSAL_ROWS), rehearsed)
    script += flink_script("measured", inputs, names)
    say(f"running {len(names)} queries on Flink")
    run = run_flink(inputs, script, options, jvm)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    jobs = [name for name in names for _ in QUERIES[name].flink_forms]
    expect("Flink's jobs", len(run.job_seconds), len(jobs) + sum(len(QUERIES[name].flink_forms) for name in rehearsed))
    for name, job_seconds in zip(jobs, run.job_seconds[-len(jobs) :], strict=True):
        seconds[name].append(job_seconds)
    say(f"Flink's seconds for each form: {seconds}")
    return {name: min(forms) for name, forms in seconds.items()}
