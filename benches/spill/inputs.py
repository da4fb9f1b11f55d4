"""Sales whose totals by user make a state of a chosen size, as CSV files that weir and both peers read."""

import math
import os
from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path

from benches.harness import events, generated, weir
from benches.harness.bench import CORES, Bench
from benches.harness.workloads import TOTALS

ROWS_PER_USER = 2
# Users are drawn at random, so only this share of the possible ones ever has a row.
SHARE_OF_USERS_SEEN = 1 - math.exp(-ROWS_PER_USER)
EULER_GAMMA = 0.5772


@dataclass(frozen=True)
class Sales:
    """A folder of CSV files without headers, whose columns are `user_id` and `amount`."""

    folder: Path
    rows: int

    @property
    def source(self) -> str:
        """The files as the head of a flow."""
        return f'source file("{self.folder}/*.csv", header: false) {{ user_id: string, amount: decimal(12, 2) }}'

    def query(self, select: str) -> str:
        """Runs `select` in DuckDB, with the files as the table `e`."""
        # With its default buffers of 32 MB, DuckDB runs out of a small memory limit.
        columns = {"user_id": "varchar", "amount": "decimal(12,2)"}
        reader = f"read_csv('{self.folder}/*.csv', header=false, columns={columns}, buffer_size={2 << 20})"
        return f"with e as not materialized (from {reader}) {select}"


def mib_per_user(bench: Bench) -> float:
    """The memory that `count` takes for each possible user, when all of its state stays in memory."""
    few = bench.size(2_000_000, 500_000)
    # The sizes are two doublings apart, so that hash tables are equally full.
    many = 4 * few

    def peak_mib(users: int) -> float:
        # A final table or a large batch would be a second copy of the keys, and make the state look larger.
        flow = f"{generated.source(users * ROWS_PER_USER, users)} | {TOTALS} | sink discard(emit: changes)"
        return weir.run(bench, flow, "batch.rows=65536").anonymous_mib

    # The difference of two runs leaves out all that does not grow with the keys.
    return (peak_mib(many) - peak_mib(few)) / (many - few)


def uniform(folder: Path, users: int) -> Sales:
    """Every user is as likely as any other in every row, which is the worst case for a cache."""
    return _write(folder, users * ROWS_PER_USER, f"hash(i::varchar || 'user') % {users}")


def zipf(folder: Path, users: int) -> Sales:
    """As many rows as `uniform` has, and about as many keys, but a user's share of the rows falls as 1 / rank."""
    rows = users * ROWS_PER_USER
    ranks = _zipf_ranks(rows, users * SHARE_OF_USERS_SEEN)
    # A number that is evenly spread on a logarithmic scale has a density of 1 / x.
    rank = f"floor(pow({ranks}, hash(i::varchar || 'user') / pow(2, 64)))::bigint"
    # Hashing the rank keeps the frequent users from lying side by side in a sorted store.
    return _write(folder, rows, f"hash({rank}) % {ranks}")


def _zipf_ranks(rows: int, keys: float) -> int:
    """How many ranks to draw from, for about `keys` of them to be seen in `rows` draws.

    Most ranks are never drawn, so drawing from the users of `uniform` would make a state of a third of the size.
    """

    def expected_keys(ranks: int) -> float:
        # Rank r is drawn `first / r` times on average. This is the sum of its chance to be drawn at all, over all r.
        first = rows / math.log(ranks)
        return first * (math.log(ranks / first) + 1 - EULER_GAMMA)

    candidates = range(rows, 2**53)
    return candidates[bisect_left(candidates, keys, key=expected_keys)]


def _write(folder: Path, rows: int, user: str) -> Sales:
    """`user` is SQL for the user's number in row `i`. Each core gets a file, since Flink reads a CSV file on one."""
    folder.mkdir()
    amount = "((1 + hash(i::varchar || 'amount') % 99999) / 100)::decimal(12, 2)"
    with events.connect() as db:
        for part in range(CORES):
            select = f"select 'u' || ({user}), {amount} from range({part}, {rows}, {CORES}) t(i)"
            db.sql(f"copy ({select}) to '{folder}/{part}.csv' (header false)")
    # Otherwise the kernel writes the files back during the first timed run.
    os.sync()
    return Sales(folder, rows)
