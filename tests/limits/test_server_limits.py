"""What a broker, a schema registry or an API sends is refused past a limit, and harms nothing else."""

import subprocess
from pathlib import Path

import pytest

from tests.support import registry, weir
from tests.support.kafka import Topic
from tests.support.stores import failure
from tests.support.web import Answer, in_turn, serve

REJECTS = 'rejects | select origin, message, raw | sink file("rejects.jsonl")'


def reader(folder: Path, topic: Topic, *arguments: str) -> Path:
    return weir.write_flow(folder, f"source {topic.connector('stop: latest', *arguments)} {{ id: int }}\n{REJECTS}")


def send(topic: Topic, folder: Path, *values: bytes) -> None:
    """Compressed, so that a large one fits the broker's limit."""
    files = [folder / f"{number}.message" for number in range(len(values))]
    for file, value in zip(files, values, strict=True):
        file.write_bytes(value)
    flags = ["-p", "0", "-z", "gzip", "-X", "message.max.bytes=200000000"]
    subprocess.run(topic.broker.kcat_command("-P", "-t", topic.name, *flags, *map(str, files)), timeout=60, check=True)
    for file in files:
        file.unlink()


def test_an_oversized_message_is_malformed(tmp_path: Path, topic: Topic) -> None:
    send(topic, tmp_path, b'{"id": 0}', b'{"id": 1}'.ljust(100_000_001), b'{"id": 2}')
    assert weir.succeed(reader(tmp_path, topic)).rows == [{"id": 0}, {"id": 2}]
    [reject] = weir.read_rows(tmp_path / "rejects.jsonl")
    assert reject["origin"] == f"{topic.name}/0/1"
    assert "100000001 bytes, and the limit is 100000000" in reject["message"]
    assert reject["raw"].rstrip() == '{"id": 1}'
    assert len(reject["raw"]) <= 1000


def test_a_batch_that_is_too_large_to_fetch_ends_the_run(tmp_path: Path, topic: Topic) -> None:
    topic.send([{"id": 1, "padding": "x" * 50_000}])
    options = 'options: { "message.max.bytes": 1000, "fetch.max.bytes": 1000, "receive.message.max.bytes": 20000 }'
    assert "too large to fetch" in failure(reader(tmp_path, topic, options))


def test_an_avro_count_cannot_outrun_its_message(tmp_path: Path, topic: Topic) -> None:
    fields = [{"name": "id", "type": "int"}, {"name": "nulls", "type": {"type": "array", "items": "null"}}]
    with registry.serve() as schemas:
        good = schemas.encode({"type": "record", "name": "Row", "fields": fields}, {"id": 1, "nulls": []})
        endless = good[:6] + b"\xfe\xff\xff\xff\x0f\0"
        send(topic, tmp_path, good, endless, endless, good)
        done = weir.succeed(reader(tmp_path, topic, f'format: avro, registry: "{schemas.url}"'))
    assert done.rows == [{"id": 1}] * 2
    rejects = weir.read_rows(tmp_path / "rejects.jsonl")
    assert ["more than the message holds" in reject["message"] for reject in rejects] == [True, True]


def test_a_registrys_answer_has_a_limit(tmp_path: Path, topic: Topic) -> None:
    send(topic, tmp_path, b"\0\0\0\0\1\2")
    with registry.serve() as schemas:
        schemas.add({"type": "int", "doc": "x" * (16 << 20)})
        assert "larger than 16MiB" in failure(reader(tmp_path, topic, f'format: avro, registry: "{schemas.url}"'))


def test_a_schemas_references_count_towards_that_limit(tmp_path: Path, topic: Topic) -> None:
    with registry.serve() as schemas:
        for name in "AB":
            schemas.add({"type": "record", "name": name, "fields": [], "doc": "x" * (9 << 20)}, name)
        number = schemas.add(["A", "B"], references=[{"name": name, "subject": name, "version": 1} for name in "AB"])
        send(topic, tmp_path, b"\0" + number.to_bytes(4) + b"\0")
        assert weir.succeed(reader(tmp_path, topic, f'format: avro, registry: "{schemas.url}"')).rows == []
    [reject] = weir.read_rows(tmp_path / "rejects.jsonl")
    assert "larger than 16MiB" in reject["message"]


@pytest.mark.parametrize(
    ("answer", "wanted"),
    [
        (Answer(b"[", headers={"Content-Length": str((256 << 20) + 1)}), "larger than 256MiB"),
        (Answer({"id": 1, "next": "a" * 70_000}), "shorter than 64KiB"),
    ],
)
def test_an_api_past_a_limit_ends_the_run(tmp_path: Path, answer: Answer, wanted: str) -> None:
    with serve(in_turn(answer)) as server:
        flow = weir.write_flow(tmp_path, f'source http("{server.url}", next: "next", cursor: "after") {{ id: int }}')
        assert wanted in failure(flow)
    assert len(server.requests) == 1


def test_a_deep_row_of_an_api_is_malformed(tmp_path: Path) -> None:
    body = b'[{"id": 1, "deep": ' + b"[" * 100_000 + b"]" * 100_000 + b'}, {"id": 2}]'
    with serve(in_turn(Answer(body))) as server:
        done = weir.succeed(weir.write_flow(tmp_path, f'source http("{server.url}") {{ id: int }}\n{REJECTS}'))
    [reject] = weir.read_rows(tmp_path / "rejects.jsonl")
    assert done.rows == [{"id": 2}]
    assert "nested more than" in reject["message"]
