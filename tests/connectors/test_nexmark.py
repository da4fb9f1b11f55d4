"""The `nexmark` source gives bids with Nexmark's distributions, and the same ones however it is run."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support import weir

# Ten seconds of the site's time, in which 2,000 people and 6,000 auctions appear.
EVENTS = 92_000
HOT_CHANNELS = ["Google", "Facebook", "Baidu", "Apple"]


@pytest.fixture(scope="module")
def bids() -> list[weir.Row]:
    rows = weir.command("run", "-e", f"source nexmark(bids, events: {EVENTS})").rows
    assert len(rows) == EVENTS
    return rows


def test_bids_depend_only_on_the_seed(tmp_path: Path, bids: list[weir.Row]) -> None:
    def generate(options: str, *settings: str, stages: str = "") -> list[weir.Row]:
        flow = weir.write_flow(tmp_path, f"source nexmark(bids, events: 20000, {options}) {stages}")
        return weir.succeed(flow, *weir.settings(*settings)).rows

    first = bids[:20000]
    assert list(first[0]) == ["auction", "bidder", "price", "channel", "url", "date_time", "extra"]
    assert generate("seed: 0", "threads=8", "batch.rows=77") == first
    assert generate("rate: 200000") == first
    assert generate("seed: 0", stages="| select url") == [{"url": bid["url"]} for bid in first]
    assert generate("seed: 1") != first


def test_a_stopped_run_goes_on_from_the_next_bid(tmp_path: Path, bids: list[weir.Row]) -> None:
    text = 'param rate = 1000\nsource nexmark(bids, events: 40000, rate: $rate) | sink file("out.jsonl")'
    flow, out = weir.write_flow(tmp_path, text), tmp_path / "out.jsonl"
    with weir.start(flow, "--state", "state", *weir.settings("checkpoint.every=10ms")) as running:
        running.until(lambda: weir.read_rows(out))
        running.stop()
    _, stats = weir.measure(flow, "--state", "state", "--param", "rate=100000000")
    assert 0 < stats["rows_in"] < 40000
    assert weir.read_rows(out) == bids[:40000]


@pytest.mark.parametrize(
    ("column", "new_per_round", "hot_place", "hot_share", "recent"),
    [("auction", 3, 0, 0.5, 101), ("bidder", 1, 1, 0.75, 1000)],
)
def test_ids_are_hot_or_recent(
    bids: list[weir.Row], column: str, new_per_round: int, hot_place: int, hot_share: float, recent: int
) -> None:
    ages = []
    for number, bid in enumerate(bids):
        newest = 1000 + (number // 46 + 1) * new_per_round - 1
        if bid[column] != newest // 100 * 100 + hot_place:
            ages.append(newest - bid[column])
    assert 1 - len(ages) / EVENTS == pytest.approx(hot_share, abs=0.015)
    assert (min(ages), max(ages)) == (-10, recent - 1)


def test_prices_are_spread_evenly_over_six_powers_of_ten(bids: list[weir.Row]) -> None:
    digits = Counter(len(str(bid["price"])) for bid in bids)
    assert digits == pytest.approx(dict.fromkeys(range(3, 9), EVENTS / 6), rel=0.05)


def test_four_channels_have_half_of_the_bids(bids: list[weir.Row]) -> None:
    channels = Counter(bid["channel"] for bid in bids)
    assert [channels.pop(name) for name in HOT_CHANNELS] == pytest.approx([EVENTS / 8] * 4, rel=0.05)
    assert set(channels) <= {f"channel-{number}" for number in range(10_000)}
    assert len(channels) > 9800


def test_a_channel_has_one_url_and_most_carry_an_id(bids: list[weir.Row]) -> None:
    urls = {bid["channel"]: bid["url"] for bid in bids}
    assert all(bid["url"] == urls[bid["channel"]] for bid in bids)
    shape = re.compile(r"https://www\.example\.com/([a-z_]{3,4}/){3}item\.htm\?query=1(&channel_id=\d+)?")
    assert all(shape.fullmatch(url) for url in urls.values())
    with_id = {channel for channel, url in urls.items() if "channel_id" in url}
    assert with_id.isdisjoint(HOT_CHANNELS)
    assert len(with_id) / len(urls) == pytest.approx(0.9, abs=0.02)


def test_times_are_in_order_at_9200_bids_a_second(bids: list[weir.Row]) -> None:
    times = [datetime.fromisoformat(bid["date_time"]) - datetime(2026, 1, 1, tzinfo=UTC) for bid in bids]
    assert times == sorted(times)
    assert Counter(time // timedelta(seconds=1) for time in times) == dict.fromkeys(range(10), 9200)


def test_extra_is_random_letters(bids: list[weir.Row]) -> None:
    extras = {bid["extra"] for bid in bids}
    assert len(extras) == EVENTS
    assert {len(extra) for extra in extras} == set(range(54, 82))
    assert re.fullmatch("[a-z]+", "".join(extras))


def test_a_rejected_bid_is_named_and_shown(tmp_path: Path, bids: list[weir.Row]) -> None:
    text = "source nexmark(bids, events: 3) | select n = cast(extra as int) | sink discard()\nrejects"
    rejects = weir.succeed(weir.write_flow(tmp_path, text)).rows
    assert [row["origin"] for row in rejects] == ["nexmark:1", "nexmark:2", "nexmark:3"]
    assert weir.json_lines("\n".join(row["raw"] for row in rejects)) == bids[:3]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("nexmark(auction)", "`auctions`"),
        ("nexmark()", "nexmark(bids, events:"),
        ("nexmark(bids, rows: 5)", "rows"),
        ("nexmark(bids, events: -1)", "a whole number"),
        ("nexmark(bids) { price: int }", "has its own columns"),
    ],
)
def test_a_wrong_call_is_refused(source: str, said: str) -> None:
    done = weir.command("check", "-e", f"source {source}")
    assert done.code == 2
    assert said in done.stderr.replace(source, "")
