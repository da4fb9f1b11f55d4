"""A small schema registry on loopback, and Avro messages in its framing, by way of fastavro."""

import base64
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import fastavro

from tests.support import web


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
    # Subjects whose versions are given only to a request that asks for deleted ones.
    soft_deleted: set[str] = field(default_factory=set)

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

    def answer(self, path: list[str], query: dict[str, str], body: Any) -> tuple[int, Any]:
        match path:
            case ["schemas", "types"]:
                return 200, ["AVRO"]
            case ["schemas", "ids", number] if 1 <= int(number) <= len(self.stored):
                return 200, self.stored[int(number) - 1]
            case ["schemas", "ids", _]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case ["subjects", subject, "versions", _] if (
                subject in self.soft_deleted and query.get("deleted") != "true"
            ):
                return 404, {"error_code": 40402, "message": "Version not found"}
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

    def script(request: web.Request) -> web.Answer | None:
        if registry.away:
            return None
        wanted = registry.login and f"Basic {base64.b64encode(registry.login.encode()).decode()}"
        if wanted and request.headers.get("authorization") != wanted:
            status, reply = 401, {"error_code": 401, "message": "Unauthorized"}
        else:
            path = [unquote(part) for part in request.path.split("/")[1:]]
            status, reply = registry.answer(path, request.query, json.loads(request.body or "null"))
        return web.Answer(
            json.dumps(reply).encode(), status, {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        )

    with web.serve(script) as server:
        registry.url = server.url
        yield registry
