"""How the time and memory of `count` grow with its rows and its keys."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from benches.harness import answers, generated, process, weir
from benches.harness.bench import Bench, expect, scratch
from benches.harness.results import Chart, Table
from benches.harness.workloads import TOTALS, TOTALS_SQL

METHOD = (
    "`count` over `generate`, whose time is included, with default settings. Runs of 100 M rows are timed once, and "
    "shorter ones by their median. The answer is checked in full for one key in a hundred, and by its sum of counts "
    "for all."
)
FIGURES = ["Keys", "Time (s)", "M rows a second", "Peak (MiB)"]
SAMPLED = 'filter ends_with(user_id, "07")'


def run(bench: Bench) -> Iterator[Table]:
    most = bench.size(100_000_000, 5_000_000)

    @cache
    def measure(rows: int, users: int) -> weir.Run:
        source = generated.source(rows, users)
        keys = check(bench, source, rows)
        repeats = bench.repeats if rows < most else 1
        timed = process.median(repeats, lambda: weir.run(bench, f"{source} | {TOTALS} | sink discard()"))
        expect("rows of the timed answer", timed.stats["rows_out"], keys)
        return timed

    table = Table("More rows, with a key for every ten", METHOD, ["Rows", *FIGURES])
    table.charts.append(Chart("M rows a second", ["M rows a second"]))
    sizes = [most // 100, most // 10, most]
    for rows in sizes:
        table.add(rows, *figures(measure(rows, rows // 10)))
    for (few, short), (many, long) in pairwise(zip(sizes, table.numbers("Time (s)"), strict=True)):
        table.at_most(f"Time of {many:,} rows against {few:,}, with ten times the keys", long / short, 15)
    yield table

    table = Table(f"More keys, in {most:,} rows", METHOD, list(FIGURES))
    table.charts += [Chart("M rows a second", ["M rows a second"]), Chart("peak memory", ["Peak (MiB)"])]
    # Users are drawn at random, so it takes 63 of them to 100 rows for 50 to be seen.
    for users in (1000, most // 1000, most // 100, most // 10, most * 63 // 100):
        table.add(*figures(measure(most, users)))
    yield table


def figures(timed: weir.Run) -> tuple[int, float, float, float]:
    return timed.stats["rows_out"], timed.seconds, timed.rate, timed.peak_mib


def check(bench: Bench, source: str, rows: int) -> int:
    """Gives the number of keys."""
    with scratch() as folder:
        sample, output = folder / "sample.parquet", folder / "answer.parquet"
        flow = f"""
            let sales = {source} | select user_id, amount
            let totals = sales | {TOTALS}
            sales | {SAMPLED} | sink file("{sample}")
            totals | {SAMPLED} | sink file("{output}")
            totals | reduce keys = count(), rows = sum(n)"""
        [whole] = weir.rows(bench, flow)
        expect(f"{source}: the sum of the counts", whole["rows"], rows)
        answers.check(source, output, f"with e as (from '{sample}') {TOTALS_SQL}")
    return int(whole["keys"])
