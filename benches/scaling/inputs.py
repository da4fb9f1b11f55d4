"""The Parquet files that the flows read. Each kind comes in any size, with many keys or with one.

Ten times the rows have ten times the keys, the distinct values and the span of time, so state grows with the input.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path

from benches.harness import events
from benches.harness.bench import Bench, once

# An input is a function from the number of rows, and whether they have many keys, to a DuckDB query.
Input = Callable[[int, bool], str]

MILLISECONDS_PER_ROW = 10
ROWS_PER_KEY = 4
BUCKETS = 100
PLAYERS_PER_KEY = 50
WIDE_COLUMNS = 200
LIST_LENGTH = 1000


def log(rows: int, many_keys: bool) -> str:
    """Events in no order of key. With `key: [id]` they are a table whose rows are replaced, and move between keys.

    | Column       | Holds                                                                        |
    | ------------ | ---------------------------------------------------------------------------- |
    | `seq`        | The row's number                                                             |
    | `id`         | A number that two rows share, on average                                     |
    | `key`        | One of many keys, or always the same one                                     |
    | `bucket`     | One of a fixed number of keys, or always the same one                        |
    | `value`      | A number that hardly ever comes twice                                        |
    | `grade`      | One of four numbers, so that many rows tie                                   |
    | `amount`     | A decimal                                                                    |
    | `weight`     | A float                                                                      |
    | `ts`         | A time that is up to 3 s out of order                                        |
    | `delayed_ts` | A time that, in every tenth row, is behind by up to a tenth of the whole span |
    """
    keys = rows // ROWS_PER_KEY if many_keys else 1
    start = "timestamp '2026-01-01'"
    delay = f"if(i % 10 = 0, {_random('delay', rows * MILLISECONDS_PER_ROW // 10)}, 0)"
    return f"""
        select i as seq,
          {_random("id", rows // 2)} as id,
          'k' || {_random("key", keys)} as key,
          {_random("key", keys)} % {BUCKETS} as bucket,
          {_random("value", 10**12)} as value,
          {_random("grade", 4)} as grade,
          ({_random("amount", 100_000)} / 100)::decimal(12, 2) as amount,
          {_random("weight", 10**9)} / 1000 as weight,
          {start} + to_milliseconds(i * {MILLISECONDS_PER_ROW} + {_random("ts", 3000)}) as ts,
          {start} + to_milliseconds(i * {MILLISECONDS_PER_ROW} - {delay}) as delayed_ts
        from range({rows}) t(i)"""


def falling_scores(rows: int, many_keys: bool) -> str:
    """The first half gives each player a score. In the second, the best player of a key always falls below zero.

    That is the worst case for a stage that keeps only a key's best few rows at hand.
    """
    players = rows // 2
    key = f"id // {PLAYERS_PER_KEY}" if many_keys else "0"
    return f"""
        select i % {players} as id, 'k' || ({key}) as key, if(i < {players}, {players} - id, -1 - id) as score
        from range({rows}) t(i)"""


def wide_rows(rows: int, many_keys: bool) -> str:
    columns = ", ".join(f"(value + {number}) % 1000 as c{number}" for number in range(WIDE_COLUMNS))
    return f"select seq, key, value, {columns} from ({log(rows, many_keys)})"


def long_lists(rows: int, many_keys: bool) -> str:
    return f"select seq, key, value, range(seq, seq + {LIST_LENGTH}) as items from ({log(rows, many_keys)})"


def file(bench: Bench, kind: Input, rows: int, many_keys: bool) -> Path:
    query = kind(rows, many_keys)

    def write(path: Path) -> None:
        with events.connect() as db:
            db.sql(f"copy ({query}) to '{path}'")

    # Files are kept between runs, so the name must change whenever the query does.
    fingerprint = hashlib.sha256(query.encode()).hexdigest()[:8]
    return once(bench.data / "scaling" / f"{kind.__name__}-{rows}-{fingerprint}.parquet", write)


def _random(name: str, limit: int) -> str:
    """SQL for a number below `limit`, which is the same in every run for one row `i` and one `name`."""
    return f"(hash(i::varchar || '{name}') % {limit})::bigint"
