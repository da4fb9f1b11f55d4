"""`count` with far more state than its `memory`, beside itself in memory, and beside DuckDB and Flink."""

from collections.abc import Iterator
from dataclasses import dataclass

from benches.harness import flink, process, weir
from benches.harness.bench import Bench, BenchError, expect, scratch
from benches.harness.results import Chart, Table
from benches.harness.workloads import TOTALS
from benches.spill import checks, inputs, peers
from benches.spill.inputs import Sales

BUDGET_MIB = 256
BUDGET = f"memory={BUDGET_MIB}MiB"
MOST_OF_BUDGET = 1.25
COLUMNS = ["Run", "Time (s)", "M rows a second", "Against in memory (×)", "Peak anonymous (MiB)", "Outcome"]


@dataclass(frozen=True)
class Output:
    name: str
    emit: str
    # The target for the time under the budget, as a multiple of the time in memory.
    most_slowdown: float


OUTPUTS = [Output("final table", "final", 4), Output("changes", "changes", 8)]


def run(bench: Bench) -> Iterator[Table]:
    peer = flink.install(bench)
    multiple = bench.size(10, 1)
    users = round(multiple * BUDGET_MIB / inputs.mib_per_user(bench))

    with scratch() as folder:
        sales = inputs.uniform(folder / "sales", users)
        keys = checks.check(bench, sales, BUDGET)
        table = new_table("Keys in no order", uniform_method(bench, sales, keys, multiple))
        for output in OUTPUTS:
            slowdown = add_weir(table, bench, sales, keys, output)
            what = f"Time with state of {multiple}× the budget, against in memory ({output.name})"
            table.at_most(what, slowdown, output.most_slowdown)
        add_peers(table, bench, peer, sales, keys)
    yield table

    with scratch() as folder:
        sales = inputs.zipf(folder / "sales", users)
        keys = checks.check(bench, sales, BUDGET)
        table = new_table("Zipf keys", zipf_method(sales, keys))
        for output in OUTPUTS:
            add_weir(table, bench, sales, keys, output)
        add_peers(table, bench, peer, sales, keys)
    yield table


def new_table(title: str, method: str) -> Table:
    return Table(title, method, COLUMNS, [Chart("M rows a second", ["M rows a second"])])


def peer_limit_seconds(bench: Bench) -> float:
    return bench.size(120, 30)


def uniform_method(bench: Bench, sales: Sales, keys: int, multiple: int) -> str:
    flink_settings = " ".join([*peers.FLINK_JVM, *peers.flink_options(BUDGET_MIB)])
    return (
        f"`count` over {sales.rows:,} rows of CSV with {keys:,} keys. Each row's key is drawn evenly at random, which "
        f"is the worst case for a cache. The state is {multiple}× `{BUDGET}`: that is the memory that it would take if "
        "it all stayed there, by the growth of anonymous memory between two smaller runs. weir runs once with default "
        "settings and once with that budget, into a sink that drops the rows, and is timed as a whole process. Other "
        "runs under the budget check its answers against DuckDB's: the final table in full, and the changes by "
        "replaying those of one key in a hundred and adding up all.\n\n"
        f"The peers read the same files, and are stopped after {peer_limit_seconds(bench):g} s. DuckDB has "
        f"`memory_limit = '{BUDGET_MIB}MiB'`, a folder to spill to, and CSV buffers of 2 MiB, since its usual ones "
        "leave it too little. Its time is the query's alone, and its memory includes Python's. "
        f"Flink has {BUDGET_MIB} MiB of managed memory, which limits RocksDB's cache and write "
        f"buffers only; its heap and the rest of the JVM come on top. It runs with `{flink_settings}`, and its time "
        "leaves out starting the JVM and planning. If it is stopped, its rate is that of the bytes read until then, "
        "while its state was still smaller than weir's. No engine takes checkpoints."
    )


def zipf_method(sales: Sales, keys: int) -> str:
    return (
        f"The same runs over {sales.rows:,} rows with {keys:,} keys, where a key's share of the rows falls as 1 / rank "
        "(Zipf's law with an exponent of 1). The number of ranks is chosen to give about as many keys as above, so "
        "the state is as large. The keys are a few digits longer."
    )


def add_weir(table: Table, bench: Bench, sales: Sales, keys: int, output: Output) -> float:
    """Adds the run in memory and the run under the budget. Gives how many times as long the second took."""
    in_memory = timed(bench, sales, keys, output)
    table.add(f"weir, {output.name}, in memory", in_memory.seconds, in_memory.rate, None, in_memory.anonymous_mib, "")

    spilled = timed(bench, sales, keys, output, BUDGET)
    slowdown = spilled.seconds / in_memory.seconds
    table.add(f"weir, {output.name}, {BUDGET}", spilled.seconds, spilled.rate, slowdown, spilled.anonymous_mib, "")
    what = f"{table.title}: anonymous memory against the budget ({output.name})"
    table.at_most(what, spilled.anonymous_mib / BUDGET_MIB, MOST_OF_BUDGET)
    return slowdown


def timed(bench: Bench, sales: Sales, keys: int, output: Output, *settings: str) -> weir.Run:
    """A timed run drops its answer, so its counts of rows must show that it did the work of the checked one."""
    flow = f"{sales.source} | {TOTALS} | sink discard(emit: {output.emit})"
    load_into_page_cache(sales)
    run = weir.run(bench, flow, *settings)
    expect("rows read by a timed run", run.stats["rows_in"], sales.rows)
    if output.emit == "final":
        expect("rows of a timed run's final table", run.stats["rows_out"], keys)
    elif run.stats["rows_out"] < keys:
        raise BenchError("a timed run gave fewer changes than there are keys")
    return run


def add_peers(table: Table, bench: Bench, peer: flink.Flink, sales: Sales, keys: int) -> None:
    def add(name: str, result: peers.Result) -> None:
        table.add(name, result.seconds, result.million_rows_a_second, None, result.anonymous_mib, result.outcome)

    load_into_page_cache(sales)
    add("DuckDB, final table", peers.on_duckdb(sales, keys, BUDGET_MIB, peer_limit_seconds(bench)))
    load_into_page_cache(sales)
    add("Flink on RocksDB, changes", peers.on_flink(peer, sales, BUDGET_MIB, peer_limit_seconds(bench)))


def load_into_page_cache(sales: Sales) -> None:
    """What the previous run spilled may have pushed the input out of the cache."""
    process.measure(["cat", *sales.folder.iterdir()])
