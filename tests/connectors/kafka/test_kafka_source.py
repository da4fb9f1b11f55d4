"""The Kafka source against a real broker on loopback: partitions, offsets, watermarks and groups."""

import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.kafka import PARTITIONS, Broker, Topic
from tests.support.kafka_flows import (
    BOUNDED,
    STATE,
    failure,
    numbered,
    numbers,
    reader,
    stop,
)

WINDOWS = "window tumble(ts, 10s) | reduce n = count() | select n"


def instant(millis: int) -> str:
    return (datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=millis)).isoformat()


@pytest.mark.parametrize("settings", [[], ["threads=1", "batch.rows=333"], ["threads=8", "memory=32MiB"]], ids=str)
def test_every_partition_is_read_whole_and_in_order(tmp_path: Path, topic: Topic, settings: list[str]) -> None:
    for partition in (0, 1, 3):
        topic.send(numbered(*range(partition, 80_000, PARTITIONS)), partition=partition)
    rows = weir.succeed(reader(tmp_path, topic, BOUNDED), *weir.settings(*settings)).rows
    assert len(rows) == 60_000
    for partition in (0, 1, 3):
        assert [row["x"] for row in rows if row["x"] % PARTITIONS == partition] == [*range(partition, 80_000, 4)]


def test_a_bounded_run_over_an_empty_topic_ends(tmp_path: Path, topic: Topic) -> None:
    assert weir.succeed(reader(tmp_path, topic, BOUNDED)).rows == []


def test_key_timestamp_partition_and_offset_are_columns(tmp_path: Path, topic: Topic) -> None:
    topic.send(numbered(1), partition=2)
    topic.send_keyed([("é", {"x": 2})], partition=2)
    schema = "{ _offset: int, x: int, _key: string, _partition: int, _timestamp: timestamp }"
    rows = weir.succeed(weir.write_flow(tmp_path, f"source {topic.connector(BOUNDED)} {schema}")).rows
    assert [datetime.fromisoformat(row.pop("_timestamp")).isoformat() for row in rows] == [
        instant(message.timestamp) for message in topic.messages()
    ]
    assert rows == [
        {"_offset": 0, "x": 1, "_key": None, "_partition": 2},
        {"_offset": 1, "x": 2, "_key": "é", "_partition": 2},
    ]


def test_csv_is_read_in_the_order_of_the_schema_and_written_without_a_header(tmp_path: Path, topic: Topic) -> None:
    out = topic.broker.topic()
    topic.send_lines(['1,"a,b"', "2,"])
    source = f"source {topic.connector(BOUNDED, 'format: csv')} {{ x: int, _offset: int, name: string }}"
    weir.succeed(weir.write_flow(tmp_path, f"{source} | sink {out.connector('format: csv')}"))
    assert Counter(message.value for message in out.messages()) == Counter(['1,0,"a,b"', "2,1,"])


def test_a_bad_message_is_named_by_its_offset_and_harms_no_other(tmp_path: Path, topic: Topic) -> None:
    topic.send_lines(['{"x": 1}', '{"x": ', '{"x": 2}', '{"x": 1.5}'], partition=1)
    topic.send_keyed([("gone", None), ("here", {"x": 3})], partition=1)
    flow = reader(tmp_path, topic, BOUNDED)
    assert f"{topic.name}/1/1" in failure(flow)

    weir.append(flow, 'rejects | select reason, origin, raw | sink file("rejects.jsonl")\n')
    assert weir.succeed(flow).rows == numbered(1, 2, 3)
    assert weir.read_rows(tmp_path / "rejects.jsonl") == [
        {"reason": "malformed", "origin": f"{topic.name}/1/{offset}", "raw": raw}
        for offset, raw in [(1, '{"x": '), (3, '{"x": 1.5}'), (4, "gone")]
    ]


def test_only_committed_messages_are_read(tmp_path: Path, topic: Topic) -> None:
    flow = reader(tmp_path, topic, BOUNDED)
    topic.send(numbered(1))
    with topic.transaction({"x": 2}, commit=True):
        topic.send(numbered(3))
        assert weir.succeed(flow).rows == numbered(1)
    # The partition now ends in offsets that hold no row, which a bounded run must get past.
    with topic.transaction({"x": 4}, commit=False):
        assert weir.succeed(flow).rows == numbered(1, 2, 3)
    assert weir.succeed(flow).rows == numbered(1, 2, 3)


def test_start_and_stop_take_a_time(tmp_path: Path, topic: Topic) -> None:
    for x in range(4):
        topic.send(numbered(x), partition=x % 2)
        time.sleep(0.005)
    times = sorted(message.timestamp for message in topic.messages())

    def read(start: int, end: int) -> list[int]:
        flow = reader(tmp_path, topic, f'start: "{instant(start)}"', f'stop: "{instant(end)}"')
        return numbers(weir.succeed(flow).rows)

    assert read(times[1], times[3]) == [1, 2]
    assert read(times[2] + 1, times[3] + 1) == [3]
    assert read(times[3] + 1, times[3] + 2) == []


def test_start_latest_counts_only_for_the_first_run(tmp_path: Path, topic: Topic) -> None:
    flow = reader(tmp_path, topic, "start: latest", BOUNDED)
    topic.send(numbered(1))
    assert weir.succeed(flow, *STATE).rows == []
    topic.send(numbered(2))
    topic.send(numbered(3), partition=1)
    assert numbers(weir.succeed(flow, *STATE).rows) == [2, 3]
    assert weir.succeed(flow, *STATE).rows == []


def test_new_partitions_are_read_from_their_start(tmp_path: Path, topic: Topic) -> None:
    flow = reader(tmp_path, topic)
    topic.send(numbered(1))
    with weir.start(flow, *STATE) as running:
        running.until(lambda: running.rows)
        topic.broker.admin("add-partitions", topic.name, "5")
        topic.send(numbered(2, 3), partition=4)
        running.until(lambda: len(running.rows) >= 3)
        assert stop(running).rows == numbered(1, 2, 3)

    topic.broker.admin("add-partitions", topic.name, "6")
    topic.send(numbered(4), partition=5)
    assert weir.succeed(reader(tmp_path, topic, "start: latest", BOUNDED), *STATE).rows == numbered(4)


def test_each_partition_has_its_own_watermark(tmp_path: Path, topic: Topic) -> None:
    source = f"source {topic.connector()} {{ ts: timestamp(unit: s) }}"
    text = f'{source} | watermark ts - 0s | {WINDOWS}\nrejects | select reason, origin | sink file("rejects.jsonl")'
    for partition in (0, 1, 2):
        topic.send([{"ts": 1}, {"ts": 100}], partition=partition)
    topic.send([{"ts": 2}])
    with weir.start(weir.write_flow(tmp_path, text)) as running:
        running.until(lambda: weir.read_rows(tmp_path / "rejects.jsonl"))
        # The last partition has held the window open, and its row is not late.
        topic.send([{"ts": 3}, {"ts": 10}], partition=3)
        running.until(lambda: running.rows)
        assert stop(running).rows == [{"n": 4}]
    assert weir.read_rows(tmp_path / "rejects.jsonl") == [{"reason": "late", "origin": f"{topic.name}/0/2"}]


def test_idle_partitions_do_not_hold_windows_back(tmp_path: Path, topic: Topic) -> None:
    text = f"source {topic.connector()} {{ ts: timestamp(unit: s) }} | watermark ts - 0s with (idle: 300ms) | {WINDOWS}"
    topic.send([{"ts": 1}, {"ts": 2}, {"ts": 15}])
    with weir.start(weir.write_flow(tmp_path, text)) as running:
        running.until(lambda: running.rows)
        done = stop(running)
    assert done.rows == [{"n": 2}], f"{done.stderr}\n{topic.visible()}"


def test_the_watermarks_survive_a_kill(tmp_path: Path, broker: Broker) -> None:
    topic, out = broker.topic(partitions=2), tmp_path / "out.jsonl"
    text = f"""source {topic.connector()} {{ ts: timestamp(unit: s) }}
        | watermark ts - 0s | {WINDOWS} | sink file("out.jsonl")
        rejects | select reason, origin | sink file("rejects.jsonl")"""
    flow = weir.write_flow(tmp_path, text)
    topic.send([{"ts": 1}, {"ts": 100}], partition=0)
    topic.send([{"ts": 20}], partition=1)
    with weir.start(flow, *STATE) as running:
        running.until(lambda: weir.read_rows(out))
        running.stop(signal.SIGKILL)

    # The same time is late in one partition, and in time in the other.
    topic.send([{"ts": 25}], partition=0)
    topic.send([{"ts": 25}, {"ts": 30}], partition=1)
    with weir.start(flow, *STATE) as running:
        running.until(lambda: len(weir.read_rows(out)) > 1 and weir.read_rows(tmp_path / "rejects.jsonl"))
        stop(running)
    assert weir.read_rows(out) == [{"n": 1}, {"n": 2}]
    assert weir.read_rows(tmp_path / "rejects.jsonl") == [{"reason": "late", "origin": f"{topic.name}/0/2"}]


def test_a_keyed_source_is_a_table(tmp_path: Path, topic: Topic) -> None:
    changes = [("1", {"id": 1, "x": 10}), ("2", {"id": 2, "x": 20}), ("1", {"id": 1, "x": 11}), ("2", None)]
    topic.send_keyed(changes)
    flow = weir.write_flow(tmp_path, f"source {topic.connector(BOUNDED, 'key: [id]')} {{ id: int, x: int }}")
    assert weir.succeed(flow).rows == [{"id": 1, "x": 11}]


@pytest.mark.parametrize("named", [True, False], ids=["named", "from the state"])
def test_offsets_are_committed_to_a_group_but_never_taken_from_it(tmp_path: Path, topic: Topic, named: bool) -> None:
    before = set(topic.broker.admin("list-groups"))
    flow = reader(tmp_path, topic, BOUNDED, *([f'group: "{topic.name}"'] if named else []))
    topic.send(numbered(1, 2), partition=1)
    with topic.transaction({"x": 3}, commit=True):
        pass
    assert numbers(weir.succeed(flow, *STATE).rows) == [1, 2, 3]

    (group,) = set(topic.broker.admin("list-groups")) - before
    assert group == topic.name if named else group.startswith("weir-")
    # No lag, although partition 0 ends in a transaction's marker.
    assert topic.broker.admin("group-offsets", group) == [
        f"{topic.name} {partition} {end}" for partition, end in enumerate([2, 2, 0, 0])
    ]
    shutil.rmtree(tmp_path / "state")
    assert numbers(weir.succeed(flow, *STATE).rows) == [1, 2, 3]


def test_a_group_without_state_is_warned_of(tmp_path: Path, topic: Topic) -> None:
    assert "--state" in weir.succeed(reader(tmp_path, topic, BOUNDED, 'group: "board"')).stderr


def test_offsets_purged_between_runs_are_an_error_that_says_how_to_go_on(tmp_path: Path, topic: Topic) -> None:
    flow = reader(tmp_path, topic, BOUNDED)
    topic.send(numbered(0, 1))
    weir.succeed(flow, *STATE)
    topic.send(numbered(2, 3, 4, 5))
    topic.broker.admin("delete-records", topic.name, "0", "4")
    for _ in range(2):
        message = failure(flow, *STATE)
        assert "offsets 2 to 3 of partition 0" in message
        assert "purged: skip" in message

    done = weir.succeed(reader(tmp_path, topic, BOUNDED, "purged: skip"), *STATE)
    assert done.rows == numbered(4, 5)
    assert "offsets 2 to 3 of partition 0" in done.stderr


@pytest.mark.parametrize("purged", ["fail", "skip"])
def test_offsets_purged_under_a_running_flow(tmp_path: Path, topic: Topic, purged: str) -> None:
    topic.send(numbered(0))
    with weir.start(reader(tmp_path, topic, f"purged: {purged}")) as running:
        running.until(lambda: running.rows)
        running.process.send_signal(signal.SIGSTOP)
        # A fetch that the broker still holds would take the messages before they are purged.
        time.sleep(1)
        topic.send(numbered(1, 2, 3))
        topic.send(numbered(4), partition=1)
        topic.broker.admin("delete-records", topic.name, "0", "3")
        running.process.send_signal(signal.SIGCONT)
        if purged == "fail":
            done = running.finish()
            assert (done.code, "purged: skip" in done.stderr) == (1, True), done.stderr
        else:
            running.until(lambda: len(running.rows) >= 3)
            done = stop(running)
            assert numbers(done.rows) == [0, 3, 4]
            assert "offsets 1 to 2 of partition 0" in done.stderr


def test_a_backlog_larger_than_memory_waits_in_the_topic(tmp_path: Path, topic: Topic) -> None:
    budget, count, row = 256 << 20, 10_000, {"text": "a" * 10_000}
    for partition in range(PARTITIONS):
        topic.send([row] * count, partition=partition)
    flow = weir.write_flow(tmp_path, f"source {topic.connector(BOUNDED)} {{ text: string }}")
    lines, most = 0, 0
    with weir.spawn(flow, "--set", "memory=256MiB", stdout=subprocess.PIPE) as process:
        assert process.stdout
        # Time for a queue without a bound to fill.
        time.sleep(3)
        while block := process.stdout.read(4 << 20):
            lines += block.count(b"\n")
            used = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            most = max(most, int(used[1]) << 10 if used else 0)
        assert (process.wait(timeout=60), lines) == (0, count * PARTITIONS)
    assert 0 < most <= 1.25 * budget
