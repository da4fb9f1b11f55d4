"""State that an earlier weir stored still opens, whole.

Each folder of `samples/` was left by a crash after the first half of the input, with output still unpublished. It is
never made again: a new format version gets a new folder, from
`python -m tests.state.test_stored_samples FOLDER MEMORY`. With a `state.memory` of 4KiB every stage has shards in
RocksDB, and with 100KiB most are in the journal.
`version-1-corrected` was instead stopped by a signal, after batches of one row, which is how its values went wrong.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.stateful import crash
from tests.support.stored_samples import ROWS, STORED, follow, results, write_input


@pytest.mark.parametrize("sample", sorted(path.name for path in STORED.iterdir()))
def test_a_stored_sample_goes_on_to_an_unbroken_run_s_results(tmp_path: Path, sample: str) -> None:
    resumed, unbroken = shutil.copytree(STORED / sample, tmp_path / "resumed"), tmp_path / "unbroken"
    unbroken.mkdir()
    shutil.copy(resumed / "all.flow", unbroken)
    for folder in (resumed, unbroken):
        write_input(folder, ROWS)
        weir.append(folder / "in.csv", "end,0,0,300\n")
        done = follow(folder, ["--state", "state", "--set", "checkpoint.every=10ms", "--stats", "stats.json"])
        assert (done.code, "has changed" in done.stderr) == (0, False), done.stderr
    assert f'"rows_in": {ROWS // 2 + 1},' in (resumed / "stats.json").read_text().splitlines()[1]
    assert all(results(unbroken).values())
    assert results(resumed) == results(unbroken)


@pytest.mark.parametrize("sample", sorted(path.name for path in STORED.glob("*-spilled")))
def test_a_spilled_sample_has_shards_of_every_stage_with_keys_in_rocksdb(sample: str) -> None:
    manifest = json.loads((STORED / sample / "state/checkpoint").read_text().partition("\n")[2])
    keyed = {stage["slot"] for stage in manifest["stages"] if stage.get("keys")}
    assert keyed
    assert keyed <= {shard["table"] // 4 for shard in manifest["cold"] if shard["entries"]}


def test_a_stage_that_an_upgrade_rebuilds_can_be_read_before_it(tmp_path: Path) -> None:
    sample = shutil.copytree(STORED / "version-1", tmp_path / "sample")
    write_input(sample, ROWS // 2)
    done = weir.command("state", "state", "--stage", "7", "--flow", "all.flow", cwd=sample)
    assert [row["rank"] for row in done.rows] == [1, 2, 3], done.stderr


def store_sample(folder: Path, memory: str) -> None:
    """`folder` has `all.flow` in it."""
    write_input(folder, ROWS // 2)
    flags = ["--state", "state", *weir.settings("checkpoint.every=1s", f"state.memory={memory}")]
    crash(folder / "all.flow", "committed:2", *flags)
    shutil.rmtree(folder / "state/rocksdb-work", ignore_errors=True)
    (folder / "in.csv").unlink()


if __name__ == "__main__":
    store_sample(Path(sys.argv[1]).absolute(), sys.argv[2])
