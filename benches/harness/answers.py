"""Compares a file of results with what a DuckDB query gives, in any order of rows."""

from functools import cache
from pathlib import Path

from benches.harness import events
from benches.harness.bench import BenchError


def columns(query: str) -> dict[str, str]:
    """Each column's type, by name."""
    with events.connect() as db:
        return {name: kind for name, kind, *_ in db.sql(f"describe {query}").fetchall()}


def typed(output: Path, query: str) -> str:
    """A query for the JSON Lines or Parquet file `output`, in the columns and types of `query`."""
    types = columns(query)
    if output.suffix == ".parquet":
        casts = ", ".join(f'"{name}"::{kind} as "{name}"' for name, kind in types.items())
        return f"select {casts} from read_parquet('{output}')"
    return f"from read_json('{output}', format='newline_delimited', columns={types})"


def replayed(changes: Path, key: str) -> str:
    """A query for the table that a Parquet file of changes leaves. `key` lists the columns that identify a row."""
    return f"""
        select * exclude (_op, file_row_number) from read_parquet('{changes}', file_row_number = true)
        qualify row_number() over (partition by {key} order by file_row_number desc) = 1 and _op = 'upsert'"""


def digest(query: str) -> tuple[int, int]:
    """The number of rows and the sum of their hashes. The sum needs no memory, and a doubled row changes it."""
    with events.connect() as db:
        db.sql("set timezone = 'UTC'")
        [(rows, hashes)] = db.sql(f"select count(*), sum(hash(answer)) from ({query}) answer").fetchall()
    return rows, hashes


# Several runs are held to the same answer. A path in a query names the same rows for as long as the suite runs.
expected = cache(digest)


def compare(what: str, got: str, want: str) -> int:
    """Raises unless the two queries give the same rows, and some. Gives how many."""
    found, wanted = digest(got), expected(want)
    if not wanted[0]:
        raise BenchError(f"{what}: the expected answer is empty, so it proves nothing")
    if found != wanted:
        raise BenchError(f"{what}: its {found[0]:,} rows are not the {wanted[0]:,} rows of DuckDB's answer")
    return found[0]


def check(what: str, output: Path, want: str) -> int:
    return compare(what, typed(output, want), want)
