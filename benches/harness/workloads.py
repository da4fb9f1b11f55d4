"""The seven jobs over the sales events, each as flow stages, as DuckDB SQL and as Flink SQL, on the table `e`."""

from dataclasses import dataclass
from pathlib import Path

from benches.harness import answers, events, weir
from benches.harness.bench import Bench, BenchError, expect, scratch


@dataclass(frozen=True)
class Job:
    name: str
    data: str
    stages: str
    duckdb: str
    # Only for the jobs that run beside Flink.
    flink: str = ""
    flink_columns: str = ""
    # The columns that do not depend on how DuckDB, or Flink, breaks a tie.
    duckdb_certain: str = "*"
    flink_certain: str = "*"

    def flow(self, path: Path, sink: str) -> str:
        return f"{events.source(path)} | {self.stages} | sink {sink}"

    def query(self, path: Path) -> str:
        return self.query_on(events.reader(path))

    def query_on(self, table: str) -> str:
        return f"with e as not materialized (from {table}) {self.duckdb}"

    def check(
        self, bench: Bench, path: Path, *settings: str, reference: Path | None = None, checkpoints: bool = False
    ) -> weir.Run:
        """Holds weir's answer to DuckDB's. `reference` has the same rows as `path`, and is quicker to read."""
        with scratch() as folder:
            output = folder / "answer.jsonl"
            run = weir.run(bench, self.flow(path, "stdout()"), *settings, checkpoints=checkpoints, output=output)
            self.check_answer(f"{self.name} on {path.name} {' '.join(settings)}", output, reference or path)
        return run

    def check_answer(self, what: str, output: Path, path: Path) -> None:
        """Raises unless the file `output` has DuckDB's answer for the events in `path`, however ties were broken."""
        want = self.query(path)
        got, certain = answers.typed(output, want), f"select {self.duckdb_certain} from"
        answers.compare(what, f"{certain} ({got})", f"{certain} ({want})")
        if self.duckdb_certain != "*":
            strangers, _ = answers.digest(f"{got} except from {events.reader(path)}")
            expect(f"{what}: winners that are not rows of the input", strangers, 0)

    def time(self, bench: Bench, path: Path, checked: weir.Run, *settings: str, streaming: bool = False) -> weir.Run:
        """`streaming` checkpoints, and emits changes as it goes. Either way it must do the work of `checked`."""
        flow = self.flow(path, "discard(emit: changes)" if streaming else "discard()")
        run = weir.run(bench, flow, *settings, checkpoints=streaming)
        expect(f"{self.name}: rows read by a timed run", run.stats["rows_in"], checked.stats["rows_in"])
        if run.stats["rows_out"] < checked.stats["rows_out"]:
            raise BenchError(f"{self.name}: a timed run gave fewer rows than the answer has")
        return run


TOTALS = "keyBy user_id | reduce n = count(), total = sum(amount)"
TOTALS_SQL = "select user_id, count(*) as n, sum(amount) as total from e group by user_id"
TOTALS_COLUMNS = "user_id string, n bigint, total decimal(38, 2)"
DISTINCT_SQL = "select category, count(distinct user_id) as users from e group by category"
WINDOW_COLUMNS = "window_start timestamp(3), window_end timestamp(3)"
HOUR = "time_bucket(interval 1 hour, ts)"

COUNT = Job("count", "uniform", TOTALS, TOTALS_SQL, TOTALS_SQL, TOTALS_COLUMNS)
HOT_COUNT = Job("hot_count", "hot", TOTALS, TOTALS_SQL, TOTALS_SQL, TOTALS_COLUMNS)
LEADERBOARD = Job(
    "leaderboard",
    "hot",
    f"{TOTALS} | topN 10 by n",
    f"select *, row_number() over (order by n desc, user_id) as rank from ({TOTALS_SQL}) qualify rank <= 10",
    f"select * from (select *, row_number() over (order by n desc) as rn from ({TOTALS_SQL})) where rn <= 10",
    f"{TOTALS_COLUMNS}, `rank` bigint",
    flink_certain="n, rank",
)
HOURLY_TOP3 = Job(
    "hourly_top3",
    "uniform",
    "watermark ts - 5s | keyBy category, product | window tumble(ts, 1h) | reduce revenue = sum(amount)"
    " | keyBy category | topN 3 by revenue",
    f"""select *, row_number() over (partition by window_start, category order by revenue desc, product) as rank
        from (select category, product, {HOUR} as window_start, {HOUR} + interval 1 hour as window_end,
              sum(amount) as revenue from e group by all) qualify rank <= 3""",
    """select * from (select *, row_number() over (partition by window_start, window_end, category
        order by revenue desc) as rn from (select window_start, window_end, category, product, sum(amount) as revenue
        from table(tumble(table e, descriptor(ts), interval '1' hour))
        group by window_start, window_end, category, product)) where rn <= 3""",
    f"{WINDOW_COLUMNS}, category string, product string, revenue decimal(38, 2), `rank` bigint",
    flink_certain="* exclude (product)",
)
MAX_BY = Job(
    "max_by",
    "uniform",
    "keyBy user_id | maxBy amount",
    "select unnest(arg_max(e, amount)) from e group by user_id",
    """select user_id, category, product, amount, cast(ts as timestamp(3)) from (select *, row_number() over
        (partition by user_id order by amount desc) as rn from e) where rn = 1""",
    "user_id string, category string, product string, amount decimal(38, 2), ts timestamp(3)",
    duckdb_certain="user_id, amount",
    flink_certain="user_id, amount",
)
HOT_DISTINCT = Job(
    "hot_distinct",
    "hot",
    "keyBy category | reduce users = count_distinct(user_id)",
    DISTINCT_SQL,
    DISTINCT_SQL,
    "category string, users bigint",
)
SESSIONS = Job(
    "sessions",
    "hot",
    "watermark ts - 5s | keyBy user_id | window session(ts, 30s) | reduce n = count() | filter n > 1",
    """select user_id, min(ts) as window_start, max(ts) + interval 30 second as window_end, count(*) as n from (
        select *, sum(fresh) over (partition by user_id order by ts) as s from (
          select user_id, ts, coalesce(ts - lag(ts) over (partition by user_id order by ts) > interval 30 second,
                                       true)::int as fresh from e)) group by user_id, s having n > 1""",
    """select user_id, window_start, window_end, count(*) as n from table(session(table e partition by user_id,
        descriptor(ts), interval '30' second)) group by user_id, window_start, window_end having count(*) > 1""",
    f"user_id string, {WINDOW_COLUMNS}, n bigint",
)
JOBS = [COUNT, HOT_COUNT, LEADERBOARD, HOURLY_TOP3, MAX_BY, HOT_DISTINCT, SESSIONS]
