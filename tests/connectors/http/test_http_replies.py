"""How the HTTP source and sink read a reply's headers: waits, compression, redirects and links."""

import gzip
import json
import lzma
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import pyarrow
import pytest

from tests.support import weir
from tests.support.stores import failure, given, wait_out_first_contact
from tests.support.web import Answer, Request, in_turn, serve

ROWS = [{"x": 1}, {"x": 2}]
BODY = json.dumps(ROWS).encode()


def reader(folder: Path, url: str, *arguments: str) -> Path:
    return weir.write_flow(folder, f"source http({', '.join([json.dumps(url), *arguments])}) {{ x: int }}")


def writer(folder: Path, url: str) -> Path:
    return given(folder, "x: int", ROWS, f'sink http("{url}", refused: skip)')


def in_two_seconds(form: str) -> str:
    return time.strftime(form, time.gmtime(time.time() + 2))


@pytest.mark.parametrize(
    ("flow", "status", "headers"),
    [
        (reader, 403, lambda: {"Retry-After": "1"}),
        (writer, 403, lambda: {"Retry-After": "1"}),
        (writer, 413, lambda: {"Retry-After": "1"}),
        (writer, 429, lambda: {"Retry-After": "1.0"}),
        (reader, 503, lambda: {"Retry-After": in_two_seconds("%A, %d-%b-%y %H:%M:%S GMT")}),
        (reader, 403, lambda: {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 2)}),
        (reader, 429, lambda: {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": f"{int(time.time()) + 2}000"}),
    ],
)
def test_a_wait_that_is_asked_for_is_kept(
    tmp_path: Path, flow: Callable[[Path, str], Path], status: int, headers: Callable[[], dict[str, str]]
) -> None:
    with serve(lambda _: Answer(ROWS) if server.requests[1:] else Answer(status=status, headers=headers())) as server:
        weir.succeed(flow(tmp_path, server.url))
    first, second = server.requests
    assert second.at - first.at >= 1
    assert second.body == first.body


def test_a_403_is_retried_only_if_it_names_a_time(tmp_path: Path) -> None:
    with serve(in_turn(Answer(status=403, headers={"Retry-After": "never"}))) as server:
        assert "check the login" in failure(reader(tmp_path, server.url))
    past = Answer(status=403, headers={"Retry-After": "Wed, 01 May 2024 08:00:00 GMT"})
    with serve(in_turn(past, Answer(ROWS))) as server:
        assert weir.succeed(reader(tmp_path, server.url)).rows == ROWS


def test_a_long_wait_is_told(tmp_path: Path) -> None:
    with (
        serve(in_turn(Answer(status=429, headers={"Retry-After": "3600.0"}))) as server,
        weir.start(reader(tmp_path, server.url)) as running,
    ):
        running.until(lambda: "it asks for a wait of 3600s" in running.stderr)


def test_an_api_that_is_busy_at_the_start_is_waited_for(tmp_path: Path) -> None:
    with serve(in_turn(Answer(status=429))) as server, weir.start(reader(tmp_path, server.url)) as running:
        wait_out_first_contact(running)
        server.script = in_turn(Answer(ROWS))
        assert running.finish().rows == ROWS


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        pytest.param("gzip", gzip.compress(BODY), id="gzip"),
        pytest.param("deflate", zlib.compress(BODY), id="deflate"),
        pytest.param("br", pyarrow.compress(BODY, "brotli", asbytes=True), id="brotli"),
        pytest.param("zstd", pyarrow.compress(BODY, "zstd", asbytes=True), id="zstd"),
    ],
)
@pytest.mark.parametrize("headers", [[], ['headers: { "Accept-Encoding": "gzip, deflate, br, zstd" }']])
def test_a_compressed_reply_is_read(tmp_path: Path, encoding: str, body: bytes, headers: list[str]) -> None:
    with serve(in_turn(Answer(body, headers={"Content-Encoding": encoding}))) as server:
        assert weir.succeed(reader(tmp_path, server.url, *headers)).rows == ROWS
    assert encoding in server.requests[0].headers["accept-encoding"]


@pytest.mark.parametrize("encoding", ["gzip", "x-gzip", "GZIP"])
def test_every_member_of_a_gzip_reply_is_read(tmp_path: Path, encoding: str) -> None:
    def members(*parts: bytes) -> Answer:
        return Answer(b"".join(map(gzip.compress, parts)), headers={"Content-Encoding": encoding})

    with serve(in_turn(members(BODY[:5], b"", BODY[5:]))) as server:
        assert weir.succeed(reader(tmp_path, server.url)).rows == ROWS
    # The first member alone would be whole JSON.
    with serve(in_turn(members(BODY, BODY))) as server:
        assert "trailing characters" in failure(reader(tmp_path, server.url))


@pytest.mark.parametrize(("encoding", "body", "rows"), [("utf-8", BODY, ROWS), ("gzip", b"", [])])
def test_a_body_that_needs_no_decompressing(tmp_path: Path, encoding: str, body: bytes, rows: list[weir.Row]) -> None:
    with serve(in_turn(Answer(body, headers={"Content-Encoding": encoding}))) as server:
        assert weir.succeed(reader(tmp_path, server.url)).rows == rows


@pytest.mark.parametrize(
    ("encoding", "body", "wanted"),
    [
        pytest.param("gzip", gzip.compress(BODY)[:-4], "cannot be decompressed", id="cut off"),
        pytest.param("gzip", gzip.compress(BODY)[:-8] + bytes(8), "cannot be decompressed", id="a wrong checksum"),
        pytest.param("gzip", BODY, "cannot be decompressed", id="not compressed after all"),
        pytest.param("zstd", BODY, "cannot be decompressed", id="not zstd"),
        pytest.param("xz", lzma.compress(BODY), "does not read its encoding, `xz`", id="unknown"),
    ],
)
def test_a_reply_that_cannot_be_decompressed_stops_only_the_source(
    tmp_path: Path, encoding: str, body: bytes, wanted: str
) -> None:
    with serve(in_turn(Answer(body, headers={"Content-Encoding": encoding}))) as server:
        assert wanted in failure(reader(tmp_path, server.url))
        weir.succeed(writer(tmp_path, server.url))
    assert len(server.requests) == 2


def test_a_compressed_reply_whose_connection_breaks_is_fetched_again(tmp_path: Path) -> None:
    body, headers = gzip.compress(BODY), {"Content-Encoding": "gzip"}
    broken = Answer(body[:20], headers=headers | {"Content-Length": str(len(body)), "Connection": "close"})
    with serve(in_turn(broken, Answer(body, headers=headers))) as server:
        assert weir.succeed(reader(tmp_path, server.url)).rows == ROWS
    assert len(server.requests) == 2


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_the_limit_on_a_reply_holds_once_it_is_decompressed(tmp_path: Path, encoding: str) -> None:
    body = pyarrow.compress(b" " * (1 << 20), encoding, asbytes=True) * 257
    with serve(in_turn(Answer(body, headers={"Content-Encoding": encoding}))) as server:
        assert "larger than 256MiB" in failure(reader(tmp_path, server.url))


def test_a_compressed_error_is_quoted(tmp_path: Path) -> None:
    with serve(in_turn(Answer(gzip.compress(b"no such hook"), 404, {"Content-Encoding": "gzip"}))) as server:
        assert "404 Not Found: no such hook" in failure(writer(tmp_path, server.url))


@pytest.mark.parametrize("paging", [[], ['next: "next"']])
@pytest.mark.parametrize(("target", "path"), [("more", "/v2/more"), ("?page=2", "/v2/orders")])
def test_a_relative_link_starts_where_a_redirect_led(tmp_path: Path, paging: list[str], target: str, path: str) -> None:
    moved = Answer(status=301, headers={"Location": "/v2/orders"})
    first = Answer({"rows": ROWS[:1], "next": target}, headers={"Link": f"<{target}>; rel=next"})
    with serve(in_turn(moved, first, Answer({"rows": ROWS[1:]}))) as server:
        done = weir.succeed(reader(tmp_path, f"{server.url}/v1/list", 'rows: "rows"', *paging))
    assert (done.rows, server.requests[-1].path) == (ROWS, path)
    assert "warning" not in done.stderr


def test_a_redirect_may_hold_any_letters(tmp_path: Path) -> None:
    moved = Answer(status=302, headers={"Location": "/Zürich".encode().decode("latin-1")})
    with serve(in_turn(moved, Answer(ROWS))) as server:
        assert weir.succeed(reader(tmp_path, server.url)).rows == ROWS
    assert server.requests[1].path == quote("/Zürich")


@pytest.mark.parametrize("charset", ["utf-8", "latin-1"])
def test_a_link_may_hold_any_letters(tmp_path: Path, charset: str) -> None:
    # Python's server writes a header as Latin-1.
    link = '</Zürich?page=2>; title="Zürich, <2>"; rel="next"'.encode(charset).decode("latin-1")
    with serve(in_turn(Answer(ROWS[:1], headers={"Link": link}), Answer(ROWS[1:]))) as server:
        assert weir.succeed(reader(tmp_path, server.url)).rows == ROWS
    assert (server.requests[1].path, server.requests[1].query) == (quote("/Zürich", encoding=charset), {"page": "2"})


@pytest.mark.parametrize("status", [200, 204])
def test_a_page_without_a_body_may_name_another(tmp_path: Path, status: int) -> None:
    with serve(in_turn(Answer(status=status, headers={"Link": "</2>; rel=next"}), Answer({"rows": ROWS}))) as server:
        assert weir.succeed(reader(tmp_path, server.url, 'rows: "rows"')).rows == ROWS


def test_an_odd_name_does_not_hide_the_next_page(tmp_path: Path) -> None:
    first = Answer(b'{"rows": [{"x": 1}], "\\ud83d": 0, "next": "/2"}')
    with serve(in_turn(first, Answer({"rows": ROWS[1:]}))) as server:
        assert weir.succeed(reader(tmp_path, server.url, 'rows: "rows"', 'next: "next"')).rows == ROWS


def test_a_broken_link_is_an_error(tmp_path: Path) -> None:
    with serve(in_turn(Answer(ROWS, headers={"Link": '/2; rel="next"'}))) as server:
        assert "names a next page, but its URL cannot be made out" in failure(reader(tmp_path, server.url))


@pytest.mark.parametrize(
    ("pages", "paging", "wanted"),
    [
        (
            [Answer({"x": 1, "next": "/1"})],
            ['next: "nxet"'],
            "`next:` may be wrong: the reply has no `nxet`, only: next",
        ),
        ([Answer({"x": 1, "next": "/1"}), Answer()], ['next: "next"'], "its body is empty"),
        ([Answer([], headers={"Link": "</1>; rel=next"})], ['page: "p"'], "its header `Link` names a next one"),
        ([Answer(ROWS, 206, {"Content-Range": "0-1/9"})], [], "the server answered 206"),
    ],
)
def test_a_doubtful_last_page_is_warned_of_once(
    tmp_path: Path, pages: list[Answer], paging: list[str], wanted: str
) -> None:
    def script(request: Request) -> Answer:
        return pages[int(request.path[1:] or 0)]

    with serve(script) as server, weir.start(reader(tmp_path, server.url, "every: 10ms", *paging)) as running:
        running.until(lambda: len(server.requests) > 3 * len(pages))
        assert running.stop().stderr.count(f"page {len(pages)} is taken for the last, but {wanted}") == 1
