"""`match` as time passes, over two runs, and at each of its limits."""

import re
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.listening import serve
from tests.support.weir import Row

SCHEMA = "{ k: string, x: int, ts: timestamp(unit: s) }"
ROWS = f'source file("in.jsonl") {SCHEMA}'
LIVE = f"source stdin(format: json) {SCHEMA} | watermark ts | keyBy k"
STEPS = "{ a: x == 1, b: x == 2 }"


def rows(*values: tuple[str, int, int]) -> list[Row]:
    return [{"k": k, "x": x, "ts": ts} for k, x, ts in values]


def run_of_bad_rows(folder: Path, count: int, stage: str) -> weir.Run:
    """One key has this many rows that are not `ok`, and then one that is."""
    text = f"""source generate(sales, rows: {count + 1}) | running n = count()
        | select user = "ada", n, ok = n > {count} | keyBy user | {stage}"""
    return weir.run(weir.write_flow(folder, text))


def test_a_missing_row_is_reported_when_the_watermark_reaches_the_limit(tmp_path: Path) -> None:
    with serve(tmp_path, f"{LIVE} | match (a not b) {STEPS} => {{ n: count() }} with (within: 10s)") as served:
        served.feed(rows(("quiet", 1, 100), ("answered", 1, 100), ("quiet", 3, 105), ("clock", 3, 109)))
        served.feed(rows(("answered", 2, 109), ("clock", 3, 110)))
        served.run.until(lambda: served.run.rows)
        assert served.run.finish().rows == [{"k": "quiet", "n": 1}]


def test_partial_matches_are_dropped_when_their_time_runs_out(tmp_path: Path) -> None:
    with serve(tmp_path, f"{LIVE} | match (a b) {STEPS} => {{ n: count() }} with (within: 10s)") as served:
        served.feed(rows(*((f"k{n}", 1, 100) for n in range(1000)), ("clock", 3, 101)))
        served.run.until(lambda: (served.metric("state_keys", 'name="match') or 0) >= 1000)
        served.feed(rows(("clock", 3, 200)))
        served.run.until(lambda: served.metric("state_keys", 'name="match') <= 2)
        assert served.run.finish().rows == []


def test_a_second_run_goes_on_with_a_partial_match_but_not_with_one_that_was_given_out(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, f"{ROWS} | keyBy k | match (a{{2}} b*) {STEPS} => {{ n: count() }}")
    weir.append(tmp_path / "in.jsonl", weir.as_lines(rows(("p", 1, 0), ("q", 1, 0), ("q", 1, 0), ("q", 2, 0))))
    assert weir.succeed(flow, "--state", "state").rows == [{"k": "q", "n": 3}]
    weir.append(tmp_path / "in.jsonl", weir.as_lines(rows(("q", 2, 0), ("p", 1, 0), ("p", 3, 0))))
    assert weir.succeed(flow, "--state", "state").rows == [{"k": "p", "n": 2}]


def test_with_overlap_a_second_run_goes_on_with_a_partial_match_from_before_one_given_out(tmp_path: Path) -> None:
    stage = "match (a c | b+) { a: x == 1, b: x == 2, c: x == 3 } => { last: x } with (gaps: true, overlap: true)"
    flow = weir.write_flow(tmp_path, f"{ROWS} | keyBy k | {stage}")
    weir.append(tmp_path / "in.jsonl", weir.as_lines(rows(("k", 1, 0), ("k", 2, 0))))
    assert weir.succeed(flow, "--state", "state").rows == [{"k": "k", "last": 2}]
    weir.append(tmp_path / "in.jsonl", weir.as_lines(rows(("k", 3, 0))))
    assert weir.succeed(flow, "--state", "state").rows == [{"k": "k", "last": 3}]


def test_late_rows_and_failing_expressions_are_rejected(tmp_path: Path) -> None:
    given = rows(("k", 1, 10), ("k", 2, 9), ("k", 2**62, 11), ("k", 1, 12), ("k", 2, 13), ("k", 1, 14), ("k", 3, 15))
    (tmp_path / "in.jsonl").write_text(weir.as_lines(given))
    text = f"""{ROWS} | watermark ts | keyBy k
        | match (a b) {{ a: x == 1, b: x * 2 > 2 }} => {{ big: b.x * {2**62 - 1} }} with (within: 1m)
        rejects | select reason | sink file("rejects.jsonl")"""
    assert weir.succeed(weir.write_flow(tmp_path, text)).rows == [{"k": "k", "big": 2**63 - 2}]
    assert sorted(row["reason"] for row in weir.read_rows(tmp_path / "rejects.jsonl")) == ["error", "error", "late"]


LOGINS = "match (bad{3,} good) { bad: not ok, good: ok } => { tries: count(bad), since: first(bad.n) }"


def test_a_long_run_of_bad_rows_is_one_partial_match(tmp_path: Path) -> None:
    """With a partial match for each row that could be the first, this would pass the limit of 10,000."""
    done = run_of_bad_rows(tmp_path, 999_000, LOGINS)
    assert (done.code, done.rows) == (0, [{"user": "ada", "tries": 999_000, "since": 1}]), done.stderr


def test_a_key_that_holds_over_a_million_rows_stops_the_run(tmp_path: Path) -> None:
    done = run_of_bad_rows(tmp_path, 1_000_001, LOGINS)
    assert (done.code, done.stdout) == (1, "")
    assert re.search("match on line 2: the key ada has more than 1,?000,?000 rows.*\nhint: ", done.stderr)


@pytest.mark.parametrize(("count", "code"), [(10, 0), (15, 1)])
def test_a_key_with_over_ten_thousand_partial_matches_stops_the_run(tmp_path: Path, count: int, code: int) -> None:
    """Each way to share the rows out between `a` and `b` has another sum, so the ways double with every row."""
    stage = "match ((a | b)+ c) { c: ok and sum(power(2, a.n)) > 0 } => { rows: count() }"
    done = run_of_bad_rows(tmp_path, count, stage)
    assert done.code == code, done.stderr
    assert done.rows == ([] if code else [{"user": "ada", "rows": count + 1}])
    assert not code or re.search("match on line 2: the key ada has more than 10,?000 .*\nhint: ", done.stderr)


@pytest.mark.parametrize(("pattern", "code"), [("a{999} b", 0), ("a{1000} b", 2), ("(a{40} b){25}", 2)])
def test_a_pattern_may_have_a_thousand_steps(tmp_path: Path, pattern: str, code: int) -> None:
    done = run_of_bad_rows(tmp_path, 999, f"match ({pattern}) {{ b: ok }} => {{ rows: count() }}")
    assert done.code == code, done.stderr
    assert done.rows == ([] if code else [{"user": "ada", "rows": 1000}])
    assert not code or re.search("more than 1,?000 steps", done.stderr)
