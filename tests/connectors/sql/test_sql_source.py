"""The MySQL and PostgreSQL sources: read once, as a lookup, and polled by a cursor."""

import signal
import subprocess
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import sql, weir
from tests.support.sql import Database, Table, failure
from tests.support.stateful import OFTEN, crash, with_early_checkpoint

STATE = ["--state", "state", *OFTEN]
POLL = ["cursor: at", "every: 20ms"]
SMALL = ["--set", "batch.rows=20"]


@pytest.fixture(scope="module", params=sql.KINDS)
def db(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Database]:
    with sql.database(request.param, tmp_path_factory.mktemp("db")) as database:
        yield database


def reader(folder: Path, table: Table, *arguments: str, schema: str = "{ id: int }", then: str = "") -> Path:
    return weir.write_flow(folder, f"source {table.connector(*arguments)} {schema} {then}")


def ids(rows: list[weir.Row]) -> list[int]:
    return [row["id"] for row in rows]


def test_a_table_is_read_once_in_key_order(db: Database, tmp_path: Path) -> None:
    table = db.table('"ID" int PRIMARY KEY, other text', "(10, 'a'), (9, 'b'), (-1, NULL)")
    flow = reader(tmp_path, table)
    assert ids(weir.succeed(flow, *STATE).rows) == [-1, 9, 10]
    assert weir.succeed(flow, *STATE).rows == []
    assert weir.succeed(reader(tmp_path, table, then="| reduce n = count()")).rows == [{"n": 3}]


def test_the_servers_own_types(db: Database, tmp_path: Path) -> None:
    columns = db.either(
        "instant timestamp(3) NULL, wall datetime, flag bit(1), bytes blob, list json, price decimal(9, 4)",
        "instant timestamptz, wall timestamp, flag boolean, bytes bytea, list int[], price numeric",
    )
    table = db.table(
        columns, f"('2026-01-01 10:00:00.5', '2026-01-01 10:00', true, 'a~', '{db.either('[1]', '{1}')}', 1.5)"
    )
    schema = "{ instant: timestamp, wall: timestamp, flag: bool, bytes: string, list: [int], price: decimal(5, 2) }"
    (row,) = weir.succeed(reader(tmp_path, table, schema=schema), "--set", 'timezone="Asia/Shanghai"').rows
    assert list(row.values()) == ["2026-01-01T10:00:00.500Z", "2026-01-01T02:00:00Z", True, "617e", [1], Decimal("1.5")]


def test_a_value_that_does_not_fit_is_a_malformed_row(db: Database, tmp_path: Path) -> None:
    table = db.table("id int PRIMARY KEY, x text", "(1, '5'), (2, 'five'), (3, NULL)")
    schema = "{ x: int not null }"
    assert f"{table.name}/2: column `x`" in failure(reader(tmp_path, table, schema=schema))
    flow = reader(tmp_path, table, schema=schema, then='\nrejects | sink file("rejects.jsonl")')
    assert weir.succeed(flow).rows == [{"x": 5}]
    rejects = [(row["origin"], row["raw"]) for row in weir.read_rows(tmp_path / "rejects.jsonl")]
    assert rejects == [(f"{table.name}/2", '{"x":"five"}'), (f"{table.name}/3", '{"x":null}')]


def test_a_lookup_is_refreshed(db: Database, tmp_path: Path) -> None:
    table = db.table("id int, label text", "(1, 'old')")
    names = f"let names = source {table.connector()} {{ id: int, label: string }}"
    join = "source stdin(format: json) { id: int } | join names on id == names.id with (refresh: 50ms)"
    with weir.start(weir.write_flow(tmp_path, f"{names}\n{join}")) as running:

        def looks_up(label: str) -> bool:
            running.feed('{"id": 1}\n')
            return {"id": 1, "label": label} in running.rows

        running.until(lambda: looks_up("old"))
        db.run(f"UPDATE {table.sql} SET label = 'new';")
        running.until(lambda: looks_up("new"))


@pytest.mark.parametrize("key", [", PRIMARY KEY (part, id)", ""], ids=["key", "no key"])
def test_a_crash_in_the_middle_of_one_reading(db: Database, tmp_path: Path, key: str) -> None:
    table = db.table(f"part varchar(9), id int{key}", ", ".join(f"('it''s {x % 7}', {x})" for x in range(20000)))
    source = f"source {table.connector()} {{ id: int }}"
    flow = weir.write_flow(tmp_path, with_early_checkpoint(source, 'sink file("out.jsonl")'))
    crash(flow, "settled:2", "--state", "state", *SMALL)
    assert 0 < len(weir.read_rows(tmp_path / "out.jsonl")) < 20000
    weir.succeed(flow, *STATE)
    assert sorted(ids(weir.read_rows(tmp_path / "out.jsonl"))) == list(range(20000))


def test_a_restart_of_the_server_in_the_middle_of_one_reading(db: Database, tmp_path: Path) -> None:
    """The rows are far more than the sockets and the pipe hold, so the query waits for us to read."""
    table = db.table("id int PRIMARY KEY, pad text", ", ".join(f"({x}, repeat('x', 20000))" for x in range(2000)))
    flow = reader(tmp_path, table, schema="{ id: int, pad: string }")
    with weir.spawn(flow, *SMALL, stdout=subprocess.PIPE) as process:
        assert process.stdout
        first = process.stdout.readline()
        db.restart()
        rows = weir.json_lines((first + process.stdout.read()).decode())
        assert process.wait(timeout=30) == 0
    assert ids(rows) == list(range(2000))


@pytest.mark.parametrize("kind", ["bigint", "timestamp"])
def test_rows_that_share_a_cursor_value_come_once_each(db: Database, tmp_path: Path, kind: str) -> None:
    # Neighbours that are the same float.
    one, two = (2**53, 2**53 + 1) if kind == "bigint" else ("'2026-01-01 10:00:00'", "'2026-01-01 10:00:01'")
    table, out = db.table(f"id int PRIMARY KEY, at {kind} NULL", f"(5, {one}), (7, {two})"), tmp_path / "out.jsonl"
    flow = reader(tmp_path, table, *POLL, then='| sink file("out.jsonl")')
    with weir.start(flow, *STATE) as running:
        running.until(lambda: ids(weir.read_rows(out)) == [5, 7])
        table.insert(f"(3, {two})")
        running.until(lambda: ids(weir.read_rows(out)) == [5, 7, 3])
        running.stop(signal.SIGKILL)
    table.insert(f"(1, {two})")
    with weir.start(flow, *STATE) as running:
        running.until(lambda: ids(weir.read_rows(out)) == [5, 7, 3, 1])
        db.restart()
        table.insert(f"(2, {two})")
        running.until(lambda: len(weir.read_rows(out)) >= 5)
        assert running.stop().code == 0
    assert ids(weir.read_rows(out)) == [5, 7, 3, 1, 2]


def test_updates_make_a_table_even_within_one_cursor_value(db: Database, tmp_path: Path) -> None:
    table = db.table("id int PRIMARY KEY, x int, at int", "(1, 0, 1)")
    with weir.start(reader(tmp_path, table, *POLL, "key: id", schema="{ id: int, x: int }")) as running:
        running.until(lambda: running.rows)
        for x, at in [(1, 1), (0, 1), (2, 2)]:
            db.run(f"UPDATE {table.sql} SET x = {x}, at = {at};")
            running.until(lambda x=x: weir.table(running.rows, "id") == [{"id": 1, "x": x}])


def test_each_bounded_run_reads_what_is_new(db: Database, tmp_path: Path) -> None:
    table = db.table("id int, at int", "(1, 1), (1, 1), (0, NULL)")
    flow = reader(tmp_path, table, "cursor: at", "stop: latest")
    done = weir.succeed(flow, *STATE)
    assert ids(done.rows) == [1, 1]
    assert "some rows have a null `at`" in done.stderr
    # The last stands for a row that commits late, behind the cursor: the documented limit.
    table.insert("(1, 1), (2, 2), (9, 0)")
    assert ids(weir.succeed(flow, *STATE).rows) == [1, 2]
    message = failure(reader(tmp_path, table, "cursor: id", "stop: latest"), *STATE, code=2)
    assert "cannot take over all of the stored state" in message


def test_a_position_is_not_used_with_another_primary_key(db: Database, tmp_path: Path) -> None:
    table = db.table("id int", "(1)")
    weir.succeed(reader(tmp_path, table), *STATE)
    db.run(f"ALTER TABLE {table.sql} ADD PRIMARY KEY (id);")
    message = failure(reader(tmp_path, table), *STATE)
    assert "read it by counting its rows, and this one would go by the primary key (id)" in message


def test_two_tables_of_one_database_keep_their_own_positions(db: Database, tmp_path: Path) -> None:
    tables = [db.table("id int", "(1)"), db.table("id int", "(5)")]
    sources = [f"source {table.connector('cursor: id', 'stop: latest')} {{ id: int }}" for table in tables]
    assert sorted(ids(weir.succeed(weir.write_flow(tmp_path, "\n".join(sources)), *STATE).rows)) == [1, 5]
    tables[0].insert("(2)")
    assert ids(weir.succeed(weir.write_flow(tmp_path, "\n".join(reversed(sources))), *STATE).rows) == [2]


def test_what_cannot_be_read_is_explained(db: Database, tmp_path: Path) -> None:
    table = db.table("id int, label text")
    assert "the table does not exist" in failure(reader(tmp_path, db.table()))
    assert 'no column `lable`\nhint: did you mean "label"?' in failure(
        reader(tmp_path, table, schema="{ lable: string }")
    )
    assert "no column `at`" in failure(reader(tmp_path, table, "cursor: at"))
    assert "the cursor `label` is text" in failure(reader(tmp_path, table, "cursor: label"))
