"""Maps and `bytes` in Avro messages and in Kafka Connect's JSON, on a real broker."""

import io
import json
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro
import pytest

from tests.support import weir
from tests.support.kafka import Broker, Topic
from tests.support.kafka_messages import (
    DEBEZIUM,
    KEYED,
    NOON_DAYS,
    as_json,
    assert_says,
    change,
    digits,
    read,
    received,
    send,
    struct,
)
from tests.support.registry import Registry, serve
from tests.support.stores import given

MONEY = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
DATE = {"type": "int32", "name": "org.apache.kafka.connect.data.Date"}


@pytest.fixture
def registry() -> Iterator[Registry]:
    with serve() as registry:
        yield registry


def decoded(registry: Registry, message: bytes | None) -> Any:
    assert message
    schema = json.loads(registry.stored[int.from_bytes(message[1:5]) - 1]["schema"])
    return fastavro.schemaless_reader(io.BytesIO(message[5:]), schema, None)


@pytest.mark.parametrize("key_format", ["text", "avro"])
def test_avro_messages_with_a_key_of_bytes(tmp_path: Path, broker: Broker, registry: Registry, key_format: str) -> None:
    topic = broker.topic(partitions=1)
    avro, schema = f'format: avro, registry: "{registry.url}"', "id: bytes, m: map(int, bytes)"
    rows = [{"id": "/wA=", "m": {"9": "YQ==", "10": None}}, {"id": "1234", "m": {}}]
    weir.succeed(given(tmp_path, schema, rows, f"sink {topic.connector(avro, KEYED, f'key_format: {key_format}')}"))
    messages = {decoded(registry, value)["id"]: (key, decoded(registry, value)) for key, value in received(topic)}
    key, value = messages[b"\xff\0"]
    assert value["m"] == {"9": b"a", "10": None}
    assert key == b"/wA=" if key_format == "text" else decoded(registry, key) == {"id": b"\xff\0"}
    assert weir.bag(read(tmp_path, topic, schema, avro, KEYED)[0]) == weir.bag(rows)

    send(topic, [(key, None)])
    assert read(tmp_path, topic, schema, avro, KEYED) == (rows[1:], {})


def test_connects_maps_and_bytes(tmp_path: Path, topic: Topic) -> None:
    schema = struct(
        b={"type": "bytes"},
        prices={"type": "map", "keys": {"type": "string"}, "values": MONEY},
        days={"type": "map", "keys": {"type": "int32"}, "values": DATE},
    )
    rows: list[weir.Row] = [
        {"b": "/wA=", "prices": {"tea": digits(150), "ale": None}, "days": [[10, NOON_DAYS], [9, 1], [9, 0]]},
        {"b": "", "prices": {}, "days": []},
        {"days": [[None, 1]]},
        {"days": [1]},
        {"b": "not base64"},
    ]
    send(topic, [(None, as_json(row, schema)) for row in rows])
    found, rejects = read(tmp_path, topic, "b: bytes, prices: map(string, decimal(5, 2)), days: map(int, date)")
    assert found == [
        {"b": "/wA=", "prices": {"ale": None, "tea": Decimal("1.50")}, "days": {"9": "1970-01-01", "10": "2026-01-02"}},
        {"b": "", "prices": {}, "days": {}},
    ]
    assert_says(rejects, {2: "a map's key cannot be null", 3: "pairs of a key and a value", 4: "column `b`"})


def test_debezium_events_without_a_schema(tmp_path: Path, topic: Topic) -> None:
    rows = [{"id": key, "m": [[1, "YQ=="]]} for key in ["AA==", "AQ==", "Ag=="]]
    events = [change("c", row) for row in rows] + [change("d", rows[0])]
    send(topic, [*((None, event) for event in events), (as_json({"id": "AQ=="}), None)])
    found = read(tmp_path, topic, "id: bytes, m: map(int, bytes)", DEBEZIUM, KEYED)
    assert found == ([{"id": "Ag==", "m": {"1": "YQ=="}}], {})
