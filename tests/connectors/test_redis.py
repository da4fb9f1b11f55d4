"""The Redis sink against a real server on loopback. What weir writes is read back with `redis-cli`."""

import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytest

from tests.support import weir
from tests.support.redis_cli import cli, dump
from tests.support.stores import (
    AWKWARD,
    ODD_TOTALS,
    PASSWORD,
    SALES,
    SELDOM,
    WAITING_HINT,
    Store,
    disturb,
    failure,
    given,
    mistake,
    new_name,
    store,
    unbroken,
    wait_out_first_contact,
)
from tests.support.web import dead_port


@pytest.fixture(scope="module")
def redis(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Store]:
    with store("redis", tmp_path_factory.mktemp("redis")) as started:
        yield started


@pytest.fixture
def prefix() -> str:
    return f"{new_name()}/"


def counts(folder: Path, url: str, arguments: str, *keys: str) -> Path:
    rest = f'keyBy k | reduce n = count() | sink redis("{url}", {arguments})'
    return given(folder, "k: string", [{"k": key} for key in keys], rest)


def test_mishaps_leave_the_rows_of_an_unbroken_run(tmp_path: Path, redis: Store, prefix: str) -> None:
    board = "sales | keyBy category, product | reduce total = sum(amount - 500) | keyBy category | topN 3 by total"
    flow = weir.write_flow(
        tmp_path,
        f"""{SALES}{ODD_TOTALS} | sink redis("{redis.url}", prefix: "{prefix}user:", batch: 50)
        {board} | sink redis("{redis.url}", zset: "{prefix}top", key: [category, product], score: total)""",
    )
    disturb(flow, redis.stop, redis.start, lambda: dump(redis, prefix))
    users = {
        row["user_id"]: {name: str(value) for name, value in row.items()} for row in unbroken(tmp_path, ODD_TOTALS)
    }
    assert dump(redis, f"{prefix}user:") == users
    sets = dump(redis, f"{prefix}top:")
    scores = {(key, member): float(score) for key, members in sets.items() for member, score in members.items()}
    assert scores == {(row["category"], row["product"]): float(row["total"]) for row in unbroken(tmp_path, board)}


def test_awkward_keys_stay_apart(tmp_path: Path, redis: Store, prefix: str) -> None:
    rows: list[weir.Row] = [{"k": key, "n": n} for n, key in enumerate([*AWKWARD, None])]
    spelt = [{None: "\\N", "\\N": "\\\\N"}.get(row["k"], row["k"]) for row in rows]
    for arguments in [f'prefix: "{prefix}hash:"', f'zset: "{prefix}set", score: n']:
        weir.succeed(given(tmp_path, "k: string, n: int", rows, f'sink redis("{redis.url}", {arguments}, key: [k])'))
    hashes = [{name: str(value) for name, value in row.items() if value is not None} for row in rows]
    assert dump(redis, f"{prefix}hash:") == dict(zip(spelt, hashes, strict=True))
    assert dump(redis, f"{prefix}set") == {"": {key: str(n) for n, key in enumerate(spelt)}}


def test_colons_within_a_key_of_two_columns(tmp_path: Path, redis: Store, prefix: str) -> None:
    rows = [{"a": "x:y", "b": "z"}, {"a": "x", "b": "y:z"}, {"a": "x\\", "b": "y:z"}]
    sink = f'sink redis("{redis.url}", prefix: "{prefix}", key: [a, b])'
    weir.succeed(given(tmp_path, "a: string, b: string", rows, sink))
    assert dump(redis, prefix) == dict(zip(["x\\:y:z", "x:y:z", "x\\\\:y:z"], rows, strict=True))


def test_types_and_a_field_that_turns_null(tmp_path: Path, redis: Store, prefix: str) -> None:
    cli(redis, "-n", "2", "HSET", f"{prefix}1", "gone", "old", "theirs", "kept")
    row: dict[str, Any] = {"id": 1, "b": True, "d": 1.5, "t": "2024-05-01T08:00:00.250Z", "l": [1, 2], "gone": None}
    schema = "id: int, b: bool, d: decimal(5, 2), t: timestamp, l: [int], gone: string"
    weir.succeed(given(tmp_path, schema, [row], f'sink redis("{redis.url}/2", prefix: "{prefix}", key: [id])'))
    fields = {"id": "1", "b": "true", "d": "1.50", "t": row["t"], "l": "[1,2]", "theirs": "kept"}
    assert dump(redis, prefix, 2) == {"1": fields}


def test_a_refused_row_is_named_then_skipped(tmp_path: Path, redis: Store, prefix: str) -> None:
    cli(redis, "ZADD", f"{prefix}b", "1", "taken")
    message = failure(counts(tmp_path, redis.url, f'prefix: "{prefix}"', *"abc"), *SELDOM)
    assert f'cannot write the row "{prefix}b": WRONGTYPE' in message
    assert WAITING_HINT in message
    done = weir.succeed(counts(tmp_path, redis.url, f'prefix: "{prefix}", refused: skip', *"abc"), *SELDOM)
    assert done.stderr.count("it is skipped") == 1
    assert dump(redis, prefix) == {"a": {"k": "a", "n": "1"}, "b": {"taken": "1"}, "c": {"k": "c", "n": "1"}}


def test_a_row_that_waits_is_written_once_the_server_is_mended(tmp_path: Path, redis: Store, prefix: str) -> None:
    cli(redis, "SET", f"{prefix}a", "taken")
    flow = counts(tmp_path, redis.url, f'prefix: "{prefix}"', "a")
    assert WAITING_HINT in failure(flow, *SELDOM)
    cli(redis, "DEL", f"{prefix}a")
    weir.succeed(flow, *SELDOM)
    assert dump(redis, prefix) == {"a": {"k": "a", "n": "1"}}


@contextmanager
def session(redis: Store) -> Iterator[Callable[..., None]]:
    """Gives a way to run commands that answer in one line, over a connection that stays open."""
    with (
        socket.create_connection(("127.0.0.1", redis.port), timeout=30) as connection,
        connection.makefile() as replies,
    ):

        def run(command: str, *, waits: bool = True) -> None:
            connection.sendall(f"{command}\r\n".encode())
            assert not waits or not replies.readline().startswith("-"), command

        run(f"AUTH {PASSWORD}")
        yield run


@contextmanager
def between(redis: Store, first: str, last: str) -> Iterator[None]:
    with session(redis) as run:
        run(first)
        try:
            yield
        finally:
            run(last)


def without_room_for_clients(redis: Store) -> AbstractContextManager[None]:
    return between(redis, "CONFIG SET maxclients 1", "CONFIG SET maxclients 1000")


def without_memory(redis: Store) -> AbstractContextManager[None]:
    return between(redis, "CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0")


def without_replicas(redis: Store) -> AbstractContextManager[None]:
    return between(redis, "CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0")


@contextmanager
def without_its_master(redis: Store) -> Iterator[None]:
    cli(redis, "CONFIG", "SET", "replica-serve-stale-data", "no")
    with dead_port() as port, between(redis, f"REPLICAOF 127.0.0.1 {port}", "REPLICAOF NO ONE"):
        yield


@contextmanager
def running_a_script(redis: Store) -> Iterator[None]:
    with session(redis) as run:
        run("CONFIG SET lua-time-limit 10")
        run('EVAL "while true do end" 0', waits=False)
        try:
            yield
        finally:
            cli(redis, "SCRIPT", "KILL")
    cli(redis, "CONFIG", "SET", "lua-time-limit", "5000")


@contextmanager
def loading(redis: Store) -> Iterator[None]:
    """Reloads so many keys, and so slowly, that it ends only once the delay is taken away."""
    with session(redis) as run:
        run("DEBUG POPULATE 5000 filler 1000")
        run("CONFIG SET key-load-delay 20000 loading-process-events-interval-bytes 1024 rdbcompression no")
        run("DEBUG RELOAD", waits=False)
        try:
            yield
        finally:
            cli(redis, "CONFIG", "SET", "key-load-delay", "0")


Trouble = Callable[[Store], AbstractContextManager[None]]


@pytest.mark.parametrize(
    ("trouble", "wanted"),
    [
        (without_room_for_clients, "max number of clients"),
        (without_memory, "OOM"),
        (without_replicas, "NOREPLICAS"),
        (without_its_master, "MASTER"),
        (running_a_script, "busy running a script"),
        (loading, "loading the dataset"),
    ],
)
def test_a_server_in_trouble_at_the_start_is_waited_for(
    tmp_path: Path, redis: Store, prefix: str, trouble: Trouble, wanted: str
) -> None:
    flow = counts(tmp_path, f"{redis.url}/3", f'prefix: "{prefix}", refused: skip', "a")
    with ExitStack() as stack:
        with trouble(redis):
            running = stack.enter_context(weir.start(flow))
            running.until(lambda: wanted in running.stderr)
            if trouble is without_room_for_clients:
                wait_out_first_contact(running)
        assert running.finish().code == 0
    assert list(dump(redis, prefix, 3)) == ["a"]


def test_a_server_without_room_to_reconnect_is_waited_for(tmp_path: Path, redis: Store, prefix: str) -> None:
    rest = f'sink redis("{redis.url}", prefix: "{prefix}", key: [k])'
    with weir.start(weir.write_flow(tmp_path, f"source stdin(format: json) {{ k: string }} | {rest}")) as running:
        running.feed(weir.as_lines([{"k": "a"}]))
        running.until(lambda: dump(redis, prefix))
        cli(redis, "CLIENT", "KILL", "TYPE", "normal")
        with without_room_for_clients(redis):
            running.feed(weir.as_lines([{"k": "b"}]))
            running.until(lambda: "retrying" in running.stderr)
        assert running.finish().code == 0
    assert sorted(dump(redis, prefix)) == ["a", "b"]


def test_rows_are_not_skipped_because_a_command_is_forbidden(tmp_path: Path, redis: Store, prefix: str) -> None:
    cli(redis, "ACL", "SETUSER", "bob", "on", ">word", "~*", "+@all", "-hset")
    url = f"redis://bob:word@127.0.0.1:{redis.port}"
    assert "NOPERM" in failure(counts(tmp_path, url, f'prefix: "{prefix}", refused: skip', "a"))


def test_tls(tmp_path: Path, redis: Store, prefix: str) -> None:
    url, arguments = f"rediss://:{PASSWORD}@127.0.0.1:{redis.port + 1}", f'prefix: "{prefix}"'
    assert "invalid peer certificate" in failure(counts(tmp_path, url, arguments, "a"))
    assert "cannot read certificates" in failure(counts(tmp_path, url, f'{arguments}, ca: "in.jsonl"', "a"))
    weir.succeed(counts(tmp_path, url, f'{arguments}, ca: "{redis.ca}"', "a"))
    assert list(dump(redis, prefix)) == ["a"]


def test_logins_and_addresses(tmp_path: Path, redis: Store, prefix: str) -> None:
    cli(redis, "ACL", "SETUSER", "ann", "on", ">p@ss/word", "~allowed:*", "+@all")
    host, arguments = f"127.0.0.1:{redis.port}", f'prefix: "{prefix}"'
    for url, wanted in [
        (f"redis://:not-{PASSWORD}@{host}", "user and password"),
        (f"redis://{host}", "NOAUTH"),
        (f"redis://ann:p%40ss%2Fword@{host}", "NOPERM"),
        (f"{redis.url}/99", "out of range"),
    ]:
        assert wanted in failure(counts(tmp_path, url, arguments, "a"))
    with dead_port() as port:
        assert "cannot reach" in failure(counts(tmp_path, f"redis://:{PASSWORD}@127.0.0.1:{port}", arguments, "a"))


def test_streams_without_the_right_key(tmp_path: Path, redis: Store) -> None:
    assert "has none" in failure(given(tmp_path, "n: int", [], f'sink redis("{redis.url}", prefix: "p")'))
    ranked = f'topN 3 by n | sink redis("{redis.url}", zset: "z", score: n)'
    assert "member must be a column of the sink's key" in failure(given(tmp_path, "n: int", [], ranked))


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ('"redis://localhost"', "either a hash for each row, or a sorted set"),
        ('"redis://localhost", zset: "z"', "needs `score:`"),
        ('"redis://localhost", zset: "z", score: product', "a column of numbers"),
        ('"redis://localhost", zset: "z", score: amont', "did you mean `amount`"),
        ('"redis://localhost/first", prefix: "p"', "a database's number"),
        ('"redis://localhost", prefix: "p", ca: "ca.pem"', "rediss://"),
        ('"http://localhost", prefix: "p"', "must start with redis://"),
    ],
)
def test_wrong_options(tmp_path: Path, arguments: str, wanted: str) -> None:
    assert wanted in mistake(tmp_path, f"{SALES}sales | sink redis({arguments})")
