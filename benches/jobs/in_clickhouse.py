"""Runs one of the seven jobs in embedded ClickHouse: JOB INPUT [ANSWER]. Prints the query's seconds and rows."""

import sys
import time
from contextlib import closing
from pathlib import Path

from chdb import _chdb

from benches.harness.bench import CORES

COLUMNS = "user_id String, category String, product String, amount Decimal(12, 2), ts DateTime64(6)"
SETTINGS = f"max_threads = {CORES}, session_timezone = 'UTC', date_time_input_format = 'basic'"
SESSION_GAP_MICROSECONDS = 30_000_000

TOTALS = "select user_id, count() as n, sum(amount) as total from e group by user_id"
QUERIES = {
    "count": TOTALS,
    "hot_count": TOTALS,
    "leaderboard": f"""
        select *, row_number() over (order by n desc, user_id) as rank
        from ({TOTALS} order by n desc, user_id limit 10)""",
    # Keeping three rows for each group spares the sort that `limit by` needs.
    "hourly_top3": """
        select category, winner.2 as product, window_start, window_start + interval 1 hour as window_end,
          -winner.1 as revenue, rank
        from (select category, window_start, groupArraySorted(3)((-total, product)) as winners
              from (select category, product, toStartOfHour(ts) as window_start, sum(amount) as total
                    from e group by all)
              group by all)
        array join winners as winner, arrayEnumerate(winners) as rank""",
    # One `argMax` for each column is faster than one of a tuple, and than `limit 1 by`.
    "max_by": """
        select user_id, argMax(e.category, e.amount) as category, argMax(e.product, e.amount) as product,
          max(e.amount) as amount, argMax(e.ts, e.amount) as ts
        from e group by user_id""",
    "hot_distinct": "select category, uniqExact(user_id) as users from e group by category",
    # Splitting each user's sorted times takes about a third of the time that window functions do.
    "sessions": f"""
        select user_id, fromUnixTimestamp64Micro(session[1]) as window_start,
          fromUnixTimestamp64Micro(session[-1] + {SESSION_GAP_MICROSECONDS}) as window_end, length(session) as n
        from (select user_id, arraySort(groupArray(toUnixTimestamp64Micro(ts))) as times
              from e group by user_id)
        array join arraySplit((time, gap) -> gap > {SESSION_GAP_MICROSECONDS}, times, arrayDifference(times)) as session
        where n > 1""",
}


def reader(job: str, path: Path) -> str:
    # The Parquet file's columns are nullable. Keeping its strings so is faster, unless `argMax` has to hold them.
    parquet_columns = COLUMNS if job == "max_by" else COLUMNS.replace("String", "Nullable(String)")
    return {
        ".jsonl": f"file('{path}', JSONEachRow, '{COLUMNS}')",
        ".csv": f"file('{path}', CSVWithNames, '{COLUMNS}')",
        ".parquet": f"file('{path}', Parquet, '{parquet_columns}')",
    }[path.suffix]


def main(job: str, path: str, answer: str | None = None) -> None:
    query = f"with e as (select * from {reader(job, Path(path))}) {QUERIES[job]}"
    # `ignore` has every column computed, with nothing to write out.
    counted = f"select count(), sum(ignore(*)) from ({query})"
    with closing(_chdb.connect(":memory:")) as session:
        session.query(f"set {SETTINGS}", "Null")
        started = time.perf_counter()
        output = session.query(query if answer else counted, "JSONEachRow" if answer else "TSV").bytes()
        seconds = time.perf_counter() - started
    if answer:
        Path(answer).write_bytes(output)
    print(seconds, output.count(b"\n") if answer else int(output.split()[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
