"""The micro-benchmarks of `benches/micro`, which divan times inside one process."""

import re
from collections.abc import Iterator

from benches.harness import process
from benches.harness.bench import ROOT, Bench, BenchError
from benches.harness.results import Chart, Table

GROUPS = {
    "decode": ("Decoders", "All five columns of 1 M sales, from a file in the page cache."),
    "hash": ("Hashing", "Encoding, hashing and finding the keys of 1 M decoded rows, with `dedup first`."),
    "accumulate": ("Accumulators", "One aggregate for each of 50 categories, over 1 M decoded rows."),
    "checkpoint": (
        "Checkpoints",
        "A count and a sum for 1 M new keys: without state, with one checkpoint, and read back from it.",
    ),
}
NANOSECONDS = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}
ROWS = 1_000_000
GROUP = re.compile(r"^[├╰]─ (\w+)")
# A case's name, then its fastest, slowest and median time.
CASE = re.compile(r"^[│ ]  [├╰]─ (.+?) +[\d.]+ \S+ +│ [\d.]+ \S+ +│ ([\d.]+) (\S+)")


def run(bench: Bench) -> Iterator[Table]:
    cargo: process.Command = [ROOT / "scripts/cargo", "bench", "--manifest-path", ROOT / "Cargo.toml", "--locked"]
    samples = str(bench.size(7, 1))
    text, _ = process.capture([*cargo, "--workspace", "--bench", "micro", "--", "--sample-count", samples])
    method = f"One thread, and the median of {samples}. Built from the checkout, whatever binary the others measure."
    tables = {
        name: Table(title, f"{what} {method}", ["Case", "ns a row"], [Chart("nanoseconds", ["ns a row"])])
        for name, (title, what) in GROUPS.items()
    }
    name = ""
    for line in text.splitlines():
        if group := GROUP.match(line):
            name = group[1]
        elif case := CASE.match(line):
            tables[name].add(f"`{case[1]}`", float(case[2]) * NANOSECONDS[case[3]] / ROWS)
    if not all(table.rows for table in tables.values()):
        raise BenchError(f"divan's output lacks a group:\n{text}")
    yield from tables.values()
