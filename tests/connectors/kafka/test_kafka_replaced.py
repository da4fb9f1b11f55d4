"""The topic that a flow names is no longer the one that its state knows: it is on another cluster, or is new."""

import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import kafka, weir
from tests.support.kafka import Broker, Topic
from tests.support.kafka_flows import BOUNDED, STATE, failure, numbered, numbers, options, published, reader, stop
from tests.support.services import service

OTHER_CLUSTER = "this is another cluster than before"
NEW_TOPIC = "the topic was deleted and created again"


@pytest.fixture(scope="module")
def other_broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    folder = tmp_path_factory.mktemp("other-kafka")
    with service("kafka", folder) as address:
        yield Broker(address, folder)


def create_again(topic: Topic) -> Topic:
    topic.delete()
    return topic.create()


def test_offsets_are_not_used_on_another_cluster(tmp_path: Path, topic: Topic, other_broker: Broker) -> None:
    topic.send(numbered(1, 2))
    weir.succeed(reader(tmp_path / "resume", topic, BOUNDED), *STATE)
    shutil.copytree(tmp_path / "resume", tmp_path / "restart")
    mirror = Topic(other_broker, topic.name).create()
    mirror.send(numbered(1, 2, 3))

    for purged in ("fail", "skip"):
        message = failure(reader(tmp_path / "resume", mirror, BOUNDED, f"purged: {purged}"), *STATE)
        assert OTHER_CLUSTER in message
        assert "replaced: resume" in message
    for choice, want in [("resume", [3]), ("restart", [1, 2, 3])]:
        done = weir.succeed(reader(tmp_path / choice, mirror, BOUNDED, f"replaced: {choice}"), *STATE)
        assert numbers(done.rows) == want
        assert OTHER_CLUSTER in done.stderr
        # The state now knows the new cluster.
        done = weir.succeed(reader(tmp_path / choice, mirror, BOUNDED), *STATE)
        assert (done.rows, done.stderr) == ([], "")


def test_another_address_of_the_same_cluster_is_no_replacement(tmp_path: Path, topic: Topic) -> None:
    topic.send(numbered(1))
    weir.succeed(reader(tmp_path, topic, BOUNDED), *STATE)
    topic.send(numbered(2))
    secured = options({"security.protocol": "ssl", "ssl.ca.location": topic.broker.listeners["ca"]})
    source = topic.connector(BOUNDED, secured, brokers=topic.broker.listeners["ssl"])
    done = weir.succeed(weir.write_flow(tmp_path, f"source {source} {{ x: int }}"), *STATE)
    assert (done.rows, done.stderr) == (numbered(2), "")


@pytest.mark.parametrize("new_rows", [[7], [7, 8, 9]], ids=["shorter", "longer"])
def test_offsets_are_not_used_in_a_topic_that_was_created_again(
    tmp_path: Path, topic: Topic, new_rows: list[int]
) -> None:
    topic.send(numbered(1, 2))
    weir.succeed(reader(tmp_path, topic, BOUNDED), *STATE)
    create_again(topic).send(numbered(*new_rows))
    assert NEW_TOPIC in failure(reader(tmp_path, topic, BOUNDED), *STATE)

    done = weir.succeed(reader(tmp_path, topic, BOUNDED, "purged: skip"), *STATE)
    assert numbers(done.rows) == new_rows
    assert NEW_TOPIC in done.stderr


def test_a_topic_is_created_again_under_a_running_flow(tmp_path: Path, topic: Topic) -> None:
    topic.send(numbered(1, 2))
    with (
        weir.start(reader(tmp_path / "fails", topic)) as fails,
        weir.start(reader(tmp_path / "restarts", topic, "replaced: restart"), *STATE) as restarts,
    ):
        for running in (fails, restarts):
            running.until(lambda running=running: len(running.rows) == 2)
            # It sleeps until the new topic has outgrown its offsets.
            running.process.send_signal(signal.SIGSTOP)
        create_again(topic).send(numbered(7, 8, 9))
        for running in (fails, restarts):
            running.process.send_signal(signal.SIGCONT)

        done = fails.finish()
        assert (done.code, done.rows, NEW_TOPIC in done.stderr) == (1, numbered(1, 2), True), done.stderr
        restarts.until(lambda: len(restarts.rows) >= 5)
        assert stop(restarts).rows == numbered(1, 2, 7, 8, 9)


def writer(folder: Path, stages: str, topic: Topic, *arguments: str) -> Path:
    return weir.write_flow(folder, f'source file("*.csv") {{ x: int }} | {stages} | sink {topic.connector(*arguments)}')


def add_row(folder: Path, x: int) -> None:
    (folder / f"{x}.csv").write_text(f"x\n{x}\n")


def test_a_sink_does_not_send_half_a_table_to_a_new_topic(tmp_path: Path, topic: Topic) -> None:
    counts = "keyBy x | reduce n = count()"
    add_row(tmp_path, 1)
    weir.succeed(writer(tmp_path, counts, topic), *STATE)
    create_again(topic)
    add_row(tmp_path, 2)
    assert NEW_TOPIC in failure(writer(tmp_path, counts, topic), *STATE)
    assert topic.messages() == []

    # Both ways out that the hint names.
    renamed, copy = topic.broker.topic(), shutil.copytree(tmp_path, tmp_path.with_suffix(".copy"))
    weir.succeed(writer(copy, counts, renamed), *STATE)
    assert set(kafka.compacted(renamed.messages())) == {"1", "2"}
    assert NEW_TOPIC in weir.succeed(writer(tmp_path, counts, topic, "replaced: resume"), *STATE).stderr
    assert set(kafka.compacted(topic.messages())) == {"2"}


def test_a_final_table_does_not_leave_a_new_topic_empty(tmp_path: Path, topic: Topic) -> None:
    counts, final = "keyBy x | reduce n = count()", "emit: final"
    add_row(tmp_path, 1)
    weir.succeed(writer(tmp_path, counts, topic, final), *STATE)
    create_again(topic)
    message = failure(writer(tmp_path, counts, topic, final), *STATE)
    assert NEW_TOPIC in message
    assert "to have the table sent again, give the sink a topic of another name" in message

    # Both ways out that the hint names.
    renamed, copy = topic.broker.topic(), shutil.copytree(tmp_path, tmp_path.with_suffix(".copy"))
    weir.succeed(writer(copy, counts, renamed, final), *STATE)
    assert published(renamed) == [1]
    assert "is sent nothing" in weir.succeed(writer(tmp_path, counts, topic, final, "replaced: resume"), *STATE).stderr
    add_row(tmp_path, 2)
    weir.succeed(writer(tmp_path, counts, topic, final), *STATE)
    assert published(topic) == [1, 2]


def test_a_sink_of_a_log_follows_a_new_topic_but_not_another_cluster(
    tmp_path: Path, topic: Topic, other_broker: Broker
) -> None:
    log = "filter x > 0"
    add_row(tmp_path, 1)
    weir.succeed(writer(tmp_path, log, topic), *STATE)
    create_again(topic)
    add_row(tmp_path, 2)
    assert NEW_TOPIC in weir.succeed(writer(tmp_path, log, topic), *STATE).stderr
    assert published(topic) == [2]

    elsewhere = Topic(other_broker, topic.name).create()
    add_row(tmp_path, 3)
    assert OTHER_CLUSTER in failure(writer(tmp_path, log, elsewhere), *STATE)
    weir.succeed(writer(tmp_path, log, elsewhere, "replaced: resume"), *STATE)
    assert published(elsewhere) == [3]


@pytest.mark.parametrize("flags", [[], STATE], ids=["plain", "state"])
def test_a_running_sink_says_that_its_topic_is_new(tmp_path: Path, topic: Topic, flags: list[str]) -> None:
    flow = weir.write_flow(tmp_path, f"source stdin(format: json) {{ x: int }} | sink {topic.connector('key: [x]')}")
    with weir.start(flow, *flags) as running:
        running.feed('{"x": 1}\n')
        running.until(topic.visible)
        create_again(topic)
        running.feed('{"x": 1}\n{"x": 2}\n')
        running.until(lambda: NEW_TOPIC in running.stderr)
        done = running.finish()
    assert done.code == 0, done.stderr
    assert published(topic) == [1, 2]


def test_another_cluster_takes_over_the_address_of_a_running_flow(
    tmp_path: Path, topic: Topic, other_broker: Broker
) -> None:
    topic.send(numbered(1, 2))
    Topic(other_broker, topic.name).create().send(numbered(7, 8, 9))
    with weir.start(reader(tmp_path, topic, "purged: skip")) as running:
        running.until(lambda: len(running.rows) == 2)
        with topic.broker.away(), other_broker.away():
            # A cluster's id is kept with its data.
            ours, theirs = (broker.folder / "kafka/data" for broker in (topic.broker, other_broker))
            spare = ours.rename(ours.with_name("spare"))
            theirs.rename(ours)
            spare.rename(theirs)
        done = running.finish()
    assert (done.code, done.rows, OTHER_CLUSTER in done.stderr) == (1, numbered(1, 2), True), done.stderr
