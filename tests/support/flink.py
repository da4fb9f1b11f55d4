"""The test cluster, asked without weir through its REST interface, and rows that are awkward for it."""

import json
import math
import random
import re
import time
import urllib.request
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from tests.support import kafka, weir
from tests.support.services import control

# The first submission also fetches Flink's client, and builds the jar.
PATIENCE = 900
SCHEMA = """{ id: int not null, k: string, g: int, x: int, d: decimal(12, 2), f: float, s: string, ok: bool,
    ts: timestamp, tags: [string], at: { x: int, y: [decimal(3, 1)] } }"""
# In UTF-16, which Java sorts by, the last two are the other way round.
TEXTS = ["", "a", "A", " a ", "ab", "a,b,,c", "it's", 'q"\\', "x\ny", "\\N", "é", "\uff01", "😀"]


@dataclass(frozen=True)
class Cluster:
    url: str
    folder: Path

    def get(self, path: str, method: str = "GET") -> Any:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(f"{self.url}/{path}", method=method), timeout=60) as answer:
            return json.load(answer)

    def admin(self, *job: str) -> str:
        return control("admin", "flink", self.folder, *job)

    def restart_with(self, renamed: dict[str, str]) -> None:
        """Gives some of the cluster's settings other names, and waits until it runs again."""
        config = self.folder / "flink/config.yaml"
        lines = [line.partition(":") for line in config.read_text().splitlines()]
        assert set(renamed) <= {name for name, _, _ in lines}
        config.write_text("".join(f"{renamed.get(name, name)}{colon}{value}\n" for name, colon, value in lines))
        control("restart", "flink", self.folder)

    def submit(self, flow: Path, *flags: str, env: weir.Variables = None) -> weir.Run:
        arguments = ["submit", flow.name, "--flink", self.url, "--parallelism", "2", *flags]
        return weir.command(*arguments, cwd=flow.parent, timeout=PATIENCE, env=env)

    def succeed(self, flow: Path, *flags: str, env: weir.Variables = None) -> weir.Run:
        done = self.submit(flow, *flags, env=env)
        assert done.code == 0, done.stderr
        return done

    def differences(
        self, folder: Path, head: str, pipelines: dict[str, str], unordered: Collection[str] = ()
    ) -> list[str]:
        """Runs bounded pipelines here and in weir, each into a file. The order of the `unordered` ones may differ."""
        ends = [f'{stages} | sink file(concat($out, "/{name}.jsonl"))' for name, stages in pipelines.items()]
        flow = weir.write_flow(folder, "\n".join(['param out = "weir"', head, *ends]))
        weir.succeed(flow)
        self.succeed(flow, "--param", "out=flink")
        found = {}
        for name in pipelines:
            got, want = (weir.read_rows(folder / side / f"{name}.jsonl") for side in ("flink", "weir"))
            if name in unordered:
                got, want = sorted(got, key=repr), sorted(want, key=repr)
            found[name] = difference(got, want) if want else "weir gives no row"
        return [f"{name}: {what}" for name, what in found.items() if what]

    @contextmanager
    def running(self, flow: Path, *flags: str, env: weir.Variables = None) -> Iterator[str]:
        """Gives the id of an unbounded flow's job, which is cancelled when the block ends."""
        job, page = self.succeed(flow, *flags, env=env).stdout.split()
        assert page == f"{self.url}/#/job/running/{job}/overview"
        try:
            yield job
        finally:
            if self.get(f"jobs/{job}")["state"] in ("RUNNING", "RESTARTING"):
                self.get(f"jobs/{job}?mode=cancel", "PATCH")
            until(lambda: self.get(f"jobs/{job}")["end-time"] > 0, "the job's end")

    def dealt_out(self, job: str) -> list[str]:
        """The steps that give their rows to the tasks of a sink by turns, whatever their keys."""
        steps = {step["id"]: step for step in self.get(f"jobs/{job}/plan")["plan"]["nodes"]}
        return [
            steps[edge["id"]]["description"]
            for step in steps.values()
            if "Writer" in step["description"] and step["parallelism"] > 1
            for edge in step.get("inputs", [])
            if edge["ship_strategy"] == "REBALANCE"
        ]

    def task_managers(self, job: str) -> set[str]:
        """Those that have run a task of the job."""
        steps = [self.get(f"jobs/{job}/vertices/{step['id']}") for step in self.get(f"jobs/{job}")["vertices"]]
        return {task["taskmanager-id"] for step in steps for task in step["subtasks"]}


def job_of(done: weir.Run) -> str:
    """The id of a bounded flow's job."""
    found = re.search(r"/job/running/(\w+)/", done.stderr)
    assert found, done.stderr
    return found[1]


def until(condition: Callable[[], object], what: str, seconds: float = 180) -> None:
    """Asks less often than for a broker, since the cluster needs the cores."""
    kafka.eventually(condition, what, seconds, pause=0.5)


def rows(count: int, start: str, step: timedelta, unit: timedelta = timedelta(microseconds=1)) -> list[weir.Row]:
    """With few keys, many ties and nulls everywhere. Times are in `unit`s, and less than three steps out of order."""
    chance, first = random.Random(7), datetime.fromisoformat(start).replace(tzinfo=UTC)

    def maybe(*values: object) -> object:
        return None if chance.random() < 0.15 else chance.choice(values)

    def row(number: int) -> weir.Row:
        moved = chance.choice([0 * step, 2 * step, chance.randrange(step // unit) * unit])
        return {
            "id": number,
            "k": maybe("a", "b", "c", "\uff01", "😀"),
            "g": maybe(-1, 0, 1),
            "x": maybe(*range(-3, 6)),
            "d": maybe("0.05", "-12.50", "999.99", "2.25", "0"),
            "f": maybe(0.0, -0.0, 2.5, -2.5, 1e21, 1.5e-7, 0.1, "NaN"),
            "s": maybe(*TEXTS),
            "ok": maybe(True, False),
            "ts": (first + number * step + moved).isoformat(),
            "tags": maybe([], ["a"], ["b", None, "a"]),
            "at": maybe({"x": 1, "y": [0.5, None]}, {"x": None}, {"x": 2, "y": []}),
        }

    return [row(number) for number in range(count)]


def same(got: Any, want: Any) -> bool:
    """Exact, but for the last digits of a float that has many."""
    if isinstance(got, Decimal) and isinstance(want, Decimal) and max(len(str(got)), len(str(want))) > 14:
        return math.isclose(got, want, rel_tol=1e-12)
    if isinstance(got, dict) and isinstance(want, dict):
        return list(got) == list(want) and all(same(got[name], want[name]) for name in want)
    return repr(got) == repr(want)


def difference(got: list[weir.Row], want: list[weir.Row]) -> str | None:
    """Compares in order."""
    assert want, "an empty answer proves nothing"
    for number, (ours, theirs) in enumerate(zip(got, want, strict=False), 1):
        if not same(ours, theirs):
            wrong = {name: (ours.get(name), value) for name, value in theirs.items() if not same(ours.get(name), value)}
            return f"row {number} of {len(got)} and {len(want)} has (Flink, weir) {wrong} in {theirs}"
    return None if len(got) == len(want) else f"{len(got)} rows, and weir has {len(want)}"


def content(topic: kafka.Topic, is_table: bool) -> list[weir.Row]:
    """Each row with its message's key, in a fixed order."""
    messages = topic.visible()
    pairs: Collection[Any]
    pairs = kafka.compacted(messages).items() if is_table else [(one.key, *kafka.rows([one])) for one in messages]
    return sorted(({"_key": key, **row} for key, row in pairs), key=lambda row: repr([row["_key"], row.get("id"), row]))


def lasting_differences(
    topics: dict[str, kafka.Topic], wanted: dict[str, list[weir.Row]], are_tables: bool
) -> list[str]:
    """Waits until each topic has its wanted `content`, and otherwise says how they differ."""
    deadline, found = time.monotonic() + 90, ["nothing yet"]
    while found and time.monotonic() < deadline:
        time.sleep(1)
        compared = {name: difference(content(topics[name], are_tables), wanted[name]) for name in wanted}
        found = [f"{name}: {what}" for name, what in compared.items() if what]
    return found
