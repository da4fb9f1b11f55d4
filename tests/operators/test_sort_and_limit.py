"""`sort by` and `limit`, and how a limit ends a run. `tests/random_flows/` compares their rows with the reference."""

from pathlib import Path
from random import Random

import pytest

from tests.support import weir
from tests.support.edited import Job, values

SOURCE = 'source file("in.csv") { k: string, x: int, ts: timestamp(unit: s) }'
BATCHES = pytest.mark.parametrize("batch", [1, 3, 1000])


def run(folder: Path, text: str, batch: int = 1000) -> weir.Run:
    return weir.run(weir.write_flow(folder, text), *weir.settings(f"batch.rows={batch}"))


@pytest.mark.parametrize("flags", [[], ["--state", "state"]])
@pytest.mark.parametrize("limit", [None, 7, 150_000])
def test_a_sort_beyond_memory_is_stable(tmp_path: Path, flags: list[str], limit: int | None) -> None:
    rng = Random(1)
    rows = [(f"{number:0100}", rng.randrange(50)) for number in range(60_000)]
    Job(tmp_path).add(*(f"{k},{x},0" for k, x in rows))
    flow = f'{SOURCE} | sort by -x asc {f"| limit {limit}" if limit else ""} | sink file("out.jsonl")'
    weir.succeed(weir.write_flow(tmp_path, flow), *flags, *weir.settings("memory=16MiB", "state.memory=1MiB"))
    assert values(Job(tmp_path).rows(), "k", "x") == sorted(rows, key=lambda row: -row[1])[:limit]


def test_a_sorted_log_is_a_log(tmp_path: Path) -> None:
    Job(tmp_path).add("a,2,0", "b,,0", "c,1,0")
    done = run(tmp_path, f"{SOURCE} | sort by x asc | running total = sum(x)")
    assert values(done.rows, "k", "total") == [("c", 1), ("a", 3), ("b", 3)]


def test_a_sorted_table_keeps_a_column_called_rank(tmp_path: Path) -> None:
    Job(tmp_path).add("a,2,0", "b,9,0", "c,1,0", "c,4,0")
    done = run(tmp_path, f"{SOURCE} | keyBy k | reduce rank = sum(x) | sort by rank | limit 2")
    assert done.rows == [{"k": "b", "rank": 9}, {"k": "c", "rank": 5}]


def test_a_sorted_table_of_standard_input_is_final(tmp_path: Path) -> None:
    flow = weir.write_flow(
        tmp_path, "source stdin(format: lines) | keyBy line | reduce n = count() | sort by n | limit 2"
    )
    assert weir.succeed(flow, stdin="c\na\nb\nb\n").rows == [{"line": "b", "n": 2}, {"line": "a", "n": 1}]


@BATCHES
@pytest.mark.parametrize("bad", ["c,oops,3", "c,9223372036854775807,3"])
@pytest.mark.parametrize("rejects", ["", 'rejects | sink file("rejects.jsonl")'])
def test_a_bad_row_after_the_limit_does_not_count(tmp_path: Path, batch: int, bad: str, rejects: str) -> None:
    Job(tmp_path).add("a,1,1", "b,2,2", bad, "d,4,4", bad)
    done = run(tmp_path, f"{SOURCE} | select y = x + 1 | limit 2\n{rejects}", batch)
    assert (done.code, values(done.rows, "y")) == (0, [(2,), (3,)]), done.stderr
    assert weir.read_rows(tmp_path / "rejects.jsonl") == []

    done = run(tmp_path, f"{SOURCE} | select y = x + 1 | limit 3\n{rejects}", batch)
    assert (done.code, len(weir.read_rows(tmp_path / "rejects.jsonl"))) == ((0, 1) if rejects else (1, 0))


@BATCHES
@pytest.mark.parametrize("other", ["rows", "rows | limit 4"])
@pytest.mark.parametrize("limit", [0, 2])
def test_a_branch_s_bad_row_after_its_limit_does_not_count(tmp_path: Path, batch: int, other: str, limit: int) -> None:
    Job(tmp_path).add("a,1,1", "b,2,2", f"c,{2**63 - 1},3", "d,4,4")
    text = f'let rows = {SOURCE}\n{other}\nrows | select y = x + 1 | limit {limit} | sink file("out.jsonl")'
    done = run(tmp_path, text, batch)
    assert (done.code, len(done.rows)) == (0, 4), done.stderr
    assert values(Job(tmp_path).rows(), "y") == [(2,), (3,)][:limit]


@BATCHES
@pytest.mark.parametrize("stages", ["limit 100", "sort by y | limit 2"])
def test_nothing_is_written_past_a_bad_row_before_the_limit(tmp_path: Path, batch: int, stages: str) -> None:
    Job(tmp_path).add(f"a,{2**63 - 1},1", "b,2,2", "c,3,3")
    done = run(tmp_path, f"{SOURCE} | select y = x + 1 | {stages}", batch)
    assert (done.code, done.rows) == (1, [])


def test_a_sorted_table_beside_a_live_pipeline_gives_its_changes(tmp_path: Path) -> None:
    Job(tmp_path).add("a,1,1")
    text = f'source generate(sales, rate: 5) | sink file("live.jsonl")\n{SOURCE} | reduce n = count() | sort by n'
    with weir.start(weir.write_flow(tmp_path, text)) as running:
        running.until(lambda: {"_op": "upsert", "n": 1} in running.rows)


@BATCHES
def test_rows_after_the_limit_move_no_watermark(tmp_path: Path, batch: int) -> None:
    Job(tmp_path).add("a,1,1", "b,2,12", "c,4,500")
    window = "window tumble(ts, 10s) with (keep: latest) | reduce t = sum(x)"
    assert values(run(tmp_path, f"{SOURCE} | watermark ts | limit 2 | {window}", batch).rows, "t") == [(2,)]


def test_a_window_of_rows_starts_an_associative_rule_afresh(tmp_path: Path) -> None:
    Job(tmp_path).add("a,1,1", "a,2,2", "a,4,3")
    done = run(tmp_path, f"{SOURCE} | window count(2) | reduce (a, b) => {{ x: a.x + b.x }}")
    assert values(done.rows, "x") == [(3,), (4,)]


def test_the_latest_window_is_rebuilt_when_its_aggregates_are_swapped(tmp_path: Path) -> None:
    job = Job(tmp_path)
    window = f"{SOURCE} | watermark ts | window tumble(ts, 1h) with (keep: latest)"
    job.add("a,5,1")
    job.run(f"{window} | reduce n = count(), t = sum(x)", "--keep-open")
    job.add("a,2,2")
    done = job.run(f"{window} | reduce t = sum(x), n = count()")
    assert (values(done.rows, "n", "t"), "starts empty" in done.stderr) == ([(2, 7)], False)


def test_a_limit_ends_a_live_flow_with_its_final_tables(tmp_path: Path) -> None:
    text = """let sales = source generate(sales, rate: 100000)
        sales | limit 0 | sink file("none.jsonl")
        sales | limit 5 | sort by amount | sink file("few.jsonl")
        sales | limit 500 | reduce n = count()"""
    assert run(tmp_path, text).rows == [{"n": 500}]
    assert [len(weir.read_rows(tmp_path / name)) for name in ("none.jsonl", "few.jsonl")] == [0, 5]


def test_a_run_goes_on_while_another_pipeline_wants_rows(tmp_path: Path) -> None:
    text = 'let rows = source stdin() { x: int }\nrows | limit 1 | sink file("first.jsonl")\nrows'
    with weir.start(weir.write_flow(tmp_path, text)) as running:
        for count in (1, 2, 3):
            running.feed(f'{{"x": {count}}}\n')
            running.until(lambda count=count: len(running.rows) == count)
        assert running.finish().code == 0
    assert weir.read_rows(tmp_path / "first.jsonl") == [{"x": 1}]


def test_a_limit_ends_a_run_whose_input_stays_open(tmp_path: Path) -> None:
    with weir.start(weir.write_flow(tmp_path, "source stdin() { x: int } | limit 1")) as running:
        running.feed('{"x": 1}\n')
        assert running.process.wait(30) == 0


def test_a_limit_counts_over_runs_and_a_replay_makes_good_a_raised_one(tmp_path: Path) -> None:
    job = Job(tmp_path)
    flow = f'{SOURCE} | limit $n | reduce t = sum(x) | sink file("out.jsonl")'
    job.add("a,1,0", "a,2,0")
    job.run(f"param n = 3\n{flow}")
    job.add("a,4,0", "a,8,0", "a,16,0")
    job.run(f"param n = 3\n{flow}")
    job.run(f"param n = 3\n{flow}")
    assert values(job.rows(), "t") == [(7,)]
    job.run(f"param n = 4\n{flow}", "--replay")
    assert values(job.rows(), "t") == [(15,)]


@pytest.mark.parametrize("flags", [[], ["--replay"]])
def test_raising_a_limit_that_was_reached_warns_of_the_rows_passed_over(tmp_path: Path, flags: list[str]) -> None:
    job = Job(tmp_path)

    def flow(limit: int) -> str:
        return f'{SOURCE} | limit {limit} | sink file("out.jsonl")'

    job.add("a,1,0")
    job.run(flow(2))
    assert "was reached" not in job.run(flow(3), *flags).stderr
    job.add("a,2,0", "a,3,0", "a,4,0")
    job.run(flow(3))
    assert "it was reached at 3 rows" in job.run(flow(9), *flags).stderr


@BATCHES
def test_a_stage_that_a_limit_has_stopped_says_so_and_is_replayed(tmp_path: Path, batch: int) -> None:
    job = Job(tmp_path)
    counted = f"set batch.rows = {batch}\n{SOURCE} | running r = count()"
    job.add(*["a,1,0"] * 8)
    job.run(f"{counted} | limit 2")
    assert "has missed the rows" not in job.run(f"{counted} | limit 2").stderr
    job.add("a,1,0")
    assert "has missed the rows" in job.check(f"{counted} | reduce most = max(r)").stdout
    assert job.run(f"{counted} | reduce most = max(r)", "--replay").rows == [{"most": 9}]


def test_a_limit_that_starts_afresh_after_an_edit_says_so(tmp_path: Path) -> None:
    job = Job(tmp_path)
    job.add("a,1,0")
    job.run(f'{SOURCE} | limit 4 | sink file("out.jsonl")')
    edited = job.run(f'{SOURCE} | window count(1) | dedup last | limit 4 | sink file("out.jsonl")')
    assert "`limit 4` on line 1 is new" in edited.stderr


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ("sort by amount", "its source has no end"),
        ("order by amount", "`sort by total`"),
        ("limit 1.5", "a whole number"),
        ("select amount | drop amount", "would drop every column"),
        ("rename product = amount", "two columns would be called `product`"),
        ("running n = count() with (rows: 0)", "a whole number"),
        ("running n = lag(amount, 1001)", "1 to 1000"),
        ("reduce n = count() | window count(2) | reduce m = count()", "a table has none"),
        ("watermark ts | window hop(ts, 1mo, every: 1d) | reduce n = count()", "in months, or neither"),
        ("window count(2) | reduce (a, b) => { amount: a.amount - b.amount }", "whose rules are associative"),
        ("watermark ts | window hop(ts, 10m, every: 3m) with (keep: latest) | reduce n = count()", "a multiple of"),
        ("watermark ts | window session(ts, 1s) with (keep: latest) | reduce n = count()", "is for `tumble` and `hop`"),
    ],
)
def test_a_wrong_stage_is_refused(tmp_path: Path, stages: str, message: str) -> None:
    done = run(tmp_path, f"source generate(sales) | {stages}")
    assert (done.code, message in done.stderr) == (2, True), done.stderr
