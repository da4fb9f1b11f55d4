"""Real servers on loopback, through `scripts/service`. One that cannot start fails the test."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.paths import ROOT

SCRIPT = ROOT / "scripts/service"


def control(command: str, name: str, folder: Path, *arguments: str) -> str:
    """What `scripts/service COMMAND NAME` prints for the instance in `folder`."""
    done = subprocess.run(
        [SCRIPT, command, name, *arguments],
        env={**os.environ, "WEIR_SERVICE_DIR": str(folder)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        # The first start also installs.
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, f"scripts/service {command} {name} ended with {done.returncode}\n{done.stderr}"
    return done.stdout


@contextmanager
def service(name: str, folder: Path) -> Iterator[str]:
    """Gives the address of a new instance, which is removed when the block ends."""
    try:
        yield control("start", name, folder).splitlines()[-1]
    finally:
        control("stop", name, folder)


@contextmanager
def away(name: str, folder: Path) -> Iterator[None]:
    """Kills the instance, and starts it again when the block ends."""
    control("pause", name, folder)
    try:
        yield
    finally:
        control("start", name, folder)
