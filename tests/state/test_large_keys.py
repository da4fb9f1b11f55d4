"""A key whose state has moved to an ordered table gives the same answers: in memory, on disk, and across runs."""

import signal
import time
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from tests.support import large_keys, weir
from tests.support.large_keys import CASES, PIECE, ROWS, TABLES, append_input, rows_committed
from tests.support.stateful import OFTEN

STATE = ["--state", "state", *OFTEN]
FOLLOW = ["--param", "follow=true"]
IN_MEMORY = weir.settings("batch.rows=700")
SPILLED = weir.settings("batch.rows=700", "state.memory=4KiB")
SETTINGS = {
    "in memory, small batches": weir.settings("batch.rows=331", "threads=1"),
    "in memory, one batch": weir.settings("threads=3"),
    "spilled, small batches": weir.settings("batch.rows=331", "state.memory=16KiB", "threads=3"),
    "spilled, large batches": weir.settings("batch.rows=3000", "state.memory=1B", "threads=1"),
}


def run_until(flow: Path, rows: int, *flags: str) -> weir.Run:
    """Follows the input until a checkpoint covers so many rows, and then stops with the windows open."""
    with weir.start(flow, *STATE, *FOLLOW, *flags) as running:
        running.until(lambda: rows_committed(flow.parent) == rows)
        done = running.stop()
    assert done.code == 0, done.stderr
    return done


def test_the_input_passes_the_sizes_at_which_state_changes_its_form() -> None:
    """The other tests would still pass on a smaller input, but would no longer reach the code that they are for."""
    rows = large_keys.input_rows()
    assert len(large_keys.by_key(rows[:5000])["hot"]) > 2100
    assert len(large_keys.by_key(large_keys.latest(rows))["hot"]) > 2100
    assert max(row["rank"] for row in large_keys.window_tops(rows)) > 2048
    assert max(row["rank"] for row in large_keys.tied_tops(rows)) > 2048
    assert max(row["kinds"] for row in large_keys.running_over(rows)) > 200
    assert max(row["kinds"] for row in large_keys.unexpired_summaries(rows)) > 64
    # The pauses of the largest key are 40 seconds apart, so a session with this many rows was merged from two.
    assert max(row["n"] for row in large_keys.session_summaries(rows) if row["k"] == "hot") > 600
    assert "retired" not in large_keys.unexpired(rows, ttl=20)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("name", CASES)
def test_one_run(tmp_path: Path, name: str, settings: str) -> None:
    append_input(tmp_path, 0, ROWS)
    done = weir.succeed(CASES[name].write(tmp_path), *SETTINGS[settings])
    CASES[name].check(tmp_path)
    if settings.endswith("small batches"):
        assert ("now goes to disk" in done.raw_stderr) == settings.startswith("spilled")


@pytest.mark.parametrize("flags", [IN_MEMORY, SPILLED], ids=["in memory", "spilled"])
@pytest.mark.parametrize("name", TABLES)
def test_a_final_table(tmp_path: Path, name: str, flags: list[str]) -> None:
    case = replace(TABLES[name], emit="final")
    append_input(tmp_path, 0, ROWS)
    weir.succeed(case.write(tmp_path), *flags)
    case.check(tmp_path)


@pytest.mark.parametrize("name", CASES)
def test_runs_that_go_on_from_each_other_with_other_memory_and_an_edit(tmp_path: Path, name: str) -> None:
    """The large keys are read back from the journal by the second run, and from RocksDB by the third."""
    case = CASES[name]
    append_input(tmp_path, 0, 5000)
    run_until(case.write(tmp_path), 5000, *IN_MEMORY)
    append_input(tmp_path, 5000, 6000)
    run_until(case.write(tmp_path), 6000, *SPILLED)

    # The new pipeline comes first, so the stages that are kept have other places in the plan.
    added = 'rows | keyBy k | running added = count_distinct(i) | filter added == 100 | sink file("added.jsonl")'
    append_input(tmp_path, 6000, ROWS)
    weir.succeed(case.write(tmp_path, more=added), *STATE, *IN_MEMORY)
    case.check(tmp_path)
    assert "hot" in [row["k"] for row in weir.read_rows(tmp_path / "added.jsonl")]


@pytest.mark.parametrize("name", ["reduce", "topN", "topN with ties", "reduce of a table", "long topN of a table"])
def test_a_spilled_final_table_can_go_on_as_changes(tmp_path: Path, name: str) -> None:
    """A final table may leave partial results on disk. Its changes need whole ones."""
    changes, final = TABLES[name], replace(TABLES[name], emit="final")
    append_input(tmp_path, 0, 6000)
    run_until(final.write(tmp_path), 6000, *SPILLED)
    append_input(tmp_path, 6000, ROWS)
    weir.succeed(changes.write(tmp_path), *STATE, *SPILLED)
    changes.check(tmp_path)


def test_a_ranking_is_rebuilt_from_a_spilled_table_when_its_length_is_edited(tmp_path: Path) -> None:
    append_input(tmp_path, 0, 6000)
    run_until(replace(TABLES["short topN of a table"], emit="final").write(tmp_path), 6000, *SPILLED)
    append_input(tmp_path, 6000, ROWS)
    longer = TABLES["long topN of a table"]
    weir.succeed(longer.write(tmp_path), *STATE, *SPILLED)
    longer.check(tmp_path)


@pytest.mark.parametrize("name", CASES)
def test_kills_with_state_spilled_lose_and_double_nothing(tmp_path: Path, name: str) -> None:
    """Each run is given two more pieces of input, and is killed soon after it has committed the first of them."""
    case, rng = CASES[name], Random(name)
    flow = case.write(tmp_path)
    append_input(tmp_path, 0, 2 * PIECE)
    for start in range(2 * PIECE, ROWS, 2 * PIECE):
        append_input(tmp_path, start, start + 2 * PIECE)
        memory, threads = rng.choice(["1B", "16KiB", "64KiB"]), rng.choice([1, 2, 3])
        flags = weir.settings(f"state.memory={memory}", f"threads={threads}", "batch.rows=500")
        with weir.start(flow, *STATE, *FOLLOW, *flags) as running:
            running.until(lambda start=start: rows_committed(tmp_path) > start)
            time.sleep(rng.random() * 0.03)
            assert running.stop(signal.SIGKILL).code == -signal.SIGKILL
    weir.succeed(flow, *STATE, *SPILLED)
    case.check(tmp_path)
