"""The ClickHouse sink against a real server on loopback. What weir writes is read back with `curl`."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.clickhouse import CHANGES, LOG, current, numbers, select, sink, stored_numbers
from tests.support.stateful import crash
from tests.support.stores import (
    AWKWARD,
    ODD_TOTALS,
    PASSWORD,
    SALES,
    SELDOM,
    WAITING_HINT,
    Store,
    curl,
    disturb,
    failure,
    given,
    mistake,
    new_name,
    same,
    store,
    unbroken,
)
from tests.support.web import Answer, dead_port, in_turn, serve

COUNTS = "keyBy k | reduce n = count()"


@pytest.fixture(scope="module")
def clickhouse(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Store]:
    with store("clickhouse", tmp_path_factory.mktemp("clickhouse")) as started:
        yield started


@pytest.fixture
def table() -> str:
    return new_name()


def test_mishaps_leave_the_rows_of_an_unbroken_run(tmp_path: Path, clickhouse: Store) -> None:
    url, log = clickhouse.url, "sales | select user_id, amount"
    flow = weir.write_flow(tmp_path, f"{SALES}{log} | {sink(url, 'log')}\n{ODD_TOTALS} | {sink(url, 'odd')}")
    disturb(flow, clickhouse.stop, clickhouse.start, lambda: select(clickhouse, "count() FROM log"))
    assert same(select(clickhouse, "user_id, amount FROM log"), unbroken(tmp_path, log))
    assert same(current(clickhouse, "user_id, n, total", "odd"), unbroken(tmp_path, ODD_TOTALS))


def test_only_the_missing_rows_of_a_log_are_sent_again(tmp_path: Path, clickhouse: Store, table: str) -> None:
    partitioned = LOG.replace("ORDER", "PARTITION BY x ORDER")
    curl(clickhouse.url, f"CREATE TABLE {table} (x Int64, {partitioned}")
    flow = numbers(tmp_path, sink(clickhouse.url, table), 1, 2, 1, 2, 3)
    crash(flow, "published:2", *SELDOM)
    curl(clickhouse.url, f"ALTER TABLE {table} DROP PARTITION 2")
    weir.succeed(flow, *SELDOM)
    assert [row["x"] for row in select(clickhouse, f"x FROM {table} ORDER BY _row")] == [1, 2, 1, 2, 3]


def test_awkward_keys_and_names(tmp_path: Path, clickhouse: Store) -> None:
    rest = f"keyBy `it's 😀` = k | reduce n = count() | {sink(clickhouse.url, 'a`b c')}"
    weir.succeed(given(tmp_path, "k: string", [{"k": key} for key in AWKWARD * 2], rest))
    assert same(current(clickhouse, "`it's 😀` AS k, n", "`a\\`b c`"), [{"k": key, "n": 2} for key in AWKWARD])


def test_a_later_run_wins_in_a_table_without_a_key(tmp_path: Path, clickhouse: Store, table: str) -> None:
    for values in [(1, 2, 3), (4,)]:
        weir.succeed(numbers(tmp_path, f"reduce total = sum(x) | {sink(clickhouse.url, table)}", *values))
    assert current(clickhouse, "total", table) == [{"total": 4}]


def test_types(tmp_path: Path, clickhouse: Store, table: str) -> None:
    schema = "b: bool, i: int, f: float, d: decimal(5, 2), w: decimal(30, 1), day: date, t: timestamp, l: [int]"
    wide, time = "12345678901234567890123.5", "2024-05-01T08:00:00.000001Z"
    row = {"b": True, "i": -(2**63), "f": 0.1 + 0.2, "d": "-1.25", "w": wide, "day": "2024-05-01", "t": time, "l": [1]}
    weir.succeed(given(tmp_path, schema, [row, {}], sink(clickhouse.url, table)))
    stored = row | {"b": 1, "f": Decimal(str(row["f"])), "d": Decimal("-1.25"), "w": Decimal(wide), "l": "[1]"}
    assert select(clickhouse, f"{', '.join(row)} FROM {table} ORDER BY _row") == [stored, dict.fromkeys(row)]


def test_a_table_of_the_users_own(tmp_path: Path, clickhouse: Store, table: str) -> None:
    curl(clickhouse.url, "CREATE DATABASE shop")
    curl(clickhouse.url, f"CREATE TABLE shop.{table} (more UInt8 DEFAULT 7, t DateTime, x UInt16, {LOG}")
    rest = sink(clickhouse.url, table, 'database: "shop"')
    weir.succeed(given(tmp_path, "x: int, t: timestamp", [{"x": 65535, "t": "2024-05-01T08:00:00Z"}], rest))
    found = select(clickhouse, f"x, toUInt32(t) AS seconds, more FROM shop.{table}")
    assert found == [{"x": 65535, "seconds": 1714550400, "more": 7}]
    precise = given(tmp_path, "x: int, t: timestamp", [{"x": 1, "t": "2024-05-01T08:00:00.5Z"}], rest)
    assert "does not fit `t`, which is DateTime" in failure(precise)


@pytest.mark.parametrize(
    ("column", "bad", "wanted"),
    [
        ("x UInt8", 256, '(x: "256"): "256" does not fit `x`, which is UInt8'),
        ("x Int8", -129, '(x: "-129"): "-129" does not fit'),
        ("x Int64", None, "(x: null): null does not fit `x`"),
        ("x Int64, y UInt8 DEFAULT throwIf(x = 9)", 9, '(x: "9"): the server answered 500'),
    ],
)
def test_a_refused_row_is_named_then_skipped(
    tmp_path: Path, clickhouse: Store, table: str, column: str, bad: int | None, wanted: str
) -> None:
    curl(clickhouse.url, f"CREATE TABLE {table} ({column}, {LOG}")
    values = [1, 2, 3, bad, 4]
    assert f"cannot write the row {wanted}" in failure(numbers(tmp_path, sink(clickhouse.url, table), *values), *SELDOM)
    done = weir.succeed(numbers(tmp_path, sink(clickhouse.url, table, "refused: skip"), *values), *SELDOM)
    assert done.stderr.count("it is skipped") == 1
    assert stored_numbers(clickhouse, table) == [1, 2, 3, 4]


def test_without_state_a_filter_frees_a_null_key(tmp_path: Path, clickhouse: Store, table: str) -> None:
    rows, rest = [{}, {"k": "a"}], f"{COUNTS} | {sink(clickhouse.url, table)}"
    message = failure(given(tmp_path, "k: string", rows, rest))
    assert "null does not fit `k`" in message
    assert "mend the cause in the flow" in message
    weir.succeed(given(tmp_path, "k: string", rows, f"filter k is not null | {rest}"))
    assert current(clickhouse, "k, n", table) == [{"k": "a", "n": 1}]


def test_a_null_key_that_waits_in_a_checkpoint_is_skipped(tmp_path: Path, clickhouse: Store, table: str) -> None:
    def flow(*arguments: str) -> Path:
        return given(tmp_path, "k: string", [{}, {"k": "a"}], f"{COUNTS} | {sink(clickhouse.url, table, *arguments)}")

    assert WAITING_HINT in failure(flow(), *SELDOM)
    assert "null does not fit `k`" in weir.succeed(flow("refused: skip"), *SELDOM).stderr
    assert current(clickhouse, "k, n", table) == [{"k": "a", "n": 1}]


def test_a_row_that_waits_is_written_once_the_table_is_mended(tmp_path: Path, clickhouse: Store, table: str) -> None:
    curl(clickhouse.url, f"CREATE TABLE {table} (x UInt8, {LOG}")
    flow = numbers(tmp_path, sink(clickhouse.url, table), 1, 256, 2)
    assert WAITING_HINT in failure(flow, *SELDOM)
    curl(clickhouse.url, f"ALTER TABLE {table} MODIFY COLUMN x Int64")
    weir.succeed(flow, *SELDOM)
    assert stored_numbers(clickhouse, table) == [1, 2, 256]


@pytest.mark.parametrize(
    ("definition", "wanted"),
    [
        (f"k String, {CHANGES} = ReplacingMergeTree(_version) ORDER BY k", "ADD COLUMN `n` Nullable(Int64)"),
        (
            f"k String, n Date, {CHANGES} = ReplacingMergeTree(_version) ORDER BY k",
            "`n` is Date, and the stream's is int",
        ),
        (f"k String, n Int64, {LOG}", "no column `_version`"),
        ("k String, n Int64, _version UInt8) ENGINE = Memory", "`_version` is UInt8"),
        (f"k String, n Int64, {CHANGES} = MergeTree() ORDER BY k", "would not keep each key's latest row"),
        (f"k String, n Int64, {CHANGES} = ReplacingMergeTree() ORDER BY k", "would not keep each key's latest row"),
        (f"k String, n Int64, {CHANGES} = ReplacingMergeTree(_version) ORDER BY (k, n)", "ordered by (k, n)"),
    ],
)
def test_a_table_that_does_not_fit(tmp_path: Path, clickhouse: Store, table: str, definition: str, wanted: str) -> None:
    curl(clickhouse.url, f"CREATE TABLE {table} ({definition}")
    assert wanted in failure(given(tmp_path, "k: string", [], f"{COUNTS} | {sink(clickhouse.url, table)}"))


def test_waiting_output_is_not_put_into_other_columns(tmp_path: Path, clickhouse: Store, table: str) -> None:
    curl(clickhouse.url, f"CREATE TABLE {table} (x Int64, y Int64, {LOG}")
    crash(numbers(tmp_path, sink(clickhouse.url, table), 1), "committed:2", *SELDOM)
    renamed = numbers(tmp_path, f"select y = x | {sink(clickhouse.url, table)}", 1)
    assert "output with other columns still waits" in failure(renamed, *SELDOM)
    weir.succeed(numbers(tmp_path, sink(clickhouse.url, table), 1), *SELDOM)
    assert select(clickhouse, f"x, y FROM {table}") == [{"x": 1, "y": 0}]


def test_tls(tmp_path: Path, clickhouse: Store, table: str) -> None:
    url = f"https://weir:{PASSWORD}@127.0.0.1:{clickhouse.port + 1}"
    assert "invalid peer certificate" in failure(numbers(tmp_path, sink(url, table), 1))
    weir.succeed(numbers(tmp_path, sink(url, table, f'ca: "{clickhouse.ca}"'), 1))
    assert select(clickhouse, f"x FROM {table}") == [{"x": 1}]


def test_logins_and_addresses(tmp_path: Path, clickhouse: Store, table: str) -> None:
    with dead_port() as port, serve(in_turn(Answer(b"<html>"))) as other:
        for url, wanted in [
            (clickhouse.url.replace(PASSWORD, f"not-{PASSWORD}"), "user and password"),
            (f"{clickhouse.url}?database=absent", "Database absent doesn't exist"),
            (other.url, "the reply is not ClickHouse's"),
            (f"http://weir:{PASSWORD}@127.0.0.1:{port}", "cannot reach"),
        ]:
            assert wanted in failure(numbers(tmp_path, sink(url, table), 1))


@pytest.mark.parametrize(
    ("rest", "wanted"),
    [
        ('sink clickhouse("http://localhost")', "needs `table:`"),
        (sink("http://localhost", ""), "a table's name"),
        (sink("clickhouse://localhost", "t"), "must start with http://"),
        (f"derive _version = 1 | {sink('http://localhost', 't')}", "keeps the name `_version`"),
    ],
)
def test_wrong_options(tmp_path: Path, rest: str, wanted: str) -> None:
    assert wanted in mistake(tmp_path, f"{SALES}sales | {rest}")
