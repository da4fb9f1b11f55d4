"""A killed weir or a restarted server leaves a database with exactly the rows of an unbroken run."""

import shutil
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import sql, weir
from tests.support.sql import Database, Table, failure
from tests.support.stateful import OFTEN, STEPS, crash

STATE = ["--state", "state", *OFTEN]
SELDOM = ["--state", "state", "--set", "checkpoint.every=1h"]
PACED = ["--param", "rate=1000"]
ROWS = 6000
HEAD = f"""param rate = 100000000
let sales = source generate(sales, rows: {ROWS}, keys: 300, rate: $rate, seed: 7)
| select user = concat(user_id, "'\\\\\\n😀 "), amount
let totals = sales | keyBy user | reduce n = count(), total = sum(amount - 500)
"""
# A log, a table with deletes, and a board.
STREAMS = {"sales": "user amount", "totals | filter total > 0": "user n total", "totals | topN 10 by n": "rank user n"}
STDIN = "source stdin(format: json) { x: int }"


@pytest.fixture(scope="module", params=sql.KINDS)
def db(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Database]:
    with sql.database(request.param, tmp_path_factory.mktemp("db")) as database:
        yield database


@dataclass(frozen=True)
class Job:
    flow: Path
    tables: list[Table]

    def check(self) -> None:
        for (stream, names), table in zip(STREAMS.items(), self.tables, strict=True):
            rows = weir.succeed(weir.write_flow(self.flow.parent / "unbroken", HEAD + stream)).rows
            columns = names.split()
            assert table.rows(*columns) == sql.ordered([tuple(row[name] for name in columns) for row in rows])


@pytest.fixture
def job(db: Database, tmp_path: Path) -> Job:
    tables = [db.table() for _ in STREAMS]
    sinks = [f"{stream} | sink {table.connector()}" for stream, table in zip(STREAMS, tables, strict=True)]
    return Job(weir.write_flow(tmp_path, HEAD + "\n".join(sinks)), tables)


def test_a_crash_at_each_step_of_a_commit(job: Job) -> None:
    for step in STEPS:
        crash(job.flow, f"{step}:3", *STATE, *PACED)
    assert 0 < job.tables[0].count() < ROWS
    weir.succeed(job.flow, *STATE)
    job.check()


def test_kills_and_restarts_of_the_server(db: Database, job: Job) -> None:
    def go_on(running: weir.Running) -> None:
        before = job.tables[0].count()
        running.until(lambda: job.tables[0].count() > before)

    for turn in range(4):
        with weir.start(job.flow, *STATE, "--param", "rate=300") as running:
            go_on(running)
            if turn % 2:
                db.restart()
                go_on(running)
            running.stop(signal.SIGKILL)
    weir.succeed(job.flow, *STATE)
    job.check()


def test_an_outage_is_waited_out_without_state(db: Database, tmp_path: Path) -> None:
    table = db.table()
    with weir.start(weir.write_flow(tmp_path, f"{STDIN} | sink {table.connector()}")) as running:
        running.feed('{"x": 1}\n')
        running.until(lambda: table.count() == 1)
        with db.away():
            running.feed('{"x": 2}\n')
            running.until(lambda: "; retrying" in running.stderr)
        assert running.finish().code == 0
    assert table.rows("x") == [(1,), (2,)]


def test_a_stop_ends_the_wait_and_loses_nothing(db: Database, tmp_path: Path) -> None:
    table = db.table()
    flow = weir.write_flow(tmp_path, f"{STDIN} | sink {table.connector()}")
    with weir.start(flow, *STATE) as running:
        running.feed('{"x": 1}\n')
        running.until(lambda: table.count() == 1)
        with db.away():
            running.feed('{"x": 2}\n')
            running.until(lambda: "; retrying" in running.stderr)
            done = running.stop()
    assert done.code == 1
    assert "stopped while waiting for the server" in done.stderr
    weir.succeed(flow, *STATE)
    assert table.rows("x") == [(1,), (2,)]


def test_a_statement_that_times_out_is_made_again(db: Database, tmp_path: Path) -> None:
    table = db.table("x int PRIMARY KEY, y int", "(1, 0)")
    flow = weir.write_flow(tmp_path, f"{STDIN} | derive y = 2 | sink {table.connector('key: x', 'timeout: 500ms')}")
    with weir.start(flow) as running:
        with db.transaction(f"UPDATE {table.sql} SET y = 1"):
            running.feed('{"x": 1}\n')
            running.until(lambda: "did not answer within `timeout:`" in running.stderr)
        assert running.finish().code == 0
    assert table.rows("x", "y") == [(1, 2)]


def test_waiting_output_survives_a_change_of_columns(db: Database, tmp_path: Path) -> None:
    table = db.table("x int, y int")
    sink = f"sink {table.connector()}"
    done = weir.run(
        weir.write_flow(tmp_path, f"{STDIN} | {sink}"),
        *SELDOM,
        stdin='{"x": 1}\n',
        env={"WEIR_CRASH_AT": "committed:2"},
    )
    assert done.code == -signal.SIGKILL
    weir.succeed(weir.write_flow(tmp_path, f"{STDIN} | select y = 7, x | {sink}"), *SELDOM, stdin='{"x": 2}\n')
    assert table.rows("x", "y") == [(1, None), (2, 7)]


def test_an_old_copy_of_the_state_is_refused(db: Database, tmp_path: Path) -> None:
    table = db.table()
    flow = weir.write_flow(tmp_path, f"{STDIN} | sink {table.connector()}")
    weir.succeed(flow, *SELDOM, stdin='{"x": 1}\n')
    shutil.copytree(tmp_path / "state", tmp_path / "copy")
    weir.succeed(flow, *SELDOM, stdin='{"x": 2}\n')
    message = failure(flow, "--state", "copy", "--set", "checkpoint.every=1h", stdin='{"x": 9}\n')
    assert "a copy of this state" in message
    # Its checkpoint has the number of the one in the database, and must not be taken for it.
    assert "a copy of this state" in failure(flow, "--state", "copy")
    assert table.rows("x") == [(1,), (2,)]
    db.run(message[message.index("DELETE FROM") :].replace("`", '"') + ";")
    assert "rows may be missing" in weir.succeed(flow, *SELDOM, stdin='{"x": 3}\n').stderr
