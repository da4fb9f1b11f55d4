"""Keys, tombstones and Kafka Connect's envelope in topics of JSON and CSV, on a real broker."""

import json
import math
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.kafka import Topic
from tests.support.kafka_flows import failure
from tests.support.kafka_messages import (
    BOUNDED,
    CONNECT_DECLARED,
    CONNECT_MESSAGE,
    CONNECT_ROW,
    EMPTY_ENVELOPES,
    KEY_SPELLINGS,
    KEYED,
    NOON_DAYS,
    OMITTED_NULLS,
    STATED_NULLS,
    Pair,
    as_json,
    assert_says,
    read,
    send,
    struct,
)

# Strings that are keys in their own right, though they look like the spellings of others.
LOOKALIKES = ['"a"', '{"id":"a"}', '{"other":1}', "Struct{id=a}", "\0a"]


@pytest.mark.parametrize("is_in_value", [True, False])
def test_a_key_is_read_in_every_spelling(tmp_path: Path, topic: Topic, is_in_value: bool) -> None:
    messages: list[Pair] = []
    for n, spell in enumerate(KEY_SPELLINGS):
        for name in (f"kept {n}", f"gone, {n}"):
            messages.append((spell(name), as_json({"id": name, "x": n} if is_in_value else {"x": n})))
        messages.append((spell(f"gone, {n}"), None))
    send(topic, messages)
    rows = [{"x": n, "id": f"kept {n}"} for n in range(len(KEY_SPELLINGS))]
    assert read(tmp_path, topic, "x: int, id: string not null", KEYED) == (rows, {})


def test_keys_of_other_types_and_of_several_columns_are_read(tmp_path: Path, topic: Topic) -> None:
    schema = struct(id={"type": "int32"}, day={"name": "org.apache.kafka.connect.data.Date"})
    keys = [
        b'{"day":"2026-01-02","id":"0"}',
        b"Struct{id=1,day=2026-01-02}",
        as_json({"id": 2, "day": NOON_DAYS}, schema),
    ]
    send(topic, [(key, as_json({"x": n})) for n, key in enumerate(keys)])
    declared = "id: int, day: date, x: int"
    rows = [{"id": n, "day": "2026-01-02", "x": n} for n in range(3)]
    assert read(tmp_path, topic, declared, "key: [id, day]") == (rows, {})
    send(topic, [(key, None) for key in keys])
    assert read(tmp_path, topic, declared, "key: [id, day]") == ([], {})


@pytest.mark.parametrize("count", range(2, len(STATED_NULLS) + 1))
def test_a_null_that_the_value_states_is_not_filled(tmp_path: Path, topic: Topic, count: int) -> None:
    send(topic, STATED_NULLS[:count])
    rows, rejects = read(tmp_path, topic, "id: string, x: int", KEYED)
    assert ({row["id"]: row["x"] for row in rows}, rejects) == ({"tenant1": 1, None: count}, {})


def test_a_value_may_omit_the_null_of_some_key_columns(tmp_path: Path, topic: Topic) -> None:
    send(topic, [*OMITTED_NULLS, (b"u9", b"{}"), (b'{"u":"u9"}', b"{}")])
    rows, rejects = read(tmp_path, topic, "u: string, c: string", "key: [u, c]")
    assert weir.bag(rows) == weir.bag([{"u": f"u{n}", "c": "x" if n >= 4 else None} for n in range(6)])
    assert_says(rejects, {6: "the row lacks `u`", 7: "the row lacks `c`"})
    _, rejects = read(tmp_path, topic, "u: string, c: string not null", "key: [u, c]")
    assert_says(rejects, dict.fromkeys(range(4), "declared `not null`") | {6: "lacks `u`", 7: "lacks `c`"})


def test_an_empty_cell_of_csv_is_filled_from_the_key(tmp_path: Path, topic: Topic) -> None:
    send(topic, [(b"1", b",a"), (b'"2"', b",b"), (b"9", b"3,c"), (None, b",d")])
    rows, rejects = read(tmp_path, topic, "id: int, x: string", KEYED, "format: csv")
    assert ({row["x"]: row["id"] for row in rows}, rejects) == ({"a": 1, "b": 2, "c": 3, "d": None}, {})


def test_a_key_that_names_no_row_is_rejected(tmp_path: Path, topic: Topic) -> None:
    bad: list[tuple[Pair, str]] = [
        ((b'{"other":"a"}', None), "lacks `id`"),
        ((b"Struct{other=a}", None), "lacks `id`"),
        ((b"Struct{id=a,b=c}", None), "more than the key's columns"),
        ((b"\0\0\0\0\x01\x02a", None), "binary, or Avro"),
        ((b"\0\0\0\0\x01\xff", None), "binary, or Avro"),
        ((as_json({"other": "a"}, struct(other={})), None), "lacks `id`"),
        ((b'{"other":"a"}', b'{"x":2}'), "the message's key cannot be read"),
        ((None, b'{"x":2}'), "has no key"),
    ]
    stated_null: Pair = (b'{"other":"a"}', b'{"id":null,"x":3}')
    send(topic, [*(pair for pair, _ in bad), (b"a", b'{"x":1}'), stated_null, *(pair for pair, _ in bad)])
    rows, rejects = read(tmp_path, topic, "id: string, x: int", KEYED)
    assert weir.bag(rows) == weir.bag([{"id": "a", "x": 1}, {"id": None, "x": 3}])
    assert_says(rejects, {n + later: words for n, (_, words) in enumerate(bad) for later in (0, len(bad) + 2)})
    _, rejects = read(tmp_path, topic, "id: string not null, x: int", KEYED)
    assert "declared `not null`" in rejects[len(bad) + 1]


@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_a_string_that_looks_like_json_deletes_its_own_row(tmp_path: Path, topic: Topic, batch_rows: int) -> None:
    rows: list[Pair] = [(name.encode(), as_json({"id": name})) for name in [*LOOKALIKES, "a"]]
    send(topic, [*rows, *((name.encode(), None) for name in LOOKALIKES)])
    flow = weir.write_flow(tmp_path, f"source {topic.connector(BOUNDED, KEYED)} {{ id: string }}")
    assert weir.succeed(flow, "--set", f"batch.rows={batch_rows}").rows == [{"id": "a"}]


def test_keys_can_be_declared_plain_text(tmp_path: Path, topic: Topic) -> None:
    send(topic, [(b"a", b"{}"), *((name.encode(), None) for name in LOOKALIKES), (b'"b"', b"{}")])
    assert read(tmp_path, topic, "id: string", KEYED, "key_format: text") == ([{"id": '"b"'}, {"id": "a"}], {})


def test_a_tombstone_that_is_sent_twice_needs_plain_text_keys(tmp_path: Path, topic: Topic) -> None:
    send(topic, [(b"a", b'{"id":"a"}'), (b'"a"', as_json({"id": '"a"'})), (b'"a"', None), (b'"a"', None)])
    assert read(tmp_path, topic, "id: string", KEYED) == ([], {})
    assert read(tmp_path, topic, "id: string", KEYED, "key_format: text") == ([{"id": "a"}], {})


def test_a_tombstone_that_spells_no_key_says_how_to_go_on(tmp_path: Path, topic: Topic) -> None:
    send(topic, [(b'{"x":1}', None)])
    message = failure(weir.write_flow(tmp_path, f"source {topic.connector(BOUNDED, KEYED)} {{ id: string }}"))
    assert "add `key_format: text`" in message
    assert "add a pipeline: rejects" in message


def test_a_row_in_connects_envelope_is_read_by_its_schema(tmp_path: Path, topic: Topic) -> None:
    bare = dict.fromkeys(CONNECT_ROW) | {"n": 2, "payload": "x"}
    text = as_json("x", struct(payload={}))
    not_json = as_json({"n": math.nan}, struct(n={}, payload={}))
    send(topic, [(None, value) for value in (CONNECT_MESSAGE, as_json({"schema": "v1", **bare}), text, not_json)])
    rows, rejects = read(tmp_path, topic, CONNECT_DECLARED)
    assert rows == [CONNECT_ROW, bare]
    assert_says(rejects, {2: "the envelope's payload", 3: "the envelope is not JSON"})


def test_a_flow_may_declare_the_envelope_itself(tmp_path: Path, topic: Topic) -> None:
    send(topic, [(None, as_json({"id": 1}, struct(id={"type": "int32"})))])
    assert read(tmp_path, topic, "payload: { id: int }") == ([{"payload": {"id": 1}}], {})
    assert read(tmp_path, topic, "payload: { id: int }, x: int") == ([{"payload": {"id": 1}, "x": None}], {})


def test_a_row_with_nan_may_look_like_an_envelope(tmp_path: Path, topic: Topic) -> None:
    values = [
        b'{"schema":"s","payload":NaN,"id":0}',
        b'{"payload":NaN,"schema":"s","id":1}',
        b'{"schema":{},"payload":-Infinity,"id":2}',
        b'{"schema":"s","payload":NaN}',
        b'{"schema":"s","payload":oops}',
    ]
    send(topic, [(None, value) for value in values])
    rows, rejects = read(tmp_path, topic, "id: int")
    assert rows == [{"id": 0}, {"id": 1}, {"id": 2}, {"id": None}]
    assert (list(rejects), "envelope" in rejects[4]) == ([4], False)


def test_an_empty_envelope_is_a_row_if_the_flow_declares_the_envelope(tmp_path: Path, topic: Topic) -> None:
    send(topic, [(b"a", b"{}"), (b"a", EMPTY_ENVELOPES[0])])
    keyed = "key: [_key]"
    assert read(tmp_path, topic, "_key: string, payload: string", keyed) == ([{"_key": "a", "payload": None}], {})
    for declared in ("_key: string", "_key: string, x: int", "_key: string, payload: string, x: int"):
        assert read(tmp_path, topic, declared, keyed) == ([], {})


def test_an_envelope_with_nothing_in_it_is_a_tombstone(tmp_path: Path, topic: Topic) -> None:
    rows: list[Pair] = [(b"%d" % n, json.dumps({"schema": None, "payload": {"id": n}}).encode()) for n in range(4)]
    send(topic, [*rows, *((b"%d" % n, empty) for n, empty in enumerate(EMPTY_ENVELOPES))])
    assert read(tmp_path, topic, "id: int", KEYED) == ([{"id": 3}], {})


def test_columns_that_the_messages_lack_are_warned_of(tmp_path: Path, topic: Topic) -> None:
    def warnings(declared: str, *arguments: str) -> str:
        source = f"source {topic.connector(BOUNDED, *arguments)} {{ {declared} }}"
        return weir.succeed(weir.write_flow(tmp_path, source), "--set", "batch.rows=1").stderr

    row = {"amount": 1, "shop": {"city": "a"}}
    send(topic, [(b"1", json.dumps(row, indent=2).encode()), (b"2", as_json(row, struct(amount={})))])
    assert warnings("amuont: int").count(f"the topic `{topic.name}` has no field `amuont`") == 1
    assert 'did you mean "city"?' in warnings("shop: { citty: string }")
    assert "none of the declared columns" in warnings("price: int")
    assert "warning" not in warnings("id: int, amount: int, note: string", KEYED)
