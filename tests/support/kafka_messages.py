"""Messages of any bytes on the test broker, in the shapes that Kafka Connect and Debezium give them."""

import base64
import io
import json
import subprocess
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from tests.support import weir
from tests.support.kafka import Topic

Pair = tuple[bytes | None, bytes | None]

BOUNDED, KEYED, DEBEZIUM = "stop: latest", "key: [id]", "format: debezium"
REJECTS = 'rejects | select origin, message | sink file("rejects.jsonl")'
NOON = datetime(2026, 1, 2, 12, 0, 0, 123000, tzinfo=UTC)
NOON_TEXT, NOON_MILLIS, NOON_DAYS = "2026-01-02T12:00:00.123Z", 1767355200123, 20455
LAST, FIRST = "9999-12-31T23:59:59.999999Z", "0000-01-01T00:00:00Z"
# What PostgreSQL's JDBC driver gives for `infinity` and `-infinity`.
FUTURE, PAST = 9223372036825200000, -9223372036832400000


def send(topic: Topic, messages: Iterable[Pair]) -> None:
    """Any bytes, to partition 0."""
    stream = b"".join((key or b"") + b"<key>" + (value or b"") + b"<end>" for key, value in messages)
    flags = ["-p", "0", "-K", "<key>", "-D", "<end>", "-Z"]
    subprocess.run(topic.broker.kcat_command("-P", "-t", topic.name, *flags), input=stream, timeout=60, check=True)


def received(topic: Topic) -> list[Pair]:
    topic.settle()
    flags = ["-o", "beginning", "-e", "-X", "fetch.wait.max.ms=5", "-f", "%K %S\n%k%s"]
    command = topic.broker.kcat_command("-C", "-t", topic.name, *flags)
    stream, messages = io.BytesIO(subprocess.run(command, capture_output=True, timeout=60, check=True).stdout), []
    while head := stream.readline():
        key, value = (stream.read(length) if length >= 0 else None for length in map(int, head.split()))
        messages.append((key, value))
    return messages


def read(folder: Path, topic: Topic, schema: str, *arguments: str) -> tuple[list[weir.Row], dict[int, str]]:
    """The rows, and the message of each rejected offset."""
    source = f"source {topic.connector(BOUNDED, *arguments)} {{ {schema} }}"
    rows = weir.succeed(weir.write_flow(folder, f"{source}\n{REJECTS}")).rows
    rejects = weir.read_rows(folder / "rejects.jsonl")
    return rows, {int(row["origin"].rpartition("/")[2]): row["message"] for row in rejects}


def assert_says(rejects: dict[int, str], wanted: dict[int, str]) -> None:
    assert rejects.keys() == wanted.keys(), rejects
    assert all(words in rejects[offset] for offset, words in wanted.items()), rejects


def digits(unscaled: int) -> str:
    return base64.b64encode(unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)).decode()


def as_json(value: Any, schema: Any = None) -> bytes:
    return json.dumps(value if schema is None else {"schema": schema, "payload": value}).encode()


def struct(**fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "struct", "fields": [{**schema, "field": name} for name, schema in fields.items()]}


def change(
    op: str, row: weir.Row | None, schema: dict[str, Any] | None = None, before: weir.Row | None = None
) -> bytes:
    event = {"before": before, "after": None, "source": {"db": "shop"}, "op": op, "ts_ms": 1}
    event["before" if op == "d" else "after"] = row
    return as_json(event, schema and struct(before=schema, after=schema, op={"type": "string"}))


# How each kind of producer spells the key of the row whose string `id` is the argument.
KEY_SPELLINGS: list[Callable[[str], bytes]] = [
    str.encode,
    as_json,
    lambda name: as_json({"id": name}),
    lambda name: b" " + as_json({"ID": name, "tenant": 1}) + b"\n",
    lambda name: f"Struct{{id={name}}}".encode(),
    lambda name: as_json(name, {"type": "string"}),
    lambda name: as_json({"id": name}, struct(id={"type": "string"})),
    lambda name: json.dumps({"payload": {"id": name}, "schema": None}, indent=2).encode(),
]

# For `key: [id]`: the messages' key is not the table's, and a value states that its `id` is null.
STATED_NULLS: list[Pair] = [
    (b"tenant1", b'{"id":"tenant1","x":1}'),
    (b"tenant1", b'{"id":null,"x":2}'),
    (b"tenant1", b'{"schema":null,"payload":{"id":null,"x":3}}'),
    (b"tenant1", b'{"id":null,"x":4,"other":NaN}'),
]

# For `key: [u, c]`: each value leaves out `c`, which only the last two keys give.
OMITTED_NULLS: list[Pair] = [
    (key, as_json({"u": f"u{n}"}))
    for n, key in enumerate([b"u0", None, b'{"u":"u2"}', b"Struct{c=x,y=1}", b'{"c":"x"}', b"Struct{c=x}"])
]

# What Kafka Connect may write in the place of a tombstone.
EMPTY_ENVELOPES = [
    b'{"schema":null,"payload":null}',
    as_json(None, struct(id={"type": "int32"})),
    b'{"payload": null, "schema": {"type": "struct"}}',
]

# For a row in Connect's envelope: each column's schema, its value there, its declared type, and what it is read as.
MONEY = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
CONNECT_COLUMNS: dict[str, tuple[Any, Any, str, Any]] = {
    "n": ({"type": "int32"}, 1, "int", 1),
    "payload": ({"type": "string"}, "é", "string", "é"),
    "price": (MONEY, digits(-1234), "decimal(12, 2)", Decimal("-12.34")),
    "round": (MONEY | {"parameters": {"scale": "-2"}}, digits(12), "int", 1200),
    "prices": ({"type": "array", "items": MONEY}, [digits(50), None], "[decimal(4, 1)]", [Decimal("0.5"), None]),
    "day": ({"name": "org.apache.kafka.connect.data.Date"}, NOON_DAYS, "date", "2026-01-02"),
    "at": ({"name": "org.apache.kafka.connect.data.Timestamp"}, NOON_MILLIS, 'timestamp(tz: "+08:00")', NOON_TEXT),
    "last": ({"name": "io.debezium.time.MicroTimestamp"}, FUTURE, 'timestamp(tz: "-08:00")', LAST),
    "first": ({"name": "io.debezium.time.ZonedTimestamp"}, "-infinity", "timestamp", FIRST),
    "never": ({"name": "io.debezium.time.Date"}, -2147472692, "date", LAST[:10]),
    "local": (
        {"name": "io.debezium.time.MicroTimestamp"},
        NOON_MILLIS * 1000,
        'timestamp(tz: "+08:00")',
        "2026-01-02T04:00:00.123Z",
    ),
}
CONNECT_DECLARED = ", ".join(f"{name}: {column[2]}" for name, column in CONNECT_COLUMNS.items())
CONNECT_ROW = {name: column[3] for name, column in CONNECT_COLUMNS.items()}
CONNECT_MESSAGE = as_json(
    {name: column[1] for name, column in CONNECT_COLUMNS.items()},
    struct(**{name: column[0] for name, column in CONNECT_COLUMNS.items()}),
)


def board(folder: Path, sink: str) -> Path:
    """`a` leaves the table when its second row comes, and `b` stays."""
    table = "source stdin(format: json) { id: string } | keyBy id | reduce n = count() | filter n < 2"
    return weir.write_flow(folder, f"{table} | sink {sink}")


def play_board(flow: Path, topic: Topic) -> None:
    with weir.start(flow) as running:
        running.feed(weir.as_lines([{"id": "a"}, {"id": "b"}]))
        running.until(lambda: sum(topic.ends()) == 2)
        running.feed(weir.as_lines([{"id": "a"}]))
        assert running.finish().code == 0, running.stderr
