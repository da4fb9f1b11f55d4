"""`weir peek` shows the first rows of any source, and a schema with which a flow reads the same rows."""

import json
import os
import pty
import subprocess
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import registry, sql, web, weir
from tests.support.kafka import Topic
from tests.support.kafka_messages import (
    BOUNDED,
    DEBEZIUM,
    KEYED,
    NOON_DAYS,
    NOON_MILLIS,
    NOON_TEXT,
    as_json,
    change,
    digits,
    send,
    struct,
)
from tests.support.weir import Row

ROWS = [{"id": number, "name": f"n{number}"} for number in range(8)]
SCHEMA = "{ id: int, name: string }"
AVRO_SCHEMA = {
    "type": "record",
    "name": "Row",
    "fields": [{"name": "id", "type": "long"}, {"name": "name", "type": "string"}],
}


def split(done: weir.Run) -> tuple[list[Row], str]:
    assert done.code == 0, done.stderr
    rows, _, schema = done.stdout.rpartition("\n\n")
    return weir.json_lines(rows), schema.rstrip()


def peek(*arguments: str, cwd: Path | None = None, stdin: str = "") -> tuple[list[Row], str]:
    return split(weir.command("peek", *arguments, cwd=cwd, stdin=stdin))


def peek_and_paste(source: str, folder: Path, stdin: str = "") -> tuple[list[Row], str]:
    """Also checks that a flow with the schema starts with the same rows, and that `weir schema` agrees."""
    rows, schema = peek(source, cwd=folder, stdin=stdin)
    assert rows
    assert weir.succeed(weir.write_flow(folder, f"source {source} {schema}"), stdin=stdin).rows[: len(rows)] == rows
    assert weir.command("schema", source, cwd=folder, stdin=stdin).stdout == f"{schema}\n"
    return rows, schema


def failure(*arguments: str, code: int = 1, stdin: str = "", env: weir.Variables = None) -> str:
    done = weir.command("peek", *arguments, stdin=stdin, env=env)
    assert (done.code, done.stdout) == (code, ""), done.stderr
    return done.stderr


@pytest.fixture
def files(tmp_path: Path) -> Path:
    (tmp_path / "a.jsonl").write_text(weir.as_lines(ROWS))
    for name in ("a.csv", "sales(1).csv"):
        (tmp_path / name).write_text("id,name\n" + "".join(f"{row['id']},{row['name']}\n" for row in ROWS))
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    with (tmp_path / "a.avro").open("wb") as file:
        fastavro.writer(file, AVRO_SCHEMA, ROWS)
    return tmp_path


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "sales(1).csv", "*.parquet", "a.avro"])
def test_a_file(name: str, files: Path) -> None:
    assert peek(name, cwd=files) == peek_and_paste(f'file("{name}")', files) == (ROWS[:5], SCHEMA)


@pytest.mark.parametrize(
    "arguments",
    [
        ['source file("a.csv")'],
        ['let sales = source file("a.csv")'],
        ['file("a.jsonl", follow: true)'],
        ["file($path)", "--param", "path=a.csv"],
        ['param path = "none.csv"\nsource file($path)', "--param", "path=a.csv"],
        [f'file("a.csv") {SCHEMA}'],
    ],
)
def test_the_ways_to_name_a_source(arguments: list[str], files: Path) -> None:
    assert peek(*arguments, "-n", "20", cwd=files) == (ROWS, SCHEMA)


def test_a_declared_schema_is_used_and_a_malformed_row_is_a_warning(tmp_path: Path) -> None:
    (tmp_path / "a.csv").write_text("at\n01.05.2024 12:00\nsoon\n02.05.2024 12:00\nlater\n")
    schema = '{ at: timestamp(format: "%d.%m.%Y %H:%M") not null }'
    done = weir.command("peek", f'file("a.csv") {schema}', "-n", "2", "--set", "timezone=Asia/Tokyo", cwd=tmp_path)
    assert split(done) == ([{"at": "2024-05-01T03:00:00Z"}, {"at": "2024-05-02T03:00:00Z"}], schema)
    assert "a.csv:3 is left out" in done.stderr
    assert "later" not in done.stderr


@pytest.mark.parametrize("source", ["generate(sales, rows: 9)", "nexmark(bids, events: 99)", "nexmark(all, events: 9)"])
def test_made_up_rows(source: str, tmp_path: Path) -> None:
    assert len(peek_and_paste(source, tmp_path)[0]) == 5


def test_an_endless_source_ends() -> None:
    assert len(peek("generate(sales, rate: $rate)", "--param", "rate=1000", "-n", "3")[0]) == 3


def test_standard_input(files: Path) -> None:
    assert peek_and_paste("stdin()", files, weir.as_lines(ROWS)) == (ROWS[:5], SCHEMA)
    assert peek_and_paste("stdin(format: csv)", files, (files / "a.csv").read_text()) == (ROWS[:5], SCHEMA)
    assert peek("-", stdin=json.dumps(ROWS, indent=2)) == (ROWS[:5], SCHEMA)
    assert peek("-", "--format", "csv", "--encoding", "latin1", stdin="a\né\n") == ([{"a": "Ã©"}], "{ a: string }")
    assert peek("-", stdin="GET /\n") == ([{"line": "GET /"}], "{ line: string }")
    assert "stdin is empty" in failure("-")


def test_a_pipe_that_stays_open() -> None:
    with subprocess.Popen([weir.binary(), "peek", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin
        assert process.stdout
        process.stdin.write((weir.as_lines(ROWS * 2) + '{"id": "half a li').encode())
        process.stdin.flush()
        code = process.wait(timeout=60)
        assert split(weir.Run(code, process.stdout.read().decode(), "")) == (ROWS[:5], SCHEMA)


def test_change_events_in_a_file(tmp_path: Path) -> None:
    events = [change("c", ROWS[0]), change("c", ROWS[1]), change("d", ROWS[0])]
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(events))
    source = f'file("a.jsonl", {DEBEZIUM}, {KEYED})'
    rows, schema = peek(source, cwd=tmp_path)
    assert [(row["_op"], row["id"]) for row in rows] == [("upsert", 0), ("upsert", 1), ("delete", 0)]
    assert weir.succeed(weir.write_flow(tmp_path, f"source {source} {schema}")).rows == [ROWS[1]]


def test_a_terminal_gets_a_table_and_nobody_a_control_character(tmp_path: Path) -> None:
    (tmp_path / "a.jsonl").write_text(weir.as_lines([{"id": 10, "note": "a\x1b[2J\x9b"}]))
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as screen, os.fdopen(theirs, "wb") as terminal:
        subprocess.run([weir.binary(), "peek", "a.jsonl"], cwd=tmp_path, stdout=terminal, timeout=60, check=True)
        shown = b""
        while not shown.endswith(b"string }\r\n"):
            shown += screen.read(4096)
    heading, _, row, *rest = shown.decode().splitlines()
    assert (heading, row, rest) == ("id  note", "10  a\\u{1b}[2J\\u{9b}", ["", "{ id: int, note: string }"])
    assert weir.command("peek", "a.jsonl", cwd=tmp_path).stdout.startswith('{"id":10,"note":"a\\u001b[2J\\u009b"}\n')


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (['kafak("sales")'], "kafka"),
        (['kafka("sales")'], "needs `brokers:`"),
        (['kafka("sales", brokers: '], "SOURCE:1:"),
        (["generate(sales) | select amount"], "more than one source"),
        (["generate(sales)", "--format", "csv"], "goes with a file's path"),
        (["generate(sales)", "--param", "n=1"], "--param"),
        (["generate(sales)", "-n", "10001"], "10000"),
        (["none.csv"], "none.csv"),
    ],
)
def test_a_wrong_source(arguments: list[str], said: str) -> None:
    assert said in failure(*arguments, code=2)


def test_a_source_that_needs_a_schema_names_the_command() -> None:
    assert "`weir peek 'stdin(…)'`" in weir.command("check", "-e", "source stdin()").stderr


def test_an_api(tmp_path: Path) -> None:
    with web.serve(lambda _: web.Answer({"items": ROWS})) as server:
        assert peek_and_paste(f'http("{server.url}", rows: "items")', tmp_path) == (ROWS[:5], SCHEMA)
        assert peek(f'http("{server.url}", rows: "items", every: 1h)', "-n", "20") == (ROWS, SCHEMA)
    with web.serve(lambda _: web.Answer([])) as server:
        assert "has no rows" in failure(f'http("{server.url}")')


def test_secrets_stay_hidden() -> None:
    env = {"TOKEN": "hunter2-secret"}
    with web.serve(lambda _: web.Answer([{"seen": ["is hunter2-secret"]}])) as server:
        source = f'http("{server.url}", headers: {{ Authorization: env("TOKEN") }})'
        assert split(weir.command("peek", source, env=env))[0] == [{"seen": ['is env("TOKEN")']}]
        assert "hunter2" not in failure(f'http("{server.url}", rows: env("TOKEN"))', env=env)


def test_a_topic_of_json(topic: Topic, tmp_path: Path) -> None:
    source = topic.connector('group: "board"')
    assert "has no messages" in failure(source)
    quiet = weir.command("peek", f"{source} {SCHEMA}")
    assert split(quiet) == ([], SCHEMA)
    assert "gave no rows" in quiet.stderr

    topic.send(ROWS)
    assert peek_and_paste(topic.connector(BOUNDED), tmp_path) == (ROWS[:5], SCHEMA)
    assert peek(source, "-n", "20") == (ROWS, SCHEMA)
    assert peek(topic.connector('start: "2020-01-01"')) == (ROWS[:5], SCHEMA)
    assert "no messages from `start:` on" in failure(topic.connector("start: latest", BOUNDED))
    # A member of the group goes on from its committed offsets, so it gets every message only if there are none.
    unread = topic.broker.kcat("-G", "board", "-e", "-X", "auto.offset.reset=earliest", topic.name)
    assert weir.json_lines(unread) == ROWS

    topic.send([{"late": True}], partition=1)
    assert "late: bool" in peek(source)[1]
    assert "does not exist" in failure(topic.broker.missing_topic().connector())


def test_a_topic_of_text(topic: Topic, tmp_path: Path) -> None:
    topic.send_lines(["1,a", "2,b"])
    rows, _ = peek_and_paste(topic.connector("format: csv", BOUNDED), tmp_path)
    assert [list(row.values()) for row in rows] == [[1, "a"], [2, "b"]]
    done = weir.command("peek", topic.connector())
    assert split(done) == peek_and_paste(topic.connector("format: lines", BOUNDED), tmp_path)
    assert split(done) == ([{"line": "1,a"}, {"line": "2,b"}], "{ line: string }")
    assert "add `format: lines`" in done.stderr


def test_a_topic_of_avro(topic: Topic, tmp_path: Path) -> None:
    with registry.serve() as schemas:
        send(topic, [(None, schemas.encode(AVRO_SCHEMA, row)) for row in ROWS])
        source = topic.connector("format: avro", f'registry: "{schemas.url}"', BOUNDED)
        assert peek_and_paste(source, tmp_path) == (ROWS[:5], SCHEMA)
    assert "add `format: avro" in failure(topic.connector())


@pytest.mark.parametrize("is_debezium", [False, True])
def test_an_envelope_states_the_types(is_debezium: bool, topic: Topic, tmp_path: Path) -> None:
    money = {"scale": "2", "connect.decimal.precision": "9"}
    stated = struct(
        id={"type": "int32"},
        price={"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": money},
        day={"type": "int32", "name": "io.debezium.time.Date"},
        at={"type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"},
    )
    row = {"id": 1, "price": digits(1999), "day": NOON_DAYS, "at": NOON_MILLIS}
    send(topic, [(b"1", change("c", row, stated) if is_debezium else as_json(row, stated))])
    source = topic.connector(BOUNDED, *[DEBEZIUM, KEYED] * is_debezium)
    rows, schema = peek(source)
    assert schema == "{ id: int, price: decimal(9, 2), day: date, at: timestamp }"
    expected = {"id": 1, "price": Decimal("19.99"), "day": "2026-01-02", "at": NOON_TEXT}
    assert rows == [{"_op": "upsert", **expected} if is_debezium else expected]
    assert weir.succeed(weir.write_flow(tmp_path, f"source {source} {schema}")).rows == [expected]


@pytest.fixture(scope="module", params=sql.KINDS)
def db(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[sql.Database]:
    with sql.database(request.param, tmp_path_factory.mktemp("db")) as database:
        yield database


def test_a_table_has_its_own_columns(db: sql.Database, tmp_path: Path) -> None:
    columns = [
        ("int PRIMARY KEY", "1", "int"),
        ("decimal(9, 2)", "1.5", "decimal(9, 2)"),
        ("decimal(50, 2)", "1.5", "string"),
        ("double precision", "0.5", "float"),
        ("varchar(9)", "'007'", "string"),
        ("date", "'2024-05-01'", "date"),
        ("json", "'{\"a\": 1}'", "string"),
        ("time", "'10:00:00'", "string"),
        (db.either("datetime", "timestamptz"), "'2024-05-01 10:00:00'", "timestamp"),
        (db.either("blob", "bytea"), "'ab'", "bytes"),
        (db.either("bit(1)", "boolean"), "true", "bool"),
        db.either(("bigint unsigned", str(2**64 - 1), "decimal(20, 0)"), ("int[]", "'{1,2}'", "[int]")),
    ]
    declared, values, types = zip(*columns, strict=True)
    table = db.table(", ".join(f"c{index} {ty}" for index, ty in enumerate(declared)))
    expected = "{ " + ", ".join(f"c{index}: {ty}" for index, ty in enumerate(types)) + " }"
    rows, schema = peek(table.connector())
    assert (rows, " ".join(schema.split())) == ([], expected)

    table.insert(f"({', '.join(values)})")
    rows, _ = peek_and_paste(table.connector(), tmp_path)
    assert None not in rows[0].values()
    assert peek(table.connector("cursor: c0"))[0] == rows
    assert "does not exist" in failure(db.table().connector())
