"""URLs as hosted databases give them. They are only checked, or else tried on a server of the test's own."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import sql, weir
from tests.support.sql import PASSWORD, Database, Table, failure

STDIN = "source stdin(format: json) { x: int }"
ROW = '{"x": 1}\n'

only_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)


@pytest.fixture(scope="module", params=sql.KINDS)
def db(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Database]:
    with sql.database(request.param, tmp_path_factory.mktemp("db")) as database:
        yield database


def writer(folder: Path, table: Table, query: str, *arguments: str) -> Path:
    return weir.write_flow(folder, f"{STDIN} | sink {table.connector(*arguments, url=f'{table.db.url}?{query}')}")


def unconnected(folder: Path, command: str, kind: str, query: str, *flags: str) -> weir.Run:
    sink = f'{kind}("{kind}://ann:{PASSWORD}@127.0.0.1:1/shop?{query}", table: "t")'
    source = 'source kafka("t", brokers: "127.0.0.1:1") { x: int }'
    done = weir.command(command, weir.write_flow(folder, f"{source} | sink {sink}"), *flags)
    assert PASSWORD not in done.stdout + done.stderr
    return done


def test_each_way_to_ask_for_tls_checks_the_certificate(db: Database, tmp_path: Path) -> None:
    mysql = ["ssl-mode=REQUIRED", "sslMode=VERIFY_IDENTITY", "sslaccept=strict", "tls=true&interpolateParams=true"]
    mysql += ["ssl=%7B%22rejectUnauthorized%22:true%7D", "useSSL=true&requireSSL=true", "ssl_verify_cert=true"]
    postgres = ["sslmode=require&channel_binding=require", "channel_binding=require", "ssl=true", "sslmode=no-verify"]
    postgres += ["sslmode=verify-full&sslrootcert=system", "sslmode=require&supa=base-pooler.x&pgbouncer=true"]
    table = db.table()
    for count, query in enumerate(db.either(mysql, postgres), 1):
        assert "TLS failed" in failure(writer(tmp_path, table, query)), query
        weir.succeed(writer(tmp_path, table, query, f'ca: "{db.ca}"'), stdin=ROW)
        assert table.count() == count


def test_the_url_may_name_the_authority(db: Database, tmp_path: Path) -> None:
    table, name = db.table(), db.either("ssl-ca", "sslrootcert")
    shutil.copy(db.ca, tmp_path / "root.pem")
    weir.succeed(writer(tmp_path, table, f"{name}=root.pem"), stdin=ROW)
    assert table.count() == 1
    assert "cannot read certificates from" in failure(writer(tmp_path, table, f"{name}=missing.pem"))


@only_postgres
@pytest.mark.parametrize(
    ("first", "second", "uses_tls"),
    [
        ("sslmode=prefer", "sslrootcert=system", True),
        ("sslmode=disable", "sslrootcert=system", False),
        ("sslmode=disable", "ssl=true", True),
    ],
)
def test_the_order_of_parameters_does_not_matter(
    db: Database, tmp_path: Path, first: str, second: str, uses_tls: bool
) -> None:
    table = db.table("x int")
    for query in (f"{first}&{second}", f"{second}&{first}"):
        # The system does not trust the server, so a run that insists on TLS fails.
        done = weir.run(writer(tmp_path, table, query), stdin=ROW)
        assert (done.code, "TLS failed" in done.stderr) == (int(uses_tls), uses_tls), query


@only_postgres
def test_a_primary_is_a_server_that_is_not_in_recovery(db: Database, tmp_path: Path) -> None:
    table = db.table("x int", "(1)")
    db.run("CREATE USER viewer SUPERUSER PASSWORD 'reads-only';")
    db.run("ALTER USER viewer SET default_transaction_read_only = on;")

    def reader(wanted: str) -> Path:
        url = db.url.replace(f"weir:{PASSWORD}", "viewer:reads-only") + f"?target_session_attrs={wanted}"
        return weir.write_flow(tmp_path, f"source {table.connector(url=url)} {{ x: int }}")

    assert weir.succeed(reader("primary")).rows == [{"x": 1}]
    assert "does not allow writes" in failure(reader("read-write"))
    standby = db.folder / "postgres/home/data/standby.signal"
    standby.touch()
    try:
        db.restart()
        assert "the server is a standby" in failure(reader("primary"))
        assert weir.succeed(reader("any")).rows == [{"x": 1}]
    finally:
        standby.unlink()
        db.restart()


def test_parameters_that_need_no_tls(db: Database, tmp_path: Path) -> None:
    mysql = ["reconnect=true", "charset=utf8mb4&parseTime=True", "ssl-mode=PREFERRED", "useSSL=false"]
    postgres = ["connect_timeout=15&pool_timeout=15", "sslmode=prefer", "channel_binding=prefer&gssencmode=disable"]
    table = db.table()
    for count, query in enumerate(db.either(mysql, postgres), 1):
        weir.succeed(writer(tmp_path, table, query), stdin=ROW)
        assert table.count() == count


@only_postgres
def test_parameters_reach_the_server(db: Database, tmp_path: Path) -> None:
    view = db.table()
    db.run(f"""CREATE VIEW {view.sql} AS SELECT current_setting('application_name') AS name,
        current_setting('work_mem') AS memory, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid();""")
    url = f"{db.url}?application_name=shop&options=-c%20work_mem%3D77MB&sslmode=prefer"
    flow = weir.write_flow(tmp_path, f"source {view.connector(url=url)} {{ name: string, memory: string, ssl: bool }}")
    assert weir.succeed(flow).rows == [{"name": "shop", "memory": "77MB", "ssl": False}]
    # With `prefer`, TLS is used as soon as the system trusts the server.
    assert weir.succeed(flow, env={"SSL_CERT_FILE": str(db.ca)}).rows[0]["ssl"] is True


@only_postgres
def test_the_url_may_name_the_schema(db: Database, tmp_path: Path) -> None:
    table = db.table()
    db.run('CREATE SCHEMA "My shop";')
    weir.succeed(writer(tmp_path, table, "schema=My%20shop"), "--state", "state", stdin=ROW)
    assert db.run(f'SELECT x FROM "My shop".{table.sql}; SELECT count(*) FROM "My shop".weir_epochs;') == ["1", "1"]


@only_postgres
def test_what_the_url_demands_of_the_server_is_enforced(db: Database, tmp_path: Path) -> None:
    table = db.table("x int")
    weir.succeed(writer(tmp_path, table, "target_session_attrs=read-write"), stdin=ROW)
    assert "not read only" in failure(writer(tmp_path, table, "target_session_attrs=read-only"), stdin=ROW)
    # A login by an MD5 password cannot be bound to its channel.
    rules = db.folder / "postgres/home/data/pg_hba.conf"
    rules.write_text(f"host all old 127.0.0.1/32 md5\n{rules.read_text()}")
    db.run("SET password_encryption = md5; CREATE USER old SUPERUSER PASSWORD 'md5-only';")
    db.restart()
    url = db.url.replace(f"weir:{PASSWORD}", "old:md5-only") + "?channel_binding=require"
    sink = table.connector(f'ca: "{db.ca}"', url=url)
    assert "the server does not offer it" in failure(weir.write_flow(tmp_path, f"{STDIN} | sink {sink}"), stdin=ROW)
    assert table.count() == 1


@pytest.mark.parametrize(
    ("kind", "query", "message"),
    [
        ("postgres", "sslmode=requir", "one of disable, prefer, require"),
        ("postgres", "sslmode=disable&channel_binding=require", "turns TLS off"),
        ("postgres", "sslcert=me.pem", "client certificates are not supported"),
        ("postgres", f"password={PASSWORD}", "before the `?`"),
        ("postgres", "replication=database", "not understood: `replication`"),
        ("mysql", "channel_binding=require", "not understood: `channel_binding`"),
    ],
)
def test_a_parameter_that_cannot_be_obeyed_is_refused(tmp_path: Path, kind: str, query: str, message: str) -> None:
    done = unconnected(tmp_path, "check", kind, query)
    assert done.code == 2
    assert message in done.stderr


def test_flink_is_given_the_parameters(tmp_path: Path) -> None:
    done = unconnected(
        tmp_path, "compile", "postgres", "channel_binding=require&options=endpoint%3Dep&schema=eu", "--to", "flink"
    )
    assert "sslmode=verify-full" in done.stdout, done.stderr
    assert "&channelBinding=require&options=endpoint%3Dep&currentSchema=%22eu%22'" in done.stdout
    assert (
        "add `tls: true` or `tls: false`"
        in unconnected(tmp_path, "compile", "postgres", "sslmode=prefer", "--to", "flink").stderr
    )
