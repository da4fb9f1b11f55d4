"""The HTTP source against a small API on loopback."""

import itertools
import threading
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.stores import AWKWARD, PASSWORD, STATE, failure, given, holds, mistake
from tests.support.web import Answer, Request, Script, certified, dead_port, in_turn, serve

ROWS = [{"x": x} for x in range(7)]


def reader(folder: Path, url: str, arguments: str = "", rest: str = "") -> Path:
    return weir.write_flow(folder, f'source http("{url}"{arguments and ", "}{arguments}) {{ x: int }}{rest}')


def paged(request: Request) -> Answer:
    """Three rows a page, in every way of paging. The header comes only at `/link`."""
    query = request.query
    start = int(query.get("from", query.get("after", "a&0")[2:] or 0)) + 3 * (int(query.get("p", 1)) - 1)
    end, more = start + 3, start + 3 < len(ROWS)
    onward = {"url": f"?from={end}" if more else None, "token": f"a&{end}" if more else ""}
    links = f'</link?from=0>; rel="first", </link?from={end}&a=1,2>; rel="next"'
    headers = {"Link": links} if more and request.path == "/link" else {}
    return Answer({"data": {"items": ROWS[start:end]}, "next.page": onward}, headers=headers)


@pytest.mark.parametrize(
    ("path", "paging"),
    [
        ("/link", ""),
        ("/", ', next: ["next.page", "url"]'),
        ("/", ', next: ["next.page", "token"], cursor: "after"'),
        ("/?size=3", ', page: "p"'),
        ("/", ', offset: "from"'),
    ],
)
def test_paging(tmp_path: Path, path: str, paging: str) -> None:
    with serve(paged) as server:
        flow = reader(tmp_path, server.url + path, f'rows: "data.items"{paging}')
        assert weir.succeed(flow, "--set", "batch.rows=2").rows == ROWS
    assert len(server.requests) <= 4


@pytest.mark.parametrize(
    ("body", "arguments", "rows"),
    [
        (ROWS, "", ROWS),
        (ROWS[0], "", ROWS[:1]),
        (b"", "", []),
        ({"items": None}, 'rows: "items"', []),
        ([{"pages": 1}, ROWS], 'rows: "1"', ROWS),
    ],
)
def test_shapes_of_reply(tmp_path: Path, body: object, arguments: str, rows: list[weir.Row]) -> None:
    with serve(in_turn(Answer(body))) as server:
        assert weir.succeed(reader(tmp_path, server.url, arguments)).rows == rows


def test_text_and_numbers_stay_exact_in_a_lookup(tmp_path: Path) -> None:
    items = ",".join(weir.as_lines([{"k": key}])[:-2] + ', "d": 12345678901234567890.12}' for key in AWKWARD)
    with serve(in_turn(Answer(f"[{items}]".encode()))) as server:
        flow = given(tmp_path, "k: string", [{"k": key} for key in AWKWARD], "join api on k == api.k")
        lookup = f'let api = source http("{server.url}") {{ k: string, d: decimal(22, 2) }}\n'
        done = weir.succeed(weir.write_flow(tmp_path, lookup + flow.read_text()))
    assert done.rows == [{"k": key, "d": Decimal("12345678901234567890.12")} for key in AWKWARD]


def test_a_malformed_row_is_rejected_with_its_place(tmp_path: Path) -> None:
    with serve(in_turn(Answer(b'[{"x":1},{"x":2},{"x":"no"},{"x":4}]'))) as server:
        flow = reader(tmp_path, f"{server.url}?key={PASSWORD}", rest='\nrejects | sink file("rejects.jsonl")')
        assert [row["x"] for row in weir.succeed(flow, "--set", "batch.rows=2").rows] == [1, 2, 4]
    [reject] = weir.read_rows(tmp_path / "rejects.jsonl")
    assert (reject["origin"], reject["raw"]) == (f"127.0.0.1:{server.port} page 1 row 3", '{"x":"no"}')


def test_polling_outlasts_a_restart_of_the_server(tmp_path: Path) -> None:
    polls = itertools.count()
    with serve(lambda _: Answer([{"x": next(polls)}])) as server:
        with weir.start(reader(tmp_path, server.url, "every: 100ms")) as running:
            running.until(lambda: len(running.rows) >= 3)
            server.stop()
            running.until(lambda: "retrying" in running.stderr)
            server.start()
            seen = len(running.rows)
            running.until(lambda: len(running.rows) > seen)
            assert running.stop().code == 0
        assert server.requests[2].at - server.requests[0].at >= 0.15


def test_a_killed_run_goes_on_within_the_pages(tmp_path: Path) -> None:
    goes_on = threading.Event()

    def script(request: Request) -> Answer:
        if request.query.get("p") == "3":
            goes_on.wait(30)
        return paged(request)

    with serve(script) as server:
        arguments = 'rows: "data.items", page: "p", headers: { "X-Key": env("KEY") }'
        flow, out = reader(tmp_path, server.url, arguments, ' | sink file("out.jsonl")'), tmp_path / "out.jsonl"
        with weir.start(flow, *STATE, env={"KEY": PASSWORD}) as running:
            running.until(lambda: len(weir.read_rows(out)) == 6)
        goes_on.set()
        for _ in range(2):
            weir.succeed(flow, *STATE, env={"KEY": PASSWORD})
            assert weir.read_rows(out) == ROWS
    assert {request.headers["x-key"] for request in server.requests} == {PASSWORD}
    assert not holds(tmp_path / "state", PASSWORD)


def test_headers_never_go_to_another_server(tmp_path: Path) -> None:
    with serve() as other:
        for answer, wanted in [
            (Answer(status=302, headers={"Location": other.url}), "redirects to"),
            (Answer(ROWS, headers={"Link": f"<{other.url}>; rel=next"}), "not on this server"),
        ]:
            with serve(in_turn(answer)) as server:
                assert wanted in failure(reader(tmp_path, server.url))
    assert not other.requests


def test_a_redirect_and_a_busy_server(tmp_path: Path) -> None:
    moved, busy = Answer(status=301, headers={"Location": "/new"}), Answer(status=503, headers={"Retry-After": "0"})
    with serve(in_turn(busy, moved, Answer(ROWS))) as server:
        assert weir.succeed(reader(tmp_path, server.url)).rows == ROWS
    assert server.requests[-1].path == "/new"


@pytest.mark.parametrize(
    ("script", "arguments", "wanted"),
    [
        (in_turn(Answer(b"<html>")), "", "the reply is not JSON"),
        (paged, 'rows: "data.itmes"', "the reply has no `itmes`, only: items"),
        (paged, 'rows: "data.items", page: "ignored"', "paging would never end"),
        (paged, 'rows: "data.items", next: ["next.page", "token"], cursor: "ignored"', "paging would never end"),
        (paged, 'rows: "data.items", next: "data"', "neither text nor a number"),
        (in_turn(Answer(status=401)), "", "401 Unauthorized"),
    ],
)
def test_lasting_trouble_ends_the_run(tmp_path: Path, script: Script, arguments: str, wanted: str) -> None:
    with serve(script) as server:
        assert wanted in failure(reader(tmp_path, f"{server.url}?key={PASSWORD}", arguments))


def test_an_absent_server(tmp_path: Path) -> None:
    with dead_port() as port:
        assert "cannot reach" in failure(reader(tmp_path, f"http://ann:{PASSWORD}@127.0.0.1:{port}"))


def test_tls(tmp_path: Path) -> None:
    with serve(in_turn(Answer(ROWS)), certified(tmp_path)) as server:
        assert "invalid peer certificate" in failure(reader(tmp_path, server.url))
        assert weir.succeed(reader(tmp_path, server.url, 'ca: "ca.pem"')).rows == ROWS


@pytest.mark.parametrize(
    ("rest", "wanted"),
    [
        (")", "needs a schema"),
        (', page: "p", offset: "o") { x: int }', "do not go together"),
        (', cursor: "after") { x: int }', "do not go together"),
        (', page: "") { x: int }', "the name of a query parameter"),
        (', rows: "a..b") { x: int }', "a path into the reply"),
        (", every: 0s) { x: int }", "a duration above zero"),
    ],
)
def test_wrong_options(tmp_path: Path, rest: str, wanted: str) -> None:
    assert wanted in mistake(tmp_path, f'source http("http://localhost"{rest}')
