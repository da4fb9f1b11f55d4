"""With `--state`, a final table reaches a sink that waits for checkpoints, and reaches it once."""

from pathlib import Path

import pytest

from tests.support import weir
from tests.support.stateful import STEPS, crash
from tests.support.web import Server, serve

STATE = ["--state", "state"]
TOTALS = 'source file("*.csv") { k: string, x: int } | keyBy k | reduce total = sum(x)'
TABLE = [{"k": "a", "total": 3}, {"k": "b", "total": 5}]


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    (tmp_path / "1.csv").write_text("k,x\na,1\nb,5\na,2\n")
    return tmp_path


def flow(folder: Path, server: Server, stages: str = "", arguments: str = "emit: final") -> Path:
    return weir.write_flow(folder, f'{TOTALS} {stages} | sink http("{server.url}", {arguments})')


def received(server: Server) -> list[weir.Row]:
    """A receiver drops a request whose key it has seen."""
    firsts = {request.headers["idempotency-key"]: request for request in reversed(server.requests)}
    rows = [row for request in reversed(firsts.values()) for row in request.rows]
    return [{name: value for name, value in row.items() if name != "_op"} for row in rows]


@pytest.mark.parametrize("step", STEPS)
def test_a_crash_at_any_step_leaves_the_table_sent_once(folder: Path, step: str) -> None:
    with serve() as server:
        crash(flow(folder, server), f"{step}:2", *STATE)
        for _ in range(2):
            assert "anew" not in weir.succeed(flow(folder, server), *STATE).stderr
            assert received(server) == TABLE


def test_a_table_too_large_to_sort_is_known_again_after_it_has_spilled(tmp_path: Path) -> None:
    text = "source generate(sales, rows: 120000, keys: 100000000) | keyBy user_id | reduce n = count()"
    with serve() as server:
        large = weir.write_flow(tmp_path, f'{text} | sink http("{server.url}", emit: final, batch: 50000)')
        weir.succeed(large, *STATE)
        sent = len(server.requests)
        weir.succeed(large, *STATE, *weir.settings("state.memory=256KiB", "threads=3"))
    assert sum(row["n"] for row in received(server)) == 120_000
    assert len(server.requests) == sent


def test_more_input_or_other_columns_send_the_table_again_with_a_warning(folder: Path) -> None:
    with serve() as server:
        weir.succeed(flow(folder, server), *STATE)
        (folder / "2.csv").write_text("k,x\na,10\n")
        for stages, name in (("", "total"), ("| select k, sum = total", "sum")):
            server.requests.clear()
            assert "is sent its table anew" in weir.succeed(flow(folder, server, stages), *STATE).stderr
            assert received(server) == [{"k": "a", name: 13}, {"k": "b", name: 5}]


def test_a_run_that_is_stopped_early_does_not_count_as_having_sent_the_table(tmp_path: Path) -> None:
    text = "param rate = 200\nsource generate(sales, rows: 5000, rate: $rate) | reduce n = count()"
    with serve() as server:
        slow = weir.write_flow(tmp_path, f'{text} | sink http("{server.url}", emit: final)')
        with weir.start(slow, *STATE) as running:
            running.until((tmp_path / "state/checkpoint").exists)
            assert running.stop().code == 0
        assert not server.requests
        weir.succeed(slow, *STATE, "--param", "rate=100000000")
        assert received(server) == [{"n": 5000}]


def test_another_emit_on_the_same_target_is_warned_of(folder: Path) -> None:
    with serve() as server:
        logs = [
            weir.succeed(flow(folder, server, arguments=f"emit: {emit}"), *STATE).stderr
            for emit in ("changes", "final", "changes")
        ]
    assert ["is sent its table anew" in log for log in logs] == [False, True, True]


def test_a_removed_sink_does_not_drop_its_waiting_table_in_silence(folder: Path) -> None:
    with serve() as server:
        crash(flow(folder, server), "committed:2", *STATE)
    done = weir.run(weir.write_flow(folder, TOTALS), *STATE)
    assert (done.code, "output that waits for `sink http`" in done.stderr) == (2, True), done.stderr


def test_rows_that_share_a_key_are_warned_of_and_sent_again_when_another_wins(folder: Path) -> None:
    with serve() as server:
        shared = flow(folder, server, "| select one = 1, total", "emit: final, key: [one]")
        assert "several rows share the key" in weir.succeed(shared, *STATE).stderr
        assert "is sent nothing" in weir.succeed(shared, *STATE).stderr
        (folder / "2.csv").write_text("k,x\na,2\nb,-2\n")
        weir.succeed(shared, *STATE)
    assert [row["total"] for row in received(server)] == [3, 5, 5, 3]
