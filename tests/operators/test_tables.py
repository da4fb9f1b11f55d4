"""Tables and their changes, including faults that other engines have shipped."""

from pathlib import Path

import pytest

from tests.reference.compare import replay
from tests.support import weir

SOURCE = 'source file("in.jsonl") { k: string, x: int }'
TOTALS = f"{SOURCE} | keyBy k | reduce total = sum(x)"

Batch = list[tuple[str, int]]


def changes_by_batch(folder: Path, pipeline: str, *batches: Batch) -> list[list[weir.Row]]:
    """Each batch is a new file and a run of its own, so that its bounds do not depend on timing."""
    flow = weir.write_flow(folder, pipeline.replace("in.jsonl", "*.jsonl") + " | sink stdout(emit: changes)")
    changes = []
    for number, batch in enumerate(batches):
        (folder / f"{number}.jsonl").write_text(weir.as_lines({"k": k, "x": x} for k, x in batch))
        changes.append(weir.succeed(flow, "--state", "state", "--set", "batch.latency=1h").rows)
    return changes


def tables_by_batch(
    folder: Path, pipeline: str, key: tuple[str, ...], *batches: Batch
) -> list[set[tuple[object, ...]]]:
    so_far: list[weir.Row] = []
    tables = []
    for changes in changes_by_batch(folder, pipeline, *batches):
        so_far += changes
        *_, table = replay(so_far, key)
        tables.append({tuple(row.values()) for row in table})
    return tables


def test_a_batch_gives_only_its_net_change(tmp_path: Path) -> None:
    first, second = changes_by_batch(tmp_path, TOTALS, [("a", 1), ("a", 2)], [("a", 5), ("b", 1), ("a", -5)])
    assert first == [{"_op": "upsert", "k": "a", "total": 3}]
    assert second == [{"_op": "upsert", "k": "b", "total": 1}]


def test_a_row_that_stops_passing_a_filter_is_deleted(tmp_path: Path) -> None:
    changes = changes_by_batch(tmp_path, f"{TOTALS} | filter total > 0", [("a", 1)], [("a", -1)], [("a", -1)])
    assert [[(row["_op"], row["k"]) for row in batch] for batch in changes] == [
        [("upsert", "a")],
        [("delete", "a")],
        [],
    ]


@pytest.mark.parametrize("stage", ["reduce total = sum(total)", "reduce total = max(total)", "maxBy total"])
def test_a_key_with_only_deletes_does_not_lose_other_keys_changes(tmp_path: Path, stage: str) -> None:
    pipeline = f"{TOTALS} | filter total > 0 | keyBy k | {stage}"
    batches = [("a", 1), ("b", 1), ("c", 1)], [("a", 1), ("b", -1), ("c", 2), ("d", 4)]
    assert tables_by_batch(tmp_path, pipeline, ("k",), *batches)[1] == {("a", 2), ("c", 3), ("d", 4)}


@pytest.mark.parametrize(
    ("stages", "key", "after"),
    [
        ("", ("rank",), {("b", 3, 1), ("a", 2, 2)}),
        ("| keyBy k | reduce best = min(rank)", ("k",), {("b", 1), ("a", 2)}),
        ("| keyBy k | maxBy total", ("k",), {("b", 3, 1), ("a", 2, 2)}),
    ],
)
def test_two_rows_that_swap_ranks_both_stay(tmp_path: Path, stages: str, key: tuple[str], after: set[object]) -> None:
    pipeline = f"{TOTALS} | topN 2 by total {stages}"
    assert tables_by_batch(tmp_path, pipeline, key, [("a", 2), ("b", 1)], [("b", 2)])[1] == after


def test_two_rows_that_swap_ranks_both_stay_in_a_sink_with_its_own_key(tmp_path: Path) -> None:
    (tmp_path / "in.jsonl").write_text(weir.as_lines([{"k": "a", "x": 2}, {"k": "b", "x": 1}, {"k": "b", "x": 2}]))
    flow = weir.write_flow(tmp_path, f"{TOTALS} | topN 2 by total | sink stdout(emit: changes, key: [k])")
    changes = weir.succeed(flow, "--set", "batch.rows=1").rows
    assert weir.table(changes, "k") == [{"k": "a", "total": 2, "rank": 2}, {"k": "b", "total": 3, "rank": 1}]


def test_a_table_whose_every_column_is_in_its_key(tmp_path: Path) -> None:
    pipeline = f"{TOTALS} | filter total > 0 | select k"
    tables = tables_by_batch(tmp_path, pipeline, ("k",), [("a", 1), ("b", 1)], [("a", 1), ("b", -1)], [("b", 1)])
    assert tables == [{("a",), ("b",)}, {("a",)}, {("a",), ("b",)}]


def test_dedup_last_of_nothing_but_the_key(tmp_path: Path) -> None:
    tables = tables_by_batch(tmp_path, f"{SOURCE} | keyBy k, x | dedup last", ("k", "x"), [("a", 1)], [("a", 1)])
    assert tables == [{("a", 1)}, {("a", 1)}]


def test_a_group_goes_with_its_last_row(tmp_path: Path) -> None:
    pipeline = f"{TOTALS} | keyBy total | reduce keys = count()"
    tables = tables_by_batch(tmp_path, pipeline, ("total",), [("a", 1), ("b", 1)], [("a", 1)], [("b", 1)])
    assert tables == [{(1, 2)}, {(1, 1), (2, 1)}, {(2, 2)}]


def test_a_leaderboard_refills_from_far_below_when_scores_fall(tmp_path: Path) -> None:
    rise, fall = [(f"k{x}", x) for x in range(1, 2001)], [(f"k{x}", -x) for x in range(4, 2001)]
    tables = tables_by_batch(tmp_path, f"{TOTALS} | topN 2 by total", ("rank",), rise, fall)
    assert tables == [{("k2000", 2000, 1), ("k1999", 1999, 2)}, {("k3", 3, 1), ("k2", 2, 2)}]


def test_a_table_keeps_its_identity_without_its_key_columns(tmp_path: Path) -> None:
    pipeline = f"{TOTALS} | select total | reduce keys = count(), all = sum(total)"
    assert tables_by_batch(tmp_path, pipeline, (), [("a", 1), ("b", 1)], [("a", 1)]) == [{(2, 2)}, {(2, 3)}]


def test_a_keyed_source_replaces_the_row_with_its_key(tmp_path: Path) -> None:
    pipeline = 'source file("in.jsonl", key: [k]) { k: string, x: int } | reduce keys = count(), most = max(x)'
    assert tables_by_batch(tmp_path, pipeline, (), [("a", 9), ("b", 2)], [("a", 1)]) == [{(2, 9)}, {(2, 2)}]


def test_a_failing_table_row_is_absent_for_now_and_an_error_only_once_final(tmp_path: Path) -> None:
    text = f"source stdin(format: json) {{ x: int }} | reduce total = sum(x) | select big = total * {2**62}"
    flow = weir.write_flow(tmp_path, text)
    done = weir.succeed(flow, "--set", "batch.rows=1", stdin=weir.as_lines([{"x": 1}, {"x": 5}, {"x": -6}]))
    assert [row["_op"] for row in done.rows] == ["upsert", "delete", "upsert"]
    assert weir.table(done.rows) == [{"big": 0}]
    assert "overflow" in done.stderr
    assert weir.run(flow, "--set", "batch.rows=1", stdin=weir.as_lines([{"x": 1}, {"x": 5}])).code == 1


def test_changes_in_csv_start_with_the_operation(tmp_path: Path) -> None:
    (tmp_path / "in.jsonl").write_text(weir.as_lines([{"k": "a", "x": 1}, {"k": "a", "x": 2}]))
    weir.succeed(weir.write_flow(tmp_path, f'{TOTALS} | sink file("out.csv", emit: changes)'), "--set", "batch.rows=1")
    assert (tmp_path / "out.csv").read_text() == "_op,k,total\nupsert,a,1\nupsert,a,3\n"
