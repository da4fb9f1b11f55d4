"""Joins of two `generate` sources, for sizes at which files of text would be too large.

The number of users and the rows in each second of event time are the same at every size, so the state that a join
needs is the same too.
"""

import json
from dataclasses import dataclass

from benches.harness import answers, weir
from benches.harness.bench import Bench, expect, scratch

# Each source gives this many rows in a minute of event time, so a row has about one match within a minute.
USERS = 15_000
TOTALS = "reduce pairs = count(), total = sum(amount), other_total = sum(other_amount)"
SAMPLED = 'filter ends_with(user_id, "007")'


@dataclass(frozen=True)
class Totals:
    # The one row of the answer, as weir wrote it.
    text: str

    @property
    def pairs(self) -> int:
        return int(json.loads(self.text)["pairs"])


@dataclass(frozen=True)
class GeneratedJoin:
    description: str
    # The stage that joins the stream `other` as `o`.
    stage: str
    # The same in SQL, to follow `from sales s`. The column `file_row_number` of `other` is the order of arrival.
    sql: str

    def flow(self, rows: int) -> str:
        return f"{self._lets(rows)}\npairs | {TOTALS}"

    def check(self, bench: Bench, what: str, rows: int) -> Totals:
        """Compares a sample of the users' pairs with DuckDB's, and gives the totals of all pairs."""
        with scratch() as folder:
            sinks = [
                f'{name} | {SAMPLED} | sink file("{folder}/{name}.parquet")' for name in ("sales", "other", "pairs")
            ]
            run = weir.run(bench, "\n".join([self.flow(rows), *sinks]), output=folder / "totals.jsonl")
            expect(f"{what}: rows read and late", (run.stats["rows_in"], run.stats["late_rows"]), (rows, 0))
            want = f"""
                with sales as (from '{folder}/sales.parquet'),
                  other as (from read_parquet('{folder}/other.parquet', file_row_number = true))
                select s.user_id, s.amount, s.ts, o.amount as other_amount from sales s {self.sql}"""
            answers.check(what, folder / "pairs.parquet", want)
            return Totals((folder / "totals.jsonl").read_text())

    def _lets(self, rows: int) -> str:
        def side(seed: int) -> str:
            source = f"source generate(sales, rows: {rows // 2}, keys: {USERS}, seed: {seed})"
            return f"{source} | watermark ts - 5s | select user_id, amount, ts"

        pairs = f"sales | {self.stage} | select user_id, amount, ts, other_amount = o.amount"
        return f"let sales = {side(1)}\nlet other = {side(2)}\nlet pairs = {pairs}"


GENERATED_JOINS = {
    "interval": GeneratedJoin(
        f"The interval is a minute, in which each side has {USERS:,} rows.",
        "join other as o on user_id == o.user_id and o.ts between ts and ts + 1m",
        "join other o on s.user_id = o.user_id and o.ts between s.ts and s.ts + interval 1 minute",
    ),
    "asof": GeneratedJoin(
        f"`asof` keeps the versions of {USERS:,} users.",
        "join asof other as o on user_id == o.user_id",
        """asof join (from other qualify file_row_number = max(file_row_number) over (partition by user_id, ts)) o
             on s.user_id = o.user_id and s.ts >= o.ts""",
    ),
}
