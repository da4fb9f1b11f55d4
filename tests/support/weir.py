"""Runs the binary that the `WEIR` environment variable names."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Variables = Mapping[str, str] | None

BUDGET_NOTICE = r"using up to \w+ of memory; `--set memory=SIZE` changes that"
SPILL_WARNING = r"state has outgrown its \w+ of memory, and now goes to disk"
LOOKUP_WARNING = r"the lookup of .+ is too large for memory, and is read from disk"
# A whole line of the log, as text or as JSON, that has one of those three messages.
MEMORY_NOTICE = re.compile(
    rf'^(warning: |\{{.*"message":")?({BUDGET_NOTICE}|{SPILL_WARNING}|{LOOKUP_WARNING}).*\n', re.MULTILINE
)


def without_memory_notices(log: str) -> str:
    """Drops what weir says of its memory. That depends on the machine and the settings, and few tests are about it."""
    return MEMORY_NOTICE.sub("", log)


@dataclass(frozen=True)
class Run:
    code: int
    stdout: str
    raw_stderr: str

    @property
    def stderr(self) -> str:
        return without_memory_notices(self.raw_stderr)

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


def environment(env: Variables = None) -> dict[str, str]:
    """Ours with `env` added, but never the user's own cloud keys."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | dict(env or {})


def command(
    *args: str | Path, cwd: Path | None = None, stdin: str = "", timeout: float = 60, env: Variables = None
) -> Run:
    done = subprocess.run(
        [binary(), *args],
        cwd=cwd,
        env=environment(env),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        check=False,
    )
    return Run(done.returncode, done.stdout, done.stderr)


def run(flow: Path, *flags: str | Path, stdin: str = "", timeout: float = 60, env: Variables = None) -> Run:
    """Runs a flow file from its own folder, so relative paths in `flags` land beside it."""
    return command("run", flow.name, *flags, cwd=flow.parent, stdin=stdin, timeout=timeout, env=env)


def succeed(flow: Path, *flags: str | Path, stdin: str = "", env: Variables = None) -> Run:
    done = run(flow, *flags, stdin=stdin, env=env)
    assert done.code == 0, f"exit {done.code}\n{done.stderr}"
    return done


def measure(flow: Path, *flags: str | Path, stdin: str = "", env: Variables = None) -> tuple[Run, Row]:
    """A run that succeeds, and what `--stats` says of it."""
    done = succeed(flow, *flags, "--stats", "stats.json", stdin=stdin, env=env)
    return done, json.loads((flow.parent / "stats.json").read_text(encoding="utf-8"))


def settings(*assignments: str) -> list[str]:
    return [part for assignment in assignments for part in ("--set", assignment)]


def write_flow(folder: Path, text: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    flow = folder / "test.flow"
    flow.write_text(text + "\n", encoding="utf-8")
    return flow


def as_lines(rows: Iterable[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(text)


def read_rows(path: Path) -> list[Row]:
    """The finished lines of a JSON Lines file that may be missing, or still being written."""
    finished = path.read_bytes().rpartition(b"\n")[0] if path.exists() else b""
    return json_lines(finished.decode())


def bag(rows: Iterable[Row]) -> Counter[str]:
    """For comparing rows in any order."""
    return Counter(map(repr, rows))


def table(changes: Iterable[Row], *key: str) -> list[Row]:
    """Replays `emit: changes` by key, and gives the rows in key order."""
    rows: dict[tuple[Any, ...], Row] = {}
    for change in changes:
        identity = tuple(change[name] for name in key)
        if change["_op"] == "upsert":
            rows[identity] = {name: value for name, value in change.items() if name != "_op"}
        else:
            assert change["_op"] == "delete", change
            assert rows.pop(identity, None) is not None, f"a delete of a row that is not there: {change}"
    return [rows[identity] for identity in sorted(rows)]


@dataclass(frozen=True)
class Running:
    process: subprocess.Popen[bytes]
    logs: Path

    @property
    def rows(self) -> list[Row]:
        return read_rows(self.logs / "stdout")

    @property
    def raw_stderr(self) -> str:
        return (self.logs / "stderr").read_text(encoding="utf-8", errors="replace")

    @property
    def stderr(self) -> str:
        return without_memory_notices(self.raw_stderr)

    def feed(self, text: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def until(self, condition: Callable[[], object], timeout: float = 30) -> None:
        """Polls, and fails if weir ends or the time runs out first."""
        deadline = time.monotonic() + timeout
        while True:
            code = self.process.poll()
            if condition():
                return
            assert code is None, f"weir ended with {code}\n{self.stderr}"
            assert time.monotonic() < deadline, f"still waiting; the last rows were {self.rows[-5:]}\n{self.stderr}"
            time.sleep(0.005)

    def finish(self) -> Run:
        """Closes standard input, and waits for the end."""
        self.process.communicate(timeout=60)
        return Run(self.process.returncode, (self.logs / "stdout").read_text(encoding="utf-8"), self.raw_stderr)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> Run:
        self.process.send_signal(how)
        self.process.wait(timeout=60)
        return self.finish()


@contextmanager
def spawn(flow: Path, *flags: str | Path, env: Variables = None, **streams: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Starts `weir run` on the given `stdin`, `stdout` and `stderr`, and kills it when the block ends."""
    arguments: list[str | Path] = [binary(), "run", flow.name, *flags]
    with subprocess.Popen(arguments, cwd=flow.parent, env=environment(env), **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def start(flow: Path, *flags: str | Path, env: Variables = None) -> Iterator[Running]:
    """Runs in the background, with its output in files, until the block ends."""
    with (
        tempfile.TemporaryDirectory() as logs,
        Path(logs, "stdout").open("wb") as stdout,
        Path(logs, "stderr").open("wb") as stderr,
        spawn(flow, *flags, env=env, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr) as process,
    ):
        yield Running(process, Path(logs))
