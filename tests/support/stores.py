"""What the tests of Redis, ClickHouse, InfluxDB and HTTP share: servers, awkward keys, and a run full of mishaps."""

import itertools
import json
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support import weir
from tests.support.services import control, service
from tests.support.stateful import crash

PASSWORD = "weir-secret"
STATE = ["--state", "state", *weir.settings("checkpoint.every=100ms", "batch.latency=20ms")]
# Leaves two checkpoints to a bounded run: one at its start, and one with all of its output.
SELDOM = ["--state", "state", "--set", "checkpoint.every=1h"]
# The advice for a refused row that waits in a checkpoint.
WAITING_HINT = "does not reach it; add `refused: skip` to the sink"
SALES = """param rate = 100000000
let sales = source generate(sales, rows: 20000, keys: 300, hot: 0.2, rate: $rate, seed: 7)
"""
TOTALS = "sales | keyBy user_id | reduce n = count(), total = sum(amount - 500)"
# Rows come and go.
ODD_TOTALS = f"{TOTALS} | filter n % 2 == 1"
AWKWARD = [
    *["a", "A", "a ", " a", "", "it's", 'say "hi"', "`", "a,b=c d", "a:b", "#", "%", "%0A", "x'); DROP TABLE t; --"],
    *["\\", "a\\", "\\\\", "a\\ b", "a\\,b", "\\n", "\\N", "line\nbreak", "\r\n", "\t", "😀", "中文"],
]

numbers = itertools.count()


def new_name() -> str:
    return f"t{next(numbers)}"


@dataclass(frozen=True)
class Store:
    name: str
    url: str
    folder: Path

    @property
    def port(self) -> int:
        return int((self.folder / self.name / "port").read_text())

    @property
    def ca(self) -> Path:
        return self.folder / self.name / "ca.pem"

    def stop(self) -> None:
        control("pause", self.name, self.folder)

    def start(self) -> None:
        control("start", self.name, self.folder)


@contextmanager
def store(name: str, folder: Path) -> Iterator[Store]:
    with service(name, folder) as url:
        yield Store(name, url, folder)


def curl(url: str, body: str, *options: str | Path) -> str:
    command: list[str | Path] = ["curl", "-q", "-sS", "--fail-with-body", "--noproxy", "*", *options, url]
    done = subprocess.run([*command, "--data-binary", "@-"], input=body.encode(), capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout, done.stderr)
    return done.stdout.decode()


def influx_points(url: str, measurement: str, *options: str | Path) -> list[weir.Row]:
    """With the time in microseconds, and without what is null."""
    statement = f"q=SELECT * FROM {json.dumps(measurement, ensure_ascii=False)}"
    [result] = weir.json_lines(curl(url.replace("?", "/query?epoch=u&"), statement, *options))[0]["results"]
    assert "error" not in result, result
    return [
        {name: value for name, value in zip(series["columns"], values, strict=True) if value is not None}
        for series in result.get("series", [])
        for values in series["values"]
    ]


def given(folder: Path, schema: str, rows: Iterable[weir.Row], rest: str) -> Path:
    """A flow that reads `rows` from a file, then does `rest`."""
    flow = weir.write_flow(folder, f'source file("in.jsonl") {{ {schema} }} | {rest}')
    (folder / "in.jsonl").write_text(weir.as_lines(rows), encoding="utf-8")
    return flow


def unbroken(folder: Path, pipeline: str) -> list[weir.Row]:
    rows = weir.succeed(weir.write_flow(folder / "unbroken", SALES + pipeline)).rows
    assert len(rows) >= 3
    return rows


def same(ours: Iterable[weir.Row], theirs: Iterable[weir.Row]) -> bool:
    """Whatever the order of rows and of columns is."""
    left, right = (weir.bag(dict(sorted(row.items())) for row in rows) for rows in (ours, theirs))
    assert left == right, f"only ours: {list(left - right)[:5]}\nonly theirs: {list(right - left)[:5]}"
    return True


def disturb(flow: Path, stop: Callable[[], None], start: Callable[[], None], progress: Callable[[], Any]) -> None:
    """Runs a flow over `SALES` to its end, through crashes around publishing, a restart of the server and kill -9."""
    paced = [*STATE, "--param", "rate=2000"]
    for point in ["published:3", "committed:3", "published:2"]:
        crash(flow, point, *paced)

    def until_progress() -> None:
        before = progress()
        running.until(lambda: progress() != before)

    with weir.start(flow, *paced) as running:
        until_progress()
        until_progress()
        stop()
        try:
            running.until(lambda: "retrying" in running.stderr)
        finally:
            start()
        # Nothing can be published before the batch that was held up, so a second change shows that it is through.
        until_progress()
        until_progress()
        assert PASSWORD not in running.stop(signal.SIGKILL).stderr
    weir.succeed(flow, *STATE)
    assert not holds(flow.parent / "state", PASSWORD)


def wait_out_first_contact(running: weir.Running) -> None:
    """Waits until weir has tried for longer than the 3 seconds that it gives a server which never answered."""
    running.until(lambda: "retrying" in running.stderr)
    end = time.monotonic() + 3
    running.until(lambda: time.monotonic() > end)


def holds(folder: Path, secret: str) -> bool:
    return any(secret.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def failure(flow: Path, *flags: str, env: weir.Variables = None) -> str:
    """The message of a run that must give up by itself."""
    done = weir.run(flow, *flags, env=env, timeout=30)
    assert done.code == 1, done.stderr
    assert "hint:" in done.stderr
    assert PASSWORD not in done.stderr
    return done.stderr


def mistake(folder: Path, text: str) -> str:
    """What `weir check` says of a wrong flow."""
    done = weir.command("check", weir.write_flow(folder, text))
    assert done.code == 2, done.stderr
    return done.stderr
