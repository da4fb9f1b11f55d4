"""Reaching a real broker: TLS, SASL, codecs, wrong addresses and arguments, and a broker that goes away."""

import os
import select
import socket
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.kafka import CODECS, Broker, Topic
from tests.support.kafka_flows import (
    BOUNDED,
    STATE,
    failure,
    numbered,
    one_end,
    options,
    published,
    reader,
    stop,
)


def login(broker: Broker, protocol: str, mechanism: str = "") -> dict[str, str]:
    properties = {"security.protocol": protocol}
    if "ssl" in protocol:
        properties["ssl.ca.location"] = broker.listeners["ca"]
    if mechanism:
        properties["sasl.mechanism"] = mechanism
        properties["sasl.username"] = broker.listeners["user"]
        properties["sasl.password"] = broker.listeners["password"]
    return properties


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [("ssl", ""), ("sasl_plaintext", "PLAIN"), ("sasl_plaintext", "SCRAM-SHA-256"), ("sasl_ssl", "SCRAM-SHA-512")],
)
def test_tls_and_sasl(tmp_path: Path, topic: Topic, protocol: str, mechanism: str) -> None:
    out, address = topic.broker.topic(), topic.broker.listeners[protocol]
    secured = options(login(topic.broker, protocol, mechanism))
    source, sink = topic.connector(BOUNDED, secured, brokers=address), out.connector(secured, brokers=address)
    topic.send(numbered(1, 2))
    weir.succeed(weir.write_flow(tmp_path, f"source {source} {{ x: int }} | sink {sink}"), *STATE)
    assert published(out) == [1, 2]


@pytest.mark.parametrize("codec", CODECS[1:])
def test_every_codec_is_read_and_written(tmp_path: Path, topic: Topic, codec: str) -> None:
    out = topic.broker.topic()
    # Lingering makes each batch large enough to be worth compressing.
    topic.send(numbered(*range(1000)), "-z", codec, "-X", "linger.ms=200")
    sink = out.connector("key: [k]", options({"compression.type": codec, "linger.ms": "200"}))
    text = f'source {topic.connector(BOUNDED)} {{ x: int }} | derive k = "one" | sink {sink}'
    weir.succeed(weir.write_flow(tmp_path, text))
    assert published(out) == [*range(1000)]
    assert topic.stored_codecs() == out.stored_codecs() == {codec}


@pytest.mark.parametrize(("end", "mechanism"), [("source", "PLAIN"), ("sink", "SCRAM-SHA-256")])
def test_a_wrong_password_is_reported_and_never_shown(tmp_path: Path, topic: Topic, end: str, mechanism: str) -> None:
    properties = login(topic.broker, "sasl_ssl", mechanism) | {"sasl.password": "not-the-password", "debug": "all"}
    connector = topic.connector(options(properties), brokers=topic.broker.listeners["sasl_ssl"])
    message = failure(one_end(tmp_path, end, connector))
    assert "cannot log in" in message
    assert "not-the-password" not in message


def test_a_certificate_is_trusted_only_through_a_known_authority(tmp_path: Path, topic: Topic) -> None:
    connector = topic.connector(BOUNDED, options({"security.protocol": "ssl"}), brokers=topic.broker.listeners["ssl"])
    flow = one_end(tmp_path, "source", connector)
    assert "ssl.ca.location" in failure(flow)
    topic.send(numbered(1))
    assert weir.succeed(flow, env={"SSL_CERT_FILE": topic.broker.listeners["ca"]}).rows == numbered(1)


@pytest.mark.parametrize("end", ["source", "sink"])
def test_a_wrong_address_is_reported_at_the_start(tmp_path: Path, topic: Topic, end: str) -> None:
    # A port that is bound but not listened on refuses connections, and is no one else's.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        flow = one_end(tmp_path, end, topic.connector(brokers=address))
        assert weir.command("check", flow).code == 0
        message = failure(flow)
    assert f"at {address}: cannot reach the broker" in message


def test_a_missing_source_topic_is_reported_and_not_created(tmp_path: Path, broker: Broker) -> None:
    missing = broker.missing_topic()
    message = failure(reader(tmp_path, missing))
    assert missing.name in message
    assert "does not exist" in message
    assert missing.partitions() == 0


def test_a_broker_that_goes_away_is_retried_with_a_warning(tmp_path: Path, topic: Topic) -> None:
    """One outage serves several runs, since it is slow."""
    broker, plain, stateful = topic.broker, topic.broker.topic(), topic.broker.topic()
    topic.send(numbered(1))
    with (
        weir.start(reader(tmp_path / "reads", topic), *STATE) as reads,
        weir.start(reader(tmp_path / "stops", topic), *STATE) as stops,
        weir.start(one_end(tmp_path / "plain", "sink", plain.connector())) as writes,
        weir.start(one_end(tmp_path / "stateful", "sink", stateful.connector()), *STATE) as commits,
    ):
        for running, out in [(writes, plain), (commits, stateful)]:
            running.feed('{"x": 1}\n')
            running.until(out.visible)
        reads.until(lambda: reads.rows and stops.rows)
        with broker.away():
            for running in (writes, commits):
                running.feed('{"x": 2}\n')
            for running in (reads, stops, writes, commits):
                running.until(lambda running=running: "retrying" in running.stderr)
            assert stop(stops).rows == numbered(1)
        topic.send(numbered(2))
        reads.until(lambda: len(reads.rows) > 1)
        assert stop(reads).rows == numbered(1, 2)
        assert (writes.finish().code, commits.finish().code) == (0, 0)
    assert published(plain) == published(stateful) == [1, 2]


def test_a_broker_that_takes_nothing_slows_the_source(tmp_path: Path, topic: Topic) -> None:
    """Writes until weir stops taking rows. A busy machine can only make that seem to come sooner."""
    line, taken = b'{"k":"' + b"a" * 4000 + b'"}\n', 1
    flow = weir.write_flow(tmp_path, f"source stdin(format: json) {{ k: string }} | sink {topic.connector()}")
    with weir.start(flow, "--set", "memory=64MiB") as running:
        stdin = running.process.stdin
        assert stdin
        running.feed(line.decode())
        running.until(topic.visible)
        with topic.broker.away():
            while select.select([], [stdin], [], 1)[1]:
                os.write(stdin.fileno(), line)
                taken += 1
                assert taken * len(line) < 256 << 20, "weir keeps reading although the broker is away"
        done = running.finish()
    assert (done.code, sum(topic.ends())) == (0, taken), done.stderr


@pytest.mark.parametrize(
    ("end", "argument", "says"),
    [
        ("source", options({"isolation.level": "read_uncommitted"}), "`isolation.level` cannot be set"),
        ("source", options({"enable.auto.commit": "true"}), "`enable.auto.commit` cannot be set"),
        ("source", options({"topic.auto.offset.reset": "latest"}), "`topic.auto.offset.reset` cannot be set"),
        ("source", options({"group.id": "mine"}), "`group:`"),
        ("source", options({"no.such.property": "1"}), "no.such.property"),
        ("source", "start: yesterday", "earliest, latest or a time"),
        ("source", "format: avro", "needs `registry:`"),
        ("source", "replaced: skip", "`replaced`"),
        ("sink", "replaced: restart", "`replaced`"),
        ("sink", options({"acks": "1"}), "`acks` cannot be set"),
        ("sink", options({"enable.idempotence": "false"}), "`enable.idempotence` cannot be set"),
        ("sink", options({"transactional.id": "mine"}), "`transactional.id` cannot be set"),
        ("sink", options({"partitioner": "random"}), "`partitioner` cannot be set"),
        ("sink", options({"compression.type": "rar"}), "compression.type"),
    ],
)
def test_a_wrong_argument_is_an_error_in_the_flow(
    tmp_path: Path, broker: Broker, end: str, argument: str, says: str
) -> None:
    done = weir.command("check", one_end(tmp_path, end, broker.missing_topic().connector(argument)))
    assert done.code == 2, done.stderr
    assert says in done.stderr
    assert "test.flow:1:" in done.stderr
