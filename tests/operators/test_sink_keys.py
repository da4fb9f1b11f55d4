"""A sink's own `key:` gives one table, whatever the batches: of the rows that share a key, the last by the table's."""

from pathlib import Path
from random import Random

import pytest

from tests.support import weir
from tests.support.web import serve

STATE = ["--state", "state"]
SEATS = 'source file("*.csv", key: [person]) { person: int, seat: int } | filter seat > 0'
BY_SEAT = 'sink file("out.jsonl", emit: changes, key: [seat])'
BATCHES = ["batch.rows=1", "batch.rows=3", "batch.rows=1000"]


def write_moves(path: Path, moves: list[tuple[int, int]]) -> None:
    path.write_text("person,seat\n" + "".join(f"{person},{seat}\n" for person, seat in moves))


def random_moves(rng: Random, count: int) -> list[tuple[int, int]]:
    return [(rng.randrange(40), rng.randrange(25)) for _ in range(count)]


def by_seat(moves: list[tuple[int, int]]) -> list[weir.Row]:
    winners = {seat: person for person, seat in sorted(dict(moves).items()) if seat > 0}
    return [{"person": winners[seat], "seat": seat} for seat in sorted(winners)]


def written(folder: Path, *key: str) -> list[weir.Row]:
    return weir.table(weir.read_rows(folder / "out.jsonl"), *key)


@pytest.mark.parametrize("setting", [*BATCHES, "state.memory=1KiB"])
def test_the_table_is_the_same_for_any_batches_and_across_runs(tmp_path: Path, setting: str) -> None:
    rng, moves = Random(setting), []
    flow = weir.write_flow(tmp_path, f"{SEATS} | {BY_SEAT}")
    for run in range(3):
        more = random_moves(rng, 150)
        moves += more
        write_moves(tmp_path / f"{run}.csv", more)
        done = weir.succeed(flow, *STATE, *weir.settings("batch.rows=20", setting))
        assert written(tmp_path, "seat") == by_seat(moves)
        assert done.stderr.count("several rows share the key") == 1
        assert "anew" not in done.stderr


def test_a_key_that_is_never_shared_draws_no_warning(tmp_path: Path) -> None:
    moves = [(1, 1), (2, 2), (1, 2), (2, 1)]
    write_moves(tmp_path / "1.csv", moves)
    assert weir.succeed(weir.write_flow(tmp_path, f"{SEATS} | {BY_SEAT}")).stderr == ""
    assert written(tmp_path, "seat") == by_seat(moves)


def test_an_edit_forgets_the_rows_that_the_earlier_flow_had_under_a_key(tmp_path: Path) -> None:
    write_moves(tmp_path / "1.csv", [(1, 7), (2, 7)])
    weir.succeed(weir.write_flow(tmp_path, f"{SEATS} | {BY_SEAT}"), *STATE)
    edited = weir.write_flow(tmp_path, f"{SEATS} | filter person < 2 | {BY_SEAT}")
    weir.succeed(edited, *STATE)
    assert written(tmp_path, "seat") == [{"person": 1, "seat": 7}]
    write_moves(tmp_path / "2.csv", [(1, 8)])
    weir.succeed(edited, *STATE)
    assert written(tmp_path, "seat") == [{"person": 1, "seat": 8}]


@pytest.mark.parametrize("batch", BATCHES)
def test_a_window_that_loses_its_row_gives_the_key_back_to_a_closed_one(tmp_path: Path, batch: str) -> None:
    (tmp_path / "1.csv").write_text("k,ts\na,1\na,11\na,21\na,31\nb,41\na,32\n")
    text = """source file("1.csv") { k: string, ts: timestamp(unit: s) } | watermark ts | keyBy k
        | window tumble(ts, 10s) with (lateness: 5s) | reduce n = count() | filter n == 1
        | select k, second = date_part("second", window_start) | sink file("out.jsonl", emit: changes, key: [k])"""
    weir.succeed(weir.write_flow(tmp_path, text), "--set", batch)
    assert written(tmp_path, "k") == [{"k": "a", "second": 20}, {"k": "b", "second": 40}]


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize(("expire", "wanted"), [("delete", [1, 4]), ("keep", [1, 3, 4])])
def test_a_live_row_takes_the_key_of_an_expired_one(tmp_path: Path, batch: str, expire: str, wanted: list[int]) -> None:
    (tmp_path / "1.csv").write_text("person,seat,ts\n2,7,1\n3,8,1\n1,7,9\n4,9,15\n")
    text = f"""source file("1.csv") {{ person: int, seat: int, ts: timestamp(unit: s) }} | watermark ts
        | keyBy person | dedup last with (ttl: 10s)
        | sink file("out.jsonl", emit: changes, key: [seat], expire: {expire})"""
    weir.succeed(weir.write_flow(tmp_path, text), "--set", batch)
    assert [row["person"] for row in written(tmp_path, "seat")] == wanted


@pytest.mark.parametrize("batch", BATCHES)
def test_the_matches_of_a_join_share_the_table_s_own_key(tmp_path: Path, batch: str) -> None:
    (tmp_path / "in.csv").write_text("k,x\na,1\na,-5\na,4\n")
    (tmp_path / "limits.csv").write_text("id,most\na,10\na,0\n")
    text = """let limits = source file("limits.csv") { id: string, most: int }
        source file("in.csv") { k: string, x: int } | keyBy k | reduce total = sum(x)
        | join limits on k == limits.id | filter total < most"""
    with serve() as server:
        weir.succeed(weir.write_flow(tmp_path, f'{text} | sink http("{server.url}")'), "--set", batch)
    changes = [row for request in server.requests for row in request.rows]
    assert weir.table(changes, "k") == [{"k": "a", "total": 0, "most": 10}]


@pytest.mark.parametrize("batch", BATCHES)
def test_a_file_without_a_key_lists_each_match_of_a_join_and_deletes_it_whole(tmp_path: Path, batch: str) -> None:
    (tmp_path / "in.csv").write_text("k,word\n1,a\n1,b\n2,a\n")
    (tmp_path / "tags.csv").write_text("id,tag\na,1\na,2\nb,3\n")
    text = """let tags = source file("tags.csv") { id: string, tag: int }
        source file("in.csv", key: [k]) { k: int, word: string } | join tags on word == tags.id
        | sink file("out.jsonl", emit: changes)"""
    weir.succeed(weir.write_flow(tmp_path, text), "--set", batch)
    assert [(row["k"], row["tag"]) for row in written(tmp_path, "k", "word", "tag")] == [(1, 3), (2, 1), (2, 2)]
