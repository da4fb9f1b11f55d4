"""Debezium's events, their special values, and updates that need the row before them, on a real broker."""

import base64
import hashlib
import json
import random
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest

from tests.support import weir
from tests.support.kafka import Topic, compacted
from tests.support.kafka_messages import (
    BOUNDED,
    DEBEZIUM,
    FIRST,
    FUTURE,
    KEYED,
    LAST,
    NOON_DAYS,
    NOON_MILLIS,
    NOON_TEXT,
    PAST,
    REJECTS,
    Pair,
    as_json,
    assert_says,
    board,
    change,
    digits,
    play_board,
    read,
    received,
    send,
    struct,
)
from tests.support.stateful import OFTEN, TOTALS, crash

UNCHANGED = "__debezium_unavailable_value"
BYTES = UNCHANGED.encode()


@pytest.mark.parametrize("enveloped", [True, False])
def test_debezium_gives_the_captured_table(tmp_path: Path, topic: Topic, enveloped: bool) -> None:
    key_schema = struct(id={"type": "int32"}) if enveloped else None
    schema = struct(id={"type": "int32"}, name={"type": "string"}) if enveloped else None
    keys = {n: as_json({"id": n}, key_schema) for n in (1, 2, 3, 4)}
    messages: list[Pair] = [(keys[n], change("r", {"id": n, "name": "old"}, schema)) for n in keys]
    messages += [
        (keys[1], change("u", {"id": 1, "name": 'new "one" 🙂'}, schema)),
        (keys[2], change("d", {"id": 2, "name": None}, schema)),
        (keys[3], None),
        (keys[4], change("d", {"id": 4}, schema)),
        (keys[4], None),
        (keys[4], change("c", {"id": 4, "name": "again"}, schema)),
    ]
    send(topic, messages)
    rows = [{"id": 1, "name": 'new "one" 🙂'}, {"id": 4, "name": "again"}]
    assert read(tmp_path, topic, "id: int, name: string not null", DEBEZIUM, KEYED) == (rows, {})


def test_debeziums_schema_says_how_to_read_decimals_and_times(tmp_path: Path, topic: Topic) -> None:
    money = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "3"}}
    noon = NOON_TEXT
    columns: dict[str, tuple[Any, Any, str, Any]] = {
        "id": ({"type": "int32"}, 1, "int", 1),
        "price": (money, digits(-12340), "decimal(12, 2)", Decimal("-12.34")),
        "prices": ({"type": "array", "items": money}, [digits(500), None], "[decimal(4, 1)]", [Decimal("0.5"), None]),
        "free": ("data.VariableScaleDecimal", {"scale": 1, "value": digits(15)}, "decimal(5, 2)", Decimal("1.5")),
        "day": ("time.Date", NOON_DAYS, "date", "2026-01-02"),
        "ms": ("time.Timestamp", NOON_MILLIS, "timestamp", noon),
        "us": ("time.MicroTimestamp", NOON_MILLIS * 1000, 'timestamp(tz: "+08:00")', "2026-01-02T04:00:00.123Z"),
        "ns": ("time.NanoTimestamp", NOON_MILLIS * 10**6, "timestamp", noon),
        "zoned": ("time.ZonedTimestamp", "2026-01-02T13:00:00.123+01:00", "timestamp", noon),
    }
    kinds = {name: column[0] for name, column in columns.items()}
    schema = struct(
        **{n: {"name": f"io.debezium.{kind}"} if isinstance(kind, str) else kind for n, kind in kinds.items()}
    )
    row = {name: column[1] for name, column in columns.items()}
    send(topic, [(None, change("c", row, schema)), (None, change("c", row | {"price": digits(1)}, schema))])
    declared = ", ".join(f"{name}: {column[2]}" for name, column in columns.items())
    rows, rejects = read(tmp_path, topic, declared, DEBEZIUM, KEYED)
    assert rows == [{name: column[3] for name, column in columns.items()}]
    assert_says(rejects, {1: "nothing is rounded"})


@pytest.mark.parametrize(("option", "doubtful"), [(None, None), ("text", "1234"), ("base64", "-26588.24")])
def test_debezium_without_a_schema_goes_by_the_declared_types(
    tmp_path: Path, topic: Topic, option: str | None, doubtful: str | None
) -> None:
    prices = [1.5, "1234", *([] if option else [digits(-1234), "12.5"])]
    times = {"day": NOON_DAYS, "at": NOON_MILLIS}
    send(topic, [(None, change("c", {"id": n, "price": price, **times})) for n, price in enumerate(prices)])
    declared = "id: int, price: decimal(12, 2), day: date, at: timestamp(unit: ms)"
    rows, rejects = read(
        tmp_path, topic, declared, DEBEZIUM, KEYED, *([f"decimal_strings: {option}"] if option else [])
    )
    assert [row["price"] for row in rows] == list(
        map(Decimal, ["1.5", *([doubtful] if doubtful else ["-12.34", "12.5"])])
    )
    assert {(row["day"], row["at"]) for row in rows} == {("2026-01-02", NOON_TEXT)}
    assert_says(rejects, {} if option else {1: "decimal_strings"})


def test_a_bad_change_event_harms_no_other(tmp_path: Path, topic: Topic) -> None:
    bad: list[tuple[Pair, str]] = [
        ((None, b'{"op": "c", "after": {"id"'), "not a change event"),
        ((None, b'{"id": 1}'), "no `op`"),
        ((None, change("c", None)), "no `after`"),
        ((None, change("t", None)), "truncated"),
        ((None, change("c", {"id": "one"})), "not of type int"),
        ((None, change("d", {"other": 0})), "lacks `id`"),
        ((b'{"other": 0}', None), "lacks `id`"),
    ]
    send(topic, [pair for n, (one, _) in enumerate(bad) for pair in [(None, change("c", {"id": n})), one]])
    rows, rejects = read(tmp_path, topic, "id: int", DEBEZIUM, KEYED)
    assert rows == [{"id": n} for n in range(len(bad))]
    assert_says(rejects, {2 * n + 1: words for n, (_, words) in enumerate(bad)})


def test_a_table_is_written_as_debezium_and_reads_back(tmp_path: Path, topic: Topic) -> None:
    play_board(board(tmp_path, topic.connector(DEBEZIUM)), topic)
    events = [value and json.loads(value) for key, value in received(topic) if key == b'{"id":"a"}']
    assert events[0] == {"before": None, "after": {"id": "a", "n": 1}, "op": "c"}
    assert (events[1]["op"], events[1]["before"]["id"], events[1]["after"], events[2:]) == ("d", "a", None, [None])
    assert read(tmp_path, topic, "id: string, n: int", DEBEZIUM, KEYED) == ([{"id": "b", "n": 1}], {})


def test_the_placeholder_gives_the_old_value_in_every_spelling(tmp_path: Path, topic: Topic) -> None:
    # Each column's declared type, its value, and its placeholder.
    columns: dict[str, tuple[str, Any, Any]] = {
        "text": ("string not null", "long", UNCHANGED),
        "bytes": ("string", "AAE=", base64.b64encode(BYTES).decode()),
        "hex": ("string", "0001", BYTES.hex()),
        "texts": ("[string]", ["a", None], [UNCHANGED]),
        "blobs": ("[string]", ["AAE="], [base64.b64encode(BYTES).decode()]),
        "ints": ("[int]", [1, 2], list(BYTES)),
        "uuids": ("[string]", ["0"], [str(uuid.UUID(bytes=hashlib.md5(BYTES).digest(), version=3))]),
        "hstore": ("string", '{"a":"b"}', json.dumps({UNCHANGED: UNCHANGED}, separators=(",", ":"))),
        "map": ("{ a: string not null }", {"a": "b"}, {UNCHANGED: UNCHANGED}),
    }
    old = {name: column[1] for name, column in columns.items()}
    placeholders = {name: column[2] for name, column in columns.items()}
    lookalike = old | {"text": UNCHANGED + " ", "texts": [UNCHANGED, "a"], "ints": list(BYTES[:-1])}
    events = [
        change("r", {"id": 1, "n": 0} | old),
        change("u", {"id": 1, "n": 1} | placeholders),
        change("u", {"id": 1, "n": 2} | placeholders, before={"id": 1, "text": "", "texts": None, "ints": list(BYTES)}),
        change("u", {"id": 2, "n": 3} | placeholders, before={"id": 2, "n": 0} | old),
        change("u", {"id": 3, "n": 4} | lookalike),
        change("u", {"id": 4, "n": 5} | old | {"unread": UNCHANGED}),
        change("u", {"id": 5, "n": 6} | old | {"ints": list(BYTES)}),
    ]
    send(topic, [(None, event) for event in events])
    declared = ", ".join(f"{name}: {column[0]}" for name, column in columns.items())
    rows, rejects = read(tmp_path, topic, f"_offset: int, id: int, n: int, {declared}", DEBEZIUM, KEYED)
    wanted = [old, old, lookalike, old]
    assert rows == [{"_offset": n + 2, "id": n + 1, "n": n + 2} | row for n, row in enumerate(wanted)]
    assert_says(rejects, {6: "column `ints` holds Debezium's placeholder"})


class History:
    """Random changes to a few rows, with the table and the rejected offsets that they must give."""

    def __init__(self) -> None:
        self.chance = random.Random(5)
        self.table: dict[int, weir.Row] = {}
        self.rejected: list[int] = []
        self.count = 0

    def more(self, count: int) -> list[Pair]:
        return [self.next() for _ in range(count)]

    def next(self) -> Pair:
        offset, number = self.count, self.chance.randrange(40)
        self.count += 1
        key = json.dumps({"id": number}).encode()
        if self.chance.random() < 0.1:
            self.table.pop(number, None)
            return key, self.chance.choice([None, change("d", {"id": number})])
        fresh = {"body": self.chance.choice([f"body {offset}", None]), "tags": [f"tag {offset}"]}
        kept = {
            name: value for name, value in [("body", UNCHANGED), ("tags", [UNCHANGED])] if self.chance.random() < 0.6
        }
        row = {"id": number, "n": offset} | fresh
        if kept and number not in self.table:
            self.rejected.append(offset)
        else:
            self.table[number] = row | {name: self.table[number][name] for name in kept}
        return key, change("u", row | kept)


@pytest.mark.parametrize(
    "settings",
    [("batch.rows=1", "threads=1"), ("batch.rows=37", "state.memory=1B"), ("threads=3",)],
    ids=" ".join,
)
def test_old_values_are_kept_across_batches_and_restarts(tmp_path: Path, topic: Topic, settings: tuple[str]) -> None:
    source = f"source {topic.connector(BOUNDED, DEBEZIUM, KEYED)} {{ id: int, n: int, body: string, tags: [string] }}"
    flow = weir.write_flow(tmp_path, f'{source} | sink file("out.jsonl", emit: changes)\n{REJECTS}')
    flags, history = ["--state", "state", *OFTEN, *weir.settings(*settings)], History()
    for count, crashes in [(200, False), (200, True), (20 if "batch.rows=1" in settings else 3000, False)]:
        send(topic, history.more(count))
        if crashes:
            crash(flow, "committed:1", *flags)
        weir.succeed(flow, *flags)
        table = weir.table(weir.read_rows(tmp_path / "out.jsonl"), "id")
        assert table == [history.table[number] for number in sorted(history.table)]
    rejects = weir.read_rows(tmp_path / "rejects.jsonl")
    assert [int(row["origin"].rpartition("/")[2]) for row in rejects] == history.rejected


def test_a_placeholder_with_no_old_value_stops_a_flow_without_rejects(tmp_path: Path, topic: Topic) -> None:
    send(topic, [(None, change("u", {"id": 1, "body": UNCHANGED}))])
    source = f"source {topic.connector(BOUNDED, DEBEZIUM, KEYED)} {{ id: int, body: string }}"
    done = weir.run(weir.write_flow(tmp_path, source))
    assert (done.code, done.rows) == (1, [])
    assert f"{topic.name}/0/0" in done.stderr
    assert "REPLICA IDENTITY FULL" in done.stderr


@pytest.mark.parametrize("enveloped", [True, False])
def test_infinity_is_the_last_time_in_any_zone(tmp_path: Path, topic: Topic, enveloped: bool) -> None:
    # Each column's type in Debezium, its declared type, and its two infinities.
    columns: dict[str, tuple[str, str, Any, Any]] = {
        "us": ("MicroTimestamp", 'timestamp(unit: us, tz: "-08:00")', FUTURE, PAST),
        "ms": ("Timestamp", 'timestamp(unit: ms, tz: "+08:00")', FUTURE // 1000, PAST // 1000),
        "ns": ("NanoTimestamp", "timestamp(unit: ns)", FUTURE, PAST),
        "zoned": ("ZonedTimestamp", "timestamp", "infinity", "-infinity"),
        "iso": ("IsoTimestamp", "timestamp", "+294247-01-10T04:00:25.2Z", "-290308-12-21T19:59:27.6Z"),
        "day": ("Date", "date", -2147472692, -2147472691),
    }
    schema = struct(**{name: {"name": f"io.debezium.time.{column[0]}"} for name, column in columns.items()})
    rows = [{"id": side} | {name: column[side] for name, column in columns.items()} for side in (2, 3)]
    send(topic, [(None, change("c", row, schema if enveloped else None)) for row in rows])
    declared = ", ".join(f"{name}: {column[1]}" for name, column in columns.items())
    wanted = [{"id": n} | dict.fromkeys(columns, end) | {"day": end[:10]} for n, end in [(2, LAST), (3, FIRST)]]
    assert read(tmp_path, topic, f"id: int, {declared}", DEBEZIUM, KEYED) == (wanted, {})


def test_a_date_of_the_first_century_is_read(tmp_path: Path, topic: Topic) -> None:
    send(topic, [(None, change("c", {"id": 1, "counted": -719162, "spelt": "0001-01-01"}))])
    rows = [{"id": 1, "counted": "0001-01-01", "spelt": "0001-01-01"}]
    assert read(tmp_path, topic, "id: int, counted: date, spelt: date", DEBEZIUM, KEYED) == (rows, {})


def test_an_iso_time_is_on_the_wall_clock_of_its_column(tmp_path: Path, topic: Topic) -> None:
    iso, iso_date = {"name": "io.debezium.time.IsoTimestamp"}, {"name": "io.debezium.time.IsoDate"}
    row = {"id": 1, "at": NOON_TEXT, "text": NOON_TEXT, "day": "2026-01-02Z", "start": "2026-01-02Z"}
    send(topic, [(None, change("c", row, struct(at=iso, text=iso, day=iso_date, start=iso_date)))])
    declared = 'id: int, at: timestamp(tz: "+08:00"), text: string, day: date, start: timestamp(tz: "+08:00")'
    wanted = row | {"at": "2026-01-02T04:00:00.123Z", "day": "2026-01-02", "start": "2026-01-01T16:00:00Z"}
    assert read(tmp_path, topic, declared, DEBEZIUM, KEYED) == ([wanted], {})


def test_a_row_without_its_key_column_takes_it_from_the_message(tmp_path: Path, topic: Topic) -> None:
    events: list[Pair] = [(b'{"id":%d}' % n, change("c", {"x": n})) for n in (1, 2, 3)]
    deletes: list[Pair] = [(b'{"id":1}', change("d", {"x": 1})), (b'{"id":3}', change("d", None))]
    send(topic, [*events, *deletes, (None, change("d", None))])
    send(topic, [(b'{"id":4}', change("c", {"id": 4})), (b'{"id":4}', change("d", {"id": None}))])
    rows, rejects = read(tmp_path, topic, "id: int, x: int", DEBEZIUM, KEYED)
    assert rows == [{"id": 2, "x": 2}]
    assert_says(rejects, {5: "lacks `id`"})


def replayed(topic: Topic) -> tuple[list[weir.Row], set[str]]:
    """The table of a reader that takes back each `before` and adds each `after`, and the kinds of event that it met."""
    table: dict[bytes | None, weir.Row] = {}
    ops, messages = set(), iter(received(topic))
    for key, value in messages:
        assert value is not None, "a tombstone came without a delete"
        (event,) = weir.json_lines(value.decode())
        assert event["before"] == table.pop(key, None), event
        assert event["op"] == ("d" if event["after"] is None else "c" if event["before"] is None else "u")
        if event["after"] is None:
            assert next(messages) == (key, None)
        else:
            table[key] = event["after"]
        ops.add(event["op"])
    return list(table.values()), ops


# Each table, and the sink's own arguments. The last one's rows change their keys, and share them.
CHANGING_TABLES = {
    "by key": (f"{TOTALS} | filter n % 3 != 0", []),
    "by rank": (f"{TOTALS} | topN 5 by total, user_id | filter n % 3 != 0", []),
    "rekeyed": (TOTALS, ["key: [n]"]),
}


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("name", CHANGING_TABLES)
def test_an_update_is_written_with_the_row_before_it(tmp_path: Path, topic: Topic, name: str, is_stored: bool) -> None:
    table, arguments = CHANGING_TABLES[name]
    sales = "param rate = 100000000\nlet sales = source generate(sales, rows: 600, keys: 30, rate: $rate, seed: 7)"
    upserts = topic.broker.topic()
    weir.succeed(weir.write_flow(tmp_path, f"{sales}\n{table} | sink {upserts.connector(*arguments)}"))
    flow = weir.write_flow(tmp_path, f"{sales}\n{table} | sink {topic.connector(DEBEZIUM, *arguments)}")
    flags = weir.settings("batch.rows=7")
    if is_stored:
        flags += ["--state", "state", *OFTEN]
        for point in ("committed:2", "published:2", "written:2"):
            crash(flow, point, *flags, "--param", "rate=50")
    weir.succeed(flow, *flags, "--param", "rate=1000")
    rows, ops = replayed(topic)
    assert weir.bag(rows) == weir.bag(compacted(upserts.messages()).values())
    # With `--state`, what changes between two checkpoints is netted, so any one kind may not show.
    assert is_stored or ops == {"c", "u", "d"}


def test_a_key_that_comes_back_after_its_ttl_is_deleted_first_or_warned_of(tmp_path: Path, topic: Topic) -> None:
    sales = "source generate(sales, rows: 600, keys: 30, seed: 7) | watermark ts - 2s"
    table = f"{sales} | keyBy user_id | reduce n = count() with (ttl: 10ms) | filter n > 0"

    def flow(*arguments: str) -> Path:
        return weir.write_flow(tmp_path, f"{table} | sink {topic.connector(*arguments)}")

    assert "is sent as a second insert" in weir.command("check", flow(DEBEZIUM)).stderr
    for arguments in [(), (DEBEZIUM, "expire: keep")]:
        assert "warning" not in weir.command("check", flow(*arguments)).stderr
    weir.succeed(flow(DEBEZIUM, "expire: delete"), "--set", "batch.rows=7")
    assert "d" in replayed(topic)[1]
