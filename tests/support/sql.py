"""Writes and reads the test databases without weir: through `mariadb` and `psql`."""

import json
import os
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tests.support import weir
from tests.support.services import away, control, service

KINDS = ["mysql", "postgres"]
PASSWORD = "weir-secret"
# Pairs that a lax collation merges, and all that could end a literal.
AWKWARD = ["a", "A", "a ", " a", "", "á", "it's", '"', "`", "\\", "\\'", "\\n", "\n", "\r\n\t", "😀", "😁", "%", "NULL"]
AWKWARD += ["');--", "?", "$1", "\x1a"]


@dataclass(frozen=True)
class Database:
    kind: str
    url: str
    folder: Path

    @property
    def ca(self) -> Path:
        return self.folder / self.kind / "ca.pem"

    def either(self, mysql: Any, postgres: Any) -> Any:
        return mysql if self.kind == "mysql" else postgres

    def client(self) -> list[str]:
        mariadb = ["mariadb", "--no-defaults", "--host=127.0.0.1", f"--port={urlsplit(self.url).port}", "--user=weir"]
        mariadb += [f"--password={PASSWORD}", f"--ssl-ca={self.ca}", "--default-character-set=utf8mb4", "-BNrn"]
        mariadb += ["--init-command=SET sql_mode = 'ANSI_QUOTES,STRICT_ALL_TABLES', time_zone = '+00:00'", "weir"]
        return self.either(mariadb, ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", self.url])

    def run(self, statements: str) -> list[str]:
        """Names are in double quotes for both servers."""
        env = {**os.environ, "PGTZ": "UTC", "PGCLIENTENCODING": "UTF8"}
        done = subprocess.run(self.client(), input=statements.encode(), env=env, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().split("\n")[:-1]

    @contextmanager
    def transaction(self, statements: str) -> Iterator[None]:
        """Holds them uncommitted during the block."""
        with subprocess.Popen(self.client(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
            assert client.stdin
            assert client.stdout
            print(f"BEGIN; {statements}; SELECT 'held';", file=client.stdin, flush=True)
            assert client.stdout.readline() == "held\n"
            yield
            client.communicate("COMMIT;\n", timeout=30)

    def table(self, columns: str | None = None, rows: str | None = None) -> "Table":
        """A new name. The table is created only if `columns` are given."""
        table = Table(self, f"t{uuid.uuid4().hex[:12]}")
        if columns:
            self.run(f"CREATE TABLE {table.sql} ({columns});")
        if rows:
            table.insert(rows)
        return table

    def restart(self) -> None:
        control("restart", self.kind, self.folder)

    def away(self) -> AbstractContextManager[None]:
        return away(self.kind, self.folder)


@contextmanager
def database(kind: str, folder: Path) -> Iterator[Database]:
    with service(kind, folder) as url:
        yield Database(kind, url, folder)


@dataclass(frozen=True)
class Table:
    db: Database
    name: str

    @property
    def sql(self) -> str:
        return quoted(self.name)

    def connector(self, *arguments: str, url: str | None = None) -> str:
        """What follows `source` or `sink` in a flow."""
        listed = ", ".join([f'"{url or self.db.url}"', f"table: {json.dumps(self.name)}", *arguments])
        return f"{self.db.kind}({listed})"

    def insert(self, rows: str) -> None:
        self.db.run(f"INSERT INTO {self.sql} VALUES {rows};")

    def exists(self) -> bool:
        return self.db.run(f"SELECT 1 FROM information_schema.tables WHERE table_name = '{self.name}';") != []

    def count(self) -> int:
        """Zero if the table is missing."""
        return int(self.db.run(f"SELECT count(*) FROM {self.sql};")[0]) if self.exists() else 0

    def rows(self, *columns: str) -> list[tuple[Any, ...]]:
        """In the order of `ordered`."""
        array = self.db.either("JSON_ARRAY", "jsonb_build_array")
        lines = self.db.run(f"SELECT {array}({', '.join(map(quoted, columns))}) FROM {self.sql};")
        return ordered([tuple(json.loads(line, parse_float=Decimal)) for line in lines])


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def ordered(rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Sorted, with nulls first."""
    return sorted(rows, key=lambda row: [(value is not None, value) for value in row])


def failure(flow: Path, *flags: str, stdin: str = "", code: int = 1) -> str:
    """The message of a run that must fail."""
    done = weir.run(flow, *flags, stdin=stdin)
    assert done.code == code, f"exit {done.code}\n{done.stderr}"
    assert PASSWORD not in done.stderr
    return done.stderr
