"""State that an earlier weir stored still opens, whole.

Each folder of `samples/` was left by a crash after the first half of the input, with output still unpublished. It is
never made again: a new format version gets a new folder, from
`python -m tests.state.test_stored_samples FOLDER MEMORY`. With a `state.memory` of 4KiB every stage has shards in
RocksDB, and with 100KiB most are in the journal.
`version-1-corrected` was instead stopped by a signal, after batches of one row, which is how its values went wrong.

The flow of `version-2-large` and of version 3 also has keys that are too large for one entry. Version 2 kept each in
one all the same, and version 3 keeps their rows in ordered tables. `version-2-large` was stored with 400KiB, and
`version-3` with 100MiB, so that all of it is in the journal.

`version-3-joins` has a flow of its own, with what joins and patterns store. It was stored with 100KiB.

The samples of version 4 have the flows of version 3. `version-4` was stored with 100KiB, as was `version-4-joins`.

`version-5` has only what that version added, and was stored with 100KiB.
"""

import shutil
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support import weir
from tests.support.stateful import STEPS, crash
from tests.support.stored_samples import ROWS, STORED, follow, manifest, results, write_input

STATE = ["--state", "state", "--set", "checkpoint.every=10ms"]
# The id of a state table is its stage's slot times this, plus the table's number within the stage.
TABLES_PER_STAGE = 4
OVERFLOW_TABLE = 2
RANK_INDEX_TABLE = 3


def write_whole_input(folder: Path) -> None:
    write_input(folder, ROWS)
    weir.append(folder / "in.csv", "end,0,0,300\n")


def run_to_the_end(folder: Path, *flags: str) -> None:
    done = follow(folder, [*STATE, *flags])
    assert (done.code, "has changed" in done.stderr) == (0, False), done.stderr


@cache
def unbroken_results(sample: str) -> dict[str, object]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(STORED / sample / "all.flow", folder)
        write_whole_input(folder)
        run_to_the_end(folder)
        assert all(results(folder).values())
        return results(folder)


@pytest.mark.parametrize("memory", ["100MiB", "4KiB"])
@pytest.mark.parametrize("sample", sorted(path.name for path in STORED.iterdir()))
def test_a_stored_sample_goes_on_to_an_unbroken_run_s_results(tmp_path: Path, sample: str, memory: str) -> None:
    resumed = shutil.copytree(STORED / sample, tmp_path / "resumed")
    write_whole_input(resumed)
    run_to_the_end(resumed, "--stats", "stats.json", "--set", f"state.memory={memory}")
    assert f'"rows_in": {ROWS // 2 + 1},' in (resumed / "stats.json").read_text().splitlines()[1]
    assert results(resumed) == unbroken_results(sample)
    assert manifest(resumed)["version"] == 5


@pytest.mark.parametrize("step", [step for step in STEPS if step != "uploaded"])
def test_the_upgrade_from_version_2_survives_a_crash_at_each_step(tmp_path: Path, step: str) -> None:
    """The first crash falls in the first checkpoint of the new version, and the second in the recovery from that."""
    resumed = shutil.copytree(STORED / "version-2-large", tmp_path / "resumed")
    # With this much memory, the upgrade writes both to the journal and to RocksDB.
    flags = weir.settings("state.memory=400KiB")
    write_whole_input(resumed)
    crash(resumed / "all.flow", f"{step}:1", *STATE, *flags)
    assert manifest(resumed)["version"] == (2 if step in ("written", "synced") else 5)
    crash(resumed / "all.flow", f"{step}:1", *STATE, *flags)
    run_to_the_end(resumed, *flags)
    assert results(resumed) == unbroken_results("version-2-large")


@pytest.mark.parametrize("sample", sorted(path.name for path in STORED.glob("*-spilled")))
def test_a_spilled_sample_has_shards_of_every_stage_with_keys_in_rocksdb(sample: str) -> None:
    stored = manifest(STORED / sample)
    keyed = {stage["slot"] for stage in stored["stages"] if stage.get("keys")}
    filled = [shard for shard in stored["cold"] if shard["entries"] or "partial_runs" in shard]
    assert keyed
    assert keyed <= {shard["table"] // TABLES_PER_STAGE for shard in filled}


@pytest.mark.parametrize(
    ("label", "table"),
    [
        ("in_session = count_distinct", OVERFLOW_TABLE),
        ("in_hop = count_distinct", OVERFLOW_TABLE),
        ("in_cumulate = count_distinct", OVERFLOW_TABLE),
        ("alive = count_distinct", OVERFLOW_TABLE),
        ("so_far = count_distinct", OVERFLOW_TABLE),
        ("in_frame = count_distinct", OVERFLOW_TABLE),
        ("topN 2100", OVERFLOW_TABLE),
        ("reorder", OVERFLOW_TABLE),
        ("sink file", OVERFLOW_TABLE),
        ("oldest = min", RANK_INDEX_TABLE),
    ],
)
def test_the_spilled_sample_of_version_3_has_rows_in_each_kind_of_ordered_table(label: str, table: int) -> None:
    stored = manifest(STORED / "version-3-spilled")
    tables = {stage["slot"] * TABLES_PER_STAGE + table for stage in stored["stages"] if label in stage["label"]}
    assert tables & {shard["table"] for shard in stored["cold"] if shard["entries"]}


def test_the_spilled_sample_of_version_3_has_partial_runs() -> None:
    assert any("partial_runs" in shard for shard in manifest(STORED / "version-3-spilled")["cold"])


def test_a_stage_that_an_upgrade_rebuilds_can_be_read_before_it(tmp_path: Path) -> None:
    sample = shutil.copytree(STORED / "version-1", tmp_path / "sample")
    write_input(sample, ROWS // 2)
    done = weir.command("state", "state", "--stage", "7", "--flow", "all.flow", cwd=sample)
    assert [row["rank"] for row in done.rows] == [1, 2, 3], done.stderr


def store_sample(folder: Path, memory: str) -> None:
    """`folder` has `all.flow` in it."""
    write_input(folder, ROWS // 2)
    # Partial results and refills come about only if there are several batches.
    flags = ["--state", "state", *weir.settings("checkpoint.every=5s", "batch.rows=30", f"state.memory={memory}")]
    crash(folder / "all.flow", "committed:2", *flags)
    shutil.rmtree(folder / "state/rocksdb-work", ignore_errors=True)
    (folder / "in.csv").unlink()


if __name__ == "__main__":
    store_sample(Path(sys.argv[1]).absolute(), sys.argv[2])
