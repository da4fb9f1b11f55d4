"""What joins of two streams give and keep as time passes: waiting, lateness, idle sides, pruning and later runs."""

import re
import time
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.listening import Served, serve
from tests.support.weir import Row

STATE = ["--state", "state"]
SCHEMA = "{ id: int, k: int, ts: timestamp(unit: s) }"
NEAR = "others as b on k == b.k and b.ts between ts and ts + 10s"
PAIRS = "select id, other = b.id"
REJECTS = 'rejects | select reason | sink file("rejects.jsonl")'


def head(*arguments: str, idle: str = "") -> str:
    listed = "".join(f", {argument}" for argument in arguments)
    return f"""let firsts = source file("firsts.jsonl"{listed}) {SCHEMA} | watermark ts
        let others = source file("others.jsonl"{listed}) {SCHEMA} | watermark ts {idle}\n"""


def add(folder: Path, side: str, *rows: tuple[int, int | None, int | None]) -> None:
    weir.append(folder / f"{side}.jsonl", weir.as_lines({"id": n, "k": k, "ts": ts} for n, k, ts in rows))


def values(rows: list[Row]) -> list[tuple]:
    return [tuple(row.values()) for row in rows]


def feed(served: Served, folder: Path, side: str, *rows: tuple[int, int, int]) -> None:
    """Returns once the engine has taken them all."""
    expected = served.status()["rows_in"] + len(rows)
    add(folder, side, *rows)
    served.run.until(lambda: served.status()["rows_in"] == expected)


def see(served: Served, *rows: tuple) -> None:
    served.run.until(lambda: len(served.run.rows) >= len(rows))
    assert values(served.run.rows) == list(rows)


def join_stage(served: Served) -> Row:
    [stage] = [stage for stage in served.status()["stages"] if stage["name"].startswith("join")]
    return stage


def stored_bytes(folder: Path, stage: str = "join") -> int:
    listing = weir.command("state", "state", cwd=folder).stdout
    sizes = re.findall(rf"(?m)^ +\d+ +\S+ +(\d+) +`{stage} ", listing)
    assert sizes, listing
    return sum(map(int, sizes))


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    add(tmp_path, "firsts")
    add(tmp_path, "others")
    return tmp_path


def test_a_pair_comes_at_once_and_a_lone_row_when_the_watermark_proves_it(folder: Path) -> None:
    with serve(folder, f"{head('follow: true')}firsts | join left {NEAR} | {PAIRS}") as served:
        feed(served, folder, "firsts", (1, 1, 100), (2, 2, 100), (3, 3, 100))
        feed(served, folder, "others", (11, 1, 105))
        see(served, (1, 11))
        # A watermark that has only reached the bound leaves room for a row of that very time.
        feed(served, folder, "others", (12, 9, 110))
        feed(served, folder, "others", (13, 2, 110))
        see(served, (1, 11), (2, 13))
        feed(served, folder, "others", (14, 3, 111))
        see(served, (1, 11), (2, 13), (3, None))


def test_a_silent_source_does_not_stall_matches(folder: Path) -> None:
    """`others` is far behind, and so is the side that weir would rather read."""
    add(folder, "others", (11, 1, 0))
    text = f"firsts | join others as b on k == b.k and b.ts between ts - 1d and ts | {PAIRS}"
    with serve(folder, head("follow: true") + text, "--set", "batch.rows=10") as served:
        add(folder, "firsts", *((n, 1, 60 * n) for n in range(1000)))
        see(served, *((n, 11) for n in range(1000)))


def test_an_idle_side_lets_lone_rows_go_and_its_stragglers_are_late(folder: Path) -> None:
    text = f"{head('follow: true', idle='with (idle: 100ms)')}firsts | join anti {NEAR} | select id\n{REJECTS}"
    with serve(folder, text) as served:
        feed(served, folder, "others", (11, 9, 50))
        feed(served, folder, "firsts", (1, 1, 100), (2, 2, 200))
        see(served, (1,))
        feed(served, folder, "others", (12, 1, 105))
        served.run.until(lambda: weir.read_rows(folder / "rejects.jsonl") == [{"reason": "late"}])
        assert values(served.run.stop().rows) == [(1,)]


def test_asof_stops_waiting_for_an_idle_side_whose_old_version_still_counts(folder: Path) -> None:
    text = f"{head('follow: true', idle='with (idle: 100ms)')}firsts | join asof others as b on k == b.k | {PAIRS}"
    with serve(folder, text) as served:
        feed(served, folder, "others", (11, 1, 50))
        feed(served, folder, "firsts", (1, 1, 100), (2, 1, 200))
        see(served, (1, 11))
        feed(served, folder, "others", (12, 1, 150))
        feed(served, folder, "firsts", (3, 1, 300))
        see(served, (1, 11), (2, 12))
        assert served.status()["late_rows"] == 0


def test_asof_takes_the_last_of_equal_versions_and_tests_only_that_one(folder: Path) -> None:
    add(folder, "firsts", (1, 1, 9), (2, 1, 10), (3, 1, 20), (4, None, 30), (5, 1, 30))
    add(folder, "others", (11, 1, 10), (12, 1, 10), (13, 1, 20), (14, None, 20), (15, 1, 30))
    flow = weir.write_flow(folder, f"{head()}firsts | join left asof others as b on k == b.k and b.id != 13 | {PAIRS}")
    assert values(weir.succeed(flow).rows) == [(1, None), (2, 12), (3, None), (4, None), (5, 15)]


def test_late_rows_null_times_and_failing_conditions_are_rejected(folder: Path) -> None:
    add(folder, "firsts", (1, 1, 100), (2, 1, 99), (3, 1, None), (4, 2, 100))
    add(folder, "others", (11, 1, 100), (2**62, 2, 100))
    flow = weir.write_flow(folder, f"{head()}firsts | join left {NEAR} and id * b.id > 0 | {PAIRS}\n{REJECTS}")
    assert values(weir.succeed(flow).rows) == [(1, 11), (4, None)]
    assert sorted(values(weir.read_rows(folder / "rejects.jsonl"))) == [("error",), ("error",), ("late",)]


@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_a_window_can_follow_a_time_join_and_finds_no_row_late(folder: Path, batch_rows: int) -> None:
    add(folder, "firsts", *((n, n, n) for n in range(60)))
    add(folder, "others", *((n, n, n + 10) for n in range(0, 60, 2)))
    stages = "window tumble(ts, 20s) | reduce orders = count(), paid = count(b.id) | select orders, paid"
    flow = weir.write_flow(folder, f"{head()}firsts | join left {NEAR} | {stages}")
    done, stats = weir.measure(flow, "--set", f"batch.rows={batch_rows}")
    assert (values(done.rows), stats["late_rows"]) == ([(20, 10)] * 3, 0)


def test_a_second_run_matches_waiting_rows_but_gives_none_out_alone_again(folder: Path) -> None:
    flow = weir.write_flow(folder, f"{head()}firsts | join left {NEAR} | {PAIRS}")
    add(folder, "firsts", (1, 1, 100), (2, 2, 100), (3, 3, 100))
    add(folder, "others", (11, 1, 101))
    assert values(weir.succeed(flow, *STATE).rows) == [(1, 11), (2, None), (3, None)]
    add(folder, "firsts", (4, 1, 101), (5, 5, 200))
    add(folder, "others", (12, 2, 105), (13, 9, 300))
    assert values(weir.succeed(flow, *STATE).rows) == [(4, 11), (2, 12), (5, None)]
    assert weir.succeed(flow, *STATE).rows == []


def test_a_second_run_of_a_plain_join_takes_a_lone_row_back(folder: Path) -> None:
    flow = weir.write_flow(folder, f"{head()}firsts | join anti others as b on k == b.k | select id")
    add(folder, "firsts", (1, 1, 0), (2, 2, 0))
    assert sorted(values(weir.succeed(flow, *STATE).rows)) == [(1,), (2,)]
    add(folder, "firsts", (3, 1, 0), (4, 4, 0))
    add(folder, "others", (11, 1, 0))
    assert sorted(values(weir.succeed(flow, *STATE).rows)) == [(2,), (4,)]


@pytest.mark.parametrize("follow", ["false", "true"])
def test_latest_first_catches_up_in_each_run(folder: Path, follow: str) -> None:
    text = f"""{head(f"follow: {follow}")}let newest = others | keyBy k | dedup last
        firsts | join left latest newest as b on k == b.k | {PAIRS} | sink file("out.jsonl")"""
    flow, out = weir.write_flow(folder, text), folder / "out.jsonl"
    for run in (1, 2):
        add(folder, "firsts", (run, 1, 0))
        add(folder, "others", *((n, 1, 0) for n in range(run * 20_000)))
        with weir.start(flow, *STATE, *weir.settings("batch.rows=100", "checkpoint.every=20ms")) as running:
            running.until(lambda run=run: len(weir.read_rows(out)) == run)
    assert values(weir.read_rows(out)) == [(1, 19_999), (2, 39_999)]


@pytest.mark.parametrize(
    ("join", "spills"),
    [
        (NEAR, False),
        ("asof others as b on k == b.k", False),
        ("others as b on k == b.k and id == b.id and ts <= b.ts with (ttl: 10s)", False),
        ("others as b on k == b.k and id == b.id and ts <= b.ts", True),
    ],
    ids=["interval", "asof", "ttl", "plain, which keeps all"],
)
def test_a_backfill_of_two_files_is_read_in_step(folder: Path, join: str, spills: bool) -> None:
    """Either side is several times `state.memory`, and one is five times as dense as the other."""
    add(folder, "firsts", *((n, n // 5 % 20, n // 5) for n in range(100_000)))
    add(folder, "others", *((5 * n, n % 20, n) for n in range(20_000)))
    text = f"""{head().replace("watermark ts", 'watermark ts | derive note = lpad(cast(id as string), 600, "0")')}
        firsts | join {join} | filter note == b.note | reduce pairs = count()"""
    done = weir.succeed(weir.write_flow(folder, text), *weir.settings("state.memory=4MiB", "batch.rows=500"))
    assert done.rows == [{"pairs": 20_000}]
    assert bool(re.search(weir.SPILL_WARNING, done.raw_stderr)) == spills


def test_a_union_of_the_same_files_keeps_its_order_beside_a_time_join(folder: Path) -> None:
    add(folder, "firsts", *((n, n, n) for n in range(300)))
    add(folder, "others", *((300 + n, n, n) for n in range(300)))
    text = f'{head()}firsts | join {NEAR} | {PAIRS} | sink file("pairs.jsonl")\nfirsts | union others | select id'
    done = weir.succeed(weir.write_flow(folder, text), "--set", "batch.rows=7")
    assert values(done.rows) == [(n,) for n in range(600)]
    assert values(weir.read_rows(folder / "pairs.jsonl")) == [(n, 300 + n) for n in range(300)]


def test_an_update_of_unread_columns_gives_nothing_and_the_table_is_served(folder: Path) -> None:
    text = f"""{head("follow: true")}let newest = others | keyBy k | dedup last
        let named = firsts | keyBy id | dedup last | join newest as b on k == b.k | {PAIRS}
        named | sink discard()"""
    with serve(folder, text) as served:
        feed(served, folder, "others", (11, 1, 0))
        feed(served, folder, "firsts", *((n, 1, 0) for n in range(50)))
        served.run.until(lambda: join_stage(served)["rows_out"] == 50)
        for second in range(1, 4):
            feed(served, folder, "others", (11, 1, second))
            feed(served, folder, "firsts", (0, 1, second))
        # An update is two rows, the old and the new. So these hundred are all that has come since.
        feed(served, folder, "others", (12, 1, 4))
        served.run.until(lambda: join_stage(served)["rows_out"] >= 150)
        stage = join_stage(served)
        assert served.metric("stage_rows_out_total", f'stage="{stage["id"]}"') == 150
        assert (stage["kind"], stage["is_table"], len(stage["inputs"])) == ("keyed", True, 2)
        assert served.metric("state_bytes", f'stage="{stage["id"]}"')
        assert served.get("/tables/named").json() == [{"id": n, "other": 12} for n in range(50)]
        assert served.get("/tables/named?id=7").json() == [{"id": 7, "other": 12}]


@pytest.mark.parametrize(
    ("stage", "text"),
    [
        ("join", "rows | join rows as b on id == b.id and k <= b.k | select READ"),
        ("join", "rows | join rows as b on id == b.id and k <= b.k | select it = b.READ"),
        ("match", "rows | keyBy id | match (a b) { b: k > a.k } => { it: a.READ }"),
    ],
    ids=["first side", "other side", "match"],
)
def test_only_the_columns_that_are_read_are_stored(tmp_path: Path, stage: str, text: str) -> None:
    (tmp_path / "in.jsonl").write_text(weir.as_lines({"id": n, "k": 1, "note": f"{n:01000}"} for n in range(1000)))
    sizes = {}
    for column in ("id", "note"):
        source = 'let rows = source file("../in.jsonl") { id: int, k: int, note: string }\nrows | sink discard()\n'
        weir.succeed(weir.write_flow(tmp_path / column, source + text.replace("READ", column)), *STATE)
        sizes[column] = stored_bytes(tmp_path / column, stage)
    assert sizes["id"] < 300_000
    assert sizes["note"] > 1_000_000


@pytest.mark.parametrize(
    "stages",
    [
        f"firsts | join {NEAR}",
        f"firsts | join full {NEAR}",
        "firsts | join others as b on k == b.k with (ttl: 10s)",
        "firsts | join asof others as b on k % 3 == b.k % 3",
        """let counts = others | keyBy k | window tumble(ts, 10s) | reduce m = count()
        firsts | keyBy k | window tumble(ts, 10s) | reduce n = count()
        | join counts as c on k == c.k and window_start == c.window_start and window_end == c.window_end""",
        """let counts = others | keyBy k | window tumble(ts, 10s) with (lateness: 10s) | reduce m = count()
        firsts | keyBy k | window tumble(ts, 10s) with (lateness: 10s) | reduce n = count()
        | join counts as c on k == c.k and window_start == c.window_start and window_end == c.window_end""",
    ],
    ids=["interval", "outer interval", "ttl", "asof", "window", "windows with lateness"],
)
def test_state_is_dropped_as_time_passes(folder: Path, stages: str) -> None:
    """Five thousand rows of a few seconds are held, and then time moves far beyond them."""
    with serve(folder, f"{head('follow: true')}{stages} | sink discard()") as served:
        feed(served, folder, "others", (0, 0, 1))
        feed(served, folder, "firsts", *((n, n, 1) for n in range(5000)), (0, 0, 10))
        served.run.until(lambda: (join_stage(served)["state_keys"] or 0) >= 5000)
        feed(served, folder, "others", *((n, n, 2) for n in range(5000)))
        for second in (1000, 2000):
            feed(served, folder, "firsts", (0, 0, second))
            feed(served, folder, "others", (0, 0, second))
        served.run.until(lambda: join_stage(served)["state_keys"] <= 4)


def test_a_ttl_without_watermarks_forgets_by_the_clock_and_deletes_no_result(folder: Path) -> None:
    text = head("follow: true").replace("| watermark ts", "")
    with serve(folder, f"{text}firsts | join anti others as b on k == b.k with (ttl: 200ms) | select id") as served:
        feed(served, folder, "firsts", (1, 1, 0))
        see(served, ("upsert", 1))
        time.sleep(0.3)
        feed(served, folder, "others", (11, 1, 0))
        feed(served, folder, "firsts", (2, 2, 0))
        see(served, ("upsert", 1), ("upsert", 2))


@pytest.mark.parametrize("batch_rows", [1, 1000])
@pytest.mark.parametrize(("word", "rows"), [("semi", [(10,)]), ("anti", [])])
def test_a_pair_that_fails_after_a_match_is_an_error_too(folder: Path, word: str, rows: list, batch_rows: int) -> None:
    add(folder, "firsts", (10, 1, 0))
    add(folder, "others", (1, 1, 1), (2**62, 1, 2))
    flow = weir.write_flow(folder, f"{head()}firsts | join {word} {NEAR} and id * b.id > 0 | select id\n{REJECTS}")
    assert values(weir.succeed(flow, "--set", f"batch.rows={batch_rows}").rows) == rows
    assert values(weir.read_rows(folder / "rejects.jsonl")) == [("error",)]


@pytest.mark.parametrize(
    ("condition", "word", "rows"),
    [
        ("k < 10 and k * 2 == b.id", "left", [(1, None), (6, 2)]),
        ("b.k < 10 and b.k * 2 == id", "right", [(6, 2), (None, 3)]),
    ],
)
def test_a_guard_keeps_a_computed_key_from_failing(folder: Path, condition: str, word: str, rows: list) -> None:
    add(folder, "firsts", (1, 2**62, 0), (6, 1, 0))
    add(folder, "others", (2, 3, 0), (3, 2**62, 0))
    flow = weir.write_flow(folder, f"{head()}firsts | join {word} others as b on {condition} | {PAIRS}")
    assert values(weir.succeed(flow).rows) == rows


def test_a_full_join_makes_no_key_of_a_missing_row(folder: Path) -> None:
    add(folder, "firsts", (1, None, 0))
    add(folder, "others", (11, None, 0))
    text = f"{head()}let b = others | select x = k\nfirsts | join full b on k == coalesce(b.x, 0) | select id, k"
    assert values(weir.succeed(weir.write_flow(folder, text)).rows) == [(1, None), (None, 0)]


def test_check_warns_of_a_ttl_that_goes_by_batches(folder: Path) -> None:
    text = f"""{head("follow: true")}let counts = SOURCE | keyBy k | reduce n = count()
        others | sink discard()
        firsts | join counts as c on k == c.k with (ttl: 1m)"""
    for source, warns in (("firsts", True), ("others", False)):
        done = weir.command("check", str(weir.write_flow(folder, text.replace("SOURCE", source))), cwd=folder)
        assert (done.code, "depends on the batches" in done.stderr) == (0, warns), done.stderr


def test_a_busy_side_does_not_keep_the_other_a_ttl_behind(tmp_path: Path) -> None:
    rows = "source generate(sales, rate: 1000, keys: 5) | watermark ts - 5s"
    text = f"""let others = {rows}
        {rows} | join semi others as b on user_id == b.user_id with (ttl: 100d) | select ts"""
    with serve(tmp_path, text) as served:
        served.run.until(lambda: min(it["rows_out"] for it in served.status()["stages"] if not it["inputs"]) > 2000)


def test_windows_with_early_results_are_forgotten_beside_a_file_that_has_ended(folder: Path) -> None:
    add(folder, "others", (0, 0, 1))
    windows = "keyBy k | window tumble(ts, 10s) with (lateness: 10s) | reduce n = count()"
    text = f"""let firsts = source file("firsts.jsonl", follow: true) {SCHEMA} | watermark ts | {windows}
        let old = source file("others.jsonl") {SCHEMA} | watermark ts | {windows}
        firsts | join anti old on k == old.k and window_start == old.window_start and window_end == old.window_end
        | sink discard()"""
    with serve(folder, text) as served:
        add(folder, "firsts", *((n, n, 101) for n in range(5000)), (0, 0, 110))
        served.run.until(lambda: (join_stage(served)["state_keys"] or 0) >= 5000)
        add(folder, "firsts", (0, 0, 1000))
        served.run.until(lambda: join_stage(served)["state_keys"] <= 4)


def test_a_roll_up_of_joined_windows_has_one_place_in_a_union(folder: Path) -> None:
    add(folder, "firsts", *((n, 1, 10 * n) for n in range(100)))
    text = f"""let rows = source file("firsts.jsonl") {SCHEMA}
        let minutes = rows | watermark ts | window tumble(ts, 1m) | reduce n = count()
        let ids = rows | select id
        minutes | join minutes as b on window_start == b.window_start and window_end == b.window_end
        | window tumble(window_start, 5m) | reduce id = -sum(n) | select id | union ids"""
    flow = weir.write_flow(folder, text)
    one_by_one, at_once = (weir.succeed(flow, "--set", f"batch.rows={rows}").rows for rows in (1, 1000))
    assert one_by_one == at_once
    assert abs(at_once.index({"id": -30}) - 30) <= 1


def test_asof_keeps_a_delete_that_a_late_version_may_still_come_before(folder: Path) -> None:
    text = f"""let firsts = source file("firsts.jsonl") {SCHEMA} | watermark ts
        let others = source file("others.jsonl") {SCHEMA} | watermark ts - 5s | keyBy k | dedup last | filter id > 0
        firsts | join left asof others as b on k == b.k | {PAIRS}"""
    flow = weir.write_flow(folder, text)
    add(folder, "firsts", (1, 1, 15))
    add(folder, "others", (0, 1, 10))
    assert values(weir.succeed(flow, *STATE).rows) == [(1, None)]
    add(folder, "firsts", (2, 1, 20))
    add(folder, "others", (11, 1, 8))
    assert values(weir.succeed(flow, *STATE).rows) == [(2, None)]


def test_a_full_join_on_the_two_times_gives_each_row_a_time(folder: Path) -> None:
    add(folder, "firsts", (1, 1, 1), (3, 1, 3))
    add(folder, "others", (2, 1, 2), (4, 1, 3))
    text = f"""{head()}let b = others | select other = id, at = ts
        firsts | join full b on ts == b.at | reorder | select id, other"""
    assert values(weir.succeed(weir.write_flow(folder, text)).rows) == [(1, None), (None, 2), (3, 4)]


@pytest.mark.parametrize(
    ("word", "more", "has_key"),
    [
        ("full", "", True),
        ("full", "and n > b.m", False),
        ("full", "and n == b.m", False),
        ("right", "and n > b.m", True),
    ],
)
def test_a_full_join_has_no_key_that_two_unmatched_rows_share(
    folder: Path, word: str, more: str, has_key: bool
) -> None:
    text = f"""{head()}let b = others | keyBy k | reduce m = count()
        firsts | keyBy k | reduce n = count() | join {word} b on k == b.k {more}
        | sink file("out.jsonl", format: debezium)"""
    done = weir.run(weir.write_flow(folder, text))
    assert (done.code, "needs the table's key" in done.stderr) == (0 if has_key else 2, not has_key), done.stderr
