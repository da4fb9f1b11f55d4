"""Small flows over topics of numbers, and ways to run them."""

import json
from pathlib import Path

from tests.support import kafka, weir
from tests.support.kafka import Broker, Topic
from tests.support.stateful import OFTEN

STATE = ["--state", "state", *OFTEN]
# Leaves two checkpoints to a bounded run: one at its start, and one with all of its output.
SELDOM = ["--state", "state", "--set", "checkpoint.every=1h"]
BOUNDED = "stop: latest"
STDIN = "source stdin(format: json) { x: int }"


def numbered(*numbers: int) -> list[weir.Row]:
    return [{"x": x} for x in numbers]


def numbers(rows: list[weir.Row]) -> list[int]:
    return sorted(row["x"] for row in rows)


def published(topic: Topic) -> list[int]:
    return numbers(kafka.rows(topic.messages()))


def options(properties: dict[str, str]) -> str:
    return f"options: {json.dumps(properties)}"


def reader(folder: Path, topic: Topic, *arguments: str) -> Path:
    return weir.write_flow(folder, f"source {topic.connector(*arguments)} {{ x: int }}")


def copier(folder: Path, source: Topic, sink: Topic, *arguments: str) -> Path:
    return weir.write_flow(folder, f"source {source.connector(*arguments)} {{ x: int }} | sink {sink.connector()}")


def stop(running: weir.Running) -> weir.Run:
    done = running.stop()
    assert done.code == 0, done.stderr
    return done


def failure(flow: Path, *flags: str, stdin: str = "", env: weir.Variables = None) -> str:
    """The message of a run that must give up by itself."""
    done = weir.run(flow, *flags, stdin=stdin, env=env, timeout=30)
    assert done.code == 1, done.stderr
    assert "hint:" in done.stderr
    return done.stderr


def forget_groups(broker: Broker, but: list[str]) -> None:
    """Does what a downtime of more than `offsets.retention.minutes` would."""
    groups = set(broker.admin("list-groups")) - set(but)
    assert groups
    for group in groups:
        broker.admin("delete-group", group)


def one_end(folder: Path, end: str, connector: str) -> Path:
    return weir.write_flow(
        folder, f"source {connector} {{ x: int }}" if end == "source" else f"{STDIN} | sink {connector}"
    )
