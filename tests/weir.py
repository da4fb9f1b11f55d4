"""Runs the binary that the `WEIR` environment variable names."""

import json
import os
import subprocess
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Run:
    code: int
    stdout: str
    stderr: str

    @property
    def rows(self) -> list[dict[str, Any]]:
        return json_lines(self.stdout)


def binary() -> Path:
    name = os.environ.get("WEIR")
    if not name:
        raise RuntimeError("set WEIR to the binary to test, such as target/release/weir")
    if not Path(name).is_file():
        raise RuntimeError(f"WEIR is {name}, which is not a file")
    return Path(name).resolve()


def json_lines(text: str) -> list[dict[str, Any]]:
    """Reads fractions as `Decimal`, so that money is compared exactly."""
    return [json.loads(line, parse_float=Decimal) for line in text.split("\n") if line.strip()]


def command(*args: str | Path, cwd: Path | None = None, stdin: str = "", timeout: float = 60) -> Run:
    done = subprocess.run(
        [binary(), *args], cwd=cwd, input=stdin, capture_output=True, encoding="utf-8", timeout=timeout, check=False
    )
    return Run(done.returncode, done.stdout, done.stderr)


def run(flow: Path, *flags: str | Path, timeout: float = 60) -> Run:
    """Runs a flow file from its own folder, so relative paths in `flags` land beside it."""
    return command("run", flow.name, *flags, cwd=flow.parent, timeout=timeout)
