"""`--listen`, `explain --analyze` and the logs."""

import base64
import json
import re
import socket
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import web, weir
from tests.support.listening import serve

BOARD = """
let totals = source stdin(format: json) { k: string, n: decimal(20, 2) } | keyBy k | reduce total = sum(n)
let board = totals | topN 2 by total
board | sink discard()
rejects | sink discard()
"""
SALES = [{"k": "a", "n": 1}, {"k": "b", "n": 5}, {"k": "c d", "n": 3}, {"k": "a", "n": 1}]


@pytest.mark.parametrize("emit", ["changes", "final"])
def test_tables_follow_the_flow_and_leave_its_result_alone(tmp_path: Path, emit: str) -> None:
    with serve(tmp_path, BOARD.replace("board | sink discard()", f"board | sink stdout(emit: {emit})")) as served:
        assert served.get("/tables/board").json() == []
        served.feed(SALES)
        assert [row["k"] for row in served.get("/tables/board").json()] == ["b", "c d"]
        served.feed([{"k": "a", "n": 9}])
        board = [{"k": "a", "total": 11, "rank": 1}, {"k": "b", "total": 5, "rank": 2}]
        assert served.get("/tables/board").json() == board
        rows = served.run.finish().rows
        assert (rows if emit == "final" else weir.table(rows, "rank")) == board


def test_a_table_is_paged_and_looked_up(tmp_path: Path) -> None:
    with serve(tmp_path, BOARD) as served:
        served.feed([*SALES, {"k": "e", "n": "123456789012345678.91"}])
        first = served.get("/tables/totals?limit=3")
        assert [row["k"] for row in first.json()] == ["a", "b", "c d"]
        assert (first.headers["X-Total-Count"], first.headers["Link"]) == ("4", '<?limit=3&offset=3>; rel="next"')
        last = served.get("/tables/totals?limit=3&offset=3")
        assert (last.json(), last.headers["Link"]) == ([{"k": "e", "total": Decimal("123456789012345678.91")}], None)
        assert served.get("/tables/totals?k=c+d").json() == [{"k": "c d", "total": 3}]
        assert served.get("/tables/totals?k=z").json() == []
        for query in ["limit=-1", "limit=10001", "offset=x", "offset=100000", "colour=red"]:
            assert served.get(f"/tables/totals?{query}").status == 400
        missing = served.get("/tables/nothing")
        assert missing.status == 404
        assert "totals, board" in missing.text


def test_a_table_shows_whole_batches(tmp_path: Path) -> None:
    flow = "let counts = source generate(sales, keys: 500, rate: 2000) | keyBy product | reduce n = count()\n"
    with serve(
        tmp_path, flow + "counts | sink discard()", *weir.settings("batch.rows=31", "batch.latency=1h")
    ) as served:
        sums: set[int] = set()

        def has_seen_enough() -> bool:
            sums.add(sum(row["n"] for row in served.get("/tables/counts?limit=10000").json()))
            return len(sums) > 4

        served.run.until(has_seen_enough)
        assert {total % 31 for total in sums} == {0}


def test_metrics_and_status_count_what_happened(tmp_path: Path) -> None:
    with serve(tmp_path, BOARD, "--state", "state", "--set", "checkpoint.every=50ms") as served:
        served.feed([{"k": 'a"\n', "n": 1}] * 2000 + [{"k": "b", "n": "many"}])
        served.run.until(lambda: served.metric("state_keys", 'name="reduce on line 2"') == 1)
        served.run.until(lambda: served.metric("checkpoints_total") and served.status()["rejects"])
        assert served.metric("stage_rows_in_total", 'name="reduce on line 2"') == 2000
        assert served.metric("rejected_rows_total") == 1
        assert served.metric("hot_key_share", r'key="a\"\n"') == pytest.approx(1, abs=0.1)
        for name in ["state_bytes", "state_cache_hits_total", "batch_duration_seconds_count", "worker_rows_total"]:
            assert served.metric(name), name

        status = served.status()
        assert [table["name"] for table in status["tables"]] == ["totals", "board"]
        assert (status["rejects"][0]["reason"], json.loads(status["rejects"][0]["raw"])["n"]) == ("malformed", "many")
        plan = weir.command("explain", tmp_path / "test.flow").stdout
        assert all(f"{stage['id']}. {stage['text']}  (line" in plan for stage in status["stages"])


def test_retries_and_lag_show_while_a_sink_is_away(tmp_path: Path) -> None:
    with web.serve(lambda _: web.Answer(status=503)) as server:
        flow = f'source generate(sales, rate: 100) | sink http("{server.url}")'
        with serve(tmp_path, flow) as served:
            names = ["sink_retries_total", "sink_blocked_seconds_total", "source_lag_rows", "source_lag_seconds"]
            served.run.until(lambda: all(map(served.metric, names)))
            assert served.get("/healthz").status == 200


def test_stuck_and_garbled_clients_hold_nothing_up(tmp_path: Path) -> None:
    with serve(tmp_path, BOARD) as served, ExitStack() as clients:
        served.feed([{"k": f"{key:01000}", "n": 1} for key in range(10_000)])
        unread = b"GET /tables/totals?limit=10000 HTTP/1.1\r\nHost: localhost\r\n\r\n"
        for request in [b"", b"GET /metrics HT", unread, b"\xff\x00\r\n\r\n"]:
            client = clients.enter_context(socket.create_connection(("127.0.0.1", served.port)))
            client.sendall(request)
        assert client.recv(12) == b"HTTP/1.1 400"
        served.feed(SALES)
        assert served.get("/tables/board").json()[0]["k"] == "b"
        assert served.run.finish().code == 0


def test_it_is_read_only_and_checks_the_host(tmp_path: Path) -> None:
    with serve(tmp_path, BOARD, "--listen-host", "flows.test") as served:
        assert "default-src 'none'" in served.get("/").headers["Content-Security-Policy"]
        assert [served.get(path).status for path in ["/page.js", "/page.css", "/../test.flow"]] == [200, 200, 404]
        assert {served.get("/tables/board", method=method).status for method in ["POST", "PUT", "DELETE"]} == {405}
        for host, status in [("localhost:1", 200), ("flows.test", 200), ("other.test", 403), ("127.0.0.1.test", 403)]:
            assert served.get("/metrics", {"Host": host}).status == status


def test_a_token_guards_all_but_the_probes(tmp_path: Path) -> None:
    with serve(tmp_path, BOARD, env={"WEIR_LISTEN_TOKEN": "open-up"}) as served:
        basic = "Basic " + base64.b64encode(b"anyone:open-up").decode()
        for path in ["/", "/metrics", "/status.json", "/tables/board"]:
            answers = [
                served.get(path, {"Authorization": given}) for given in ["", "Bearer open", "Bearer open-up", basic]
            ]
            assert [answer.status for answer in answers] == [401, 401, 200, 200]
        assert served.get("/healthz").status == 200


def test_an_address_that_will_not_do_is_refused(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, BOARD)
    for address, hint in [("0.0.0.0:0", "WEIR_LISTEN_TOKEN"), ("port", "9464"), ("70000", "65535")]:
        done = weir.run(flow, "--listen", address, env={"WEIR_LISTEN_TOKEN": ""})
        assert (done.code, hint in done.stderr) == (2, True), done.stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = weir.run(flow, "--listen", str(taken.getsockname()[1]))
    assert (done.code, "cannot listen" in done.stderr) == (1, True)


def test_secrets_are_redacted_everywhere(tmp_path: Path) -> None:
    flow = BOARD.replace("| keyBy k", '| derive k = env("WORD") | keyBy k')
    with serve(tmp_path, flow, env={"WORD": "hunter2"}) as served:
        served.feed([{"k": "a", "n": 1}] * 2000 + [{"k": "a", "n": "hunter2"}])
        served.run.until(lambda: served.metric("hot_key_share") and served.status()["rejects"])
        assert served.get("/tables/totals").json() == [{"k": 'env("WORD")', "total": 2000}]
        assert not [path for path in ["/metrics", "/status.json"] if "hunter2" in served.get(path).text]


def test_analyze_measures_each_stage_and_opens_no_sink(tmp_path: Path) -> None:
    flow = 'source stdin(format: json) { n: int } | filter n < 3 | sink file("out.jsonl")'
    rows = weir.as_lines({"n": n} for n in range(10))
    done = weir.command("explain", "--analyze", weir.write_flow(tmp_path, flow), stdin=rows)
    assert re.findall(r"measured (\d+) rows in, (\d+) out", done.stdout) == [("10", "10"), ("10", "3"), ("3", "3")]
    assert not (tmp_path / "out.jsonl").exists()


def test_logs_can_be_json(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, "source stdin(format: json) { n: int } | keyBy n | reduce rows = count()")
    text = weir.run(flow, stdin="nonsense\n").stderr
    for done in [
        weir.run(flow, "--log-format", "json", stdin="nonsense\n"),
        weir.run(flow, stdin="nonsense\n", env={"WEIR_LOG_FORMAT": "json"}),
    ]:
        warning, error = weir.json_lines(done.stderr)
        assert (warning["level"], error["level"]) == ("WARN", "ERROR")
        assert text == f"warning: {warning['message']}\nerror: {error['message']}\n"
    assert weir.run(flow, env={"WEIR_LOG_FORMAT": "xml"}).code == 2
