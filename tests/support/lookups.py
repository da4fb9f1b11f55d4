"""What the tests of `lookup` share: an API that keeps its connections and counts its calls, and runs with rejects."""

import json
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from tests.support import weir
from tests.support.stores import given
from tests.support.web import Answer

REJECTS = '\nrejects | sink file("rejects.jsonl")'


class Listener(ThreadingHTTPServer):
    request_queue_size = 1024


class Api:
    """Answers each `GET` by a script, which is given the path and query as they were sent."""

    def __init__(self, script: Callable[[str], Answer]) -> None:
        self.script = script
        self.port = 0
        self.targets: list[str] = []
        self.headers: dict[str, str] = {}
        self.connections: list[socket.socket] = []
        self.under_way = 0
        self.most_under_way = 0
        self.lock = threading.Lock()
        self.listener: Listener | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def start(self) -> None:
        """On the same port as before, if it has run."""
        api = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                api.connections.append(self.connection)
                with suppress(OSError):
                    super().handle()

            def do_GET(self) -> None:
                api.serve(self)

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self.listener = Listener(("127.0.0.1", self.port), Handler)
        self.port = self.listener.server_port
        threading.Thread(target=self.listener.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        if self.listener:
            self.listener.shutdown()
            self.listener.server_close()
            self.listener = None
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def serve(self, handler: BaseHTTPRequestHandler) -> None:
        target = handler.requestline.split(" ")[1]
        with self.lock:
            self.targets.append(target)
            self.headers = {name.lower(): value for name, value in handler.headers.items()}
            self.under_way += 1
            self.most_under_way = max(self.most_under_way, self.under_way)
        answer = self.script(target)
        with self.lock:
            self.under_way -= 1

        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body, indent=1).encode()
        handler.send_response(answer.status)
        for name, value in ({"Content-Length": str(len(body))} | answer.headers).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)


@contextmanager
def serve_api(script: Callable[[str], Answer]) -> Iterator[Api]:
    api = Api(script)
    api.start()
    try:
        yield api
    finally:
        api.stop()


def answers(folder: Path, key_type: str, keys: Iterable[Any], service: str, *flags: str) -> list[Any]:
    """What `lookup found = SERVICE` gives for each value of the column `k`. A rejected row gives its error's text."""
    rows = [{"i": index, "k": key} for index, key in enumerate(keys)]
    flow = given(folder, f"i: int, k: {key_type}", rows, f"lookup found = {service} | select i, found{REJECTS}")
    kept = {row["i"]: row["found"] for row in weir.succeed(flow, *flags).rows}
    assert list(kept) == sorted(kept)
    errors = [row["message"] for row in weir.read_rows(folder / "rejects.jsonl")]
    assert len(kept) + len(errors) == len(rows)
    return [kept[index] if index in kept else errors.pop(0) for index in range(len(rows))]
