"""Runs one of the seven jobs in Polars: ENGINE JOB INPUT [ANSWER]. Prints the query's seconds and rows."""

import sys
import time
from datetime import timedelta
from pathlib import Path

import polars as pl

# The JSON reader refuses a number as a decimal, and both text readers are faster with floats. A float holds 15
# digits, so an amount of 12 rounds back exactly. Times are read as text, since `to_datetime` parses them far faster.
TEXT_COLUMNS = {
    "user_id": pl.String,
    "category": pl.String,
    "product": pl.String,
    "amount": pl.Float64,
    "ts": pl.String,
}
SESSION_GAP = timedelta(seconds=30)


def scan(path: Path) -> pl.LazyFrame:
    if path.suffix == ".parquet":
        return pl.scan_parquet(path)
    scan_text = {".jsonl": pl.scan_ndjson, ".csv": pl.scan_csv}[path.suffix]
    return scan_text(path, schema=TEXT_COLUMNS).with_columns(
        pl.col("amount").cast(pl.Decimal(12, 2)),
        pl.col("ts").str.to_datetime("%Y-%m-%dT%H:%M:%S%.3f", time_unit="ms", cache=False),
    )


def totals(events: pl.LazyFrame) -> pl.LazyFrame:
    return events.group_by("user_id").agg(n=pl.len(), total=pl.col("amount").sum())


def leaderboard(events: pl.LazyFrame) -> pl.LazyFrame:
    return totals(events).sort("n", "user_id", descending=[True, False]).head(10).with_row_index("rank", offset=1)


def hourly_top3(events: pl.LazyFrame) -> pl.LazyFrame:
    return (
        events.group_by("category", "product", window_start=pl.col("ts").dt.truncate("1h"))
        .agg(revenue=pl.col("amount").sum())
        .sort("revenue", "product", descending=[True, False])
        .with_columns(rank=pl.int_range(1, pl.len() + 1).over("window_start", "category"))
        .filter(pl.col("rank") <= 3)
        .with_columns(window_end=pl.col("window_start") + timedelta(hours=1))
    )


def max_by(events: pl.LazyFrame) -> pl.LazyFrame:
    """One `max_by` of a struct is faster than one for each column."""
    winner = pl.struct("category", "product", "amount", "ts").max_by("amount")
    return events.group_by("user_id").agg(winner=winner).unnest("winner")


def distinct_users(events: pl.LazyFrame) -> pl.LazyFrame:
    return events.group_by("category").agg(users=pl.col("user_id").n_unique())


def sessions(events: pl.LazyFrame) -> pl.LazyFrame:
    """Pairs each session's first row with its last, which spares a sort of the whole input and a second grouping."""
    user, ts, first, index = pl.col("user_id"), pl.col("ts"), pl.col("first"), pl.col("index")
    last = first.shift(-1, fill_value=True)
    return (
        events.group_by("user_id")
        .agg(ts.sort())
        .explode("ts")
        .with_row_index()
        .with_columns(first=((user != user.shift()) | (ts.diff() > SESSION_GAP)).fill_null(True))
        # A row that is both first and last is a session of one, which the job leaves out.
        .filter(first != last)
        .select(user, first, window_start=ts, window_end=ts.shift(-1) + SESSION_GAP, n=index.shift(-1) - index + 1)
        .filter(first)
        .drop("first")
    )


QUERIES = {
    "count": totals,
    "hot_count": totals,
    "leaderboard": leaderboard,
    "hourly_top3": hourly_top3,
    "max_by": max_by,
    "hot_distinct": distinct_users,
    "sessions": sessions,
}


def main(engine: str, job: str, path: str, answer: str | None = None) -> None:
    started = time.perf_counter()
    result = QUERIES[job](scan(Path(path))).collect(engine=engine)
    print(time.perf_counter() - started, result.height)
    if answer:
        result.write_ndjson(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
