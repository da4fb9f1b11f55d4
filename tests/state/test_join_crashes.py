"""However weir dies in a join or a `match`, the same command goes on to the rows that a plain model gives."""

import re
import signal
import time
from pathlib import Path
from random import Random

import pytest

from tests.support import joins, weir
from tests.support.joins import KINDS, ROWS
from tests.support.stateful import OFTEN, STEPS

STATE = ["--state", "state", *OFTEN]
KILLS = 6
EACH_MEMORY = pytest.mark.parametrize("memory", ["100MiB", "1B"], ids=["in memory", "spilled"])


def random_settings(rng: Random, memory: str) -> list[str]:
    return weir.settings(f"threads={rng.choice([1, 2, 3, 8])}", f"state.memory={memory}")


def has_stored_all_input(folder: Path) -> bool:
    listing = weir.command("state", "state", cwd=folder).stdout
    offsets = re.findall(r"(\w+\.jsonl) at offset (\d+)", listing)
    is_begun = listing.count(" at offset ") >= listing.count("the position of") > 0
    return is_begun and all((folder / name).stat().st_size == int(offset) for name, offset in offsets)


@EACH_MEMORY
@pytest.mark.parametrize("name", KINDS)
def test_crashes_in_commits_change_neither_the_rows_nor_their_order(tmp_path: Path, name: str, memory: str) -> None:
    kind, rng = KINDS[name], Random(name + memory)
    for folder in (tmp_path / "unbroken", tmp_path):
        joins.write_files(folder)
        flow = weir.write_flow(folder, joins.file_head() + kind.text())
    weir.succeed(tmp_path / "unbroken" / flow.name)
    kind.assert_complete(tmp_path / "unbroken/out.jsonl")

    # Every first run reaches its second checkpoint. A later one may find that the input has ended, and take fewer.
    crashes = 0
    for step in rng.sample([step for step in STEPS if step != "uploaded"], 3):
        flags = [*random_settings(rng, memory), *weir.settings("checkpoint.every=1ms", "batch.rows=23")]
        done = weir.run(flow, "--state", "state", *flags, env={"WEIR_CRASH_AT": f"{step}:{3 if crashes else 2}"})
        assert done.code not in (1, 2, 101), done.stderr
        assert "panicked" not in done.stderr
        crashes += done.code != 0
        kind.assert_nothing_wrong_so_far(tmp_path / "out.jsonl")
    assert crashes

    weir.succeed(flow, *STATE, *random_settings(rng, memory))
    assert kind.result(tmp_path / "out.jsonl") == kind.result(tmp_path / "unbroken/out.jsonl")


@EACH_MEMORY
def test_kills_while_the_files_grow_lose_and_double_nothing(tmp_path: Path, memory: str) -> None:
    """One flow has every kind. Each run stores a part of the input, and is killed while it reads the next part."""
    rng, pipelines = Random(memory), "".join(kind.text(f"{name}.jsonl") for name, kind in KINDS.items())
    flow = weir.write_flow(tmp_path, joins.file_head("follow: true") + pipelines)
    for kill in range(KILLS):
        joins.write_files(tmp_path, ROWS * (2 * kill + 1) // (2 * KILLS + 1))
        with weir.start(flow, *STATE, *random_settings(rng, memory), "--set", "batch.rows=61") as running:
            running.until(lambda: has_stored_all_input(tmp_path), timeout=90)
            joins.write_files(tmp_path, ROWS * (2 * kill + 2) // (2 * KILLS + 1))
            time.sleep(rng.random() * 0.2)
            done = running.stop(signal.SIGKILL)
        assert done.code == -signal.SIGKILL, done.stderr
        if kill == 0:
            assert bool(re.search(weir.SPILL_WARNING, done.raw_stderr)) == (memory == "1B")
        for name, kind in KINDS.items():
            kind.assert_nothing_wrong_so_far(tmp_path / f"{name}.jsonl")

    joins.write_files(tmp_path)
    weir.succeed(weir.write_flow(tmp_path, joins.file_head() + pipelines), *STATE, *random_settings(rng, memory))
    for name, kind in KINDS.items():
        kind.assert_complete(tmp_path / f"{name}.jsonl")
