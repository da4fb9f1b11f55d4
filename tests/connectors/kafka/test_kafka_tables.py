"""Two things that a broker can do to a topic that holds a table: forget a delete, and move a key."""

import time
from pathlib import Path

from tests.support import weir
from tests.support.kafka import Broker, Topic, eventually
from tests.support.kafka_flows import BOUNDED, STATE, stop

# Every message closes the segment before it, and the cleaner takes up a closed segment at once.
EAGERLY_COMPACTED = ["cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0"]
MISSED_DELETES = "`delete.retention.ms` keeps a tombstone for 1s"


def table_reader(folder: Path, topic: Topic, *arguments: str) -> Path:
    source = f"source {topic.connector('key: [x]', *arguments)} {{ x: int }}"
    return weir.write_flow(folder, f"{source} | sink stdout(emit: changes)")


def keys_after_a_run(flow: Path) -> tuple[list[int], str]:
    """The table's keys, and the run's warnings."""
    done = weir.succeed(flow, *STATE)
    upserts = {row["x"]: row["_op"] == "upsert" for row in done.rows}
    return sorted(x for x, is_live in upserts.items() if is_live), done.stderr


def compact_until(topic: Topic, key: str, left: int) -> None:
    """Keeps the topic moving, until only `left` messages have this key."""

    def is_compacted() -> bool:
        topic.send_keyed([("9", {"x": 9})])
        return [message.key for message in topic.visible()].count(key) == left

    eventually(is_compacted, "compaction", pause=0.3)


def test_a_tombstone_that_compaction_took_during_an_outage_is_warned_of(tmp_path: Path, broker: Broker) -> None:
    topic = broker.topic(*EAGERLY_COMPACTED, "delete.retention.ms=1000", partitions=1)
    flow = table_reader(tmp_path / "away", topic, BOUNDED)
    topic.send_keyed([("1", {"x": 1}), ("2", {"x": 2})])
    assert keys_after_a_run(flow) == ([1, 2], "")

    # An outage in which nothing was removed has cost nothing.
    time.sleep(1.1)
    topic.send_keyed([("3", {"x": 3})])
    assert keys_after_a_run(flow)[1] == ""

    topic.send_keyed([("1", None)])
    compact_until(topic, "1", left=0)
    assert MISSED_DELETES in keys_after_a_run(flow)[1]
    # A new state has no row that the tombstone would have deleted.
    assert keys_after_a_run(table_reader(tmp_path / "new", topic, BOUNDED)) == ([2, 3, 9], "")


def test_compaction_within_the_retention_is_not_warned_of(tmp_path: Path, broker: Broker) -> None:
    topic = broker.topic(*EAGERLY_COMPACTED, partitions=1)
    flow = table_reader(tmp_path, topic, BOUNDED)
    topic.send_keyed([("1", {"x": 1}), ("2", {"x": 2})])
    weir.succeed(flow, *STATE)
    topic.send_keyed([("1", {"x": 1}), ("1", None)])
    compact_until(topic, "1", left=1)
    keys, warnings = keys_after_a_run(flow)
    assert (1 in keys, 9 in keys, warnings) == (False, True, "")


def test_both_ends_of_a_table_warn_that_new_partitions_move_its_keys(tmp_path: Path, topic: Topic) -> None:
    moved = "has grown from 4 to 5 partitions, which moves keys"
    text = f'source file("*.csv") {{ x: int }} | keyBy x | reduce n = count() | sink {topic.connector()}'
    writer, reader = weir.write_flow(tmp_path / "writer", text), table_reader(tmp_path / "reader", topic, BOUNDED)
    for x in (1, 2):
        (writer.parent / f"{x}.csv").write_text(f"x\n{x}\n")
        assert weir.succeed(writer, *STATE).stderr == ""
    assert weir.succeed(reader, *STATE).stderr == ""

    with weir.start(table_reader(tmp_path / "live", topic)) as live:
        live.until(lambda: live.rows)
        topic.broker.admin("add-partitions", topic.name, "5")
        live.until(lambda: moved in live.stderr)
        stop(live)
    for flow in (writer, reader):
        assert moved in weir.succeed(flow, *STATE).stderr
        assert weir.succeed(flow, *STATE).stderr == ""
