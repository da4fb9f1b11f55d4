"""The ways in which many small keys go to disk: as partial results, through a cache, and as whole SST files."""

import signal
import time
from collections import defaultdict
from pathlib import Path
from random import Random

import pytest

from tests.support import weir
from tests.support.large_keys import assert_same_rows
from tests.support.stateful import OFTEN, STEPS, crash
from tests.support.stored_samples import manifest

STATE = ["--state", "state"]
SOURCE = 'source file("*.csv") { k: int, x: int, ts: timestamp(unit: s) }'
# `first` and `last` show whether partial results are merged in the order in which they were made.
SUMMARY = "reduce n = count(), total = sum(x), low = min(x), earliest = first(x), latest = last(x)"
FOLLOWED = SOURCE.replace('"*.csv"', '"*.csv", follow: true')
FINAL = f'keyBy k | {SUMMARY} | sink file("final.jsonl", emit: final)'
TIGHT = weir.settings("state.memory=64KiB", "batch.rows=2000")

Pairs = list[tuple[int, int]]


def write_pairs(folder: Path, number: int, count: int, keys: int) -> Pairs:
    """A third of the rows go to a hundred keys, which a cache should keep. The others come in no order."""
    rng = Random(number)
    pairs = [(rng.randrange(100 if i % 3 == 0 else keys), rng.randrange(1000)) for i in range(count)]
    (folder / f"{number}.csv").write_text("k,x,ts\n" + "".join(f"{k},{x},{number}\n" for k, x in pairs))
    return pairs


def summaries(pairs: Pairs) -> list[weir.Row]:
    groups = defaultdict(list)
    for k, x in pairs:
        groups[k].append(x)
    return [
        {"k": k, "n": len(xs), "total": sum(xs), "low": min(xs), "earliest": xs[0], "latest": xs[-1]}
        for k, xs in groups.items()
    ]


def summary_flow(folder: Path, emit: str) -> Path:
    return weir.write_flow(folder, f'{SOURCE} | keyBy k | {SUMMARY} | sink file("{emit}.jsonl", emit: {emit})')


def written(folder: Path, emit: str) -> list[weir.Row]:
    rows = weir.read_rows(folder / f"{emit}.jsonl")
    return rows if emit == "final" else weir.table(rows, "k")


def has_partial_runs(folder: Path) -> bool:
    is_stored = (folder / "state/checkpoint").exists()
    return is_stored and any("partial_runs" in shard for shard in manifest(folder)["cold"])


def leave_partial_runs(folder: Path, stages: str) -> Pairs:
    """Kills a run that has committed partial results. It follows its files, so no end of input merges them first."""
    pairs = write_pairs(folder, 1, 12_000, keys=6000)
    with weir.start(weir.write_flow(folder, f"{FOLLOWED} | {stages}"), *STATE, *TIGHT, *OFTEN) as running:
        running.until(lambda: has_partial_runs(folder))
        running.stop(signal.SIGKILL)
    assert has_partial_runs(folder)
    return pairs


@pytest.mark.parametrize("memory", ["64KiB", "100MiB"])
@pytest.mark.parametrize("emit", ["final", "changes"])
def test_a_later_run_merges_the_partial_results_of_a_final_table(tmp_path: Path, emit: str, memory: str) -> None:
    pairs = leave_partial_runs(tmp_path, FINAL) + write_pairs(tmp_path, 2, 6000, keys=8000)
    weir.succeed(summary_flow(tmp_path, emit), *STATE, *weir.settings(f"state.memory={memory}", "batch.rows=2000"))
    assert_same_rows(written(tmp_path, emit), summaries(pairs))


def test_a_later_run_merges_the_partial_results_of_an_open_window(tmp_path: Path) -> None:
    stages = f"""watermark ts | keyBy k | window tumble(ts, 1h) | {SUMMARY}
        | select k, n, total, low, earliest, latest | sink file("out.jsonl")"""
    pairs = leave_partial_runs(tmp_path, stages) + write_pairs(tmp_path, 2, 6000, keys=8000)
    weir.succeed(weir.write_flow(tmp_path, f"{SOURCE} | {stages}"), *STATE, *TIGHT)
    assert_same_rows(weir.read_rows(tmp_path / "out.jsonl"), summaries(pairs))


@pytest.mark.parametrize("step", [step for step in STEPS if step != "uploaded"])
def test_a_crash_merges_no_partial_result_twice(tmp_path: Path, step: str) -> None:
    pairs = leave_partial_runs(tmp_path, FINAL)
    flow = summary_flow(tmp_path, "final")
    crash(flow, f"{step}:1", *STATE, *TIGHT, "--set", "checkpoint.every=1h")
    pairs += write_pairs(tmp_path, 2, 2000, keys=8000)
    weir.succeed(flow, *STATE, *TIGHT)
    assert_same_rows(written(tmp_path, "final"), summaries(pairs))


def test_the_state_command_prints_each_key_once_though_it_has_several_partial_results(tmp_path: Path) -> None:
    pairs = write_pairs(tmp_path, 1, 12_000, keys=6000)
    text = f"""let rows = {FOLLOWED}
        rows | {FINAL}
        rows | running seen = count() | filter seen == {len(pairs)} | sink file("done.jsonl")"""
    with weir.start(weir.write_flow(tmp_path, text), *STATE, *TIGHT, *OFTEN) as running:
        running.until(lambda: weir.read_rows(tmp_path / "done.jsonl"))
        assert running.stop().code == 0
    assert has_partial_runs(tmp_path)
    [slot] = [stage["slot"] for stage in manifest(tmp_path)["stages"] if stage["label"].startswith("`reduce")]
    done = weir.command("state", "state", "--stage", str(slot), "--flow", "test.flow", cwd=tmp_path)
    assert done.code == 0, done.stderr
    assert_same_rows(done.rows, summaries(pairs))


@pytest.mark.parametrize("emit", ["final", "changes"])
def test_evictions_large_enough_to_be_written_as_files(tmp_path: Path, emit: str) -> None:
    """An eviction of 2 MiB or more is handed to RocksDB as finished files. The second run overwrites keys in those."""
    flow, pairs = summary_flow(tmp_path, emit), []
    # Each worker writes its own share of an eviction, so with more threads no share would be that large.
    flags = weir.settings("state.memory=3MiB", "batch.rows=60000", "threads=1")
    for number in (1, 2):
        pairs += write_pairs(tmp_path, number, 120_000, keys=120_000)
        weir.succeed(flow, *STATE, *flags)
        # RocksDB marks a file that was made outside it. Once there are more files, a compaction may rewrite them all.
        if number == 1:
            assert any(b"external_sst_file" in path.read_bytes() for path in tmp_path.glob("state/spill-*/*.sst"))
    assert_same_rows(written(tmp_path, emit), summaries(pairs))


def test_keys_that_stay_in_the_cache_are_stored_by_each_checkpoint(tmp_path: Path) -> None:
    """A re-used key is not evicted, so only the checkpoint takes its latest value to disk."""
    flow, pairs = summary_flow(tmp_path, "changes"), []
    for number in (1, 2, 3):
        pairs += write_pairs(tmp_path, number, 15_000, keys=30_000)
        done = weir.succeed(flow, *STATE, *weir.settings("state.memory=1MiB", "batch.rows=1000"))
        assert_same_rows(written(tmp_path, "changes"), summaries(pairs))
    assert "now goes to disk" in done.raw_stderr


def test_partial_results_follow_the_keys_and_not_the_rows(tmp_path: Path) -> None:
    """Every batch writes most keys again. The budget alone would let each have forty partial results."""
    keys = 150_000
    text = f"""source generate(sales, rows: {60 * keys}, keys: {keys}) | keyBy user_id
        | window tumble(ts, 10000d) | reduce n = count() | sink discard()"""
    flags = weir.settings("state.memory=4MiB", "memory=1GiB", f"batch.rows={keys}", "checkpoint.every=10ms")
    most = 0
    with weir.start(weir.write_flow(tmp_path, text), *STATE, *flags) as running:
        while running.process.poll() is None:
            if has_partial_runs(tmp_path):
                shards = manifest(tmp_path)["cold"]
                most = max(most, sum(shard.get("partial_runs", {"entries": 0})["entries"] for shard in shards))
            time.sleep(0.02)
        assert running.finish().code == 0
    assert keys < most < 15 * keys


def test_a_window_of_many_wide_keys_on_disk_closes_in_parts(tmp_path: Path) -> None:
    """Each shard has more timers of one time than are read at once."""
    keys = 20_000
    rows = [{"k": k, "ts": k % 60, "text": f"{k:x}" * 10} for k in range(keys)]
    (tmp_path / "in.jsonl").write_text(weir.as_lines(rows))
    text = """source file("in.jsonl") { k: int, ts: timestamp(unit: s), text: string }
        | watermark ts - 1h | keyBy k | window hop(ts, 2m, every: 1m) | reduce wide = max(repeat(text, 400))
        | select k, size = length(wide)"""
    done = weir.succeed(weir.write_flow(tmp_path, text), *weir.settings("state.memory=1MiB", "batch.rows=2000"))
    assert_same_rows(done.rows, [{"k": row["k"], "size": 400 * len(row["text"])} for row in rows] * 2)
