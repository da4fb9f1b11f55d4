"""A new, empty place for each kind of sink to write to, and a way to read what arrived there without weir.

Every destination gives what it received in one form, a list of changes whose values are text, so that one test can
serve them all.
"""

import csv
import gzip
import io
import json
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fastavro
import pyarrow.parquet

from tests.support import web, weir
from tests.support.kafka import Topic
from tests.support.registry import Registry
from tests.support.sql import Table
from tests.support.stores import PASSWORD, Store, curl, influx_points, new_name

COLUMNS = ("person", "seat", "turn")
TextRow = dict[str, str]


@dataclass(frozen=True)
class Change:
    """A row that was written or deleted. A delete may hold only the key's columns."""

    row: TextRow
    deletes: bool = False


def change(row: weir.Row) -> Change:
    """Reads a row of a log or of a final table, or a change that starts with `_op`."""
    operation = row.get("_op", "upsert")
    assert operation in ("upsert", "delete"), row
    return Change({name: str(value) for name, value in row.items() if name != "_op"}, operation == "delete")


def debezium_row(event: weir.Row) -> weir.Row:
    """Gives a change event the form that the other formats have."""
    if event["op"] == "d":
        return {"_op": "delete", **event["before"]}
    return {"_op": "upsert", **event["after"]}


def parse(text: str, format_name: str) -> list[weir.Row]:
    if format_name == "json":
        return weir.json_lines(text)
    if format_name == "debezium":
        return [debezium_row(event) for event in weir.json_lines(text)]
    return list(csv.DictReader(io.StringIO(text), delimiter="," if format_name == "csv" else "\t"))


def connector(kind: str, *arguments: str) -> str:
    return f"sink {kind}({', '.join(arguments)})"


class Destination(ABC):
    # A store holds one row for each key. Any other destination holds all that was sent, in order.
    is_store = False
    # Whether a final table takes the place of the one before it.
    replaces_final_table = False
    deletes = True

    @abstractmethod
    def stages(self, *arguments: str) -> str:
        """The end of a pipeline that writes here, with these arguments added to the sink's own."""

    @abstractmethod
    def received(self, key: str | None) -> list[Change]:
        """`key` is the column that the sink knows rows by."""

    def note(self, run: weir.Run) -> None:
        assert run.stdout == ""

    def stored_part(self, row: TextRow, key: str | None) -> TextRow:
        """As much of a row as this destination has room for."""
        return row


@dataclass
class Stdout(Destination):
    format_name: str
    rows: list[weir.Row] = field(default_factory=list)

    def stages(self, *arguments: str) -> str:
        return connector("stdout", f"format: {self.format_name}", *arguments)

    def note(self, run: weir.Run) -> None:
        self.rows += parse(run.stdout, self.format_name)

    def received(self, key: str | None) -> list[Change]:
        return [change(row) for row in self.rows]


@dataclass
class Files(Destination):
    """One file, or the numbered parts of one."""

    folder: Path
    format_name: str
    options: tuple[str, ...] = ()
    gzipped: bool = False
    replaces_final_table = True

    def stages(self, *arguments: str) -> str:
        path = f"out/rows.{self.format_name}{'.gz' if self.gzipped else ''}"
        # This format alone has no extension of its own.
        named_format = ["format: debezium"] if self.format_name == "debezium" else []
        return connector("file", json.dumps(path), *named_format, *self.options, *arguments)

    def received(self, key: str | None) -> list[Change]:
        return [change(row) for path in sorted(self.folder.glob("out/rows*")) for row in self.read(path)]

    def read(self, path: Path) -> list[weir.Row]:
        if self.format_name == "parquet":
            return pyarrow.parquet.read_table(path).to_pylist()
        if self.format_name == "avro":
            return list(fastavro.reader(io.BytesIO(path.read_bytes())))
        content = gzip.decompress(path.read_bytes()) if self.gzipped else path.read_bytes()
        return parse(content.decode(), self.format_name)


@dataclass
class Kafka(Destination):
    topic: Topic
    format_name: str
    registry: Registry

    def stages(self, *arguments: str) -> str:
        registry = [f'registry: "{self.registry.url}"'] if self.format_name == "avro" else []
        return f"sink {self.topic.connector(f'format: {self.format_name}', *registry, *arguments)}"

    def received(self, key: str | None) -> list[Change]:
        """In the order of the partitions, each of which has all the messages of its keys."""
        changes = []
        for message_key, value in self.messages():
            identity = self.identity(message_key, key)
            found = Change(identity, deletes=True) if value is None else self.decode(value)
            assert identity.items() <= found.row.items(), (message_key, value)
            changes.append(found)
        return changes

    def messages(self) -> list[tuple[bytes | None, bytes | None]]:
        self.topic.settle()
        flags = ["-o", "beginning", "-e", "-X", "fetch.wait.max.ms=5", "-f", "%p %K %S\n%k%s"]
        command = self.topic.broker.kcat_command("-C", "-t", self.topic.name, *flags)
        stream = io.BytesIO(subprocess.run(command, capture_output=True, timeout=60, check=True).stdout)
        found = []
        while head := stream.readline():
            partition, *lengths = map(int, head.split())
            key, value = (stream.read(length) if length >= 0 else None for length in lengths)
            found.append((partition, key, value))
        return [(key, value) for _, key, value in sorted(found, key=lambda message: message[0])]

    def identity(self, message_key: bytes | None, key: str | None) -> TextRow:
        if key is None:
            assert message_key is None
            return {}
        assert message_key is not None
        return change(json.loads(message_key)).row if self.format_name == "debezium" else {key: message_key.decode()}

    def decode(self, value: bytes) -> Change:
        match self.format_name:
            case "json":
                return change(json.loads(value))
            case "avro":
                return change(self.registry.decode(value))
            case "debezium":
                return change(debezium_row(json.loads(value)))
        cells = value.decode().split("," if self.format_name == "csv" else "\t")
        return Change(dict(zip(COLUMNS, cells, strict=True)))


@dataclass
class Http(Destination):
    server: web.Server
    body: str

    def stages(self, *arguments: str) -> str:
        return connector("http", json.dumps(self.server.url), f"body: {self.body}", *arguments)

    def received(self, key: str | None) -> list[Change]:
        return [change(row) for request in self.server.requests for row in self.read(request)]

    def read(self, request: web.Request) -> list[weir.Row]:
        return request.rows if self.body == "array" else weir.json_lines(request.body.decode())


@dataclass
class SqlTable(Destination):
    table: Table
    is_store = True

    def stages(self, *arguments: str) -> str:
        return f"sink {self.table.connector(*arguments)}"

    def received(self, key: str | None) -> list[Change]:
        return [change(dict(zip(COLUMNS, values, strict=True))) for values in self.table.rows(*COLUMNS)]


@dataclass
class NamedInStore(Destination):
    """A table, a measurement or a family of keys, under a new name."""

    store: Store
    name: str = field(default_factory=new_name)
    is_store = True

    def sink(self, *arguments: str) -> str:
        return connector(self.store.name, json.dumps(self.store.url), *arguments)


def ask_redis(redis: Store, *words: str) -> Any:
    command = ["redis-cli", "-e", "--json", "-h", "127.0.0.1", "-p", str(redis.port), *words]
    env = weir.environment({"REDISCLI_AUTH": PASSWORD})
    return json.loads(subprocess.run(command, env=env, capture_output=True, check=True).stdout)


class RedisHashes(NamedInStore):
    def stages(self, *arguments: str) -> str:
        return self.sink(f'prefix: "{self.name}/"', *arguments)

    def received(self, key: str | None) -> list[Change]:
        changes = []
        for name in sorted(ask_redis(self.store, "KEYS", f"{self.name}/*")):
            fields = ask_redis(self.store, "HGETALL", name)
            assert name == f"{self.name}/{fields[key]}"
            changes.append(change(fields))
        return changes


class RedisSortedSet(NamedInStore):
    def stages(self, *arguments: str) -> str:
        return self.sink(f'zset: "{self.name}"', "score: turn", *arguments)

    def received(self, key: str | None) -> list[Change]:
        members = ask_redis(self.store, "ZRANGE", self.name, "0", "-1", "WITHSCORES")
        return [change({str(key): member, "turn": int(score)}) for member, score in members]

    def stored_part(self, row: TextRow, key: str | None) -> TextRow:
        return {name: row[name] for name in (str(key), "turn")}


class ClickHouse(NamedInStore):
    def stages(self, *arguments: str) -> str:
        return self.sink(f'table: "{self.name}"', *arguments)

    def received(self, key: str | None) -> list[Change]:
        rows = f"{self.name} FINAL WHERE _deleted = 0" if key else self.name
        answer = curl(self.store.url, f"SELECT {', '.join(COLUMNS)} FROM {rows} ORDER BY turn FORMAT JSONEachRow")
        return [change(row) for row in weir.json_lines(answer)]


class Influx(NamedInStore):
    deletes = False

    def stages(self, *arguments: str) -> str:
        # All points have one time, so the rows of a plain log need a tag that tells them apart.
        tags = [] if arguments else ["tags: [turn]"]
        sink = self.sink(f'measurement: "{self.name}"', *tags, *arguments)
        return f'derive ts = cast("2026-01-01T00:00:00Z" as timestamp) | {sink}'

    def received(self, key: str | None) -> list[Change]:
        return [change({name: point[name] for name in COLUMNS}) for point in influx_points(self.store.url, self.name)]
