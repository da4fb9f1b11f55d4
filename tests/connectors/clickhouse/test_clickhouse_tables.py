"""The ClickHouse sink and tables of the user's own: their views, sorting keys, partitions and settings.

Each test runs on Debian's old server, on chDB as a current engine, or on both.
"""

import re
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.clickhouse import CHANGES, LOG, current, numbers, select, sink, stored_numbers
from tests.support.edited import ROWS, Job
from tests.support.stores import SELDOM, Store, curl, failure, given, new_name, same, store, wait_out_first_contact
from tests.support.web import Answer, Request, serve

REPLACING = f"{CHANGES} = ReplacingMergeTree(_version) ORDER BY"
PARTITIONED_LOG = LOG.replace("ORDER", "PARTITION BY x ORDER")
# Lets `throwIf` fail with any code.
ANY_CODE = "?allow_custom_error_code_in_throwif=1"


@pytest.fixture(scope="module")
def old(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Store]:
    with store("clickhouse", tmp_path_factory.mktemp("clickhouse")) as started:
        yield started


@pytest.fixture(scope="module")
def chdb(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Store]:
    with store("chdb", tmp_path_factory.mktemp("chdb")) as started:
        yield started


@pytest.fixture(params=["old", "chdb"])
def server(request: pytest.FixtureRequest) -> Store:
    return request.getfixturevalue(request.param)


@pytest.fixture
def table() -> str:
    return new_name()


def add_view(url: str, table: str, condition: str, partitions: str = "") -> None:
    """The view writes the table `{table}_copy`."""
    curl(url, f"CREATE TABLE {table}_copy (x Int64) ENGINE = MergeTree() {partitions} ORDER BY x")
    curl(url, f"CREATE MATERIALIZED VIEW {table}_view TO {table}_copy AS SELECT x FROM {table} WHERE {condition}")


@pytest.mark.parametrize("refused", ["fail", "skip"])
def test_a_view_that_fails_is_reported_and_can_be_filled(
    tmp_path: Path, server: Store, table: str, refused: str
) -> None:
    curl(server.url, f"CREATE TABLE {table} (x Int64, {LOG}")
    add_view(server.url, table, "NOT throwIf(x = 3)")
    flow = numbers(tmp_path, sink(server.url, table, f"batch: 2, refused: {refused}"), 1, 2, 3, 4, 5)
    message = failure(flow, *SELDOM)
    assert f"the table has taken a batch's rows, but its view default.{table}_view failed: " in message
    assert "throwIf" in message

    [rows] = re.findall(r"rows (WHERE [^;]+);", message)
    curl(server.url, f"INSERT INTO {table}_copy SELECT x FROM {table} {rows}")
    assert f"may be missing from its views: {table}_view" in weir.succeed(flow, *SELDOM).stderr
    assert stored_numbers(server, table) == stored_numbers(server, f"{table}_copy") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("code", [241, 252, 745])
def test_a_views_passing_error_is_not_lost_in_the_retry(tmp_path: Path, chdb: Store, table: str, code: int) -> None:
    url = chdb.url + ANY_CODE
    curl(url, f"CREATE TABLE {table} (x Int64, {LOG}")
    add_view(url, table, f"NOT throwIf(x = 2, 'not now', toInt32({code}))")
    assert f"_view failed: the server answered 500 Internal Server Error: Code: {code}" in failure(
        numbers(tmp_path, sink(url, table), 1, 2)
    )


def test_too_many_partitions_in_a_view_are_reported(tmp_path: Path, chdb: Store, table: str) -> None:
    curl(chdb.url, f"CREATE TABLE {table} (x Int64, {LOG}")
    add_view(chdb.url, table, "1", "PARTITION BY x")
    assert "_view failed" in failure(numbers(tmp_path, sink(chdb.url, table), *range(101)))


def test_a_row_that_the_table_refuses_is_skipped_in_its_view_too(tmp_path: Path, server: Store, table: str) -> None:
    curl(server.url, f"CREATE TABLE {table} (x Int64, y UInt8 DEFAULT throwIf(x = 3), {LOG}")
    add_view(server.url, table, "1")
    done = weir.succeed(numbers(tmp_path, sink(server.url, table, "refused: skip"), 1, 2, 3, 4))
    assert "views" not in done.stderr
    assert stored_numbers(server, table) == stored_numbers(server, f"{table}_copy") == [1, 2, 4]


def test_rows_with_a_key_reach_a_view_once_it_is_mended(tmp_path: Path, server: Store, table: str) -> None:
    curl(server.url, f"CREATE TABLE {table} (x Int64, {REPLACING} x")
    add_view(server.url, table, "NOT throwIf(x = 2)")
    flow = numbers(tmp_path, sink(server.url, table, "key: [x]"), 1, 2, 3)
    assert 'cannot write the row (x: "2")' in failure(flow, *SELDOM)
    curl(server.url, f"DROP TABLE {table}_view")
    curl(server.url, f"CREATE MATERIALIZED VIEW {table}_view TO {table}_copy AS SELECT x FROM {table}")
    weir.succeed(flow, *SELDOM)
    assert set(stored_numbers(server, f"{table}_copy")) == {1, 2, 3}


@pytest.mark.parametrize(
    ("order", "merged"),
    [("(k, toDate(ts))", "ts"), ("(lower(k), ts)", "k"), ("concat(k, ',ts,', toString(ts))", "k")],
)
def test_a_sorting_key_that_merges_keys_is_refused(
    tmp_path: Path, server: Store, table: str, order: str, merged: str
) -> None:
    curl(server.url, f"CREATE TABLE {table} (k String, ts DateTime, {REPLACING} {order}")
    flow = given(tmp_path, "k: string, ts: timestamp", [], sink(server.url, table, "key: [k, ts]"))
    assert f"keys that differ only in `{merged}` could be merged" in failure(flow)


def test_a_sorting_key_may_have_expressions_beside_the_key(tmp_path: Path, server: Store, table: str) -> None:
    curl(server.url, f"CREATE TABLE {table} (`k, é` String, ts DateTime, {REPLACING} (toDate(ts), (ts), `k, é`)")
    rows = [{"k, é": "a", "ts": f"2024-05-01T0{hour}:00:00Z"} for hour in (1, 2)]
    weir.succeed(given(tmp_path, "`k, é`: string, ts: timestamp", rows, sink(server.url, table, "key: [`k, é`, ts]")))
    assert current(server, "count() AS n", table) == [{"n": 2}]


@pytest.mark.parametrize(
    ("ours", "theirs", "exact", "rounded"),
    [
        ("int", "Float64", [0, 100, 2**53], 2**53 + 1),
        ("decimal(30, 2)", "Float64", ["0.00", "-0.10", "10.00"], "9007199254740992.01"),
        ("float", "Float32", [0.1, 16777216.0], 16777217.0),
    ],
)
def test_a_key_that_a_float_would_round_is_refused(
    tmp_path: Path, old: Store, table: str, ours: str, theirs: str, exact: list[object], rounded: object
) -> None:
    curl(old.url, f"CREATE TABLE {table} (k {theirs}, {REPLACING} k")
    flow = given(tmp_path, f"k: {ours}", [{"k": key} for key in [*exact, rounded]], sink(old.url, table, "key: [k]"))
    assert f"does not fit `k`, which is {theirs}" in failure(flow, *SELDOM)
    assert current(old, "count() AS n", table) == [{"n": len(exact)}]


def test_the_statement_for_an_added_column_names_the_database(tmp_path: Path, server: Store, table: str) -> None:
    job, database = Job(tmp_path), new_name()
    curl(server.url, f"CREATE DATABASE {database}")
    job.add("a,10,1")
    text = f"""{ROWS} | keyBy k | reduce gmv = sum(x) | {sink(server.url, table, f'database: "{database}"')}"""
    job.run(text)

    edited = text.replace("sum(x)", "sum(x), n = count()")
    [statement] = re.findall(r"ALTER TABLE [^;]+", job.check(edited).stdout)
    assert statement in job.attempt(edited, "--replay").stderr
    curl(server.url, statement)
    job.run(edited, "--replay")
    assert current(server, "gmv, n", f"{database}.{table}") == [{"gmv": 10, "n": 1}]


def test_a_ttl_does_not_drop_a_delete_that_has_only_its_key(tmp_path: Path, chdb: Store, table: str) -> None:
    expiry = "TTL assumeNotNull(ts) + INTERVAL 30 DAY"
    curl(chdb.url, f"CREATE TABLE {table} (k String, ts Nullable(DateTime), {REPLACING} k {expiry}")
    job, now = Job(tmp_path), int(time.time())
    job.add(f"a,1,{now}", f"b,1,{now}")
    text = f"{ROWS} | keyBy k | reduce ts = max(ts) | {sink(chdb.url, table, 'emit: changes')}"
    job.run(text)
    job.run(text.replace("| keyBy", '| filter k == "a" | keyBy'), "--replay")
    curl(chdb.url, f"ALTER TABLE {table} MATERIALIZE TTL SETTINGS mutations_sync = 1")
    assert current(chdb, "k", table) == [{"k": "a"}]


def test_rows_are_not_read_as_statements(tmp_path: Path, server: Store, table: str) -> None:
    """A row's bytes follow the text of the `INSERT`, and any of them may look like the end of a statement."""
    curl(server.url, f"CREATE TABLE {table} (x Int64, {LOG}")
    endings = [b"\n", b"\r\n", b" ", b"\n\n", b";", b";\n", b"--", b"/*", b"'", b"\0"]
    values = [int.from_bytes(ending, "little") for ending in endings]
    weir.succeed(numbers(tmp_path, sink(server.url, table), *values))
    assert stored_numbers(server, table) == sorted(values)


def test_a_float_does_not_overflow_in_silence(tmp_path: Path, old: Store, table: str) -> None:
    curl(old.url, f"CREATE TABLE {table} (x Float32, {LOG}")
    assert "does not fit `x`" in failure(given(tmp_path, "x: float", [{"x": 1e300}], sink(old.url, table)))


@pytest.mark.parametrize("query", ["", "?async_insert=1&wait_for_async_insert=0"])
def test_inserts_are_not_asynchronous(tmp_path: Path, chdb: Store, table: str, query: str) -> None:
    assert select(chdb, "getSetting('async_insert') AS queued") == [{"queued": True}]
    settings = "queued Bool DEFAULT getSetting('async_insert'), waits Bool DEFAULT getSetting('wait_for_async_insert')"
    curl(chdb.url, f"CREATE TABLE {table} (x Int64, {settings}, {LOG}")
    weir.succeed(numbers(tmp_path, sink(chdb.url + query, table), 1))
    assert select(chdb, f"queued, waits FROM {table}") == [{"queued": False, "waits": True}]


def test_a_table_that_asks_for_asynchronous_inserts_is_warned_of(tmp_path: Path, chdb: Store, table: str) -> None:
    curl(chdb.url, f"CREATE TABLE {table} (x Int64, {LOG} SETTINGS async_insert = 1")
    assert "table's settings keep `async_insert` on" in weir.succeed(numbers(tmp_path, sink(chdb.url, table), 1)).stderr


def test_too_many_partitions_are_halved(tmp_path: Path, chdb: Store, table: str) -> None:
    curl(chdb.url, f"CREATE TABLE {table} (x Int64, {CHANGES} = ReplacingMergeTree(_version) PARTITION BY x ORDER BY x")
    done = weir.succeed(numbers(tmp_path, sink(chdb.url, table, "key: [x]"), *range(101)))
    assert "retrying" not in done.stderr
    assert stored_numbers(chdb, table) == [*range(101)]


@pytest.mark.parametrize("inserts", [2, 3, 4])
def test_a_kill_between_the_halves_doubles_nothing(tmp_path: Path, chdb: Store, table: str, inserts: int) -> None:
    """A relay kills weir when the engine has taken so many halves, before weir hears of the last."""
    curl(chdb.url, f"CREATE TABLE {table} (x Int64, {PARTITIONED_LOG}")
    taken = []

    def pass_on(request: Request) -> Answer:
        answer = request.passed_to(chdb.url)
        if request.plain_body.startswith(b"INSERT") and answer.status == 200:
            taken.append(request)
            if len(taken) == inserts:
                running.process.kill()
        return answer

    with serve(pass_on) as relay:
        flow = numbers(tmp_path, sink(f"{relay.url}?max_partitions_per_insert_block=3", table), *range(14))
        with weir.start(flow, *SELDOM) as running:
            assert running.finish().code == -9
        assert 0 < len(stored_numbers(chdb, table)) < 14
        weir.succeed(flow, *SELDOM)
    assert stored_numbers(chdb, table) == [*range(14)]


@pytest.mark.parametrize("code", [201, 252, 499, 733, 745])
def test_a_passing_error_is_retried(tmp_path: Path, chdb: Store, table: str, code: int) -> None:
    url = chdb.url + ANY_CODE
    curl(url, f"CREATE TABLE {table} (x Int64, y UInt8 DEFAULT throwIf(x = 2, 'not now', toInt32({code})), {LOG}")
    with weir.start(numbers(tmp_path, sink(url, table, "refused: skip"), 1, 2, 3)) as running:
        running.until(lambda: "retrying" in running.stderr)
        curl(url, f"ALTER TABLE {table} MODIFY COLUMN y UInt8 DEFAULT 0")
        done = running.finish()
    assert (done.code, f"Code: {code}" in done.stderr) == (0, True)
    assert stored_numbers(chdb, table) == [1, 2, 3]


def test_a_server_that_is_overloaded_at_the_start_is_waited_for(tmp_path: Path, chdb: Store, table: str) -> None:
    overloaded = Answer(b"Code: 745. DB::Exception: CPU is overloaded. (SERVER_OVERLOADED)", 503)
    with serve(lambda _: overloaded) as relay, weir.start(numbers(tmp_path, sink(relay.url, table), 1)) as running:
        wait_out_first_contact(running)
        relay.script = lambda request: request.passed_to(chdb.url)
        assert running.finish().code == 0
    assert stored_numbers(chdb, table) == [1]


@pytest.mark.parametrize(
    "rule",
    [
        "CONSTRAINT small CHECK x < 9",
        "y UUID DEFAULT toUUID(concat('00000000-0000-0000-0000-00000000000', toString(x)))",
        "y String DEFAULT repeat('a', x * 1000)",
        "y Array(Int64) DEFAULT range(0, 5, 10000 - x)",
    ],
)
def test_a_row_that_an_expression_fails_for_can_be_skipped(tmp_path: Path, chdb: Store, table: str, rule: str) -> None:
    curl(chdb.url, f"CREATE TABLE {table} (x Int64, {rule}, {LOG}")
    assert 'cannot write the row (x: "10000")' in failure(
        numbers(tmp_path, sink(chdb.url, table), 1, 10000, 2), *SELDOM
    )
    weir.succeed(numbers(tmp_path, sink(chdb.url, table, "refused: skip"), 1, 10000, 2), *SELDOM)
    assert stored_numbers(chdb, table) == [1, 2]


def test_rows_are_not_skipped_because_the_table_was_altered(tmp_path: Path, chdb: Store, table: str) -> None:
    curl(chdb.url, f"CREATE TABLE {table} (x Int32, {LOG}")
    rest = sink(chdb.url, table, "refused: skip")
    with weir.start(weir.write_flow(tmp_path, f"source stdin(format: json) {{ x: int }} | {rest}")) as running:
        running.feed(weir.as_lines([{"x": 1}]))
        running.until(lambda: stored_numbers(chdb, table))
        curl(chdb.url, f"ALTER TABLE {table} MODIFY COLUMN x Int64")
        running.feed(weir.as_lines([{"x": 2}]))
        done = running.finish()
    assert (done.code, "the table was altered" in done.stderr) == (1, True)


def test_a_new_table_gets_the_current_types(tmp_path: Path, chdb: Store, table: str) -> None:
    rows = [{"k": "a", "b": True, "day": "1900-01-01", "t": "2024-05-01T08:00:00.000001Z"}]
    weir.succeed(
        given(tmp_path, "k: string, b: bool, day: date, t: timestamp", rows, sink(chdb.url, table, "key: [k]"))
    )
    assert same(current(chdb, "k, b, day, t", table), [rows[0] | {"t": "2024-05-01 08:00:00.000001"}])


def test_bytes_are_stored_as_they_are(tmp_path: Path, server: Store, table: str) -> None:
    rows: list[weir.Row] = [{"k": "/wA=", "v": "", "m": {"a": "/w=="}}, {"k": "", "v": None, "m": {}}]
    schema = "k: bytes, v: bytes, m: map(string, bytes)"
    weir.succeed(given(tmp_path, schema, rows, sink(server.url, table, "key: [k, m]")))
    assert same(
        current(server, "hex(k) AS key, length(v) AS size, m", table),
        [{"key": "FF00", "size": 0, "m": '{"a":"/w=="}'}, {"key": "", "size": None, "m": "{}"}],
    )


def test_a_map_is_a_map_where_the_server_has_them(tmp_path: Path, old: Store, chdb: Store, table: str) -> None:
    row = {"m": {"9": {'"é': "YQ==", "b": None}, "10": {}}, "l": {"a": [1]}}
    for server in [old, chdb]:
        schema = "m: map(int, map(string, bytes)), l: map(string, [int])"
        weir.succeed(given(tmp_path, schema, [row, {}], sink(server.url, table)))
    assert select(old, f"l FROM {table} ORDER BY _row") == [{"l": '{"a":[1]}'}, {"l": None}]
    assert select(chdb, f"m, l, mapKeys(m) AS keys FROM {table} ORDER BY _row") == [
        {"m": {"9": {'"é': "a", "b": None}, "10": {}}, "l": {"a": "[1]"}, "keys": [9, 10]},
        {"m": {}, "l": {}, "keys": []},
    ]


def test_maps_and_bytes_that_do_not_fit_are_refused(tmp_path: Path, chdb: Store, table: str) -> None:
    curl(chdb.url, f"CREATE TABLE {table} (b FixedString(2), m Map(LowCardinality(String), Decimal(3, 1)), {LOG}")
    good: weir.Row = {"b": "YWI=", "m": {"a": 7}}
    rows = [good | {"b": "YQ=="}, good | {"m": {"a": 100}}, good | {"m": {"a": None}}, good]
    rest = sink(chdb.url, table, "refused: skip")
    assert weir.succeed(given(tmp_path, "b: bytes, m: map(string, int)", rows, rest)).stderr.count("does not fit") == 3
    assert select(chdb, f"b, m FROM {table}") == [{"b": "ab", "m": {"a": 7}}]
    assert "make it Map(String, Nullable(Bool))" in failure(given(tmp_path, "m: map(string, bool)", [], rest))


def test_a_delete_that_has_only_its_key_fills_maps_and_bytes(tmp_path: Path, chdb: Store, table: str) -> None:
    curl(chdb.url, f"CREATE TABLE {table} (k String, b String, f FixedString(2), m Map(String, Int8), {REPLACING} k")
    rows = [{"k": key, "b": "YQ==", "f": "YWI=", "m": {"a": 1}} for key in "ab"]
    latest = f"keyBy k | reduce b = last(b), f = last(f), m = last(m) | {sink(chdb.url, table, 'emit: changes')}"
    for rest, flags in [(latest, []), (f'filter k == "a" | {latest}', ["--replay"])]:
        weir.succeed(given(tmp_path, "k: string, b: bytes, f: bytes, m: map(string, int)", rows, rest), *SELDOM, *flags)
    assert current(chdb, "k", table) == [{"k": "a"}]
