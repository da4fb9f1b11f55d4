"""`lookup` by `mysql` and `postgres`, against real servers on loopback."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from tests.support import weir
from tests.support.lookups import answers
from tests.support.sql import AWKWARD, KINDS, PASSWORD, Database, Table, database, failure
from tests.support.stateful import crash
from tests.support.stores import SALES, STATE, given, mistake, unbroken

UUID = "123e4567-e89b-12d3-a456-426614174000"


@pytest.fixture(scope="module", params=KINDS)
def db(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Database]:
    with database(request.param, tmp_path_factory.mktemp(request.param)) as started:
        yield started


def numbers(folder: Path, table: Table, key_type: str, keys: list[Any], *flags: str) -> list[Any]:
    """The `n` that each key finds, which must be the same whether the keys share a statement or not."""
    service = table.connector("key: k") + " { n: int }"
    together = answers(folder / "together", key_type, keys, service, *flags)
    assert together == answers(folder / "alone", key_type, keys, service, *flags, "--set", "batch.rows=1")
    return [found["n"] if isinstance(found, dict) else found for found in together]


def test_many_keys_are_answered_in_order(tmp_path: Path, db: Database) -> None:
    table = db.table("id int PRIMARY KEY, name text", ", ".join(f"({n}, 'n{n}')" for n in range(0, 6000, 2)))
    keys = [n * 7919 % 6000 for n in range(7000)]
    found = answers(tmp_path, "int", keys, table.connector("key: { id: k }") + " { name: string }")
    assert found == [None if key % 2 else {"name": f"n{key}"} for key in keys]


def test_awkward_strings_find_only_themselves(tmp_path: Path, db: Database) -> None:
    table = db.table("k varchar(20), n int")
    rows = [{"k": key, "n": n} for n, key in enumerate(AWKWARD)]
    literal = db.either("_utf8mb4 X'{}'", "convert_from('\\x{}', 'UTF8')")
    table.insert(", ".join(f"({literal.format(key.encode().hex())}, {n})" for n, key in enumerate(AWKWARD)))
    absent = ["Á", "a  ", "\0", "' OR ''='", "x" * 100]
    assert numbers(tmp_path, table, "string", AWKWARD + absent) == [row["n"] for row in rows] + [None] * len(absent)


@pytest.mark.parametrize(
    ("column", "value", "key_type", "matching", "others"),
    [
        ("int", "7", "string", ["7", "007", "7.0"], ["7up", " 7", "7e0", "7.5", "", "-", "9" * 90, "7 OR TRUE"]),
        ("int", "0", "string", ["0", "-0"], ["abc", ""]),
        ("smallint", "-7", "int", [-7], [7, 2**63 - 1, -(2**63)]),
        ("bigint", str(2**53 + 1), "int", [2**53 + 1], [2**53]),
        ("int", "70", "float", [70.0], [7, 70.5, 1e300, "NaN"]),
        ("decimal(9, 3)", "0.5", "decimal(12, 4)", [0.5], [0.5001, 5]),
        ("varchar(9)", "'07'", "int", [], [7, 0]),
        ("char(5)", "'ab'", "string", ["ab", "ab "], ["AB"]),
        ("uuid", f"'{UUID}'", "string", [UUID, UUID.upper()], ["nonsense", ""]),
        ("boolean", "TRUE", "bool", [True], [False]),
        ("date", "'2024-05-01'", "date", ["2024-05-01"], ["2024-05-02", "0000-01-01"]),
        (
            ("timestamp(3)", "timestamptz(3)"),
            "'2024-05-01 08:00:10.5'",
            "timestamp",
            ["2024-05-01T08:00:10.5Z"],
            ["2024-05-01T08:00:10.5001Z", "0000-01-01T00:00:00Z"],
        ),
        (("datetime", "timestamp"), "'2024-05-01 08:00:00'", "timestamp", ["2024-05-01T00:00:00Z"], []),
        (("varchar(9) CHARACTER SET latin1", "text"), "'é'", "string", ["é"], ["😀", "e", "É", "?"]),
        (("enum('10.0.0.1')", "inet"), "'10.0.0.1'", "string", ["10.0.0.1"], ["1", "nonsense", "10.0.0.2"]),
        (("varbinary(9)", "bytea"), ("X'00ff'", "'\\x00ff'"), "bytes", ["AP8="], ["AA==", ""]),
    ],
)
def test_a_key_matches_exactly_whatever_its_batch(
    tmp_path: Path, db: Database, column: Any, value: Any, key_type: str, matching: list[Any], others: list[Any]
) -> None:
    column, value = (db.either(*part) if isinstance(part, tuple) else part for part in (column, value))
    table = db.table(f"k {column} PRIMARY KEY, n int", f"({value}, 1)")
    found = numbers(tmp_path, table, key_type, others + matching, "--set", "timezone=Asia/Shanghai")
    assert found == [None] * len(others) + [1] * len(matching)


def test_a_key_of_several_columns(tmp_path: Path, db: Database) -> None:
    table = db.table("a varchar(9), b int, n int, PRIMARY KEY (a, b)", "('x', 1, 1), ('x', 2, 2), ('y', 1, 3)")
    rows: list[weir.Row] = [{"a": a, "b": b} for a, b in [("x", 2), ("y", 2), ("y", 1), ("X", 1), (None, 1)]]
    stages = f"lookup t = {table.connector('key: [a, b]')} {{ n: int }} | select n = t.n"
    found = weir.succeed(given(tmp_path, "a: string, b: int", rows, stages)).rows
    assert [row["n"] for row in found] == [2, None, 3, None, None]


def test_a_bad_answer_fails_only_its_key(tmp_path: Path, db: Database) -> None:
    table = db.table("k varchar(9), n text", "('a', '1'), ('b', 'many'), ('c', '3'), ('c', '4'), ('d', NULL)")
    fits, misfit, twice, null, too_long = numbers(tmp_path, table, "string", ["a", "b", "c", "d", "x" * 70_000])
    assert (fits, null) == (1, None)
    assert "does not fit" in misfit
    assert "more than one row" in twice
    assert "64KiB" in too_long


def test_a_view_that_fails_for_one_key_fails_only_that(tmp_path: Path, db: Database) -> None:
    table, view = db.table("k int PRIMARY KEY, n bigint", f"(1, 1), (2, {2**62}), (3, 3)"), db.table()
    db.run(f"CREATE VIEW {view.sql} AS SELECT k, n * 2 AS n FROM {table.sql};")
    first, overflow, last = numbers(tmp_path, view, "int", [1, 2, 3])
    assert (first, last) == (2, 6)
    assert "out of range" in overflow


def test_values_are_read_as_the_source_reads_them(tmp_path: Path, db: Database) -> None:
    columns = db.either(
        "at timestamp(6), naive datetime, raw blob, doc json, tags json",
        "at timestamptz, naive timestamp, raw bytea, doc jsonb, tags jsonb",
    )
    table = db.table(
        f"k int, f float4, d decimal(9, 2), ok boolean, {columns}",
        """(1, 1.234567, 1.50, TRUE, '2024-05-01 08:00:00.2', '2024-05-01 08:00:00', 'ab', '{"a": [1]}', '{"x": 1}')""",
    )
    schema = "{ f: float, d: decimal(9, 2), ok: bool, at: timestamp, naive: timestamp, raw: bytes, "
    schema += "doc: { a: [int] }, tags: map(string, int) }"
    zone = ["--set", "timezone=Asia/Shanghai"]
    [read] = weir.succeed(weir.write_flow(tmp_path, f"source {table.connector()} {schema}"), *zone).rows
    assert None not in read.values()
    assert answers(tmp_path, "int", [1], f"{table.connector('key: k')} {schema}", *zone) == [read]


def test_calls_overlap_up_to_the_concurrency(tmp_path: Path, db: Database) -> None:
    table = db.table("k int PRIMARY KEY, n int", "(1, 1)")
    stage = f"lookup t = {table.connector('key: k')} {{ n: int }} with (concurrency: 3)"
    lock = db.either(f"LOCK TABLES {table.sql} WRITE", f"LOCK TABLE {table.sql}")
    waiting = db.either(
        "SELECT count(*) FROM information_schema.processlist WHERE state LIKE 'Waiting for table%';",
        "SELECT count(*) FROM pg_locks WHERE NOT granted;",
    )
    with weir.start(weir.write_flow(tmp_path, f"source stdin() {{ k: int }} | {stage}")) as running:
        running.feed('{"k": 1}\n')
        running.until(lambda: running.rows)
        with db.transaction(lock):
            running.feed(weir.as_lines({"k": k} for k in range(300)))
            running.until(lambda: db.run(waiting) == ["3"])
        assert len(running.finish().rows) == 301


def test_kills_and_a_restart_leave_the_rows_of_an_unbroken_run(tmp_path: Path, db: Database) -> None:
    table = db.table("k int PRIMARY KEY, n int", ", ".join(f"({k}, {k + 1})" for k in range(20)))
    key = "length(user_id) + length(category)"
    stages = f"lookup t = {table.connector(f'key: {{ k: {key} }}')} {{ n: int }} | select amount, n = t.n"
    flow = weir.write_flow(tmp_path, f'{SALES}sales | {stages} | sink file("out.jsonl")')
    paced = [*STATE, "--param", "rate=1000"]
    crash(flow, "committed:3", *paced)
    with weir.start(flow, *paced) as running:
        before = (tmp_path / "out.jsonl").stat().st_size
        running.until(lambda: len(weir.read_rows(tmp_path / "out.jsonl")) > before // 20 + 500)
        with db.away():
            running.until(lambda: "retrying" in running.stderr)
            held_up = (tmp_path / "out.jsonl").stat().st_size
        running.until(lambda: (tmp_path / "out.jsonl").stat().st_size > held_up)
        assert PASSWORD not in running.stderr
    weir.succeed(flow, *STATE)
    expected = unbroken(tmp_path, f"sales | select amount, n = if {key} < 20 then {key} + 1 else null")
    assert weir.read_rows(tmp_path / "out.jsonl") == expected


def test_what_does_not_fit_the_table_is_refused_at_the_start(tmp_path: Path, db: Database) -> None:
    table = db.table("k int, f float4, day date")
    for service, words in [
        (db.table().connector("key: k") + " { f: float }", "does not exist"),
        (table.connector("key: { id: k }") + " { f: float }", "`id`"),
        (table.connector("key: k") + " { name: string }", "`name`"),
        (table.connector("key: { f: k }") + " { k: int }", "no exact equality"),
        (table.connector("key: { day: k }") + " { k: int }", "cast the value"),
    ]:
        assert words in failure(weir.write_flow(tmp_path, f"source stdin() {{ k: int }} | lookup t = {service}"))


@pytest.mark.parametrize(("key", "words"), [("k + 1", "name the table's columns"), ("{ k: list }", "cannot look up")])
def test_a_wrong_key_is_refused_by_check(tmp_path: Path, key: str, words: str) -> None:
    service = f'postgres("postgres://ann@127.0.0.1:1/shop", table: "t", key: {key}) {{ n: int }}'
    assert words in mistake(tmp_path, f"source stdin() {{ k: int, list: [int] }} | lookup t = {service}")
