"""What `--listen` costs a flow that runs flat out, while its page is open."""

import json
import socket
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException

from benches.harness import process, weir
from benches.harness.bench import Bench, BenchError, expect, scratch
from benches.harness.results import Chart, Table
from tests.support import browser

USERS = 100_000
PLACES = 10
TRIAL_ROWS = 5_000_000
# What page.js asks for, and how often.
ROUTES = ["/status.json", f"/tables/leaders?limit={PLACES}&offset=0"]
POLL_SECONDS = 1.0
BOUND_PERCENT = 3


def flow(rows: int) -> str:
    return f"""
        let leaders = source generate(sales, rows: {rows}, keys: {USERS}, hot: 0.4, seed: 1)
        | keyBy user_id | reduce n = count(), total = sum(amount) | topN {PLACES} by n
        leaders | sink discard(emit: changes)
        leaders | sink stdout()"""


@dataclass
class Contest:
    bench: Bench
    rows: int
    port: int
    # Each different final leaderboard.
    answers: set[str] = field(default_factory=set)

    def plain(self, *flags: str) -> weir.Run:
        with scratch() as folder:
            timed = weir.run(self.bench, flow(self.rows), flags=flags, output=folder / "answer")
            self.answers.add((folder / "answer").read_text())
        expect("rows read", timed.stats["rows_in"], self.rows)
        return timed

    def polled(self) -> weir.Run:
        ended = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            seen = pool.submit(self._poll, ended)
            try:
                timed = self.plain("--listen", str(self.port))
            finally:
                ended.set()
        expect("the most leaders that a request got", seen.result(), PLACES)
        return timed

    def watched(self, tab: browser.Browser) -> weir.Run:
        # Loading the page is paid once however long a flow runs, so an idle one at the same address serves it.
        idle = weir.command(self.bench, "source stdin() { x: int }", flags=["--listen", str(self.port)])
        with process.start(idle, subprocess.PIPE) as running:
            while "listening on" not in running.errors():
                if running.watch(0.01):
                    raise BenchError(f"weir did not listen\n{running.errors()}")
            tab.open(f"http://127.0.0.1:{self.port}/")
            tab.until("document.querySelector('.stage')")
        timed = self.plain("--listen", str(self.port))
        expect("leaders on the page", tab.evaluate("document.querySelectorAll('tbody tr').length"), PLACES)
        tab.open("about:blank")
        return timed

    def round(self, tab: browser.Browser) -> tuple[weir.Run, weir.Run, weir.Run]:
        # A browser is busy for a while after it starts or leaves a page, which would slow the run to compare with.
        self.plain()
        return self.plain(), self.polled(), self.watched(tab)

    def _poll(self, ended: threading.Event) -> int:
        most, pause = 0, POLL_SECONDS / 2
        while not ended.wait(pause):
            pause = POLL_SECONDS
            # The flow may end at any point of a round.
            with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", self.port, 30)) as connection:
                for route in ROUTES:
                    connection.request("GET", route)
                    body = (response := connection.getresponse()).read()
                if response.status == 200:
                    most = max(most, len(json.loads(body)))
        return most


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def run(bench: Bench) -> Iterator[Table]:
    # The page polls by the clock, so a run is sized by time and not by rows.
    seconds, repeats = 2.5, bench.size(5, 1)
    trial = weir.run(bench, flow(TRIAL_ROWS))
    # Start-up weighs on so short a trial, so it only sizes a second one.
    trial = weir.run(bench, flow(int(trial.rate * 1e6)))
    contest = Contest(bench, round(trial.rate * seconds) * 10**6 or TRIAL_ROWS, free_port())
    with browser.start() as tab:
        bench.versions["Chromium"] = tab.call("Browser.getVersion")["product"].split("/")[-1]
        rounds = [contest.round(tab) for _ in range(repeats)]
    ranked = [sorted(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True)]
    plain, polled, watched = (runs[repeats // 2] for runs in ranked)
    noise = 100 * (ranked[0][-1].seconds / ranked[0][0].seconds - 1)
    expect("different leaderboards among the runs", len(contest.answers), 1)

    table = Table(
        "The cost of `--listen` with the page open",
        f"A live leaderboard over {contest.rows:,} generated rows of {USERS:,} users; the median of {repeats}. For a "
        "browser elsewhere, a script makes the page's requests at the page's pace. A browser here is headless "
        "Chromium, which draws on the same cores as the flow, with no GPU. As a measure of noise, the slowest run "
        f"without `--listen` took {noise:.1f}% longer than the fastest.",
        ["Run", "Time (s)", "weir's CPU (s)", "Million rows a second", "Throughput lost (%)"],
        [Chart("million rows a second", ["Million rows a second"])],
    )
    table.add("Without `--listen`", plain.seconds, plain.cpu_seconds, plain.rate, None)
    for where, timed in (("elsewhere", polled), ("here", watched)):
        lost = 100 * (1 - timed.rate / plain.rate)
        table.add(f"A browser {where}", timed.seconds, timed.cpu_seconds, timed.rate, lost)
        table.at_most(f"Throughput lost to `--listen`, with the page in a browser {where}", lost, BOUND_PERCENT, "%")
    yield table
