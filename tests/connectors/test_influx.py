"""The InfluxDB sink against a real InfluxDB 1 on loopback, and its requests to version 2 against a stand-in."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.support import weir
from tests.support.services import control
from tests.support.stores import (
    AWKWARD,
    PASSWORD,
    SALES,
    SELDOM,
    WAITING_HINT,
    Store,
    curl,
    disturb,
    failure,
    given,
    influx_points,
    mistake,
    new_name,
    same,
    store,
    unbroken,
)
from tests.support.web import Answer, dead_port, in_turn, serve

TIME = "2024-05-01T08:00:00.000001Z"
VERSION_2 = 'bucket: "my bucket", org: "acme", token: env("TOKEN")'


@pytest.fixture(scope="module")
def influx(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Store]:
    with store("influx", tmp_path_factory.mktemp("influx")) as started:
        yield started


@pytest.fixture
def name() -> str:
    return new_name()


def micros(time: str) -> int:
    return (datetime.fromisoformat(time) - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def sink(url: str, name: str, *arguments: str) -> str:
    return f"""sink influx({", ".join([f'"{url}", measurement: "{name}"', *arguments])})"""


def one_point(folder: Path, rest: str) -> Path:
    return given(folder, "t: timestamp, x: int", [{"t": TIME, "x": 1}], rest)


def test_mishaps_leave_the_rows_of_an_unbroken_run(tmp_path: Path, influx: Store, name: str) -> None:
    windows = "sales | watermark ts - 2s | keyBy category | window tumble(ts, 1s) | reduce n = count()"
    flow = weir.write_flow(tmp_path, f"{SALES}{windows} | {sink(influx.url, name, 'batch: 50')}")
    disturb(flow, influx.stop, influx.start, lambda: len(influx_points(influx.url, name)))
    expected = [{"time": micros(row.pop("window_end")), **row} for row in unbroken(tmp_path, windows)]
    assert same(influx_points(influx.url, name), expected)


def test_awkward_tags_stay_apart_and_fields_stay_exact(tmp_path: Path, influx: Store) -> None:
    name, rows = "a b,c=😀", [{"k": key, "t": TIME} for key in AWKWARD]
    rest = f'derive `the "text", =` = k | {sink(influx.url, name, "key: [k]")}'
    weir.succeed(given(tmp_path, "k: string, t: timestamp", rows, rest))
    points = influx_points(influx.url, name)
    tags = {point['the "text", =']: point["k"] for point in points}
    assert {text: "" if tag == "%" else unquote(tag) for text, tag in tags.items()} == {key: key for key in AWKWARD}
    assert all(tags[key] == key for key in ["a ", "it's", 'say "hi"', "a,b=c d", "\\n", "😀"])


def test_types(tmp_path: Path, influx: Store, name: str) -> None:
    schema = "t: timestamp, tag: int, b: bool, i: int, f: float, d: decimal(5, 2), u: timestamp, l: [string], no: int"
    row = {"t": TIME, "tag": 7, "b": False, "i": 2**62 + 1, "f": 1e-7, "d": "1.25", "u": TIME, "l": ["a"]}
    weir.succeed(given(tmp_path, schema, [row], sink(influx.url, name, "time: t, tags: [tag, no]")))
    fields = {"b": False, "i": 2**62 + 1, "f": Decimal("1e-7"), "d": Decimal("1.25"), "u": TIME, "l": '["a"]'}
    assert influx_points(influx.url, name) == [{"time": micros(TIME), "tag": "7", **fields}]


def test_maps_and_bytes_are_strings(tmp_path: Path, influx: Store, name: str) -> None:
    row = {"t": TIME, "tag": "/w==", "b": "/wA=", "m": {"10": "YQ==", "9": None}}
    schema = "t: timestamp, tag: bytes, b: bytes, m: map(int, bytes)"
    weir.succeed(given(tmp_path, schema, [row], sink(influx.url, name, "tags: [tag]")))
    point = {"time": micros(TIME), "tag": "/w==", "b": "/wA=", "m": '{"9":null,"10":"YQ=="}'}
    assert influx_points(influx.url, name) == [point]


def test_a_delete_is_warned_of(tmp_path: Path, influx: Store, name: str) -> None:
    pipeline = "source stdin(format: json) { t: timestamp } | reduce n = count(), t = max(t) | filter n < 2"
    with weir.start(weir.write_flow(tmp_path, f"{pipeline} | {sink(influx.url, name)}")) as running:
        running.feed(weir.as_lines([{"t": TIME}]))
        running.until(lambda: influx_points(influx.url, name))
        running.feed(weir.as_lines([{"t": TIME}]))
        assert "their points are not deleted" in running.finish().stderr


@pytest.mark.parametrize(
    ("bad", "wanted"),
    [
        ({"x": 2}, '{"t":null,"x":2.0}: its time is null'),
        ({"t": TIME}, "all of its fields are null"),
        ({"t": TIME, "x": "NaN"}, "no NaN or infinity"),
        ({"t": "2300-01-01T00:00:00Z", "x": 2}, "time outside range"),
    ],
)
def test_a_refused_row_is_named_then_skipped(
    tmp_path: Path, influx: Store, name: str, bad: weir.Row, wanted: str
) -> None:
    rows = [{"t": "2024-05-01T00:00:00Z", "x": 1}, bad, {"t": "2024-05-02T00:00:00Z", "x": 3}]
    message = failure(given(tmp_path, "t: timestamp, x: float", rows, sink(influx.url, name)), *SELDOM)
    assert "cannot write the row" in message
    assert wanted in message
    assert WAITING_HINT in message
    skipping = given(tmp_path, "t: timestamp, x: float", rows, sink(influx.url, name, "refused: skip"))
    assert weir.succeed(skipping, *SELDOM).stderr.count("it is skipped") == 1
    assert [point["x"] for point in influx_points(influx.url, name)] == [1, 3]


def test_a_field_of_another_type(tmp_path: Path, influx: Store, name: str) -> None:
    weir.succeed(one_point(tmp_path, sink(influx.url, name)))
    message = failure(one_point(tmp_path, f'derive x = "text" | {sink(influx.url, name)}'))
    assert f'the row {name} x="text"' in message
    assert "field type conflict" in message


def test_a_row_that_waits_is_written_once_the_server_is_mended(tmp_path: Path, influx: Store, name: str) -> None:
    weir.succeed(one_point(tmp_path, sink(influx.url, name)))
    flow = one_point(tmp_path, f'derive x = "text" | {sink(influx.url, name)}')
    assert WAITING_HINT in failure(flow, *SELDOM)
    curl(influx.url.replace("?", "/query?"), f"q=DROP MEASUREMENT {name}")
    weir.succeed(flow, *SELDOM)
    assert influx_points(influx.url, name) == [{"time": micros(TIME), "x": "text"}]


def test_logins_and_addresses(tmp_path: Path, influx: Store, name: str) -> None:
    with dead_port() as port:
        for url, arguments, wanted in [
            (influx.url.replace(PASSWORD, f"not-{PASSWORD}"), [], "authorization failed"),
            (influx.url, ['database: "absent"'], "create the database"),
            (influx.url, ['retention: "absent"'], "retention policy not found"),
            (f"http://127.0.0.1:{port}?db=weir&u=weir&p={PASSWORD}", [], "cannot reach"),
        ]:
            assert wanted in failure(one_point(tmp_path, sink(url, name, *arguments)))


def test_tls(tmp_path: Path, name: str) -> None:
    with store("influx", tmp_path / "server") as own:
        control("admin", "influx", own.folder, "tls", "on")
        url = control("restart", "influx", own.folder).strip()
        assert "invalid peer certificate" in failure(one_point(tmp_path, sink(url, name)))
        weir.succeed(one_point(tmp_path, sink(url, name, f'ca: "{own.ca}"')))
        assert influx_points(url, name, "--cacert", own.ca) == [{"time": micros(TIME), "x": 1}]


def test_version_2(tmp_path: Path) -> None:
    no_points = Answer({"code": "invalid", "message": "writing requires points"}, 400)
    with serve(in_turn(no_points, Answer(status=429, headers={"Retry-After": "1"}), Answer(status=204))) as server:
        weir.succeed(one_point(tmp_path, sink(server.url, "m", VERSION_2)), env={"TOKEN": PASSWORD})
    _, throttled, taken = server.requests
    assert (taken.path, taken.query) == ("/api/v2/write", {"bucket": "my bucket", "org": "acme", "precision": "us"})
    assert (taken.headers["authorization"], taken.body) == (f"Token {PASSWORD}", f"m x=1i {micros(TIME)}".encode())
    assert taken.at - throttled.at >= 1


@pytest.mark.parametrize(
    ("rest", "wanted"),
    [
        ('sink influx("http://localhost?db=d")', "needs `measurement:`"),
        (sink("http://localhost", "m"), "either a database, or a bucket and its org"),
        (sink("http://localhost", "m", 'bucket: "b"'), "either a database, or a bucket and its org"),
        (sink("http://localhost?db=d", "#m"), "no `#` at its start"),
        (sink("http://localhost?db=d", "m", "time: amount"), "a timestamp column"),
        (sink("http://localhost?db=d", "m", "tags: [prodcut]"), "did you mean `product`"),
        (f"select amount | {sink('http://localhost?db=d', 'm')}", "has no timestamp column"),
        (f"derive later = ts + 1s | {sink('http://localhost?db=d', 'm')}", "several columns could be"),
        (f"select ts | {sink('http://localhost?db=d', 'm')}", "a point needs a field"),
        (f"derive time = 1 | {sink('http://localhost?db=d', 'm')}", "a field called `time`"),
    ],
)
def test_wrong_options(tmp_path: Path, rest: str, wanted: str) -> None:
    assert wanted in mistake(tmp_path, f"{SALES}sales | {rest}")
