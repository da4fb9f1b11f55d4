"""The edits that keep a stage's state without any flag: of aggregates, columns, types, lifetimes and `topN`'s size."""

from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.edited import ROWS, STATE, Job, values
from tests.support.stateful import KINDS, STEPS, crash

TIMED = f"{ROWS} | watermark ts - 0s | keyBy k"
NARROW = 'source file("in.csv") { k: string, ts: timestamp(unit: s) }'


@pytest.fixture
def job(tmp_path: Path) -> Job:
    job = Job(tmp_path)
    job.add("a,10,1", "a,20,2", "b,5,3")
    return job


@pytest.fixture(params=["100MiB", "1B"])
def memory(request: pytest.FixtureRequest) -> list[str]:
    return weir.settings(f"state.memory={request.param}")


def test_an_added_aggregate_starts_empty_beside_the_kept_ones(job: Job, memory: list[str]) -> None:
    job.run(f"{ROWS} | keyBy k | reduce gmv = sum(x), kinds = count_distinct(x)", *memory)
    job.add("a,10,4")
    done = job.run(f"{ROWS} | keyBy k | reduce n = count(), kinds = count_distinct(x), gmv = sum(x)", *memory)
    assert values(done.rows, "k", "n", "kinds", "gmv") == [("a", 1, 2, 40), ("b", 0, 1, 5)]
    assert "`n = count()` is new" in done.stderr
    assert "--replay" in done.stderr


def test_an_added_average_does_not_divide_the_kept_sum_by_the_new_count(job: Job) -> None:
    job.run(f"{ROWS} | keyBy k | reduce gmv = sum(x)")
    job.add("a,1,4", "a,3,5")
    assert values(job.run(f"{ROWS} | keyBy k | reduce gmv = sum(x), mean = avg(x)").rows, "gmv", "mean")[0] == (34, 2)


def test_an_average_that_started_late_is_kept_under_another_name(job: Job) -> None:
    text = f"{ROWS} | reduce gmv = sum(x)"
    job.run(text)
    job.add("a,1,4", "a,3,5")
    job.run(f"{text}, mean = avg(x)")
    assert job.run(f"{text}, usual = avg(x), most = max(x)").rows == [{"gmv": 39, "usual": 2, "most": None}]


def test_a_removed_aggregate_needs_no_consent_but_a_changed_one_does(job: Job) -> None:
    job.run(f"{ROWS} | keyBy k | reduce gmv = sum(x), most = max(x), n = count()")
    assert values(job.run(f"{ROWS} | keyBy k | reduce n = count(), gmv = sum(x)").rows, "n", "gmv") == [(2, 30), (1, 5)]

    before = job.stored()
    refused = job.attempt(f"{ROWS} | keyBy k | reduce n = count(), gmv = sum(x * 2)")
    assert (refused.code, job.stored()) == (2, before)
    for line in ("kept     `n = count()`", "new      `gmv = sum(x * 2)`", "lost     `gmv = sum(x)`", "with --replay:"):
        assert line in refused.stderr


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ("| keyBy k | dedup last", [("a", None), ("b", 7)]),
        ("| keyBy k | maxBy ts", [("a", None), ("b", 7)]),
        ("| topN 2 by ts", [("b", 7), ("b", None)]),
        ("| watermark ts - 1h | reorder", [("a", None), ("a", None), ("b", None), ("b", 7)]),
    ],
    ids=["dedup last", "maxBy", "topN", "reorder"],
)
def test_stored_rows_have_a_null_in_an_added_column(
    job: Job, memory: list[str], stages: str, expected: list[tuple[object, ...]]
) -> None:
    job.run(f"{NARROW} {stages}", "--keep-open", *memory)
    job.add("b,7,4")
    assert values(job.run(f"{ROWS} {stages}", *memory).rows, "k", "x") == expected


def test_a_keyed_source_keeps_its_rows_when_a_column_is_declared(job: Job) -> None:
    keyed = [text.replace('"in.csv"', '"in.csv", key: [k]') for text in (NARROW, ROWS)]
    job.run(keyed[0])
    job.add("b,7,4")
    assert values(job.run(keyed[1]).rows, "k", "x") == [("a", None), ("b", 7)]
    assert values(job.run(keyed[1], "--replay").rows, "k", "x") == [("a", 20), ("b", 7)]


def test_a_join_keeps_its_rows_when_a_later_stage_reads_another_column(job: Job, memory: list[str]) -> None:
    text = f"""let rows = {ROWS} | watermark ts - 0s
        let others = rows | select other = k, y = x, at = ts
        rows | join others on k == others.other and others.at between ts + 1s and ts + 1m | select """
    job.run(text + "ts, y", "--keep-open", *memory)
    job.add("b,7,4", "b,8,5")
    assert sorted(values(job.run(text + "ts, y, x", *memory).rows, "y", "x"), key=str) == [(7, None), (8, 7), (8, None)]


def test_a_join_whose_rows_have_no_time_is_not_kept_under_a_ttl_by_event_time(job: Job) -> None:
    text = f"""let rows = {ROWS} TIME
        let others = rows | select other = k, y = x, at = ts
        rows | join others on k == others.other and x < others.y TTL | select x, y"""
    job.run(text.replace("TIME", "").replace("TTL", ""), "--keep-open")
    job.add("b,7,4")
    edited = text.replace("TIME", "| watermark ts - 0s").replace("TTL", "with (ttl: 1d)")
    assert job.attempt(edited).code == 2
    assert job.run(edited, "--replay").rows == [{"x": 5, "y": 7}]


@pytest.mark.parametrize("wider", ["decimal(25, 2)", "float"])
def test_a_wider_type_keeps_keys_and_aggregates(job: Job, memory: list[str], wider: str) -> None:
    stages = "| keyBy k | reduce total = sum(x), low = min(x), last = last(x), at = max_by(k, x)"
    job.run(f"{ROWS} {stages}", *memory)
    job.add("a,0.5,4")
    done = job.run(f"{ROWS.replace('x: int', f'x: {wider}')} {stages}", *memory)
    half = Decimal("0.5")
    assert values(done.rows, "total", "low", "last") == [(30 + half, half, half), (5, 5, 5)]


def test_a_decimal_that_gives_up_most_of_its_whole_digits_is_not_wider(job: Job) -> None:
    text = f"{ROWS.replace('x: int', 'x: decimal(38, 2)')} | reduce most = max(x)"
    job.add("a,1000000000,4")
    job.run(text)
    assert job.attempt(text.replace("38, 2", "38, 30")).code == 2


def test_a_wider_key_finds_its_earlier_rows(job: Job, memory: list[str]) -> None:
    job.run(f"{ROWS} | keyBy x | reduce n = count()", *memory)
    job.add("a,10.00,4")
    done = job.run(f"{ROWS.replace('x: int', 'x: decimal(25, 2)')} | keyBy x | reduce n = count()", *memory)
    assert values(done.rows, "x", "n") == [(5, 1), (10, 2), (20, 1)]


def test_a_smaller_top_n_is_kept_and_a_larger_one_needs_the_past(job: Job) -> None:
    top = ROWS + ' | topN SIZE by x | sink file("out.jsonl", emit: changes)'
    job.run(top.replace("SIZE", "3"))
    job.run(top.replace("SIZE", "1"))
    assert values(job.table("rank"), "x") == [(20,)]
    refused = job.attempt(top.replace("SIZE", "2"))
    assert (refused.code, "the number of rows went from 1 to 2" in refused.stderr) == (2, True)
    job.run(top.replace("SIZE", "2"), "--replay")
    assert values(job.table("rank"), "x") == [(20,), (10,)]


@pytest.mark.parametrize(
    ("before", "after", "totals"),
    [
        # A key whose last row is not known is given the longest life that it could have: until 3 + 10.
        ("", "with (ttl: 10s)", [("a", 31), ("c", 1)]),
        ("with (ttl: 5s)", "", [("a", 31), ("b", 5), ("c", 1)]),
        ("with (ttl: 5s)", "with (ttl: 1m)", [("a", 31), ("b", 5), ("c", 1)]),
        ("with (ttl: 1m)", "with (ttl: 8s)", [("a", 1), ("c", 1)]),
    ],
    ids=["added", "removed", "longer", "shorter"],
)
def test_another_ttl_keeps_the_keys(job: Job, memory: list[str], before: str, after: str, totals: object) -> None:
    text = TIMED + " | reduce total = sum(x), kinds = count_distinct(x) "
    job.run(text + before, "--keep-open", *memory)
    job.add("a,1,12", "c,1,19")
    rows = job.run(text + after, *memory).rows
    assert values(rows, "k", "total") == totals
    assert rows[0]["kinds"] == (3 if rows[0]["total"] == 31 else 1)


@pytest.mark.parametrize("window", ["tumble(ts, 10s)", "hop(ts, 10s, every: 5s)", "cumulate(ts, 10s, every: 5s)"])
def test_an_added_lateness_keeps_the_open_windows(job: Job, memory: list[str], window: str) -> None:
    job.run(f"{TIMED} | window {window} | reduce total = sum(x)", "--keep-open", *memory)
    job.add("c,1,12", "a,1,4")
    done = job.run(
        f"{TIMED} | window {window} with (lateness: 1m) | reduce total = sum(x) | sink stdout(emit: changes)", *memory
    )
    assert max(row["total"] for row in done.rows if row["k"] == "a") == 31


def test_a_window_that_has_closed_stays_closed_under_a_longer_lateness(job: Job) -> None:
    windows = "window tumble(ts, 10s) with (lateness: LATE)"
    text = f'{TIMED} | {windows} | reduce total = sum(x) | sink file("out.jsonl", emit: changes)'
    job.add("a,1,15")
    job.run(text.replace("LATE", "1s"), "--keep-open")
    job.add("a,100,4")
    job.run(text.replace("LATE", "1m"), "--keep-open")
    assert values(job.table("window_start", "k"), "total") == [(30,), (5,)]
    job.run(text.replace("LATE", "1m"), "--keep-open", "--replay")
    assert values(job.table("window_start", "k"), "total") == [(130,), (5,)]


def test_another_delay_keeps_the_open_windows(job: Job) -> None:
    text = ROWS + " | watermark ts - DELAY | window tumble(ts, 10s) | reduce total = sum(x)"
    job.run(text.replace("DELAY", "0s"), "--keep-open")
    job.add("a,1,12", "a,1,4")
    assert values(job.run(text.replace("DELAY", "5s")).rows, "total") == [(36,), (1,)]


@pytest.mark.parametrize("step", STEPS)
def test_a_conversion_survives_a_crash(job: Job, memory: list[str], step: str) -> None:
    text = f'{ROWS} | keyBy k | reduce gmv = sum(x) | sink file("out.jsonl", emit: changes)'
    job.run(text, *memory)
    job.add("a,1,4")
    edited = text.replace("gmv =", "n = count(), gmv =")
    crash(weir.write_flow(job.folder, edited), f"{step}:1", *STATE, *memory)
    job.run(edited, *memory)
    assert values(job.table("k"), "n", "gmv") == [(1, 31), (0, 5)]


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if "reduce n = count(), " in kind.pipeline])
def test_reordered_aggregates_change_nothing_in_any_kind_of_stage(tmp_path: Path, memory: list[str], name: str) -> None:
    kind = KINDS[name]
    flow = kind.write(tmp_path / "edited")
    weir.succeed(flow, *STATE, "--param", "rows=3000", "--keep-open", *memory)
    text = flow.read_text().replace(
        "reduce n = count(), total = sum(amount),", "reduce total = sum(amount), n = count(),"
    )
    flow.write_text(text.replace("n = count(), total = sum(amount - 500)", "total = sum(amount - 500), n = count()"))
    if name == "count window":
        # Its state is kept only whole, so the edit needs a replay.
        assert weir.run(flow, *STATE, *memory).code == 2
        weir.succeed(flow, *STATE, *memory, "--replay")
    else:
        assert " new " not in weir.succeed(flow, *STATE, *memory).stderr

    kind.undisturbed(tmp_path / "fresh")
    got, want = (weir.read_rows(tmp_path / folder / "out.jsonl") for folder in ("edited", "fresh"))
    got, want = ([dict(sorted(row.items())) for row in rows] for rows in (got, want))
    key = kind.key.split() if kind.key else None
    assert weir.bag(weir.table(got, *key) if key else got) == weir.bag(weir.table(want, *key) if key else want)
