"""What `explain`, `check`, `test`, `state` and `diff` make of joins and patterns."""

import re
from pathlib import Path

import pytest

from tests.support import joins, weir
from tests.support.joins import KINDS

LIVE = joins.file_head("follow: true")
BOUNDED = joins.file_head()
# The two logs alone, since the tables are warned of too.
LIVE_LOGS = "".join(LIVE.splitlines(keepends=True)[:2])
RISE = "firsts | keyBy k | match (low high) { high: x > low.x } => { since: low.i, i: high.i }"


def command(folder: Path, name: str, text: str, *flags: str) -> weir.Run:
    joins.write_files(folder)
    return weir.command(name, weir.write_flow(folder, text).name, *flags, cwd=folder)


def explained(folder: Path, text: str, stage: str) -> str:
    """What `explain` says under the stage's own line, which only repeats the flow."""
    done = command(folder, "explain", text)
    assert done.code == 0, done.stderr
    [details] = re.findall(rf"(?m)^ *\d+\. {stage} .*\n((?: {{3,}}.*\n)+)", done.stdout)
    return details


@pytest.mark.parametrize(
    ("name", "kind", "gives"),
    [
        ("plain", "plain", "log"),
        ("plain semi", "plain", "log"),
        ("plain anti", "plain", "table"),
        ("tables", "plain", "table"),
        ("interval anti", "interval", "log"),
        ("window", "window", "log"),
        ("windows with lateness", "plain", "table"),
        ("asof a table", "asof", "log"),
        ("latest", "latest", "log"),
    ],
)
def test_explain_names_the_kind_of_join(tmp_path: Path, name: str, kind: str, gives: str) -> None:
    details = explained(tmp_path, LIVE + KINDS[name].pipeline, "join")
    assert re.search(rf"gives +a {gives}", details)
    assert re.search(rf"(?m)^ +join +{kind}, ", details), details


def test_explain_says_that_a_bounded_side_is_a_lookup(tmp_path: Path) -> None:
    join = "firsts | join others as o on k == o.k"
    assert "lookup" in explained(tmp_path, BOUNDED + join, "join")
    assert "lookup" not in explained(tmp_path, LIVE + join, "join")


def test_explain_shows_the_columns_and_the_state_of_a_match(tmp_path: Path) -> None:
    details = explained(tmp_path, LIVE + RISE, "match")
    assert re.search(r"gives +a log\n +columns +k: int, since: int, i: int\n", details)
    assert re.search("state .*partial matches", details)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (LIVE_LOGS + "firsts | join others as o on k == o.k", "ttl"),
        (LIVE_LOGS + "firsts | join others as o on k == o.k and o.at >= ts", "ttl"),
        (LIVE_LOGS + "firsts | join others as o on o.at between ts and ts + 1m", "=="),
        (LIVE_LOGS + RISE, "within"),
        (LIVE_LOGS + "firsts | join others as o on k == o.k with (ttl: 1h)", None),
        (LIVE_LOGS + "firsts | join others as o on k == o.k and o.at >= ts and o.at - ts < 15m", None),
        (LIVE_LOGS + RISE + " with (within: 1m)", None),
        (BOUNDED + "firsts | join full others as o on k == o.k", None),
        (BOUNDED + RISE, None),
    ],
    ids=["plain", "one bound", "no key", "match", "ttl", "interval", "within", "bounded join", "bounded match"],
)
def test_check_warns_of_endless_state_and_of_a_missing_key(tmp_path: Path, text: str, advice: str | None) -> None:
    done = command(tmp_path, "check", text)
    assert done.code == 0, done.stderr
    if advice is None:
        assert done.stderr == ""
    else:
        [hint] = re.findall("(?m)^hint: .*", done.stderr)
        assert advice in hint


@pytest.mark.parametrize(("last", "code"), [("{ i: 1, j: 12 }", 0), ("{ i: 1, j: 11 }", 1)])
def test_a_test_block_follows_a_joined_table_over_a_restart(tmp_path: Path, last: str, code: int) -> None:
    text = f"""{LIVE}let joined = first_table | join left other_table as o on k == o.k | select i, j = o.j
        test "the table follows the other side" {{
          given firsts = [{{ i: 1, a: 1, k: 5, ts: 0 }}]
          expect joined = [{{ i: 1, j: null }}]
          given others = [{{ j: 11, b: 1, k: 5, y: 50, at: 0 }}]
          expect joined = [{{ i: 1, j: 11 }}]
          restart
          given others = [{{ j: 12, b: 1, k: 5, y: 50, at: 1 }}]
          expect joined = [{last}]
        }}"""
    done = command(tmp_path, "test", text)
    assert done.code == code, done.stdout + done.stderr


def test_in_a_test_block_latest_meets_the_rows_that_were_given_before(tmp_path: Path) -> None:
    text = f"""{LIVE}let met = firsts | join left latest other_table as o on k == o.k | select i, j = o.j
        test "steps go in order" {{
          given firsts = [{{ i: 1, k: 5, ts: 0 }}]
          given others = [{{ j: 11, b: 1, k: 5, y: 50, at: 0 }}]
          given firsts = [{{ i: 2, k: 5, ts: 0 }}]
          expect met = [{{ i: 1, j: null }}, {{ i: 2, j: 11 }}]
        }}"""
    done = command(tmp_path, "test", text)
    assert done.code == 0, done.stdout + done.stderr


@pytest.mark.parametrize("memory", ["64MiB", "1B"])
def test_state_lists_a_join_and_prints_the_rows_of_its_sides(tmp_path: Path, memory: str) -> None:
    text = f"{BOUNDED}let it = {KINDS['tables full'].pipeline}\nit"
    assert command(tmp_path, "run", text, "--state", "state", "--set", f"state.memory={memory}").code == 0
    listing = weir.command("state", "state", cwd=tmp_path).stdout
    assert re.search(r"\d+ +[1-9]\d* +[1-9]\d* +`join full other_table .*in `it`", listing), listing
    done = weir.command("state", "state", "--stage", "it", "--flow", "test.flow", cwd=tmp_path)
    assert done.code == 0, done.stderr
    firsts = [{name: row[name] for name in "iakx"} for row in joins.last_of_each(joins.FIRSTS, "a")]
    others = [{name: row[name] for name in "jbky"} for row in joins.last_of_each(joins.OTHERS, "b") if row["y"] >= 10]
    want = [{"join_side": "first"} | row for row in firsts] + [{"join_side": "other"} | row for row in others]
    assert weir.bag(done.rows) == weir.bag(want)


def test_state_counts_the_partial_matches_of_each_key(tmp_path: Path) -> None:
    (tmp_path / "in.csv").write_text("k,x\n1,1\n1,2\n2,1\n2,2\n2,3\n")
    text = """let it = source file("in.csv") { k: int, x: int } | keyBy k
        | match (a b c) { a: x == 1, b: x == 2, c: x == 3 } => { total: sum(x) }
        it"""
    assert command(tmp_path, "run", text, "--state", "state").rows == [{"k": 2, "total": 6}]
    done = weir.command("state", "state", "--stage", "it", "--flow", "test.flow", cwd=tmp_path)
    assert done.rows == [{"k": 1, "partial_matches": 1, "held_rows": 2}]


def test_diff_lists_the_pairs_that_a_wider_interval_adds(tmp_path: Path) -> None:
    joins.write_files(tmp_path)
    text = f"{LIVE}firsts | join {joins.NEAR} | {joins.PAIRS}"
    (tmp_path / "old.flow").write_text(text)
    (tmp_path / "new.flow").write_text(text.replace("+ 30s", "+ 31s"))
    both, added = (len(joins.join_logs("", joins.is_near(*bounds))) for bounds in [(-10, 30), (31, 31)])
    done = weir.command("diff", "old.flow", "new.flow", cwd=tmp_path)
    assert done.code == 1, done.stderr
    assert f"0 row(s) only in the old flow (-), {added} only in the new (+), {both} in both" in done.stdout


def test_diff_finds_no_difference_between_two_spellings_of_a_pattern(tmp_path: Path) -> None:
    joins.write_files(tmp_path)
    text = LIVE + KINDS["match"].pipeline
    for name, pattern in {"old": "low{2,} high?", "same": "low low+ high{,1}", "other": "low{2,} high??"}.items():
        (tmp_path / f"{name}.flow").write_text(text.replace("low{2,} high?", pattern))
    codes = [weir.command("diff", "old.flow", f"{name}.flow", cwd=tmp_path).code for name in ("same", "other")]
    assert codes == [0, 1]
