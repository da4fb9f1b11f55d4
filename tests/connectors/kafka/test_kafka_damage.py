"""Bytes change on the broker's disk. The broker sends its files as they are, so only weir can notice."""

from pathlib import Path

import pytest

from tests.support import weir
from tests.support.kafka import Topic
from tests.support.kafka_flows import BOUNDED, STATE, failure, numbered, reader

# Where a stored batch has these fields. Its checksum covers neither.
FIRST_OFFSET, LENGTH = 0, 8


def overwrite(topic: Topic, place: int, damage: bytes) -> None:
    with topic.segment().open("r+b") as segment:
        segment.seek(place)
        segment.write(damage)


def send_three_batches(topic: Topic) -> int:
    """Gives the place in the segment of the middle batch, which has offsets 1 and 2."""
    topic.send(numbered(1))
    start = topic.segment().stat().st_size
    topic.send(numbered(111, 112), "-X", "linger.ms=200")
    topic.send(numbered(3, 4), "-X", "linger.ms=200")
    return start


def test_a_changed_digit_stops_the_run_and_the_hint_gets_past_it(tmp_path: Path, topic: Topic) -> None:
    send_three_batches(topic)
    overwrite(topic, topic.segment().read_bytes().index(b'"x": 111'), b'"x": 911')
    for flags in ([], STATE):
        done = weir.run(reader(tmp_path, topic, BOUNDED), *flags)
        assert (done.code, {"x": 911} in done.rows) == (1, False)
        assert "partition 0: MessageSet at offset 1" in done.stderr
        assert "CRC32C" in done.stderr

    topic.broker.admin("delete-records", topic.name, "0", "3")
    assert weir.succeed(reader(tmp_path, topic, BOUNDED, "purged: skip"), *STATE).rows == numbered(3, 4)


@pytest.mark.parametrize(
    ("first_offset", "why"),
    [(1 << 20, "though the partition ends at 5"), (2, "which has been passed")],
    ids=["beyond the end", "overlapping"],
)
def test_a_batch_with_a_damaged_offset_stops_the_run(tmp_path: Path, topic: Topic, first_offset: int, why: str) -> None:
    start = send_three_batches(topic)
    overwrite(topic, start + FIRST_OFFSET, first_offset.to_bytes(8))
    message = failure(reader(tmp_path, topic, BOUNDED))
    assert "partition 0 seems damaged" in message
    assert why in message


def test_a_batch_with_a_damaged_length_is_not_waited_for_in_silence(tmp_path: Path, topic: Topic) -> None:
    start = send_three_batches(topic)
    overwrite(topic, start + LENGTH, (1 << 16).to_bytes(4))
    with weir.start(reader(tmp_path, topic)) as running:
        running.until(lambda: "partition 0" in running.stderr, timeout=60)
        assert running.rows == numbered(1)
