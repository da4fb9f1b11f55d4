"""Logging in to MySQL and PostgreSQL: TLS, rights, wrong options, and passwords that never show."""

import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

from tests.support import sql, weir
from tests.support.sql import PASSWORD, Database, Table, failure

STDIN = "source stdin(format: json) { x: int }"
ROW = '{"x": 1}\n'


@pytest.fixture(scope="module", params=sql.KINDS)
def db(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Database]:
    with sql.database(request.param, tmp_path_factory.mktemp("db")) as database:
        yield database


def writer(folder: Path, table: Table, *arguments: str, url: str | None = None) -> Path:
    return weir.write_flow(folder, f"{STDIN} | sink {table.connector(*arguments, url=url)}")


def new_user(table: Table, password: str, rights: str) -> str:
    """Gives the URL of a user who has only those rights on the table."""
    db, user = table.db, f"u{table.name}"
    account = db.either(f"{user}@'127.0.0.1'", user)
    db.run(f"CREATE USER {account} {db.either('IDENTIFIED BY', 'PASSWORD')} '{password}';")
    db.run(f"GRANT {rights} ON {table.sql} TO {account};")
    return db.url.replace(f"weir:{PASSWORD}", f"{user}:{quote(password, safe='')}")


def test_tls_is_used_both_ways(db: Database, tmp_path: Path) -> None:
    table, view, ca = db.table(), db.table(), f'ca: "{db.ca}"'
    weir.succeed(writer(tmp_path, table, ca), stdin=ROW)
    assert table.rows("x") == [(1,)]
    # Only the server can say that it was so: one by a user who must use TLS, the other by a view of the connection.
    if db.kind == "mysql":
        url = new_user(table, "tls-only", "SELECT")
        db.run(f"ALTER USER u{table.name}@'127.0.0.1' REQUIRE SSL;")
        assert "cannot log in" in failure(weir.write_flow(tmp_path, f"source {table.connector(url=url)} {{ x: int }}"))
        source = table.connector(ca, url=url)
    else:
        db.run(f"CREATE VIEW {view.sql} AS SELECT ssl::int AS x FROM pg_stat_ssl WHERE pid = pg_backend_pid();")
        source = view.connector(ca)
    assert weir.succeed(weir.write_flow(tmp_path, f"source {source} {{ x: int }}")).rows == [{"x": 1}]


def test_a_certificate_that_cannot_be_trusted_is_refused(db: Database, tmp_path: Path) -> None:
    table = db.table()
    stranger = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=other", "-keyout", "other.key"]
    subprocess.run([*stranger, "-out", "other.pem"], cwd=tmp_path, check=True, capture_output=True)
    assert "TLS failed" in failure(writer(tmp_path, table, "tls: true"))
    assert "TLS failed" in failure(writer(tmp_path, table, url=f"{db.url}?sslmode=require"))
    assert "TLS failed" in failure(writer(tmp_path, table, 'ca: "other.pem"'))
    other_name = db.url.replace("127.0.0.1", "localhost")
    assert "not valid for name" in failure(writer(tmp_path, table, f'ca: "{db.ca}"', url=other_name))
    assert "cannot read certificates from" in failure(writer(tmp_path, table, 'ca: "missing.pem"'))
    assert not table.exists()


def test_a_wrong_login_is_explained(db: Database, tmp_path: Path) -> None:
    message = failure(writer(tmp_path, db.table(), url=db.url.replace(PASSWORD, "hunter2")))
    assert "cannot log in" in message
    assert "hunter2" not in message
    assert "create the database" in failure(writer(tmp_path, db.table(), url=f"{db.url}_missing"))


def test_a_user_needs_only_the_rights_that_are_used(db: Database, tmp_path: Path) -> None:
    table = db.table("x int")
    url = new_user(table, "p@ss/w:rd #%?", "INSERT")
    weir.succeed(writer(tmp_path, table, url=url), stdin=ROW)
    assert table.count() == 1
    assert "grant the user" in failure(weir.write_flow(tmp_path, f"source {table.connector(url=url)} {{ x: int }}"))


@pytest.mark.parametrize("listens", [False, True], ids=["closed", "silent"])
def test_a_server_that_never_answers_fails_soon(db: Database, tmp_path: Path, listens: bool) -> None:
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listens:
            held.listen()
        url = db.url.replace(f":{urlsplit(db.url).port}/", f":{held.getsockname()[1]}/")
        message = failure(writer(tmp_path, db.table(), "timeout: 500ms", url=url))
    assert "cannot reach the server" in message
    assert ("within `timeout:`" in message) == listens


def test_no_password_is_shown_or_stored(db: Database, tmp_path: Path) -> None:
    table = db.table("id int", "(1)")

    def flow(url: str) -> Path:
        source = f"source {table.connector('cursor: id', 'stop: latest', url=url)} {{ id: int }}"
        return weir.write_flow(tmp_path, f"{source} | keyBy id | reduce n = count() | sink {copy.connector()}")

    copy = db.table()
    done, stats = weir.measure(flow(db.url), "--state", "state")
    explained = weir.command("explain", flow(db.url))
    assert "127.0.0.1" in explained.stdout
    assert PASSWORD not in f"{done}{stats}{explained}"
    assert not [
        file for file in (tmp_path / "state").rglob("*") if file.is_file() and PASSWORD.encode() in file.read_bytes()
    ]
    # Another login goes on from the same state.
    table.insert("(2)")
    weir.succeed(flow(new_user(table, "another", "SELECT")), "--state", "state")
    assert copy.rows("id", "n") == [(1, 1), (2, 1)]


URL = f"mysql://ann:{PASSWORD}@127.0.0.1:1/shop"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{STDIN} | sink mysql("{URL}")', "`mysql` needs `table:`"),
        (f'{STDIN} | sink mysql("{URL}", table: "")', "expected a table's name"),
        (f'{STDIN} | sink mysql("{URL}", tabel: "t")', "did you mean `table`?"),
        (f'{STDIN} | sink mysql("{URL}", table: "t", refused: ignore)', "choose one of: fail, skip"),
        (f'{STDIN} | sink mysql("{URL}", table: "t", tls: false, ca: "ca.pem")', "asks for TLS"),
        (f'{STDIN} | sink postgres("{URL}", table: "t")', "it must start with postgres:// or postgresql://"),
        (f'{STDIN} | sink mysql("mysql://127.0.0.1:1/shop?password={PASSWORD}", table: "t")', "a user and a database"),
        (f'{STDIN} | sink mysql("{URL}?pool=5", table: "t")', "a parameter that is not understood"),
        (f'{STDIN} | sink mysql("mysql://ann:a/{PASSWORD}@127.0.0.1/shop", table: "t")', "this URL cannot be used"),
        (f'source mysql("{URL}", table: "t")', "needs a schema"),
        (f'source mysql("{URL}", table: "t", every: 1s) {{ x: int }}', "without `cursor:`"),
    ],
)
def test_wrong_options_are_found_without_connecting(tmp_path: Path, text: str, message: str) -> None:
    done = weir.command("check", weir.write_flow(tmp_path, text))
    assert done.code == 2
    assert message in done.stderr
    assert PASSWORD not in done.stderr
