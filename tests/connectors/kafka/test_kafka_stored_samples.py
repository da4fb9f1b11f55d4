"""A Kafka source's offsets and a Kafka sink's outbox, as an earlier weir stored them, go on rightly.

Each folder of `samples/` was left by a crash, with all of its output still in the outbox. Its file `stamp` has the
header that the same weir then put on that output. A sample is never made again: a new format version gets a new folder,
from `python -m tests.connectors.kafka.test_kafka_stored_samples FOLDER`.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import kafka, weir
from tests.support.kafka import Broker, Topic
from tests.support.kafka_flows import SELDOM, failure, numbered
from tests.support.services import service
from tests.support.stateful import crash

STORED = Path(__file__).with_name("samples")
STORED_INPUT = numbered(1, 2, 3)
STORED_OUTPUT = [{"x": 1, "total": 1}, {"x": 2, "total": 3}, {"x": 3, "total": 6}]


def flags(broker: Broker) -> list[str]:
    return [*SELDOM, "--param", f"brokers={broker.address}"]


@pytest.fixture
def flow(tmp_path: Path) -> Path:
    return shutil.copytree(STORED / "version-1", tmp_path / "sample") / "totals.flow"


@pytest.fixture
def topics(broker: Broker) -> Iterator[tuple[Topic, Topic]]:
    """Deleting the sink's topic also deletes the offset that marks its last transaction."""
    source, sink = Topic(broker, "stored-in").create(), Topic(broker, "stored-out").create()
    yield source, sink
    source.delete()
    sink.delete()


@pytest.mark.parametrize("had_arrived", [False, True], ids=["output unsent", "output sent"])
def test_version_1_goes_on_and_learns_the_ids(flow: Path, topics: tuple[Topic, Topic], had_arrived: bool) -> None:
    source, sink = topics
    source.send([*STORED_INPUT, *numbered(4)])
    if had_arrived:
        sink.send(STORED_OUTPUT, "-H", f"weir={flow.with_name('stamp').read_text().strip()}")
    assert weir.succeed(flow, *flags(source.broker)).stderr == ""
    assert weir.bag(kafka.rows(sink.messages())) == weir.bag([*STORED_OUTPUT, {"x": 4, "total": 10}])

    source.delete()
    source.create().send(numbered(*range(9)))
    assert "the topic's id was" in failure(flow, *flags(source.broker))


def test_version_1_still_notices_a_topic_that_is_too_short(flow: Path, topics: tuple[Topic, Topic]) -> None:
    source, _ = topics
    source.send(numbered(1))
    assert "was read up to offset 3 and now ends at 1" in failure(flow, *flags(source.broker))


def store_sample(folder: Path) -> None:
    """`folder` has `totals.flow` in it."""
    with tempfile.TemporaryDirectory() as scratch, service("kafka", Path(scratch)) as address:
        broker = Broker(address, Path(scratch))
        Topic(broker, "stored-in").create().send(STORED_INPUT)
        crash(folder / "totals.flow", "committed:2", *flags(broker))
        shutil.rmtree(folder / "state/rocksdb-work", ignore_errors=True)

        weir.succeed(shutil.copytree(folder, Path(scratch, "copy")) / "totals.flow", *flags(broker))
        Topic(broker, "stored-out").settle()
        (header,) = set(broker.kcat("-C", "-t", "stored-out", "-e", "-f", "%h\n").split())
        (folder / "stamp").write_text(header.removeprefix("weir=") + "\n")


if __name__ == "__main__":
    store_sample(Path(sys.argv[1]).absolute())
