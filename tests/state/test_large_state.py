"""State far over `state.memory` lives on disk, and the answers stay exact."""

from collections import Counter
from pathlib import Path
from random import Random

import pytest

from tests.support import weir
from tests.support.stateful import KINDS, crash

TIGHT = weir.settings("state.memory=256KiB", "batch.rows=20000")


def write_pairs(path: Path, pairs: list[tuple[int, int]]) -> None:
    path.write_text("k,x\n" + "".join(f"{k},{x}\n" for k, x in pairs))


def has_spilled(folder: Path) -> bool:
    return any(folder.glob("state/spill-*/*.sst"))


@pytest.mark.parametrize("name", [name for name in KINDS if name != "stateless"])
def test_every_stateful_stage_spills(tmp_path: Path, name: str) -> None:
    kind, size = KINDS[name], ["--param", "rows=15000", "--param", "keys=5000"]
    want, flow = kind.undisturbed(tmp_path / "roomy", *size), kind.write(tmp_path)
    flags = [*size, "--state", "state", *weir.settings("state.memory=4KiB", "batch.rows=1500", "checkpoint.every=1h")]
    # Closed windows leave nothing in a checkpoint, but a crash leaves RocksDB's own folder behind.
    crash(flow, "committed:2", *flags)
    assert (tmp_path / "state/rocksdb-work").is_dir()
    weir.succeed(flow, *flags)
    assert kind.result(tmp_path) == want


def test_many_keys_over_two_runs(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, 'source file("*.csv") { k: int, x: int } | keyBy k | reduce total = sum(x)')
    rng, totals = Random(1), Counter[int]()
    for name in ("1.csv", "2.csv"):
        pairs = [(rng.randrange(150_000), rng.randrange(1000)) for _ in range(150_000)]
        write_pairs(tmp_path / name, pairs)
        for k, x in pairs:
            totals[k] += x
        rows = weir.succeed(flow, "--state", "state", *TIGHT).rows
        assert sorted((row["k"], row["total"]) for row in rows) == sorted(totals.items())
        assert has_spilled(tmp_path)


def test_one_huge_key_s_distinct_set_over_two_runs(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, 'source file("*.csv") { k: int, x: int } | keyBy k | reduce n = count_distinct(x)')
    rng, seen = Random(2), set[int]()
    for name in ("1.csv", "2.csv"):
        values = [rng.randrange(300_000) for _ in range(200_000)]
        write_pairs(tmp_path / name, [(1, x) for x in values])
        seen.update(values)
        assert weir.succeed(flow, "--state", "state", *TIGHT).rows == [{"k": 1, "n": len(seen)}]
        assert has_spilled(tmp_path)


def test_without_a_state_folder_it_spills_to_a_temporary_one_and_removes_it(tmp_path: Path) -> None:
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    text = (
        "source stdin(format: csv) { k: int } | keyBy k | dedup first | reduce n = count() | sink stdout(emit: final)"
    )
    with weir.start(weir.write_flow(tmp_path, text), *TIGHT, env={"TMPDIR": str(scratch)}) as running:
        running.feed("k\n" + "".join(f"{k}\n" for k in range(100_000)) * 2)
        running.until(lambda: any(scratch.iterdir()))
        done = running.finish()
    assert (done.code, done.rows) == (0, [{"n": 100_000}]), done.stderr
    assert list(scratch.iterdir()) == []
