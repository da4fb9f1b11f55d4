"""Debezium's events as lines of a file or a pipe, read as a table and written from one."""

import gzip
import json
import signal
from pathlib import Path
from random import Random
from typing import Any

import pytest

from tests.support import weir
from tests.support.kafka import Topic
from tests.support.kafka_messages import BOUNDED, DEBEZIUM, KEYED, as_json, change, send, struct
from tests.support.stateful import OFTEN, crash

SCHEMA = "{ id: int, name: string }"
REJECTS = 'rejects | select origin, message | sink file("rejects.jsonl")'
UNCHANGED = "__debezium_unavailable_value"
STATE = ["--state", "state"]


def source(path: str = "in.jsonl", more: str = "") -> str:
    return f'source file("{path}", {DEBEZIUM}, {KEYED}{more}) {SCHEMA}'


def lines(events: list[bytes]) -> bytes:
    return b"".join(event + b"\n" for event in events)


def by_id(rows: list[weir.Row]) -> list[weir.Row]:
    return sorted(rows, key=lambda row: row["id"])


def history(count: int, schema: Any = None) -> tuple[list[bytes], list[weir.Row]]:
    """Random inserts, updates and deletes, and the table that they leave."""
    chance, events = Random(1), []
    table: dict[int, weir.Row] = {}
    for step in range(count):
        key = chance.randrange(40)
        if key in table and chance.random() < 0.3:
            events.append(change("d", table.pop(key), schema))
        elif key in table and chance.random() < 0.2:
            events.append(change("u", {"id": key, "name": UNCHANGED}, schema))
        else:
            op = "u" if key in table else "c"
            table[key] = {"id": key, "name": f"step {step}"}
            events.append(change(op, table[key], schema))
    return events, by_id(list(table.values()))


def replay(events: list[weir.Row], key: str) -> list[weir.Row]:
    """The table that the events leave. Each must carry exactly the row that it replaces."""
    table: dict[Any, weir.Row] = {}
    for event in events:
        before, after = event["before"], event["after"]
        assert event["op"] == ("c" if before is None else "d" if after is None else "u")
        assert table.pop((before or after)[key], None) == before
        if after is not None:
            table[after[key]] = after
    return [table[name] for name in sorted(table)]


@pytest.mark.parametrize("batch", [1, 7, 100_000])
@pytest.mark.parametrize("schema", [None, struct(id={"type": "int32"}, name={"type": "string"})])
def test_a_file_gives_the_captured_table(tmp_path: Path, batch: int, schema: Any) -> None:
    events, table = history(600, schema)
    (tmp_path / "in.jsonl").write_bytes(lines(events))
    done = weir.succeed(weir.write_flow(tmp_path, source()), *weir.settings(f"batch.rows={batch}"))
    assert by_id(done.rows) == table


def test_the_same_events_give_the_same_table_from_a_file_a_pipe_and_a_topic(tmp_path: Path, topic: Topic) -> None:
    events, table = history(300)
    (tmp_path / "in.jsonl").write_bytes(lines(events))
    send(topic, [(None, event) for event in events])
    for start in [
        source(),
        f"source stdin({DEBEZIUM}, {KEYED}) {SCHEMA}",
        f"source {topic.connector(BOUNDED, DEBEZIUM, KEYED)} {SCHEMA}",
    ]:
        flow = weir.write_flow(tmp_path, f"{start} | sink stdout(emit: final)")
        assert by_id(weir.succeed(flow, stdin=lines(events).decode()).rows) == table


def test_the_files_of_a_glob_are_one_history_though_some_are_compressed(tmp_path: Path) -> None:
    events, table = history(300)
    (tmp_path / "part-1.log.gz").write_bytes(gzip.compress(lines(events[:200])))
    (tmp_path / "part-2.log").write_bytes(lines(events[200:]).replace(b"\n", b"\r\n").rstrip())
    assert by_id(weir.succeed(weir.write_flow(tmp_path, source("part-*"))).rows) == table


def test_a_bad_line_is_a_reject_and_a_tombstone_is_passed_over(tmp_path: Path) -> None:
    events = [
        change("c", {"id": 1, "name": "one"}),
        b"null",
        b"",
        b'{"schema": null, "payload": null}',
        b"{broken",
        as_json({"id": 2}),
        change("c", {"id": "two"}),
        change("c", {"name": "no key"}),
        change("u", {"id": 9, "name": UNCHANGED}),
        change("c", {"id": 3, "name": "three"}),
    ]
    (tmp_path / "in.jsonl").write_bytes(lines(events))
    done = weir.succeed(weir.write_flow(tmp_path, f"{source()}\n{REJECTS}"))
    assert [row["id"] for row in by_id(done.rows)] == [1, 3]
    rejects = {row["origin"]: row["message"] for row in weir.read_rows(tmp_path / "rejects.jsonl")}
    wanted = {5: "not a change event", 6: "no `op`", 7: "column `id`", 8: "lacks `id`", 9: "placeholder"}
    assert rejects.keys() == {f"in.jsonl:{line}" for line in wanted}
    assert all(words in rejects[f"in.jsonl:{line}"] for line, words in wanted.items()), rejects


def test_a_followed_file_goes_on_after_a_kill(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, f'{source(more=", follow: true")} | sink file("out.jsonl", {DEBEZIUM})')

    def follow(written: int, count: int) -> None:
        events, table = history(count)
        weir.append(tmp_path / "in.jsonl", lines(events[written:]).decode())
        with weir.start(flow, *STATE, *OFTEN) as running:
            running.until(lambda: replay(weir.read_rows(tmp_path / "out.jsonl"), "id") == table)
            running.stop(signal.SIGKILL)

    for written in (0, 200, 400):
        follow(written, written + 200)


TOTALS = """param rate = 100000000
source generate(sales, rows: 6000, keys: 2500, rate: $rate) | keyBy user_id | reduce n = count() | filter n != 3"""


def totals(folder: Path) -> list[weir.Row]:
    return sorted(weir.succeed(weir.write_flow(folder, TOTALS)).rows, key=lambda row: row["user_id"])


@pytest.mark.parametrize("batch", [50, 3000])
def test_a_table_is_written_as_events_with_the_rows_that_they_replace(tmp_path: Path, batch: int) -> None:
    sinks = [f"stdout({DEBEZIUM})", f'file("out.jsonl", {DEBEZIUM})', f'file("p.jsonl", {DEBEZIUM}, roll_size: 20KiB)']
    flags = weir.settings(f"batch.rows={batch}")
    runs = [weir.succeed(weir.write_flow(tmp_path, f"{TOTALS} | sink {sink}"), *flags) for sink in sinks]
    in_parts = [event for part in sorted(tmp_path.glob("p-*.jsonl")) for event in weir.read_rows(part)]
    wanted = totals(tmp_path)
    for events in (runs[0].rows, weir.read_rows(tmp_path / "out.jsonl"), in_parts):
        assert {event["op"] for event in events} == {"c", "u", "d"}
        assert replay(events, "user_id") == wanted

    back = f'source file("out.jsonl", {DEBEZIUM}, key: [user_id]) {{ user_id: string, n: int }}'
    assert weir.bag(weir.succeed(weir.write_flow(tmp_path, back)).rows) == weir.bag(wanted)


@pytest.mark.parametrize("step", ["committed", "published"])
def test_a_crash_leaves_each_event_once(tmp_path: Path, step: str) -> None:
    flow = weir.write_flow(tmp_path, f'{TOTALS} | sink file("out.jsonl", {DEBEZIUM})')
    crash(flow, f"{step}:4", *STATE, *OFTEN, "--param", "rate=200")
    weir.succeed(flow, *STATE)
    assert replay(weir.read_rows(tmp_path / "out.jsonl"), "user_id") == totals(tmp_path)


def test_decimals_are_read_as_the_source_says(tmp_path: Path) -> None:
    (tmp_path / "in.jsonl").write_bytes(change("c", {"id": 1, "price": "BNI="}))
    text = f'source file("in.jsonl", {DEBEZIUM}, {KEYED}, decimal_strings: base64) {{ id: int, price: decimal(6, 2) }}'
    assert json.loads(weir.succeed(weir.write_flow(tmp_path, text)).stdout) == {"id": 1, "price": 12.34}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'source file("in.jsonl", {DEBEZIUM}) {SCHEMA}', "needs a key"),
        (f"source stdin({DEBEZIUM}) {SCHEMA}", "needs a key"),
        (f'source file("in.jsonl", {DEBEZIUM}, {KEYED})', "needs a schema"),
        (source(more=', delimiter: ";"'), "`delimiter:` means nothing"),
        (source(more=', encoding: "gbk"'), "`encoding:` means nothing"),
        (f'source file("in.jsonl", decimal_strings: text) {SCHEMA}', "`decimal_strings:` means nothing"),
    ],
)
def test_what_does_not_go_with_the_format_is_refused(tmp_path: Path, text: str, words: str) -> None:
    done = weir.command("check", weir.write_flow(tmp_path, text))
    assert done.code == 2
    assert words in done.stderr


@pytest.mark.parametrize(
    "text", [source(), f'source file("in.jsonl") {SCHEMA} | sink file("out.jsonl", {DEBEZIUM})'], ids=["source", "sink"]
)
def test_flink_refuses_a_file_of_events(tmp_path: Path, text: str) -> None:
    done = weir.command("compile", weir.write_flow(tmp_path, text), "--to", "flink")
    assert (done.code, done.stdout) == (2, "")
    assert "`format: debezium`" in done.stderr
