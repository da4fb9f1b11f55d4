"""The `count` job from one Kafka topic to another, exactly once, beside Flink and beside only reading the topic."""

import os
import subprocess
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import duckdb

from benches.harness import broker, events, flink, process, weir
from benches.harness.bench import Bench, expect, scratch
from benches.harness.broker import Broker
from benches.harness.results import Chart, Table

# The connector is released after Flink is, and names the version that it supports.
CONNECTOR = "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2"
FLINK_VERSION = "2.2.1"
INPUT, REHEARSAL = "sales", "rehearsal"
TOTALS = "select user_id, count(*) as n, sum(amount) as total from sales group by user_id"


@dataclass(frozen=True)
class Result:
    seconds: float
    peak_mib: float
    messages: int


def new_topic(kafka: Broker) -> str:
    return kafka.create(f"totals-{uuid.uuid4().hex}")


def check(kafka: Broker, db: duckdb.DuckDBPyConnection, topic: str, writer: str) -> int:
    """Compares what the topic has committed with the table `want`, and gives its number of messages."""
    columns = {"at": "bigint", "row": "struct(user_id varchar, n bigint, total decimal(38, 2))"}
    with scratch() as folder, (folder / "messages").open("wb") as messages:
        kafka.read(topic, '{"at":%o,"row":%s}\n', messages)
        lines = f"read_json('{messages.name}', format='newline_delimited', columns={columns})"
        db.sql(f'create or replace table got as select "at", unnest("row") from {lines}')
    # A key keeps to one partition, so its offsets are in order.
    last = 'select user_id, arg_max(n, "at"), arg_max(total, "at") from got group by user_id'
    wrong = db.sql(f"({last} except all from want) union all (from want except all {last})")
    expect(f"users whose last message from {writer} is wrong or missing", len(wrong), 0)
    count = len(db.table("got"))
    expect(f"messages that {writer} repeated", count - len(db.sql("select distinct user_id, n from got")), 0)
    return count


def run_weir(bench: Bench, kafka: Broker, db: duckdb.DuckDBPyConnection) -> Result:
    topic = new_topic(kafka)
    flow = f"""source kafka("{INPUT}", brokers: "{kafka.address}", stop: latest) {events.SCHEMA}
        | keyBy user_id | reduce n = count(), total = sum(amount)
        | sink kafka("{topic}", brokers: "{kafka.address}", emit: changes)"""
    run = weir.run(bench, flow, "checkpoint.every=10s", checkpoints=True)
    return Result(run.seconds, run.peak_mib, check(kafka, db, topic, "weir"))


def flink_script(kafka: Broker, source: str, topic: str) -> str:
    return f"""
        create database {source};
        use {source};
        create table sales (user_id string, amount decimal(12, 2)) with (
          'connector' = 'kafka', 'topic' = '{source}', 'properties.bootstrap.servers' = '{kafka.address}',
          'format' = 'json', 'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset',
          'properties.isolation.level' = 'read_committed', 'properties.max.poll.records' = '10000');
        create table totals (user_id string, n bigint, total decimal(38, 2), primary key (user_id) not enforced) with (
          'connector' = 'upsert-kafka', 'topic' = '{topic}', 'properties.bootstrap.servers' = '{kafka.address}',
          'key.format' = 'raw', 'value.format' = 'json', 'value.json.encode.decimal-as-plain-number' = 'true',
          'sink.delivery-guarantee' = 'exactly-once', 'sink.transactional-id-prefix' = '{topic}',
          'sink.buffer-flush.max-rows' = '1000000', 'sink.buffer-flush.interval' = '10s',
          'properties.transaction.timeout.ms' = '600000',
          'properties.batch.size' = '500000', 'properties.linger.ms' = '50');
        insert into totals {TOTALS};"""


def run_flink(peer: flink.Flink, kafka: Broker, db: duckdb.DuckDBPyConnection, rehearsal_rows: int) -> Result:
    """The rehearsal lets the JVM load and compile Flink before the job that is timed."""
    with scratch() as folder:
        events.write(events.query(rehearsal_rows, 0), folder / "sales.jsonl")
        kafka.write(kafka.create(REHEARSAL), folder / "sales.jsonl")
    topic = new_topic(kafka)
    run = peer.run(flink_script(kafka, REHEARSAL, new_topic(kafka)) + flink_script(kafka, INPUT, topic), flink.HEAP)
    return Result(run.job_seconds[1], run.peak_mib, check(kafka, db, topic, "Flink"))


def install_flink(bench: Bench) -> flink.Flink:
    """Notes its version apart from that of the other sections' Flink."""
    versions: dict[str, str] = {}
    peer = flink.install(replace(bench, versions=versions), FLINK_VERSION, [CONNECTOR])
    versions["Flink, with Kafka"] = versions.pop("Flink")
    bench.versions.update(versions)
    return peer


def run(bench: Bench) -> Iterator[Table]:
    peer, sales, rows = install_flink(bench), events.file(bench, "uniform", "jsonl"), events.count(bench)
    with broker.start(bench) as kafka, events.connect() as db:
        db.sql(f"create view sales as from {events.reader(sales)}; create table want as {TOTALS}")
        kafka.write(kafka.create(INPUT), sales)
        # Counting also warms the broker up.
        with scratch() as folder, (folder / "marks").open("wb") as marks:
            kafka.read(INPUT, ".", marks)
            expect("messages in the input topic", (folder / "marks").stat().st_size, rows)
        os.sync()
        ours = process.median(bench.repeats, partial(run_weir, bench, kafka, db))
        floor = process.median(bench.repeats, partial(kafka.read, INPUT, "", subprocess.DEVNULL))
        theirs = run_flink(peer, kafka, db, rows // 10)
    table = Table(
        "`count` from Kafka to Kafka, exactly once",
        f"{rows:,} JSON messages wait in {broker.PARTITIONS} partitions of the tests' broker, which shares the cores. "
        "Each engine reads them to the end, checkpoints every 10 s, and commits each user's changing count and total "
        "to a new topic in transactions. kcat then reads that topic: every user's last message equals DuckDB's "
        "answer, and none is repeated. weir and kcat are timed as whole processes, Flink by its job alone, after "
        "an untimed rehearsal. Flink is tuned, keeps its state on the heap, and merges a user's changes in its "
        "sink's buffer.",
        ["Program", "Time (s)", "M messages/s", "Peak memory (MiB)", "Messages written"],
        [Chart("million messages a second", ["M messages/s"])],
    )
    for name, result in (("weir", ours), (f"Flink {FLINK_VERSION}", theirs)):
        table.add(name, result.seconds, rows / result.seconds / 1e6, result.peak_mib, result.messages)
    table.add("kcat, only reading", floor.seconds, rows / floor.seconds / 1e6, floor.peak_mib, None)
    # Either target will do, so the one that weir does better on stands for both.
    beside_flink, of_kcat = theirs.seconds / ours.seconds, 100 * floor.seconds / ours.seconds
    if beside_flink / 8 >= of_kcat / 90:
        table.at_least(f"Kafka beside Flink (or 90% of kcat's rate: {of_kcat:.0f}%)", beside_flink, 8)
    else:
        table.at_least(f"Kafka, share of kcat's rate (or 8× Flink: {beside_flink:.1f}×)", of_kcat, 90, "%")
    yield table
