"""Runs weir as a whole process, start-up and exit included."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benches.harness import process
from benches.harness.bench import Bench, scratch


@dataclass(frozen=True)
class Run(process.Usage):
    # What `--stats` wrote.
    stats: dict[str, Any]

    @property
    def rate(self) -> float:
        """Millions of input rows a second."""
        return float(self.stats["rows_in"]) / self.seconds / 1e6


def command(bench: Bench, flow: str | Path, *settings: str, flags: process.Command = ()) -> list[str | Path]:
    """`flow` is a flow's text or its file, and each of `settings` is `name=value`."""
    source: Sequence[str | Path] = [flow] if isinstance(flow, Path) else ["-e", flow]
    return [bench.weir, "run", *source, *(word for setting in settings for word in ("--set", setting)), *flags]


def run(
    bench: Bench,
    flow: str | Path,
    *settings: str,
    flags: process.Command = (),
    checkpoints: bool = False,
    stdin: process.Stream = subprocess.DEVNULL,
    output: Path | None = None,
    timeout: float = process.TIMEOUT_SECONDS,
    env: Mapping[str, str] | None = None,
) -> Run:
    """`checkpoints` gives it a new `--state` folder. Standard output goes to the file `output`, or nowhere."""
    with scratch() as folder, (output or folder / "output").open("wb") as stdout:
        state: process.Command = ["--state", folder / "state"] if checkpoints else []
        words = command(bench, flow, *settings, flags=[*flags, *state, "--stats", folder / "stats.json"])
        variables = {"TMPDIR": str(folder), **(env or {})}
        with process.start(words, stdin, stdout if output else subprocess.DEVNULL, variables) as running:
            usage = running.wait(timeout)
        return Run(**vars(usage), stats=json.loads((folder / "stats.json").read_text()))


def rows(bench: Bench, flow: str | Path, *settings: str, flags: process.Command = ()) -> list[dict[str, Any]]:
    """A small answer, from a flow that writes JSON Lines to standard output."""
    text, _ = process.capture(command(bench, flow, *settings, flags=flags))
    return [json.loads(line) for line in text.splitlines()]
