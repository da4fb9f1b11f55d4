"""What the MySQL and PostgreSQL sinks write, and what they refuse. It is read back with the servers' own clients."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import sql, weir
from tests.support.sql import AWKWARD, Database, Table, failure

STDIN = "source stdin(format: json) { k: string, x: int }"
SUMS = f"{STDIN} | keyBy k | reduce total = sum(x)"


@pytest.fixture(scope="module", params=sql.KINDS)
def db(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Database]:
    with sql.database(request.param, tmp_path_factory.mktemp("db")) as database:
        yield database


def writer(folder: Path, pipeline: str, table: Table, *arguments: str) -> Path:
    return weir.write_flow(folder, f"{pipeline} | sink {table.connector(*arguments)}")


def lines(*pairs: tuple[str | None, int]) -> str:
    return weir.as_lines({"k": k, "x": x} for k, x in pairs)


@pytest.mark.parametrize(
    ("join", "columns", "before", "after"),
    [
        # The key covers that of `teams`, so the result has the key of `people`.
        (
            "join left teams on team == teams.code",
            "id title",
            [(1, "red"), (2, "red"), (3, None)],
            [(1, None), (2, "green"), (3, "green")],
        ),
        # Here it has both keys.
        ("join teams on team < teams.code", "id code", [(1, 20), (2, 20)], [(1, 20), (1, 30)]),
    ],
    ids=["first key", "both keys"],
)
def test_a_join_of_tables_is_followed_by_key(
    db: Database, tmp_path: Path, join: str, columns: str, before: list[tuple], after: list[tuple]
) -> None:
    table = db.table()
    text = f"""let people = source file("people-*.csv") {{ id: int, team: int }} | keyBy id | dedup last
        let teams = source file("teams-*.csv", follow: true) {{ code: int, title: string }}
        | keyBy code | dedup last | filter title != "gone"
        people | {join}"""
    flow = writer(tmp_path, text, table)
    parts = [("1,10\n2,10\n3,30\n", "10,red\n20,blue\n", before), ("2,30\n", "10,gone\n30,green\n", after)]
    for number, (people, teams, rows) in enumerate(parts):
        (tmp_path / f"people-{number}.csv").write_text(f"id,team\n{people}")
        (tmp_path / f"teams-{number}.csv").write_text(f"code,title\n{teams}")
        with weir.start(flow, "--state", "state", "--set", "checkpoint.every=20ms") as running:
            running.until(lambda rows=rows: table.count() and table.rows(*columns.split()) == rows)
            assert running.stop().code == 0
        assert table.rows(*columns.split()) == rows


@pytest.mark.parametrize("flags", [[], ["--state", "state"]], ids=["plain", "state"])
def test_awkward_keys_are_upserted_and_deleted(db: Database, tmp_path: Path, flags: list[str]) -> None:
    table = db.table()
    flow = writer(tmp_path, f"{STDIN} | keyBy k, again = k | reduce total = sum(x) | filter total > 0", table)
    with weir.start(flow, *flags, "--set", "checkpoint.every=20ms") as running:
        running.feed(lines(*((key, 1) for key in AWKWARD)))
        running.until(lambda: table.count() == len(AWKWARD))
        running.feed(lines(*((key, 5 if place % 2 else -1) for place, key in enumerate(AWKWARD))))
        running.until(lambda: table.rows("k", "again", "total") == sorted((key, key, 6) for key in AWKWARD[1::2]))
        running.feed(lines(*((key, -6 if place % 2 else 2) for place, key in enumerate(AWKWARD))))
        done = running.finish()
    assert done.code == 0, done.stderr
    assert table.rows("k", "total") == sorted((key, 2) for key in AWKWARD[::2])


def test_awkward_names_are_quoted(db: Database, tmp_path: Path) -> None:
    table = Table(db, 'a "b" `c`; é')
    pipeline = f'{STDIN} | keyBy `select` = k | reduce `Sum "of" x` = sum(x)'
    weir.succeed(writer(tmp_path, pipeline, table), stdin=lines(("a", 1)))
    assert table.rows("select", 'Sum "of" x') == [("a", 1)]


def test_every_type_comes_back_the_same(db: Database, tmp_path: Path) -> None:
    schema = "{ i: int, b: bool, f: float, d: decimal(38, 4), s: string, day: date, ts: timestamp, l: [string], "
    schema += "r: { n: int, s: string } }"
    text = (
        '{"i": -9223372036854775808, "b": true, "f": 5e-324, "d": 1234567890123456789012345678901234.5678, "s": "\\\\",'
        ' "day": "1000-01-01", "ts": "9999-12-31T23:59:59.999999Z", "l": ["\\"", null], "r": {"n": 1, "s": "\\n"}}\n'
        '{"i": 9223372036854775807, "b": false, "f": 0.1, "d": -0.0001, "s": "", "ts": "1969-12-31T23:00:00+02:00"}\n'
        "{}\n"
    )
    table, stdin = db.table(), f"source stdin(format: json) {schema}"
    weir.succeed(writer(tmp_path, stdin, table), stdin=text)
    expected = weir.succeed(weir.write_flow(tmp_path, stdin), stdin=text).rows
    assert weir.succeed(weir.write_flow(tmp_path, f"source {table.connector()} {schema}")).rows == expected
    assert table.rows("i", "d", "s") == sql.ordered([(row["i"], row["d"], row["s"]) for row in expected])
    assert db.run(f"SELECT i FROM {table.sql} WHERE ts = '1969-12-31 21:00:00';") == ["9223372036854775807"]


def test_a_log_is_appended_and_a_keyed_one_upserted(db: Database, tmp_path: Path) -> None:
    log, latest = db.table(), db.table()
    for _ in range(2):
        weir.succeed(writer(tmp_path, STDIN, log), stdin=lines(("a", 1), (None, 2)))
        weir.succeed(writer(tmp_path, STDIN, latest, "key: [k]"), stdin=lines(("a", 1), ("b", 2), ("a", 3)))
    assert log.rows("k", "x") == [(None, 2), (None, 2), ("a", 1), ("a", 1)]
    assert latest.rows("k", "x") == [("a", 3), ("b", 2)]


def test_a_stream_of_one_row_and_one_of_only_keys(db: Database, tmp_path: Path) -> None:
    total, keys = db.table(), db.table()
    for x in (1, 2):
        weir.succeed(writer(tmp_path, f"{STDIN} | reduce total = sum(x)", total), stdin=lines(("a", x)))
        weir.succeed(writer(tmp_path, f"{SUMS} | select k", keys), stdin=lines(("a", x)))
    assert (total.rows("_row", "total"), keys.rows("k")) == ([(1, 2)], [("a",)])


def test_an_existing_table_keeps_its_other_columns_and_rows(db: Database, tmp_path: Path) -> None:
    columns = "note varchar(9) NOT NULL DEFAULT 'new', \"TOTAL\" decimal(9, 1), k varchar(9) PRIMARY KEY"
    table = db.table(columns, "('old', 0, 'a'), ('old', 7, 'z')")
    done = weir.succeed(writer(tmp_path, SUMS, table), stdin=lines(("a", 1), ("b", 2)))
    assert table.rows("k", "TOTAL", "note") == [("a", 1, "old"), ("b", 2, "new"), ("z", 7, "old")]
    assert ("share a row" in done.stderr) == (db.kind == "mysql")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("k varchar(9) PRIMARY KEY, totals int", 'has no column `total`\nhint: did you mean "totals"?'),
        ("k varchar(9) PRIMARY KEY, total date", "`total` is date, which cannot hold the stream's int"),
        ("k varchar(9), total int", "has no primary key, and the stream's key is (k)"),
        ("k varchar(9), total int PRIMARY KEY", "primary key is (total), but the stream's key is (k)"),
        ("k varchar(9), total int, PRIMARY KEY (k, total)", "primary key is (k, total), but the stream's key is (k)"),
        ("k varchar(9) PRIMARY KEY, total int, shop int NOT NULL", "`shop` needs a value"),
    ],
)
def test_a_table_that_does_not_fit_is_explained(db: Database, tmp_path: Path, columns: str, message: str) -> None:
    assert message in failure(writer(tmp_path, SUMS, db.table(columns)))


def test_nothing_is_rounded(db: Database, tmp_path: Path) -> None:
    flow = writer(tmp_path, f"{STDIN} | select d = 0.125", db.table("d decimal(9, 2)"))
    assert "(9,2), which cannot hold the stream's decimal" in failure(flow)


def test_a_second_unique_index_overwrites_no_row(db: Database, tmp_path: Path) -> None:
    flow = writer(tmp_path, SUMS, db.table("k varchar(9) PRIMARY KEY, total int UNIQUE"))
    message = failure(flow, stdin=lines(("a", 1), ("b", 1)))
    assert db.either("would let one key overwrite another's row", "cannot write the row with (k) = (") in message


def test_a_refused_row_is_named_and_can_be_skipped(db: Database, tmp_path: Path) -> None:
    table = db.table("k varchar(9) PRIMARY KEY, total int CHECK (total <> 2345)")
    rows = lines(*((f"k{x}", x) for x in range(5000)))
    state = ["--state", "state", "--set", "checkpoint.every=1h"]
    assert "cannot write the row with (k) = ('k2345')" in failure(writer(tmp_path, SUMS, table), *state, stdin=rows)
    assert table.count() == 0
    # The rows wait in the checkpoint.
    done = weir.succeed(writer(tmp_path, SUMS, table, "refused: skip"), *state)
    assert done.stderr.count("skipped the row with (k) = ('k2345')") == 1
    assert table.count() == 4999


def test_values_that_cannot_be_written_are_named(db: Database, tmp_path: Path) -> None:
    assert "`k` is null, and a primary key cannot be" in failure(
        writer(tmp_path, SUMS, db.table()), stdin=lines((None, 1))
    )
    odd = writer(tmp_path, "source stdin(format: json) { f: float, s: string }", db.table())
    message = failure(odd, stdin='{"f": "NaN", "s": "\\u0000"}\n')
    assert db.either("`f` is NaN or infinite", "`s` holds a NUL character") in message
    # Not compressible, so that it is too long for either server's index.
    long = "".join(f"{number**5:x}" for number in range(2000))
    assert "cannot write the row with (k) = ('0120f3" in failure(
        writer(tmp_path, SUMS, db.table()), stdin=lines((long, 1))
    )


def test_many_wide_rows(db: Database, tmp_path: Path) -> None:
    """More values than a statement may have parameters, and more bytes than a packet may hold."""
    table, wide = db.table(), ", ".join(f"c{number} = amount" for number in range(40))
    pipeline = f'source generate(sales, rows: 3000) | select {wide}, one = 1.0, pad = repeat("x", 8000)'
    weir.succeed(writer(tmp_path, pipeline, table))
    assert table.rows("one") == [(Decimal(1),)] * 3000


@pytest.mark.parametrize("db", ["mysql"], indirect=True)
def test_mysql_packets_and_engines(db: Database, tmp_path: Path) -> None:
    table, (before,) = db.table(), db.run("SELECT @@max_allowed_packet; SET GLOBAL max_allowed_packet = 32768;")
    try:
        rows = lines(*(("x" * 100, x) for x in range(2000)), ("x" * 40000, 0))
        done = weir.succeed(writer(tmp_path, STDIN, table, "refused: skip"), stdin=rows)
    finally:
        db.run(f"SET GLOBAL max_allowed_packet = {before};")
    assert "`max_allowed_packet`" in done.stderr
    assert table.count() == 2000
    db.run(f"ALTER TABLE {table.sql} ENGINE = MyISAM;")
    assert "MyISAM, has no transactions" in failure(writer(tmp_path, STDIN, table))
