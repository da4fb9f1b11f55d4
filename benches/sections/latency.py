"""How long a row takes from standard input to standard output, and what a flow costs while no rows come."""

import subprocess
import time
from collections.abc import Iterator
from dataclasses import astuple
from functools import partial
from pathlib import Path

from benches.harness import events, pacing, process, weir
from benches.harness.bench import Bench, expect, once, scratch
from benches.harness.results import Chart, Table

FLOW = "source stdin(format: json) { user_id: string, turn: int } | keyBy user_id | running n = count()"
SHORT_BATCHES = "batch.latency=2ms"
CHECKPOINTS = "checkpoint.every=100ms"
RATE = 500_000


class Traffic:
    """Rows that visit every key once, in a scattered order, and then half of them again."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.keys = bench.size(5_000_000, 500_000)
        self.rows = self.keys * 3 // 2
        # The multiplier is prime, so no key comes twice in a round. The offsets give all lines one width.
        columns = f"'u' || (10000000 + i * 2654435761 % {self.keys}) as user_id, 10000000 + i as turn"
        self.sent = self._lines("sent", columns)
        self.answers = self._lines("answers", f"{columns}, 1 + i // {self.keys} as n")

    def bare(self, rows: int, rate: int) -> pacing.Latency:
        return pacing.measure(["cat"], self.sent, self.sent, rows, rate)

    def through_weir(self, rows: int, rate: int, checkpoints: bool = False) -> pacing.Latency:
        with scratch() as folder:
            flags: process.Command = ["--state", folder, "--set", CHECKPOINTS] if checkpoints else []
            command = weir.command(self.bench, FLOW, flags=flags)
            return pacing.measure(command, self.sent, self.answers, rows, rate)

    def _lines(self, name: str, columns: str) -> bytes:
        def write(path: Path) -> None:
            with events.connect() as db:
                db.sql(f"copy (select {columns} from range({self.rows}) t(i)) to '{path}' (format json)")

        return once(self.bench.data / f"latency-{name}-{self.keys}.jsonl", write).read_bytes()


def run(bench: Bench) -> Iterator[Table]:
    traffic = Traffic(bench)
    yield beside_a_pipe(traffic)
    yield against_rate(traffic, bench.size(3.0, 0.5))
    yield idle(bench)


def beside_a_pipe(traffic: Traffic) -> Table:
    table = Table(
        "`running` beside a bare pipe",
        f"{traffic.rows:,} rows of JSON over {traffic.keys:,} keys, at {RATE:,} a second, with default settings. The "
        "state grows from nothing during the run. A row's number fixes when it is due, and its latency runs from then "
        "until its result is read, so a stalled pipe counts. The driver sends what is due each millisecond, shares the "
        "cores, and compares every byte of the output.",
        ["Through", "p50 (ms)", "p99 (ms)", "Max (ms)", "Driver (% of a core)"],
        [Chart("milliseconds", ["p50 (ms)", "p99 (ms)", "Max (ms)"])],
    )
    bare, ours = traffic.bare(traffic.rows, RATE), traffic.through_weir(traffic.rows, RATE)
    table.add("cat", *astuple(bare))
    table.add("weir", *astuple(ours))
    table.at_most("p99 latency above a bare pipe's", ours.p99_ms - bare.p99_ms, 15, "ms")
    return table


def against_rate(traffic: Traffic, seconds: float) -> Table:
    plain, saving = ([f"{who} {what} (ms)" for what in ("p50", "p99", "max")] for who in ("weir", "With checkpoints"))
    table = Table(
        "Latency against rate",
        f"The same rows, for up to {seconds:g} s at each rate, with default settings. With checkpoints (`--state`, "
        f"`{CHECKPOINTS}`), a line is held until the checkpoint that covers it. Past the rate that weir can keep up, "
        "latency is the backlog, and grows with the length of the run.",
        ["Rows a second", "cat p99 (ms)", *plain, *saving],
        [Chart("p99 in milliseconds", [plain[1], saving[1], "cat p99 (ms)"], "lines")],
    )
    for rate in (10_000, 100_000, 500_000, 1_000_000, 2_000_000):
        rows = min(traffic.rows, int(rate * seconds))
        runs = [traffic.through_weir(rows, rate, checkpoints) for checkpoints in (False, True)]
        figures = [ms for one in runs for ms in (one.p50_ms, one.p99_ms, one.max_ms)]
        table.add(rate, traffic.bare(rows, rate).p99_ms, *figures)
    return table


def idle(bench: Bench) -> Table:
    seconds = bench.size(3.0, 1.0)
    table = Table(
        "An idle flow",
        f"The processor time of all threads over {seconds:g} s of silence on standard input, after one row.",
        ["Settings", "CPU (% of a core)"],
    )
    with scratch() as folder:
        command = partial(weir.command, bench, FLOW)
        for name, words in [
            ("Defaults", command()),
            (f"`{SHORT_BATCHES}`", command(SHORT_BATCHES)),
            ("`--state`", command(flags=["--state", folder])),
        ]:
            table.add(name, idle_percent(words, seconds))
    table.at_most("An idle flow's share of a core, at worst", max(table.numbers("CPU (% of a core)")), 1, "%")
    return table


def idle_percent(command: process.Command, seconds: float) -> float:
    with process.start(command, subprocess.PIPE, subprocess.PIPE) as running:
        assert running.popen.stdin
        running.popen.stdin.write(b'{"user_id":"u1","turn":1}\n')
        expect("the answer", pacing.read_line(running), b'{"user_id":"u1","turn":1,"n":1}\n')
        # What clock_getcpuclockid gives on Linux. The ticks in /proc are too coarse for 1% of a few seconds.
        clock = ~running.popen.pid << 3 | 2
        before = time.clock_gettime(clock)
        time.sleep(seconds)
        used = time.clock_gettime(clock) - before
        running.popen.stdin.close()
        running.wait()
    return 100 * used / seconds
