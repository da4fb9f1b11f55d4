"""Avro and its schema registry on a real broker. The other side is always `kcat`, with fastavro."""

import base64
import json
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest

from tests.support import weir
from tests.support.kafka import Topic
from tests.support.kafka_messages import (
    BOUNDED,
    DEBEZIUM,
    KEYED,
    NOON,
    NOON_MILLIS,
    NOON_TEXT,
    Pair,
    assert_says,
    board,
    change,
    play_board,
    read,
    received,
    send,
)
from tests.support.registry import Registry, framed, serve
from tests.support.stateful import OFTEN, PACED, crash


@pytest.fixture
def registry() -> Iterator[Registry]:
    with serve() as registry:
        yield registry


def avro(registry: Registry) -> str:
    return f'format: avro, registry: "{registry.url}"'


def record(_name: str = "Sale", **fields: Any) -> dict[str, Any]:
    return {"type": "record", "name": _name, "fields": [{"name": name, "type": ty} for name, ty in fields.items()]}


def logical(base: str, name: str, **more: int) -> dict[str, Any]:
    return {"type": base, "logicalType": name, **more}


def test_avros_types_are_read(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    uuid, money = "123e4567-e89b-12d3-a456-426614174000", logical("bytes", "decimal", precision=9, scale=3)
    columns: dict[str, tuple[Any, Any, str, Any]] = {
        "n": ("int", -7, "int", -7),
        "share": ("float", 0.5, "float", Decimal("0.5")),
        "ok": (["boolean", "null"], True, "bool", True),
        "note": (["null", "string"], None, "string", None),
        "price": (money, Decimal("-12.340"), "decimal(12, 2)", Decimal("-12.34")),
        "day": (logical("int", "date"), NOON.date(), "date", "2026-01-02"),
        "at": (logical("long", "timestamp-millis"), NOON, "timestamp", NOON_TEXT),
        "local": (
            logical("long", "local-timestamp-millis"),
            NOON_MILLIS + 3600_000,
            'timestamp(tz: "+01:00")',
            NOON_TEXT,
        ),
        "count": ("long", NOON_MILLIS, "timestamp(unit: ms)", NOON_TEXT),
        "uuid": (logical("string", "uuid"), uuid, "string", uuid),
        "blob": ("bytes", b"\xff\0", "string", "/wA="),
        "kind": ({"type": "enum", "name": "Kind", "symbols": ["A", "B"]}, "B", "string", "B"),
        "either": (["null", "long", "string"], 5, "int", 5),
        "tags": ({"type": "map", "values": "int"}, {"a": 1}, "string", '{"a":1}'),
        "lines": (
            {"type": "array", "items": record("Line", sku="string", n="int")},
            [{"sku": "é", "n": 2}],
            "[{ n: int, absent: string }]",
            [{"n": 2, "absent": None}],
        ),
    }
    schema = record(**{name: column[0] for name, column in columns.items()})
    send(topic, [(None, registry.encode(schema, {name: column[1] for name, column in columns.items()}))])
    declared = ", ".join(f"{name}: {column[2]}" for name, column in columns.items())
    row = {name: column[3] for name, column in columns.items()}
    assert read(tmp_path, topic, declared, avro(registry)) == ([row], {})


def test_each_message_is_read_with_its_own_schema(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    first, second, renamed = (
        record(id="int"),
        record(extra="double", shop="string", id="long"),
        record(id="int", s="string"),
    )
    renamed["fields"][1]["aliases"] = ["shop"]
    extra = record("lib.Extra", x="int")
    registry.add(extra, "lib/extra")
    reference = {"name": "lib.Extra", "subject": "lib/extra", "version": 1}
    referring = registry.add(record(a="lib.Extra", b="lib.Extra", id="int"), references=[reference])
    values = [
        registry.encode(first, {"id": 0}),
        registry.encode(second, {"extra": 1.5, "shop": "b", "id": 1}),
        registry.encode(first, {"id": 2}),
        registry.encode(renamed, {"id": 3, "s": "d"}),
        framed(referring, record(a=extra, b="lib.Extra", id="int"), {"a": {"x": 8}, "b": {"x": 9}, "id": 4}),
    ]
    send(topic, [(None, value) for value in values])
    rows, rejects = read(tmp_path, topic, "id: int, shop: string, _offset: int", avro(registry))
    shops = [None, "b", None, "d", None]
    assert (rows, rejects) == ([{"id": n, "shop": shop, "_offset": n} for n, shop in enumerate(shops)], {})


def test_a_reference_may_have_been_soft_deleted(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    extra = record("Extra", x="int")
    registry.add(extra, "extra")
    registry.soft_deleted.add("extra")
    number = registry.add(record(a="Extra"), references=[{"name": "Extra", "subject": "extra", "version": 1}])
    send(topic, [(None, framed(number, record(a=extra), {"a": {"x": 8}}))])
    assert read(tmp_path, topic, "a: { x: int }", avro(registry)) == ([{"a": {"x": 8}}], {})


def test_a_schema_of_only_bytes_takes_the_rest_of_the_message(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    def unprefixed(schema: Any, datum: bytes) -> bytes:
        return b"\0" + registry.add(schema).to_bytes(4) + datum

    # The second would also pass for a length and one byte.
    blobs = [b"", b"\x02a", b"\xff" * 64, b"x" * 20_000]
    values = [unprefixed(schema, blob) for schema in ("bytes", {"type": "bytes"}) for blob in blobs]
    # In a union they do have a length.
    values += [registry.encode(["null", "bytes"], blob) for blob in blobs]
    money = logical("bytes", "decimal", precision=9, scale=0)
    send(topic, [(unprefixed(money, (512 + n).to_bytes(2)), value) for n, value in enumerate(values)])
    rows, rejects = read(tmp_path, topic, "id: int, value: string", avro(registry), KEYED)
    wanted = [{"id": 512 + n, "value": base64.b64encode(blob).decode()} for n, blob in enumerate(blobs * 3)]
    assert (rows, rejects) == (wanted, {})


def test_a_bad_avro_message_harms_no_other(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    schema = record(id="long", name="string")
    good = registry.encode(schema, {"id": 1, "name": "abc"})
    bad = [
        (good[:-1], "do not fit"),
        (good + b"x", "left over"),
        (good[:-1] + b"\xff", "do not fit"),
        (good[:5], "do not fit"),
        (b'{"id": 1}', "not Avro"),
        (framed(999, schema, {"id": 1, "name": ""}), "does not have it"),
        (framed(registry.add({}, schemaType="PROTOBUF"), "long", 1), "PROTOBUF"),
        (framed(registry.add({"type": "nonsense"}), "long", 1), "cannot be used"),
        (registry.encode(record(id="double", name="string"), {"id": 1.5, "name": ""}), "nothing is rounded"),
        (registry.encode(record(id="long"), {"id": 1}), "not null"),
    ]
    rows = [{"id": n, "name": f"n{n}"} for n in range(len(bad) * 20)]
    values = [registry.encode(schema, row) for row in rows]
    for n, (value, _) in enumerate(bad):
        values.insert(n * 20 + 7, value)
    send(topic, [(None, value) for value in values])
    found, rejects = read(tmp_path, topic, "id: int, name: string not null", avro(registry))
    assert found == rows
    assert_says(rejects, {n * 20 + 7: words for n, (_, words) in enumerate(bad)})


def test_a_tombstones_key_may_be_avro_or_text(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    keys = [registry.encode(record("Key", id="int"), {"id": 0}), registry.encode("long", 1), b"2"]
    keys.append(registry.encode(record("Key", other="int"), {"other": 3}))
    rows = [(None, registry.encode(record(id="int", name="string"), {"id": n, "name": "a"})) for n in range(4)]
    send(topic, [*rows, *((key, None) for key in keys)])
    found, rejects = read(tmp_path, topic, "id: int, name: string not null", avro(registry), KEYED)
    assert found == [{"id": 3, "name": "a"}]
    assert_says(rejects, {7: "lacks `id`"})


def test_a_key_column_may_be_only_in_an_avro_key(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    def key(number: int) -> bytes:
        return registry.encode(record("Key", id="int"), {"id": number})

    without = registry.encode(record(name="string"), {"name": "a"})
    with_null = registry.encode(record(id=["null", "int"], name="string"), {"id": None, "name": "b"})
    messages: list[Pair] = [(key(1), without), (registry.encode("long", 2), without), (b"3", without)]
    send(topic, [*messages, (key(4), without), (key(4), None), (None, without), (key(1), with_null)])
    found, rejects = read(tmp_path, topic, "id: int not null, name: string", avro(registry), KEYED)
    assert found == [{"id": 1, "name": "a"}, {"id": 2, "name": "a"}, {"id": 3, "name": "a"}]
    assert_says(rejects, {5: "has no key", 6: "declared `not null`"})
    send(topic, [(key(7), without)])
    found, _ = read(tmp_path, topic, "id: int, name: string", avro(registry), "key: [id, name]")
    assert {"id": None, "name": "b"} in found
    assert {"id": 7, "name": "a"} in found


def test_each_record_of_a_union_at_the_top_is_a_row(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    created, paid = record("shop.Created", id="int", name="string"), record("shop.Paid", of="Created", id="long")
    registry.add(created, "created")
    reference = {"name": "shop.Created", "subject": "created", "version": 1}
    number = registry.add(["null", "shop.Created", paid], references=[reference])
    first = {"id": 1, "name": "a"}
    data = [("shop.Created", first), ("shop.Paid", {"of": first, "id": 2}), None]
    values = [framed(number, ["null", created, paid], datum) for datum in data]
    values += [values[0][:5] + b"\x08", registry.encode([created, "null"], {"id": 3, "name": "c"})]
    send(topic, [(None, value) for value in values])
    rows, rejects = read(tmp_path, topic, "id: int, name: string, of: { name: string }", avro(registry))
    assert rows == [
        first | {"of": None},
        {"id": 2, "name": None, "of": {"name": "a"}},
        {"id": 3, "name": "c", "of": None},
    ]
    assert_says(rejects, {2: "it is null", 3: "no such branch"})
    whole, _ = read(tmp_path, topic, "value: string", avro(registry))
    assert json.loads(whole[0]["value"]) == first


def test_a_decimal_has_its_value_at_any_scale(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    def decimal(**attributes: Any) -> dict[str, Any]:
        return {"type": "bytes", "logicalType": "decimal", **attributes}

    hundreds, two_bytes = decimal(precision=4, scale=-2), {"type": "fixed", "name": "Two", "size": 2}
    connect: dict[str, Any] = {"connect.parameters": {"scale": "1"}}
    # Each column's type, the type whose bytes are the same, its digits, its declared type and its value.
    columns: dict[str, tuple[Any, Any, Any, str, Any]] = {
        "whole": (hundreds, "bytes", b"\x0c", "int", 1200),
        "text": (["null", hundreds], ["null", "bytes"], b"\xf4", "string", "-1200"),
        "small": (decimal(precision=2, scale=4), "bytes", b"\x0c", "decimal(6, 4)", Decimal("0.0012")),
        "wide": (decimal(precision=1000, scale=1), "bytes", b"\x0c", "float", Decimal("1.2")),
        "connect": (decimal(**connect), "bytes", b"\x0c", "decimal(3, 1)", Decimal("1.2")),
        "fixed": (decimal(precision=9, scale=-1) | two_bytes, two_bytes, b"\0\x0c", "int", 120),
        "list": ({"type": "array", "items": hundreds}, {"type": "array", "items": "bytes"}, [b"\1"], "[int]", [100]),
    }
    number = registry.add(record(**{name: column[0] for name, column in columns.items()}))
    as_bytes = record(**{name: column[1] for name, column in columns.items()})
    send(topic, [(None, framed(number, as_bytes, {name: column[2] for name, column in columns.items()}))])
    declared = ", ".join(f"{name}: {column[3]}" for name, column in columns.items())
    row = {name: column[4] for name, column in columns.items()}
    assert read(tmp_path, topic, declared, avro(registry)) == ([row], {})


def test_an_odd_avro_field_harms_only_a_flow_that_reads_it(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    odd = logical("bytes", "decimal", precision=5, scale=127)
    unscaled = {"type": "bytes", "logicalType": "decimal", "precision": 0, "scale": "many"}
    span = {"type": "fixed", "name": "Span", "size": 1}
    inner = record("Inner", n="int", never=logical("long", "timestamp-millis"))
    number = registry.add(record(odd=odd, unscaled=unscaled, span=span | {"logicalType": "duration"}, inner=inner))
    as_bytes = record(odd="bytes", unscaled="bytes", span=span, inner=record("Inner", n="int", never="long"))
    datum = {"odd": b"\1" * 40, "unscaled": b"\1", "span": b"\1", "inner": {"n": 1, "never": 2**63 - 1}}
    send(topic, [(None, framed(number, as_bytes, datum))])
    assert read(tmp_path, topic, "inner: { n: int }", avro(registry)) == ([{"inner": {"n": 1}}], {})
    assert_says(read(tmp_path, topic, "unscaled: float", avro(registry))[1], {0: "scale is not a whole number"})


def test_a_reference_gives_all_its_types_whatever_it_is_called(
    tmp_path: Path, topic: Topic, registry: Registry
) -> None:
    kind = {"type": "enum", "name": "Kind", "symbols": ["A", "B"]}
    address, money = record("lib.Address", kind=kind), record("Money", cents="int")
    registry.add(address, "address")
    registry.add(money, "money")
    references = [{"name": "types.avsc", "subject": subject, "version": 1} for subject in ("address", "money")]
    schema = record("shop.Sale", kind="lib.Kind", to="lib.Address", paid="Money")
    number = registry.add(schema, references=references)
    row = {"kind": "B", "to": {"kind": "A"}, "paid": {"cents": 5}}
    spelt_out = record(kind=kind, to=record("Address", kind="Kind"), paid=money)
    recursive = registry.add(record("Node", next=["null", "Node"]))
    send(topic, [(None, framed(number, spelt_out, row)), (None, framed(recursive, "long", 0))])
    rows, rejects = read(tmp_path, topic, "kind: string, to: { kind: string }, paid: { cents: int }", avro(registry))
    assert rows == [row]
    assert_says(rejects, {1: "`Node` is recursive"})


@pytest.mark.parametrize("kind", ["avro", "debezium"])
def test_a_misspelt_column_is_warned_of(tmp_path: Path, topic: Topic, registry: Registry, kind: str) -> None:
    row = {"id": 1, "amount": 2}
    value = registry.encode(record(id="int", amount="int"), row) if kind == "avro" else change("c", row)
    send(topic, [(None, value)])
    source = topic.connector(BOUNDED, KEYED, avro(registry) if kind == "avro" else DEBEZIUM)
    done = weir.succeed(weir.write_flow(tmp_path, f"source {source} {{ id: int, amuont: int }}"))
    assert "has no field `amuont`" in done.stderr
    assert 'did you mean "amount"?' in done.stderr


def test_a_registry_that_is_away_is_waited_for(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    first, second = registry.encode(record(id="int"), {"id": 1}), registry.encode(record(id="long"), {"id": 2})
    send(topic, [(None, first)])
    with weir.start(weir.write_flow(tmp_path, f"source {topic.connector(avro(registry))} {{ id: int }}")) as running:
        running.until(lambda: running.rows)
        registry.away = True
        send(topic, [(None, second), (None, first)])
        running.until(lambda: "retrying" in running.stderr)
        registry.away = False
        running.until(lambda: len(running.rows) == 3)
        assert running.stop().rows == [{"id": 1}, {"id": 2}, {"id": 1}]


def test_written_avro_is_read_by_another_library(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    declared = """n: int, share: float, ok: bool, name: string, price: decimal(12, 2), day: date, at: timestamp,
        lines: [{ sku: string, sizes: [int] }]"""
    row = {"n": -7, "share": 0.5, "ok": True, "name": "é🙂", "lines": [{"sku": "a", "sizes": [1, None]}, None]}
    spelt = {"price": "-12.34", "day": "2026-01-02", "at": NOON_TEXT}
    flow = weir.write_flow(
        tmp_path, f"source stdin(format: json) {{ {declared} }} | sink {topic.connector(avro(registry))}"
    )
    weir.succeed(flow, stdin=weir.as_lines([row | spelt, {}]))
    full = row | {"price": Decimal("-12.34"), "day": date(2026, 1, 2), "at": NOON}
    found = [registry.decode(value) for _, value in received(topic) if value]
    assert sorted(found, key=lambda one: one["n"] is None) == [full, dict.fromkeys(full)]
    assert list(registry.subjects) == [f"{topic.name}-value"]


@pytest.mark.parametrize("key_format", ["text", "avro"])
def test_a_table_is_written_as_avro_and_reads_back(
    tmp_path: Path, topic: Topic, registry: Registry, key_format: str
) -> None:
    play_board(board(tmp_path, topic.connector(avro(registry), f"key_format: {key_format}")), topic)
    (deleted,) = [key for key, value in received(topic) if key and value is None]
    assert deleted == b"a" if key_format == "text" else registry.decode(deleted) == {"id": "a"}
    assert read(tmp_path, topic, "id: string, n: int", avro(registry), KEYED) == ([{"id": "b", "n": 1}], {})


def test_avro_is_written_once_across_a_crash(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    sales = "param rate = 100000000\nsource generate(sales, rows: 6000, rate: $rate) | running n = count() | select n"
    flow, state = weir.write_flow(tmp_path, f"{sales} | sink {topic.connector(avro(registry))}"), ["--state", "state"]
    crash(flow, "published:2", *state, *OFTEN, *PACED)
    weir.succeed(flow, *state, *OFTEN)
    assert sorted(registry.decode(value)["n"] for _, value in received(topic) if value) == list(range(1, 6001))


def test_a_refusal_by_the_registry_is_explained(tmp_path: Path, topic: Topic, registry: Registry) -> None:
    def attempt(password: str, subject: str) -> weir.Run:
        url = registry.url.replace("//", f"//ann:{password}@")
        return weir.run(board(tmp_path, topic.connector("format: avro", f'registry: "{url}"', f'subject: "{subject}"')))

    registry.login, registry.frozen = "ann:hunter2", {"old"}
    for password, says in [("letmein", "401"), ("hunter2", "incompatible")]:
        done = attempt(password, "old")
        assert (done.code, says in done.stderr, password in done.stderr) == (1, True, False), done.stderr
    assert attempt("hunter2", "new").code == 0


@pytest.mark.parametrize(
    ("flow", "says"),
    [
        ("source KAFKA, format: debezium) { id: int }", "needs a key"),
        ('source KAFKA, registry: "http://127.0.0.1") { id: int }', "means nothing"),
        ('source KAFKA, format: avro, registry: "127.0.0.1") { id: int }', "URL"),
        ('source stdin() { `a b`: int } | sink KAFKA, format: avro, registry: "http://127.0.0.1")', "called `a b`"),
    ],
)
def test_a_wrong_format_argument_is_an_error_in_the_flow(tmp_path: Path, flow: str, says: str) -> None:
    done = weir.command("check", weir.write_flow(tmp_path, flow.replace("KAFKA", 'kafka("t", brokers: "127.0.0.1:1"')))
    assert done.code == 2, done.stderr
    assert says in done.stderr
