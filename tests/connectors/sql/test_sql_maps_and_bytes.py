"""Maps and `bytes` in MySQL and PostgreSQL, as values and as keys."""

import base64
import json
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import sql, weir
from tests.support.sql import Database, Table, failure
from tests.support.stores import given

# They differ only in case, or in what a server might pad or trim, or they could end a literal.
BLOBS = sorted([b"", b"a", b"A", b"a ", b"a\0", b"\0", b"'", b"\\", b"\\x41", b"\xff\xfe", bytes(range(256))])

only_mysql = pytest.mark.parametrize("db", ["mysql"], indirect=True)
only_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)


@pytest.fixture(scope="module", params=sql.KINDS)
def db(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Database]:
    with sql.database(request.param, tmp_path_factory.mktemp("db")) as database:
        yield database


def text(blob: bytes) -> str:
    return base64.b64encode(blob).decode()


def stored_bytes(table: Table, column: str) -> list[bytes]:
    digits = table.db.either(f"HEX({column})", f"encode({column}, 'hex')")
    return sorted(map(bytes.fromhex, table.db.run(f"SELECT {digits} FROM {table.sql};")))


def read(folder: Path, table: Table, schema: str, *flags: str, arguments: str = "timeout: 60s") -> list[weir.Row]:
    return weir.succeed(weir.write_flow(folder, f"source {table.connector(arguments)} {{ {schema} }}"), *flags).rows


def test_bytes_and_maps_are_written_and_read_back(db: Database, tmp_path: Path) -> None:
    table, schema = db.table(), "k: bytes, v: bytes, m: map(int, [bytes])"
    rows = [{"k": text(blob), "v": text(blob), "m": {"9": [text(blob)], "10": None}} for blob in BLOBS]
    weir.succeed(given(tmp_path, schema, rows, f"sink {table.connector('key: [k]')}"))
    assert stored_bytes(table, "k") == stored_bytes(table, "v") == BLOBS
    assert [json.loads(it) for it in db.run(f"SELECT m FROM {table.sql} ORDER BY k;")] == [row["m"] for row in rows]
    found = read(tmp_path, table, schema)
    assert found == rows
    assert list(found[0]["m"]) == ["9", "10"]
    assert read(tmp_path, table, "v: string") == [{"v": blob.hex()} for blob in BLOBS]


def test_rows_are_deleted_by_keys_of_bytes_and_maps(db: Database, tmp_path: Path) -> None:
    table, schema = db.table(), "k: bytes, m: map(string, int)"
    odd = f"keyBy k, m | reduce n = count() | filter n == 1 | sink {table.connector()}"
    first = [{"k": text(blob), "m": {"a": 1, "b": 2}} for blob in BLOBS]
    again = [{"k": text(blob), "m": {"b": 2, "a": 1}} for blob in BLOBS[::2]]
    flow = weir.write_flow(tmp_path, f"source stdin() {{ {schema} }} | {odd}")
    with weir.start(flow) as running:
        running.feed(weir.as_lines(first))
        running.until(lambda: table.count() == len(BLOBS))
        running.feed(weir.as_lines(again))
        assert running.finish().code == 0
    assert stored_bytes(table, "k") == BLOBS[1::2]


def test_bytes_need_a_binary_column(db: Database, tmp_path: Path) -> None:
    message = failure(given(tmp_path, "b: bytes", [], f"sink {db.table('b text').connector()}"))
    assert "the column `b` is text, which cannot hold the stream's bytes" in message
    assert f"change it to {db.either('longblob', 'bytea')}" in message


@only_mysql
def test_bytes_are_not_padded_in_silence(db: Database, tmp_path: Path) -> None:
    table, rows = db.table("b binary(2)"), [{"b": text(blob)} for blob in [b"a", b"a\0", b"abc"]]
    done = weir.succeed(given(tmp_path, "b: bytes", rows, f"sink {table.connector('refused: skip')}"))
    assert "`b` has fewer bytes than its column" in done.stderr
    assert stored_bytes(table, "b") == [b"a\0"]


def test_a_column_that_becomes_bytes_is_not_read_twice(db: Database, tmp_path: Path) -> None:
    table = db.table(f"at int, b {db.either('blob', 'bytea')}", "(1, 'a'), (1, NULL)")
    polled = "cursor: at, stop: latest"
    assert len(read(tmp_path, table, "b: string", "--state", "state", arguments=polled)) == 2
    table.insert("(1, 'b')")
    assert read(tmp_path, table, "b: bytes", "--state", "state", arguments=polled) == [{"b": text(b"b")}]


@only_postgres
def test_bytes_and_times_within_postgresqls_own_types(db: Database, tmp_path: Path) -> None:
    db.run("CREATE TYPE attachment AS (name text, body bytea); CREATE EXTENSION hstore;")
    values = r"""(ARRAY['\xff00'::bytea, '', NULL], ROW('\x41', '\x41'), 'b=>1,a=>NULL', '{"a": "infinity"}')"""
    table = db.table("blobs bytea[], file attachment, tags hstore, ends jsonb", values)
    schema = "blobs: [bytes], file: { name: string, body: bytes }, tags: map(string, int), ends: map(string, date)"
    assert read(tmp_path, table, schema) == [
        {
            "blobs": [text(b"\xff\0"), "", None],
            "file": {"name": r"\x41", "body": text(b"A")},
            "tags": {"a": None, "b": 1},
            "ends": {"a": "9999-12-31"},
        }
    ]
