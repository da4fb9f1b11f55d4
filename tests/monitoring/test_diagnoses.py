"""Why there is no output: each cause is provoked, and a healthy flow raises none."""

import time
from pathlib import Path

from tests.support import web, weir
from tests.support.listening import Served, serve

SCHEMA = "{ ts: timestamp(unit: s) }"
COUNTS = "watermark ts - 5s | window tumble(ts, 10s) | reduce n = count()"


def times(*seconds: int) -> list[weir.Row]:
    return [{"ts": second} for second in seconds]


def diagnosis(served: Served, kind: str) -> str:
    served.run.until(lambda: served.status()["diagnoses"])
    [found] = served.status()["diagnoses"]
    assert found["kind"] == kind
    assert served.metric("diagnosis_active", kind) == served.metric("diagnosis_active") == 1
    return str(found["message"])


def test_a_silent_partition_is_named_until_it_speaks(tmp_path: Path) -> None:
    (tmp_path / "busy.jsonl").write_text(weir.as_lines(times(1, 100)))
    (tmp_path / "quiet.jsonl").write_text(weir.as_lines(times(1)))
    with serve(tmp_path, f'source file("*.jsonl", follow: true) {SCHEMA} | {COUNTS}') as served:
        message = diagnosis(served, "silent_partition")
        assert "quiet.jsonl has been silent for" in message
        assert "add `idle:`" in message
        assert "quiet.jsonl is silent" in served.run.stderr
        weir.append(tmp_path / "quiet.jsonl", weir.as_lines(times(100)))
        served.run.until(lambda: served.run.rows and not served.status()["diagnoses"])


def test_a_silent_side_of_a_union_is_named(tmp_path: Path) -> None:
    (tmp_path / "busy.jsonl").write_text(weir.as_lines(times(1, 100)))
    (tmp_path / "quiet.jsonl").write_text(weir.as_lines(times(1)))
    busy, quiet = (f'source file("{name}.jsonl", follow: true) {SCHEMA} | watermark ts' for name in ("busy", "quiet"))
    text = f"let quiet = {quiet}\n{busy} | union quiet | window tumble(ts, 10s) | reduce n = count()"
    with serve(tmp_path, text) as served:
        message = diagnosis(served, "silent_partition")
        assert "quiet.jsonl has been silent for" in message
        assert "the watermark before the `union` on line 2" in message
        assert "quiet.jsonl is silent" in served.run.stderr


def test_a_filter_that_drops_every_row_is_named_until_one_passes(tmp_path: Path) -> None:
    with serve(tmp_path, "source stdin(format: json) { n: int }\n| filter n < 0") as served:
        served.feed([{"n": n} for n in range(200)])
        message = diagnosis(served, "filter_drops_all")
        assert message.startswith("the filter on line 2 drops every row")
        served.run.until(lambda: f"warning: {message}" in served.run.stderr)
        served.feed([{"n": -1}])
        served.run.until(lambda: not served.status()["diagnoses"])


def test_late_rows_are_measured_against_the_watermark(tmp_path: Path) -> None:
    with serve(tmp_path, f"source stdin(format: json) {SCHEMA} | {COUNTS}") as served:
        served.feed(times(*[1000] * 8, *[960] * 92))
        assert diagnosis(served, "late_rows").startswith(
            "92% of rows are late by about 40s, and the watermark allows 5s"
        )


def test_a_slow_sink_is_named_and_is_the_bottleneck(tmp_path: Path) -> None:
    def slowly(_: web.Request) -> web.Answer:
        time.sleep(0.5)
        return web.Answer()

    with (
        web.serve(slowly) as server,
        serve(tmp_path, f'source generate(sales, rate: 100) | sink http("{server.url}")') as served,
    ):
        assert diagnosis(served, "slow_sink").startswith("the HTTP sink takes")
        assert served.status()["bottleneck"] == 2


def test_a_diagnosis_is_logged_without_listen(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, "source generate(sales, rows: 1000) | filter amount > 1000000000")
    [warning] = weir.json_lines(weir.succeed(flow, "--log-format", "json").stderr)
    assert (warning["level"], warning["diagnosis"]) == ("WARN", "filter_drops_all")


def test_a_healthy_flow_raises_none(tmp_path: Path) -> None:
    flow = f'source generate(sales, rate: 2000) | filter amount > 0 | {COUNTS} | sink file("out.jsonl")'
    with serve(tmp_path, flow) as served:
        served.run.until(lambda: len(served.status()["history"]) > 6)
        assert served.status()["diagnoses"] == []
        assert "warning" not in served.run.stop().stderr
