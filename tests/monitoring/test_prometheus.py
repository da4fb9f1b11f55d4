"""Debian's Prometheus scrapes a running flow, and answers the queries of `examples/monitoring` from it."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support import listening, weir
from tests.support.kafka import Broker, eventually
from tests.support.paths import EXAMPLES
from tests.support.services import service

MONITORING = EXAMPLES / "monitoring"
# Where scripts/setup puts them.
PROGRAMS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "weir/prometheus")
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text(encoding="utf-8"))
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
RULES = (MONITORING / "alerts.yml").read_text(encoding="utf-8")
AWKWARD_KEY = 'a "quoted" \\ key\non two lines'

# Some metrics exist only with Kafka, a watermark, a hot key or `--state`, so this has all four.
FLOW = """
source {kafka} {{ user: string, ts: timestamp(unit: s) }}
| watermark ts - 5s
| keyBy user
| window tumble(ts, 10s)
| reduce n = count()
| sink file("counts.jsonl")
"""

# For each alert, series that raise it and series that must not, a sample a minute in promtool's notation.
ROWS_IN = {"weir_rows_in_total": "0+1000x30"}
CASES = {
    "WeirDown": ({'up{job="weir"}': "0x30"}, {'up{job="weir"}': "1x30", 'up{job="other"}': "0x30"}),
    "WeirNotReady": ({"weir_ready": "0x30"}, {"weir_ready": "0x5 1x25"}),
    "WeirDiagnosis": ({"weir_diagnosis_active": "1x30"}, {"weir_diagnosis_active": "0x30"}),
    "WeirSourceBehind": ({"weir_source_lag_seconds": "0+60x30"}, {"weir_source_lag_seconds": "2x30"}),
    "WeirWatermarkStalled": (
        {"weir_watermark_delay_seconds": "5+60x30"},
        {"weir_watermark_delay_seconds": "90000-600x30"},
    ),
    "WeirLateRows": (ROWS_IN | {"weir_late_rows_total": "0+50x30"}, ROWS_IN | {"weir_late_rows_total": "0+1x30"}),
    "WeirRejectedRows": (
        ROWS_IN | {"weir_rejected_rows_total": "0+50x30"},
        ROWS_IN | {"weir_rejected_rows_total": "0+1x30"},
    ),
    "WeirCheckpointStale": ({"weir_checkpoint_age_seconds": "0+60x30"}, {"weir_checkpoint_age_seconds": "9x30"}),
    "WeirSinkRetrying": ({"weir_sink_retries_total": "0+3x30"}, {"weir_sink_retries_total": "0x27 3x3"}),
}


def program(name: str) -> Path:
    assert (PROGRAMS / name).is_file(), f"{name} is not in {PROGRAMS}: run scripts/setup test"
    return PROGRAMS / name


def promtool(*arguments: str | Path, stdin: str = "") -> None:
    command = [program("promtool"), *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", timeout=120, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def get(url: str) -> str:
    with build_opener(ProxyHandler({})).open(url, timeout=60) as answer:
        return answer.read().decode()


@dataclass(frozen=True)
class Prometheus:
    address: str
    # The flow that it scrapes.
    target: str

    def ask(self, route: str, **parameters: str) -> Any:
        return json.loads(get(f"http://{self.address}/api/v1/{route}?{urlencode(parameters)}"))["data"]

    def query(self, expression: str) -> list[dict[str, Any]]:
        return self.ask("query", query=expression)["result"]


@contextmanager
def scraping(target: str, folder: Path) -> Iterator[Prometheus]:
    """Runs the example's own configuration, with another target and a faster pace. It names no other host."""
    config = (MONITORING / "prometheus.yml").read_text(encoding="utf-8")
    (folder / "prometheus.yml").write_text(config.replace("127.0.0.1:9464", target).replace("15s", "1s"))
    (folder / "alerts.yml").write_text(RULES)
    command, log = [program("prometheus"), "--web.listen-address=127.0.0.1:0"], folder / "log"
    command += ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with log.open("wb") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process:

        def listening() -> list[str]:
            text = log.read_text(errors="replace")
            assert process.poll() is None, text
            return re.findall(r'Listening on" address=(\S+)', text) if "ready to receive" in text else []

        try:
            eventually(listening, "Prometheus to start")
            yield Prometheus(listening()[0], target)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Prometheus]:
    folder = tmp_path_factory.mktemp("monitored")
    with service("kafka", folder) as brokers:
        topic = Broker(brokers, folder).topic(partitions=1)
        topic.send({"user": AWKWARD_KEY if n % 2 else f"u{n}", "ts": n // 100} for n in range(20_000))
        flow = weir.write_flow(folder / "flow", FLOW.format(kafka=topic.connector()))
        with weir.start(flow, *listening.LISTEN, "--state", "state", *weir.settings("threads=2")) as running:
            target = listening.address(running)
            running.until(lambda: weir.read_rows(flow.parent / "counts.jsonl"), timeout=120)
            with scraping(target, tmp_path_factory.mktemp("prometheus")) as server:
                # A rate needs two samples.
                eventually(lambda: server.query("count_over_time(weir_rows_in_total[5m]) >= 3"), "three scrapes")
                yield server


def test_promtool_accepts_the_configuration_and_its_rules() -> None:
    promtool("check", "config", MONITORING / "prometheus.yml")
    promtool("check", "rules", "--lint-fatal", MONITORING / "alerts.yml")


def test_each_alert_fires_on_trouble_and_only_then(tmp_path: Path) -> None:
    assert set(CASES) == set(re.findall(r"alert: (\w+)", RULES))

    def case(alert: str, series: dict[str, str], firing: int) -> dict[str, object]:
        query = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "30m", "exp_samples": [{"value": firing}]}],
        }

    tests = [one for alert, (bad, good) in CASES.items() for one in (case(alert, bad, 1), case(alert, good, 0))]
    # JSON is YAML too.
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": [str(MONITORING / "alerts.yml")], "tests": tests}))
    promtool("test", "rules", tmp_path / "cases.yml")


def test_prometheus_scrapes_a_flow_and_has_all_that_the_examples_ask_for(prometheus: Prometheus) -> None:
    """One test, so that parallel runs start only one broker."""
    promtool("check", "metrics", stdin=get(f"http://{prometheus.target}/metrics"))
    eventually(lambda: prometheus.query("weir_rows_in_total == 20000"), "the count of all rows")
    assert AWKWARD_KEY in {series["metric"]["key"] for series in prometheus.query("weir_hot_key_share")}

    used = set(re.findall(r"\bweir_\w+", json.dumps(DASHBOARD) + RULES))
    assert used - set(prometheus.ask("label/__name__/values")) == set()

    def answered(query: str) -> bool:
        return bool(prometheus.query(query.replace("$instance", prometheus.target).replace("$__rate_interval", "5m")))

    assert [query for query in QUERIES if not answered(query)] == []

    def health() -> list[str]:
        return [rule["health"] for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]

    eventually(lambda: health() == ["ok"] * len(CASES), "every rule's evaluation")
