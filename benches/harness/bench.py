"""What a section is given: the binary, the size of the run, and its folders."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
# The same folder as in scripts/lib.sh.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "weir")
CORES = len(os.sched_getaffinity(0))


class BenchError(Exception):
    """A program failed or gave a wrong answer, so there is nothing to time."""


@dataclass(frozen=True)
class Bench:
    weir: Path
    quick: bool
    # Inputs are kept here between runs.
    data: Path
    # A section adds the peers that it used, for the report.
    versions: dict[str, str] = field(default_factory=dict)

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    @property
    def repeats(self) -> int:
        return self.size(3, 1)


def say(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        raise BenchError(f"{what}: got {str(got)[:500]}, expected {str(want)[:500]}")


def chosen(names: Collection[str]) -> list[str]:
    """The names that the regular expression in the environment variable `BENCH_FLOWS` finds, or all if it is unset."""
    pattern = os.environ.get("BENCH_FLOWS", "")
    try:
        found = [name for name in names if re.search(pattern, name)]
    except re.error as error:
        raise BenchError(f"BENCH_FLOWS is not a regular expression: {error}") from error
    if not found:
        raise BenchError(f"BENCH_FLOWS matches none of the flows: {', '.join(names)}")
    return found


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder under the cache, since the system's may be held in memory."""
    parent = CACHE / "bench" / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)


def once(path: Path, make: Callable[[Path], object]) -> Path:
    """Has `make` write a file or folder unless `path` exists. An interrupted attempt never gets that name."""
    if not path.exists():
        say(f"making {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            make(draft)
            shutil.move(draft, path)
        # Otherwise the kernel writes it back during the first timed runs.
        os.sync()
    return path
