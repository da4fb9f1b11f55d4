"""The Kafka sink against a real broker on loopback. What weir writes is read back with another client."""

from collections import Counter
from pathlib import Path

import pytest

from tests.support import kafka, weir
from tests.support.kafka import PARTITIONS, Broker, Topic
from tests.support.kafka_flows import (
    BOUNDED,
    SELDOM,
    STATE,
    STDIN,
    failure,
    numbered,
    one_end,
    options,
    published,
    stop,
)


@pytest.mark.parametrize("flags", [[], STATE], ids=["plain", "state"])
def test_a_log_goes_to_a_topic_that_is_created_on_demand(tmp_path: Path, broker: Broker, flags: list[str]) -> None:
    out = broker.missing_topic()
    flow = weir.write_flow(tmp_path, f"{STDIN} | sink {out.connector()}")
    weir.succeed(flow, *flags, stdin=weir.as_lines(numbered(*range(20_000))))
    assert published(out) == [*range(20_000)]
    assert {message.key for message in out.messages()} == {None}


def test_a_sink_hears_from_every_leader_before_it_sends(tmp_path: Path, broker: Broker) -> None:
    sink = broker.missing_topic().connector(options({"debug": "protocol"}))
    log = weir.succeed(one_end(tmp_path, "sink", sink), stdin=weir.as_lines(numbered(1))).stderr
    # Each is asked for its first and its last offset.
    assert log[: log.index("Sent ProduceRequest")].count("Received ListOffsetsResponse") >= 2 * PARTITIONS


def test_a_sink_that_may_not_create_its_topic_says_so(tmp_path: Path, broker: Broker) -> None:
    out = broker.missing_topic()
    sink = out.connector(options({"allow.auto.create.topics": "false"}))
    assert "does not exist" in failure(weir.write_flow(tmp_path, f"{STDIN} | sink {sink}"))


def test_a_table_gives_keyed_messages_and_tombstones_where_java_would_put_them(tmp_path: Path, topic: Topic) -> None:
    text = f"""source file("*.csv") {{ k: string, x: int }}
        | keyBy k | reduce total = sum(x) | filter total > 0 | sink {topic.connector()}"""
    flow, keys = weir.write_flow(tmp_path, text), [f"{'é' * (n % 4)}{n}" for n in range(200)]
    (tmp_path / "1.csv").write_text("k,x\n" + "".join(f"{key},1\n" for key in keys), encoding="utf-8")
    weir.succeed(flow, *STATE)
    (tmp_path / "2.csv").write_text("k,x\n" + "".join(f"{key},-1\n" for key in keys[50:]), encoding="utf-8")
    weir.succeed(flow, *STATE)

    messages = topic.messages()
    assert kafka.compacted(messages) == {key: {"k": key, "total": 1} for key in keys[:50]}
    assert Counter(message.key for message in messages if message.value is None) == Counter(keys[50:])
    assert {(message.key, message.partition) for message in messages} == {(k, kafka.java_partition(k)) for k in keys}


@pytest.mark.parametrize(
    ("pipeline", "arguments", "want"),
    [
        ("filter x > 0", ["key: [x]"], ["7"]),
        ("filter x > 0", ["key: [k, x]"], ['{"k":"a","x":7}']),
        ("filter x > 0", ["key: [none]"], ["\\N"]),
        ("keyBy k | reduce total = sum(x)", ["key: [total]"], ["7"]),
        ("reduce total = sum(x)", [], ["{}"]),
    ],
)
def test_how_a_key_is_spelt(tmp_path: Path, topic: Topic, pipeline: str, arguments: list[str], want: list[str]) -> None:
    source = "source stdin(format: json) { k: string, x: int, none: string }"
    flow = weir.write_flow(tmp_path, f"{source} | {pipeline} | sink {topic.connector(*arguments)}")
    weir.succeed(flow, stdin='{"k": "a", "x": 7}\n')
    assert [message.key for message in topic.messages()] == want


def test_a_row_whose_sink_key_changes_leaves_a_tombstone(tmp_path: Path, topic: Topic) -> None:
    text = f'source file("*.csv") {{ x: int }} | reduce total = sum(x) | sink {topic.connector("key: [total]")}'
    for name in ("1.csv", "2.csv"):
        (tmp_path / name).write_text("x\n5\n")
        weir.succeed(weir.write_flow(tmp_path, text), *STATE)
    assert {message.key: message.value for message in topic.messages()} == {"5": None, "10": '{"total":10}'}


@pytest.mark.parametrize("key", ["k", "x", "k, x"])
def test_a_table_is_read_back_with_its_deletes(tmp_path: Path, topic: Topic, key: str) -> None:
    text = f"""source file("*.jsonl") {{ k: string, x: int }}
        | keyBy {key} | reduce n = count() | filter n == 1 | sink {topic.connector()}"""
    rows = [{"k": k, "x": x} for k, x in [("a", 1), (None, None), ("\\N", 2), ("", 3), ('{"k":1}', 4), ("kept", 5)]]
    for name, part in [("1.jsonl", rows), ("2.jsonl", rows[:-1])]:
        (tmp_path / name).write_text(weir.as_lines(part))
        weir.succeed(weir.write_flow(tmp_path, text), *STATE)
    topic.settle()
    source = f"source {topic.connector(BOUNDED, f'key: [{key}]')} {{ k: string, x: int, n: int }}"
    assert weir.succeed(weir.write_flow(tmp_path, f"{source} | select {key}")).rows == [
        {name: rows[-1][name] for name in key.split(", ")}
    ]


@pytest.mark.parametrize(("arguments", "left"), [([], {"a", "b"}), (["expire: delete"], {"b"})], ids=["keep", "delete"])
def test_an_expired_key_is_deleted_only_if_asked(
    tmp_path: Path, topic: Topic, arguments: list[str], left: set[str]
) -> None:
    text = f"""source file("in.csv", follow: true) {{ k: string, ts: timestamp(unit: s) }} | watermark ts - 0s
        | keyBy k | reduce n = count() with (ttl: 1m) | sink {topic.connector(*arguments)}"""
    weir.append(tmp_path / "in.csv", "k,ts\na,0\n")
    with weir.start(weir.write_flow(tmp_path, text)) as running:
        running.until(topic.visible)
        for count in (1, 2):
            weir.append(tmp_path / "in.csv", "b,100\n")
            running.until(lambda count=count: {"k": "b", "n": count} in kafka.compacted(topic.visible()).values())
        stop(running)
    assert set(kafka.compacted(topic.messages())) == left


@pytest.mark.parametrize("flags", [[], STATE], ids=["plain", "state"])
def test_a_message_that_the_topic_refuses_stops_the_run(tmp_path: Path, broker: Broker, flags: list[str]) -> None:
    out = broker.topic("cleanup.policy=compact")
    assert "key:" in failure(weir.write_flow(tmp_path, f"{STDIN} | sink {out.connector()}"), *flags, stdin='{"x": 1}\n')
    assert out.messages() == []


def test_a_message_that_is_too_large_waits_in_the_state(tmp_path: Path, topic: Topic) -> None:
    def flow(limit: int) -> Path:
        sink = topic.connector(options({"message.max.bytes": str(limit)}))
        return weir.write_flow(tmp_path, f'source file("in.csv") {{ text: string }} | sink {sink}')

    texts = ["small", "large" * 1000]
    (tmp_path / "in.csv").write_text("\n".join(["text", *texts, ""]))
    assert "message.max.bytes" in failure(flow(1000), *SELDOM)
    weir.succeed(flow(10_000), *SELDOM)
    assert Counter(row["text"] for row in kafka.rows(topic.messages())) == Counter(texts)
