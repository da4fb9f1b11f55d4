"""`checkpoint.to`: a run outlives its state folder, through a folder or through an S3 store on loopback."""

import shutil
import subprocess
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

import weir
from services import service
from stateful import KINDS, OFTEN, STEPS, TRICKLE, crash

KEY, SECRET = "weir", "weir-secret"
TOTAL = 'source file("*.csv") { k: int, x: int } | keyBy k | reduce total = sum(x) | reduce all = sum(total)'


@dataclass(frozen=True)
class Store:
    url: str
    endpoint: str | None = None
    secret: str = SECRET

    @property
    def flags(self) -> list[str]:
        return ["--state", "state", "--set", f"checkpoint.to={self.url}"]

    @property
    def env(self) -> dict[str, str]:
        """S3 always gets an endpoint and keys, so that no cloud address is ever tried."""
        if not self.endpoint:
            assert self.url.startswith("file://")
            return {}
        return {
            "AWS_ENDPOINT": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_ALLOW_HTTP": "true",
            "NO_PROXY": "127.0.0.1",
        }

    def run(self, flow: Path, *flags: str) -> weir.Run:
        return weir.succeed(flow, *self.flags, *flags, env=self.env)

    def objects(self) -> dict[tuple[str, str], int]:
        """The size of each object, by its name and a mark of the upload that made it."""
        if not self.endpoint:
            files = [path for path in Path(self.url.removeprefix("file://")).rglob("*") if path.is_file()]
            return {(str(path), str(path.stat().st_mtime_ns)): path.stat().st_size for path in files}
        curl = ["curl", "-q", "-fsS", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"]
        curl += ["--user", f"{KEY}:{SECRET}", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        address = f"{self.endpoint}/weir?list-type=2&prefix={self.url.removeprefix('s3://weir/')}"
        listing = ElementTree.fromstring(subprocess.check_output([*curl, address], timeout=60))
        return {
            (entry.findtext("{*}Key", ""), entry.findtext("{*}ETag", "")): int(entry.findtext("{*}Size", ""))
            for entry in listing.findall("{*}Contents")
        }


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with service("s3", tmp_path_factory.mktemp("s3")) as address:
        yield address


@pytest.fixture
def s3(endpoint: str) -> Store:
    return Store(f"s3://weir/{uuid.uuid4().hex}", endpoint)


@pytest.fixture(params=["file", "s3"])
def store(request: pytest.FixtureRequest, tmp_path: Path) -> Store:
    return request.getfixturevalue("s3") if request.param == "s3" else Store(f"file://{tmp_path}/remote")


def add_file(folder: Path, keys: int) -> None:
    number = len(list(folder.glob("*.csv")))
    (folder / f"{number:02}.csv").write_text("k,x\n" + "".join(f"{k},1\n" for k in range(keys)))


@pytest.mark.parametrize("memory", ["100MiB", "1B"])
def test_an_empty_folder_is_restored(tmp_path: Path, store: Store, memory: str) -> None:
    flow = weir.write_flow(tmp_path, TOTAL)
    for runs in (1, 2, 3):
        add_file(tmp_path, 1000)
        done, stats = weir.measure(flow, *store.flags, "--set", f"state.memory={memory}", env=store.env)
        assert (done.rows, stats["rows_in"]) == ([{"all": 1000 * runs}], 1000)
        shutil.rmtree(tmp_path / "state")


@pytest.mark.parametrize("memory", ["100MiB", "256KiB"])
def test_only_what_changed_is_uploaded(tmp_path: Path, store: Store, memory: str) -> None:
    flow = weir.write_flow(tmp_path, TOTAL)
    add_file(tmp_path, 200_000)
    store.run(flow, "--set", f"state.memory={memory}")
    before = store.objects()
    add_file(tmp_path, 10)
    assert store.run(flow, "--set", f"state.memory={memory}").rows == [{"all": 200_010}]
    uploaded = sum(size for name, size in store.objects().items() if name not in before)
    assert 0 < uploaded < sum(before.values()) / 4


def test_old_checkpoints_are_pruned(tmp_path: Path, store: Store) -> None:
    flow, sizes = weir.write_flow(tmp_path, TOTAL), []
    for _ in range(16):
        add_file(tmp_path, 50_000)
        store.run(flow)
        sizes.append(sum(store.objects().values()))
    assert min(sizes[8:]) < 6 * sizes[0], sizes
    shutil.rmtree(tmp_path / "state")
    assert store.run(flow).rows == [{"all": 16 * 50_000}]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("loses_folder", [True, False], ids=["folder lost", "folder kept"])
def test_a_crash_at_each_step(tmp_path: Path, store: Store, step: str, loses_folder: bool) -> None:
    kind = KINDS["running"]
    want, flow = kind.undisturbed(tmp_path / "unbroken"), kind.write(tmp_path)
    for memory in ("100MiB", "1B"):
        slowly = [*TRICKLE, "--set", f"state.memory={memory}"]
        crash(flow, f"{step}:2", *store.flags, *OFTEN, *slowly, env=store.env)
        if loses_folder:
            shutil.rmtree(tmp_path / "state")
    store.run(flow)
    assert kind.result(tmp_path) == want


def test_output_that_was_not_uploaded_is_not_published(tmp_path: Path, store: Store) -> None:
    flow = weir.write_flow(tmp_path, 'source file("*.csv") { k: int } | sink file("out.jsonl")')
    add_file(tmp_path, 3)
    crash(flow, "committed:2", *store.flags, "--set", "checkpoint.every=1h", env=store.env)
    assert weir.read_rows(tmp_path / "out.jsonl") == []

    # The folder has the output but the store has not, so recovery must upload it before it publishes.
    crash(flow, "published:1", *store.flags, env=store.env)
    shutil.rmtree(tmp_path / "state")
    _, stats = weir.measure(flow, *store.flags, env=store.env)
    assert weir.read_rows(tmp_path / "out.jsonl") == [{"k": 0}, {"k": 1}, {"k": 2}]
    assert stats["rows_in"] == 0


def test_a_store_that_refuses_stops_the_run_before_any_output(tmp_path: Path, s3: Store) -> None:
    store = replace(s3, secret="not-the-secret")
    done = weir.run(KINDS["stateless"].write(tmp_path), *store.flags, env=store.env)
    assert done.code == 1, done.stderr
    assert store.secret not in done.stderr
    assert weir.read_rows(tmp_path / "out.jsonl") == []


def test_a_store_that_has_lost_a_file_is_an_error(tmp_path: Path) -> None:
    store, flow = Store(f"file://{tmp_path}/remote"), weir.write_flow(tmp_path, TOTAL)
    add_file(tmp_path, 5000)
    store.run(flow)
    shutil.rmtree(tmp_path / "state")
    (largest, _), _ = max(store.objects().items(), key=lambda entry: entry[1])
    Path(largest).unlink()
    for _ in range(2):
        done = weir.run(flow, *store.flags)
        assert (done.code, done.stdout) == (1, ""), done.stderr
