"""PostgreSQL behind a real PgBouncer in transaction mode, whose pool has one connection for all its clients."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import sql, weir
from tests.support.services import away, service
from tests.support.sql import PASSWORD, Database, failure
from tests.support.stateful import OFTEN

STDIN = "source stdin(format: json) { x: int }"
STATE = ["--state", "state", *OFTEN]
SETTINGS = "SELECT name, setting FROM pg_settings WHERE source = 'session' AND name <> 'application_name';"


@pytest.fixture(scope="module")
def db(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Database]:
    with sql.database("postgres", tmp_path_factory.mktemp("db")) as database:
        yield database


@pytest.fixture
def pooled(db: Database) -> Iterator[Database]:
    """The same database, by way of a new pooler."""
    with service("pgbouncer", db.folder) as url:
        yield replace(db, url=url)


def give_up_after(pooled: Database, seconds: int) -> None:
    """Sets how long the pooler holds a query back while it has no connection for it."""
    replace(pooled, url=pooled.url.removesuffix("weir") + "pgbouncer").run(f"SET query_wait_timeout = {seconds};")


def test_no_setting_reaches_another_client(pooled: Database, tmp_path: Path) -> None:
    table, copy = pooled.table("x int", "(1)"), pooled.table()
    before = pooled.run(SETTINGS)
    weir.succeed(
        weir.write_flow(tmp_path, f"source {table.connector()} {{ x: int }} | sink {copy.connector()}"), *STATE
    )
    assert copy.rows("x") == [(1,)]
    assert pooled.run(SETTINGS) == before


def test_another_client_s_settings_change_no_value(pooled: Database, tmp_path: Path) -> None:
    row = "'2026-02-01 10:00:00+00', 0.30000000000000004"
    table = pooled.table("id int, ts timestamptz, x float8", f"(1, {row})")
    source = f"source {table.connector('cursor: id', 'every: 20ms')} {{ ts: timestamp, x: float }}"
    with weir.start(weir.write_flow(tmp_path, source)) as running:
        running.until(lambda: running.rows)
        pooled.run("RESET ALL; SET extra_float_digits = -5; SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'German';")
        table.insert(f"(2, {row})")
        running.until(lambda: len(running.rows) >= 2)
        done = running.stop()
    assert done.stdout == '{"ts":"2026-02-01T10:00:00Z","x":0.30000000000000004}\n' * 2


def test_another_client_s_settings_change_no_interval_or_bytes(pooled: Database, tmp_path: Path) -> None:
    table = pooled.table("span interval, blobs bytea[]", "('1 day 2 hours', ARRAY['ab'::bytea])")
    pooled.run("SET IntervalStyle = 'iso_8601'; SET bytea_output = 'escape';")
    flow = weir.write_flow(tmp_path, f"source {table.connector()} {{ span: string, blobs: [string] }}")
    assert weir.succeed(flow).rows == [{"span": "1 day 02:00:00", "blobs": ["\\x6162"]}]


def test_a_server_that_is_away_is_waited_for(db: Database, pooled: Database, tmp_path: Path) -> None:
    table, copy = db.table("x int", "(1)"), db.table()
    give_up_after(pooled, 1)
    source = table.connector("cursor: x", "every: 20ms", url=pooled.url)
    text = f"source {source} {{ x: int }} | union fed | sink {copy.connector(url=pooled.url)}"
    with weir.start(weir.write_flow(tmp_path, f"let fed = {STDIN}\n{text}"), *STATE) as running:
        running.until(lambda: copy.count() == 1)
        with db.away():
            running.feed('{"x": 9}\n')
            running.until(lambda: running.stderr.count("; retrying") >= 2)
        table.insert("(2)")
        running.until(lambda: copy.count() >= 3)
        assert running.stop().code == 0
    assert copy.rows("x") == [(1,), (2,), (9,)]


# In both cases the first failure comes after the 3 s that a server gets if it has never answered.
@pytest.mark.parametrize(
    ("pooler_waits", "weir_waits", "warning"),
    [(4, 60, "the pooler has no connection to give"), (60, 4, "did not answer within `timeout:`")],
    ids=["the pooler gives up", "weir gives up"],
)
def test_a_server_that_is_away_at_the_start_is_waited_for(
    db: Database, pooled: Database, tmp_path: Path, pooler_waits: int, weir_waits: int, warning: str
) -> None:
    table = pooled.table("x int")
    give_up_after(pooled, pooler_waits)
    flow = weir.write_flow(tmp_path, f"{STDIN} | sink {table.connector(f'timeout: {weir_waits}s')}")
    with ExitStack() as outage:
        outage.enter_context(db.away())
        with weir.start(flow) as running:
            running.feed('{"x": 1}\n')
            running.until(lambda: "; retrying" in running.stderr)
            assert warning in running.stderr
            outage.close()
            assert running.finish().code == 0
    assert table.rows("x") == [(1,)]


def test_kills_of_weir_and_of_the_pooler_double_no_row(db: Database, pooled: Database, tmp_path: Path) -> None:
    table = db.table()
    rows = "param rate = 100000000\nsource generate(sales, rows: 3000, rate: $rate) | running n = count() | select n"
    flow = weir.write_flow(tmp_path, f"{rows} | sink {table.connector(url=pooled.url)}")
    with weir.start(flow, *STATE, "--param", "rate=50") as running:
        running.until(table.count)
        with away("pgbouncer", db.folder):
            before = table.count()
        running.until(lambda: table.count() > before)
        running.stop(signal.SIGKILL)
    weir.succeed(flow, *STATE)
    assert table.rows("n") == [(n,) for n in range(1, 3001)]


def test_a_refused_row_is_found_through_the_pooler(pooled: Database, tmp_path: Path) -> None:
    table = pooled.table("x int UNIQUE DEFERRABLE INITIALLY DEFERRED", "(2)")
    flow = weir.write_flow(tmp_path, f"{STDIN} | sink {table.connector('refused: skip')}")
    assert "skipped the row" in weir.succeed(flow, *STATE, stdin='{"x": 1}\n{"x": 2}\n{"x": 3}\n').stderr
    assert table.rows("x") == [(1,), (2,), (3,)]


def test_what_the_pooler_will_always_refuse_ends_the_run(pooled: Database, tmp_path: Path) -> None:
    def message(url: str) -> str:
        return failure(weir.write_flow(tmp_path, f"{STDIN} | sink {pooled.table().connector(url=url)}"))

    assert "cannot log in" in message(pooled.url.replace(PASSWORD, "hunter2"))
    assert "cannot log in" in message(pooled.url.replace("//weir:", "//nobody:"))
    assert "create the database" in message(f"{pooled.url}_missing")
    assert "remove it from the URL" in message(f"{pooled.url}?options=-c%20work_mem%3D1MB")
