"""Every sink in every mode, against real servers on loopback. Another client reads what arrived.

The input is people who change seats. As a table it is keyed by person, and the sink's own key is the seat.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from tests.support import destinations as to
from tests.support import registry, web, weir
from tests.support.destinations import COLUMNS, Change, Destination, TextRow
from tests.support.kafka import Broker
from tests.support.services import service
from tests.support.sql import Database, database
from tests.support.stores import Store, mistake, store

NO_SEAT = "none"
FIRST_MOVES = [
    *[("ann", "s1"), ("bob", "s2"), ("cat", "s3"), ("dan", "s4"), ("eve", "s5")],
    # Bob takes Ann's seat before she has left it.
    *[("bob", "s1"), ("ann", "s6")],
    # Dan shares Cat's seat for a while, and then it is hers again.
    *[("dan", "s3"), ("dan", "s7")],
    # Fay comes and goes.
    *[("fay", "s8"), ("fay", NO_SEAT)],
    # Two seats are still shared when this input ends. The larger name wins, whether it came first or last.
    *[("gus", "s5"), ("abe", "s1")],
]
# Gus gives the seat back to Eve, Cat leaves, and Ann and Dan swap.
LATER_MOVES = [("gus", "s9"), ("cat", NO_SEAT), ("ann", "s7"), ("dan", "s6"), ("hal", "s10")]
ROWS = [dict(zip(COLUMNS, (*move, str(turn)), strict=True)) for turn, move in enumerate(FIRST_MOVES + LATER_MOVES)]
FIRST_ROWS, LATER_ROWS = ROWS[: len(FIRST_MOVES)], ROWS[len(FIRST_MOVES) :]

LOG = 'source file("moves.jsonl") { person: string, seat: string, turn: int }'
TABLE = f'{LOG} | keyBy person | dedup last | filter seat != "{NO_SEAT}"'


@dataclass(frozen=True)
class Mode:
    # None for a log.
    emit: str | None
    own_key: bool = False

    def __str__(self) -> str:
        return (self.emit or "log") + (" by seat" if self.own_key else "")

    @property
    def key(self) -> str | None:
        if self.own_key:
            return "seat"
        return "person" if self.emit else None

    def flow(self, destination: Destination) -> str:
        arguments = [f"emit: {self.emit}"] if self.emit else []
        arguments += ["key: [seat]"] if self.own_key else []
        return f"{TABLE if self.emit else LOG} | {destination.stages(*arguments)}"


MODES = [Mode(emit, own_key) for emit in (None, "changes", "final") for own_key in (False, True)]


class Servers:
    """Starts each server when a test first needs it, and keeps it for the others."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder = folder
        self.cleanup = cleanup
        self.broker = cache(self.start_broker)
        self.database = cache(self.start_database)
        self.store = cache(self.start_store)

    def start_broker(self) -> Broker:
        return Broker(self.cleanup.enter_context(service("kafka", self.folder)), self.folder)

    def start_database(self, kind: str) -> Database:
        return self.cleanup.enter_context(database(kind, self.folder))

    def start_store(self, name: str) -> Store:
        return self.cleanup.enter_context(store(name, self.folder))


@pytest.fixture(scope="module")
def servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Servers]:
    with ExitStack() as cleanup:
        yield Servers(tmp_path_factory.mktemp("servers"), cleanup)


@dataclass(frozen=True)
class Place:
    """What one test has for making a destination."""

    folder: Path
    servers: Servers
    cleanup: ExitStack

    def topic(self, format_name: str) -> Destination:
        return to.Kafka(self.servers.broker().topic(), format_name, self.cleanup.enter_context(registry.serve()))

    def receiver(self, body: str) -> Destination:
        return to.Http(self.cleanup.enter_context(web.serve()), body)


ROLLING = ("roll_size: 1MiB",)
# Each name is the sink's kind, and then its format or shape if it has several.
SINKS: dict[str, Callable[[Place], Destination]] = {
    "stdout json": lambda _: to.Stdout("json"),
    "stdout csv": lambda _: to.Stdout("csv"),
    "stdout tsv": lambda _: to.Stdout("tsv"),
    "stdout debezium": lambda _: to.Stdout("debezium"),
    "file json": lambda place: to.Files(place.folder, "json"),
    "file csv": lambda place: to.Files(place.folder, "csv"),
    "file tsv": lambda place: to.Files(place.folder, "tsv"),
    "file parquet": lambda place: to.Files(place.folder, "parquet"),
    "file avro": lambda place: to.Files(place.folder, "avro"),
    "file debezium": lambda place: to.Files(place.folder, "debezium"),
    "file csv gzip": lambda place: to.Files(place.folder, "csv", gzipped=True),
    "file csv parts": lambda place: to.Files(place.folder, "csv", ROLLING),
    "file parquet parts": lambda place: to.Files(place.folder, "parquet", ROLLING),
    "file avro parts": lambda place: to.Files(place.folder, "avro", ROLLING),
    "file debezium parts": lambda place: to.Files(place.folder, "debezium", ROLLING),
    "kafka json": lambda place: place.topic("json"),
    "kafka csv": lambda place: place.topic("csv"),
    "kafka tsv": lambda place: place.topic("tsv"),
    "kafka debezium": lambda place: place.topic("debezium"),
    "kafka avro": lambda place: place.topic("avro"),
    "postgres": lambda place: to.SqlTable(place.servers.database("postgres").table()),
    "mysql": lambda place: to.SqlTable(place.servers.database("mysql").table()),
    "redis hashes": lambda place: to.RedisHashes(place.servers.store("redis")),
    "redis zset": lambda place: to.RedisSortedSet(place.servers.store("redis")),
    "clickhouse": lambda place: to.ClickHouse(place.servers.store("clickhouse")),
    "influx": lambda place: to.Influx(place.servers.store("influx")),
    "http array": lambda place: place.receiver("array"),
    "http lines": lambda place: place.receiver("lines"),
    "http object": lambda place: place.receiver("object"),
}


def refusal(sink: str, mode: Mode) -> str | None:
    """What the error names, if the sink does not take this mode."""
    if sink.startswith("redis") and mode.key is None:
        return "key"
    if sink.endswith("parts") and mode.emit == "final":
        return "roll_size"
    return None


def table_of(*, refused: bool) -> list[Any]:
    pairs = [(sink, mode) for sink in SINKS for mode in MODES if bool(refusal(sink, mode)) == refused]
    return [pytest.param(sink, mode, id=f"{sink}-{mode}") for sink, mode in pairs]


@pytest.fixture
def place(tmp_path: Path, servers: Servers) -> Iterator[Place]:
    with ExitStack() as cleanup:
        yield Place(tmp_path, servers, cleanup)


def choices(folder: Path, sink: str) -> set[str]:
    """What weir offers in place of an unknown word."""
    listed = re.search(r"choose one of: (.*)", mistake(folder, f"{LOG} | sink {sink}"))
    assert listed
    return set(listed[1].split(", "))


def test_the_table_has_every_sink(tmp_path: Path) -> None:
    assert choices(tmp_path, "xxxxxxxx()") == {name.split()[0] for name in SINKS} | {"discard"}


@pytest.mark.parametrize(
    "sink",
    [
        "stdout(format: xxxxxxxx)",
        'file("out", format: xxxxxxxx)',
        'kafka("t", brokers: "127.0.0.1:PORT", format: xxxxxxxx)',
        'http("http://127.0.0.1:PORT", body: xxxxxxxx)',
    ],
    ids=lambda sink: sink.partition("(")[0],
)
def test_the_table_has_every_format(tmp_path: Path, sink: str) -> None:
    kind = sink.partition("(")[0]
    with web.dead_port() as port:
        offered = choices(tmp_path, sink.replace("PORT", str(port)))
    # `format: lines` holds one column and no changes, so these rows cannot be written in it.
    untried = set() if kind == "http" else {"lines"}
    assert offered - untried == {name.split()[1] for name in SINKS if name.startswith(kind)}


@pytest.mark.parametrize(("sink", "mode"), table_of(refused=True))
def test_a_mode_that_a_sink_lacks_is_refused_by_name(place: Place, sink: str, mode: Mode) -> None:
    add_input(place.folder, ROWS)
    flow = weir.write_flow(place.folder, mode.flow(SINKS[sink](place)))
    for flags in ([], ["--state", "state"]):
        done = weir.run(flow, *flags)
        assert done.code in (1, 2), done.stderr
        assert any(refusal(sink, mode) in line for line in re.findall(r"^(?:error|hint): .*", done.stderr, re.M))


@pytest.mark.parametrize(("sink", "mode"), table_of(refused=False))
def test_without_state(place: Place, sink: str, mode: Mode) -> None:
    batch_sizes = (1, 2, 3, 1000) if mode == Mode("changes", own_key=True) else (2,)
    for batch_rows in batch_sizes:
        folder = place.folder / str(batch_rows)
        destination = SINKS[sink](Place(folder, place.servers, place.cleanup))
        add_input(folder, ROWS)
        outcome = run(folder, destination, mode, *weir.settings(f"batch.rows={batch_rows}"))
        check(destination, mode, outcome.received, ROWS)
        if mode.emit == "changes":
            assert sum("share" in warning for warning in outcome.warnings) == mode.own_key, outcome.warnings


@pytest.mark.parametrize(("sink", "mode"), table_of(refused=False))
def test_with_state(place: Place, sink: str, mode: Mode) -> None:
    destination = SINKS[sink](place)
    flags = ["--state", "state", *weir.settings("batch.rows=1")]

    add_input(place.folder, FIRST_ROWS)
    first = run(place.folder, destination, mode, *flags).received
    check(destination, mode, first, FIRST_ROWS)

    # Nothing is sent twice, but each run prints its final table.
    again = run(place.folder, destination, mode, *flags).received
    assert again == (first * 2 if mode.emit == "final" and isinstance(destination, to.Stdout) else first)

    add_input(place.folder, LATER_ROWS)
    last = run(place.folder, destination, mode, *flags)
    if mode.emit == "final" and not destination.replaces_final_table:
        check_second_final_table(destination, mode, again, last.received)
        assert last.warnings or isinstance(destination, to.Stdout) or deletes_from_final_table(destination)
    else:
        check(destination, mode, last.received, ROWS)


@pytest.mark.parametrize("flag", ["--accept-state-loss", "--replay"])
@pytest.mark.parametrize("mode", [Mode("changes"), Mode("changes", own_key=True)], ids=str)
@pytest.mark.parametrize("sink", SINKS)
def test_a_sink_loses_the_rows_that_an_edited_flow_does_not_give(
    place: Place, sink: str, mode: Mode, flag: str
) -> None:
    destination = SINKS[sink](place)
    add_input(place.folder, FIRST_ROWS)
    run(place.folder, destination, mode, "--state", "state")

    # A filter after the table applies to it at once, and one before it only through a replay.
    stage = "keyBy" if flag == "--replay" else "filter seat"
    text = mode.flow(destination).replace(f"| {stage}", f'| filter person != "bob" and person != "dan" | {stage}')
    destination.note(weir.succeed(weir.write_flow(place.folder, text), "--state", "state", flag))
    check(
        destination, mode, destination.received(mode.key), [r for r in FIRST_ROWS if r["person"] not in ("bob", "dan")]
    )


@pytest.mark.parametrize("sink", SINKS)
def test_a_run_from_a_copy_sends_its_table_again(place: Place, sink: str) -> None:
    destination, mode = SINKS[sink](place), Mode("changes")
    add_input(place.folder, FIRST_ROWS)
    run(place.folder, destination, mode, "--state", "state")
    assert weir.command("state", "state", "--copy-to", "copy", cwd=place.folder).code == 0
    assert weir.command("state", "copy", "--copy-to", "copy of the copy", cwd=place.folder).code == 0

    add_input(place.folder, LATER_ROWS)
    mistaken = mode.flow(destination).replace("| filter seat", '| filter person > "d" | derive turn = 0 | filter seat')
    destination.note(weir.succeed(weir.write_flow(place.folder, mistaken), "--state", "state"))
    back = run(place.folder, destination, mode, "--state", "copy of the copy")
    check(destination, mode, back.received, ROWS)
    assert not any("may be missing" in warning for warning in back.warnings)


@pytest.mark.parametrize("mode", MODES[::2], ids=str)
@pytest.mark.parametrize("flags", [[], ["--state", "state"]], ids=["without state", "with state"])
def test_discard_counts_what_it_drops(tmp_path: Path, mode: Mode, flags: list[str]) -> None:
    add_input(tmp_path, ROWS)
    text = f"{TABLE} | sink discard(emit: {mode.emit})" if mode.emit else f"{LOG} | sink discard()"
    done, stats = weir.measure(weir.write_flow(tmp_path, text), *flags)
    assert (done.stdout, stats["rows_out"]) == ("", len(seated(ROWS) if mode.emit else ROWS))


def add_input(folder: Path, rows: list[TextRow]) -> None:
    folder.mkdir(exist_ok=True)
    weir.append(folder / "moves.jsonl", weir.as_lines({**row, "turn": int(row["turn"])} for row in rows))


@dataclass(frozen=True)
class Outcome:
    # All that the destination has, from this run and the earlier ones.
    received: list[Change]
    warnings: list[str]


def run(folder: Path, destination: Destination, mode: Mode, *flags: str) -> Outcome:
    done = weir.succeed(weir.write_flow(folder, mode.flow(destination)), *flags)
    destination.note(done)
    return Outcome(destination.received(mode.key), re.findall(r"^warning: .*", done.stderr, re.MULTILINE))


def latest(rows: Iterable[TextRow], key: str) -> list[TextRow]:
    return list({row[key]: row for row in rows}.values())


def seated(rows: list[TextRow]) -> list[TextRow]:
    """The table, in the order of its key."""
    return sorted((row for row in latest(rows, "person") if row["seat"] != NO_SEAT), key=lambda row: row["person"])


def expected(destination: Destination, mode: Mode, rows: list[TextRow]) -> list[TextRow]:
    wanted = seated(rows) if mode.emit else rows
    if mode.key and (destination.is_store or mode.emit == "changes"):
        wanted = latest(wanted, mode.key)
    return [destination.stored_part(row, mode.key) for row in wanted]


def replay(changes: list[Change], key: str) -> list[TextRow]:
    table = {}
    for change in changes:
        if change.deletes:
            table.pop(change.row[key], None)
        else:
            table[change.row[key]] = change.row
    return list(table.values())


def bag(rows: Iterable[TextRow]) -> Counter[str]:
    return Counter(json.dumps(row, sort_keys=True) for row in rows)


def check(destination: Destination, mode: Mode, received: list[Change], rows: list[TextRow]) -> None:
    """Compares what has been received with what `rows` of input should give."""
    wanted = expected(destination, mode, rows)
    if mode.emit != "changes":
        assert bag(change.row for change in received) == bag(wanted)
        assert not any(change.deletes for change in received)
        if mode.key:
            assert bag(replay(received, mode.key)) == bag(latest(wanted, mode.key))
        return
    table = replay(received, mode.key)
    if not destination.deletes:
        live_keys = {row[mode.key] for row in wanted}
        table = [row for row in table if row[mode.key] in live_keys]
    assert bag(table) == bag(wanted)


def deletes_from_final_table(destination: Destination) -> bool:
    return destination.deletes and not isinstance(destination, to.Stdout | to.Http)


def check_second_final_table(destination: Destination, mode: Mode, before: list[Change], after: list[Change]) -> None:
    """The new table is sent whole. The rows of the first table that it lacks are deleted, where they can be."""
    wanted = expected(destination, mode, ROWS)
    if deletes_from_final_table(destination):
        assert bag(replay(after, mode.key)) == bag(latest(wanted, mode.key))
        return
    earlier = [change.row for change in before]
    in_all = latest(earlier + wanted, mode.key) if destination.is_store else earlier + wanted
    assert bag(change.row for change in after) == bag(in_all)
    assert not any(change.deletes for change in after)
