"""Joins and patterns over real topics: kills and crashes, tombstones as versions, and backfills."""

import re
import signal
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random

import pytest

from tests.support import joins, weir
from tests.support.joins import FIRST_SCHEMA, FIRSTS, KINDS, OTHER_SCHEMA, OTHERS, ROWS, Kind
from tests.support.kafka import PARTITIONS, Broker, Topic
from tests.support.kafka_flows import BOUNDED, STATE, stop
from tests.support.weir import Row

EACH_MEMORY = pytest.mark.parametrize("memory", ["100MiB", "1B"], ids=["in memory", "spilled"])
# How each run but the last ends: by `kill -9`, or by itself at this step of a commit.
DEATHS = ["kill", "written:2", "kill", "committed:2", "published:2", "kill"]
PART = ROWS // (2 * len(DEATHS) + 1)


def send(topic: Topic, rows: Iterable[Row], slot: str) -> None:
    topic.send_keyed((str(row[slot]), row) for row in rows)


def run_with_deaths(broker: Broker, watched: Path, text: str, memory: str, feed: Callable[[slice], None]) -> None:
    """Feeds all rows in parts, to runs that die, and then to one that ends.

    Each run is fed a part, which it shows by adding to `watched`, and dies in the next part. The messages of one more
    topic keep checkpoints coming until a crash has been reached. `text` has `STOP` where a source's end belongs.
    """
    rng, ticks = Random(memory), broker.topic()
    text += f"source {ticks.connector('STOP')} {{ x: int }} | sink discard()"
    flow = weir.write_flow(watched.parent, text.replace(", STOP", ""))
    for number, death in enumerate(DEATHS):
        start, before = 2 * number * PART, len(weir.read_rows(watched))
        feed(slice(start, start + PART))
        flags = weir.settings(f"threads={rng.choice([1, 2, 8])}", f"state.memory={memory}", "batch.rows=61")
        with weir.start(flow, *STATE, *flags, env={} if death == "kill" else {"WEIR_CRASH_AT": death}) as running:
            running.until(lambda before=before: running.process.poll() or len(weir.read_rows(watched)) > before, 90)
            feed(slice(start + PART, start + 2 * PART))
            if death == "kill":
                time.sleep(rng.random() * 0.1)
                running.process.send_signal(signal.SIGKILL)
            running.until(lambda: running.process.poll() or ticks.send([{"x": 1}]))
            done = running.finish()
        assert done.code not in (0, 1, 2, 101), f"no death by {death}: exit {done.code}\n{done.stderr}"
        assert "panicked" not in done.stderr

    feed(slice(2 * len(DEATHS) * PART, None))
    flow = weir.write_flow(watched.parent, text.replace("STOP", BOUNDED))
    weir.succeed(flow, *STATE, "--set", f"state.memory={memory}")


@EACH_MEMORY
def test_every_kind_survives_kills_and_crashes(tmp_path: Path, broker: Broker, memory: str) -> None:
    firsts, others, settled = broker.topic(), broker.topic(), broker.topic()
    send(settled, OTHERS, "b")
    text = joins.head(*(topic.connector("STOP") for topic in (firsts, others, settled)))
    text += "".join(kind.text(f"{name}.jsonl") for name, kind in KINDS.items())

    def feed(part: slice) -> None:
        send(firsts, FIRSTS[part], "a")
        send(others, OTHERS[part], "b")

    run_with_deaths(broker, tmp_path / "latest.jsonl", text, memory, feed)
    for name, kind in KINDS.items():
        kind.assert_complete(tmp_path / f"{name}.jsonl")


@EACH_MEMORY
def test_a_tombstone_is_a_version_at_its_partitions_latest_time(tmp_path: Path, broker: Broker, memory: str) -> None:
    firsts, table = broker.topic(), broker.topic()
    versions = [other | {"k": other["k"] or 0, "is_deleted": other["j"] > 40 and other["y"] < 25} for other in OTHERS]
    latest = [0] * PARTITIONS
    for version in versions:
        partition = version["k"] % PARTITIONS
        if version["is_deleted"]:
            version["at"] = latest[partition]
        latest[partition] = max(latest[partition], version["at"])

    def model() -> list[joins.Values]:
        met = [(first, joins.version_at(first, versions)) for first in FIRSTS]
        return [(first["i"], version["j"] if version and not version["is_deleted"] else None) for first, version in met]

    kind = Kind("firsts | join left asof versions as o on k == o.k | select i, j = o.j", model)
    text = f"""let firsts = source {firsts.connector("STOP")} {FIRST_SCHEMA} | watermark ts - 5s
        let versions = source {table.connector("key: [k]", "STOP")} {OTHER_SCHEMA} | watermark at - 5s
        {kind.text()}"""

    def feed(part: slice) -> None:
        send(firsts, FIRSTS[part], "a")
        for partition in range(PARTITIONS):
            own = [version for version in versions[part] if version["k"] % PARTITIONS == partition]
            table.send_keyed([(str(row["k"]), None if row["is_deleted"] else row) for row in own], partition)

    run_with_deaths(broker, tmp_path / "out.jsonl", text, memory, feed)
    kind.assert_complete(tmp_path / "out.jsonl")


def test_a_backfill_of_two_topics_holds_little(tmp_path: Path, broker: Broker) -> None:
    """The orders are twenty times as dense as the payments, so reading the two in turn would not keep them in step."""
    orders, payments, count = broker.topic(partitions=1), broker.topic(partitions=1), 10_000
    orders.send({"id": n // 20 if n % 20 == 0 else -n, "ts": n // 20} for n in range(20 * count))
    payments.send({"id": n, "ts": n + 1, "note": f"{n:01000}"} for n in range(count))
    text = f"""let orders = source {orders.connector()} {{ id: int, ts: timestamp(unit: s) }} | watermark ts
        let payments = source {payments.connector()} {{ id: int, ts: timestamp(unit: s), note: string }} | watermark ts
        orders | join payments as p on id == p.id and p.ts between ts and ts + 5s
        | running n = count(), bytes = sum(length(p.note)) | filter n == {count} | select bytes"""
    with weir.start(weir.write_flow(tmp_path, text), *weir.settings("state.memory=4MiB", "batch.rows=500")) as running:
        running.until(lambda: running.rows, timeout=90)
        done = stop(running)
    assert done.rows == [{"bytes": 1000 * count}]
    assert not re.search(weir.SPILL_WARNING, done.raw_stderr)


def test_a_silent_topic_does_not_stall_matches(tmp_path: Path, broker: Broker) -> None:
    orders, payments = broker.topic(), broker.topic()
    payments.send([{"id": 1, "ts": 100}])
    schema = "{ id: int, ts: timestamp(unit: s) } | watermark ts"
    text = f"""let payments = source {payments.connector()} {schema}
        source {orders.connector()} {schema} | join payments as p on id == p.id and p.ts between ts - 1h and ts
        | select second = to_unixtime(ts)"""
    with weir.start(weir.write_flow(tmp_path, text)) as running:
        for count, second in enumerate([200, 1000, 3000], 1):
            orders.send([{"id": 1, "ts": second}])
            running.until(lambda count=count: len(running.rows) == count)
        assert stop(running).rows == [{"second": 200}, {"second": 1000}, {"second": 3000}]


def test_latest_first_catches_up_with_a_topic_in_each_run(tmp_path: Path, broker: Broker) -> None:
    orders, prices = broker.topic(), broker.topic()
    text = f"""let prices = source {prices.connector("key: [id]")} {{ id: int, price: int }}
        source {orders.connector()} {{ id: int }} | join left latest prices on id == prices.id
        | sink file("out.jsonl")"""
    flow, out = weir.write_flow(tmp_path, text), tmp_path / "out.jsonl"
    for run in (1, 2):
        orders.send([{"id": 1}, {"id": 2}])
        prices.send_keyed((str(n % 3), {"id": n % 3, "price": n}) for n in range(run * 30_000))
        prices.send_keyed([("2", None)])
        with weir.start(flow, *STATE, "--set", "batch.rows=500") as running:
            running.until(lambda run=run: len(weir.read_rows(out)) == 2 * run)
            stop(running)
    assert [row["price"] for row in weir.read_rows(out)] == [29_998, None, 59_998, None]
