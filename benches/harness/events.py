"""The sales events that most sections read, made by DuckDB and kept in the data folder."""

from functools import partial
from pathlib import Path

import duckdb

from benches.harness import process
from benches.harness.bench import CORES, Bench, once

SCHEMA = "{ user_id: string, category: string, product: string, amount: decimal(12, 2), ts: timestamp }"
COLUMNS = {
    "user_id": "varchar",
    "category": "varchar",
    "product": "varchar",
    "amount": "decimal(12,2)",
    "ts": "timestamp",
}
# The percentage of rows that belong to the user u0.
HOT_PERCENT = {"uniform": 0, "hot": 40}
SEED = 1


def count(bench: Bench) -> int:
    return bench.size(10_000_000, 500_000)


def query(rows: int, hot_percent: int) -> str:
    """There is one user for every ten rows, and times are up to 3 s out of order."""
    return f"""
        select 'u' || case when hash(i, {SEED}, 'h') % 100 < {hot_percent} then 0
                      else 1 + hash(i::varchar || 'u{SEED}') % {rows // 10} end as user_id,
          'cat' || (p % 50) as category,
          'sku' || p as product,
          ((1 + hash(i::varchar || 'a{SEED}') % 99999) / 100)::decimal(12, 2) as amount,
          timestamp '2026-01-01' + to_milliseconds(i * 4 + (hash(i::varchar || 't{SEED}') % 3000)::bigint) as ts
        from (select i, (pow((hash(i::varchar || 'p{SEED}') % 1000000) / 1e6, 3) * 20000)::int as p
              from range({rows}) t(i))"""


def connect() -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(config={"threads": CORES})
    db.sql("set enable_progress_bar = false")
    # DuckDB takes a JSON file whose columns are given to have few rows, and would make its `asof` join a nested loop.
    db.sql("set asof_loop_join_threshold = 0")
    return db


def reader(path: Path) -> str:
    """The file as a DuckDB table."""
    return {
        ".jsonl": f"read_json('{path}', format='newline_delimited', columns={COLUMNS})",
        ".csv": f"read_csv('{path}', header=true, columns={COLUMNS})",
        ".parquet": f"read_parquet('{path}')",
    }[path.suffix]


def write(select: str, path: Path) -> None:
    if path.suffix != ".parquet":
        select = f"select * replace (strftime(ts, '%Y-%m-%dT%H:%M:%S.%g') as ts) from ({select})"
    with connect() as db:
        db.sql(f"copy ({select}) to '{path}' (format {path.suffix[1:].replace('jsonl', 'json')})")


def file(bench: Bench, name: str, extension: str) -> Path:
    """`name` is `uniform` or `hot`, and `extension` is `jsonl`, `csv` or `parquet`."""
    return once(bench.data / f"{name}.{extension}", partial(write, query(count(bench), HOT_PERCENT[name])))


def skewed(bench: Bench, hot_percent: int) -> Path:
    """Parquet files that differ only in the hot user's share."""
    return once(bench.data / f"hot-{hot_percent}.parquet", partial(write, query(count(bench), hot_percent)))


def source(path: Path) -> str:
    return f'source file("{path}") {SCHEMA}'


def dealt(path: Path) -> Path:
    """A folder with the file's lines dealt into one file for each core, since Flink reads a JSON file on one."""

    def deal(folder: Path) -> None:
        folder.mkdir()
        process.measure(["split", "-n", f"r/{CORES}", path, folder / "p"])

    return once(path.with_suffix(f".{CORES}-parts"), deal)
