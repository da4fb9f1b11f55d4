"""Rankings that must be refilled from their table, and results that are too long to be given out in one part."""

from collections import defaultdict
from pathlib import Path
from random import Random

import pytest

from tests.support import weir
from tests.support.large_keys import assert_same_rows
from tests.support.listening import serve

IDS = 600
RANKINGS = """let scores = source stdin(format: json) { id: int, g: int, score: int } | keyBy id | dedup last
let extremes = scores | keyBy g | reduce low = min(-score), high = max(score), who = max_by(id, score)
let best = scores | keyBy g | maxBy score
let board = scores | keyBy g | topN 4 by score
extremes | sink discard()
best | sink discard()
board | sink discard()
"""


@pytest.mark.parametrize("memory", ["100MiB", "1B"])
def test_rankings_are_right_as_their_index_is_built_dropped_and_built_again(tmp_path: Path, memory: str) -> None:
    """The index is built when a group runs out of ranked rows, and dropped after four changes a row without that."""
    rng = Random(1)
    table: dict[int, weir.Row] = {}

    def ranked(group: int) -> list[weir.Row]:
        return sorted((row for row in table.values() if row["g"] == group), key=lambda row: (-row["score"], row["id"]))

    def demote_the_best() -> list[weir.Row]:
        """Some of them change their group too."""
        return [row | {"g": rng.randrange(2), "score": row["score"] - 500} for g in (0, 1) for row in ranked(g)[:80]]

    def shuffle_the_worst() -> list[weir.Row]:
        return [row | {"score": -10_000 - rng.randrange(10_000)} for g in (0, 1) for row in ranked(g)[40:]]

    def fill() -> list[weir.Row]:
        return [{"id": n, "g": n % 2, "score": rng.randrange(200)} for n in range(IDS)]

    steps = [fill, *[demote_the_best] * 2, *[shuffle_the_worst] * 7, *[demote_the_best] * 2, fill, demote_the_best]
    with serve(tmp_path, RANKINGS, "--set", f"state.memory={memory}") as served:
        for step in steps:
            rows = step()
            table.update({row["id"]: row for row in rows})
            served.feed(rows)

            best = [ranked(group)[0] for group in (0, 1)]
            board = [row | {"rank": rank} for group in (0, 1) for rank, row in enumerate(ranked(group)[:4], 1)]
            extremes = [{"g": row["g"], "low": -row["score"], "high": row["score"], "who": row["id"]} for row in best]
            assert served.get("/tables/best").json() == best
            assert served.get("/tables/board").json() == board
            assert served.get("/tables/extremes").json() == extremes


@pytest.mark.parametrize("keys", [1, 7], ids=["one key", "several keys"])
def test_running_lists_come_in_order_when_a_batch_s_results_exceed_its_memory(tmp_path: Path, keys: int) -> None:
    """The lists of these rows take about 30 MB together, and a batch may take 512 KiB."""
    count, length = 10_000, 400
    (tmp_path / "in.csv").write_text("i\n" + "".join(f"{i}\n" for i in range(count)))
    text = f"""source file("in.csv") {{ i: int }} | keyBy k = i % {keys} | running recent = last_n(i, {length})
        | select i, oldest = recent[1], last = recent[{length}]"""
    done = weir.succeed(weir.write_flow(tmp_path, text), "--set", "memory=16MiB")
    span = (length - 1) * keys
    assert done.rows == [
        {"i": i, "oldest": max(i - span, i % keys), "last": i if i >= span else None} for i in range(count)
    ]


@pytest.mark.parametrize("n", [300, 1200])
def test_a_batch_that_moves_every_rank_of_many_groups_gives_all_its_changes(tmp_path: Path, n: int) -> None:
    """The second run gives each group a new best row. The changes of that small batch are more than it may hold."""
    groups = 18_000 // n
    text = f"""source file("*.csv") {{ g: int, x: int, note: string }} | keyBy g | topN {n} by x
        | sink file("out.jsonl", emit: changes)"""
    flow, values = weir.write_flow(tmp_path, text), defaultdict[int, list[int]](list)
    for name, xs in (("1.csv", range(n)), ("2.csv", range(n, n + 1))):
        (tmp_path / name).write_text("g,x,note\n" + "".join(f"{g},{x},{x:060}\n" for g in range(groups) for x in xs))
        for g in range(groups):
            values[g] += xs
        weir.succeed(flow, "--state", "state", "--set", "memory=16MiB")
        want = [
            {"g": g, "x": x, "note": f"{x:060}", "rank": rank}
            for g in values
            for rank, x in enumerate(sorted(values[g], reverse=True)[:n], 1)
        ]
        assert_same_rows(weir.table(weir.read_rows(tmp_path / "out.jsonl"), "g", "rank"), want)
