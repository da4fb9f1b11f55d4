"""Runs every example, and compares its rows with ones worked out by hand or in plain Python."""

import csv
import gzip
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pytest

from tests.support import weir
from tests.support.paths import EXAMPLES
from tests.support.weir import Row

DATA = EXAMPLES / "data"


def sales() -> list[Row]:
    return list(csv.DictReader((DATA / "sales.csv").read_text().splitlines()))


def events_by(key: Callable[[Row], str]) -> list[tuple[str, list[Row]]]:
    """Each group's events in time order."""
    groups = defaultdict(list)
    for event in sorted(weir.read_rows(DATA / "events.jsonl"), key=lambda event: event["ts"]):
        groups[key(event)].append(event)
    return sorted(groups.items())


def clicked(events: list[Row]) -> list[str]:
    return [event["page"] for event in events if event["action"] == "click"]


def rows(columns: str, *values: tuple[Any, ...]) -> list[Row]:
    return [dict(zip(columns.split(), row, strict=True)) for row in values]


def at(time: str) -> str:
    return f"2024-05-01T{time}Z"


def leaderboard() -> list[Row]:
    with gzip.open(DATA / "flights.csv.gz", "rt") as file:
        flights = list(csv.DictReader(file))
    counts = Counter(flight["dest"] for flight in flights)
    delayed = Counter(f["dest"] for f in flights if f["arr_delay"] not in ("", "NA") and int(f["arr_delay"]) > 15)
    best = sorted(counts, key=lambda dest: (-counts[dest], dest))[:10]
    return rows("dest flights delayed rank", *((d, counts[d], delayed[d], rank) for rank, d in enumerate(best, 1)))


def counts_per_user() -> list[Row]:
    users = events_by(lambda event: event["user"])
    return rows("user events clicks", *((user, len(events), len(clicked(events))) for user, events in users))


def hourly_top_products() -> list[Row]:
    boards: dict[tuple[str, str], dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    for sale in sales():
        local = datetime.fromisoformat(sale["ts"]).astimezone(ZoneInfo("Asia/Kolkata"))
        boards[f"{local:%Y-%m-%d %H}:00", sale["category"]][sale["product"]] += Decimal(sale["amount"])
    best = [
        (*group, rank, *entry)
        for group, board in sorted(boards.items())
        for rank, entry in enumerate(sorted(board.items(), key=lambda entry: (-entry[1], entry[0]))[:3], 1)
    ]
    return rows("hour category rank product revenue", *best)


def highest_voltage() -> list[Row]:
    # The first of m1's two equal readings wins, and m4 has no sound one.
    return rows(
        "meter voltage ts",
        ("m1", Decimal("241.5"), at("08:15:00")),
        ("m2", Decimal("236.2"), at("08:30:00")),
        ("m3", Decimal("230.1"), at("08:45:00")),
    )


def device_sessions() -> list[Row]:
    # The phone's gap of 30 s merges and that of 31 s does not. The tablet's straggler joins two sessions.
    return rows(
        "device window_start window_end pings traffic",
        ("phone", at("09:00:00"), at("09:01:20"), 3, 400),
        ("tablet", at("09:00:05"), at("09:01:25"), 3, 500),
        ("phone", at("09:01:21"), at("09:01:51"), 1, 60),
        ("watch", at("09:02:00"), at("09:02:30"), 1, 10),
        ("phone", at("09:05:00"), at("09:05:40"), 2, 540),
    )


def latest_activity() -> list[Row]:
    users = events_by(lambda event: event["user"])
    latest = ((user, events[-1]["action"], events[-1]["ts"], clicked(events)[-10:]) for user, events in users)
    return rows("user latest at clicks", *latest)


def risk_alert() -> list[Row]:
    # u1 stays above at 12:08, falls at 12:15 and crosses again. u2's first payment is just out of reach at 12:11,
    # and the next two only equal the limit. u3's arrive out of order.
    return rows(
        "user ts spent",
        ("u1", at("12:06:00"), Decimal("1050.50")),
        ("u3", at("12:10:30"), Decimal("1300.00")),
        ("u1", at("12:17:00"), Decimal("1040.00")),
    )


def shipping_fees() -> list[Row]:
    full, reduced = Decimal("4.99"), Decimal("2.50")
    return rows(
        "order customer number fee",
        (1001, "c1", 1, 0),
        (1002, "c2", 1, 0),
        (1003, "c1", 2, full),
        (1004, "c1", 3, full),
        (1005, "c3", 1, 0),
        (1006, "c2", 2, full),
        (1007, "c1", 4, reduced),
        (1008, "c1", 5, reduced),
    )


def balance() -> list[Row]:
    return rows("customer balance refunds", ("c1", Decimal("122.40"), 2), ("c2", Decimal("128.40"), 0), ("c3", 0, 1))


def daily_visitors() -> list[Row]:
    days = events_by(lambda event: event["ts"][:10])
    return rows("day visitors events", *((day, len({e["user"] for e in events}), len(events)) for day, events in days))


def hot_key_total() -> list[Row]:
    [hottest] = Counter(sale["product"] for sale in sales()).most_common(1)
    total = sum(Decimal(sale["amount"]) for sale in sales())
    return rows("total hottest its_sales all_sales", (total, *hottest, len(sales())))


def unpaid_orders() -> list[Row]:
    # Order 2 is paid at the last moment, order 3 a second too late, and order 4 never.
    return rows("id amount ts", (3, Decimal("25.50"), at("10:05:00")), (4, 60, at("10:12:00")))


def currency_conversion() -> list[Row]:
    # Order 5 has the very time of a new rate. Order 6 arrives after it, but was placed before. CHF has no rate yet.
    return rows(
        "id currency amount dollars",
        (1, "EUR", 100, 107),
        (2, "GBP", 40, 50),
        (3, "EUR", Decimal("25.50"), Decimal("27.54")),
        (4, "CHF", 60, None),
        (6, "EUR", 80, Decimal("86.40")),
        (5, "EUR", 10, 11),
        (7, "GBP", 12, Decimal("15.12")),
    )


def failed_logins() -> list[Row]:
    # Ada's fourth failure arrives out of order. Bob fails only twice, Cy gets in too late, and Dee's first is too old.
    return rows(
        "user tries since at", ("ada", 4, at("09:00:00"), at("09:01:02")), ("dee", 3, at("09:12:00"), at("09:16:00"))
    )


def purchase_funnel() -> list[Row]:
    # u2 takes exactly an hour, which is too long, and u3 never views.
    return rows("user since minutes", ("u1", at("09:00:00"), 12), ("u4", at("09:30:00"), 45))


def payment_scores() -> list[Row]:
    # All the payments are made by day, so only the amount counts.
    risky = []
    for payment in csv.DictReader((DATA / "payments.csv").read_text().splitlines()):
        score = 1 / (1 + math.exp(14 - 2.2 * math.log1p(float(payment["amount"]))))
        if score > 0.5:
            risky.append((payment["user"], Decimal(payment["amount"]), payment["ts"], Decimal(f"{score:.3f}")))
    return rows("user amount ts score", *risky)


IN_ORDER = [leaderboard, hourly_top_products, device_sessions, risk_alert, shipping_fees, daily_visitors]
IN_ORDER += [unpaid_orders, currency_conversion, failed_logins, purchase_funnel, payment_scores]
IN_ANY_ORDER = [counts_per_user, highest_voltage, latest_activity, balance, hot_key_total]
EXPECTED = {expected.__name__: expected for expected in IN_ORDER + IN_ANY_ORDER}


@pytest.mark.parametrize("name", sorted({flow.stem for flow in EXAMPLES.glob("*.flow")} | set(EXPECTED)))
def test_example(name: str, tmp_path: Path) -> None:
    assert name in EXPECTED, f"examples/{name}.flow has no expected rows in this file"
    done = weir.command("run", EXAMPLES / f"{name}.flow", cwd=tmp_path)
    assert done.code == 0, done.stderr
    assert "warning" not in done.stderr
    got = done.rows if EXPECTED[name] in IN_ORDER else sorted(done.rows, key=repr)
    assert [list(row.items()) for row in got] == [list(row.items()) for row in EXPECTED[name]()]
