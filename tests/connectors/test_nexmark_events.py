"""The `nexmark` source's people and auctions have Nexmark's distributions, and agree with its bids and with `all`."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import mean

import pytest

from tests.support import weir

# Ten seconds of the site's time.
ROUNDS = 2000
Rows = list[weir.Row]


def generate(data_set: str, count: int, *flags: str, seed: int = 0, stages: str = "") -> Rows:
    done = weir.command("run", "-e", f"source nexmark({data_set}, events: {count}, seed: {seed}) {stages}", *flags)
    assert done.code == 0, done.stderr
    return done.rows


def milliseconds(time: str) -> int:
    return (datetime.fromisoformat(time) - datetime(2026, 1, 1, tzinfo=UTC)) // timedelta(milliseconds=1)


@pytest.fixture(scope="module")
def people() -> Rows:
    return generate("people", ROUNDS)


@pytest.fixture(scope="module")
def auctions() -> Rows:
    return generate("auctions", 3 * ROUNDS)


@pytest.fixture(scope="module")
def events() -> Rows:
    return generate("all", 50 * ROUNDS)


def test_bids_are_the_same_as_in_earlier_releases() -> None:
    """A stored position is only a row's number, so a run that goes on from one must meet the same rows."""
    digest = "| reduce digest = sum(auction * bidder + price + length(url) + length(extra)), last = last(extra)"
    [row] = generate("bids", 5000, stages=digest)
    assert (row["digest"], row["last"][:24]) == (41890799712, "fjqzdempovmvsktgpzdrjerq")


@pytest.mark.parametrize(("kind", "data_set"), [("person", "people"), ("auction", "auctions"), ("bid", "bids")])
def test_all_has_each_kinds_own_rows_and_nulls_beside_them(events: Rows, kind: str, data_set: str) -> None:
    of_kind = [event for event in events if event["kind"] == kind]
    nulls = dict.fromkeys(events[0])
    assert of_kind == [nulls | {"kind": kind} | row for row in generate(data_set, len(of_kind))]


def test_all_comes_in_rounds_at_ten_events_a_millisecond(events: Rows) -> None:
    assert [event["kind"] for event in events] == (["person"] + ["auction"] * 3 + ["bid"] * 46) * ROUNDS
    assert [milliseconds(event["date_time"]) for event in events] == [number // 10 for number in range(len(events))]


def test_an_event_names_only_ids_that_have_come_or_soon_will(events: Rows) -> None:
    newest = {"person": 999, "auction": 999}
    for event in events:
        if event["kind"] in newest:
            assert event["id"] == newest[event["kind"]] + 1
            newest[event["kind"]] = event["id"]
        for column, kind in [("seller", "person"), ("bidder", "person"), ("auction", "auction")]:
            assert event[column] is None or 1000 <= event[column] <= newest[kind] + 10


@pytest.mark.parametrize("data_set", ["people", "auctions", "all"])
def test_rows_depend_only_on_the_seed(data_set: str) -> None:
    rows = generate(data_set, 3000)
    assert generate(data_set, 3000, *weir.settings("threads=8", "batch.rows=77")) == rows
    assert generate(data_set, 3000, stages="| select extra") == [{"extra": row["extra"]} for row in rows]
    assert generate(data_set, 3000, seed=1) != rows


def test_a_later_run_goes_on_in_the_middle_of_a_round(tmp_path: Path, events: Rows) -> None:
    flow = weir.write_flow(tmp_path, 'param events = 52\nsource nexmark(all, events: $events) | sink file("out.jsonl")')
    weir.succeed(flow, "--state", "state")
    _, stats = weir.measure(flow, "--state", "state", "--param", "events=200")
    assert stats["rows_in"] == 148
    assert weir.read_rows(tmp_path / "out.jsonl") == events[:200]


def test_people_have_nexmarks_names_and_places(people: Rows) -> None:
    assert list(people[0]) == ["id", "name", "email_address", "credit_card", "city", "state", "date_time", "extra"]
    states = Counter(person["state"] for person in people)
    assert states == pytest.approx(dict.fromkeys(["AZ", "CA", "ID", "OR", "WA", "WY"], ROUNDS / 6), rel=0.2)
    assert len({(person["city"], person["state"]) for person in people}) == 10 * 6
    assert len({person["name"] for person in people}) == 11 * 9
    assert all(re.fullmatch(r"[a-z ]{3,6}@[a-z ]{3,4}\.com", person["email_address"]) for person in people)
    assert all(re.fullmatch(r"\d{4}( \d{4}){3}", person["credit_card"]) for person in people)


def test_auctions_have_five_categories_and_a_reserve_above_the_initial_bid(auctions: Rows) -> None:
    categories = Counter(auction["category"] for auction in auctions)
    assert categories == pytest.approx(dict.fromkeys(range(10, 15), len(auctions) / 5), rel=0.1)
    for auction in auctions:
        assert 100 <= auction["initial_bid"] <= 10**8
        assert 100 <= auction["reserve"] - auction["initial_bid"] <= 10**8


@pytest.mark.parametrize(("column", "longest"), [("item_name", 19), ("description", 99)])
def test_an_auctions_texts_are_random_words(auctions: Rows, column: str, longest: int) -> None:
    texts = [auction[column] for auction in auctions]
    assert {len(text) for text in texts} == set(range(3, longest + 1))
    assert all(re.fullmatch("[a-z][a-z ]+[a-z]", text) for text in texts)
    inner = "".join(text[1:-1] for text in texts)
    assert inner.count(" ") / len(inner) == pytest.approx(1 / 13, rel=0.1)


def test_sellers_are_hot_or_recent(auctions: Rows) -> None:
    ages = []
    for number, auction in enumerate(auctions):
        newest = 1000 + number // 3
        if auction["seller"] != newest // 100 * 100:
            ages.append(newest - auction["seller"])
    assert 1 - len(ages) / len(auctions) == pytest.approx(0.75, abs=0.025)
    assert -10 <= min(ages) < 0
    assert 950 < max(ages) < 1000


def test_an_auction_lasts_until_about_a_hundred_more_have_opened(auctions: Rows) -> None:
    durations = [milliseconds(auction["expires"]) - milliseconds(auction["date_time"]) for auction in auctions]
    assert min(durations) == 1
    assert 330 <= max(durations) <= 334
    assert mean(durations) == pytest.approx(100 / 600 * 1000, rel=0.03)


def test_extra_brings_people_and_auctions_to_their_mean_sizes(people: Rows, auctions: Rows) -> None:
    def text_bytes(rows: Rows, *columns: str) -> float:
        return mean(sum(len(row[column]) for column in columns) for row in rows)

    of_people = text_bytes(people, "name", "email_address", "credit_card", "city", "state", "extra")
    assert 8 + of_people == pytest.approx(200, rel=0.01)
    assert 48 + text_bytes(auctions, "item_name", "description", "extra") == pytest.approx(500, rel=0.01)


def test_a_rejected_event_is_named_and_shown(tmp_path: Path, events: Rows) -> None:
    text = "source nexmark(all, events: 5) | select n = cast(extra as int) | sink discard()\nrejects"
    rejects = weir.succeed(weir.write_flow(tmp_path, text)).rows
    assert [row["origin"] for row in rejects] == [f"nexmark:{number}" for number in range(1, 6)]
    assert weir.json_lines("\n".join(row["raw"] for row in rejects)) == events[:5]
