"""Time functions hold for all the years that a timestamp has, and wherever the clocks change."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tests.support import weir

LAST = "9999-12-31T23:59:59Z"
LAST_SECONDS = 253_402_300_799
FIRST = "0001-01-02T03:04:05Z"
FIRST_SECONDS = -62_135_499_355
COLUMNS = "{ ts: timestamp, d: date, text: string, n: int }"


def select(folder: Path, zone: str, schema: str, rows: list[weir.Row], columns: str) -> list[weir.Row]:
    flow = weir.write_flow(folder, f"source stdin(format: json) {schema} | select {columns}")
    return weir.succeed(flow, *weir.settings(f"timezone={zone}"), stdin=weir.as_lines(rows)).rows


def spelt(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


# Each expression, and what it gives for the last and for the first time.
AT_THE_ENDS = {
    'date_trunc("year", ts)': ("9999-01-01T00:00:00Z", "0001-01-01T00:00:00Z"),
    'date_trunc("quarter", d)': ("9999-10-01T00:00:00Z", "0001-01-01T00:00:00Z"),
    'date_trunc("week", text)': ("9999-12-27T00:00:00Z", "0001-01-01T00:00:00Z"),
    'date_trunc("hour", ts)': ("9999-12-31T23:00:00Z", "0001-01-02T03:00:00Z"),
    "date_bin(15m, ts)": ("9999-12-31T23:45:00Z", "0001-01-02T03:00:00Z"),
    "date_bin(1d, d)": ("9999-12-31T00:00:00Z", "0001-01-02T00:00:00Z"),
    'date_bin("3 months", ts)': ("9999-10-01T00:00:00Z", "0001-01-01T00:00:00Z"),
    'date_bin(7d, ts, "0001-01-01")': ("9999-12-27T00:00:00Z", "0001-01-01T00:00:00Z"),
    'date_bin("1 month", ts, "9999-01-31T12:00:00Z")': ("9999-12-31T12:00:00Z", "0000-12-31T12:00:00Z"),
    'date_part("year", text)': (9999, 1),
    'date_part("doy", ts)': (365, 2),
    'to_char(ts, "%FT%TZ")': (LAST, FIRST),
    'to_char(d, "%F %H")': ("9999-12-31 00", "0001-01-02 00"),
    'to_char(text, "%Y")': ("9999", "0001"),
    "to_timestamp(text)": (LAST, FIRST),
    'to_timestamp(text, "%d/%m/%Y", "%FT%TZ")': (LAST, FIRST),
    "to_timestamp(ts)": (LAST, FIRST),
    "to_timestamp(n)": (LAST, FIRST),
    "to_timestamp(n + 0.25)": ("9999-12-31T23:59:59.250Z", "0001-01-02T03:04:05.250Z"),
    "to_timestamp(n + 0.25e0)": ("9999-12-31T23:59:59.250Z", "0001-01-02T03:04:05.250Z"),
    "to_timestamp_seconds(text)": (LAST, FIRST),
    "to_timestamp_millis(text)": (LAST, FIRST),
    "to_timestamp_micros(text)": (LAST, FIRST),
    "to_timestamp_nanos(text)": (LAST, FIRST),
    "to_timestamp_nanos(ts)": (LAST, FIRST),
    "to_timestamp_nanos(n * 1000000000.0)": (LAST, FIRST),
    "to_timestamp_millis(n * 1000)": (LAST, FIRST),
    "from_unixtime(n)": (LAST, FIRST),
    "to_unixtime(text)": (LAST_SECONDS, FIRST_SECONDS),
    "to_unixtime(ts)": (LAST_SECONDS, FIRST_SECONDS),
    "to_date(ts)": ("9999-12-31", "0001-01-02"),
    "to_date(text)": ("9999-12-31", "0001-01-02"),
    "to_time(ts)": ("23:59:59", "03:04:05"),
    "to_local_time(ts)": (LAST, FIRST),
    'timezone("-01:00", ts)': ("9999-12-31T22:59:59Z", "0001-01-02T02:04:05Z"),
    'timezone("+01:00", d)': ("9999-12-30T23:00:00Z", "0001-01-01T23:00:00Z"),
    'timezone("+01:00", text)': (LAST, FIRST),
}


def test_the_first_and_the_last_year(tmp_path: Path) -> None:
    rows = [
        {"ts": time, "d": time[:10], "text": time, "n": n} for time, n in [(LAST, LAST_SECONDS), (FIRST, FIRST_SECONDS)]
    ]
    columns = ", ".join(f"`{call}` = {call}" for call in AT_THE_ENDS)
    last, first, null = select(tmp_path, "UTC", COLUMNS, [*rows, {}], columns)
    assert {call: (last[call], first[call]) for call in AT_THE_ENDS} == AT_THE_ENDS
    assert set(null.values()) == {None}


def test_the_first_and_the_last_year_in_a_zone(tmp_path: Path) -> None:
    columns = 'day = date_trunc("day", ts), bin = date_bin(1d, ts), minute = date_trunc("minute", ts)'
    columns += ', text = to_char(ts, "%F %T")'
    last, first = select(tmp_path, "America/New_York", COLUMNS, [{"ts": LAST}, {"ts": FIRST}], columns)
    assert list(last.values()) == ["9999-12-31T05:00:00Z"] * 2 + ["9999-12-31T23:59:00Z", "9999-12-31 18:59:59"]
    assert list(first.values()) == ["0001-01-01T04:56:02Z"] * 2 + ["0001-01-02T03:04:02Z", "0001-01-01 22:08:03"]


def test_a_number_is_the_same_instant_in_every_zone(tmp_path: Path) -> None:
    calls = ["to_timestamp(n)", "to_timestamp(n * 1e0)", "to_timestamp_seconds(n)", "from_unixtime(n)"]
    columns = ", ".join(f"`{call}` = {call}" for call in calls)
    [row] = select(tmp_path, "America/Havana", COLUMNS, [{"n": 60}], columns)
    assert row == dict.fromkeys(calls, "1970-01-01T00:01:00Z")


@pytest.mark.parametrize(
    "call",
    [
        "to_timestamp(n * 1000000000000)",
        "to_timestamp(n * 1e18)",
        "to_timestamp_micros(n * 9000000000000000000)",
        "from_unixtime(n * -100000000000)",
        "to_date(n * 3000000)",
        "make_date(1970 + n * 8030, 1, 1)",
    ],
)
def test_a_time_past_those_years_fails_its_row(tmp_path: Path, call: str) -> None:
    flow = weir.write_flow(
        tmp_path, f'source stdin(format: json) {{ n: int }} | select at = {call}\nrejects | sink file("rejects.jsonl")'
    )
    [row] = weir.succeed(flow, stdin=weir.as_lines([{"n": 1}, {"n": 0}])).rows
    assert row["at"].startswith("1970-01-01")
    [reject] = weir.read_rows(tmp_path / "rejects.jsonl")
    assert "overflows" in reject["message"]


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("America/Havana", "2024-11-03"),  # Midnight comes twice.
        ("America/Havana", "2020-11-01"),  # That of a month does.
        ("America/Asuncion", "2023-10-01"),  # That of a quarter never comes.
        ("Asia/Tehran", "2021-03-22"),  # That of a week never comes.
        ("America/Sao_Paulo", "2018-02-18"),  # The hour before midnight comes twice.
        ("Pacific/Apia", "2011-12-30"),  # The whole day is skipped.
        ("Africa/Monrovia", "1972-01-07"),  # The day starts at 00:44:30.
        ("Pacific/Chatham", "2024-09-29"),  # An hour starts at 03:45.
        ("Australia/Lord_Howe", "2024-10-06"),  # The clocks change by half an hour.
    ],
)
def test_a_unit_starts_at_its_first_instant(tmp_path: Path, zone: str, day: str) -> None:
    clock, start = ZoneInfo(zone), datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=1)
    times = [start + timedelta(seconds=30 * step) for step in range(3 * 2880)]
    units = {
        "hour": lambda local: (local.date(), local.hour, local.utcoffset()),
        "day": lambda local: local.date(),
        "week": lambda local: local.isocalendar()[:2],
        "month": lambda local: local.month,
        "quarter": lambda local: (local.month - 1) // 3,
    }
    columns = ", ".join(f'{unit} = date_trunc("{unit}", ts)' for unit in units)
    columns += ', bin = date_bin(1d, ts), months = date_bin("1 month", ts)'
    rows = select(tmp_path, zone, COLUMNS, [{"ts": spelt(time)} for time in times], columns)

    for unit, period_of in units.items():
        periods = [period_of(time.astimezone(clock)) for time in times]
        for place in range(1, len(times)):
            has_begun = periods[place] != periods[place - 1]
            assert rows[place][unit] == (spelt(times[place]) if has_begun else rows[place - 1][unit]), (
                unit,
                times[place],
            )
    assert all((row["bin"], row["months"]) == (row["day"], row["month"]) for row in rows)

    flow = weir.write_flow(
        tmp_path, f"source stdin(format: json) {COLUMNS} | watermark ts | window tumble(ts, 1d) | reduce n = count()"
    )
    windows = weir.succeed(flow, "--set", f"timezone={zone}", stdin=weir.as_lines({"ts": spelt(t)} for t in times)).rows
    assert {row["window_start"]: row["n"] for row in windows} == Counter(row["day"] for row in rows)


@pytest.mark.parametrize(
    ("text", "patterns", "time"),
    [
        ("03/11/2024", '"%d/%m/%Y"', "2024-11-03T04:00:00Z"),
        ("03/11/24", '"%d/%m/%Y", "%d/%m/%y"', "2024-11-03T04:00:00Z"),
        ("2024-01-02 10", '"%F %H"', "2024-01-02T15:00:00Z"),
        ("2024-01-02 10:00 +0100", '"%F %R %z"', "2024-01-02T09:00:00Z"),
        ("2024-01-02 10:00 Asia/Tokyo", '"%F %R %Z"', "2024-01-02T01:00:00Z"),
        ("1700000000.25", '"%s%.f"', "2023-11-14T22:13:20.250Z"),
    ],
)
def test_text_is_read_by_its_patterns(tmp_path: Path, text: str, patterns: str, time: str) -> None:
    rows = select(tmp_path, "America/Havana", COLUMNS, [{"text": text}], f"at = to_timestamp(text, {patterns})")
    assert rows == [{"at": time}]
