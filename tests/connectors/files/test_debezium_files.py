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
        b"NULL",
        b"NULL\r",
    ]
    (tmp_path / "in.jsonl").write_bytes(lines(events))
    done = weir.succeed(weir.write_flow(tmp_path, f"{source()}\n{REJECTS}"))
    assert [row["id"] for row in by_id(done.rows)] == [1, 3]
    rejects = {row["origin"]: row["message"] for row in weir.read_rows(tmp_path / "rejects.jsonl")}
    wanted = {5: "not a change event", 6: "no `op`", 7: "column `id`", 8: "lacks `id`", 9: "placeholder"}
    assert rejects.keys() == {f"in.jsonl:{line}" for line in wanted}
    assert all(words in rejects[f"in.jsonl:{line}"] for line, words in wanted.items()), rejects
    assert not any(word in reason for reason in rejects.values() for word in ("message", "topic")), rejects
    assert rejects["in.jsonl:8"] == "the row lacks `id`, which is part of the key"


def test_a_dump_with_more_than_values_is_rejected_by_its_cause(tmp_path: Path) -> None:
    event = change("c", {"id": 1, "name": "one"})
    causes = [
        (as_json({"topic": "t", "key": '{"id":1}', "payload": event.decode()}), "`kcat -J`"),
        (as_json({"topic": "t", "key": '{"id":1}', "payload": None}), "`kcat -J`"),
        (b'{"id":1}\t' + event, "`print.key=true`"),
        (b"Struct{id=1}\t" + event, "`print.key=true`"),
        (b"null\t" + event, "`print.key=true`"),
        (b'{"id":1}\tnull', "`print.key=true`"),
        (b'{"before":\tnull', "not a change event"),
    ]
    with_tabs = b'{"op":\t"c",\t"after":\t{"id":2,"name":"two"}}'
    (tmp_path / "in.jsonl").write_bytes(lines([*(line for line, _ in causes), with_tabs]))
    assert weir.succeed(weir.write_flow(tmp_path, f"{source()}\n{REJECTS}")).rows == [{"id": 2, "name": "two"}]
    rejects = {row["origin"]: row["message"] for row in weir.read_rows(tmp_path / "rejects.jsonl")}
    for number, (_, cause) in enumerate(causes, 1):
        assert cause in rejects[f"in.jsonl:{number}"]


def test_an_update_to_another_key_leaves_the_old_row(tmp_path: Path) -> None:
    old, new = {"id": 1, "name": "one"}, {"id": 2, "name": "one"}
    (tmp_path / "in.jsonl").write_bytes(lines([change("c", old), change("u", new, before=old)]))
    assert by_id(weir.succeed(weir.write_flow(tmp_path, source())).rows) == [old, new]


def test_a_test_block_can_delete_a_row(tmp_path: Path) -> None:
    text = f"""let rows = {source()}
        rows | sink stdout()
        test "a delete" {{
          given rows = [{{ id: 1, name: "one" }}, {{ id: 2, name: "two" }}, {{ id: 1, _deleted: true }}]
          expect rows = [{{ id: 2, name: "two" }}]
        }}"""
    done = weir.command("test", weir.write_flow(tmp_path, text))
    assert done.code == 0, done.stdout + done.stderr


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


LATE = "has been applied already"


def following(folder: Path, pattern: str) -> Path:
    return weir.write_flow(folder, f'{source(pattern, ", follow: true")} | sink file("out.json", {DEBEZIUM})')


def followed_table(folder: Path) -> list[weir.Row]:
    return replay(weir.read_rows(folder / "out.json"), "id")


def named(key: int, name: str) -> weir.Row:
    return {"id": key, "name": name}


def upsert(key: int, name: str) -> str:
    return change("u", named(key, name)).decode() + "\n"


@pytest.mark.parametrize("batch", [1, 100, 100_000])
@pytest.mark.parametrize("ending", [b"\n", b""], ids=["newline", "no newline"])
def test_followed_files_are_applied_in_name_order(tmp_path: Path, batch: int, ending: bytes) -> None:
    events, table = history(900)
    for number, part in enumerate([events[:700], [], events[700:890], events[890:]]):
        (tmp_path / f"{number}.jsonl").write_bytes(b"\n".join(part) + ending)
    (tmp_path / "4.jsonl").write_text(upsert(99, "last"))
    with weir.start(following(tmp_path, "*.jsonl"), *weir.settings(f"batch.rows={batch}")) as running:
        running.until(lambda: named(99, "last") in followed_table(tmp_path))
        assert LATE not in running.stop().stderr
    assert followed_table(tmp_path) == [*table, named(99, "last")]


def test_later_files_wait_for_half_an_event_across_a_restart(tmp_path: Path) -> None:
    flow, halved = following(tmp_path, "*.jsonl"), upsert(2, "old")
    (tmp_path / "1.jsonl").write_text(upsert(1, "one") + halved[:30])
    (tmp_path / "2.jsonl").write_text(upsert(2, "new") + upsert(3, "three"))
    with weir.start(flow, *STATE, *OFTEN) as running:
        running.until(lambda: "1.jsonl ends in a half-written event" in running.stderr)
        running.stop()
    assert followed_table(tmp_path) == [named(1, "one")]

    with weir.start(flow, *STATE, *OFTEN) as running:
        weir.append(tmp_path / "1.jsonl", halved[30:])
        running.until(lambda: len(followed_table(tmp_path)) == 3)
        assert LATE not in running.stop().stderr
    assert followed_table(tmp_path) == [named(1, "one"), named(2, "new"), named(3, "three")]


def test_an_event_is_applied_once_though_its_newline_comes_later(tmp_path: Path) -> None:
    flow = following(tmp_path, "*.jsonl")
    (tmp_path / "1.jsonl").write_text(upsert(1, "old").rstrip())
    (tmp_path / "2.jsonl").write_text(upsert(1, "new"))
    with weir.start(flow, *STATE, *OFTEN) as running:
        running.until(lambda: followed_table(tmp_path) == [named(1, "new")])
        running.stop()

    weir.append(tmp_path / "1.jsonl", "\n")
    weir.append(tmp_path / "2.jsonl", upsert(2, "two"))
    with weir.start(flow, *STATE, *OFTEN) as running:
        running.until(lambda: len(followed_table(tmp_path)) == 2)
        assert "1.jsonl" not in running.stop().stderr
    assert followed_table(tmp_path) == [named(1, "new"), named(2, "two")]


@pytest.mark.parametrize("rotated", ["app.log.1", "app-1.log", "away.txt"])
def test_a_rotated_file_comes_before_its_successor_with_no_warning(tmp_path: Path, rotated: str) -> None:
    flow, live = following(tmp_path, "app*"), tmp_path / "app.log"
    live.write_text(upsert(1, "first"))
    with weir.start(flow, *STATE, *OFTEN) as running:
        running.until(lambda: followed_table(tmp_path))
        live.rename(tmp_path / rotated)
        weir.append(tmp_path / rotated, upsert(1, "second"))
        live.write_text(upsert(1, "third") + upsert(2, "two"))
        running.until(lambda: len(followed_table(tmp_path)) == 2)
        assert LATE not in running.stop().stderr
    assert followed_table(tmp_path) == [named(1, "third"), named(2, "two")]

    # A rotated file that no longer matches may have been closed by now.
    if rotated.startswith("app"):
        weir.append(tmp_path / rotated, upsert(2, "old"))
    weir.append(live, upsert(2, "new") + upsert(3, "three"))
    with weir.start(flow, *STATE, *OFTEN) as running:
        running.until(lambda: len(followed_table(tmp_path)) == 3)
        assert LATE not in running.stop().stderr
    assert followed_table(tmp_path) == [named(1, "third"), named(2, "new"), named(3, "three")]


@pytest.mark.parametrize("late", ["1.jsonl", "2.jsonl"], ids=["grows", "appears"])
def test_a_later_run_warns_of_a_file_that_comes_too_late(tmp_path: Path, late: str) -> None:
    flow = weir.write_flow(tmp_path, source("*.jsonl"))
    (tmp_path / "1.jsonl").write_text(upsert(1, "first"))
    assert LATE not in weir.succeed(flow, *STATE).stderr
    (tmp_path / "3.jsonl").write_text(upsert(1, "third"))
    assert LATE not in weir.succeed(flow, *STATE).stderr
    # A file that gains no event is not late.
    weir.append(tmp_path / "1.jsonl", "\n")
    weir.append(tmp_path / "3.jsonl", upsert(3, "three"))
    assert LATE not in weir.succeed(flow, *STATE).stderr

    weir.append(tmp_path / late, upsert(1, "second"))
    said = weir.succeed(flow, *STATE).stderr
    assert f"{late} has new events, but 3.jsonl comes after it" in said
    assert said.count(LATE) == 1


@pytest.mark.parametrize("late", ["1.jsonl", "2.jsonl"], ids=["grows", "appears"])
def test_following_warns_once_of_a_file_that_comes_too_late(tmp_path: Path, late: str) -> None:
    (tmp_path / "1.jsonl").write_text(upsert(1, "first"))
    (tmp_path / "3.jsonl").write_text(upsert(1, "third"))
    with weir.start(following(tmp_path, "*.jsonl")) as running:
        running.until(lambda: followed_table(tmp_path) == [named(1, "third")])
        assert LATE not in running.stderr
        weir.append(tmp_path / late, upsert(2, "two"))
        running.until(lambda: len(followed_table(tmp_path)) == 2)
        weir.append(tmp_path / late, upsert(3, "three"))
        running.until(lambda: len(followed_table(tmp_path)) == 3)
        said = running.stop().stderr
    assert f"{late} has new events, but 3.jsonl comes after it" in said
    assert said.count(LATE) == 1


def test_a_file_is_late_though_the_later_one_is_gone(tmp_path: Path) -> None:
    flow = following(tmp_path, "*.jsonl")
    (tmp_path / "3.jsonl").write_text(upsert(3, "three"))
    with weir.start(flow, *STATE, *OFTEN) as running:
        running.until(lambda: followed_table(tmp_path))
        running.stop()

    (tmp_path / "2.jsonl").write_text(upsert(2, "two"))
    (tmp_path / "3.jsonl").unlink()
    with weir.start(flow, *STATE, *OFTEN) as running:
        running.until(lambda: "2.jsonl has new events, but 3.jsonl comes after it" in running.stderr)


@pytest.mark.parametrize("rolling", ["", ", roll_size: 1MiB"], ids=["one file", "parts"])
@pytest.mark.parametrize(("first", "second"), [("json", "debezium"), ("debezium", "json")])
def test_a_sink_cannot_change_between_rows_and_events(tmp_path: Path, first: str, second: str, rolling: str) -> None:
    def run(name: str, key: int) -> weir.Run:
        weir.append(tmp_path / "in.jsonl", weir.as_lines([{"id": key}]))
        text = f'source file("in.jsonl") {{ id: int }} | sink file("out.jsonl", format: {name}{rolling})'
        return weir.run(weir.write_flow(tmp_path, text), *STATE)

    assert run(first, 1).code == 0
    refused = run(second, 2)
    assert (refused.code, "was begun in another format" in refused.stderr) == (1, True), refused.stderr
    assert run(first, 3).code == 0

    rows = [{"id": key} for key in (1, 2, 3)]
    written = [row for path in sorted(tmp_path.glob("out*.jsonl")) for row in weir.read_rows(path)]
    assert written == (rows if first == "json" else [{"before": None, "after": row, "op": "c"} for row in rows])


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
    "text",
    [
        source(),
        f'source file("in.jsonl") {SCHEMA} | sink file("out.jsonl", {DEBEZIUM})',
        f'source file("in.jsonl") {SCHEMA} | sink stdout({DEBEZIUM})',
        f'source file("in.jsonl") {SCHEMA} | sink stdout(format: "debezium")',
    ],
    ids=["source", "sink", "stdout", "quoted"],
)
def test_flink_refuses_lines_of_events(tmp_path: Path, text: str) -> None:
    done = weir.command("compile", weir.write_flow(tmp_path, text), "--to", "flink")
    assert (done.code, done.stdout) == (2, "")
    assert "`format: debezium`" in done.stderr
