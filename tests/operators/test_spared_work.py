"""Where weir spares itself work, it gives the same rows, rejects and metrics as if it had done it."""

import json
import random
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import listening, weir

REJECTS = 'rejects | sink file("rejects.jsonl")'
WINDOWS = """source stdin() { k: int, x: int, ts: timestamp }
| watermark ts - 0s
| keyBy k | window tumble(ts, 1m) | reduce total = sum(x)
| derive times_four = total * 4
| filter total > 5
| select k, total, times_four"""


def minute(number: int, totals: list[int]) -> list[weir.Row]:
    return [{"k": key, "x": total, "ts": f"2026-01-01T00:{number:02}:00Z"} for key, total in enumerate(totals)]


def over_numbers(folder: Path, stages: str, numbers: list[int | None]) -> list[weir.Row]:
    flow = weir.write_flow(folder, f"source stdin() {{ x: int }} | {stages}\n{REJECTS}")
    return weir.succeed(flow, stdin=weir.as_lines({"x": number} for number in numbers)).rows


def rejects(folder: Path) -> list[weir.Row]:
    return weir.read_rows(folder / "rejects.jsonl")


def test_a_closed_window_that_a_filter_drops_still_fails_on_the_way_there(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, f"{WINDOWS}\n{REJECTS}")
    done = weir.succeed(flow, stdin=weir.as_lines(minute(0, [1, 7, -(2**62), 6, 5])))
    assert done.rows == [{"k": 1, "total": 7, "times_four": 28}, {"k": 3, "total": 6, "times_four": 24}]
    [reject] = rejects(tmp_path)
    assert json.loads(reject["raw"])["k"] == 2


def test_closed_windows_that_a_filter_drops_are_counted_up_to_that_filter(tmp_path: Path) -> None:
    with weir.start(weir.write_flow(tmp_path, WINDOWS), *listening.LISTEN) as running:
        served = listening.Served(running, listening.port(running))
        served.feed([*minute(0, list(range(10))), *minute(1, [0])])
        running.until(lambda: served.metric("stage_rows_out_total", "filter on line 5") == 4)
        running.until(lambda: served.metric("stage_rows_in_total", "filter on line 5") == 10)
        assert served.metric("stage_rows_out_total", "reduce on line 3") == 10


def test_a_run_that_fails_still_says_that_a_filter_dropped_every_closed_window(tmp_path: Path) -> None:
    (tmp_path / "in.jsonl").write_text(weir.as_lines([*minute(0, [1] * 200), *minute(1, [1]), {"ts": None}]))
    done = weir.run(weir.write_flow(tmp_path, WINDOWS.replace("stdin()", 'file("in.jsonl")')))
    assert done.code == 1
    assert "the filter on line 5 drops every row" in done.stderr


@pytest.mark.parametrize("kept", ["id < 0", "id % 1000 == 7", "id >= 19900 and id < 20100", "id % 2 == 0", "id >= 0"])
@pytest.mark.parametrize("setting", ["batch.rows=1000", "threads=3"])
def test_parquet_gives_whole_rows_to_a_filter_that_keeps_few_or_many(tmp_path: Path, kept: str, setting: str) -> None:
    rows = [
        {"id": id, "note": None if id % 3 == 0 else f"note {id}" * (id % 4), "tags": [id, None], "at": {"x": -id}}
        for id in range(50_000)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet", row_group_size=20_000, data_page_size=4096)
    done, stats = weir.measure(
        weir.write_flow(tmp_path, f'source file("in.parquet") | filter {kept}'), "--set", setting
    )
    assert done.rows == [row for row in rows if eval(kept, {}, row)]
    assert stats["rows_in"] == len(rows)


def test_a_malformed_parquet_value_is_rejected_in_a_row_that_a_filter_drops(tmp_path: Path) -> None:
    prices = [None if id == 4321 else id for id in range(10_000)]
    pq.write_table(pa.table({"id": range(10_000), "price": prices}), tmp_path / "in.parquet")
    source = 'source file("in.parquet") { id: int, price: int not null }'
    assert weir.succeed(weir.write_flow(tmp_path, f"{source} | filter id == 5\n{REJECTS}")).rows == [
        {"id": 5, "price": 5}
    ]
    assert [json.loads(reject["raw"]) for reject in rejects(tmp_path)] == [{"id": 4321, "price": None}]


def test_a_constant_that_fails_rejects_only_the_rows_that_reach_it(tmp_path: Path) -> None:
    stages = "select y = if x > 1 then 9223372036854775807 + 1 else 2 * 3 + x"
    assert over_numbers(tmp_path, stages, [0, 2, 1, None]) == [{"y": 6}, {"y": 7}, {"y": None}]
    assert [json.loads(reject["raw"]) for reject in rejects(tmp_path)] == [{"x": 2}]


def test_a_repeated_expression_fails_wherever_it_is_not_guarded(tmp_path: Path) -> None:
    stages = "select a = if x < 100 then x * 4 else 0, b = if x < 100 or x % 2 == 0 then x * 4 else 1"
    assert over_numbers(tmp_path, stages, [3, 2**62, 2**62 + 1]) == [{"a": 12, "b": 12}, {"a": 0, "b": 1}]
    assert [json.loads(reject["raw"]) for reject in rejects(tmp_path)] == [{"x": 2**62}]


def test_a_function_takes_a_computed_constant_as_it_would_a_column(tmp_path: Path) -> None:
    """Given a pattern that is written out, the function would fail for the null too."""
    stages = 'select found = regexp_like(if x == 1 then "a" else null, if true then "(" else "a")'
    assert over_numbers(tmp_path, stages, [1, 2]) == [{"found": None}]
    assert [json.loads(reject["raw"]) for reject in rejects(tmp_path)] == [{"x": 1}]


def test_each_call_of_random_is_a_value_of_its_own(tmp_path: Path) -> None:
    rows = over_numbers(tmp_path, "select a = random() + 1, b = random() + 1", [0] * 50)
    assert len({value for row in rows for value in row.values()}) == 100


@pytest.mark.parametrize(("extra", "absent"), [("", False), (", null", None)], ids=["values", "and a null"])
def test_a_long_list_after_in_keeps_the_logic_of_nulls(tmp_path: Path, extra: str, absent: bool | None) -> None:
    items = ", ".join(str(7 * number) for number in range(40))
    rows = over_numbers(tmp_path, f"select found = x in ({items}{extra})", [0, 1, 273, 280, None])
    assert [row["found"] for row in rows] == [True, absent, True, absent, None]


def test_a_long_list_after_in_takes_both_zeros_for_one(tmp_path: Path) -> None:
    items = ", ".join(f"{number}.0e0" for number in range(20))
    flow = weir.write_flow(tmp_path, f"source stdin() {{ x: float }} | select found = x in ({items}), zero = x == 0")
    rows = weir.succeed(flow, stdin='{"x": -0.0}\n{"x": 0.5}\n').rows
    assert rows == [{"found": True, "zero": True}, {"found": False, "zero": False}]


@pytest.mark.parametrize("settings", [["batch.rows=5000"], ["batch.rows=5000", "state.memory=64KiB", "threads=5"]])
def test_a_leaderboard_follows_totals_that_rise_and_fall(tmp_path: Path, settings: list[str]) -> None:
    """Most updates lose, but the leaders fall away again and again, and so have to be replaced by earlier losers."""
    draw = random.Random(3)
    totals: Counter[int] = Counter()
    rows = []
    for step in range(1, 13):
        changes = [(draw.randrange(4000), draw.randint(-(10**6), 10**6)) for _ in range(4960)]
        changes += [(key, -abs(total) * (step % 3)) for key, total in totals.most_common(40)]
        for key, amount in changes:
            totals[key] += amount
            rows.append({"k": key, "x": amount})
    (tmp_path / "in.jsonl").write_text(weir.as_lines(rows))

    text = 'source file("in.jsonl") | keyBy k | reduce total = sum(x) | topN 10 by total | sink stdout(emit: changes)'
    done = weir.succeed(weir.write_flow(tmp_path, text), *weir.settings(*settings))
    assert weir.table(done.rows, "rank") == [
        {"k": key, "total": total, "rank": rank} for rank, (key, total) in enumerate(totals.most_common(10), 1)
    ]


def test_task_times_count_the_tasks_of_the_source_and_of_the_engine(tmp_path: Path) -> None:
    text = "source generate(sales, rows: 1000000, keys: 100000) | keyBy user_id | reduce n = count() | sink discard()"
    weir.succeed(weir.write_flow(tmp_path, text), "--set", "threads=4", env={"WEIR_TASK_TIMES": "times.json"})
    threads = json.loads((tmp_path / "times.json").read_text())
    assert len(threads) == 2
    for _, times in threads:
        assert 0 < times["serial"] < times["critical_path"] < times["work"] <= 4 * times["critical_path"]
