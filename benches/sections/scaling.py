"""Looks for cliffs: no stateful stage may cost much over ten times as much for ten times the work, or pass its budget.

The environment variable `BENCH_FLOWS` may hold a regular expression. Only the flows whose names it finds then run.
"""

from collections.abc import Iterator

from benches.harness.bench import Bench, BenchError, chosen
from benches.harness.results import Cell, Table
from benches.scaling import inputs, runs
from benches.scaling.flows import FLOWS, Flow

MOST_RATIO = 15
MOST_OF_BUDGET = 1.25
COLUMNS = [
    "Flow",
    "N",
    "Worst ratio (×)",
    "Where",
    "Small (CPU s)",
    "Large (CPU s)",
    "Peak anonymous (MiB)",
    "Unfinished",
]


def run(bench: Bench) -> Iterator[Table]:
    names = chosen([flow.name for flow in FLOWS])
    flows = [flow for flow in FLOWS if flow.name in names]
    table = Table("Every stateful stage at N and 10 N rows", method(bench, flows), COLUMNS)
    results = []
    for flow in flows:
        result = runs.Trial(bench, flow).measure()
        table.add(*row(result))
        results.append(result)
    add_targets(table, results)
    yield table

    # Failures are raised only now, so that the report keeps the figures of all other flows.
    errors = [error for result in results for error in result.errors]
    if errors:
        raise BenchError("\n".join(errors))


def method(bench: Bench, flows: list[Flow]) -> str:
    which = "Each flow" if flows == FLOWS else f"Each of {len(flows)} flows, chosen from the {len(FLOWS)}"
    return (
        f"{which} of `benches/scaling/flows.py` reads N and 10 N rows of Parquet, into a sink that drops its answer. "
        "Keys, distinct values, windows, frames and large limits grow with the rows. There are eight combinations: "
        f"many keys (in most flows, one for every {inputs.ROWS_PER_KEY} rows) or one; batches of 1/"
        f"{runs.LARGE_BATCHES_PER_RUN} of the rows, or "
        f"`{runs.SMALL_BATCHES}`; and default memory, or spilled with `{'` and `'.join(runs.SPILLED)}`, at 1/"
        f"{runs.FEWER_WHEN_SPILLED} of both sizes. A state of a single small row has nothing to spill. The ratio is of "
        f"the processor time of the whole process: one large run, against the median of {bench.repeats} small ones. "
        f"Both include start-up, which takes {1000 * runs.start_up_seconds(bench):.0f} ms. The peak is the higher of "
        f"two more runs at 10 N with `{runs.BUDGET}` and default batches. A run is stopped after "
        f"{runs.limit_seconds(bench):g} s. In untimed runs at the smallest size, all combinations with the same keys "
        "must give the same answer."
    )


def row(result: runs.Result) -> list[Cell]:
    figures: list[Cell] = [None, None, None, None]
    if result.pairs:
        worst = max(result.pairs, key=lambda pair: pair.ratio)
        figures = [worst.ratio, worst.combination, worst.small_seconds, worst.large_seconds]
    unfinished = [f"too slow with {combination}" for combination in result.too_slow]
    if result.errors:
        unfinished.append(f"{len(result.errors)} failed")
    return [result.flow, result.small_rows, *figures, result.peak_mib, "; ".join(unfinished)]


def add_targets(table: Table, results: list[runs.Result]) -> None:
    # A combination that did not finish has no ratio, so it misses a target of its own.
    unfinished = sum(len(result.too_slow) + len(result.errors) for result in results)
    table.at_most("Combinations that passed the time limit or failed", unfinished, 0, "combinations")

    ratios = [(pair.ratio, result.flow) for result in results for pair in result.pairs]
    if ratios:
        ratio, flow = max(ratios)
        table.at_most(f"Cost of ten times the work, at worst of those that finished (`{flow}`)", ratio, MOST_RATIO)

    largest = max(results, key=lambda result: result.peak_mib)
    what = f"Anonymous memory against the budget, at worst (`{largest.flow}`)"
    table.at_most(what, largest.peak_mib / runs.BUDGET_MIB, MOST_OF_BUDGET)
