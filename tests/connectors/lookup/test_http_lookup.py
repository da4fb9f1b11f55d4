"""`lookup` by HTTP, against a server on loopback."""

import base64
import gzip
import signal
import threading
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support import weir
from tests.support.lookups import Api, answers, serve_api
from tests.support.stores import AWKWARD, PASSWORD, SALES, STATE, disturb, failure, given, holds, mistake, unbroken
from tests.support.web import Answer, certified, dead_port, serve


def echo(target: str) -> Answer:
    return Answer({"v": target[1:], "other": [1, 2]})


def call(api: Api, options: str = "") -> str:
    return f'http(concat("{api.url}/", k)) {{ v: string }}' + (f" with ({options})" if options else "")


def one_key(folder: Path, service: str) -> Path:
    return given(folder, "k: string", [{"k": "key1"}], f"lookup found = {service}")


@pytest.mark.parametrize(("options", "calls"), [("concurrency: 1", 1), ("", 64), ("concurrency: 256", 256)])
def test_calls_overlap_on_kept_connections_and_rows_keep_their_order(tmp_path: Path, options: str, calls: int) -> None:
    # No call is answered until that many are under way.
    all_under_way = threading.Barrier(calls, timeout=20)

    def together(target: str) -> Answer:
        all_under_way.wait()
        return echo(target)

    with serve_api(together) as api:
        found = answers(tmp_path, "int", range(4 * calls), call(api, options))
    assert found == [{"v": str(key)} for key in range(4 * calls)]
    assert api.most_under_way == calls
    assert len(api.connections) <= 2 * calls


def test_a_slow_call_holds_up_no_other(tmp_path: Path) -> None:
    last_was_asked = threading.Event()

    def first_waits_for_last(target: str) -> Answer:
        if target == "/49":
            last_was_asked.set()
        return echo(target) if target != "/0" or last_was_asked.wait(20) else Answer(status=404)

    with serve_api(first_waits_for_last) as api:
        assert answers(tmp_path, "int", range(50), call(api, "concurrency: 2")) == [{"v": str(n)} for n in range(50)]


def test_equal_keys_share_a_call_and_null_makes_none(tmp_path: Path) -> None:
    keys = ["a", "b", None, "a", "b", "a"]
    with serve_api(echo) as api:
        assert answers(tmp_path, "string", keys, call(api)) == [key and {"v": key} for key in keys]
    assert sorted(api.targets) == ["/a", "/b"]


@pytest.mark.parametrize(("options", "calls"), [("", 3), ("cache: 1h", 1)])
def test_the_cache_spares_calls_in_later_batches(tmp_path: Path, options: str, calls: int) -> None:
    with serve_api(lambda target: echo(target) if target == "/a" else Answer(status=404)) as api:
        flow = weir.write_flow(tmp_path, f"source stdin() {{ k: string }} | lookup found = {call(api, options)}")
        with weir.start(flow) as running:
            for count in [2, 4, 6]:
                running.feed('{"k": "a"}\n{"k": "none"}\n')
                running.until(lambda: len(running.rows) == count)  # noqa: B023
            assert [row["found"] for row in running.finish().rows] == [{"v": "a"}, None] * 3
    assert sorted(api.targets) == ["/a"] * calls + ["/none"] * calls


def test_a_reply_concerns_only_its_key(tmp_path: Path) -> None:
    replies: list[tuple[Answer, object]] = [
        (Answer({"n": 1}), {"n": 1}),
        (Answer([{"n": 2}]), {"n": 2}),
        (Answer({}), {"n": None}),
        (Answer(gzip.compress(b'{"n": 3}'), headers={"Content-Encoding": "gzip"}), {"n": 3}),
        (Answer(status=302, headers={"Location": "/0"}), {"n": 1}),
        *[(Answer(body), None) for body in [b"", b"null", b"[]"]],
        (Answer(b"no such page", 404), None),
        (Answer(status=204), None),
        (Answer({"n": "many"}), "does not fit"),
        (Answer(7), "does not fit"),
        (Answer([{"n": 1}, {"n": 2}]), "more than one row"),
        (Answer(b"<html>"), "not JSON"),
        (Answer(b"damaged", headers={"Content-Encoding": "br"}), "cannot be decompressed"),
        (Answer(b" " * (17 << 20)), "larger than 16MiB"),
        (Answer(gzip.compress(b" " * (17 << 20)), headers={"Content-Encoding": "gzip"}), "larger than 16MiB"),
        *[(Answer(b"bad key", status), str(status)) for status in [400, 413, 414, 422]],
    ]
    with serve_api(lambda target: replies[int(target[1:])][0]) as api:
        found = answers(tmp_path, "int", range(len(replies)), f'http(concat("{api.url}/", k)) {{ n: int }}')
    for got, (_, wanted) in zip(found, replies, strict=True):
        assert wanted in got if isinstance(wanted, str) else got == wanted


def test_values_stay_data(tmp_path: Path) -> None:
    keys = [*AWKWARD, ".", "..", "...", "../up", "%2e%2e", "/", "//", "a?b=c&d", "a#b", "@", "+", ";", "\0"]
    with serve_api(echo) as api:
        in_path = answers(tmp_path / "path", "string", keys, f'http(concat("{api.url}/a/", k, "/b")) {{ v: string }}')
        in_query = answers(tmp_path / "query", "string", keys, f'http(concat("{api.url}?q=", k, "&r")) {{ v: string }}')
        dotted = answers(tmp_path / "dot", "string", ["", ".", "a"], f'http(concat("{api.url}/.", k)) {{ v: string }}')
        [too_long] = answers(tmp_path / "long", "string", [" " * 22_000], call(api))
    assert in_path == [None if key in {"", ".", ".."} else {"v": f"a/{quote(key, safe='')}/b"} for key in keys]
    assert in_query == [{"v": f"?q={quote(key, safe='')}&r"} for key in keys]
    assert dotted == [None, None, {"v": ".a"}]
    assert "64KiB" in too_long


@pytest.mark.parametrize(
    ("service", "words"),
    [
        *[
            (f'http(concat("{start}", k, "/x")) {{ v: int }}', "does not settle its server")
            for start in ["http://", "http://127.0.0.1", "http://127.0.0.1:", "http://127.0.0.1:1", "http:///localhost"]
        ],
        ('http(concat("http://127.0.0.1:1/a#", k)) { v: int }', "would not be sent"),
        ('http(concat("http://127.0.0.1:1/", k, "/..")) { v: int }', "would not be sent"),
        ('http(concat("http://127.0.0.1:1/%2", k)) { v: int }', "`%` escape"),
        ('http(concat("ftp://127.0.0.1:1/", k)) { v: int }', "must start with http://"),
        ('http(concat("http://127.0.0.1:1/", k), timeout: 1s) { v: int }', "with (timeout: 5s)"),
        ('http(concat("http://127.0.0.1:1/", k), header: {}) { v: int }', "headers"),
        ('http(concat("http://127.0.0.1:1/", k)) { v: int } with (concurrency: 1025)', "1024"),
    ],
)
def test_wrong_calls_are_refused_by_check(tmp_path: Path, service: str, words: str) -> None:
    assert words in mistake(tmp_path, f"source stdin() {{ k: string }} | lookup found = {service}")


def test_a_redirect_to_another_server_is_not_followed(tmp_path: Path) -> None:
    with serve_api(echo) as other, serve_api(lambda _: Answer(status=302, headers={"Location": other.url})) as api:
        assert "302" in failure(one_key(tmp_path, call(api)))
    assert other.targets == []


def test_secrets_are_sent_and_never_shown(tmp_path: Path) -> None:
    with serve_api(lambda target: Answer(f"{target} {api.headers['x-token']}".encode(), 401)) as api:
        login = api.url.replace("//", f"//ann:{PASSWORD}@")
        url = f'concat("{login}/path-secret/", k, "?key=query-secret")'
        flow = one_key(tmp_path, f'http({url}, headers: {{ "X-Token": "header-secret" }}) {{ v: int }}')
        message = failure(flow, *STATE)
    assert api.targets == ["/path-secret/key1?key=query-secret"]
    assert api.headers["authorization"] == "Basic " + base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
    assert "401" in message
    assert "secret" not in message
    assert not holds(tmp_path / "state", "-secret")
    plan = weir.command("explain", flow.name, cwd=tmp_path).stdout
    assert "lookup" in plan
    assert "secret" not in plan


def test_tls_checks_the_certificate(tmp_path: Path) -> None:
    with serve(lambda _: Answer({"v": 1}), certified(tmp_path)) as server:
        url = f'concat("{server.url}/", k)'
        assert answers(tmp_path, "int", [1], f'http({url}, ca: "ca.pem") {{ v: int }}') == [{"v": 1}]
        assert "certificate" in failure(one_key(tmp_path, f"http({url}) {{ v: int }}"))


def test_transient_failures_and_silence_are_retried(tmp_path: Path) -> None:
    retried = threading.Event()
    statuses = [503, 429, 500, 502]

    def troubled(target: str) -> Answer:
        if len(api.targets) == 1:
            retried.wait(20)
            return Answer(status=404)
        retried.set()
        return Answer(status=statuses.pop()) if statuses else echo(target)

    with serve_api(troubled) as api:
        assert answers(tmp_path, "string", ["a"], call(api, "timeout: 1s")) == [{"v": "a"}]
    assert api.targets == ["/a"] * 6


def test_a_wait_holds_back_every_key_until_a_signal_ends_it(tmp_path: Path) -> None:
    wait_was_heard = threading.Event()
    both_under_way = threading.Barrier(2, timeout=20)

    def limited(target: str) -> Answer:
        if target in {"/0", "/1"}:
            both_under_way.wait()
        if target == "/0":
            return Answer(status=429, headers={"Retry-After": "3600"})
        wait_was_heard.wait(20)
        return echo(target)

    with serve_api(limited) as api:
        flow = given(tmp_path, "k: int", [{"k": k} for k in range(20)], f"lookup found = {call(api, 'concurrency: 2')}")
        with weir.start(flow) as running:
            running.until(lambda: "a wait of 3600s" in running.stderr)
            wait_was_heard.set()
            stopped = running.stop(signal.SIGTERM)
    assert stopped.code == 1
    assert "stopped while waiting for the server" in stopped.stderr
    assert sorted(api.targets) == ["/0", "/1"]


def test_a_key_that_keeps_failing_is_named(tmp_path: Path) -> None:
    with serve_api(lambda _: Answer(b"oops", 500)) as api:
        assert '"key1" keeps failing' in failure(one_key(tmp_path, call(api, "timeout: 500ms")))


def test_a_server_that_never_answers_is_given_up_on(tmp_path: Path) -> None:
    with dead_port() as port:
        flow = one_key(tmp_path, f'http(concat("http://127.0.0.1:{port}/", k)) {{ v: int }}')
        assert "cannot reach the server" in failure(flow)


def test_mishaps_leave_the_rows_of_an_unbroken_run(tmp_path: Path) -> None:
    with serve_api(echo) as api:
        lookup = f'lookup found = http(concat("{api.url}/", category)) {{ v: string }}'
        stages = f'{lookup} | select user_id, v = found.v | sink file("out.jsonl")'
        flow = weir.write_flow(tmp_path, f"{SALES}sales | {stages}")
        disturb(flow, api.stop, api.start, lambda: (tmp_path / "out.jsonl").stat().st_size)
    assert weir.read_rows(tmp_path / "out.jsonl") == unbroken(tmp_path, "sales | select user_id, v = category")


def test_a_tables_row_has_the_answer_from_its_latest_change(tmp_path: Path) -> None:
    # The service never gives the same answer twice.
    with serve_api(lambda target: Answer({"v": str(len(api.targets))} if target == "/a" else "a string")) as api:
        stages = f"keyBy k | reduce n = count() | lookup found = {call(api)} | sink stdout(emit: changes)"
        with weir.start(weir.write_flow(tmp_path, f"source stdin() {{ k: string }} | {stages}")) as running:
            for count in [1, 2, 3]:
                running.feed('{"k": "a"}\n')
                running.until(lambda: any(row["n"] == count for row in running.rows))  # noqa: B023
            running.feed('{"k": "misfit"}\n')
            done = running.finish()
    rows = [{"k": "a", "n": 3, "found": {"v": "3"}}, {"k": "misfit", "n": 1, "found": None}]
    assert weir.table(done.rows, "k") == rows
    assert "does not fit" in done.stderr


def test_a_test_block_asks_no_service(tmp_path: Path) -> None:
    with serve_api(echo) as api:
        text = f"""let keys = source stdin() {{ k: string }}
        let found = keys | lookup found = {call(api)}
        found | sink stdout()
        test "it" {{
          given keys = [{{ k: "a" }}]
          expect found = []
        }}"""
        done = weir.command("test", weir.write_flow(tmp_path, text))
    assert done.code == 2
    assert "connects to nothing" in done.stderr
    assert api.targets == []


def test_diff_asks_the_service(tmp_path: Path) -> None:
    with serve_api(echo) as api:
        old = one_key(tmp_path, f"{call(api)} | select v = found.v")
        same = tmp_path / "same.flow"
        same.write_text('source file("in.jsonl") { k: string } | select v = k\n')
        done = weir.command("diff", old, same, cwd=tmp_path)
    assert done.code == 0, done.stdout + done.stderr
    assert api.targets == ["/key1"]


def test_a_value_in_url_encode_is_encoded_once(tmp_path: Path) -> None:
    with serve_api(echo) as api:
        service = f'http(concat("{api.url}/", url_encode(k))) {{ v: string }}'
        assert answers(tmp_path, "string", ["a b/c"], service) == [{"v": "a%20b%2Fc"}]


def test_a_key_that_is_gone_has_no_answer(tmp_path: Path) -> None:
    with serve_api(lambda _: Answer(status=410)) as api:
        assert answers(tmp_path, "int", [1], call(api)) == [None]


def test_an_answer_that_does_not_fit_is_quoted_without_the_url_s_secrets(tmp_path: Path) -> None:
    with serve_api(echo) as api:
        done = weir.run(one_key(tmp_path, f'http(concat("{api.url}/", k, "?token=very-secret")) {{ v: int }}'))
    assert (done.code, "does not fit" in done.stderr, "very-secret" in done.stderr) == (1, True, False), done.stderr


@pytest.mark.parametrize(("query", "code"), [("?token=new&city=", 0), ("?token=old&country=", 2)])
def test_an_edit_of_the_parameter_that_a_row_fills_in_is_noticed(tmp_path: Path, query: str, code: int) -> None:
    def flow(query: str) -> Path:
        stages = f'lookup found = http(concat("{api.url}/{query}", k)) {{ v: string }} | keyBy v = found.v | dedup last'
        return given(tmp_path, "k: string", [{"k": "key1"}], stages)

    with serve_api(echo) as api:
        weir.succeed(flow("?token=old&city="), *STATE)
        assert weir.command("check", flow(query).name, *STATE, cwd=tmp_path).code == code
