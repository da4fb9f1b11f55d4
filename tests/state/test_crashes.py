"""However weir dies, the same command goes on to the result of an unbroken run.

`WEIR_KILLS` sets the total number of kills. Their settings and delays are seeded; where they land is up to the machine.
"""

import gzip
import math
import os
import signal
import time
from pathlib import Path
from random import Random

import pytest

from tests.support import weir
from tests.support.stateful import KINDS, OFTEN, PACED, STEPS, TRICKLE, crash

STATE = ["--state", "state", *OFTEN]
KILLS_EACH = math.ceil(int(os.environ.get("WEIR_KILLS", "120")) / (len(KINDS) + 1))


def random_settings(rng: Random) -> list[str]:
    memory = rng.choice(["100MiB", "100MiB", "16KiB", "1B"])
    return weir.settings(f"threads={rng.choice([1, 2, 3, 8])}", f"state.memory={memory}")


def kill_once(flow: Path, rng: Random, *flags: str) -> bool:
    """Whether the kill came before the run's end. Most wait for a checkpoint, so that a slow machine gets on too."""
    checkpoint = flow.parent / "state/checkpoint"

    def stored() -> bytes:
        return checkpoint.read_bytes() if checkpoint.exists() else b""

    during_start, delay, before = rng.random() < 0.2, rng.random(), stored()
    with weir.start(flow, *STATE, *random_settings(rng), *flags) as running:
        running.until(lambda: during_start or stored() != before or running.process.poll() is not None)
        time.sleep(delay * (0.03 if during_start else 0.15))
        done = running.stop(signal.SIGKILL)
    assert done.code in (0, -signal.SIGKILL), done.stderr
    return done.code != 0


@pytest.mark.parametrize("step", [step for step in STEPS if step != "uploaded"])
@pytest.mark.parametrize(("nth", "memory"), [(1, "100MiB"), (2, "100MiB"), (3, "100MiB"), (3, "1B")])
@pytest.mark.parametrize("name", ["running", "topN of a table"])
def test_a_crash_at_each_step_of_a_commit(tmp_path: Path, name: str, step: str, nth: int, memory: str) -> None:
    kind = KINDS[name]
    want, flow = kind.undisturbed(tmp_path / "unbroken"), kind.write(tmp_path)
    # The second crash falls in the recovery from the first.
    for point in (f"{step}:{nth}", f"{step}:1"):
        crash(flow, point, *STATE, *TRICKLE, "--set", f"state.memory={memory}")
        assert kind.key is not None or kind.result(tmp_path) <= want
    weir.succeed(flow, *STATE)
    assert kind.result(tmp_path) == want


@pytest.mark.parametrize("name", KINDS)
def test_kills_lose_and_double_nothing(tmp_path: Path, name: str) -> None:
    kind, rng, kills = KINDS[name], Random(name), 0
    want = kind.undisturbed(tmp_path / "unbroken")
    for attempt in range(KILLS_EACH * 3):
        flow = kind.write(tmp_path / str(attempt))
        while kills < KILLS_EACH and kill_once(flow, rng, *PACED):
            kills += 1
            assert kind.key is not None or kind.result(flow.parent) <= want
        weir.succeed(flow, *STATE, *random_settings(rng))
        assert kind.result(flow.parent) == want
        if kills == KILLS_EACH:
            break
    assert kills == KILLS_EACH


def test_kills_while_reading_files_keep_the_order_and_the_line_numbers(tmp_path: Path) -> None:
    cells = ["broken" if x % 1000 == 999 else str(x) for x in range(60_000)]
    (tmp_path / "a.csv").write_text("\n".join(["x", *cells[:30_000], ""]))
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress("\n".join(["x", *cells[30_000:], ""]).encode()))
    text = """source file("../*.csv*", format: csv) { x: int } | sink file("out.csv")
        rejects | sink file("rejects.jsonl")"""
    rng, kills = Random("files"), 0
    for attempt in range(KILLS_EACH * 10):
        flow = weir.write_flow(tmp_path / str(attempt), text)
        while kills < KILLS_EACH and kill_once(flow, rng, "--set", "batch.rows=5"):
            kills += 1
        weir.succeed(flow, *STATE)
        assert (flow.parent / "out.csv").read_text().split() == ["x", *(cell for cell in cells if cell != "broken")]
        assert [Path(row["origin"]).name for row in weir.read_rows(flow.parent / "rejects.jsonl")] == [
            f"{name}:{line}" for name in ("a.csv", "b.csv.gz") for line in range(1001, 30_002, 1000)
        ]
        if kills == KILLS_EACH:
            break
    assert kills == KILLS_EACH


def test_the_watermark_survives_a_kill(tmp_path: Path) -> None:
    text = """source file("in.csv", follow: true) { ts: timestamp(unit: s) }
        | watermark ts - 0s | window tumble(ts, 10s) | reduce n = count() | sink file("out.jsonl")
        rejects | select reason, raw | sink file("rejects.jsonl")"""
    flow, out = weir.write_flow(tmp_path, text), tmp_path / "out.jsonl"
    weir.append(tmp_path / "in.csv", "ts\n1\n100\n")
    with weir.start(flow, *STATE) as running:
        running.until(lambda: weir.read_rows(out))
        running.stop(signal.SIGKILL)

    # The window of 50 was never opened, so only the watermark can tell that it is closed.
    weir.append(tmp_path / "in.csv", "50\n101\n200\n")
    with weir.start(flow, *STATE) as running:
        running.until(lambda: len(weir.read_rows(out)) > 1)
        assert running.stop().code == 0
    assert [(row["window_start"], row["n"]) for row in weir.read_rows(out)] == [
        ("1970-01-01T00:00:00Z", 1),
        ("1970-01-01T00:01:40Z", 2),
    ]
    assert weir.read_rows(tmp_path / "rejects.jsonl") == [{"reason": "late", "raw": "50"}]
