"""A flow for each kind of stage that keeps state, to compare a disturbed run with an undisturbed one."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tests.support import weir

# The steps of committing a checkpoint, at which `WEIR_CRASH_AT` can make weir die.
STEPS = ["written", "synced", "committed", "uploaded", "published", "settled", "pruned"]

ROWS = 6000
OFTEN = weir.settings("checkpoint.every=10ms", "batch.latency=5ms")
# `rate` only paces the rows, so it may differ between the runs on one state.
PACED = ["--param", "rate=10000"]
# For a run that is to crash: however slow its commits are, its rows last until then.
TRICKLE = ["--param", "rate=200"]
# So much waiting output brings a checkpoint about, whatever the clock says.
MOST_WAITING_BYTES = 64 << 20

HEAD = f"""param rows = {ROWS}
param keys = 300
param rate = 100000000
let sales = source generate(sales, rows: $rows, keys: $keys, hot: 0.2, rate: $rate, seed: 7)
let timed = sales | watermark ts - 2s
rejects | select reason, origin | sink file("rejects.jsonl")
"""
USERS, TIMED = "sales | keyBy user_id", "timed | keyBy user_id"
TOTALS = f"{USERS} | reduce n = count(), total = sum(amount - 500)"
SUMS = "reduce n = count(), total = sum(amount), products = count_distinct(product)"


@dataclass(frozen=True)
class Kind:
    pipeline: str
    # None for a log.
    key: str | None = None
    # Whether the sink is told that key, which is then not the table's own.
    is_rekeyed: bool = False

    def write(self, folder: Path) -> Path:
        emit = "" if self.key is None else ", emit: changes"
        key = f", key: [{self.key}]" if self.is_rekeyed else ""
        return weir.write_flow(folder, f'{HEAD}{self.pipeline} | sink file("out.jsonl"{emit}{key})')

    def result(self, folder: Path) -> Counter[str]:
        rows = weir.read_rows(folder / "out.jsonl")
        rows = rows if self.key is None else weir.table(rows, *self.key.split())
        return weir.bag(rows + weir.read_rows(folder / "rejects.jsonl"))

    def undisturbed(self, folder: Path, *flags: str) -> Counter[str]:
        weir.succeed(self.write(folder), *flags)
        assert len(weir.read_rows(folder / "out.jsonl")) >= 3
        return self.result(folder)


KINDS = {
    "stateless": Kind("sales | filter amount > 100"),
    "reduce": Kind(f"{USERS} | {SUMS}, low = min(amount), a = first(product), z = last_n(product, 3)", "user_id"),
    "sketches": Kind(
        f"{USERS} | reduce products = approx_distinct(product), median = approx_percentile(amount, 0.5)", "user_id"
    ),
    "reduce of a table": Kind(f"{TOTALS} | keyBy n | reduce users = count(), low = min(total)", "n"),
    "topN of a table": Kind(f"{TOTALS} | topN 20 by total", "rank"),
    "topN": Kind(f"{USERS} | topN 3 by amount", "user_id rank"),
    "maxBy": Kind(f"{USERS} | maxBy amount", "user_id"),
    "dedup first": Kind("sales | keyBy user_id, category | dedup first"),
    "dedup last": Kind(f"{USERS} | dedup last", "user_id"),
    "custom reduce": Kind(f"{USERS} | reduce (a, b) => {{ amount: b.amount - a.amount }}", "user_id"),
    "fold": Kind(f"{USERS} | fold {{ x: 0 }} (s, row) => {{ x: row.amount - s.x }} with (emit: rows)"),
    "running": Kind(f"{USERS} | running total = sum(amount), before = lag(amount)"),
    "running over": Kind(f"{TIMED} | running total = sum(amount) with (over: 3s)"),
    "running rows": Kind(f"{USERS} | running low = min(amount), back = lag(amount, 5) with (rows: 3)"),
    "exact aggregates": Kind(
        "sales | keyBy category | reduce mid = median(amount), r = corr(amount, amount % 7), ids = collect(user_id)",
        "category",
    ),
    "sort and limit": Kind("sales | limit 5000 | sort by amount | running place = count()"),
    "count window": Kind(f"{USERS} | window count(7) | {SUMS}"),
    "latest window": Kind(f"{TIMED} | window hop(ts, 3s, every: 1s) with (keep: latest) | {SUMS}", "user_id"),
    "union of tables": Kind(f"let t = {TOTALS}\nt | filter n > 9 | union t | keyBy n | reduce low = min(total)", "n"),
    "reorder": Kind("timed | reorder | running n = count()"),
    "tumble and topN": Kind(f"{TIMED} | window tumble(ts, 1s) | {SUMS} | topN 5 by total"),
    "roll-up": Kind(f"{TIMED} | window tumble(ts, 1s) | {SUMS} | window tumble(window_start, 3s) | reduce m = sum(n)"),
    "hop": Kind(f"{TIMED} | window hop(ts, 3s, every: 1s) | {SUMS}"),
    "cumulate": Kind(f"{TIMED} | window cumulate(ts, 4s, every: 1s) | {SUMS}"),
    "session": Kind(f"{TIMED} | window session(ts, 1s) | {SUMS}"),
    "lateness": Kind(f"{TIMED} | window tumble(ts, 1s) with (lateness: 500ms) | {SUMS}", "user_id window_start"),
    "ttl": Kind(f"{TIMED} | {SUMS} with (ttl: 3s)", "user_id"),
    "a sink's own key": Kind(TOTALS, "total", is_rekeyed=True),
    "union of branches": Kind(
        f"""let sums = {TIMED} | window tumble(ts, 1s) | reduce amount = sum(amount) | select user_id, amount
        sales | select user_id, amount | union sums | keyBy user_id | running before = lag(amount)"""
    ),
    "union and join": Kind(
        """let more = source generate(sales, rows: $rows, keys: $keys, rate: $rate, seed: 8)
        let sizes = source generate(sales, rows: 1000, keys: 10, seed: 9) | keyBy category | reduce size = count()
        sales | union more | join sizes on category == sizes.category | keyBy user_id | reduce total = sum(size)""",
        "user_id",
    ),
}

# Writes a log, and keeps state both in rows and in aggregates.
MIXED = Kind(f"{TIMED} | running seen = count() | keyBy category | window tumble(ts, 1s) | {SUMS}, most = max(seen)")


def with_early_checkpoint(source: str, then: str) -> str:
    """The flow `source | then`, which takes its second checkpoint within three deliveries of the source's tenth row.

    A short `checkpoint.every` cannot do that for a source that has no `rate`: while the first checkpoint is being
    synced no other falls due, and on a slow disk the input ends meanwhile. So the first ten rows give a second sink
    enough padding to force one. It then waits for a delivery that says where the source is, which is two more at most.
    """
    return f"""set checkpoint.every = 1h
        let rows = {source}
        let first_rows = rows | running number = count() | filter number <= 10
        first_rows | select padding = repeat("x", {MOST_WAITING_BYTES // 10}) | sink file("padding.jsonl")
        rows | {then}"""


def crash(flow: Path, point: str, *flags: str, env: weir.Variables = None) -> None:
    done = weir.run(flow, *flags, env={**(env or {}), "WEIR_CRASH_AT": point})
    assert done.code not in (0, 1, 2), f"no crash at {point}: exit {done.code}\n{done.stderr}"
    assert "panicked" not in done.stderr
