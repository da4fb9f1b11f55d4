"""From Kafka to Kafka, kills, crashes and a restart of the broker lose no row and double none."""

import os
import shutil
import signal
import time
from pathlib import Path
from random import Random

import pytest

from tests.support import kafka, weir
from tests.support.kafka import Broker, Topic
from tests.support.kafka_flows import (
    BOUNDED,
    SELDOM,
    STATE,
    copier,
    forget_groups,
    numbered,
    numbers,
    options,
    published,
    stop,
)
from tests.support.stateful import STEPS, crash

KILLS = max(12, int(os.environ.get("WEIR_KILLS", "120")) // 10)


class Relay:
    """A flow from one topic to a log and a table in two others, and what they must hold."""

    def __init__(self, broker: Broker, folder: Path) -> None:
        self.source, self.log, self.table = broker.topic(), broker.topic(), broker.topic()
        text = f"""let rows = source {self.source.connector()} {{ k: string, x: int }}
            rows | keyBy k | running total = sum(x) | sink {self.log.connector("key: [k]")}
            rows | keyBy k | reduce n = count(), total = sum(x) | filter n % 3 != 0 | sink {self.table.connector()}"""
        self.flow = weir.write_flow(folder, text)
        self.sent: dict[str, list[weir.Row]] = {}
        self.rng = Random("relay")

    def feed(self) -> None:
        rows = [{"k": f"k{self.rng.randrange(40)}", "x": self.rng.randrange(1, 1000)} for _ in range(100)]
        self.source.send_keyed((row["k"], row) for row in rows)
        for row in rows:
            earlier = self.sent.setdefault(row["k"], [])
            earlier.append({**row, "total": row["x"] + (earlier[-1]["total"] if earlier else 0)})

    def feed_until_it_dies(self, point: str, *flags: str) -> None:
        with weir.start(self.flow, *flags, env={"WEIR_CRASH_AT": point}) as running:
            running.until(lambda: running.process.poll() is not None or self.feed())
            done = running.finish()
        assert done.code not in (0, 1, 2), f"no crash at {point}: exit {done.code}\n{done.stderr}"
        assert "panicked" not in done.stderr

    def finish(self, *flags: str) -> None:
        """Runs until the last row has come through, and compares both topics."""
        self.feed()
        last = [rows[-1] for rows in self.sent.values()]
        with weir.start(self.flow, *flags) as running:
            running.until(lambda: weir.bag(last) <= weir.bag(kafka.rows(self.log.visible())), timeout=90)
            stop(running)
        logged: dict[str, list[weir.Row]] = {}
        for row in kafka.rows(self.log.messages()):
            logged.setdefault(row["k"], []).append(row)
        assert logged == self.sent
        assert kafka.compacted(self.table.messages()) == {
            k: {"k": k, "n": len(rows), "total": rows[-1]["total"]} for k, rows in self.sent.items() if len(rows) % 3
        }


def test_kills_and_a_broker_restart_lose_and_double_nothing(tmp_path: Path, broker: Broker) -> None:
    relay, rng = Relay(broker, tmp_path), Random("kills")
    for kill in range(KILLS):
        with weir.start(relay.flow, *STATE, "--set", f"threads={rng.choice([1, 2, 8])}") as running:
            # Most kills wait for output, so that a slow machine gets on too.
            if kill % 4 != 3:
                before = relay.log.ends("read_uncommitted")
                running.until(lambda before=before: relay.feed() or relay.log.ends("read_uncommitted") != before, 90)
            if kill == KILLS // 2:
                relay.feed()
                broker.restart()
                # This run must get over the restart by itself.
                before = relay.log.ends()
                running.until(lambda before=before: relay.feed() or relay.log.ends() != before, 90)
            deadline = time.monotonic() + rng.random() * 0.5
            while time.monotonic() < deadline:
                relay.feed()
            done = running.stop(signal.SIGKILL)
        assert done.code == -signal.SIGKILL, done.stderr
    relay.finish(*STATE)


@pytest.mark.parametrize("step", [step for step in STEPS if step != "uploaded"])
def test_a_crash_at_each_step_of_a_commit(tmp_path: Path, broker: Broker, step: str) -> None:
    relay = Relay(broker, tmp_path)
    # The second crash falls in the recovery from the first.
    for nth in (3, 1):
        relay.feed_until_it_dies(f"{step}:{nth}", "--state", "state", "--set", "checkpoint.every=200ms")
    relay.finish(*STATE)


@pytest.mark.parametrize("step", ["committed", "uploaded", "published", "settled"])
def test_a_crash_that_takes_the_state_folder_with_it(tmp_path: Path, broker: Broker, step: str) -> None:
    relay = Relay(broker, tmp_path)
    flags = ["--state", "state", *weir.settings("checkpoint.every=200ms", f"checkpoint.to=file://{tmp_path}/remote")]
    relay.feed_until_it_dies(f"{step}:3", *flags)
    shutil.rmtree(tmp_path / "state")
    relay.finish(*flags)


@pytest.mark.parametrize("forgets", [False, True], ids=["groups kept", "groups expired"])
def test_a_transaction_that_a_kill_cut_short_is_sent_again_whole(tmp_path: Path, topic: Topic, forgets: bool) -> None:
    def flow(properties: dict[str, str]) -> Path:
        sink = topic.connector("key: [k]", options(properties))
        return weir.write_flow(tmp_path, f'source file("*.csv") {{ k: string, x: int }} | sink {sink}')

    others = topic.broker.admin("list-groups") if forgets else []
    (tmp_path / "1.csv").write_text("k,x\nmany,0\n")
    weir.succeed(flow({}), *SELDOM)
    if forgets:
        forget_groups(topic.broker, but=others)

    # Full batches leave at once, while the message that is alone in its partition keeps the transaction open.
    assert kafka.java_partition("many") != kafka.java_partition("lone")
    (tmp_path / "2.csv").write_text("k,x\nlone,1\n" + "".join(f"many,{x}\n" for x in range(2, 100)))
    with weir.start(flow({"linger.ms": "120000", "batch.num.messages": "10"}), *SELDOM) as running:
        running.until(lambda: len(topic.visible("read_uncommitted")) > 1)
        running.stop(signal.SIGKILL)
    assert numbers(kafka.rows(topic.visible())) == [0]
    weir.succeed(flow({}), *SELDOM)
    assert published(topic) == [*range(100)]


def slow_writer(folder: Path, topic: Topic, is_slow: bool = True) -> Path:
    """Its 1,200 rows leave at 200 a second or fewer, so one transaction of two seconds cannot hold them."""
    (folder / "in.csv").write_text("k,x\n" + "".join(f"k{x % 7},{x}\n" for x in range(1200)))
    slow = {"transaction.timeout.ms": "2000", "queue.buffering.max.messages": "10", "linger.ms": "50"}
    sink = topic.connector("key: [k]", options(slow if is_slow else {}))
    return weir.write_flow(folder, f'source file("in.csv") {{ k: string, x: int }} | sink {sink}')


def assert_each_row_once_and_in_order(topic: Topic) -> None:
    rows = kafka.rows(topic.messages())
    for key in range(7):
        assert [row["x"] for row in rows if row["k"] == f"k{key}"] == [*range(key, 1200, 7)]


def test_output_that_outlasts_the_transaction_timeout_goes_in_parts(tmp_path: Path, topic: Topic) -> None:
    done = weir.run(slow_writer(tmp_path, topic), *SELDOM, timeout=180)
    assert (done.code, "goes in parts" in done.stderr) == (0, True), done.stderr
    assert_each_row_once_and_in_order(topic)


@pytest.mark.parametrize("forgets", [False, True], ids=["groups kept", "groups expired"])
def test_a_kill_between_the_parts_of_an_output_doubles_none(tmp_path: Path, topic: Topic, forgets: bool) -> None:
    others = topic.broker.admin("list-groups") if forgets else []
    with weir.start(slow_writer(tmp_path, topic), *SELDOM) as running:
        running.until(topic.visible, timeout=120)
        running.stop(signal.SIGKILL)
    assert len(topic.messages()) < 1200
    if forgets:
        forget_groups(topic.broker, but=others)
    weir.succeed(slow_writer(tmp_path, topic, is_slow=False), *SELDOM)
    assert_each_row_once_and_in_order(topic)


def test_output_that_arrived_is_not_sent_again_once_the_groups_have_expired(tmp_path: Path, topic: Topic) -> None:
    out, others = topic.broker.topic(), topic.broker.admin("list-groups")
    flow = copier(tmp_path, topic, out, BOUNDED)
    topic.send(numbered(1, 2))
    crash(flow, "committed:2", *SELDOM)
    assert out.visible("read_uncommitted") == []
    crash(flow, "published:1", *SELDOM)
    assert published(out) == [1, 2]

    forget_groups(topic.broker, but=others)
    out.send(numbered(3))
    weir.succeed(flow, *SELDOM)
    assert published(out) == [1, 2, 3]


def test_a_copy_of_the_state_shuts_the_first_run_out(tmp_path: Path, topic: Topic) -> None:
    out, first, second = topic.broker.topic(), tmp_path / "first", tmp_path / "second"
    topic.send(numbered(1))
    weir.succeed(copier(first, topic, out, BOUNDED), *STATE)
    shutil.copytree(first, second)
    with weir.start(copier(first, topic, out), *STATE) as running:
        topic.send(numbered(2))
        running.until(lambda: len(out.visible()) == 2)
        weir.succeed(copier(second, topic, out, BOUNDED), *STATE)
        topic.send(numbered(3))
        done = running.finish()
    assert (done.code, "taken over" in done.stderr) == (1, True), done.stderr
    assert 3 not in published(out)


def test_two_states_share_a_topic(tmp_path: Path, topic: Topic) -> None:
    out = topic.broker.topic()
    topic.send(numbered(1))
    with (
        weir.start(copier(tmp_path / "a", topic, out), *STATE) as a,
        weir.start(copier(tmp_path / "b", topic, out), *STATE) as b,
    ):
        a.until(lambda: len(out.visible()) >= 2)
        topic.send(numbered(2))
        b.until(lambda: len(out.visible()) >= 4)
        stop(a)
        stop(b)
    assert published(out) == [1, 1, 2, 2]
