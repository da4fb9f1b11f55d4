"""A row that MySQL or PostgreSQL cannot take is named, and the advice that comes with it frees the run."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import sql, weir
from tests.support.sql import Database, Table, failure

STDIN = "source stdin(format: json) { k: string, x: int }"
SUMS = f"{STDIN} | keyBy k | reduce x = sum(x)"
STATE = ["--state", "state", "--set", "checkpoint.every=1h"]
SKIP = "refused: skip"
KEYED = "k varchar(9) PRIMARY KEY, x int"
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
DEFERRED = "DEFERRABLE INITIALLY DEFERRED"
# In PostgreSQL, each of these types takes "a" and "A" for the same key.
CASELESS = ["citext", "text COLLATE caseless", "caseless_domain"]

Pair = tuple[str | None, int]


@pytest.fixture(scope="module", params=sql.KINDS)
def db(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Database]:
    with sql.database(request.param, tmp_path_factory.mktemp("db")) as database:
        if database.kind == "postgres":
            database.run("""CREATE EXTENSION citext;
                CREATE DOMAIN caseless_domain AS citext;
                CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);""")
        yield database


def writer(folder: Path, pipeline: str, table: Table, *arguments: str) -> Path:
    return weir.write_flow(folder, f"{pipeline} | sink {table.connector(*arguments)}")


def lines(*pairs: Pair) -> str:
    return weir.as_lines({"k": k, "x": x} for k, x in pairs)


def name_and_skip(folder: Path, table: Table, pairs: list[Pair], named: str, pipeline: str = SUMS) -> str:
    """Checks that a run names one row and commits nothing, and that its advice frees the next. Gives the error."""
    before = table.rows("k", "x")
    message = failure(writer(folder, pipeline, table), *STATE, stdin=lines(*pairs))
    assert f"cannot write the row with {named}" in message
    assert f"add `{SKIP}`" in message
    assert table.rows("k", "x") == before
    done = weir.succeed(writer(folder, pipeline, table, SKIP), *STATE)
    assert f"skipped the row with {named}" in done.stderr
    assert done.stderr.count("skipped") == 1
    return message


def test_a_null_key_in_a_checkpoint_is_freed_by_the_advice(db: Database, tmp_path: Path) -> None:
    table = db.table(KEYED)
    message = name_and_skip(tmp_path, table, [("a", 1), (None, 2), ("b", 3)], "(k) = (NULL): `k` is null")
    assert "`filter`" not in message
    assert table.rows("k", "x") == [("a", 1), ("b", 3)]
    # The totals were kept.
    weir.succeed(writer(tmp_path, SUMS, table, SKIP), *STATE, stdin=lines((None, 1), ("a", 4)))
    assert table.rows("k", "x") == [("a", 5), ("b", 3)]


def test_a_filter_does_not_reach_a_checkpoint_and_the_advice_says_so(db: Database, tmp_path: Path) -> None:
    table, filtered = db.table(KEYED), f"{STDIN} | filter k is not null"
    failure(writer(tmp_path, STDIN, table, "key: k"), *STATE, stdin=lines(("a", 1), (None, 2)))
    assert "the row waits in the checkpoint" in failure(writer(tmp_path, filtered, table, "key: k"), *STATE)
    weir.succeed(writer(tmp_path, filtered, table, "key: k", SKIP), *STATE)
    # With the filter in place, `refused: skip` can go again.
    weir.succeed(writer(tmp_path, filtered, table, "key: k"), *STATE, stdin=lines((None, 3), ("b", 4)))
    assert table.rows("k", "x") == [("a", 1), ("b", 4)]


def test_a_null_key_without_state_is_freed_by_a_filter(db: Database, tmp_path: Path) -> None:
    table, rows = db.table(KEYED), lines(("a", 1), (None, 2))
    assert "`filter` or `coalesce` it" in failure(writer(tmp_path, SUMS, table), stdin=rows)
    weir.succeed(writer(tmp_path, f"{SUMS} | filter k is not null", table), stdin=rows)
    assert table.rows("k", "x") == [("a", 1)]


def test_a_null_key_in_a_final_table(db: Database, tmp_path: Path) -> None:
    table = db.table(KEYED)
    message = failure(writer(tmp_path, SUMS, table, "emit: final"), *STATE, stdin=lines(("a", 1), (None, 2)))
    assert f"add `{SKIP}`" in message
    weir.succeed(writer(tmp_path, SUMS, table, "emit: final", SKIP), *STATE)
    assert table.rows("k", "x") == [("a", 1)]


def test_a_table_that_is_mended_takes_the_waiting_row(db: Database, tmp_path: Path) -> None:
    table = db.table("k varchar(9) PRIMARY KEY, x smallint")
    flow = writer(tmp_path, SUMS, table)
    assert "mend the cause on the server" in failure(flow, *STATE, stdin=lines(("a", 1), ("b", 99999)))
    db.run(f"ALTER TABLE {table.sql} {db.either('MODIFY x', 'ALTER x TYPE')} bigint;")
    weir.succeed(flow, *STATE)
    assert table.rows("k", "x") == [("a", 1), ("b", 99999)]


def test_waiting_output_for_a_column_that_is_gone_is_explained(db: Database, tmp_path: Path) -> None:
    table = db.table("k varchar(9), x smallint")
    first = writer(tmp_path, STDIN, table).read_text()
    failure(writer(tmp_path, STDIN, table), *STATE, stdin=lines(("a", 99999)))
    db.run(f"ALTER TABLE {table.sql} DROP COLUMN x;")
    assert "put the table and the flow back" in failure(writer(tmp_path, f"{STDIN} | select k", table), *STATE)
    db.run(f"ALTER TABLE {table.sql} ADD COLUMN x int;")
    weir.succeed(weir.write_flow(tmp_path, first), *STATE)
    assert table.rows("k", "x") == [("a", 99999)]


def test_a_row_that_has_no_partition(db: Database, tmp_path: Path) -> None:
    table = db.table()
    partition = db.either(
        "(PARTITION low VALUES LESS THAN (10))",
        f"; CREATE TABLE {table.name}_low PARTITION OF {table.sql} FOR VALUES FROM (MINVALUE) TO (10)",
    )
    db.run(f"CREATE TABLE {table.sql} (k varchar(9), x int) PARTITION BY RANGE (x) {partition};")
    message = name_and_skip(tmp_path, table, [("a", 1), ("b", 10), ("c", 2)], "(k, x) = ('b',", pipeline=STDIN)
    assert "no partition" in message
    assert table.rows("k", "x") == [("a", 1), ("c", 2)]


def test_a_trigger_that_raises_an_error_with_its_own_code(db: Database, tmp_path: Path) -> None:
    table = db.table(KEYED)
    mysql = f"""DELIMITER //
        CREATE TRIGGER {table.name} BEFORE INSERT ON {table.sql} FOR EACH ROW
        IF NEW.x < 0 THEN SIGNAL SQLSTATE '45001' SET MYSQL_ERRNO = 30001, MESSAGE_TEXT = 'negative'; END IF//"""
    postgres = f"""CREATE FUNCTION {table.name}() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'negative' USING ERRCODE = 'U0001'; END $$;
        CREATE TRIGGER sign BEFORE INSERT ON {table.sql} FOR EACH ROW WHEN (NEW.x < 0) EXECUTE FUNCTION {table.name}();
        """
    db.run(db.either(mysql, postgres))
    name_and_skip(tmp_path, table, [("a", 1), ("b", -1), ("c", 2)], "(k) = ('b'): negative")
    assert table.rows("k", "x") == [("a", 1), ("c", 2)]


def test_a_row_that_a_view_s_check_refuses(db: Database, tmp_path: Path) -> None:
    table, view = db.table("k varchar(9), x int"), db.table()
    db.run(f"CREATE VIEW {view.sql} AS SELECT * FROM {table.sql} WHERE x > 0 WITH CHECK OPTION;")
    name_and_skip(tmp_path, view, [("a", 1), ("b", -1)], "(k, x) = ('b',", pipeline=STDIN)
    assert table.rows("k", "x") == [("a", 1)]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
class TestPostgres:
    def test_a_deferred_foreign_key(self, db: Database, tmp_path: Path) -> None:
        parents = db.table("x int PRIMARY KEY", "(1)")
        table = db.table(f"{KEYED} REFERENCES {parents.sql} {DEFERRED}")
        good: list[Pair] = [(f"k{number}", 1) for number in range(300)]
        name_and_skip(tmp_path, table, [*good[:100], ("orphan", 2), *good[100:]], "(k) = ('orphan')")
        assert table.rows("k", "x") == sql.ordered(list(good))

    def test_a_deferred_constraint_without_state(self, db: Database, tmp_path: Path) -> None:
        table, rows = db.table(f"k text, x int UNIQUE {DEFERRED}"), lines(("a", 1), ("b", 1), ("c", 2))
        done = weir.succeed(writer(tmp_path, STDIN, table, SKIP), stdin=rows)
        assert "skipped the row with (k, x) = ('b','1')" in done.stderr
        assert "may be doubled" not in done.stderr
        assert table.rows("k", "x") == [("a", 1), ("c", 2)]

    def test_rows_that_are_sound_only_together_are_not_blamed(self, db: Database, tmp_path: Path) -> None:
        table = db.table(f"{KEYED} UNIQUE {DEFERRED}", "('a', 1), ('c', 2), ('taken', 3)")
        # The rows `a` and `c` swap their values.
        name_and_skip(tmp_path, table, [("a", 2), ("b", 3), ("c", 1), ("d", 4)], "(k) = ('b')")
        assert table.rows("k", "x") == [("a", 2), ("c", 1), ("d", 4), ("taken", 3)]

    def test_many_rows_that_break_a_deferred_constraint(self, db: Database, tmp_path: Path) -> None:
        parents = db.table("x int PRIMARY KEY", "(0)")
        table = db.table(f"{KEYED} REFERENCES {parents.sql} {DEFERRED}")
        rows = lines(*((f"k{number}", number * (number % 2)) for number in range(140)))
        assert "skipped 50 more" in weir.succeed(writer(tmp_path, SUMS, table, SKIP), *STATE, stdin=rows).stderr
        assert table.rows("k") == sorted((f"k{number}",) for number in range(0, 140, 2))

    def test_a_deferrable_primary_key_is_refused_at_the_start(self, db: Database, tmp_path: Path) -> None:
        table = db.table("k text PRIMARY KEY DEFERRABLE, x int")
        assert "primary key is deferrable" in failure(writer(tmp_path, SUMS, table))

    @pytest.mark.parametrize("kind", CASELESS)
    def test_two_spellings_of_a_key_in_one_checkpoint(self, db: Database, tmp_path: Path, kind: str) -> None:
        table = db.table(f"k {kind} PRIMARY KEY, x int")
        message = name_and_skip(tmp_path, table, [("ann", 1), ("bob", 2), ("Ann", 3)], "(k) = (")
        ((kept, x),) = (row for row in table.rows("k", "x") if row != ("bob", 2))
        assert x == {"ann": 1, "Ann": 3}[kept]
        refused = "Ann" if kept == "ann" else "ann"
        assert f"(k) = ('{refused}'): the table has the key ('{kept}')" in message
        assert table.count() == 2

    @pytest.mark.parametrize("kind", CASELESS)
    def test_a_second_spelling_neither_overwrites_nor_deletes(self, db: Database, tmp_path: Path, kind: str) -> None:
        table = db.table(f"k {kind}, shop int, x int, PRIMARY KEY (k, shop)")
        flow = writer(tmp_path, f"{STDIN} | keyBy k, shop = 1 | reduce x = sum(x) | filter x > 0", table, SKIP)
        weir.succeed(flow, *STATE, stdin=lines(("ann", 1), ("bob", 1)))
        assert "skipped the row" in weir.succeed(flow, *STATE, stdin=lines(("Ann", 5))).stderr
        weir.succeed(flow, *STATE, stdin=lines(("Ann", -5), ("ann", 1), ("bob", -1)))
        assert table.rows("k", "x") == [("ann", 2)]

    @pytest.mark.parametrize("size", [1, 1000])
    def test_a_log_s_rows_replace_each_other_in_any_spelling(self, db: Database, tmp_path: Path, size: int) -> None:
        table, rows = db.table("k citext PRIMARY KEY, x int"), lines(("ann", 1), ("Ann", 2), ("bob", 3), ("ANN", 4))
        weir.succeed(writer(tmp_path, STDIN, table, "key: k"), "--set", f"batch.rows={size}", stdin=rows)
        assert table.rows("k", "x") == [("ann", 4), ("bob", 3)]

    @pytest.mark.parametrize(
        ("kind", "stored", "other"),
        [("uuid", UUID, UUID.upper()), ("char(2)", "a ", "a"), ("inet", "::1", "0::1")],
    )
    def test_two_spellings_share_a_row_with_a_warning(
        self, db: Database, tmp_path: Path, kind: str, stored: str, other: str
    ) -> None:
        table, rows = db.table(f"k {kind} PRIMARY KEY, x int"), lines((stored, 1), (other, 2))
        assert "may share a row" in weir.succeed(writer(tmp_path, STDIN, table, "key: k"), *STATE, stdin=rows).stderr
        assert table.rows("k", "x") == [(stored, 2)]

    def test_a_literal_that_its_type_calls_a_syntax_error(self, db: Database, tmp_path: Path) -> None:
        table = db.table("k tsquery, x int")
        name_and_skip(tmp_path, table, [("a", 1), ("a &", 2)], "(k, x) = ('a &',", pipeline=STDIN)
        assert table.rows("x") == [(1,)]

    def test_a_row_that_a_policy_refuses(self, db: Database, tmp_path: Path) -> None:
        table = db.table(KEYED)
        db.run(f"""CREATE USER {table.name} PASSWORD 'limited';
            GRANT ALL ON {table.sql} TO {table.name};
            ALTER TABLE {table.sql} ENABLE ROW LEVEL SECURITY;
            CREATE POLICY positive ON {table.sql} USING (x > 0);""")
        sink = table.connector(SKIP, url=db.url.replace(f"weir:{sql.PASSWORD}", f"{table.name}:limited"))
        done = weir.succeed(weir.write_flow(tmp_path, f"{SUMS} | sink {sink}"), stdin=lines(("a", 1), ("b", -1)))
        assert "skipped the row with (k) = ('b')" in done.stderr
        assert table.rows("k", "x") == [("a", 1)]


@pytest.mark.parametrize("db", ["mysql"], indirect=True)
def test_mysql_warns_of_a_key_that_merges_spellings(db: Database, tmp_path: Path) -> None:
    table = db.table(KEYED, "('ANN', 1)")
    assert "may share a row" in weir.succeed(writer(tmp_path, SUMS, table), stdin=lines(("ann", 2))).stderr
    assert table.rows("k", "x") == [("ANN", 2)]
