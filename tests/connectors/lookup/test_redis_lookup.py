"""`lookup` by `redis`, against a real server on loopback."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.lookups import answers
from tests.support.redis_cli import cli
from tests.support.stores import AWKWARD, PASSWORD, SALES, Store, disturb, failure, given, store, unbroken


@pytest.fixture(scope="module")
def redis(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Store]:
    with store("redis", tmp_path_factory.mktemp("redis")) as started:
        yield started


def test_hashes_and_strings_are_read_and_a_bad_one_fails_only_its_key(tmp_path: Path, redis: Store) -> None:
    cases: list[tuple[list[str], object]] = [
        (["HSET", "n", "1", "other", "x"], {"n": 1}),
        (["HSET", "other", "x"], {"n": None}),
        (["SET", '{\n"n": 2, "other": []}'], {"n": 2}),
        (["SET", ""], None),
        (["SET", "null"], None),
        (["DEL"], None),
        (["HSET", "n", "many"], "does not fit"),
        (["SET", "plain text"], "does not fit"),
        (["RPUSH", "x"], "holds a list"),
        (["SETRANGE", str(16 << 20), "x"], "larger than 16MiB"),
    ]
    for key, ([command, *words], _) in enumerate(cases):
        cli(redis, command, f"kind:{key}", *words)
    service = f'redis("{redis.url}", key: concat("kind:", k)) {{ n: int }}'
    for got, (_, wanted) in zip(answers(tmp_path, "int", range(len(cases)), service), cases, strict=True):
        assert wanted in got if isinstance(wanted, str) else got == wanted


def test_awkward_keys_find_what_the_sink_wrote(tmp_path: Path, redis: Store) -> None:
    rows = [{"a": a, "b": b, "n": n} for n, (a, b) in enumerate((a, b) for a in AWKWARD for b in AWKWARD)]
    arguments, schema = f'"{redis.url}", prefix: "pair:", key: [a, b]', "a: string, b: string, n: int"
    weir.succeed(given(tmp_path, schema, rows, f"sink redis({arguments})"))
    flow = given(tmp_path, schema, rows, f"lookup found = redis({arguments}) {{ {schema} }}")
    assert [row["found"] for row in weir.succeed(flow).rows] == rows


def test_every_type_comes_back_as_the_sink_wrote_it(tmp_path: Path, redis: Store) -> None:
    schema = "k: bytes, ok: bool, f: float, d: decimal(9, 2), s: string, empty: string, day: date, at: timestamp, "
    schema += "none: int, l: [bytes], r: { a: int }, m: map(int, string), raw: bytes"
    row: weir.Row = {"k": "/wA=", "ok": True, "f": "NaN", "d": 1.5, "s": '{"a": 1}', "empty": "", "day": "2024-05-01"}
    row |= {"at": "2024-05-01T08:00:00.25Z", "l": ["AP8="], "r": {"a": 1}, "m": {"7": "x"}, "raw": "YWJj"}
    arguments = f'"{redis.url}", prefix: "types:", key: [k]'
    weir.succeed(given(tmp_path, schema, [row], f"sink redis({arguments})"))
    stored = cli(redis, "EVAL", r"return redis.call('HMGET', 'types:\255\0', 'raw', 'm', 'l')", "0")
    assert stored == 'abc\n{"7":"x"}\n["AP8="]\n'
    [read] = weir.succeed(given(tmp_path, schema, [row], f"lookup found = redis({arguments}) {{ {schema} }}")).rows
    assert read.pop("found") == read


def test_a_server_with_few_connections_to_spare_answers_every_key(tmp_path: Path, redis: Store) -> None:
    cli(redis, "EVAL", "for n = 0, 1999 do redis.call('HSET', 'few:' .. n, 'n', n) end", "0")
    service = f'redis("{redis.url}", prefix: "few:", key: k) {{ n: int }} with (concurrency: 32)'
    cli(redis, "CONFIG", "SET", "maxclients", "3")
    try:
        assert answers(tmp_path, "int", range(2000), service) == [{"n": n} for n in range(2000)]
    finally:
        cli(redis, "CONFIG", "SET", "maxclients", "1000")


def test_mishaps_leave_the_rows_of_an_unbroken_run(tmp_path: Path, redis: Store) -> None:
    arguments = f'"{redis.url}", prefix: "user:", key: [user_id]'
    weir.succeed(weir.write_flow(tmp_path / "fill", f"{SALES}sales | select user_id | sink redis({arguments})"))
    stages = f"lookup user = redis({arguments}) {{ user_id: string }} | select amount, user_id = user.user_id"
    flow = weir.write_flow(tmp_path, f'{SALES}sales | {stages} | sink file("out.jsonl")')
    disturb(flow, redis.stop, redis.start, lambda: (tmp_path / "out.jsonl").stat().st_size)
    assert weir.read_rows(tmp_path / "out.jsonl") == unbroken(tmp_path, "sales | select amount, user_id")


def test_a_wrong_login_is_reported_before_any_row(tmp_path: Path, redis: Store) -> None:
    service = f'redis("{redis.url.replace(PASSWORD, "wrong")}", key: k) {{ n: int }}'
    assert "password" in failure(given(tmp_path, "k: int", [], f"lookup found = {service}"))
