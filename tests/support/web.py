"""A small HTTP server on loopback, which records its requests and answers as a test tells it to."""

import gzip
import json
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support import weir


@dataclass(frozen=True)
class Request:
    path: str
    query: dict[str, str]
    # By lowercase name.
    headers: dict[str, str]
    body: bytes
    at: float

    @property
    def rows(self) -> list[weir.Row]:
        rows: list[weir.Row] = weir.json_lines(f'{{"rows": {self.body.decode()}}}')[0]["rows"]
        return rows

    @property
    def plain_body(self) -> bytes:
        return gzip.decompress(self.body) if self.headers.get("content-encoding") == "gzip" else self.body

    def passed_to(self, url: str) -> "Answer":
        """Posts the same to another of the test's servers, and gives its answer."""
        with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
            connection.request("POST", f"{self.path}?{urlencode(self.query)}", self.body, self.headers)
            response = connection.getresponse()
            return Answer(response.read(), response.status)


@dataclass(frozen=True)
class Answer:
    # Bytes are sent as they are, and anything else as JSON.
    body: object = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


# None hangs up without an answer.
Script = Callable[[Request], Answer | None]


class Server:
    def __init__(self, script: Script, tls: ssl.SSLContext | None) -> None:
        self.script, self.tls, self.port = script, tls, 0
        self.requests: list[Request] = []
        self.listener: ThreadingHTTPServer | None = None

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    def start(self) -> None:
        """On the same port as before, if it has run."""
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                with suppress(OSError):
                    server.serve(self)

            def do_POST(self) -> None:
                self.do_GET()

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self.listener = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.port = self.listener.server_port
        if self.tls:
            self.listener.socket = self.tls.wrap_socket(self.listener.socket, server_side=True)
        threading.Thread(target=self.listener.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        if self.listener:
            self.listener.shutdown()
            self.listener.server_close()
            self.listener = None

    def serve(self, handler: BaseHTTPRequestHandler) -> None:
        length, url = int(handler.headers.get("content-length", "0")), urlsplit(handler.path)
        headers = {name.lower(): value for name, value in handler.headers.items()}
        request = Request(url.path, dict(parse_qsl(url.query)), headers, handler.rfile.read(length), time.monotonic())
        if len(request.body) < length:
            return
        self.requests.append(request)
        if answer := self.script(request):
            body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body, indent=1).encode()
            handler.send_response(answer.status)
            for name, value in ({"Content-Length": str(len(body))} | answer.headers).items():
                handler.send_header(name, value)
            handler.end_headers()
            handler.wfile.write(body)


@contextmanager
def serve(script: Script = lambda _: Answer(), tls: ssl.SSLContext | None = None) -> Iterator[Server]:
    server = Server(script, tls)
    server.start()
    try:
        yield server
    finally:
        server.stop()


def in_turn(*answers: Answer | None) -> Script:
    """The last answer is repeated."""
    left = list(answers)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


@contextmanager
def dead_port() -> Iterator[int]:
    """A port of ours on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def certified(folder: Path) -> ssl.SSLContext:
    """A server's TLS for 127.0.0.1, under the new authority `ca.pem` in `folder`."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    for rest in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE",
    ]:
        subprocess.run(f"{new} {rest}".split(), cwd=folder, capture_output=True, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return context
