"""Talks to a flow that runs with `--listen`."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from typing import Any

from tests.support import weir

LISTEN = ["--listen", "0"]
ADDRESS = re.compile(r"listening on http://127\.0\.0\.1:(\d+)/")


@dataclass(frozen=True)
class Reply:
    status: int
    headers: HTTPMessage
    text: str

    def json(self) -> Any:
        assert self.status == 200, self.text
        return json.loads(self.text, parse_float=Decimal)


@dataclass(frozen=True)
class Served:
    run: weir.Running
    port: int

    def get(self, path: str, headers: Mapping[str, str] | None = None, method: str = "GET") -> Reply:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, headers=dict(headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())

    def status(self) -> Any:
        return self.get("/status.json").json()

    def metric(self, name: str, *labels: str) -> float | None:
        """The sum of the series that have all of `labels`, each written as in the answer."""
        lines = [line for line in self.get("/metrics").text.splitlines() if re.match(rf"weir_{name}[ {{]", line)]
        values = [float(line.rpartition(" ")[2]) for line in lines if all(label in line for label in labels)]
        return sum(values) if values else None

    def feed(self, rows: list[weir.Row]) -> None:
        """Returns once the engine has taken them all."""
        expected = self.status()["rows_in"] + len(rows)
        self.run.feed(weir.as_lines(rows))
        self.run.until(lambda: self.status()["rows_in"] == expected)


def port(running: weir.Running) -> int:
    """Waits until it is logged."""
    running.until(lambda: ADDRESS.search(running.stderr))
    return int(ADDRESS.findall(running.stderr)[0])


def address(running: weir.Running) -> str:
    return f"127.0.0.1:{port(running)}"


@contextmanager
def serve(folder: Path, text: str, *flags: str, env: weir.Variables = None) -> Iterator[Served]:
    """Runs a flow on a free port, and waits until it is ready."""
    with weir.start(weir.write_flow(folder, text), *LISTEN, *flags, env=env) as run:
        served = Served(run, port(run))
        run.until(lambda: served.get("/readyz").status == 200)
        yield served
