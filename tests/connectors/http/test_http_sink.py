"""The HTTP sink against a small server on loopback."""

import base64
import json
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.stateful import crash
from tests.support.stores import (
    AWKWARD,
    ODD_TOTALS,
    PASSWORD,
    SALES,
    SELDOM,
    WAITING_HINT,
    disturb,
    failure,
    given,
    holds,
    mistake,
    same,
    unbroken,
)
from tests.support.web import Answer, Request, Server, certified, dead_port, in_turn, serve

BEARER = 'headers: { "Authorization": concat("Bearer ", env("TOKEN")) }'


def numbers(folder: Path, url: str, arguments: str, *values: int) -> Path:
    return given(folder, "x: int", [{"x": x} for x in values], f'sink http("{url}"{arguments and ", "}{arguments})')


def keys(server: Server) -> list[str]:
    return [request.headers["idempotency-key"] for request in server.requests]


def once(server: Server, path: str) -> list[weir.Row]:
    """The rows that a receiver keeps if it drops each request whose key it has seen."""
    firsts: dict[str, Request] = {}
    for key, request in zip(keys(server), server.requests, strict=True):
        assert firsts.setdefault(key, request).body == request.body
    return [row for request in firsts.values() if request.path == path for row in request.rows]


def test_mishaps_deliver_at_least_once_with_stable_keys(tmp_path: Path) -> None:
    with serve() as server:
        sinks = f'sales | sink http("{server.url}/log", batch: 70)\n{ODD_TOTALS} | sink http("{server.url}/table")'
        disturb(weir.write_flow(tmp_path, SALES + sinks), server.stop, server.start, lambda: len(server.requests))
    assert len(set(keys(server))) < len(server.requests)
    assert once(server, "/log") == unbroken(tmp_path, "sales")
    last = {row["user_id"]: row for row in once(server, "/table")}
    upserts = [row for row in last.values() if row["_op"] == "upsert"]
    assert same(weir.table(upserts, "user_id"), unbroken(tmp_path, ODD_TOTALS))


def test_equal_batches_have_different_keys(tmp_path: Path) -> None:
    with serve() as server:
        flow = numbers(tmp_path, server.url, "batch: 1", 7, 7)
        weir.succeed(flow)
        weir.succeed(flow)
        crash(flow, "published:2", *SELDOM)
        weir.succeed(flow, *SELDOM)
    assert len(set(keys(server))) == 6
    assert keys(server)[4:6] == keys(server)[6:]


@pytest.mark.parametrize("body", ["array", "lines", "object"])
def test_bodies_with_awkward_text(tmp_path: Path, body: str) -> None:
    rows = [{"k": key} for key in AWKWARD]
    with serve() as server:
        weir.succeed(given(tmp_path, "k: string", rows, f'sink http("{server.url}", body: {body})'))
    first = server.requests[0]
    assert first.headers["content-type"] == ("application/x-ndjson" if body == "lines" else "application/json")
    if body == "object":
        assert [json.loads(request.body) for request in server.requests] == rows
    else:
        assert (first.rows if body == "array" else weir.json_lines(first.body.decode())) == rows


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_respected(tmp_path: Path, as_date: bool) -> None:
    def script(_: Request) -> Answer:
        wait = format_datetime(datetime.now(UTC) + timedelta(seconds=2), usegmt=True) if as_date else "1"
        return Answer(status=429, headers={"Retry-After": wait}) if len(server.requests) == 1 else Answer()

    with serve(script) as server:
        weir.succeed(numbers(tmp_path, server.url, "", 1))
    first, second = server.requests
    assert second.at - first.at >= 0.9


def test_passing_trouble_is_retried_with_the_same_key(tmp_path: Path) -> None:
    answers = in_turn(Answer(status=503), None, Answer(status=500), Answer(), Answer())

    def script(request: Request) -> Answer | None:
        answer = answers(request)
        if len(server.requests) == 4:
            time.sleep(1.5)
        return answer

    with serve(script) as server:
        weir.succeed(numbers(tmp_path, server.url, "timeout: 1s", 1))
    assert keys(server) == keys(server)[:1] * 5


def test_a_refused_row_is_named_then_skipped(tmp_path: Path) -> None:
    with serve(lambda request: Answer(b"no threes", 422) if {"x": 3} in request.rows else Answer()) as server:
        message = failure(numbers(tmp_path, server.url, "", 1, 2, 3, 4), *SELDOM)
        assert 'cannot write the row {"x":3}: the server answered 422 Unprocessable' in message
        assert "no threes" in message
        assert WAITING_HINT in message
        done = weir.succeed(numbers(tmp_path, server.url, "refused: skip", 1, 2, 3, 4), *SELDOM)
    assert done.stderr.count("it is skipped") == 1
    taken = {request.headers["idempotency-key"]: request.rows for request in server.requests}
    assert [row["x"] for rows in taken.values() if {"x": 3} not in rows for row in rows] == [1, 2, 4]


def test_a_waiting_row_that_makes_the_server_fail_is_found(tmp_path: Path) -> None:
    with serve(lambda request: Answer(status=500 if {"x": 2} in request.rows else 200)) as server:
        assert "`batch: 1` finds the row" in failure(numbers(tmp_path, server.url, "timeout: 1s", 1, 2, 3), *SELDOM)
        flow = numbers(tmp_path, server.url, "timeout: 1s, batch: 1", 1, 2, 3)
        assert 'a batch of 1 row(s) that starts with {"x":2}' in failure(flow, *SELDOM)
        server.script = in_turn(Answer())
        weir.succeed(flow, *SELDOM)
    assert [request.rows for request in server.requests[-2:]] == [[{"x": 2}], [{"x": 3}]]


def test_a_batch_that_is_too_large_is_halved(tmp_path: Path) -> None:
    with serve(lambda request: Answer(status=413 if len(request.rows) > 2 else 200)) as server:
        weir.succeed(numbers(tmp_path, server.url, "", *range(7)))
    assert [row["x"] for request in server.requests if len(request.rows) <= 2 for row in request.rows] == [*range(7)]


@pytest.mark.parametrize(
    ("answer", "wanted"),
    [
        (Answer(status=401), "check the login or the token"),
        (Answer(status=404), "check the URL"),
        (Answer(status=302, headers={"Location": "/elsewhere"}), "give the URL that it redirects to"),
        (Answer(status=500), 'a batch of 2 row(s) that starts with {"x":1} keeps failing'),
    ],
)
def test_lasting_trouble_ends_the_run(tmp_path: Path, answer: Answer, wanted: str) -> None:
    with serve(in_turn(answer)) as server:
        assert wanted in failure(numbers(tmp_path, server.url, "timeout: 500ms", 1, 2))
    assert {request.path for request in server.requests} == {"/"}


def test_a_server_that_never_answered_is_given_up(tmp_path: Path) -> None:
    with dead_port() as port:
        assert "cannot reach" in failure(numbers(tmp_path, f"http://127.0.0.1:{port}/{PASSWORD}", "", 1))


def test_secrets_are_sent_but_never_shown_or_stored(tmp_path: Path) -> None:
    login = base64.b64encode(f"ann:{PASSWORD}@".encode()).decode()
    with serve(lambda request: Answer([request.path, request.query, request.headers["authorization"]], 403)) as server:
        url = f"{server.url}/hook/path-{PASSWORD}?key=query-{PASSWORD}"
        failure(numbers(tmp_path, url, BEARER, 1), *SELDOM, env={"TOKEN": PASSWORD})
        assert not holds(tmp_path / "state", PASSWORD)
        assert login not in failure(numbers(tmp_path, url.replace("//", f"//ann:{PASSWORD}%40@"), "", 1))
    assert [request.headers["authorization"] for request in server.requests] == [f"Bearer {PASSWORD}", f"Basic {login}"]


def test_tls(tmp_path: Path) -> None:
    with serve(tls=certified(tmp_path)) as server:
        assert "invalid peer certificate" in failure(numbers(tmp_path, server.url, "", 1))
        other_name = server.url.replace("127.0.0.1", "localhost")
        assert "invalid peer certificate" in failure(numbers(tmp_path, other_name, 'ca: "ca.pem"', 1))
        assert "cannot read certificates" in failure(numbers(tmp_path, server.url, 'ca: "absent.pem"', 1))
        weir.succeed(numbers(tmp_path, server.url, 'ca: "ca.pem"', 1))
    assert [request.rows for request in server.requests] == [[{"x": 1}]]


@pytest.mark.parametrize(
    ("rest", "wanted"),
    [
        ('sink http("localhost/alerts")', "this URL cannot be used"),
        ('sink http("http://localhost", ca: "ca.pem")', "https://"),
        ('sink http("http://localhost", headers: "a")', "expected headers"),
        ('sink http("http://localhost", headers: { "a b": "c" })', "name is not valid"),
        ('sink http("http://localhost", headers: { "a": "b\\nc" })', "cannot hold this value"),
        ('sink http("http://localhost", body: object, batch: 2)', "each row by itself"),
        ('sink http("http://localhost", refused: skpi)', "did you mean `skip`"),
        ('derive _op = 1 | sink http("http://localhost")', "keeps the name `_op`"),
    ],
)
def test_wrong_options(tmp_path: Path, rest: str, wanted: str) -> None:
    assert wanted in mistake(tmp_path, f"{SALES}sales | {rest}")


def test_maps_are_objects_and_bytes_are_base64(tmp_path: Path) -> None:
    rows: list[weir.Row] = [{"m": {"1": "AP8=", "2": None}, "raw": "AP8="}, {"m": {}, "raw": None}]
    with serve() as server:
        weir.succeed(given(tmp_path, "m: map(int, bytes), raw: bytes", rows, f'sink http("{server.url}")'))
    assert [row for request in server.requests for row in request.rows] == rows
