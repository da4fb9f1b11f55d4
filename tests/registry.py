"""A small schema registry on loopback, and Avro messages in its framing, by way of fastavro."""

import base64
import io
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

import fastavro


@dataclass
class Registry:
    url: str = ""
    # Each as the registry gives it; its id is its place, from 1.
    stored: list[dict[str, Any]] = field(default_factory=list)
    subjects: dict[str, list[int]] = field(default_factory=dict)
    # `user:password`, if it asks for one.
    login: str | None = None
    # While it is away, it hangs up on every request.
    away: bool = False
    # Subjects that take no new schema.
    frozen: set[str] = field(default_factory=set)

    def add(self, schema: Any, subject: str = "any", **more: Any) -> int:
        entry = {"schema": json.dumps(schema), **more}
        if entry not in self.stored:
            self.stored.append(entry)
        number, versions = self.stored.index(entry) + 1, self.subjects.setdefault(subject, [])
        if number not in versions:
            versions.append(number)
        return number

    def encode(self, schema: Any, datum: Any) -> bytes:
        return framed(self.add(schema), schema, datum)

    def decode(self, message: bytes) -> Any:
        assert message[0] == 0
        schema, body = json.loads(self.stored[int.from_bytes(message[1:5]) - 1]["schema"]), io.BytesIO(message[5:])
        datum = fastavro.schemaless_reader(body, fastavro.parse_schema(schema))
        assert body.read() == b""
        return datum

    def answer(self, path: list[str], body: Any) -> tuple[int, Any]:
        match path:
            case ["schemas", "types"]:
                return 200, ["AVRO"]
            case ["schemas", "ids", number] if 1 <= int(number) <= len(self.stored):
                return 200, self.stored[int(number) - 1]
            case ["schemas", "ids", _]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case ["subjects", subject, "versions", version]:
                return 200, self.stored[self.subjects[subject][int(version) - 1] - 1]
            case ["subjects", subject, "versions"] if subject in self.frozen:
                return 409, {"error_code": 409, "message": "Schema being registered is incompatible"}
            case ["subjects", subject, "versions"]:
                return 200, {"id": self.add(json.loads(body["schema"]), subject)}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


def framed(number: int, schema: Any, datum: Any) -> bytes:
    body = io.BytesIO()
    fastavro.schemaless_writer(body, fastavro.parse_schema(schema), datum)
    return b"\0" + number.to_bytes(4) + body.getvalue()


@contextmanager
def serve() -> Iterator[Registry]:
    registry = Registry()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            if registry.away:
                return
            wanted = registry.login and f"Basic {base64.b64encode(registry.login.encode()).decode()}"
            if wanted and self.headers.get("Authorization") != wanted:
                status, reply = 401, {"error_code": 401, "message": "Unauthorized"}
            else:
                status, reply = registry.answer([unquote(part) for part in self.path.split("/")[1:]], body)
            text = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        def do_POST(self) -> None:
            self.do_GET()

        def log_message(self, *_: Any) -> None:
            """Keeps the tests' output clean."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        registry.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield registry
        finally:
            server.shutdown()
