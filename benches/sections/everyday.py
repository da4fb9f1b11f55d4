"""Log lines beside DuckDB, and what a flow's own functions, a Python function and a `lookup` cost."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benches.harness import duck, events, process, slow_service, weir
from benches.harness.bench import Bench, BenchError, expect, once, scratch
from benches.harness.results import Table

LOG_PATTERN = (
    r'^(?P<ip>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<method>\S+) (?P<path>\S+) [^"]*" (?P<status>\d+) (?P<size>\d+)'
)
LOG_GROUPS = ["ip", "time", "method", "path", "status", "size"]
MODEL = """import pyarrow.compute as pc


def score(amount, size):
    return pc.divide(1.0, pc.add(1.0, pc.exp(pc.subtract(pc.multiply(size, 0.1), pc.multiply(amount, 0.003)))))
"""
SERVICE_DELAY_SECONDS = 0.02
# The noise of a timed run, within which two flows count as equally fast.
NOISE = 0.05


def write_log(lines: int, path: Path) -> None:
    with events.connect() as db:
        db.sql(
            f"""copy (
              select format('10.{{}}.{{}}.{{}} - - [{{}} +0000] "{{}} /item/{{}} HTTP/1.1" {{}} {{}} "-" "{{}}"',
                hash(i) % 256, hash(i + 1) % 256, hash(i + 2) % 256,
                strftime(timestamp '2026-01-01' + to_seconds(i // 100), '%d/%b/%Y:%H:%M:%S'),
                if(hash(i + 3) % 10 = 0, 'POST', 'GET'), hash(i + 4) % 1000,
                [200, 200, 200, 304, 404, 500][1 + (hash(i + 5) % 6)::int], hash(i + 6) % 50000,
                'Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0')
              from range({lines}) rows(i)
            ) to '{path}' (format csv, header false, quote '', escape '', delimiter '\t')"""
        )


def access_log(bench: Bench) -> Table:
    lines = bench.size(5_000_000, 100_000)
    path = once(bench.data / f"access-{lines}.log", partial(write_log, lines))
    flow = f"""source file("{path}", format: lines)
        | derive hit = regexp_groups(line, '{LOG_PATTERN}')
        | keyBy path = hit.path, status = hit.status | reduce n = count()"""
    query = f"""select hit.path, hit.status, count(*) as n from (
          select regexp_extract(line, '{LOG_PATTERN}', {LOG_GROUPS}) as hit
          from read_csv('{path}', columns = {{line: varchar}}, header = false, delim = '\t', quote = '', escape = '',
                        auto_detect = false)
        ) group by all"""
    with events.connect() as db:
        counts = {(row["path"], row["status"], row["n"]) for row in weir.rows(bench, flow)}
        expect("counts that differ", counts ^ set(db.sql(query).fetchall()), set())

    ours, theirs = process.medians(
        bench.repeats, lambda: weir.run(bench, f"{flow} | sink discard()"), lambda: duck.run(query)
    )
    table = Table(
        "An access log",
        f"{lines:,} lines of the combined log format, each parsed by one pattern of six groups, and counted by "
        f"path and status; the median of {bench.repeats}.",
        ["Engine", "Time (s)", "Million lines a second"],
    )
    for name, timed in (("weir", ours), ("DuckDB", theirs)):
        table.add(name, timed.seconds, lines / timed.seconds / 1e6)
    table.at_least("An access log by `regexp_groups`, beside DuckDB", theirs.seconds / ours.seconds, 1)
    return table


def functions(bench: Bench) -> Table:
    rows = bench.size(100_000_000, 2_000_000)
    # Two of the flows have one plan, so it takes more runs than usual to tell their difference from noise.
    repeats = 3 * bench.repeats
    formula = "1 / (1 + exp({size} * 1e-1 - amount * 3e-3))"
    with scratch() as folder:
        (folder / "model.py").write_text(MODEL)
        declarations = {
            "Written out": "",
            "`fn`": f"fn score(amount, size) = {formula.format(size='size')}",
            "Python": f'fn score(amount: float, size: float) -> float = python("{folder}/model.py", "score")',
        }
        totals = {}

        def run(name: str) -> weir.Run:
            call = "score(amount, length(product))" if declarations[name] else formula.format(size="length(product)")
            flow = f"""{declarations[name]}
                source generate(sales, rows: {rows}, seed: 1) | reduce high = count() where {call} > 0.6"""
            timed = weir.run(bench, flow, f"python={sys.executable}", output=folder / "answer")
            totals[name] = (folder / "answer").read_text()
            return timed

        plain, own, python = process.medians(repeats, *(partial(run, name) for name in declarations))
    expect("different answers", len(set(totals.values())), 1)

    table = Table(
        "Your own functions",
        f"A logistic score of two numbers, for each of {rows:,} generated rows; the median of {repeats}. "
        "The Python function uses `pyarrow.compute`, and its time includes starting the workers.",
        ["The score is", "Time (s)", "Million rows a second"],
    )
    for name, timed in zip(declarations, (plain, own, python), strict=True):
        table.add(name, timed.seconds, timed.rate)
    table.at_least("`fn`, beside the same written out", plain.seconds / own.seconds, 1 - NOISE)
    table.at_least("A vectorised Python function", python.rate, 5, "million rows a second")
    return table


@contextmanager
def service() -> Iterator[int]:
    """Gives the port of an HTTP service that answers each request after a fixed delay."""
    with scratch() as folder:
        port = folder / "port"
        command: list[str | Path] = [sys.executable, "-m", slow_service.__name__, str(SERVICE_DELAY_SECONDS), port]
        with process.start(command, subprocess.DEVNULL) as running:
            while not port.exists():
                if running.watch(0.01):
                    raise BenchError(f"the service did not start\n{running.errors()}")
            yield int(port.read_text())


def lookups(bench: Bench) -> Table:
    seconds = bench.size(8, 1)
    table = Table(
        "`lookup`",
        f"An HTTP service on the same cores answers after {SERVICE_DELAY_SECONDS * 1000:.0f} ms. No two rows have "
        "the same key, and the bound is `concurrency` divided by that delay.",
        ["Concurrency", "Rows", "Rows a second", "Share of the bound (%)"],
    )
    with service() as port:
        for concurrency in (8, 64, 256):
            bound = concurrency / SERVICE_DELAY_SECONDS
            rows = round(bound * seconds)
            options = f"with (concurrency: {concurrency})"
            flow = f"""source generate(sales, rows: {rows}) | running id = count()
                | lookup echo = http(concat("http://127.0.0.1:{port}/", id)) {{ id: int }} {options}
                | reduce right = count() where echo.id == id"""
            started = time.perf_counter()
            expect("the answers", weir.rows(bench, flow), [{"right": rows}])
            rate = rows / (time.perf_counter() - started)
            table.add(concurrency, rows, round(rate), 100 * rate / bound)
    table.at_least("`lookup`, as a share of its bound", min(table.numbers("Share of the bound (%)")), 80, "%")
    return table


def run(bench: Bench) -> Iterator[Table]:
    yield access_log(bench)
    yield functions(bench)
    yield lookups(bench)
