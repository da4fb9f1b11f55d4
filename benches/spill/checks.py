"""Holds the answers of `count` to DuckDB's, in runs of their own so that writing them out is not timed."""

from benches.harness import answers, events, weir
from benches.harness.bench import Bench, expect, scratch
from benches.harness.workloads import TOTALS, TOTALS_SQL
from benches.spill.inputs import Sales

# This condition picks one user in a hundred, and reads the same in a flow and in SQL.
SAMPLED = "ends_with(user_id, '07')"


def check(bench: Bench, sales: Sales, budget: str) -> int:
    """Checks the final table and the changes under the setting `budget`. Gives the number of keys."""
    with scratch() as folder:
        # DuckDB's answer is kept in a file, since each of the three comparisons would take long to compute it again.
        reference = folder / "reference.parquet"
        with events.connect() as db:
            db.sql(f"copy ({sales.query(TOTALS_SQL)}) to '{reference}'")
        want = f"from '{reference}'"
        keys = _check_final_table(bench, sales, budget, want)
        _check_changes(bench, sales, budget, want)
    return keys


def _check_final_table(bench: Bench, sales: Sales, budget: str, want: str) -> int:
    with scratch() as folder:
        output = folder / "answer.parquet"
        weir.run(bench, f'{sales.source} | {TOTALS} | sink file("{output}")', budget)
        return answers.check(f"the final table with {budget}", output, want)


def _check_changes(bench: Bench, sales: Sales, budget: str, want: str) -> None:
    """Replays the changes of a sample of users. A later stage adds up those of all, so that none can be lost."""
    with scratch() as folder:
        sample = folder / "sample.parquet"
        flow = f"""
            let totals = {sales.source} | {TOTALS}
            totals | sink discard(emit: changes)
            totals | filter {SAMPLED} | sink file("{sample}", emit: changes)
            totals | reduce keys = count(), rows = sum(n), squares = sum(n * n),
              cents = cast(sum(total) * 100 as int)"""
        [sums] = weir.rows(bench, flow, budget)
        got = f"select user_id, n, total::decimal(38, 2) from ({answers.replayed(sample, 'user_id')})"
        answers.compare(f"the replayed changes with {budget}", got, f"{want} where {SAMPLED}")
    with events.connect() as db:
        [wanted] = db.sql(f"select count(*), sum(n), sum(n * n), (sum(total) * 100)::bigint {want}").fetchall()
    expect(f"the sums of the changes with {budget}", tuple(sums.values()), wanted)
