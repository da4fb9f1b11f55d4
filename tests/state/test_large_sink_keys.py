"""A sink with its own `key:` holds the right rows when its changes, or the rows of one key, do not fit in memory."""

from collections.abc import Iterable
from pathlib import Path

from tests.support import weir


def test_a_session_that_grows_backwards_stays_in_a_sink_that_is_keyed_by_its_end(tmp_path: Path) -> None:
    """The longer session is inserted before the shorter one is deleted, with more between them than a sink holds."""
    users = range(400)
    text = """source stdin(format: csv) { user: int, ts: timestamp(unit: s), text: string } | watermark ts - 1h
        | keyBy user | window session(ts, 10m) with (early: 100ms) | reduce n = count(), text = max(text)
        | sink file("out.jsonl", emit: changes, key: [user, window_end])"""
    with weir.start(weir.write_flow(tmp_path, text), *weir.settings("memory=16MiB", "threads=1")) as running:
        running.feed("user,ts,text\n" + "".join(f"{user},60,{'x' * 4000}\n" for user in users))
        running.until(lambda: len(weir.read_rows(tmp_path / "out.jsonl")) == len(users))
        running.feed("".join(f"{user},0,a\n" for user in users))
        assert running.finish().code == 0
    sessions = weir.table(weir.read_rows(tmp_path / "out.jsonl"), "user", "window_end")
    assert [(row["user"], row["n"]) for row in sessions] == [(user, 2) for user in users]


def test_rows_that_once_shared_a_key_do_not_return_when_the_key_does(tmp_path: Path) -> None:
    def run(key: str, rows: Iterable[tuple[int, int, str]], *settings: str) -> None:
        lines = "".join(f"{number},{group},{text}\n" for number, group, text in rows)
        (tmp_path / f"{len(list(tmp_path.glob('*.csv')))}.csv").write_text(f"id,g,text\n{lines}")
        text = f"""source file("*.csv") {{ id: int, g: int, text: string }} | keyBy id | dedup last
            | sink file("out.jsonl", emit: changes, key: [{key}])"""
        weir.succeed(weir.write_flow(tmp_path, text), "--state", "state", *weir.settings("threads=1", *settings))

    # The sizes make the second group's key spill while its many losing rows stay in the journal.
    first, second = range(1000, 1070), range(100, 170)
    run("g", [(number, 0, "a" * 20_000) for number in first])
    rows = [*((number, 1, "b") for number in second), (500, 1, "x" * 2_000_000), (3, 99_999, "q")]
    run("g", rows, "state.memory=3200KiB", "batch.rows=71")

    run("id", [(number, number + 10, "c") for number in [*second, 500, *first]])
    run("g", [])
    run("g", [(number, 1, "d") for number in [*range(10, 80), 600]])
    run("g", [(600, 2, "e")])
    assert [row["id"] for row in weir.read_rows(tmp_path / "out.jsonl") if row["g"] == 1][-1] == 79
