"""An interval join and an `asof` join: their speed beside DuckDB, and their memory as the input grows.

The environment variable `BENCH_FLOWS` may hold a regular expression. Only the joins whose names it finds then run.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benches.harness import answers, duck, events, process, weir
from benches.harness.bench import Bench, chosen, expect, scratch
from benches.harness.results import Chart, Table
from benches.joins.files import FILE_JOINS, FileJoin
from benches.joins.generated import GENERATED_JOINS, GeneratedJoin

SPEED_UP = "Speed-up (×)"
LEAST_SPEED_UP = 1.5
MOST_MEMORY_GROWTH = 1.25

Contender = Callable[[], weir.Run | duck.Run]


def run(bench: Bench) -> Iterator[Table]:
    names = chosen(FILE_JOINS)
    yield speed(bench, names)
    yield memory(bench, names)


def speed(bench: Bench, names: list[str]) -> Table:
    rows = events.count(bench)
    table = Table(
        "Two files of JSON Lines",
        f"{rows:,} rows, half in each file and up to 2 s out of order, from the page cache; the median of "
        f"{bench.repeats}. {' '.join(FILE_JOINS[name].description for name in names)} The joined rows are either "
        "summed for each of 50 groups, or written as JSON Lines. weir's answers equal DuckDB's. weir has default "
        "settings, and is timed as a whole process. DuckDB's time is the query's alone, and its memory includes "
        "Python's. It is given `asof_loop_join_threshold = 0`, without which its `asof` join takes quadratic time.",
        ["Job", "Joined rows", "weir (s)", "DuckDB (s)", SPEED_UP, "weir (MiB)", "DuckDB (MiB)"],
        [Chart("seconds", ["weir (s)", "DuckDB (s)"]), Chart("peak memory", ["weir (MiB)", "DuckDB (MiB)"])],
    )
    for name in names:
        join = FILE_JOINS[name]
        pairs = check(bench, f"{name} join", join.flow(bench), join.query(bench))
        totals_flow, totals_query = join.totals(bench)
        groups = check(bench, f"{name} join and aggregate", totals_flow, totals_query)
        jobs: dict[str, tuple[int, Contender, Contender]] = {
            "aggregated": (groups, partial(weir.run, bench, totals_flow), partial(duck.run, totals_query)),
            "to a file": (pairs, partial(write_with_weir, bench, join), partial(write_with_duckdb, bench, join)),
        }
        for ending, (answer_rows, *contenders) in jobs.items():
            label = f"{name}, {ending}"
            ours, theirs = process.medians(bench.repeats, *contenders)
            expect(f"{label}: rows of the timed answers", [rows_out(ours), rows_out(theirs)], [answer_rows] * 2)
            speed_up = theirs.seconds / ours.seconds
            table.add(label, pairs, ours.seconds, theirs.seconds, speed_up, ours.peak_mib, theirs.peak_mib)
            table.at_least(f"Speed beside DuckDB: {label}", speed_up, LEAST_SPEED_UP)
    return table


def check(bench: Bench, what: str, flow: str, query: str) -> int:
    """Gives the number of rows of the answer."""
    with scratch() as folder:
        output = folder / "answer.jsonl"
        run = write(bench, flow, output)
        expect(f"{what}: rows read and late", (run.stats["rows_in"], run.stats["late_rows"]), (events.count(bench), 0))
        return answers.check(what, output, query)


def write(bench: Bench, flow: str, output: Path) -> weir.Run:
    return weir.run(bench, f'{flow} | sink file("{output}")')


def write_with_weir(bench: Bench, join: FileJoin) -> weir.Run:
    with scratch() as folder:
        return write(bench, join.flow(bench), folder / "pairs.jsonl")


def write_with_duckdb(bench: Bench, join: FileJoin) -> duck.Run:
    with scratch() as folder:
        return duck.write(join.query(bench), folder / "pairs.jsonl")


def rows_out(timed: weir.Run | duck.Run) -> int:
    return timed.rows if isinstance(timed, duck.Run) else int(timed.stats["rows_out"])


def memory(bench: Bench, names: list[str]) -> Table:
    most = bench.size(100_000_000, 5_000_000)
    table = Table(
        "Memory as the input grows",
        "Two `generate` sources, whose time is included, give half of the rows each. They are joined on the user and "
        f"then aggregated, with default settings. {' '.join(GENERATED_JOINS[name].description for name in names)} "
        "Each size is run once. In another run, which must give the same totals, the pairs of one user in a thousand "
        "are checked against DuckDB's.",
        ["Join", "Joined rows", "Time (s)", "M rows a second", "Peak (MiB)"],
        [Chart("peak memory", ["Peak (MiB)"])],
    )
    for name in names:
        few, many = (measure(table, bench, name, GENERATED_JOINS[name], rows) for rows in (most // 10, most))
        what = f"Peak memory of the {name} join at {most:,} rows against {most // 10:,}"
        table.at_most(what, many.peak_mib / few.peak_mib, MOST_MEMORY_GROWTH)
    return table


def measure(table: Table, bench: Bench, name: str, join: GeneratedJoin, rows: int) -> weir.Run:
    label = f"{name}, {rows:,} rows"
    totals = join.check(bench, label, rows)
    with scratch() as folder:
        output = folder / "totals.jsonl"
        timed = weir.run(bench, join.flow(rows), output=output)
        expect(f"{label}: the totals of the timed run", output.read_text(), totals.text)
    table.add(label, totals.pairs, timed.seconds, timed.rate, timed.peak_mib)
    return timed
