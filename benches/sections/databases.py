"""The MySQL and PostgreSQL sinks, beside each server's own client running the same upserts from a file."""

import csv
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from benches.harness import answers, events, process, services, weir
from benches.harness.bench import Bench, expect, scratch
from benches.harness.results import Chart, Table

# As in connectors/src/connector/sql/sink/writer.rs.
STATEMENT_ROWS = 2000
COLUMNS = ["user_id", "product", "n", "total"]
SCHEMA = "{ user_id: string, product: string, n: int, total: decimal(12, 2) }"
TYPES = {"user_id": "varchar", "product": "varchar", "n": "bigint", "total": "decimal(12, 2)"}


@dataclass(frozen=True)
class Server:
    kind: str
    url: str
    client: list[str]

    def ask(self, statement: str) -> str:
        return process.capture([*self.client, "-e" if self.kind == "mysql" else "-c", statement])[0]

    def on_conflict(self) -> str:
        if self.kind == "mysql":
            return "ON DUPLICATE KEY UPDATE " + ", ".join(f"{name} = VALUES({name})" for name in COLUMNS[1:])
        return "ON CONFLICT (user_id) DO UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in COLUMNS[1:])


@contextmanager
def start(kind: str) -> Iterator[Server]:
    with services.start(kind) as (url, _):
        parts = urlsplit(url)
        mariadb = ["mariadb", "--no-defaults", "-BN", "--skip-ssl", "--default-character-set=utf8mb4"]
        mariadb += [f"-h{parts.hostname}", f"-P{parts.port}", f"-u{parts.username}", f"-p{parts.password}", "weir"]
        # Like weir here, neither client uses TLS.
        psql = ["psql", "-XqAt", "-F", "\t", "-v", "ON_ERROR_STOP=1", f"{url}?sslmode=disable"]
        yield Server(kind, url, mariadb if kind == "mysql" else psql)


def changes(users: int, turn: int) -> str:
    """One row for each user, in no order. Every turn has other values."""
    return f"""select 'u' || i as user_id, 'sku' || hash(i, {turn}) % 20000 as product, i + {turn} as n,
        (hash(i, {turn}, 'total') % 9999999 / 100)::decimal(12, 2) as total
        from range({users}) t(i) order by hash(i, 'order')"""


def write_script(server: Server, rows: Path, script: Path) -> None:
    with rows.open() as file:
        lines = list(csv.reader(file))[1:]
    row = "('{}','{}',{},{})" if server.kind == "mysql" else "('{}','{}','{}','{}')"
    with script.open("w") as out:
        print("BEGIN;", file=out)
        for first in range(0, len(lines), STATEMENT_ROWS):
            values = ",".join(row.format(*line) for line in lines[first : first + STATEMENT_ROWS])
            print(f"INSERT INTO totals ({', '.join(COLUMNS)}) VALUES {values} {server.on_conflict()};", file=out)
        print("COMMIT;", file=out)


def run_weir(bench: Bench, server: Server, rows: Path) -> process.Usage:
    flow = f'source file("{rows}") {SCHEMA} | sink {server.kind}("{server.url}", table: "totals", key: user_id)'
    return weir.run(bench, flow, checkpoints=True)


def run_client(server: Server, script: Path) -> process.Usage:
    with script.open("rb") as statements:
        return process.measure(server.client, statements, subprocess.DEVNULL)


def timed(bench: Bench, server: Server, users: int, folder: Path, updates: bool, by_weir: bool) -> process.Usage:
    """Starts from an empty table, or from one that has every key, and checks what it holds afterwards."""
    server.ask("TRUNCATE TABLE totals")
    if updates:
        run_client(server, folder / "0.sql")
    usage = run_weir(bench, server, folder / "1.csv") if by_weir else run_client(server, folder / "1.sql")
    (folder / "got.tsv").write_text(server.ask(f"SELECT {', '.join(COLUMNS)} FROM totals"))
    got = f"from read_csv('{folder / 'got.tsv'}', delim='\t', header=false, columns={TYPES})"
    expect("rows in the table", answers.compare(f"the {server.kind} table", got, changes(users, 1)), users)
    return usage


def run(bench: Bench) -> Iterator[Table]:
    users = bench.size(1_000_000, 50_000)
    table = Table(
        "Upserts into MySQL and PostgreSQL",
        f"{users:,} rows of four columns, with string keys in no order, go into an empty table, and into one that has "
        "every key already. weir reads them from a CSV file, with `--state`. The server's own client (`mariadb` or "
        f"`psql`) reads the same upserts, of {STATEMENT_ROWS:,} rows each, from a file, in one transaction. Both are "
        "timed as whole processes, and share the cores with the server, which has its default settings. The table "
        "is checked after each run.",
        ["Job", "weir (k rows/s)", "Client (k rows/s)", "Share of the client's rate (%)"],
        [Chart("thousand rows a second", ["weir (k rows/s)", "Client (k rows/s)"])],
    )
    for kind in ("mysql", "postgres"):
        with start(kind) as server, scratch() as folder, events.connect() as db:
            bench.versions[kind] = server.ask("SELECT version()").split(" on ")[0].strip()
            for turn in range(2):
                db.sql(f"copy ({changes(users, turn)}) to '{folder / f'{turn}.csv'}'")
                write_script(server, folder / f"{turn}.csv", folder / f"{turn}.sql")
            # Both write to the table that weir creates.
            (folder / "empty.csv").write_text(",".join(COLUMNS) + "\n")
            run_weir(bench, server, folder / "empty.csv")
            for job, updates in (("inserts", False), ("updates", True)):
                once = partial(timed, bench, server, users, folder, updates)
                ours, theirs = process.medians(bench.repeats, partial(once, True), partial(once, False))
                share = 100 * theirs.seconds / ours.seconds
                table.add(f"{kind}, {job}", users / ours.seconds / 1e3, users / theirs.seconds / 1e3, share)
                table.at_least(f"The {kind} sink's {job}, share of the client's rate", share, 70, "%")
    yield table
