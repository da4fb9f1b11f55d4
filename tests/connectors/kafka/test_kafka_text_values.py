"""Messages as plain text, and maps and `bytes` in JSON messages and their keys, against a real broker."""

from pathlib import Path

import pytest

from tests.support import weir
from tests.support.kafka import Broker, Topic
from tests.support.kafka_flows import BOUNDED
from tests.support.kafka_messages import assert_says, read, received, send


def test_a_message_is_one_row_as_it_stands(tmp_path: Path, topic: Topic) -> None:
    envelope = b'{"schema":null,"payload":null}'
    send(topic, [(b"\xff\0", b" a\r\nb\n"), (None, b"\xff"), (b"k", None), (None, envelope)])
    rows, rejects = read(tmp_path, topic, "_offset: int, line: string, _key: bytes", "format: lines")
    assert rows == [
        {"_offset": 0, "line": " a\r\nb\n", "_key": "/wA="},
        {"_offset": 3, "line": envelope.decode(), "_key": None},
    ]
    assert_says(rejects, {1: "not UTF-8", 2: "tombstone"})


def test_lines_are_written_and_read_back_with_no_schema(tmp_path: Path, broker: Broker) -> None:
    topic = broker.topic(partitions=1)
    flow = weir.write_flow(tmp_path, f"source stdin() {{ text: string }} | sink {topic.connector('format: lines')}")
    weir.succeed(flow, stdin=weir.as_lines({"text": text} for text in ['"é"\nb', None, " "]))
    assert received(topic) == [(None, '"é"\nb'.encode()), (None, b""), (None, b" ")]
    reader = weir.write_flow(tmp_path, f"source {topic.connector(BOUNDED, 'format: lines')}")
    assert weir.succeed(reader).rows == [{"line": '"é"\nb'}, {"line": ""}, {"line": " "}]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('source kafka("t", brokers: "localhost:1", format: lines) { line: string, n: int }', "the one column"),
        ('source kafka("t", brokers: "localhost:1", format: lines, quote: none)', "`quote:` means nothing"),
        ('source stdin() { n: int } | sink kafka("t", brokers: "localhost:1", format: lines)', "writes strings"),
    ],
)
def test_what_lines_cannot_hold_is_refused(tmp_path: Path, text: str, words: str) -> None:
    done = weir.command("check", weir.write_flow(tmp_path, text))
    assert done.code != 0
    assert words in done.stderr


@pytest.mark.parametrize(
    ("declared", "gone", "tombstones", "kept"),
    [
        ("bytes", ['"/w=="', '"AA=="'], [b"/w==", b'{"id":"AA"}'], "aGk="),
        ("map(string, int)", ['{"id":1}', '{"a":1,"b":2}'], [b'{"id":1}', b'{"id":{"b":2,"a":1}}'], {"a": 1}),
        ("map(int, bytes)", ['{"9":"","10":"AA=="}'], [b'{"10":"AA==","9":""}'], {"9": ""}),
    ],
)
def test_a_tombstone_names_its_row_by_a_map_or_bytes(
    tmp_path: Path, topic: Topic, declared: str, gone: list[str], tombstones: list[bytes], kept: object
) -> None:
    send(topic, [(None, f'{{"id":{value}}}'.encode()) for value in gone] + [(key, None) for key in tombstones])
    topic.send([{"id": kept}])
    assert read(tmp_path, topic, f"id: {declared}", "key: [id]") == ([{"id": kept}], {})
