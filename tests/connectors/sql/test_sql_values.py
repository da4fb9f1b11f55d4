"""Values that MySQL and PostgreSQL round, or spell in their own way, are read and written as they are stored."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import sql, weir
from tests.support.sql import Database, Table, failure

STATE = ["--state", "state"]
POLL_ONCE = ["cursor: at", "stop: latest"]
LAST, FIRST = "9999-12-31T23:59:59.999999Z", "0000-01-01T00:00:00Z"

only_mysql = pytest.mark.parametrize("db", ["mysql"], indirect=True)
only_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)


@pytest.fixture(scope="module", params=sql.KINDS)
def db(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Database]:
    with sql.database(request.param, tmp_path_factory.mktemp("db")) as database:
        yield database


def reader(folder: Path, table: Table, schema: str, *arguments: str) -> Path:
    return weir.write_flow(folder, f"source {table.connector(*arguments)} {schema}")


def values(flow: Path, *flags: str) -> list[tuple[object, ...]]:
    return [tuple(row.values()) for row in weir.succeed(flow, *flags).rows]


def test_a_single_float_is_read_with_all_its_digits(db: Database, tmp_path: Path) -> None:
    numbers = ["1234567", "-16777216", "1.234567", "0.1", "123456.79", "1.1754944e-30", "3.402823e38", "0"]
    rows = ", ".join(f"({place}, {number})" for place, number in enumerate([*numbers, "NULL"]))
    table, view = db.table("id int PRIMARY KEY, x float4", rows), db.table()
    expected = [*((Decimal(number),) for number in numbers), (None,)]
    assert values(reader(tmp_path, table, "{ x: float }")) == expected
    db.run(f"CREATE VIEW {view.sql} AS SELECT * FROM {table.sql};")
    assert values(reader(tmp_path, view, "{ x: float }", "cursor: id", "stop: latest")) == expected


@only_mysql
def test_a_mysql_float_as_any_type_and_as_a_key(db: Database, tmp_path: Path) -> None:
    columns = "a float PRIMARY KEY, b float, c float, d float(9, 2)"
    table = db.table(columns, "(1234567, 1234567, 12345.67, 12345.67), (1234568, 1, 1, 1)")
    assert values(reader(tmp_path, table, "{ a: int, b: string, c: decimal(9, 2), d: float }")) == [
        (1234567, "1234567", Decimal("12345.67"), Decimal("12345.67")),
        (1234568, "1", 1, 1),
    ]


def test_a_poll_sees_a_change_in_a_float_s_seventh_digit(db: Database, tmp_path: Path) -> None:
    table = db.table("at int, x float4", "(1, 1234567)")
    flow = reader(tmp_path, table, "{ x: float }", *POLL_ONCE)
    assert values(flow, *STATE) == [(1234567,)]
    assert values(flow, *STATE) == []
    db.run(f"UPDATE {table.sql} SET x = 1234568;")
    assert values(flow, *STATE) == [(1234568,)]


@only_mysql
@pytest.mark.parametrize(
    ("kind", "declared", "keys"),
    [
        ("float", "float", [0.1, 1.234567, 0.3]),
        ("double(9, 2)", "float", [0.111, 2.678, 0.3]),
        ("varchar(9) CHARACTER SET latin1", "string", ["é", "ü", "x"]),
        ("varchar(9) CHARACTER SET utf8mb3", "string", ["é", "中", "x"]),
    ],
)
def test_mysql_deletes_a_key_that_it_stores_in_another_form(
    db: Database, tmp_path: Path, kind: str, declared: str, keys: list[object]
) -> None:
    table = db.table(f"k {kind}, shop int, x int, PRIMARY KEY (k, shop)")
    totals = f"source stdin(format: json) {{ k: {declared}, x: int }} | keyBy k, shop = 1 | reduce x = sum(x)"
    flow = weir.write_flow(tmp_path, f"{totals} | filter x > 0 | sink {table.connector()}")
    weir.succeed(flow, *STATE, stdin=weir.as_lines({"k": key, "x": x} for x, key in enumerate(keys, 1)))
    assert table.rows("x") == [(1,), (2,), (3,)]
    weir.succeed(flow, *STATE, stdin=weir.as_lines({"k": key, "x": -2} for key in keys))
    assert table.rows("x") == [(1,)]


@only_postgres
def test_infinite_times_are_the_last_and_the_first(db: Database, tmp_path: Path) -> None:
    rows = (
        "(1, 'infinity', 'infinity', 'infinity', 'infinity'), (2, '-infinity', '-infinity', '-infinity', '-infinity')"
    )
    table = db.table("id int PRIMARY KEY, instant timestamptz, wall timestamp, day date, spelt timestamptz", rows)
    flow = reader(tmp_path, table, "{ instant: timestamp, wall: timestamp, day: date, spelt: string }")
    assert values(flow, "--set", 'timezone="America/New_York"') == [
        (LAST, LAST, "9999-12-31", "infinity"),
        (FIRST, FIRST, "0000-01-01", "-infinity"),
    ]


@only_postgres
def test_infinite_times_in_lists_and_records(db: Database, tmp_path: Path) -> None:
    db.run("CREATE TYPE offer AS (note text, until date);")
    table = db.table("times timestamptz[], offer offer", "('{infinity,NULL,2026-01-01}', ('infinity', 'infinity'))")
    assert values(reader(tmp_path, table, "{ times: [timestamp], offer: { note: string, until: date } }")) == [
        ([LAST, None, "2026-01-01T00:00:00Z"], {"note": "infinity", "until": "9999-12-31"})
    ]


@only_postgres
def test_infinite_numbers_are_floats(db: Database, tmp_path: Path) -> None:
    table = db.table("a float8, b float4, c numeric", "('Infinity', '-Infinity', 'NaN')")
    source = f"source {table.connector()} {{ a: float, b: float, c: float }}"
    flow = weir.write_flow(tmp_path, f"{source} | select a = a > 1e308, b = b < -1e308, c = isnan(c)")
    assert values(flow) == [(True, True, True)]


@only_postgres
def test_the_first_and_the_last_time_are_written_and_read_back(db: Database, tmp_path: Path) -> None:
    table, schema = db.table(), "{ ts: timestamp, day: date }"
    rows = [{"ts": FIRST, "day": "0000-01-01"}, {"ts": LAST, "day": "9999-12-31"}]
    flow = weir.write_flow(tmp_path, f"source stdin(format: json) {schema} | sink {table.connector()}")
    weir.succeed(flow, stdin=weir.as_lines(rows))
    assert table.rows("day") == [("0001-01-01 BC",), ("9999-12-31",)]
    assert weir.succeed(reader(tmp_path, table, schema)).rows == rows


@only_postgres
@pytest.mark.parametrize("time", ["0044-03-15 00:00:00+00 BC", "10000-01-01 00:00:00+00"])
def test_a_time_out_of_range_is_malformed(db: Database, tmp_path: Path, time: str) -> None:
    table = db.table("ts timestamptz", f"('{time}')")
    message = failure(reader(tmp_path, table, "{ ts: timestamp }"))
    assert "column `ts`" in message
    assert time[:10] in message


@only_postgres
@pytest.mark.parametrize(
    ("kind", "first", "second", "infinite"),
    [
        ("timestamptz", "2026-01-01", "2026-01-02", "infinity"),
        ("date", "-infinity", "2026-01-02", "infinity"),
        ("numeric(9, 1)", "1", "2", "NaN"),
    ],
)
def test_an_infinite_cursor_hides_no_later_row(
    db: Database, tmp_path: Path, kind: str, first: str, second: str, infinite: str
) -> None:
    table = db.table(f"id int PRIMARY KEY, at {kind}", f"(1, '{first}'), (2, '{infinite}')")
    flow = reader(tmp_path, table, "{ id: int }", *POLL_ONCE)
    assert values(flow, *STATE) == [(1,), (2,)]
    table.insert(f"(3, '{second}'), (4, '{infinite}')")
    assert values(flow, *STATE, "--set", "batch.rows=1") == [(3,), (4,)]
    assert values(flow, *STATE) == []
