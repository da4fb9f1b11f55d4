"""Kafka's message formats on a real Flink cluster. `weir run` on the same messages is the reference."""

from pathlib import Path

from tests.support import weir
from tests.support.flink import PATIENCE, Cluster
from tests.support.kafka import Broker, compacted
from tests.support.kafka_messages import (
    BOUNDED,
    CONNECT_DECLARED,
    CONNECT_MESSAGE,
    DEBEZIUM,
    EMPTY_ENVELOPES,
    KEY_SPELLINGS,
    KEYED,
    NOON_DAYS,
    OMITTED_NULLS,
    STATED_NULLS,
    Pair,
    as_json,
    send,
    struct,
)


def spelt_keys() -> list[Pair]:
    messages: list[Pair] = [(b'{"other":1}', b'{"id":null,"x":0}')]
    for n, spell in enumerate(KEY_SPELLINGS):
        messages += [(spell(f"kept {n}"), as_json({"x": n})), (b"any", as_json({"id": f"gone, {n}"}))]
        messages.append((spell(f"gone, {n}"), None))
    for n, empty in enumerate(EMPTY_ENVELOPES):
        messages += [(b"emptied %d" % n, b"{}"), (b"emptied %d" % n, empty)]
    return messages


def keys_of_two_columns() -> list[Pair]:
    schema = struct(id={}, day={"name": "org.apache.kafka.connect.data.Date"})
    keys = [
        b'{"day":"2026-01-02","id":0}',
        b"Struct{id=1,day=2026-01-02}",
        as_json({"id": 2, "day": NOON_DAYS}, schema),
    ]
    return [*((key, b"{}") for key in keys), (b"Struct{day=2026-01-02,id=0}", None)]


def test_messages_give_the_same_rows(tmp_path: Path, cluster: Cluster, broker: Broker) -> None:
    # Each topic's messages, its source's arguments and columns, and how many rows it gives.
    cases: dict[str, tuple[list[Pair], list[str], str, int]] = {
        "spelt": (spelt_keys(), [KEYED], "id: string, x: int", len(KEY_SPELLINGS) + 1),
        "two": (keys_of_two_columns(), ["key: [id, day]"], "id: int not null, day: date", 2),
        "text": ([(b'"a"', b"{}"), (b"a", b"{}"), (b'"a"', None)], [KEYED, "key_format: text"], "id: string", 1),
        "envelope": ([(None, CONNECT_MESSAGE), (None, b'{"schema":"v1","payload":"x"}')], [], CONNECT_DECLARED, 2),
        "stated": (STATED_NULLS, [KEYED], "id: string, x: int", 2),
        "omitted": (OMITTED_NULLS, ["key: [u, c]"], "u: string, c: string", len(OMITTED_NULLS)),
        "cell": ([(b"1", b",a"), (None, b",b")], [KEYED, "format: csv"], "id: int, x: string", 2),
        "declared": ([(b"a", EMPTY_ENVELOPES[0])], ["key: [_key]"], "_key: string, payload: string", 1),
        "nan": ([(None, b'{"schema":"s","payload":NaN,"id":1}')], [], "id: int", 1),
    }
    pipelines = []
    for name, (messages, arguments, declared, _) in cases.items():
        topic = broker.topic()
        send(topic, messages)
        pipelines.append(f'source {topic.connector(BOUNDED, *arguments)} {{ {declared} }} | sink file("{name}.jsonl")')
    weir.succeed(weir.write_flow(tmp_path / "weir", "\n".join(pipelines)))
    cluster.succeed(weir.write_flow(tmp_path / "flink", "\n".join(pipelines)))
    for name, (*_, count) in cases.items():
        ours, theirs = (weir.read_rows(tmp_path / engine / f"{name}.jsonl") for engine in ("weir", "flink"))
        assert (len(ours), weir.bag(ours)) == (count, weir.bag(theirs)), name


def test_a_row_with_no_key_fails_the_job(tmp_path: Path, cluster: Cluster, broker: Broker) -> None:
    topic = broker.topic()
    send(topic, [(b'{"other":"a"}', b'{"x":1}')])
    done = cluster.submit(weir.write_flow(tmp_path, f"source {topic.connector(BOUNDED, KEYED)} {{ id: string }}"))
    assert (done.code, "lacks `id`" in done.stderr) == (1, True), done.stderr


def test_flink_adds_up_the_events_of_a_debezium_sink(tmp_path: Path, cluster: Cluster, broker: Broker) -> None:
    events, totals = broker.topic(), broker.topic()
    table = "source generate(sales, rows: 300, keys: 10) | keyBy user_id | reduce n = count() | filter n % 3 != 0"
    counts = [row["n"] for row in weir.succeed(weir.write_flow(tmp_path, table)).rows]
    weir.succeed(weir.write_flow(tmp_path, f"{table} | sink {events.connector(DEBEZIUM)}"), "--set", "batch.rows=7")
    # Compiling any flow that reads Kafka fetches Flink's connector.
    flow = weir.write_flow(tmp_path, f"source {events.connector(BOUNDED)} {{ n: int }}")
    compiled = weir.command("compile", flow, "--to", "flink", "--jars", tmp_path / "lib", timeout=PATIENCE)
    assert compiled.code == 0, compiled.stderr
    brokers = f"'properties.bootstrap.servers' = '{broker.address}'"
    (tmp_path / "job.sql").write_text(f"""
        CREATE TABLE events (n BIGINT) WITH (
            'connector' = 'kafka', 'topic' = '{events.name}', {brokers}, 'format' = 'debezium-json',
            'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset');
        CREATE TABLE totals (id INT PRIMARY KEY NOT ENFORCED, users BIGINT, total BIGINT) WITH (
            'connector' = 'upsert-kafka', 'topic' = '{totals.name}', {brokers},
            'key.format' = 'json', 'value.format' = 'json');
        INSERT INTO totals SELECT 1, COUNT(*), SUM(n) FROM events;
    """)
    said = cluster.admin(
        "sql-client", "-l", f"file://{tmp_path}/lib", "-Dtable.dml-sync=true", "-f", f"{tmp_path}/job.sql"
    )
    assert "[ERROR]" not in said, said
    assert list(compacted(totals.messages()).values()) == [{"id": 1, "users": len(counts), "total": sum(counts)}]
