"""Sorted sets that hold the latest window's leaders, and keys that expire, against a real Redis on loopback."""

import re
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.paths import ROOT
from tests.support.redis_cli import cli, dump
from tests.support.stateful import crash
from tests.support.stores import STATE, Store, given, mistake, store

HOUR = 3600
SCHEMA = "product: string, amount: int, ts: timestamp(unit: s)"
# Three days of sales, one a minute. Those of each hour are for products of that hour's own.
SALES: list[weir.Row] = [
    {"product": f"p{minute // 60}-{minute % 15}", "amount": minute, "ts": 1_700_006_400 + 60 * minute}
    for minute in range(3 * 24 * 60)
]


@pytest.fixture(scope="module")
def redis(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Store]:
    with store("redis", tmp_path_factory.mktemp("redis")) as started:
        yield started


def documented_stages(name: str) -> str:
    """The stages after the source, in the manual's flow for the sorted set `name`."""
    flows = re.findall(r"```flow\n(.*?)```", (ROOT / "docs/stores.md").read_text(encoding="utf-8"), re.DOTALL)
    [flow] = [flow for flow in flows if f'zset: "{name}"' in flow]
    return str(flow[flow.index("| keyBy") :])


def leaders(sales: list[weir.Row]) -> dict[str, str]:
    totals: dict[str, int] = {}
    for sale in sales:
        totals[sale["product"]] = totals.get(sale["product"], 0) + sale["amount"]
    return {product: str(totals[product]) for product in sorted(totals, key=totals.__getitem__)[-10:]}


def largest_size(commands: list[list[str]]) -> int:
    """The most members that a set has had after any of these commands."""
    members: set[str] = set()
    largest = 0
    for name, *_, member in commands:
        (members.add if name == "ZADD" else members.discard)(member)
        largest = max(largest, len(members))
    return largest


def changes_to(redis: Store, key: str) -> list[list[str]]:
    """Each `ZADD` and `ZREM` that has changed `key`, from the server's append-only file."""
    logs = sorted(path for path in redis.folder.rglob("*.aof") if path.is_file())
    commands = [command.split("\r\n")[2::2] for log in logs for command in log.read_bytes().decode().split("*")]
    return [words for words in commands if words[:2] in (["ZADD", key], ["ZREM", key])]


@pytest.mark.parametrize(("name", "last_window"), [("today", SALES[-24 * 60 :]), ("last_hour", SALES[-60:])])
def test_the_manuals_boards_never_pass_ten_members(
    tmp_path: Path, redis: Store, name: str, last_window: list[weir.Row]
) -> None:
    # With one row in a batch, a reader could see the set between any two commands.
    stages = documented_stages(name).replace("redis://localhost:6379", redis.url).replace("score:", "batch: 1, score:")
    flow = weir.write_flow(tmp_path, f'source file("in.jsonl", follow: true) {{ {SCHEMA} }} | watermark ts {stages}')
    assert "warning" not in weir.command("check", flow).stderr

    flags = [*STATE, "--set", "batch.rows=50"]
    for day, point in enumerate(["published:2", "committed:2"]):
        weir.append(tmp_path / "in.jsonl", weir.as_lines(SALES[day * 24 * 60 :][: 24 * 60]))
        crash(flow, point, *flags)
    weir.append(tmp_path / "in.jsonl", weir.as_lines(SALES[2 * 24 * 60 :]))
    with weir.start(flow, *flags) as running:
        running.until(lambda: dump(redis, name) == {"": leaders(last_window)})
        running.stop(signal.SIGKILL)
    assert largest_size(changes_to(redis, name)) == 10


def test_output_that_is_sent_twice_never_brings_a_member_back(tmp_path: Path, redis: Store) -> None:
    sink = f'sink redis("{redis.url}", zset: "twice", key: [product], score: total, batch: 1)'
    flow = given(tmp_path, SCHEMA, SALES, f"keyBy product | reduce total = sum(amount) | topN 10 by total | {sink}")
    flags = ["--state", "state", *weir.settings("checkpoint.every=1h", "batch.rows=50")]
    crash(flow, "published:2", *flags)
    assert dump(redis, "twice") == {"": leaders(SALES)}
    weir.succeed(flow, *flags)
    assert sorted(member for *_, member in changes_to(redis, "twice")) == sorted(leaders(SALES))


@pytest.mark.parametrize(
    ("window", "ranking", "key", "warns"),
    [
        ("hop(ts, 1h, every: 1m)", "topN 10 by total", "[product]", True),
        ("tumble(ts, 1h)", "keyBy category | topN 10 by total | filter total > 0", "[category, product]", True),
        ("hop(ts, 1h, every: 1m) with (keep: latest)", "topN 10 by total", "[product]", False),
        ("hop(ts, 1h, every: 1m)", "topN 10 by total", "[window_end, product]", False),
        ("tumble(ts, 1d)", "topN 10 by total | derive day = cast(window_end as string)", "[day, product]", False),
        ("tumble(ts, 1h)", "filter total > 0", "[product]", False),
    ],
)
def test_check_warns_of_a_set_that_would_grow(tmp_path: Path, window: str, ranking: str, key: str, warns: bool) -> None:
    text = f"""source generate(sales, rows: 10) | keyBy category, product | window {window} | reduce total = sum(amount)
    | {ranking} | sink redis("redis://127.0.0.1:1", zset: "board", key: {key}, score: total)"""
    done = weir.command("check", weir.write_flow(tmp_path, text))
    assert done.code == 0, done.stderr
    assert ("add `with (keep: latest)`" in done.stderr) == warns


@pytest.mark.parametrize(("target", "key"), [('prefix: "brief:"', "brief:a"), ('zset: "brief", score: n', "brief")])
def test_each_write_sets_the_expiry(tmp_path: Path, redis: Store, target: str, key: str) -> None:
    def write(ttl: str) -> int:
        sink = f'sink redis("{redis.url}", {target}, key: [k]{ttl})'
        weir.succeed(given(tmp_path, "k: string, n: int, none: int", [{"k": "a", "n": 1}], sink))
        return int(cli(redis, "TTL", key))

    assert write("") == -1
    assert 47 * HOUR < write(", ttl: 2d") <= 48 * HOUR
    assert HOUR < write(", ttl: 2h") <= 2 * HOUR


@pytest.mark.parametrize("ttl", ["0s", "5", '"soon"'])
def test_a_wrong_ttl_is_refused(tmp_path: Path, ttl: str) -> None:
    sink = f'sink redis("redis://127.0.0.1:1", prefix: "p:", key: [product], ttl: {ttl})'
    assert "duration" in mistake(tmp_path, f"source generate(sales, rows: 10) | {sink}")
